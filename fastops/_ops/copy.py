"""Copies, casts and changes of layout."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension


def copy_(dst: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Writes `src` into `dst`, broadcasting and casting like `dst.copy_(src)`. Returns `dst`."""
    if not is_dynamo_compiling():
        result = _extension.native.copy_(dst, src, non_blocking)
        if result is not None:
            return result
    return dst.copy_(src, non_blocking)  # type: ignore[arg-type]


def copy(
    x: Tensor,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """A new tensor with the values of `x`, cast and laid out in one pass.

    This is `x.to(dtype=dtype, memory_format=memory_format, copy=True)`.
    """
    if not is_dynamo_compiling():
        result = _extension.native.copy(x, dtype, memory_format)
        if result is not None:
            return result
    return x.to(dtype=dtype, memory_format=memory_format, copy=True)


def clone(input: Tensor, *, memory_format: torch.memory_format = torch.preserve_format) -> Tensor:
    """A copy of `input`, like `torch.clone`."""
    if not is_dynamo_compiling():
        result = _extension.native.clone(input, None, memory_format)
        if result is not None:
            return result
    if memory_format is torch.preserve_format:
        return torch.clone(input)
    return torch.clone(input, memory_format=memory_format)


def contiguous(
    input: Tensor, memory_format: torch.memory_format = torch.contiguous_format
) -> Tensor:
    """`input` itself if it is dense in `memory_format`, else a copy that is."""
    if not is_dynamo_compiling():
        result = _extension.native.contiguous(input, memory_format)
        if result is not None:
            return result
    if memory_format is torch.contiguous_format:
        return input.contiguous()
    return input.contiguous(memory_format=memory_format)
