"""PyTorch's softmaxes and cross-entropy, each fused by itself at the sizes where that gains.

PyTorch has a tuned kernel for a softmax alone, and starts a small one sooner than the evaluator.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastops._fuse.drop_in import DropIn


class _Sizes(NamedTuple):
    """Of a call that gains. benchmarks/drop_ins.py measures them."""

    least_elements: int
    shortest: int
    longest: float = math.inf
    multiple: int = 1

    def has(self, elements: int, length: int) -> bool:
        is_within = self.shortest <= length <= self.longest and length % self.multiple == 0
        return is_within and elements >= self.least_elements


# For classes that are not the last dimension, and for the elements that follow each.
_SPATIAL, _PIXELS = _Sizes(2**24, 64), _Sizes(0, 512, multiple=8)


def _drop_in(function: Callable[..., Tensor], *gains: _Sizes) -> DropIn:
    least_elements = min(sizes.least_elements for sizes in gains)

    def gains_on(x: Tensor, dim: Any) -> bool:
        count = x.numel()
        if count < least_elements or type(dim) is not int or not -x.ndim <= dim < x.ndim:
            return False
        length, after = x.shape[dim], math.prod(x.shape[dim:][1:])
        if after > 1:
            return _SPATIAL.has(count, length) and _PIXELS.has(count, after)
        return any(sizes.has(count, length) for sizes in gains)

    return DropIn(function, gains_on)


_SOFTMAX = _drop_in(torch.softmax, _Sizes(2**22, 2048, 8192, 8), _Sizes(2**24, 2**16))
_LOG_SOFTMAX = _drop_in(torch.log_softmax, _Sizes(2**24, 2049, 8192, 8), _Sizes(2**25, 120_000))
_CROSS_ENTROPY = _drop_in(F.cross_entropy, _Sizes(2**22, 1, 64), _Sizes(2**25, 2048))


def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.softmax`."""
    if not is_scripting() and not is_dynamo_compiling():
        return _SOFTMAX.function_for(input, dim)(input, dim, dtype)
    return torch.softmax(input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.log_softmax`."""
    if not is_scripting() and not is_dynamo_compiling():
        return _LOG_SOFTMAX.function_for(input, dim)(input, dim, dtype)
    return torch.log_softmax(input, dim, dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `F.cross_entropy`."""
    options = size_average, ignore_index, reduce, reduction, label_smoothing
    if not is_scripting() and not is_dynamo_compiling():
        return _CROSS_ENTROPY.function_for(input, 1)(input, target, weight, *options)
    return F.cross_entropy(input, target, weight, *options)
