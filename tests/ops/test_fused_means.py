"""masked_mean and clamp_mean."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import clamp_mean, masked_mean
from tests.fused import assert_rounds_once, exact_masked_mean, in_torch, with_gradients
from tests.helpers import (
    FLOATS,
    INF,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    also_as_planned,
    assert_same,
    assert_values,
    gradient,
    misaligned,
    rand,
    tensor,
    whole_numbers,
)
from tests.strategies import strided_views

# Between them, these reach every kernel, with and without a second pass.
SHAPES = [
    ((5, 4, 3), 1),
    ((6, 70, 96), 1),
    ((3, 50, 301), 1),
    ((9001, 8), 0),
    ((5003, 3), 0),
    ((2053, 131), 0),
    ((400, 49), -1),
    ((400, 64), -1),
    ((30, 1001), -1),
    ((2, 60_000), 1),
    ((40, 20, 49), (0, 2)),
    ((300, 7, 3), 1),
    ((130, 511), None),
]


def check_masked_mean(x, mask, dim):
    """Whole numbers leave only the division's rounding. Masked-out terms are made NaN."""
    exact = exact_masked_mean(x, mask, dim)
    if 0 not in x.stride():
        x.masked_fill_(mask == 0, NAN)
    assert_rounds_once(masked_mean(x, mask, dim), exact, steps=0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("shape", "dim"), SHAPES, ids=str)
@also_as_planned
def test_masks_of_every_shape(shape, dim, dtype):
    for sizes in itertools.product(*[(1, size) for size in shape]):
        for offsets in ((0, 0), (0, 1), (3, 3)):
            x = misaligned(whole_numbers(*shape, dtype=dtype), offsets[0])
            check_masked_mean(x, misaligned(rand(*sizes, dtype=torch.bool), offsets[1]), dim)


@also_as_planned
def test_a_second_pass_over_many_counts():
    x, mask = whole_numbers(2**17, 24, dtype=torch.float16), rand(2**17, 24, dtype=torch.bool)
    with fastops.record() as calls:
        check_masked_mean(x, mask, 0)
    assert "then=columns" in calls[0].plan


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_masks_of_random_layouts(data):
    view = data.draw(strided_views(may_expand=True))
    mask = data.draw(strided_views(shape=view.shape, may_expand=True))
    dims = data.draw(st.sets(st.integers(0, len(view.shape) - 1), min_size=1))
    x = view(whole_numbers(view.storage_size, dtype=data.draw(st.sampled_from(FLOATS))))
    check_masked_mean(x, mask(rand(mask.storage_size, dtype=torch.bool)), tuple(dims))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.float32])
def test_numeric_masks_count_and_do_not_weigh(dtype):
    x = tensor([[1, NAN, 3], [INF, 5, 6]])
    assert_values(masked_mean(x, tensor([[2, 0, 7], [0, 0, 0]], dtype), 1), [2, 0])
    assert_values(masked_mean(x, tensor([0, 0, 1], dtype).expand(2, 3), 0, True), [[0, 0, 4.5]])


def test_unusual_flags():
    x = tensor([1, 2, 4, 8])
    assert_values(masked_mean(x, tensor([-0.0, NAN, 1e-45, 0]), 0), 3)
    assert_values(masked_mean(x, tensor([256, 0, 2**32, 0], torch.int64), 0), 2.5)
    assert_values(masked_mean(x, tensor([2, 0, 128, 0], torch.uint8).view(torch.bool), 0), 2.5)


def test_empty_and_scalar_inputs():
    flag = tensor(True, torch.bool)
    assert_values(masked_mean(rand(2, 0), flag, 1), [0, 0])
    assert_values(masked_mean(rand(2, 0), rand(2, 0), 1), [0, 0])
    assert masked_mean(rand(2, 0), flag, 0).shape == (0,)
    assert_values(masked_mean(tensor(3), flag, 0), 3)
    assert_values(clamp_mean(rand(2, 0), 0, 6, 1), [NAN, NAN])
    assert_values(clamp_mean(tensor(9), 0, 6, None), 6)


def test_16_bit_inputs_accumulate_in_float32():
    x = torch.full_like(rand(70_000, dtype=torch.float16), 49984)
    assert_values(masked_mean(x, x, 0), 49984)
    assert_values(clamp_mean(x, 0, None, 0), 49984)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "dim"), SHAPES, ids=str)
def test_against_float64(shape, dim, dtype):
    x, mask = rand(*shape, dtype=dtype), rand(*shape[:-1], 1, dtype=torch.bool)
    for ours, reference in [
        (lambda t: clamp_mean(t, 0.1, 6, dim), lambda t: t.clamp(0.1, 6).mean(dim)),
        (lambda t: masked_mean(t, mask, dim), lambda t: exact_masked_mean(t, mask, dim)),
    ]:
        (y, grad), incoming = with_gradients(ours, x)
        (exact, exact_grad), _ = with_gradients(reference, x.double(), incoming=incoming)
        assert_rounds_once(y, exact, reference(x.double().abs()))
        assert_rounds_once(grad, exact_grad, steps=1)


@pytest.mark.falls_back
@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_equal_the_definition(layout, keepdim):
    x = LAYOUTS[layout](whole_numbers(*LAYOUT_SHAPE))
    mask = rand(*x.shape[-1:], dtype=torch.bool)
    for op in (
        lambda t: clamp_mean(t, -2, 3, -1, keepdim),
        lambda t: masked_mean(t, mask, -1, keepdim),
    ):
        with fastops.strict():
            ours, incoming = with_gradients(op, x)
        theirs, _ = with_gradients(lambda t, op=op: in_torch(op, t), x, incoming=incoming)
        torch.testing.assert_close(ours, theirs, equal_nan=True)


def test_gradients_select_and_do_not_multiply():
    x, incoming = tensor([[1, NAN], [9, 2]]), tensor([INF, 4])
    mask = tensor([[1, 0], [0, 0]], torch.bool)
    assert_values(gradient(lambda t: masked_mean(t, mask, 1), x, incoming), [[INF, 0], [0, 0]])
    assert_values(gradient(lambda t: clamp_mean(t, 0, 6, 1), x, incoming), [[INF, 0], [0, 2]])


def test_clamp_mean_keeps_nan_and_follows_clamp_at_its_bounds():
    assert_values(clamp_mean(tensor([[1, NAN], [-INF, INF]]), 0, 6, 1), [NAN, 3])
    x = tensor([0, 6, 3, 7])
    assert_same(
        gradient(lambda t: clamp_mean(t, 0, 6, 0), x), gradient(lambda t: t.clamp(0, 6).mean(), x)
    )


def test_clamp_mean_of_repeats():
    assert_values(clamp_mean(tensor([[-1], [9]]).expand(2, 64), 0, 6, 1), [0, 6])


@pytest.mark.falls_back
def test_integers_give_float32():
    correct = tensor([True, False, True], torch.bool)
    assert_same(masked_mean(correct, tensor([1, 1, 0]), 0), tensor(0.5))
    assert_same(clamp_mean(tensor([1, 9], torch.int64), 0, 6, 0), tensor(3.5))


@pytest.mark.falls_back
def test_second_derivatives():
    x, mask = rand(3, 5, dtype=torch.float64, grad=True), rand(3, 5, dtype=torch.bool)
    assert torch.autograd.gradgradcheck(lambda t: masked_mean(t, mask, 1).square(), x)
    assert torch.autograd.gradgradcheck(lambda t: clamp_mean(t, -2, 3, 1).square(), x)
