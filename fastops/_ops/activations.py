"""The activations of `torch.nn.functional`.

Each asks the extension and, if that declines, calls PyTorch. The guard is spelled out in every
function, because TorchScript skips a branch only when it sees `is_scripting()` in the condition.
"""

import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastops import _extension


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Limits `input` to [min_val, max_val], like `F.hardtanh`. Saves one bit per element."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.hardtanh(input, min_val, max_val, inplace)
        if result is not None:
            return result
    return F.hardtanh(input, min_val, max_val, inplace)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """In-place `hardtanh`."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.hardtanh(input, min_val, max_val, True)
        if result is not None:
            return result
    return F.hardtanh_(input, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Limits `input` to [0, 6], like `F.relu6`. Saves one bit per element."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.relu6(input, inplace)
        if result is not None:
            return result
    return F.relu6(input, inplace)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`, like `F.relu`. Saves one bit per element."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.relu(input, inplace)
        if result is not None:
            return result
    return F.relu(input, inplace)


def relu_(input: Tensor) -> Tensor:
    """In-place `relu`."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.relu(input, True)
        if result is not None:
            return result
    return F.relu_(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`, like `F.hardsigmoid`. Saves one bit per element."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.hardsigmoid(input, inplace)
        if result is not None:
            return result
    return F.hardsigmoid(input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * relu6(input + 3) / 6`, like `F.hardswish`. Saves its input."""
    if not is_scripting() and not is_dynamo_compiling():
        result = _extension.native.hardswish(input, inplace)
        if result is not None:
            return result
    return F.hardswish(input, inplace)
