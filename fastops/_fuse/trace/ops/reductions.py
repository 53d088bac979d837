"""Sums, extremes and statistics over dimensions."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import torch

from fastops._fuse.autodiff.derivatives import among_ties
from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node, primitive, where, with_gradient
from fastops._fuse.ir.prims import Constant, Math, Op, ReduceOp
from fastops._fuse.ir.symbols import Number, apply, holds, product, value_of, values_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.trace.ops import selection
from fastops._fuse.trace.ops.arithmetic import inverse
from fastops._fuse.trace.ops.elementwise import (
    autocast,
    converted,
    fast_math_for,
    finish,
    is_autocasting,
    numbers,
    rounded,
    tensors,
)
from fastops._fuse.trace.ops.registry import Definition, define_function, op, require
from fastops._fuse.trace.ops.shapes import read_dim
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Traced

Dims = Sequence[int]

EXACT_COUNT = 2**24  # A float32 counts up to here, which spares the kernel its 64-bit registers.
_ALL: Any = object()  # An omitted `dim`, which PyTorch does not always take for None.

power = partial(primitive, Math.POWER)


def with_numpy_names(definition: Definition) -> Definition:
    @wraps(definition)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        names = {"axis": "dim", "keepdims": "keepdim"}
        own = {names.get(name, name): value for name, value in kwargs.items()}
        require(len(own) == len(kwargs), "an argument is given twice")
        return definition(*args, **own)

    return renamed


def read_dims(x: Traced, given: Any) -> Dims:
    """None, or no dimensions, means all."""
    tensors(x)
    listed = given if isinstance(given, (tuple, list)) else [given]
    listed = () if given is None or given is _ALL else listed
    dims = [read_dim(dim, max(x.ndim, 1)) for dim in listed]
    tracing.get().uses_shapes |= bool(dims)
    require(len(set(dims)) == len(dims), "a dimension is repeated")
    # How to reduce depends on which dimension is fastest, so the trace holds only while this is.
    order = strides.likely_order(x.layout)
    if fastest := [dim for dim in order if value_of(x.layout.shape[dim]) > 1][:1]:
        holds(operator.eq, x.layout.strides[fastest[0]], 1)
    return sorted(dims) if dims and x.ndim else range(x.ndim)


def count_of(x: Node | Traced, dims: Dims) -> Number:
    return product([x.shape[dim] for dim in dims])


def float_terms(x: Traced, dtype: torch.dtype | None = None) -> Node:
    """`x` as `dtype`, in the type of its arithmetic."""
    dtype = dtype or x.dtype
    is_float = dtype.is_floating_point and dtype in dtypes.SUPPORTED
    require(is_float and dtype not in dtypes.FLOAT8S, "the dtype is not a float")
    return graph.widen(graph.cast(x.operand(), dtype))


def autocast_dtype(x: Traced, dtype: torch.dtype | None) -> torch.dtype:
    """For an op whose `dtype` CUDA's autocast sets to float32."""
    return dtype or (torch.float32 if is_autocasting() and x.dtype in dtypes.HALVES else x.dtype)


def total(x: Node, dims: Dims, scale: Number = 1) -> Node:
    """A sum. If `x` comes from a reduction of its rows, those are summed first, in that kernel."""
    last = len(x.shape) - 1
    if len(dims) > 1 and last in dims:
        for node in in_order([x], Node.value_args):
            reduces_rows = node.is_reduction and node.reduce.dims == (last,)
            if reduces_rows and values_of(node.args[0].shape) == values_of(x.shape):
                rows = graph.sum_over(x, [last])
                return graph.sum_over(rows, [dim for dim in dims if dim != last], scale)
    return graph.sum_over(x, dims, scale)


def average(x: Node, dims: Dims) -> Node:
    return graph.sum_over(x, dims, apply(inverse, count_of(x, dims)))


