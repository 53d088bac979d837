"""Elementary and special functions, by the formulas of PyTorch's CUDA kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fastops._fuse.ir import dtypes
from fastops._fuse.ir.graph import Node, primitive, where, with_gradient
from fastops._fuse.ir.prims import Math
from fastops._fuse.ir.symbols import Number
from fastops._fuse.trace.ops.elementwise import (
    Kind,
    Saves,
    as_stored,
    autocast,
    common_dtype,
    elementwise,
    is_autocasting,
    numbers,
    rounded,
    tensors,
)
from fastops._fuse.trace.ops.registry import define_function, op, require
from fastops._fuse.trace.tensor import Traced

log = partial(primitive, Math.LOG)


def _define(
    prim: Math, saves: Saves, *aliases: str, autocasts: bool = False
) -> Callable[[Traced], Traced]:
    @op(prim.name.lower(), *aliases)
    def function(input: Traced) -> Traced:
        operand = autocast(input) if autocasts else input
        return elementwise(Kind.REAL, partial(primitive, prim), operand, saves=saves)

    return function


def _define_special(name: str, definition: Callable[..., Traced]) -> None:
    define_function(getattr(torch.special, name), f"torch.special.{name}", definition)


reciprocal = _define(Math.RECIPROCAL, Saves.RESULT, autocasts=True)
for _prim in (Math.RSQRT, Math.EXP, Math.EXPM1, Math.TAN):
    _define(_prim, Saves.RESULT, autocasts=True)
for _prim in (Math.LOG, Math.LOG2, Math.LOG10, Math.LOG1P):
    _define(_prim, Saves.OPERANDS, autocasts=True)
for _prim in (Math.SQRT, Math.TANH):
    _define(_prim, Saves.RESULT)
for _prim in (Math.SIN, Math.COS):
    _define(_prim, Saves.OPERANDS)
_define(Math.ASIN, Saves.OPERANDS, "arcsin", autocasts=True)
_define(Math.ACOS, Saves.OPERANDS, "arccos", autocasts=True)
_define(Math.ATAN, Saves.OPERANDS, "arctan")
_define_special("exp2", _define(Math.EXP2, Saves.RESULT))
_define_special("expit", _define(Math.SIGMOID, Saves.RESULT))
_define_special("erf", _define(Math.ERF, Saves.OPERANDS))


@op("atan2", "arctan2")
def atan2(input: Traced, other: Traced) -> Traced:
    tensors(input, other)
    if is_autocasting():  # It would cast both to the wider dtype, and reject the other 16-bit one.
        is_usual = input.dtype in (torch.float32, torch.get_autocast_dtype("cuda"))
        require(is_usual and input.dtype is other.dtype, "other dtypes under autocast")
    return elementwise(
        Kind.REAL, partial(primitive, Math.ATAN2), input, other, saves=Saves.OPERANDS
    )


@op("logaddexp", in_place=False)
def logaddexp(input: Traced, other: Traced) -> Traced:
    def rule(grad: Node, _: Node, a: Node, b: Node) -> list[Node]:
        return [grad / (primitive(Math.EXP, gap) + 1) for gap in (b - a, a - b)]

    def formula(a: Node, b: Node) -> Node:
        # Two equal infinities have no difference.
        gap = where(a.equals(b), 0, primitive(Math.ABS, a - b))
        rest = primitive(Math.LOG1P, primitive(Math.EXP, -gap))
        return with_gradient(primitive(Math.MAXIMUM, a, b) + rest, rule, a, b)

    tensors(input, other)
    return elementwise(Kind.FLOAT, formula, input, other, saves=Saves.OPERANDS)


def x_log_y(x: Node, y: Node) -> Node:
    def product(a: Node, b: Node) -> Node:
        return where(a.equals(0) & b.equals(b), 0, a * log(b))

    def rule(grad: Node, _: Node, x: Node, y: Node) -> list[Node]:
        return [where(x.equals(0) & (y <= 0), 0, product(grad, y)), grad * x / y]

    return with_gradient(product(x, y), rule, x, y)


@op("xlogy")
def xlogy(input: Any, other: Any) -> Traced:
    dtype = common_dtype(input, other)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    operands = [as_stored(x, dtype) for x in (input, other)]
    return elementwise(Kind.REAL, x_log_y, *operands, saves=Saves.OPERANDS)


@op("logit")
def logit(input: Traced, eps: Number | None = None) -> Traced:
    def formula(x: Node) -> Node:
        def rule(grad: Node, _: Node, x: Node) -> list[Node]:
            slope = grad / (x * (1 - x))
            return [where((x < low) | (x > high), 0 if is_clamped else math.nan, slope)]

        low = dtypes.rounded(eps if is_clamped else 0, x.dtype)
        high = 1 - low
        p = where(rounded(x) < low, low, where(x > high, high, x)) if is_clamped else x
        return with_gradient(log(p / (1 - p)), rule, x)

    numbers(0 if eps is None else eps)
    is_clamped = eps is not None and eps >= 0
    return elementwise(Kind.REAL, formula, input, saves=Saves.OPERANDS)


_define_special("xlogy", xlogy)
_define_special("logit", logit)
