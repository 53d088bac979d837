"""What the fused ops' plain-torch definitions share: argument checks and working dtypes."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import map_aggregate

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, Real)


def result_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.float32


def math_dtype(*dtypes: torch.dtype) -> torch.dtype:
    return torch.float64 if 8 in [dtype.itemsize for dtype in dtypes] else torch.float32


def clamp(x: Tensor, min: float | None, max: float | None) -> Tensor:
    """With both bounds as floats: the ONNX exporter fails on a float beside an int."""
    low, high = (None if bound is None else torch.sym_float(bound) for bound in (min, max))
    return x.clamp(low, high)


def as_fx_leaf(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    """Under `torch.fx`, records one call to `op`, whose checks a proxy could not answer."""
    values: list[Any] = []
    map_aggregate((args, kwargs), values.append)
    proxy = next((value for value in values if isinstance(value, Proxy)), None)
    return None if proxy is None else proxy.tracer.create_proxy("call_function", op, args, kwargs)


def can_check_sizes() -> bool:
    """Under `jit.trace` sizes are tensors, and comparing them warns."""
    return not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def check_tensor(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}(): {name} must be a tensor, not {type(value).__name__}")
    if value.is_complex():
        raise TypeError(f"{op}(): {name} must be real, not {value.dtype}")


def check_number(op: str, name: str, value: object, optional: bool = False) -> None:
    if not isinstance(value, _NUMBERS) and not (optional and value is None):
        raise TypeError(f"{op}(): {name} must be a number, not {type(value).__name__}")


def check_device(op: str, name: str, value: Tensor, x: Tensor) -> None:
    if value.device != x.device:
        raise RuntimeError(f"{op}(): {name} is on {value.device}, but x is on {x.device}")


def check_broadcasts(op: str, name: str, value: Tensor, x: Tensor) -> None:
    check_tensor(op, name, value)
    # As in PyTorch, one CPU number goes with any device.
    if value.dim() > 0 or not value.is_cpu:
        check_device(op, name, value, x)
    if not can_check_sizes():
        return
    sizes = zip(value.shape[::-1], x.shape[::-1], strict=False)
    if value.dim() > x.dim() or any(size != 1 and size != wanted for size, wanted in sizes):
        raise RuntimeError(
            f"{op}(): {name} has shape {tuple(value.shape)}, "
            f"which does not broadcast to x's {tuple(x.shape)}"
        )
