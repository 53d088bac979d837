"""Batch norm, group norm and instance norm: the norms that have a weight for each channel."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, broadcast, fma, primitive, with_gradient
from fastops._fuse.ir.prims import Math
from fastops._fuse.ir.symbols import Number, is_float, is_literal, product
from fastops._fuse.trace.ops.elementwise import autocast, finish, numbers, rounded, tensors
from fastops._fuse.trace.ops.reductions import (
    Dims,
    average,
    centered,
    count_of,
    float_terms,
    read_dims,
)
from fastops._fuse.trace.ops.registry import define_function, require
from fastops._fuse.trace.ops.selection import limited
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Traced

# A group of up to this many elements may stay on chip, as a layer norm's row does. That is faster
# if the call is bound by its launches, or if a map is too short or too odd to loop over.
_LONGEST_ON_CHIP, _MOST_IN_SMALL_CALL, _MIN_LOOPED_MAP = 8192, 2**20, 256


class _Normalized(NamedTuple):
    result: Node
    mean: Node
    variance: Node


def _affine(x: Node, scale: Node | None, shift: Node | None) -> Node:
    if scale is None and shift is None:
        return x
    factor = 1 if scale is None else broadcast(scale, x.shape)
    return fma(x, factor, -0.0 if shift is None else broadcast(shift, x.shape))


def _scaled(x: Node, inverse_std: Node, weight: Node | None, shift: Node | None) -> Node:
    """In one step for each element, once the two factors are multiplied for each channel."""
    return _affine(x, _affine(broadcast(inverse_std, x.shape), weight, None), shift)


def _repeats_over(x: Node) -> list[int]:
    return [dim for dim, size in enumerate(x.shape) if is_literal(size, 1)]


def _sum_of_products(x: Node, factor: Node | None, dims: Dims) -> Node:
    if factor is None or set(dims) <= set(_repeats_over(factor)):
        return _affine(graph.sum_over(x, dims, by_channel=True), factor, None)
    return graph.sum_over(_affine(x, factor, None), dims, by_channel=True)


def _in_two_passes(
    x: Node, dims: Dims, weight: Node | None, bias: Node | None, eps: Number
) -> _Normalized:
    deviations, mean = centered(x, dims)
    variance = average(deviations * deviations, dims)
    standardized = _affine(deviations, primitive(Math.RSQRT, variance + eps), None)
    return _Normalized(_affine(standardized, weight, bias), mean, variance)


def _by_channel(
    x: Node, dims: Dims, weight: Node | None, bias: Node | None, eps: Number
) -> _Normalized:
    """One read gives both statistics, and in backward one more gives all the sums."""
    share = 1 / count_of(x, dims)
    # Float64 has the digits that the difference cancels.
    wide = graph.cast(graph.detach(x), torch.float64)
    first, second = (graph.sum_over(y, dims, share, by_channel=True) for y in (wide, wide * wide))
    mean = graph.cast(first, x.dtype)
    variance = limited(graph.cast(fma(first, -first, second), x.dtype), 0, None)
    inverse_std = primitive(Math.RSQRT, variance + eps)

    def through_mean(grad: Node, _: Node, x: Node) -> list[Node]:
        return [broadcast(grad * share, x.shape)]

    def deviations_of(x: Node) -> Node:
        return x - broadcast(with_gradient(mean, through_mean, x), x.shape)

    def through_inverse_std(grad: Node, out: Node, x: Node) -> list[Node]:
        return [_affine(deviations_of(x), grad * out * out * out * -share, None)]

    def rule(grad: Node, _: Node, x: Node, *parameters: Node) -> list[Node]:
        # Only here do the statistics have gradients, for a second derivative. Forward's have none,
        # so it can save them as they are.
        deviations, scale = deviations_of(x), with_gradient(inverse_std, through_inverse_std, x)
        products = grad * deviations
        shift = _sum_of_products(grad, weight, dims) * scale * -share
        slope = _sum_of_products(products, weight, dims) * scale * scale * scale * -share
        grads = [_scaled(grad, scale, weight, _affine(deviations, slope, shift))]
        if weight:
            grads.append(_sum_of_products(products, scale, _repeats_over(weight)))
        if bias:
            grads.append(_sum_of_products(grad, None, _repeats_over(bias)))
        return grads

    value = _scaled(x - broadcast(mean, x.shape), inverse_std, weight, bias)
    return _Normalized(with_gradient(value, rule, x, *filter(None, (weight, bias))), mean, variance)


def _normalized(
    x: Node, dims: Dims, weight: Node | None, bias: Node | None, eps: Number, *, on_chip: bool
) -> _Normalized:
    tracing.get().eager_kernels += 2  # For the statistics, and for the small work on them.
    formula = _in_two_passes if on_chip or x.dtype is torch.float64 else _by_channel
    return formula(x, dims, weight, bias, eps)


def _fits_on_chip(input: Traced, group_size: Number) -> bool:
    shape = input.layout.shape
    pixels = product(shape[2:])
    gains = product(shape) <= _MOST_IN_SMALL_CALL or pixels < _MIN_LOOPED_MAP or pixels % 8 != 0
    return bool(gains and group_size <= _LONGEST_ON_CHIP)


def _terms(input: Traced, eps: Number, *vectors: Traced | None, may_be_wider: bool) -> Node:
    """Checks the input, and the vectors with a value for each of its channels."""
    given = [x for x in vectors if x is not None]
    tensors(input, *given)
    numbers(eps)
    require(eps > 0, "eps is not positive")
    require(input.ndim >= 2 and all(input.shape), "the input is empty or has no channels")
    require(all(x.shape == input.shape[1:2] for x in given), "a parameter has another shape")
    kinds = {x.dtype for x in given}
    wider = {dtypes.math_dtype(input.dtype)} if may_be_wider else None
    require(kinds <= {input.dtype} or kinds == wider, "the dtypes differ")
    read_dims(input, None)
    # Backward may keep it in its own dtype, which must then be what the statistics are of.
    return rounded(float_terms(input))


def _per_channel(vector: Traced | None, rank: int) -> Node | None:
    if vector is None:
        return None
    terms = float_terms(vector)
    return graph.rearrange(terms, graph.resized((1,) * rank, 1, terms.shape[0]), [1])


def _update(running: Traced, statistic: Node, momentum: Number) -> None:
    """`statistic` has the channels in dimension 1, and is averaged over the samples."""
    if not is_literal(statistic.shape[0], 1):
        statistic = average(statistic, [0])
    own = graph.rearrange_back(graph.detach(statistic), running.layout.shape, [1])
    blend = fma(own, momentum, float_terms(running) * (1 - momentum))
    running.write(finish(blend, running.dtype))


def _over_channels(
    input: Traced,
    running: tuple[Traced | None, Traced | None],
    weight: Traced | None,
    bias: Traced | None,
    has_own_statistics: bool,
    momentum: Number,
    eps: Number,
    *,
    is_of_batch: bool,
) -> Node:
    """Batch norm or instance norm."""
    x = _terms(input, eps, weight, bias, *running, may_be_wider=True)
    numbers(momentum)
    require(isinstance(has_own_statistics, bool), "a flag is no bool")
    given = [x for x in running if x is not None]
    require(len(given) == 2 or (has_own_statistics and not given), "a statistic is missing")
    require(not any(x.current().requires_grad for x in given), "a statistic requires grad")
    scale, shift = (_per_channel(vector, input.ndim) for vector in (weight, bias))
    if not has_own_statistics:
        mean, variance = (_per_channel(vector, input.ndim) for vector in given)
        assert mean and variance
        deviations = x - broadcast(mean, x.shape)
        return _scaled(deviations, primitive(Math.RSQRT, variance + eps), scale, shift)

    dims = [*[0] * is_of_batch, *range(2, input.ndim)]
    count = count_of(x, dims)
    require(count > 1, "there is only one value for each channel")
    on_chip = not is_of_batch and _fits_on_chip(input, count)
    result, mean, variance = _normalized(x, dims, scale, shift, eps, on_chip=on_chip)
    for vector, statistic in zip(given, (mean, variance * (count / (count - 1))), strict=False):
        # PyTorch's batch norm does not count this as an in-place op.
        _update(vector.data if is_of_batch else vector, statistic, momentum)
    return result


def batch_norm(
    input: Traced,
    running_mean: Traced | None,
    running_var: Traced | None,
    weight: Traced | None = None,
    bias: Traced | None = None,
    training: bool = False,
    momentum: Number = 0.1,
    eps: Number = 1e-5,
) -> Traced:
    running = running_mean, running_var
    node = _over_channels(input, running, weight, bias, training, momentum, eps, is_of_batch=True)
    layout = strides.like(input.layout)
    is_for_cudnn = weight is not None and bias is not None and weight.dtype not in dtypes.HALVES
    if is_for_cudnn and input.ndim > 2 and input.dtype is not torch.bfloat16:
        # cuDNN would copy any other input, and order its result unlike PyTorch's own kernel.
        memory_format = strides.suggested_format(input.layout)
        require(strides.is_contiguous(input.layout, memory_format), "the input is not contiguous")
        layout = strides.in_format(node.shape, memory_format)
    result = Traced.new(finish(node, input.dtype), layout, input, *[input] * training)
    return result.saving(input, weight, *running * (not training))


def _made_contiguous(input: Traced) -> Traced:
    """Group norm and instance norm start so in PyTorch, and their results are contiguous too."""
    tensors(input)
    if strides.is_contiguous(input.layout):
        return input
    copy = graph.contiguous_copy(rounded(input.operand()))
    return Traced.new(copy, strides.dense(copy.shape), input)


def _result(node: Node, input: Traced) -> Traced:
    result = Traced.new(finish(node, input.dtype), strides.dense(node.shape), input, input)
    return result.saving(input)


def instance_norm(
    input: Traced,
    running_mean: Traced | None = None,
    running_var: Traced | None = None,
    weight: Traced | None = None,
    bias: Traced | None = None,
    use_input_stats: bool = True,
    momentum: Number = 0.1,
    eps: Number = 1e-5,
) -> Traced:
    input, running = _made_contiguous(input), (running_mean, running_var)
    node = _over_channels(
        input, running, weight, bias, use_input_stats, momentum, eps, is_of_batch=False
    )
    return _result(node, input)


def group_norm(
    input: Traced,
    num_groups: Number,
    weight: Traced | None = None,
    bias: Traced | None = None,
    eps: Number = 1e-5,
) -> Traced:
    input, weight, bias = map(autocast, (_made_contiguous(input), weight, bias))
    x = _terms(input, eps, weight, bias, may_be_wider=False)
    numbers(num_groups)
    samples, channels, *pixels = x.shape
    is_count = not is_float(num_groups) and num_groups > 0
    require(is_count and channels % num_groups == 0, "the groups do not divide the channels")
    groups = num_groups, channels // num_groups
    grouped, dims = graph.reshape(x, (samples, *groups, *pixels)), range(2, input.ndim + 1)
    count = count_of(grouped, dims)
    require(samples * count > 1, "there is only one value for each group")
    shape = (1, *groups, *[1] * len(pixels))
    scale, shift = (
        None if vector is None else graph.reshape(float_terms(vector), shape)
        for vector in (weight, bias)
    )
    on_chip = _fits_on_chip(input, count)
    result = _normalized(grouped, dims, scale, shift, eps, on_chip=on_chip).result
    return _result(graph.reshape(result, x.shape), input).saving(weight)


for _norm in (batch_norm, instance_norm, group_norm):
    define_function(getattr(F, _norm.__name__), f"F.{_norm.__name__}", _norm)
