"""`convert` and `revert`: which of a model's modules change, and in what way."""

from collections.abc import Iterable
from types import MethodType

import torch

from fastops import nn
from fastops._find.outline import Options
from fastops._instance_methods import has_overrides, remove_overrides, stored_methods
from fastops._models.conversion import DROP_INS, Conversion, hides_forward
from fastops._models.report import ConversionReport
from fastops._models.survey import Survey

_POOL_DIMS: dict[type, int] = {
    torch.nn.AdaptiveAvgPool1d: 1,
    torch.nn.AdaptiveAvgPool2d: 2,
    torch.nn.AdaptiveAvgPool3d: 3,
}
_TORCH_CLASSES = {getattr(nn, x): getattr(torch.nn, x) for x in nn.__all__ if hasattr(torch.nn, x)}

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
            matches = [x for x in modules.values() if isinstance(x, item)]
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


def _takes_drop_in(module: torch.nn.Module) -> bool:
    kind = type(module)
    if kind not in DROP_INS or has_overrides(module) or hides_forward(module):
        return False
    return kind not in _POOL_DIMS or nn._is_global(module.output_size, _POOL_DIMS[kind])


def _fuse(modules: Modules, excluded: set[int], options: Options, report: ConversionReport) -> None:
    drop_ins = {*DROP_INS, *_TORCH_CLASSES}
    others = {name: x for name, x in modules.items() if type(x) not in drop_ins}
    for module in others.values():
        remove_overrides(module)
    survey = Survey(excluded, options)
    for name, module in others.items():
        kind = type(module).__name__
        outcome = survey.conversion_for(module)
        if isinstance(outcome, Conversion):
            outcome.apply(module)
            report.fused[name], report._chains[name] = kind, outcome.parts
        elif outcome:
            report.left[name] = f"{kind}: {outcome}"
    if not options.keep_logits:
        report._note_if_there_is_no_head()


def convert(
    model: torch.nn.Module,
    *,
    fuse: bool = False,
    exact: bool = False,
    exclude: Exclusion | Iterable[Exclusion] = (),
    keep_logits: bool = True,
) -> ConversionReport:
    """Makes torch's activations and global pools in `model` run as those of `fastops.nn` do.

    With `fuse`, it also finds the chains of elementwise ops and reductions in the model's own code,
    and runs them as `fastops.fuse(exact=exact)` would. `exclude` takes modules, their names or
    their types, and leaves those as they are, with all that they contain.

    With `keep_logits=False` as well, a Linear whose result reaches only a cross-entropy runs with
    that loss in chunks while the model trains. The model then returns None for its logits.

    Each module stays the same object, of the same type, with the same hooks and state.
    """
    modules = _modules_of(model, "convert")
    for option, value in (("fuse", fuse), ("exact", exact), ("keep_logits", keep_logits)):
        if not isinstance(value, bool):
            raise TypeError(f"convert(): {option} must be a bool, not {type(value).__name__}")
    if not (fuse or keep_logits):
        raise ValueError("convert(): keep_logits=False needs fuse=True")
    excluded = _ids_of_excluded(modules, exclude)
    report = ConversionReport({})
    drop_ins = {kind: Conversion(kind) for kind in DROP_INS}
    for name, module in modules.items():
        if id(module) not in excluded and _takes_drop_in(module):
            drop_ins[type(module)].apply(module)
            report.swapped[name] = type(module).__name__
    if fuse:
        _fuse(modules, excluded, Options(exact, keep_logits), report)
    return report


def revert(model: torch.nn.Module) -> ConversionReport:
    """Undoes `convert`. Each module of `fastops.nn` that torch has too also becomes torch's."""
    swapped = {}
    for name, module in _modules_of(model, "revert").items():
        if theirs := _TORCH_CLASSES.get(type(module)):
            for attribute in stored_methods(module, "forward"):
                setattr(module, attribute, MethodType(theirs.forward, module))
            module.__class__ = theirs
            vars(module).pop("__module__", None)
        if remove_overrides(module) or theirs:
            swapped[name] = type(module).__name__
    return ConversionReport(swapped)
