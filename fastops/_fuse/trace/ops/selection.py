"""Ops that compare values or pick among them: the clamps, logic, `where` and their kin."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from fastops import _extension
from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, primitive, where, with_gradient
from fastops._fuse.ir.prims import Clamp, Compare, Math
from fastops._fuse.ir.symbols import Number, is_number
from fastops._fuse.trace.ops.elementwise import (
    Kind,
    Saves,
    common_dtype,
    common_shape,
    elementwise,
    laid_out_like,
    numbers,
    predicate,
    result_of,
    rounded,
    spread,
    tensors,
    tested,
)
from fastops._fuse.trace.ops.registry import define_method, define_operator, op, require
from fastops._fuse.trace.tensor import Traced

_FLOAT32_MAX = torch.finfo(torch.float32).max


def _torch_rule(name: str) -> bool:
    return _extension.native.TORCH_RULES[name]


def _define_comparison(prim: Compare, short: str) -> None:
    # torch.equal is another op, which gives one bool.
    @op(short, *([] if prim is Compare.EQUAL else [prim.name.lower()]))
    def compare(input: Traced, other: Any) -> Traced:
        tensors(input)
        return predicate(partial(primitive, prim), input, other)

    define_operator(short, compare)


for _prim, _short in zip(Compare, ("lt", "le", "gt", "ge", "eq", "ne"), strict=True):
    _define_comparison(_prim, _short)


def _xor(a: Node, b: Node) -> Node:
    return primitive(Compare.NOT_EQUAL if a.dtype is torch.bool else Math.XOR, a, b)


def _define_logic(name: str, formula: Callable[[Node, Node], Node]) -> None:
    @op(f"logical_{name}")
    def logical(input: Traced, other: Traced) -> Traced:
        def of_truths(*operands: Node) -> Node:
            return formula(*(graph.cast(x, torch.bool) for x in operands))

        tensors(input, other)
        return predicate(of_truths, input, other)

    @op(f"bitwise_{name}")
    def bitwise(input: Any, other: Any) -> Traced:
        dtype = common_dtype(input, other)
        require(not dtype.is_floating_point, "an operand is a float")
        kind = Kind.CHOICE if dtype is torch.bool else Kind.ARITHMETIC
        return elementwise(kind, formula, input, other)

    define_operator(name, bitwise, bitwise)


_define_logic("and", Node.__and__)
_define_logic("or", Node.__or__)
_define_logic("xor", _xor)


@op("logical_not")
def logical_not(input: Traced) -> Traced:
    return predicate(lambda x: x.equals(0), input)


@op("bitwise_not")
def bitwise_not(input: Traced) -> Traced:
    if input.dtype is torch.bool:
        return logical_not(input)
    require(not input.dtype.is_floating_point, "the operand is a float")
    return elementwise(Kind.ARITHMETIC, lambda x: -1 - x, input)


define_operator("invert", bitwise_not)


def _is_nan(x: Node) -> Node:
    return primitive(Compare.NOT_EQUAL, x, x)


def _is_finite(x: Node) -> Node:
    return primitive(Math.ABS, x) < math.inf if x.dtype.is_floating_point else x.equals(x)


@op("isnan", in_place=False)
def isnan(input: Traced) -> Traced:
    return predicate(_is_nan, input)


@op("isfinite", in_place=False)
def isfinite(input: Traced) -> Traced:
    return predicate(_is_finite, input)


@op("isinf", in_place=False)
def isinf(input: Traced) -> Traced:
    require(input.dtype.is_floating_point, "the dtype is not a float")
    return predicate(lambda x: primitive(Math.ABS, x).equals(math.inf), input)


def _define_extreme(prim: Math) -> Callable[[Traced, Traced], Traced]:
    @op(prim.name.lower(), in_place=False)
    def extreme(input: Traced, other: Traced) -> Traced:
        tensors(input, other)
        return elementwise(Kind.CHOICE, partial(primitive, prim), input, other).saving(input, other)

    return extreme


maximum, minimum = _define_extreme(Math.MAXIMUM), _define_extreme(Math.MINIMUM)


def limited(x: Node, low: Number | None, high: Number | None) -> Node:
    """The value of a clamp to numbers. An absent bound limits nothing."""
    dtype = x.dtype
    for bound in (low, high):
        if bound is not None:
            numbers(bound)
            require(bound == bound, "a bound is NaN")
            is_in_range = dtype is torch.float64 or not _FLOAT32_MAX < abs(bound) < math.inf
            require(is_in_range, "a bound is out of range")
    if dtype.is_floating_point:
        least, most = -math.inf, math.inf
    else:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    low = least if low is None else dtypes.rounded(low, dtype)
    high = most if high is None else dtypes.rounded(high, dtype)
    return graph.make(Clamp(low, high, _torch_rule("clamp_orders_zeros")), (x,), dtype, x.shape)


def _is_inside(x: Node, low: Any, high: Any, *, with_ties: bool) -> Node:
    above: list[Node] = [] if low is None else [x >= low if with_ties else x > low]
    below: list[Node] = [] if high is None else [x <= high if with_ties else x < high]
    return reduce(Node.__and__, above + below)


def _clamp_to_numbers(input: Traced, low: Number | None, high: Number | None) -> Traced:
    dtype = common_dtype(input, *(bound for bound in (low, high) if bound is not None))

    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        edges = [None if bound is None else dtypes.rounded(bound, dtype) for bound in (low, high)]
        return [where(_is_inside(x, *edges, with_ties=_torch_rule("clamp_passes_ties")), grad, 0)]

    require(dtype not in (torch.bool, *dtypes.FLOAT8S), f"{dtype} has no clamp")
    if input.dtype is not dtype:  # PyTorch casts first, which may give other strides.
        input = input.to(dtype)
    x = rounded(input.operand())
    return result_of(with_gradient(limited(x, low, high), rule, x), [input]).saving(input)


def _clamp_to_tensors(input: Traced, low: Traced | None, high: Traced | None) -> Traced:
    def unpack(bounds: tuple[Node, ...]) -> tuple[Node | None, Node | None]:
        return None if low is None else bounds[0], None if high is None else bounds[-1]

    def whole_rule(grad: Node, _: Node, x: Node, *bounds: Node) -> list[Node]:
        """All of a gradient goes to one operand, and to x at a tie."""
        a, b = unpack(bounds)
        wins = [(x < a) & (a < b), (x > b) | (b < a)] if a and b else [x < a if a else x > b]
        return [where(mask, grad, 0) for mask in (_is_inside(x, a, b, with_ties=True), *wins)]

    def shared_rule(grad: Node, _: Node, x: Node, a: Node, b: Node) -> list[Node]:
        """x and a bound share the gradient at a tie."""
        at_low, at_high, is_open = x.equals(a), x.equals(b), a < b
        share = where((at_low | at_high) & is_open, grad * 0.5, grad)
        return [
            where((x < a) | (x > b), 0, share),
            where((a <= b) & ((x < a) | (at_low & is_open)), share, 0),
            where((x > b) | (b < a) | (at_high & is_open), share, 0),
        ]

    def formula(x: Node, *bounds: Node) -> Node:
        a, b = unpack(bounds)
        value = primitive(Math.MAXIMUM, x, a) if a else x
        value = primitive(Math.MINIMUM, value, b) if b else value
        if _torch_rule("tensor_clamp_needs_one_bit"):
            return with_gradient(value, whole_rule, x, *bounds)
        return with_gradient(value, shared_rule, x, *bounds) if a and b else value

    bounds = [bound for bound in (low, high) if bound is not None]
    tensors(*bounds)
    require(common_dtype(input, *bounds) is not torch.bool, "the operands are bools")
    return elementwise(Kind.CHOICE, formula, input, *bounds, saves=Saves.OPERANDS)


@op("clamp", "clip")
def clamp(input: Traced, min: Any = None, max: Any = None) -> Traced:
    tensors(input)
    require(min is not None or max is not None, "there is no bound")
    has_tensor = isinstance(min, Traced) or isinstance(max, Traced)
    return (_clamp_to_tensors if has_tensor else _clamp_to_numbers)(input, min, max)


@op("clamp_min")
def clamp_min(input: Traced, min: Any) -> Traced:
    return clamp(input, min, None)


@op("clamp_max")
def clamp_max(input: Traced, max: Any) -> Traced:
    return clamp(input, None, max)


def check_fits(number: Any, dtype: torch.dtype) -> None:
    """PyTorch does not fill with a finite number that would overflow."""
    if is_number(number) and dtype.is_floating_point:
        require(not torch.finfo(dtype).max < abs(number) < math.inf, "a number is out of range")


@op("where", in_place=False)
def choose(condition: Traced, input: Any, other: Any) -> Traced:
    require(condition.dtype is torch.bool, "the condition is not bool")
    dtype, shape = common_dtype(input, other), common_shape(condition, input, other)
    check_fits(input, dtype)
    check_fits(other, dtype)
    # PyTorch casts first, which gives an operand other strides.
    choices = [
        x.to(dtype) if isinstance(x, Traced) and x.dtype is not dtype else x for x in (input, other)
    ]
    chosen = where(
        spread(condition, torch.bool, shape), *(spread(x, dtype, shape) for x in choices)
    )
    return result_of(chosen, [condition, *choices]).saving(condition)


define_method("where", lambda input, condition, other: choose(condition, input, other))


@op("masked_fill")
def masked_fill(input: Traced, mask: Traced, value: Any) -> Traced:
    require(mask.dtype is torch.bool, "the mask is not bool")
    require(is_number(value) or value.ndim == 0, "the value has dimensions")
    check_fits(value, input.dtype)
    shape = common_shape(input, mask)
    choices = (spread(x, input.dtype, shape) for x in (value, input))
    filled = where(spread(mask, torch.bool, shape), *choices)
    return Traced.new(filled, strides.dense(shape), input, mask).saving(mask)


@op("nan_to_num")
def nan_to_num(
    input: Traced,
    nan: Number | None = 0.0,
    posinf: Number | None = None,
    neginf: Number | None = None,
) -> Traced:
    def formula(x: Node) -> Node:
        if not x.dtype.is_floating_point:
            return x
        largest = torch.finfo(x.dtype).max
        value = tested(x)
        for is_special, given, default in (
            (_is_nan(x), nan, 0.0),
            (x.equals(math.inf), posinf, largest),
            (x.equals(-math.inf), neginf, -largest),
        ):
            value = where(
                is_special, default if given is None else dtypes.rounded(given, x.dtype), value
            )
        return with_gradient(
            value, lambda grad, _, x: [grad * graph.cast(_is_finite(x), grad.dtype)], x
        )

    return laid_out_like(elementwise(Kind.CHOICE, formula, input, saves=Saves.OPERANDS), input)
