"""Tensors that are made from positions, by the formulas of PyTorch's CUDA kernels."""

import math
from typing import Any

import torch

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, fma, where
from fastops._fuse.ir.symbols import Number, apply, is_float
from fastops._fuse.trace.ops.conversions import check_new_tensor
from fastops._fuse.trace.ops.elementwise import finish, numbers
from fastops._fuse.trace.ops.registry import op, require
from fastops._fuse.trace.ops.shapes import read_sizes
from fastops._fuse.trace.tensor import Traced


def _made(node: Node, dtype: torch.dtype, device: Any) -> Traced:
    check_new_tensor(dtype, device)
    require(all(0 <= size < 2**31 for size in node.shape), "a size is out of range")
    require(dtype not in dtypes.FLOAT8S, "float8 has no arithmetic")
    result = finish(node, dtype)
    graph.mark_rounded(result)
    return Traced.new(result, strides.dense(node.shape))


@op("arange", in_place=False)
def arange(
    start: Number = None,
    end: Number = None,
    step: Number = 1,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Traced:
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    numbers(start, end, step)
    has_floats = any(map(is_float, (start, end, step)))
    dtype = dtype or (torch.get_default_dtype() if has_floats else torch.int64)
    require(dtype.is_floating_point or not has_floats, "a range of floats for integers")
    require(dtype is not torch.bool, "the dtype is bool")
    require(all(abs(x) < 2**53 for x in (start, end, step)), "a number is out of range")
    require(end >= start if step > 0 else end <= start and step < 0, "the step has the wrong sign")
    count = apply(math.ceil, (end - start) / step) if has_floats else -((start - end) // step)
    positions = graph.cast(graph.iota((count,), 0), dtypes.math_dtype(dtype))
    return _made(fma(positions, step, start), dtype, device)


@op("linspace", in_place=False)
def linspace(
    start: Number,
    end: Number,
    steps: Number,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Traced:
    """Counts from the nearer end, so that both ends are exact."""
    numbers(start, end)
    dtype, shape = dtype or torch.get_default_dtype(), read_sizes([steps])
    # In any other, PyTorch rounds at every step.
    require(dtype in (torch.float32, torch.float64) and steps > 1, "an unusual dtype or count")
    start, end = (dtypes.rounded(x, dtype) for x in (start, end))
    step = dtypes.rounded(end - start, dtype) / (steps - 1)
    index = graph.iota(shape, 0)
    forwards = fma(graph.cast(index, dtype), step, start)
    backwards = fma(graph.cast(steps - 1 - index, dtype), -step, end)
    return _made(where(index < steps // 2, forwards, backwards), dtype, device)


@op("eye", in_place=False)
def eye(
    n: Number, m: Number = None, *, dtype: torch.dtype | None = None, device: Any = None
) -> Traced:
    shape, dtype = read_sizes([n, n if m is None else m]), dtype or torch.get_default_dtype()
    return _made(
        graph.cast(graph.iota(shape, 0).equals(graph.iota(shape, 1)), dtype), dtype, device
    )
