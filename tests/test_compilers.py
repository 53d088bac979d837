"""Compilers, tracers and checkpointing see or repeat the right computation."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastops
from tests.helpers import assert_values, rand, tensor

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:.*torch.jit")]
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


class EveryOp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = fastops.nn.AdaptiveAvgPool1d(1)
        self.clamp = fastops.nn.Clamp(max=2.0)

    def forward(self, x):
        y = fastops.relu6(x) + fastops.hardtanh_(x * 2) + fastops.relu(x) + fastops.hardswish(x)
        y = fastops.clamp(y, 0.5, 9) * fastops.hardsigmoid(x) + fastops.clamp_min(x, 1)
        y = fastops.contiguous(y.transpose(0, 1)) + fastops.copy(x, dtype=torch.float64).transpose(
            0, 1
        )
        y = fastops.copy_(fastops.clone(y), self.clamp(y))
        return fastops.mean(y, 1, keepdim=True) + fastops.sum(y) + self.pool(y)


@pytest.mark.parametrize(
    "capture",
    [
        lambda module, x: torch.compile(module, fullgraph=True, backend="aot_eager"),
        lambda module, x: torch.export.export(module, (x,)).module(),
        pytest.param(lambda module, x: torch.jit.trace(module, x), marks=needs_torchscript),
        lambda module, x: torch.fx.symbolic_trace(module),
    ],
    ids=["compile", "export", "jit.trace", "fx"],
)
def test_captured_programs_compute_the_same(capture):
    module = EveryOp()
    captured = capture(module, rand(3, 4))
    other = rand(3, 4)
    with fastops.strict():
        expected = module(other)
    torch.testing.assert_close(captured(other).float(), expected.float())


@needs_torchscript
def test_activation_modules_can_be_scripted():
    nn = fastops.nn
    model = torch.nn.Sequential(
        nn.Hardswish(),
        nn.Hardtanh(-2.0, 9.0),
        nn.ReLU6(),
        nn.ReLU(),
        nn.Hardsigmoid(),
        nn.AdaptiveAvgPool1d(1),
    )
    x = rand(3, 4)
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    x = tensor([1, 4], grad=True)
    with fastops.strict():
        checkpoint(lambda t: fastops.relu6(2 * t), x, use_reentrant=reentrant).sum().backward()
    assert_values(x.grad, [2, 0])
