"""How a tensor may look at another's memory: for reading, for writing, and with real tensors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastops._fuse.ir import graph
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.symbols import Number, Shape
from fastops._fuse.trace.state import Unfusable, tracing


@dataclass(frozen=True, eq=False)
class Rearrange:
    shape: Shape
    dims: tuple[int | None, ...]

    def read(self, base: Node) -> Node:
        return graph.rearrange(base, self.shape, self.dims)

    def write(self, base: Node, value: Node) -> Node:
        if any(size != 1 for dim, size in enumerate(self.shape) if dim not in self.dims):
            raise Unfusable("a write to an expanded tensor")
        return graph.rearrange_back(value, base.shape, self.dims)


@dataclass(frozen=True, eq=False)
class Slice:
    dim: int
    start: Number
    length: Number
    step: Number = 1

    def read(self, base: Node) -> Node:
        return graph.slice_of(base, self.dim, self.start, self.length, self.step)

    def write(self, base: Node, value: Node) -> Node:
        return graph.slice_scatter(base, self.dim, self.start, value, self.step)


@dataclass(frozen=True, eq=False)
class Reshape:
    shape: Shape

    def read(self, base: Node) -> Node:
        return graph.reshape(base, self.shape)

    def write(self, base: Node, value: Node) -> Node:
        return graph.reshape(value, base.shape)


@dataclass(frozen=True, eq=False)
class Detach:
    shares_version: bool = True  # False for `.data`.

    def read(self, base: Node) -> Node:
        return graph.detach(base)

    def write(self, base: Node, value: Node) -> Node:
        if value.requires_grad:
            raise Unfusable("a write of a value that requires grad to a detached tensor")
        return graph.straight_through(value, base)


View = Rearrange | Slice | Reshape | Detach


@dataclass(frozen=True, eq=False)
class Replay:
    """The call that made a view, to be made again on a real tensor if the view is returned."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    piece: int | None = None  # Of a call that gives several views.
    op_number: int = field(default_factory=lambda: tracing.get().op_count)
