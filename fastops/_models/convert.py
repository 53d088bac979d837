"""Giving a model's modules our classes, and theirs back."""

from collections.abc import Iterable
from types import MethodType

import torch

from fastops import nn
from fastops._models.fused_classes import FusedClass, unfused_class
from fastops._models.report import ConversionReport
from fastops._models.survey import Survey

_ACTIVATIONS = [nn.Hardtanh, nn.ReLU6, nn.ReLU, nn.Hardsigmoid, nn.Hardswish]
_POOL_DIMS = {nn.AdaptiveAvgPool1d: 1, nn.AdaptiveAvgPool2d: 2, nn.AdaptiveAvgPool3d: 3}
_OURS = {getattr(torch.nn, ours.__name__): ours for ours in [*_ACTIVATIONS, *_POOL_DIMS]}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}


Modules = dict[str, torch.nn.Module]
Exclusion = str | torch.nn.Module | type[torch.nn.Module]


def _modules_of(model: object, caller: str) -> Modules:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{caller}() needs a torch.nn.Module, not {type(model).__name__}")
    return dict(model.named_modules())


def _ids_of_excluded(modules: Modules, exclude: Exclusion | Iterable[Exclusion]) -> set[int]:
    if isinstance(exclude, (str, torch.nn.Module)) or not isinstance(exclude, Iterable):
        exclude = [exclude]
    ids: set[int] = set()
    for item in exclude:
        if isinstance(item, type) and issubclass(item, torch.nn.Module):
            matches = [x for x in modules.values() if isinstance(x, unfused_class(item))]
        elif isinstance(item, (str, torch.nn.Module)):
            named = modules[""].named_modules(remove_duplicate=False)
            matches = [x for name, x in named if x is item or name == item]
            if not matches:
                what = repr(item) if isinstance(item, str) else f"this {type(item).__name__}"
                raise ValueError(f"convert(): cannot exclude {what}, which is not in the model")
        else:
            raise TypeError(
                f"convert(): exclude takes modules, their names or their types, not {item!r}"
            )
        ids |= {id(inner) for match in matches for inner in match.modules()}
    return ids


def _stored_forwards(module: torch.nn.Module) -> list[str]:
    """The attributes in which a wrapper, such as accelerate's hooks, keeps the class's forward."""
    forward = MethodType(type(module).forward, module)
    return [k for k, v in vars(module).items() if isinstance(v, MethodType) and v == forward]


def _hides_forward(module: torch.nn.Module) -> bool:
    return "forward" in vars(module) and not _stored_forwards(module)


def _change_class(module: torch.nn.Module, new_type: type[torch.nn.Module]) -> None:
    for name in _stored_forwards(module):
        setattr(module, name, MethodType(new_type.forward, module))
    module.__class__ = new_type


def _swap(module: torch.nn.Module, new_type: type[torch.nn.Module]) -> None:
    _change_class(module, new_type)
    if isinstance(module, nn._Twin):
        module._become_fx_leaf()
    else:
        vars(module).pop("__module__", None)


def _would_run(ours: type[torch.nn.Module], module: torch.nn.Module) -> bool:
    if _hides_forward(module):
        return False
    return ours not in _POOL_DIMS or nn._is_global(module.output_size, _POOL_DIMS[ours])


def _unfuse(modules: Modules) -> dict[str, str]:
    plain = {kind: unfused_class(kind) for kind in set(map(type, modules.values()))}
    fused = {name: x for name, x in modules.items() if plain[type(x)] is not type(x)}
    for module in fused.values():
        _change_class(module, plain[type(module)])
    return {name: type(module).__name__ for name, module in fused.items()}


def _fuse(modules: Modules, excluded: set[int], report: ConversionReport) -> None:
    _unfuse(modules)
    survey = Survey(excluded)
    outcomes: dict[str, FusedClass | str] = {}
    for name, module in modules.items():
        if id(module) in excluded:
            outcomes[name] = "it is excluded"
        elif _hides_forward(module):
            outcomes[name] = "its forward was replaced"
        elif type(module) not in _THEIRS:
            outcomes[name] = survey.class_for(module)
    for name, outcome in outcomes.items():
        kind = type(modules[name]).__name__
        if isinstance(outcome, FusedClass):
            _change_class(modules[name], outcome.subclass)
            report.fused[name], report._chains[name] = kind, outcome.chains or []
        elif outcome:
            report.left[name] = f"{kind}: {outcome}"


def convert(
    model: torch.nn.Module,
    *,
    fuse: bool = False,
    exclude: Exclusion | Iterable[Exclusion] = (),
) -> ConversionReport:
    """Makes torch's activations and global pools in `model` those of `fastops.nn`, in place.

    With `fuse`, it also finds the chains of elementwise ops and reductions in the model's own code,
    and runs them as `fastops.fuse` would. `exclude` takes modules, their names or their types, and
    leaves those as they are, with all that they contain.

    Each module stays the same object, so hooks, shared instances and state-dict keys are kept.
    """
    modules = _modules_of(model, "convert")
    if not isinstance(fuse, bool):
        raise TypeError(f"convert(): fuse must be a bool, not {type(fuse).__name__}")
    excluded = _ids_of_excluded(modules, exclude)
    report = ConversionReport({})
    for name, module in modules.items():
        ours = _OURS.get(type(module))
        if ours is not None and id(module) not in excluded and _would_run(ours, module):
            _swap(module, ours)
            report.swapped[name] = ours.__name__
    if fuse:
        _fuse(modules, excluded, report)
    return report


def revert(model: torch.nn.Module) -> ConversionReport:
    """Undoes `convert`. Any other module of ours in `model` that torch has too becomes torch's.

    Use it before tools that match exact types, such as Captum's DeepLift.
    """
    modules = _modules_of(model, "revert")
    swapped = _unfuse(modules)
    for name, module in modules.items():
        theirs = _THEIRS.get(type(module))
        if theirs is not None:
            _swap(module, theirs)
            swapped[name] = theirs.__name__
    return ConversionReport(swapped)
