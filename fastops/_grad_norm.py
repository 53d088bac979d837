"""The norm of all gradients together, and clipping by it."""

import types
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._fuse.lists import ForEach


def widened(x: Tensor) -> Tensor:
    """A copy in the dtype of its arithmetic."""
    return x.to(torch.float64 if x.dtype is torch.float64 else torch.float32, copy=True)


def clipping_factor(norm: Tensor, max_norm: float) -> Tensor:
    return (max_norm / (norm + 1e-6)).clamp(max=1.0)


@ForEach.quietly
def _sums_of_squares(x: Tensor) -> Tensor:
    return widened(x).square().sum()


@ForEach.quietly
def _clip(grad: Tensor, norm: Tensor, max_norm: float) -> None:
    grad.copy_(widened(grad) * clipping_factor(norm, max_norm))


def sum_of_squares(tensors: list[Tensor]) -> Tensor:
    """Of real tensors on one device, in float32 or wider."""
    sums = _sums_of_squares.stacked(tensors)
    return (sums[0] if len(sums) == 1 else torch.cat([x.reshape(-1) for x in sums])).sum()


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether they are real, dense, of no subclass and on one device."""
    return (
        set(map(type, tensors)) == {Tensor}
        and len(set(map(Tensor.get_device, tensors))) == 1
        and set(map(attrgetter("layout"), tensors)) == {torch.strided}
        and not any(map(Tensor.is_complex, tensors))
    )


def _why_not(grads: list[Tensor], norm_type: float) -> str | None:
    if norm_type != 2:
        return "the norm is not of order 2"
    if not are_plain(grads):
        return "the gradients are sparse, complex, of a subclass or on several devices"
    return _extension.native.check_tensor(grads[0])


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_`, with float32 arithmetic for gradients of 16 bits."""
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    grads = [grad for x in listed if (grad := x.grad) is not None]
    if grads and not is_dynamo_compiling():
        if reason := _why_not(grads, float(norm_type)):
            _extension.native.report_unfused(reason, False)
        else:
            norm = sum_of_squares(grads).sqrt()
            result = norm.to(reduce(torch.promote_types, {x.dtype for x in grads}))
            if not error_if_nonfinite or result.isfinite():
                _clip(grads, norm, float(max_norm))
                return result
    # PyTorch warns of a generator that is used up.
    given = parameters if isinstance(parameters, types.GeneratorType) and not listed else listed
    return torch.nn.utils.clip_grad_norm_(given, max_norm, norm_type, error_if_nonfinite, foreach)
