"""The list of what a trace read from outside. csrc/torch/fuse/reads.h says how a call runs it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from fastops._fuse.trace.state import Unfusable

MAX_READS = 4096
MISSING = object()


# In the order of csrc/torch/fuse/reads.h, which says what each does.
Kind = IntEnum(
    "Kind",
    "CONSTANT ITEM ATTRIBUTE CALL IS_MISSING IS HAS_TYPE EQUALS HAS_LENGTH HAS_NO_HOOKS HAS_HOOKS "
    "CLASS_HAS IS_SAME_AS IS_DISTINCT NUMBER TENSOR",
    start=0,
)


@dataclass(slots=True)
class Found:
    """A value, and where each call will have its counterpart."""

    value: Any
    place: int


class Reads:
    def __init__(self, *roots: object) -> None:
        self.roots = [Found(root, place) for place, root in enumerate(roots)]
        self.steps: list[tuple[int, int, int]] = []
        self.constants: list[object] = []
        self._value_count = len(roots)
        self._found: dict[tuple[object, ...], Found] = {}
        self._checked: set[tuple[Kind, int]] = set()

    def let_go(self) -> None:
        """Of the real values. Proxies form cycles, and would keep a model's activations alive."""
        for found in (*self.roots, *self._found.values()):
            found.value = None

    def check(self, kind: Kind, subject: Found, constant: object = None) -> None:
        if len(self.steps) >= MAX_READS:
            raise Unfusable(f"more than {MAX_READS} reads of arguments, globals and attributes")
        self.steps.append((kind, subject.place, len(self.constants)))
        self.constants.append(constant)

    def check_once(self, kind: Kind, subject: Found, constant: object) -> None:
        """For a check that many reads lead to, always with the same constant."""
        if (kind, subject.place) not in self._checked:
            self._checked.add((kind, subject.place))
            self.check(kind, subject, constant)

    def check_same(self, subject: Found, other: Found) -> None:
        self.steps.append((Kind.IS_SAME_AS, subject.place, other.place))

    def _read(self, kind: Kind, subject: Found, constant: Any, read: Callable[[], object]) -> Found:
        key = kind, subject.place, type(constant), constant
        if key not in self._found:
            self.check(kind, subject, constant)
            try:
                value = read()
            except Exception:
                value = MISSING
            self._found[key] = Found(value, self._value_count)
            self._value_count += 1
            if value is MISSING:
                self.check(Kind.IS_MISSING, self._found[key])
        return self._found[key]

    def item(self, subject: Found, key: Hashable) -> Found:
        return self._read(Kind.ITEM, subject, key, lambda: subject.value[key])

    def attribute(self, subject: Found, name: str) -> Found:
        return self._read(Kind.ATTRIBUTE, subject, name, lambda: getattr(subject.value, name))

    def call(self, function: Callable[[Any], object], subject: Found) -> Found:
        """`function` changes nothing. It runs at every call, so it is the slowest kind of read."""
        return self._read(Kind.CALL, subject, function, lambda: function(subject.value))

    def constant(self, value: object) -> Found:
        """For what is read from a value that no root leads to."""
        return self._read(Kind.CONSTANT, self.roots[0], value, lambda: value)
