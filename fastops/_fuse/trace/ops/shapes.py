"""Views, and the ops that join tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.strides import Layout
from fastops._fuse.ir.symbols import Number, Shape, is_float, is_number, product
from fastops._fuse.trace.ops.registry import define_operator, op, require
from fastops._fuse.trace.state import MAX_OPS
from fastops._fuse.trace.tensor import Memory, Traced
from fastops._fuse.trace.views import Rearrange, Replay, Reshape, Slice

# The evaluator has 16 axes, and a view may need some of them.
MAX_RANK = 12


def _check_integers(*values: object) -> None:
    are_integers = all(is_number(x) and not is_float(x) and type(x) is not bool for x in values)
    require(are_integers, "an argument is not an int")


def read_sizes(given: Sequence[Any]) -> Shape:
    """From `f(2, 3)` or `f((2, 3))`."""
    require(given, "there are no sizes")
    sizes = tuple(given[0] if len(given) == 1 and isinstance(given[0], (tuple, list)) else given)
    _check_integers(*sizes)
    require(len(sizes) <= MAX_RANK, f"more than {MAX_RANK} dimensions")
    return sizes


def read_dim(dim: Number, rank: int) -> int:
    _check_integers(dim)
    require(-rank <= dim < rank, "a dimension is out of range")
    return operator.index(dim) % rank


def _without(items: Shape, dim: int) -> Shape:
    return (*items[:dim], *items[dim + 1 :])


def _picked(x: Traced, kept: Sequence[int], replay: Replay) -> Traced:
    """The dimensions `kept`, in that order. The others have a size of 1."""
    layout = Layout(*(tuple(part[dim] for dim in kept) for part in x.layout))
    dims = tuple(kept.index(dim) if dim in kept else None for dim in range(x.ndim))
    return x.seen_as((Rearrange(layout.shape, dims),), layout, replay)


@op("permute", in_place=False)
def permute(input: Traced, *order: Any, dims: Any = None) -> Traced:
    kept = [read_dim(dim, input.ndim) for dim in read_sizes(order or [dims])]
    require(sorted(kept) == list(range(input.ndim)), "the dimensions are no permutation")
    return _picked(input, kept, Replay(Tensor.permute, (kept,)))


@op("transpose", "swapaxes", "swapdims", in_place=False)
def transpose(input: Traced, dim0: Number, dim1: Number) -> Traced:
    a, b = (read_dim(dim, max(input.ndim, 1)) for dim in (dim0, dim1))
    return permute(input, [{a: b, b: a}.get(dim, dim) for dim in range(input.ndim)])


@op("t", in_place=False)
def t(input: Traced) -> Traced:
    require(input.ndim <= 2, "there are more than 2 dimensions")
    return transpose(input, 0, -1)


@op("movedim", "moveaxis", in_place=False)
def movedim(input: Traced, source: Number, destination: Number) -> Traced:
    order = list(range(input.ndim))
    order.insert(read_dim(destination, input.ndim), order.pop(read_dim(source, input.ndim)))
    return permute(input, order)


Traced.properties.update(T=lambda x: x.t(), mT=lambda x: x.transpose(-2, -1))


@op("squeeze", in_place=False)
def squeeze(input: Traced, dim: Any = None) -> Traced:
    every = range(input.ndim)
    dims = every if dim is None else [read_dim(d, max(input.ndim, 1)) for d in read_sizes([dim])]
    require(len(set(dims)) == len(dims), "a dimension is repeated")
    dropped = [d for d in every if d in dims and input.layout.shape[d] == 1]
    return _picked(
        input, [d for d in every if d not in dropped], Replay(Tensor.squeeze, (dropped,))
    )


@op("unsqueeze", in_place=False)
def unsqueeze(input: Traced, dim: Number) -> Traced:
    require(input.ndim < MAX_RANK, f"more than {MAX_RANK} dimensions")
    at, (shape, steps) = read_dim(dim, input.ndim + 1), input.layout
    stride = shape[at] * steps[at] if at < input.ndim else 1
    layout = Layout((*shape[:at], 1, *shape[at:]), (*steps[:at], stride, *steps[at:]))
    view = Rearrange(layout.shape, tuple(d + (d >= at) for d in range(input.ndim)))
    return input.seen_as((view,), layout, Replay(Tensor.unsqueeze, (at,)))


@op("expand", "broadcast_to", in_place=False)
def expand(input: Traced, *sizes: Any) -> Traced:
    given, own = read_sizes(sizes), input.layout.shape
    new = len(given) - input.ndim
    require(new >= 0, "there are too few sizes")
    shape = tuple(own[d - new] if d >= new and size == -1 else size for d, size in enumerate(given))
    dims = graph.broadcast_dims(own, shape)
    fits = all(dim is not None or size == 1 for dim, size in zip(dims, own, strict=True))
    require(fits and all(size >= 0 for size in shape), "the sizes do not fit")
    steps = list(strides.expanded(input.layout, shape))
    for d in reversed(range(new if own else 0)):
        steps[d] = shape[d + 1] * steps[d + 1] if shape[d] == 1 else 0
    replay = Replay(Tensor.expand, (shape,))
    return input.seen_as((Rearrange(shape, dims),), Layout(shape, tuple(steps)), replay)


def _inferred(sizes: Shape, numel: Number) -> Shape:
    unknown = [dim for dim, size in enumerate(sizes) if size < 0]
    if unknown:
        require(len(unknown) == 1 and sizes[unknown[0]] == -1, "a size is negative")
        sizes = graph.resized(sizes, unknown[0], numel // product(_without(sizes, unknown[0])))
    require(product(sizes) == numel, "the sizes do not fit")
    return sizes


def _reshaped(x: Traced, sizes: Sequence[Any], *, may_copy: bool) -> Traced:
    shape = _inferred(read_sizes(sizes), product(x.layout.shape))
    steps = strides.viewed(x.layout, shape)
    if steps is None:
        require(may_copy, "the strides allow no such view")
        return Traced.new(graph.reshape(x.operand(), shape), strides.dense(shape), x)
    return x.seen_as((Reshape(shape),), Layout(shape, steps), Replay(Tensor.view, (shape,)))


@op("view", in_place=False)
def view(input: Traced, *sizes: Any) -> Traced:
    return _reshaped(input, sizes, may_copy=False)


@op("reshape", in_place=False)
def reshape(input: Traced, *sizes: Any, shape: Any = None) -> Traced:
    return _reshaped(input, sizes or [shape], may_copy=True)


op("view_as", in_place=False)(lambda input, other: view(input, other.shape))
op("reshape_as", in_place=False)(lambda input, other: reshape(input, other.shape))
op("expand_as", in_place=False)(lambda input, other: expand(input, other.shape))


@op("flatten", in_place=False)
def flatten(input: Traced, start_dim: Number = 0, end_dim: Number = -1) -> Traced:
    first, last = (read_dim(dim, max(input.ndim, 1)) for dim in (start_dim, end_dim))
    require(first <= last, "start_dim comes after end_dim")
    if first == last and input.ndim:
        return input
    shape = input.layout.shape
    return reshape(input, (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]))


@op("unflatten", in_place=False)
def unflatten(input: Traced, dim: Number, sizes: Sequence[Number]) -> Traced:
    at, shape = read_dim(dim, input.ndim), input.layout.shape
    require(len(sizes), "there are no sizes")
    return view(input, (*shape[:at], *_inferred(read_sizes([sizes]), shape[at]), *shape[at + 1 :]))


def _sliced(x: Traced, part: Slice, replay: Replay | None = None) -> Traced:
    shape, steps = x.layout
    dim = part.dim
    layout = Layout(
        graph.resized(shape, dim, part.length), graph.resized(steps, dim, steps[dim] * part.step)
    )
    bounds = (dim, part.start, part.start + part.length * part.step, part.step)
    return x.seen_as((part,), layout, replay or Replay(_slice_real, bounds))


def _slice_real(x: Tensor, dim: int, start: int, stop: int, step: int) -> Tensor:
    return x[(slice(None),) * dim + (slice(start, stop, step),)]


def _selected(x: Traced, dim: int, index: Number, replay: Replay) -> Traced:
    layout = Layout(*(_without(part, dim) for part in x.layout))
    dims = tuple(None if d == dim else d - (d > dim) for d in range(x.ndim))
    return x.seen_as((Slice(dim, index, 1), Rearrange(layout.shape, dims)), layout, replay)


@op("select", in_place=False)
def select(input: Traced, dim: Number, index: Number) -> Traced:
    _check_integers(index)
    at = read_dim(dim, input.ndim)
    size = input.layout.shape[at]
    require(-size <= index < size, "the index is out of range")
    return _selected(
        input, at, index + size if index < 0 else index, Replay(Tensor.select, (at, index))
    )


@op("narrow", in_place=False)
def narrow(input: Traced, dim: Number, start: Number, length: Number) -> Traced:
    _check_integers(start, length)
    at = read_dim(dim, input.ndim)
    size = input.layout.shape[at]
    start = start + size if start < 0 else start
    require(start >= 0 and length >= 0 and start + length <= size, "the part is out of range")
    return _sliced(input, Slice(at, start, length))


def _slice_of(item: slice, dim: int, size: Number) -> Slice:
    def position(given: Number, default: Number) -> Number:
        if given is None:
            return default
        _check_integers(given)
        return max(given + size, 0) if given < 0 else min(given, size)

    start, stop = position(item.start, 0), position(item.stop, size)
    step = 1 if item.step is None else item.step
    _check_integers(step)
    require(step > 0, "the step is not positive")
    length = max(stop - start, 0)
    if step == 1:
        return Slice(dim, start, length)
    return Slice(dim, start, (length + step - 1) // step, step)


def getitem(input: Traced, index: Any) -> Traced:
    items = index if isinstance(index, tuple) else (index,)
    is_basic = all(x is None or x is ... or isinstance(x, slice) or is_number(x) for x in items)
    require(is_basic and sum(x is ... for x in items) <= 1, "indexing by tensors or lists")
    skipped = input.ndim - sum(x is not None and x is not ... for x in items)
    require(skipped >= 0, "there are too many indices")
    result, dim = input, 0
    for item in items:
        if item is ...:
            dim += skipped
        elif is_number(item):
            result = select(result, dim, item)
        else:
            if item is None:
                result = unsqueeze(result, dim)
            elif not (item.start is item.stop is item.step is None):
                result = _sliced(result, _slice_of(item, dim, result.layout.shape[dim]))
            dim += 1
    if result is input:
        return input.seen_as((), input.layout, Replay(operator.getitem, (...,)))
    return result


def setitem(input: Traced, index: Any, value: Any) -> None:
    if isinstance(index, Traced) and index.dtype is torch.bool and is_number(value):
        shape = index.layout.shape
        require(shape == input.layout.shape[: len(shape)], "the mask has another shape")
        input.masked_fill_(getitem(index, (..., *[None] * (input.ndim - len(shape)))), value)
    else:
        getitem(input, index).copy_(value)


define_operator("getitem", getitem)
define_operator("setitem", setitem)


@op("split_with_sizes", in_place=False)
def split_with_sizes(
    input: Traced, split_sizes: Sequence[Number], dim: Number = 0
) -> tuple[Traced, ...]:
    _check_integers(*split_sizes)
    at, sizes = read_dim(dim, input.ndim), list(split_sizes)
    fits = all(size >= 0 for size in sizes) and sum(sizes) == input.layout.shape[at]
    require(fits, "the sizes do not fit")
    pieces, start = [], 0
    for piece, size in enumerate(sizes):
        replay = Replay(Tensor.split_with_sizes, (sizes, at), piece)
        pieces.append(_sliced(input, Slice(at, start, size), replay))
        start = start + size
    return tuple(pieces)


@op("split", in_place=False)
def split(
    tensor: Traced, split_size_or_sections: Any = None, dim: Number = 0, *, split_size: Any = None
) -> tuple[Traced, ...]:
    each = split_size if split_size_or_sections is None else split_size_or_sections
    if not is_number(each):
        return split_with_sizes(tensor, each, dim)
    size = tensor.layout.shape[read_dim(dim, tensor.ndim)]
    require(each > 0, "the size is not positive")
    whole = operator.index(max(size - 1, 0) // each)
    return split_with_sizes(tensor, [*[each] * whole, size - each * whole], dim)


@op("chunk", in_place=False)
def chunk(input: Traced, chunks: Number, dim: Number = 0) -> tuple[Traced, ...]:
    require(chunks > 0, "chunks is not positive")
    size = input.layout.shape[read_dim(dim, input.ndim)]
    return split(input, (size + chunks - 1) // chunks if size else [0] * chunks, dim)


@op("unbind", in_place=False)
def unbind(input: Traced, dim: Number = 0) -> tuple[Traced, ...]:
    at = read_dim(dim, input.ndim)
    count = operator.index(input.layout.shape[at])
    require(count <= MAX_OPS, f"more than {MAX_OPS} pieces")
    return tuple(_selected(input, at, i, Replay(Tensor.unbind, (at,), i)) for i in range(count))


def _shared_format(tensors: Sequence[Traced]) -> torch.memory_format:
    formats = {strides.suggested_format(x.layout) for x in tensors}
    return formats.pop() if len(formats) == 1 else torch.contiguous_format


@op("cat", "concat", "concatenate", in_place=False)
def cat(tensors: Sequence[Traced], dim: Number = 0, *, axis: Number | None = None) -> Traced:
    require(isinstance(tensors, (tuple, list)), "the tensors are not in a tuple or a list")
    dtype = dtypes.promote([[x.dtype for x in tensors]])
    first = next((x for x in tensors if x.layout.shape != (0,)), tensors[0])
    at = read_dim(dim if axis is None else axis, first.ndim)
    pieces = [graph.cast(x.operand(), dtype) for x in tensors]
    # An empty tensor of one dimension goes with any shape.
    empty = graph.resized(first.layout.shape, at, 0)
    pieces = [graph.reshape(x, empty) if x.shape == (0,) else x for x in pieces]
    fit = all(len(x.shape) == len(empty) and graph.resized(x.shape, at, 0) == empty for x in pieces)
    require(fit, "the shapes do not fit")
    joined = graph.cat(pieces, at)
    return Traced.new(joined, strides.in_format(joined.shape, _shared_format(tensors)), *tensors)


@op("stack", in_place=False)
def stack(tensors: Sequence[Traced], dim: Number = 0, *, axis: Number | None = None) -> Traced:
    require(isinstance(tensors, (tuple, list)), "the tensors are not in a tuple or a list")
    first = tensors[0]
    at = read_dim(dim if axis is None else axis, first.ndim + 1)
    require(all(x.layout.shape == first.layout.shape for x in tensors), "the shapes differ")
    pieces = [unsqueeze(x, at) for x in tensors]
    stacked = cat(pieces, at)
    if at < first.ndim:
        # PyTorch joins along the old dimension and then splits it, which decides the strides.
        shape = graph.resized(first.layout.shape, at, len(tensors) * first.layout.shape[at])
        joined = Layout(shape, strides.in_format(shape, _shared_format(tensors)))
        return Traced(Memory(stacked.current(), strides.viewed(joined, stacked.layout.shape) or ()))
    return stacked
