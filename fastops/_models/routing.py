"""Sending PyTorch's own `copy_`, `cat`, `clamp`, `mean` and `sum` through our kernels."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fastops import _extension
from fastops._scopes import Scopes

_ALL = ("copy", "clamp", "reduce")


def _newest(requests: list[frozenset[str]]) -> frozenset[str]:
    return requests[0] if requests else frozenset()


def _publish(requests: list[frozenset[str]]) -> None:
    ops = _newest(requests)
    _extension.native.set_routing("copy" in ops, "clamp" in ops, "reduce" in ops)


_requests = Scopes(_publish)


def _request(ops: str | Iterable[str], more_ops: tuple[str, ...]) -> frozenset[str]:
    first = ops if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]
    names = [*first, *more_ops]
    for name in names:
        if name not in _ALL:
            raise ValueError(f"the ops to route are 'copy', 'clamp' and 'reduce', not {name!r}")
    return frozenset(names)


def enable(ops: str | Iterable[str] = _ALL, *more_ops: str) -> None:
    """Routes PyTorch's CUDA `copy_`, `cat`, `clamp`, `mean` and `sum` to fastops, in all threads.

    That covers `.contiguous()`, `.to()`, `.reshape()`, autocast's casts and backward. Calls that
    fastops has no kernel for go to PyTorch's, also under `strict()`.

    `enable("copy", "clamp")` keeps PyTorch's bits, as only "reduce" adds in another order.
    """
    _requests.set_standing(_request(ops, more_ops))


def disable() -> None:
    """Turns routing off, also for the rest of any `enabled()` block."""
    _requests.clear()


def is_enabled() -> bool:
    """Whether any op is routed."""
    return bool(_newest(_requests.settings()))


@contextmanager
def enabled(ops: str | Iterable[str] = _ALL, *more_ops: str) -> Iterator[None]:
    """Routes these ops, and no others, until the block ends. See `enable`."""
    with _requests.entered(_request(ops, more_ops)):
        yield
