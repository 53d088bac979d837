"""The activations of `torch.nn.functional`, by the formulas of PyTorch's CUDA kernels.

One that has no `with_gradient` gets its derivative from its formula.
"""

import math
from collections.abc import Callable

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.graph import Node, fma, primitive, where, with_gradient
from fastops._fuse.ir.prims import Math, Rule
from fastops._fuse.ir.symbols import Number
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.trace.ops.elementwise import (
    Kind,
    Saves,
    autocast,
    elementwise,
    is_autocasting,
    laid_out_like,
    numbers,
    rounded,
)
from fastops._fuse.trace.ops.registry import op, require
from fastops._fuse.trace.ops.selection import limited
from fastops._fuse.trace.ops.shapes import read_dim
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Traced

_ONE_SIXTH = dtypes.to_float32(1 / 6)  # PyTorch's is a float in float64 too.
_GELU_SCALE = math.sqrt(2) * (2 / math.sqrt(math.pi)) * 0.5
_GELU_CUBIC = 0.044715


def _sigmoid(x: Node) -> Node:
    return primitive(Math.SIGMOID, x)


def _softplus(x: Node) -> Node:
    return primitive(Math.LOG1P, primitive(Math.EXP, x))


def _activation(
    input: Traced, value: Callable[[Node], Node], rule: Rule, *, has_kink: bool = False
) -> Traced:
    def formula(x: Node) -> Node:
        return with_gradient(value(x), rule, rounded(x) if has_kink else x)

    return elementwise(Kind.FLOAT, formula, input, saves=Saves.OPERANDS)


@op("relu")
def relu(input: Traced) -> Traced:
    def formula(x: Node) -> Node:
        return with_gradient(limited(x, 0, None), lambda grad, y, _: [where(y <= 0, 0, grad)], x)

    return elementwise(Kind.CHOICE, formula, input, saves=Saves.RESULT)


@op("hardtanh")
def hardtanh(input: Traced, min_val: Number = -1.0, max_val: Number = 1.0) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [where((x <= min_val) | (x >= max_val), 0, grad)]

    def formula(x: Node) -> Node:
        return with_gradient(limited(x, min_val, max_val), rule, x)

    require(min_val <= max_val, "min_val is greater than max_val")
    return laid_out_like(elementwise(Kind.CHOICE, formula, input, saves=Saves.OPERANDS), input)


@op("relu6")
def relu6(input: Traced) -> Traced:
    return hardtanh(input, 0, 6)


@op("hardsigmoid")
def hardsigmoid(input: Traced) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [where(primitive(Math.ABS, x) < 3, grad * _ONE_SIXTH, 0)]

    return _activation(input, lambda x: limited(x + 3, 0, 6) * _ONE_SIXTH, rule, has_kink=True)


@op("hardswish")
def hardswish(input: Traced) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [where(x <= -3, 0, where(x < 3, grad * fma(x, 1 / 3, 0.5), grad))]

    return _activation(input, lambda x: x * limited(x + 3, 0, 6) * _ONE_SIXTH, rule, has_kink=True)


@op("leaky_relu")
def leaky_relu(input: Traced, negative_slope: Number = 0.01) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [where(x > 0, grad, grad * negative_slope)]

    numbers(negative_slope)
    return _activation(input, lambda x: where(x > 0, x, x * negative_slope), rule, has_kink=True)


@op("elu")
def elu(input: Traced, alpha: Number = 1.0) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        # The inner choice makes the second derivative 0 from 0 on, and never 0 * inf.
        return [where(x <= 0, grad * alpha * primitive(Math.EXP, where(x < 0, x, 0)), grad)]

    numbers(alpha)
    return _activation(
        input, lambda x: where(x > 0, x, primitive(Math.EXPM1, x) * alpha), rule, has_kink=True
    )


@op("softplus")
def softplus(input: Traced, beta: Number = 1.0, threshold: Number = 20.0) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [where(x * beta > threshold, grad, grad * _sigmoid(x * beta))]

    def formula(x: Node) -> Node:
        smooth = _softplus(x) if beta == 1 else _softplus(x * beta) / beta
        return with_gradient(where(x * beta > threshold, x, smooth), rule, x)

    numbers(beta, threshold)
    return elementwise(Kind.FLOAT, formula, autocast(input), saves=Saves.OPERANDS)


