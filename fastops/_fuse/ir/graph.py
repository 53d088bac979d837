"""What a function computes, as a graph whose nodes are the primitives of prims.py.

The arguments of an elementwise node have its shape. Arithmetic is done in a `math_dtype`, while
comparing and selecting work in any dtype.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import TypeAlias

import torch

from fastops._fuse.ir import dtypes, prims
from fastops._fuse.ir.prims import Compare, Math, Op, Primitive, Reduce, ReduceOp, Rule
from fastops._fuse.ir.symbols import Number, Shape, current_scope, is_literal, key_of, product

Operand: TypeAlias = "Node | Number"

_is_fast_math: ContextVar[bool] = ContextVar("is_loose", default=False)
is_fast_math = _is_fast_math.get


@contextmanager
def fast_math(enabled: bool) -> Iterator[None]:
    """Nodes that are made in this block stand for an op of 16 bits, and may be approximated."""
    token = _is_fast_math.set(enabled)
    try:
        yield
    finally:
        _is_fast_math.reset(token)


class Node:
    def __init__(
        self, op: Primitive, args: tuple["Node", ...], dtype: torch.dtype, shape: Shape
    ) -> None:
        self.op = op
        self.args = args
        self.dtype = dtype
        self.shape = shape
        self.is_fast_math = _is_fast_math.get()
        self.is_gradient: bool = any(arg.is_gradient for arg in args)
        self.requires_grad: bool = any(arg.requires_grad for arg in self.differentiable_args())
        # Whether 16-bit arithmetic led to it, whose bits are eager's only in an exact trace.
        self.follows_downcast: bool = op is Op.DOWNCAST or any(arg.follows_downcast for arg in args)
        # A value of 16 bits keeps float32's precision unless this is set. See `mark_rounded`.
        self.rounds = False
        self.is_contiguous_copy = False  # See `contiguous_copy`.

    @property
    def replaces_gradient(self) -> bool:
        """Whether its value is that of its first argument, and its gradient goes to the others."""
        return isinstance(self.op, prims.Custom) or self.op is Op.STRAIGHT_THROUGH

    @property
    def is_reduction(self) -> bool:
        return isinstance(self.op, Reduce)

    @property
    def sums_by_channel(self) -> bool:
        return isinstance(self.op, Reduce) and self.op.by_channel

    @property
    def reduce(self) -> Reduce:
        assert isinstance(self.op, Reduce)
        return self.op

    def differentiable_args(self) -> tuple["Node", ...]:
        if self.op is Op.DETACH or not self.dtype.is_floating_point:
            return ()
        return self.args[1:] if self.replaces_gradient else self.args

    def value_args(self) -> tuple["Node", ...]:
        return self.args[:1] if self.replaces_gradient else self.args

    def __add__(self, other: Operand) -> "Node":
        return fma(self, 1, other)

    def __sub__(self, other: Operand) -> "Node":
        return fma(other, -1, self) if isinstance(other, Node) else self + -other

    def __rsub__(self, other: Number) -> "Node":
        return fma(self, -1, other)

    def __mul__(self, other: Operand) -> "Node":
        return fma(self, other, -0.0)  # Adding -0.0 changes nothing, not even a zero's sign.

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Node":
        return self * -1

    def __truediv__(self, other: Operand) -> "Node":
        return primitive(Math.DIVIDE, self, other)

    def __lt__(self, other: Operand) -> "Node":
        return primitive(Compare.LESS, self, other)

    def __le__(self, other: Operand) -> "Node":
        return primitive(Compare.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> "Node":
        return primitive(Compare.GREATER, self, other)

    def __ge__(self, other: Operand) -> "Node":
        return primitive(Compare.GREATER_EQUAL, self, other)

    def equals(self, other: Operand) -> "Node":
        return primitive(Compare.EQUAL, self, other)

    def __and__(self, other: "Node") -> "Node":
        return primitive(Math.MINIMUM if self.dtype is torch.bool else Math.AND, self, other)

    def __or__(self, other: "Node") -> "Node":
        return primitive(Math.MAXIMUM if self.dtype is torch.bool else Math.OR, self, other)


def make(op: Primitive, args: tuple[Node, ...], dtype: torch.dtype, shape: Shape) -> Node:
    """Eliminates common subexpressions: equal nodes of one trace are one object."""
    pool = current_scope().pool
    key = (_op_key(op), args, dtype, _is_fast_math.get(), *map(key_of, shape))
    node: Node = pool.get(key) or pool.setdefault(key, Node(op, args, dtype, shape))
    return node


def _op_key(op: Primitive) -> object:
    if isinstance(op, Enum):
        return op
    return op.rule if isinstance(op, prims.Custom) else (type(op), *map(key_of, vars(op).values()))


def placeholder(dtype: torch.dtype, shape: Shape, requires_grad: bool = False) -> Node:
    node = Node(Op.INPUT, (), dtype, shape)
    node.requires_grad = requires_grad
    return node


def incoming_gradient(output: Node, dtype: torch.dtype | None = None) -> Node:
    node = placeholder(dtype or output.dtype, output.shape)
    node.is_gradient = True
    return node


def constant(number: Number, dtype: torch.dtype, shape: Shape) -> Node:
    return make(prims.Constant(number), (), dtype, shape)


def iota(shape: Shape, dim: int) -> Node:
    """Each element's position along `dim`, as an int64."""
    positions = make(Op.IOTA, (), torch.int32, (shape[dim],))
    return rearrange(cast(positions, torch.int64), shape, [dim])


