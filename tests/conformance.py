"""PyTorch's own OpInfo and ModuleInfo inputs, against every drop-in and under fastops.enabled().

Run as `python -m tests.conformance [FILE.json]`. It needs a process of its own, because importing
PyTorch's test data freezes `torch.backends`.
"""

import itertools
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

import fastops
from benchmarks import report
from tests import backend
from tests.helpers import DEVICE, FLOATS, ON_GPU, assert_same, whole_numbers

EMULATED_ELEMENTS = 10_000


def cast(dtype):
    """`copy` always copies, where `x.half()` may return `x`."""
    return lambda x, **options: (
        fastops.copy(x, dtype=dtype, **options)
        if x.dtype != dtype
        else x.to(dtype=dtype, **options)
    )


def pool(module):
    return lambda x, output_size: module(output_size)(x)


# By OpInfo name: the drop-in and its in-place variant. `to` has none, but is routed.
DROP_INS = {
    "nn.functional.hardtanh": (fastops.hardtanh, fastops.hardtanh_),
    "nn.functional.relu": (fastops.relu, fastops.relu_),
    "nn.functional.relu6": (fastops.relu6, partial(fastops.relu6, inplace=True)),
    "nn.functional.hardsigmoid": (fastops.hardsigmoid, partial(fastops.hardsigmoid, inplace=True)),
    "nn.functional.hardswish": (fastops.hardswish, partial(fastops.hardswish, inplace=True)),
    "clamp": (fastops.clamp, fastops.clamp_),
    "clamp_min": (fastops.clamp_min, None),
    "clamp_max": (fastops.clamp_max, None),
    "clone": (fastops.clone, None),
    "contiguous": (fastops.contiguous, None),
    "to": (None, None),
    "half": (cast(torch.float16), None),
    "bfloat16": (cast(torch.bfloat16), None),
    "float": (cast(torch.float32), None),
    "sum": (fastops.sum, None),
    "mean": (fastops.mean, None),
    "nn.functional.adaptive_avg_pool1d": (pool(fastops.nn.AdaptiveAvgPool1d), None),
    "nn.functional.adaptive_avg_pool2d": (pool(fastops.nn.AdaptiveAvgPool2d), None),
    "nn.functional.adaptive_avg_pool3d": (pool(fastops.nn.AdaptiveAvgPool3d), None),
}

# A fallback equals PyTorch trivially, so this many direct and routed cases must run on our kernels.
# Each is about a tenth below the emulator's count, as the samples vary with torch and the device.
LEAST_ON_KERNELS = {
    "hardtanh": (530, 530),
    "relu": (560, 560),
    "relu6": (530, 530),
    "hardsigmoid": (240, 0),
    "hardswish": (28, 0),
    "clamp": (270, 270),
    "clamp_min": (760, 760),
    "clamp_max": (760, 760),
    "clone": (770, 770),
    "contiguous": (770, 480),
    "to": (0, 210),
    "half": (300, 330),
    "bfloat16": (300, 330),
    "float": (300, 330),
    "sum": (72, 72),
    "mean": (72, 72),
    "adaptive_avg_pool1d": (28, 28),
    "adaptive_avg_pool2d": (22, 22),
    "adaptive_avg_pool3d": (28, 28),
    "nn.AdaptiveAvgPool1d": (25, 25),
    "nn.AdaptiveAvgPool2d": (25, 25),
    "nn.AdaptiveAvgPool3d": (22, 22),
    "nn.Hardswish": (7, 0),
    "nn.Hardtanh": (11, 11),
    "nn.ReLU": (14, 14),
    "nn.ReLU6": (14, 14),
}
if not ON_GPU:  # There these leave such small inputs to PyTorch.
    LEAST_ON_KERNELS |= {
        f"nn.{name}": (10, 0)
        for name in (
            "BatchNorm1d",
            "BatchNorm2d",
            "BatchNorm3d",
            "GroupNorm",
            "LayerNorm",
            "RMSNorm",
        )
    }


def clamp_to_expanded_bounds(x, low, high):
    """A listed difference: PyTorch's backward fails if `high` makes the result larger."""
    torch.clamp(x, low, high)
    return torch.clamp(x, *torch.broadcast_tensors(low, high))


def outcome(function, args, kwargs):
    """The type of the error, or the result and its gradients."""
    leaves = [
        value
        for value in (*args, *kwargs.values())
        if isinstance(value, torch.Tensor) and value.requires_grad
    ]
    try:
        result = function(*args, **kwargs)
        if not result.requires_grad:
            return [result]
        incoming = torch.arange(result.numel(), device=result.device).remainder(5).sub(2)
        incoming = incoming.to(result.dtype).view(result.shape)
        return [result, *torch.autograd.grad(result, leaves, incoming, allow_unused=True)]
    except Exception as error:
        return type(error)


def compare(name, x, actual, expected):
    if isinstance(actual, type) or isinstance(expected, type):
        assert actual is expected, f"{actual!s:.60} where PyTorch gives {expected!s:.60}"
        return
    assert actual[0].stride() == expected[0].stride(), "the strides differ"
    assert [t is None for t in actual] == [t is None for t in expected], "the gradients differ"
    adds = any(word in name.lower() for word in ("sum", "mean", "pool", "entropy", "norm"))
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours is None:
            continue
        if not ON_GPU and index > 0 and ours.shape == x.shape:
            # The CPU has its own rule for the gradient at NaN.
            ours, theirs = (grad.masked_fill(x.isnan(), 0) for grad in (ours, theirs))
        if adds or not ON_GPU or ours.dtype == torch.complex32:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        else:
            assert_same(ours, theirs, strides=False)


