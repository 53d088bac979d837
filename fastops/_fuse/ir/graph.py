"""What a function computes, as nodes of a few primitive ops. Every other op is made of these.

The arguments of an elementwise node have its shape. Arithmetic is done in a `math_dtype`, while
comparing and choosing work in any dtype.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch

from fastops._fuse.ir import dtypes
from fastops._fuse.ir.symbols import Number, Shape, current_scope, is_literal, key_of, product

VIEWS = ("rearrange", "slice", "reshape")
REDUCTIONS = ("sum", "amax", "amin")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")

Operand: TypeAlias = "Node | Number"
# Takes the gradient, the result and the operands, and gives each operand's gradient. None is zero.
Rule: TypeAlias = Callable[..., Sequence["Node | None"]]

_is_fast_math: ContextVar[bool] = ContextVar("is_loose", default=False)
is_fast_math = _is_fast_math.get


@contextmanager
def fast_math(enabled: bool) -> Iterator[None]:
    """Loose nodes stand for an op of 16 bits, and may be approximated or merged."""
    token = _is_fast_math.set(enabled)
    try:
        yield
    finally:
        _is_fast_math.reset(token)


class Node:
    def __init__(
        self, op: str, args: tuple["Node", ...], dtype: torch.dtype, shape: Shape, detail: Any = ()
    ) -> None:
        self.op = op
        self.args = args
        self.dtype = dtype
        self.shape = shape
        self.detail = detail
        self.is_fast_math = _is_fast_math.get()
        self.is_gradient: bool = any(arg.is_gradient for arg in args)
        self.requires_grad: bool = any(arg.requires_grad for arg in self.differentiable_args())
        # Whether 16-bit arithmetic led to it, whose bits are eager's only in an exact trace.
        self.follows_downcast: bool = op == "narrow" or any(arg.follows_downcast for arg in args)
        # A value of 16 bits keeps float32's precision unless this is set. See `mark_rounded`.
        self.rounds = False

    def differentiable_args(self) -> tuple["Node", ...]:
        if self.op == "detach" or not self.dtype.is_floating_point:
            return ()
        return self.args[1:] if self.op in ("custom", "graft") else self.args

    def value_args(self) -> tuple["Node", ...]:
        return self.args[:1] if self.op in ("custom", "graft") else self.args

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
        return primitive("divide", self, other)

    def __lt__(self, other: Operand) -> "Node":
        return primitive("less", self, other)

    def __le__(self, other: Operand) -> "Node":
        return primitive("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Node":
        return primitive("greater", self, other)

    def __ge__(self, other: Operand) -> "Node":
        return primitive("greater_equal", self, other)

    def equals(self, other: Operand) -> "Node":
        return primitive("equal", self, other)

    def __and__(self, other: "Node") -> "Node":
        return primitive("minimum" if self.dtype is torch.bool else "and", self, other)

    def __or__(self, other: "Node") -> "Node":
        return primitive("maximum" if self.dtype is torch.bool else "or", self, other)


def make(
    op: str, args: tuple[Node, ...], dtype: torch.dtype, shape: Shape, detail: Sequence[Any] = ()
) -> Node:
    pool = current_scope().pool
    key: Hashable = (
        op,
        args,
        dtype,
        _is_fast_math.get(),
        *map(key_of, shape),
        *map(_detail_key, detail),
    )
    return pool.get(key) or pool.setdefault(key, Node(op, args, dtype, shape, detail))  # type: ignore[no-any-return]


def _detail_key(detail: Any) -> Hashable:
    return (detail,) if callable(detail) else key_of(detail)


def placeholder(dtype: torch.dtype, shape: Shape, requires_grad: bool = False) -> Node:
    node = Node("input", (), dtype, shape)
    node.requires_grad = requires_grad
    return node


def incoming_gradient(output: Node) -> Node:
    node = placeholder(output.dtype, output.shape)
    node.is_gradient = True
    return node


def constant(number: Number, dtype: torch.dtype, shape: Shape) -> Node:
    return make("constant", (), dtype, shape, (number,))


def _nodes(operands: Iterable[Operand], like: Node) -> tuple[Node, ...]:
    return tuple(
        x if isinstance(x, Node) else constant(x, like.dtype, like.shape) for x in operands
    )


def primitive(op: str, *operands: Operand) -> Node:
    like = next(x for x in operands if isinstance(x, Node))
    dtype = torch.bool if op in COMPARISONS else like.dtype
    return make(op, _nodes(operands, like), dtype, like.shape)


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """`a * b + c`, rounded once."""
    return primitive("fma", a, b, c)


def where(condition: Node, a: Operand, b: Operand) -> Node:
    like = a if isinstance(a, Node) else b
    return make("where", (condition, *_nodes((a, b), like)), like.dtype, like.shape)


def sign(x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def cast(x: Node, dtype: torch.dtype) -> Node:
    return x if x.dtype is dtype else make("cast", (x,), dtype, x.shape)


def downcast(x: Node, dtype: torch.dtype) -> Node:
    """A cast that need not round, since it only ends an op that was computed in float32."""
    if x.dtype is torch.float32 and dtype in dtypes.HALVES:
        return make("narrow", (x,), dtype, x.shape)
    return cast(x, dtype)


def mark_rounded(x: Node) -> None:
    """Rounds the 16-bit values that `x` holds, where they are made and so for all of their uses."""
    waiting = [x]
    while waiting:
        node = waiting.pop()
        if node.follows_downcast and not node.rounds:
            node.rounds = True
            is_widening = node.op == "cast" and dtypes.holds_all(node.dtype, node.args[0].dtype)
            if is_widening or node.op in (*VIEWS, "cat", "detach", "custom", "graft"):
                waiting += node.value_args()


def widen(x: Node) -> Node:
    return cast(x, dtypes.math_dtype(x.dtype))


def detach(x: Node) -> Node:
    return make("detach", (x,), x.dtype, x.shape) if x.requires_grad else x


def with_gradient(value: Node, rule: Rule, *operands: Node) -> Node:
    """`value`, with `rule` for its gradient: where PyTorch's differs at edges, or is shorter."""
    return make("custom", (value, *operands), value.dtype, value.shape, (rule,))


