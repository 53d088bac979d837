"""The forward values and strides of the activations and of clamp with scalar bounds."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.helpers import (
    FLOATS,
    INF,
    INTEGERS,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    ON_GPU,
    ONE_PER_WIDTH,
    assert_copies_into,
    assert_same,
    assert_values,
    every_bit_pattern,
    gradient,
    rand,
    tensor,
    uses,
)
from tests.references import ELEMENTWISE, IN_PLACE


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_layout(name, dtype):
    ours, theirs = ELEMENTWISE[name]
    for view in LAYOUTS.values():
        x = view(rand(*LAYOUT_SHAPE, dtype=dtype))
        assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["relu", "relu6", "clamp", "clamp_min", "clamp_max"])
def test_integers(name, dtype):
    ours, theirs = ELEMENTWISE[name]
    for view in LAYOUTS.values():
        x = view(rand(*LAYOUT_SHAPE, dtype=dtype))
        assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_writes_only_its_view(name, layout):
    ours, theirs = IN_PLACE[name]
    storage = rand(*LAYOUT_SHAPE, dtype=torch.float16)
    reference = storage.clone()
    x, expected = LAYOUTS[layout](storage), LAYOUTS[layout](reference)
    expected.copy_(theirs(expected))
    assert ours(x) is x
    assert_same(x, expected)
    assert_same(storage, reference)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
def test_every_length_and_alignment(dtype):
    storage = rand(4200, dtype=dtype)
    for length in [*range(1, 35), 511, 512, 513, 1023, 1024, 1025, 2047, 2049, 4096, 4097]:
        for offset in range(16 // dtype.itemsize):
            x = storage[offset : offset + length]
            with uses("flat"):
                assert_same(fastops.relu6(x), F.relu6(x))


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((4, 2, 3), (1, 12, 4)),
        ((2, 3, 2, 5), (60, 1, 30, 3)),
        ((3, 4), (2, 6)),
        ((3, 4), (1, 0)),
        ((4, 2, 3), (1, 0, 4)),
        ((2, 3, 1, 1), (3, 1, 3, 3)),
        ((2, 1, 4, 5), (20, 1, 5, 1)),
        ((1, 3, 4, 5), (7, 1, 15, 3)),
        ((3, 1, 4), (1, 50, 6)),
        ((3, 0), (1, 3)),
    ],
)
def test_output_strides(name, shape, strides):
    ours, theirs = ELEMENTWISE[name]
    x = rand(200).as_strided(shape, strides)
    assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_16_bit_value(name, dtype):
    ours, theirs = ELEMENTWISE[name]
    x = every_bit_pattern(dtype)
    if not ON_GPU:
        x = x[x != 0]  # The CPU has its own rule for signed zeros.
    assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_edge_values(dtype):
    assert_values(fastops.clamp(tensor([NAN, 5, -INF], dtype), -2, 2), [NAN, 2, -2])
    assert_values(fastops.clamp(tensor([-9, 0, 9, INF, NAN], dtype), 3, 1), [1, 1, 1, 1, NAN])
    assert_values(fastops.clamp(tensor([INF, -INF], dtype), -INF, INF), [INF, -INF])
    assert_values(fastops.clamp(tensor([3], dtype), max=1e5), [3])
    assert_values(fastops.hardtanh(tensor([0, 5], dtype), 1.0, 1.0), [1, 1])
    assert_values(fastops.hardswish(tensor([-INF, -4, NAN], dtype)), [NAN, -0.0, NAN])
    assert_values(fastops.hardsigmoid(tensor([-INF, NAN], dtype)), [0, NAN])
    assert_values(
        fastops.relu(tensor([-0.0], dtype)), [0.0 if torch.__version__ < (2, 14) else -0.0]
    )


def test_values_that_depend_on_the_arithmetic_type():
    assert_values(fastops.hardswish(tensor([3e38])), [INF])
    assert_values(fastops.hardswish(tensor([60000], torch.float16)), [60000])
    assert_values(fastops.hardsigmoid(tensor([3], torch.float64)), [1.0000000298023224])
    assert_values(fastops.clamp(tensor([0], torch.float16), min=1e-8), [0])
    assert_values(fastops.clamp(tensor([2**60], torch.int64), max=2**53 + 1), [2**53 + 1])
    assert_values(fastops.hardtanh(tensor([-5, 5], torch.int64), -1.5, 2.5), [-1, 2])
    assert_values(fastops.hardtanh(tensor([-5, 0, 5], torch.int8)), [-1, 0, 1])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros_and_odd_bounds_match_cuda(dtype):
    x = tensor([0.0, -0.0, 1, -1, 0.1, NAN, INF, -INF, 65504, 1e-45], dtype)
    bounds = [None, 0.0, -0.0, 0.1, -1, 1e-8, -1e-8, 1e5, INF, -INF]
    for low in bounds:
        for high in bounds[low is None :]:
            for check in (lambda op: op(x), lambda op: gradient(op, x)):
                assert_same(
                    check(lambda t, low=low, high=high: fastops.clamp(t, low, high)),
                    check(lambda t, low=low, high=high: t.clamp(low, high)),
                )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_keeps_its_strides(layout):
    storage = rand(*LAYOUT_SHAPE)
    x = rand(*LAYOUTS[layout](storage).shape)
    assert_copies_into(
        storage,
        LAYOUTS[layout],
        x,
        write=lambda out, x: fastops.clamp(x, -1, 2, out=out),
        expected=lambda out, x: torch.clamp(x, -1, 2, out=out),
    )


def test_clip_and_keywords():
    x = tensor([-3, 0, 3])
    assert_values(fastops.clip(input=x, min=-1, max=2), [-1, 0, 2])
    assert_values(fastops.clamp(x, max=2), [-3, 0, 2])
    assert_values(fastops.hardtanh(input=x, min_val=-2, max_val=1, inplace=False), [-2, 0, 1])
    out = torch.empty_like(x)
    assert fastops.clamp_min(x, min=1, out=out) is out
    assert_values(out, [1, 1, 3])
