"""Ranges, ops that take or give an index for each row, and integer arithmetic in 32 bits."""

import math

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import assert_near, check_forward, check_gradients, derivatives
from tests.helpers import DEVICE, ON_GPU, assert_same, rand, run_python, uses, whole_numbers


def labels(classes, *shape):
    return torch.randint(classes, shape, device=DEVICE)


def positions(x, dim=-1, **options):
    return torch.arange(x.shape[dim], device=x.device, **options)


@pytest.mark.parametrize("shape", [(5, 7), (33, 64), (130, 1001)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: positions(x),
        lambda x: x + positions(x, dtype=x.dtype),
        lambda x: x.masked_fill(positions(x, 0)[:, None] < positions(x), -9),
        lambda x: x.sum(-1) + positions(x, 0),
        lambda x: (x * positions(x)).amax(-1),
        lambda x: (x * positions(x, 0)[:, None]).amin(0),
        lambda x: torch.arange(x.numel(), device=x.device).view(x.shape[::-1]).t() + x,
        lambda x: torch.arange(3, 3 + 2 * x.shape[1], 2, device=x.device)[1:] * x[:, 1:],
        lambda x: torch.arange(x.shape[1], 0, -1, device=x.device, dtype=torch.int32) - x,
        lambda x: torch.arange(-1, 1, 0.25, device=x.device) * x[0, 0],
        lambda x: torch.arange(2**40, 2**40 + 3, device=x.device) + (x[0, 0] > 0),
        lambda x: torch.arange(2, 2, device=x.device) + x[0, 0],
        lambda x: torch.eye(*x.shape, device=x.device, dtype=x.dtype) - x,
    ],
)
def test_ranges(function, shape):
    check_forward(function, whole_numbers(*shape), compare=assert_same)


@pytest.mark.parametrize("steps", [2, 7, 100])
def test_linspace(steps):
    function = fastops.fuse(lambda x: torch.linspace(-0.3, 1.7, steps, device=x.device) * x)
    ours = function(torch.ones((), device=DEVICE))
    assert_near(ours, torch.linspace(-0.3, 1.7, steps, device=DEVICE))
    assert_same(ours[[0, -1]], torch.tensor([-0.3, 1.7], device=DEVICE))


def test_a_range_follows_the_sizes_of_each_call():
    function = fastops.fuse(lambda x: x + positions(x))
    for size in (3, 50, 9):
        assert function(torch.zeros(size, device=DEVICE)).tolist() == list(range(size))


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.bool], ids=str
)
@pytest.mark.parametrize("classes", [1, 5, 64, 1001, 17001])
def test_gather_finds_every_kind_of_column(classes, dtype):
    def function(x, index):
        return x.gather(1, index), x.amax(1)

    columns = [0, 1, 3, 7, 8, 255, 256, 511, 512, classes // 2, classes - 2, classes - 1]
    index = torch.tensor(columns, device=DEVICE).clamp(0, classes - 1)[:, None]
    check_forward(function, rand(len(index), classes, dtype=dtype), index, compare=assert_same)


@pytest.mark.parametrize("classes", [9, 17001])
def test_gather_keeps_special_values_and_ignores_those_of_other_columns(classes):
    values = torch.tensor([-0.0, 0.0, math.nan, -math.inf, math.inf, 1.5], device=DEVICE)
    x, index = torch.full((6, classes), math.nan, device=DEVICE), labels(classes, 6, 1)
    x.scatter_(1, index, values[:, None])
    picked, _ = fastops.fuse(lambda x, i: (x.gather(1, i), x.sum(1)))(x, index)
    assert_same(picked, values[:, None])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.gather(2, i),
        lambda x, i: x.gather(2, i[:2, :3].int()),
        lambda x, i: x.transpose(0, 2).gather(0, i.transpose(0, 2)),
        lambda x, i: x.take_along_dim(i[:1], -1),
        lambda x, i: x.take_along_dim(i[0, 0]),
        lambda x, i: x.log_softmax(-1).gather(-1, i),
        lambda x, i: x.softmax(-1).gather(-1, i).log() * x.sum(-1, keepdim=True),
        lambda x, i: (x - x.mean(0)).gather(-1, i),
        lambda x, i: x.log_softmax(1).gather(-1, i),
        lambda x, i: (x.log_softmax(-1) * F.one_hot(i[..., 0], 11)).sum(-1),
        lambda x, i: x.exp().gather(-1, x.argmax(-1, keepdim=True)),
    ],
)
def test_gradients_of_gathers(function):
    check_gradients(function, rand(3, 4, 11, grad=True) / 4, labels(11, 3, 4, 1))


@pytest.mark.falls_back
def test_a_large_tensor_is_not_read_whole_only_to_pick_from_it():
    x, index = torch.zeros(64, 2**15, device=DEVICE), labels(2**15, 64, 1)
    assert "nothing else reads" in fastops.explain(lambda x, i: x.gather(1, i) * 2, x, index)
    assert "1 kernel" in fastops.explain(lambda x, i: x.gather(1, i) - x.amax(1, True), x, index)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.uint8, torch.int64], ids=str
)
@pytest.mark.parametrize("shape", [(40, 7), (9, 1001), (3, 17001)], ids=str)
def test_the_first_of_equal_extremes_wins(name, dtype, shape):
    x = whole_numbers(*shape).abs().to(dtype)
    if dtype.is_floating_point:
        x[1, 3:5] = math.nan
        x[2] = -math.inf
    for dim in (0, 1, None):
        check_forward(lambda x, dim: getattr(x, name)(dim), x, dim, compare=assert_same)


