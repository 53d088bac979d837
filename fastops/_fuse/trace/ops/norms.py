"""Ops that scale a tensor by something reduced from it: the softmaxes and the norm layers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, broadcast, primitive, with_gradient
from fastops._fuse.ir.picking import sum_of_gradient
from fastops._fuse.ir.prims import Math, ReduceOp
from fastops._fuse.ir.symbols import Number
from fastops._fuse.trace.ops.elementwise import autocast, fast_math_for, finish, numbers, tensors
from fastops._fuse.trace.ops.reductions import (
    Dims,
    autocast_dtype,
    average,
    below,
    centered,
    exp_for_gradient,
    float_terms,
    norm,
    read_dims,
)
from fastops._fuse.trace.ops.registry import define_function, op, require
from fastops._fuse.trace.ops.shapes import read_sizes
from fastops._fuse.trace.tensor import Traced


def _contiguous(node: Node, dtype: torch.dtype, *operands: Traced | None) -> Traced:
    given = [x for x in operands if x is not None]
    return Traced.new(finish(node, dtype), strides.dense(node.shape), *given)


def _lowered(x: Node, dims: Dims) -> Node:
    """`x` less its maximum.

    If `x` is detached, so are the row's statistics. Backward may then keep those and `x`, which may
    be narrower than the result, since no second derivative goes through them.
    """
    return below(x, graph.extreme(ReduceOp.AMAX, x, dims))


def _softmax(x: Node, dims: Dims) -> Node:
    def rule(grad: Node, out: Node, x: Node) -> list[Node]:
        return [(grad - broadcast(graph.sum_over(grad * out, dims), x.shape)) * out]

    # In a row that a large number masks, one other last bit in a recomputed x would overflow.
    powers = primitive(Math.EXP, _lowered(x if x.follows_downcast else graph.detach(x), dims))
    total = graph.sum_over(powers, dims)
    if graph.is_fast_math():
        return with_gradient(
            powers * broadcast(primitive(Math.RECIPROCAL, total), x.shape), rule, x
        )
    return with_gradient(powers / broadcast(total, x.shape), rule, x)


def _log_softmax(x: Node, dims: Dims) -> Node:
    def rule(grad: Node, out: Node, x: Node) -> list[Node]:
        return [grad - exp_for_gradient(out, x) * broadcast(sum_of_gradient(grad, dims), x.shape)]

    lowered = _lowered(graph.detach(x), dims)
    log_total = primitive(Math.LOG, graph.sum_over(primitive(Math.EXP, lowered), dims))
    return with_gradient(lowered - broadcast(log_total, x.shape), rule, x)


def _define_softmax(name: str, formula: Callable[[Node, Dims], Node]) -> None:
    @op(name, in_place=False)
    def function(input: Traced, dim: Number, dtype: torch.dtype | None = None) -> Traced:
        dims, dtype = read_dims(input, [dim]), autocast_dtype(input, dtype)
        x = float_terms(input, dtype)
        with fast_math_for(dtype):
            node = formula(x, dims)
        result = _contiguous(node, dtype, input)
        return result.saving(result)

    def functional(input: Traced, dim: Number, _stacklevel: int = 3, dtype: Any = None) -> Traced:
        return function(input, dim, dtype)

    define_function(getattr(F, name), f"F.{name}", functional)
    define_function(getattr(torch.special, name), f"torch.special.{name}", function)


_define_softmax("softmax", _softmax)
_define_softmax("log_softmax", _log_softmax)


def normalize(input: Traced, p: Number = 2.0, dim: Any = 1, eps: Number = 1e-12) -> Any:
    return input / norm(input, p, dim, keepdim=True).clamp_min(eps).expand_as(input)


define_function(F.normalize, "F.normalize", normalize)


def _layer_dims(x: Traced, normalized_shape: Any, *parameters: Traced | None) -> Dims:
    require(isinstance(normalized_shape, (tuple, list)), "normalized_shape is no sequence")
    shape, given = read_sizes([normalized_shape]), [p for p in parameters if p is not None]
    tensors(x, *given)
    require(shape and x.layout.shape[-len(shape) :] == shape, "the input has another shape")
    require(all(p.layout.shape == shape for p in given), "a parameter has another shape")
    return read_dims(x, list(range(-len(shape), 0)))


def _standardized(x: Node, dims: Dims, eps: Number, weight: Traced | None) -> Node:
    numbers(eps)
    result = x * broadcast(primitive(Math.RSQRT, average(x * x, dims) + eps), x.shape)
    if weight is None:
        return result
    require(dtypes.holds_all(x.dtype, weight.dtype), "the weight is more precise than the math")
    return result * broadcast(graph.cast(float_terms(weight), x.dtype), x.shape)


@op("layer_norm", in_place=False)
def layer_norm(
    input: Traced,
    normalized_shape: Any,
    weight: Traced | None = None,
    bias: Traced | None = None,
    eps: Number = 1e-5,
) -> Traced:
    input, weight, bias = autocast(input), autocast(weight), autocast(bias)
    dims = _layer_dims(input, normalized_shape, weight, bias)
    require(all(p is None or p.dtype is input.dtype for p in (weight, bias)), "the dtypes differ")
    result = _standardized(centered(float_terms(input), dims)[0], dims, eps, weight)
    if bias is not None:
        result = result + broadcast(float_terms(bias), result.shape)
    return _contiguous(result, input.dtype, input, weight, bias).saving(input, weight, bias)


@op("rms_norm", in_place=False)
def rms_norm(
    input: Traced, normalized_shape: Any, weight: Traced | None = None, eps: Number | None = None
) -> Traced:
    # Only some versions of PyTorch have a rule for it.
    if torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA"):
        input, weight = autocast(input), autocast(weight)
    dims, x = _layer_dims(input, normalized_shape, weight), float_terms(input)
    eps = torch.finfo(dtypes.math_dtype(input.dtype)).eps if eps is None else eps
    result = finish(_standardized(x, dims, eps, weight), input.dtype)
    # PyTorch's own kernel writes a contiguous result, but does not take channels_last.
    has_kernel = strides.suggested_format(input.layout) is torch.contiguous_format
    layout = strides.dense(x.shape) if has_kernel else strides.elementwise(x.shape, [input.layout])
    output = Traced.new(result, layout, input, *([] if weight is None else [weight]))
    # Without that kernel, or with mixed dtypes, it is made of other ops. Those save a float32 copy
    # of a 16-bit input.
    saves_both = has_kernel and input.is_cuda and (weight is None or weight.dtype is input.dtype)
    saves_input = saves_both or (input.dtype is x.dtype and x.requires_grad)
    return output.saving(*[input] * saves_input, *[weight] * (saves_both or x.requires_grad))
