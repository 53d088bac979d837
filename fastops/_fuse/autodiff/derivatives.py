"""The derivative of each primitive, and of a whole computation. Gradients are in math dtypes."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

import torch

from fastops._fuse.ir import dtypes, graph, prims
from fastops._fuse.ir.computation import Computation
from fastops._fuse.ir.graph import Node, primitive, where
from fastops._fuse.ir.prims import Compare, Math, Op, Reduce, ReduceOp
from fastops._fuse.ir.symbols import is_literal


def _power(grad: Node, out: Node, x: Node, e: Node) -> list[Node]:
    by_base = where(e.equals(0), 0, grad * (e * primitive(Math.POWER, x, e - 1)))
    return [by_base, grad * where(x.equals(0) & (e >= 0), 0, out * primitive(Math.LOG, x))]


def _maximum(grad: Node, a: Node, b: Node) -> list[Node]:
    share = where(a.equals(b), grad * 0.5, grad)
    return [where(a < b, 0, share), where(a > b, 0, share)]


def _times(grad: Node, factor: Node) -> Node:
    is_one = isinstance(factor.op, prims.Constant) and is_literal(factor.op.number, 1)
    return grad if is_one else grad * factor


def _of_math(op: Math, grad: Node, out: Node, args: Sequence[Node]) -> Sequence[Node | None]:
    x, y = args[0], args[-1]
    match op:
        case Math.DIVIDE:
            return [grad / y, -grad * (x / y / y)]
        case Math.POWER:
            return _power(grad, out, x, y)
        case Math.ATAN2:
            # At the origin both gradients are 0.
            squares = x * x + y * y
            inverse = where(squares.equals(0), 0, primitive(Math.RECIPROCAL, squares))
            return [grad * y * inverse, grad * -x * inverse]
        case Math.FMOD:
            return [grad, -grad * primitive(Math.TRUNC, x / y)]
        case Math.MAXIMUM:
            return _maximum(grad, x, y)
        case Math.MINIMUM:
            return _maximum(grad, y, x)
        case Math.ABS:
            return [grad * graph.sign(graph.widen(x))]
        case Math.RECIPROCAL:
            return [-grad * (out * out)]
        case Math.SQRT:
            return [grad / (out * 2)]
        case Math.RSQRT:
            return [grad * -0.5 * out * out * out]
        case Math.EXP:
            return [grad * out]
        case Math.EXP2:
            return [grad * out * math.log(2)]
        case Math.EXPM1:
            return [grad * (out + 1)]
        case Math.LOG:
            return [grad / x]
        case Math.LOG2 | Math.LOG10:
            return [grad / (x * math.log(2 if op is Math.LOG2 else 10))]
        case Math.LOG1P:
            return [grad / (x + 1)]
        case Math.SIN:
            return [grad * primitive(Math.COS, x)]
        case Math.COS:
            return [grad * -primitive(Math.SIN, x)]
        case Math.TAN:
            return [grad * graph.fma(out, out, 1)]
        case Math.ASIN | Math.ACOS:
            slope = primitive(Math.RSQRT, graph.fma(-x, x, 1))
            return [grad * (slope if op is Math.ASIN else -slope)]
        case Math.ATAN:
            return [grad / graph.fma(x, x, 1)]
        case Math.TANH:
            return [grad * -graph.fma(out, out, -1)]
        case Math.SIGMOID:
            return [grad * (1 - out) * out]
        case Math.ERF:
            return [primitive(Math.EXP, -(x * x)) * (2 / math.sqrt(math.pi)) * grad]
        case Math.ROUND | Math.FLOOR | Math.CEIL | Math.TRUNC | Math.AND | Math.OR | Math.XOR:
            return [None] * len(args)
        case Math.ROUND_STOCHASTICALLY:
            return [grad, None, None]
        case Math.FLOOR_DIVIDE | Math.REMAINDER | Math.SHIFT_LEFT | Math.SHIFT_RIGHT:
            raise AssertionError("a gradient has reached an integer")


def among_ties(op: ReduceOp, x: Node, dims: Sequence[int], grad: Node, *, finds_nan: bool) -> Node:
    """An extreme's gradient, shared by the elements that equal it, or with `finds_nan` are NaN."""
    # Backward may compute other last bits for `x` than forward did, so it finds its own extreme.
    is_tie = x.equals(graph.broadcast(graph.extreme(op, x, dims, must_match=True), x.shape))
    if finds_nan:
        is_tie |= primitive(Compare.NOT_EQUAL, x, x)
    ties = graph.cast(is_tie, grad.dtype)
    return graph.broadcast(grad / graph.sum_over(ties, dims), x.shape) * ties