class Tally:
    def __init__(self):
        self.counts = defaultdict(Counter)
        self.failures = []

    def check(self, name, ours, theirs, args, kwargs):
        x = args[0]
        if not ON_GPU and isinstance(x, torch.Tensor) and x.numel() > EMULATED_ELEMENTS:
            return
        expected = outcome(theirs, args, kwargs)
        self.counts[name]["errors"] += isinstance(expected, type)
        for way, function in (("direct", ours), ("routed", theirs)):
            if function is None:
                continue
            with fastops.enabled() if way == "routed" else nullcontext():
                actual = outcome(function, args, kwargs)
                # Making the incoming gradient copies too, so the forward alone is counted.
                with fastops.record() as calls, torch.no_grad():
                    outcome(function, args, kwargs)
            self.counts[name][way] += 1
            self.counts[name][f"{way}_on_kernels"] += any(call.kernel for call in calls)
            if "pool" in name.lower() and not any(call.kernel for call in calls):
                # PyTorch's own pooling ran, and its backward adds atomically, in no fixed order.
                actual, expected = (o if isinstance(o, type) else o[:1] for o in (actual, expected))
            try:
                if name == "clamp" and expected is RuntimeError and not isinstance(actual, type):
                    compare(name, x, actual, outcome(clamp_to_expanded_bounds, args, kwargs))
                else:
                    compare(name, x, actual, expected)
            except BaseException as error:
                self.failures.append(f"{name}, {way}, {x.dtype} {tuple(x.shape)}: {error}")

    def shortfalls(self):
        return [
            f"{name}, {way}: {count} cases ran on our kernels, not at least {least}"
            for name, leasts in LEAST_ON_KERNELS.items()
            for way, least in zip(("direct", "routed"), leasts, strict=True)
            if (count := self.counts[name][f"{way}_on_kernels"]) < least
        ]


def on_a_copy(function):
    def call(x, *args, **kwargs):
        # Not clone(), which is routed and would count as a kernel.
        writable = x.mul(x.new_ones(()))
        return function(writable, *args, **{k: v for k, v in kwargs.items() if k != "inplace"})

    return function and call


def check_functions(tally):
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        if op.name not in DROP_INS:
            continue
        name = op.name.removeprefix("nn.functional.")
        ours, ours_in_place = DROP_INS[op.name]
        in_place = torch.clamp_ if name == "clamp" else partial(op.op, inplace=True)
        for dtype in sorted(op.supported_dtypes(DEVICE.type), key=str):
            wants_grad = dtype.is_floating_point and dtype in op.supported_backward_dtypes(
                DEVICE.type
            )
            for sample in op.reference_inputs(DEVICE, dtype):
                if wants_grad and sample.input.dtype == dtype:
                    sample.input = sample.input.detach().requires_grad_()
                call = (sample.input, *sample.args), sample.kwargs
                tally.check(name, ours, op.op, *call)
                if ours_in_place:
                    tally.check(name, on_a_copy(ours_in_place), on_a_copy(in_place), *call)
        for error in op.error_inputs(DEVICE) if op.error_inputs_func else []:
            sample = error.sample_input
            tally.check(name, ours, op.op, (sample.input, *sample.args), sample.kwargs)


def check_modules(tally):
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        ours = getattr(fastops.nn, info.module_cls.__name__, None)
        if ours is None or not issubclass(ours, info.module_cls):
            continue
        # In 16 bits PyTorch rounds a loss twice, and a norm's statistics too. So tests/fuse/ judges
        # those by float64.
        is_loss, is_norm = ours is fastops.nn.CrossEntropyLoss, "Norm" in ours.__name__
        for dtype in [torch.float32, torch.float64] if is_loss or is_norm else FLOATS:
            for sample in info.module_inputs_func(info, DEVICE, dtype, True, True):
                made, called = sample.constructor_input, sample.forward_input
                modules = (kind(*made.args, **made.kwargs) for kind in (ours, info.module_cls))
                modules = (x.to(DEVICE, dtype) if is_norm else x for x in modules)
                tally.check(f"nn.{ours.__name__}", *modules, called.args, called.kwargs)


def check_global_pools(tally):
    """PyTorch's samples seldom ask for an output size of 1, and only that runs on our kernels."""
    for dims, dtype in itertools.product((1, 2, 3), FLOATS):
        name = f"AdaptiveAvgPool{dims}d"
        kinds = getattr(fastops.nn, name), getattr(torch.nn, name)
        function = getattr(torch.nn.functional, f"adaptive_avg_pool{dims}d")
        batch = whole_numbers(2, 3, *(4, 2, 8)[:dims], dtype=dtype)
        channels_last = batch.movedim(1, -1).contiguous().movedim(-1, 1)
        for x, size in itertools.product((batch, batch[0], channels_last), (1, (1,) * dims)):
            x = x.detach().requires_grad_()
            tally.check(f"adaptive_avg_pool{dims}d", pool(kinds[0]), function, (x, size), {})
            tally.check(f"nn.{name}", *(kind(size) for kind in kinds), (x,), {})


def main():
    backend.set_up()
    warnings.simplefilter("ignore")
    tally = Tally()
    check_functions(tally)
    check_modules(tally)
    check_global_pools(tally)
    results = [{"case": name, **counts} for name, counts in tally.counts.items()]
    print(report.conformance_table(results), *tally.failures[:40], sep="\n")
    if tally.failures:
        sys.exit(f"{len(tally.failures)} cases differ from PyTorch.")
    if shortfalls := tally.shortfalls():
        sys.exit("\n".join(shortfalls))
    if len(sys.argv) > 1:
        report.write_json(Path(sys.argv[1]), results)


if __name__ == "__main__":
    main()
