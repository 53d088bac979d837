"""A partition in the form that the extension reads. csrc/torch/fuse/schedule.h has the fields."""

from collections.abc import Sequence
from types import SimpleNamespace as Struct

import torch

from fastops._fuse.codegen.code import Operand
from fastops._fuse.ir import opcodes
from fastops._fuse.ir.access import Buffer, index_key
from fastops._fuse.ir.computation import Computation, Draw, Input, Output
from fastops._fuse.ir.prims import Cat, Rearrange
from fastops._fuse.ir.symbols import Formulas, Number, Shape, product
from fastops._fuse.schedule.regions import Kernel

_START, _MEMORY = -1, -1


def _autograd(
    computation: Computation, ids: dict[Input | Output, int]
) -> tuple[list[Struct], list[list[int]]]:
    """The nodes, and the gates that csrc/torch/fuse/gradients.h describes."""
    grad_fns = computation.grad_fns
    edge_ids = {x: i for i, x in enumerate(computation.edges)}
    users = {x: tuple(fn for fn in grad_fns if x in fn.edges) for x in edge_ids}
    gated = {fn for x, own in users.items() if len(own) > isinstance(x, Input) for fn in own}
    gated |= {fn for fn in grad_fns if users[fn.outputs[0]]}
    # Autograd comes to the oldest node last, so it can be the gate of the inputs that it alone has.
    oldest = next((fn for fn in grad_fns if fn in gated), None)
    # Inputs share a gate only if the same nodes reach them, so that it adds no dependency.
    gates: dict[object, list[int]] = {}
    for x in computation.inputs:
        if not gated.isdisjoint(users[x]) and users[x] != (oldest,):
            gates.setdefault(users[x], []).append(ids[x])
    nodes = [
        Struct(
            outputs=[ids[y] for y in fn.outputs],
            edges=[edge_ids[x] for x in fn.edges],
            saved=[ids[x] for x in fn.saved],
            is_gated=fn in gated,
            # An overwritten input's hooks may be on any node between it and ours.
            may_defer=fn is not oldest
            and not any(isinstance(x, Output) and x.into for x in fn.edges),
            is_identity=fn.is_identity,
        )
        for fn in grad_fns
    ]
    return nodes, list(gates.values())


def _keeps_order(computation: Computation) -> bool:
    """Whether eager's gradients are contiguous, as ours then are, if those that come in are."""
    tensors: list[Input | Output] = [*computation.inputs, *computation.outputs]
    ops = [x.op for x in computation.computed()]
    orders = [list(reversed(x.order)) for x in tensors]
    orders += [[d for d in op.dims if d is not None] for op in ops if isinstance(op, Rearrange)]
    # The gradient of a `cat` is cut into views.
    return all(x == sorted(x) for x in orders) and not any(isinstance(op, Cat) for op in ops)


def _is_written_bit_by_bit(bits: Buffer, launches: Sequence[Kernel]) -> Number:
    """Not 0 if it may be. A kernel then reads the word around each bit, which should be defined.

    No result depends on this, so it notes no guards.
    """
    writes = [(kernel, x) for kernel in launches for x in kernel.outputs if x.buffer is bits]
    if len(writes) != 1:
        return len(writes)
    kernel, access = writes[0]
    full = [x for x in kernel.outputs if not x.is_per_row(kernel.row_axes)]
    is_in_order = access in full and all(
        not x.reduction and index_key(x.index) == index_key(access.index) for x in full
    )
    if not is_in_order:
        return 1
    if kernel.row_axes and not kernel.code.has_channels:
        return product([kernel.sizes[axis] for axis in kernel.row_axes]) % 32
    return product(kernel.sizes) % 8


