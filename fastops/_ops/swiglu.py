"""The gated activation of gpt-oss and similar models."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._ops import definitions as define

GateAndUp = Tensor | Sequence[Tensor]


def clamped_swiglu(
    x: GateAndUp,
    limit: float | None,
    *,
    alpha: float = 1.0,
    up_bias: float = 0.0,
    interleaved: bool = False,
) -> Tensor:
    """`(up.clamp(-limit, limit) + up_bias) * g * sigmoid(alpha * g)`; `g = gate.clamp(max=limit)`.

    `x` holds gate and up as the halves of its last dimension, or `interleaved` there with gate
    first, or is a pair `(gate, up)`. A `limit` of None clamps nothing. Computes in float32, or
    float64 for 64-bit dtypes, and rounds once. Backward saves only `x`.
    """
    if not is_dynamo_compiling():
        first, second = (
            x if isinstance(x, (tuple, list)) and len(x) == 2 and x[1] is not None else (x, None)
        )
        result = _extension.native.clamped_swiglu(first, second, limit, alpha, up_bias, interleaved)
        if result is None:
            options = {"alpha": alpha, "up_bias": up_bias, "interleaved": interleaved}
            result = define.as_fx_leaf(clamped_swiglu, x, limit, **options)
        if result is not None:
            return result

    for name, value in (("limit", limit), ("alpha", alpha), ("up_bias", up_bias)):
        define.check_number("clamped_swiglu", name, value, optional=name == "limit")
    gate, up = _split(x, interleaved)
    dtype = torch.promote_types(define.result_dtype(gate), define.result_dtype(up))
    math = define.math_dtype(gate.dtype, up.dtype)
    gate, up = gate.to(math), up.to(math)
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    # The first factor's memory order is the result's.
    return (gate * torch.sigmoid(alpha * gate) * (up + up_bias)).to(dtype)


def _split(x: GateAndUp, interleaved: bool) -> tuple[Tensor, Tensor]:
    op = "clamped_swiglu"
    checks_sizes = define.can_check_sizes()
    if isinstance(x, Tensor):
        define.check_tensor(op, "x", x)
        if x.dim() == 0 or (checks_sizes and x.shape[-1] % 2):
            raise RuntimeError(
                f"{op}(): x needs an even last dimension, but has shape {tuple(x.shape)}"
            )
        half = x.shape[-1] // 2
        return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])

    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise TypeError(f"{op}(): x must be a tensor or a pair (gate, up)")
    if interleaved:
        raise ValueError(f"{op}(): interleaved=True needs x as one tensor, not a pair")
    gate, up = x
    define.check_tensor(op, "gate in x", gate)
    define.check_tensor(op, "up in x", up)
    if gate.device != up.device:
        raise RuntimeError(f"{op}(): in x, gate is on {gate.device} but up is on {up.device}")
    if checks_sizes and gate.shape != up.shape:
        raise RuntimeError(
            f"{op}(): in x, gate has shape {tuple(gate.shape)} but up has {tuple(up.shape)}"
        )
    return gate, up
