"""Casts, copies, new tensors, and questions about a tensor that its values do not answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.symbols import Number, Shape, product
from fastops._fuse.trace.ops.elementwise import common_shape, converted, numbers, spread, tensors
from fastops._fuse.trace.ops.registry import define_function, define_method, op, require
from fastops._fuse.trace.ops.selection import check_fits
from fastops._fuse.trace.ops.shapes import read_sizes
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Traced
from fastops._fuse.trace.views import Detach, Replay

_PRESERVE = torch.preserve_format


def _check_target(dtype: torch.dtype, device: Any) -> None:
    require(dtype in dtypes.SUPPORTED, f"{dtype} is not supported")
    own = tracing.get().device
    if device is not None and own is not None:
        given = torch.device(device)
        # "cuda" means the current GPU, which is certain only if there is one.
        is_only = given.index is None and torch.cuda.device_count() <= 1
        require(given == own or (given.type == own.type and is_only), "another device")


def check_new_tensor(dtype: torch.dtype, device: Any) -> None:
    require(device is not None and tracing.get().device, "it is not on the tensors' device")
    _check_target(dtype, device)


def _copy(x: Traced, dtype: torch.dtype, memory_format: torch.memory_format | None) -> Traced:
    return Traced.new(
        converted(x.operand(), dtype), strides.like(x.layout, memory_format or _PRESERVE), x
    )


@op("to", in_place=False)
def to(
    input: Traced,
    *targets: Any,
    dtype: torch.dtype | None = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> Traced:
    for target in targets:
        if isinstance(target, (Traced, torch.dtype)):
            dtype = target if isinstance(target, torch.dtype) else target.dtype
        else:
            require(isinstance(target, (str, torch.device)), "an unusual argument")
            device = target
    dtype = dtype or input.dtype
    _check_target(dtype, device)
    keeps_format = memory_format in (None, _PRESERVE) or memory_format is strides.suggested_format(
        input.layout
    )
    if dtype is input.dtype and keeps_format and not copy:
        graph.mark_rounded(input.current())
        return input
    return _copy(input, dtype, memory_format)


def _cast_to(
    dtype: torch.dtype, input: Traced, *, memory_format: torch.memory_format = _PRESERVE
) -> Traced:
    return to(input, dtype, memory_format=memory_format)


for _name in ("double", "float", "half", "bfloat16", "long", "int", "short", "bool"):
    define_method(_name, partial(_cast_to, getattr(torch, _name)))
define_method("char", partial(_cast_to, torch.int8))
define_method("byte", partial(_cast_to, torch.uint8))
define_method("type_as", lambda input, other: to(input, other.dtype))
define_method("type", lambda input, dtype: _cast_to(dtype, input))


@op("clone", in_place=False)
def clone(input: Traced, *, memory_format: torch.memory_format | None = None) -> Traced:
    return _copy(input, input.dtype, memory_format)


@op("contiguous", in_place=False)
def contiguous(
    input: Traced, memory_format: torch.memory_format = torch.contiguous_format
) -> Traced:
    if strides.is_contiguous(input.layout, memory_format):
        return input
    return clone(input, memory_format=memory_format)


@op("detach", in_place=False)
def detach(input: Traced) -> Traced:
    return input.seen_as((Detach(),), input.layout, Replay(torch.Tensor.detach))


def _data(input: Traced) -> Traced:
    return input.seen_as((Detach(shares_version=False),), input.layout, Replay(getattr, ("data",)))


@op("copy_", in_place=False)
def copy_(input: Traced, other: Any, non_blocking: bool = False) -> Traced:
    require(common_shape(input, other) == input.layout.shape, "the source does not broadcast")
    check_fits(other, input.dtype)
    value = spread(other, input.dtype, input.layout.shape)
    old = input.operand()
    if old.requires_grad:
        # What is overwritten gets a gradient of zeros.
        value = graph.with_gradient(value, lambda grad, *_: [grad, None], value, old)
    tracing.get().eager_bytes += 2 * input.bytes_touched()
    return input.write(value)


@op("fill_", in_place=False)
def fill_(input: Traced, value: Any) -> Traced:
    require(not isinstance(value, Traced) or value.ndim == 0, "the value has dimensions")
    return copy_(input, value)


define_method("zero_", lambda input: fill_(input, 0))


def _filled(value: Number, dtype: torch.dtype, device: Any, shape: Shape, layout: Shape) -> Traced:
    numbers(value)
    _check_target(dtype, device)
    check_fits(value, dtype)
    require(all(size >= 0 for size in shape), "a size is negative")
    return Traced.new(spread(value, dtype, shape), layout)


@op("full_like", in_place=False)
def full_like(
    input: Traced,
    fill_value: Number,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    memory_format: torch.memory_format | None = None,
) -> Traced:
    layout = strides.like(input.layout, memory_format or _PRESERVE)
    return _filled(fill_value, dtype or input.dtype, device, input.layout.shape, layout)


@op("new_full", in_place=False)
def new_full(
    input: Traced,
    size: Any,
    fill_value: Number,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Traced:
    shape = read_sizes([size])
    return _filled(fill_value, dtype or input.dtype, device, shape, strides.dense(shape))


@op("full", in_place=False)
def full(
    size: Any, fill_value: Number, *, dtype: torch.dtype | None = None, device: Any = None
) -> Traced:
    shape, dtype = read_sizes([size]), dtype or dtypes.dtype_of_number(fill_value)
    check_new_tensor(dtype, device)
    return _filled(fill_value, dtype, device, shape, strides.dense(shape))


def _define_filling(name: str, value: float) -> None:
    def like(input: Traced, **options: Any) -> Traced:
        return full_like(input, value, **options)

    def new(input: Traced, *sizes: Any, **options: Any) -> Traced:
        return new_full(input, read_sizes(sizes), value, **options)

    def plain(*sizes: Any, **options: Any) -> Traced:
        return full(read_sizes(sizes), value, **options)

    op(f"{name}_like", in_place=False)(like)
    op(f"new_{name}", in_place=False)(new)
    op(name, in_place=False)(plain)


_define_filling("zeros", 0.0)
_define_filling("ones", 1.0)
_define_filling("empty", 0.0)
define_function(torch.tensor, "torch.tensor", lambda data, **options: full((), data, **options))
define_method("new_tensor", lambda input, data, **options: new_full(input, (), data, **options))


def _question(name: str, answer: Callable[..., Any]) -> None:
    def ask(input: Traced, *args: Any, **kwargs: Any) -> Any:
        tensors(input)
        return answer(input, *args, **kwargs)

    op(name, in_place=False)(ask)


_question("size", lambda x, dim=None: x.shape if dim is None else x.shape[dim])
_question("stride", lambda x, dim=None: x.layout.strides if dim is None else x.layout.strides[dim])
_question("dim", lambda x: x.ndim)
_question("ndimension", lambda x: x.ndim)
_question("numel", lambda x: product(x.layout.shape))
_question("element_size", lambda x: x.dtype.itemsize)
_question("is_floating_point", lambda x: x.dtype.is_floating_point)
_question("is_complex", lambda x: False)
_question("is_contiguous", lambda x, **format: strides.is_contiguous(x.layout, **format))
Traced.properties.update(
    data=_data,
    itemsize=lambda x: x.dtype.itemsize,
    layout=lambda x: torch.strided,
    device=lambda x: tracing.get().device,
    is_cuda=lambda x: x.device.type == "cuda",
    is_cpu=lambda x: x.device.type == "cpu",
    requires_grad=lambda x: x.current().requires_grad,
)


def _assert(condition: object, message: object) -> None:
    require(condition is True, "it fails, or is about a tensor")


define_function(torch._assert, "torch._assert", _assert)
