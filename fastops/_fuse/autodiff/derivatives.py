"""The derivative of each primitive, and of a whole computation. Gradients are in math dtypes."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.computation import Computation
from fastops._fuse.ir.graph import Node, Rule, primitive, where
from fastops._fuse.ir.symbols import is_literal


def _power(grad: Node, out: Node, x: Node, e: Node) -> list[Node]:
    by_base = where(e.equals(0), 0, grad * (e * primitive("power", x, e - 1)))
    return [by_base, grad * where(x.equals(0) & (e >= 0), 0, out * primitive("log", x))]


def _maximum(grad: Node, _: Node, a: Node, b: Node) -> list[Node]:
    share = where(a.equals(b), grad * 0.5, grad)
    return [where(a < b, 0, share), where(a > b, 0, share)]


def _times(grad: Node, factor: Node) -> Node:
    return grad if factor.op == "constant" and is_literal(factor.detail[0], 1) else grad * factor


def _fma(grad: Node, _: Node, a: Node, b: Node, c: Node) -> list[Node | None]:
    return [grad * (a * 2), None, grad] if a is b else [_times(grad, b), _times(grad, a), grad]


_RULES: dict[str, Rule] = {
    "fma": _fma,
    "accumulate": lambda grad, out, a, b: [grad, grad],
    "divide": lambda grad, out, a, b: [grad / b, -grad * (a / b / b)],
    "power": _power,
    "maximum": _maximum,
    "minimum": lambda grad, out, a, b: _maximum(grad, out, b, a),
    "where": lambda grad, out, c, a, b: [None, where(c, grad, 0), where(c, 0, grad)],
    "abs": lambda grad, out, x: [grad * graph.sign(graph.widen(x))],
    "reciprocal": lambda grad, out, x: [-grad * (out * out)],
    "sqrt": lambda grad, out, x: [grad / (out * 2)],
    "rsqrt": lambda grad, out, x: [grad * -0.5 * out * out * out],
    "exp": lambda grad, out, x: [grad * out],
    "expm1": lambda grad, out, x: [grad * (out + 1)],
    "log": lambda grad, out, x: [grad / x],
    "log1p": lambda grad, out, x: [grad / (x + 1)],
    "sin": lambda grad, out, x: [grad * primitive("cos", x)],
    "cos": lambda grad, out, x: [grad * -primitive("sin", x)],
    "tanh": lambda grad, out, x: [grad * -graph.fma(out, out, -1)],
    "sigmoid": lambda grad, out, x: [grad * (1 - out) * out],
    "erf": lambda grad, out, x: [primitive("exp", -(x * x)) * (2 / math.sqrt(math.pi)) * grad],
    "cast": lambda grad, out, x: [graph.cast(grad, dtypes.math_dtype(x.dtype))],
    "narrow": lambda grad, out, x: [grad],
    "graft": lambda grad, out, old: [grad],
    "reshape": lambda grad, out, x: [graph.reshape(grad, x.shape)],
    **{name: lambda *_: [None] for name in ("round", "floor", "ceil", "trunc")},
}


def among_ties(op: str, x: Node, dims: Sequence[int], grad: Node, *, finds_nan: bool) -> Node:
    """An extreme's gradient, shared by the elements that equal it, or with `finds_nan` are NaN."""
    # Backward may compute other last bits for `x` than forward did, so it finds its own extreme.
    is_tie = x.equals(graph.broadcast(graph.extreme(op, x, dims, must_match=True), x.shape))
    ties = graph.cast(is_tie | primitive("not_equal", x, x) if finds_nan else is_tie, grad.dtype)
    return graph.broadcast(grad / graph.sum_over(ties, dims), x.shape) * ties


def _of_reduction(node: Node, grad: Node) -> Node:
    (x,) = node.args
    if node.op == "sum":
        return graph.broadcast(graph.sum_over(grad, (), node.detail[0]), x.shape)
    return among_ties(node.op, x, graph.reduced_dims(node), grad, finds_nan=False)


def _of_args(node: Node, grad: Node, out: Node) -> Sequence[Node | None]:
    args = node.differentiable_args()
    if node.op == "custom":
        return node.detail[0](grad, out, *args)  # type: ignore[no-any-return]
    if node.op in graph.REDUCTIONS:
        return [_of_reduction(node, grad)]
    if node.op == "rearrange":
        dims = range(len(node.shape))
        spread = [d for d in dims if d not in node.detail and not is_literal(node.shape[d], 1)]
        return [graph.rearrange_back(graph.sum_over(grad, spread), args[0].shape, node.detail)]
    if node.op == "slice":
        dim, start, step = node.detail
        return [
            graph.slice_scatter(
                graph.constant(0, grad.dtype, args[0].shape), dim, start, grad, step
            )
        ]
    if node.op == "cat":
        (dim,), start, pieces = node.detail, 0, []
        for arg in args:
            pieces.append(graph.slice_of(grad, dim, start, arg.shape[dim]))
            start = start + arg.shape[dim]
        return pieces
    return _RULES[node.op](grad, out, *args)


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
    stored = {x.args[0]: x for x in nodes if x.op == "narrow" and uses[x.args[0]] == 1}
    grads: dict[Node, Node | None] = {}

    def add(node: Node, grad: Node | None) -> None:
        known = grads.get(node)
        if known and grad:
            with graph.fast_math(known.is_fast_math or grad.is_fast_math):
                grads[node] = primitive("accumulate", known, grad)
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