def _nodes(operands: Iterable[Operand], like: Node) -> tuple[Node, ...]:
    return tuple(
        x if isinstance(x, Node) else constant(x, like.dtype, like.shape) for x in operands
    )


def primitive(op: Op | Math | Compare, *operands: Operand) -> Node:
    like = next(x for x in operands if isinstance(x, Node))
    dtype = torch.bool if isinstance(op, Compare) else like.dtype
    return make(op, _nodes(operands, like), dtype, like.shape)


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """`a * b + c`, rounded once."""
    return primitive(Op.FMA, a, b, c)


def where(condition: Node, a: Operand, b: Operand) -> Node:
    like = a if isinstance(a, Node) else b
    return make(Op.WHERE, (condition, *_nodes((a, b), like)), like.dtype, like.shape)


def sign(x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def cast(x: Node, dtype: torch.dtype) -> Node:
    return x if x.dtype is dtype else make(Op.CAST, (x,), dtype, x.shape)


def downcast(x: Node, dtype: torch.dtype) -> Node:
    if x.dtype is torch.float32 and dtype in dtypes.HALVES:
        return make(Op.DOWNCAST, (x,), dtype, x.shape)
    return cast(x, dtype)


def mark_rounded(x: Node) -> None:
    """Rounds the 16-bit values that `x` holds, where they are made and so for all of their uses."""
    waiting = [x]
    while waiting:
        node = waiting.pop()
        if node.follows_downcast and not node.rounds:
            node.rounds = True
            is_widening = node.op is Op.CAST and dtypes.holds_all(node.dtype, node.args[0].dtype)
            is_copy = isinstance(node.op, prims.View | prims.Cat) or node.op is Op.DETACH
            if is_widening or is_copy or node.replaces_gradient:
                waiting += node.value_args()


def widen(x: Node) -> Node:
    return cast(x, dtypes.math_dtype(x.dtype))


def detach(x: Node) -> Node:
    return make(Op.DETACH, (x,), x.dtype, x.shape) if x.requires_grad else x


def with_gradient(value: Node, rule: Rule, *operands: Node) -> Node:
    """`value`, with `rule` for its gradient: where PyTorch's differs at edges, or is shorter."""
    return make(prims.Custom(rule), (value, *operands), value.dtype, value.shape)


class _SameGradient:
    def __call__(self, grad: Node, *_: Node) -> list[Node | None]:
        return [grad]


def distinct(x: Node) -> Node:
    """The same value, as a node that no equal expression shares."""
    return with_gradient(x, _SameGradient(), x)


def contiguous_copy(x: Node) -> Node:
    """The same value, stored before it is used. Several kernels then need not transpose it."""
    copy = distinct(x)
    copy.is_contiguous_copy = copy.rounds = True
    return copy


def is_identity(y: Node, x: Node) -> bool:
    """Whether `y` is `x`, or that in 16 bits, so that its gradient is also that of `x`."""
    while isinstance(y.op, prims.Custom) and isinstance(y.op.rule, _SameGradient):
        y = y.args[0]
    is_cast = y.op in (Op.CAST, Op.DOWNCAST) and y.args[0] is x
    return y is x or (is_cast and x.dtype is torch.float32 and y.dtype in dtypes.HALVES)


def straight_through(value: Node, old: Node) -> Node:
    """`value` in the place of `old`, whose history stays, as after a write under `no_grad()`."""
    if not old.requires_grad:
        return detach(value)
    return make(Op.STRAIGHT_THROUGH, (value, old), old.dtype, old.shape)


def rearrange(x: Node, shape: Shape, dims: Sequence[int | None]) -> Node:
    """Dimension i of `x` becomes `dims[i]`, or with None is dropped. The rest are broadcast."""
    if list(dims) == list(range(len(shape))):
        return x
    if isinstance(x.op, prims.Constant):
        return constant(x.op.number, x.dtype, shape)
    return make(prims.Rearrange(tuple(dims)), (x,), x.dtype, shape)


def rearrange_back(x: Node, shape: Shape, dims: Sequence[int | None]) -> Node:
    """Undoes `rearrange` by `dims`, for an `x` that has a size of 1 where that broadcast."""
    return rearrange(x, shape, [dims.index(d) if d in dims else None for d in range(len(x.shape))])


def broadcast_dims(own: Shape, shape: Shape) -> tuple[int | None, ...]:
    first = len(shape) - len(own)

    def is_kept(size: Number, wanted: Number) -> bool:
        # A size that is always 1 may be taken to broadcast, which needs no guard.
        return is_literal(wanted, 1) if is_literal(size, 1) else size == wanted

    return tuple(
        first + i if is_kept(size, shape[first + i]) else None for i, size in enumerate(own)
    )


def broadcast(x: Node, shape: Shape) -> Node:
    return rearrange(x, shape, broadcast_dims(x.shape, shape))


def resized(shape: Shape, dim: int, size: Number) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def slice_of(x: Node, dim: int, start: Number, length: Number, step: Number = 1) -> Node:
    return make(prims.Slice(dim, start, step), (x,), x.dtype, resized(x.shape, dim, length))


def reshape(x: Node, shape: Shape) -> Node:
    return make(prims.Reshape(), (x,), x.dtype, shape)


def cat(pieces: Sequence[Node], dim: int, size: Number | None = None) -> Node:
    total = sum(piece.shape[dim] for piece in pieces) if size is None else size
    first = pieces[0]
    return make(prims.Cat(dim), tuple(pieces), first.dtype, resized(first.shape, dim, total))


def slice_scatter(base: Node, dim: int, start: Number, value: Node, step: Number = 1) -> Node:
    """`base` with `value` where `slice_of` would have found it."""
    size, length = base.shape[dim], value.shape[dim]
    if not is_literal(step, 1) and length > 1:
        # Seen as rows of `step`, this replaces a column. The last row may not be all there.
        column = start % step
        rows = length if start - column + length * step <= size else length - 1
        span = rows * step
        before, after = base.shape[:dim], base.shape[dim + 1 :]
        table = reshape(slice_of(base, dim, start - column, span), (*before, rows, step, *after))
        firsts = reshape(slice_of(value, dim, 0, rows), (*before, rows, 1, *after))
        table = reshape(slice_scatter(table, dim + 1, column, firsts), (*before, span, *after))
        base = slice_scatter(base, dim, start - column, table)
        if rows is length:
            return base
        return slice_scatter(base, dim, start + span, slice_of(value, dim, rows, 1))
    end = start + length
    return cat(
        [slice_of(base, dim, 0, start), value, slice_of(base, dim, end, size - end)], dim, size
    )


def _reduction(reduce: Reduce, x: Node) -> Node:
    shape = tuple(1 if dim in reduce.dims else size for dim, size in enumerate(x.shape))
    return make(reduce, (x,), x.dtype, shape)


def term_count(reduction: Node) -> Number:
    return product([reduction.args[0].shape[dim] for dim in reduction.reduce.dims])


def sum_over(x: Node, dims: Sequence[int], scale: Number = 1, *, by_channel: bool = False) -> Node:
    """`scale` times the sum over `dims`, which stay with a size of 1."""
    if dims:
        return _reduction(Reduce(ReduceOp.SUM, tuple(sorted(dims)), scale, False, by_channel), x)
    return x if is_literal(scale, 1) else x * scale


def extreme(op: ReduceOp, x: Node, dims: Sequence[int], *, must_match: bool = False) -> Node:
    return _reduction(Reduce(op, tuple(sorted(dims)), must_match=must_match), x) if dims else x
