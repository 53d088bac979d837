"""Cuts the work of filling some buffers into regions, in each of which every access is linear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fastops import _extension
from fastops._fuse import indexing
from fastops._fuse.graph import VIEWS, Node
from fastops._fuse.indexing import Cut, Index, Split, likeness
from fastops._fuse.ordering import in_order
from fastops._fuse.symbols import Shape, guard_equal, value_of
from fastops._fuse.values import Value, Values

# More launches than this cost more than a copy of the `cat` that calls for them.
_MAX_REGIONS = 32


@dataclass(eq=False)
class Buffer:
    """A tensor that a call is given, or makes."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape | None  # None if only the call knows them.
    is_bits: bool = False


class Target(NamedTuple):
    """`node` is to be written to `buffer`, with these strides."""

    node: Node
    buffer: Buffer
    strides: Shape | None


@dataclass(eq=False)
class Access:
    buffer: Buffer
    index: Index  # Where strides are known, this has one position: the place in memory.
    is_broadcast: bool


class Region(NamedTuple):
    sizes: Shape  # Of its axes.
    stores: list[tuple[Access, Value]]


class Regions:
    """Regions from one instance share what values they can."""

    def __init__(self, stored: Mapping[Node, Buffer]) -> None:
        self._stored = stored
        self._values = Values()
        self._slots: dict[object, Value] = {}

    def _input(self, buffer: Buffer, strides: Shape | None, index: Index, sizes: Shape) -> Value:
        if strides is not None:
            index = (indexing.flattened(index, strides),)
        key = buffer, likeness(index)
        if key not in self._slots:
            axes = indexing.axes_of(index)
            is_broadcast = any(value_of(size) > 1 for a, size in enumerate(sizes) if a not in axes)
            self._slots[key] = Value(
                "input", buffer.dtype, access=Access(buffer, index, is_broadcast)
            )
        guard_equal(self._slots[key].access.index, index)
        return self._slots[key]

    def _region(self, sizes: Shape, targets: Sequence[Target], indices: Sequence[Index]) -> Region:
        known: dict[object, tuple[Node, Index]] = {}
        args: dict[object, list[object]] = {}

        def element(node: Node, index: Index, like: object = None) -> object:
            key = node, like or likeness(index)
            known_index = known.setdefault(key, (node, index))[1]
            guard_equal(known_index, index)
            return key

        def args_of(key: object) -> list[object]:
            node, index = known[key]
            if node in self._stored:
                args[key] = []
            elif node.op in VIEWS or node.op == "cat":
                args[key] = [element(*indexing.source_of(node, index, sizes))]
            else:
                args[key] = [element(arg, index, key[1]) for arg in node.value_args()]  # type: ignore[index]
            return args[key]

        results = [
            element(target.node, index) for target, index in zip(targets, indices, strict=True)
        ]
        values: dict[object, Value] = {}
        for key in in_order(results, args_of):
            node, index = known[key]
            if node in self._stored:
                buffer = self._stored[node]
                values[key] = self._values.load(self._input(buffer, buffer.strides, index, sizes))
            else:
                values[key] = self._values.of(node, [values[arg] for arg in args[key]])
        return self._storing(sizes, targets, indices, [values[key] for key in results])

    def _storing(
        self,
        sizes: Shape,
        targets: Sequence[Target],
        indices: Sequence[Index],
        values: Sequence[Value],
    ) -> Region:
        stores = []
        for (_, buffer, strides), index, value in zip(targets, indices, values, strict=True):
            old = self._input(buffer, strides, index, sizes)
            slot = self._values.store(value, buffer.dtype, afresh=buffer.is_bits)
            if slot is not old:  # An in-place op on a part leaves the rest alone.
                stores.append((old.access, slot))
        return Region(sizes, stores)

    def of(self, targets: Sequence[Target]) -> list[Region]:
        """`targets` have one shape. Raises a Refinement if a node must be stored first."""
        shape = targets[0].node.shape
        indices = [indexing.whole(shape)] * len(targets)
        if not all(shape):
            zeros = [self._values.constant(0, target.node.dtype) for target in targets]
            return [self._storing(shape, targets, indices, zeros)]
        waiting, regions = [(shape, indices)], []
        while waiting:
            sizes, indices = waiting.pop()
            try:
                regions.append(self._region(sizes, targets, indices))
            except Split as split:
                if len(sizes) == _extension.native.LIMITS["axes"]:
                    raise
                waiting.append((split.sizes(sizes), [split.index(x, len(sizes)) for x in indices]))
            except Cut as cut:
                is_target = any(cut.node is target.node for target in targets)
                if len(regions) + len(waiting) >= _MAX_REGIONS and not is_target:
                    raise
                first, second = cut.sizes(sizes)
                waiting += [(second, [cut.second_index(x) for x in indices]), (first, indices)]
        return regions
