"""A partition in the form that the extension reads. csrc/torch/fuse/schedule.h has the fields."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse import regions
from fastops._fuse.computation import Computation, Input, Output
from fastops._fuse.partition import Pointwise, Reduction
from fastops._fuse.regions import Buffer
from fastops._fuse.symbols import Formulas, Shape, product

_START, _MEMORY = -1, -1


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
    terms: list[Term]


class Instruction(NamedTuple):
    opcode: int
    type: torch.dtype
    slot_dtype: torch.dtype
    slot: int
    a: int
    b: int


class Kernel(NamedTuple):
    sizes: list[int]
    accesses: list[Access]
    instructions: list[Instruction]
    slot_bytes: int


class Sum(NamedTuple):
    out: int
    source: int
    dims: int


class Action(NamedTuple):
    work: Kernel | Sum
    makes: list[int]
    frees: list[int]


def buffers_of(launch: Pointwise | Reduction) -> list[Buffer]:
    if isinstance(launch, Reduction):
        return [launch.out, launch.source]
    return [x.buffer for x in launch.accesses()]


class Schedule:
    """Adds the numbers that it refers to to `formulas`."""

    def __init__(
        self,
        computation: Computation,
        buffers: dict[Input | Output, Buffer],
        launches: Sequence[Pointwise | Reduction],
        formulas: Formulas,
    ) -> None:
        self._place_of = formulas.place_of
        uses = [dict.fromkeys(buffers_of(launch)) for launch in launches]
        every = dict.fromkeys([*buffers.values(), *(buffer for used in uses for buffer in used)])
        self._ids = {buffer: i for i, buffer in enumerate(every)}

        self.input_count = len(computation.inputs)
        self.tensors = [self._spec(buffer) for buffer in every]
        self.actions = [Action(self._work(launch), [], []) for launch in launches]
        lasting = set(buffers.values())
        # Memory must not run out once an input has been overwritten.
        overwritten = {buffers[y] for y in computation.outputs if y.into}
        writers = (
            i
            for i, x in enumerate(launches)
            if isinstance(x, Pointwise)
            and any(access.buffer in overwritten for access in x.outputs)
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

    def _access(self, access: regions.Access, slot: int, *, is_output: bool) -> Access:
        buffer = access.buffer
        terms = [
            Term(axis, dim if buffer.strides is None else _MEMORY, self._place_of(step))
            for dim, position in enumerate(access.index)
            for axis, step in ((_START, position.start), *position.steps)
            if type(step) is not int or step
        ]
        keeps_slot = access.is_broadcast and not is_output
        return Access(self._ids[buffer], slot, is_output, keeps_slot, buffer.is_bits, terms)

    def _work(self, launch: Pointwise | Reduction) -> Kernel | Sum:
        if isinstance(launch, Reduction):
            return Sum(
                self._ids[launch.out], self._ids[launch.source], sum(1 << d for d in launch.dims)
            )
        code, opcodes = launch.code, _extension.native.OPCODES
        outputs = zip(launch.outputs, code.output_slots, strict=True)
        accesses = [self._access(access, slot, is_output=True) for access, slot in outputs]
        accesses += [self._access(access, slot, is_output=False) for access, slot in code.inputs]
        instructions = [
            Instruction(opcodes[name], kind, slot_dtype, slot, self._place_of(a), self._place_of(b))
            for name, kind, slot_dtype, slot, a, b in code.steps
        ]
        return Kernel(self._places(launch.sizes), accesses, instructions, code.slot_bytes)
