"""Peephole optimisation: merges pairs of steps, since dispatch costs more than arithmetic does."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from fastops._fuse.codegen.kernel_ir import NEGATIVE_ZERO, FastMath, Value, is_negative_zero
from fastops._fuse.ir import dtypes
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import Number, Symbol, is_literal
from fastops._fuse.ir.toposort import in_order

_ROUNDINGS = {torch.bfloat16: Opcode.ROUND_TO_BFLOAT16, torch.float16: Opcode.ROUND_TO_HALF}
# The largest number that each rounds to zero: half of the least subnormal one.
_UNDERFLOWS = {Opcode.ROUND_TO_BFLOAT16: 2.0**-134, Opcode.ROUND_TO_HALF: 2.0**-25}
_CLAMPS = (Opcode.CLAMP, Opcode.CLAMP_KEEPING_ZEROS)


def _scales_exactly(number: Number) -> bool:
    return not isinstance(number, Symbol) and abs(math.frexp(number)[0]) in (0, 0.5)


def _affine(v: Value, x: Value) -> Value:
    """Merges the AFFINE `v` into its argument `x`. That changes last bits, so needs fast math."""
    is_product = x.is_pure(Opcode.MULTIPLY, Opcode.SQUARE)
    if is_product and is_literal(v.a, 1):
        return replace(x, b=v.b)
    may_merge = x.op is Opcode.AFFINE or v.fast_math is FastMath.REASSOCIATE
    if not (may_merge and is_negative_zero(v.b)):
        return v
    if is_product and x.op is Opcode.MULTIPLY:
        return replace(x, op=Opcode.AFFINE_MULTIPLY, a=v.a, b=NEGATIVE_ZERO)
    # Where `x * a + b` is zero, it must stay so.
    keeps_zero = _scales_exactly(v.a) or (_scales_exactly(x.a) and _scales_exactly(x.b))
    if x.op in (Opcode.AFFINE, Opcode.AFFINE_MULTIPLY) and keeps_zero:
        return replace(x, a=x.a * v.a, b=x.b if is_negative_zero(x.b) else x.b * v.a)
    return v


def _affine_multiply(v: Value, x: Value, y: Value, shared: set[Value]) -> Value:
    if y.op is Opcode.AFFINE and y not in shared:
        x, y = (y, x) if is_negative_zero(x.b) else (x, y)
        if v.fast_math and is_negative_zero(y.b) and _scales_exactly(y.a) and 0 < abs(y.a) <= 1:
            x, y = _affine(replace(y, args=(x,)), x), y.args[0]
    return replace(v, op=Opcode.AFFINE_MULTIPLY, args=(x.args[0], y), a=x.a, b=x.b)


def _cast(v: Value, shared: set[Value]) -> Value:
    """Merges a store and a load into a rounding, or a clamp and a store into a saturating one."""
    (x,) = v.args
    if x in shared or not x.args or x.args[0].dtype is not torch.float32:
        return v
    if v.op is Opcode.LOAD and x.dtype in _ROUNDINGS and v.dtype is torch.float32:
        return replace(v, op=_ROUNDINGS[x.dtype], args=x.args)
    if v.op is Opcode.STORE and v.dtype in dtypes.FLOAT8S and x.op in _CLAMPS:
        largest = torch.finfo(v.dtype).max
        if x.a == -largest and x.b == largest:
            return replace(v, op=Opcode.STORE_SATURATED, args=x.args)
    return v


def _sign_of_exact_product(x: Value) -> int:
    """1 for a product of two 16-bit slots, which is exact in float32; -1 for its negation; or 0."""
    if not (x.fast_math and x.is_pure(Opcode.MULTIPLY, Opcode.AFFINE_MULTIPLY)):
        return 0
    if not all(arg.op is Opcode.LOAD and arg.args[0].dtype in dtypes.HALVES for arg in x.args):
        return 0
    return 1 if x.op is Opcode.MULTIPLY else -is_literal(x.a, -1)


def _add_product(v: Value, shared: set[Value]) -> Value | None:
    scaled, other = v.args
    sign = is_literal(v.a, 1) - is_literal(v.a, -1)
    orders = [(other, scaled)] * (sign == 1) + [(scaled, other)]
    for product, addend in orders:
        if product not in shared and (whole_sign := sign * _sign_of_exact_product(product)):
            first, second = product.args
            op = Opcode.ADD_PRODUCT if whole_sign == 1 else Opcode.SUBTRACT_PRODUCT
            return replace(v, op=op, args=(second.args[0], addend, first))
    return None


def _silu(v: Value, uses: Counter[Value]) -> Value | None:
    """For `x * s` and `s * ((1 - s) * x + 1)`, where `s` is x's sigmoid and has no other use."""
    for gate, other in (v.args, v.args[::-1]) if v.is_pure(Opcode.MULTIPLY) else ():
        if gate.op is not Opcode.FAST_SIGMOID:
            continue
        if other is gate.args[0] and uses[gate] == 1:
            return replace(gate, op=Opcode.FAST_SILU)
        if other.op is Opcode.MULTIPLY and other.args[1] is gate.args[0]:
            rest = other.args[0]
            is_rest = rest.op is Opcode.AFFINE and rest.args[0] is gate and is_literal(rest.a, -1)
            are_ones = all(is_literal(number, 1) for number in (gate.a, rest.b, other.b))
            if is_rest and are_ones and (uses[gate], uses[rest], uses[other]) == (2, 1, 1):
                return replace(gate, op=Opcode.FAST_SILU_SLOPE)
    return None


