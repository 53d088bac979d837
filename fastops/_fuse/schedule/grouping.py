"""Which targets share a launch, so that it reads once what they have in common."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import torch

from fastops._fuse.codegen.code import TooLarge
from fastops._fuse.ir.access import Buffer, Index, axes_of, whole
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Constant
from fastops._fuse.ir.symbols import Shape, guard_equal, product, value_of, values_of
from fastops._fuse.ir.toposort import in_order
from fastops._fuse.schedule import indexing
from fastops._fuse.schedule.channels import channels_kernel
from fastops._fuse.schedule.indexing import Refinement
from fastops._fuse.schedule.regions import Region, Regions, Target

T = TypeVar("T")

# Accumulating fewer rows would leave nearly as many partial results as there are elements.
_MIN_ACCUMULATED = 8


def _by_shape(items: Iterable[tuple[Shape, T]]) -> list[tuple[Shape, list[T]]]:
    groups: dict[Shape, tuple[Shape, list[T]]] = {}
    for shape, item in items:
        first, group = groups.setdefault(values_of(shape), (shape, []))
        guard_equal(first, shape)
        group.append(item)
    return list(groups.values())


def _accumulates_enough(region: Region) -> bool:
    """A launch accumulates only along the axes that all of its accumulators reduce."""
    outer = set(region.long_axes()) - set(region.row_axes)
    reduced = [
        outer - axes_of(access.index)
        for access, _ in region.stores
        if access.reduction and not access.is_per_row(region.row_axes)
    ]
    shared = outer.intersection(*reduced)
    is_deep = value_of(region.count(list(shared))) >= _MIN_ACCUMULATED
    return not reduced or is_deep or (bool(shared) and all(own == shared for own in reduced))


def _place_in(host: Region, node: Node, sources: set[Node]) -> Index | None:
    """A way for `host` to meet each element of `node` once, or once in each whole row."""
    everywhere = host.long_axes()
    outer = [axis for axis in everywhere if axis not in host.row_axes]
    count, shape = product(node.shape), values_of(node.shape)
    for axes in [everywhere, *([outer] if host.on_chip else [])]:
        ignored = () if axes is everywhere else host.row_axes
        kept = [axis for axis in range(len(host.sizes)) if axis not in ignored]
        if count != host.count(kept):
            continue
        # Where the host has something of this shape that the node is made from, they line up.
        for (other, _), index in host.elements.items():
            moving = axes_of(index)
            is_alike = other in sources and values_of(other.shape) == shape
            covers = moving.isdisjoint(ignored) and moving.issuperset(axes)
            if is_alike and covers and host.count(sorted(moving)) == count:
                guard_equal(other.shape, node.shape)
                return index
        if host.count(axes) == count:
            return indexing.along(node, axes, node.shape, host.sizes)
    return None


def _place_by_channel(
    host: Region, row_axes: Sequence[int], node: Node, sources: set[Node]
) -> Index | None:
    """A way for the other axes of `host` than `row_axes` to meet each element of `node` once."""
    count, others = product(node.shape), set(host.long_axes()) - set(row_axes)
    # Where the host has something that the node is made from, they line up.
    elements = sorted(host.elements.items(), key=lambda item: item[0][0] not in sources)
    for moving in [*(axes_of(index) for _, index in elements), set()]:
        axes = sorted(moving & others)
        if value_of(host.count(axes)) == value_of(count) and host.count(axes) == count:
            return indexing.along(node, axes, node.shape, host.sizes)
    return None


class _Grouping:
    def __init__(self, stored: Mapping[Node, Buffer], device: torch.device) -> None:
        self._stored, self._device = stored, device
        self.regions: list[Region] = []
        self._hosts: list[int] = []  # The regions that are whole, and have a reduction.

    def sources(self, target: Target) -> set[Node]:
        nodes = in_order([target.domain], lambda x: () if x in self._stored else x.value_args())
        return {node for node in nodes if not isinstance(node.op, Constant)}

    def join(self, target: Target) -> bool:
        """Adds `target` to a region that has some of its work, if it fits one."""
        sources = self.sources(target) if self._hosts else set()
        for place in self._hosts:
            host = self.regions[place]
            if sources.isdisjoint(node for node, _ in host.elements):
                continue
            with suppress(Refinement, TooLarge):
                if (index := _place_in(host, target.domain, sources)) is None:
                    continue
                new, *more = Regions(self._stored).of(host.sizes, [*host.placed, (target, index)])
                is_as_large = product(new.sizes) == product(host.sizes)
                fits = not more and is_as_large
                if fits and (not target.is_reduction or _accumulates_enough(new)):
                    self.regions[place] = new
                    return True
        return False

    def join_by_channel(self, target: Target) -> bool:
        """Adds a `target` with a value for each channel, or fewer, to a region with channels."""
        is_plain = target.buffer.has_memory and not target.buffer.is_bits
        for place, host in enumerate(self.regions if is_plain else ()):
            with suppress(Refinement, TooLarge):
                if not (kernel := channels_kernel(host, self._device)):
                    continue
                index = _place_by_channel(host, kernel.row_axes, target.node, self.sources(target))
                if index is None:
                    continue
                new, *more = Regions(self._stored).of(host.sizes, [*host.placed, (target, index)])
                is_as_large = product(new.sizes) == product(host.sizes)
                if not more and is_as_large and channels_kernel(new, self._device):
                    self.regions[place] = new
                    return True
        return False

    def add(self, shape: Shape, targets: Sequence[Target]) -> None:
        if rest := [(x, whole(shape)) for x in targets if not self.join(x)]:
            new = Regions(self._stored).of(shape, rest)
            if len(new) == 1 and (new[0].on_chip or rest[0][0].is_reduction):
                self._hosts.append(len(self.regions))
            self.regions += new


def regions_for(
    targets: Sequence[Target], stored: Mapping[Node, Buffer], device: torch.device
) -> list[Region]:
    """Reductions shape the launches, so they come first, and other work joins them if it can."""
    grouping = _Grouping(stored, device)

    def reduces(target: Target) -> bool:
        return any(x.is_reduction and x not in stored for x in grouping.sources(target))

    reduction_outputs: list[Target] = []
    in_rows: list[Target] = []
    others: list[Target] = []
    for target in targets:
        (
            reduction_outputs if target.is_reduction else in_rows if reduces(target) else others
        ).append(target)
    groups = _by_shape((x.node.shape, x) for x in in_rows)
    for shape, group in sorted(groups, key=lambda pair: -value_of(product(pair[0]))):
        grouping.add(shape, group)
    for reduction in sorted(reduction_outputs, key=lambda x: -value_of(product(x.domain.shape))):
        grouping.add(reduction.domain.shape, [reduction])

    plain = _by_shape((x.node.shape, x) for x in others if not grouping.join(x))
    maker, pieces = Regions(stored), list[Region]()
    for shape, group in sorted(plain, key=lambda pair: -value_of(product(pair[0]))):
        if rest := [(x, whole(shape)) for x in group if not grouping.join_by_channel(x)]:
            new = maker.of(shape, rest)
            has_channels = len(new) == 1 and channels_kernel(new[0], device)
            (grouping.regions if has_channels else pieces).extend(new)
    merged = _by_shape((region.sizes, store) for region in pieces for store in region.stores)
    return [*grouping.regions, *(Region(sizes, (), stores) for sizes, stores in merged)]
