"""A linear layer and a cross-entropy in chunks of rows, so that the whole logits never exist."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._fuse.function import fuse_quietly
from fastops._losses.drop_ins import cross_entropy
from fastops._ops import definitions as define

# A chunk's logits take about this much memory. But each chunk also reads and writes the weight's
# gradient, in float32, and with fewer rows that would take longer than its matrix product.
CHUNK_BYTES, MIN_CHUNK_ROWS = 2**29, 2048


@dataclass(frozen=True)
class Loss:
    """A cross-entropy of `scale * logits`, or with a `cap`, of `cap * tanh(scale * logits)`."""

    ignore_index: int
    reduction: str
    label_smoothing: float
    scale: float = 1.0
    cap: float | None = None

    def adjusted(self, logits: Tensor) -> Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return logits if self.cap is None else torch.tanh(logits) * self.cap

    def of(self, logits: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        options = self.ignore_index, None, self.reduction, self.label_smoothing
        return cross_entropy(logits, target, weight, None, *options)


def _widened(x: Tensor) -> Tensor:
    return x.to(define.math_dtype(x.dtype))


@fuse_quietly
def _losses(loss: Loss, logits: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    return loss.of(_widened(loss.adjusted(logits)), target, weight)


@fuse_quietly
def _losses_and_gradient(
    loss: Loss, logits: Tensor, target: Tensor, weight: Tensor | None, factors: Tensor
) -> Tensor:
    """Overwrites the logits with their gradient. `factors` has a row of `_factors` for each."""
    x = _widened(loss.adjusted(logits))
    losses = loss.of(x, target, weight)
    of_all, of_label, of_each = factors.split(1, dim=1)
    is_label = torch.arange(x.shape[1], device=x.device) == target[:, None]
    grad = x.softmax(1) * of_all + torch.where(is_label, of_label, 0)
    if loss.label_smoothing:
        grad = grad + (of_each if weight is None else of_each * weight)
    if loss.cap is not None:
        grad = grad * (loss.cap - x * x / loss.cap)
    logits.copy_(grad if loss.scale == 1 else grad * loss.scale)
    return losses


def _label_weights(loss: Loss, target: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """0 for a label that is ignored."""
    counts = target != loss.ignore_index
    return counts.to(dtype) if weight is None else weight[target.where(counts, 0)].where(counts, 0)


def _factors(
    loss: Loss, grad: Tensor, target: Tensor, weight: Tensor | None, classes: int
) -> Tensor:
    """A row's gradient is `of_all * softmax + of_label * one_hot + of_each * weight`."""
    own = _label_weights(loss, target, weight, grad.dtype)
    if loss.reduction == "mean":
        grad = grad / own.sum()
    grad = grad.where(target != loss.ignore_index, 0)
    of_label = grad * own * (loss.label_smoothing - 1)
    of_each = grad * (-loss.label_smoothing / classes)
    of_all = -of_label - of_each * (classes if weight is None else weight.sum())
    return torch.stack([of_all, of_label, of_each], dim=1)


