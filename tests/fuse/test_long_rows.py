"""The kernel that loops over rows which are too long for the chip."""

import math

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import assert_near, check_forward, derivatives, mean_errors
from tests.helpers import (
    DEVICE,
    assert_same,
    misaligned,
    rand,
    sm_count,
    uses,
    whole_numbers,
)

LENGTHS = [16385, 16392, 17001, 20480, 33002]


def kernels_of(function, *args):
    with fastops.record() as calls:
        derivatives(fastops.fuse(function), args)
    return [call.kernel for call in calls]


def every_reduction(x, weight):
    h = x.float() * weight + 0.0  # Which zero is the greater depends on the order.
    low = h.amin(-1, keepdim=True)
    raised = h - low
    return (
        (raised - raised.sum(-1, keepdim=True)).to(x.dtype),
        raised > 3,
        h.amax(-1),
        h.abs().amax(-1),
        (h * h).sum(-1),
        (h * weight).sum(-1).sum(),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("limits", [{}, {"blocks": 2}], ids=str)
def test_every_reduction(length, dtype, limits):
    args = whole_numbers(5, length, dtype=dtype), whole_numbers(length, dtype=dtype).sign()
    with fastops.launch_limits(**limits), uses("long_rows"):
        check_forward(every_reduction, *args, compare=assert_same)


VIEWS = {
    "misaligned": lambda make, n: misaligned(make(3, n), 3),
    "rows with gaps": lambda make, n: make(3, n + 5)[:, 2 : n + 2],
    "all but the last token": lambda make, n: make(2, 3, n)[:, :-1],
    "stepped": lambda make, n: make(2, 2 * n)[:, ::2],
    "expanded": lambda make, n: make(1, n).expand(3, n),
    "one row": lambda make, n: make(n),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("length", [16400, 16387])
@pytest.mark.parametrize("view", VIEWS)
def test_layouts(view, length, dtype):
    def function(x, other):
        h = x.float() + other
        return (h - h.amin(-1, keepdim=True)).to(x.dtype), h.sum(-1)

    x = VIEWS[view](lambda *shape: whole_numbers(*shape).abs().to(dtype), length)
    with uses("long_rows"):
        check_forward(
            function, x, misaligned(whole_numbers(*x.shape).abs(), 1), compare=assert_same
        )


def test_odd_rows_move_in_vectors():
    x = rand(3, 50257, dtype=torch.bfloat16)
    with uses("long_rows") as calls:
        fastops.fuse(lambda x: x.softmax(-1))(x)
    assert "in=flat,flat out=flat" in calls[0].plan


def test_a_row_of_several_dimensions():
    def function(x, bias):
        h = x + bias
        return h - h.amax((1, 2), keepdim=True) - h.sum((1, 2), keepdim=True)

    for x in (whole_numbers(3, 130, 131), whole_numbers(3, 136, 140)[..., 4:132]):
        with uses("long_rows"):
            check_forward(function, x, whole_numbers(x.shape[1], 1), compare=assert_same)


def test_a_row_is_overwritten_only_in_its_last_loop():
    def function(x):
        total = (x - x.amax(-1, keepdim=True)).sum(-1)
        x.add_(1)
        return total

    with uses("long_rows"):
        check_forward(function, whole_numbers(3, 17001), compare=assert_same)


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (lambda x: x.logsumexp(-1), 1),
        (lambda x: (x - x.amax(-1, keepdim=True)).exp().sum(-1), 1),
        (lambda x: (x.float() / 0.7).log_softmax(-1), 2),
        (lambda x: x.softmax(-1), 2),
        (lambda x: F.layer_norm(x, x.shape[-1:]), 3),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_softmax_finds_its_maximum_and_its_sum_in_one_loop(function, loops, dtype):
    x = rand(3, 17001, dtype=dtype)
    with uses("long_rows") as calls:
        ours = fastops.fuse(function)(x)
    assert f"loops={loops}" in calls[0].plan
    assert_near(ours, function(x.float()).to(ours.dtype))


def special_rows():
    x = rand(9, 17001)
    x[0] = -math.inf
    x[1, :16000] = -math.inf  # Some threads see nothing else.
    x[2, 777] = math.inf
    x[3, -1] = math.nan
    x[4] = torch.finfo(torch.float32).min
    x[5] += 1e6
    x[6] = torch.arange(17001, device=DEVICE) / 100  # The maximum grows at every step.
    x[7, 0] = 3e38
    x[7, 1] = -3e38
    return x


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_infinities_and_large_values(name):
    x = special_rows()
    with uses("long_rows"):
        ours = fastops.fuse(lambda x: getattr(torch, name)(x, -1))(x)
    expected = getattr(torch, name)(x.double(), -1).float()
    torch.testing.assert_close(
        ours, expected, rtol=4e-6, atol=1e-30 if name == "softmax" else 1e-6, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_as_accurate_as_eager(name, dtype):
    x = rand(3, 40_001, dtype=dtype, grad=True)
    for ours, theirs in mean_errors(lambda x: getattr(torch, name)(x, -1), x):
        assert ours <= 2 * theirs + 1e-9


def test_few_very_long_rows_are_split_among_blocks():
    assert "long_rows" not in kernels_of(lambda x: x.sum(-1), rand(3, 20_000))
    assert kernels_of(lambda x: x.sum(-1), rand(4 * sm_count(), 20_000)) == ["long_rows"]


def test_float64_takes_several_kernels():
    x = rand(3, 17001, dtype=torch.float64)
    with fastops.record() as calls:
        assert_near(fastops.fuse(lambda x: x.softmax(-1))(x), x.softmax(-1))
    assert {call.kernel for call in calls} == {"rows", "pointwise"}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [129, 131, 255, 514, 1001, 4095])
@pytest.mark.parametrize("offset", [0, 1, 6])
def test_odd_rows_on_chip_are_written_in_vectors(width, offset, dtype):
    def function(out, x):
        out[:, offset : offset + width] = x - x.amin(-1, keepdim=True)

    args = rand(11, width + 8, dtype=dtype), whole_numbers(11, width, dtype=torch.bfloat16)
    with uses("rows") as calls:
        check_forward(function, *args, compare=assert_same)
    assert "out=shifted" in calls[0].plan
