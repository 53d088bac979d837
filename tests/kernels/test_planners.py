"""What must hold for every plan, at real sizes and on real GPUs. The emulator has only 2 SMs.

Which kernel is the fastest is for the benchmarks to say, so no test here names a planner's choice.
"""

import math
from functools import cache
from random import Random

import pytest
import torch

from benchmarks import everyday
from benchmarks.planners import Planners
from buildlib import sources

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("planners")]

SM_COUNTS = [132, 108, 40]  # An H100, an A100 and a T4.
MAX_SHARED_BYTES = 48 * 1024
LARGE = 2**24  # Elements.
COPY_KERNELS = ["flat", "aligned_rows", "rows", "repeat", "quads", "strided", "tile", "box"]
SUM_KERNELS = ["direct", "warp_rows", "short_rows", "slabs", "rows", "columns"]


@pytest.fixture(scope="module")
def planners():
    return Planners(sources.ROOT / "build" / "planners")


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


@cache
def views():
    """Of 1 KB to 1 GB, each with some dimensions to reduce."""
    drawn = []
    for rng in map(Random, range(2500)):
        *_, x = everyday.random_view(rng, rng.choice(everyday.FLOATS), 2**30)
        drawn.append((x, everyday.random_dims(rng, x.dim())))
    return drawn


def plan_copy(planners, x, sm_count=SM_COUNTS[0], **overrides):
    return planners.map([x.new_empty(x.shape), x], sm_count, is_copy=False, **overrides)


def kernel_of(plan):
    return plan["kernel"].removeprefix("narrow_")


def assert_valid(plan):
    assert 0 < plan["blocks"] < 2**31, plan
    assert plan["threads"] in range(32, 257, 32), plan
    assert plan["shared_bytes"] <= MAX_SHARED_BYTES, plan
    if "covered" in plan:
        assert plan["numel"] <= plan["covered"], plan
    if "group" in plan:
        assert math.prod(map(int, plan["group"].split("x"))) <= plan["threads"], plan
    if "steps" in plan:
        assert plan["splits"] == math.ceil(plan["steps"] / plan["share"]), plan
    if plan.get("splits", 1) > 1 or "then" in plan:
        assert plan["second_splits"] == 1, plan


@pytest.mark.parametrize("sm_count", SM_COUNTS)
def test_sums_are_valid_and_large_ones_fill_the_gpu(planners, sm_count):
    chosen = set()
    for x, dims in views():
        plan = planners.sum(x, dims, sm_count)
        chosen.add(plan["kernel"])
        assert_valid(plan)
        if x.numel() >= LARGE and 0 not in x.stride():
            assert plan["blocks"] >= sm_count, plan
            assert plan.get("partials", 0) <= x.numel() / 8, plan
    assert chosen == set(SUM_KERNELS), "a kernel that no call takes is dead code"


@pytest.mark.parametrize("sm_count", SM_COUNTS)
def test_copies_are_valid_and_large_ones_fill_the_gpu(planners, sm_count):
    chosen = set()
    for x, _ in views():
        plan = plan_copy(planners, x, sm_count)
        chosen.add(kernel_of(plan))
        assert_valid(plan)
        assert x.numel() < LARGE or plan["blocks"] >= 4 * sm_count, plan
    assert chosen == set(COPY_KERNELS), "a kernel that no call takes is dead code"


@pytest.mark.parametrize("is_sum", [False, True], ids=["copy", "sum"])
def test_overrides_are_obeyed_wherever_they_can_be(planners, is_sum):
    for x, dims in views():

        def planned(x=x, dims=dims, **overrides):
            if is_sum:
                return planners.sum(x, dims, SM_COUNTS[0], **overrides)
            return plan_copy(planners, x, **overrides)

        own = kernel_of(planned())
        forced = {name: planned(force=name) for name in (SUM_KERNELS if is_sum else COPY_KERNELS)}
        without = planned(forbid=own)
        for plan in (without, *forced.values()):
            assert_valid(plan)
        able = {name for name, plan in forced.items() if kernel_of(plan) == name}
        assert {own, kernel_of(without)} <= able
        # A small call tries no box unless that is forced.
        assert kernel_of(without) != own or able <= {own, "box"}, (x.shape, x.stride(), able)


def test_the_examples_that_the_tile_kernel_draws(planners):
    plan = plan_copy(planners, meta(1001, 1003).t(), force="tile")
    expected = {"tile": "64x64", "halo": 8, "staging": "drifting", "pitch": 67, "overhang": 3}
    assert expected.items() <= plan.items()
    images = meta(1024, 3, 224, 224, dtype=torch.float16)
    plan = plan_copy(planners, images.permute(0, 2, 3, 1), force="tile")
    assert (plan["tile"].split("x")[0], plan["period"]) == ("3", 1)


def test_the_example_that_the_box_kernel_draws(planners):
    plan = plan_copy(planners, meta(9000, 49, 47, dtype=torch.float16).mT, force="box")
    assert (plan["box"], plan["cell"]) == ("4x47x49", 611)
