"""When kernels are compiled, what is reported, and what happens when that goes wrong."""

import itertools
import os
import threading
import time

import pytest
import torch
import torch.nn.functional as F

import fastops
from fastops import __main__ as command
from fastops._specialize import jobs, nvrtc, switch
from tests.helpers import assert_same, rand, run_python, sm_count

_lengths = itertools.count(1)


def new_function():
    """A process keeps its kernels, so each test needs a program that no other has run."""
    length = next(_lengths)

    def function(x):
        for _ in range(length):
            x = (x * 1.5).floor()
        return x.ceil()

    return function


def call_of(fused, *args):
    with fastops.record() as calls:
        result = fused(*args)
    assert_same(result, fused.__wrapped__(*args))
    [call] = calls
    return call


def until_specialized(fused, *args):
    deadline = time.monotonic() + 120
    while not (call := call_of(fused, *args)).specialized:
        assert call.why_not_specialized == "it is being compiled" and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Has the thread of each compile. The cache is empty, and nothing has been warned of."""
    threads, compile = [], nvrtc.Compiler.compile

    def counted(*args):
        threads.append(threading.current_thread())
        return compile(*args)

    monkeypatch.setattr(nvrtc.Compiler, "compile", counted)
    monkeypatch.setattr(jobs, "_warned", set())
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path))
    return threads


def test_nothing_compiles_by_default(compiles):
    call = call_of(fastops.fuse(new_function()), rand(4096))
    assert (call.specialized, call.why_not_specialized, compiles) == (False, None, [])
    assert "specialized" not in str(call)


def test_turning_the_switch_on_loads_the_compiler():
    jobs.compiler.cache_clear()
    fastops.specialize(False)
    assert jobs.compiler.cache_info().currsize == 0
    fastops.specialize()
    assert jobs.compiler.cache_info().currsize == 1


def test_calls_go_on_while_another_thread_compiles(compiles):
    fused, x = fastops.fuse(new_function()), rand(4096)
    with fastops.specialize():
        assert str(call_of(fused, x)).endswith("not specialized because it is being compiled")
        until_specialized(fused, x)
        assert str(call_of(fused, x)).endswith(", specialized")
    assert len(compiles) == 1 and compiles != [threading.current_thread()]
    assert not call_of(fused, x).specialized


def test_a_call_can_wait_for_a_kernel_that_was_asked_for_earlier():
    fused, x = fastops.fuse(new_function()), rand(4096)
    with fastops.specialize():
        fused(x)
        with fastops.specialize(wait=True):
            assert call_of(fused, x).specialized
    # The worker compiles it too, and must not write it to a later test's cache.
    is_idle = threading.Event()
    jobs._worker(os.getpid()).submit(is_idle.set)
    assert is_idle.wait(120)


def test_a_call_goes_on_if_no_thread_can_start(monkeypatch, request):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    jobs._worker.cache_clear()
    request.addfinalizer(jobs._worker.cache_clear)
    with fastops.specialize():
        assert not call_of(fastops.fuse(new_function()), rand(4096)).specialized


def test_the_switch_lasts_and_blocks_restore_it():
    fastops.specialize()
    with fastops.specialize(False):
        assert not switch.is_enabled()
    assert switch.is_enabled()
    with pytest.raises(TypeError, match="wait must be a bool, not int"):
        fastops.specialize(False, wait=1)
    assert switch.is_enabled()


def test_other_sizes_and_numbers_compile_nothing(compiles):
    fused = fastops.fuse(lambda x, w, k: (F.rms_norm(x, (1024,), w) * k).floor())
    scaled = fastops.fuse(lambda x, w, k: (x * w * k).ceil())
    with fastops.specialize(wait=True), fastops.record() as calls:
        for rows, k in [(7, 0.3), (33, 1.7), (400, 2.5)]:
            for function in (fused, scaled):
                function(rand(rows * sm_count(), 1024), rand(1024), k)
    assert [call.specialized for call in calls] == [True] * 6
    assert len(compiles) == 2


def test_small_calls_stay_on_the_evaluator(compiles, monkeypatch):
    monkeypatch.setattr(switch, "LEAST_ELEMENTS", 5000)
    function = new_function()
    with fastops.specialize(wait=True):
        reason = call_of(fastops.fuse(function), rand(4096)).why_not_specialized
        assert "too few elements" in reason and reason in fastops.explain(function, rand(4096))
        assert ", to be specialized" in fastops.explain(function, rand(8192))
        with fastops.record() as calls:
            fastops.foreach(function)([rand(2048), rand(2048)])
    assert [call.why_not_specialized for call in calls] == [reason]
    assert not compiles


def test_one_kernel_serves_any_list_with_enough_elements_in_all(compiles, monkeypatch):
    monkeypatch.setattr(switch, "LEAST_ELEMENTS", 5000)
    function = fastops.foreach(new_function())
    with fastops.specialize(wait=True), fastops.record() as calls:
        function([rand(2048) for _ in range(3)])
        function([rand(7), rand(9001)[1:]])
    assert [call.specialized for call in calls] == [True, True]
    assert len(compiles) == 1


def test_another_math_library_leaves_its_functions_to_the_evaluator(monkeypatch):
    monkeypatch.setattr(nvrtc.Compiler, "why_math_differs", "its math differs")
    plain, x = new_function(), rand(4096)
    functions = plain, lambda x: plain(x).erf(), lambda x: plain(x).double().rsqrt()
    with fastops.specialize(wait=True):
        texts = [fastops.explain(function, x) for function in functions]
        with fastops.record() as calls:
            for function in functions:
                fastops.fuse(function)(x)
    assert [call.why_not_specialized for call in calls] == [None, *["its math differs"] * 2]
    assert ["because its math differs" in text for text in texts] == [False, True, True]


@pytest.mark.parametrize("broken", ["__init__", "compile"])
def test_a_missing_or_failing_compiler_warns_once(broken, compiles, monkeypatch, request):
    def fail(*_):
        raise nvrtc.CompileError("no NVRTC today")

    monkeypatch.setattr(nvrtc.Compiler, broken, fail)
    jobs.compiler.cache_clear()
    request.addfinalizer(jobs.compiler.cache_clear)
    with fastops.specialize(wait=True), pytest.warns(RuntimeWarning, match="no NVRTC") as caught:
        for _ in range(2):
            assert call_of(fastops.fuse(new_function()), rand(4096)).why_not_specialized
    assert len(caught) == 1


def test_code_that_does_not_load_leaves_the_call_on_the_evaluator(compiles, monkeypatch):
    monkeypatch.setattr(nvrtc.Compiler, "compile", lambda *_: bytes(1000))
    with fastops.specialize(wait=True):
        assert (
            "did not load" in call_of(fastops.fuse(new_function()), rand(4096)).why_not_specialized
        )


def test_an_interrupted_wait_can_be_repeated(compiles, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    fused, x = fastops.fuse(new_function()), rand(4096)
    with fastops.specialize(wait=True):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(nvrtc.Compiler, "compile", interrupt)
            fused(x)
        assert call_of(fused, x).specialized


def test_a_cache_that_cannot_be_written_warns_once(compiles, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path / "file" / "kernels"))
    with fastops.specialize(wait=True), pytest.warns(RuntimeWarning, match="cache") as caught:
        for _ in range(2):
            assert call_of(fastops.fuse(new_function()), rand(4096)).specialized
    assert len(caught) == 1


def test_the_command_describes_the_compiler_and_the_cache(compiles, capsys, tmp_path):
    with fastops.specialize(wait=True):
        fastops.fuse(new_function())(rand(4096))
    command.describe_specializing()
    text = capsys.readouterr().out
    assert jobs.compiler().version in text and f"1 kernel in {tmp_path}" in text


@pytest.mark.gpu
@pytest.mark.parametrize("wait", [False, True])
def test_a_kernel_may_arrive_during_a_graph_capture(wait):
    fused, x, graph = fastops.fuse(new_function()), rand(4096), torch.cuda.CUDAGraph()
    fused(x)
    with fastops.specialize(wait=wait), torch.cuda.graph(graph), fastops.record() as calls:
        for _ in range(1000):
            result = fused(x)
            if calls[-1].specialized:
                break
            time.sleep(0.05)
    assert calls[-1].specialized
    x.add_(1)
    graph.replay()
    assert_same(result, fused.__wrapped__(x))


SCRIPT = """
import os, signal, sys, time, torch, fastops
from tests import backend
from tests.helpers import rand
from fastops._specialize import nvrtc, switch
signal.alarm(120)
backend.set_up()
switch.LEAST_ELEMENTS = 0
fastops.specialize(switch.is_enabled())  # For the emulator, which was loaded after the import.
compile = nvrtc.Compiler.compile
nvrtc.Compiler.compile = lambda *args: print("compiling", flush=True) or compile(*args)
fused, x = fastops.fuse(lambda x, n: x.floor() * 2 if n == 0 else x.ceil() * 2), rand(2**18)

