"""PyTorch's norm layers, each fused by itself at the sizes where that gains.

benchmarks/drop_ins.py measures those sizes.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastops._fuse.drop_in import DropIn


def _is_large(x: Tensor, least_elements: int) -> bool:
    return x.numel() >= least_elements and x.dtype is not torch.float64


def _gains_over_batch(x: Tensor) -> bool:
    """cuDNN, which takes no bfloat16, reads a smaller batch only once."""
    return _is_large(x, 2**23 if x.dtype is torch.bfloat16 else 2**26)


def _gains_over_groups(x: Tensor) -> bool:
    return _is_large(x, 2**22) and math.prod(x.shape[2:]) % 8 == 0


def _gains_over_rows(x: Tensor, weight: Any) -> bool:
    width = weight.numel() if isinstance(weight, Tensor) else 0
    return _is_large(x, 2**24) and 0 < width <= 4096 and width % 8 == 0


_BATCH_NORM = DropIn(F.batch_norm, _gains_over_batch)
_GROUP_NORM = DropIn(F.group_norm, _gains_over_groups)
_LAYER_NORM = DropIn(F.layer_norm, _gains_over_rows)
_RMS_NORM = DropIn(F.rms_norm, _gains_over_rows)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `F.batch_norm`."""
    arguments = input, running_mean, running_var, weight, bias, training, momentum, eps
    if not is_scripting() and not is_dynamo_compiling():
        return _BATCH_NORM.function_for(input)(*arguments)
    return F.batch_norm(*arguments)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `F.group_norm`."""
    if not is_scripting() and not is_dynamo_compiling():
        return _GROUP_NORM.function_for(input)(input, num_groups, weight, bias, eps)
    return F.group_norm(input, num_groups, weight, bias, eps)


def layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `F.layer_norm`."""
    if not is_scripting() and not is_dynamo_compiling():
        return _LAYER_NORM.function_for(input, weight)(input, normalized_shape, weight, bias, eps)
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `F.rms_norm`."""
    if not is_scripting() and not is_dynamo_compiling():
        return _RMS_NORM.function_for(input, weight)(input, normalized_shape, weight, eps)
    return F.rms_norm(input, normalized_shape, weight, eps)
