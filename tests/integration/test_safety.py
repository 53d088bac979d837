"""Long runs, exhausted memory and unknown GPUs."""

import ctypes
import json
from contextlib import suppress

import pytest
import torch

import fastops
from tests import conformance, every_kernel
from tests.helpers import ON_GPU, assert_same, rand, run_python
from tests.programs import PROGRAMS


@pytest.mark.slow
def test_pytorchs_own_inputs():
    done = run_python("-m", "tests.conformance")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_conformance_run_fails_if_the_kernels_do_not_run():
    tally = conformance.Tally()
    x = rand(3)
    for _ in range(560):
        tally.check("relu", torch.relu, torch.relu, (x,), {})
    assert not tally.failures
    assert [line for line in tally.shortfalls() if line.startswith("relu,")] == [
        "relu, direct: 0 cases ran on our kernels, not at least 560"
    ]


@pytest.mark.slow
def test_the_sanitizers_workload_reaches_every_kind_of_kernel():
    # Both engines and the evaluator have a kernel named `rows`.
    reductions, elementwise, evaluators = set(), set(), set()
    for call in every_kernel.run_all():
        is_reduction = call.op in ("sum", "mean", "clamp_mean", "masked_mean")
        is_fused = call.op in ("fuse", "fuse_backward", "foreach")
        (evaluators if is_fused else reductions if is_reduction else elementwise).add(call.kernel)
    assert reductions == {
        *("direct", "short_rows", "warp_rows", "slabs", "rows", "columns"),
        *("flat", "strided"),  # A mean of one term is elementwise.
    }
    assert elementwise == {
        *("flat", "periodic", "aligned_rows", "rows", "repeat", "quads", "strided"),
        *("tile", "narrow_tile", "box"),
    }
    assert evaluators == {
        *("pointwise", "rows", "long_rows", "columns", "channels", "lists"),
        "dropout_mask",
    }


def leaks_of(*arguments):
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    # In a process of its own, since the heap also serves whatever other tests left running.
    done = run_python("-m", "tests.long_loop", *arguments)
    assert done.returncode == 0, done.stderr
    # Each limit is half of the smallest thing that one step could leak.
    limits = {"heap bytes": 16, "Python objects": 0.5, "GPU bytes": 0}
    return {name: each for name, each in json.loads(done.stdout).items() if each > limits[name]}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_a_long_loop_leaks_nothing(name):
    assert leaks_of(name) == {}


@pytest.mark.slow
def test_the_smallest_leak_would_show():
    assert "heap bytes" in leaks_of(next(iter(PROGRAMS)), "--leak")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "op",
    [
        fastops.relu6,
        fastops.relu_,
        lambda x: fastops.hardswish(x, inplace=True),
        lambda x: fastops.contiguous(x.t()),
        lambda x: fastops.mean(x, 0),
        lambda x: fastops.scale_clamp(x, 2, 1, 0, 6),
        lambda x: fastops.masked_mean(x, x, 1),
        lambda x: fastops.clamp_mean(x, 0, 6, 0),
        lambda x: fastops.clamped_swiglu(x, 7),
        fastops.fuse(lambda x: (x.mul_(2), x.view(-1) + 1)[1]),
        lambda x: fastops.enable() or x.t().contiguous(),
    ],
)
def test_running_out_of_memory_leaves_the_input_whole(op):
    original = rand(2, 2**27, dtype=torch.float16, grad=True)
    x = original.clone()
    node = x.grad_fn
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        cached = []
        with suppress(torch.OutOfMemoryError):
            while True:
                cached.append(x.new_empty(2**22))
        with pytest.raises(torch.OutOfMemoryError):
            op(x)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same(x, original)
    assert (x._version, x.grad_fn) == (0, node)
    assert op(x).isfinite().all()


@pytest.mark.skipif(ON_GPU, reason=".ci/gpu checks this with a build for another GPU")
@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        (1, "driver is missing, or too old"),
        (2, "older than compute capability 7.5"),
        (3, "no code for this GPU"),
        (4, "too old to compile it"),
        (5, "CUDA_DISABLE_PTX_JIT"),
        (6, "failed to compile it"),
    ],
)
@pytest.mark.slow
def test_an_unusable_gpu_gets_one_warning_and_the_fallback(obstacle, cause):
    done = run_python("-m", "tests.unusable_gpu", cause, FASTOPS_EMULATE_OBSTACLE=str(obstacle))
    assert done.returncode == 0, done.stderr
