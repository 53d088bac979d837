"""Forks and free-threaded Python."""

import os
import signal
import sysconfig
import threading
from contextlib import contextmanager

import pytest
import torch

import fastops
from fastops import _extension
from tests.helpers import run_python

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:.*use of fork")]


def holds_in_a_child(condition):
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # Ends a deadlock.
        try:
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@contextmanager
def paused_thread(work):
    """Runs `work(pause)` on another thread, which stays in `pause()` until the block ends."""
    arrived, resume = threading.Event(), threading.Event()

    def pause():
        arrived.set()
        resume.wait()

    thread = threading.Thread(target=work, args=(pause,))
    thread.start()
    try:
        assert arrived.wait(20)
        yield
    finally:
        resume.set()
        thread.join()


@pytest.mark.parametrize(
    ("block", "setter"), [(fastops.enabled, "set_routing"), (fastops.record, "set_listener")]
)
def test_a_fork_while_another_thread_enters_a_block(block, setter, monkeypatch):
    def enter(pause):
        def pause_once(*_):
            monkeypatch.undo()
            pause()

        monkeypatch.setattr(_extension.native, setter, pause_once)
        with block():
            pass

    def can_enter():
        with block():
            return True

    with paused_thread(enter):
        assert holds_in_a_child(can_enter)


def test_a_child_drops_only_the_blocks_of_other_threads():
    def hold_blocks(pause):
        with fastops.enabled(), fastops.strict():
            pause()

    def falls_back_quietly():
        return fastops.sum(torch.arange(3)).item() == 3

    with paused_thread(hold_blocks):
        assert holds_in_a_child(lambda: not fastops.is_enabled() and falls_back_quietly())
        with fastops.enabled():
            assert holds_in_a_child(fastops.is_enabled)
        fastops.enable()
        assert holds_in_a_child(fastops.is_enabled)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    script = "import sys, tests.backend; tests.backend.set_up(); sys.exit(sys._is_gil_enabled())"
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
