"""What only a GPU can show: streams, graphs, devices and tensors past 2^31 elements."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import fastops
from tests.helpers import assert_same, gradient, run_python, tensor, uses, whole_numbers

# One group, so that parallel workers do not hold several huge tensors at once.
pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def one_of_each(x):
    return [
        fastops.relu6(x),
        fastops.contiguous(x.t()),
        fastops.clamp(x, x[0, 0], x[1]),
        fastops.sum(x),
        fastops.sum(x, 0),
        fastops.scale_clamp(x, x[0], 1, -9, 9),
        fastops.masked_mean(x, x == 2, 0),
        gradient(lambda t: fastops.relu6(t.clone()[:, 1:], inplace=True), x),
    ]


def assert_one_of_each(results, x):
    relu6 = torch.nn.functional.relu6
    expected = [
        relu6(x),
        x.t().contiguous(),
        x.clamp(x[0, 0], x[1]),
        x.sum(),
        x.sum(0),
        (x * x[0] + 1).clamp(-9, 9),
        torch.full_like(x[0], 2),
        gradient(lambda t: relu6(t[:, 1:]), x),
    ]
    for pair in zip(results, expected, strict=True):
        assert_same(*pair)


def test_cuda_graphs():
    x = whole_numbers(4000, 200)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = one_of_each(x)
    for _ in range(3):
        x.copy_(whole_numbers(*x.shape))
        graph.replay()
        assert_one_of_each(results, x)


def test_threads_on_their_own_streams():
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(10):
                x = whole_numbers(4000, 200)
                assert_one_of_each(one_of_each(x), x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_nothing_synchronises():
    x = whole_numbers(4000, 200)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = one_of_each(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_one_of_each(results, x)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current():
    result = fastops.relu6(torch.tensor([7.0], device="cuda:1"))
    assert (result.item(), result.device.index, torch.cuda.current_device()) == (6, 1, 0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_copy_on_write_tensor_on_a_device_that_is_not_current():
    original = torch.full((2**20,), 7.0, device="cuda:1")
    lazy, before = torch._lazy_clone(original), torch.cuda.memory_allocated(0)
    fastops.relu6(lazy, inplace=True)
    assert torch.cuda.memory_allocated(0) == before
    assert (lazy[0].item(), original[0].item()) == (6, 7)


@pytest.fixture
def huge():
    """Past 2^31 elements, in a pattern whose period divides no power of two."""
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB of GPU memory")
    period = tensor([8, -1, 3, 0, 5, -7, 2], torch.float16)
    yield period.repeat(46_400 * 46_403 // 7)
    torch.cuda.empty_cache()


def test_elementwise_past_2_to_the_31(huge):
    matrix = huge.view(46_400, 46_403)
    assert huge.numel() > 2**31
    for x in (huge, huge[1:], matrix[:, 1:]):
        assert torch.equal(fastops.relu6(x), x.clamp(0, 6))
        assert torch.equal(gradient(fastops.relu6, x) != 0, (x > 0) & (x < 6))
    for x in (matrix.t(), huge.view(-1, 7).t(), huge.view(7, -1).t()):
        assert torch.equal(fastops.contiguous(x), x)
    spaced = huge.new_empty(46_400, 46_403, 2)[..., 0][:, 1:]
    assert torch.equal(fastops.copy_(spaced, matrix[:, 1:]), matrix[:, 1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_plans_that_need_many_sms(dtype):
    for width in [3, 8, 49, 96, 129, 1023, 4096, 70_001, 2**20 + 1]:
        x = whole_numbers(2**24 // width, width, dtype=dtype)
        for dim in (0, 1):
            assert_same(fastops.sum(x, dim, dtype=torch.float32), x.float().sum(dim))


def test_accuracy_past_2_to_the_31(huge):
    x = huge.uniform_(1, 2)
    exact = sum(part.sum(dtype=torch.float64) for part in x.split(2**28))
    ours, theirs = ((op(x, dtype=torch.float32) - exact).abs() for op in (fastops.sum, torch.sum))
    assert ours <= 2 * theirs + torch.finfo(torch.float32).eps * exact


def test_reductions_past_2_to_the_31(huge):
    matrix = huge.view(46_400, 46_403)
    for x, dim in [(matrix, 0), (matrix, 1), (huge.view(-1, 7), 1), (huge.view(7, -1), 0)]:
        assert torch.equal(
            fastops.sum(x, dim, dtype=torch.float32), x.sum(dim, dtype=torch.float32)
        )
    close = {"rtol": 2 * torch.finfo(torch.float32).eps, "atol": 0}
    torch.testing.assert_close(fastops.mean(huge, dtype=torch.float32), tensor(10 / 7), **close)
    torch.testing.assert_close(
        fastops.mean(huge.view(-1, 7), 0, dtype=torch.float32), huge[:7].float(), **close
    )


def assert_many_blocks(calls):
    assert all(int(re.search(r"blocks=(\d+)", call.plan)[1]) > 65_535 for call in calls), calls


@pytest.mark.parametrize(
    ("kernel", "view"),
    [
        ("flat", lambda x: x),
        ("aligned_rows", lambda x: x[: 2**31 + 2**20].view(-1, 2**15)[:, 8:]),
        ("rows", lambda x: x.view(46_400, -1)[:, 1:]),
        ("repeat", lambda x: x[: 44 * 10**6, None].expand(-1, 49)),
        ("quads", lambda x: x.view(-1, 7)[:, None, :3].expand(-1, 4, 3)),
        ("quads", lambda x: x.view(-1, 7)[:, None, :3].expand(-1, 3, 3)),
        ("strided", lambda x: x.view(torch.float32).view(-1, 1, 7)[..., ::3].expand(-1, 5, 3)),
        ("tile", lambda x: x.view(-1, 320, 245).mT),
        ("box", lambda x: x.view(-1, 35, 32).mT),
        ("narrow_tile", lambda x: x.view(-1, 7, 1600).mT),
    ],
)
def test_every_elementwise_kernel_past_both_limits(huge, kernel, view):
    x = view(huge)
    assert x.numel() > 2**31
    with uses(kernel) as calls:
        y = fastops.clamp(x, 0, 6, out=x.new_empty(x.shape))
    assert_many_blocks(calls)
    assert torch.equal(y, x.clamp(0, 6))


@pytest.mark.parametrize(
    ("kernel", "shape", "dim"),
    [
        ("rows", (-1, 7 * 64), 1),
        ("short_rows", (-1, 7), 1),
        ("warp_rows", (-1, 64), 1),
        ("columns", (7, -1), 0),
        ("slabs", (-1, 5, 7), 1),
    ],
)
def test_every_reduction_kernel_past_both_limits(huge, kernel, shape, dim):
    x = huge.view(shape)
    with uses(kernel) as calls:
        total = fastops.sum(x, dim)
    assert_many_blocks(calls)
    assert torch.equal(total, x.sum(dim))


def test_fused_ops_past_2_to_the_31(huge):
    """The rows repeat, so a few of them give the right result for all."""
    x = huge.view(-1, 7 * 160)
    scale = whole_numbers(x.shape[1])
    for op in (
        lambda t: fastops.scale_clamp(t, scale, 1, -9, 9),
        lambda t: fastops.masked_mean(t, t > 0, 1),
        lambda t: fastops.clamp_mean(t, 0, 6, 1),
        lambda t: fastops.clamped_swiglu(t, 4),
        lambda t: fastops.clamped_swiglu(t, 4, interleaved=True),
    ):
        for part in (op, partial(gradient, op)):
            result = part(x)
            assert torch.equal(result, part(x[:3])[0].expand_as(result))
            del result
    assert torch.equal(fastops.masked_mean(x, x[0] > 0, 0), x[0].clamp(min=0))


@pytest.mark.parametrize(
    "first_call",
    [
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): y = op()\ngraph.replay()",
        "y = ThreadPoolExecutor().submit(op).result()",
    ],
    ids=["in_a_capture", "on_a_new_thread"],
)
def test_the_librarys_own_cuda_runtime_starts_anywhere(first_call):
    script = f"""
from concurrent.futures import ThreadPoolExecutor
import torch, fastops
x = torch.full((2**20,), 9.0, device="cuda")
def op():
    with fastops.strict():
        return fastops.mean(fastops.relu6(x))
{first_call}
assert y.item() == 6
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
