"""Divides a computation among kernels.

It starts by storing as little as it can between them. Whenever a kernel turns out not to work, it
materializes a node and tries again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from fastops._fuse.codegen.code import TooLarge
from fastops._fuse.ir import dtypes, graph, opcodes, strides
from fastops._fuse.ir.access import Access, Buffer
from fastops._fuse.ir.budget import TooMuchWork
from fastops._fuse.ir.computation import Computation, Input, Output
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Op, Reshape
from fastops._fuse.ir.symbols import Shape, product, value_of
from fastops._fuse.schedule.grouping import regions_for
from fastops._fuse.schedule.indexing import Refinement
from fastops._fuse.schedule.kernels import kernels_for
from fastops._fuse.schedule.materialize import Materializer
from fastops._fuse.schedule.regions import Kernel, Target

_LONGEST_STRETCH = 192  # In the units of `Materializer.cuts`.
# A reduction output whose terms lie in shorter runs accumulates, if it has enough of those runs.
_MIN_RUN, _MIN_RUNS = 512, 16


class _Stage(NamedTuple):
    """Work that needs only what earlier stages stored."""

    targets: list[Target]
    stores: dict[Node, Buffer]  # For later stages to load.
    # Outputs that those load too. In a norm's backward, a residual's replaces several inputs.
    gradients: dict[Node, Buffer]


class Partition:
    def __init__(self, computation: Computation) -> None:
        stored = [y for y in computation.outputs if not y.alias_of]
        self._computation = replace(computation, outputs=stored)
        self.buffers: dict[Input | Output, Buffer] = {
            x: Buffer(x.node.dtype, x.node.shape, x.strides, x.bit_strides is not None)
            for x in computation.inputs
        }
        for y in computation.outputs:
            own = Buffer(y.node.dtype, y.node.shape, y.strides, y.is_bits, not y.is_assertion)
            self.buffers[y] = self.buffers[y.into] if y.into else own
        self._inputs = {x.node: self.buffers[x] for x in computation.inputs}
        self.materializer = Materializer(self._computation)

    def _buffer_for(self, node: Node) -> Buffer:
        is_soft = node.dtype in dtypes.HALVES and not node.rounds
        is_plain, shape = isinstance(node.op, Reshape) or node.is_contiguous_copy, node.shape
        layout = strides.dense(shape) if is_plain else self._computation.strides_for(shape)
        return Buffer(torch.float32 if is_soft else node.dtype, node.shape, layout)

    def _reduction_target(self, buffer: Buffer, node: Node, layout: Shape | None) -> Target:
        row_dims = self.materializer.orders.fast_reduced_dims(node)
        run = value_of(product([node.args[0].shape[dim] for dim in row_dims]))
        accumulates = run < _MIN_RUN and value_of(graph.term_count(node)) >= run * _MIN_RUNS
        accumulates |= node in self.materializer.by_channel
        return Target(node, buffer, layout, True, () if accumulates else row_dims)

    def _launches(
        self, needed: set[Node], hoisted: set[Node], *, writes_apart: bool
    ) -> list[Kernel]:
        materializer, reductions = self.materializer, self.materializer.reduction_outputs
        direct = materializer.direct_reductions(needed - reductions)
        needed = (needed | reductions) - {node for node, _ in direct.values()}
        needed |= materializer.matched_sources(needed)
        kept = (needed | hoisted) - self._inputs.keys()
        buffers = {node: self._buffer_for(node) for node in materializer.nodes if node in kept}
        # What is an output anyway needs no other buffer.
        for y in self._computation.outputs:
            own = buffers.get(y.node)
            is_plain = not (y.into or y.is_bits or y.is_assertion or isinstance(y.node.op, Reshape))
            if own and own.dtype is y.node.dtype and is_plain:
                buffers[y.node] = self.buffers[y]
        stage_of = materializer.stage_numbers(buffers, hoisted - needed)

        stages: dict[int, _Stage] = defaultdict(lambda: _Stage([], {}, {}))
        for node, buffer in buffers.items():
            stages[stage_of[node]].stores[node] = buffer
        ready = {y: stage_of[y.node] + (y.node in buffers) for y in self._computation.outputs}
        # Inputs are overwritten last, when nothing else will read them.
        last = max([*stages, *ready.values()], default=0)
        # An assertion, a single number or a norm's vector can wait for the last kernel, if that has
        # its work anyway.
        final = [y.node for y in ready if ready[y] == last and not y.is_assertion]
        in_last = set(materializer.sources(final, buffers)) if last else set()
        has_norm = bool(materializer.by_channel)
        for y, stage in ready.items():
            node, buffer = y.node, self.buffers[y]
            is_small = value_of(product(node.shape)) == 1 or (has_norm and len(node.shape) == 1)
            may_wait = is_small and node in in_last and y not in direct
            stage = last if may_wait or y.is_assertion else stage
            if buffers.get(node) is buffer:
                continue
            if y in direct:
                stages[stage].targets.append(self._reduction_target(buffer, *direct[y]))
                continue
            if y.into and writes_apart:
                copy = Buffer(node.dtype, node.shape, strides.dense(node.shape, y.into.order))
                stages[stage].targets.append(Target(node, copy, copy.strides))
                node = graph.placeholder(node.dtype, node.shape)
                stages[stage].stores[node] = copy
            stage = last + writes_apart if y.into else stage
            stages[stage].targets.append(Target(node, buffer, buffer.strides))
            if has_norm and node.is_gradient and not y.into:
                stages[stage].gradients[node.args[0] if node.op is Op.DOWNCAST else node] = buffer

        stored = dict(self._inputs)
        launches: list[Kernel] = []
        for _, (targets, stores, gradients) in sorted(stages.items()):
            for node, buffer in stores.items():
                if node in reductions:
                    targets.append(self._reduction_target(buffer, node, buffer.strides))
                elif isinstance(node.op, Reshape):
                    # Its source is written to the same contiguous memory.
                    targets.append(Target(node.args[0], buffer, strides.dense(node.args[0].shape)))
                elif node.op is not Op.INPUT:
                    targets.append(Target(node, buffer, buffer.strides))
            for region in regions_for(targets, stored, self._computation.device):
                launches += kernels_for(region, self._computation.device)
            stored = gradients | stored | stores
        return launches

    def launches(self, hoisted: set[Node]) -> list[Kernel]:
        needed = {x for x in self.materializer.nodes if x.is_contiguous_copy}
        cuts, stretch, writes_apart = set[Node](), 2 * _LONGEST_STRETCH, False
        while True:
            try:
                launches = self._launches(needed | cuts, hoisted, writes_apart=writes_apart)
            except Refinement as failure:
                self.materializer.resolve(failure, needed)
            except TooLarge:
                if stretch == 1:
                    raise TooMuchWork from None
                stretch //= 2
                cuts = self.materializer.cuts(stretch)
            else:
                if writes_apart or not _reads_overwritten(launches, set(self._inputs.values())):
                    return launches
                writes_apart = True


def _reads_overwritten(launches: Sequence[Kernel], inputs: set[Buffer]) -> bool:
    """Whether a kernel might read an element of an input that another thread has written."""
    earlier: list[Access] = []
    for kernel in launches:
        own = [access for access in kernel.outputs if access.buffer in inputs]
        earlier += own
        written = {access.buffer for access in earlier}
        reads = (x.access for x in kernel.code.inputs)
        if any(x.buffer in written and x not in kernel.outputs for x in reads):
            return True
        if kernel.code.has_channels:  # Its codegen has seen to this.
            continue
        # All of a row group's warps read a row's scalar, and only a reduction synchronises them.
        reduces_rows = any(opcodes.info(step.opcode).reduces_row for step in kernel.code.steps)
        if not reduces_rows and any(access.is_per_row(kernel.row_axes) for access in own):
            return True
    return False
