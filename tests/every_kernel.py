"""Launches every kernel of every op, for the sanitizers. The results are for other tests to check.

Run as `python -m tests.every_kernel`. On a GPU, `--list-missed` fails if a kernel that was
compiled did not run.
"""

import itertools
import os
import sys
from functools import partial
from tempfile import TemporaryDirectory
from unittest import mock

import torch
import torch.nn.functional as F

import fastops
from benchmarks.overrides import kernels
from fastops._specialize import switch
from tests import backend
from tests.fuse.checks import derivatives
from tests.helpers import (
    DEVICE,
    FLOATS,
    INTEGERS,
    ON_GPU,
    OVERRIDES,
    misaligned,
    rand,
    sm_count,
)
from tests.specialize import test_bits

# Given a maker of tensors, each gives a layout that reaches one kernel or one of its paths, when it
# is read into a contiguous tensor.
MAP_LAYOUTS = [
    lambda make: make(4100),
    lambda make: make(4703)[3:],
    lambda make: make(99, 35),
    lambda make: make(9, 96)[:, :64],
    lambda make: make(9, 97)[:, 1:75],
    lambda make: make(5, 397)[:, 1:375],
    lambda make: make(30, 1).expand(30, 50),
    lambda make: make(30, 1).expand(30, 64),
    lambda make: make(9, 900)[:, ::9],
    lambda make: make(90, 4)[:, :2],
    lambda make: make(91, 4)[:, :3],
    lambda make: make(92, 4)[:, :3],
    lambda make: make(4, 3, 9, 3).transpose(1, 2),
]

TILE_LAYOUTS = [
    lambda make: make(96, 80).t(),
    lambda make: make(98, 83).t(),
    lambda make: make(3, 34, 61)[:, 1:33].permute(2, 0, 1),
    lambda make: make(1502, 3).t(),
    lambda make: make(6, 1501).t(),
    lambda make: make(5, 384, 2).permute(2, 1, 0),
]

# With cells and boxes that overlap, with several runs, and with runs that share their slots.
BOX_LAYOUTS = [
    lambda make: make(13, 37, 47).mT,
    lambda make: make(67, 3, 301).permute(2, 1, 0),
    lambda make: make(16, 5).t().expand(130, 5, 16),
]

WIDTHS = [torch.uint8, torch.float16, torch.float32, torch.float64]


def contiguous_like(x, dtype=None):
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=DEVICE)


def split_elements(x, dtype):
    """A view with one more dimension, over the parts of each element."""
    return x[..., None].as_strided((*x.shape, 1), (*x.stride(), 1)).view(dtype)


def copy_as_bools(x):
    """The bools are widened back to the elements of `x`, and the offset keeps them at that."""
    for source in (x, x.flatten()[:1].expand(x.shape)):
        out = misaligned(contiguous_like(x).zero_(), 1)
        for target in (out, contiguous_like(x)):
            fastops.copy_(split_elements(target, torch.bool), split_elements(source, torch.bool))


def with_backward(op, x, incoming=None):
    y = op(x.requires_grad_())
    torch.autograd.grad(y, x, torch.ones_like(y) if incoming is None else incoming)


