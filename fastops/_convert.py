"""Swapping a model's modules for ours."""

from collections import Counter
from dataclasses import dataclass

import torch

from fastops import nn

_ACTIVATIONS = [nn.Hardtanh, nn.ReLU6, nn.ReLU, nn.Hardsigmoid, nn.Hardswish]
_POOL_DIMS = {nn.AdaptiveAvgPool1d: 1, nn.AdaptiveAvgPool2d: 2, nn.AdaptiveAvgPool3d: 3}
_OURS = {getattr(torch.nn, ours.__name__): ours for ours in [*_ACTIVATIONS, *_POOL_DIMS]}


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


def convert(model: torch.nn.Module) -> ConversionReport:
    """Makes torch's activations and global pools in `model` those of `fastops.nn`, in place.

    Only exact types are swapped. Each module stays the same object, so hooks, shared instances
    and state-dict keys are kept.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert() needs a torch.nn.Module, not {type(model).__name__}")
    swapped = {}
    for name, module in model.named_modules():
        ours = _OURS.get(type(module))
        if ours is None:
            continue
        if ours not in _POOL_DIMS or nn._is_global(module.output_size, _POOL_DIMS[ours]):
            module.__class__ = ours
            swapped[name] = ours.__name__
    return ConversionReport(swapped)
