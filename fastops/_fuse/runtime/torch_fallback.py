"""Runs a backward with PyTorch's ops, where ours cannot: under vmap or a mode, for example."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastops._fuse.ir import dtypes, prims
from fastops._fuse.ir.computation import Computation, Input
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Compare, Math, Op, Reduce, ReduceOp
from fastops._fuse.ir.symbols import Number


def _held_as(dtype: torch.dtype) -> torch.dtype:
    return dtypes.math_dtype(dtype) if dtype.is_floating_point else dtype


def _evaluate(
    node: Node, args: list[Tensor], like: Tensor, value_of: Callable[[Number], Any]
) -> Tensor:
    shape, x = [value_of(size) for size in node.shape], args[0] if args else like
    match node.op:
        case Math() | Compare():
            return node.op.in_torch(*args)
        case Op.FMA:
            return x * args[1] + args[2]
        case Op.ADD_GRADIENTS:
            return x + args[1]
        case Op.WHERE:
            return torch.where(x, args[1], args[2])
        case Op.INPUT | Op.DOWNCAST | prims.Custom():
            return x
        case Op.IOTA:
            return torch.arange(shape[0], dtype=node.dtype, device=x.device)
        case Op.DETACH:
            return x.detach()
        case Op.STRAIGHT_THROUGH:
            return x.detach() + (args[1] - args[1].detach())
        case Op.CAST:
            is_exact = dtypes.holds_all(node.dtype, node.args[0].dtype)
            return (x if is_exact else x.to(node.dtype)).to(_held_as(node.dtype))
        case prims.Constant(number):
            dtype = _held_as(node.dtype)
            return torch.full((), value_of(number), dtype=dtype, device=x.device).expand(shape)
        case prims.Clamp(low, high):
            return x.clamp(value_of(low), value_of(high))
        case prims.Rearrange(kept):
            order = sorted(range(len(kept)), key=lambda dim: kept[dim] or 0)
            sizes = [size if dim in kept else 1 for dim, size in enumerate(shape)]
            return x.permute(order).reshape(sizes).expand(shape)
        case prims.Slice(dim, start, step):
            start, step = value_of(start), value_of(step)
            return torch.ops.aten.slice(x, dim, start, start + shape[dim] * step, step)  # type: ignore[no-any-return]
        case prims.Reshape():
            return x.reshape(shape)
        case prims.Cat(dim):
            return torch.cat(args, dim)
        case Reduce(op, dims, scale):
            if op is ReduceOp.SUM:
                return x.sum(dims, keepdim=True).mul(value_of(scale))
            return (x.amax if op is ReduceOp.AMAX else x.amin)(dims, keepdim=True)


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
        ops = (x.op for x in computation.nodes([node]) if x.is_gradient)
        is_moved = any(isinstance(op, prims.View | prims.Cat | Reduce) for op in ops)
        return tensor if is_moved else tensor.sparse_mask(sparse[0].coalesce())

    return [result(x.node) if x else None for x in computation.results]
