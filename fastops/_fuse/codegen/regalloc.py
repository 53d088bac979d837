"""Register allocation: orders a kernel's values, and emits the evaluator's steps for them.

There are two registers, x and y, and every step leaves its result in x. A value that is still
needed when x is overwritten moves to y, or is spilled to a slot. A row's scalars have an x, a y
and slots of their own.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse.codegen.code import Operand, Step, TooLarge
from fastops._fuse.codegen.kernel_ir import NEGATIVE_ZERO, FastMath, Value
from fastops._fuse.codegen.peephole import peephole
from fastops._fuse.ir import dtypes, opcodes
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.prims import Compare
from fastops._fuse.ir.symbols import Number
from fastops._fuse.ir.toposort import in_order

_PRODUCTS = (Opcode.MULTIPLY, Opcode.MULTIPLY_ADD, Opcode.ROW_DOT, Opcode.CHANNEL_DOT)
_EXTREMES_AND_BITWISE = (Opcode.MAXIMUM, Opcode.MINIMUM, Opcode.AND, Opcode.OR, Opcode.XOR)
# The step that gives the same result with x and y exchanged.
_EXCHANGED = {
    **{opcode: opcode for opcode in _PRODUCTS + _EXTREMES_AND_BITWISE},
    **{compare.opcode: compare.mirrored.opcode for compare in Compare},
    Opcode.SCALE_ADD: Opcode.ADD_SCALED,
    Opcode.SELECT: Opcode.SELECT_SWAPPED,
}
# The step that reads y from a slot, whose dtype must be one of these.
_WITH_SLOT = {
    Opcode.SCALE_ADD: Opcode.SCALE_ADD_SLOT,
    Opcode.ADD_SCALED: Opcode.ADD_SCALED_SLOT,
    Opcode.MULTIPLY: Opcode.MULTIPLY_SLOT,
    Opcode.AFFINE_MULTIPLY: Opcode.AFFINE_MULTIPLY_SLOT,
    Opcode.SELECT_WITHIN: Opcode.SELECT_WITHIN_SLOT,
    Opcode.ZERO_OUTSIDE: Opcode.ZERO_OUTSIDE_SLOT,
    Opcode.ROW_DOT: Opcode.ROW_DOT_SLOT,
    Opcode.ADD_TIMES_ROW: Opcode.ADD_TIMES_ROW_SLOT,
}
_SLOT_DTYPES = (torch.float32, *dtypes.HALVES)
_WITH_ROW_SLOT = {Opcode.TIMES_ROW: Opcode.TIMES_ROW_SLOT, Opcode.PLUS_ROW: Opcode.PLUS_ROW_SLOT}
# These are never spilled, but made again when needed. For each, the step that makes it in y.
_REMATERIALIZED = {
    Opcode.LOAD: Opcode.LOAD_Y,
    Opcode.FILL: Opcode.FILL_Y,
    Opcode.FILL_FROM_ROW: Opcode.FILL_Y_FROM_ROW,
    Opcode.FILL_FROM_CHANNEL: Opcode.FILL_Y_FROM_CHANNEL,
}


def _exchanged(value: Value) -> Opcode | None:
    """A gradient's constant factor may go with either of the others."""
    may_move = value.fast_math is FastMath.REASSOCIATE and value.is_pure(Opcode.AFFINE_MULTIPLY)
    return value.op if may_move else _EXCHANGED.get(value.op)


def _runs_per_row(value: Value) -> bool:
    return value.is_per_row and not opcodes.info(value.op).reduces_row


def _row_operand(value: Value) -> Value | None:
    """The row's scalar that an elementwise step takes, if any."""
    last = value.args[-1]
    return last if last.is_per_row and not last.is_slot and not _runs_per_row(value) else None


def _in_registers(value: Value) -> list[Value]:
    """The operands that the step expects in x and y."""
    return [arg for arg in value.args if not arg.is_slot and arg is not _row_operand(value)]


