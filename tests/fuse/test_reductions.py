"""Each op that reduces: its spellings, dtypes, edge values, gradients and precision."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import (
    JUDGED_FLOATS,
    assert_near,
    check_forward,
    check_gradients,
    derivatives,
    mean_errors,
)
from tests.fuse.test_ops import function_of
from tests.helpers import (
    DEVICE,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    ON_GPU,
    assert_same,
    assert_same_outcome,
    assert_values,
    channels_last,
    falls_back,
    rand,
    tensor,
)

# Of a tensor with four dimensions.
EXPRESSIONS = [
    *("x.sum()", "x.sum(1)", "torch.sum(x, (0, -1), keepdim=True)", "x.sum(axis=2, keepdims=True)"),
    *("x.mean()", "x.mean((2, 3))", "torch.mean(x, dim=[0, 2, 3])", "x.mean(())", "x.mean(None)"),
    *("x.amax()", "x.amax(-1)", "torch.amin(x, (0, 1), True)", "x.max()", "torch.min(x)"),
    *("x.var()", "x.var(1, False)", "x.std(-1, keepdim=True)", "torch.var(x, 0, correction=0.5)"),
    *("x.var(False)", "torch.var_mean(x, (2, 3))", "torch.std_mean(x, 1, keepdim=True)"),
    *("x.norm()", "x.norm(1, -1)", "torch.norm(x, INF, (1, 2))", "x.norm(p=3, dim=0)"),
    *("torch.linalg.vector_norm(x, -INF, 1)", "torch.linalg.norm(x, dim=-1, keepdim=True)"),
    *("x.softmax(-1)", "F.softmax(x, dim=1)", "torch.log_softmax(x, 0)", "F.log_softmax(x, 3)"),
    *("x.logsumexp(-1)", "torch.logsumexp(x, (0, 2), True)", "F.normalize(x)"),
    *("F.normalize(x, 1, -1)", "F.layer_norm(x, (8,), x[0, 0, 0], x[1, 1, 1])"),
    *("F.layer_norm(x, x.shape[1:], eps=0.1)", "F.rms_norm(x, [8], x[0, 0, 0], 1e-3)"),
    *("F.rms_norm(x * 1e-3, (5, 8))", "fastops.mean(x, 1)", "fastops.sum(x, (0, 3), True)"),
    *("fastops.clamp_mean(x, -1, 2, -1)", "fastops.masked_mean(x, x[..., :1] > 0, 2)"),
]


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_values_and_gradients(text, layout):
    x = layout(rand(3, 4, 5, 8, dtype=torch.float64))
    # On the CPU, PyTorch lays out some of these otherwise.
    check_forward(function_of(text), x, compare=assert_near, strides=ON_GPU or x.is_contiguous())
    check_forward(function_of(text), x.float(), compare=assert_near, strides=ON_GPU)
    check_gradients(function_of(text), x.requires_grad_(), order=1 + ("fastops" not in text))


@pytest.mark.parametrize("dtype", JUDGED_FLOATS, ids=str)
@pytest.mark.parametrize(
    "text",
    [
        *("x.mean(-1)", "x.sum(0)", "x.var(-1)", "x.norm(dim=-1)", "x.softmax(-1)", "x.softmax(0)"),
        *("x.log_softmax(-1)", "x.logsumexp(-1)", "F.normalize(x)", "x - x.mean(-1, True)"),
        *("F.layer_norm(x, y.shape, y, y * 2)", "F.rms_norm(x, y.shape, y, 1e-5)", "x * y"),
    ],
)
def test_the_mean_error_is_that_of_eager_or_less(text, dtype):
    x, y = (torch.randn(*shape, device=DEVICE).to(dtype) for shape in [(700, 520), (520,)])
    for ours, eager in mean_errors(function_of(text), x.requires_grad_(), y.requires_grad_()):
        # Two orders of a float32 sum round as often, but not alike.
        assert ours <= eager * (1.5 if dtype is torch.float32 else 1.02)


@pytest.mark.parametrize("dim", [0, 1, None])
def test_a_variance_far_from_zero(dim):
    x = torch.randn(900, 1100, device=DEVICE) + 1e4
    ours = fastops.fuse(lambda x: x.var(dim))(x)
    torch.testing.assert_close(ours.double(), x.double().var(dim), rtol=1e-4, atol=0)


@pytest.mark.parametrize("dim", [0, 1])
def test_16_bits_are_summed_in_float32(dim):
    x = torch.full((300, 300), 49984, dtype=torch.float16, device=DEVICE)
    mean, total = fastops.fuse(lambda x: (x.mean(dim), x.sum(dim)))(x)
    assert_values(mean, [49984] * 300)
    assert_values(total, [INF] * 300)


def test_a_long_sum_does_not_stall():
    ones = torch.ones(1, device=DEVICE).expand(2**25 + 2**10 if ON_GPU else 2**18)
    assert fastops.fuse(lambda x: (x * 2).sum())(ones) == 2 * len(ones)


EDGE_ROWS = [
    *([NAN, 1, 2], [INF, 1, 2], [-INF, 1, 2], [INF, -INF, 0], [-INF] * 3, [INF] * 3, [0.0] * 3),
    *([-0.0] * 3, [3, 3, 1], [1e30, -1e30, 1e30], [7, 7, 7]),
]


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        *("x.sum(1)", "x.mean(1)", "x.amax(1)", "x.amin(1)", "x.softmax(1)", "x.log_softmax(1)"),
        *("x.logsumexp(1)", "x.norm(INF, 1)", "x.norm(1, 1)", "x[6:9].norm(2, 1)", "x[6:9].std(1)"),
        *("x.max()", "x.min()", "x[1:].max()", "x.norm(-INF, 1)"),
    ],
)
def test_edge_values_and_their_gradients(text, is_transposed):
    x = tensor(EDGE_ROWS, torch.float64)
    x = x.t().contiguous().t() if is_transposed else x
    check_forward(function_of(text), x, compare=assert_near, strides=False)
    check_forward(function_of(text), x.float(), compare=assert_near, strides=False)
    check_gradients(function_of(text), x.requires_grad_(), order=1)


def test_a_sum_of_negative_zeros_is_positive():
    zeros = torch.full((40, 40), -0.0, device=DEVICE)
    for total in fastops.fuse(lambda x: (x.sum(0), x.sum(1), x[:1].sum(0), (-x.abs()).sum(1)))(
        zeros
    ):
        assert_same(total, torch.zeros_like(total))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_an_extreme_of_approximate_arithmetic_gets_the_whole_gradient(dtype, dim):
    def function(x):
        return ((x * 1.1 + 0.3) * 0.7).amax(dim), x * 1.1 + 0.3

    x = rand(300, 264, dtype=dtype, grad=True)
    (grad,) = torch.autograd.grad(fastops.fuse(function)(x)[0].sum(), x)
    assert_near(grad.sum(dim), torch.full_like(grad.sum(dim), 0.77))


def test_a_softmax_of_huge_products_is_finite():
    x = tensor([[1e30, 3e29, -2e30]], torch.bfloat16)
    assert_values(fastops.fuse(lambda x: (x * 1.1).softmax(-1))(x), [[1, 0, 0]])


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        *("x.sum()", "x.sum(0)", "x.sum(1)", "x.sum(1, dtype=torch.int8)", "x.amax(0)", "x.max()"),
        *("x.amin(1)", "x.sum(0, dtype=torch.bool)", "(x.long() * 2**55).sum(1)", "x.max(0)[0]"),
    ],
)
def test_integers_are_exact(text, dtype):
    check_forward(function_of(text), rand(90, 130, dtype=dtype), compare=assert_same)


@pytest.mark.parametrize(
    "text",
    [
        *("x.sum(1, dtype=torch.float64)", "x.sum(1, dtype=torch.int32)", "x.long().logsumexp(0)"),
        *("x.long().mean(0, dtype=torch.float32)", "x.half().softmax(1, torch.float32)"),
        *("x.half().norm(dim=1, dtype=torch.float32)", "x.min(dim=1, keepdim=True).values"),
        *("x[0, 0].sum(-1)", "x[0, 0].softmax(0)", "x[:0].sum(0)", "x[:0].mean(0)", "x[:0].sum(1)"),
        *("x[:, :0].softmax(1)", "x[:0].norm(dim=0)", "x[:1].var(0, False)", "x.max(other=x * 2)"),
        *("x[:0].mean(0) * x", "torch.mean(x, 1, out=x[:, 0] * 1)"),
    ],
)
def test_dtypes_and_degenerate_shapes(text):
    check_forward(function_of(text), rand(6, 10), compare=assert_near)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "text",
    [
        *("x.sum(2)", "x.sum((0, -2))", "x.sum(keepdim=True)", "x.sum(0, 1)", "x.sum(1.0)"),
        *("x.long().mean()", "x[:0].amax(0)", "x[:0].max()", "x.long().softmax(0)", "x.softmax(2)"),
        *(
            "x.long().var()",
            "x.long().norm()",
            "x.norm(dtype=torch.float16)",
            "x.sum(dim=0, axis=0)",
        ),
        *("F.layer_norm(x, (6,))", "F.layer_norm(x, (10,), x[:, 0])", "F.rms_norm(x, ())"),
        *("x[:1].var(0)", "x.norm('nuc')", "torch.linalg.norm(x, 2)", "x.max(1)[1]", "x.norm(0.5)"),
        *(
            "x.max(1).indices + 1",
            "F.softmax(x)",
            "x.logsumexp(())",
            "x.var(0, True, correction=1)",
        ),
    ],
)
def test_what_is_invalid_or_unknown_is_left_to_pytorch(text):
    function, x = function_of(text), rand(6, 10)
    with fastops.record() as calls:
        assert_same_outcome(lambda: fastops.fuse(function)(x), lambda: function(x))
    assert [bool(call.fallback) for call in calls] == [True]


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore")
def test_max_over_a_dimension_keeps_its_own_gradient():
    x = tensor([[1, 5, 5]], grad=True)
    with falls_back("use amax"):
        fastops.fuse(lambda x: x.max(1).values)(x).backward()
    assert sorted(x.grad[0].tolist()) == [0, 0, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_autocast(text):
    x, function = rand(3, 4, 5, 8, dtype=torch.bfloat16), function_of(text)
    with torch.autocast("cuda", torch.bfloat16):
        check_forward(function, x, compare=assert_near)


def test_modules_are_traced_through():
    layers = torch.nn.Sequential(
        torch.nn.LayerNorm(24), torch.nn.GELU(), torch.nn.RMSNorm(24), torch.nn.LogSoftmax(-1)
    ).to(DEVICE, torch.float64)
    x = rand(5, 24, dtype=torch.float64, grad=True)
    with fastops.record() as calls:
        ours = derivatives(fastops.fuse(layers), [x])
    assert [call.kernel for call in calls] == ["rows", "rows"]
    torch.testing.assert_close(ours, derivatives(layers, [x]))


@pytest.mark.falls_back
def test_backward_in_pytorchs_ops_agrees():
    def function(x, w):
        return F.layer_norm(x, w.shape, w).softmax(0).amax(1) + x.std(1)

    args = rand(5, 6, grad=True), rand(6, grad=True)
    ours, theirs = (
        torch.autograd.functional.jacobian(f, args, vectorize=True)
        for f in (fastops.fuse(function), function)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float16),
        (torch.float64, torch.float32),
    ],
    ids=str,
)
def test_rms_norm_with_a_weight_of_another_dtype(dtypes):
    def function(x, weight):
        return F.rms_norm(x, [8], weight, 1e-6)

    x, weight = rand(8, 5, dtype=dtypes[0]).t(), rand(8, dtype=dtypes[1])
    check_forward(function, x, weight, compare=assert_near)
    args = x.requires_grad_(), weight.requires_grad_()
    both = (derivatives(f, args) for f in (fastops.fuse(function), function))
    for ours, theirs in zip(*both, strict=True):
        assert_near(ours, theirs)
