"""What traced code holds in place of tensors. Its methods come from the ops' registry."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch

from fastops._fuse.ir import graph
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.strides import Layout
from fastops._fuse.ir.symbols import Number, Shape, product, value_of
from fastops._fuse.trace.state import HIDDEN, Unfusable, tracing
from fastops._fuse.trace.views import Detach, Replay, View


class Size(tuple[Number, ...]):
    """`torch.Size`, which would not hold symbols."""

    def numel(self) -> Number:
        return product(self)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __add__(self, other: tuple[Any, ...]) -> "Size":
        return Size.of(super().__add__(other))

    def __radd__(self, other: tuple[Any, ...]) -> "Size":
        return Size.of(tuple.__add__(other, self))

    def __mul__(self, count: Any) -> "Size":
        return Size(super().__mul__(count))

    __rmul__ = __mul__

    @staticmethod
    def of(sizes: Iterable[Any] = ()) -> "Size":
        result = Size(sizes)
        if any(type(value_of(size)) is not int for size in result):
            raise Unfusable("a torch.Size of other things than ints")
        return result


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share. An in-place op gives it another node."""

    node: Node
    strides: Shape
    is_input: bool = False
    is_written: bool = False
    version: int = 0
    has_new_history: bool = False
    alias_of: "Memory | None" = None  # An input or an earlier result, with the same values.

    def __post_init__(self) -> None:
        self.set(self.node)
        self.first_node = self.node

    def set(self, node: Node) -> None:
        state = tracing.get()
        self.op_number = None if self.is_input and not self.is_written else state.op_count
        self.feeds_others = node.requires_grad and self.op_number in state.hints.feeding_ops
        self.node = graph.distinct(node) if self.feeds_others else node
        self.saved_by: list[Node] = []  # The results of the ops that save this value in eager.
        self.used_views: set[Replay] = set()  # Those through which ops have taken this value.


def _note_use_of_shape() -> None:
    state = tracing.get()
    state.uses_shapes |= not state.op_depth


class Traced:
    __slots__ = ("_read", "layout", "memory", "python_type", "replays", "views")

    methods: ClassVar[dict[str, Callable[..., Any]]] = {}
    properties: ClassVar[dict[str, Callable[["Traced"], Any]]] = {}

    def __init__(self, memory: Memory, python_type: type = torch.Tensor) -> None:
        self.memory = memory
        self.python_type = python_type
        self.layout = Layout(memory.node.shape, memory.strides)
        self.views: tuple[View, ...] = ()
        self.replays: tuple[Replay, ...] = ()
        self._read = memory.node, memory.node

    @staticmethod
    def new(node: Node, strides: Shape, *operands: "Traced") -> "Traced":
        """The result of an op that PyTorch would run a kernel for."""
        result, state = Traced(Memory(node, strides)), tracing.get()
        state.eager_kernels += 1
        state.eager_bytes += sum(x.bytes_touched() for x in (result, *operands))
        return result

    def seen_as(self, views: tuple[View, ...], layout: Layout, replay: Replay) -> "Traced":
        # Returned views are made after the call, too late for other results to have edges to them.
        if replay.op_number == tracing.get().hints.feeding_view_op:
            raise Unfusable("a returned view that another result is made from")
        result = Traced(self.memory)
        result.views, result.replays = (*self.views, *views), (*self.replays, replay)
        if tracing.get().starts_with_grad and not torch.is_grad_enabled():
            result.views += (Detach(),)
            result.replays += (Replay(torch.Tensor.detach),)
        result.layout = layout
        result._read = self.memory.node, self.current()
        for view in result.views[len(self.views) :]:
            result._read = self.memory.node, view.read(result._read[1])
        return result

    def current(self) -> Node:
        """The value now."""
        if self._read[0] is not self.memory.node:
            self._read = self.memory.node, self._bases()[-1]
        return self._read[1]

    def operand(self) -> Node:
        """The value as an op takes it."""
        if not torch.is_grad_enabled():
            return graph.detach(self.current())
        self.memory.used_views.update(self.replays)
        return self.current()

    def _bases(self) -> list[Node]:
        nodes = [self.memory.node]
        for view in self.views:
            nodes.append(view.read(nodes[-1]))
        return nodes

    def write(self, value: Node) -> "Traced":
        """`value` has this tensor's dtype and shape."""
        memory, bases = self.memory, self._bases()
        start = tracing.get().preview_start
        if start is not None and (memory.op_number or 0) <= start:
            raise Unfusable("a write between the children that would share a cast")
        records = torch.is_grad_enabled() and (value.requires_grad or bases[-1].requires_grad)
        if records and any(replay.piece is not None for replay in self.replays):
            raise Unfusable("a write that autograd forbids")
        if memory.is_input:
            graph.mark_rounded(value)
        for view, base in zip(self.views[::-1], bases[-2::-1], strict=True):
            value = view.write(base, value)
        memory.is_written = True
        memory.set(value if records else graph.straight_through(value, memory.node))
        memory.has_new_history |= records
        memory.version += self.shares_version()
        return self

    def saving(self, *tensors: object) -> "Traced":
        """Notes that in eager, the op that made this tensor saves those for its backward.

        Our backward may then refer to them too. To leave one out is safe, and costs a copy.
        """
        for x in tensors if self.memory.node.requires_grad else ():
            if isinstance(x, Traced) and x.shares_version():
                x.memory.saved_by.append(self.memory.node)
        return self

    def shares_version(self) -> bool:
        return all(x.shares_version for x in self.views if isinstance(x, Detach))

    def bytes_touched(self) -> int:
        sizes = [size for size, stride in zip(*self.layout, strict=True) if value_of(stride)]
        return int(product([value_of(size) for size in sizes])) * self.dtype.itemsize

    @property
    def dtype(self) -> torch.dtype:
        return self.memory.node.dtype

    @property
    def shape(self) -> Size:
        _note_use_of_shape()
        return Size(self.layout.shape)

    @property
    def ndim(self) -> int:
        _note_use_of_shape()
        return len(self.layout.shape)

    def note_use(self, name: str) -> None:
        if not (state := tracing.get()).op_depth:
            state.tensor_attributes[self.python_type, name] = None

    def __getattr__(self, name: str) -> Any:
        name = name.removeprefix(HIDDEN)
        self.note_use(name)
        if name in self.properties:
            return self.properties[name](self)
        if name in self.methods:
            return self.methods[name].__get__(self)
        raise Unfusable(f"Tensor.{name}")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Traced"]:
        yield from self.unbind(0)

    def __reversed__(self) -> Any:
        return self.__getattr__("__reversed__")

    __hash__ = object.__hash__

    def _needs_value(self, *_: object) -> NoReturn:
        raise Unfusable("a use of a tensor's value in Python")

    __bool__ = __int__ = __index__ = __float__ = __contains__ = __repr__ = _needs_value
