"""What one launch computes: a region of some targets, in which every access is linear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fastops import _extension
from fastops._fuse.codegen.code import Code, TooLarge
from fastops._fuse.codegen.kernel_ir import Value, Values
from fastops._fuse.ir import budget, graph
from fastops._fuse.ir.access import Access, Buffer, Index, Position, axes_of, flattened, index_key
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.opcodes import Opcode
from fastops._fuse.ir.prims import Cat, Op, View
from fastops._fuse.ir.symbols import Shape, guard_equal, product, value_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule import indexing
from fastops._fuse.schedule.indexing import Cut, Grow, NotOnChip, ReducesRows, Refinement, Split

# More launches than this cost more than a copy of the `cat` that calls for them.
_MAX_REGIONS = 32
# So does any cut, if each element of the `cat` is used this often, as a padded label is.
_MIN_CAT_REUSE = 512
# Nested views and cats can make the visits to nodes grow exponentially, as in a Hadamard transform.
# Past this many, and so many more for each node, it is better to store values on the way.
_FREE_VISITS, _VISITS_PER_NODE = 2048, 6
_STEPS_PER_VISIT = 24  # Of the budget, since a visit computes an index from symbols.


class Target(NamedTuple):
    """`node` is to be written to `buffer`, with these strides.

    With `is_reduction`, the launch computes the node's terms and reduces them as it writes. Threads
    share the terms along `row_dims`, and accumulate along the other reduced dimensions.
    """

    node: Node
    buffer: Buffer
    strides: Shape | None
    is_reduction: bool = False
    row_dims: Sequence[int] = ()

    @property
    def domain(self) -> Node:
        """What the launch must compute each element of."""
        return self.node.args[0] if self.is_reduction else self.node


Placed = tuple[Target, Index]  # The index is of the target's domain.


@dataclass
class Region:
    sizes: Shape  # Of its axes.
    placed: Sequence[Placed]
    stores: list[tuple[Access, Value]] = field(default_factory=list)
    row_axes: Sequence[int] = ()
    on_chip: list[Node] = field(default_factory=list)  # The reductions that need whole rows.
    # All that it computes or reads, by each node and the likeness of its index.
    elements: dict[tuple[Node, object], Index] = field(default_factory=dict)
    is_of_norm: bool = False  # It computes or reads a sum that is `by_channel`.

    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if value_of(size) > 1]

    def count(self, axes: Sequence[int]) -> int:
        return product([self.sizes[axis] for axis in axes])  # type: ignore[no-any-return]


class Kernel(NamedTuple):
    sizes: Shape
    code: Code
    row_axes: Sequence[int] = ()
    has_whole_rows: bool = False

    @property
    def outputs(self) -> list[Access]:
        return [x.access for x in self.code.outputs]

    def accesses(self) -> list[Access]:
        return [x.access for x in (*self.code.outputs, *self.code.inputs)]


def _terms(reduction: Node, index: Index, region: Region) -> Index:
    """The index of a reduction's source. The first reduction decides which axes are the rows."""
    (source,), dims = reduction.args, reduction.reduce.dims
    shape, moving = tuple(source.shape[dim] for dim in dims), axes_of(index)
    free = [axis for axis in region.long_axes() if axis not in moving]
    if not free and region.on_chip:
        raise ReducesRows(region.on_chip[0])
    if not free:
        raise Grow(reduction, tuple(size for size in shape if value_of(size) > 1))
    if region.count(free) != product(shape) or (region.on_chip and free != region.row_axes):
        raise Refinement(reduction)
    if len(free) > _extension.native.LIMITS["whole_row_axes"]:
        raise NotOnChip(reduction)
    region.row_axes = free
    region.on_chip.append(reduction)
    positions = dict(zip(dims, indexing.along(reduction, free, shape, region.sizes), strict=True))
    return tuple(positions.get(dim, position) for dim, position in enumerate(index))


