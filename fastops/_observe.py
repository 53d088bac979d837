"""Seeing and constraining what runs.

The state is process-wide and not per thread, because CUDA backward runs on a thread of its own.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastops import _extension

_MAX_BLOCKS = 2**31 - 1
_WARP_SIZE = 32
_MAX_THREADS = 1024


class FallbackError(RuntimeError):
    """Raised under `strict()` by a call that PyTorch would have run."""


@dataclass(frozen=True)
class Call:
    """One op, or its backward. Either `kernel` or `fallback` is set."""

    op: str
    kernel: str | None
    plan: str
    fallback: str | None

    def __str__(self) -> str:
        if self.fallback:
            return f"{self.op}: PyTorch, because {self.fallback}"
        return f"{self.op}: {self.kernel} {self.plan}".rstrip()


@dataclass(eq=False)
class _Scope:
    calls: list[Call] | None = None
    is_strict: bool = False
    blocks: int | None = None
    threads: int | None = None


# Scopes on different threads need not end in the reverse order of their starts.
_scopes: list[_Scope] = []
_lock = threading.Lock()


def _publish() -> None:
    newest_first = _scopes[::-1]
    _extension.native.set_listening(any(s.is_strict or s.calls is not None for s in _scopes))
    _extension.native.set_limits(
        next((s.blocks for s in newest_first if s.blocks), _MAX_BLOCKS),
        next((s.threads for s in newest_first if s.threads), 0),
    )


@contextmanager
def _entered(scope: _Scope) -> Iterator[None]:
    with _lock:
        _scopes.append(scope)
        _publish()
    try:
        yield
    finally:
        with _lock:
            _scopes.remove(scope)
            _publish()


def notify(op: str, kernel: str | None, plan: str, fallback: str | None) -> None:
    """The extension calls this for every op while something listens."""
    scopes = _scopes.copy()
    for scope in scopes:
        if scope.calls is not None:
            scope.calls.append(Call(op, kernel, plan, fallback))
    if fallback and any(scope.is_strict for scope in scopes):
        raise FallbackError(f"fastops.{op} would fall back to PyTorch, because {fallback}")


@contextmanager
def record() -> Iterator[list[Call]]:
    """Collects a `Call` for every fastops op that runs inside the block, backward included."""
    calls: list[Call] = []
    with _entered(_Scope(calls=calls)):
        yield calls


@contextmanager
def strict() -> Iterator[None]:
    """Makes a fallback to PyTorch raise `FallbackError`, before anything is written."""
    with _entered(_Scope(is_strict=True)):
        yield


def _check_limit(name: str, value: int | None, step: int, most: int) -> None:
    if value is None:
        return
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int or None, not {type(value).__name__}")
    if not step <= value <= most or value % step:
        kind = f"a multiple of {step}" if step > 1 else "a number"
        raise ValueError(f"{name} must be {kind} from {step} to {most}, not {value}")


@contextmanager
def launch_limits(blocks: int | None = None, threads: int | None = None) -> Iterator[None]:
    """Caps every kernel's grid at `blocks`, and gives the flat kernels `threads` per block.

    Results do not change. A limit left as None keeps that of an enclosing block.
    """
    _check_limit("blocks", blocks, 1, _MAX_BLOCKS)
    _check_limit("threads", threads, _WARP_SIZE, _MAX_THREADS)
    with _entered(_Scope(blocks=blocks, threads=threads)):
        yield
