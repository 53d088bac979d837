"""PyTorch's softmaxes and cross-entropy, each fused by itself."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastops._fuse.function import fuse_quietly

_softmax, _log_softmax = fuse_quietly(torch.softmax), fuse_quietly(torch.log_softmax)
_cross_entropy = fuse_quietly(F.cross_entropy)


def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.softmax`."""
    return _softmax(input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.log_softmax`."""
    return _log_softmax(input, dim, dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `F.cross_entropy`. It computes in float32 or float64, and rounds once."""
    return _cross_entropy(
        input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
    )
