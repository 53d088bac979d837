"""The dtypes that the evaluator knows, and PyTorch's rules for them."""

import math
import struct
from collections.abc import Iterable
from functools import reduce

import torch

from fastops._fuse.ir.symbols import Number, apply, is_float

HALVES = (torch.float16, torch.bfloat16)
FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
SUPPORTED = (torch.bool, *INTEGERS, *FLOAT8S, *HALVES, torch.float32, torch.float64)


def register_type(dtype: torch.dtype) -> torch.dtype:
    """What holds a value in the evaluator. A float32 does for integers of up to 16 bits."""
    if dtype in (torch.int32, torch.int64):
        return torch.int64
    return torch.float64 if dtype is torch.float64 else torch.float32


def math_dtype(dtype: torch.dtype) -> torch.dtype:
    """What arithmetic on `dtype` is done in."""
    return register_type(dtype) if dtype.is_floating_point else torch.int64


def holds_all(target: torch.dtype, source: torch.dtype) -> bool:
    """Whether a cast from `source` to `target` changes no value."""
    if target is source or source is torch.bool:
        return True
    if target is torch.bool or target.itemsize <= source.itemsize:
        return False
    if target.is_floating_point:
        return True
    return not source.is_floating_point


def dtype_of_number(number: Number) -> torch.dtype:
    if isinstance(number, bool):
        return torch.bool
    return torch.get_default_dtype() if is_float(number) else torch.int64


def promote(groups: Iterable[list[torch.dtype]]) -> torch.dtype:
    """`groups` has the dtypes of tensors, of 0-dim tensors, and of numbers.

    A later group counts only if it is of a higher kind: bool, integer or float.
    """

    def kind(dtype: torch.dtype) -> int:
        return 2 if dtype.is_floating_point else int(dtype is not torch.bool)

    return max((reduce(torch.promote_types, group) for group in groups if group), key=kind)


def _rounded_as(code: str, value: float) -> float:
    try:
        return float(struct.unpack(code, struct.pack(code, value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def to_float32(value: float) -> float:
    return _rounded_as("f", value)


def float32_below(value: float) -> float:
    """The largest float32 that is less than `value` as a float32, or NaN if none is."""
    value = to_float32(value)
    if not value > -math.inf:
        return math.nan
    (bits,) = struct.unpack("I", struct.pack("f", value or -0.0))
    return float(struct.unpack("f", struct.pack("I", bits - 1 if value > 0 else bits + 1))[0])


def _to_float16(value: float) -> float:
    return _rounded_as("e", to_float32(value))


def _to_bfloat16(value: float) -> float:
    if value != value:
        return value
    (bits,) = struct.unpack("I", struct.pack("f", to_float32(value)))
    nearest_even = bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", nearest_even))[0])


_ROUNDINGS = {
    torch.float64: float,
    torch.float32: to_float32,
    torch.float16: _to_float16,
    torch.bfloat16: _to_bfloat16,
}


def rounded(number: Number, dtype: torch.dtype) -> Number:
    """`number` as a tensor of `dtype` would hold it. Raises if an integer dtype cannot."""
    if dtype in _ROUNDINGS:
        return apply(_ROUNDINGS[dtype], number)
    if dtype is torch.bool:
        return int(number != 0)
    if dtype in FLOAT8S:
        return torch.tensor(float(number), device="cpu").to(dtype).item()
    if not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
        raise OverflowError(f"a number is out of range for {dtype}")
    return apply(int, number)
