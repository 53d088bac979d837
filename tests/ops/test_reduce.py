"""mean and sum: their interfaces, accuracy and gradients."""

import pytest
import torch

import fastops
from tests.helpers import (
    DEVICE,
    FLOATS,
    INF,
    NAN,
    ON_GPU,
    assert_same,
    assert_values,
    channels_last,
    gradient,
    rand,
    tensor,
    uses,
    whole_numbers,
)

BOTH = pytest.mark.parametrize("name", ["mean", "sum"])


def test_mean_over_dim_0_of_4_16_48():
    x = rand(4, 16, 48)
    with uses("direct"):
        result = fastops.mean(x, 0)
    torch.testing.assert_close(result, x.double().mean(0).float())


@BOTH
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((None,), {}),
        (((),), {}),
        (([], True), {}),
        ((1,), {}),
        ((-1, True), {}),
        (((0, 2),), {"keepdim": True}),
        ((torch.Size([2, 1]),), {}),
        ((), {"dim": [-3]}),
        ((), {"dim": None, "keepdim": True}),
        ((), {"axis": 1, "keepdims": True}),
    ],
)
def test_arguments(name, dtype, args, kwargs):
    x = whole_numbers(2, 4, 8, dtype=dtype).transpose(0, 2)
    assert_same(
        getattr(fastops, name)(x, *args, **kwargs), getattr(torch, name)(x, *args, **kwargs)
    )


@BOTH
def test_zero_dim_and_empty(name):
    ours, theirs = getattr(fastops, name), getattr(torch, name)
    for dim in (None, 0, -1):
        assert_same(ours(tensor(3.0), dim), tensor(3.0))
    for dim in (None, 0, 1, 2, (0, 2), (0, 1)):
        assert_same(ours(rand(3, 0, 2), dim), theirs(rand(3, 0, 2), dim))


@BOTH
@pytest.mark.parametrize("dtype", FLOATS)
def test_one_term_is_added_to_zero(name, dtype):
    smallest = torch.finfo(dtype).smallest_normal / 4
    others = [0.0, -smallest, -1.5, INF, NAN]
    x = tensor([[-0.0, *others]], dtype)
    assert_values(getattr(fastops, name)(x, 0), [0.0, *others])
    if ON_GPU:
        assert_values(getattr(torch, name)(x, 0), [0.0, *others])


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_gradient_of_a_mean_keeps_the_sign_of_zero(dtype):
    incoming = tensor([-0.0, 0.0, -3.0], dtype)
    result = gradient(lambda x: fastops.mean(x, 0), rand(2, 3, dtype=dtype), incoming)
    assert_values(result, [[-0.0, 0.0, -1.5]] * 2)


@BOTH
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_float32_from_16_bits(name, dtype):
    x = whole_numbers(512, 64, dtype=dtype)
    for dim in (0, 1, None):
        expected = getattr(torch, name)(x.float(), dim)
        assert_same(getattr(fastops, name)(x, dim, dtype=torch.float32), expected)
        assert_same(getattr(fastops, name)(x, dim, out=torch.empty_like(expected)), expected)


@BOTH
def test_out_keeps_its_strides(name):
    x, out = whole_numbers(64, 30, 16), rand(16, 30).t()
    assert getattr(fastops, name)(x, 0, out=out) is out
    assert out.stride() == (1, 30)
    assert_same(out, getattr(torch, name)(x, 0), strides=False)


def test_autocast_sums_to_float32():
    x = tensor([40000, 40000], torch.float16)
    torch.set_autocast_enabled("cuda", True)
    try:
        total, mean, chosen = fastops.sum(x), fastops.mean(x), fastops.sum(x, dtype=torch.float16)
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert_same(total, tensor(80000))
    assert_same(mean, tensor(40000, torch.float16))
    assert_same(chosen, tensor(INF, torch.float16))


def test_edge_values():
    assert_values(fastops.sum(tensor([-0.0])), 0.0)
    for length in (3, 17, 32, 5000):
        assert_values(fastops.sum(tensor([[-0.0] * length] * 200), 1), [0.0] * 200)
    assert_values(fastops.sum(tensor([INF, 1, 1])), INF)
    assert_values(fastops.sum(tensor([INF, -INF])), NAN)
    assert_values(fastops.mean(tensor([49984] * 4, torch.float16)), 49984)
    assert_values(fastops.sum(tensor([40000] * 3, torch.float16)), INF)
    assert_values(fastops.mean(tensor([3e38] * 3)), INF)
    assert_values(fastops.mean(tensor([1] * 41)), 0.99999994)


def test_a_running_sum_does_not_stall():
    assert_values(fastops.mean(torch.ones(2**25, device=DEVICE)), 1)


@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((2**20,), 0),
        ((3, 100_001), 1),
        ((100_001, 3), 0),
        ((4099, 130), 0),
        ((500, 49), 1),
        ((60, 5, 900), (0, 2)),
    ],
)
def test_accuracy_and_repeatability(shape, dim, dtype):
    for x in (
        rand(*shape, dtype=dtype),
        rand(*shape, dtype=dtype) + 100,
        torch.full(shape, 0.1, dtype=dtype, device=DEVICE),
    ):
        exact = x.double().mean(dim)
        result = fastops.mean(x, dim)
        allowed = (
            2 * (x.mean(dim) - exact).abs().max()
            + torch.finfo(dtype).eps * x.double().abs().mean(dim).max()
        )
        assert (result - exact).abs().max() <= allowed
        with fastops.launch_limits(blocks=3):
            assert_same(fastops.mean(x, dim), result)


@BOTH
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dim", [None, 0, 3, (2, 3), (0, 2, 3), (1, 2)])
def test_gradients(name, dim, dtype):
    # On the CPU, PyTorch divides where on CUDA it multiplies, which agree for powers of two.
    shape = (3, 5, 7, 7) if ON_GPU else (2, 4, 8, 16)
    ours, theirs = getattr(fastops, name), getattr(torch, name)
    for x in (rand(*shape, dtype=dtype), channels_last(rand(*shape, dtype=dtype))):
        for options in (
            {},
            {"keepdim": True},
            {"dtype": torch.promote_types(dtype, torch.float32)},
        ):
            incoming = torch.randn_like(theirs(x, dim, **options))
            assert_same(
                gradient(lambda t, options=options: ours(t, dim, **options), x, incoming),
                gradient(lambda t, options=options: theirs(t, dim, **options), x, incoming),
                strides=False,
            )


def test_layout_of_the_gradient():
    x = channels_last(rand(2, 8, 4, 4))
    in_torch = gradient(lambda t: t.mean((2, 3)), x)
    expected = in_torch.stride() if 0 in in_torch.stride() else x.stride()
    assert gradient(lambda t: fastops.mean(t, (2, 3)), x).stride() == expected
    assert gradient(lambda t: fastops.sum(t, (2, 3)), x).stride()[2:] == (0, 0)


def test_gradient_of_a_count_that_float16_cannot_hold():
    assert_values(gradient(fastops.mean, rand(70000, dtype=torch.float16))[-1], 1 / 70000)


@pytest.mark.falls_back
@BOTH
def test_double_backward(name):
    x = rand(3, 4, 2, dtype=torch.float64, grad=True)

    def op(t):
        return getattr(fastops, name)(t.transpose(0, 1) ** 2, (0, 2)) ** 2

    assert torch.autograd.gradcheck(op, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(op, x)
