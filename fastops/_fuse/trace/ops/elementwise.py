"""What elementwise ops share: broadcasting, promotion, rounding and the result's strides."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any

import torch

from fastops import _extension
from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Math
from fastops._fuse.ir.symbols import Shape, is_float, is_number
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.trace.ops.registry import require
from fastops._fuse.trace.state import Unfusable, tracing
from fastops._fuse.trace.tensor import Traced

_NUMBER_LAYOUT = strides.Layout((), ())


class Kind(Enum):
    ARITHMETIC = auto()  # Computed in the math dtype.
    REAL = auto()  # The same, where integers give the default float dtype.
    FLOAT = auto()  # The same, where integers are an error.
    CHOICE = auto()  # Compares or picks values in their own dtype, to which numbers are rounded.


class Saves(Enum):
    """What an op saves for its backward in eager."""

    NOTHING = auto()
    OPERANDS = auto()
    RESULT = auto()


def tensors(*operands: object) -> None:
    require(all(isinstance(x, Traced) for x in operands), "an operand is not a tensor")


def numbers(*operands: object) -> None:
    require(all(map(is_number, operands)), "an argument is not a number")


def common_dtype(*operands: Any) -> torch.dtype:
    groups: list[list[torch.dtype]] = [[], [], []]
    for x in operands:
        if isinstance(x, Traced):
            groups[x.ndim == 0].append(x.dtype)
        else:
            numbers(x)
            groups[2].append(dtypes.dtype_of_number(x))
    return dtypes.promote(groups)


def common_shape(*operands: Any) -> Shape:
    shapes = [x.layout.shape for x in operands if isinstance(x, Traced)]
    require(shapes, "no operand is a tensor")
    longest: Shape = max(shapes, key=len)
    shape = list(longest)
    for other in shapes:
        for dim in range(-len(other), 0):
            if shape[dim] != other[dim] and other[dim] != 1:
                require(shape[dim] == 1, "the shapes do not broadcast")
                shape[dim] = other[dim]
    return tuple(shape)


def is_autocasting() -> bool:
    device = tracing.get().device
    return device is not None and device.type == "cuda" and torch.is_autocast_enabled("cuda")


def fast_math_for(dtype: torch.dtype) -> AbstractContextManager[None]:
    """For the formula of an op on `dtype`."""
    return graph.fast_math(dtype in dtypes.HALVES and not tracing.get().op_is_exact)


def autocast(x: Any) -> Any:
    """For an op that CUDA's autocast runs in float32."""
    if is_autocasting() and isinstance(x, Traced) and x.dtype in dtypes.HALVES:
        return Traced.new(graph.widen(x.operand()), strides.like(x.layout), x)
    return x


def _has_new_erf(cuda: str) -> bool:
    return tuple(map(int, cuda.split("."))) >= (13, 2)


def _check_math_library(result: Node, operands: Sequence[Node]) -> None:
    """CUDA 13.2 changed the last bits of two functions, so torch's may not be the kernels'."""
    ours, theirs = _extension.record.get("cuda"), torch.version.cuda
    if ours and theirs and _has_new_erf(ours) != _has_new_erf(theirs):
        for node in in_order([result], lambda x: () if x in operands else x.value_args()):
            if node.op in (Math.ERF, Math.EXPM1) and node not in operands:
                name = "erf" if node.op is Math.ERF else "expm1"
                raise Unfusable(f"an exact {name}, with CUDA {ours} beside torch's {theirs},")


def finish(result: Node, dtype: torch.dtype) -> Node:
    """Ends an op, as PyTorch would by storing `result` as `dtype`."""
    node = graph.downcast(result, dtype)
    node.rounds |= tracing.get().op_is_exact
    return node


def rounded(x: Node) -> Node:
    """For an op that picks among values, or has a kink: a 16-bit `x` is as eager would store it."""
    graph.mark_rounded(x)
    return x


def tested(x: Node) -> Node:
    """For an op whose result jumps, where one last bit may decide. `x` then has eager's bits."""
    state = tracing.get()
    if x.follows_downcast and not state.is_exact:
        state.last_test = state.op_count
    return x


def converted(x: Node, dtype: torch.dtype) -> Node:
    return graph.cast(x if dtype.is_floating_point else tested(x), dtype)


def as_stored(x: Any, dtype: torch.dtype) -> Any:
    """For an op whose kernel takes a number in the tensors' dtype, and not in its math dtype."""
    return x if isinstance(x, Traced) else dtypes.rounded(x, dtype)


def spread(x: Any, dtype: torch.dtype, shape: Shape, kind: Kind = Kind.CHOICE) -> Node:
    """A tensor or a number as an operand of an op on `dtype`."""
    own = dtype if kind is Kind.CHOICE else dtypes.math_dtype(dtype)
    if isinstance(x, Traced):
        operand = rounded(x.operand()) if kind is Kind.CHOICE else x.operand()
        return graph.broadcast(graph.cast(converted(operand, dtype), own), shape)
    require(is_float(x) or -(2**63) <= x < 2**63, "a number is out of range")
    return graph.constant(dtypes.rounded(x, own) if kind is Kind.CHOICE else x, own, shape)


def result_of(node: Node, operands: Sequence[Any]) -> Traced:
    layouts = [x.layout if isinstance(x, Traced) else _NUMBER_LAYOUT for x in operands]
    given = [x for x in operands if isinstance(x, Traced)]
    return Traced.new(node, strides.elementwise(node.shape, layouts), *given)


def elementwise(
    kind: Kind, formula: Callable[..., Node], *operands: Any, saves: Saves = Saves.NOTHING
) -> Traced:
    """Applies `formula` to tensors, and to numbers that PyTorch takes for 0-dim tensors."""
    dtype, shape = common_dtype(*operands), common_shape(*operands)
    require(dtype not in dtypes.FLOAT8S, "float8 has no arithmetic")
    if not dtype.is_floating_point:
        require(kind is not Kind.FLOAT, "the dtype is not a float")
        dtype = torch.get_default_dtype() if kind is Kind.REAL else dtype
    nodes = [spread(x, dtype, shape, kind) for x in operands]
    with fast_math_for(dtype):
        node = formula(*nodes)
    if tracing.get().op_is_exact:
        _check_math_library(node, nodes)
    result = result_of(node if kind is Kind.CHOICE else finish(node, dtype), operands)
    if saves is Saves.NOTHING:
        return result
    return result.saving(result) if saves is Saves.RESULT else result.saving(*operands)


def predicate(formula: Callable[..., Node], *operands: Any) -> Traced:
    """A comparison, or another op whose result jumps."""
    return elementwise(Kind.CHOICE, lambda *nodes: formula(*map(tested, nodes)), *operands)


def saving_factors(result: Traced, a: object, b: object) -> Traced:
    """A product saves each factor for the other's gradient."""
    for own, other in ((a, b), (b, a)):
        if isinstance(other, Traced) and other.operand().requires_grad:
            result.saving(own)
    return result


def laid_out_like(result: Traced, x: Traced) -> Traced:
    """For an op that starts from `empty_like(x)`."""
    result.memory.strides = strides.like(x.layout)
    return Traced(result.memory)
