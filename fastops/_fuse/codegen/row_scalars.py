"""Finds the values that are the same along a row, such as its mean, and marks them `is_per_row`.

The evaluator computes those once, in the row's own registers. An elementwise step takes such a
scalar as its last argument if an opcode allows that, and otherwise after a FILL_FROM_ROW.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from fastops._fuse.codegen.kernel_ir import Value, is_negative_zero
from fastops._fuse.ir import dtypes, opcodes
from fastops._fuse.ir.access import Access
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import is_literal, key_of
from fastops._fuse.ir.toposort import in_order

_SUMS = (Opcode.ROW_SUM, Opcode.ROW_SUM_OF_SQUARES, Opcode.ROW_DOT)


class _Placement:
    def __init__(self, column_axis: int | None) -> None:
        self._column_axis = column_axis  # The only axis of rows that are whole.
        self.shared: set[Value] = set()  # Merging one of these into its user would save nothing.
        # A sum's bits depend on its order anyway, so arithmetic on it may be reassociated.
        self.summed: set[Value] = set()
        self._broadcasts: dict[Value, Value] = {}

    def for_elements(self, value: Value) -> Value:
        if not value.is_per_row:
            return value
        if value not in self._broadcasts:
            op, source = Opcode.FILL_FROM_ROW, value
            if value.is_slot:
                kind = dtypes.register_type(value.dtype)
                load = Value(Opcode.LOAD, kind, (value,), is_per_row=True)
                op, source = Opcode.STORE, self.for_elements(value.args[0] if value.args else load)
            self._broadcasts[value] = Value(op, value.dtype, (source,))
        return self._broadcasts[value]

    def _is_column(self, value: Value) -> bool:
        access = value.args[0].access if value.op is Opcode.LOAD else None
        if not access or access.buffer.has_memory:
            return False
        ((start, steps),) = access.index
        is_along_row = len(steps) == 1 and steps[0][0] == self._column_axis
        return is_along_row and is_literal(start, 0) and is_literal(steps[0][1], 1)

    def _selected_column(self, value: Value, otherwise: float) -> Value | None:
        """For `where(column == index, x, otherwise)` in float32, the row's index."""
        is_select = value.op is Opcode.SELECT_CONSTANT and key_of(value.a) == key_of(otherwise)
        if not is_select or value.dtype is not torch.float32 or value.is_per_row:
            return None
        for test in value.args[0].args:
            if test.op is Opcode.EQUAL and test.dtype is torch.int64:
                for column, index in (test.args, test.args[::-1]):
                    if self._is_column(column) and index.op is Opcode.FILL_FROM_ROW:
                        return index.args[0]
        return None

    def _add_at_column(self, v: Value, addend: Value, x: Value, sign: int) -> Value | None:
        """For `x * sign + addend`, where that is a scalar at one column and otherwise 0."""
        index = self._selected_column(addend, 0) or self._selected_column(addend, 0.0)
        if not index or addend.args[1].op is not Opcode.FILL_FROM_ROW:
            return None
        if x.is_pure(Opcode.TIMES_ROW) and x not in self.shared:
            x = replace(x, a=x.a * sign, b=0)
        else:
            x = Value(Opcode.AFFINE, x.dtype, (self.for_elements(x),), a=sign, b=0)
        slot = Value(Opcode.STORE, x.dtype, addend.args[1].args, is_per_row=True)
        return replace(v, op=Opcode.ADD_AT_COLUMN, args=(slot, x, index), a=1)

    def _row_reduction(self, v: Value) -> Value:
        (x,) = v.args
        if v.op is Opcode.ROW_MAXIMUM and (index := self._selected_column(x, -math.inf)):
            return replace(v, op=Opcode.ROW_PICK, args=(x.args[1], index), is_per_row=True)
        if v.op is Opcode.ROW_SUM and x.scales_by(-1) and x not in self.shared:
            v, x = replace(v, a=-v.a, b=0), x.args[0]
        op = v.op
        args: tuple[Value, ...] = (self.for_elements(x),)
        if x not in self.shared and not x.is_per_row:
            if op is Opcode.ROW_SUM and x.is_pure(Opcode.MULTIPLY):
                args = tuple(dict.fromkeys(x.args))
                op = Opcode.ROW_DOT if len(args) == 2 else Opcode.ROW_SUM_OF_SQUARES
            elif op is Opcode.ROW_MAXIMUM and x.op is Opcode.ABS:
                op, args = Opcode.ROW_MAGNITUDE, x.args
        return replace(v, op=op, args=args, is_per_row=True)

    def _times_row(self, v: Value, x: Value, row: Value) -> Value:
        scale = 1
        if row.is_pure(Opcode.AFFINE) and row not in self.shared and row.args[0].is_per_row:
            row, scale = row.args[0], row.a
        if x.is_pure(Opcode.AFFINE) and x not in self.shared and row in self.summed:
            x, scale = x.args[0], scale * x.a
        return replace(v, op=Opcode.TIMES_ROW, args=(x, row), a=scale)

    def _scale_add(self, v: Value) -> Value | None:
        orders = [v.args, *([v.args[::-1]] if is_literal(v.a, 1) else [])]
        sign = is_literal(v.a, 1) - is_literal(v.a, -1)
        for scaled, other in orders if sign else ():
            if merged := self._add_at_column(v, other, scaled, sign):
                return merged
        for scaled, other in orders:
            if scaled.is_per_row:
                return replace(v, op=Opcode.PLUS_ROW, args=(other, scaled))
        for scaled, other in orders:
            is_product = scaled.is_pure(Opcode.TIMES_ROW)
            if is_product and scaled not in self.shared and scaled.args[1] in self.summed:
                args = (self.for_elements(other), *scaled.args)
                return replace(v, op=Opcode.ADD_TIMES_ROW, args=args, a=v.a * scaled.a)
        return None

    def place(self, v: Value) -> Value:
        """`v`'s arguments have been placed."""
        if opcodes.info(v.op).reduces_row:
            return self._row_reduction(v)
        if not v.is_accumulator and all(x.is_per_row or x.is_constant for x in v.args):
            x = v.args[0]
            is_own_sum = x.op in _SUMS and is_literal(x.b, 0) and x not in self.shared
            if v.op is Opcode.AFFINE and is_own_sum:
                return replace(x, a=x.a * v.a, b=x.b if is_negative_zero(v.b) else v.b)
            return replace(v, is_per_row=True)
        if v.op is Opcode.MULTIPLY and any(x.is_per_row for x in v.args):
            return self._times_row(v, *sorted(v.args, key=lambda x: x.is_per_row))
        if v.op is Opcode.DIVIDE and v.args[1].is_per_row:
            return replace(v, op=Opcode.OVER_ROW)
        if v.op is Opcode.SCALE_ADD and (merged := self._scale_add(v)):
            return merged
        return replace(v, args=tuple(map(self.for_elements, v.args)))


def with_row_scalars(
    stores: Sequence[tuple[Access, Value]], row_axes: Sequence[int], has_whole_rows: bool
) -> list[Value]:
    """Rewrites the slots of `stores`, and all that they are computed from."""
    values = in_order((slot for _, slot in stores), lambda value: value.args)
    uses = Counter(arg for value in values for arg in value.args)
    placement = _Placement(row_axes[0] if has_whole_rows and len(row_axes) == 1 else None)
    new: dict[Value, Value] = {}
    for old in values:
        if old.args:
            new[old] = placement.place(replace(old, args=tuple(new[arg] for arg in old.args)))
        else:
            new[old] = replace(old, is_per_row=bool(old.access and old.access.is_per_row(row_axes)))
        if uses[old] > 1:
            placement.shared.add(new[old])
        if new[old].op in _SUMS or not placement.summed.isdisjoint(new[old].args):
            placement.summed.add(new[old])
    return [
        new[slot] if access.is_per_row(row_axes) else placement.for_elements(new[slot])
        for access, slot in stores
    ]
