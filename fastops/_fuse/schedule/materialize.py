"""Which nodes are materialized: stored in global memory, for later kernels to load."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import torch

from fastops._fuse.ir import dtypes, graph
from fastops._fuse.ir.computation import Computation, Output
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Constant, Custom, Op, Rearrange, ReduceOp, View
from fastops._fuse.ir.symbols import Number, Shape, product, value_of, values_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule.indexing import NotOnChip, ReducesRows, Refinement
from fastops._fuse.schedule.memory_order import MemoryOrders

_MAX_STORED_TERMS = 16384  # One block then reduces them.
_MIN_SIZE_RATIO = 512  # A node is small if the largest has this many times its elements.


def _count(node: Node) -> int:
    return int(value_of(product(node.shape)))


def _is_free(node: Node) -> bool:
    """Whether it takes no arithmetic."""
    is_move = isinstance(node.op, View | Constant) or node.replaces_gradient
    return is_move or node.op in (Op.IOTA, Op.CAST, Op.DOWNCAST, Op.DETACH)


def _sums_by_channel(reductions: Collection[Node]) -> set[Node]:
    """A norm's, and those over the pixels of a tensor of its size, which can share its kernels."""
    counts = {_count(x.args[0]) for x in reductions if x.sums_by_channel}

    def sums_pixels(x: Node) -> bool:
        is_sum = x.reduce.op is ReduceOp.SUM and x.dtype is torch.float32
        return is_sum and x.reduce.dims == tuple(range(2, len(x.shape)))

    return {
        x
        for x in reductions
        if x.sums_by_channel or (sums_pixels(x) and _count(x.args[0]) in counts)
    }


