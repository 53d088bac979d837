"""Divides a kernel's work between its channels and its elements.

csrc/kernels/fuse/isa/program.h describes the three parts. Whatever is the same throughout a channel
goes in the first, and reaches the elements as one of the channel's values.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fastops._fuse.codegen.code import Code, Operand, TooLarge
from fastops._fuse.codegen.kernel_ir import NEGATIVE_ZERO, Value
from fastops._fuse.codegen.narrowing import narrowed
from fastops._fuse.codegen.regalloc import Allocation, allocate_registers
from fastops._fuse.ir import dtypes
from fastops._fuse.ir.access import Access, axes_of
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import is_literal
from fastops._fuse.ir.toposort import in_order

_F32, _F64 = torch.float32, torch.float64
_CHANNELS_PER_THREAD = 8


def _sources(*values: Value) -> list[Value]:
    return in_order(values, lambda value: value.args)


def _held_by(slot: Value) -> Value:
    """What a step that reads `slot` gets."""
    if slot.args and slot.dtype is slot.args[0].dtype:
        return slot.args[0]
    return Value(Opcode.LOAD, dtypes.register_type(slot.dtype), (slot,))


def _before_widening(term: Value) -> Value:
    """For a float64 that was cast from a narrower float."""
    if term.op is not Opcode.LOAD or term.args[0].dtype not in (_F32, *dtypes.HALVES):
        raise TooLarge
    return term.args[0]


def _as_scalars(slots: Sequence[Value]) -> list[Value]:
    copies: dict[Value, Value] = {}
    for x in _sources(*slots):
        copies[x] = replace(x, args=tuple(copies[arg] for arg in x.args), is_per_row=True)
    return [copies[slot] for slot in slots]


def _for_scalars(slots: Sequence[Value], fixed_bytes: int) -> Allocation:
    """The 64-bit steps come first, since a faster evaluator takes over after the last of them."""
    slots = _as_scalars(slots)
    wide = [x for x in _sources(*slots) if x.is_slot and x.args and x.args[0].dtype.itemsize == 8]
    made = allocate_registers([*wide, *slots], fixed_bytes)
    return made._replace(output_slots=made.output_slots[len(wide) :])


class _Parts:
    def __init__(self, outputs: Sequence[Value], row_axes: Sequence[int]) -> None:
        self._row_axes = row_axes
        self.values: list[Value] = []  # The stores of part 0 that part 1 reads.
        self.accumulators: dict[tuple[object, ...], Value] = {}
        self.sum_count = 0
        self._slots: dict[tuple[Value, ...], Value] = {}
        self._lowered: dict[Value, Value] = {}
        for x in _sources(*outputs):
            if not (x.is_accumulator or self.is_per_channel(x)):
                self._lowered[x] = self._lower(x)

    def is_per_channel(self, x: Value) -> bool:
        """`x`'s arguments have been lowered, unless they are."""
        if x.access:
            return x.access.is_per_row(self._row_axes)
        return not any(arg in self._lowered for arg in x.args)

    def _channel_slot(self, *values: Value) -> Value:
        """The first of consecutive values of the channel."""
        if any(x.dtype is not _F32 for x in values):
            raise TooLarge
        if values not in self._slots:
            self._slots[values] = Value(Opcode.INPUT, _F32, fixed_slot=4 * len(self.values))
            for x in values:
                self.values.append(Value(Opcode.STORE, _F32, (x,), fixed_slot=4 * len(self.values)))
        return self._slots[values]

    def for_elements(self, x: Value) -> Value:
        if x in self._lowered or x.is_constant:
            return self._lowered.get(x, x)
        if x.is_slot:
            return Value(Opcode.STORE, x.dtype, (self.for_elements(_held_by(x)),))
        return Value(Opcode.FILL_FROM_CHANNEL, _F32, (self._channel_slot(x),))

    def _step(self, op: Opcode, values: Sequence[Value], *args: Value, a: float = 0) -> Value:
        return Value(op, _F32, (self._channel_slot(*values), *args), a)

    def _factors(self, x: Value, y: Value) -> tuple[Value, Value] | None:
        """The element's and the channel's, if a product has one of each."""
        for own, other in ((x, y), (y, x)):
            if not self.is_per_channel(own) and self.is_per_channel(other):
                return own, other
        return None

    def _with_channel(self, v: Value) -> Value | None:
        """A step that takes a channel's value as it is, and rounds as `v` does."""
        lowered = self.for_elements
        if v.is_pure(Opcode.MULTIPLY) and (factors := self._factors(*v.args)):
            return self._step(Opcode.TIMES_CHANNEL, factors[1:], lowered(factors[0]))
        if v.op is Opcode.MULTIPLY_ADD and (factors := self._factors(*v.args[1:])):
            addend, x, factor = v.args[0], lowered(factors[0]), factors[1]
            if self.is_per_channel(addend):
                return self._step(Opcode.AFFINE_BY_CHANNEL, [factor, _held_by(addend)], x)
            return self._step(Opcode.ADD_TIMES_CHANNEL, [factor], _held_by(lowered(addend)), x)
        if v.op is Opcode.ROUND_STOCHASTICALLY:
            return self._step(v.op, v.args[1:2], lowered(v.args[0]), a=v.args[2].a)
        if v.op is not Opcode.SCALE_ADD:
            return None
        scaled, addend = v.args
        if self.is_per_channel(addend):
            return self._step(Opcode.PLUS_CHANNEL, [addend], lowered(scaled), a=v.a)
        if self.is_per_channel(scaled) and (is_literal(v.a, 1) or is_literal(v.a, -1)):
            signed = (
                scaled if v.a == 1 else Value(Opcode.AFFINE, _F32, (scaled,), -1, NEGATIVE_ZERO)
            )
            return self._step(Opcode.PLUS_CHANNEL, [signed], lowered(addend), a=1)
        return None

    def _lower(self, v: Value) -> Value:
        merged = self._with_channel(v) if v.dtype is _F32 else None
        return merged or replace(v, args=tuple(map(self.for_elements, v.args)))

    def _sum(self, op: Opcode, *terms: Value, second: bool = False) -> Value:
        """The slot in which part 2 finds it."""
        if (key := (op, *terms)) not in self.accumulators:
            if op is Opcode.CHANNEL_MOMENTS:
                args = [_held_by(self.for_elements(terms[0]))]
            else:
                args = list(map(self.for_elements, terms))
            own = Value(op, _F32, tuple(args), fixed_slot=4 * self.sum_count)
            self.accumulators[key] = own
            self.sum_count += 1 + (op is Opcode.CHANNEL_MOMENTS)
        place = self.accumulators[key].fixed_slot or 0
        return Value(Opcode.INPUT, _F64, fixed_slot=2 * place + 8 * second)

    def _sum_in_float64(self, term: Value) -> Value:
        """A norm's sums of `x` and of `x * x` are the only ones that need no 64-bit registers."""
        is_square = term.is_pure(Opcode.MULTIPLY) and term.args[0] is term.args[1]
        source = _before_widening(term.args[0] if is_square else term)
        return self._sum(Opcode.CHANNEL_MOMENTS, source, second=is_square)

    def sum_of(self, term: Value, *, is_norms: bool) -> Value:
        """As part 2 computes it."""
        if term.dtype is _F64 and is_norms:
            return Value(Opcode.LOAD, _F64, (self._sum_in_float64(term),))
        if term.dtype is not _F32:
            raise TooLarge
        if not term.is_pure(Opcode.MULTIPLY) or self.is_per_channel(term):
            slot = self._sum(Opcode.CHANNEL_SUM, term)
        elif is_norms and (factors := self._factors(*term.args)):
            # Sums that differ only in such a factor then share an accumulator.
            return replace(term, args=(self.sum_of(factors[0], is_norms=True), factors[1]))
        elif term.args[0] is term.args[1]:
            slot = self._sum(Opcode.CHANNEL_SUM, term)
        else:
            slot = self._sum(Opcode.CHANNEL_DOT, *term.args)
        return Value(Opcode.LOAD, _F32, (slot,))


