"""Arithmetic, by the formulas of PyTorch's CUDA kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, fma, primitive, where
from fastops._fuse.ir.prims import Math
from fastops._fuse.ir.symbols import Number, apply, is_float, is_number
from fastops._fuse.trace.ops.elementwise import (
    Kind,
    as_stored,
    autocast,
    common_dtype,
    elementwise,
    finish,
    numbers,
    predicate,
    rounded,
    saving_factors,
    tensors,
    tested,
)
from fastops._fuse.trace.ops.functions import reciprocal
from fastops._fuse.trace.ops.registry import define_operator, op, require
from fastops._fuse.trace.tensor import Traced


def _check_factor(factor: Number, *operands: Any) -> None:
    numbers(factor)
    dtype = common_dtype(*operands)
    require(dtype.is_floating_point or not is_float(factor), "a float factor for integers")
    require(dtype is torch.bool or not isinstance(factor, bool), "a bool factor")


def not_bool(*operands: Any) -> None:
    require(all(common_dtype(x) is not torch.bool for x in operands), "an operand is a bool")


@op("add")
def add(input: Any, other: Any, *, alpha: Number = 1) -> Traced:
    _check_factor(alpha, input, other)
    return elementwise(Kind.ARITHMETIC, lambda a, b: fma(b, alpha, a), input, other)


@op("sub", "subtract")
def sub(input: Any, other: Any, *, alpha: Number = 1) -> Traced:
    not_bool(input, other, alpha)
    return add(input, other, alpha=-alpha)


@op("rsub", in_place=False)
def rsub(input: Traced, other: Any, *, alpha: Number = 1) -> Traced:
    return sub(other, input, alpha=alpha)


@op("mul", "multiply")
def mul(input: Any, other: Any) -> Traced:
    return saving_factors(elementwise(Kind.ARITHMETIC, Node.__mul__, input, other), input, other)


def inverse(value: float) -> float:
    return 1 / value if value else math.copysign(math.inf, value)


@op("true_divide")
def div(input: Any, other: Any) -> Traced:
    def formula(a: Node, b: Node) -> Node:
        return a * apply(inverse, other) if is_number(other) else a / b

    return saving_factors(elementwise(Kind.REAL, formula, input, other), input, other).saving(other)


@op("neg", "negative")
def neg(input: Traced) -> Traced:
    not_bool(input)
    return elementwise(Kind.ARITHMETIC, Node.__neg__, input)


@op("positive", in_place=False)
def positive(input: Traced) -> Traced:
    tensors(input)
    not_bool(input)
    return input


def magnitude(x: Node) -> Node:
    return primitive(Math.ABS, x) if x.dtype.is_floating_point else primitive(Math.MAXIMUM, x, -x)


@op("abs", "absolute")
def absolute(input: Traced) -> Traced:
    return elementwise(Kind.ARITHMETIC, lambda x: magnitude(rounded(x)), input).saving(input)


@op("sign", "sgn")
def sign(input: Traced) -> Traced:
    def formula(x: Node) -> Node:
        return graph.with_gradient(graph.sign(tested(x)), lambda *_: [None], x)

    return elementwise(Kind.ARITHMETIC, formula, input)


def _define_rounding(prim: Math, *aliases: str) -> None:
    @op(prim.name.lower(), *aliases)
    def function(input: Traced) -> Traced:
        not_bool(input)
        is_real = input.dtype.is_floating_point
        return predicate(lambda x: primitive(prim, x) if is_real else x, input)


for _prim in (Math.ROUND, Math.FLOOR, Math.CEIL):
    _define_rounding(_prim)
_define_rounding(Math.TRUNC, "fix")


def _raised(x: Node, exponent: Number, store: Callable[[Node], Node] = lambda x: x) -> Node:
    """`store` rounds a product that PyTorch keeps in the tensor's dtype."""
    if exponent == 0:
        return graph.constant(1, x.dtype, x.shape)
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    if exponent == 3:
        return store(x * x) * x
    if exponent == -2:
        return primitive(Math.RECIPROCAL, store(x * x))
    for special, prim in ((0.5, Math.SQRT), (-0.5, Math.RSQRT), (-1, Math.RECIPROCAL)):
        if exponent == special:
            return primitive(prim, x)
    return primitive(Math.POWER, x, exponent)


def _integer_power(x: Node, exponent: int) -> Node:
    if exponent <= 1:
        return _raised(x, exponent)
    root = _integer_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


