"""Backward sees what forward saw, whatever is overwritten in between."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fastops
from tests.helpers import DEVICE, assert_values, fused_launches, rand, tensor


def converted(model):
    fastops.convert(model.to(DEVICE), fuse=True)
    return model


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        self.register_buffer("centre", torch.zeros(1))

    def forward(self, x):
        y = (x - self.centre) * self.weight
        self.centre.data.copy_(x.mean())
        return y


def test_a_mask_that_is_broadcast_is_saved_in_bytes_and_read_by_rows():
    x, scores = rand(16, 256, grad=True), rand(16)
    y = fastops.fuse(lambda x, scores: x.masked_fill((scores > 0)[:, None], 0))(x, scores)
    with fastops.record() as calls:
        y.backward(torch.ones_like(y))
    assert "repeated" in calls[0].plan
    assert torch.equal(x.grad, (scores <= 0)[:, None].float().expand(16, 256))


def test_state_that_is_overwritten_through_data():
    model = converted(Centred())
    for step in (1, 2, 3):
        y = model(torch.full((128,), float(step), device=DEVICE))
        assert_values(torch.autograd.grad(y.sum(), model.weight)[0], [128])
    assert fused_launches(model, rand(128))


class ReadsStatistics(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn, self.weight = nn.BatchNorm1d(8), nn.Parameter(torch.ones(8))

    def forward(self, x):
        y = (x - self.bn.running_mean) * self.weight
        return self.bn(x) + y


class ClampsItsScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.full((8,), 5.0))

    def scaled(self, x):
        with torch.no_grad():
            self.scale.clamp_(0, 4.6)
        return x * self.scale.exp()

    def forward(self, x):
        return self.scaled(x).cumsum(0) + self.scaled(x.flip(0))


class UpdatesNowAndThen(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = nn.Parameter(torch.ones(8)), 0
        self.register_buffer("shift", torch.zeros(8))

    def forward(self, x):
        y = (x + self.shift).tanh() * self.weight
        self.calls += 1
        if self.calls % 3 == 0:
            self.shift.add_(1)
        return y


@pytest.mark.parametrize("kind", [ReadsStatistics, ClampsItsScale, UpdatesNowAndThen])
def test_state_that_a_forward_updates(kind):
    plain = kind().to(DEVICE)
    ours = converted(copy.deepcopy(plain))
    for _ in range(7):
        x = rand(4, 8, grad=True)
        grads = [
            torch.autograd.grad(m(x).square().sum(), [x, *m.parameters()]) for m in (ours, plain)
        ]
        torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)
    assert fused_launches(ours, x)


# Each op is on `a` alone, or on both. What comes before and after it saves nothing in eager.
OPS = [
    *(f"a.{name}()" for name in ["abs", "sin", "cos", "tanh", "sigmoid", "erf", "exp", "expm1"]),
    *(f"a.{name}()" for name in ["log", "log1p", "sqrt", "rsqrt", "reciprocal", "square", "relu"]),
    *(f"F.{name}(a)" for name in ["silu", "gelu", "mish", "elu", "softplus", "logsigmoid"]),
    *(f"F.{name}(a)" for name in ["hardtanh", "relu6", "hardswish", "hardsigmoid", "leaky_relu"]),
    *(f"a.{name}(-1)" for name in ["softmax", "log_softmax", "logsumexp", "amax", "var", "std"]),
    *(
        "a * b",
        "a / b",
        "2 / a",
        "(a + 1) ** b",
        "a ** 3",
        "2 ** a",
        "a.maximum(b)",
        "a.clamp(1, 2)",
    ),
    *(f"a.{name}()" for name in ["exp2", "log2", "log10", "tan", "atan", "tril"]),
    *("a.logit(0.1)", "a.atan2(b)", "a.logaddexp(b)", "a.xlogy(b)", "a.xlogy(2)", "a % b", "a % 2"),
    *("a.fmod(b)", "F.glu(a)", "a[0].outer(b[0])", "a.roll(1).sin()"),
    *("F.rms_norm(a, (8,), b[0].float())", "(a / 9).asin()", "(a / 9).acos()"),
    *("a.clamp(b)", "a.lerp(b, b)", "b.lerp(b * 2, a)", "b.addcmul(a, b)", "b.addcdiv(a, b)"),
    *("a.where(b > 1, b)", "a.masked_fill(b > 1, 0)", "a.nan_to_num()", "a.norm(dim=-1)"),
    *("F.normalize(a)", "F.layer_norm(a, (8,), b[0], b[1])", "F.rms_norm(a, (8,), b[0])"),
    *("(a + 1).sin() * (b - 1)", "(a * 2).exp() * 1", "a.clone().mul_(b)", "a.clone().sigmoid_()"),
    *(
        "a.float().double().sin()",
        "a.t().sin()",
        "a.data.sin() * b",
        "a[0].sin() + a.detach().cos() * b",
    ),
]


def outcome_after_overwrite(function, values, tracked, victim):
    leaves = [x.clone().requires_grad_(flag) for x, flag in zip(values, tracked, strict=True)]
    a, b = (x * 1 for x in leaves)
    y = function(a, b)
    total = y.sum()
    if not total.requires_grad:
        return None
    with torch.no_grad():
        {"a": a, "b": b, "y": y}[victim].mul_(3)
    return torch.autograd.grad(total, [x for x in leaves if x.requires_grad], allow_unused=True)


@pytest.mark.parametrize("op", OPS)
def test_what_eager_does_not_save_may_be_overwritten(op):
    function = eval(f"lambda a, b: {op}")
    fused, values = fastops.fuse(function), [rand(3, 8).double().abs() / 2 + 0.1 for _ in "ab"]
    compared = 0
    for tracked in [(True, True), (True, False), (False, True)]:
        for victim in "aby":
            try:
                expected = outcome_after_overwrite(function, values, tracked, victim)
            except RuntimeError:
                continue
            actual = outcome_after_overwrite(fused, values, tracked, victim)
            torch.testing.assert_close(actual, expected, msg=f"{tracked}, {victim}")
            compared += expected is not None
    assert compared


class Activated(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.drop = nn.Tanh(), nn.Dropout(0.0)

    def forward(self, x):
        return self.drop(self.act(x / 2) * 2)


TANH_GRADIENT = [0.0706508]


def gradient_through_checkpoint(function, between=lambda: None, forward=None, backward=None):
    x = tensor([4], grad=True)
    with forward or contextlib.nullcontext():
        y = checkpoint(function, x, use_reentrant=False)
    between()
    with backward or contextlib.nullcontext():
        y.sum().backward()
    return x.grad.tolist()


def test_a_hook_that_is_removed_before_the_recompute():
    model = converted(Activated())
    handle = model.act.register_forward_hook(lambda *_: None)
    assert gradient_through_checkpoint(model, handle.remove) == pytest.approx(TANH_GRADIENT, 1e-4)
    assert fused_launches(model, rand(1)) == 1


@pytest.mark.parametrize("change", ["hook", "backward hook", "eval"])
def test_the_recompute_of_a_fused_call_is_fused(change):
    model = converted(Activated())
    changes = {
        "hook": lambda: model.act.register_forward_hook(lambda *_: None),
        "backward hook": lambda: model.register_backward_hook(lambda *_: None),
        "eval": model.eval,
    }
    with fastops.record() as calls:
        grad = gradient_through_checkpoint(model, changes[change])
    assert grad == pytest.approx(TANH_GRADIENT, 1e-4)
    assert [call.op for call in calls] == ["fuse", "fuse", "fuse_backward"]


def test_a_function_that_is_fused_anew_in_the_recompute():
    def function(x):
        return fastops.fuse(lambda x: (x / 2).tanh() * 2)(x)

    assert gradient_through_checkpoint(function) == pytest.approx(TANH_GRADIENT, 1e-4)


@pytest.mark.falls_back
@pytest.mark.parametrize("when", ["forward", "backward"])
@pytest.mark.parametrize("mode", [lambda: FlopCounterMode(display=False), BaseTorchFunctionMode])
@pytest.mark.parametrize("through", ["convert", "fuse", "drop-in", "converted drop-in"])
def test_a_mode_around_one_pass_of_a_checkpoint(through, mode, when):
    function, expected = {
        "convert": (converted(Activated()), TANH_GRADIENT),
        "fuse": (fastops.fuse(Activated()), TANH_GRADIENT),
        "drop-in": (lambda x: fastops.hardtanh(x * x, 0, 20), [8]),
        "converted drop-in": (converted(nn.Hardtanh(0, 20)), [1]),
    }[through]
    assert gradient_through_checkpoint(function, **{when: mode()}) == pytest.approx(expected, 1e-4)


def test_nested_checkpoints_and_a_second_recompute():
    model, x = converted(Activated()), tensor([4], grad=True)

    def outer(x):
        y = model(x)
        with contextlib.ExitStack() as stack:
            if is_first_pass:
                stack.callback(model.act.register_forward_hook(lambda *_: None).remove)
            return checkpoint(model, x, use_reentrant=False) + model(x) + y

    is_first_pass = True
    y = checkpoint(outer, x, use_reentrant=False)
    is_first_pass = False
    for _ in range(2):
        (grad,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
        assert grad.item() == pytest.approx(3 * TANH_GRADIENT[0], 1e-4)


def test_a_residual_with_a_norm_and_a_gate_keep_no_copy():
    x, skip, weight = rand(4, 64, grad=True), rand(4, 64, grad=True), rand(64, grad=True)

    def add_norm(x, skip, weight):
        total = x + skip
        return F.rms_norm(total, (64,), weight), total

    assert "copy" not in fastops.explain(add_norm, x, skip, weight)
    assert "copy" not in fastops.explain(lambda a, b: F.silu(a) * b, x, skip)
