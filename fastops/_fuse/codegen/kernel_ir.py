"""The kernel IR: what a kernel computes for one element, as a graph of opcodes with no views left.

An input, a store and an accumulator each live in a slot of shared memory. Every other value lives
in a register. `Values` selects the instructions, and folds constants into them as it goes.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch

from fastops._fuse.ir import dtypes, graph, prims
from fastops._fuse.ir.access import Access
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.prims import Compare, Math, Op, Reduce, ReduceOp
from fastops._fuse.ir.symbols import Number, apply, holds, is_literal, key_of

NEGATIVE_ZERO = -0.0  # Adding it changes no number, whereas +0.0 turns -0.0 into +0.0.

_APPROXIMATIONS = {
    Math.EXP: Opcode.FAST_EXP,
    Math.TANH: Opcode.FAST_TANH,
    Math.SIGMOID: Opcode.FAST_SIGMOID,
}
_ACCUMULATIONS = {
    *(op.across_rows for op in ReduceOp),
    Opcode.PARTIAL_SUM,
    Opcode.PARTIAL_MAXIMUM,
    Opcode.PARTIAL_MINIMUM,
    Opcode.PARTIAL_SOFTMAX,
    Opcode.PARTIAL_PICK,
    Opcode.CHANNEL_SUM,
    Opcode.CHANNEL_DOT,
    Opcode.CHANNEL_MOMENTS,
}
_IN_SLOTS = {Opcode.INPUT, Opcode.STORE, Opcode.STORE_SATURATED, *_ACCUMULATIONS}

_AT_EITHER_END = [Opcode.MAXIMUM, Opcode.LESS_EQUAL_CONSTANT, Opcode.GREATER_EQUAL_CONSTANT]


class FastMath(IntEnum):
    """How far a value may depart from its formula."""

    NONE = 0
    APPROXIMATE = 1  # The last bits may differ. For an op of 16 bits.
    REASSOCIATE = 2  # For its gradient. This also moves the point of overflow a little.


def _fast_math_of(node: Node) -> FastMath:
    return FastMath(node.is_fast_math * (1 + node.is_gradient))


@dataclass(eq=False, slots=True)
class Value:
    op: Opcode
    dtype: torch.dtype  # A register's type, or a slot's dtype.
    args: tuple["Value", ...] = ()
    a: Number = 0
    b: Number = 0
    fast_math: FastMath = FastMath.NONE
    access: Access | None = None  # Of an input.
    is_per_row: bool = False
    fixed_slot: int | None = None  # For what outlasts one part of a program.

    @property
    def source(self) -> Access:
        assert self.access
        return self.access

    @property
    def is_slot(self) -> bool:
        return self.op in _IN_SLOTS

    @property
    def is_accumulator(self) -> bool:
        return self.op in _ACCUMULATIONS

    def is_pure(self, *ops: Opcode) -> bool:
        """Whether it is one of `ops`, with no `b` added."""
        return self.op in ops and is_negative_zero(self.b)

    def scales_by(self, factor: float) -> bool:
        return self.is_pure(Opcode.AFFINE) and is_literal(self.a, factor)

    @property
    def is_constant(self) -> bool:
        return self.op is Opcode.FILL


class Values:
    """Makes values, and eliminates common subexpressions."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}

    def _make(
        self,
        op: Opcode,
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
        return self._make(Opcode.FILL, dtypes.register_type(dtype), a=number)

    def load(self, slot: Value, dtype: torch.dtype | None = None) -> Value:
        return self._make(Opcode.LOAD, dtypes.register_type(dtype or slot.dtype), slot)

    def store(self, value: Value, dtype: torch.dtype, *, afresh: bool = False) -> Value:
        """A slot with `value` cast to `dtype`."""
        if not afresh and _is_verbatim(value) and value.args[0].dtype is dtype:
            return value.args[0]
        return self._make(Opcode.STORE, dtype, value)

    def accumulator(self, reduction: ReduceOp, term: Value) -> Value:
        """The kernel's epilogue scales and casts it in place, so no two outputs share one."""
        return Value(reduction.across_rows, term.dtype, (term,))

    def reduce_row(self, reduction: ReduceOp, term: Value, scale: Number = 1) -> Value:
        return self._make(reduction.along_row, term.dtype, term, a=scale, b=NEGATIVE_ZERO)

    def _reduce(self, node: Node, args: list[Value]) -> Value:
        count, scale = graph.term_count(node), node.reduce.scale
        if count == 0:
            return self.constant(0 * scale, node.dtype)  # The mean's scale is infinite.
        if count != 1:
            return self.reduce_row(node.reduce.op, args[0], scale)
        # A sum starts from +0.
        is_sum = node.reduce.op is ReduceOp.SUM
        return self._affine(args[0], scale, 0, FastMath.NONE) if is_sum else args[0]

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
        return self._make(Opcode.AFFINE, x.dtype, x, a=a * scale, b=b, fast_math=fast_math)

    def _scale_add(self, x: Value, a: Number, y: Value, fast_math: FastMath) -> Value:
        (bare_x, x_scale), (bare_y, y_scale) = (_without_scale(v, fast_math) for v in (x, y))
        if bare_y is y:
            return self._make(Opcode.SCALE_ADD, x.dtype, bare_x, y, a=a * x_scale)
        if bare_x is x and is_literal(a, 1):
            return self._make(Opcode.SCALE_ADD, x.dtype, bare_y, x, a=y_scale)
        # If only one of two equal products were rounded, their difference would not be 0.
        if fast_math < FastMath.REASSOCIATE:
            return self._make(Opcode.SCALE_ADD, x.dtype, x, y, a=a)
        total = self._make(Opcode.SCALE_ADD, x.dtype, bare_x, bare_y, a=a * x_scale / y_scale)
        return self._affine(total, y_scale, NEGATIVE_ZERO, fast_math)

    def _multiply(self, x: Value, y: Value, b: Number, fast_math: FastMath) -> Value:
        if fast_math < FastMath.REASSOCIATE or not is_negative_zero(b):
            return self._make(Opcode.MULTIPLY, x.dtype, x, y, b=b, fast_math=fast_math)
        (x, x_scale), (y, y_scale) = _without_scale(x, fast_math), _without_scale(y, fast_math)
        product = self._make(Opcode.MULTIPLY, x.dtype, x, y, b=b, fast_math=fast_math)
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
        return self._make(Opcode.MULTIPLY_ADD, x.dtype, self.store(z, z.dtype), x, y)

    def _compare(self, op: Compare, x: Value, y: Value) -> Value:
        if x.is_constant:
            op, x, y = op.mirrored, y, x
        if not y.is_constant:
            result = self._make(op.opcode, x.dtype, x, y)
        else:
            if op is Compare.LESS_EQUAL and is_literal(y.a, 0) and _is_relu(x):
                x = x.args[0]
            # Rounding an integer to a float does not carry it past a small one.
            if x.dtype is torch.int64 and _is_verbatim(x) and abs(y.a) < 2**24:
                x = self.load(x.args[0], torch.float32)
            result = self._make(op.with_constant, x.dtype, x, a=y.a)
        return result if x.dtype is torch.float32 else self.load(self.store(result, torch.bool))

    def _where(self, condition: Value, x: Value, y: Value) -> Value:
        if x.dtype is torch.float32:
            if _is_zero(y) and (range_ := _range_of(condition)):
                return self._make(
                    Opcode.SELECT_WITHIN, x.dtype, x, range_.value, a=range_.low, b=range_.high
                )
            if _is_zero(x) and (gap := _gap_of(condition)):
                return self._make(Opcode.ZERO_OUTSIDE, x.dtype, y, gap.value, a=gap.low, b=gap.high)
            if _is_zero(x) and _halves_at_tie(y, condition):
                own, rival = condition.args
                slot = self.store(rival, rival.dtype)
                is_maximum = condition.op is Opcode.LESS
                opcode = Opcode.MAXIMUM_GRADIENT if is_maximum else Opcode.MINIMUM_GRADIENT
                return self._make(opcode, x.dtype, slot, y.args[2], own)
        slot = self.store(condition, torch.bool)
        if y.is_constant:
            return self._make(Opcode.SELECT_CONSTANT, x.dtype, slot, x, a=y.a)
        if x.is_constant:
            return self._make(Opcode.SELECT_CONSTANT_SWAPPED, y.dtype, slot, y, a=x.a)
        return self._make(Opcode.SELECT, x.dtype, slot, x, y)

    def _minimum(self, x: Value, y: Value) -> Value:
        """The minimum of two bools is their `and`, so two bounds on one value make one step."""
        above, below = _range_of(x), _range_of(y)
        if above and below and above.value is below.value:
            for low, high in ((above, below), (below, above)):
                if is_literal(low.high, math.inf) and is_literal(high.low, -math.inf):
                    return self._make(Opcode.WITHIN, x.dtype, low.value, a=low.low, b=high.high)
        return self._make(Opcode.MINIMUM, x.dtype, x, y)

    def _math(self, op: Math, args: list[Value], fast_math: FastMath) -> Value:
        x = args[0]
        if fast_math and op in _APPROXIMATIONS:
            x, scale = _without_scale(x, fast_math)
            return self._make(_APPROXIMATIONS[op], x.dtype, x, a=scale)
        if op is not Math.SIGMOID:
            return self._make(op.opcode, x.dtype, *args)
        power = self._make(Opcode.EXP, x.dtype, self._affine(x, -1, NEGATIVE_ZERO, FastMath.NONE))
        return self._make(Opcode.RECIPROCAL, x.dtype, self._affine(power, 1, 1, FastMath.NONE))

    def _compute(self, node: Node, args: list[Value]) -> Value:
        match node.op:
            case prims.Constant(number):
                return self.constant(number, node.dtype)
            case Reduce():
                return self._reduce(node, args)
            case prims.Rearrange() | prims.Slice() | prims.Reshape() | prims.Cat():
                return args[0]  # The scheduler has put the view into the argument's index.
            case (
                Op.INPUT | Op.IOTA | Op.DOWNCAST | Op.DETACH | Op.STRAIGHT_THROUGH | prims.Custom()
            ):
                return args[0]
            case Op.CAST:
                return self._cast(args[0], node.args[0].dtype, node.dtype)
            case Op.FMA:
                return self._fma(args[0], args[1], args[2], _fast_math_of(node))
            case Op.ADD_GRADIENTS:
                # A slice's gradient is a constant zero outside the slice.
                terms = [term for term in args if not (term.is_constant and is_literal(term.a, 0))]
                if len(terms) < 2:
                    return (terms or args)[0]
                return self._fma(
                    args[0], self.constant(1, node.dtype), args[1], _fast_math_of(node)
                )
            case Op.WHERE:
                return self._where(*args)
            case prims.Clamp(low, high, orders_zeros):
                opcode = Opcode.CLAMP if orders_zeros else Opcode.CLAMP_KEEPING_ZEROS
                return self._make(opcode, args[0].dtype, args[0], a=low, b=high)
            case Compare():
                return self._compare(node.op, *args)
            case Math.MINIMUM:
                return self._minimum(*args)
            case Math():
                return self._math(node.op, args, _fast_math_of(node))

    def of(self, node: Node, args: list[Value]) -> Value:
        """The value of `node`, given those of its arguments."""
        value = self._compute(node, args)
        if node.rounds and node.op is Op.DOWNCAST and not _needs_no_rounding(value, node.dtype):
            return self._cast(value, torch.float32, node.dtype)
        return value


def _is_verbatim(value: Value) -> bool:
    """Whether `value` is what a slot holds, with nothing lost."""
    return value.op is Opcode.LOAD and dtypes.holds_all(value.dtype, value.args[0].dtype)


def _needs_no_rounding(value: Value, dtype: torch.dtype) -> bool:
    while value.op in (Opcode.ABS, Opcode.ROW_MAXIMUM, Opcode.ROW_MINIMUM):
        value = value.args[0]
    return _is_verbatim(value) and dtypes.holds_all(dtype, value.args[0].dtype)


def _is_relu(value: Value) -> bool:
    is_clamp = value.op in (Opcode.CLAMP, Opcode.CLAMP_KEEPING_ZEROS)
    return is_clamp and is_literal(value.a, 0) and is_literal(value.b, math.inf)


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
        case Opcode.WITHIN:
            low, high = bound, condition.b
        case Opcode.LESS_EQUAL_CONSTANT:
            low, high = -math.inf, bound
        case Opcode.GREATER_EQUAL_CONSTANT:
            low, high = bound, math.inf
        case Opcode.LESS_CONSTANT:
            low, high = -math.inf, apply(dtypes.float32_below, bound)
        case Opcode.GREATER_CONSTANT:
            low, high = -apply(dtypes.float32_below, -bound), math.inf
        case _:
            return None
    return _Range(condition.args[0], low, high)


def _gap_of(condition: Value) -> _Range | None:
    """For `value <= low or value >= high`. Nothing compares with a bound of NaN."""
    if condition.op is Opcode.LESS_EQUAL_CONSTANT:
        return _Range(condition.args[0], condition.a, math.nan)
    if [x.op for x in (condition, *condition.args)] == _AT_EITHER_END:
        below, above = condition.args
        return _Range(below.args[0], below.a, above.a) if below.args == above.args else None
    return None


def _halves_at_tie(value: Value, comparison: Value) -> bool:
    """Whether it is `where(a == b, x / 2, x)`, for a comparison `a < b` or `a > b`."""
    if value.op is not Opcode.SELECT or comparison.op not in (Opcode.LESS, Opcode.GREATER):
        return False
    slot, half, whole = value.args
    is_tie = slot.op is Opcode.STORE and slot.args[0].op is Opcode.EQUAL
    is_half = half.scales_by(0.5) and half.args[0] is whole
    return is_tie and is_half and {*slot.args[0].args} == {*comparison.args}


def is_negative_zero(number: Number) -> bool:
    return key_of(number) == key_of(NEGATIVE_ZERO)


def _is_within(scale: float, limit: float) -> bool:
    return 1 / limit <= abs(scale) <= limit


def _without_scale(value: Value, fast_math: FastMath) -> tuple[Value, Number]:
    """Splits off a factor that is a number, for a later step that can apply it for free."""
    # Two factors must have a finite product. One that is put off must not cause an overflow.
    limit = 2**12 if fast_math is FastMath.REASSOCIATE else 2**60
    may_split = fast_math and value.fast_math and value.is_pure(Opcode.AFFINE)
    if may_split and holds(_is_within, value.a, limit):
        return value.args[0], value.a
    return value, 1
