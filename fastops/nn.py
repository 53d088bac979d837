"""Modules. Those that torch has are subclasses of torch's, with the same arguments and state."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastops import _extension
from fastops._activations import hardsigmoid, hardswish, hardtanh, relu
from fastops._clamp import Bound, clamp, clamp_
from fastops._reduce import Dims, mean

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "Clamp",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "Mean",
    "ReLU",
    "ReLU6",
]


class Hardtanh(torch.nn.Hardtanh):
    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(torch.nn.ReLU6):
    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU(torch.nn.ReLU):
    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)


class Hardsigmoid(torch.nn.Hardsigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input, self.inplace)


class Hardswish(torch.nn.Hardswish):
    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input, self.inplace)


def _pool_natively(input: Tensor, output_size: object, spatial_dims: int) -> Tensor | None:
    if is_dynamo_compiling():
        return None
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * spatial_dims
    is_global = len(sizes) == spatial_dims and all(type(n) is int and n == 1 for n in sizes)
    return _extension.native.adaptive_avg_pool(input, spatial_dims, is_global)


class AdaptiveAvgPool1d(torch.nn.AdaptiveAvgPool1d):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 1)
            if result is not None:
                return result
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(torch.nn.AdaptiveAvgPool2d):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 2)
            if result is not None:
                return result
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(torch.nn.AdaptiveAvgPool3d):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 3)
            if result is not None:
                return result
        return F.adaptive_avg_pool3d(input, self.output_size)


class Clamp(torch.nn.Module):
    """Applies `fastops.clamp`. Tensor bounds become buffers, or stay parameters."""

    min: Bound | None
    max: Bound | None

    def __init__(
        self, min: Bound | None = None, max: Bound | None = None, inplace: bool = False
    ) -> None:
        super().__init__()
        if min is None and max is None:
            raise ValueError("Clamp needs at least one of min and max")
        for name, bound in (("min", min), ("max", max)):
            if isinstance(bound, Tensor) and not isinstance(bound, torch.nn.Parameter):
                self.register_buffer(name, bound)
            else:
                setattr(self, name, bound)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return clamp_(input, self.min, self.max)
        return clamp(input, self.min, self.max)

    def extra_repr(self) -> str:
        low, high = (
            f"tensor of shape {tuple(bound.shape)}" if isinstance(bound, Tensor) else bound
            for bound in (self.min, self.max)
        )
        return f"min={low}, max={high}" + (", inplace=True" if self.inplace else "")


class Mean(torch.nn.Module):
    """Applies `fastops.mean`."""

    def __init__(
        self, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim
        self.dtype = dtype

    def forward(self, input: Tensor) -> Tensor:
        return mean(input, self.dim, self.keepdim, dtype=self.dtype)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, keepdim={self.keepdim}" + (
            f", dtype={self.dtype}" if self.dtype else ""
        )
