"""How this folder's files were made, with commit 7dc7071 on PYTHONPATH. They never change."""

import pickle
from pathlib import Path

import torch

import fastops
from fastops import nn

torch.manual_seed(0)
x = torch.randn(2, 3, 4, 8) * 4
converted = torch.nn.Sequential(
    *(torch.nn.Conv2d(3, 4, 1), torch.nn.ReLU6(True), torch.nn.Hardswish(), torch.nn.Hardtanh()),
    *(torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Hardsigmoid()),
)
fastops.convert(converted)
scale = torch.nn.Parameter(torch.tensor([0.5, 1.0, 2.0]).view(3, 1, 1))
calls = [
    (nn.AdaptiveAvgPool1d(1), (x[0],)),
    (nn.AdaptiveAvgPool2d(1), (x,)),
    (nn.AdaptiveAvgPool3d((1, 1, 1)), (x,)),
    (nn.Clamp(-1, 2.5), (x,)),
    (nn.Clamp(max=torch.linspace(0, 3, 8)), (x,)),
    (nn.ClampMean(0, 6, (2, 3), keepdim=True), (x,)),
    (nn.ClampedSwiGLU(3, alpha=1.702, up_bias=1, interleaved=True), (x,)),
    (nn.Hardsigmoid(), (x,)),
    (nn.Hardswish(), (x,)),
    (nn.Hardtanh(-2, 3), (x,)),
    (nn.MaskedMean(2), (x, x > 0)),
    (nn.Mean(1, True, dtype=torch.float32), (x,)),
    (nn.ReLU(), (x,)),
    (nn.ReLU6(), (x,)),
    (nn.ScaleClamp(scale, torch.ones(8), -5, 6, memory_format=torch.channels_last), (x,)),
    (converted, (x,)),
]
with torch.no_grad():
    stored = [(m, m.state_dict(), inputs, m(*inputs)) for m, inputs in calls]
torch.save(stored, Path(__file__).with_name("modules.pt"))
Path(__file__).with_name("modules.pickle").write_bytes(pickle.dumps(stored))