def reduced(node: Node, dtype: torch.dtype, x: Traced, dims: Dims, keepdim: bool) -> Traced:
    require(isinstance(keepdim, bool), "keepdim is not a bool")
    node = finish(node, dtype)
    if not keepdim:
        kept = [dim for dim in range(x.ndim) if dim not in dims]
        places = [kept.index(dim) if dim in kept else None for dim in range(x.ndim)]
        node = graph.rearrange(node, tuple(node.shape[dim] for dim in kept), places)
    return Traced.new(node, strides.dense(node.shape), x)


def _saving_both(result: Traced, x: Traced) -> Traced:
    return result.saving(x, result)


def _dims_unless_omitted(x: Traced, dim: Any, keepdim: Any) -> tuple[Dims, bool]:
    require(dim is not _ALL or keepdim is _ALL, "keepdim without dim")
    return read_dims(x, dim), False if keepdim is _ALL else keepdim


@op("sum", in_place=False)
@with_numpy_names
def add_up(
    input: Traced, dim: Any = _ALL, keepdim: Any = _ALL, *, dtype: torch.dtype | None = None
) -> Traced:
    dims, keepdim = _dims_unless_omitted(input, dim, keepdim)
    if (dtype or input.dtype).is_floating_point:
        dtype = autocast_dtype(input, dtype)
        return reduced(total(float_terms(input, dtype), dims), dtype, input, dims, keepdim)
    require(dtype in (None, *dtypes.SUPPORTED), f"{dtype} is not supported")
    terms = converted(input.operand(), dtype or input.dtype)
    tracing.get().uses_shapes = True
    is_count = terms.dtype is torch.bool and count_of(input, dims) <= EXACT_COUNT
    result = graph.sum_over(graph.cast(terms, torch.float32 if is_count else torch.int64), dims)
    return reduced(result, dtype or torch.int64, input, dims, keepdim)


@op("mean", in_place=False)
@with_numpy_names
def mean(
    input: Traced, dim: Any = _ALL, keepdim: Any = _ALL, *, dtype: torch.dtype | None = None
) -> Traced:
    dims, keepdim = _dims_unless_omitted(input, dim, keepdim)
    result = total(float_terms(input, dtype), dims, apply(inverse, count_of(input, dims)))
    return reduced(result, dtype or input.dtype, input, dims, keepdim)


def _extreme(which: ReduceOp, x: Node, dims: Dims, *, finds_nan: bool) -> Node:
    """In PyTorch, the gradient of `max()` and of a norm goes to the NaNs, and `amax`'s is NaN."""

    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        return [among_ties(which, x, dims, grad, finds_nan=True)]

    require(all(x.shape[dim] for dim in dims), "a dimension is empty")
    value = graph.extreme(which, x, dims)
    return with_gradient(value, rule, x) if finds_nan else value


class _Extremes(NamedTuple):
    values: Traced
    indices: object = object()  # Any use of this ends the trace.


def _define_extreme(name: str, which: ReduceOp, of_two: Callable[[Traced, Traced], Traced]) -> None:
    def reduce(input: Traced, dim: Any, keepdim: bool, *, finds_nan: bool) -> Traced:
        dims = read_dims(input, dim)
        require(input.dtype not in dtypes.FLOAT8S, "float8 has no arithmetic")
        terms = graph.cast(rounded(input.operand()), dtypes.register_type(input.dtype))
        result = _extreme(which, terms, dims, finds_nan=finds_nan)
        return _saving_both(reduced(result, input.dtype, input, dims, keepdim), input)

    @op(f"a{name}", in_place=False)
    @with_numpy_names
    def over_dims(input: Traced, dim: Any = (), keepdim: bool = False) -> Traced:
        return reduce(input, dim, keepdim, finds_nan=False)

    @op(name, in_place=False)
    @with_numpy_names
    def any_form(input: Traced, dim: Any = _ALL, keepdim: Any = _ALL, *, other: Any = None) -> Any:
        if keepdim is _ALL and (isinstance(dim, Traced) or (dim is _ALL and other is not None)):
            return of_two(input, dim if other is None else other)
        require(other is None, "there is both a dimension and another tensor")
        if dim is _ALL:
            require(keepdim is _ALL, "keepdim without dim")
            return reduce(input, None, False, finds_nan=True)
        # Its gradient goes to one index, where an amax's is shared among ties.
        require(not input.operand().requires_grad, f"it has a gradient: use a{name}")
        return _Extremes(over_dims(input, [dim], False if keepdim is _ALL else keepdim))