def _slot_for(total: Value, taken: Sequence[Value]) -> Value:
    """A sum may leave from where it is. But each output is then scaled in a slot of its own."""
    slot = total.args[0]
    is_as_found = total.op is Opcode.LOAD and slot.dtype is total.dtype
    if is_as_found and all(x.fixed_slot != slot.fixed_slot for x in taken):
        return slot
    return Value(Opcode.STORE, total.dtype, (total,))


def _check_for_races(written: Sequence[tuple[Access, Value]], others: Sequence[Value]) -> None:
    """One thread overwrites a channel's input while many read it. Only that one may use it."""
    for access, _ in written:
        own_axes = axes_of(access.index)
        by_others = [slot for x, slot in written if axes_of(x.index) != own_axes]
        if any(x.access is access for x in _sources(*others, *by_others)):
            raise TooLarge


def by_channel(stores: Sequence[tuple[Access, Value]], row_axes: Sequence[int]) -> Code:
    """Raises TooLarge, also for work that the channels kernel lacks."""
    parts = _Parts([slot for _, slot in stores], row_axes)
    outputs: list[list[tuple[Access, Value]]] = [[], [], []]
    for access, slot in stores:
        if access.reduction:
            if slot.op is not Opcode.ACCUMULATE_SUM:
                raise TooLarge
            total = parts.sum_of(slot.args[0], is_norms=access.reduction.sums_by_channel)
            outputs[2].append((access, _slot_for(total, [x for _, x in outputs[2]])))
        elif access.is_per_row(row_axes):
            outputs[0].append((access, slot))
        else:
            outputs[1].append((access, parts.for_elements(slot)))
    first, loop, last = ([slot for _, slot in own] for own in outputs)
    _check_for_races(outputs[0], [*parts.values, *last])
    # A plain sum leaves its term in x, where a product with that term then finds it.
    sums = sorted(parts.accumulators.values(), key=lambda x: len(x.args))
    loop = narrowed([*loop, *sums], _F32)
    if any(x.dtype.itemsize == 8 and not x.is_slot for x in _sources(*loop)):
        raise TooLarge

    made = [
        _for_scalars([*first, *parts.values], 4 * len(parts.values)),
        allocate_registers(loop),
        _for_scalars(last, 8 * parts.sum_count),
    ]
    code = Code(
        [
            step._replace(part=part, is_per_row=False)
            for part, x in enumerate(made)
            for step in x.steps
        ],
        [operand._replace(part=part) for part, x in enumerate(made) for operand in x.inputs],
        [
            Operand(access, place, part)
            for part, x in enumerate(made)
            for (access, _), place in zip(outputs[part], x.output_slots, strict=False)
        ],
        made[1].slot_bytes,
        max(made[0].row_slot_bytes, made[2].row_slot_bytes),
        channel_bytes=4 * (parts.sum_count * _CHANNELS_PER_THREAD + max(len(parts.values), 1)),
    )
    code.check_size(has_rows=False, accumulators=len(last))
    return code
