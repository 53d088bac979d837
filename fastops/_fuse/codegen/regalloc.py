"""From values to the evaluator's steps: what is in which register, and in which slot, and when."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse.codegen.kernel_ir import MIRRORED, NEGATIVE_ZERO, Value
from fastops._fuse.codegen.peephole import peephole
from fastops._fuse.codegen.row_scalars import FOLDS, with_row_scalars
from fastops._fuse.ir import dtypes
from fastops._fuse.ir.symbols import Number
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule.regions import Access, TooLarge

# The step that gives the same result with x and y exchanged.
_EXCHANGED = {
    **{
        name: name
        for name in (
            "multiply",
            "multiply_add",
            "row_dot",
            "maximum",
            "minimum",
            "and",
            "or",
            "xor",
        )
    },
    **MIRRORED,
    "scale_add": "add_scaled",
    "keep_if_else_y": "keep_unless_else_y",
}
# The ops that can take an operand from a slot, and the dtypes that such a slot may have.
_TAKE_SLOTS = (
    *("scale_add", "multiply", "affine_multiply", "keep_within"),
    *("row_dot", "add_times_row"),
)
_TAKE_ROW_SLOTS = ("times_row", "plus_row")
_OPERAND_DTYPES = (torch.float32, *dtypes.HALVES)
# These are brought to a register when they are needed, and as often.
_FETCHED = ("load", "constant", "spread")


class Step(NamedTuple):
    name: str
    type: torch.dtype
    slot_dtype: torch.dtype
    slot: int
    a: Number
    b: Number
    is_per_row: bool


class Code(NamedTuple):
    steps: list[Step]
    inputs: list[tuple[Access, int]]  # Each access, and its slot.
    output_slots: list[int]
    slot_bytes: int
    row_slot_bytes: int


def _runs_per_row(value: Value) -> bool:
    return value.is_per_row and value.op not in FOLDS


def _row_operand(value: Value) -> Value | None:
    """What an op on elements takes from the row's machine."""
    return value.args[-1] if not value.is_per_row and value.args[-1].is_per_row else None


def _in_registers(value: Value) -> list[Value]:
    """Of the machine that runs it."""
    return [arg for arg in value.args if not arg.is_slot and arg is not _row_operand(value)]


def _work_in_order(slots: Sequence[Value]) -> list[Value]:
    """The longer operand comes first, so that the other can be made while it waits in y."""
    depths: dict[Value, int] = {}
    for value in in_order(slots, lambda value: value.args):
        depths[value] = max((depths[arg] for arg in value.args), default=0) + (value.op != "load")
    values = in_order(
        slots, lambda v: sorted(v.args, key=lambda arg: (not arg.is_slot, -depths[arg]))
    )
    # A result is stored at once, while it is in a register.
    place = {value: i for i, value in enumerate(values)}

    def turn(value: Value) -> tuple[int, bool]:
        follows = value.is_slot and any(x.op not in _FETCHED for x in value.args)
        return place[value.args[0] if follows else value], follows

    return sorted(values, key=turn)


@dataclass
class _State:
    """What one machine holds."""

    is_per_row: bool
    x: Value | None = None
    y: Value | None = None
    taken: set[int] = field(default_factory=set)
    slot_bytes: int = 0


