"""Means that pick or clamp their terms as they read them."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._ops import definitions as define
from fastops._ops.reduce import Dims


def masked_mean(x: Tensor, mask: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The mean over `dim` of the elements where `mask`, which broadcasts to `x`, is not zero.

    The others never reach the result, even if they are NaN, and with none left it is 0. Computes
    in float32, or float64 for 64-bit dtypes, and rounds once.
    """
    if not is_dynamo_compiling():
        result = _extension.native.masked_mean(x, mask, dim, keepdim)
        if result is None:
            result = define.as_fx_leaf(masked_mean, x, mask, dim, keepdim)
        if result is not None:
            return result

    define.check_tensor("masked_mean", "x", x)
    define.check_broadcasts("masked_mean", "mask", mask, x)
    dims: Any = dim
    picked = mask.to(x.device, torch.bool).expand_as(x)
    total = torch.where(picked, x.to(define.math_dtype(x.dtype)), 0).sum(dims, keepdim)
    return (total / picked.sum(dims, keepdim).clamp(min=1)).to(define.result_dtype(x))


def clamp_mean(
    x: Tensor, min: float | None, max: float | None, dim: Dims, keepdim: bool = False
) -> Tensor:
    """`x.clamp(min, max).mean(dim, keepdim)`. One bound may be None.

    Computes in float32, or float64 for 64-bit dtypes, and rounds once.
    """
    if not is_dynamo_compiling():
        result = _extension.native.clamp_mean(x, min, max, dim, keepdim)
        if result is None:
            result = define.as_fx_leaf(clamp_mean, x, min, max, dim, keepdim)
        if result is not None:
            return result

    define.check_tensor("clamp_mean", "x", x)
    define.check_number("clamp_mean", "min", min, optional=True)
    define.check_number("clamp_mean", "max", max, optional=True)
    clamped = define.clamp(x.to(define.math_dtype(x.dtype)), min, max)
    dims: Any = dim
    return clamped.mean(dims, keepdim).to(define.result_dtype(x))