def test_argmax_sees_values_as_eager_rounds_them():
    x = torch.tensor([[256, 256]], dtype=torch.bfloat16, device=DEVICE)
    small = torch.tensor([[0, 0.5]], dtype=torch.bfloat16, device=DEVICE)
    assert fastops.fuse(lambda x, small: (x + small).argmax(-1))(x, small).tolist() == [0]


OUT_OF_RANGE = {
    "gather": "lambda x, y: x.gather(1, y[:, None])",
    "one_hot": "lambda x, y: F.one_hot(y, x.shape[1]) * x",
    "cross_entropy": "lambda x, y: F.cross_entropy(x, y)",
    "each token": "lambda x, y: F.cross_entropy(x, y, reduction='none')",
}


@pytest.mark.skipif(ON_GPU, reason="there it ends the process's use of the GPU")
@pytest.mark.parametrize("label", [-1, 20_000, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("classes", [10, 20_000])
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range_fails_an_assertion(name, classes, label):
    function, x, y = fastops.fuse(eval(OUT_OF_RANGE[name])), rand(3, classes), labels(classes, 3)
    function(x, y)
    y[2] = label
    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        function(x, y)


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
@pytest.mark.slow
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_the_assertion_on_a_gpu(name):
    code = f"""
import torch, torch.nn.functional as F, fastops
x, y = torch.randn(3, 20_000, device="cuda"), torch.tensor([0, 20_000, 1], device="cuda")
with fastops.strict():
    fastops.fuse({OUT_OF_RANGE[name]})(x, y).cpu()
"""
    done = run_python("-c", code)
    assert "device-side assert triggered" in done.stderr
    assert "fastops.fuse" in done.stdout + done.stderr


EDGES = [0, 1, -1, 7, 2**24 + 1, -(2**24) - 1, 2**31 - 1, -(2**31), 46341, -65536]
WIDE_EDGES = [*EDGES, 2**31, -(2**31) - 1, 2**32 + 1, 2**63 - 1, -(2**63)]


def pairs(values, dtype):
    row = torch.tensor(values, dtype=dtype, device=DEVICE)
    return row[:, None].repeat(1, len(row)), row.repeat(len(row), 1)


@pytest.mark.parametrize(
    ("function", "is_wide"),
    [
        (lambda a, b: a * b + 3 * a - b, False),
        (lambda a, b: (a & b) | ~a ^ 5, False),
        (lambda a, b: torch.addcmul(a, a, b), False),
        (lambda a, b: torch.where(a + b < a, -a, b.clamp(min=-3)), False),
        (lambda a, b: torch.maximum(a * a, b).float(), False),
        (lambda a, b: (a + b).long(), False),
        (lambda a, b: (a * b).to(torch.uint8) + (a * b).bool(), False),
        (lambda a, b: a.long() + b, True),
        (lambda a, b: a.long() * b > 0, True),
        (lambda a, b: (a.long() * b).bool(), True),
        (lambda a, b: (a + b).sum(-1), True),
    ],
)
def test_int32_arithmetic(function, is_wide):
    with fastops.record() as calls:
        check_forward(function, *pairs(EDGES, torch.int32), compare=assert_same)
    assert any("wide" in call.plan for call in calls) == is_wide


@pytest.mark.parametrize(
    ("function", "is_wide"),
    [
        (lambda a, b: a == positions(a), False),
        (lambda a, b: a.clamp(min=0) < positions(a) * 3 - 7, False),
        (lambda a, b: torch.where(b == -1, 0, a) >= positions(a) * 2**24, False),
        (lambda a, b: (a == positions(a)).sum(-1), False),
        (lambda a, b: (a > 0).long() * 5 - (b > 0).long(), False),
        (lambda a, b: a == b, True),
        (lambda a, b: a + 1 == positions(a), True),
        (lambda a, b: a.clamp(min=0), True),
        (lambda a, b: a.int(), True),
        (lambda a, b: a < positions(a) * 2**31, True),
    ],
)
def test_int64_takes_64_bit_registers_only_if_it_needs_them(function, is_wide):
    with fastops.record() as calls:
        check_forward(function, *pairs(WIDE_EDGES, torch.int64), compare=assert_same)
    assert any("wide" in call.plan for call in calls) == is_wide


def test_a_number_that_outgrows_32_bits_gets_another_kernel():
    function, x = fastops.fuse(lambda x, n: positions(x) * n), rand(5)
    for n in (3, 2**23 + 1, 2**29, 2**40, 1):
        with uses("pointwise"):
            assert function(x, n).tolist() == [i * n for i in range(5)]


def test_a_gradient_at_one_column_in_every_kernel():
    def function(x, index):
        return x.gather(1, index) - x.logsumexp(1, keepdim=True)

    rows = 2048 if ON_GPU else 40
    for classes, kernel in (
        (20, "pointwise"),
        (301, "rows"),
        (1001, "long_rows"),
        (4099, "long_rows"),
    ):
        args = rand(rows, classes, grad=True), labels(classes, rows, 1)
        with fastops.record() as calls:
            ours = derivatives(fastops.fuse(function), args)
        assert calls[-1].kernel == kernel
        torch.testing.assert_close(ours, derivatives(function, args))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("amounts", [(0, 1), (2, 0, 1, 3), (0, 0, 0, 0, 1, 0)])
@pytest.mark.parametrize("value", [None, -100])
def test_padding(value, amounts, dtype):
    x = rand(2, 3, 4, 5, dtype=dtype)
    for layout in (x, x.mT, x.contiguous(memory_format=torch.channels_last)):
        check_forward(lambda x: F.pad(x, amounts, value=value), layout)
