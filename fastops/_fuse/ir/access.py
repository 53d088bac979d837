"""How a kernel addresses a tensor: by positions that are linear in the kernel's axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.symbols import Number, Shape, value_of


class Position(NamedTuple):
    """`start + sum(step * axis)`"""

    start: Number
    steps: tuple[tuple[int, Number], ...] = ()

    def scaled(self, factor: Number, shift: Number = 0) -> "Position":
        return Position(self.start * factor + shift, tuple((a, s * factor) for a, s in self.steps))

    def last(self, sizes: Shape) -> Number:
        return self.start + sum((sizes[axis] - 1) * step for axis, step in self.steps)


Index = tuple[Position, ...]  # One for each dimension.


def whole(shape: Shape) -> Index:
    return tuple(Position(0, ((axis, 1),)) for axis in range(len(shape)))


def axes_of(index: Index) -> set[int]:
    """The axes that `index` moves along."""
    return {axis for position in index for axis, _ in position.steps}


def index_key(index: Index) -> tuple[object, ...]:
    """A dict key, equal for indices that are equal in this call. It adds no guard."""
    return tuple((value_of(p.start), *((a, value_of(s)) for a, s in p.steps)) for p in index)


def flattened(index: Index, layout: Shape) -> Position:
    parts = [position.scaled(stride) for position, stride in zip(index, layout, strict=True)]
    steps = sorted((step for part in parts for step in part.steps), key=lambda step: step[0])
    return Position(sum(part.start for part in parts), tuple(steps))


@dataclass(eq=False)
class Buffer:
    """A tensor that a call is given, or makes."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape | None  # None if only the call knows them.
    is_bits: bool = False
    # Without memory, reading gives each element's offset, and writing True fails an assertion.
    has_memory: bool = True


@dataclass(eq=False)
class Access:
    buffer: Buffer
    index: Index  # Where strides are known, this has one position: the place in memory.
    is_broadcast: bool
    reduction: Node | None = None  # For a reduction output.

    def is_per_row(self, row_axes: Sequence[int]) -> bool:
        return bool(row_axes) and axes_of(self.index).isdisjoint(row_axes)
