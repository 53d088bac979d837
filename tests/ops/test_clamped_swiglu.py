"""clamped_swiglu in its three forms."""

import pytest
import torch

import fastops
from fastops import clamped_swiglu
from tests.fused import assert_rounds_once, in_torch, with_gradients
from tests.helpers import FLOATS, INF, NAN, every_bit_pattern, misaligned, rand, tensor, uses

OPTIONS = {"alpha": 1.702, "up_bias": 1}
FORMS = {
    "halves": (lambda x: clamped_swiglu(x, 7, **OPTIONS), lambda x: x.chunk(2, -1)),
    "interleaved": (
        lambda x: clamped_swiglu(x, 7, interleaved=True, **OPTIONS),
        lambda x: (x[..., ::2], x[..., 1::2]),
    ),
    "pair": (lambda x: clamped_swiglu(x.chunk(2, -1), 7, **OPTIONS), lambda x: x.chunk(2, -1)),
}
INPUTS = {
    "dense": lambda make: make(3, 11, 128),
    "odd_halves": lambda make: make(33, 2 * 37),
    "one_pair": lambda make: make(50, 2),
    "flat": lambda make: make(1006),
    "misaligned": lambda make: misaligned(make(9, 96), 1),
    "sliced": lambda make: make(9, 131)[:, 2:130],
    "transposed": lambda make: make(80, 72).t(),
    "expanded": lambda make: make(64).expand(5, 64),
    "split_up": lambda make: make(700, 400),
    "empty": lambda make: make(0, 8),
}


def formula(gate, up):
    g = gate.clamp(max=7)
    return (up.clamp(-7, 7) + 1) * g * torch.sigmoid(1.702 * g)


def check_against_float64(op, split, x):
    (y, grad), incoming = with_gradients(op, x)
    (exact, exact_grad), _ = with_gradients(
        lambda t: formula(*split(t)), x.double(), incoming=incoming
    )
    # The exponential magnifies its argument's rounding, and the slope has a zero.
    growth = 1 + split(x.double())[0].clamp(-60, 7).abs()
    assert_rounds_once(y, exact, exact.abs() * growth + 1e-28)
    for ours, theirs in zip(split(grad), split(exact_grad), strict=True):
        assert_rounds_once(ours, theirs, 8 * incoming.double().abs() * growth)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("form", FORMS)
def test_against_float64(form, kind, dtype):
    check_against_float64(*FORMS[form], INPUTS[kind](lambda *shape: rand(*shape, dtype=dtype)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_finite_gate(dtype):
    gate = every_bit_pattern(dtype)
    gate = gate[gate.abs() < 1e30]
    check_against_float64(*FORMS["halves"], torch.cat([gate, rand(len(gate), dtype=dtype)]))


def with_silu(gate, up):
    alpha = OPTIONS["alpha"]
    return torch.nn.functional.silu(alpha * gate) / alpha * (up + OPTIONS["up_bias"])


@pytest.mark.falls_back
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("limit", [7, INF, None])
def test_edges_equal_the_definition(dtype, limit):
    values = tensor([NAN, INF, -INF, 7, -7, 0, -200, 8], dtype)
    gate, up = torch.cartesian_prod(values, values).unbind(1)

    def op(*pair):
        return clamped_swiglu(pair, limit, **OPTIONS)

    with fastops.strict():
        ours, incoming = with_gradients(op, gate, up)
    theirs, _ = with_gradients(lambda *pair: in_torch(op, *pair), gate, up, incoming=incoming)
    if limit != 7:
        # A listed difference: beside an infinite `up`, the gate's gradient is that of torch's silu.
        like_silu, _ = with_gradients(
            with_silu, gate.float(), up.float(), incoming=incoming.float()
        )
        listed = up.isinf() & gate.isfinite()
        theirs = [theirs[0], like_silu[1].to(dtype).where(listed, theirs[1]), theirs[2]]
    torch.testing.assert_close(ours, theirs, equal_nan=True)


def test_defaults():
    gate, up = rand(40), rand(40)
    expected = torch.nn.functional.silu(gate) * up
    torch.testing.assert_close(clamped_swiglu([gate, up], INF), expected)


@pytest.mark.falls_back
def test_no_limit_is_a_plain_swiglu():
    x, module = rand(3, 16, dtype=torch.float64) * 10, fastops.nn.ClampedSwiGLU(None)
    expected, incoming = with_gradients(lambda t: torch.nn.functional.silu(t[:, :8]) * t[:, 8:], x)
    with fastops.strict():
        torch.testing.assert_close(with_gradients(module, x, incoming=incoming)[0], expected)
    torch.testing.assert_close(in_torch(module, x), expected[0])
    assert torch.autograd.gradgradcheck(module, x.requires_grad_())


@pytest.mark.parametrize(("form", "kernel"), [("halves", "aligned_rows"), ("interleaved", "flat")])
def test_backward_is_one_kernel_and_saves_only_x(form, kernel):
    x, saved = rand(16, 128, dtype=torch.bfloat16, grad=True), []
    with (
        uses(kernel, kernel),
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t),
    ):
        FORMS[form][0](x).backward(rand(16, 64, dtype=torch.bfloat16))
    assert [t.data_ptr() for t in saved] == [x.data_ptr()]


def test_one_of_a_pair_needs_a_gradient():
    gate, up = rand(5, 8), rand(8, 5).t().requires_grad_()
    clamped_swiglu((gate, up), 7, **OPTIONS).sum().backward()
    torch.testing.assert_close(up.grad, torch.autograd.grad(formula(gate, up).sum(), up)[0])


@pytest.mark.falls_back
@pytest.mark.parametrize("form", FORMS)
def test_second_derivatives(form):
    x = rand(3, 8, dtype=torch.float64, grad=True)
    assert torch.autograd.gradcheck(FORMS[form][0], x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(FORMS[form][0], x)
