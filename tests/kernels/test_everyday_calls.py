"""The calls of the everyday sweep, at the sizes that are quick to check."""

from itertools import islice
from random import Random

import pytest
import torch

import fastops
from benchmarks import everyday, measure
from benchmarks.operands import make_operands
from tests.fused import assert_rounds_once, exact_masked_mean, with_gradients
from tests.helpers import DEVICE, ON_GPU, OVERRIDES, rand, run_python, sm_count, with_overrides

# The planners count this as large.
MOST_BYTES = 2**17 * sm_count()


def check(cases, fewest):
    cases = list(cases)
    assert len(cases) >= fewest
    for case in cases:
        functions, (operands,) = measure.prepare(case, DEVICE.type, sets=1, compiled=False)
        try:
            ran = measure.check(case, functions, operands)
            assert ran, "no kernel ran"
        except AssertionError as error:
            pytest.fail(f"{case}: {error}")


def test_a_whole_sweeps_chains_are_all_fused():
    check((case for case in islice(everyday.cases(0, 2**14), 3000) if "fused" in case.ours), 200)


@with_overrides(*OVERRIDES)
@pytest.mark.parametrize("seed", range(6))
def test_results_are_eagers(seed):
    check(islice(everyday.cases(seed, MOST_BYTES), 100), 100)


def fused(chain):
    # Anew for each call: so many ranks, dtypes and dimensions would use up one function's traces.
    return lambda *args: fastops.fuse(chain)(*args), chain


# Ours and its definition, each of a tensor, a mask that broadcasts to it, and some dimensions.
OTHER_OPS = {
    "masked_mean": (fastops.masked_mean, exact_masked_mean),
    "clamp_mean": (
        lambda x, _, dims: fastops.clamp_mean(x, 1, 5, dims),
        lambda x, _, dims: x.clamp(1, 5).mean(dims),
    ),
    "scale_clamp": (
        lambda x, mask, _: fastops.scale_clamp(x, mask.to(x.dtype), None, 1, 5),
        lambda x, mask, _: (x * mask).clamp(1, 5),
    ),
    "fused_totals": fused(lambda x, mask, dims: (x * mask).relu().mean(dims)),
    "fused_rows": fused(lambda x, mask, _: x * mask - x.mean(-1, keepdim=True)),
}


def check_against_float64(ours, definition, x, mask, dims):
    (y, grad), incoming = with_gradients(lambda t: ours(t, mask, dims), x)
    (exact, exact_grad), _ = with_gradients(
        lambda t: definition(t, mask, dims), x.double(), incoming=incoming
    )
    assert_rounds_once(y, exact, x.double().abs().max())
    assert_rounds_once(grad, exact_grad, exact_grad.abs().max())


@with_overrides(*OVERRIDES)
@pytest.mark.parametrize("name", OTHER_OPS)
def test_other_ops_on_the_same_views(name):
    for rng in map(Random, range(100)):
        _, view, _ = everyday.random_view(rng, rng.choice(everyday.FLOATS), MOST_BYTES)
        x = make_operands(f"x={view}", DEVICE.type)["x"]
        mask = rand(*(rng.choice([1, size]) for size in x.shape), dtype=torch.bool)
        check_against_float64(*OTHER_OPS[name], x, mask, everyday.random_dims(rng, x.dim()))


@pytest.mark.skipif(ON_GPU, reason="a GPU has its own number")
@pytest.mark.slow
def test_with_as_many_sms_as_a_real_gpu():
    """Some plans need them, such as a small call's second pass over many sums."""
    chosen = "as_planned and (masked_mean or test_results_are_eagers[0)"
    done = run_python(
        "-m", "pytest", "-q", "-n0", __file__, "-k", chosen, FASTOPS_EMULATE_SMS="132"
    )
    assert done.returncode == 0, done.stdout + done.stderr
