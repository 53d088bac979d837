"""`torch.mean` and `torch.sum`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension

Dims = int | Sequence[int] | None


class _Omitted:
    """PyTorch's overloads tell an omitted argument from its default value."""

    def __init__(self, default: object) -> None:
        self._default = default

    def __repr__(self) -> str:
        return repr(self._default)


_NO_DIM: Any = _Omitted(None)
_NO_KEEPDIM: Any = _Omitted(False)


def _fold_numpy_names(dim: Dims, keepdim: bool, names: dict[str, Any]) -> tuple[Any, Any]:
    rest = dict(names)
    if dim is _NO_DIM:
        dim = rest.pop("axis", dim)
    if keepdim is _NO_KEEPDIM:
        keepdim = rest.pop("keepdims", keepdim)
    # The extension declines an omitted `dim`, which leaves the error to PyTorch.
    return _NO_DIM if rest else dim, keepdim


def _reduce(
    is_mean: bool,
    input: Tensor,
    dim: Dims,
    keepdim: bool,
    dtype: torch.dtype | None,
    out: Tensor | None,
    keywords: dict[str, Any],
) -> Tensor:
    if not is_dynamo_compiling():
        dims, keep = dim, keepdim
        if keywords:
            dims, keep = _fold_numpy_names(dim, keepdim, keywords)
        elif dim is _NO_DIM and keepdim is _NO_KEEPDIM and (is_mean or out is None):
            dims = None
        native = _extension.native.mean if is_mean else _extension.native.sum
        result = native(input, dims, False if keep is _NO_KEEPDIM else keep, dtype, out)
        if result is not None:
            return result

    in_torch: Callable[..., Tensor] = torch.mean if is_mean else torch.sum
    if dtype is not None:
        keywords["dtype"] = dtype
    if out is not None:
        keywords["out"] = out
    if dim is _NO_DIM:
        if keepdim is not _NO_KEEPDIM:
            keywords["keepdim"] = keepdim
        return in_torch(input, **keywords) if keywords else in_torch(input)
    # Even an empty dict of keywords sends PyTorch's parser down a slow path.
    if keepdim is _NO_KEEPDIM:
        return in_torch(input, dim, **keywords) if keywords else in_torch(input, dim)
    return in_torch(input, dim, keepdim, **keywords) if keywords else in_torch(input, dim, keepdim)


def mean(
    input: Tensor,
    dim: Dims = _NO_DIM,
    keepdim: bool = _NO_KEEPDIM,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    **numpy_names: Any,
) -> Tensor:
    """The mean over `dim`, or over everything, like `torch.mean`.

    16-bit inputs accumulate in float32, and every run gives the same bits.
    """
    return _reduce(True, input, dim, keepdim, dtype, out, numpy_names)


def sum(
    input: Tensor,
    dim: Dims = _NO_DIM,
    keepdim: bool = _NO_KEEPDIM,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    **numpy_names: Any,
) -> Tensor:
    """The sum over `dim`, or over everything, like `torch.sum`.

    16-bit inputs accumulate in float32, and every run gives the same bits.
    """
    return _reduce(False, input, dim, keepdim, dtype, out, numpy_names)