def distinct(x: Node) -> Node:
    """The same value, as a node that no equal expression shares."""
    return with_gradient(x, lambda grad, *_: [grad], x)


def straight_through(value: Node, old: Node) -> Node:
    """`value` in the place of `old`, whose history stays, as after a write under `no_grad()`."""
    return make("graft", (value, old), old.dtype, old.shape) if old.requires_grad else detach(value)


def rearrange(x: Node, shape: Shape, dims: Sequence[int | None]) -> Node:
    """Dimension i of `x` becomes `dims[i]`, or with None is dropped. The rest are broadcast."""
    if list(dims) == list(range(len(shape))):
        return x
    if x.op == "constant":
        return constant(x.detail[0], x.dtype, shape)
    return make("rearrange", (x,), x.dtype, shape, tuple(dims))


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
    return make("slice", (x,), x.dtype, resized(x.shape, dim, length), (dim, start, step))


def reshape(x: Node, shape: Shape) -> Node:
    return make("reshape", (x,), x.dtype, shape)


def cat(pieces: Sequence[Node], dim: int, size: Number | None = None) -> Node:
    total = sum(piece.shape[dim] for piece in pieces) if size is None else size
    first = pieces[0]
    return make("cat", tuple(pieces), first.dtype, resized(first.shape, dim, total), (dim,))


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
        return (
            base
            if rows is length
            else slice_scatter(base, dim, start + span, slice_of(value, dim, rows, 1))
        )
    end = start + length
    return cat(
        [slice_of(base, dim, 0, start), value, slice_of(base, dim, end, size - end)], dim, size
    )


def _reduction(op: str, x: Node, dims: Sequence[int], option: Any) -> Node:
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
    return make(op, (x,), x.dtype, shape, (option, *sorted(dims)))


def reduced_dims(reduction: Node) -> tuple[int, ...]:
    return tuple(reduction.detail[1:])


def must_match(node: Node) -> bool:
    return node.op in ("amax", "amin") and bool(node.detail[0])


def term_count(reduction: Node) -> Number:
    return product([reduction.args[0].shape[dim] for dim in reduced_dims(reduction)])


def sum_over(x: Node, dims: Sequence[int], scale: Number = 1) -> Node:
    """`scale` times the sum over `dims`, which stay with a size of 1."""
    if dims:
        return _reduction("sum", x, dims, scale)
    return x if is_literal(scale, 1) else x * scale


def extreme(op: str, x: Node, dims: Sequence[int], *, must_match: bool = False) -> Node:
    """An amax or amin. If it is `must_match`, some element of `x` must compare equal to it."""
    return _reduction(op, x, dims, must_match) if dims else x
