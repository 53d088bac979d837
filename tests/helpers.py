"""Inputs and comparisons. On the emulator, CPU tensors play the part of CUDA tensors."""

import copy
import io
import math
import os
import pickle
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import pytest
import torch

import fastops
from benchmarks.overrides import kernels
from fastops import _extension

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
ONE_PER_WIDTH = [torch.uint8, torch.float16, torch.float32, torch.float64]
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

NAN, INF = math.nan, math.inf


def tensor(values, dtype=torch.float32, grad=False):
    return torch.tensor(values, dtype=dtype, device=DEVICE, requires_grad=grad)


def rand(*shape, dtype=torch.float32, grad=False):
    """Values on both sides of every activation's bounds."""
    if dtype.is_floating_point or dtype.is_complex:
        wide = dtype if dtype in (torch.float64, torch.complex64, torch.complex128) else None
        return (torch.randn(shape, dtype=wide, device=DEVICE) * 4).to(dtype).requires_grad_(grad)
    low, high = (0, 2) if dtype == torch.bool else (-100, 100)
    return torch.randint(low, high, shape, device=DEVICE).to(dtype)


def whole_numbers(*shape, dtype=torch.float32):
    """Small enough that float32 sums them exactly, in any order."""
    return torch.randint(-8, 9, shape, device=DEVICE).to(dtype)


def every_bit_pattern(dtype):
    patterns = torch.arange(256**dtype.itemsize, device=DEVICE)
    return patterns.to(BITS[dtype.itemsize]).view(dtype)


def misaligned(x, offset):
    """A copy of `x` that starts `offset` elements into its storage."""
    return torch.cat([x.new_zeros(offset), x.flatten()])[offset:].view(x.shape)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


# Views of a (4, 6, 10, 24) tensor.
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": channels_last,
    "transposed": lambda x: x.transpose(1, 3),
    "sliced": lambda x: x[:, 1:, :, 3:22],
    "stepped": lambda x: x[..., ::2],
    "misaligned": lambda x: x.flatten()[3:],
    "short_rows": lambda x: x[..., :3],
    "sliced_channels_last": lambda x: channels_last(x)[:, 1:, ::2],
    "scalar": lambda x: x[1, 2, 3, 4],
    "empty": lambda x: x[:, :0],
}
LAYOUT_SHAPE = (4, 6, 10, 24)


def assert_same(actual, expected, strides=True):
    """Bit for bit, except that any NaN equals any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if strides:
        assert actual.stride() == expected.stride()
    actual, expected = actual.detach(), expected.detach()
    if actual.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    bits = BITS[actual.element_size()]
    differs = actual.view(bits) != expected.view(bits)
    if actual.is_floating_point():
        differs &= ~(actual.float().isnan() & expected.float().isnan())
    if differs.any():
        index = tuple(differs.nonzero()[0].tolist())
        pytest.fail(
            f"{int(differs.sum())} of {differs.numel()} differ, first at {index}: "
            f"{actual[index].item()} != {expected[index].item()}"
        )


def assert_values(actual, values):
    assert_same(actual, tensor(values, actual.dtype), strides=False)


def gradient(op, x, incoming=None):
    x = x.detach().requires_grad_()
    y = op(x)
    return torch.autograd.grad(y, x, torch.ones_like(y) if incoming is None else incoming)[0]


def assert_copies_into(storage, view, source, write=fastops.copy_, expected=torch.Tensor.copy_):
    """Writes into `view(storage)`, and checks all of the storage, so the guard elements too."""
    reference = storage.clone()
    expected(view(reference), source)
    write(view(storage), source)
    assert_same(storage, reference)


def launches_of(function, *args, **kwargs):
    with fastops.record() as calls:
        result = function(*args, **kwargs)
    return result, sum(not call.fallback for call in calls)


def fused_launches(function, *args):
    with fastops.record() as calls:
        function(*args)
    return sum(call.op == "fuse" for call in calls)


@contextmanager
def uses(*names):
    """Forces these kernels, and checks that they could take the calls, in this order."""
    forced = {name.removeprefix("narrow_") for name in names} & {*_extension.native.KERNELS}
    with kernels(force=forced), fastops.record() as calls:
        yield calls
    assert [call.kernel for call in calls] == list(names), [str(call) for call in calls]


def sm_count():
    """Not a constant, because asking starts CUDA, which importing this file should not."""
    if ON_GPU:
        return torch.cuda.get_device_properties().multi_processor_count
    return int(os.environ.get("FASTOPS_EMULATE_SMS", 2))


def check_copy(source, dtype=None, offset=0):
    """Copies into a contiguous tensor in the middle of a larger one."""
    guard = 32
    start = guard + offset
    storage = rand(source.numel() + 2 * guard + offset, dtype=dtype or source.dtype)
    assert_copies_into(
        storage, lambda s: s[start : start + source.numel()].view(source.shape), source
    )


# Ways to run a test. The last two let small tensors reach the kernels of large calls.
_FOR_SMALL_CALLS = ["strided", "short_strided", "direct", "scalar_columns", "scalar_pointwise"]
OVERRIDES = {
    "as_planned": {},
    "vectorized": {"forbid": [*_FOR_SMALL_CALLS, "box"]},
    "in_boxes": {"forbid": _FOR_SMALL_CALLS, "force": ["box"]},
}


def with_overrides(*names):
    return pytest.mark.parametrize("_overrides", names, indirect=True)


also_as_planned = with_overrides("vectorized", "as_planned")
also_in_boxes = with_overrides("vectorized", "in_boxes")


@contextmanager
def falls_back(reason):
    with fastops.record() as calls:
        yield
    assert any(re.search(reason, call.fallback or "") for call in calls), calls


def assert_same_outcome(ours, theirs):
    """Both calls give the same tensor, or raise the same error."""
    try:
        expected = theirs()
    except Exception as error:
        with pytest.raises(type(error)) as raised:
            ours()
        assert not isinstance(raised.value, fastops.FallbackError)
        if not isinstance(error, TypeError):  # Those quote the call, keywords and all.
            assert str(raised.value) == str(error)
    else:
        assert_same(ours(), expected)


def restored_copies(module):
    """By deepcopy, pickle and torch.save. A pickle may not name our private files, which move."""
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    pickled = pickle.dumps(module)
    assert b"fastops._" not in pickled
    return copy.deepcopy(module), pickle.loads(pickled), torch.load(file, weights_only=False)


def skip_without_the_hub(name):
    from huggingface_hub import hf_hub_url

    try:
        urlopen(hf_hub_url(name, "config.json"), timeout=10).close()
    except URLError as error:
        if isinstance(error, HTTPError):  # The hub did answer.
            raise
        pytest.skip(f"there is no network: {error.reason}")


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
