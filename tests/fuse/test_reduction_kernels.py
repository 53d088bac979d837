"""The kernel that reduces: its shapes and paths, and what shares a launch."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from benchmarks import chains
from fastops._fuse.runtime import variants
from fastops._fuse.schedule import channels
from tests.fuse.checks import assert_near, check_forward, check_gradients, derivatives
from tests.helpers import (
    DEVICE,
    LAYOUT_SHAPE,
    LAYOUTS,
    ON_GPU,
    assert_same,
    channels_last,
    misaligned,
    rand,
    sm_count,
    uses,
    whole_numbers,
)

WIDTHS = [2, 3, 4, 7, 8, 12, 16, 17, 32, 49, 80, 128, 260, 384, 512, 513, 768, 1001, 2880, 4095]
WIDEST = 16384 if ON_GPU else 4096  # The emulator has less shared memory.


def every_fold(x, weight):
    """Values for each element, for each row, for each column and for all."""
    h = x.float() * weight.sign() + 0.0  # Which zero is the greater depends on the order.
    scaled = (h - h.amax(-1, keepdim=True) + h.sum(-1, keepdim=True)).to(x.dtype)
    return scaled, (h * h).sum(-1), h.amin(-1), h.sum(0), h.amax(0), h.amin(-1).sum()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("width", WIDTHS)
def test_every_width(width, dtype):
    # Enough for several iterations.
    rows = (9_000_000 if ON_GPU else 120_000) // max(width, 32) + 1
    args = whole_numbers(rows, width, dtype=dtype), whole_numbers(width, dtype=dtype)
    check_forward(every_fold, *args, compare=assert_same)


@pytest.mark.parametrize("width", [*WIDTHS, WIDEST - 1, WIDEST])
def test_a_row_is_read_once_and_depends_on_no_other(width):
    x, weight = rand(70, width, dtype=torch.bfloat16), rand(width)
    fused = fastops.fuse(lambda x, weight: chains.quantize_rows(chains.gemma_norm(x, weight)))
    centered = fastops.fuse(lambda x: (x - x.mean(-1, keepdim=True), x.float().var(-1)))
    for function in (lambda x: fused(x, weight), centered):
        with uses("rows"):
            together = function(x)
        for part in (slice(0, 1), slice(5, 6), slice(3, 40)):
            for alone, among in zip(function(misaligned(x[part], 3)), together, strict=True):
                assert_same(alone, among[part], strides=False)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "empty"])
@pytest.mark.parametrize("dims", [-1, 0, (0, -1), (-2, -1), None], ids=str)
def test_layouts(layout, dims):
    def function(x):
        return x.sum(dims), x.amin(dims or ()), x + x.sum(dims, keepdim=True), (x > 0).sum(dims)

    x = LAYOUTS[layout](whole_numbers(*LAYOUT_SHAPE))
    check_forward(function, x.view(1, -1) if x.dim() < 2 else x, compare=assert_same)


def qk_norm_and_transpose(x, weight):
    return chains.rms_norm(x.unflatten(-1, (3, 32)), weight.view(3, 32)).transpose(1, 2) * 2


def group_norm(x, weight):
    groups = x.view(x.shape[0], 4, -1)
    scaled = (groups - groups.mean(-1, True)) * (groups.var(-1, keepdim=True) + 1e-5).rsqrt()
    return scaled.view(x.shape) * weight


def quantize_groups(x, _):
    levels, scale = chains.quantize_rows(x.detach().unflatten(-1, (-1, 32)))
    return x.abs().mean(), levels.flatten(-2).float(), scale.squeeze(-1) * 2


def norm_then_rotate(x, weight):
    return chains.rope(chains.rms_norm(x, weight), weight.cos(), weight.sin())


def cross_entropy(x, weight):
    return (x.logsumexp(-1) - (x * weight).sum(-1)).mean()


@pytest.mark.parametrize(
    ("function", "forward", "backward"),
    [
        (chains.rms_norm, ["rows"], ["rows"]),
        (lambda x, w: chains.add_rms_norm(x, x * x, w), ["rows"], ["rows"]),
        (lambda x, w: F.layer_norm(x, w.shape, w, w * 2).relu(), ["rows"], ["rows", "pointwise"]),
        (lambda x, w: chains.adaptive_norm(x, x[:, 0], x[:, 1]), ["rows"], None),
        (lambda x, w: x * w, ["pointwise"], ["columns"]),
        (lambda x, w: (x * w).sum(), ["rows"], ["columns"]),
        (lambda x, w: (x * w).exp().mean((0, 1)), ["columns"], ["columns"]),
        (lambda x, w: (x.mean(-1), x.amax(-1), x * 2), ["rows"], None),
        (lambda x, w: x - x.mean(0), ["columns", "pointwise"], None),
        (lambda x, w: (x - x.mean(0)).softmax(-1), ["columns", "rows"], None),
        (lambda x, w: x / w.norm(), ["rows", "pointwise"], None),
        (lambda x, w: torch.cat([x, x * w], -1).softmax(-1), ["pointwise", "rows"], None),
        (qk_norm_and_transpose, ["rows"], None),
        (group_norm, ["rows"], None),
        (quantize_groups, ["rows"], None),
        (norm_then_rotate, ["rows", "pointwise"], None),
        (cross_entropy, ["rows"], None),
    ],
)
def test_what_shares_a_launch(function, forward, backward, monkeypatch):
    monkeypatch.setattr(channels, "_MIN_ELEMENTS_PER_SM", 2**20)  # The emulator has few SMs.
    args = [(rand(*shape) / 4).requires_grad_() for shape in [(16, 20, 96), (96,)]]
    with fastops.record() as calls:
        found = derivatives(fastops.fuse(function), args)
    assert [call.kernel for call in calls if call.op == "fuse"] == forward
    assert backward in (None, [call.kernel for call in calls if call.op == "fuse_backward"])
    # Not in float64, since some of these cast to float32.
    for ours, theirs in zip(found, derivatives(function, args), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max().item())


@pytest.mark.parametrize("shape", [(40, 24, 7, 7), (3, 8, 30, 30), (2, 3, 5, 5), (64, 3, 1, 1)])
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("other", ["channel", "sample and channel", "pixel", "one"])
def test_gradients_of_broadcast_operands(shape, layout, other):
    n, c, h, w = shape
    sizes = {"channel": (c, 1, 1), "sample and channel": (n, c, 1, 1), "pixel": (h, w), "one": ()}
    args = (
        layout(whole_numbers(*shape)).requires_grad_(),
        whole_numbers(*sizes[other]).requires_grad_(),
    )
    incoming = layout(whole_numbers(*shape))
    y = fastops.fuse(lambda x, scale: x * scale)(*args)
    with fastops.record() as calls:
        ours = torch.autograd.grad(y, args, incoming)
    assert len(calls) == 1
    torch.testing.assert_close(
        ours, torch.autograd.grad(args[0] * args[1], args, incoming), rtol=0, atol=0
    )


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_large_sums_for_each_channel_run_on_the_channels_kernel(layout):
    x = layout(whole_numbers(64 * sm_count(), 24, 3, 4, dtype=torch.bfloat16))
    with uses("channels"):
        ours = fastops.fuse(lambda x: x.float().abs().sum((0, 2, 3)))(x)
    assert torch.equal(ours, x.float().abs().sum((0, 2, 3)))


def test_a_row_too_long_for_the_chip_is_read_again():
    x = rand(3, 50257, dtype=torch.float64, grad=True)
    with uses("rows", "rows", "pointwise"):
        fastops.fuse(chains.log_probabilities)(x.detach())
    check_gradients(chains.log_probabilities, x, order=1)


def test_one_trace_serves_rows_of_any_length():
    fused = fastops.fuse(every_fold)
    for shape in [(9, 64), (1, 64), (300, 1), (2, 20000), (500, 5), (9, 64)]:
        check_forward(every_fold, whole_numbers(*shape), whole_numbers(shape[1]), fused=fused)


@pytest.mark.parametrize("function", [chains.rms_norm, cross_entropy, torch.mul])
def test_a_new_batch_or_width_needs_no_new_schedule(function, monkeypatch):
    fused = fastops.fuse(function)
    derivatives(fused, (rand(4, 9, 64, grad=True), rand(64, grad=True)))
    monkeypatch.setattr(variants, "Partition", None)
    for shape in [(3, 50, 64), (2, 2, 96), (1, 7, 64), (7, 9, 200)]:
        args = rand(*shape, grad=True), rand(shape[-1], grad=True)
        ours, theirs = derivatives(fused, args), derivatives(function, args)
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("blocks", [1, 3, 7])
@pytest.mark.parametrize("function", [chains.rms_norm, torch.mul])
def test_launch_limits_change_no_result(function, blocks):
    args, fused = (rand(900, 200, grad=True), rand(200, grad=True)), fastops.fuse(function)
    expected = derivatives(fused, args)
    with fastops.launch_limits(blocks=blocks):
        for ours, theirs in zip(derivatives(fused, args), expected, strict=True):
            assert_same(ours, theirs)


@pytest.mark.parametrize(
    "dims", [(0, 2, 4, 6, 8), (1, 3, 9, 10), tuple(range(3, 11)), (0, 1)], ids=str
)
def test_more_dimensions_than_a_kernel_has(dims):
    def function(x, y):
        return (x * y).sum(dims), (x - y).amax(dims), x - (x + y).sum(dims, keepdim=True)

    x = whole_numbers(*[2] * 11)
    check_forward(function, x, x.permute(*range(11)[::-1]).clone(), compare=assert_same)


def test_statistics_are_updated_in_place():
    def function(x, running, column):
        running.add_(x.sum(-1))
        column.copy_(x.amax(0))
        return x.sub_(x.amin(-1, keepdim=True)).add_(running[:, None])

    args = whole_numbers(50, 1100), whole_numbers(50), whole_numbers(1100)
    check_forward(function, *args, compare=assert_same)


def test_many_sums_are_cut_into_several_kernels():
    def function(x):
        return [(x * i).sum(i % 2) for i in range(40)], sum((x - i).amax(-1) for i in range(60))

    check_forward(function, whole_numbers(30, 70), compare=assert_same)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function",
    [
        chains.rms_norm,
        torch.mul,
        lambda x, w: (x * w).exp().mean(),
        lambda x, w: x.view(64, -1).softmax(-1),
    ],
)
def test_there_is_no_full_size_temporary(function):
    x, weight = (
        rand(*shape, dtype=torch.bfloat16, grad=True) for shape in [(16384, 2048), (2048,)]
    )
    incoming = torch.ones_like(function(x, weight))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = fastops.fuse(function)(x, weight)
    torch.autograd.grad(y, (x, weight), incoming, allow_unused=True)
    # Eager saves `x.float()` and not `x`, so backward keeps a copy.
    saved = x.nbytes if function is chains.rms_norm else 0
    assert torch.cuda.max_memory_allocated() - before < y.nbytes + saved + 1.25 * x.nbytes


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_past_2_to_the_31():
    def function(x):
        return x.sum(0, dtype=torch.float32), x - x.amin(-1, keepdim=True), x.max()

    x = torch.ones(2**19 + 1, 2**12, dtype=torch.float16, device=DEVICE)
    x[-1, -1] = 9
    columns, lowered, largest = fastops.fuse(function)(x)
    assert_near(columns - len(x), (x[-1] - 1).float())
    assert (lowered[-1, -1], lowered.sum(dtype=torch.float32), largest) == (8, 8, 9)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int64], ids=str
)
@pytest.mark.parametrize(
    ("shape", "dim"), [((9001, 7), 0), ((5, 70_001), 1), ((70_001,), 0)], ids=str
)
def test_the_second_pass_of_extremes_and_integer_sums(shape, dim, dtype):
    def reductions(x):
        return x.amax(dim), x.amin(dim), x.long().sum(dim)

    # All of one sign, so that an identity of 0 would show.
    for sign in (1, -1):
        x = ((whole_numbers(*shape) + 9) * sign).to(dtype)
        for actual, expected in zip(fastops.fuse(reductions)(x), reductions(x), strict=True):
            assert_same(actual, expected)
    if dtype.is_floating_point:
        x.view(-1)[-2] = torch.nan
        assert_same(fastops.fuse(lambda x: x.amax(dim))(x), x.amax(dim))


@pytest.mark.parametrize("name", ["sum", "amax"])
def test_a_second_pass_with_more_dimensions_than_the_engine_takes(name):
    def function(x):
        return getattr(x, name)(11)

    # The reduced dimension is the shortest, so the call is cut there first. No two others merge.
    x = whole_numbers(2, *[3] * 11).permute(*range(11, -1, -1))
    assert_same(fastops.fuse(function)(x), function(x))