class _Allocator:
    """Follows the evaluator's state, while it writes the steps."""

    def __init__(self, slots: Sequence[Value]) -> None:
        values = _work_in_order(slots)
        self.work = [v for v in values if v.op != "input" and v.op not in _FETCHED][::-1]
        self.steps: list[Step] = []
        self.states = _State(is_per_row=False), _State(is_per_row=True)
        self.now = self.states[0]  # The machine that steps are written for.
        self.inputs = [value for value in values if value.op == "input"]
        # Outputs keep their slots. So do broadcast inputs, which a warp may then load only once.
        kept = [*slots, *(value for value in self.inputs if value.access.is_broadcast)]
        self.uses_left = Counter([*kept, *(arg for value in values for arg in value.args)])
        self.places: dict[Value, int] = {}
        self.homes: dict[Value, Value] = {}  # The slot that a value can be loaded from.
        from_start = [*self.inputs, *(slot for slot in slots if slot.is_accumulator)]
        for value in sorted(from_start, key=lambda value: -value.dtype.itemsize):
            self.allocate(value)
        self.homes |= {value: value.args[0] for value in values if value.op == "load"}

    @contextmanager
    def for_the_row(self) -> Iterator[None]:
        before, self.now = self.now, self.states[1]
        yield
        self.now = before

    def allocate(self, value: Value) -> None:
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
        if value.op == "spread":
            self.release(value.args[0])
        elif value in self.homes:
            self.release(self.homes[value])
        elif (place := self.places.get(value)) is not None:
            self.states[value.is_per_row].taken -= set(range(place, place + value.dtype.itemsize))

    def emit(
        self, name: str, value: Value, slot: Value | None = None, a: Number = 0, b: Number = 0
    ) -> None:
        place, slot_dtype = self.places[slot] if slot else 0, (slot or value).dtype
        self.steps.append(Step(name, value.dtype, slot_dtype, place, a, b, self.now.is_per_row))

    def is_elsewhere(self, value: Value) -> bool:
        return value.op in _FETCHED or value in self.homes

    def store(self, name: str, value: Value, slot: Value | None = None) -> None:
        """With no `slot`, this only sets `value` aside."""
        slot = slot or Value("store", value.dtype, is_per_row=self.now.is_per_row)
        self.allocate(slot)
        self.emit(name, value, slot)
        if slot.dtype is value.dtype and self.uses_left[value] and not self.is_elsewhere(value):
            self.homes[value] = slot
            self.uses_left[slot] += 1

    def would_lose(self, value: Value | None) -> bool:
        """If a register that holds `value` were overwritten."""
        return (
            bool(value and self.uses_left[value] and not self.is_elsewhere(value))
            and self.now.x is not self.now.y
        )

    def forms_with_slot(self, value: Value) -> list[tuple[str, Value, Value]]:
        """The ways to compute `value` that leave y alone: a step, its x, and what is in a slot."""
        if value.op not in _TAKE_SLOTS or value.dtype is not torch.float32:
            return []
        x, y = _in_registers(value)
        forms = [
            (value.op, x, y),
            *([(_EXCHANGED[value.op], y, x)] if value.op in _EXCHANGED else []),
        ]
        homes = [self.homes.get(other) for _, _, other in forms]
        return [
            form
            for form, home in zip(forms, homes, strict=True)
            if home and home.dtype in _OPERAND_DTYPES
        ]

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
                self.emit("keep", self.now.x)
                self.now.y = self.now.x
            else:
                self.store("store", self.now.x)

    def read(self, value: Value, load: str, fill: str) -> None:
        if value.is_constant:
            self.emit(fill, value, a=value.a)
        elif value.op == "spread":
            self.put_in_row(value.args[0])
            self.emit(f"{fill}_from_row", value)
        else:
            self.emit(load, value, self.homes[value])

    def swap(self, value: Value) -> None:
        self.emit("swap", value)
        self.now.x, self.now.y = self.now.y, self.now.x

    def put_in_x(self, value: Value, *, may_use_y: bool) -> None:
        if self.now.x is value:
            return
        if self.now.y is value and may_use_y and self.would_lose(self.now.x):
            return self.swap(value)
        self.save_x(may_use_y=may_use_y and self.now.y is not value)
        if self.now.y is value:
            self.emit("affine_from_y", value, a=1, b=NEGATIVE_ZERO)
        else:
            self.read(value, "load", "fill")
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
                self.store("store_y", self.now.y)
            if self.now.x is y:
                self.emit("keep", y)
            else:
                self.read(y, "fetch", "fill_y")
            self.now.y = y
        self.put_in_x(x, may_use_y=False)

    def steps_to_arrange(self, x: Value, y: Value) -> int:
        moves = (
            1
            if (self.now.x, self.now.y) == (y, x)
            else (self.now.x is not x) + (self.now.y is not y)
        )
        return moves + 2 * (self.uses_left[x] > 1 and not self.is_elsewhere(x))

    def arrange(self, value: Value) -> tuple[str, Value | None]:
        """Puts the operands where some step takes them, and gives that step and its slot."""
        name, operands = value.op, _in_registers(value)
        first, slot = operands[0], value.args[0] if value.args[0].is_slot else None
        forms = sorted(self.forms_with_slot(value), key=lambda form: form[1] is not self.now.x)
        is_in_y = self.now.y in operands and self.now.y is not self.now.x
        if forms and not is_in_y:
            name, first, other = forms[0]
            name, slot = f"{name}_slot", self.homes[other]
            self.uses_left[slot] += 1
            self.put_in_x(first, may_use_y=True)
        elif len(operands) == 2:
            x, y = operands
            if name in _EXCHANGED and self.steps_to_arrange(y, x) < self.steps_to_arrange(x, y):
                name, x, y = _EXCHANGED[name], y, x
            self.put_in_both(x, y)
        elif name == "affine" and self.now.y is first and self.now.x is not first:
            is_done_with = self.uses_left[first] == 1 or self.is_elsewhere(first)
            name = "affine_y" if is_done_with and self.would_lose(self.now.x) else "affine_from_y"
        else:
            self.put_in_x(first, may_use_y=True)
        return name, slot

    def row_slot_for(self, value: Value) -> Value | None:
        """Where a step can read its row's operand, which then need not be in a register."""
        row = value.args[-1]
        home = self.homes.get(row) if value.op in _TAKE_ROW_SLOTS else None
        return home if home and home.dtype is row.dtype and self.states[1].x is not row else None

    def prepare_row(self, value: Value) -> None:
        """For a step that joins the two machines."""
        if (row := _row_operand(value)) and not self.row_slot_for(value):
            self.put_in_row(row)
        elif value.op in FOLDS:
            with self.for_the_row():
                self.save_x(may_use_y=True)

    def run(self, value: Value) -> None:
        self.now, operands = self.states[_runs_per_row(value)], _in_registers(value)
        # First, so that no step comes between a load and this one. Again, in case of a spread.
        self.prepare_row(value)
        name, slot = self.arrange(value)
        self.prepare_row(value)
        if row_slot := self.row_slot_for(value):
            name, slot = f"{name}_slot", row_slot
            self.uses_left[slot] += 1

        self.work.pop()
        for operand in value.args:
            if not operand.is_slot:
                self.release(operand)
        if name.startswith("store"):
            return self.store(name, operands[0], value)
        if value.is_accumulator:
            return self.emit(name, value, value)
        if name != "affine_y" and value.op not in FOLDS:
            reads_y = name == "affine_from_y" or (len(operands) == 2 and not name.endswith("_slot"))
            self.save_x(may_use_y=not reads_y)
        self.emit(name, value, slot, value.a, value.b)
        if slot:
            self.release(slot)
        if name == "affine_y":
            self.now.y = value
        else:
            self.states[value.is_per_row].x = value


