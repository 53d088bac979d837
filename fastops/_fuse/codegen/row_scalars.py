"""Finds the values that are the same along a row, such as its mean, and marks them `is_per_row`.

The evaluator computes those once, in the row's own registers. An elementwise step takes such a
scalar as its last argument if an opcode allows that, and otherwise after a FILL_FROM_ROW.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fastops._fuse.codegen.kernel_ir import Value, is_negative_zero
from fastops._fuse.ir import dtypes, opcodes
from fastops._fuse.ir.access import Access
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.symbols import is_literal
from fastops._fuse.ir.toposort import in_order

_SUMS = (Opcode.ROW_SUM, Opcode.ROW_SUM_OF_SQUARES, Opcode.ROW_DOT)


class _Placement:
    def __init__(self) -> None:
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

    def _row_reduction(self, v: Value) -> Value:
        (x,) = v.args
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
    stores: Sequence[tuple[Access, Value]], row_axes: Sequence[int]
) -> list[Value]:
    """Rewrites the slots of `stores`, and all that they are computed from."""
    values = in_order((slot for _, slot in stores), lambda value: value.args)
    uses = Counter(arg for value in values for arg in value.args)
    placement = _Placement()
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
