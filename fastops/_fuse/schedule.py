"""A partition in the form that the extension reads. csrc/torch/fuse/schedule.h has the fields."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse import partition, regions
from fastops._fuse.computation import Computation, Input, Output
from fastops._fuse.regions import Buffer
from fastops._fuse.symbols import Formulas, Shape, product

_START, _MEMORY = -1, -1
_FOLDS = {None: 0, "sum": 1, "amax": 2, "amin": 3}


class TensorSpec(NamedTuple):
    dtype: torch.dtype
    sizes: list[int]
    strides: list[int]


class Term(NamedTuple):
    axis: int
    dim: int
    step: int


class Access(NamedTuple):
    tensor: int
    slot: int
    is_output: bool
    keeps_slot: bool
    is_bits: bool
    is_per_row: bool
    terms: list[Term]
    # These are for a total.
    fold: int
    slot_dtype: torch.dtype
    dtype: torch.dtype
    scale: int


class Instruction(NamedTuple):
    opcode: int
    type: torch.dtype
    slot_dtype: torch.dtype
    slot: int
    a: int
    b: int
    is_per_row: bool


class Kernel(NamedTuple):
    sizes: list[int]
    accesses: list[Access]
    instructions: list[Instruction]
    slot_bytes: int
    row_slot_bytes: int
    row_axes: int
    has_whole_rows: bool


class Action(NamedTuple):
    kernel: Kernel
    makes: list[int]
    frees: list[int]


class Schedule:
    """Adds the numbers that it refers to to `formulas`."""

    def __init__(
        self,
        computation: Computation,
        buffers: dict[Input | Output, Buffer],
        launches: Sequence[partition.Kernel],
        formulas: Formulas,
    ) -> None:
        self._place_of = formulas.place_of
        uses = [dict.fromkeys(x.buffer for x in launch.accesses()) for launch in launches]
        every = dict.fromkeys([*buffers.values(), *(buffer for used in uses for buffer in used)])
        self._ids = {buffer: i for i, buffer in enumerate(every)}

        self.input_count = len(computation.inputs)
        self.tensors = [self._spec(buffer) for buffer in every]
        self.actions = [Action(self._kernel(launch), [], []) for launch in launches]
        lasting = set(buffers.values())
        # Memory must not run out once an input has been overwritten.
        overwritten = {buffers[y] for y in computation.outputs if y.into}
        writers = (
            i
            for i, x in enumerate(launches)
            if any(access.buffer in overwritten for access in x.outputs)
        )
        first_write = next(writers, len(launches))
        for buffer, tensor in list(self._ids.items())[self.input_count :]:
            users = [i for i, used in enumerate(uses) if buffer in used]
            self.actions[min(users[0], first_write)].makes.append(tensor)
            if buffer not in lasting:
                self.actions[users[-1]].frees.append(tensor)

        ids = {x: self._ids[buffer] for x, buffer in buffers.items()}
        self.results = [None if x is None else ids[x] for x in computation.results]
        self.writes = [(ids[y], y.version) for y in computation.outputs if y.into or y.version]
        self.tracked_inputs = [ids[x] for x in computation.tracked_inputs()]
        self.tracked_outputs = [ids[y] for y in computation.tracked_outputs()]
        self.saved = [ids[x] for x in computation.saved]

    def _places(self, numbers: Shape) -> list[int]:
        return [self._place_of(number) for number in numbers]

    def _spec(self, buffer: Buffer) -> TensorSpec:
        if buffer.is_bits:
            words = (product(buffer.shape) + 31) // 32
            return TensorSpec(torch.uint8, self._places((words * 4,)), self._places((1,)))
        return TensorSpec(
            buffer.dtype, self._places(buffer.shape), self._places(buffer.strides or ())
        )

    def _access(
        self, access: regions.Access, slot: int, row_axes: Sequence[int], *, is_output: bool
    ) -> Access:
        buffer, total = access.buffer, access.total
        terms = [
            Term(axis, dim if buffer.strides is None else _MEMORY, self._place_of(step))
            for dim, position in enumerate(access.index)
            for axis, step in ((_START, position.start), *position.steps)
            if type(step) is not int or step
        ]
        return Access(
            self._ids[buffer],
            slot,
            is_output,
            access.is_broadcast and not is_output,
            buffer.is_bits,
            access.is_per_row(row_axes),
            terms,
            _FOLDS[total.op if total else None],
            (total or buffer).dtype,
            buffer.dtype,
            self._place_of(total.detail[0] if total and total.op == "sum" else 1),
        )

    def _kernel(self, launch: partition.Kernel) -> Kernel:
        code, rows, opcodes = launch.code, launch.row_axes, _extension.native.OPCODES
        outputs = zip(launch.outputs, code.output_slots, strict=True)
        accesses = [self._access(x, slot, rows, is_output=True) for x, slot in outputs]
        accesses += [self._access(x, slot, rows, is_output=False) for x, slot in code.inputs]
        instructions = [
            Instruction(
                opcodes[name],
                kind,
                slot_dtype,
                slot,
                self._place_of(a),
                self._place_of(b),
                is_per_row,
            )
            for name, kind, slot_dtype, slot, a, b, is_per_row in code.steps
        ]
        return Kernel(
            self._places(launch.sizes),
            accesses,
            instructions,
            code.slot_bytes,
            code.row_slot_bytes,
            sum(1 << axis for axis in rows),
            launch.has_whole_rows,
        )
