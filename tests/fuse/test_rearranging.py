"""Ops that copy elements to other places, and tests of all elements, inside chains."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import check_forward, check_gradients
from tests.helpers import ON_GPU, also_as_planned, assert_same, falls_back, rand

CHAINS = [
    *(
        "x.roll(2, -1) * x",
        "(x * 2).roll((-1, 7), (0, 2)) - x",
        "x.roll(9) + 1",
        "x.roll(0, 1) + x",
    ),
    *("x.flip(0) * x", "(x + 1).flip(dims=[0, 1]) * 2", "x.unflatten(-1, (-1, 2)).flip(-1) * 3"),
    *("x.repeat(2, 1, 3) * 2", "(x * 2).repeat(2, 1, 1, 1) + x", "x[..., :4].repeat(1, 1, 2) * x"),
    *("x[..., ::2].repeat_interleave(2, -1) * x", "(x * x).repeat_interleave(3, 0) + 1"),
    *("x.repeat_interleave(2) * 2", "x.repeat(0, 1, 1) + 1", "x.repeat_interleave(1, 1) * x"),
    *("x.tril() * 2", "(x * 2).triu(-1) + x", "x.clone().tril_(2)", "x.triu(3).sum(-1)"),
    *("x[0, 0].outer(x[1, :, 0]) + 1", "F.pad(x.roll(1, 1), (1, 0)) * 2"),
    *("x * (x > 3).any(-1, keepdim=True)", "x * (x > -7).all()", "x[0] * x.all(0)"),
]
LAYOUTS = [
    lambda: rand(2, 3, 8),
    lambda: rand(8, 3, 2).permute(2, 1, 0),
    lambda: rand(2, 4, 26)[..., 1:9],
]


@pytest.mark.parametrize("text", CHAINS)
@pytest.mark.parametrize("make", LAYOUTS)
@also_as_planned
def test_chains(text, make):
    function = eval(f"lambda x: {text}", {"F": F})
    compare = torch.testing.assert_close if "sum" in text else assert_same
    # The CPU's roll is a `cat`, which has other strides.
    check_forward(function, make(), compare=compare, strides=ON_GPU or "roll" not in text)
    check_gradients(function, make().requires_grad_())


def test_a_shift_and_a_count_are_inputs():
    def function(x, shift, count):
        return (x.roll(shift, 0) * 2).repeat_interleave(count)

    fused, x = fastops.fuse(function), rand(10)
    for shift in range(-12, 12):
        assert_same(fused(x, shift, abs(shift) % 4), function(x, shift, abs(shift) % 4))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
def test_a_long_flip_runs_in_pytorch():
    x = rand(9)
    with falls_back("reverses more than 8"):
        assert_same(fastops.fuse(lambda x: x.flip(0))(x), x.flip(0))


def normed_and_turned(x, weight, cos, sin):
    """As diffusers writes a rotary embedding, on neighbouring pairs."""
    x = F.rms_norm(x, x.shape[-1:], weight, 1e-6)
    real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
    return x * cos + torch.stack([-imaginary, real], -1).flatten(-2) * sin


def test_pairs_after_a_norm_are_moved_once_and_in_vectors():
    def both(q, k, q_weight, k_weight, *angles):
        return normed_and_turned(q, q_weight, *angles), normed_and_turned(k, k_weight, *angles)

    args = [rand(*shape, grad=True) for shape in ((9, 4, 32), (9, 4, 32), (32,), (32,))]
    args += [rand(9, 1, 32), rand(9, 1, 32)]
    check_gradients(both, *args)
    with fastops.record() as calls:
        q, _ = fastops.fuse(both)(*args)
        q.backward(q)
    assert [call.kernel for call in calls] == ["rows", *["pointwise"] * 3, "rows"]
    # Two pieces each of the tensor, the cosines and the sines, and in forward of the weight.
    assert [call.plan.count("interleaved") for call in calls[1:4]] == [10, 10, 8]