class Schedule:
    """Adds the numbers that it refers to to `formulas`."""

    def __init__(
        self,
        computation: Computation,
        buffers: dict[Input | Output, Buffer],
        launches: Sequence[Kernel],
        formulas: Formulas,
    ) -> None:
        self._place_of = formulas.place_of
        uses = [dict.fromkeys(x.buffer for x in launch.accesses()) for launch in launches]
        every = dict.fromkeys([*buffers.values(), *(buffer for used in uses for buffer in used)])
        self._ids = {buffer: i for i, buffer in enumerate(x for x in every if x.has_memory)}

        self.input_count = len(computation.inputs)
        self.draws = [self._draw(draw, computation.inputs) for draw in computation.draws]
        self.tensors = [self._spec(buffer, launches) for buffer in self._ids]
        self.kernels = [self._kernel(launch) for launch in launches]
        lasting = set(buffers.values())
        # Memory must not run out once an input has been overwritten.
        overwritten = {buffers[y] for y in computation.outputs if y.into}
        written = ({access.buffer for access in x.outputs} for x in launches)
        writers = (i for i, own in enumerate(written) if own & overwritten)
        first_write = next(writers, len(launches))
        aliases = {buffers[y]: buffers[y.alias_of] for y in computation.outputs if y.alias_of}
        self.aliases = [(self._ids[own], self._ids[other]) for own, other in aliases.items()]
        for buffer, tensor in list(self._ids.items())[self.input_count :]:
            if buffer in aliases:
                continue
            users = [i for i, used in enumerate(uses) if buffer in used]
            self.kernels[min(users[0], first_write)].makes.append(tensor)
            if buffer not in lasting:
                self.kernels[users[-1]].frees.append(tensor)

        ids = {x: self._ids[buffer] for x, buffer in buffers.items() if buffer.has_memory}
        self.results = [None if x is None else ids[x] for x in computation.results]
        self.writes = [(ids[y], y.version) for y in computation.outputs if y.into or y.version]
        self.nodes, self.gates = _autograd(computation, ids)
        may_reorder = self.nodes and not _keeps_order(computation)
        self.reordered_inputs = [ids[x] for x in computation.tracked_inputs() if may_reorder]

    def _places(self, numbers: Shape) -> list[int]:
        return [self._place_of(number) for number in numbers]

    def _draw(self, draw: Draw, inputs: Sequence[Input]) -> Struct:
        aligned = (i for i, x in enumerate(inputs) if x.node is draw.aligned_input)
        return Struct(
            probability=self._place_of(draw.probability),
            vec_size=self._place_of(0 if draw.vec_size is None else draw.vec_size),
            numel=self._place_of(product(draw.node.shape)),
            aligned_input=next(aligned, None),
        )

    def _spec(self, buffer: Buffer, launches: Sequence[Kernel]) -> Struct:
        dtype, sizes, strides, is_cleared = buffer.dtype, buffer.shape, buffer.strides or (), 0
        if buffer.is_bits:
            dtype, sizes, strides = torch.uint8, ((product(buffer.shape) + 31) // 32 * 4,), (1,)
            is_cleared = _is_written_bit_by_bit(buffer, launches)
        layout = {"sizes": self._places(sizes), "strides": self._places(strides)}
        return Struct(dtype=dtype, **layout, starts_at_zero=self._place_of(is_cleared))

    def _access(self, operand: Operand, rows: Sequence[int], *, is_output: bool) -> Struct:
        access, slot, part = operand
        buffer, reduction, place = access.buffer, access.reduction, self._place_of
        terms = [
            Struct(axis=axis, dim=dim if buffer.strides is None else _MEMORY, step=place(step))
            for dim, position in enumerate(access.index)
            for axis, step in ((_START, position.start), *position.steps)
            if type(step) is not int or step
        ]
        return Struct(
            tensor=self._ids.get(buffer),
            slot=slot,
            part=part,
            is_output=is_output,
            owns_slot=access.is_broadcast and not is_output,
            is_bits=buffer.is_bits,
            is_per_row=access.is_per_row(rows),
            terms=terms,
            reduce_op=reduction.reduce.op.number if reduction else 0,
            slot_dtype=(reduction or buffer).dtype,
            dtype=buffer.dtype,
            scale=place(reduction.reduce.scale if reduction else 1),
        )

    def _kernel(self, launch: Kernel) -> Struct:
        code, rows, place = launch.code, launch.row_axes, self._place_of
        accesses = [self._access(x, rows, is_output=True) for x in code.outputs]
        accesses += [self._access(x, rows, is_output=False) for x in code.inputs]
        instructions = [
            Struct(step=x, opcode=opcodes.info(x.opcode).number, a=place(x.a), b=place(x.b))
            for x in code.steps
        ]
        return Struct(
            sizes=self._places(launch.sizes),
            accesses=accesses,
            instructions=instructions,
            slot_bytes=code.slot_bytes,
            row_slot_bytes=code.row_slot_bytes,
            loops=code.loops,
            # The channels kernel goes by its operands' strides.
            row_axes=0 if code.has_channels else sum(1 << axis for axis in rows),
            has_channels=code.has_channels,
            has_whole_rows=launch.has_whole_rows,
            makes=[],
            frees=[],
        )
