"""Chooses a region's kernel: pointwise, by channel, with its rows on chip, or looping over them."""

from collections.abc import Sequence
from contextlib import suppress

import torch

from fastops import _extension
from fastops._fuse.codegen.code import Code, TooLarge
from fastops._fuse.codegen.generate import Stores, generate, generate_for_long_rows
from fastops._fuse.ir import opcodes
from fastops._fuse.ir.access import axes_of
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import Number, is_literal, product
from fastops._fuse.schedule.channels import channels_kernel
from fastops._fuse.schedule.indexing import NotOnChip
from fastops._fuse.schedule.regions import Kernel, Region

# A long row takes at most one SM. So the kernel needs this many rows for each SM to beat kernels
# that split a row. Fewer will do if those would read it several times, and any number if
# such a row is so short that their launches would take longer.
_ROWS_PER_SM, _ROWS_PER_SM_FOR_SEVERAL, _BRIEF_ROW = 4, 0.25, 2**16
_LONGEST_LOOP = 2**22  # This bounds the rounding error of a thread's running sum.

# A loss has many steps for each row. On chip, every warp of the row runs them for its one tile, so
# from this length a loop is faster, if the rows fill the GPU with a warp each. From
# _MIN_LOOPED_ROW it is with any number of rows.
_MIN_LOOPED_LOSS, _LOSS_ROWS_PER_SM = 768, 8

# The pointwise kernel loads a row's scalar, or a position, for each element. From these sizes on,
# a kernel with rows is faster even if nothing is reduced.
_MIN_ELEMENTS_PER_SM, _MIN_ROW_WITH_POSITIONS, _MIN_LOOPED_ROW = 4096, 256, 4096


def _fits_on_chip(code: Code, length: Number, device: torch.device) -> bool:
    types = (step.type for step in code.steps)
    widest = max(types, key=lambda dtype: dtype.itemsize, default=torch.float32)
    longest = _extension.native.longest_row(device, widest, code.slot_bytes, code.row_slot_bytes)
    return bool(length <= longest)


def _row_count(region: Region, row_axes: Sequence[int]) -> Number:
    return product([size for axis, size in enumerate(region.sizes) if axis not in row_axes])


def _as_looped_loss(region: Region, stores: Stores, kernel: Kernel, device: torch.device) -> Kernel:
    if any(step.opcode in (Opcode.ROW_PICK, Opcode.ADD_AT_COLUMN) for step in kernel.code.steps):
        least_rows = _LOSS_ROWS_PER_SM * _extension.native.sm_count(device)
        axes = kernel.row_axes
        has_many = _row_count(region, axes) >= least_rows
        if region.count(axes) >= (_MIN_LOOPED_LOSS if has_many else _MIN_LOOPED_ROW):
            with suppress(TooLarge):
                return kernel._replace(code=generate_for_long_rows(stores, axes))
    return kernel


def _reducing_long_rows(region: Region, stores: Stores, device: torch.device) -> Kernel:
    with suppress(TooLarge):
        code = generate_for_long_rows(stores, region.row_axes)
        length, rows = region.count(region.row_axes), _row_count(region, region.row_axes)
        reductions = sum(opcodes.info(step.opcode).reduces_row for step in code.steps)
        has_several = reductions > 1 or code.loops > 1
        per_sm = _ROWS_PER_SM_FOR_SEVERAL if has_several else _ROWS_PER_SM
        has_enough = rows >= per_sm * _extension.native.sm_count(device)
        if length <= (_LONGEST_LOOP if has_enough else _BRIEF_ROW * has_several):
            return Kernel(region.sizes, code, region.row_axes, True)
    raise NotOnChip(region.on_chip[0])


def _in_rows(
    region: Region, stores: Stores, pointwise: Code, device: torch.device
) -> Kernel | None:
    """For work with no reduction, such as a loss's gradient, if rows would make it faster."""
    steps = (step for position in stores[0][0].index for step in position.steps)
    long_axes = region.long_axes()
    row_axes = [axis for axis, step in steps if is_literal(step, 1) and axis in long_axes]
    if len(row_axes) != 1 or len(long_axes) < 2:
        return None
    inputs = [x.access for x in pointwise.inputs]
    scalars = sum(x.is_per_row(row_axes) and bool(axes_of(x.index)) for x in inputs)
    has_positions = any(not x.buffer.has_memory and not x.is_per_row(row_axes) for x in inputs)
    length, sm_count = region.count(row_axes), _extension.native.sm_count(device)
    if (
        scalars + has_positions < 2
        or length < (_MIN_ROW_WITH_POSITIONS if has_positions else _MIN_LOOPED_ROW + 1)
        or product(region.sizes) < _MIN_ELEMENTS_PER_SM * sm_count
    ):
        return None
    least_rows = _ROWS_PER_SM_FOR_SEVERAL * sm_count
    with suppress(TooLarge):
        if length <= _MIN_LOOPED_ROW:
            code = generate(stores, row_axes, has_whole_rows=True)
            if _fits_on_chip(code, length, device):
                return Kernel(region.sizes, code, row_axes, True)
        elif length <= _LONGEST_LOOP and _row_count(region, row_axes) >= least_rows:
            return Kernel(region.sizes, generate_for_long_rows(stores, row_axes), row_axes, True)
    return None


def _kernels(region: Region, stores: Stores, device: torch.device) -> list[Kernel]:
    has_whole_rows = bool(region.on_chip)
    try:
        code = generate(stores, region.row_axes, has_whole_rows=has_whole_rows)
    except TooLarge:
        if len(stores) == 1:
            raise
        # The pieces of one tensor stay together, since they may interleave in memory.
        buffers = [access.buffer for access, _ in stores]
        stores, half = sorted(stores, key=lambda x: buffers.index(x[0].buffer)), len(stores) // 2
        return _kernels(region, stores[:half], device) + _kernels(region, stores[half:], device)
    if has_whole_rows and not _fits_on_chip(code, region.count(region.row_axes), device):
        return [_reducing_long_rows(region, stores, device)]
    is_pointwise = not region.row_axes and not any(access.reduction for access, _ in stores)
    in_rows = _in_rows(region, stores, code, device) if is_pointwise else None
    kernel = in_rows or Kernel(region.sizes, code, region.row_axes, has_whole_rows)
    return [kernel if kernel.code.loops else _as_looped_loss(region, stores, kernel, device)]


def kernels_for(region: Region, device: torch.device) -> list[Kernel]:
    """Raises NotOnChip or TooLarge if a node must be stored first."""
    if not region.stores:
        return []
    kernel = channels_kernel(region, device)
    return [kernel] if kernel else _kernels(region, region.stores, device)
