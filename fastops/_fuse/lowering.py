"""From values to the evaluator's steps: what is in which register, and in which slot, and when."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fastops import _extension
from fastops._fuse import dtypes
from fastops._fuse.ordering import in_order
from fastops._fuse.pairing import paired
from fastops._fuse.symbols import Number
from fastops._fuse.values import MIRRORED, NOTHING, Value

# The step that gives the same result with x and y exchanged.
_EXCHANGED = {
    **{
        name: name
        for name in ("multiply", "multiply_add", "maximum", "minimum", "and", "or", "xor")
    },
    **MIRRORED,
    "scale_add": "add_scaled",
    "keep_if_else_y": "keep_unless_else_y",
}
# The ops that can take an operand from a slot, and the dtypes that such a slot may have.
_TAKE_SLOTS = ("scale_add", "multiply", "affine_multiply")
_OPERAND_DTYPES = (torch.float32, *dtypes.HALVES)


class TooLarge(Exception):
    """For one launch."""


class Step(NamedTuple):
    name: str
    type: torch.dtype
    slot_dtype: torch.dtype
    slot: int
    a: Number
    b: Number


class Code(NamedTuple):
    steps: list[Step]
    inputs: list[tuple[Any, int]]  # Each access, and its slot.
    output_slots: list[int]
    slot_bytes: int


def _in_registers(value: Value) -> list[Value]:
    return [arg for arg in value.args if not arg.is_slot]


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
        follows = value.op == "store" and value.args[0].op not in ("load", "constant")
        return place[value.args[0] if follows else value], follows

    return sorted(values, key=turn)


class _Machine:
    """Follows the evaluator's state, while it writes the steps."""

    def __init__(self, slots: Sequence[Value]) -> None:
        values = _work_in_order(slots)
        self.work = [v for v in values if v.op not in ("input", "load", "constant")][::-1]
        self.steps: list[Step] = []
        self.x: Value | None = None
        self.y: Value | None = None
        self.inputs = [value for value in values if value.op == "input"]
        # Outputs keep their slots. So do broadcast inputs, which a warp may then load only once.
        kept = [*slots, *(value for value in self.inputs if value.access.is_broadcast)]
        self.uses_left = Counter([*kept, *(arg for value in values for arg in value.args)])
        self.places: dict[Value, int] = {}
        self.homes: dict[Value, Value] = {}  # The slot that a value can be loaded from.
        self.taken: set[int] = set()
        self.slot_bytes = 0
        for value in sorted(self.inputs, key=lambda value: -value.dtype.itemsize):
            self.allocate(value)
        self.homes |= {value: value.args[0] for value in values if value.op == "load"}

    def allocate(self, value: Value) -> None:
        place, width = 0, value.dtype.itemsize
        while not self.taken.isdisjoint(range(place, place + width)):
            place += width
        self.places[value] = place
        self.taken.update(range(place, place + width))
        self.slot_bytes = max(self.slot_bytes, place + width)

    def release(self, value: Value) -> None:
        self.uses_left[value] -= 1
        if self.uses_left[value] == 0 and value in self.homes:
            self.release(self.homes[value])
        elif self.uses_left[value] == 0 and value in self.places:
            self.taken -= set(range(self.places[value], self.places[value] + value.dtype.itemsize))

    def emit(
        self, name: str, value: Value, slot: Value | None = None, a: Number = 0, b: Number = 0
    ) -> None:
        place = self.places[slot] if slot else 0
        self.steps.append(Step(name, value.dtype, (slot or value).dtype, place, a, b))

    def is_elsewhere(self, value: Value) -> bool:
        return value.is_constant or value in self.homes

    def store(self, name: str, value: Value, slot: Value | None = None) -> None:
        """With no `slot`, this only sets `value` aside."""
        slot = slot or Value("store", value.dtype)
        self.allocate(slot)
        self.emit(name, value, slot)
        if slot.dtype is value.dtype and self.uses_left[value] and not self.is_elsewhere(value):
            self.homes[value] = slot
            self.uses_left[slot] += 1

    def would_lose(self, value: Value | None) -> bool:
        """If a register that holds `value` were overwritten."""
        return (
            bool(value and self.uses_left[value] and not self.is_elsewhere(value))
            and self.x is not self.y
        )

    def forms_with_slot(self, value: Value) -> list[tuple[str, Value, Value]]:
        """The ways to compute `value` that leave y alone: a step, its x, and what is in a slot."""
        if value.op not in _TAKE_SLOTS or value.dtype is not torch.float32:
            return []
        x, y = value.args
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
            if len(_in_registers(later)) == 2 and not self.forms_with_slot(later):
                return False
        return True

    def save_x(self, *, may_use_y: bool) -> None:
        if self.x and self.would_lose(self.x):
            if may_use_y and not self.would_lose(self.y) and self.is_y_idle_until(self.x):
                self.emit("keep", self.x)
                self.y = self.x
            else:
                self.store("store", self.x)

    def read(self, value: Value, load: str, fill: str) -> None:
        if value.is_constant:
            self.emit(fill, value, a=value.a)
        else:
            self.emit(load, value, self.homes[value])

    def swap(self, value: Value) -> None:
        self.emit("swap", value)
        self.x, self.y = self.y, self.x

    def put_in_x(self, value: Value, *, may_use_y: bool) -> None:
        if self.x is value:
            return
        if self.y is value and may_use_y and self.would_lose(self.x):
            return self.swap(value)
        self.save_x(may_use_y=may_use_y and self.y is not value)
        if self.y is value:
            self.emit("affine_from_y", value, a=1, b=NOTHING)
        else:
            self.read(value, "load", "fill")
        self.x = value

    def put_in_both(self, x: Value, y: Value) -> None:
        if self.y is x and x is not y and self.x is not x:
            if self.x is y:
                return self.swap(x)
            self.put_in_x(x, may_use_y=True)
        if self.y is not y:
            if self.y and self.would_lose(self.y):
                self.store("store_y", self.y)
            if self.x is y:
                self.emit("keep", y)
            else:
                self.read(y, "fetch", "fill_y")
            self.y = y
        self.put_in_x(x, may_use_y=False)

    def steps_to_arrange(self, x: Value, y: Value) -> int:
        moves = 1 if (self.x, self.y) == (y, x) else (self.x is not x) + (self.y is not y)
        return moves + 2 * (self.uses_left[x] > 1 and not self.is_elsewhere(x))

    def run(self, value: Value) -> None:
        name, operands = value.op, _in_registers(value)
        first, slot = operands[0], value.args[0] if value.args[0].is_slot else None
        forms = sorted(self.forms_with_slot(value), key=lambda form: form[1] is not self.x)
        is_in_y = self.y in operands and self.y is not self.x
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
        elif name == "affine" and self.y is first and self.x is not first:
            is_done_with = self.uses_left[first] == 1 or self.is_elsewhere(first)
            name = "affine_y" if is_done_with and self.would_lose(self.x) else "affine_from_y"
        else:
            self.put_in_x(first, may_use_y=True)

        self.work.pop()
        for operand in operands:
            self.release(operand)
        if name == "store":
            return self.store(name, first, value)
        if name != "affine_y":
            reads_y = name == "affine_from_y" or (len(operands) == 2 and not name.endswith("_slot"))
            self.save_x(may_use_y=not reads_y)
        self.emit(name, value, slot, value.a, value.b)
        if slot:
            self.release(slot)
        self.x, self.y = (self.x, value) if name == "affine_y" else (value, self.y)


def lower(slots: Sequence[Value]) -> Code:
    """Steps that fill `slots`, which are a kernel's outputs."""
    limits = _extension.native.LIMITS
    slots = paired(slots)
    machine = _Machine(slots)
    if len(machine.work) > limits["steps"] or len(machine.inputs) + len(slots) > limits["tensors"]:
        raise TooLarge
    while machine.work:
        machine.run(machine.work[-1])
    if len(machine.steps) > limits["steps"] or machine.slot_bytes > limits["slot_bytes"]:
        raise TooLarge
    inputs = [(value.access, machine.places[value]) for value in machine.inputs]
    return Code(machine.steps, inputs, [machine.places[slot] for slot in slots], machine.slot_bytes)
