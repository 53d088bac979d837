"""The box kernel's own edges. The tests marked `also_in_boxes` give it many more layouts."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import fastops
from benchmarks.overrides import kernels
from tests.helpers import (
    FLOATS,
    ONE_PER_WIDTH,
    OVERRIDES,
    assert_copies_into,
    assert_same,
    check_copy,
    gradient,
    misaligned,
    rand,
    uses,
)

# Each takes a maker of tensors.
VIEWS = {
    "small transposes": lambda make: make(29, 49, 47).mT,
    "cut both ways": lambda make: make(701, 171).t(),
    "a dimension in both runs": lambda make: make(37, 301, 9).permute(2, 1, 0),
    "patches": lambda make: make(3, 5, 9, 7, 11, 7).permute(0, 2, 4, 1, 3, 5),
    "short rows": lambda make: make(41, 233, 3).transpose(0, 1),
    "gaps": lambda make: make(130, 33, 7)[..., ::3].mT,
    "windows": lambda make: make(5, 40, 43).unfold(1, 3, 2).unfold(2, 3, 2),
    "expanded, sharing slots": lambda make: make(49, 16).t().expand(53, -1, -1),
    "expanded, in one run": lambda make: make(7, 9).t().expand(401, -1, -1),
    "expanded first": lambda make: make(130, 11, 1).expand(-1, -1, 13).mT,
}


@pytest.fixture(autouse=True)
def _overrides():
    with kernels(**OVERRIDES["in_boxes"]):
        yield


@pytest.mark.parametrize("dtype", [*ONE_PER_WIDTH, torch.complex128])
@pytest.mark.parametrize("view", VIEWS)
def test_copies(view, dtype):
    for source_offset, offset in [(0, 0), (1, 0), (0, 3)]:
        x = VIEWS[view](lambda *shape, at=source_offset: misaligned(rand(*shape, dtype=dtype), at))
        for blocks in (None, 2):
            with fastops.launch_limits(blocks=blocks), uses("box"):
                check_copy(x, offset=offset)


@pytest.mark.parametrize("view", VIEWS)
def test_casts(view):
    for source, dtype in itertools.product(ONE_PER_WIDTH, FLOATS[1:]):
        with uses("box"):
            check_copy(VIEWS[view](partial(rand, dtype=source)), dtype, offset=1)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
def test_every_overlap_of_the_last_box(dtype):
    for count in range(20, 60):
        with uses("box"):
            check_copy(rand(count, 23, 19, dtype=dtype).mT)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
def test_an_output_with_gaps(dtype):
    for view in (lambda y: y[:, :, 1:42], lambda y: y[:, 2:]):
        storage = rand(9, 61, 43, dtype=dtype)
        batch, rows, columns = view(storage).shape
        with uses("box"):
            assert_copies_into(storage, view, rand(batch, columns, rows, dtype=dtype).mT)


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize("view", VIEWS)
def test_saved_bits_are_read(view, dtype):
    incoming = VIEWS[view](partial(rand, dtype=dtype))
    x = rand(*incoming.shape, dtype=dtype)
    with uses("flat", "box"):
        actual = gradient(fastops.relu6, x, incoming)
    assert_same(actual, gradient(F.relu6, x, incoming), strides=False)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
def test_in_place_beside_a_staged_bound(dtype):
    x, low, high = rand(29, 47, 49, dtype=dtype), rand(29, 49, 47, dtype=dtype).mT, rand(1)
    high = high.to(dtype).expand(x.shape)
    expected = x.clamp(low, high)
    with uses("box"):
        fastops.clamp_(x, low, high)
    assert_same(x, expected)


def test_an_output_is_never_staged():
    x = rand(300, 41)[:, 1:]
    with fastops.record() as calls:
        fastops.clamp_(x, 1, 5)
    assert calls[0].kernel != "box"
    with uses("box"):
        fastops.clamp(x, 1, 5)
