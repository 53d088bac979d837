"""Which element of a view's source is wanted, as a function of a launch's axes.

A view costs nothing where that function is linear. Where it is not, as across the pieces of a
`cat`, these functions raise a `Refinement`: how to cut up the axes so that it will be.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fastops._fuse.ir import strides
from fastops._fuse.ir.access import Index, Position, flattened
from fastops._fuse.ir.graph import Node, resized
from fastops._fuse.ir.prims import Cat, Rearrange, Reshape, Slice, View
from fastops._fuse.ir.symbols import Number, Shape, guard_equal, is_literal, value_of, values_of


@dataclass
class Refinement(Exception):
    node: Node  # If there is no other way, this is computed by a kernel of its own.


@dataclass
class Split(Refinement):
    """Makes two axes of one. The second has `inner` elements, and later axes move up."""

    axis: int
    inner: Number

    def sizes(self, old: Shape) -> Shape:
        return (*old[: self.axis], old[self.axis] // self.inner, self.inner, *old[self.axis + 1 :])

    def index(self, old: Index) -> Index:
        def steps(axis: int, step: Number) -> list[tuple[int, Number]]:
            if axis == self.axis:
                return [(axis, step * self.inner), (axis + 1, step)]
            return [(axis + (axis > self.axis), step)]

        return tuple(
            Position(p.start, tuple(new for pair in p.steps for new in steps(*pair))) for p in old
        )


@dataclass
class Grow(Refinement):
    """Adds axes at the end, for the terms of a reduction."""

    added: Shape

    def sizes(self, old: Shape) -> Shape:
        return (*old, *self.added)

    def index(self, old: Index) -> Index:
        return old


@dataclass
class NotOnChip(Refinement):
    """The node is a reduction that must be an output of its kernel, with no use inside it."""


@dataclass
class ReducesRows(NotOnChip):
    """The node is a reduction of the results of others, whose rows its kernel has on chip."""


@dataclass
class Cut(Refinement):
    """Makes two launches of one. The second starts `at` elements along the axis."""

    axis: int
    at: Number

    def pieces(self, sizes: Shape) -> tuple[tuple[Number, Number], ...]:
        """The start and the length of each."""
        return (0, self.at), (self.at, sizes[self.axis] - self.at)

    def index(self, old: Index, start: Number, length: Number) -> Index:
        # Without a step that is never taken, the pieces can tell that they read the same elements.
        unused = self.axis if length == 1 else None
        return tuple(
            Position(
                p.start + sum(start * s for a, s in p.steps if a == self.axis),
                tuple(step for step in p.steps if step[0] != unused),
            )
            for p in old
        )


def _divided(
    node: Node, position: Position, size: Number, sizes: Shape
) -> tuple[Position, Position]:
    """`divmod(position, size)`"""
    start = position.start
    high, low = (0, 0) if is_literal(start, 0) else (start // size, start % size)
    over = tuple((a, s // size) for a, s in position.steps if s % size == 0)
    remainder = Position(low, tuple((a, s) for a, s in position.steps if s % size != 0))
    if remainder.last(sizes) < size:
        return Position(high, over), remainder
    for axis, step in remainder.steps:
        inner = size // step
        if size % step == 0 and sizes[axis] > inner and sizes[axis] % inner == 0:
            raise Split(node, axis, inner)
    raise Refinement(node)


def _unflattened(node: Node, rest: Position, shape: Shape, sizes: Shape) -> Index:
    positions = []
    for size in reversed(shape[1:]):
        rest, position = _divided(node, rest, size, sizes)
        positions.append(position)
    return (rest, *reversed(positions)) if shape else ()


def along(node: Node, axes: Sequence[int], shape: Shape, sizes: Shape) -> Index:
    """An index that meets each element of `shape` once, as `axes` run. They have as many."""
    own = tuple(sizes[axis] for axis in axes)
    dims = [dim for dim, size in enumerate(shape) if value_of(size) != 1]
    if values_of(own) == values_of(shape[dim] for dim in dims):
        guard_equal(own, tuple(shape[dim] for dim in dims))
        moving = {dim: ((axis, 1),) for dim, axis in zip(dims, axes, strict=True)}
        return tuple(Position(0, moving.get(dim, ())) for dim in range(len(shape)))
    steps = tuple(zip(axes, strides.dense(own), strict=True))
    return _unflattened(node, Position(0, steps), shape, sizes)


def _in_cat(node: Node, dim: int, index: Index, sizes: Shape) -> tuple[Node, Index]:
    position, first = index[dim], 0
    for piece in node.args:
        end = first + piece.shape[dim]
        if position.start < end:
            break
        first = end
    last = position.last(sizes)
    if last < end:
        return piece, resized(index, dim, Position(position.start - first, position.steps))
    long_axes = [(axis, step) for axis, step in position.steps if sizes[axis] > 1]
    axis, step = max(long_axes, key=lambda pair: value_of(pair[1]))
    outside = (last - end) // step + 1
    raise Cut(node, axis, max(sizes[axis] - outside, 1))


def source_of(node: Node, op: View | Cat, index: Index, sizes: Shape) -> tuple[Node, Index]:
    """The argument that holds `node`'s elements at `index`, and their index there."""
    source = node.args[0]
    match op:
        case Rearrange(dims):
            return source, tuple(Position(0) if dim is None else index[dim] for dim in dims)
        case Slice(dim, start, step):
            return source, resized(index, dim, index[dim].scaled(step, start))
        case Reshape():
            flat = flattened(index, strides.dense(node.shape))
            return source, _unflattened(node, flat, source.shape, sizes)
        case Cat(dim):
            return _in_cat(node, dim, index, sizes)