def _is_widened_by_norm(x: Node) -> bool:
    """Whether it has float32 only because autocast runs a norm in that, with its own last bits."""
    may_approximate = (
        is_autocasting() and x.dtype is torch.float32 and not tracing.get().op_is_exact
    )
    return may_approximate and any(node.is_reduction for node in in_order([x], Node.value_args))


@op("silu")
def silu(input: Traced) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        gate, rest = _sigmoid(x), fma(1 - _sigmoid(x), x, 1)
        return [grad * (gate * rest) if graph.is_fast_math() else grad * gate * rest]

    def formula(x: Node) -> Node:
        with graph.fast_math(graph.is_fast_math() or _is_widened_by_norm(x)):
            value = x * _sigmoid(x) if graph.is_fast_math() else x / (primitive(Math.EXP, -x) + 1)
            return with_gradient(value, rule, x)

    return elementwise(Kind.FLOAT, formula, input, saves=Saves.OPERANDS)


@op("mish")
def mish(input: Traced) -> Traced:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        gate = primitive(Math.TANH, _softplus(x))
        return [grad * (gate + x * _sigmoid(x) * (1 - gate * gate))]

    return _activation(input, lambda x: x * primitive(Math.TANH, _softplus(x)), rule)


def _erf_gelu(x: Node) -> Node:
    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        density = primitive(Math.EXP, x * x * -0.5) * x
        share = fma(primitive(Math.ERF, x * math.sqrt(0.5)), 0.5, 0.5)
        return [grad * fma(density, 1 / math.sqrt(2 * math.pi), share)]

    return with_gradient(x * 0.5 * (primitive(Math.ERF, x * math.sqrt(0.5)) + 1), rule, x)


def _tanh_gelu(x: Node) -> Node:
    def tanh_of(x: Node) -> Node:
        return primitive(Math.TANH, fma(x * x * x, _GELU_CUBIC, x) * _GELU_SCALE)

    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        tanh, slope = tanh_of(x), fma(x * x, 3 * _GELU_CUBIC, 1) * _GELU_SCALE
        return [grad * fma(x * -0.5 * fma(tanh, tanh, -1), slope, fma(tanh, 0.5, 0.5))]

    return with_gradient(x * 0.5 * (tanh_of(x) + 1), rule, x)


def _fast_tanh_gelu(x: Node) -> Node:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer steps and bears an approximation."""

    def gate_of(x: Node) -> Node:
        return _sigmoid(fma(x * x, 2 * _GELU_SCALE * _GELU_CUBIC, 2 * _GELU_SCALE) * x)

    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        slope = fma(x * x, 6 * _GELU_SCALE * _GELU_CUBIC, 2 * _GELU_SCALE) * x
        return [fma(1 - gate_of(x), slope, 1) * gate_of(x) * grad]

    return with_gradient(x * gate_of(x), rule, x)


@op("gelu")
def gelu(input: Traced, *, approximate: str = "none") -> Traced:
    def formula(x: Node) -> Node:
        if approximate == "none":
            return _erf_gelu(x)
        return _fast_tanh_gelu(x) if graph.is_fast_math() else _tanh_gelu(x)

    require(approximate in ("none", "tanh"), "an unknown approximation")
    return elementwise(Kind.FLOAT, formula, input, saves=Saves.OPERANDS)


@op("logsigmoid")
def logsigmoid(input: Traced) -> Traced:
    def formula(x: Node) -> Node:
        value = where(x < 0, x, 0) - _softplus(-primitive(Math.ABS, x))
        return with_gradient(value, lambda grad, _, x: [grad * _sigmoid(-x)], x)

    return laid_out_like(elementwise(Kind.FLOAT, formula, input, saves=Saves.OPERANDS), input)


@op("glu", in_place=False)
def glu(input: Traced, dim: Number = -1) -> Traced:
    size = input.layout.shape[read_dim(dim, input.ndim)]
    require(size % 2 == 0, "the dimension is odd")
    halves = (input.narrow(dim, start, size // 2) for start in (0, size // 2))
    return elementwise(Kind.FLOAT, lambda a, b: a * _sigmoid(b), *halves).saving(input)