_define_extreme("max", ReduceOp.AMAX, selection.maximum)
_define_extreme("min", ReduceOp.AMIN, selection.minimum)


def _define_logical(name: str, decisive: bool) -> None:
    """One element whose truth is `decisive` gives the result that truth."""

    @op(name, in_place=False)
    @with_numpy_names
    def logical(input: Traced, dim: Any = None, keepdim: bool = False) -> Traced:
        require(dim not in ((), []) and input.dtype not in dtypes.FLOAT8S, "an unusual call")
        dims, truths = read_dims(input, dim), converted(input.operand(), torch.bool)
        found = truths if decisive else truths.equals(0)
        count = graph.sum_over(graph.cast(found, torch.float32), dims)
        dtype = torch.uint8 if input.dtype is torch.uint8 else torch.bool
        return reduced(count > 0 if decisive else count.equals(0), dtype, input, dims, keepdim)


_define_logical("any", decisive=True)
_define_logical("all", decisive=False)


def root(x: Node, degree: Number = 2) -> Node:
    """As in a norm, whose gradient is 0 where it is."""

    def rule(grad: Node, _: Node, x: Node) -> list[Node]:
        # With a 1 in the place of 0, a second derivative is finite too.
        safe = where(x.equals(0), 1, x)
        slope = primitive(Math.RSQRT, safe) if degree == 2 else power(safe, 1 / degree - 1)
        return [where(x.equals(0), 0, grad * slope * (1 / degree))]

    value = primitive(Math.SQRT, x) if degree == 2 else power(x, 1 / degree)
    return with_gradient(value, rule, x)


def centered(x: Node, dims: Dims) -> tuple[Node, Node]:
    """The deviations and the mean. Summing the former's squares loses nothing far from zero."""
    center = average(x, dims)
    return x - graph.broadcast(center, x.shape), center


def _moments(x: Node, dims: Dims, freedom: Number) -> tuple[Node, Node]:
    """The variance and the mean, by the corrected two-pass algorithm.

    The first mean is a little off, and the deviations' own mean says by how much. So equal terms
    have a variance of exactly 0, as they do in PyTorch.
    """
    deviations, center = centered(x, dims)
    error = average(deviations, dims)
    squares = graph.sum_over(deviations * deviations, dims, 1 / freedom)
    corrected = graph.fma(error * error, -count_of(x, dims) / freedom, squares)
    # What is left may be no more than the rounding of those two sums.
    corrected = where(corrected < squares * (128 * torch.finfo(x.dtype).eps), 0, corrected)
    # Neither correction has a gradient.
    variance = with_gradient(corrected, lambda grad, *_: [grad], squares)
    return variance, with_gradient(center + error, lambda grad, *_: [grad], center)


def _define_spread(name: str, finish_variance: Callable[[Node], Node]) -> None:
    @op(f"{name}_mean", in_place=False)
    @with_numpy_names
    def with_mean(
        input: Traced,
        dim: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Number | None = None,
    ) -> tuple[Traced, Traced]:
        if isinstance(dim, bool) and unbiased is None and not keepdim:
            dim, unbiased = None, dim
        require(unbiased is None or (isinstance(unbiased, bool) and correction is None), "unbiased")
        correction = int(unbiased is not False) if correction is None else correction
        numbers(correction)
        dims = read_dims(input, dim)
        freedom = count_of(input, dims) - correction
        require(freedom > 0 and product(input.layout.shape) > 0, "there are too few elements")
        variance, center = _moments(float_terms(input), dims, freedom)
        spread = finish_variance(variance)
        results = [reduced(x, input.dtype, input, dims, keepdim) for x in (spread, center)]
        results = [x.saving(input) for x in results]
        return results[0], results[1]

    op(name, in_place=False)(lambda *args, **kwargs: with_mean(*args, **kwargs)[0])


