"""Backward and double backward of the activations and clamps."""

import gc

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.helpers import (
    FLOATS,
    INF,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    ON_GPU,
    assert_same,
    assert_values,
    channels_last,
    every_bit_pattern,
    gradient,
    misaligned,
    rand,
    tensor,
)
from tests.references import ELEMENTWISE, IN_PLACE, ONE_SIXTH

TIE = 1 if torch.__version__ < (2, 14) else 0


def assert_same_gradient(name, x, incoming):
    ours, theirs = ELEMENTWISE[name]
    actual, expected = gradient(ours, x, incoming), gradient(theirs, x, incoming)
    if name == "hardswish" and not ON_GPU:
        torch.testing.assert_close(actual, expected)  # CUDA fuses its multiply-add.
    else:
        assert_same(actual, expected, strides=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_layout(name, dtype):
    for view in LAYOUTS.values():
        x = view(rand(*LAYOUT_SHAPE, dtype=dtype))
        assert_same_gradient(name, x, torch.randn_like(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["relu6", "hardswish"])
def test_incoming_gradient_of_any_strides(name, dtype):
    shape = (3, 20, 9, 7)
    incoming = [
        rand(*shape, dtype=dtype),
        channels_last(rand(*shape, dtype=dtype)),
        rand(*shape[::-1], dtype=dtype).permute(3, 2, 1, 0),
        rand(3, 20, 9, 15, dtype=dtype)[..., 1::2],
        rand(3, 20, 1, 1, dtype=dtype).expand(shape),
        rand(dtype=dtype).expand(shape),
        *(misaligned(rand(*shape, dtype=dtype), offset) for offset in range(1, 8)),
    ]
    for x in (rand(*shape, dtype=dtype), channels_last(rand(*shape, dtype=dtype))):
        for grad in incoming:
            with fastops.record() as calls:
                assert_same_gradient(name, x, grad)
            assert [call.op for call in calls] == [name, f"{name}_backward"]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_gradient_has_the_layout_of_the_output(name):
    x = channels_last(rand(2, 8, 4, 4))
    assert gradient(ELEMENTWISE[name][0], x, rand(2, 8, 4, 4)).stride() == x.stride()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_on_views(name, dtype):
    ours, theirs = IN_PLACE[name]

    def on_view(op, view):
        def run(x):
            base = x.clone()
            op(view(base))
            return base

        return run

    views = [
        lambda b: b,
        lambda b: b.permute(0, 2, 3, 1),
        lambda b: b.transpose(0, 3),
        lambda b: b[1:, :, 2:, 3:22],
        lambda b: b[..., ::2],
    ]
    x, incoming = rand(2, 3, 5, 40, dtype=dtype), rand(2, 3, 5, 40, dtype=dtype)
    for base in (x, channels_last(x)):
        for view in views:
            actual = gradient(on_view(ours, view), base, incoming)
            expected = gradient(on_view(lambda v: v.copy_(theirs(v.clone())), view), base, incoming)
            torch.testing.assert_close(
                actual, expected, **({} if name == "hardswish" else {"rtol": 0, "atol": 0})
            )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_mask_at_every_length_and_alignment(dtype):
    for length in [1, 7, 8, 9, 31, 33, 300, 2050]:
        for offset in range(16 // dtype.itemsize):
            x, incoming = rand(offset + length, dtype=dtype), rand(length, dtype=dtype)
            expected = gradient(lambda t, at=offset: F.relu6(t[at:]), x, incoming)
            assert_same(gradient(lambda t, at=offset: fastops.relu6(t[at:]), x, incoming), expected)
            in_place = gradient(
                lambda t, at=offset: fastops.relu6(t.clone()[at:], True), x, incoming
            )
            assert_same(in_place, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_16_bit_value(name, dtype):
    x = every_bit_pattern(dtype)
    if not ON_GPU:
        x = x[~x.isnan()]  # The CPU has its own rule for NaN.
    assert_same_gradient(name, x, torch.randn_like(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_bounds_and_nan(dtype):
    def check(op, values, expected):
        assert_values(gradient(op, tensor(values, dtype)), expected)

    check(fastops.hardtanh, [NAN, 1, 0, -1], [1, 0, 1, 0])
    check(lambda x: fastops.clamp(x, -1, 1), [NAN, 1, 0, -1], [0, TIE, 1, TIE])
    check(lambda x: fastops.clamp(x, -INF, INF), [INF, -INF, 0], [TIE, TIE, 1])
    check(lambda x: fastops.clamp_min(x, INF), [INF, 0], [TIE, 0])
    check(lambda x: fastops.clamp(x, 2, 1), [0, 1, 2, 3], [0, 0, 0, 0])
    check(lambda x: fastops.clamp_min(x, 0), [INF, NAN], [1, 0])
    check(fastops.relu, [NAN, 0, 1, INF], [1, 0, 1, 1])
    check(fastops.hardswish, [NAN, -3, 3], [1, 0, 1])
    check(fastops.hardsigmoid, [NAN, -3, 0, 3], [0, 0, ONE_SIXTH, 0])


def test_bounds_that_16_bits_cannot_hold():
    half, bfloat = tensor([0.1], torch.float16), tensor([0.1], torch.bfloat16)
    assert_values(gradient(lambda x: fastops.hardtanh(x, -1, 0.1), half), [1])
    assert_values(gradient(lambda x: fastops.hardtanh(x, -1, 0.1), bfloat), [0])
    for x in (half, bfloat):
        assert_values(gradient(lambda x: fastops.clamp(x, -1, 0.1), x), [TIE])
    two_equal_outputs = tensor([0.1, 1], torch.float16)
    assert_values(
        gradient(lambda x: fastops.hardtanh_(x.clone(), -1, 0.1), two_equal_outputs), [1, 0]
    )


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_infinite_gradient_is_masked_to_zero(name):
    x = tensor([9, 9] if name == "clamp_max" else [-9, -9])
    assert_values(gradient(ELEMENTWISE[name][0], x, tensor([INF, NAN])), [0, 0])


@pytest.mark.parametrize("name", [*ELEMENTWISE, "hardtanh_", "clamp_"])
def test_what_is_saved(name):
    x = rand(4096, grad=True).clone()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda _: None):
        (ELEMENTWISE.get(name) or IN_PLACE[name])[0](x)
    assert saved == [x.nbytes if name == "hardswish" else 4096 // 8]


def test_the_output_may_be_changed_before_backward():
    assert_values(gradient(lambda x: fastops.relu6(x).add_(1), tensor([-1, 2, 7])), [0, 1, 0])


@pytest.mark.falls_back
@pytest.mark.parametrize("table", [ELEMENTWISE, IN_PLACE], ids=["new", "in_place"])
def test_double_backward(table):
    x = rand(3, 5, dtype=torch.float64, grad=True)
    for ours, _ in table.values():

        def op(t, ours=ours):
            return ours(t.clone().t()) ** 2

        assert torch.autograd.gradcheck(op, x, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(op, x)


@pytest.mark.parametrize(
    "op", [fastops.relu, fastops.hardtanh, lambda x: fastops.relu_(x.clone()[1:])]
)
def test_higher_derivatives_of_a_linear_piece_are_zero(op):
    x = tensor([-2, 0.5, 3], grad=True)
    (first,) = torch.autograd.grad(op(x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x, retain_graph=True)
    assert_values(second, [0, 0, 0])

    incoming = torch.ones_like(op(x), requires_grad=True)
    (first,) = torch.autograd.grad(op(x), x, incoming, create_graph=True)
    (mixed,) = torch.autograd.grad(first.sum(), incoming, create_graph=True)
    assert_values(torch.autograd.grad(mixed.sum(), x)[0], [0, 0, 0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["relu", "relu6", "hardtanh", "clamp", "clamp_max"])
def test_a_gradient_penalty_stays_on_our_kernels(name, layout, dtype):
    x = LAYOUTS[layout](rand(*LAYOUT_SHAPE, dtype=dtype)).requires_grad_()
    incoming, direction = rand(*x.shape, dtype=dtype, grad=True), rand(*x.shape, dtype=dtype)

    def derivatives(op):
        (first,) = torch.autograd.grad(op(x), x, incoming, create_graph=True)
        return first, *torch.autograd.grad(first, (incoming, x), direction, allow_unused=True)

    ours, theirs = ELEMENTWISE[name]
    with fastops.record() as calls:
        actual = derivatives(ours)
    assert [call.op for call in calls] == [name, *[f"{name}_backward"] * 2]
    torch.testing.assert_close(actual, derivatives(theirs), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["relu", "relu6", "clamp"])
def test_a_gradient_penalty_takes_no_more_memory_than_in_torch(name):
    x, incoming = rand(2**24, grad=True), rand(2**24, grad=True)

    def peaks(op):
        gc.collect()  # An earlier test's garbage, freed halfway, would lower the peak.
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        (first,) = torch.autograd.grad(op(x) * 2, x, incoming, create_graph=True)
        after_first = torch.cuda.max_memory_allocated()
        torch.autograd.grad(first.square().sum(), (x, incoming), allow_unused=True)
        return after_first - start, torch.cuda.max_memory_allocated() - start

    ours, theirs = map(peaks, ELEMENTWISE[name])
    bits = x.numel() // 8
    assert ours[0] <= theirs[0] + bits
    assert ours[1] <= theirs[1] + bits


@pytest.mark.parametrize(
    "unpack",
    [lambda t: t.float(), lambda t: t[1:], lambda t: t.to("meta")],
    ids=["dtype", "size", "device"],
)
def test_a_hook_that_alters_the_mask_is_an_error(unpack):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, unpack):
        y = fastops.relu6(rand(100, grad=True))
    with pytest.raises(RuntimeError, match="bit mask"):
        y.sum().backward()


def test_a_hook_may_restride_the_mask():
    x = rand(100)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: t, lambda t: t.repeat_interleave(2)[::2]
    ):
        actual = gradient(fastops.relu6, x)
    assert_same(actual, gradient(F.relu6, x))


@pytest.mark.falls_back
def test_grad_fn_may_be_called_by_hand():
    y = fastops.relu6(tensor([-1, 2], grad=True))
    assert_values(y.grad_fn(tensor([5, 5])), [0, 5])


@pytest.mark.falls_back
def test_double_backward_in_place_on_part_of_a_complex_tensor():
    def op(z):
        z = z.clone()
        fastops.relu_(z.real)
        return z**2

    assert torch.autograd.gradgradcheck(op, rand(4, dtype=torch.complex128, grad=True))


@pytest.mark.falls_back
@pytest.mark.slow
def test_compiled_autograd():
    x = tensor([-1, 2, 7], grad=True)
    loss = fastops.mean(fastops.relu6(x) * 3)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_values(x.grad, [0, 1, 0])
