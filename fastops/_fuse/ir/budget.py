"""Bounds the work of scheduling. It counts steps and not seconds, so every rank decides alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A step is a visit to one node of a graph, and takes about a microsecond.
MAX_STEPS = 2_000_000
TOO_MUCH_WORK = "it is too much work to schedule"

_steps_left: ContextVar[int | None] = ContextVar("steps_left", default=None)


class TooMuchWork(Exception):
    pass


@contextmanager
def limited() -> Iterator[None]:
    token = _steps_left.set(MAX_STEPS)
    try:
        yield
    finally:
        _steps_left.reset(token)


def spend(steps: int) -> None:
    if (left := _steps_left.get()) is not None:
        if left < steps:
            raise TooMuchWork
        _steps_left.set(left - steps)
