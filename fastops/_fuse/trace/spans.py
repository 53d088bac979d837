"""Where in the source an instruction came from."""

import ast
import sys
from types import CodeType, TracebackType
from typing import NamedTuple


class Span(NamedTuple):
    """Each end is a line and a column."""

    start: tuple[int, int]
    end: tuple[int, int]

    @property
    def has_columns(self) -> bool:
        return self.start <= self.end

    def is_in(self, node: ast.expr | ast.stmt) -> bool:
        end = node.end_lineno or 0, node.end_col_offset or 0
        return (node.lineno, node.col_offset) <= self.start and self.end <= end


def _span(line: int | None, *others: int | None) -> Span | None:
    match line, *others:
        case int(line), int(end_line), int(column), int(end_column) if column or end_column:
            return Span((line, column), (end_line, end_column))
    return None


def spans_of(code: CodeType) -> list[Span | None]:
    """One for every two bytes of code. Python 3.10 has none."""
    return [_span(*position) for position in getattr(code, "co_positions", tuple)()]


def span_at(place: TracebackType) -> Span:
    """With no columns, it is in any statement that has a part on its line."""
    spans, line = spans_of(place.tb_frame.f_code), place.tb_lineno
    return (spans and spans[place.tb_lasti // 2]) or Span((line, sys.maxsize), (line, 0))
