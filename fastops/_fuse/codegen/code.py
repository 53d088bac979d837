"""What codegen makes of a kernel: a program for the evaluator, and the slots of its operands."""

from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse.ir.access import Access
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import Number


class TooLarge(Exception):
    """The work does not fit in one launch."""


class Step(NamedTuple):
    opcode: Opcode
    type: torch.dtype
    slot_dtype: torch.dtype
    slot: int
    a: Number
    b: Number
    is_per_row: bool
    part: int = 0  # Of a program with loops. See csrc/kernels/fuse/isa/program.h.


class Operand(NamedTuple):
    access: Access
    slot: int
    part: int = 0


class Code(NamedTuple):
    steps: list[Step]
    inputs: list[Operand]
    outputs: list[Operand]
    slot_bytes: int
    row_slot_bytes: int
    loops: int = 0
    # For the channels kernel, a thread's shared memory for its channels' sums and values.
    channel_bytes: int | None = None

    @property
    def has_channels(self) -> bool:
        return self.channel_bytes is not None

    def check_size(self, *, has_rows: bool, accumulators: int = 0) -> None:
        limits = _extension.native.LIMITS
        is_in_rows = (has_rows or accumulators) and not self.has_channels
        most_bytes = limits["slot_bytes_in_rows" if is_in_rows else "slot_bytes"]
        added_steps = accumulators * limits["steps_per_accumulator"] + 2 * self.loops
        if (
            len(self.steps) + added_steps > limits["steps"]
            or len(self.inputs) + len(self.outputs) > limits["tensors"]
            or max(self.slot_bytes, self.row_slot_bytes) > most_bytes
            or self.loops > limits["loops"]
        ):
            raise TooLarge
