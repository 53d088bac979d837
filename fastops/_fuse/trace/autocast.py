"""Lets a chain make the casts that autocast would make in the calls that follow it.

Rewritten code calls `for_linears`, `for_child` and `for_attention`, and passes what they return in
the place of its tensors. They change nothing unless they are traced.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn import Conv1d, Conv2d, Conv3d, Linear, Module, Parameter

from fastops._fuse.ir import graph
from fastops._fuse.ir.symbols import product
from fastops._fuse.trace.proxy import Proxy, ask
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Memory, Traced
from fastops._instance_methods import Override

# It has the statements from the first Linear's call to the last's. Its last argument is a function
# that stands for calling a Linear.
Preview = Callable[..., None]
HasHooks = Callable[[Proxy], bool]

# With fewer elements, adding gradients takes the GPU less time than an alias takes the host.
MIN_ALIASED = 2**20

_CONVOLUTIONS = {Conv1d: "conv1d", Conv2d: "conv2d", Conv3d: "conv3d"}
_PLAIN_TYPES = {Parameter, torch.Tensor, type(None)}
LINEARS = (Linear, *_CONVOLUTIONS)


def has_linears_forward(linear: Linear) -> bool:
    is_torchs = getattr(Linear.forward, "__globals__", None) is vars(torch.nn.modules.linear)
    return is_torchs and F.linear is torch._C._nn.linear and "forward" not in vars(linear)


def _plain_linears_width(module: Any) -> int | None:
    """Its number of outputs. None if it might do more than `F.linear` does, hooks apart."""
    if type(module) is not Linear or not has_linears_forward(module):
        return None
    weight, bias = module.weight, module.bias
    is_plain = {type(weight), type(bias)} <= _PLAIN_TYPES
    return weight.shape[0] if is_plain and weight is not None and weight.dim() == 2 else None


def _is_plain_convolution(module: Any) -> bool:
    if (name := _CONVOLUTIONS.get(type(module))) is None:
        return False
    methods = module.forward, module._conv_forward
    space = vars(torch.nn.modules.conv)
    return (
        all(getattr(x, "__globals__", None) is space and x.__self__ is module for x in methods)
        and getattr(F, name) is getattr(torch._C._VariableFunctions, name)
        and module.padding_mode == "zeros"
        and {type(module.weight), type(module.bias)} <= _PLAIN_TYPES
    )


def forward_of(module: Any) -> object:
    """The function that calling it runs, hooks apart. None if that is not its class's `forward`."""
    kind = type(module)
    if not issubclass(kind, Module) or kind.__call__ is not Module.__call__:
        return None
    own = vars(module).get("forward")
    is_inherited = own is None or (type(own) is Override and own.__self__ is module)
    return kind.forward if is_inherited else None


def _code_of(module: Any) -> object:
    return getattr(forward_of(module), "__code__", None)


def _is_attention(function: object) -> bool:
    return function is torch._C._nn.scaled_dot_product_attention


def _autocast_dtype() -> torch.dtype | None:
    device = tracing.get().device
    is_on = device and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if device and is_on else None


def _would_be_cast(x: Any) -> bool:
    return type(x) is Traced and x.dtype is torch.float32 and _autocast_dtype() is not None


def _is_worth_aliasing(x: Any) -> bool:
    if type(x) is not Traced or x.views or x.memory.is_written or not x.operand().requires_grad:
        return False
    # Under autocast it may stand for a float32 tensor, whose gradients eager adds in float32.
    return _autocast_dtype() is not None or bool(product(x.shape) >= MIN_ALIASED)


def _alias(x: Traced) -> Traced:
    """It shares memory but not a gradient, which autograd would add by a kernel, in 16 bits."""
    return Traced(Memory(graph.distinct(x.operand()), x.memory.strides, alias_of=x.memory))


class _PreviewEnds(Exception):
    pass


def _count_plain(has_hooks: HasHooks, x: Traced, count: int, preview: Preview, *args: Any) -> int:
    """How many of the Linears, from the first on, may get another tensor with the value of `x`.

    A later one may only if nothing can change `x` before its turn. A version counter would miss a
    write through `.data`. So this traces all that runs in between, for the sake of its guards.
    """
    plain_count = 0
    dtype = (x.dtype is not torch.float64 and _autocast_dtype()) or x.dtype

    def call(child: Any) -> Any:
        nonlocal plain_count
        if type(child) is not Proxy:
            raise _PreviewEnds
        width = ask(child, _plain_linears_width)
        is_plain = (width is not None or ask(child, _is_plain_convolution)) and not has_hooks(child)
        plain_count += is_plain
        # This does not work out the shape of a convolution's result.
        if not is_plain or width is None or plain_count == count:
            raise _PreviewEnds
        return x.new_empty((*x.shape[:-1], width), dtype=dtype)

    with tracing.get().previewing(), suppress(_PreviewEnds):
        preview(*args, call)
    return plain_count


def for_linears(x: Any, count: int, preview: Preview, *args: Any) -> Any:
    """For `count` Linears that take `x`. `preview` takes `args`."""
    return (x,) * count


def _for_linears(has_hooks: HasHooks, x: Any, count: int, preview: Preview, *args: Any) -> Any:
    given = []
    if _would_be_cast(x):
        plain_count = _count_plain(has_hooks, x, count, preview, *args)
        given = [x.to(_autocast_dtype()) for _ in range(plain_count)]
        # Each has an edge to `x`, so that the gradients are added in float32.
        for cast in given:
            cast.memory.set(graph.distinct(cast.memory.node))
        for cast in given[1:]:
            cast.memory.alias_of = given[0].memory
    elif count > 1 and _is_worth_aliasing(x):
        plain_count = _count_plain(has_hooks, x, count, preview, *args)
        given = [x, *(_alias(x) for _ in range(1, plain_count))]
    return (*given, *[x] * (count - len(given)))


def for_child(x: Any, child: Any, count: int, code: object, preview: Preview) -> Any:
    """For a child whose `code` gives `x` only to `count` Linears. `preview` takes it and `x`."""
    return (x,)


def _for_child(
    has_hooks: HasHooks, x: Any, child: Any, count: int, code: object, preview: Preview
) -> Any:
    may_cast = (
        _would_be_cast(x)
        and type(child) is Proxy
        and ask(child, _code_of) is code
        and not has_hooks(child)
        and _count_plain(has_hooks, x, count, preview, child, x) == count
    )
    return (x.to(_autocast_dtype()) if may_cast else x,)


def for_attention(function: object, *tensors: Any) -> Any:
    """For the query, key and value of `function`."""
    return tensors


def _for_attention(_: HasHooks, function: Any, *tensors: Any) -> Any:
    if not any(map(_would_be_cast, tensors)) or not ask(function, _is_attention):
        return tensors
    return tuple(x.to(_autocast_dtype()) if _would_be_cast(x) else x for x in tensors)


DEFINITIONS: dict[int, Callable[..., Any]] = {
    id(for_linears): _for_linears,
    id(for_child): _for_child,
    id(for_attention): _for_attention,
}
