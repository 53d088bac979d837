"""The evaluator's opcodes. csrc/kernels/fuse/isa/opcodes.def defines them, with their flags."""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from fastops import _extension


class OpcodeInfo(NamedTuple):
    number: int = -1
    reads_a: bool = False
    reads_b: bool = False
    has_slot: bool = False
    reduces_row: bool = False


class FastEnum(Enum):
    __hash__ = object.__hash__  # Enum's own runs Python code, and tracing hashes every op.


class Opcode(FastEnum):
    INPUT = auto()  # Not a step: the slot that an input is copied to before the first.
    LOAD = auto()
    LOAD_Y = auto()
    STORE = auto()
    STORE_SATURATED = auto()
    STORE_Y = auto()
    MOVE_TO_Y = auto()
    SWAP = auto()
    ROUND_TO_BFLOAT16 = auto()
    ROUND_TO_HALF = auto()
    FILL = auto()
    FILL_Y = auto()
    AFFINE = auto()
    AFFINE_Y = auto()
    AFFINE_FROM_Y = auto()
    SCALE_ADD = auto()
    ADD_SCALED = auto()
    MULTIPLY = auto()
    AFFINE_MULTIPLY = auto()
    MULTIPLY_ADD = auto()
    SQUARE = auto()
    DIVIDE = auto()
    POWER = auto()
    SCALE_ADD_SLOT = auto()
    ADD_SCALED_SLOT = auto()
    MULTIPLY_SLOT = auto()
    AFFINE_MULTIPLY_SLOT = auto()
    SELECT_WITHIN_SLOT = auto()
    ADD_PRODUCT = auto()
    SUBTRACT_PRODUCT = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    CLAMP = auto()
    CLAMP_KEEPING_ZEROS = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS_CONSTANT = auto()
    LESS_EQUAL_CONSTANT = auto()
    GREATER_CONSTANT = auto()
    GREATER_EQUAL_CONSTANT = auto()
    EQUAL_CONSTANT = auto()
    NOT_EQUAL_CONSTANT = auto()
    WITHIN = auto()
    SELECT_WITHIN = auto()
    MAXIMUM_GRADIENT = auto()
    MINIMUM_GRADIENT = auto()
    SELECT = auto()
    SELECT_SWAPPED = auto()
    SELECT_CONSTANT = auto()
    SELECT_CONSTANT_SWAPPED = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ABS = auto()
    ROUND = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    RECIPROCAL = auto()
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ERF = auto()
    FAST_EXP = auto()
    FAST_TANH = auto()
    FAST_SIGMOID = auto()
    ROW_SUM = auto()
    ROW_SUM_OF_SQUARES = auto()
    ROW_DOT = auto()
    ROW_DOT_SLOT = auto()
    ROW_MAXIMUM = auto()
    ROW_MINIMUM = auto()
    ROW_MAGNITUDE = auto()
    FILL_FROM_ROW = auto()
    FILL_Y_FROM_ROW = auto()
    TIMES_ROW = auto()
    PLUS_ROW = auto()
    OVER_ROW = auto()
    ADD_TIMES_ROW = auto()
    ADD_TIMES_ROW_SLOT = auto()
    TIMES_ROW_SLOT = auto()
    PLUS_ROW_SLOT = auto()
    ACCUMULATE_SUM = auto()
    ACCUMULATE_MAXIMUM = auto()
    ACCUMULATE_MINIMUM = auto()

    @cached_property
    def info(self) -> OpcodeInfo:
        if self is Opcode.INPUT:
            return OpcodeInfo()
        return OpcodeInfo(*_extension.native.OPCODES[self.name.replace("_", "").lower()])