class Materializer:
    def __init__(self, computation: Computation) -> None:
        self._computation, self._leaves = computation, computation.leaves
        self.nodes = self.sources(y.node for y in computation.outputs)
        self._reductions = [x for x in self.nodes if x.is_reduction and self.args(x)]
        self.orders = MemoryOrders(computation, self.nodes if self._reductions else ())
        # The reductions that end their kernel, since their terms are not a row that fits on chip.
        # `resolve` adds to these.
        self.by_channel = _sums_by_channel(self._reductions)
        self.reduction_outputs = {
            x
            for x in self._reductions
            if graph.term_count(x) > 1 and all(x.shape)
            if x in self.by_channel or not self.orders.has_rows(x)
        }

    def args(self, node: Node) -> tuple[Node, ...]:
        return () if node in self._leaves else node.value_args()

    def sources(self, nodes: Iterable[Node], stored: Collection[Node] = ()) -> list[Node]:
        return in_order(nodes, lambda node: () if node in stored else self.args(node))

    def _unwrapped(self, node: Node) -> Node:
        """What to store for the sake of `node`, which may be a view of it, or a wider copy."""
        while self.args(node) and not node.rounds:
            widens = node.op is Op.CAST and node.args[0].dtype in dtypes.HALVES
            is_alias = isinstance(node.op, View) or node.op is Op.DETACH
            if not is_alias and not (widens and node.dtype is torch.float32):
                break
            node = node.args[0]
        return node

    def direct_reductions(self, needed: set[Node]) -> dict[Output, tuple[Node, Shape]]:
        """The outputs that a kernel can reduce straight into, since nothing else needs them.

        For each, the reduction, and the output's strides along that one's dimensions.
        """
        outputs, found = self._computation.outputs if self.reduction_outputs else (), {}
        uses = Counter(y.node for y in outputs)
        uses.update(x for node in self.nodes for x in self.args(node))
        for y in outputs:
            node, layout = y.node, y.strides
            while uses[node] == 1 and node not in needed and self.args(node) and not y.into:
                if node in self.reduction_outputs:
                    found[y] = node, layout
                    break
                op, source = node.op, node.args[0]
                if isinstance(op, Rearrange) and product(node.shape) == product(source.shape):
                    layout = tuple(0 if dim is None else layout[dim] for dim in op.dims)
                elif not (op in (Op.DOWNCAST, Op.DETACH) or isinstance(op, Custom)):
                    break
                node = source
        return found

    def _preliminaries(self, stored: Collection[Node]) -> set[Node]:
        """Those that are made from small inputs alone, as padded labels are."""
        most, small = value_of(self.largest_count()) // _MIN_SIZE_RATIO, set[Node]()
        for node in self.nodes:
            is_small = _count(node) <= most and not node.is_reduction
            if is_small and small.issuperset(self.args(node)):
                small.add(node)
        return small.intersection(stored)

    def stage_numbers(self, stored: Collection[Node], hoisted: set[Node]) -> dict[Node, int]:
        """How many stored nodes lie before each, on the longest way to it.

        Hoisted values do not wait for each other: they are cheaper to compute twice. All else waits
        for them and for the preliminaries, so that what needs them and what does not can share a
        kernel.
        """
        preliminaries = self._preliminaries(stored)
        for_hoisted = set(self.sources(hoisted, self.reduction_outputs))
        early = self.sources(preliminaries)
        stages: dict[Node, int] = {}

        def after_args(node: Node) -> int:
            may_share = node in for_hoisted and node not in self.reduction_outputs
            shared = hoisted if may_share else ()
            after = (stages[x] + (x in stored and x not in shared) for x in self.args(node))
            return max(after, default=0)

        for node in early:
            stages[node] = after_args(node)
        first = max((stages[x] + 1 for x in preliminaries), default=int(bool(hoisted)))
        for node in self.nodes:
            stages.setdefault(node, max(after_args(node), first * (node not in for_hoisted)))
        return stages

    def largest_count(self) -> Number:
        """Of the elements that one kernel might compute."""
        nodes = [y.node for y in self._computation.outputs] + [x.args[0] for x in self._reductions]
        return max((product(node.shape) for node in nodes), key=value_of, default=0)

    def worth_hoisting(self) -> set[Node]:
        """Values that are broadcast, and cost more to compute for every element than to load."""
        found, inner = set(), set()
        # A kernel with rows computes these once for each anyway.
        on_chip = [x for x in self._reductions if x not in self.reduction_outputs]
        row_shapes = {values_of(x.shape) for x in on_chip}
        for node in reversed(self.nodes):
            if isinstance(node.op, Rearrange) and self.args(node) and node not in inner:
                source = self._unwrapped(node)
                sizes = enumerate(values_of(node.shape))
                is_broadcast = any(n > 1 for dim, n in sizes if dim not in node.op.dims)
                sources = self.sources([source], self.reduction_outputs)
                if values_of(source.shape) in row_shapes or not set(on_chip).isdisjoint(sources):
                    continue
                work = [x for x in sources if x in self._leaves or not _is_free(x)]
                loaded = self._leaves | self.reduction_outputs
                is_plain = all(x in loaded or x.op is Op.FMA for x in work)
                if is_broadcast and len(work) > (2 if is_plain else 1):
                    found.add(source)
                    inner.update(sources)
        return found

    def cuts(self, budget: int) -> set[Node]:
        """For a long graph: the nodes that are live after each `budget` of work."""
        last_use = {arg: i for i, node in enumerate(self.nodes) for arg in self.args(node)}
        cuts: set[Node] = set()
        stretch: set[Node] = set()
        spent = 0
        for i, node in enumerate(self.nodes):
            if args := self.args(node):
                loads = [x for x in args if x not in stretch and not isinstance(x.op, Constant)]
                spent += (not _is_free(node)) * 2 + len(loads) * 4
                stretch.add(node)
            if spent >= budget:
                cuts |= {self._unwrapped(x) for x in stretch if last_use.get(x, i) > i}
                stretch, spent = set(), 0
        return cuts

    def matched_sources(self, stored: Collection[Node]) -> set[Node]:
        """amax's backward tests `x == max`. Recomputed with fast math in another kernel, x may
        differ in its last bit, so x is stored too.
        """
        must_match = (x for x in self._reductions if x in stored and x.reduce.must_match)
        return {
            self._unwrapped(x.args[0])
            for x in must_match
            if any(y.op is Op.FMA and y.is_fast_math and self.args(y) for y in self.sources(x.args))
        }

    def _statistics_from(self, reduction: Node) -> set[Node]:
        """What is made from `reduction`, no larger than it, and then broadcast."""
        count = _count(reduction)
        views = (x for x in self.nodes if isinstance(x.op, Rearrange))
        sources = (self._unwrapped(x) for x in views if _count(x) > count)
        small = (x for x in sources if _count(x) == count)
        return {x for x in small if reduction in self.sources([x], self.reduction_outputs)}

    def _should_store_terms(self, reduction: Node) -> bool:
        """One kernel can reduce few terms and use the result, which spares a second pass."""
        users = (x for x in self.nodes if x is not reduction and not _is_free(x))
        is_small = value_of(graph.term_count(reduction)) <= _MAX_STORED_TERMS
        return is_small and reduction in self.sources(users)

    def _sum_around(self, node: Node, needed: set[Node]) -> Node:
        """The gradients of a tensor's slices are each padded with zeros. Their sum is no larger."""
        users: dict[Node, list[Node]] = defaultdict(list)
        for user in self.nodes:
            for arg in self.args(user):
                users[arg].append(user)
        best = node
        while len(users[node]) == 1 and (node := users[node][0]) not in needed:
            reduces = any(x.is_reduction for x in self.sources([node]))
            if node.op is Op.ADD_GRADIENTS and not reduces:
                best = node
            elif not (_is_free(node) and _count(node) == _count(best)):
                break
        return best

    def resolve(self, failure: Refinement, needed: set[Node]) -> None:
        """Adds to what is stored, so that the same failure cannot come again."""
        node = failure.node
        if (
            isinstance(failure, ReducesRows)
            and node.args[0] not in needed
            and self._should_store_terms(node)
        ):
            return needed.add(node.args[0])
        if not node.is_reduction:
            assert node not in needed
            needed.add(self._sum_around(node, needed))
        elif isinstance(failure, NotOnChip) or node in needed:
            assert node not in self.reduction_outputs
            self.reduction_outputs.add(node)
        else:
            # The kernel that reduces can go on to the `rsqrt`, or whatever follows.
            needed |= self._statistics_from(node) - needed or {node}
