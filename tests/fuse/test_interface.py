"""`fuse` and `explain` as a user calls them."""

import collections
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastops
from benchmarks import chains
from tests.fuse.checks import assert_near, check_forward
from tests.helpers import (
    assert_same,
    assert_values,
    rand,
    restored_copies,
    run_python,
    tensor,
    uses,
)

Result = collections.namedtuple("Result", "value count")


@fastops.fuse
def double(x):
    """Twice x."""
    return x * 2


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 3.0
        self.activation = fastops.fuse(chains.quick_gelu, exact=True)
        self.bound = fastops.fuse(self.plain)

    def plain(self, x):
        return x * self.gain

    @fastops.fuse(exact=True)
    def forward(self, x):
        return double(self.bound(self.activation(x)))

    @fastops.fuse
    @staticmethod
    def shift(x):
        return x + 1


def test_decorators_and_methods():
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert list(inspect.signature(double).parameters) == ["x"]
    x = rand(5)
    with uses("pointwise", "pointwise"):
        assert_near(Scale()(x), chains.quick_gelu(x) * 3 * 2)
        assert_same(Scale().shift(x), x + 1)


def test_copies_and_pickles():
    module, x = Scale(), rand(5)
    expected = module(x)
    assert all(copy is double for copy in restored_copies(double))
    for copy in restored_copies(module):
        assert copy.activation.exact
        copy.gain *= 2
        assert_same(copy(x), expected * 2)
    assert_same(module(x), expected)


def test_what_was_stored_keeps_loading():
    stored = (
        b"cfunctools\npartial\n(cfastops\nfuse\ntR(cfastops\nfuse\n(t(dVexact\nI01\nsNtb"
        b"(c_operator\nneg\ntR."
    )
    fused = pickle.loads(stored)
    assert fused.exact
    assert_values(fused(tensor([2])), [-2])


def test_structures_go_in_and_come_out():
    def function(pair, *rest, options, missing=None):
        y = pair[0] * pair[1] + rest[0]["x"] * options["gain"]
        return {
            "y": [y, y.t(), None],
            "same": pair[0],
            "rest": Result(y > 0, y.shape[0] * 2),
            "shape": y.shape,
        }

    fused = fastops.fuse(function)
    for rows in (2, 3):
        args = [rand(rows, 4), 2], {"x": rand(4)}
        check_forward(function, *args, options={"gain": 0.5}, fused=fused)
    assert fused(*args, options={"gain": 1})["same"] is args[0][0]


def test_where_the_default_rounds():
    x = tensor([1 + 2**-7], torch.bfloat16)
    square = 1 + 2**-6

    def rest(function, **options):
        return fastops.fuse(function, **options)(x)

    assert_values(rest(lambda x: x * x - square), [2**-14])
    assert_values(rest(lambda x: x * x - square, exact=True), [0])
    assert_values(rest(lambda x: (x * x).to(x.dtype) - square), [0])
    assert_values(rest(lambda x: (y := x * x, y - square))[1], [0])
    assert_values(rest(lambda x: x.clone().mul_(x.float()) - square), [0])
    assert_values(rest(lambda x: x.mul_(x) - square), [0])


def test_equal_products_cancel():
    x = rand(999, dtype=torch.bfloat16)
    assert not fastops.fuse(lambda x: x * 0.3 - (x * 0.3).detach())(x).any()


def test_bad_arguments():
    with pytest.raises(TypeError, match="fn must be callable"):
        fastops.fuse(3)
    with pytest.raises(TypeError, match="exact must be a bool"):
        fastops.fuse(torch.relu, exact="yes")
    with pytest.raises(TypeError, match="fn must be callable"):
        fastops.explain(None)


def test_strict_raises_before_anything_is_written():
    x = tensor([1])
    with pytest.raises(fastops.FallbackError, match=r"Tensor\.cumsum"):
        fastops.fuse(lambda x: x.add_(1).cumsum(0))(x)
    assert_values(x, [1])


def test_explain():
    x, skip = rand(1000, 8, grad=True), rand(1000, 8)
    with uses():
        text = fastops.explain(lambda x, *, skip: torch.relu(x + skip), x, skip=skip)
    assert "Forward: 1 kernel, moving 97 kB where eager moves 160 kB" in text
    assert "clamp" in text
    assert "Backward keeps one bit per element of [1000, 8] (1 kB)" in text
    assert "Backward: 1 kernel, moving 65 kB" in text
    line = inspect.currentframe().f_lineno + 1
    text = fastops.explain(fastops.fuse(lambda x: x.cumsum(0)), x)
    assert text == f"Runs as written: Tensor.cumsum at {__file__}:{line} cannot be fused"


def test_the_profiler_shows_both_directions():
    with torch.profiler.profile() as profile:
        double(rand(8, grad=True)).sum().backward()
    assert {"fastops::fuse", "fastops::fuse_backward"} <= {x.name for x in profile.events()}


@pytest.mark.slow
def test_no_compiler_is_imported():
    script = """if True:
        import sys, fastops
        from tests import backend, helpers
        backend.set_up()
        with fastops.strict():
            fastops.fuse(lambda x: (x * x).tanh())(helpers.rand(9, grad=True)).sum().backward()
        sys.exit(any(name in sys.modules for name in ("torch._dynamo", "triton")))
    """
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def test_threads_share_a_function():
    fused, start = fastops.fuse(chains.modulate), threading.Barrier(6)

    def work(index):
        start.wait()
        for rows in range(1, 20):
            dtype = (torch.float32, torch.float64)[index % 2]
            args = [
                rand(*shape, dtype=dtype, grad=True) for shape in ((2, rows, 8), (2, 8), (2, 8))
            ]
            ours, theirs = (
                torch.autograd.grad(f(*args).sum(), args) for f in (fused, chains.modulate)
            )
            torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.parametrize("reentrant", [True, False])
def test_the_first_call_may_be_in_a_checkpoint(reentrant):
    x = tensor([1, 4], grad=True)
    fused = fastops.fuse(lambda x: fastops.relu6(2 * x) * x)
    checkpoint(fused, x, use_reentrant=reentrant).sum().backward()
    assert_values(x.grad, [4, 6])


@pytest.mark.gpu
def test_the_first_call_may_be_in_a_graph_capture():
    # In a new process, where the kernel itself is not loaded yet.
    script = """if True:
        import torch, fastops
        x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
        with fastops.strict(), torch.cuda.graph(graph):
            leaf = x.detach().requires_grad_()
            y = fastops.fuse(lambda x: torch.relu(x) * x)(leaf)
            (grad,) = torch.autograd.grad(y, leaf, torch.ones_like(y))
        x.fill_(3)
        graph.replay()
        assert (y.tolist(), grad.tolist()) == ([9, 9], [6, 6])
    """
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse")
@pytest.mark.parametrize("op", ["sin", "tan"], ids=["fused", "refused"])
def test_a_traced_calls_arguments_do_not_wait_for_the_garbage_collector(op):
    def function(x, held):
        return getattr(x, op)() * held.tensor

    x, held = rand(8), SimpleNamespace(tensor=rand(8))
    references = weakref.ref(x), weakref.ref(held.tensor)
    gc.disable()
    try:
        fastops.fuse(function)(x, held)
        del x, held
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
