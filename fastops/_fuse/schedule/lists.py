"""The kernels for many calls of one computation, which csrc/kernels/fuse/kernels/lists.cuh runs.

Each node has either the shape of the call's tensors, or one element. A call is then one channel.
Nothing large is stored between kernels: each computes what it needs from the inputs and the sums.
"""

from fastops._fuse.codegen.channels import by_channel
from fastops._fuse.codegen.code import TooLarge
from fastops._fuse.codegen.kernel_ir import Value, Values
from fastops._fuse.ir.access import Access, Buffer, Position
from fastops._fuse.ir.computation import Computation, Input, Output
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.prims import Cat, Op, Rearrange, ReduceOp, View
from fastops._fuse.ir.symbols import product
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule.channels import fits_in_a_block
from fastops._fuse.schedule.regions import Kernel

_THREADS = 128  # Of a block.


class NotForLists(Exception):
    """Says why each call must run by itself."""


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotForLists(otherwise)


class ListPartition:
    def __init__(self, computation: Computation) -> None:
        """Raises NotForLists."""
        inputs, outputs = computation.inputs, computation.outputs
        _require(not computation.tracked_outputs(), "a result needs a gradient")
        _require(not computation.draws, "it draws random numbers")
        self._device = computation.device
        self._shape = max((x.node.shape for x in inputs), key=len)
        self._stored = {x.node: Buffer(x.node.dtype, x.node.shape, None) for x in inputs}
        self.buffers: dict[Input | Output, Buffer] = {x: self._stored[x.node] for x in inputs}
        order = next(x.order for x in inputs if len(x.node.shape) == len(self._shape))
        for y in outputs:
            is_plain = not y.node.shape or (self._is_full(y.node) and (y.into or y.order == order))
            _require(is_plain and not y.is_assertion, "a result has another shape or layout")
            own = Buffer(y.node.dtype, y.node.shape, y.strides)
            self.buffers[y] = self.buffers[y.into] if y.into else own

        self._accesses: dict[Buffer, Access] = {}
        try:
            self.launches = [*self._sums(outputs), *self._results(outputs)]
        except TooLarge:
            raise NotForLists("the lists kernel lacks the room or the 64-bit steps") from None

    def _is_full(self, node: Node) -> bool:
        return bool(node.shape) and node.shape == self._shape

    def _check(self, node: Node) -> None:
        is_scalar = not self._is_full(node)
        _require(not is_scalar or product(node.shape) == 1, "a tensor has another shape")
        takes_full = any(map(self._is_full, node.value_args()))
        moves = isinstance(node.op, Cat) or (isinstance(node.op, View) and takes_full)
        _require(not moves and node.op is not Op.IOTA, "it is not elementwise")
        if node.is_reduction and takes_full:
            is_whole_sum = is_scalar and node.reduce.op is ReduceOp.SUM
            _require(is_whole_sum, "a reduction is no sum over a whole tensor")

    def _sums(self, outputs: list[Output]) -> list[Kernel]:
        """A kernel for all the sums that need no other, and so on."""
        depths: dict[Node, int] = {}
        stages: dict[int, list[Node]] = {}
        for node in in_order([y.node for y in outputs], Node.value_args):
            self._check(node)
            depths[node] = max(map(depths.__getitem__, node.value_args()), default=0)
            if node.is_reduction and self._is_full(node.args[0]):
                stages.setdefault(depths[node], []).append(node)
                depths[node] += 1
        # A sum that is a result goes straight there.
        new = [y for y in outputs if not y.into and not y.node.shape]
        direct = {y.node.args[0]: self.buffers[y] for y in new if isinstance(y.node.op, Rearrange)}
        kernels = []
        for _, sums in sorted(stages.items()):
            buffers = {x: direct.get(x) or Buffer(x.dtype, (), ()) for x in sums}
            kernels.append(self._kernel(list(buffers.items())))
            self._stored |= buffers
        return kernels

    def _results(self, outputs: list[Output]) -> list[Kernel]:
        """Scalars come last, since every block of a call may read one that is overwritten."""
        sums = {buffer for node, buffer in self._stored.items() if node.is_reduction}
        targets = [(y.node, self.buffers[y]) for y in outputs if self.buffers[y] not in sums]
        groups = ([x for x in targets if bool(x[0].shape) == is_full] for is_full in (True, False))
        return [self._kernel(group) for group in groups if group]

    def _access(self, buffer: Buffer, reduction: Node | None = None) -> Access:
        _require(not buffer.shape or buffer.dtype.itemsize < 8, "a tensor has 64-bit elements")
        index = (Position(0, ((0, 1),) if buffer.shape else ()),)
        access = Access(buffer, index, not buffer.shape, reduction)
        return access if reduction else self._accesses.setdefault(buffer, access)

    def _kernel(self, targets: list[tuple[Node, Buffer]]) -> Kernel:
        def is_new_sum(node: Node) -> bool:
            return node.is_reduction and node not in self._stored

        def args(node: Node) -> tuple[Node, ...]:
            return () if node in self._stored else node.value_args()

        maker, values = Values(), dict[Node, Value]()
        for node in in_order([x.args[0] if is_new_sum(x) else x for x, _ in targets], args):
            if buffer := self._stored.get(node):
                values[node] = maker.load(
                    Value(Opcode.INPUT, buffer.dtype, access=self._access(buffer))
                )
            else:
                values[node] = maker.of(node, [values[arg] for arg in args(node)])
        stores = [
            (self._access(buffer, x), maker.accumulator(ReduceOp.SUM, values[x.args[0]]))
            if is_new_sum(x)
            else (self._access(buffer), maker.store(values[x], buffer.dtype))
            for x, buffer in targets
        ]
        code = by_channel(stores, [0])
        if not fits_in_a_block(code, self._device, _THREADS):
            raise TooLarge
        return Kernel((product(self._shape),), code, [0])
