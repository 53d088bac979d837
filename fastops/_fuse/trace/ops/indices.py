"""Ops that take or give one index for each row."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from fastops._fuse.ir import dtypes, graph, picking, strides
from fastops._fuse.ir.graph import Node, where
from fastops._fuse.ir.prims import Compare, Op, ReduceOp
from fastops._fuse.ir.symbols import Number, product, value_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.trace.ops.elementwise import common_shape, rounded, tensors, tested
from fastops._fuse.trace.ops.reductions import EXACT_COUNT, read_dims, reduced, with_numpy_names
from fastops._fuse.trace.ops.registry import define_function, op, require
from fastops._fuse.trace.ops.shapes import read_dim, read_sizes
from fastops._fuse.trace.state import Unfusable, tracing
from fastops._fuse.trace.tensor import Traced

# PyTorch reads only the elements that it picks. Reading this many takes longer than its launch.
_MIN_WASTEFUL_ELEMENTS, _MIN_WASTEFUL_ROW = 2**21, 32


def assert_none(is_out_of_range: Node) -> None:
    """On the device, as PyTorch's kernels do."""
    tracing.get().out_of_range.append(is_out_of_range)


def is_outside(index: Node, size: Number) -> Node:
    return (index < 0) | graph.primitive(Compare.GREATER_EQUAL, index, size)


def check_picks_pay(results: Sequence[Node]) -> None:
    """Refuses a function that would read a large tensor whole, only to pick from it."""
    nodes = in_order(results, Node.value_args)
    if not (picks := [x for x in nodes if picking.is_pick(x)]):
        return
    read_anyway = set(in_order(results, lambda x: () if x in picks else x.value_args()))
    for pick in picks:
        count = product(pick.args[0].shape)
        for x in in_order([pick], Node.value_args):
            is_whole = x.op is Op.INPUT and value_of(product(x.shape)) >= value_of(count)
            is_wasted = is_whole and x not in read_anyway and count >= _MIN_WASTEFUL_ELEMENTS
            if is_wasted and graph.term_count(pick) >= _MIN_WASTEFUL_ROW:
                raise Unfusable("a gather from a large tensor that nothing else reads")


def _picked(input: Traced, dim: int, index: Node, *operands: Traced) -> Traced:
    require(index.shape[dim] == 1, "there is more than one index for each row")
    require(0 < input.layout.shape[dim] < 2**31, "the dimension is empty or too long")
    require(input.dtype not in dtypes.FLOAT8S, "float8 has no arithmetic")
    read_dims(input, [dim])
    assert_none(is_outside(index, input.layout.shape[dim]))
    x = rounded(input.operand())
    for d, size in enumerate(index.shape):
        if d != dim and size != x.shape[d]:
            require(size < x.shape[d], "the index is larger than the input")
            x = graph.slice_of(x, d, 0, size)
    return Traced.new(picking.pick(x, dim, index), strides.dense(index.shape), *operands)


@op("gather", in_place=False)
def gather(input: Traced, dim: Number, index: Traced, *, sparse_grad: bool = False) -> Traced:
    tensors(input, index)
    require(index.dtype in (torch.int64, torch.int32), "the index has another dtype")
    require(max(input.ndim, 1) == max(index.ndim, 1) and not sparse_grad, "other ranks, or sparse")
    if not (input.ndim and index.ndim):
        picked = gather(input.view(-1), dim, index.view(-1))
        return Traced.new(graph.reshape(picked.current(), index.shape), (1,) * index.ndim)
    wide = graph.cast(index.operand(), torch.int64)
    return _picked(input, read_dim(dim, input.ndim), wide, index).saving(input, index)


@op("take_along_dim", in_place=False)
def take_along_dim(input: Traced, indices: Traced, dim: Number | None = None) -> Traced:
    tensors(input, indices)
    if dim is None:
        input, indices, dim = input.view(-1), indices.view(-1), 0
    require(indices.dtype is torch.int64 and input.ndim == indices.ndim, "unusual indices")
    at = read_dim(dim, input.ndim)
    size = input.layout.shape[at]
    shape = common_shape(input.narrow(at, 0, 1), indices)
    index = graph.broadcast(indices.operand(), shape)
    index = where(index < 0, index + size, index)
    return _picked(input.expand(graph.resized(shape, at, size)), at, index, indices).saving(input)


def one_hot(input: Traced, num_classes: Number = -1) -> Traced:
    require(input.dtype is torch.int64, "the labels are not int64")
    require(0 < num_classes < 2**31, "the number of classes is not given")
    shape, labels = read_sizes([(*input.layout.shape, num_classes)]), input.operand()
    assert_none(is_outside(labels, num_classes))
    index = graph.rearrange(labels, (*labels.shape, 1), range(input.ndim))
    ones = graph.cast(picking.is_at(index, input.ndim, shape), torch.int64)
    return Traced.new(ones, strides.dense(shape), input)


define_function(F.one_hot, "F.one_hot", one_hot)


def _define_position_of(name: str, which: ReduceOp) -> None:
    @op(name, in_place=False)
    @with_numpy_names
    def position(input: Traced, dim: Any = None, keepdim: bool = False) -> Traced:
        """The first among ties, where a NaN beats every number."""
        require(input.dtype not in (torch.bool, *dtypes.FLOAT8S), f"{input.dtype} has no {name}")
        if dim is None or not input.ndim:
            read_dim(dim or 0, 1)
            flat = position(input.reshape(-1), 0)
            return flat.view((1,) * input.ndim) if keepdim else flat  # type: ignore[no-any-return]
        dims = read_dims(input, [dim])
        size = input.layout.shape[dims[0]]
        require(0 < size < 2**31, "the dimension is empty or too long")
        x = graph.detach(tested(rounded(input.operand())))
        x = graph.cast(x, dtypes.register_type(x.dtype))
        is_best = x.equals(graph.broadcast(graph.extreme(which, x, dims, must_match=True), x.shape))
        if x.dtype.is_floating_point:
            is_best |= graph.primitive(Compare.NOT_EQUAL, x, x)
        kind = torch.float32 if size <= EXACT_COUNT else torch.float64
        candidates = where(is_best, graph.cast(graph.iota(x.shape, dims[0]), kind), math.inf)
        first = graph.extreme(ReduceOp.AMIN, candidates, dims)
        return reduced(first, torch.int64, input, dims, keepdim)


_define_position_of("argmax", ReduceOp.AMAX)
_define_position_of("argmin", ReduceOp.AMIN)
