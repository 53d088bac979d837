"""The reduction engine's kernels, on whole numbers so that every sum is exact."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.helpers import (
    DEVICE,
    FLOATS,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    also_as_planned,
    assert_same,
    channels_last,
    sm_count,
    uses,
    whole_numbers,
    with_overrides,
)
from tests.strategies import strided_views

WIDTHS = [torch.bfloat16, torch.float32, torch.float64]


def check_sum(x, dims):
    dtype = torch.promote_types(x.dtype, torch.float32)
    assert_same(fastops.sum(x, dims, dtype=dtype), x.to(dtype).sum(dims))


def among_nans(x, offset):
    """A copy of `x` with NaN on both sides, which spoils any sum that reads past it."""
    padding = x.new_full((32,), NAN)
    storage = torch.cat([padding, padding[:offset], x.flatten(), padding])
    return storage[32 + offset : -32].view(x.shape)


def around_powers_of_two(largest):
    return sorted({2**bits + step for bits in range(1, largest + 1) for step in (-1, 0, 1)})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "shape", [(70, 300), (3, 41, 150), (8, 16, 160), (3, 5, 7, 9), (17, 4, 9, 32)], ids=str
)
@also_as_planned
def test_every_axis_subset_of_every_permutation(shape, dtype):
    x = whole_numbers(*shape, dtype=dtype)
    axes = range(x.dim())
    for order in itertools.permutations(axes):
        for count in axes:
            for dims in itertools.combinations(axes, count + 1):
                check_sum(x.permute(order), dims)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("dim", [0, 1], ids=["columns", "rows"])
@also_as_planned
def test_every_width(dim, offset, dtype):
    for width in [*around_powers_of_two(16), 6, 12, 49, 96, 768]:
        for elements in (3000, 40_000):
            x = whole_numbers(elements // width + 2, width, dtype=dtype)
            check_sum(among_nans(x, offset), dim)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@with_overrides("as_planned")
def test_brief_sums_in_narrow_blocks(dtype):
    for rows, width in itertools.product((130, 257, 513, 1025, 2048), (2, 3, 7, 19, 33)):
        check_sum(among_nans(whole_numbers(rows, width, dtype=dtype), 1), 0)
        check_sum(whole_numbers(5, rows // 5, width + 1, dtype=dtype)[:, 1:, 1:], (0, 1))


@also_as_planned
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize("length", [35, 80, 107])
def test_few_outputs_between_two_reduced_dimensions(length, dtype):
    check_sum(whole_numbers(150 * sm_count(), 2, length, dtype=dtype), (0, 2))


@also_as_planned
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize("window", [19, 20, 33, 83, 301, 2500])
def test_moving_sums_with_outputs_to_spare(window, dtype):
    for signals in (1, 3):
        x = whole_numbers(signals, 600 * sm_count() // signals + window, dtype=dtype)
        check_sum(among_nans(x, 1).unfold(1, window, 1), 2)


@also_as_planned
@pytest.mark.parametrize("width", [3, 49, 257])
def test_folded_rows_just_past_a_small_calls_size(width):
    """Loading several rows as one leaves some rows over, which takes the rest under that size."""
    fewest = 16 * 1024 * sm_count() // width
    for rows in range(fewest, fewest + 4):
        check_sum(whole_numbers(rows, width, dtype=torch.bfloat16), 0)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_middle_dimension(dtype):
    for terms, width in itertools.product([2, 3, 9, 49, 700, 3001], [2, 3, 8, 33, 96, 260]):
        check_sum(
            among_nans(whole_numbers(20_000 // (terms * width) + 2, terms, width, dtype=dtype), 0),
            1,
        )


@pytest.mark.parametrize("dtype", WIDTHS)
@also_as_planned
def test_gaps_never_reach_the_sum(dtype):
    for width, start in itertools.product([3, 8, 13, 64, 301], [0, 1, 8]):
        x = torch.full((5, 90, width + 16), NAN, dtype=dtype, device=DEVICE)[
            :, 1:, start : start + width
        ]
        x.copy_(whole_numbers(*x.shape))
        for dims in (0, 1, 2, (0, 1), (1, 2), (0, 2), None):
            check_sum(x, dims)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("offset", [0, 1])
def test_short_rows_with_gaps(offset, dtype):
    for length, gap in itertools.product([2, 3, 7, 8, 16, 49], [1, 2, 5, 8, 24]):
        for shape in [(301, 30), (13, 701), (2, 5001)]:
            storage = torch.full((*shape, length + gap), NAN, dtype=dtype, device=DEVICE)
            x = among_nans(storage, offset)[..., :length]
            x.copy_(whole_numbers(*x.shape))
            check_sum(x, 1)
            check_sum(x, 2)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
def test_windows_that_overlap(batch, dtype):
    for window, hop in [(2, 1), (3, 1), (3, 2), (5, 2), (16, 8), (32, 1), (49, 7), (200, 50)]:
        for count in (9, 30_000 // window):
            signal = whole_numbers(*batch, window + (count - 1) * hop, dtype=dtype)
            for dims in (-1, -2, None):
                check_sum(among_nans(signal, 0).unfold(-1, window, hop), dims)


@pytest.mark.parametrize(
    ("kernel", "detail", "view", "dim"),
    [
        ("short_rows", "", lambda x: x.view(-1, 3)[:, :2], 1),
        ("short_rows", "", lambda x: x.unfold(0, 3, 2), 1),
        ("slabs", "", lambda x: x.view(-1, 100, 3)[..., :2], 1),
        ("direct", "", lambda x: x.view(-1, 20)[:, :3], 1),
        ("direct", "", lambda x: x.view(100, -1).unfold(1, 3, 2), 2),
        ("short_rows", "", lambda x: x.unfold(0, 3, 1), 1),
        ("columns", "lanes=8", lambda x: x.view(100, -1)[:, :1498].unfold(1, 3, 1), 2),
        ("direct", "", lambda x: x.view(100, -1)[:, :1499].unfold(1, 3, 1), 2),
        ("columns", "lanes=1", lambda x: x.view(-1, 20)[:, :6:2], 0),
    ],
)
def test_each_kernel_on_rows_shorter_than_a_vector(kernel, detail, view, dim):
    for limits in ({}, {"blocks": 3}):
        with fastops.launch_limits(**limits), uses(kernel) as calls:
            check_sum(view(whole_numbers(150_000, dtype=torch.bfloat16)), dim)
        assert detail in calls[0].plan


@pytest.mark.parametrize(
    ("kernel", "detail", "shape", "dims"),
    [
        ("direct", "", (8, 2048), 0),
        ("columns", "", (8, 2052), 0),
        ("columns", "", (17, 64), 0),
        ("columns", "aligned=0", (40, 1023), 0),
        ("columns", "fold=4", (50_001, 3), 0),
        ("columns", "then=", (20_000, 16), 0),
        ("columns", "aligned=1", (9003, 257), 0),
        ("columns", "", (400, 255), 0),
        ("short_rows", "lanes=1", (9000, 49), 1),
        ("short_rows", "lanes=4", (9000, 24), 1),
        ("warp_rows", "group=4", (9001, 16), 1),
        ("warp_rows", "group=16", (7, 11, 64), 2),
        ("short_rows", "", (100, 3, 70, 3), 3),
        ("rows", "", (100, 49), 1),
        ("slabs", "", (1000, 7, 3), 1),
        ("slabs", "", (1000, 5, 12), 1),
        ("columns", "", (1000, 4, 12), 1),
        ("columns", "", (1000, 5, 16), 1),
        ("rows", "aligned=1", (1000, 68), 1),
        ("rows", "aligned=0", (100, 1001), 1),
        ("rows", "then=", (2, 100_000), 1),
        ("rows", "", (6, 5, 1000), (0, 2)),
    ],
)
def test_each_kernel_and_its_paths(kernel, detail, shape, dims):
    for limits in ({}, {"blocks": 1}, {"blocks": 3}):
        with fastops.launch_limits(**limits), uses(kernel) as calls:
            check_sum(whole_numbers(*shape), dims)
        assert detail in calls[0].plan


def test_a_narrow_fastest_dimension_is_left_to_the_second_pass():
    x = whole_numbers(64, 10 * sm_count(), 49)
    for limits in ({}, {"blocks": 1}, {"blocks": 3}):
        with fastops.launch_limits(**limits), uses("columns") as calls:
            check_sum(x, (0, 2))
        assert "then=" in calls[0].plan


@pytest.mark.parametrize("dtype", WIDTHS[:2])
@pytest.mark.parametrize(("terms", "unroll"), [(2, 4), (3, 4), (4, 4), (5, 2), (8, 2)])
def test_a_thread_with_few_terms_takes_several_outputs(terms, unroll, dtype):
    for extra, limits in itertools.product([0, 3, 36], [{}, {"blocks": 3}]):
        # As in a pixel shuffle, the outputs are in another order than the input.
        x = among_nans(whole_numbers(12 * sm_count() + extra, 3, terms, 7, 13, dtype=dtype), 1)
        with fastops.launch_limits(**limits), uses("direct") as calls:
            check_sum(x.permute(0, 3, 1, 4, 2), 4)
        assert f"unroll={unroll}" in calls[0].plan


@pytest.mark.parametrize("dtype", WIDTHS)
@also_as_planned
def test_long_windows_over_short_signals(dtype):
    for window, count in [(19, 2), (19, 8), (63, 40), (103, 300), (300, 70)]:
        signals = among_nans(whole_numbers(11, window + count - 1, dtype=dtype), 1)
        for dims in (1, 2, (1, 2), (0, 2)):
            check_sum(signals.unfold(1, window, 1), dims)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("shape", [(3, 700, 601), (900, 500, 3)], ids=["few_terms", "short_runs"])
def test_outputs_in_another_order_than_the_input(shape, keepdim):
    x = whole_numbers(*shape).permute(2, 0, 1)
    expected = x.sum(1, keepdim)
    assert_same(fastops.sum(x, 1, keepdim), expected)
    assert_same(fastops.sum(x, 1, keepdim, out=torch.empty_like(expected)), expected)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_rows_that_are_merged_leave_a_few_over(dtype):
    for shape in [(2053, 131), (2, 1101, 129), (1030, 1026)]:
        check_sum(among_nans(whole_numbers(*shape, dtype=dtype), 0), -2)


@pytest.mark.parametrize("dims", [0, 1, 2, (0, 1), (1, 2), None], ids=str)
def test_repeats_are_read_once(dims):
    x = whole_numbers(128, 1, 64).expand(128, 256, 64)
    check_sum(x, dims)
    assert_same(fastops.mean(x, dims, True), x.mean(dims, True))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_layouts(data):
    view = data.draw(strided_views(may_expand=True))
    dims = data.draw(st.sets(st.integers(0, len(view.shape) - 1), min_size=1))
    storage = whole_numbers(view.storage_size, dtype=data.draw(st.sampled_from(FLOATS)))
    check_sum(view(storage), tuple(dims))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(("window", "hop"), [(2, 1), (3, 2), (5, 1)])
@also_as_planned
def test_windows_over_pictures(window, hop, dtype):
    for height, width in [(9, 10), (23, 41)]:
        x = whole_numbers(3, 7, height, width, dtype=dtype)
        windows = x.unfold(2, window, hop).unfold(3, window, hop)
        for dims in [*range(6), (2, 3), (4, 5), (3, 5)]:
            check_sum(windows, dims)


@pytest.mark.parametrize("dtype", WIDTHS[:2])
def test_many_outputs_of_single_elements(dtype):
    outputs = 600 * sm_count()
    check_sum(whole_numbers(outputs // 16, 21, 32, dtype=dtype)[..., ::2], 1)
    check_sum(whole_numbers(outputs // 3, 41, dtype=dtype).unfold(1, 3, 2), 1)
    check_sum(whole_numbers(19, outputs // 4, 11, dtype=dtype)[..., :9], 0)
    check_sum(whole_numbers(outputs // 28, 300, 7, dtype=dtype), 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
@also_as_planned
def test_sums_of_one_term(layout, dtype):
    x = LAYOUTS[layout](whole_numbers(*LAYOUT_SHAPE, dtype=dtype))
    expected = x.clone(memory_format=torch.contiguous_format)
    assert_same(fastops.mean(x[None], 0), expected, strides=False)
    # So is a sum along which the input repeats.
    repeated = x.expand(4, *x.shape)
    assert_same(fastops.mean(repeated, 0), expected, strides=False)
    assert_same(fastops.sum(repeated, 0), 4 * expected, strides=False)


def test_a_mean_over_a_batch_of_one_transposes_in_one_pass():
    x = channels_last(whole_numbers(1, 128, 16, 16))
    with uses("tile"):
        assert_same(fastops.mean(x, 0), x[0].contiguous())