def run(n=0):
    with fastops.record() as calls:
        fused(x, n)
    return calls[0].specialized
"""


def run_script(text, cache, **environment):
    arguments = "-Wdefault::RuntimeWarning", "-c", SCRIPT + text
    done = run_python(*arguments, FASTOPS_CACHE_DIR=str(cache), **environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_later_run_compiles_nothing_unless_its_file_is_damaged(tmp_path):
    text = "while not run(): time.sleep(0.1)"
    runs = [run_script(text, tmp_path, FASTOPS_SPECIALIZE="1") for _ in range(2)]
    [file] = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-100])
    runs.append(run_script(text, tmp_path, FASTOPS_SPECIALIZE="1"))
    assert [run.stdout.count("compiling") for run in runs] == [1, 0, 1]
    assert [run.stderr.count("is damaged") for run in runs] == [0, 0, 1]
    assert len(file.read_bytes()) == len(whole)


@pytest.mark.slow
def test_a_process_may_fork_and_exit_while_it_compiles(tmp_path):
    text = """
import threading
started = threading.Event()
# It prints nothing: a fork in mid-print would leave the child with stdout locked.
nvrtc.Compiler.compile = lambda *args: started.set() or compile(*args)
fastops.specialize()
run(0), run(1)
started.wait()
if not (child := os.fork()):
    signal.alarm(120)
    sys.exit(7)
# Not just any child: the emulator's compiler is one too.
code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
assert code == 7, code
"""
    run_script(text, tmp_path)
    assert all(file.stat().st_size > 1000 for file in tmp_path.iterdir())
    assert os.listdir(tmp_path)
