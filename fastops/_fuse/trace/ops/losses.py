"""The losses of `torch.nn.functional`, written with the other ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn._reduction import legacy_get_string

from fastops._fuse.ir import dtypes, graph, picking, strides
from fastops._fuse.ir.graph import Node, primitive, where, with_gradient
from fastops._fuse.ir.prims import Compare, Math
from fastops._fuse.ir.symbols import Number, is_float, product
from fastops._fuse.trace.ops.activations import logsigmoid
from fastops._fuse.trace.ops.arithmetic import sub
from fastops._fuse.trace.ops.elementwise import (
    Kind,
    autocast,
    common_dtype,
    common_shape,
    elementwise,
    finish,
    is_autocasting,
    laid_out_like,
    numbers,
    rounded,
    tensors,
    tested,
)
from fastops._fuse.trace.ops.functions import log, xlogy
from fastops._fuse.trace.ops.indices import assert_none, is_outside
from fastops._fuse.trace.ops.reductions import float_terms, vector_norm
from fastops._fuse.trace.ops.registry import Definition, define_function, require
from fastops._fuse.trace.tensor import Traced

_TINY = dtypes.to_float32(1e-12)  # What PyTorch divides by at least, in float64 too.


def _loss(definition: Definition) -> Definition:
    define_function(getattr(F, definition.__name__), f"F.{definition.__name__}", definition)
    return definition


def read_reduction(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    if size_average is None and reduce is None:
        return reduction
    return legacy_get_string(size_average, reduce, emit_warning=False)


def _reduced(losses: Any, reduction: str, divisor: Any = None) -> Any:
    """A mean is over `divisor`, if there is one."""
    require(reduction in ("none", "mean", "sum"), "an unknown reduction")
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.mean() if divisor is None else losses.sum() / divisor


def _check_constant(weight: Traced | None) -> None:
    require(weight is None or not weight.operand().requires_grad, "a weight needs a gradient")


def _class_dim(input: Traced) -> int:
    require(input.ndim and product(input.layout.shape), "there are no classes or no samples")
    return int(input.ndim > 1)


def _along_classes(weight: Traced, input: Traced) -> Any:
    dim = _class_dim(input)
    require(weight.layout.shape == (input.layout.shape[dim],), "the weight has another shape")
    return weight.view(-1, *[1] * (input.ndim - dim - 1))


class _Labels:
    """Class indices for an input. All nodes here have a size of 1 in the place of the classes."""

    def __init__(
        self, input: Traced, target: Traced, weight: Traced | None, ignored: Number
    ) -> None:
        tensors(input, target)
        # Of one that is not contiguous, PyTorch may save a copy.
        given = (x for x in (target, weight) if x is not None)
        self._saved = [x for x in given if strides.is_contiguous(x.layout)]
        self._input, self._dim, shape = input, _class_dim(input), input.layout.shape
        self._places = [d for d in range(input.ndim) if d != self._dim]
        require(target.dtype is torch.int64, "the labels are not int64")
        require(target.layout.shape == tuple(shape[d] for d in self._places), "the shapes differ")
        require(not is_float(ignored) and abs(ignored) < 2**63, "ignore_index is no int")
        require(weight is None or weight.dtype is input.dtype, "the dtypes differ")
        _check_constant(weight)
        self._labels = graph.rearrange(
            target.operand(), graph.resized(shape, self._dim, 1), self._places
        )
        self._counts = primitive(Compare.NOT_EQUAL, self._labels, ignored)
        assert_none(self._counts & is_outside(self._labels, shape[self._dim]))
        self._weights = None
        if weight is not None:
            every = graph.broadcast(float_terms(_along_classes(weight, input)), shape)
            self._weights = self.unless_ignored(picking.pick(every, self._dim, self._labels))

    def unless_ignored(self, x: Node) -> Node:
        return where(self._counts, x, 0)

    def losses(self) -> Node:
        picked = graph.widen(picking.pick(self._input.operand(), self._dim, self._labels))
        return self.unless_ignored(-(picked * self._weights if self._weights else picked))

    def result(self, losses: Node, reduction: str) -> Traced:
        require(reduction in ("none", "mean", "sum"), "an unknown reduction")
        shape, dims = losses.shape, range(len(losses.shape))
        kept = self._places if reduction == "none" else []
        if reduction != "none":
            losses = graph.sum_over(losses, dims)
        if reduction == "mean":
            weights = self._weights or graph.cast(self._counts, losses.dtype)
            losses = losses / graph.sum_over(weights, dims)
        places = [kept.index(d) if d in kept else None for d in dims]
        node = finish(losses, self._input.dtype)
        node = graph.rearrange(node, tuple(shape[d] for d in kept), places)
        return Traced.new(node, strides.dense(node.shape)).saving(*self._saved)


@_loss
def nll_loss(
    input: Traced,
    target: Traced,
    weight: Traced | None = None,
    size_average: bool | None = None,
    ignore_index: Number = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Traced:
    input, weight = autocast(input), autocast(weight)
    float_terms(input)
    labels = _Labels(input, target, weight, ignore_index)
    return labels.result(labels.losses(), read_reduction(reduction, size_average, reduce))


def _against_probabilities(
    log_probs: Any, target: Any, weight: Traced | None, reduction: str, smoothing: Number
) -> Any:
    dim = _class_dim(log_probs)
    classes = log_probs.shape[dim]
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / classes
    terms = log_probs * target
    if weight is not None:
        terms = terms * _along_classes(weight, log_probs)
    return -_reduced(terms.sum(dim), reduction)


@_loss
def cross_entropy(
    input: Traced,
    target: Traced,
    weight: Traced | None = None,
    size_average: bool | None = None,
    ignore_index: Number = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: Number = 0.0,
) -> Any:
    tensors(input, target)
    numbers(label_smoothing)
    require(0 <= label_smoothing <= 1, "label_smoothing is out of range")
    reduction, dim = read_reduction(reduction, size_average, reduce), _class_dim(input)
    log_probs, weight = autocast(input).log_softmax(dim), autocast(weight)
    if input.layout.shape == target.layout.shape:
        require(target.dtype.is_floating_point and ignore_index < 0, "unusual probabilities")
        return _against_probabilities(log_probs, target, weight, reduction, label_smoothing)
    labels = _Labels(log_probs, target, weight, ignore_index)
    losses = labels.losses()
    if label_smoothing > 0:
        terms = log_probs if weight is None else log_probs * _along_classes(weight, input)
        spread = graph.sum_over(float_terms(terms), [dim], -label_smoothing / input.shape[dim])
        losses = graph.fma(losses, 1 - label_smoothing, labels.unless_ignored(spread))
    return labels.result(losses, reduction)


@_loss
def kl_div(
    input: Traced,
    target: Traced,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Any:
    tensors(input, target)
    require(input.dtype.is_floating_point and target.dtype.is_floating_point, "not floats")
    x, t = autocast(input), autocast(target)
    losses = t.exp() * (t - x) if log_target else xlogy(t, t) - t * x
    own = read_reduction("sum" if reduction == "batchmean" else reduction, size_average, reduce)
    total = _reduced(losses, own)
    return total / input.shape[0] if reduction == "batchmean" and input.ndim else total


def _pair(input: Traced, target: Traced) -> tuple[Any, Any]:
    tensors(input, target)
    # PyTorch warns of other shapes, since they are most often a mistake.
    require(input.layout.shape == target.layout.shape, "the shapes differ")
    require(input.dtype.is_floating_point and target.dtype.is_floating_point, "not floats")
    return autocast(input), autocast(target)


def _of_difference(formula: Callable[[Node], Node], input: Traced, target: Traced) -> Any:
    x, t = _pair(input, target)
    require(x.dtype is t.dtype, "the dtypes differ")
    return elementwise(Kind.FLOAT, lambda a, b: formula(a - b), x, t).saving(x, t)


def _weighted(losses: Any, weight: Traced | None) -> Any:
    if weight is None:
        return losses
    require(weight.layout.shape == losses.layout.shape, "the weight has another shape")
    return losses * weight


def _reduced_by_weight(losses: Any, weight: Traced | None, reduction: str) -> Any:
    return _reduced(_weighted(losses, weight), reduction, None if weight is None else weight.sum())


@_loss
def mse_loss(
    input: Traced,
    target: Traced,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Traced | None = None,
) -> Any:
    if weight is None:
        losses = _of_difference(lambda gap: gap * gap, input, target)
    else:
        _pair(input, target)
        losses = sub(input, target).pow(2)
    return _reduced_by_weight(losses, weight, read_reduction(reduction, size_average, reduce))


@_loss
def l1_loss(
    input: Traced,
    target: Traced,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Traced | None = None,
) -> Any:
    x, t = _pair(input, target)
    losses = (x - t if weight is None else sub(input, target)).abs()
    return _reduced_by_weight(losses, weight, read_reduction(reduction, size_average, reduce))


def _huber(gap: Node, delta: Number) -> Node:
    def rule(grad: Node, _: Node, gap: Node) -> list[Node]:
        return [grad * where(gap <= -delta, -delta, where(gap >= delta, delta, gap))]

    size = primitive(Math.ABS, gap)
    return with_gradient(
        where(size < delta, size * size * 0.5, (size - 0.5 * delta) * delta), rule, gap
    )


@_loss
def huber_loss(
    input: Traced,
    target: Traced,
    reduction: str = "mean",
    delta: Number = 1.0,
    weight: Traced | None = None,
) -> Any:
    require(delta > 0, "delta is not positive")
    losses = _of_difference(partial(_huber, delta=delta), input, target)
    return _reduced(_weighted(losses, weight), reduction)


@_loss
def smooth_l1_loss(
    input: Traced,
    target: Traced,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: Number = 1.0,
) -> Any:
    require(beta >= 0, "beta is negative")
    if beta == 0:
        return l1_loss(input, target, size_average, reduce, reduction)
    losses = _of_difference(lambda gap: _huber(gap, beta) * (1 / beta), input, target)
    return _reduced(losses, read_reduction(reduction, size_average, reduce))


def _times(losses: Any, weight: Traced | None) -> Any:
    _check_constant(weight)
    if weight is None:
        return losses
    require(common_shape(losses, weight) == losses.layout.shape, "the weight does not broadcast")
    require(weight.dtype is losses.dtype, "the dtypes differ")
    return laid_out_like(losses * weight, losses)


def _binary(x: Node, t: Node) -> Node:
    def rule(grad: Node, _: Node, x: Node, t: Node) -> list[Node]:
        return [
            grad * (x - t) / primitive(Math.MAXIMUM, (1 - x) * x, _TINY),
            -grad * log(x / (1 - x)),
        ]

    x, t = (tested(rounded(own)) for own in (x, t))
    is_probability = (x >= 0) & (x <= 1) & (t >= 0) & (t <= 1)
    assert_none(is_probability.equals(0))
    of_zero, of_one = (
        primitive(Math.MAXIMUM, y, -100) for y in (primitive(Math.LOG1P, -x), log(x))
    )
    return with_gradient((t - 1) * of_zero - t * of_one, rule, x, t)


@_loss
def binary_cross_entropy(
    input: Traced,
    target: Traced,
    weight: Traced | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    require(not is_autocasting() and input.dtype is target.dtype, "autocast, or mixed dtypes")
    losses = laid_out_like(elementwise(Kind.FLOAT, _binary, *_pair(input, target)), input)
    result = _reduced(_times(losses, weight), read_reduction(reduction, size_average, reduce))
    return result.saving(input, target, weight)


@_loss
def binary_cross_entropy_with_logits(
    input: Traced,
    target: Traced,
    weight: Traced | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Traced | None = None,
) -> Any:
    x, t = _pair(input, target)
    weight, pos_weight = autocast(weight), autocast(pos_weight)
    _check_constant(pos_weight)
    log_p = logsigmoid(x)
    if pos_weight is not None:
        require(common_shape(t, pos_weight) == t.layout.shape, "pos_weight does not broadcast")
        log_p = log_p * ((pos_weight - 1) * t + 1)
    losses = laid_out_like(((1 - t) * x - log_p).to(t.dtype), 1 - t)
    result = _reduced(_times(losses, weight), read_reduction(reduction, size_average, reduce))
    return result.saving(x, t, weight, pos_weight)


@_loss
def cosine_similarity(x1: Traced, x2: Traced, dim: Number = 1, eps: Number = 1e-8) -> Any:
    def unit(x: Any) -> Any:
        x = x.to(dtype).expand(shape)
        length = vector_norm(x, 2, dim, True).clone()
        with torch.no_grad():
            length.clamp_min_(eps)
        return x / length

    tensors(x1, x2)
    x1, x2 = autocast(x1), autocast(x2)
    dtype, shape = common_dtype(x1, x2), common_shape(x1, x2)
    require(eps >= 0, "eps is negative")
    return (unit(x1) * unit(x2)).sum(dim)
