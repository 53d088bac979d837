"""The planners alone, at real sizes and for real GPUs. The emulator has 2 SMs and small pieces."""

import ctypes
import math
import random

import pytest
import torch

from buildlib import sources, steps

# An H100, an A100 and a T4.
SM_COUNTS = [132, 108, 40]
WIDTHS = {2: torch.float16, 4: torch.float32, 8: torch.float64}
MAX_SHARED_BYTES = 48 * 1024


@pytest.fixture(scope="module")
def planners():
    names = ["core/layout", "map/problem", "map/overlap", "map/plan", "map/tile/plan"]
    names += ["map/box/plan", "map/box/walk", "map/cost", "map/traffic"]
    names += ["reduce/problem", "reduce/plan", "reduce/plan_pass", "reduce/plan_input"]
    names += ["reduce/plan_columns", "reduce/plan_flat_run"]
    units = [sources.KERNELS / f"{name}.cpp" for name in names]
    units.append(sources.ROOT / "tests/kernels/planners.cpp")
    folder = sources.ROOT / "build" / "planners"
    compiler = [*steps.host_compiler(), "-std=c++20", "-fPIC"]
    compiles = [steps.compile_step(u, folder, compiler, [sources.KERNELS.parent]) for u in units]
    objects = [step.output for step in compiles]
    link = steps.Step(folder / "planners.so", [*compiler, "-shared", *objects], objects)
    steps.run([*compiles, link], folder, {})
    library = ctypes.CDLL(str(link.output))
    library.plan_copy.restype = library.plan_sum.restype = ctypes.c_char_p
    return library


def meta(*shape, width=4):
    return torch.empty(shape, dtype=WIDTHS[width], device="meta")


def byte_meta(*shape):
    return torch.empty(shape, dtype=torch.uint8, device="meta")


def array(values):
    return (ctypes.c_int64 * len(values))(*values)


def layout_of(x):
    return x.itemsize, x.storage_offset(), x.dim(), array(x.shape), array(x.stride())


def parse(text):
    kernel, *fields = text.decode().split()
    pairs = (field.split("=") for field in fields)
    return {"kernel": kernel} | {name: int(v) if v.isdigit() else v for name, v in pairs}


def plan_copy(planners, x, sm_count=SM_COUNTS[0]):
    return parse(planners.plan_copy(*layout_of(x), array(meta(*x.shape).stride()), sm_count))


def plan_sum(planners, x, dims, sm_count):
    out = meta(*(1 if d in dims else size for d, size in enumerate(x.shape)))
    bits = sum(1 << d for d in dims)
    text = planners.plan_sum(*layout_of(x), array(out.shape), array(out.stride()), bits, sm_count)
    return parse(text)


def random_views(count):
    """Of 2^24 to 2^28 elements: dense, permuted or sliced."""
    rng = random.Random(0)
    while count:
        shape = [int(2 ** rng.uniform(1, 14)) for _ in range(rng.randint(2, 4))]
        if not 2**24 <= math.prod(shape) <= 2**28:
            continue
        count -= 1
        skipped = rng.choice([0, 0, 1])
        x = meta(*shape[:-1], shape[-1] + skipped, width=rng.choice([*WIDTHS]))[..., skipped:]
        yield x.permute(rng.sample(range(x.dim()), x.dim())), rng


def assert_launchable(plan):
    assert 0 < plan["blocks"] < 2**31, plan
    assert plan["threads"] in range(128, 257, 32), plan
    assert plan["shared_bytes"] <= MAX_SHARED_BYTES, plan


@pytest.mark.parametrize("sm_count", SM_COUNTS)
@pytest.mark.parametrize(
    ("x", "dims", "kernel", "has_second_pass"),
    [
        (meta(4, 16, 48), [0], "direct", False),
        (meta(2**20, 64, width=2), [1], "warp_rows", False),
        (meta(2**19, 49, width=2), [1], "short_rows", False),
        (meta(2**20, 7, 3), [1], "slabs", False),
        (meta(2**14, 7, 3), [1], "direct", False),
        (meta(16384, 4096, width=2), [1], "rows", False),
        (meta(2**26), [0], "rows", True),
        (meta(256, 512, 384, width=2), [1], "columns", False),
        (meta(2**23, 3), [0], "columns", True),
        (meta(44, 4, 13, 13).unfold(2, 5, 1).unfold(3, 5, 1), [3], "direct", False),
        (meta(2**18, 9).unfold(-1, 2, 1), [1], "direct", False),
        (meta(2**18, 56)[:, ::8], [1], "rows", False),
        (meta(2**22, 4, 4, width=2), [1], "direct", False),
        (meta(2**22, width=8).unfold(0, 3, 1), [1], "short_rows", False),
        (meta(2449, 3, 18, 22, width=2).unfold(2, 5, 1).unfold(3, 5, 1), [3], "columns", False),
        (meta(834, 34).unfold(-1, 3, 1)[:700], [1, 2], "rows", False),
    ],
)
def test_each_kind_of_sum_gets_its_kernel(planners, x, dims, kernel, has_second_pass, sm_count):
    plan = plan_sum(planners, x, dims, sm_count)
    assert (plan["kernel"], "then" in plan) == (kernel, has_second_pass)


