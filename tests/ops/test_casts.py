"""Casts round as PyTorch's do."""

from functools import partial

import pytest
import torch

import fastops
from tests.helpers import (
    DEVICE,
    FLOAT8S,
    FLOATS,
    INF,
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
)

BYTES = [*FLOAT8S, torch.uint8, torch.int8, torch.bool]
PAIRS = [(a, b) for a in FLOATS for b in FLOATS + BYTES if a != b]
PAIRS += [(a, b) for a in [*BYTES, torch.int16, torch.int32, torch.int64] for b in FLOATS]


def hard_values(dtype):
    if dtype == torch.bool:
        return tensor([0, 1, 1], dtype)
    if dtype.itemsize <= 2:
        return every_bit_pattern(dtype)
    if not dtype.is_floating_point:
        powers = 2 ** torch.arange(dtype.itemsize * 8 - 1, device=DEVICE)
        just_past_ties = [powers + (powers >> bits) + 1 for bits in (8, 11, 24, 53)]
        return torch.cat([powers - 1, -powers, *just_past_ties]).to(dtype)
    # Every tie of the narrower types, and its two neighbours.
    halves = torch.cat([every_bit_pattern(t)[::7].to(dtype) for t in FLOATS[:2]])
    ties = torch.cat([halves, halves * (1 + 2**-8), halves * (1 + 2**-11)])
    ties = torch.cat([ties, tensor([464, 61440, 65520, 256, 128, INF, -INF], dtype)])
    return torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_rounding(source, target):
    x = hard_values(source)
    if not ON_GPU and target in (torch.uint8, torch.int8):
        x = x[x.abs() < 2**31]  # Past that, the result is the platform's choice.
    assert_same(fastops.copy(x, dtype=target), x.to(target))


@pytest.mark.parametrize("narrow", FLOATS[:2])
@pytest.mark.parametrize("other", FLOATS + FLOAT8S)
def test_gradients_of_every_16_bit_value(narrow, other):
    patterns = every_bit_pattern(narrow)
    for x, incoming in [(patterns.to(other), patterns), (patterns, patterns.to(other))]:
        assert_same(
            gradient(partial(fastops.copy, dtype=incoming.dtype), x, incoming), incoming.to(x.dtype)
        )


def test_results_that_the_platform_chooses():
    assert_values(fastops.copy(tensor([NAN, 3e9, -1.5, 300]), dtype=torch.uint8), [0, 0, 255, 44])


def test_a_bool_byte_counts_as_one():
    x = tensor([0, 1, 2], torch.uint8).view(torch.bool)
    assert_values(fastops.copy(x, dtype=torch.float32), [0, 1, 1])


@pytest.mark.parametrize("target", ONE_PER_WIDTH)
@pytest.mark.parametrize("source", [torch.int8, torch.bfloat16, torch.float32, torch.int64])
def test_every_pair_of_widths_in_every_layout(source, target):
    if not target.is_floating_point and not source.is_floating_point:
        source = torch.float64
    for view in LAYOUTS.values():
        x = view(rand(*LAYOUT_SHAPE, dtype=source))
        assert_same(fastops.copy(x, dtype=target), x.to(target, copy=True))
        assert_copies_into(rand(*x.shape, dtype=target), lambda t: t, x)
        assert_copies_into(rand(*LAYOUT_SHAPE, dtype=target), view, x.contiguous())
