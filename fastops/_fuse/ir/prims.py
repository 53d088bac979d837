"""The primitives that a graph's nodes compute. Every traced op is made of these.

Each stage matches on `Primitive` exhaustively, so mypy names the places that a new one has missed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import torch

from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.stochastic_rounding import round_stochastically
from fastops._fuse.ir.symbols import Number

# Takes the gradient, the result and the operands, and gives each operand's gradient. None is zero.
Rule: TypeAlias = Callable[..., Sequence[Any]]


class Op(Enum):
    INPUT = auto()
    IOTA = auto()  # 0, 1, 2 and so on, in one dimension of int32.
    CAST = auto()
    DOWNCAST = auto()  # Ends an op of 16 bits that was computed in float32. It need not round.
    DETACH = auto()
    STRAIGHT_THROUGH = auto()  # The value of its first argument, with the gradient of its second.
    FMA = auto()
    ADD_GRADIENTS = auto()  # Unlike an FMA, this may skip a term that is a constant zero.
    WHERE = auto()


class Math(Enum):
    """Elementwise functions, each with its step and its PyTorch function."""

    ABS = Opcode.ABS, torch.abs
    ROUND = Opcode.ROUND, torch.round
    FLOOR = Opcode.FLOOR, torch.floor
    CEIL = Opcode.CEIL, torch.ceil
    TRUNC = Opcode.TRUNC, torch.trunc
    RECIPROCAL = Opcode.RECIPROCAL, torch.reciprocal
    SQRT = Opcode.SQRT, torch.sqrt
    RSQRT = Opcode.RSQRT, torch.rsqrt
    EXP = Opcode.EXP, torch.exp
    EXP2 = Opcode.EXP2, torch.exp2
    EXPM1 = Opcode.EXPM1, torch.expm1
    LOG = Opcode.LOG, torch.log
    LOG2 = Opcode.LOG2, torch.log2
    LOG10 = Opcode.LOG10, torch.log10
    LOG1P = Opcode.LOG1P, torch.log1p
    SIN = Opcode.SIN, torch.sin
    COS = Opcode.COS, torch.cos
    TAN = Opcode.TAN, torch.tan
    ASIN = Opcode.ASIN, torch.asin
    ACOS = Opcode.ACOS, torch.acos
    ATAN = Opcode.ATAN, torch.atan
    TANH = Opcode.TANH, torch.tanh
    ERF = Opcode.ERF, torch.erf
    SIGMOID = Opcode.FAST_SIGMOID, torch.sigmoid  # Without fast math it is several steps.
    DIVIDE = Opcode.DIVIDE, torch.div
    POWER = Opcode.POWER, torch.pow
    ATAN2 = Opcode.ATAN2, torch.atan2
    FMOD = Opcode.FMOD, torch.fmod
    MAXIMUM = Opcode.MAXIMUM, torch.maximum
    MINIMUM = Opcode.MINIMUM, torch.minimum
    ROUND_STOCHASTICALLY = Opcode.ROUND_STOCHASTICALLY, round_stochastically
    # The rest are for integers.
    AND = Opcode.AND, torch.bitwise_and
    OR = Opcode.OR, torch.bitwise_or
    XOR = Opcode.XOR, torch.bitwise_xor
    FLOOR_DIVIDE = Opcode.FLOOR_DIVIDE, torch.floor_divide
    REMAINDER = Opcode.REMAINDER, torch.remainder
    SHIFT_LEFT = Opcode.SHIFT_LEFT, torch.bitwise_left_shift
    SHIFT_RIGHT = Opcode.SHIFT_RIGHT, torch.bitwise_right_shift

    def __init__(self, opcode: Opcode, in_torch: Callable[..., torch.Tensor]) -> None:
        self.opcode, self.in_torch = opcode, in_torch


class Compare(Enum):
    """Comparisons, each with its steps for two values and for a constant."""

    LESS = Opcode.LESS, Opcode.LESS_CONSTANT, torch.lt
    LESS_EQUAL = Opcode.LESS_EQUAL, Opcode.LESS_EQUAL_CONSTANT, torch.le
    GREATER = Opcode.GREATER, Opcode.GREATER_CONSTANT, torch.gt
    GREATER_EQUAL = Opcode.GREATER_EQUAL, Opcode.GREATER_EQUAL_CONSTANT, torch.ge
    EQUAL = Opcode.EQUAL, Opcode.EQUAL_CONSTANT, torch.eq
    NOT_EQUAL = Opcode.NOT_EQUAL, Opcode.NOT_EQUAL_CONSTANT, torch.ne

    def __init__(
        self, opcode: Opcode, with_constant: Opcode, in_torch: Callable[..., torch.Tensor]
    ) -> None:
        self.opcode, self.with_constant, self.in_torch = opcode, with_constant, in_torch

    @property
    def mirrored(self) -> "Compare":
        """The comparison that gives the same answer with its operands exchanged."""
        pairs = {Compare.LESS: Compare.GREATER, Compare.LESS_EQUAL: Compare.GREATER_EQUAL}
        return (pairs | {b: a for a, b in pairs.items()}).get(self, self)


class ReduceOp(Enum):
    """Each has its number in csrc/kernels/core/reduce_op.h, and its steps along and across rows."""

    SUM = 1, Opcode.ROW_SUM, Opcode.ACCUMULATE_SUM
    AMAX = 2, Opcode.ROW_MAXIMUM, Opcode.ACCUMULATE_MAXIMUM
    AMIN = 3, Opcode.ROW_MINIMUM, Opcode.ACCUMULATE_MINIMUM

    def __init__(self, number: int, along_row: Opcode, across_rows: Opcode) -> None:
        self.number, self.along_row, self.across_rows = number, along_row, across_rows


# The primitives below have attributes. They compare by identity, since `==` on a symbol is a guard.


@dataclass(eq=False)
class Constant:
    number: Number


@dataclass(eq=False)
class Clamp:
    low: Number
    high: Number
    orders_zeros: bool  # Whether -0 counts as less than +0.


@dataclass(eq=False)
class Rearrange:
    """Permutes, squeezes and broadcasts. Source dimension i becomes `dims[i]`, or is dropped."""

    dims: tuple[int | None, ...]


@dataclass(eq=False)
class Slice:
    dim: int
    start: Number
    step: Number


@dataclass(eq=False)
class Reshape:
    """To the node's own shape."""


@dataclass(eq=False)
class Cat:
    dim: int


@dataclass(eq=False)
class Reduce:
    op: ReduceOp
    dims: tuple[int, ...]  # They stay, with a size of 1.
    scale: Number = 1  # Of a sum.
    must_match: bool = False  # Of an extreme: backward will look for it among the terms, by `==`.
    # Of a sum: it is a norm's, and best left to the channels kernel, which may reassociate it.
    by_channel: bool = False


@dataclass(eq=False)
class Custom:
    """The value of its first argument, with `rule` for the gradients of the others."""

    rule: Rule


View: TypeAlias = Rearrange | Slice | Reshape
Primitive: TypeAlias = Op | Math | Compare | Constant | Clamp | View | Cat | Reduce | Custom
