"""Divisions that round, remainders and shifts, by the formulas of PyTorch's CUDA kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.graph import Node, primitive, where, with_gradient
from fastops._fuse.ir.prims import Compare, Math
from fastops._fuse.ir.symbols import Number, apply, is_number
from fastops._fuse.trace.ops import arithmetic
from fastops._fuse.trace.ops.elementwise import Kind, as_stored, common_dtype, elementwise, tested
from fastops._fuse.trace.ops.registry import define_operator, op, require
from fastops._fuse.trace.tensor import Traced

Formula = Callable[[Node, Node], Node]

_differs = partial(primitive, Compare.NOT_EQUAL)


def _stepwise(formula: Formula, input: Any, other: Any) -> Traced:
    """For a result that jumps, so that neither the operands nor the steps may be approximated."""

    def exactly(a: Node, b: Node) -> Node:
        with graph.fast_math(False):
            return formula(tested(a), tested(b))

    require(common_dtype(input, other) is not torch.bool, "the operands are bools")
    return elementwise(Kind.ARITHMETIC, exactly, input, other)


def _divided(of_integers: Formula, of_floats: Formula, input: Any, other: Any) -> Traced:
    dtype = common_dtype(input, other)
    require(not is_number(other) or other != 0, "the divisor is 0")
    formula = of_floats if dtype.is_floating_point else of_integers
    return _stepwise(formula, as_stored(input, dtype), as_stored(other, dtype))


def _is_opposed(remainder: Node, b: Node) -> Node:
    """Whether rounding the quotient down and towards zero give different results."""
    return _differs(remainder, 0) & _differs(remainder < 0, b < 0)


def _stored(x: Node, dtype: torch.dtype) -> Node:
    return graph.widen(graph.cast(x, dtype))


def _floored(a: Node, b: Node, over_b: Callable[[Node], Node], dtype: torch.dtype) -> Node:
    """Python's `a // b`, for which `floor(a / b)` is one too many if the quotient rounds up."""
    remainder = primitive(Math.FMOD, a, b)
    nearly_whole = over_b(a - remainder) - graph.cast(_is_opposed(remainder, b), a.dtype)
    below = _stored(primitive(Math.FLOOR, nearly_whole), dtype)
    whole = where(nearly_whole - below > 0.5, below + 1, below)
    # A zero takes the sign of the true quotient, which is then finite.
    signed = where(nearly_whole.equals(0), over_b(a) * 0, whole)
    return where(b.equals(0), over_b(a), signed)


def _integer_fmod(a: Node, b: Node) -> Node:
    remainder = primitive(Math.REMAINDER, a, b)
    return where(_is_opposed(remainder, a), remainder - b, remainder)


def _rounded_quotient(input: Any, other: Any, mode: str) -> Traced:
    def of_integers(a: Node, b: Node) -> Node:
        return primitive(Math.FLOOR_DIVIDE, a if mode == "floor" else a - _integer_fmod(a, b), b)

    def of_floats(a: Node, b: Node) -> Node:
        def over_b(x: Node) -> Node:
            return x * _inverse(other, x.dtype) if is_number(other) else x / b

        if mode == "floor":
            value = _floored(a, b, over_b, dtype)
        else:
            value = primitive(Math.TRUNC, over_b(a) if is_number(other) else _stored(a / b, dtype))
        return with_gradient(value, lambda *_: [None, None], a, b)

    require(mode in ("floor", "trunc"), "an unknown rounding mode")
    dtype = common_dtype(input, other)
    if not (dtype.is_floating_point and is_number(other)):
        return _divided(of_integers, of_floats, input, other)
    # Here the number keeps the precision of the math dtype.
    require(2.0**-126 <= abs(other) <= 2.0**126, "the divisor has no inverse")
    return _stepwise(of_floats, input, other)


def _inverse(number: Number, dtype: torch.dtype) -> Number:
    return apply(arithmetic.inverse, dtypes.rounded(number, dtype))


@op("div", "divide")
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Traced:
    if rounding_mode is None:
        return arithmetic.div(input, other)
    return _rounded_quotient(input, other, rounding_mode)


@op("floor_divide")
def floor_divide(input: Any, other: Any) -> Traced:
    result = _rounded_quotient(input, other, "floor")
    require(not result.operand().requires_grad, "it has no gradient in PyTorch")
    return result


@op("fmod")
def fmod(input: Traced, other: Any) -> Traced:
    require(isinstance(input, Traced), "the dividend is not a tensor")
    return _divided(_integer_fmod, partial(primitive, Math.FMOD), input, other)


@op("remainder")
def remainder(input: Any, other: Any) -> Traced:
    def rule(grad: Node, _: Node, a: Node, b: Node) -> list[Node]:
        return [grad, -grad * _floored(a, b, lambda x: x / b, a.dtype)]

    def of_floats(a: Node, b: Node) -> Node:
        rest = primitive(Math.FMOD, a, b)
        return with_gradient(where(_is_opposed(rest, b), rest + b, rest), rule, a, b)

    require(isinstance(input, Traced) or not other.operand().requires_grad, "it has no gradient")
    return _divided(partial(primitive, Math.REMAINDER), of_floats, input, other)


def _define_shift(prim: Math, name: str, operator: str) -> None:
    @op(name)
    def shift(input: Any, other: Any) -> Traced:
        dtype = common_dtype(input, other)
        require(not dtype.is_floating_point, "an operand is a float")
        return _stepwise(partial(primitive, prim), as_stored(input, dtype), as_stored(other, dtype))

    define_operator(operator, shift, lambda x, number: shift(number, x))


_define_shift(Math.SHIFT_LEFT, "bitwise_left_shift", "lshift")
_define_shift(Math.SHIFT_RIGHT, "bitwise_right_shift", "rshift")
define_operator("floordiv", floor_divide, lambda x, number: floor_divide(number, x))
define_operator("mod", remainder, lambda x, number: remainder(number, x))