def _without_rounding(v: Value) -> Value:
    """ReLU's gradient asks only whether a value rounds to more than zero."""
    grad, tested = v.args
    has_no_limit = not isinstance(v.b, Symbol) and math.isnan(v.b)
    if tested.op in _UNDERFLOWS and is_literal(v.a, 0) and has_no_limit:
        return replace(v, args=(grad, tested.args[0]), a=_UNDERFLOWS[tested.op])
    return v


def _merged(v: Value, shared: set[Value]) -> Value:
    """`shared` values have other users, so merging them would save nothing."""
    if v.op is Opcode.MULTIPLY and v.args[0] is v.args[1]:
        return replace(v, op=Opcode.SQUARE, args=v.args[:1])
    is_float_sum = v.op is Opcode.SCALE_ADD and v.dtype is torch.float32
    if is_float_sum and (merged := _add_product(v, shared)):
        return merged
    if v.op is Opcode.ZERO_OUTSIDE and v.args[1] not in shared:
        return _without_rounding(v)
    for place, x in enumerate(v.args):
        if x in shared:
            continue
        if v.op is Opcode.AFFINE and v.fast_math and x.fast_math:
            return _affine(v, x)
        if x.op is not Opcode.AFFINE:
            continue
        if v.is_pure(Opcode.MULTIPLY) and v.dtype.is_floating_point:
            return _affine_multiply(v, x, v.args[1 - place], shared)
        negates = x.scales_by(-1)
        if v.op is Opcode.SCALE_ADD and negates and (place == 0 or is_literal(v.a, 1)):
            return replace(v, args=(x.args[0], v.args[1 - place]), a=-v.a)
    return v


def peephole(slots: Sequence[Value]) -> list[Value]:
    """Rewrites `slots`, and all that they are computed from, in fewer steps."""
    values = in_order(slots, lambda value: value.args)
    uses = Counter([*slots, *(arg for value in values for arg in value.args)])
    shared: set[Value] = set()
    new: dict[Value, Value] = {}
    for old in values:
        value = _silu(old, uses) or old
        value = replace(value, args=tuple(new[arg] for arg in value.args))
        # A load that has several users is best left with a slot to come from.
        is_cast = old.op is Opcode.STORE or (old.op is Opcode.LOAD and uses[old] == 1)
        new[old] = _cast(value, shared) if is_cast else _merged(value, shared)
        if uses[old] > 1:
            shared.add(new[old])
    return [new[slot] for slot in slots]
