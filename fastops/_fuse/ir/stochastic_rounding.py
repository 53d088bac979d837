"""Stochastic rounding in PyTorch's ops. The lists kernel has a step for it, with other numbers."""

import torch
from torch import Tensor

_MULTIPLIERS = 0x7FEB352D, 0x846CA68B  # Of Wellons's hash "lowbias32".


def _hashed(bits: Tensor) -> Tensor:
    for multiplier in _MULTIPLIERS:
        bits = (bits ^ bits >> 16) * multiplier & 0xFFFFFFFF
    return bits ^ bits >> 16


def round_stochastically(x: Tensor, step: Tensor, seed: int) -> Tensor:
    """Rounds float32 up or down to a value that bfloat16 has, so that the mean error is zero.

    It draws from no generator. The 0-dim `step` and `seed` choose the numbers, and are below 2^24.
    """
    key = _hashed(_hashed(step.long()) ^ seed)
    noise = _hashed(torch.arange(x.numel(), device=x.device).view(x.shape) ^ key) >> 16
    bits = (x.view(torch.int32) + noise.int()) & -(2**16)
    return torch.where(x.isnan(), x, bits.view(torch.float32))
