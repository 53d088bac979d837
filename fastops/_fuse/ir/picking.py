"""Taking one element from each row by an index, and its gradient.

Neither follows an address. Each compares the index with every position of the row, so an index that
is out of range reads and writes nothing. Codegen knows both patterns, and makes a step of each.
"""

import math
from collections.abc import Sequence

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.graph import Node, where
from fastops._fuse.ir.prims import Clamp, Compare, Constant, Math, Op, Rearrange, ReduceOp
from fastops._fuse.ir.symbols import Shape, is_literal
from fastops._fuse.ir.toposort import in_order

_ELEMENTWISE = (Op.CAST, Op.DOWNCAST, Op.DETACH, Op.FMA, Op.WHERE)


def is_at(index: Node, dim: int, shape: Shape) -> Node:
    """`index` is an int64 of that shape, but for a size of 1 along `dim`."""
    return graph.iota(shape, dim).equals(_repeated(index, dim, shape))


def _repeated(x: Node, dim: int, shape: Shape) -> Node:
    return graph.rearrange(x, shape, [None if d == dim else d for d in range(len(shape))])


def _repeats_along(x: Node, dim: int) -> bool:
    return isinstance(x.op, Constant) or (isinstance(x.op, Rearrange) and dim not in x.op.dims)


def _one_of_equals(x: Node, dim: int) -> Node:
    """For an `x` that repeats along `dim`."""
    shape = graph.resized(x.shape, dim, 1)
    if isinstance(x.op, Rearrange):
        return graph.make(x.op, x.args, x.dtype, shape)
    return graph.make(x.op, (), x.dtype, shape)


def _reduced_to(x: Node, dim: int, index: Node) -> Node:
    terms = graph.cast(x, dtypes.register_type(x.dtype))
    least = -math.inf if terms.dtype.is_floating_point else torch.iinfo(torch.int64).min
    # Unlike a sum, a maximum keeps the sign of a zero.
    chosen = graph.extreme(ReduceOp.AMAX, where(is_at(index, dim, x.shape), terms, least), [dim])
    return graph.downcast(chosen, x.dtype)


def _value_at(x: Node, dim: int, index: Node) -> Node:
    """Picks before any reduction's result is needed, so that one pass over the row does both."""
    nodes = in_order([x], Node.value_args)
    late: set[Node] = set()
    for node in nodes:
        if node.is_reduction or not late.isdisjoint(node.value_args()):
            late.add(node)

    def is_passed(node: Node) -> bool:
        is_elementwise = node.op in _ELEMENTWISE or isinstance(node.op, Math | Compare | Clamp)
        return node in late and (is_elementwise or node.replaces_gradient)

    picked: dict[Node, Node] = {}
    for node in in_order([x], lambda node: node.value_args() if is_passed(node) else ()):
        if _repeats_along(node, dim):
            picked[node] = _one_of_equals(node, dim)
        elif not is_passed(node):
            picked[node] = _reduced_to(node, dim, index)
        elif node.replaces_gradient:
            picked[node] = picked[node.args[0]]
        else:
            args = tuple(picked[arg] for arg in node.args)
            with graph.fast_math(node.is_fast_math):
                picked[node] = graph.make(node.op, args, node.dtype, index.shape)
            picked[node].rounds |= node.rounds
    return picked[x]


def pick(x: Node, dim: int, index: Node) -> Node:
    """As `x.gather(dim, index)`, for an index with a size of 1 along `dim`."""

    def rule(grad: Node, _: Node, x: Node, index: Node) -> list[Node | None]:
        return [where(is_at(index, dim, x.shape), _repeated(grad, dim, x.shape), 0), None]

    return graph.with_gradient(_value_at(x, dim, index), rule, x, index)


def is_pick(node: Node) -> bool:
    return node.is_reduction and _picked_dims(node.args[0]) == node.reduce.dims


def _picked_dims(x: Node) -> Sequence[int | None] | None:
    """For `where(is_at(index, dim, shape), ...)`, a tuple of that dimension."""
    if x.op is not Op.WHERE or x.args[0].op is not Compare.EQUAL:
        return None
    positions, index = x.args[0].args
    if not isinstance(positions.op, Rearrange) or positions.args[0].op is not Op.CAST:
        return None
    is_iota = positions.args[0].args[0].op is Op.IOTA
    dims = positions.op.dims
    return dims if is_iota and dims[0] is not None and _repeats_along(index, dims[0]) else None


def sum_of_gradient(grad: Node, dims: Sequence[int]) -> Node:
    """Its sum over `dims`, which needs no reduction if it comes from picks and sums."""
    if len(dims) == 1:
        (dim,) = dims
        if grad.op is Op.ADD_GRADIENTS:
            first, second = (sum_of_gradient(x, dims) for x in grad.args)
            return first + second
        if _repeats_along(grad, dim):
            return graph.sum_over(_one_of_equals(grad, dim), (), grad.shape[dim])
        if _picked_dims(grad) == (dim,):
            _, value, other = grad.args
            is_zero = isinstance(other.op, Constant) and is_literal(other.op.number, 0)
            if is_zero and _repeats_along(value, dim):
                index = _one_of_equals(grad.args[0].args[1], dim)
                is_inside = (index >= 0) & (index < grad.shape[dim])
                return where(is_inside, _one_of_equals(value, dim), 0)
    return graph.sum_over(grad, dims)
