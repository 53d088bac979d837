"""Does a kernel's integer arithmetic in 32 bits, if that gives the same results.

The graph does all of it in int64, which would take the slower kernels with 64-bit registers. Best
is float32, which holds integers of up to 24 bits. The pointwise kernels also have steps for int32.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import TypeAlias

import torch

from fastops._fuse.codegen.kernel_ir import Value
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.prims import Compare
from fastops._fuse.ir.symbols import Number, apply
from fastops._fuse.ir.toposort import in_order

_LIMITS = {torch.int32: 2**31 - 1, torch.float32: 2**24}

_COMPARISONS = {compare.opcode for compare in Compare}
_WITH_CONSTANT = {compare.with_constant for compare in Compare}
_CLAMPS = (Opcode.CLAMP, Opcode.CLAMP_KEEPING_ZEROS)
_BITWISE = (Opcode.AND, Opcode.OR, Opcode.XOR)
_DIVISIONS = (Opcode.FLOOR_DIVIDE, Opcode.REMAINDER, Opcode.SHIFT_RIGHT)


class _Inexact(Enum):
    """What 32 bits hold of a value that may need more."""

    WRAPPED = auto()  # Its low bits, which is enough for arithmetic and for a narrow store.
    SATURATED = auto()  # The nearest that fits, which is enough to compare it with a smaller value.


# One of those, or a number, which says that the value is exact, and bounds its magnitude.
_Held: TypeAlias = Number


class _Needs64Bits(Exception):
    pass


def _require(condition: bool) -> None:
    if not condition:
        raise _Needs64Bits


def _is_exact(held: _Held) -> bool:
    return not isinstance(held, _Inexact)


def _one_of(*choices: _Held) -> _Held:
    kinds = {x for x in choices if isinstance(x, _Inexact)}
    _require(len(kinds) < 2)
    return kinds.pop() if kinds else apply(max, 0, *choices)


class _Narrowing:
    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._max = dtype, _LIMITS[dtype]
        self._held: dict[Value, _Held] = {}  # Of the integers, in registers and in slots.

    def _is_small(self, held: _Held) -> bool:
        return _is_exact(held) and held < self._max

    def _wrapped(self) -> _Held:
        _require(self._dtype is torch.int32)
        return _Inexact.WRAPPED

    def _constant(self, number: Number) -> _Held:
        return abs(number) if abs(number) < self._max else self._wrapped()

    def _saturated(self, number: Number) -> Number:
        return apply(max, -self._max - 1, apply(min, number, self._max))

    def _arithmetic(self, v: Value, args: list[_Held]) -> _Held:
        x, y, a, b = args[0], args[-1], abs(v.a), abs(v.b)
        bounds = {
            Opcode.AFFINE: lambda: x * a + b,
            Opcode.SCALE_ADD: lambda: x * a + y,
            Opcode.MULTIPLY: lambda: x * y + b,
            Opcode.MULTIPLY_ADD: lambda: args[1] * y + x,
            Opcode.TIMES_ROW: lambda: x * y * a + b,
            Opcode.PLUS_ROW: lambda: y * a + x,
        }
        _require(v.op in bounds or (v.op in _BITWISE and self._dtype is torch.int32))
        _require(not any(held is _Inexact.SATURATED for held in args))
        if not all(map(_is_exact, args)):
            return _Inexact.WRAPPED
        if v.op in _BITWISE:
            return apply(min, 2 * apply(max, x, y), self._max + 1)
        return self._constant(bounds[v.op]())

    def _of_slot(self, slot: Value) -> _Held:
        if slot in self._held:
            return self._held[slot]
        if slot.access and not slot.access.buffer.has_memory:
            bound = slot.access.buffer.shape[0]
        elif slot.dtype is torch.bool:
            bound = 1
        else:  # A float32 is loaded as an integer only if it holds one of up to 16 bits.
            dtype = torch.int16 if slot.dtype is torch.float32 else slot.dtype
            bound = 2 ** (8 * dtype.itemsize - dtype.is_signed)
        return bound if bound <= self._max + (self._dtype is torch.int32) else _Inexact.SATURATED

    def _store(self, slot: Value, held: _Held) -> None:
        if slot.dtype is torch.bool:
            _require(held is not _Inexact.WRAPPED)
        elif slot.dtype is torch.int64:
            _require(_is_exact(held))
            self._held[slot] = held
        else:
            _require(held is not _Inexact.SATURATED)
            if self._is_small(held) and slot.dtype is torch.int32:
                self._held[slot] = held

    def _of_step(self, v: Value, args: list[_Held]) -> _Held:
        is_ordered = not any(x is _Inexact.WRAPPED for x in args)
        match v.op:
            case Opcode.LOAD | Opcode.FILL_FROM_ROW:
                return args[0]
            case Opcode.FILL:
                return self._constant(v.a)
            case Opcode.SELECT:
                return _one_of(*args[1:])
            case Opcode.SELECT_CONSTANT | Opcode.SELECT_CONSTANT_SWAPPED:
                return _one_of(args[1], self._constant(v.a))
            case Opcode.MAXIMUM | Opcode.MINIMUM:
                _require(is_ordered)
                return _one_of(*args)
            case op if op in _CLAMPS:
                _require(is_ordered and v.a < self._max and v.b > -self._max)
                return _one_of(args[0], apply(max, v.a, 0), apply(max, -v.b, 0))
            case op if op in _COMPARISONS or op in _WITH_CONSTANT:
                sides = args if op in _COMPARISONS else [args[0], self._constant(v.a)]
                _require(not any(x is _Inexact.WRAPPED for x in sides))
                _require(all(map(_is_exact, sides)) or any(map(self._is_small, sides)))
                return 1
            case op if op in _DIVISIONS or op is Opcode.SHIFT_LEFT:
                _require(self._dtype is torch.int32 and all(map(_is_exact, args)))
                if op is Opcode.SHIFT_LEFT:
                    return _Inexact.WRAPPED
                bound = args[1] if op is Opcode.REMAINDER else args[0]
                # The least integer over -1 does not fit.
                return self._constant(bound) if op is Opcode.FLOOR_DIVIDE else bound
            case _:
                return self._arithmetic(v, args)

    def rewrite(self, v: Value) -> Value:
        """`v`'s arguments have been rewritten."""
        args = [self._of_slot(x) if x.is_slot else self._held.get(x) for x in v.args]
        if v.op is Opcode.STORE and args[0] is not None:
            self._store(v, args[0])
        elif v.op in (Opcode.ROW_PICK, Opcode.ADD_AT_COLUMN):
            _require(args[-1] is not _Inexact.WRAPPED)
        elif v.dtype is torch.int64 and v.op not in (Opcode.INPUT, Opcode.STORE):
            held = self._of_step(v, args)
            v = replace(v, dtype=self._dtype)
            if v.op in _CLAMPS:
                v.a, v.b = self._saturated(v.a), self._saturated(v.b)
            elif v.op is Opcode.MULTIPLY_ADD:  # Its slot has the step's own type.
                addend = Value(Opcode.LOAD, v.dtype, v.args[:1], is_per_row=v.args[0].is_per_row)
                slot = Value(Opcode.STORE, v.dtype, (addend,), is_per_row=addend.is_per_row)
                v.args = slot, *v.args[1:]
            self._held[v] = held
        return v


def narrowed(slots: list[Value], dtype: torch.dtype) -> list[Value]:
    """Rewrites `slots` and all that they are computed from, or nothing."""
    values = in_order(slots, lambda value: value.args)
    types = {x.dtype for x in values if not x.is_slot}
    if torch.int64 not in types or torch.float64 in types:
        return slots
    narrowing, new = _Narrowing(dtype), dict[Value, Value]()
    try:
        for old in values:
            new[old] = narrowing.rewrite(replace(old, args=tuple(new[x] for x in old.args)))
    except _Needs64Bits:
        return slots
    return [new[slot] for slot in slots]