@pytest.mark.parametrize(
    ("x", "kernel"),
    [
        (meta(20121, 2, 107, width=2), "rows"),
        (meta(40_000, 3, 35, width=2), "rows"),
        (meta(450_000, 3, 35, width=2), "columns"),
        (meta(400_000, 3, 12, width=2), "columns"),
    ],
)
def test_rows_are_summed_first_if_the_second_pass_would_be_long(planners, x, kernel):
    assert plan_sum(planners, x, [0, 2], 132)["kernel"] == kernel


@pytest.mark.parametrize(
    ("signals", "window", "expected"),
    [
        (meta(403, 2841, width=8), 83, {"kernel": "rows", "group": "1x1"}),
        (meta(4492, 122, width=2), 63, {"kernel": "columns", "lanes": 1}),
        (meta(4492, 1220, width=2), 9, {"kernel": "columns", "lanes": 8}),
        (meta(1, 10**6, width=8), 21, {"kernel": "columns", "lanes": 1}),
        (meta(1, 10**6, width=2), 21, {"kernel": "short_rows"}),
    ],
)
def test_each_kind_of_moving_sum(planners, signals, window, expected):
    assert expected.items() <= plan_sum(planners, signals.unfold(1, window, 1), [2], 132).items()


def test_a_small_sum_over_two_dimensions_has_a_second_pass_only_for_few_outputs(planners):
    for shape, has_second_pass in [((5, 2048, 44), False), ((200, 64, 44), True)]:
        assert ("then" in plan_sum(planners, meta(*shape), [0, 2], 132)) == has_second_pass


@pytest.mark.parametrize("x", [meta(512, 20, width=8)[:, 1:], meta(1000, 128)])
def test_a_brief_sum_takes_narrow_blocks_and_one_pass(planners, x):
    plan = plan_sum(planners, x, [0], 132)
    assert "then" not in plan
    assert int(plan["group"].split("x")[0]) <= 8


@pytest.mark.parametrize(
    ("x", "dims"),
    [
        (meta(4, 600, 67, 88, width=8).unfold(2, 3, 2).unfold(3, 3, 2), [2]),
        (meta(55, 288, 13, 13).unfold(2, 5, 1).unfold(3, 5, 1), [0]),
        (meta(32, 84462, 11, width=2)[..., 1:10], [0]),
        (meta(48, 175_001, width=8), [0]),
    ],
)
def test_many_outputs_that_vectors_do_not_suit_get_a_thread_each(planners, x, dims):
    plan = plan_sum(planners, x, dims, SM_COUNTS[0])
    assert (plan["lanes"], plan["group"], plan["splits"]) == (1, "256x1", 1)


@pytest.mark.parametrize("sm_count", SM_COUNTS)
def test_one_long_sum_is_one_full_wave(planners, sm_count):
    wave = 4 * sm_count
    assert 0.95 * wave <= plan_sum(planners, meta(2**24), [0], sm_count)["blocks"] <= wave


@pytest.mark.parametrize("sm_count", SM_COUNTS)
def test_short_rows_are_staged_only_if_they_fill_the_gpu(planners, sm_count):
    kernels = [
        plan_sum(planners, meta(n * sm_count, 49), [1], sm_count)["kernel"] for n in (63, 64)
    ]
    assert kernels == ["rows", "short_rows"]


@pytest.mark.parametrize("sm_count", SM_COUNTS)
def test_large_sums_fill_the_gpu_and_take_every_term_once(planners, sm_count):
    for x, rng in random_views(3000):
        dims = rng.sample(range(x.dim()), rng.randint(1, x.dim()))
        plan = plan_sum(planners, x, dims, sm_count)
        assert_launchable(plan)
        assert plan["blocks"] >= sm_count, plan
        assert math.prod(map(int, plan["group"].split("x"))) <= plan["threads"], plan
        if "steps" in plan:
            assert plan["splits"] == math.ceil(plan["steps"] / plan["share"]), plan
        if plan["splits"] > 1 or "then" in plan:
            assert plan["second_splits"] == 1, plan
            assert plan["partials"] <= x.numel() / 16, plan


