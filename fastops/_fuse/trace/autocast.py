"""Lets a chain make the cast that autocast would make in the Linears that follow it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn import Linear, Parameter

from fastops._fuse.ir import graph
from fastops._fuse.trace.state import tracing
from fastops._fuse.trace.tensor import Traced


def has_linears_forward(linear: Linear) -> bool:
    is_torchs = getattr(Linear.forward, "__globals__", None) is vars(torch.nn.modules.linear)
    return is_torchs and F.linear is torch._C._nn.linear and "forward" not in vars(linear)


def plain_linears_width(module: Any) -> int | None:
    """Its number of outputs. None if it might do more than `F.linear` does, hooks apart."""
    if type(module) is not Linear or not has_linears_forward(module):
        return None
    weight, bias = module.weight, module.bias
    is_plain = {type(weight), type(bias)} <= {Parameter, torch.Tensor, type(None)}
    return weight.shape[0] if is_plain and weight is not None and weight.dim() == 2 else None


def inputs_for_linears(x: Any, count: int, preview: Callable[..., None], *args: Any) -> Any:
    """What to give `count` children in the place of `x`. Only a trace casts it.

    `preview` has the statements from the first child's call to the last's. It takes `args`, and a
    function that stands for calling a child.
    """
    return (x,) * count


class _PreviewEnds(Exception):
    pass


def trace_inputs_for_linears(
    width_of: Callable[[Any], Any], x: Any, count: int, preview: Callable[..., None], *args: Any
) -> Any:
    """One cast can serve a later child only if nothing can change `x` before its turn.

    A version counter would miss a write through `.data`. So this traces all that runs in between,
    for the sake of its guards alone.
    """
    state, plain_count = tracing.get(), 0
    if type(x) is not Traced or x.dtype is not torch.float32:
        return (x,) * count
    assert state.device
    if not torch.is_autocast_enabled(state.device.type):
        return (x,) * count
    dtype = torch.get_autocast_dtype(state.device.type)

    def call(child: Any) -> Any:
        nonlocal plain_count
        width = width_of(child)
        plain_count += width is not None
        if width is None or plain_count == count:
            raise _PreviewEnds
        return x.new_empty((*x.shape[:-1], width), dtype=dtype)

    with state.previewing(), suppress(_PreviewEnds):
        preview(*args, call)
    casts = [x.to(dtype) for _ in range(plain_count)]
    # They share memory but not a gradient, since autograd would add one tensor's in 16 bits.
    for cast in casts:
        cast.memory.set(graph.distinct(cast.memory.node))
    for cast in casts[1:]:
        cast.memory.alias_of = casts[0].memory
    return (*casts, *[x] * (count - plain_count))