def _reduced(loss: Loss, losses: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    if loss.reduction == "mean":
        return losses.sum() / _label_weights(loss, target, weight, losses.dtype).sum()
    return losses.sum() if loss.reduction == "sum" else losses


def _chunks(x: Tensor, head: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's rows and its logits, which all use the same memory."""
    most = max(CHUNK_BYTES // (len(head) * x.itemsize), MIN_CHUNK_ROWS)
    size = math.ceil(len(x) / math.ceil(len(x) / most))
    memory = x.new_empty(size, len(head))
    for first in range(0, len(x), size):
        rows = slice(first, first + size)
        out = memory[: len(x) - first]
        if bias is None:
            yield rows, torch.mm(x[rows], head.T, out=out)
        else:
            yield rows, torch.addmm(bias, x[rows], head.T, out=out)


def _add_product(total: Tensor, a: Tensor, b: Tensor, *, is_first: bool) -> None:
    """`total` may be float32 where the factors have 16 bits."""
    beta = 0 if is_first else 1
    if total.is_cuda and total.dtype is not a.dtype:
        torch.addmm(total, a, b, total.dtype, beta=beta, out=total)
    else:
        total.addmm_(a.to(total.dtype), b.to(total.dtype), beta=beta)


Gradients = list[Tensor | None]  # Of the input, the linear weight and the bias.


def _run(
    loss: Loss, tensors: Sequence[Any], grad: Tensor | None, needed: Sequence[bool]
) -> tuple[Tensor, Gradients]:
    """Each row's loss. With the result's `grad`, also the gradients that are `needed`."""
    x, head, bias, target, weight = tensors
    wide, by_row = define.math_dtype(x.dtype), replace(loss, reduction="none")
    of_x, of_head, of_bias = (
        own.new_empty(own.shape, dtype=dtype) if is_needed else None
        for own, dtype, is_needed in zip(tensors, (x.dtype, wide, wide), needed, strict=False)
    )
    factors = None if grad is None else _factors(loss, grad, target, weight, len(head))
    losses = []
    for rows, logits in _chunks(x, head, bias):
        if factors is None:
            losses.append(_losses(by_row, logits, target[rows], weight))
            continue
        losses.append(_losses_and_gradient(by_row, logits, target[rows], weight, factors[rows]))
        if of_x is not None:
            torch.mm(logits, head, out=of_x[rows])
        if of_head is not None:
            _add_product(of_head, logits.T, x[rows], is_first=rows.start == 0)
        if of_bias is not None:
            ones = logits.new_ones(len(logits), 1)
            _add_product(of_bias[:, None], logits.T, ones, is_first=rows.start == 0)
    return torch.cat(losses), [of_x, of_head, of_bias]


@fuse_quietly
def _scaled(gradient: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    return (gradient * factor).to(dtype)


def _is_early(loss: Loss, dtype: torch.dtype) -> bool:
    """A sum's gradients are known but for one factor, so forward finds them as it goes.

    Otherwise backward computes the logits again. So it does for float16, whose gradients would
    underflow without the scale that only backward is given.
    """
    return loss.reduction != "none" and dtype is not torch.float16


class _InChunks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Loss, dtype: torch.dtype, *given: Any) -> Tensor:
        tensors, needed = _as_dtype(given, dtype), ctx.needs_input_grad[2:5]
        is_early = _is_early(loss, dtype)
        one = given[0].new_ones((), dtype=define.math_dtype(dtype)) if is_early else None
        with torch.autocast(given[0].device.type, enabled=False):
            losses, gradients = _run(loss, tensors, one, [is_early and x for x in needed])
        # Not saved tensors, which a checkpoint would have to compute again, at the same cost.
        ctx.loss, ctx.dtype, ctx.gradients = loss, dtype, gradients if is_early else None
        ctx.given_dtypes = [None if x is None else x.dtype for x in given]
        ctx.save_for_backward(*given)
        return _reduced(loss, losses, *tensors[3:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        loss, dtype, needed = ctx.loss, ctx.dtype, ctx.needs_input_grad[2:5]
        # They are as large as the weight, so a second backward computes them again.
        gradients, ctx.gradients = ctx.gradients, None
        # The saved tensors are unpacked only if needed: under autocast, eager saves copies, and so
        # the weight may have changed.
        with torch.autocast(grad.device.type, enabled=False):
            if torch.is_grad_enabled() or not _are_plain(grad):
                gradients = _by_autograd(loss, ctx.saved_tensors, dtype, grad, needed)
            else:
                factor = grad
                if gradients is None:
                    _, gradients = _run(loss, _as_dtype(ctx.saved_tensors, dtype), grad, needed)
                    factor = grad.new_ones(())
                for i, own in enumerate(gradients):
                    gradients[i] = own if own is None else _scaled(own, factor, ctx.given_dtypes[i])
        return None, None, *gradients, None, None


def _as_dtype(given: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    """The layer's tensors as `dtype`, the labels, and the class weights as the losses' dtype."""
    *layer, target, weight = given
    weight = None if weight is None else weight.to(define.math_dtype(dtype))
    return [*(None if x is None else x.to(dtype) for x in layer), target, weight]


def _by_autograd(
    loss: Loss, given: Sequence[Any], dtype: torch.dtype, grad: Tensor, needed: Sequence[bool]
) -> Gradients:
    """For a backward that is differentiated, or batched."""
    with torch.enable_grad():
        # Views, so that a tensor which the input was made from gets only its own part here.
        layer = [
            x.view_as(x) if is_needed else x for x, is_needed in zip(given, needed, strict=False)
        ]
        x, head, bias, target, weight = _as_dtype([*layer, *given[3:]], dtype)
        result = _losses(loss, F.linear(x, head, bias), target, weight)
    inputs = [x for x, is_needed in zip(layer, needed, strict=True) if is_needed]
    found = iter(torch.autograd.grad(result, inputs, grad, create_graph=torch.is_grad_enabled()))
    return [next(found) if is_needed else None for is_needed in needed]


def _are_plain(*tensors: object) -> bool:
    """Whether our kernels could take them now: they are no subclass, and no transform is on."""
    if is_dynamo_compiling() or isinstance(_extension.native, _extension.Unavailable):
        return False
    return not _extension.native.check_thread() and all(
        type(x) in (Tensor, torch.nn.Parameter) and not _extension.native.check_tensor(x)  # type: ignore[arg-type]
        for x in tensors
    )


def logits_dtype(x: Tensor, head: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """Of `F.linear`, or None if that is not one for the chunks."""
    tensors = [x, head, *[bias] * (bias is not None)]
    if not _are_plain(*tensors):
        return None
    dtypes = {own.dtype for own in tensors if own is not None}
    if torch.is_autocast_enabled(x.device.type) and torch.float64 not in dtypes:
        dtypes = {
            torch.get_autocast_dtype(x.device.type) if own.is_floating_point else own
            for own in dtypes
        }
    fits = head.dim() == 2 and x.shape[-1:] == head.shape[1:] and x.numel() and head.numel()
    fits = fits and (bias is None or bias.shape == head.shape[:1])
    is_real = dtypes <= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
    return dtypes.pop() if fits and is_real and len(dtypes) == 1 else None


def can_take_labels(loss: Loss, x: Tensor, classes: int, target: Any, weight: Any) -> bool:
    tensors = [target, *[weight] * (weight is not None)]
    if not _are_plain(*tensors) or any(own.device != x.device for own in tensors):
        return False
    has_labels = target.dtype is torch.int64 and x.dim() == 2 and target.shape == x.shape[:1]
    has_weights = weight is None or (weight.shape == (classes,) and not weight.requires_grad)
    is_valid = loss.reduction in ("none", "mean", "sum") and 0 <= loss.label_smoothing <= 1
    return has_labels and has_weights and is_valid


def in_chunks(loss: Loss, dtype: torch.dtype, *given: Any) -> Tensor:
    """Takes the input, the linear weight, the bias, the labels and the class weights.

    They have passed the two checks above. The result is float32 or float64.
    """
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in given):
        if not _is_early(loss, dtype):
            # Backward reads these. As in eager, it must not see a bias, or what autocast has cast.
            x, head, bias, *others = given
            bias = None if bias is None else bias.to(dtype, copy=True)
            given = x.to(dtype), head.to(dtype), bias, *others
        return _InChunks.apply(loss, dtype, *given)  # type: ignore[no-any-return]
    tensors = _as_dtype(given, dtype)
    with torch.no_grad(), torch.autocast(given[0].device.type, enabled=False):
        return _reduced(loss, _run(loss, tensors, None, [False] * 3)[0], *tensors[3:])


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
    soft_cap: float | None = None,
) -> Tensor:
    """`F.cross_entropy(F.linear(input, linear_weight, linear_bias), target, ...)`, with no logits.

    With `soft_cap`, the loss is that of `soft_cap * tanh(logits / soft_cap)`. `options` is there
    for the signature of `F.linear_cross_entropy`, and is ignored.
    """
    name = "linear_cross_entropy"
    for argument, x in (("input", input), ("linear_weight", linear_weight), ("target", target)):
        define.check_tensor(name, argument, x)
    define.check_number(name, "soft_cap", soft_cap, optional=True)
    define.check_number(name, "label_smoothing", label_smoothing)
    if soft_cap is not None and not 0 < soft_cap < math.inf:
        raise ValueError(f"{name}(): soft_cap must be positive and finite, not {soft_cap}")
    if input.dim() not in (1, 2) or linear_weight.dim() < 2:
        raise RuntimeError(
            f"{name}(): input must have 1 or 2 dimensions and linear_weight 2 or more, "
            f"not {input.dim()} and {linear_weight.dim()}"
        )
    classes = linear_weight.shape[:-1]
    if linear_bias is not None and linear_bias.shape != classes:
        raise RuntimeError(
            f"{name}(): linear_bias needs shape {tuple(classes)}, not {tuple(linear_bias.shape)}"
        )
    if len(classes) > input.dim() == 1:
        raise RuntimeError(f"{name}(): a linear_weight of more than 2 dimensions needs a batch")
    if ignore_index is not None and target.shape == (*input.shape[:-1], *classes):
        raise RuntimeError(f"{name}(): ignore_index cannot go with class probabilities")

    ignored = -100 if ignore_index is None else ignore_index
    loss = Loss(ignored, reduction, label_smoothing, 1 / (soft_cap or 1), soft_cap)
    dtype = logits_dtype(input, linear_weight, linear_bias)
    if dtype and can_take_labels(loss, input, classes[0], target, weight):
        is_autocast = torch.is_autocast_enabled(input.device.type)
        if weight is None or weight.dtype is dtype or is_autocast:
            result = in_chunks(loss, dtype, input, linear_weight, linear_bias, target, weight)
            return result if is_autocast else result.to(dtype)
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = F.linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, classes)
    return loss.of(loss.adjusted(logits), target, weight)