def test_large_copies_fill_any_of_these_gpus(planners):
    kernels = set()
    for x, _ in random_views(3000):
        plan = plan_copy(planners, x)
        kernels.add(plan["kernel"])
        assert_launchable(plan)
        assert plan["blocks"] >= 8 * max(SM_COUNTS), plan
        if "tile" in plan:
            assert x.numel() <= plan["covered"], plan
    assert kernels >= {"flat", "aligned_rows", "rows", "strided", "tile", "narrow_tile", "box"}


@pytest.mark.parametrize("sm_count", SM_COUNTS)
@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (lambda n: meta(n, 200).t(), "tile"),
        (lambda n: meta(n, 67, 3).permute(2, 0, 1), "narrow_tile"),
        (lambda n: meta(n // 4, 2001, width=2)[:, 2:], "rows"),
        (lambda n: meta(4 * n, 1).expand(-1, 49), "repeat"),
    ],
)
def test_only_large_copies_take_long_blocks(planners, make, kernel, sm_count):
    small = plan_copy(planners, make(2 * sm_count), sm_count)
    assert small["kernel"] == "strided"
    assert small["blocks"] >= sm_count
    assert plan_copy(planners, make(500 * sm_count), sm_count)["kernel"] == kernel


@pytest.mark.parametrize(
    ("x", "kernel"),
    [
        (meta(2**14, 99, 7, width=2)[..., ::3].mT, "quads"),
        (meta(2**10, 2, 2, 64, 64, width=2).permute(0, 3, 1, 4, 2), "quads"),
        (meta(2**10, 64, 3, 64, 3, width=2).permute(0, 2, 4, 1, 3), "box"),
        (meta(49, 16, width=2).t().expand(2**14, -1, -1), "box"),
        (meta(2**14, 49, 47, width=2).mT, "box"),
        (meta(2**18, 8, 6).transpose(0, 1), "box"),
        (meta(2**12, 128, 128, width=2).mT, "tile"),
        (meta(2**26)[::2], "strided"),
        (meta(2**26, width=2)[::8], "strided"),
    ],
)
def test_each_kind_of_large_copy_gets_its_kernel(planners, x, kernel):
    assert plan_copy(planners, x)["kernel"] == kernel


@pytest.mark.parametrize(
    "x",
    [
        # Each thread would gather 16 lanes, write many packed runs, or shift many rounds of rows.
        byte_meta(22, 16, 16, 128).permute(0, 2, 3, 1),
        byte_meta(138, 8, 16, 56).permute(3, 1, 2, 0),
        byte_meta(44342, 40)[1::2].mT,
    ],
)
def test_a_copy_too_small_to_hide_long_blocks_takes_short_ones(planners, x):
    assert plan_copy(planners, x)["kernel"] in ("strided", "quads")


@pytest.mark.parametrize(("length", "takes_vectors"), [(15, False), (87, False), (89, True)])
def test_output_rows_take_vectors_only_if_little_is_left_over(planners, length, takes_vectors):
    x = meta(2**18, length, width=2)
    plan = parse(planners.plan_copy(*layout_of(x), array([96, 1]), 132))
    assert (plan["kernel"] == "rows") == takes_vectors


def test_the_tile_kernels_worked_examples(planners):
    plan = plan_copy(planners, meta(1001, 1003).t())
    expected = {"tile": "64x64", "halo": 8, "staging": "drifting", "pitch": 67, "overhang": 3}
    assert expected.items() <= plan.items()
    plan = plan_copy(planners, meta(1024, 3, 224, 224, width=2).permute(0, 2, 3, 1))
    assert (plan["tile"].split("x")[0], plan["period"]) == ("3", 1)


def test_tiles_that_share_sectors_run_close_together(planners):
    assert plan_copy(planners, meta(2**18, 325, width=2).t())["reads_first"]
    assert not plan_copy(planners, meta(4099, 8191, width=2).t())["reads_first"]


def test_the_box_kernels_worked_example(planners):
    plan = plan_copy(planners, meta(9000, 49, 47, width=2).mT)
    assert (plan["box"], plan["cell"]) == ("4x47x49", 611)


def test_a_long_write_axis_does_not_grow_into_shifted_rows(planners):
    assert plan_copy(planners, meta(80, 67, 6260, width=2).permute(2, 1, 0))["staging"] != "shifted"
