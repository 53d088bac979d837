"""`torch.clamp` and its variants.

The fallbacks name `out` only when it is given: PyTorch parses keywords slowly.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension

Bound = Tensor | float


def clamp(
    input: Tensor, min: Bound | None = None, max: Bound | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Limits `input` to [min, max], like `torch.clamp`. Saves one bit per element.

    The bounds are both numbers or both tensors that broadcast, and one may be None.
    """
    if not is_dynamo_compiling():
        result = _extension.native.clamp(input, min, max, False, out)
        if result is not None:
            return result
    low: Any = min
    high: Any = max
    return torch.clamp(input, low, high) if out is None else torch.clamp(input, low, high, out=out)


clip = clamp


def clamp_(input: Tensor, min: Bound | None = None, max: Bound | None = None) -> Tensor:
    """In-place `clamp`."""
    if not is_dynamo_compiling():
        result = _extension.native.clamp(input, min, max, True, None)
        if result is not None:
            return result
    return torch.clamp_(input, min, max)  # type: ignore[arg-type]


def clamp_min(input: Tensor, min: Bound, *, out: Tensor | None = None) -> Tensor:
    """`clamp` with a lower bound only, like `torch.clamp_min`."""
    if not is_dynamo_compiling():
        result = _extension.native.clamp_min(input, min, None, False, out)
        if result is not None:
            return result
    return torch.clamp_min(input, min) if out is None else torch.clamp_min(input, min, out=out)


def clamp_max(input: Tensor, max: Bound, *, out: Tensor | None = None) -> Tensor:
    """`clamp` with an upper bound only, like `torch.clamp_max`."""
    if not is_dynamo_compiling():
        result = _extension.native.clamp_max(input, None, max, False, out)
        if result is not None:
            return result
    return torch.clamp_max(input, max) if out is None else torch.clamp_max(input, max, out=out)