class Regions:
    """Regions from one instance share what values they can."""

    def __init__(self, stored: Mapping[Node, Buffer]) -> None:
        self._stored = stored
        self._values = Values()
        self._slots: dict[object, Value] = {}
        self._iotas: dict[Node, Buffer] = {}
        self._visited: set[Node] = set()
        self._visit_count = 0

    def _visit(self, node: Node) -> None:
        budget.spend(_STEPS_PER_VISIT)
        self._visited.add(node)
        self._visit_count += 1
        if self._visit_count > _FREE_VISITS + _VISITS_PER_NODE * len(self._visited):
            raise TooLarge

    def _input(self, buffer: Buffer, strides: Shape | None, index: Index, region: Region) -> Value:
        if strides is not None:
            index = (flattened(index, strides),)
        is_broadcast = not axes_of(index).issuperset(region.long_axes())
        key = buffer, index_key(index), is_broadcast
        if key not in self._slots:
            access = Access(buffer, index, is_broadcast)
            self._slots[key] = Value(Opcode.INPUT, buffer.dtype, access=access)
        guard_equal(self._slots[key].source.index, index)
        return self._slots[key]

    def _buffer_of(self, node: Node) -> Buffer | None:
        if node.op is Op.IOTA and node not in self._stored:
            offsets = Buffer(node.dtype, node.shape, (1,), has_memory=False)
            return self._iotas.setdefault(node, offsets)
        return self._stored.get(node)

    def _unstored_args(self, node: Node) -> tuple[Node, ...]:
        return () if node in self._stored else node.value_args()

    def _compute(self, region: Region) -> list[Value]:
        """The value of each target's domain."""
        known = region.elements
        args: dict[tuple[Node, object], list[tuple[Node, object]]] = {}

        def element(node: Node, index: Index, like: object = None) -> tuple[Node, object]:
            key = node, like or index_key(index)
            guard_equal(known.setdefault(key, index), index)
            return key

        def args_of(key: tuple[Node, object]) -> list[tuple[Node, object]]:
            node, index = key[0], known[key]
            self._visit(node)
            if node in self._stored or (node.is_reduction and not graph.term_count(node)):
                args[key] = []
            elif isinstance(node.op, View | Cat):
                args[key] = [element(*indexing.source_of(node, node.op, index, region.sizes))]
            elif node.is_reduction and graph.term_count(node) != 1:
                args[key] = [element(node.args[0], _terms(node, index, region))]
            else:
                args[key] = [element(arg, index, key[1]) for arg in node.value_args()]
            return args[key]

        results = [element(target.domain, index) for target, index in region.placed]
        values: dict[object, Value] = {}
        for key in in_order(results, args_of):
            node = key[0]
            if buffer := self._buffer_of(node):
                slot = self._input(buffer, buffer.strides, known[key], region)
                values[key] = self._values.load(slot)
            else:
                values[key] = self._values.of(node, [values[arg] for arg in args[key]])
        return [values[key] for key in results]

    def _store_reduction(self, region: Region, target: Target, index: Index, term: Value) -> None:
        assert target.strides is not None
        dims = target.node.reduce.dims
        kept = tuple(Position(0) if d in dims else p for d, p in enumerate(index))
        access = Access(target.buffer, (flattened(kept, target.strides),), False, target.node)
        if not access.is_per_row(region.row_axes):
            slot = self._values.accumulator(target.node.reduce.op, term)
        elif axes_of(index).isdisjoint(region.row_axes):
            slot = self._values.store(term, term.dtype)
        else:
            slot = self._values.store(
                self._values.reduce_row(target.node.reduce.op, term), term.dtype
            )
        region.stores.append((access, slot))

    def _store(self, region: Region, values: Sequence[Value]) -> Region:
        for (target, index), value in zip(region.placed, values, strict=True):
            if target.is_reduction:
                self._store_reduction(region, target, index, value)
                continue
            old = self._input(target.buffer, target.strides, index, region)
            slot = self._values.store(value, target.buffer.dtype, afresh=target.buffer.is_bits)
            if slot is not old:  # An in-place op on a part leaves the rest alone.
                region.stores.append((old.source, slot))
        return region

    def _fill(self, region: Region) -> Region:
        try:
            values = self._compute(region)
        except Cut as cut:
            if any(target.is_reduction for target, _ in region.placed):
                raise Refinement(cut.node) from None
            if cut.axis not in region.row_axes:
                raise
            # A row cannot be cut. What comes first, the `cat` or the reduction, is stored.
            is_first = cut.node in in_order(region.on_chip, Node.value_args)
            raise Refinement(cut.node if is_first else region.on_chip[0]) from None
        nodes = [*(node for node, _ in region.elements), *(x.node for x, _ in region.placed)]
        region.is_of_norm = any(node.sums_by_channel for node in nodes)
        first_reduction = next((pair for pair in region.placed if pair[0].is_reduction), None)
        if first_reduction and not region.on_chip:
            target, index = first_reduction
            region.row_axes = sorted(axes_of(tuple(index[d] for d in target.row_dims)))
        return self._store(region, values)

    def of(self, sizes: Shape, placed: Sequence[Placed]) -> list[Region]:
        """Raises a Refinement if a node must be stored first."""
        if not all(sizes):
            zeros = [self._values.constant(0, target.node.dtype) for target, _ in placed]
            return [self._store(Region(sizes, placed), zeros)]
        waiting, regions, cats = [(sizes, placed)], [], []
        while waiting:
            sizes, placed = waiting.pop()
            try:
                regions.append(self._fill(Region(sizes, placed)))
            except (Split, Grow) as change:
                if len(change.sizes(sizes)) > _extension.native.LIMITS["axes"]:
                    raise
                waiting.append((change.sizes(sizes), [(x, change.index(i)) for x, i in placed]))
            except Cut as cut:
                is_target = any(cut.node is target.node for target, _ in placed)
                if len(regions) + len(waiting) >= _MAX_REGIONS and not is_target:
                    raise
                cats += [] if is_target else [cut.node]
                for start, length in reversed(cut.pieces(sizes)):
                    moved = [(x, cut.index(i, start, length)) for x, i in placed]
                    waiting.append((graph.resized(sizes, cut.axis, length), moved))
            except Refinement as failure:
                # A cut has parted a row, before its reduction was met. The `cat` is to blame.
                parts_row = type(failure) is Refinement and failure.node.is_reduction
                terms = in_order([failure.node] * parts_row, self._unstored_args)
                raise next((Refinement(x) for x in cats if x in terms), failure) from None
        count = sum(value_of(product(region.sizes)) for region in regions)
        for cat in cats:
            if count >= _MIN_CAT_REUSE * value_of(product(cat.shape)):
                raise Refinement(cat)
        return regions
