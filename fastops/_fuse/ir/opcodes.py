"""The evaluator's opcodes. csrc/kernels/fuse/isa/opcodes.def defines them, with their flags."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

from fastops import _extension

# The names are repeated here for mypy. INPUT is no step, but the slot that an input is copied to.
Opcode = IntEnum(
    "Opcode",
    "INPUT LOAD LOAD_Y STORE STORE_SATURATED STORE_Y MOVE_TO_Y SWAP ROUND_TO_BFLOAT16 "
    "ROUND_TO_HALF FILL FILL_Y AFFINE AFFINE_Y AFFINE_FROM_Y SCALE_ADD ADD_SCALED MULTIPLY "
    "AFFINE_MULTIPLY MULTIPLY_ADD SQUARE DIVIDE POWER SCALE_ADD_SLOT ADD_SCALED_SLOT "
    "MULTIPLY_SLOT AFFINE_MULTIPLY_SLOT SELECT_WITHIN_SLOT ADD_PRODUCT SUBTRACT_PRODUCT MAXIMUM "
    "MINIMUM CLAMP CLAMP_KEEPING_ZEROS LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL "
    "LESS_CONSTANT LESS_EQUAL_CONSTANT GREATER_CONSTANT GREATER_EQUAL_CONSTANT EQUAL_CONSTANT "
    "NOT_EQUAL_CONSTANT WITHIN SELECT_WITHIN MAXIMUM_GRADIENT MINIMUM_GRADIENT SELECT "
    "SELECT_SWAPPED SELECT_CONSTANT SELECT_CONSTANT_SWAPPED AND OR XOR ABS ROUND FLOOR CEIL TRUNC "
    "RECIPROCAL SQRT RSQRT EXP EXPM1 LOG LOG1P SIN COS TANH ERF FAST_EXP FAST_TANH FAST_SIGMOID "
    "ROW_SUM ROW_SUM_OF_SQUARES ROW_DOT ROW_DOT_SLOT ROW_MAXIMUM ROW_MINIMUM ROW_MAGNITUDE "
    "FILL_FROM_ROW FILL_Y_FROM_ROW TIMES_ROW PLUS_ROW OVER_ROW ADD_TIMES_ROW ADD_TIMES_ROW_SLOT "
    "TIMES_ROW_SLOT PLUS_ROW_SLOT ACCUMULATE_SUM ACCUMULATE_MAXIMUM ACCUMULATE_MINIMUM ",
)


class OpcodeInfo(NamedTuple):
    number: int = -1
    reads_a: bool = False
    reads_b: bool = False
    has_slot: bool = False
    reduces_row: bool = False


@cache
def info(opcode: Opcode) -> OpcodeInfo:
    name = opcode.name.replace("_", "").lower()
    return OpcodeInfo() if opcode is Opcode.INPUT else OpcodeInfo(*_extension.native.OPCODES[name])
