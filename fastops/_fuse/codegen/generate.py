"""Codegen's passes, in their order."""

from collections.abc import Sequence

import torch

from fastops._fuse.codegen.code import Code, Operand
from fastops._fuse.codegen.kernel_ir import Value
from fastops._fuse.codegen.loops import in_loops
from fastops._fuse.codegen.narrowing import narrowed
from fastops._fuse.codegen.regalloc import allocate_registers
from fastops._fuse.codegen.row_scalars import with_row_scalars
from fastops._fuse.ir.access import Access

Stores = Sequence[tuple[Access, Value]]  # A kernel's outputs, each with the slot that it leaves.


def _lowered(stores: Stores, row_axes: Sequence[int], has_whole_rows: bool) -> list[Value]:
    if row_axes:
        return narrowed(with_row_scalars(stores, row_axes, has_whole_rows), torch.float32)
    slots = narrowed([slot for _, slot in stores], torch.float32)
    return slots if any(x.is_accumulator for x in slots) else narrowed(slots, torch.int32)


def generate(stores: Stores, row_axes: Sequence[int], *, has_whole_rows: bool) -> Code:
    """Raises TooLarge."""
    slots = _lowered(stores, row_axes, has_whole_rows)
    made = allocate_registers(slots)
    outputs = [Operand(x, slot) for (x, _), slot in zip(stores, made.output_slots, strict=True)]
    code = Code(made.steps, made.inputs, outputs, made.slot_bytes, made.row_slot_bytes)
    code.check_size(has_rows=bool(row_axes), accumulators=sum(x.is_accumulator for x in slots))
    return code


def generate_for_long_rows(stores: Stores, row_axes: Sequence[int]) -> Code:
    """Raises TooLarge, also for work that the kernel for long rows lacks."""
    slots = _lowered(stores, row_axes, has_whole_rows=True)
    code = in_loops([(x, slot) for (x, _), slot in zip(stores, slots, strict=True)])
    code.check_size(has_rows=True)
    return code
