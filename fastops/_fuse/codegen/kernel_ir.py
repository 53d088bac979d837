"""What a kernel computes for one element: a graph of the evaluator's ops, with no views left.

An "input", a "store" or a gathering is a slot. Every other value lives in a register, and a "load"
reads a slot.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.graph import COMPARISONS, Node
from fastops._fuse.ir.symbols import Number, apply, holds, is_literal, key_of

NEGATIVE_ZERO = -0.0  # The number that changes no other when added to it.
MIRRORED = dict(
    zip(
        COMPARISONS,
        ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"),
        strict=True,
    )
)

_FOLDS = {"sum": "sum", "amax": "maximum", "amin": "minimum"}


class FastMath(IntEnum):
    """How far a value may depart from its formula."""

    NONE = 0
    APPROXIMATE = 1  # For an op of 16 bits.
    REASSOCIATE = 2  # For its gradient. This also moves the point of overflow a little.


def _fast_math_of(node: Node) -> FastMath:
    return FastMath(node.is_fast_math * (1 + node.is_gradient))


@dataclass(eq=False, slots=True)
class Value:
    op: str
    dtype: torch.dtype  # A register's type, or a slot's dtype.
    args: tuple["Value", ...] = ()
    a: Number = 0
    b: Number = 0
    fast_math: FastMath = FastMath.NONE
    access: Any = None  # Where an input comes from.
    is_per_row: bool = False

    @property
    def is_slot(self) -> bool:
        return self.op in ("input", "store", "store_saturated") or self.is_accumulator

    @property
    def is_accumulator(self) -> bool:
        return self.op.startswith("gather_")

    @property
    def is_scaling(self) -> bool:
        """Whether it only multiplies its argument by `a`."""
        return self.op == "affine" and is_negative_zero(self.b)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"


class Values:
    """Makes values, and gives the same one for the same work."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}

    def _make(
        self,
        op: str,
        dtype: torch.dtype,
        *args: Value,
        a: Number = 0,
        b: Number = 0,
        fast_math: FastMath = FastMath.NONE,
    ) -> Value:
        key = (op, dtype, args, key_of(a), key_of(b), fast_math)
        if key not in self._known:
            self._known[key] = Value(op, dtype, args, a, b, fast_math)
        return self._known[key]

    def constant(self, number: Number, dtype: torch.dtype) -> Value:
        return self._make("constant", dtypes.register_type(dtype), a=number)

    def load(self, slot: Value, dtype: torch.dtype | None = None) -> Value:
        return self._make("load", dtypes.register_type(dtype or slot.dtype), slot)

    def store(self, value: Value, dtype: torch.dtype, *, afresh: bool = False) -> Value:
        """A slot with `value` cast to `dtype`."""
        if not afresh and _is_verbatim(value) and value.args[0].dtype is dtype:
            return value.args[0]
        return self._make("store", dtype, value)

    def accumulator(self, reduction: str, term: Value) -> Value:
        """A slot for a total. Its end overwrites that, so no two share one."""
        return Value(f"gather_{_FOLDS[reduction]}", term.dtype, (term,))

    def reduce_row(self, reduction: str, term: Value, scale: Number = 1) -> Value:
        return self._make(f"row_{_FOLDS[reduction]}", term.dtype, term, a=scale, b=NEGATIVE_ZERO)

    def _reduce(self, node: Node, args: list[Value]) -> Value:
        count, scale = graph.term_count(node), node.detail[0] if node.op == "sum" else 1
        if count == 0:
            return self.constant(0 * scale, node.dtype)  # The mean's scale is infinite.
        if count != 1:
            return self.reduce_row(node.op, args[0], scale)
        # A sum starts from +0.
        return self._affine(args[0], scale, 0, FastMath.NONE) if node.op == "sum" else args[0]

    def _cast(self, x: Value, old: torch.dtype, new: torch.dtype) -> Value:
        register = dtypes.register_type(new)
        if x.is_constant and is_literal(x.a, 0):
            return self.constant(x.a if new.is_floating_point else 0, new)
        if _is_verbatim(x) and (
            dtypes.holds_all(new, x.args[0].dtype) or new in (torch.float32, torch.float64)
        ):
            return self.load(x.args[0], new)
        if dtypes.holds_all(new, old) or (x.dtype is torch.int64 and new.is_floating_point):
            x = x if x.dtype is register else self.load(self.store(x, x.dtype), new)
            if dtypes.holds_all(new, old) or new is register:
                return x
        return self.load(self.store(x, new))

    def _affine(self, x: Value, a: Number, b: Number, fast_math: FastMath) -> Value:
        x, scale = _without_scale(x, fast_math)
        if is_literal(a * scale, 1) and is_negative_zero(b):
            return x
        return self._make("affine", x.dtype, x, a=a * scale, b=b, fast_math=fast_math)

    def _scale_add(self, x: Value, a: Number, y: Value, fast_math: FastMath) -> Value:
        (bare_x, x_scale), (bare_y, y_scale) = (_without_scale(v, fast_math) for v in (x, y))
        if bare_y is y:
            return self._make("scale_add", x.dtype, bare_x, y, a=a * x_scale)
        if bare_x is x and is_literal(a, 1):
            return self._make("scale_add", x.dtype, bare_y, x, a=y_scale)
        # If only one of two equal products were rounded, their difference would not be 0.
        if fast_math < FastMath.REASSOCIATE:
            return self._make("scale_add", x.dtype, x, y, a=a)
        total = self._make("scale_add", x.dtype, bare_x, bare_y, a=a * x_scale / y_scale)
        return self._affine(total, y_scale, NEGATIVE_ZERO, fast_math)

    def _multiply(self, x: Value, y: Value, b: Number, fast_math: FastMath) -> Value:
        if fast_math < FastMath.REASSOCIATE or not is_negative_zero(b):
            return self._make("multiply", x.dtype, x, y, b=b, fast_math=fast_math)
        (x, x_scale), (y, y_scale) = _without_scale(x, fast_math), _without_scale(y, fast_math)
        product = self._make("multiply", x.dtype, x, y, b=b, fast_math=fast_math)
        return self._affine(product, x_scale * y_scale, NEGATIVE_ZERO, fast_math)

    def _fma(self, x: Value, y: Value, z: Value, fast_math: FastMath) -> Value:
        x, y = (y, x) if x.is_constant and not y.is_constant else (x, y)
        if x.is_constant and (is_literal(y.a, 1) or is_literal(y.a, -1)):
            # As a float, since a zero that is subtracted must become -0.0.
            term = x.a if x.dtype is torch.int64 else x.a * 1.0
            return self._affine(z, 1, term * y.a, fast_math)
        if y.is_constant and z.is_constant:
            return self._affine(x, y.a, z.a, fast_math)
        if y.is_constant:
            return self._scale_add(x, y.a, z, fast_math)
        if z.is_constant:
            return self._multiply(x, y, z.a, fast_math)
        return self._make("multiply_add", x.dtype, self.store(z, z.dtype), x, y)

    def _compare(self, op: str, x: Value, y: Value) -> Value:
        if x.is_constant:
            op, x, y = MIRRORED[op], y, x
        if not y.is_constant:
            result = self._make(op, x.dtype, x, y)
        else:
            # Rounding an integer to a float does not carry it past a small one.
            if x.dtype is torch.int64 and _is_verbatim(x) and abs(y.a) < 2**24:
                x = self.load(x.args[0], torch.float32)
            result = self._make(f"{op}_constant", x.dtype, x, a=y.a)
        return result if x.dtype is torch.float32 else self.load(self.store(result, torch.bool))

    def _where(self, condition: Value, x: Value, y: Value) -> Value:
        if x.dtype is torch.float32:
            if _is_zero(y) and (range_ := _range_of(condition)):
                return self._make(
                    "keep_within", x.dtype, x, range_.value, a=range_.low, b=range_.high
                )
            if _is_zero(x) and _halves_at_tie(y, condition):
                own, rival = condition.args
                slot = self.store(rival, rival.dtype)
                return self._make(f"share_unless_{condition.op}", x.dtype, slot, y.args[2], own)
        slot = self.store(condition, torch.bool)
        if y.is_constant:
            return self._make("keep_if", x.dtype, slot, x, a=y.a)
        if x.is_constant:
            return self._make("keep_unless", y.dtype, slot, y, a=x.a)
        return self._make("keep_if_else_y", x.dtype, slot, x, y)

    def _minimum(self, x: Value, y: Value) -> Value:
        """Of two bools, this is their `and`."""
        above, below = _range_of(x), _range_of(y)
        if above and below and above.value is below.value:
            for low, high in ((above, below), (below, above)):
                if is_literal(low.high, math.inf) and is_literal(high.low, -math.inf):
                    return self._make("within", x.dtype, low.value, a=low.low, b=high.high)
        return self._make("minimum", x.dtype, x, y)

    def _function(self, op: str, x: Value, fast_math: FastMath) -> Value:
        if fast_math and op in ("exp", "tanh", "sigmoid"):
            x, scale = _without_scale(x, fast_math)
            return self._make(f"fast_{op}", x.dtype, x, a=scale)
        if op != "sigmoid":
            return self._make(op, x.dtype, x)
        power = self._make("exp", x.dtype, self._affine(x, -1, NEGATIVE_ZERO, FastMath.NONE))
        return self._make("reciprocal", x.dtype, self._affine(power, 1, 1, FastMath.NONE))

    def _compute(self, node: Node, args: list[Value]) -> Value:
        op = node.op
        if op == "constant":
            return self.constant(node.detail[0], node.dtype)
        if op in graph.REDUCTIONS:
            return self._reduce(node, args)
        x = args[0]
        match op:
            case (
                "narrow" | "detach" | "custom" | "graft" | "rearrange" | "slice" | "reshape" | "cat"
            ):
                return x
            case "cast":
                return self._cast(x, node.args[0].dtype, node.dtype)
            case "fma":
                return self._fma(x, args[1], args[2], _fast_math_of(node))
            case "accumulate":
                # A slice's gradient is zero elsewhere.
                terms = [term for term in args if not (term.is_constant and is_literal(term.a, 0))]
                if len(terms) < 2:
                    return terms[0] if terms else x
                return self._fma(x, self.constant(1, x.dtype), args[1], _fast_math_of(node))
            case "where":
                return self._where(*args)
            case "minimum":
                return self._minimum(*args)
            case "clamp" | "clamp_keeping_zeros":
                return self._make(op, x.dtype, x, a=node.detail[0], b=node.detail[1])
            case _ if op in COMPARISONS:
                return self._compare(op, *args)
            case _ if len(args) == 1:
                return self._function(op, x, _fast_math_of(node))
        return self._make(op, x.dtype, *args)

    def of(self, node: Node, args: list[Value]) -> Value:
        value = self._compute(node, args)
        if node.rounds and node.op == "narrow" and not _needs_no_rounding(value, node.dtype):
            return self._cast(value, torch.float32, node.dtype)
        return value