def _work_in_order(slots: Sequence[Value]) -> list[Value]:
    """As in Sethi-Ullman numbering, the deeper operand comes first, and then waits in y."""
    depths: dict[Value, int] = {}
    for value in in_order(slots, lambda value: value.args):
        depths[value] = max((depths[arg] for arg in value.args), default=0) + (
            value.op is not Opcode.LOAD
        )
    values = in_order(
        slots, lambda v: sorted(v.args, key=lambda arg: (not arg.is_slot, -depths[arg]))
    )
    # A result is stored at once, while it is in a register.
    place = {value: i for i, value in enumerate(values)}

    def position(value: Value) -> tuple[int, bool]:
        follows = value.is_slot and any(x.op not in _REMATERIALIZED for x in value.args)
        return max(place[x] for x in (value.args if follows else [value])), follows

    return sorted(values, key=position)


@dataclass
class _State:
    """The registers and slots of the elements, or of the row."""

    is_per_row: bool
    x: Value | None = None
    y: Value | None = None
    taken: set[int] = field(default_factory=set)
    slot_bytes: int = 0


class _Allocator:
    """Tracks what the registers and slots hold, while it emits the steps."""

    def __init__(self, slots: Sequence[Value], fixed_bytes: int) -> None:
        values = _work_in_order(slots)
        self.work = [v for v in values if v.op is not Opcode.INPUT and v.op not in _REMATERIALIZED][
            ::-1
        ]
        self.steps: list[Step] = []
        self.states = _State(is_per_row=False), _State(is_per_row=True)
        self.states[1].taken, self.states[1].slot_bytes = set(range(fixed_bytes)), fixed_bytes
        self.now = self.states[0]  # Whose registers the next step uses.
        self.inputs = [value for value in values if value.op is Opcode.INPUT]
        # Outputs keep their slots. So do broadcast inputs, which a warp may then load only once.
        kept = [
            *slots,
            *(value for value in self.inputs if value.access and value.access.is_broadcast),
        ]
        self.uses_left = Counter([*kept, *(arg for value in values for arg in value.args)])
        self.places: dict[Value, int] = {}
        self.homes: dict[Value, Value] = {}  # The slot that a value can be loaded from.
        from_start = [*self.inputs, *(slot for slot in slots if slot.is_accumulator)]
        for value in sorted(from_start, key=lambda value: -value.dtype.itemsize):
            self.allocate(value)
        self.homes |= {value: value.args[0] for value in values if value.op is Opcode.LOAD}

    @contextmanager
    def for_the_row(self) -> Iterator[None]:
        before, self.now = self.now, self.states[1]
        yield
        self.now = before

    def allocate(self, value: Value) -> None:
        if value.fixed_slot is not None:
            self.places[value] = value.fixed_slot
            return
        state, place, width = self.states[value.is_per_row], 0, value.dtype.itemsize
        while not state.taken.isdisjoint(range(place, place + width)):
            place += width
        self.places[value] = place
        state.taken.update(range(place, place + width))
        state.slot_bytes = max(state.slot_bytes, place + width)

    def release(self, value: Value) -> None:
        self.uses_left[value] -= 1
        if self.uses_left[value]:
            return
        if value.op is Opcode.FILL_FROM_ROW:
            self.release(value.args[0])
        elif value in self.homes:
            self.release(self.homes[value])
        elif (place := self.places.get(value)) is not None and value.fixed_slot is None:
            self.states[value.is_per_row].taken -= set(range(place, place + value.dtype.itemsize))

    def emit(
        self, opcode: Opcode, value: Value, slot: Value | None = None, a: Number = 0, b: Number = 0
    ) -> None:
        place, slot_dtype = self.places[slot] if slot else 0, (slot or value).dtype
        self.steps.append(Step(opcode, value.dtype, slot_dtype, place, a, b, self.now.is_per_row))

    def is_elsewhere(self, value: Value) -> bool:
        return value.op in _REMATERIALIZED or value in self.homes

    def store(self, opcode: Opcode, value: Value, slot: Value | None = None) -> None:
        """With no `slot`, this spills `value`."""
        slot = slot or Value(Opcode.STORE, value.dtype, is_per_row=self.now.is_per_row)
        self.allocate(slot)
        self.emit(opcode, value, slot)
        if slot.dtype is value.dtype and self.uses_left[value] and not self.is_elsewhere(value):
            self.homes[value] = slot
            self.uses_left[slot] += 1

    def would_lose(self, value: Value | None) -> bool:
        """Whether `value` is live, and has no other copy than its register."""
        is_live = value is not None and self.uses_left[value] > 0 and not self.is_elsewhere(value)
        return is_live and self.now.x is not self.now.y

    def forms_with_slot(self, value: Value) -> list[tuple[Opcode, Value, Value]]:
        """The ways to compute `value` that leave y alone: a step, its x, and what is in a slot."""
        if value.op not in _WITH_SLOT or value.dtype is not torch.float32:
            return []
        x, y = _in_registers(value)
        forms = [(value.op, x, y)]
        if value.op in _EXCHANGED:
            forms.append((_EXCHANGED[value.op], y, x))
        return [f for f in forms if f[2] in self.homes and self.homes[f[2]].dtype in _SLOT_DTYPES]

    def is_y_idle_until(self, value: Value) -> bool:
        for later in reversed(self.work):
            if value in later.args:
                return True
            is_binary = (
                _runs_per_row(later) == self.now.is_per_row and len(_in_registers(later)) == 2
            )
            if is_binary and not self.forms_with_slot(later):
                return False
        return True

    def save_x(self, *, may_use_y: bool) -> None:
        if self.now.x and self.would_lose(self.now.x):
            if may_use_y and not self.would_lose(self.now.y) and self.is_y_idle_until(self.now.x):
                self.emit(Opcode.MOVE_TO_Y, self.now.x)
                self.now.y = self.now.x
            else:
                self.store(Opcode.STORE, self.now.x)

    def read(self, value: Value, *, into_y: bool) -> None:
        opcode = value.op if value.op in _REMATERIALIZED else Opcode.LOAD
        if opcode is Opcode.FILL_FROM_ROW:
            self.put_in_row(value.args[0])
        slot = self.homes[value] if opcode is Opcode.LOAD else None
        slot = value.args[0] if opcode is Opcode.FILL_FROM_CHANNEL else slot
        a = value.a if value.is_constant else 0
        self.emit(_REMATERIALIZED[opcode] if into_y else opcode, value, slot, a)

    def swap(self, value: Value) -> None:
        self.emit(Opcode.SWAP, value)
        self.now.x, self.now.y = self.now.y, self.now.x

    def put_in_x(self, value: Value, *, may_use_y: bool) -> None:
        if self.now.x is value:
            return
        if self.now.y is value and may_use_y and self.would_lose(self.now.x):
            return self.swap(value)
        self.save_x(may_use_y=may_use_y and self.now.y is not value)
        if self.now.y is value:
            self.emit(Opcode.AFFINE_FROM_Y, value, a=1, b=NEGATIVE_ZERO)
        else:
            self.read(value, into_y=False)
        self.now.x = value

    def put_in_row(self, value: Value) -> None:
        with self.for_the_row():
            self.put_in_x(value, may_use_y=True)

    def put_in_both(self, x: Value, y: Value) -> None:
        if self.now.y is x and x is not y and self.now.x is not x:
            if self.now.x is y:
                return self.swap(x)
            self.put_in_x(x, may_use_y=True)
        if self.now.y is not y:
            if self.now.y and self.would_lose(self.now.y):
                self.store(Opcode.STORE_Y, self.now.y)
            if self.now.x is y:
                self.emit(Opcode.MOVE_TO_Y, y)
            else:
                self.read(y, into_y=True)
            self.now.y = y
        self.put_in_x(x, may_use_y=False)

    def steps_to_arrange(self, x: Value, y: Value) -> int:
        needs_swap = (self.now.x, self.now.y) == (y, x)
        moves = 1 if needs_swap else (self.now.x is not x) + (self.now.y is not y)
        return moves + 2 * (self.uses_left[x] > 1 and not self.is_elsewhere(x))

    def arrange(self, value: Value) -> tuple[Opcode, Value | None]:
        """Puts the operands where some step takes them, and gives that step and its slot."""
        opcode, operands = value.op, _in_registers(value)
        slot = value.args[0] if value.args[0].is_slot else None
        if not operands:
            return opcode, slot
        first = operands[0]
        forms = sorted(self.forms_with_slot(value), key=lambda form: form[1] is not self.now.x)
        is_in_y = self.now.y in operands and self.now.y is not self.now.x
        if forms and not is_in_y:
            opcode, first, other = forms[0]
            opcode, slot = _WITH_SLOT[opcode], self.homes[other]
            self.uses_left[slot] += 1
            self.put_in_x(first, may_use_y=True)
        elif len(operands) == 2:
            x, y = operands
            exchanged = _exchanged(value)
            if exchanged is not None and self.steps_to_arrange(y, x) < self.steps_to_arrange(x, y):
                opcode, x, y = exchanged, y, x
            self.put_in_both(x, y)
        elif opcode is Opcode.AFFINE and self.now.y is first and self.now.x is not first:
            is_done_with = self.uses_left[first] == 1 or self.is_elsewhere(first)
            stays_in_y = is_done_with and self.would_lose(self.now.x)
            opcode = Opcode.AFFINE_Y if stays_in_y else Opcode.AFFINE_FROM_Y
        else:
            self.put_in_x(first, may_use_y=True)
        return opcode, slot

    def row_slot_for(self, value: Value) -> Value | None:
        """Where a step can read its row's operand, which then need not be in a register."""
        row = value.args[-1]
        home = self.homes.get(row) if value.op in _WITH_ROW_SLOT else None
        return home if home and home.dtype is row.dtype and self.states[1].x is not row else None

    def prepare_row(self, value: Value) -> None:
        """Readies the row's register for a step that reads or overwrites it."""
        if (row := _row_operand(value)) and not self.row_slot_for(value):
            self.put_in_row(row)
        if opcodes.info(value.op).reduces_row:
            with self.for_the_row():
                self.save_x(may_use_y=True)

    def run(self, value: Value) -> None:
        self.now, operands = self.states[_runs_per_row(value)], _in_registers(value)
        # The row comes first, so that a load and this step are adjacent and dispatch as a pair.
        # It is readied again, since a FILL_FROM_ROW among the operands overwrites its register.
        self.prepare_row(value)
        opcode, slot = self.arrange(value)
        self.prepare_row(value)
        if row_slot := self.row_slot_for(value):
            opcode, slot = _WITH_ROW_SLOT[opcode], row_slot
            self.uses_left[slot] += 1

        self.work.pop()
        for operand in value.args:
            if not operand.is_slot:
                self.release(operand)
        if opcode in (Opcode.STORE, Opcode.STORE_SATURATED):
            return self.store(opcode, operands[0], value)
        if value.is_accumulator:
            return self.emit(opcode, value, value)
        if opcode is not Opcode.AFFINE_Y and not opcodes.info(opcode).reduces_row:
            is_binary = len(operands) == 2 and opcode not in _WITH_SLOT.values()
            reads_y = is_binary or opcode is Opcode.AFFINE_FROM_Y
            self.save_x(may_use_y=not reads_y)
        self.emit(opcode, value, slot, value.a, value.b)
        if slot:
            self.release(slot)
        if opcode is Opcode.AFFINE_Y:
            self.now.y = value
        else:
            self.states[value.is_per_row].x = value


class Allocation(NamedTuple):
    steps: list[Step]
    inputs: list[Operand]
    output_slots: list[int]
    slot_bytes: int
    row_slot_bytes: int


def allocate_registers(slots: Sequence[Value], fixed_bytes: int = 0) -> Allocation:
    """Steps that fill `slots`. The first `fixed_bytes` of the row's slots are taken."""
    slots = peephole(slots)
    # Accumulators come first, so that the values that only they need die early.
    allocator = _Allocator(sorted(slots, key=lambda slot: not slot.is_accumulator), fixed_bytes)
    limits = _extension.native.LIMITS
    inputs = [Operand(x.access, allocator.places[x]) for x in allocator.inputs if x.access]
    if len(allocator.work) > limits["steps"] or len(inputs) >= limits["tensors"]:
        raise TooLarge
    while allocator.work:
        allocator.run(allocator.work[-1])
    output_slots = [allocator.places[slot] for slot in slots]
    return Allocation(
        allocator.steps, inputs, output_slots, *(x.slot_bytes for x in allocator.states)
    )