def run_elementwise(layout):
    def make(dtype):
        return layout(partial(rand, dtype=dtype))

    for dtype in [*FLOATS, *INTEGERS]:
        x = make(dtype)
        fastops.clamp(x, 1, 5, out=contiguous_like(x))
        fastops.clamp(x, x.flatten()[0], x, out=contiguous_like(x))
        fastops.clamp_min(x.contiguous(), x)
    fastops.copy_(contiguous_like(x, torch.complex128), make(torch.complex128))
    for dtype in [*WIDTHS, torch.complex128]:
        copy_as_bools(make(dtype))
    for source, target in itertools.product(
        [*WIDTHS, torch.bfloat16, torch.int32, torch.int64], WIDTHS
    ):
        x = make(source)
        if source == target or source.is_floating_point or target.is_floating_point:
            # The offset keeps a copy's elements from being widened.
            fastops.copy_(misaligned(rand(*x.shape, dtype=target), int(source == target)), x)
            fastops.copy_(contiguous_like(x, target), x)
        fastops.scale_clamp(x, 2, 1, out=contiguous_like(x, target))
        for sizes in (x.shape[-1:], (*x.shape[:-1], 1)):
            scale, bias = rand(*sizes), rand(*sizes, dtype=torch.bfloat16)
            fastops.scale_clamp(x, scale, bias, 0, 6, out=contiguous_like(x, target))

    for dtype in FLOATS:
        shape = make(dtype).shape
        for op in (fastops.relu6, fastops.hardsigmoid, fastops.hardswish):
            op(make(dtype))
            with_backward(op, make(dtype))
            with_backward(op, rand(*shape, dtype=dtype), make(dtype))
        for result in FLOATS[1:]:
            op = partial(fastops.scale_clamp, scale=rand(shape[-1]), max=6, dtype=result)
            with_backward(op, rand(*shape, dtype=dtype), make(result))
        for result in {dtype, torch.promote_types(dtype, torch.float32)}:
            op = partial(fastops.mean, dim=0, dtype=result)
            with_backward(op, rand(2, *shape, dtype=dtype), make(result))
            with_backward(op, rand(1, *shape, dtype=dtype), make(result))
        mask = make(torch.bool)
        for op in (
            partial(fastops.clamp_mean, min=0, max=6),
            partial(fastops.masked_mean, mask=mask),
        ):
            with_backward(partial(op, dim=0), rand(1, *shape, dtype=dtype), make(dtype))
        with_backward(lambda t: fastops.clamped_swiglu((t, t), 7), make(dtype))
        pairs = make({2: torch.float32, 4: torch.float64, 8: torch.complex128}[dtype.itemsize])
        interleaved = split_elements(pairs, dtype)
        with_backward(partial(fastops.clamped_swiglu, limit=7, interleaved=True), interleaved)


def run_far_tiles():
    """Rows too far apart for 32-bit offsets, written and read."""
    for dtype in WIDTHS:
        storage = torch.zeros((2**30 if ON_GPU else 2**17) + 9000, dtype=dtype, device=DEVICE)
        far = storage.as_strided((2, 8000), (len(storage) - 8001, 1))
        fastops.copy_(far, rand(8000, 2, dtype=dtype).t())
        fastops.copy_(contiguous_like(far.t()), far.t())


