"""The order in memory of what a node is computed from, which decides how it is best reduced."""

from collections.abc import Iterable
from itertools import takewhile

from fastops._fuse.ir.computation import Computation
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Rearrange, Reshape
from fastops._fuse.ir.strides import Order
from fastops._fuse.ir.symbols import value_of


def _long_dims(node: Node, order: Iterable[int]) -> list[int]:
    return [dim for dim in order if value_of(node.shape[dim]) != 1]


class MemoryOrders:
    """Only a guess is needed, so this notes no guards."""

    def __init__(self, computation: Computation, nodes: Iterable[Node]) -> None:
        # Without the dimensions along which a node repeats, and those with a size of 1.
        self._orders: dict[Node, Order] = {
            x.node: _long_dims(x.node, x.order) for x in computation.inputs
        }
        for node in nodes:
            if node not in self._orders:
                self._orders[node] = _long_dims(node, self._from_args(node))

    def _from_args(self, node: Node) -> Order:
        orders = [self._orders[arg] for arg in node.value_args()]
        if isinstance(node.op, Rearrange):
            return [new for dim in orders[0] if (new := node.op.dims[dim]) is not None]
        if isinstance(node.op, Reshape):
            return range(len(node.shape) - 1, -1, -1)
        return max(orders, key=len, default=())

    def fast_reduced_dims(self, reduction: Node) -> list[int]:
        """The reduced dimensions that are faster in memory than every other one."""
        (source,), dims = reduction.args, reduction.reduce.dims
        order, plain = self._orders[source], _long_dims(source, range(len(source.shape))[::-1])
        return list(takewhile(dims.__contains__, order if len(order) == len(plain) else plain))

    def has_rows(self, reduction: Node) -> bool:
        """Whether the terms of each result lie together in memory."""
        dims = _long_dims(reduction.args[0], reduction.reduce.dims)
        return len(self.fast_reduced_dims(reduction)) == len(dims)