_define_spread("var", lambda variance: variance)
_define_spread("std", root)


def _norm(x: Node, order: Number, dims: Dims) -> Node:
    if order == 2:
        return root(graph.sum_over(x * x, dims))
    magnitudes = primitive(Math.ABS, x)
    if order == 1:
        return graph.sum_over(magnitudes, dims)
    if abs(order) == math.inf:
        graph.mark_rounded(x)
        return _extreme(
            ReduceOp.AMAX if order > 0 else ReduceOp.AMIN, magnitudes, dims, finds_nan=True
        )
    require(order > 1, "the order is less than 1")
    return root(graph.sum_over(power(magnitudes, order), dims), order)


def vector_norm(
    x: Traced,
    ord: Number = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Traced:
    numbers(ord)
    dims = read_dims(x, dim)
    dtype = autocast_dtype(x, dtype)
    require(x.dtype.is_floating_point and dtypes.holds_all(dtype, x.dtype), "the dtype narrows")
    return _saving_both(
        reduced(_norm(float_terms(x, dtype), ord, dims), dtype, x, dims, keepdim), x
    )


@op("norm", in_place=False)
def norm(
    input: Traced,
    p: Any = "fro",
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Traced:
    if isinstance(p, str):
        require(p == "fro" and (dim is None or len(read_dims(input, dim)) <= 2), "a matrix norm")
    return vector_norm(
        input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype
    )


def _linalg_norm(
    A: Traced, ord: Any = None, dim: Any = None, keepdim: bool = False, **options: Any
) -> Traced:
    count = len(read_dims(A, dim))
    is_frobenius = ord is None and (dim is None or count == 2)
    require(dim not in ((), []) and (count == 1 or is_frobenius), "a matrix norm")
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, **options)


define_function(torch.linalg.vector_norm, "torch.linalg.vector_norm", vector_norm)
define_function(torch.linalg.norm, "torch.linalg.norm", _linalg_norm)


def below(x: Node, peak: Node) -> Node:
    """`x - peak`. Merged with what made `x`, that would not be 0 at the peak itself."""
    with graph.fast_math(False):
        return x - graph.broadcast(peak, x.shape)


def exp_for_gradient(exponent: Node, x: Node) -> Node:
    """A factor of the gradient of `x`, which is approximated if that will have 16 bits."""
    while x.op is Op.FMA and all(isinstance(arg.op, Constant) for arg in x.args[1:]):
        x = x.args[0]
    is_widened = x.op is Op.CAST and x.args[0].dtype in dtypes.HALVES
    with graph.fast_math(is_widened or graph.is_fast_math()):
        return primitive(Math.EXP, exponent)


@op("logsumexp", in_place=False)
@with_numpy_names
def logsumexp(input: Traced, dim: Any, keepdim: bool = False) -> Traced:
    def rule(grad: Node, out: Node, x: Node) -> list[Node]:
        return [graph.broadcast(grad, x.shape) * exp_for_gradient(below(x, out), x)]

    require(dim is not None and dim not in ((), []), "there is no dimension")
    dims, input = read_dims(input, dim), autocast(input)
    dtype = input.dtype if input.dtype.is_floating_point else torch.get_default_dtype()
    x = float_terms(input, dtype)
    peak = graph.extreme(ReduceOp.AMAX, x, dims)
    with fast_math_for(dtype):
        powers = graph.sum_over(primitive(Math.EXP, below(x, peak)), dims)
        is_infinite = primitive(Math.ABS, peak).equals(math.inf)
        value = where(is_infinite, peak, primitive(Math.LOG, powers) + peak)
        result = with_gradient(value, rule, x)
    return _saving_both(reduced(result, dtype, input, dims, keepdim), input)


define_function(torch.special.logsumexp, "torch.special.logsumexp", logsumexp)
