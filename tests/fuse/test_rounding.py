"""A 16-bit value is rounded before anything tests, compares or selects it. Also, edge cases."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastops
from fastops import _extension
from tests.fuse.checks import derivatives
from tests.helpers import DEVICE, assert_same, assert_values, fused_launches, rand, tensor

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda y: y.nan_to_num(), 65504),
        (lambda y: torch.where(torch.isfinite(y), y, 0), 0),
        (lambda y: y.masked_fill(y.isinf(), 1), 1),
        (lambda y: (y - y).isnan(), 1),
        (lambda y: y.clamp(min=0) / 4, math.inf),
        (lambda y: y.maximum(-y) / 4, math.inf),
        (lambda y: y.amax(0, keepdim=True) / 4, math.inf),
        (lambda y: y.float() == math.inf, 1),
    ],
)
def test_an_overflow_is_seen(function, expected):
    assert_values(fastops.fuse(lambda x: function(x * x))(tensor([300], torch.float16)), [expected])


@pytest.mark.parametrize("dtype", HALVES)
def test_a_value_equals_what_eager_made_of_it(dtype):
    x = rand(64, 48, dtype=dtype)
    peak = (x / math.sqrt(48)).amax(-1, keepdim=True)
    assert fastops.fuse(lambda x, peak: x / math.sqrt(48) == peak)(x, peak).any(-1).all()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "test",
    [
        *(lambda y: y > 1.25, lambda y: y == y.round(), torch.floor, torch.sign, torch.logical_not),
        *(lambda y: y.long(), lambda y: y.bool(), lambda y: y.t().contiguous().ceil()),
    ],
)
def test_what_jumps_gets_eagers_bits(test, dtype):
    def function(x):
        return test((x * 3.25 + 0.75) * 1.75 - x * 5.5)

    x = rand(64, 48, dtype=dtype)
    assert_same(fastops.fuse(function)(x), function(x))


def test_kahans_compensation_survives_a_selection():
    def step(total, lost, term, is_kept):
        term = term - lost
        new = total + term
        return torch.where(is_kept, new, total), (new - total) - term

    total, lost = tensor([256], torch.bfloat16), tensor([0], torch.bfloat16)
    fused, term = fastops.fuse(step), tensor([0.25], torch.bfloat16)
    for _ in range(64):
        total, lost = fused(total, lost, term, term > 0)
    assert_values(total, [272])


def test_convert_can_be_exact():
    class Cancels(nn.Module):
        def forward(self, x):
            return x * x - (1 + 2**-6)

    x = tensor([1 + 2**-7], torch.bfloat16)
    for exact, expected in [(False, 2**-14), (True, 0)]:
        fastops.convert(model := Cancels(), fuse=True, exact=exact)
        assert_values(model(x), [expected])
        assert fused_launches(model, x) == 1


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64])
@pytest.mark.parametrize("length", [3, 7, 100, 1000, 50_000])
def test_a_constant_row_has_no_spread(dtype, length):
    x = rand(5, 1, dtype=dtype).mul(77.7).expand(5, length).contiguous()
    spreads = fastops.fuse(lambda x, y: (x.std(-1), x.var(-1), y.std(0)))(x, x.t().contiguous())
    assert not torch.cat(spreads).any()


def test_a_small_spread_is_not_taken_for_none():
    x = torch.full((1000,), 1000.0, device=DEVICE)
    x[0] += 2**-10
    torch.testing.assert_close(
        fastops.fuse(torch.std)(x), x.double().std().float(), rtol=1e-3, atol=0
    )


def test_the_second_derivative_of_elu():
    x = tensor([100, 0, -1], torch.float64, grad=True)
    (first,) = torch.autograd.grad(fastops.fuse(F.elu)(x).sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == pytest.approx([0, 0, math.exp(-1)])


ACTIVATIONS = """
    relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu softplus silu mish gelu logsigmoid
    tanh sigmoid
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_derivatives_at_kinks_and_far_out(name, dtype):
    x = tensor([0, 1, -1, 3, -3, 6, 20, -20, 100, -100, 1000, -1000], dtype, grad=True)
    function, order = getattr(F, name), 1 if name == "hardsigmoid" else 2
    ours, theirs = (derivatives(f, [x], order=order) for f in (fastops.fuse(function), function))
    for actual, expected in zip(ours, theirs, strict=True):
        is_number = ~expected.isnan()
        torch.testing.assert_close(actual[is_number], expected[is_number], rtol=1e-4, atol=1e-4)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
@pytest.mark.parametrize("function", [torch.erf, torch.expm1, F.gelu, F.elu, torch.exp])
@pytest.mark.parametrize(("ours", "theirs"), [("13.2", "13.0"), ("13.0", "14.0"), ("12.6", "13.1")])
def test_exact_needs_torchs_math_library(function, ours, theirs, monkeypatch):
    monkeypatch.setattr(_extension, "record", {"cuda": ours})
    monkeypatch.setattr(torch.version, "cuda", theirs)
    with fastops.record() as calls:
        for exact in (False, True):
            fastops.fuse(function, exact=exact)(rand(8))
    differs = ours != "12.6" and function is not torch.exp
    assert [bool(call.fallback) for call in calls] == [False, differs]


def test_what_is_rounded_already_takes_no_further_step():
    text = fastops.explain(lambda x: x.abs().amax(-1).float(), rand(4, 64, dtype=torch.bfloat16))
    assert "row_magnitude" in text
    assert "round" not in text
