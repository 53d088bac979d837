"""The evaluator's paths, and chains that are too much for one launch."""

import re

import pytest
import torch

import fastops
from benchmarks import chains
from tests.fuse.checks import assert_near, check_forward, check_gradients, derivatives
from tests.helpers import (
    DEVICE,
    LAYOUT_SHAPE,
    LAYOUTS,
    ON_GPU,
    ONE_PER_WIDTH,
    also_as_planned,
    assert_same,
    channels_last,
    misaligned,
    rand,
    sm_count,
    uses,
    with_overrides,
)

# Enough for 32 elements a thread, and for several tiles a block.
ROWS = 60_000 if ON_GPU else 256


def pick(x, y):
    return torch.where(x > y, x, y)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@also_as_planned
def test_layouts(layout, dtype):
    x = LAYOUTS[layout](rand(*LAYOUT_SHAPE, dtype=dtype))
    y = rand(*x.shape, dtype=dtype)
    for args in [(x, y), (y, x)]:
        check_forward(pick, *args, compare=assert_same)
        check_forward(lambda a, b: a.copy_(pick(a, b)), *args, compare=assert_same)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize(
    ("other", "path"),
    [
        (lambda make: make(ROWS, 504), "flat"),
        (lambda make: make(ROWS, 512)[:, :504], "rows"),
        (lambda make: make(504), "rows"),
        (lambda make: make(ROWS, 1), "repeated"),
        (lambda make: make(), "repeated"),
        (lambda make: make(ROWS, 507)[:, 2:-1], "shifted"),
        (lambda make: make(ROWS, 1512)[:, ::3], "elements"),
    ],
)
def test_each_path_at_full_size(other, path, dtype):
    x, y = rand(ROWS, 504, dtype=dtype), other(lambda *shape: rand(*shape, dtype=dtype))
    with uses("pointwise") as calls:
        assert_same(fastops.fuse(pick)(x, y), pick(x, y))
    assert re.search(rf"in=(flat,{path}|{path},flat) ", calls[0].plan), calls[0].plan


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize(
    "transposed",
    [
        lambda make: make(504, ROWS).t(),
        lambda make: make(301, 5 * ROWS + 3)[:, 2:].t(),
        lambda make: make(ROWS // 8, 70, 131).mT,
        lambda make: make(16 * ROWS + 1, 130).t(),
        lambda make: make(200, 160).t().expand(ROWS // 16, -1, -1),
        lambda make: make(2, 42, ROWS // 32, 3, 31, 3).permute(0, 2, 4, 3, 5, 1),
        lambda make: make(25, 8, 3 * ROWS).permute(2, 1, 0),
    ],
    ids=["one_piece", "odd", "batch", "wide", "broadcast", "patches", "short_axes"],
)
def test_a_large_transposed_input_is_copied_into_order(transposed, dtype):
    y = transposed(lambda *shape: rand(*shape, dtype=dtype))
    x = rand(*y.shape, dtype=dtype)
    expected = pick(x, y)
    with uses("pointwise") as calls:
        assert_same(fastops.fuse(pick)(x, y), expected)
    assert "transposing copy" in calls[0].plan
    assert_same(fastops.fuse(lambda x, y: x.copy_(pick(x, y)))(x, y), expected)


@pytest.mark.parametrize(
    ("view", "is_copied"),
    [
        (lambda count: rand(256, count // 256).t(), True),
        (lambda count: rand(count // 1024, 32, 32).mT, False),
        (lambda count: rand(count, 40)[:, 0], False),
    ],
    ids=["scattered", "sharing_sectors", "stepped"],
)
def test_a_smaller_input_is_copied_only_if_its_neighbours_are_far_apart(view, is_copied):
    y = view(8 * 1024 * sm_count())
    x = rand(*y.shape)
    with uses("pointwise") as calls:
        assert_same(fastops.fuse(pick)(x, y), pick(x, y))
    assert ("transposing copy" in calls[0].plan) == is_copied


def test_gradients_beside_a_transposed_input():
    x, y = rand(3 * ROWS + 1, 501, grad=True), rand(501, 3 * ROWS + 1, grad=True).t()
    with fastops.record() as calls:
        ours = derivatives(fastops.fuse(chains.residual_relu), (x, y))
    assert "transposing copy" in calls[0].plan
    theirs = derivatives(chains.residual_relu, (x, y))
    assert len(ours) == 3
    for actual, expected in zip(ours, theirs, strict=True):
        assert_same(actual, expected, strides=False)


@pytest.mark.parametrize("rows", [1, 5, 11])
@pytest.mark.parametrize(("dtype", "step"), [(torch.float64, 1), (torch.bfloat16, 3)], ids=str)
@with_overrides("as_planned")
def test_a_small_call_that_gathers_or_is_wide_takes_the_scalar_kernel(rows, dtype, step):
    x, y = rand(rows, 45, dtype=dtype), rand(rows, 45 * step, dtype=dtype)[:, ::step]
    for blocks in (None, 1):
        with fastops.launch_limits(blocks=blocks), uses("pointwise") as calls:
            assert_same(fastops.fuse(pick)(x, y), pick(x, y))
        assert "singles" in calls[0].plan


@pytest.mark.parametrize("other_shape", [(3,), (8, 1)])
def test_a_periodic_input_is_loaded_once(other_shape):
    x, y = rand(700_001 if ON_GPU else 5001, 8, 3), rand(*other_shape)
    with fastops.launch_limits(blocks=None if ON_GPU else 6), uses("pointwise") as calls:
        assert_same(fastops.fuse(pick)(x, y), pick(x, y))
    assert "elements(once)" in calls[0].plan


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_a_warp_keeps_what_its_second_tile_shares(samples):
    x = rand(samples, 40_001 if ON_GPU else 301, 512, dtype=torch.bfloat16)
    if samples > 1:
        x = x[:, 1:].contiguous()
    args = x, *(rand(samples, 512, dtype=x.dtype) for _ in range(2))
    with uses("pointwise") as calls:
        ours = fastops.fuse(chains.modulate, exact=True)(*args)
    assert_same(ours, chains.modulate(*args))
    assert "rounds=2" in calls[0].plan
    assert "(once)" in calls[0].plan


def order_pairs(x):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([pick(even, odd), even], -1).flatten(-2)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize(
    ("layout", "is_interleaved"),
    [
        (lambda make: make(ROWS, 496), True),
        (lambda make: make(2006), True),
        (lambda make: make(37, 64)[:, 16:48], True),
        (lambda make: make(37, 64)[:, 16:46], False),
        (lambda make: make(2007)[1:], False),
    ],
)
def test_neighbours_move_together(layout, is_interleaved, dtype):
    x = layout(lambda *shape: rand(*shape, dtype=dtype))
    with uses("pointwise") as calls:
        assert_same(fastops.fuse(order_pairs)(x), order_pairs(x))
    assert ("in=interleaved,interleaved" in calls[0].plan) == is_interleaved
    assert "out=interleaved,interleaved" in calls[0].plan or not is_interleaved
    check_forward(lambda x: x.copy_(order_pairs(x)), x, compare=assert_same)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH, ids=str)
def test_every_offset_and_tail(dtype):
    fused = fastops.fuse(lambda out, x, y: out.copy_(pick(x, y)))
    for offset in range(17):
        size = 300 + offset
        x, y = misaligned(rand(size, dtype=dtype), offset), rand(size, dtype=dtype)
        ours = rand(size + 40, dtype=dtype)
        theirs, part = ours.clone(), slice(16 + offset // 2, 16 + offset // 2 + size)
        fused(ours[part], x, y)
        theirs[part] = pick(x, y)
        assert_same(ours, theirs)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize(
    "shape", [(3, 5, 7, 7), (2, 3, 8, 8), (2, 96, 1, 5), (2**22 // 4704 + 1, 96, 7, 7)]
)
def test_work_on_broadcast_operands_is_done_once_where_that_pays(shape, layout):
    if not ON_GPU and shape[0] > 3 and layout is channels_last:
        pytest.skip("slow on the emulator")
    args = layout(rand(*shape)), *(rand(shape[1]).abs() for _ in range(4))
    with uses("channels" if shape[0] > 3 else "pointwise"):
        ours = fastops.fuse(chains.frozen_norm_relu6)(*args)
    assert_near(ours, chains.frozen_norm_relu6(*args))


def test_work_on_one_broadcast_operand_gets_a_launch_of_its_own():
    def function(x, variance):
        return x * (variance + 1e-5).rsqrt().log1p().sigmoid()

    args = rand(2**22 // 96 + 1, 96), rand(96).abs()
    with uses("pointwise", "pointwise"):
        ours = fastops.fuse(function)(*args)
    assert_near(ours, function(*args))


@pytest.mark.parametrize("blocks", [1, 3, 7])
def test_launch_limits_change_no_result(blocks):
    args = rand(90, 3, 96), rand(90, 96), rand(90, 96)
    fused = fastops.fuse(chains.modulate)
    expected = fused(*args)
    with fastops.launch_limits(blocks=blocks), uses("pointwise") as calls:
        assert_same(fused(*args), expected)
    assert f"blocks={blocks}" in calls[0].plan


def test_more_dimensions_than_a_kernel_has():
    x = rand(*[2] * 11)
    check_forward(pick, x, x.permute(*range(11)[::-1]).clone(), compare=assert_same)


def long_chain(x):
    for i in range(150):
        x = (x * 0.75 + i % 3).sin()
    return x


def wide_chain(*tensors):
    return [x * tensors[i - 1] for i, x in enumerate(tensors)], sum(tensors)


def tangled_chain(x):
    terms = [(x + i).tanh() for i in range(60)]
    return sum(terms) * sum(term * (i + 1) for i, term in enumerate(terms[::-1]))


def stencil(x):
    for _ in range(30):
        x = (x[1:] + x[:-1]) * 0.5
    return x


@pytest.mark.parametrize(
    ("function", "count"), [(long_chain, 1), (wide_chain, 40), (tangled_chain, 1), (stencil, 1)]
)
def test_too_much_for_one_kernel_is_cut(function, count):
    args = [rand(100, dtype=torch.float64, grad=True) for _ in range(count)]
    with fastops.record() as calls:
        fastops.fuse(function)(*args)
    assert 1 < len(calls) < 30
    check_gradients(function, *args, order=1)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: chains.rope(x, x[0], x[1]), 1),
        (lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * x, 1),
        (lambda x: x.transpose(0, 1).reshape(4, -1) + 1, 1),
        (lambda x: x.view(-1)[5:50] * 2, 2),
        (lambda x: (x.transpose(1, 2) * 2).reshape(-1, 9) + 1, 2),
        (lambda x: torch.cat([x * 2, x[:1], x[:0]]).exp(), 2),
        (lambda x: torch.stack([x[0, 0] * i for i in range(50)]) * 2, 50),
    ],
)
def test_views_and_joins(function, kernels):
    x = rand(6, 4, 12)
    with fastops.record() as calls:
        check_forward(function, x)
    assert len(calls) <= kernels
    check_gradients(function, x.requires_grad_())


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_past_2_to_the_31():
    x = torch.full((2**15 + 1, 2**16), 2, dtype=torch.float16, device=DEVICE)
    x[-1, -1] = -9
    bias = torch.ones(2**16, dtype=torch.float16, device=DEVICE)
    y = fastops.fuse(lambda x, bias: torch.relu(x + bias))(x.requires_grad_(), bias)
    (grad,) = torch.autograd.grad(y, x, bias.expand_as(y))
    for result, usual in [(y.detach(), 3), (grad, 1)]:
        assert result[-1, -1] == 0
        result[-1, -1] = usual
        assert (result.min(), result.max()) == (usual, usual)