def allocate_registers(stores: Sequence[tuple[Access, Value]], row_axes: Sequence[int]) -> Code:
    """Steps that fill the slots of `stores`, which are a kernel's outputs."""
    limits = _extension.native.LIMITS
    slots = peephole(
        with_row_scalars(stores, row_axes) if row_axes else [slot for _, slot in stores]
    )
    accumulators = sum(slot.is_accumulator for slot in slots)
    most_steps = limits["steps"] - accumulators * limits["steps_per_accumulator"]
    most_bytes = limits["slot_bytes_in_rows" if row_axes or accumulators else "slot_bytes"]
    # Totals come first: what they alone need is then out of the way.
    allocator = _Allocator(sorted(slots, key=lambda slot: not slot.is_accumulator))
    if len(allocator.work) > most_steps or len(allocator.inputs) + len(slots) > limits["tensors"]:
        raise TooLarge
    while allocator.work:
        allocator.run(allocator.work[-1])
    slot_bytes = [state.slot_bytes for state in allocator.states]
    if len(allocator.steps) > most_steps or max(slot_bytes) > most_bytes:
        raise TooLarge
    inputs = [(value.access, allocator.places[value]) for value in allocator.inputs]
    return Code(allocator.steps, inputs, [allocator.places[slot] for slot in slots], *slot_bytes)
