"""Swapping a model's modules for ours, and back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import MethodType

import torch

from fastops import nn

_ACTIVATIONS = [nn.Hardtanh, nn.ReLU6, nn.ReLU, nn.Hardsigmoid, nn.Hardswish]
_POOL_DIMS = {nn.AdaptiveAvgPool1d: 1, nn.AdaptiveAvgPool2d: 2, nn.AdaptiveAvgPool3d: 3}
_OURS = {getattr(torch.nn, ours.__name__): ours for ours in [*_ACTIVATIONS, *_POOL_DIMS]}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}


@dataclass(frozen=True)
class ConversionReport:
    """`swapped` maps each module's name in the model to the name of its type."""

    swapped: dict[str, str]

    def __len__(self) -> int:
        return len(self.swapped)

    def __str__(self) -> str:
        if not self.swapped:
            return "fastops swapped no modules"
        totals = ", ".join(f"{n} {kind}" for kind, n in Counter(self.swapped.values()).items())
        lines = [f"  {name or '(the model)'}: {kind}" for name, kind in self.swapped.items()]
        return "\n".join([f"fastops swapped {totals}", *lines])


def _named_modules(model: object, caller: str) -> Iterator[tuple[str, torch.nn.Module]]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{caller}() needs a torch.nn.Module, not {type(model).__name__}")
    yield from model.named_modules()


def _stored_forwards(module: torch.nn.Module) -> list[str]:
    """The attributes in which a wrapper, such as accelerate's hooks, keeps the class's forward."""
    forward = MethodType(type(module).forward, module)
    return [k for k, v in vars(module).items() if isinstance(v, MethodType) and v == forward]


def _swap(module: torch.nn.Module, new_type: type[torch.nn.Module]) -> None:
    for name in _stored_forwards(module):
        setattr(module, name, MethodType(new_type.forward, module))
    module.__class__ = new_type
    if isinstance(module, nn._Twin):
        module._become_fx_leaf()
    else:
        vars(module).pop("__module__", None)


def _would_run(ours: type[torch.nn.Module], module: torch.nn.Module) -> bool:
    if "forward" in vars(module) and not _stored_forwards(module):
        return False
    return ours not in _POOL_DIMS or nn._is_global(module.output_size, _POOL_DIMS[ours])


def convert(model: torch.nn.Module) -> ConversionReport:
    """Makes torch's activations and global pools in `model` those of `fastops.nn`, in place.

    Only exact types are swapped. Each module stays the same object, so hooks, shared instances
    and state-dict keys are kept.
    """
    swapped = {}
    for name, module in _named_modules(model, "convert"):
        ours = _OURS.get(type(module))
        if ours is not None and _would_run(ours, module):
            _swap(module, ours)
            swapped[name] = ours.__name__
    return ConversionReport(swapped)


def revert(model: torch.nn.Module) -> ConversionReport:
    """Undoes `convert`: every module of ours in `model` that torch has too becomes torch's.

    Use it before tools that match exact types, such as Captum's DeepLift.
    """
    swapped = {}
    for name, module in _named_modules(model, "revert"):
        theirs = _THEIRS.get(type(module))
        if theirs is not None:
            _swap(module, theirs)
            swapped[name] = theirs.__name__
    return ConversionReport(swapped)
