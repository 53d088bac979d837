"""Small modules that between them use every op, for the compilers, exporters and transforms.

Each takes a (batch, 3, height, 8) tensor and is deterministic.
"""

import torch

import fastops
from tests.helpers import DEVICE, rand


class DropIns(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, 8))
        self.pool = fastops.nn.AdaptiveAvgPool2d(1)
        self.clamp = fastops.nn.Clamp(max=20.0)

    def forward(self, x):
        x = x * self.weight
        y = fastops.relu6(x) + fastops.hardtanh_(x * 2) + fastops.relu(x) + fastops.hardswish(x)
        y = fastops.clamp(y, 0.5, 9.0) * fastops.hardsigmoid(x) + fastops.clamp_min(x, 1)
        wide = fastops.copy(fastops.clamp_max(x, 3), dtype=torch.float64).transpose(2, 3)
        y = fastops.contiguous(y.transpose(2, 3)) + wide.float()
        y = fastops.copy_(fastops.clone(y), self.clamp(y))
        return fastops.mean(y, 2, keepdim=True) + fastops.sum(y, (1, 2), True) / 9 + self.pool(y)


class Fused(torch.nn.Module):
    def __init__(self):
        super().__init__()
        scale = torch.nn.Parameter(torch.tensor([0.5, 1.0, 2.0]).view(3, 1, 1))
        self.affine = fastops.nn.ScaleClamp(scale, torch.linspace(-1, 1, 8), -5, 6.5)
        self.gate = fastops.nn.ClampedSwiGLU(3, alpha=1.702, up_bias=1, interleaved=True)

    def forward(self, x):
        y = self.affine(x)
        levels = fastops.scale_clamp(x, 32, round=True, dtype=torch.int8)
        gated = self.gate(y) + fastops.clamped_swiglu(y, 4)
        gated = gated + fastops.clamped_swiglu((gated, y[..., 4:]), 5)
        picked = fastops.masked_mean(gated, x[..., :1] > 0, 2)
        return picked + fastops.clamp_mean(y + levels / 128, 0.5, 6, (2, 3))[..., None]


def turn(x, angle):
    a, b = x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)


rotate = fastops.fuse(turn)


class Chains(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.angle = torch.nn.Parameter(torch.linspace(0, 1, 4))
        self.gain = torch.nn.Parameter(torch.tensor([0.5, 1.0, 2.0]).view(3, 1, 1))
        self.limit = 5.0

    @fastops.fuse
    def gate(self, x, skip):
        y = torch.nn.functional.silu(x * self.gain)
        y += skip
        return fastops.relu(y), skip.clamp(max=self.limit)

    @fastops.fuse
    def pool(self, x):
        return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1) * self.gain).mean(2)

    def forward(self, x):
        y, skip = self.gate(rotate(x, self.angle), x)
        return self.pool(y - skip)


def small_network():
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU6(inplace=True),
        nn.Conv2d(8, 8, 1),
        nn.Sequential(nn.Hardswish(), nn.Hardtanh(-0.25, 2.0), nn.Conv2d(8, 8, 1), nn.ReLU(True)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
        nn.Hardsigmoid(),
    )


def converted():
    model = small_network()
    fastops.convert(model)
    return model


class Norm(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, width))
        self.eps = 1e-6

    def forward(self, x):
        h = x.float()
        h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * h.type_as(x)


class GatedMLP(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.up, self.down = (torch.nn.Linear(width, width) for _ in range(3))
        self.act = torch.nn.SiLU()

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class Block(torch.nn.Module):
    """Has nothing of fastops, and every kind of chain that convert() looks for."""

    def __init__(self):
        super().__init__()
        self.angle = torch.nn.Parameter(torch.linspace(0, 1, 4))
        self.first, self.second = Norm(8), Norm(8)
        self.mix, self.mlp = torch.nn.Linear(8, 8), GatedMLP(8)

    def forward(self, x):
        x = x + turn(self.mix(self.first(x)), self.angle)
        return x + self.mlp(self.second(x))


def found():
    model = Block()
    fastops.convert(model, fuse=True)
    return model


PROGRAMS = {
    "drop_ins": DropIns,
    "fused": Fused,
    "chains": Chains,
    "converted": converted,
    "found": found,
}


def make_program(name):
    return PROGRAMS[name]().to(DEVICE)


def make_input(batch=4, height=6):
    return rand(batch, 3, height, 8)


def result_and_gradients(function, module, x):
    """`function` stands in for `module`, whose parameters it shares."""
    x = x.detach().requires_grad_()
    y = function(x)
    module.zero_grad()
    y.float().square().sum().backward()
    return [y.detach(), x.grad, *(parameter.grad for parameter in module.parameters())]


def on_our_kernels(module, x):
    with fastops.strict():
        return result_and_gradients(module, module, x)


def assert_close(actual, expected):
    """Relative to the largest element, since these programs add up terms of both signs."""
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max().item())
