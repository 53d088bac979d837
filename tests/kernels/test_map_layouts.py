"""The elementwise engine's kernels and routing, bit for bit and with guards around the output."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from benchmarks.overrides import kernels
from tests.helpers import (
    FLOATS,
    ONE_PER_WIDTH,
    also_in_boxes,
    assert_copies_into,
    assert_same,
    check_copy,
    gradient,
    misaligned,
    rand,
    uses,
)
from tests.strategies import strided_views


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
def test_every_pair_of_misalignments(dtype):
    lanes = 16 // dtype.itemsize
    for source_offset, offset in itertools.product(range(lanes), repeat=2):
        for length in (5, 800 * lanes + 3):
            with uses("flat"):
                check_copy(misaligned(rand(length, dtype=dtype), source_offset), offset=offset)


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
@also_in_boxes
def test_rows_of_every_length(dtype):
    for length in [*range(1, 20), 31, 32, 33, 63, 64, 65, 130, 288, 301]:
        for start, gap in [(0, 16), (1, 2), (3, 4)]:

            def view(x, start=start, length=length):
                return x[:, start : start + length]

            check_copy(view(rand(37, length + gap, dtype=dtype)))
            assert_copies_into(
                rand(37, length + gap, dtype=dtype), view, rand(37, length, dtype=dtype)
            )


@pytest.mark.parametrize("dtype", [*ONE_PER_WIDTH, torch.complex128])
def test_transposes_around_each_threshold(dtype):
    sizes = [2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257]
    for rows, columns in itertools.product(sizes, repeat=2):
        check_copy(rand(rows, columns, dtype=dtype).t())


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 12, 24, 49])
@also_in_boxes
def test_few_channels(channels, dtype):
    for pixels, offset in [(6400, 0), (6401, 0), (6400, 1)]:
        pixels = pixels * 3 // channels if channels > 5 else pixels
        x = misaligned(rand(2, pixels, channels, dtype=dtype), offset)
        check_copy(x.transpose(1, 2), offset=offset)
        check_copy(x[..., 1:].transpose(1, 2))
        check_copy(
            misaligned(rand(2, channels, pixels, dtype=dtype), offset).transpose(1, 2),
            offset=offset,
        )


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
@pytest.mark.parametrize("factor", [2, 3, 4, 7])
@also_in_boxes
def test_pixel_shuffle_and_unshuffle(factor, dtype):
    for width, offset in itertools.product([1, 2, 7, 12, 64], [0, 1]):
        planes = misaligned(rand(5, factor, factor, 9, width, dtype=dtype), offset)
        pixels = misaligned(rand(5, 9, factor, width, factor, dtype=dtype), offset)
        for x in (planes.permute(0, 3, 1, 4, 2), pixels.permute(0, 2, 4, 1, 3)):
            check_copy(x)
            check_copy(x, offset=offset)
            check_copy(x, torch.bfloat16)
            if dtype.is_floating_point:
                dense = rand(*x.shape, dtype=dtype)
                assert_same(
                    gradient(fastops.relu6, dense, x), gradient(F.relu6, dense, x), strides=False
                )


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH)
@pytest.mark.parametrize(
    "shape",
    [(33, 5, 70), (16, 8, 32), (3, 17, 2, 40), (8, 4, 16, 16), (2, 3, 5, 7, 9), (4, 2, 8, 2, 16)],
    ids=str,
)
@also_in_boxes
def test_every_permutation(shape, dtype):
    x = rand(*shape, dtype=dtype)
    for order in itertools.permutations(range(x.dim())):
        check_copy(x.permute(order))


@pytest.mark.parametrize(
    ("kernel", "make"),
    [
        ("flat", lambda: rand(7, 5, 3)),
        ("flat", lambda: rand(1).expand(30, 40)),
        ("aligned_rows", lambda: rand(50, 96)[:, :64]),
        ("rows", lambda: rand(5, 997)[:, 1:]),
        ("aligned_rows", lambda: rand(2, 4, 30, 32).transpose(1, 2)),
        ("repeat", lambda: rand(30, 1).expand(30, 49)),
        ("repeat", lambda: rand(5, 1, 7, 1).expand(5, 3, 7, 9)),
        ("tile", lambda: rand(200, 300).t()),
        ("tile", lambda: rand(201, 602)[:, ::2].t()),
        ("tile", lambda: rand(16, 16, 16, 16).permute(3, 2, 1, 0)),
        ("narrow_tile", lambda: rand(2, 40, 40, 3).permute(0, 3, 1, 2)),
        ("narrow_tile", lambda: rand(2, 3, 40, 40).permute(0, 2, 3, 1)),
        ("quads", lambda: rand(500, 4, dtype=torch.float16)[:, :3]),
        ("quads", lambda: rand(9, 2, 2, 10, 12, dtype=torch.uint8).permute(0, 3, 1, 4, 2)),
        ("strided", lambda: rand(500, 4)[:, :3]),
    ],
)
def test_routing(kernel, make):
    for limits in ({}, {"blocks": 1}, {"blocks": 3, "threads": 32}):
        with fastops.launch_limits(**limits), uses(kernel):
            check_copy(make())


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:2])
@pytest.mark.parametrize("plane", [(2, 3), (3, 3), (5, 3), (2, 5), (3, 7)], ids=str)
def test_quads_that_run_into_the_next_plane(plane, dtype):
    rows, columns = plane
    for images, across in [(4, 9), (31, 4), (12, 50)]:
        patches = rand(images, rows, across + 1, columns, dtype=dtype)[:, :, 1:].transpose(1, 2)
        with uses("quads"):
            check_copy(patches)


@pytest.mark.parametrize(
    ("detail", "make"),
    [
        ("halo=0 staging=aligned", lambda: rand(256, 192).t()),
        ("halo=8 staging=aligned", lambda: rand(257, 192).t()),
        ("halo=0 staging=drifting", lambda: rand(256, 193).t()),
        ("halo=8 staging=drifting", lambda: rand(257, 194).t()),
        ("staging=drifting", lambda: misaligned(rand(5000, 3), 1).t()),
        ("staging=shifted", lambda: misaligned(rand(5000, 4), 1).t()),
        ("staging=shifted", lambda: rand(6, 21, 131).permute(2, 1, 0)),
    ],
)
def test_each_way_to_stage_a_tile(detail, make):
    with kernels(force=["tile"]), fastops.record() as calls:
        check_copy(make())
    assert detail in calls[0].plan


@pytest.mark.parametrize("dtype", ONE_PER_WIDTH[:3])
@pytest.mark.parametrize("rows", [101, 129, 197, 255])
def test_long_ragged_columns_are_packed(rows, dtype):
    rows = rows if dtype.itemsize < 4 else rows // 2 | 1
    for offset in (0, 1):
        with uses("narrow_tile"):
            check_copy(rand(2, rows, 416, dtype=dtype).mT, offset=offset)


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.flatten()[3:], lambda x: x[:, 1:], lambda x: x[::2, ::3], torch.t],
    ids=["flat", "misaligned", "sliced", "stepped", "transposed"],
)
@also_in_boxes
def test_masks_of_calls_that_the_emulator_splits(view):
    x = rand(601, 503)
    incoming = rand(*view(x).shape)
    expected = gradient(lambda t: F.relu6(view(t)), x, incoming)
    for inplace in (False, True):
        actual = gradient(lambda t, flag=inplace: fastops.relu6(view(t.clone()), flag), x, incoming)
        assert_same(actual, expected, strides=False)


def test_many_dimensions():
    check_copy(rand(*[2] * 14))
    check_copy(rand(*[2] * 12).permute(*range(11, -1, -1)))


@also_in_boxes
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_copies(data):
    source_dtype = data.draw(st.sampled_from(ONE_PER_WIDTH))
    dtype = data.draw(st.sampled_from([source_dtype, source_dtype, torch.bfloat16, torch.float32]))
    source = data.draw(strided_views(may_expand=True))
    destination = data.draw(strided_views(shape=source.shape))
    x = source(rand(source.storage_size, dtype=source_dtype))
    assert_copies_into(rand(destination.storage_size, dtype=dtype), destination, x)
    check_copy(x, dtype)


@also_in_boxes
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_gradients(data):
    dtype = data.draw(st.sampled_from(FLOATS))
    view = data.draw(strided_views())
    incoming_view = data.draw(strided_views(shape=view.shape, may_expand=True))
    storage = rand(view.storage_size, dtype=dtype)
    incoming = incoming_view(rand(incoming_view.storage_size, dtype=dtype))
    expected = gradient(lambda s: F.relu6(view(s)), storage, incoming)
    for inplace in (False, True):
        actual = gradient(
            lambda s, flag=inplace: fastops.relu6(view(s.clone()), flag), storage, incoming
        )
        assert_same(actual, expected)
