"""Sending PyTorch's own `copy_`, `clamp`, `mean` and `sum` through our kernels."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastops import _extension

# Routing is on while this has a member. Blocks on different threads may end in any order.
_requests: set[object] = set()
_UNTIL_DISABLED = object()
_lock = threading.Lock()


def _request(token: object) -> None:
    with _lock:
        _extension.native.set_routing(True)
        _requests.add(token)


def enable() -> None:
    """Routes PyTorch's CUDA `copy_`, `clamp`, `mean` and `sum` through fastops, in every thread.

    That covers `.contiguous()`, `.to()`, `.reshape()`, autocast's casts and backward. Calls that
    fastops has no kernel for go to PyTorch's, also under `strict()`.
    """
    _request(_UNTIL_DISABLED)


def disable() -> None:
    """Turns routing off, also for the rest of any `enabled()` block."""
    with _lock:
        _requests.clear()
        _extension.native.set_routing(False)


def is_enabled() -> bool:
    """Whether `enable()` or an `enabled()` block is in force."""
    return bool(_requests)


@contextmanager
def enabled() -> Iterator[None]:
    """Turns routing on until the block ends."""
    token = object()
    _request(token)
    try:
        yield
    finally:
        with _lock:
            _requests.discard(token)
            _extension.native.set_routing(bool(_requests))