def _is_verbatim(value: Value) -> bool:
    """Whether `value` is what a slot holds, with nothing lost."""
    return value.op == "load" and dtypes.holds_all(value.dtype, value.args[0].dtype)


def _needs_no_rounding(value: Value, dtype: torch.dtype) -> bool:
    while value.op in ("abs", "row_maximum", "row_minimum"):
        value = value.args[0]
    return _is_verbatim(value) and dtypes.holds_all(dtype, value.args[0].dtype)


def _is_zero(value: Value) -> bool:
    return value.is_constant and is_literal(value.a, 0) and not is_negative_zero(value.a)


class _Range(NamedTuple):
    """The condition `low <= value <= high`, in float32."""

    value: Value
    low: Number
    high: Number


def _range_of(condition: Value) -> _Range | None:
    bound = condition.a
    match condition.op:
        case "within":
            low, high = bound, condition.b
        case "less_equal_constant":
            low, high = -math.inf, bound
        case "greater_equal_constant":
            low, high = bound, math.inf
        case "less_constant":
            low, high = -math.inf, apply(dtypes.float32_below, bound)
        case "greater_constant":
            low, high = -apply(dtypes.float32_below, -bound), math.inf
        case _:
            return None
    return _Range(condition.args[0], low, high)


def _halves_at_tie(value: Value, comparison: Value) -> bool:
    """Whether it is `where(a == b, x / 2, x)`, for a comparison `a < b` or `a > b`."""
    if value.op != "keep_if_else_y" or comparison.op not in ("less", "greater"):
        return False
    slot, half, whole = value.args
    is_tie = slot.op == "store" and slot.args[0].op == "equal"
    is_half = half.is_scaling and is_literal(half.a, 0.5) and half.args[0] is whole
    return is_tie and is_half and {*slot.args[0].args} == {*comparison.args}


def is_negative_zero(number: Number) -> bool:
    return key_of(number) == key_of(NEGATIVE_ZERO)


def _is_within(scale: float, limit: float) -> bool:
    return 1 / limit <= abs(scale) <= limit


def _without_scale(value: Value, fast_math: FastMath) -> tuple[Value, Number]:
    """Splits off a factor that is a number, for a later step that can apply it for free."""
    # Two factors must have a finite product. One that is put off must not cause an overflow.
    limit = 2**12 if fast_math is FastMath.REASSOCIATE else 2**60
    if value.is_scaling and fast_math and value.fast_math and holds(_is_within, value.a, limit):
        return value.args[0], value.a
    return value, 1
