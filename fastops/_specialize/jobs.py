"""Gets the kernels that the extension asks for: from the cache, or else from the compiler."""

import atexit
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache as remembered
from functools import partial
from queue import SimpleQueue

import torch

from fastops._specialize import cache, nvrtc
from fastops._specialize.nvrtc import CompileError, Source

# Takes a kernel's machine code, or why there is none.
Deliver = Callable[[bytes | str], None]


class _Worker:
    """A thread that runs jobs in turn. At exit it finishes the one at hand, and drops the rest."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._busy = threading.Lock()
        self._is_stopped = False
        # Python may refuse a thread at exit, or at a limit. Calls then stay on the evaluator.
        with suppress(RuntimeError):
            threading.Thread(target=self._work, name="fastops.specialize", daemon=True).start()
        # NVRTC's static destructors would crash a thread that is still compiling.
        atexit.register(self._stop, os.getpid())

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            # A filter may turn our warning into an exception, which nobody could catch here.
            with self._busy, suppress(RuntimeWarning):
                if self._is_stopped:
                    return
                job()

    def _stop(self, owner: int) -> None:
        if os.getpid() == owner:  # A forked child has no such thread.
            self._is_stopped = True
            with self._busy:
                pass


@remembered
def _worker(process: int) -> _Worker:
    """A forked child gets one of its own."""
    return _Worker()


@remembered
def compiler() -> nvrtc.Compiler | str:
    """Or why there is none."""
    try:
        return nvrtc.Compiler()
    except CompileError as error:
        return str(error)


def obstacle(calls_math_library: bool) -> str | None:
    """Why no kernel of this kind can be specialized."""
    if isinstance(found := compiler(), str):
        return found
    return found.why_math_differs if calls_math_library else None


_warned: set[str] = set()


def _warn_once(problem: str, cause: object) -> None:
    if problem not in _warned:
        _warned.add(problem)
        warnings.warn(f"fastops.specialize() {problem}: {cause}", RuntimeWarning, stacklevel=1)


def _provide(source: Source, target: str, calls_math_library: bool, deliver: Deliver) -> None:
    """Warnings come last, since they may raise."""
    own = compiler()
    if isinstance(own, str):
        deliver(own)
        return _warn_once("leaves calls on the evaluator", own)
    if reason := obstacle(calls_math_library):
        return deliver(reason)

    name, disk_error = cache.name_for(own.identity, target, source), None
    try:
        if code := cache.read(name):
            return deliver(code)
    except OSError as error:
        disk_error = error
    try:
        code = own.compile(source, target)
    except CompileError as error:
        deliver("it did not compile")
        return _warn_once("leaves calls on the evaluator", error)
    deliver(code)
    try:
        cache.write(name, code)
    except OSError as error:
        disk_error = error
    if disk_error:
        _warn_once("compiles what its cache should hold", disk_error)


def request(
    waits: bool,
    device: torch.device,
    header: str,
    name: str,
    numbers: list[int],
    calls_math_library: bool,
    deliver: Deliver,
) -> None:
    """The extension calls this for a launch whose kernel it lacks."""
    source = Source(header, name, numbers)
    job = partial(_provide, source, nvrtc.target_of(device), calls_math_library, deliver)
    if waits:
        job()
    else:
        _worker(os.getpid()).submit(job)
