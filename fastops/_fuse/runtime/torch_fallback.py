"""Runs a backward with PyTorch's ops, where ours cannot: under vmap or a mode, for example."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastops._fuse.ir import dtypes
from fastops._fuse.ir.computation import Computation, Input
from fastops._fuse.ir.graph import REDUCTIONS, VIEWS, Node
from fastops._fuse.ir.symbols import Number

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "accumulate": torch.add,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "equal": torch.eq,
    "power": torch.pow,
    "fma": lambda a, b, c: a * b + c,
    "narrow": lambda x: x,
    "detach": torch.detach,
    "custom": lambda value, *_: value,
    "graft": lambda value, old: value.detach() + (old - old.detach()),
}
_MOVE_ELEMENTS = (*VIEWS, *REDUCTIONS, "cat")


def _held_as(dtype: torch.dtype) -> torch.dtype:
    return dtypes.math_dtype(dtype) if dtype.is_floating_point else dtype


def _evaluate(
    node: Node, args: list[Tensor], like: Tensor, value_of: Callable[[Number], Any]
) -> Tensor:
    shape, detail = [value_of(size) for size in node.shape], [value_of(x) for x in node.detail]
    match node.op:
        case "constant":
            return torch.full((), detail[0], dtype=_held_as(node.dtype), device=like.device).expand(
                shape
            )
        case "cast":
            is_exact = dtypes.holds_all(node.dtype, node.args[0].dtype)
            return (args[0] if is_exact else args[0].to(node.dtype)).to(_held_as(node.dtype))
        case "clamp" | "clamp_keeping_zeros":
            return args[0].clamp(*detail)
        case "rearrange":
            order = sorted(range(len(detail)), key=lambda dim: detail[dim] or 0)
            sizes = [size if dim in detail else 1 for dim, size in enumerate(shape)]
            return args[0].permute(order).reshape(sizes).expand(shape)
        case "slice":
            dim, start, step = detail
            return torch.ops.aten.slice(args[0], dim, start, start + shape[dim] * step, step)  # type: ignore[no-any-return]
        case "reshape":
            return args[0].reshape(shape)
        case "cat":
            return torch.cat(args, *detail)
        case "sum":
            return args[0].sum(detail[1:], keepdim=True) * detail[0]  # type: ignore[no-any-return]
        case "amax" | "amin":
            return getattr(torch, node.op)(args[0], detail[1:], keepdim=True)  # type: ignore[no-any-return]
    return (_FUNCTIONS.get(node.op) or getattr(torch, node.op))(*args)


def _unpacked(x: Input, tensor: Tensor, value_of: Callable[[Number], Any]) -> Tensor:
    if x.bit_strides is None:
        return tensor.to(_held_as(x.node.dtype))
    bits = tensor[:, None] >> torch.arange(8, dtype=torch.uint8, device=tensor.device) & 1
    sizes, steps = ([value_of(n) for n in numbers] for numbers in (x.node.shape, x.bit_strides))
    return bits.bool().as_strided(sizes, steps)


def run(
    computation: Computation, inputs: Sequence[Tensor], value_of: Callable[[Number], Any]
) -> list[Tensor | None]:
    sparse = [x for x in inputs if x.is_sparse]
    inputs = [x.to_dense() if x.layout is not torch.strided else x for x in inputs]
    pairs = zip(computation.inputs, inputs, strict=True)
    tensors = {x.node: _unpacked(x, tensor, value_of) for x, tensor in pairs}
    for node in computation.computed():
        tensor = _evaluate(node, [tensors[arg] for arg in node.args], inputs[0], value_of)
        tensors[node] = tensor.to(node.dtype).to(tensor.dtype) if node.rounds else tensor

    keeps_sparsity = len(sparse) == sum(x.node.is_gradient for x in computation.inputs) == 1

    def result(node: Node) -> Tensor:
        """As in eager, a sparse gradient stays sparse through elementwise ops."""
        tensor = tensors[node].to(node.dtype)
        if not (keeps_sparsity and node.is_gradient):
            return tensor
        is_moved = any(x.is_gradient and x.op in _MOVE_ELEMENTS for x in computation.nodes([node]))
        return tensor if is_moved else tensor.sparse_mask(sparse[0].coalesce())

    return [result(x.node) if x else None for x in computation.results]
