"""clamp with bounds that are tensors."""

from functools import partial

import pytest
import torch

import fastops
from benchmarks.overrides import kernels
from tests.helpers import (
    FLOATS,
    INTEGERS,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    assert_copies_into,
    assert_same,
    assert_values,
    channels_last,
    every_bit_pattern,
    falls_back,
    gradient,
    misaligned,
    rand,
    tensor,
    uses,
    whole_numbers,
)

BOUND_SHAPES = [(), (1,), (24,), (10, 1), (6, 1, 1), (4, 1, 10, 24), LAYOUT_SHAPE]
ONE_BIT_GRADIENT = torch.__version__ < (2, 14)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("shape", BOUND_SHAPES)
def test_broadcast_bounds(shape, dtype):
    low, high = rand(*shape, dtype=dtype), rand(*shape[1:], dtype=dtype)
    for x in (rand(*LAYOUT_SHAPE, dtype=dtype), channels_last(rand(*LAYOUT_SHAPE, dtype=dtype))):
        assert_same(fastops.clamp(x, low, high), x.clamp(low, high))
        assert_same(fastops.clamp_min(x, low), x.clamp_min(low))
        assert_same(fastops.clamp(x, max=high), x.clamp(max=high))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("offsets", [(1, 0), (0, 1), (3, 3), (1, 2)], ids=str)
def test_misaligned_bounds(offsets, dtype):
    x, low, high = (misaligned(rand(13_001, dtype=dtype), offsets[min(k, 1)]) for k in range(3))
    for bounds in [(low, None), (None, high), (low, high), (low, low), (low[:1], None)]:
        with uses("flat"):
            assert_same(fastops.clamp(x, *bounds), x.clamp(*bounds))
    expected = x.clamp(min=low)
    assert_same(fastops.clamp_(x, low), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_place_and_out(layout):
    view = LAYOUTS[layout]
    shape = view(rand(*LAYOUT_SHAPE)).shape
    low, high = rand(*shape[-1:]), rand(*shape)
    assert_copies_into(
        rand(*LAYOUT_SHAPE),
        view,
        None,
        write=lambda x, _: fastops.clamp_(x, low, high),
        expected=lambda x, _: x.clamp_(low, high),
    )
    assert_copies_into(
        rand(*LAYOUT_SHAPE),
        view,
        rand(*shape),
        write=lambda out, x: fastops.clamp(x, low, high, out=out),
        expected=lambda out, x: torch.clamp(x, low, high, out=out),
    )


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("shape", [(2, 128, 192), (2, 77, 733)], ids=str)
@pytest.mark.parametrize("kernel", ["tile", "box"])
def test_bounds_that_are_transposed_against_the_input(shape, dtype, kernel):
    x, dense = rand(*shape, dtype=dtype), rand(*shape, dtype=dtype)
    across, other = (rand(2, shape[2], shape[1], dtype=dtype).mT for _ in range(2))
    pairs = [(across, None), (None, across), (across, dense), (dense, across), (across, other)]
    for low, high in [*pairs, (dense[0, 0], across[0]), (across, across.flip(0))]:
        ours, theirs = (partial(op, min=low, max=high) for op in (fastops.clamp, torch.clamp))
        with kernels(force=[kernel]), fastops.record() as calls:
            assert_same(ours(x), theirs(x))
            if ONE_BIT_GRADIENT and dtype.is_floating_point:
                assert_same(gradient(ours, x, dense), gradient(theirs, x, dense), strides=False)
        assert calls[0].kernel.endswith(kernel)


def test_transposed_input_into_out():
    for rows, columns in [(70, 90), (3, 500), (500, 3)]:
        x, low, high = rand(columns, rows).t(), rand(rows, 1), rand(rows, columns)
        assert_same(
            fastops.clamp(x, low, high, out=rand(rows, columns)), x.clamp(low, high).contiguous()
        )


def test_bounds_may_be_larger_or_laid_out_otherwise():
    x, low, high = rand(30), rand(30, 20).t(), rand(5, 1, 1)
    assert_same(fastops.clamp(x, low, high), x.clamp(low, high))
    x = rand(20, 30)
    assert_same(fastops.clamp(x, low), x.clamp(low))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_acts_per_element(dtype):
    x, low, high = (tensor(v, dtype) for v in ([NAN, 1, 1, 5], [0, NAN, 0, 3], [2, 2, NAN, 2]))
    assert_values(fastops.clamp(x, low, high), [NAN, NAN, NAN, 2])
    assert_values(fastops.clamp_min(x, low), [NAN, NAN, 1, 5])
    assert_values(fastops.clamp_max(x, high), [NAN, 1, NAN, 2])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros_match_cuda(dtype):
    values = tensor([0.0, -0.0, 1, -1, NAN], dtype)
    x, low, high = torch.cartesian_prod(values, values, values).unbind(1)
    for bounds in [(low, high), (low, None), (None, high)]:
        assert_same(fastops.clamp(x, *bounds), x.clamp(*bounds))


def test_zero_dim_bounds_take_the_dtype_of_the_input():
    x = rand(50, dtype=torch.float16)
    for low, high in [(tensor(-0.1, torch.float64), tensor(0.1)), (tensor(-1, torch.int64), None)]:
        assert_same(fastops.clamp(x, low, high), x.clamp(low, high))
    bounds = tensor(-200, torch.int64), tensor(200, torch.int64)
    assert_values(fastops.clamp(tensor([0, 9], torch.int8), *bounds), [-56, -56])


@pytest.mark.falls_back
@pytest.mark.parametrize("shape", BOUND_SHAPES)
def test_gradient_of_the_input(shape):
    x, low, high = whole_numbers(6, 10, 24), whole_numbers(*shape) - 3, whole_numbers(*shape) + 3
    x[0, 0, 0] = NAN
    for bounds in [(low, high), (low, None), (None, high)]:
        with fastops.record() as calls:
            actual = gradient(lambda t, bounds=bounds: fastops.clamp(t, *bounds), x)
        assert_same(actual, gradient(lambda t, bounds=bounds: t.clamp(*bounds), x))
        assert all(call.kernel for call in calls) == ONE_BIT_GRADIENT


@pytest.mark.falls_back
def test_bounds_that_need_a_gradient_get_it():
    x, low = tensor([-3, -2, 5]), tensor([0], grad=True)
    with falls_back("bound needs a gradient"):
        fastops.clamp(x, low).sum().backward()
    assert_values(low.grad, [2])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_every_pair_of_bytes(dtype):
    """Bytes are clamped as the halves of 16-bit numbers, so each needs unlike neighbours."""
    pairs = torch.cartesian_prod(*[every_bit_pattern(dtype)] * 2)
    x, bound = pairs[torch.randperm(len(pairs))].t().contiguous()
    other = bound.flip(0)
    for low, high in [(bound, None), (None, bound), (bound, other), (other, bound)]:
        assert_same(fastops.clamp(x, low, high), x.clamp(low, high))
