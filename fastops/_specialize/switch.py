"""The process-wide switch."""

import os
from typing import NamedTuple

from fastops import _extension
from fastops._specialize import jobs

# A launch with fewer takes a few microseconds, most of them to start and to end.
LEAST_ELEMENTS = 2**20


class _Setting(NamedTuple):
    enabled: bool
    wait: bool


_setting = _Setting(enabled=False, wait=False)


def _set(setting: _Setting) -> None:
    global _setting
    _extension.native.set_specializing(jobs.request, *setting, LEAST_ELEMENTS)
    _setting = setting


class specialize:
    """Gives large calls of fused code kernels of their own, which are compiled in the background.

    Until its kernel is ready a call runs as usual, and the bits of its result are the same either
    way. With `wait`, it waits for the kernel, as a benchmark or a graph capture should.

    This takes effect at once, in all threads. As a context manager, it restores the previous
    setting at the end of the block. `FASTOPS_SPECIALIZE=1` turns it on at import.
    """

    def __init__(self, enabled: bool = True, *, wait: bool = False) -> None:
        for name, value in (("enabled", enabled), ("wait", wait)):
            if not isinstance(value, bool):
                raise TypeError(f"specialize(): {name} must be a bool, not {type(value).__name__}")
        if enabled:
            jobs.compiler()  # Loading it holds the GIL, so the worker would stall the first call.
        self._before = _setting
        _set(_Setting(enabled, wait))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _set(self._before)


def is_enabled() -> bool:
    return _setting.enabled


def why_not(elements: int, calls_math_library: bool) -> str | None:
    """What would keep such a launch on the evaluator, as far as is known before it runs."""
    if elements < LEAST_ELEMENTS:
        return "it has too few elements to gain"
    return jobs.obstacle(calls_math_library)


if os.environ.get("FASTOPS_SPECIALIZE") == "1":
    specialize()
