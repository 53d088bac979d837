"""The strides that PyTorch gives results. A later op may guess a memory format from any of them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from fastops._fuse.ir.symbols import Number, Shape, product, values_of


class Layout(NamedTuple):
    shape: Shape
    strides: Shape


# An order lists dimensions from the fastest to the slowest.
Order = Sequence[int]

_CHANNELS_LAST_OF_RANK = {4: torch.channels_last, 5: torch.channels_last_3d}


def order_of(memory_format: torch.memory_format, rank: int) -> Order:
    if memory_format is torch.contiguous_format:
        return range(rank - 1, -1, -1)
    if memory_format is not _CHANNELS_LAST_OF_RANK.get(rank):
        raise ValueError(f"{memory_format} does not fit a tensor of {rank} dimensions")
    return [1, *range(rank - 1, 1, -1), 0]


def likely_order(layout: Layout) -> Order:
    """The order in this call, with no guard."""
    strides = values_of(layout.strides)
    plain = range(len(strides) - 1, -1, -1)
    return plain if 0 in strides else sorted(plain, key=strides.__getitem__)


def dense(shape: Shape, order: Order | None = None) -> Shape:
    strides: list[Number] = [1] * len(shape)
    for inner, outer in pairwise(order or range(len(shape) - 1, -1, -1)):
        strides[outer] = strides[inner] * (shape[inner] or 1)
    return tuple(strides)


def in_format(shape: Shape, memory_format: torch.memory_format) -> Shape:
    return dense(shape, order_of(memory_format, len(shape)))


def is_plain(layout: Layout) -> bool:
    """Whether the strides are a new contiguous tensor's in every call. This needs no guard."""
    return all(
        a is b or (type(a) is type(b) is int and a == b)
        for a, b in zip(layout.strides, dense(layout.shape), strict=True)
    )


def _fills(layout: Layout, order: Order) -> bool:
    expected: Number = 1
    for dim in order:
        if layout.strides[dim] != expected and layout.shape[dim] != 1:
            return False
        expected = expected * layout.shape[dim]
    return True


def is_contiguous(
    layout: Layout, memory_format: torch.memory_format = torch.contiguous_format
) -> bool:
    rank = len(layout.shape)
    if memory_format is torch.contiguous_format:
        order = order_of(memory_format, rank)
        return is_plain(layout) or not all(layout.shape) or _fills(layout, order)
    if memory_format is torch.preserve_format:
        raise ValueError(f"{memory_format} is no layout")
    fits = memory_format is _CHANNELS_LAST_OF_RANK.get(rank)
    return fits and _fills(layout, order_of(memory_format, rank))


def is_dense(layout: Layout) -> bool:
    dims = range(len(layout.shape))
    return is_contiguous(layout) or _fills(layout, sorted(dims, key=layout.strides.__getitem__))


def suggested_format(layout: Layout) -> torch.memory_format:
    """`Tensor.suggest_memory_format`, which `cat` and `to` go by."""
    shape, strides = layout
    guess = _CHANNELS_LAST_OF_RANK.get(len(shape))
    if guess is None or strides[1] == 0:
        return torch.contiguous_format
    least = strides[1]
    for dim in order_of(guess, len(shape)):
        if shape[dim] == 0 or strides[dim] < least or (dim == 0 and least == strides[1]):
            return torch.contiguous_format
        least = strides[dim] * shape[dim]
    return guess


def _sorted_order(shape: Shape, operands: Sequence[Shape]) -> Order:
    """TensorIterator's insertion sort, in which a broadcast dimension compares with none."""

    def is_slower(a: int, b: int) -> bool | None:
        for strides in operands:
            if strides[a] == 0 or strides[b] == 0:
                continue
            if strides[a] != strides[b]:
                return bool(strides[a] > strides[b])
            if shape[a] > shape[b]:
                return True
        return None

    order = list(range(len(shape) - 1, -1, -1))
    for i in range(1, len(order)):
        moving = i
        for other in range(i - 1, -1, -1):
            swaps = is_slower(order[other], order[moving])
            if swaps:
                order[other], order[moving] = order[moving], order[other]
                moving = other
            elif swaps is not None:
                break
    return order


def like(layout: Layout, memory_format: torch.memory_format = torch.preserve_format) -> Shape:
    """The rule of `empty_like`."""
    if memory_format is not torch.preserve_format:
        return in_format(layout.shape, memory_format)
    if is_dense(layout):
        return layout.strides
    return dense(layout.shape, _sorted_order(layout.shape, [layout.strides]))


def expanded(layout: Layout, shape: Shape) -> Shape:
    new = len(shape) - len(layout.shape)
    sizes = zip(layout.shape, shape[new:], layout.strides, strict=True)
    return (0,) * new + tuple(stride if own == size else 0 for own, size, stride in sizes)


def elementwise(shape: Shape, operands: Sequence[Layout]) -> Shape:
    """The rule of TensorIterator. A number counts as a 0-dim tensor."""
    if all(map(is_plain, operands)):
        return dense(shape)
    if all(operand.shape == shape for operand in operands):
        for memory_format in (torch.contiguous_format, torch.channels_last):
            if all(is_contiguous(operand, memory_format) for operand in operands):
                return in_format(shape, memory_format)
        if is_dense(operands[0]) and all(x.strides == operands[0].strides for x in operands):
            return operands[0].strides
    return dense(shape, _sorted_order(shape, [expanded(operand, shape) for operand in operands]))


def viewed(layout: Layout, shape: Shape) -> Shape | None:
    """The strides of `view(shape)`, or None if that needs a copy."""
    if is_plain(layout):
        return dense(shape)
    if product(shape) == 0:
        return layout.strides if layout.shape == shape else dense(shape)
    # Runs of dimensions that follow each other in memory can be cut up in any way.
    strides: list[Number] = []
    unit, run, covered = layout.strides[-1], 1, 1
    for dim in range(len(layout.shape) - 1, -1, -1):
        run = run * layout.shape[dim]
        if dim > 0 and (layout.strides[dim - 1] == run * unit or layout.shape[dim - 1] == 1):
            continue
        while len(strides) < len(shape) and (covered < run or shape[-1 - len(strides)] == 1):
            strides.append(covered * unit)
            covered = covered * shape[-len(strides)]
        if covered != run:
            return None
        unit, run, covered = layout.strides[dim - 1], 1, 1
    return tuple(reversed(strides)) if len(strides) == len(shape) else None
