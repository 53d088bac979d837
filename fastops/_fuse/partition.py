"""Decides which kernels run: what is stored between them, and what shares one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch

from fastops._fuse import dtypes, graph, strides
from fastops._fuse.computation import Computation, Input, Output
from fastops._fuse.graph import VIEWS, Node
from fastops._fuse.indexing import Refinement
from fastops._fuse.lowering import Code, TooLarge, lower
from fastops._fuse.ordering import in_order
from fastops._fuse.regions import Access, Buffer, Region, Regions, Target
from fastops._fuse.symbols import Shape, guard_equal, values_of
from fastops._fuse.values import Value

T = TypeVar("T")

_FREE_OPS = {*VIEWS, "cast", "narrow", "detach", "custom", "graft", "constant"}
_LONGEST_STRETCH = 192  # In the units of `_cuts`.


class Pointwise(NamedTuple):
    sizes: Shape
    outputs: list[Access]
    code: Code

    def accesses(self) -> list[Access]:
        return [*self.outputs, *(access for access, _ in self.code.inputs)]


class Reduction(NamedTuple):
    out: Buffer
    source: Buffer
    dims: Sequence[int]


class _Stage(NamedTuple):
    """Work that needs only what earlier stages stored."""

    targets: list[Target]
    stores: dict[Node, Buffer]  # For later stages to load.


class Partition:
    def __init__(self, computation: Computation) -> None:
        self._computation = computation
        self.buffers: dict[Input | Output, Buffer] = {
            x: Buffer(x.node.dtype, x.node.shape, x.bit_strides, x.bit_strides is not None)
            for x in computation.inputs
        }
        for y in computation.outputs:
            own = Buffer(y.node.dtype, y.node.shape, y.strides, y.is_bits)
            self.buffers[y] = self.buffers[y.into] if y.into else own
        self._inputs = {x.node: self.buffers[x] for x in computation.inputs}
        self._nodes = self._sources(y.node for y in computation.outputs)

    def _args(self, node: Node) -> tuple[Node, ...]:
        return () if node in self._inputs else node.value_args()

    def _sources(self, nodes: Iterable[Node]) -> list[Node]:
        return in_order(nodes, self._args)

    def _unwrapped(self, node: Node, ops: Iterable[str] = (*VIEWS, "detach")) -> Node:
        """What to store for the sake of `node`, which may be a view of it, or a wider copy."""
        while self._args(node) and not node.rounds:
            widens = node.op == "cast" and node.args[0].dtype in dtypes.HALVES
            if node.op not in ops and not (widens and node.dtype is torch.float32):
                break
            node = node.args[0]
        return node

    def worth_hoisting(self) -> set[Node]:
        """Values that are broadcast, and cost more to compute for every element than to load."""
        found, inner = set(), set()
        for node in reversed(self._nodes):
            if node.op == "rearrange" and self._args(node) and node not in inner:
                source = self._unwrapped(node)
                new_sizes = [n for d, n in enumerate(values_of(node.shape)) if d not in node.detail]
                work = [
                    x for x in self._sources([source]) if x in self._inputs or x.op not in _FREE_OPS
                ]
                is_plain = all(x in self._inputs or x.op == "fma" for x in work)
                if max(new_sizes, default=0) > 1 and len(work) > (2 if is_plain else 1):
                    found.add(source)
                    inner.update(self._sources([source]))
        return found

    def _cuts(self, budget: int) -> set[Node]:
        """Ends a stretch of nodes when it has used up `budget`, and stores what it leaves alive."""
        last_use = {arg: i for i, node in enumerate(self._nodes) for arg in self._args(node)}
        cuts: set[Node] = set()
        stretch: set[Node] = set()
        spent = 0
        for i, node in enumerate(self._nodes):
            if self._args(node):
                loads = [x for x in self._args(node) if x not in stretch and x.op != "constant"]
                spent += (node.op not in _FREE_OPS) * 2 + len(loads) * 4
                stretch.add(node)
            if spent >= budget:
                cuts |= {self._unwrapped(x) for x in stretch if last_use.get(x, i) > i}
                stretch, spent = set(), 0
        return cuts

    def _buffer_for(self, node: Node) -> Buffer:
        is_soft = node.dtype in dtypes.HALVES and not node.rounds
        is_contiguous = node.op in ("sum", "reshape")
        layout = (
            strides.dense(node.shape)
            if is_contiguous
            else self._computation.strides_for(node.shape)
        )
        return Buffer(torch.float32 if is_soft else node.dtype, node.shape, layout)

    def _kernels(self, sizes: Shape, stores: Sequence[tuple[Access, Value]]) -> list[Pointwise]:
        try:
            code = lower([slot for _, slot in stores])
        except TooLarge:
            if len(stores) == 1:
                raise
            half = len(stores) // 2
            return self._kernels(sizes, stores[:half]) + self._kernels(sizes, stores[half:])
        return [Pointwise(sizes, [access for access, _ in stores], code)]

    def _fill(self, targets: Sequence[Target], stored: dict[Node, Buffer]) -> list[Pointwise]:
        """Work of one shape shares a kernel, so that it reads what it shares once."""
        maker = Regions(stored)
        regions: list[Region] = []
        for _, group in _by_shape((target.node.shape, target) for target in targets):
            regions += maker.of(group)
        kernels = []
        for sizes, stores in _by_shape((x.sizes, store) for x in regions for store in x.stores):
            kernels += self._kernels(sizes, stores)
        return kernels

    def _stage_numbers(self, stored: Collection[Node], hoisted: set[Node]) -> dict[Node, int]:
        """How many stored nodes lie before each, on the longest way to it.

        Hoisted values do not wait for each other: they are cheaper to compute twice.
        """
        small = set(self._sources(hoisted))
        stages: dict[Node, int] = {}
        for node in self._nodes:
            shares_stage = hoisted if node in small and node.op != "sum" else ()
            after = (stages[x] + (x in stored and x not in shares_stage) for x in self._args(node))
            stages[node] = max(after, default=0)
        return stages

    def _launches(
        self, needed: set[Node], hoisted: set[Node], *, writes_apart: bool
    ) -> list[Pointwise | Reduction]:
        summing = (x for x in self._nodes if x.op == "sum" and self._args(x))
        sums = {x: self._unwrapped(x.args[0], ()) for x in summing}
        needed = {*needed, *sums, *sums.values()}
        kept = (needed | hoisted) - self._inputs.keys()
        buffers = {node: self._buffer_for(node) for node in self._nodes if node in kept}
        stage_of = self._stage_numbers(buffers, hoisted - needed)

        stages: dict[int, _Stage] = defaultdict(lambda: _Stage([], {}))
        for node, buffer in buffers.items():
            stages[stage_of[node]].stores[node] = buffer
        ready = {y: stage_of[y.node] + (y.node in buffers) for y in self._computation.outputs}
        # Inputs are overwritten last, when nothing else will read them.
        last = max([*stages, *ready.values()], default=0)
        for y, stage in ready.items():
            node, buffer = y.node, self.buffers[y]
            if y.into and writes_apart:
                copy = Buffer(node.dtype, node.shape, strides.dense(node.shape, y.into.order))
                stages[stage].targets.append(Target(node, copy, copy.strides))
                node = graph.placeholder(node.dtype, node.shape)
                stages[stage].stores[node] = copy
            stage = last + writes_apart if y.into else stage
            stages[stage].targets.append(Target(node, buffer, buffer.strides))

        stored = dict(self._inputs)
        launches: list[Pointwise | Reduction] = []
        for _, (targets, stores) in sorted(stages.items()):
            for node, buffer in stores.items():
                if node in sums:
                    launches.append(Reduction(buffer, stored[sums[node]], node.detail))
                elif node.op == "reshape":
                    # Its source is written to the same contiguous memory.
                    targets.append(Target(node.args[0], buffer, strides.dense(node.args[0].shape)))
                elif node.op != "input":
                    targets.append(Target(node, buffer, buffer.strides))
            launches += self._fill(targets, stored)
            stored |= stores
        return launches

    def launches(self, hoisted: set[Node]) -> list[Pointwise | Reduction]:
        needed, cuts, budget, writes_apart = set[Node](), set[Node](), 2 * _LONGEST_STRETCH, False
        while True:
            try:
                launches = self._launches(needed | cuts, hoisted, writes_apart=writes_apart)
            except Refinement as failure:
                assert failure.node not in needed
                needed.add(failure.node)
            except TooLarge:
                assert budget > 1
                budget //= 2
                cuts = self._cuts(budget)
            else:
                if writes_apart or not _reads_overwritten(launches, set(self._inputs.values())):
                    return launches
                writes_apart = True


def _by_shape(items: Iterable[tuple[Shape, T]]) -> list[tuple[Shape, list[T]]]:
    groups: dict[Shape, tuple[Shape, list[T]]] = {}
    for shape, item in items:
        first, group = groups.setdefault(values_of(shape), (shape, []))
        guard_equal(first, shape)
        group.append(item)
    return list(groups.values())


def _reads_overwritten(launches: Sequence[Pointwise | Reduction], inputs: set[Buffer]) -> bool:
    """Whether a kernel might read an element of an input that another thread has written."""
    earlier: list[Access] = []
    for kernel in launches:
        if isinstance(kernel, Pointwise):
            earlier += [access for access in kernel.outputs if access.buffer in inputs]
            written = {access.buffer for access in earlier}
            if any(x.buffer in written and x not in kernel.outputs for x, _ in kernel.code.inputs):
                return True
    return False