def _of_args(node: Node, grad: Node, out: Node) -> Sequence[Node | None]:
    """The gradient of each differentiable argument."""
    args = node.differentiable_args()
    x = args[0]
    match node.op:
        case Math():
            return _of_math(node.op, grad, out, args)
        case prims.Custom(rule):
            return rule(grad, out, *args)
        case Op.FMA if x is args[1]:
            return [grad * (x * 2), None, grad]
        case Op.FMA:
            return [_times(grad, args[1]), _times(grad, x), grad]
        case Op.ADD_GRADIENTS | Op.DOWNCAST | Op.STRAIGHT_THROUGH:
            return [grad] * len(args)
        case Op.WHERE:
            return [None, where(x, grad, 0), where(x, 0, grad)]
        case Op.CAST:
            return [graph.cast(grad, dtypes.math_dtype(x.dtype))]
        case Reduce(op, dims, scale):
            if op is ReduceOp.SUM:
                return [graph.broadcast(graph.sum_over(grad, (), scale), x.shape)]
            return [among_ties(op, x, dims, grad, finds_nan=False)]
        case prims.Rearrange(kept):
            new = [d for d, n in enumerate(node.shape) if d not in kept and not is_literal(n, 1)]
            return [graph.rearrange_back(graph.sum_over(grad, new), x.shape, kept)]
        case prims.Slice(dim, start, step):
            zeros = graph.constant(0, grad.dtype, x.shape)
            return [graph.slice_scatter(zeros, dim, start, grad, step)]
        case prims.Reshape():
            return [graph.reshape(grad, x.shape)]
        case prims.Cat(dim):
            starts = accumulate((arg.shape[dim] for arg in args[:-1]), initial=0)
            pieces = zip(args, starts, strict=True)
            return [graph.slice_of(grad, dim, start, arg.shape[dim]) for arg, start in pieces]
        case Op.INPUT | Op.IOTA | Op.DETACH | prims.Constant() | Compare() | prims.Clamp():
            # A clamp's gradient depends on the op that it stands for, which wraps it in a Custom.
            raise AssertionError(f"a gradient has reached {node.op}")


def differentiate(
    forward: Computation,
    seeds: Iterable[tuple[Node, Node]],
    wanted: Iterable[Node],
    stops: Collection[Node],
) -> dict[Node, Node | None]:
    """Maps nodes to their gradients, given those of `seeds`. None stands for zeros.

    Gradients go no further than `stops`.
    """
    active, nodes = forward.depending_on(wanted), forward.computed()
    # A rule reads an op's result as it was stored, so that a saved output can stand for it.
    uses = Counter(arg for node in nodes for arg in node.args)
    stored = {x.args[0]: x for x in nodes if x.op is Op.DOWNCAST and uses[x.args[0]] == 1}
    grads: dict[Node, Node | None] = {}

    def add(node: Node, grad: Node | None) -> None:
        known = grads.get(node)
        if known and grad:
            with graph.fast_math(known.is_fast_math or grad.is_fast_math):
                grads[node] = primitive(Op.ADD_GRADIENTS, known, grad)
        elif node in active:
            grads[node] = known or grad

    for node, seed in seeds:
        add(node, graph.widen(seed))
    for node in reversed(nodes):
        if node not in grads or node in stops:
            continue
        args, grad = node.differentiable_args(), grads[node]
        out = graph.cast(stored[node], torch.float32) if node in stored else node
        with graph.fast_math(node.is_fast_math):
            parts = _of_args(node, grad, out) if grad else [None] * len(args)
        for arg, part in zip(args, parts, strict=True):
            add(arg, part)
    return grads
