"""Ops that copy elements to other places. Each is a view or a join, and so costs no pass."""

import operator
from typing import Any

import torch

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, where
from fastops._fuse.ir.symbols import Number, Shape, product
from fastops._fuse.trace.ops.elementwise import numbers, spread, tensors
from fastops._fuse.trace.ops.registry import define_function, op, require
from fastops._fuse.trace.ops.selection import check_fits
from fastops._fuse.trace.ops.shapes import MAX_RANK, read_dim, read_sizes
from fastops._fuse.trace.tensor import Traced

# Strides are never negative, so a flip joins one slice for each position.
_MOST_FLIPPED = 8


def _contiguous(node: Node, input: Traced) -> Traced:
    return Traced.new(node, strides.dense(node.shape), input)


def pad(input: Traced, pad: Any, mode: str = "constant", value: Number | None = None) -> Traced:
    amounts, value = read_sizes([pad]), 0 if value is None else value
    require(mode == "constant", f"the mode {mode}")
    require(len(amounts) % 2 == 0 and len(amounts) <= 2 * input.ndim, "the padding does not fit")
    require(all(amount >= 0 for amount in amounts) and any(amounts), "it does not only add")
    numbers(value)
    check_fits(value, input.dtype)
    node = input.operand()
    for dim, *sides in zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2], strict=False):
        before, after = (
            spread(value, input.dtype, graph.resized(node.shape, dim, n)) for n in sides
        )
        node = graph.cat([before, node, after], dim)
    layout = strides.in_format(node.shape, strides.suggested_format(input.layout))
    return Traced.new(node, layout, input)


define_function(torch.nn.functional.pad, "F.pad", pad)


def _rolled(x: Node, shift: Number, dim: int) -> Node:
    size = x.shape[dim]
    moved = shift % size
    pieces = [graph.slice_of(x, dim, size - moved, moved), graph.slice_of(x, dim, 0, size - moved)]
    return graph.cat(pieces, dim, size)


@op("roll", in_place=False)
def roll(input: Traced, shifts: Any, dims: Any = ()) -> Traced:
    shifts, dims, node = read_sizes([shifts]), read_sizes([dims]), input.operand()
    shape = node.shape
    require(shifts and len(shifts) == (len(dims) or 1), "the shifts do not match the dimensions")
    dims = tuple(read_dim(dim, input.ndim) for dim in dims)
    if not product(shape):
        return _contiguous(node, input)
    if not dims:
        flat = graph.reshape(node, (product(shape),))
        return _contiguous(graph.reshape(_rolled(flat, shifts[0], 0), shape), input)
    for shift, dim in zip(shifts, dims, strict=True):
        node = _rolled(node, shift, dim)
    return _contiguous(node, input)


@op("flip", in_place=False)
def flip(input: Traced, *given: Any, dims: Any = None) -> Traced:
    own = [read_dim(dim, input.ndim) for dim in read_sizes(given or [dims])]
    node = input.operand()
    require(len(set(own)) == len(own), "a dimension is repeated")
    own = own if product(node.shape) else []
    count = product([node.shape[dim] for dim in own])
    require(count <= _MOST_FLIPPED, f"it reverses more than {_MOST_FLIPPED} positions")
    for dim in own:
        places = reversed(range(operator.index(node.shape[dim])))
        node = graph.cat([graph.slice_of(node, dim, i, 1) for i in places], dim, node.shape[dim])
    return Traced.new(node, strides.like(input.layout), input)


def _repeated(x: Node, dim: int, count: Number, *, each_element: bool) -> Node:
    """Repeats each element along `dim`, or else all of that dimension."""
    require(count >= 0 and len(x.shape) < MAX_RANK, "a count is negative, or the rank too high")
    new = dim + each_element
    expanded: Shape = (*x.shape[:new], count, *x.shape[new:])
    copies = graph.rearrange(x, expanded, [d + (d >= new) for d in range(len(x.shape))])
    return graph.reshape(copies, graph.resized(x.shape, dim, x.shape[dim] * count))


@op("repeat", in_place=False)
def repeat(input: Traced, *sizes: Any) -> Traced:
    counts = read_sizes(sizes)
    require(len(counts) >= input.ndim, "there are too few counts")
    node = graph.reshape(input.operand(), (1,) * (len(counts) - input.ndim) + input.layout.shape)
    for dim, count in enumerate(counts):
        node = node if count == 1 else _repeated(node, dim, count, each_element=False)
    return _contiguous(node, input)


@op("repeat_interleave", in_place=False)
def repeat_interleave(
    input: Traced, repeats: Any, dim: Number | None = None, *, output_size: Number | None = None
) -> Traced:
    tensors(input)
    require(not isinstance(repeats, (Traced, tuple, list)), "the counts are not one number")
    (count,) = read_sizes([repeats])
    source = input.flatten() if dim is None else input
    at = read_dim(0 if dim is None else dim, source.ndim)
    node = _repeated(source.operand(), at, count, each_element=True)
    require(output_size is None or output_size == node.shape[at], "output_size is wrong")
    return _contiguous(node, input)


def _define_triangle(name: str, keeps: Any) -> None:
    @op(name)
    def triangle(input: Traced, diagonal: Number = 0) -> Traced:
        (offset,), x = read_sizes([diagonal]), input.operand()
        require(input.ndim >= 2 and input.dtype not in dtypes.FLOAT8S, "it is no usual matrix")
        require(all(size < 2**31 for size in x.shape[-2:]), "a size is out of range")
        row, column = (graph.iota(x.shape, input.ndim - back) for back in (2, 1))
        return _contiguous(where(keeps(column - row, offset), x, 0), input)


_define_triangle("tril", operator.le)
_define_triangle("triu", operator.ge)
