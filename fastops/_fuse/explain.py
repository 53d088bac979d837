"""An account of the kernels that a trace runs on, for `explain`."""

import math
from collections.abc import Iterable, Iterator

import torch

from fastops import _extension
from fastops._fuse.autodiff.backward import Request
from fastops._fuse.codegen.code import Operand, Step
from fastops._fuse.codegen.kernel_ir import is_negative_zero
from fastops._fuse.ir import opcodes
from fastops._fuse.ir.access import Access, Buffer, axes_of
from fastops._fuse.ir.budget import TOO_MUCH_WORK
from fastops._fuse.ir.computation import Input, Output
from fastops._fuse.ir.symbols import Scope, value_of, values_of
from fastops._fuse.runtime.cache import variants_of
from fastops._fuse.runtime.variants import Variant, backward_variants
from fastops._fuse.schedule.regions import Kernel
from fastops._fuse.trace.tracer import Refusal, Trace
from fastops._specialize import switch


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:.4g} {('B', 'kB', 'MB', 'GB')[power]}"


def _width(buffer: Buffer) -> float:
    return 1 / 8 if buffer.is_bits else buffer.dtype.itemsize * buffer.has_memory


def _bytes_of(launch: Kernel) -> float:
    def touched(access: Access) -> float:
        axes = axes_of(access.index)
        return float(
            math.prod(value_of(launch.sizes[axis]) for axis in axes) * _width(access.buffer)
        )

    return sum(map(touched, launch.accesses()))


def _step(step: Step) -> str:
    info = opcodes.info(step.opcode)
    parts = [*["per row:"] * step.is_per_row, step.opcode.name.lower()]
    if info.has_slot:
        parts.append(f"slot {step.slot} ({_name(step.slot_dtype)})")
    if info.reads_a:
        parts.append(f"a={value_of(step.a):g}")
    if info.reads_b and not is_negative_zero(step.b):
        parts.append(f"b={value_of(step.b):g}")
    return " ".join(parts)


def _slots(launch: Kernel, operands: Iterable[Operand]) -> str:
    def operand(access: Access, slot: int) -> str:
        kind = "bits" if access.buffer.is_bits else _name(access.buffer.dtype)
        if not access.buffer.has_memory:
            kind = "an assertion" if access.buffer.dtype is torch.bool else "positions"
        reduce_op = f"the {access.reduction.reduce.op.name.lower()} in " if access.reduction else ""
        is_in_row_slot = access.is_per_row(launch.row_axes) and not launch.code.has_channels
        return f"{reduce_op}{kind} ({'row ' * is_in_row_slot}slot {slot})"

    return ", ".join(operand(x.access, x.slot) for x in operands)


def _part(launch: Kernel, part: int) -> Iterator[str]:
    code = launch.code
    if inputs := _slots(launch, (x for x in code.inputs if x.part == part)):
        yield f"reads {inputs}"
    yield from (f"  {_step(step)}" for step in code.steps if step.part == part)
    if outputs := _slots(launch, (x for x in code.outputs if x.part == part)):
        yield f"writes {outputs}"


def _specializing(launch: Kernel) -> str:
    if not switch.is_enabled():
        return ""
    calls_math = any(
        _extension.native.calls_math_library(opcodes.info(step.opcode).number, step.type)
        for step in launch.code.steps
    )
    reason = switch.why_not(int(math.prod(values_of(launch.sizes))), calls_math)
    return f", not specialized because {reason}" if reason else ", to be specialized"


def _launch(launch: Kernel) -> Iterator[str]:
    code, sizes = launch.code, values_of(launch.sizes)
    kind, rows = "columns" if any(x.reduction for x in launch.outputs) else "pointwise", ""
    if code.has_channels:
        kind = "channels"
        rows = f" with {math.prod(sizes[axis] for axis in launch.row_axes)} elements in each"
    elif launch.row_axes:
        length = math.prod(sizes[axis] for axis in launch.row_axes)
        is_on_chip = launch.has_whole_rows and not code.loops
        kind = "long_rows" if code.loops else "rows"
        rows = f" in rows of {length}{' on chip' * is_on_chip}"
    steps = f"{len(code.steps)} steps{_specializing(launch)}"
    yield f"  {kind} kernel over {list(sizes)}{rows}, {steps}"
    for part in range(2 * (code.loops or code.has_channels) + 1):
        yield from [f"    in a loop over the {'row' if code.loops else 'channel'}:"] * (part % 2)
        yield from (f"    {'  ' * (part % 2)}{line}" for line in _part(launch, part))


def _direction(title: str, variant: Variant, comparison: str = "") -> Iterator[str]:
    count = len(variant.launches) + len(variant.computation.draws)
    moved = sum(map(_bytes_of, variant.launches))
    yield f"{title}: {count} kernel{'s' * (count != 1)}, moving {_size(moved)}{comparison}"
    for draw in variant.computation.draws:
        what = "PyTorch's bernoulli_" if draw.vec_size is None else "dropout's mask, as bits,"
        yield f"  first {what} over {list(values_of(draw.node.shape))}"
    for launch in variant.launches:
        yield from _launch(launch)


def _saved(x: Input | Output, variant: Variant) -> str:
    shape = list(values_of(x.node.shape))
    if x.bit_strides is not None:
        return f"one bit per element of {shape} ({_size(math.prod(shape) / 8)})"
    computation = variant.computation
    if isinstance(x, Input) and x.draw:
        role = "a random mask"
    elif isinstance(x, Input) or x in computation.results:
        role = "an input" if isinstance(x, Input) else "an output"
    elif any(y and y.node is x.node for y in (*computation.inputs, *computation.results)):
        role = f"a copy of an {'input' if x.node in computation.leaves else 'output'}"
    else:
        role = "an intermediate"
    return (
        f"{role}, {_name(x.node.dtype)} {shape} ({_size(math.prod(shape) * x.node.dtype.itemsize)})"
    )


def describe(made: Trace) -> str:
    if isinstance(variants := variants_of(made), Refusal):
        return f"Runs as written: {variants.reason}"
    if (found := variants.variant_for(made.numbers)) is None:
        return f"Runs as written: {TOO_MUCH_WORK}"
    forward, _ = found
    computation = forward.computation
    with Scope(dict(forward.pool), made.numbers).entered():
        lines = list(
            _direction("Forward", forward, f" where eager moves {_size(made.eager_bytes)}")
        )
        if grad_fns := computation.grad_fns:
            has_gradient = bytes(y is fn.outputs[0] for fn in grad_fns for y in fn.outputs)
            is_needed = bytes(any(x in fn.edges for fn in grad_fns) for x in computation.edges)
            is_tracked = bytes(sum(len(fn.saved) + 1 for fn in grad_fns))
            runs, addend_counts = bytes([True] * len(grad_fns)), bytes(len(is_needed))
            request = Request(runs, has_gradient, addend_counts, b"", is_needed, is_tracked)
            variants = backward_variants(forward, request)
            saved = "; ".join(_saved(x, forward) for x in computation.saved)
            lines.append(f"Backward keeps {saved or 'nothing'}")
            if backward := variants.variant_for(made.numbers):
                lines += _direction("Backward", backward[0])
            else:
                lines.append(f"Backward runs PyTorch's kernels: {TOO_MUCH_WORK}")
    return "\n".join(lines)
