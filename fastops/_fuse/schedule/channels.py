"""Whether a region suits the channels kernel, and along which axes a channel's elements lie."""

import math
from collections.abc import Collection
from itertools import groupby

import torch

from fastops import _extension
from fastops._fuse.codegen.channels import by_channel
from fastops._fuse.codegen.code import Code, TooLarge
from fastops._fuse.ir.access import Access, axes_of
from fastops._fuse.ir.symbols import Number, apply, product, value_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule.regions import Kernel, Region

# A block computes its channels' values and adds up their sums. That pays from this many terms in a
# sum, and with no sums from this many rows in a slab, as plan/channel_blocks.h draws it.
_MIN_TERMS, _MIN_ROWS = 64, 64
# The other kernels start sooner, and with no sums they are faster for fewer inputs by channel.
_MIN_ELEMENTS_PER_SM, _MIN_INPUTS = 8192, 3
# A further input is loaded for each element, if a value for each channel would make those shorter.
_MIN_SHORTENED = 256
_VEC_SIZE, _THREADS, _ELEMENTS = 8, 256, 16


def _constant_axes(region: Region, access: Access) -> set[int]:
    return set(range(len(region.sizes))) - axes_of(access.index)


def _broadcast_inputs(region: Region) -> list[Access]:
    values = in_order((slot for _, slot in region.stores), lambda value: value.args)
    return [x.access for x in values if x.access and x.access.is_broadcast]


def _row_axes(region: Region) -> list[int]:
    """Those along which the sums and the small outputs are constant, and then most small inputs."""
    long_axes, everything = set(region.long_axes()), set(range(len(region.sizes)))
    inputs = _broadcast_inputs(region)
    required = [x for x, _ in region.stores if x.reduction or x.is_broadcast]
    required += [x for x in inputs if x.buffer.dtype is torch.float64]
    axes = everything.intersection(*(_constant_axes(region, x) for x in required))
    has_any = bool(required)
    options = [_constant_axes(region, x) for x in inputs if axes_of(x.index)]
    for own in sorted(options, key=lambda own: -value_of(region.count(list(own)))):
        is_free = not has_any or long_axes.isdisjoint(axes - own)
        if is_free or value_of(region.count(list(axes & own))) >= _MIN_SHORTENED:
            axes, has_any = axes & own, True
    return sorted(axes) if has_any and not long_axes.isdisjoint(axes) else []


def _rows_of_slab(inner: int, length: int) -> int:
    return 0 if length % _VEC_SIZE else length // math.lcm(inner, _VEC_SIZE)


def _most_rows(region: Region, row_axes: Collection[int]) -> Number:
    """Of a slab that is whole vectors, in the order of the first output's memory."""
    steps = dict(step for position in region.stores[0][0].index for step in position.steps)
    order = sorted(region.long_axes(), key=lambda axis: value_of(steps.get(axis, 0)))
    most, inner = 0, 1
    for is_run, axes in groupby(order, row_axes.__contains__):
        length = inner * region.count(list(axes))
        most = apply(max, most, apply(_rows_of_slab, inner, length)) if is_run else most
        inner = length
    return most


def _pays(region: Region, row_axes: list[int], device: torch.device) -> bool:
    if region.is_of_norm:
        return True
    has_sums = any(x.reduction for x, _ in region.stores)
    inputs = [x for x in _broadcast_inputs(region) if axes_of(x.index) and x.is_per_row(row_axes)]
    if not has_sums and len(inputs) < _MIN_INPUTS:
        return False
    if product(region.sizes) < _MIN_ELEMENTS_PER_SM * _extension.native.sm_count(device):
        return False
    if has_sums:
        return bool(region.count(row_axes) >= _MIN_TERMS)
    return bool(_most_rows(region, row_axes) >= _MIN_ROWS)


def fits_in_a_block(code: Code, device: torch.device, threads: int = _THREADS) -> bool:
    """It takes as much shared memory as a row would with that many threads."""
    slot_bytes = max(code.slot_bytes, math.ceil(code.row_slot_bytes / _ELEMENTS))
    own_bytes = code.channel_bytes or 0
    longest = _extension.native.longest_row(device, torch.float32, slot_bytes, own_bytes)
    return longest >= threads * _ELEMENTS


def channels_kernel(region: Region, device: torch.device) -> Kernel | None:
    if region.row_axes or not region.placed or not all(region.sizes):
        return None
    if not (row_axes := _row_axes(region)) or not _pays(region, row_axes, device):
        return None
    try:
        code = by_channel(region.stores, row_axes)
    except TooLarge:
        return None
    return Kernel(region.sizes, code, row_axes) if fits_in_a_block(code, device) else None
