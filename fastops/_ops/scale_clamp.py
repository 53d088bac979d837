"""An affine map, a clamp and a cast in one pass."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._ops import definitions as define

Coefficient = Tensor | float | None


def scale_clamp(
    x: Tensor,
    scale: Coefficient = None,
    bias: Coefficient = None,
    min: float | None = None,
    max: float | None = None,
    *,
    round: bool = False,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = torch.preserve_format,
    out: Tensor | None = None,
) -> Tensor:
    """`clamp(x * scale + bias, min, max)`, rounded half to even if asked, then cast.

    `scale` and `bias` are numbers, or tensors that broadcast to `x`. `dtype` defaults to that of
    `out` or of a float `x`, and else to float32. Integer and float8 results saturate, and NaN
    becomes 0 in an integer. Computes in float32, or float64 for 64-bit dtypes, and rounds once.
    """
    if not is_dynamo_compiling():
        result = _extension.native.scale_clamp(
            x, scale, bias, min, max, round, dtype, memory_format, out
        )
        if result is None:
            options = {"round": round, "dtype": dtype, "memory_format": memory_format, "out": out}
            result = define.as_fx_leaf(scale_clamp, x, scale, bias, min, max, **options)
        if result is not None:
            return result

    dtype = _check(x, scale, bias, min, max, dtype, out)
    math = define.math_dtype(x.dtype, dtype)
    # A dense copy, since `scale` or `bias` would choose the order where an expanded `x` has none.
    y = x.to(math, copy=True)
    if scale is not None:
        y = y * (scale.to(math) if isinstance(scale, Tensor) else scale)
    if bias is not None:
        y = y + (bias.to(math) if isinstance(bias, Tensor) else bias)
    if min is not None or max is not None:
        y = define.clamp(y, min, max)
    if round:
        y = y.round()
    y = _fit_float(y, dtype) if dtype.is_floating_point else _fit_integer(y, dtype)
    if out is not None:
        return out.copy_(y)
    return y.to(dtype, memory_format=memory_format, copy=True)


def _fit_float(y: Tensor, dtype: torch.dtype) -> Tensor:
    """Prepares for a cast that saturates if it is to float8, and that rounds only once."""
    saturates = dtype.itemsize == 1
    # Some versions of PyTorch would round to float32 on the way.
    rounds = y.dtype == torch.float64 and dtype.itemsize <= 2
    if not saturates and not rounds:
        return y
    info, moved = torch.finfo(dtype), y.detach()
    if saturates:
        moved = moved.clamp(-info.max, info.max)
    if rounds:
        exponent = moved.abs().clamp(info.tiny, info.max).log2().floor()
        spacing = exponent.exp2() * info.eps  # On CUDA, `2**exponent` is not exact.
        moved = (moved / spacing).round() * spacing
    # Both are part of the cast, which passes the gradient whole. Subtracting keeps a zero's sign.
    return torch.where(y.isfinite(), moved - (y.detach() - y), moved if saturates else y)


def _fit_integer(y: Tensor, dtype: torch.dtype) -> Tensor:
    """Prepares for a cast that saturates, and that makes NaN 0."""
    limits = torch.iinfo(dtype)
    y = y.detach().nan_to_num(0.0).clamp(min=float(limits.min))
    if dtype.itemsize < y.dtype.itemsize:
        return y.clamp(max=limits.max)
    # The float type cannot hold the largest integer.
    too_large = y >= float(limits.max + 1)
    return torch.where(too_large, limits.max, torch.where(too_large, 0, y).to(dtype))


def _check(
    x: Tensor,
    scale: Coefficient,
    bias: Coefficient,
    min: float | None,
    max: float | None,
    dtype: torch.dtype | None,
    out: Tensor | None,
) -> torch.dtype:
    """Returns the result's dtype."""
    op = "scale_clamp"
    define.check_tensor(op, "x", x)
    for name, value in (("scale", scale), ("bias", bias), ("min", min), ("max", max)):
        if isinstance(value, Tensor) and name in ("scale", "bias"):
            define.check_broadcasts(op, name, value, x)
        else:
            define.check_number(op, name, value, optional=True)
    if out is not None:
        define.check_tensor(op, "out", out)
        define.check_device(op, "out", out, x)
        if out.shape != x.shape or dtype not in (None, out.dtype):
            raise RuntimeError(
                f"{op}(): out is {out.dtype} of shape {tuple(out.shape)}, "
                f"but the result is {dtype or out.dtype} of shape {tuple(x.shape)}"
            )
        tensors = [value for value in (x, scale, bias, out) if isinstance(value, Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise RuntimeError(f"{op}(): out cannot be used when an argument requires grad")
    if dtype is None:
        dtype = define.result_dtype(x) if out is None else out.dtype
    if not isinstance(dtype, torch.dtype) or dtype.is_complex or dtype == torch.bool:
        raise TypeError(f"{op}(): dtype must be a float or integer dtype, not {dtype}")
    return dtype
