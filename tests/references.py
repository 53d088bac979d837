"""Each activation beside what PyTorch computes on CUDA."""

from functools import partial

import torch
import torch.nn.functional as F

import fastops
from tests.helpers import ON_GPU

ONE_SIXTH = torch.tensor(1 / 6, dtype=torch.float32).item()


def _widen(x):
    return x if x.dtype == torch.float64 else x.float()


# The CPU kernels round differently, so for the emulator these spell out CUDA's arithmetic.
class _Hardsigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.hardsigmoid(x).copy_((_widen(x) + 3).clamp(0, 6) * ONE_SIXTH)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return torch.where((x > -3) & (x < 3), _widen(grad) * ONE_SIXTH, 0).to(x.dtype)


class _Hardswish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.hardswish(x).copy_(_widen(x) * (_widen(x) + 3).clamp(0, 6) * ONE_SIXTH)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        inside = (_widen(grad) * (_widen(x) / 3 + 0.5)).to(x.dtype)
        return torch.where(x <= -3, 0, torch.where(x < 3, inside, grad))


ACTIVATIONS = {
    "hardtanh": (
        partial(fastops.hardtanh, min_val=-2, max_val=3),
        partial(F.hardtanh, min_val=-2, max_val=3),
    ),
    "relu6": (fastops.relu6, F.relu6),
    "relu": (fastops.relu, F.relu),
    "hardsigmoid": (fastops.hardsigmoid, F.hardsigmoid if ON_GPU else _Hardsigmoid.apply),
    "hardswish": (fastops.hardswish, F.hardswish if ON_GPU else _Hardswish.apply),
}

CLAMPS = {
    "clamp": (lambda x: fastops.clamp(x, 1, 5), lambda x: x.clamp(1, 5)),
    "clamp_min": (lambda x: fastops.clamp_min(x, 2), lambda x: x.clamp_min(2)),
    "clamp_max": (lambda x: fastops.clamp_max(x, 2), lambda x: x.clamp_max(2)),
}

ELEMENTWISE = ACTIVATIONS | CLAMPS

IN_PLACE = {
    **{name: (partial(ours, inplace=True), theirs) for name, (ours, theirs) in ACTIVATIONS.items()},
    "hardtanh_": (fastops.hardtanh_, F.hardtanh),
    "relu_": (fastops.relu_, F.relu),
    "clamp_": (lambda x: fastops.clamp_(x, 1, 5), lambda x: x.clamp(1, 5)),
}
