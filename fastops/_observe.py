"""Seeing and constraining what runs.

The state is process-wide and not per thread, because CUDA backward runs on a thread of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastops import _extension
from fastops._scopes import Scopes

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
    specialized: bool = False
    why_not_specialized: str | None = None  # Set under specialize(), for a kernel of `fuse`.

    def __str__(self) -> str:
        if self.fallback:
            return f"{self.op}: PyTorch, because {self.fallback}"
        text = f"{self.op}: {self.kernel} {self.plan}".rstrip()
        if self.why_not_specialized:
            return f"{text}, not specialized because {self.why_not_specialized}"
        return text + ", specialized" * self.specialized


@dataclass(frozen=True)
class _Request:
    calls: list[Call] | None = None
    routed_fallbacks: bool = False
    is_strict: bool = False
    blocks: int | None = None
    threads: int | None = None


def _publish(requests: list[_Request]) -> None:
    listens = any(r.is_strict or r.calls is not None for r in requests)
    _extension.native.set_listener(_notify if listens else None)
    _extension.native.set_limits(
        next((r.blocks for r in requests if r.blocks), _MAX_BLOCKS),
        next((r.threads for r in requests if r.threads), 0),
    )


_requests = Scopes(_publish)


def _notify(
    op: str,
    kernel: str | None,
    plan: str,
    fallback: str | None,
    is_routed_fallback: bool,
    specialized: bool = False,
    why_not_specialized: str | None = None,
) -> None:
    """The extension calls this for every op while something listens."""
    requests = [r for r in _requests.settings() if r.routed_fallbacks or not is_routed_fallback]
    for request in requests:
        if request.calls is not None:
            request.calls.append(Call(op, kernel, plan, fallback, specialized, why_not_specialized))
    if fallback and any(request.is_strict for request in requests):
        raise FallbackError(f"fastops.{op} would fall back to PyTorch, because {fallback}")


@contextmanager
def record(*, routed_fallbacks: bool = False) -> Iterator[list[Call]]:
    """Collects a `Call` for every fastops op that runs inside the block, backward included.

    With `routed_fallbacks`, also for the calls that `enable()` passed on to PyTorch.
    """
    calls: list[Call] = []
    with _requests.entered(_Request(calls, routed_fallbacks)):
        yield calls


@contextmanager
def strict() -> Iterator[None]:
    """Makes a fallback to PyTorch raise `FallbackError`, before anything is written."""
    with _requests.entered(_Request(is_strict=True)):
        yield


def is_strict() -> bool:
    requests = _requests.settings()
    return bool(requests) and any(request.is_strict for request in requests)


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
    with _requests.entered(_Request(blocks=blocks, threads=threads)):
        yield
