"""Modules. Those that torch has are subclasses of torch's, with the same arguments and state."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.jit import is_scripting  # type: ignore[attr-defined]

from fastops import _extension
from fastops._losses.drop_ins import cross_entropy
from fastops._norms import batch_norm, group_norm, layer_norm, rms_norm
from fastops._ops.activations import hardsigmoid, hardswish, hardtanh, relu
from fastops._ops.clamp import Bound, clamp, clamp_
from fastops._ops.fused_means import clamp_mean, masked_mean
from fastops._ops.reduce import Dims, mean
from fastops._ops.scale_clamp import Coefficient, scale_clamp
from fastops._ops.swiglu import GateAndUp, clamped_swiglu

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Clamp",
    "ClampMean",
    "ClampedSwiGLU",
    "CrossEntropyLoss",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LayerNorm",
    "MaskedMean",
    "Mean",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "ScaleClamp",
]


class _DropIn(torch.nn.Module):
    """The second base of a module that torch has too, so that torch's class keeps its signature."""

    def __init__(self) -> None:
        super().__init__()
        self._become_fx_leaf()

    def _become_fx_leaf(self) -> None:
        """torch.fx keeps a module whole, with its name and hooks, if `__module__` is in torch.nn.

        Only the instance may say so, since pickle finds the class by its `__module__`.
        A user's subclass is traced into, as a subclass of torch's module is.
        """
        if type(self).__module__ == __name__:
            self.__module__ = type(self).__bases__[0].__module__

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("__module__", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._become_fx_leaf()


class Hardtanh(torch.nn.Hardtanh, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(torch.nn.ReLU6, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU(torch.nn.ReLU, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)


class Hardsigmoid(torch.nn.Hardsigmoid, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input, self.inplace)


class Hardswish(torch.nn.Hardswish, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input, self.inplace)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss, _DropIn):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            None,
            self.ignore_index,
            None,
            self.reduction,
            self.label_smoothing,
        )


class _BatchNorm(torch.nn.modules.batchnorm._BatchNorm, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)  # type: ignore[no-untyped-call]
        share = 0.0 if self.momentum is None else self.momentum
        count, mean, variance = self.num_batches_tracked, self.running_mean, self.running_var
        if self.training and self.track_running_stats and count is not None:
            count.add_(1)
            share = 1 / float(count) if self.momentum is None else share
        ignores_running = self.training and not self.track_running_stats
        return batch_norm(
            input,
            None if ignores_running else mean,
            None if ignores_running else variance,
            self.weight,
            self.bias,
            self.training or (mean is None and variance is None),
            share,
            self.eps,
        )


class BatchNorm1d(torch.nn.BatchNorm1d, _BatchNorm):
    pass


class BatchNorm2d(torch.nn.BatchNorm2d, _BatchNorm):
    pass


class BatchNorm3d(torch.nn.BatchNorm3d, _BatchNorm):
    pass


class GroupNorm(torch.nn.GroupNorm, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(torch.nn.LayerNorm, _DropIn):
    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)  # type: ignore[arg-type]


class RMSNorm(torch.nn.RMSNorm, _DropIn):
    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)  # type: ignore[arg-type]


def _is_global(output_size: object, spatial_dims: int) -> bool:
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * spatial_dims
    return len(sizes) == spatial_dims and all(type(n) is int and n == 1 for n in sizes)


def _pool_natively(input: Tensor, output_size: object, spatial_dims: int) -> Tensor | None:
    if is_dynamo_compiling():
        return None
    is_global = _is_global(output_size, spatial_dims)
    return _extension.native.adaptive_avg_pool(input, spatial_dims, is_global)


