"""Divides the work on a long row into loops over it, and the steps on its scalars in between.

A loop reads the row's inputs again, and computes again what it needs from them. So only scalars
pass from one part of the program to the next, in slots that are fixed for all parts.
csrc/kernels/fuse/isa/program.h numbers the parts.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from fastops._fuse.codegen.code import Code, Operand, TooLarge
from fastops._fuse.codegen.kernel_ir import NEGATIVE_ZERO, Value
from fastops._fuse.codegen.regalloc import allocate_registers
from fastops._fuse.ir import opcodes
from fastops._fuse.ir.access import Access
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import is_literal
from fastops._fuse.ir.toposort import in_order

_F32 = torch.float32

# A reduction's step in the loop, its step after that, and its identity.
_SUM = Opcode.PARTIAL_SUM, Opcode.COMBINE_SUM, 0.0
_MAXIMUM = Opcode.PARTIAL_MAXIMUM, Opcode.COMBINE_MAXIMUM, -math.inf
_REDUCTIONS = {
    Opcode.ROW_SUM: _SUM,
    Opcode.ROW_SUM_OF_SQUARES: _SUM,
    Opcode.ROW_DOT: _SUM,
    Opcode.ROW_MAXIMUM: _MAXIMUM,
    Opcode.ROW_MAGNITUDE: _MAXIMUM,
    Opcode.ROW_MINIMUM: (Opcode.PARTIAL_MINIMUM, Opcode.COMBINE_MINIMUM, math.inf),
    Opcode.ROW_PICK: (Opcode.PARTIAL_PICK, Opcode.COMBINE_MAXIMUM, -math.inf),
}


def _peak_of(total: Value) -> Value | None:
    """For `sum(exp(x - max(x)))`, that maximum. One loop can then find both."""
    power = total.args[0]
    is_exp = power.op is Opcode.EXP or (power.op is Opcode.FAST_EXP and is_literal(power.a, 1))
    if total.op is not Opcode.ROW_SUM or not is_exp:
        return None
    lowered = power.args[0]
    if lowered.op is not Opcode.PLUS_ROW or not is_literal(lowered.a, -1):
        return None
    x, peak = lowered.args
    return peak if peak.op is Opcode.ROW_MAXIMUM and peak.args[0] is x else None


def _term(reduction: Value) -> Value:
    x, y = reduction.args[0], reduction.args[-1]
    if reduction.op in (Opcode.ROW_SUM_OF_SQUARES, Opcode.ROW_DOT):
        return Value(Opcode.MULTIPLY, _F32, (x, y), b=NEGATIVE_ZERO)
    return Value(Opcode.ABS, _F32, (x,)) if reduction.op is Opcode.ROW_MAGNITUDE else x


def _of_row(op: Opcode, *args: Value, a: float = 0, b: float = NEGATIVE_ZERO) -> Value:
    return Value(op, _F32, args, a, b, is_per_row=True)


def _slot_at(place: int, dtype: torch.dtype = _F32) -> Value:
    return Value(Opcode.INPUT, dtype, is_per_row=True, fixed_slot=place)


def _load(slot: Value) -> Value:
    return Value(Opcode.LOAD, slot.dtype, (slot,), is_per_row=True)


class _Parts:
    """The slots that each part must fill. What a part needs adds to those of earlier ones."""

    def __init__(self, outputs: Sequence[Value]) -> None:
        values = in_order(outputs, lambda value: value.args)
        if any(x.is_accumulator or (x.dtype.itemsize == 8 and not x.is_slot) for x in values):
            raise TooLarge
        reductions = [x for x in values if opcodes.info(x.op).reduces_row]
        self._peaks = {x: peak for x in reductions if (peak := _peak_of(x))}
        # How many loops must end before each value is known.
        self._waits: dict[Value, int] = {}
        for x in values:
            before = max((self._waits[arg] for arg in x.args), default=0)
            self._waits[x] = before + (x.op in _REDUCTIONS and x not in self._peaks)
        self.loops = max(1, *(self._waits[x] + (not x.is_per_row) for x in outputs))
        self.slots: list[list[Value]] = [[] for _ in range(2 * self.loops + 1)]
        self.fixed_bytes = 0
        self.row_inputs = {
            x: self._new_slot(x.dtype.itemsize) for x in values if x.access and x.is_per_row
        }
        self._partials: dict[Value, int] = {}
        self._carried: dict[tuple[Value, int], Value] = {}
        self._copies: list[dict[Value, Value]] = [{} for _ in self.slots]

    def _new_slot(self, width: int) -> int:
        self.fixed_bytes = (math.ceil(self.fixed_bytes / width) + 1) * width
        return self.fixed_bytes - width

    def _store(self, part: int, value: Value, place: int) -> None:
        slot = Value(Opcode.STORE, value.dtype, (value,), is_per_row=True, fixed_slot=place)
        self.slots[part].append(slot)

    def _carry(self, value: Value, part: int) -> Value:
        """A slot in which `part` leaves a scalar for later ones."""
        if (value, part) not in self._carried:
            own = self.in_part(value, part)
            if own.op is Opcode.LOAD and own.args[0].dtype is own.dtype and not own.args[0].args:
                place = own.args[0].fixed_slot
            else:
                self._store(part, own, place := self._new_slot(value.dtype.itemsize))
            assert place is not None
            self._carried[value, part] = _slot_at(place, value.dtype)
        return self._carried[value, part]

    def _partial(self, reduction: Value) -> int:
        """Adds a reduction to its loop, and gives the slot of its partial result."""
        if reduction not in self._partials:
            opcode, _, identity = _REDUCTIONS[reduction.op]
            loop, second = 2 * self._waits[reduction] - 1, None
            if reduction in self._peaks.values():
                opcode, second = Opcode.PARTIAL_SOFTMAX, Value(Opcode.FILL, _F32, a=0.0)
            elif reduction.op is Opcode.ROW_PICK:
                second = self.in_part(reduction.args[1], loop - 1)
            place = self._partials[reduction] = self._new_slot(8 if second else 4)
            self._store(loop - 1, Value(Opcode.FILL, _F32, a=identity), place)
            if second:
                self._store(loop - 1, second, place + 4)
            term = self.in_part(_term(reduction), loop)
            self.slots[loop].append(Value(opcode, _F32, (term,), fixed_slot=place))
        return self._partials[reduction]

    def _combined(self, reduction: Value, part: int) -> Value:
        if peak := self._peaks.get(reduction):
            # Each thread's sum is scaled from its own maximum to the row's.
            own_peak, own_sum = (_load(_slot_at(self._partial(peak) + i)) for i in (0, 4))
            gap = _of_row(Opcode.SCALE_ADD, self.in_part(peak, part), own_peak, a=-1)
            scaled = _of_row(Opcode.MULTIPLY, own_sum, _of_row(Opcode.EXP, gap))
            slot = _of_row(Opcode.STORE, scaled)
        else:
            slot = _slot_at(self._partial(reduction))
        return replace(reduction, op=_REDUCTIONS[reduction.op][1], args=(slot,))

    def _copy(self, value: Value, part: int) -> Value:
        if value in self.row_inputs:
            return _slot_at(self.row_inputs[value], value.dtype)
        if value.is_per_row and part % 2:
            if value.is_slot:
                return self._carry(value.args[0], part - 1)
            return _load(self._carry(value, part - 1))
        if value.op in _REDUCTIONS:
            own_part = 2 * self._waits[value]
            is_due = part == own_part
            return self._combined(value, part) if is_due else _load(self._carry(value, own_part))
        return replace(value, args=tuple(self.in_part(x, part) for x in value.args))

    def in_part(self, value: Value, part: int) -> Value:
        """The value as that part computes it."""
        if value not in self._copies[part]:
            self._copies[part][value] = self._copy(value, part)
        return self._copies[part][value]


def in_loops(stores: Sequence[tuple[Access, Value]]) -> Code:
    parts = _Parts([slot for _, slot in stores])
    # Elements are written in the last loop, since they may overwrite what the others read.
    written = [(x, slot, 2 * parts.loops - (not slot.is_per_row)) for x, slot in stores]
    written = [(x, parts.in_part(slot, part), part) for x, slot, part in written]
    code = Code([], [], [], 0, 0, parts.loops)
    code.inputs.extend(Operand(x.source, place) for x, place in parts.row_inputs.items())
    for part, slots in enumerate(parts.slots):
        own = [(x, slot) for x, slot, where in written if where == part]
        made = allocate_registers([*(slot for _, slot in own), *slots], parts.fixed_bytes)
        code.steps.extend(step._replace(part=part) for step in made.steps)
        code.inputs.extend(x._replace(part=part) for x in made.inputs)
        places = zip(own, made.output_slots, strict=False)
        code.outputs.extend(Operand(x, place, part) for (x, _), place in places)
        code = code._replace(
            slot_bytes=max(code.slot_bytes, made.slot_bytes),
            row_slot_bytes=max(code.row_slot_bytes, made.row_slot_bytes),
        )
    return code
