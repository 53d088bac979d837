"""Forces and forbids kernels. csrc/kernels/core/overrides.h has their names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fastops import _extension

_entered = [(0, 0)]


def _bits(names: Iterable[str]) -> int:
    return sum(1 << _extension.native.KERNELS.index(name) for name in set(names))


@contextmanager
def kernels(force: Iterable[str] = (), forbid: Iterable[str] = ()) -> Iterator[None]:
    """A forced kernel takes every call that it can, and a forbidden one only what no other can.

    This adds to the overrides of an enclosing block, and wins where they disagree.
    """
    forced, forbidden = _bits(force), _bits(forbid)
    outer_forced, outer_forbidden = _entered[-1]
    _entered.append((forced | outer_forced & ~forbidden, forbidden | outer_forbidden & ~forced))
    _extension.native.set_overrides(*_entered[-1])
    try:
        yield
    finally:
        _entered.pop()
        _extension.native.set_overrides(*_entered[-1])