def reductions(sms):
    """Shapes, dims and a step for the last dimension. Plans depend on the number of SMs."""
    many = 100 * sms
    yield from [((terms, 32 * many + 1), 0, 1) for terms in (3, 7, 9)]
    yield from [((40, 1024), 1, 1), ((40, 1001), 1, 1)]
    yield from [((40, 300), 1, 2), ((40, 1024), 0, 1), ((40, 1023), 0, 1), ((20, 900), 0, 2)]
    yield from [((20, 40 * many), 0, 2), ((17, 8 * many), 0, 1), ((many, 1024), 0, 1)]
    yield from [((many, length), 1, 1) for length in (3, 16, 24, 49, 64)]
    yield from [((15 * many, 3), 1, 1), ((900, 7, 3), 1, 1)]
    # Each with a second pass.
    yield from [((rows, 20 * many), 1, 1) for rows in (1, 3, 5)]
    yield from [((12 * many // width, 8 * width), 0, 1) for width in (1, 16, 128)]
    yield from [((many // 2, width), 0, 1) for width in (3, 49, 257)]
    yield from [((3, many // 2 + 1, 33), 1, 1), ((17, many // 8, 16, 64), (0, 2), 1)]
    yield from [((16, many // 8, length), (0, 2), 1) for length in (3, 4, 7, 16, 17, 40)]
    yield from [((16, many, length), (0, 2), 1) for length in (4, 5, 6, 8)]
    yield from [((20, terms, 301, 3), (0, 2), 1) for terms in (2, 9)]
    yield from [((20, 60, 20, width), (0, 2), 1) for width in (3, 4, 8, 31, 32)]


def run_reductions(shape, dims, step):
    for dtype in FLOATS:
        x = rand(*shape, dtype=dtype)[..., ::step]
        fastops.sum(x, dims)
        fastops.clamp_mean(x, 0, 6, dims)
        for sizes in (x.shape, (*x.shape[:-1], 1)):
            fastops.masked_mean(x, rand(*sizes, dtype=torch.bool), dims)


@fastops.fuse
def gated(x, other):
    return torch.relu(x + other)


def run_evaluator(sms):
    """Each number of elements to a thread, with each way to move an operand."""
    for rows in (3, 16 * sms + 1, 128 * sms + 1):
        for dtype in FLOATS if rows == 3 else FLOATS[1:3]:
            x = rand(rows, 520, dtype=dtype)
            others = [x, x[0], x[:, :1], x[0, 0], rand(rows, 523, dtype=dtype)[:, 3:]]
            others += [rand(520, rows, dtype=dtype).t(), rand(rows, 520, dtype=torch.uint8)]
            for other in others:
                with_backward(partial(gated, other=other.clone() if other is x else other), x)
            with_backward(partial(gated, other=x[0, 0]), x[:, 1:])
            fastops.fuse(lambda x: x[:, 1::2].mul_(2))(x.detach())
            with_backward(fastops.fuse(lambda x: x[:, ::2] * x[:, 1::2]), x)
    with fastops.launch_limits(blocks=3):
        gated(rand(9001, 3), rand(3))


@fastops.fuse
def normalized(x, weight):
    peak = x.abs().amax(-1, keepdim=True)
    return torch.relu(x / peak - x.mean(-1, keepdim=True)) * weight, peak > 3


@fastops.fuse
def reduction_outputs(x, other):
    y = x * other
    return y.sum(0), y.amax(0), y.sum(), y.amin(), (y > 0).long().sum(0)


@fastops.fuse
def centered_and_gated(x):
    return torch.relu(x - x.mean(-1, keepdim=True))


def run_rows(sms):
    """Row groups within a warp and of several, that loop, with whole and ragged rows."""
    for width in (5, 48, 520, 1001, 1152, 4096):
        for dtype in FLOATS if width < 600 else FLOATS[1:2]:
            for rows in (3, 20_000 * sms // width + 1):
                x, weight = rand(rows, width, dtype=dtype), rand(width, dtype=dtype, grad=True)
                for layout in (x, misaligned(x, 1)):
                    y, _ = normalized(layout.requires_grad_(), weight)
                    torch.autograd.grad(y, (layout, weight), y)
                    with_backward(centered_and_gated, layout)
                    reduction_outputs(layout.detach(), x.detach()[:, :1])


@fastops.fuse
def loss_and_more(x, labels):
    columns = torch.arange(x.shape[1], device=x.device, dtype=torch.int32)
    loss = F.cross_entropy(x.float(), labels, label_smoothing=0.1)
    return loss + x.softmax(1).amin(1).sum(), x.argmax(1), columns * 3


def run_losses(sms):
    """Picks on chip and in loops, with one warp to a row and with several, and with edges."""
    for rows, width in ((3, 10), (9, 1001), (8 * sms, 1001), (3, 16392), (sms, 17001)):
        for dtype in FLOATS[1:3]:
            x, labels = rand(rows, width, dtype=dtype), torch.randint(width, (rows,), device=DEVICE)
            for layout in (x, misaligned(x, 1)):
                with_backward(lambda x, labels=labels: loss_and_more(x, labels)[0], layout)


@fastops.fuse
def normalized_by_channel(x, weight, mean, variance):
    return torch.relu(F.batch_norm(x, mean, variance, weight, weight, True))


def run_channels(sms):
    """Strips, several slabs to a block, vectors of four, ragged slabs, splits and joined runs."""
    shapes = (700, 3), (9, 1001), (3, 40, 6, 6), (33, 5, 7, 7), (2, 3, 96, 96), (2, 70, 512)
    for shape in (*shapes, (9, 40 * sms, 6, 6)):
        x, vectors = rand(*shape, dtype=torch.bfloat16), [rand(shape[1]) for _ in range(3)]
        for layout in (x, misaligned(x, 1), x.movedim(1, -1).contiguous().movedim(-1, 1)):
            with_backward(lambda x, vectors=vectors: normalized_by_channel(x, *vectors), layout)


def run_lists():
    """Vectors of four and of eight, misaligned tensors, ragged ends, and several iterations."""
    for dtype in (torch.float32, torch.bfloat16):
        params = test_bits.lists_of(dtype)
        test_bits.adamw_steps(params, test_bits.lists_of(dtype))
        fastops.foreach(lambda x: (x > 0, x.half()))(params)


@fastops.fuse
def exact_reductions(x, dim):
    return x.amax(dim), x.amin(dim), x.long().sum(dim)


def run_second_passes():
    """The reduction engine's, for the evaluator's extremes and integer sums."""
    for dtype in (torch.float32, torch.float64, torch.int64):
        exact_reductions(rand(9001, 7, dtype=dtype), 0)
        exact_reductions(rand(3, 70_001, dtype=dtype), 1)


@fastops.fuse
def dropped(x):
    return F.dropout(x, 0.3)


def run_dropout(sms):
    """Every vector size, with a last sweep that is not whole."""
    for more in (8, 4, 2, 1):
        dropped(rand(20_000 * sms + more, dtype=torch.bfloat16))


def run_small_calls(sms):
    """The ways by single elements, which a call takes for its size."""
    run_elementwise(lambda make: make(5, 70)[:, ::2])
    for dims in (0, (0, 2), (0, 1, 2)):
        run_reductions((30, 20, 5), dims, 2)
    run_reductions((3, 40), 0, 1)
    run_reductions((1000 * sms, 24), 0, 1)  # With a second pass.
    for dtype in FLOATS:
        for first in (torch.float32, torch.float64):
            gated(rand(9, 35, dtype=first).t(), rand(35, 9, dtype=dtype))


def run_specialized(sms):
    with (
        TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, FASTOPS_CACHE_DIR=cache),
        mock.patch.object(switch, "LEAST_ELEMENTS", 0),
        fastops.specialize(wait=True),
    ):
        for _, make in test_bits.CASES.values():
            function, *inputs = make(sms)
            derivatives(fastops.fuse(function), inputs)
        run_lists()


def run_all():
    sms = sm_count()
    with fastops.strict(), fastops.record() as calls:
        with kernels(**OVERRIDES["vectorized"]):
            for layout in MAP_LAYOUTS:
                run_elementwise(layout)
            with kernels(force=["tile"]):
                for layout in TILE_LAYOUTS:
                    run_elementwise(layout)
            with kernels(force=["strided"]):
                run_elementwise(lambda make: make(9, 900)[:, ::9])
            run_far_tiles()
            for case in reductions(sms):
                run_reductions(*case)
                with kernels(force=["direct"]):
                    run_reductions(*case)
            run_evaluator(sms)
            run_rows(sms)
            run_losses(sms)
            run_channels(sms)
            run_lists()
            run_second_passes()
            run_dropout(sms)
            run_specialized(sms)
        with kernels(**OVERRIDES["in_boxes"]):
            for layout in BOX_LAYOUTS:
                run_elementwise(layout)
        run_small_calls(sms)
    return calls


def missed_kernels():
    from buildlib import machine_code

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run_all()
        torch.cuda.synchronize()
    compiled = {torch._C._demangle(k.mangled_name) for k in machine_code.dump("-res-usage")}
    missed = compiled - {event.name for event in profile.events()}
    return len(compiled), sorted(name for name in missed if "probe" not in name)


if __name__ == "__main__":
    backend.set_up()
    if "--list-missed" in sys.argv:
        count, missed = missed_kernels()
        print(f"{len(missed)} of {count} kernels did not run", *missed, sep="\n")
        sys.exit(1 if missed or count == 0 else 0)
    else:
        print(f"{len(run_all())} calls")