class AdaptiveAvgPool1d(torch.nn.AdaptiveAvgPool1d, _DropIn):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 1)
            if result is not None:
                return result
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(torch.nn.AdaptiveAvgPool2d, _DropIn):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 2)
            if result is not None:
                return result
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(torch.nn.AdaptiveAvgPool3d, _DropIn):
    """Runs our mean when the output size is 1, and PyTorch's pooling otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            result = _pool_natively(input, self.output_size, 3)
            if result is not None:
                return result
        return F.adaptive_avg_pool3d(input, self.output_size)


def _hold(module: torch.nn.Module, **values: object) -> None:
    """Tensors become buffers, or stay parameters."""
    for name, value in values.items():
        if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
            module.register_buffer(name, value)
        else:
            setattr(module, name, value)


def _describe(module: torch.nn.Module, *names: str) -> str:
    def text(value: object) -> object:
        return f"tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else value

    return ", ".join(f"{name}={text(getattr(module, name))}" for name in names)


def _beside(other: Bound | None, bound: Bound | None, input: Tensor) -> Bound | None:
    """`bound`, as a tensor if it is a number that `torch.clamp` would refuse beside `other`."""
    if not isinstance(bound, (int, float)) or not isinstance(other, (Tensor, Proxy)):
        return bound
    if isinstance(other, Tensor) and other.dim() == 0 and not other.requires_grad:
        return bound  # PyTorch reads such a tensor as a number.
    # An empty sum has the dtype that the three promote to, and launches no kernel.
    promoted = input.new_empty(0) + input.new_empty(0, dtype=other.dtype) + bound
    return promoted.new_full((), bound)


class Clamp(torch.nn.Module):
    """Applies `fastops.clamp`. Tensor bounds become buffers, or stay parameters.

    One bound may be a number and the other a tensor.
    """

    min: Bound | None
    max: Bound | None

    def __init__(
        self, min: Bound | None = None, max: Bound | None = None, inplace: bool = False
    ) -> None:
        super().__init__()
        if min is None and max is None:
            raise ValueError("Clamp needs at least one of min and max")
        _hold(self, min=min, max=max)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        low, high = self.min, self.max
        low, high = _beside(high, low, input), _beside(low, high, input)
        return clamp_(input, low, high) if self.inplace else clamp(input, low, high)

    def extra_repr(self) -> str:
        return _describe(self, "min", "max") + (", inplace=True" if self.inplace else "")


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
        return _describe(self, "dim", "keepdim", *(["dtype"] if self.dtype else []))


class ScaleClamp(torch.nn.Module):
    """Applies `fastops.scale_clamp`. Tensors become buffers, or stay parameters."""

    scale: Coefficient
    bias: Coefficient

    def __init__(
        self,
        scale: Coefficient = None,
        bias: Coefficient = None,
        min: float | None = None,
        max: float | None = None,
        *,
        round: bool = False,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__()
        _hold(self, scale=scale, bias=bias)
        self.min = min
        self.max = max
        self.round = round
        self.dtype = dtype
        # By name, because torch.save cannot pickle a memory format.
        self._format_name = str(memory_format).removeprefix("torch.")

    @property
    def memory_format(self) -> torch.memory_format:
        memory_format: torch.memory_format = getattr(torch, self._format_name)
        return memory_format

    def forward(self, x: Tensor) -> Tensor:
        return scale_clamp(
            x,
            self.scale,
            self.bias,
            self.min,
            self.max,
            round=self.round,
            dtype=self.dtype,
            memory_format=self.memory_format,
        )

    def extra_repr(self) -> str:
        return _describe(self, "scale", "bias", "min", "max", "round", "dtype", "memory_format")


class MaskedMean(torch.nn.Module):
    """Applies `fastops.masked_mean` to `(x, mask)`."""

    def __init__(self, dim: Dims, keepdim: bool = False) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return masked_mean(x, mask, self.dim, self.keepdim)

    def extra_repr(self) -> str:
        return _describe(self, "dim", "keepdim")


class ClampMean(torch.nn.Module):
    """Applies `fastops.clamp_mean`."""

    def __init__(
        self, min: float | None, max: float | None, dim: Dims, keepdim: bool = False
    ) -> None:
        super().__init__()
        if min is None and max is None:
            raise ValueError("ClampMean needs at least one of min and max")
        self.min = min
        self.max = max
        self.dim = dim
        self.keepdim = keepdim

    def forward(self, x: Tensor) -> Tensor:
        return clamp_mean(x, self.min, self.max, self.dim, self.keepdim)

    def extra_repr(self) -> str:
        return _describe(self, "min", "max", "dim", "keepdim")


class ClampedSwiGLU(torch.nn.Module):
    """Applies `fastops.clamped_swiglu`."""

    def __init__(
        self,
        limit: float | None,
        *,
        alpha: float = 1.0,
        up_bias: float = 0.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        self.limit = limit
        self.alpha = alpha
        self.up_bias = up_bias
        self.interleaved = interleaved

    def forward(self, x: GateAndUp) -> Tensor:
        return clamped_swiglu(
            x, self.limit, alpha=self.alpha, up_bias=self.up_bias, interleaved=self.interleaved
        )

    def extra_repr(self) -> str:
        return _describe(self, "limit", "alpha", "up_bias", "interleaved")
