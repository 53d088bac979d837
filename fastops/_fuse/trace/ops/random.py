"""Dropout and `bernoulli_`. A call draws their masks before its kernels run, as further inputs."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.computation import Draw
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Math
from fastops._fuse.ir.stochastic_rounding import round_stochastically
from fastops._fuse.ir.symbols import Number, apply, product
from fastops._fuse.trace.ops.conversions import copy_, full_like
from fastops._fuse.trace.ops.elementwise import Kind, elementwise, laid_out_like, numbers, tensors
from fastops._fuse.trace.ops.registry import define_function, define_own_function, op, require
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Memory, Traced
from fastops._fuse.trace.views import Slice

_VECTOR_BYTES = 16


@op("bernoulli_", in_place=False)
def bernoulli_(input: Traced, p: Number = 0.5, *, generator: None = None) -> Traced:
    numbers(p)
    require(0 <= p <= 1, "p is out of range")
    require(generator is None, "it has a generator of its own")
    require(input.dtype not in dtypes.FLOAT8S, "float8 is not supported")
    require(strides.is_dense(input.layout), "the tensor has gaps or overlaps")
    draw = Draw(graph.placeholder(input.dtype, input.layout.shape), input.layout.strides, p)
    tracing.get().draws.append(draw)
    return copy_(input, Traced(Memory(draw.node, draw.strides)))


def _draw_mask(input: Traced, keep_probability: Number) -> Node:
    """Which element gets which number depends on how PyTorch's kernel would go through `input`."""
    layout, memory = input.layout, input.memory
    mask = graph.placeholder(torch.bool, layout.shape)
    draw = Draw(mask, strides.dense(layout.shape), keep_probability, vec_size=1)
    if strides.is_dense(layout):
        starts = (view.start for view in input.views if isinstance(view, Slice))
        require(not any(starts), "its input is a slice that may not be aligned to a vector")
        longest = _VECTOR_BYTES // input.dtype.itemsize
        draw.vec_size = apply(math.gcd, product(layout.shape), longest)
        draw.aligned_input = memory.first_node if memory.is_input else None
        # Vectors go by memory, and single elements by their indices.
        if not strides.is_contiguous(layout) and draw.vec_size > 1:
            draw.strides = layout.strides
    tracing.get().draws.append(draw)
    return mask


def _dropped(input: Traced, p: Number) -> Traced:
    keep_probability = dtypes.rounded(1 - p, dtypes.math_dtype(input.dtype))
    mask = _draw_mask(input, keep_probability)

    def formula(x: Node) -> Node:
        # No selection: a dropped infinity or NaN gives NaN.
        factor: Node = graph.cast(mask, x.dtype) * (1 / keep_probability)
        return x * factor

    return laid_out_like(elementwise(Kind.FLOAT, formula, input), input)


def _factors_in_place(input: Traced, p: Number) -> Traced:
    """In place, PyTorch has no kernel for dropout, and draws other numbers."""
    noise = bernoulli_(full_like(input, 0), 1 - p)
    # Backward can then keep the comparison's bits.
    factors: Traced = noise.ne(0).to(input.dtype).div(1 - p)
    return factors


def dropout(input: Traced, p: Number = 0.5, training: bool = True, inplace: bool = False) -> Traced:
    tensors(input)
    numbers(p)
    require(0 <= p <= 1, "p is out of range")
    require(isinstance(training, bool), "training is no bool")
    if not training or p == 0 or not all(input.shape):
        return input
    require(
        input.dtype.is_floating_point and input.dtype not in dtypes.FLOAT8S,
        "the dtype is not supported",
    )
    if p < 1 and not inplace:
        return _dropped(input, p)
    factors = _factors_in_place(input, p) if p < 1 else input.new_zeros(())
    result: Traced = input.mul_(factors) if inplace else input.mul(factors)
    return result


def _torch_dropout(input: Traced, p: Number, train: bool, *, inplace: bool) -> Traced:
    return dropout(input, p, train, inplace)


define_function(F.dropout, "F.dropout", dropout)
define_function(torch.dropout, "torch.dropout", partial(_torch_dropout, inplace=False))
define_function(torch.dropout_, "torch.dropout_", partial(_torch_dropout, inplace=True))


def _round_stochastically(x: Traced, step: Traced, seed: Number) -> Traced:
    require(tracing.get().is_for_lists and x.ndim > step.ndim == 0, "only the lists kernel has it")
    return elementwise(
        Kind.FLOAT, partial(graph.primitive, Math.ROUND_STOCHASTICALLY), x, step, seed
    )


define_own_function(round_stochastically, "round_stochastically", _round_stochastically)
