"""Elementwise calls that span so many elements that the host splits them."""

import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.helpers import DEVICE, FLOATS, ON_GPU, ONE_PER_WIDTH, gradient, rand

SPLIT_AT = 2**30 if ON_GPU else 2**17

# One group, so that parallel workers do not hold several huge tensors at once.
pytestmark = [
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(
        ON_GPU and torch.cuda.get_device_properties().total_memory < 40 * 2**30,
        reason="needs 40 GiB of GPU memory",
    ),
]


@pytest.fixture(autouse=True)
def _release_memory():
    yield
    torch.cuda.empty_cache()


def on_dirty_memory(op):
    """Has torch's allocator hand `op` bytes of set bits. The emulator dirties all it allocates."""

    def run(x):
        if ON_GPU:
            torch.full(((x.numel() + 31) // 32,), -1, dtype=torch.int32, device=DEVICE)
        return op(x)

    return run


def in_place(op, view):
    def run(x):
        base = x.clone()
        op(view(base))
        return base

    return run


def random_view(rng):
    """The size of a storage, and a view of it that spans more than one piece."""
    step = rng.choice([1, 2, 2, 3, 4])
    offset = rng.choice([0, 0, 1, 3, 8])
    # Just past a power of two, the last piece is tiny and takes another kernel than the first.
    span = SPLIT_AT + rng.choice([0, 0, 0, 1, 2, 16, 33, 4099, SPLIT_AT // 2 + 7])
    if rng.random() < 0.5:
        shape, strides = [math.ceil(span / step) + 1], [step]
    else:
        length = rng.choice([2, 3, 8, 49, 64, 1001])
        pitch = length * step + rng.choice([0, 0, 1, 8])
        shape, strides = [span // pitch + 2, length], [pitch, step]
        if rng.random() < 0.3:
            shape, strides = shape[::-1], strides[::-1]
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return last + 1, lambda storage: storage.as_strided(shape, strides, offset)


@pytest.mark.parametrize("extra", [2, 4, 6, 66])
def test_a_last_piece_that_takes_another_kernel(extra):
    x = torch.full((SPLIT_AT + extra,), -1.0, device=DEVICE)
    grad = gradient(in_place(on_dirty_memory(fastops.relu_), lambda base: base[1::2]), x)
    assert (grad[::2] == 1).all()
    assert (grad[1::2] == 0).all()


@pytest.mark.parametrize("seed", range(24 if ON_GPU else 150))
def test_random_layouts(seed):
    rng = random.Random(seed)
    size, view = random_view(rng)
    dtype = rng.choice([torch.float16, torch.bfloat16] if ON_GPU else FLOATS)
    # Whole numbers and a half, which never tie with a bound.
    x = torch.empty(size, dtype=dtype, device=DEVICE).random_(-6, 9).add_(0.5)
    incoming = torch.empty_like(x).uniform_(1, 2)

    def check(ours, theirs, x, incoming):
        with fastops.record() as calls:
            actual = gradient(ours, x, incoming)
        assert torch.equal(actual, gradient(theirs, x, incoming))
        return calls[0].plan

    ours, theirs = (partial(module.relu6, inplace=True) for module in (fastops, F))
    plan = check(in_place(on_dirty_memory(ours), view), in_place(theirs, view), x, incoming)
    assert "several pieces" in plan
    for op in (fastops.relu6, partial(fastops.scale_clamp, min=0, max=6)):
        check(on_dirty_memory(op), F.relu6, view(x), view(incoming))


def assert_copies_by_far_tiles(out, x):
    with fastops.record() as calls:
        fastops.copy_(out, x)
    assert "far=1" in calls[0].plan
    assert torch.equal(out, x)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:2] if ON_GPU else ONE_PER_WIDTH)
@pytest.mark.parametrize("short", [2, 3, 16, 65])
def test_transposes_whose_short_axis_spans_several_pieces(short, dtype):
    for long in (5 * SPLIT_AT // (2 * short), 2 * SPLIT_AT // short + 3):
        for shape in [(short, long), (long, short)]:
            x = torch.empty(short * long * dtype.itemsize, dtype=torch.uint8, device=DEVICE)
            # Below 64, no bytes make a NaN.
            x = x.random_(64).view(dtype).view(shape).t()
            assert_copies_by_far_tiles(x.new_empty(x.shape), x)


@pytest.mark.parametrize("shape", [(3, 5000), (70, 333), (5, 7, 400)], ids=str)
@pytest.mark.parametrize("start", [0, 1])
def test_rows_that_lie_more_than_32_bits_apart(shape, start):
    """Most of the storage is never touched, so on a CPU it takes no memory."""
    dense = rand(*shape, dtype=torch.uint8)
    pitch = 2**32 // (shape[0] - 1) // 16 * 16 + 32 + start
    storage = dense.new_empty(2**32 + 2**16)
    far = storage.as_strided(shape, (pitch, *dense.stride()[1:]), start)
    order = tuple(reversed(range(len(shape))))
    transposed = dense.permute(order).contiguous()
    assert_copies_by_far_tiles(far, transposed.permute(order))
    assert_copies_by_far_tiles(torch.zeros_like(transposed), far.permute(order))