@op("pow")
def power(input: Any, exponent: Any) -> Traced:
    input, exponent = autocast(input), autocast(exponent)
    dtype = common_dtype(input, exponent)
    if isinstance(exponent, Traced):
        base = as_stored(input, dtype)
        result = elementwise(Kind.FLOAT, partial(primitive, Math.POWER), base, exponent)
        if base is not input:
            result = Traced.new(result.current(), strides.dense(result.shape))
        return result.saving(input, exponent, *[result] * exponent.operand().requires_grad)
    if input.dtype is not dtype:  # PyTorch casts first, which may give other strides.
        input = input.to(dtype)
    if not dtype.is_floating_point:
        require(dtype is not torch.bool, "the operands are bools")
        require(exponent >= 0, "a negative power of an integer")
        return elementwise(Kind.ARITHMETIC, lambda x: _integer_power(x, int(exponent)), input)

    def rule(grad: Node, _: Node, x: Node) -> list[Node | None]:
        return [None if exponent == 0 else grad * (_raised(x, exponent - 1) * exponent)]

    def formula(x: Node) -> Node:
        value = _raised(x, exponent, lambda product: graph.widen(finish(product, dtype)))
        if value.op is Math.POWER:
            value = primitive(Math.POWER, x, dtypes.rounded(exponent, dtype))
        return graph.with_gradient(value, rule, x)

    return elementwise(Kind.REAL, formula, input).saving(input)


@op("outer", "ger", in_place=False)
def outer(input: Traced, vec2: Traced) -> Traced:
    require(input.ndim == vec2.ndim == 1, "an operand is no vector")
    return mul(input.reshape(input.shape[0], 1), vec2)


@op("square")
def square(input: Traced) -> Traced:
    return power(input, 2)


@op("lerp")
def lerp(input: Traced, end: Traced, weight: Any) -> Traced:
    """Starts from the nearer end, so that a weight of 0 or 1 gives that end exactly."""
    tensors(input, end)
    require(end.dtype is input.dtype, "the dtypes differ")
    if isinstance(weight, Traced):
        require(weight.dtype is input.dtype, "the dtypes differ")

        def rule(grad: Node, _: Node, a: Node, b: Node, w: Node) -> list[Node]:
            return [grad * (1 - w), grad * w, grad * (b - a)]

        def by_tensor(a: Node, b: Node, w: Node) -> Node:
            value = where(magnitude(w) < 0.5, fma(w, b - a, a), fma(b - a, w - 1, b))
            return graph.with_gradient(value, rule, a, b, w)

        result = elementwise(Kind.FLOAT, by_tensor, input, end, weight)
        return saving_factors(saving_factors(result, input, weight), end, weight)

    def by_number(a: Node, b: Node) -> Node:
        w = dtypes.rounded(weight, a.dtype)
        value = fma(b - a, w, a) if abs(w) < 0.5 else fma(b - a, w - 1, b)
        return graph.with_gradient(
            value, lambda grad, *_: [grad * (1 - weight), grad * weight], a, b
        )

    numbers(weight)
    return elementwise(Kind.FLOAT, by_number, input, end)


def _check_addc(value: Number, *operands: Traced) -> None:
    tensors(*operands)
    numbers(value)
    is_mixed = len({x.dtype for x in operands}) > 1
    require(not (is_mixed and torch.is_autocast_enabled("cuda")), "mixed dtypes under autocast")
    require(common_dtype(*operands) is not torch.bool, "the operands are bools")


@op("addcmul")
def addcmul(input: Traced, tensor1: Traced, tensor2: Traced, *, value: Number = 1) -> Traced:
    def formula(a: Node, b: Node, c: Node) -> Node:
        factor = value if a.dtype.is_floating_point else apply(int, value)
        return fma(b, c, a) if factor == 1 else fma(b * c, factor, a)

    _check_addc(value, input, tensor1, tensor2)
    result = elementwise(Kind.ARITHMETIC, formula, input, tensor1, tensor2)
    return saving_factors(result, tensor1, tensor2)


@op("addcdiv")
def addcdiv(input: Traced, tensor1: Traced, tensor2: Traced, *, value: Number = 1) -> Traced:
    _check_addc(value, input, tensor1, tensor2)
    require(common_dtype(tensor1, tensor2).is_floating_point, "a division of integers")
    result = elementwise(Kind.FLOAT, lambda a, b, c: fma(b / c, value, a), input, tensor1, tensor2)
    return saving_factors(result, tensor1, tensor2)


define_operator("add", add, add)
define_operator("sub", sub, rsub)
define_operator("mul", mul, mul)
define_operator("truediv", div, lambda x, number: mul(reciprocal(x), number))
define_operator("pow", power, lambda x, number: power(number, x))
define_operator("neg", neg)
define_operator("pos", positive)
define_operator("abs", absolute)


def _refuse(*_: Any) -> None:
    raise ValueError("it is not supported")


define_operator("matmul", _refuse, _refuse)
