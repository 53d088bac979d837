"""A functor gives the same bits on whole vectors as on single elements.

The tests of each op's edge values use short tensors, which run by single elements alone.
"""

from functools import partial

import pytest
import torch

import fastops
from tests.helpers import (
    FLOAT8S,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    assert_same,
    gradient,
    misaligned,
    tensor,
)

# An odd number of values, so that each comes to lie at every place in a vector.
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1e-7, -1e-40, 65520.0, 3e9]
BOUNDS_AND_TIES = [0.1, -0.1, 0.5, 1.0, -1.0, 1.5, 2.5, 3.0, -3.0, 6.0, 127.5, -128.5, 255.0, 464.0]
REPEATS = 400


def edge_values(dtype):
    if dtype.is_floating_point:
        return tensor(SPECIAL + BOUNDS_AND_TIES, torch.float64).to(dtype)
    limits = torch.iinfo(dtype)
    return tensor([limits.min, limits.max, 0, 1, 5, 6, 7], dtype)


def assert_same_when_repeated(op, *operands):
    expected = op(*operands).repeat(REPEATS)
    for offset in (0, 1):
        repeated = [misaligned(operand.repeat(REPEATS), offset) for operand in operands]
        assert_same(op(*repeated), expected)


def assert_same_with_gradient(op, x):
    assert_same_when_repeated(op, x)
    for incoming in (torch.ones_like(op(x)), op(x).roll(3)):
        assert_same_when_repeated(partial(gradient, op), x, incoming)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "op",
    [
        fastops.relu,
        fastops.relu6,
        fastops.hardtanh,
        fastops.hardsigmoid,
        fastops.hardswish,
        partial(fastops.clamp, min=0.1, max=3),
        partial(fastops.clamp, min=-0.0),
        partial(fastops.clamp, max=0.0),
        partial(fastops.clamp, min=3, max=1),
        partial(fastops.scale_clamp, scale=2, bias=-0.0, min=0, max=6),
        lambda x: fastops.clamped_swiglu((x, x), 3),
    ],
)
def test_activations(op, dtype):
    assert_same_with_gradient(op, edge_values(dtype))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_clamps_between_every_pair_of_values(dtype):
    x = edge_values(dtype)
    assert_same_when_repeated(partial(fastops.clamp, min=1, max=6), x)
    for turn in range(len(x)):
        assert_same_when_repeated(fastops.clamp_min, x, x.roll(turn))
        assert_same_when_repeated(fastops.clamp_max, x, x.roll(turn))
        assert_same_when_repeated(fastops.clamp, x, x.roll(turn), x.roll(2 * turn))


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", [*FLOATS, *FLOAT8S, torch.uint8, torch.int8])
def test_conversions(source, target):
    x = edge_values(source)
    assert_same_when_repeated(partial(fastops.copy, dtype=target), x)
    assert_same_when_repeated(partial(fastops.copy, dtype=source), edge_values(target))
    for rounds in (False, True):
        assert_same_when_repeated(partial(fastops.scale_clamp, round=rounds, dtype=target), x)
