"""scale_clamp: values, layouts, saturation and gradients."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import scale_clamp
from tests.fused import assert_rounds_once, in_torch, with_gradients
from tests.helpers import (
    DEVICE,
    FLOAT8S,
    FLOATS,
    INF,
    INTEGERS,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    also_in_boxes,
    assert_same,
    assert_values,
    channels_last,
    every_bit_pattern,
    gradient,
    misaligned,
    rand,
    tensor,
    uses,
    whole_numbers,
)
from tests.strategies import strided_views

RESULTS = FLOATS + INTEGERS + FLOAT8S
FORMATS = [torch.preserve_format, torch.contiguous_format, torch.channels_last]


def in_float32(x, scale, bias, dtype):
    return (x.float() * scale.float() + bias.float()).clamp(-20, 30).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_against_float64(dtype):
    x, scale, bias = rand(37, 50, dtype=dtype), rand(50, dtype=dtype), rand(37, 1, dtype=dtype)
    product = x.double() * scale.double()
    exact = (product + bias.double()).clamp(-3.3, 5.1)
    magnitude = product.abs() + bias.double().abs()
    assert_rounds_once(scale_clamp(x, scale, bias, -3.3, 5.1), exact, magnitude, steps=1)


@pytest.mark.falls_back
@pytest.mark.parametrize("source", [*RESULTS, torch.bool])
def test_every_pair_of_dtypes_equals_the_definition(source):
    x = rand(9, 67, dtype=source)
    if source in FLOATS:
        x[0, :6] = tensor([NAN, INF, -INF, 6e4, -6e4, 0.25])
    for dtype, rounds in itertools.product(RESULTS, [False, True]):
        options = {"round": rounds, "dtype": dtype}
        for arguments in [(x, 2.5, -0.5), (x.t(), tensor(range(9)), None, -9.5, 200), (x,)]:
            with fastops.strict():
                ours = scale_clamp(*arguments, **options)
            assert_same(ours, in_torch(scale_clamp, *arguments, **options))


@pytest.mark.falls_back
@pytest.mark.parametrize("source", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", INTEGERS + FLOAT8S)
def test_saturation(dtype, source):
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    x = tensor([NAN, INF, -INF, 1e30, -1e30, float(info.max), 3], source)
    nan = NAN if dtype.is_floating_point else 0
    expected = [nan, info.max, info.min, info.max, info.min, info.max, 3]
    with fastops.strict():
        assert_values(scale_clamp(x, dtype=dtype), expected)
    assert_values(in_torch(scale_clamp, x, dtype=dtype), expected)


def test_rounding():
    x = tensor([0.5, 1.5, 2.5, -0.5, -1.5, 2.75, -2.75, NAN])
    assert_values(scale_clamp(x, round=True), [0, 2, 2, -0.0, -2, 3, -3, NAN])
    assert_values(scale_clamp(x, round=True, dtype=torch.int8), [0, 2, 2, 0, -2, 3, -3, 0])
    assert_values(scale_clamp(x, dtype=torch.int8), [0, 1, 2, 0, -1, 2, -2, 0])
    assert_values(scale_clamp(x, min=2, dtype=torch.uint8), [2, 2, 2, 2, 2, 2, 2, 0])
    assert_values(scale_clamp(x[:2], min=2, max=1), [1, 1])


@pytest.mark.falls_back
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, *FLOAT8S])
def test_float64_rounds_once(dtype, grad):
    """Just beside every tie, where rounding to float32 first would land on it."""
    values = every_bit_pattern(dtype).double()
    values = values[values.isfinite() & ~values.signbit()].sort().values
    if dtype.itemsize > 1:
        # The next value, if there were one, is where these dtypes overflow.
        values = torch.cat([values, 2 * values[-1:] - values[-2:-1]])
    below, above = values[:-1], values[1:]
    ties = (below + above) / 2
    evens = torch.where(torch.arange(len(ties), device=DEVICE) % 2 == 0, below, above)
    x = torch.cat([ties * (1 - 2**-30), ties, ties * (1 + 2**-30), values])
    expected = torch.cat([below, evens, above, values])
    x, expected = (
        torch.cat([x, -x]).requires_grad_(grad),
        torch.cat([expected, -expected]).to(dtype),
    )
    with fastops.strict():
        assert_same(scale_clamp(x, dtype=dtype), expected)
    assert_same(in_torch(scale_clamp, x, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_bit_pattern(dtype):
    x = every_bit_pattern(dtype)
    assert_same(scale_clamp(x), x)
    image = (x.float() * 127.5 + 127.5).clamp(0, 255).round().nan_to_num(0).to(torch.uint8)
    assert_same(scale_clamp(x, 127.5, 127.5, 0, 255, round=True, dtype=torch.uint8), image)


def test_default_dtype():
    assert scale_clamp(rand(3, dtype=torch.bfloat16), rand(3)).dtype == torch.bfloat16
    assert_same(scale_clamp(tensor([51], torch.uint8), 0.5), tensor([25.5]))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.uint8, torch.bfloat16),
        (torch.float32, torch.float16),
        (torch.int8, torch.int8),
        (torch.float16, torch.int8),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(2, 3, 21, 40), (3, 24, 7, 7), (2, 4, 2, 2), (2, 5, 16, 16)])
@also_in_boxes
def test_every_broadcast_in_every_format(shape, dtypes):
    source, dtype = dtypes
    planar = rand(*shape, dtype=source)
    for kept in itertools.product([False, True], repeat=4):
        sizes = [size if keep else 1 for size, keep in zip(shape, kept, strict=True)]
        scale, bias = rand(*sizes), rand(*sizes, dtype=torch.bfloat16)
        for x, layout in itertools.product([planar, channels_last(planar)], FORMATS):
            y = scale_clamp(x, scale, bias, -20, 30, dtype=dtype, memory_format=layout)
            assert_same(y, in_float32(x, scale, bias, dtype), strides=False)
            assert y.stride() == x.to(dtype, memory_format=layout, copy=True).stride()


@also_in_boxes
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_random_layouts(data):
    source = data.draw(strided_views(may_expand=True))
    target = data.draw(strided_views(shape=source.shape))
    dtypes = st.sampled_from([torch.int8, torch.float16, torch.float32])

    def coefficient():
        sizes = tuple(size if data.draw(st.booleans()) else 1 for size in source.shape)
        view = data.draw(strided_views(shape=sizes))
        return view(rand(view.storage_size, dtype=data.draw(dtypes)))

    x = source(rand(source.storage_size, dtype=data.draw(dtypes)))
    scale, bias = coefficient(), coefficient()
    storage = rand(target.storage_size, dtype=data.draw(dtypes))
    expected = storage.clone()
    target(expected).copy_(in_float32(x, scale, bias, storage.dtype))
    scale_clamp(x, scale, bias, -20, 30, out=target(storage))
    assert_same(storage, expected)


@pytest.mark.parametrize("channels", [2, 3, 4, 5, 8, 9])
def test_misaligned_channels(channels):
    x, scale, bias = rand(301, channels, dtype=torch.float16), rand(channels), rand(channels)
    for offset in range(8):
        out = misaligned(torch.empty_like(x), offset)
        with uses("flat" if offset else "periodic"):
            scale_clamp(x, scale, bias, -20, 30, out=out)
        assert_same(out, in_float32(x, scale, bias, x.dtype))


@pytest.mark.parametrize("channels", [2, 3, 5, 12])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32])
def test_planes_to_channels_last_look_their_tables_up_once(channels, dtype):
    x = rand(3, channels, 41, 83, dtype=torch.int8)
    for sizes, offset in itertools.product([(channels, 1, 1), (3, 1, 1, 1)], [0, 1]):
        scale, bias = rand(*sizes), rand(*sizes, dtype=torch.bfloat16)
        out = misaligned(rand(3, 41, 83, channels, dtype=dtype), offset).permute(0, 3, 1, 2)
        with uses("narrow_tile"):
            scale_clamp(x, scale, bias, -20, 30, out=out)
        assert_same(out, in_float32(x, scale, bias, dtype), strides=False)


REPEATING_TABLES = [
    ((1001, 3), (3,)),
    ((5, 1024), (1024,)),
    ((67, 101), (101,)),
    ((67, 5, 7, 7), (5, 1, 1)),
    ((3, 32, 40), (3, 1, 40)),
    ((9, 6, 5, 16), (6, 1, 16)),
]


@pytest.mark.parametrize(("shape", "sizes"), REPEATING_TABLES)
@pytest.mark.parametrize("blocks", [None, 1])
def test_tables_that_repeat(shape, sizes, blocks):
    scale, bias = rand(*sizes), rand(*sizes, dtype=torch.bfloat16)
    for source, dtype in itertools.product([torch.int8, torch.float16, torch.float32], repeat=2):
        x = rand(*shape, dtype=source)
        with fastops.launch_limits(blocks=blocks), uses("periodic"):
            y = scale_clamp(x, scale, bias, -20, 30, dtype=dtype)
        assert_same(y, in_float32(x, scale, bias, dtype))


@pytest.mark.parametrize(("shape", "sizes"), REPEATING_TABLES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_gradient_with_tables_that_repeat(shape, sizes, dtype):
    x, incoming = rand(*shape, dtype=dtype), rand(*shape, dtype=dtype)
    scale, bias = rand(*sizes), rand(*sizes)
    with uses("periodic", "periodic"):
        ours = gradient(lambda t: scale_clamp(t, scale, bias, -20, 30), x, incoming)
    assert_same(ours, gradient(lambda t: in_float32(t, scale, bias, dtype), x, incoming))


def test_a_call_that_is_split():
    x, scale, bias = rand(5, 301, 203), rand(301, 1), rand(5, 1, 203)
    for layout in (x, x.transpose(1, 2).contiguous().transpose(1, 2)):
        ours, incoming = with_gradients(lambda t: scale_clamp(t, scale, bias, -20, 30), layout)
        theirs, _ = with_gradients(
            lambda t: in_float32(t, scale, bias, t.dtype), layout, incoming=incoming
        )
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, strides=False)


def test_out_may_be_the_input():
    x = tensor([1, 2, 9])
    assert scale_clamp(x, 2, 1, max=6, out=x) is x
    assert_values(x, [3, 5, 6])
    assert x._version == 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@also_in_boxes
def test_gradient_of_x(dtype, layout):
    x = LAYOUTS[layout](rand(*LAYOUT_SHAPE, dtype=dtype))
    scale, bias = rand(*x.shape[-1:]), rand(*x.shape[:1], *[1] * (x.dim() - 1))
    incoming = rand(*x.shape, dtype=dtype)
    assert_same(
        gradient(lambda t: scale_clamp(t, scale, bias, -20, 30), x, incoming),
        gradient(lambda t: in_float32(t, scale, bias, dtype), x, incoming),
        strides=False,
    )


@pytest.mark.falls_back
@pytest.mark.parametrize("dtype", [*FLOATS, torch.float8_e4m3fn])
@pytest.mark.parametrize("source", FLOATS)
def test_every_gradient_equals_the_definition(source, dtype):
    x = channels_last(whole_numbers(2, 3, 9, 40, dtype=source))
    inputs = x, whole_numbers(3, 1, 1), whole_numbers(40, dtype=torch.float64)
    incoming = whole_numbers(*x.shape)

    def op(*tensors):
        return scale_clamp(*tensors, -20, 30, dtype=dtype, memory_format=torch.contiguous_format)

    with fastops.strict():
        ours, _ = with_gradients(op, *inputs, incoming=incoming)
    theirs, _ = with_gradients(lambda *t: in_torch(op, *t), *inputs, incoming=incoming)
    for pair in zip(ours, theirs, strict=True):
        assert pair[0].dtype == pair[1].dtype
        assert torch.equal(pair[0].double(), pair[1].double())


def test_gradients_of_coefficients_alone():
    image = tensor([[1, 2], [3, 200]], torch.uint8)
    scale, bias = tensor([1, 2], grad=True), tensor(1, grad=True)
    scale_clamp(image, scale, bias, max=100).sum().backward()
    assert_values(scale.grad, [4, 2])
    assert_values(bias.grad, 3)


def test_bias_and_relu6():
    x, bias = tensor([[-1, 1], [2, 6]], grad=True), tensor([0.5, 1], grad=True)
    scale_clamp(x, None, bias, 0, 6).backward(tensor([[INF, 2], [3, NAN]]))
    assert_values(x.grad, [[0, 2], [3, 0]])
    assert_values(bias.grad, [3, 2])


def test_gradient_at_the_edges():
    x = tensor([0, 0.5, 1, NAN, INF])
    assert_same(
        gradient(lambda t: scale_clamp(t, 2, None, 0, 2), x),
        gradient(lambda t: (t * 2).clamp(0, 2), x),
    )
    assert_values(gradient(lambda t: scale_clamp(t, 2), x), [2] * 5)
    assert_values(gradient(lambda t: scale_clamp(t, 2, round=True), x), [0] * 5)
    assert not scale_clamp(x.requires_grad_(), dtype=torch.int8).requires_grad


def test_only_the_mask_is_saved():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), print):
        scale_clamp(rand(64, 64, grad=True), rand(64), rand(64, 1), 0, 6)
    assert saved == [64 * 64 // 8, 64 * 4]


@pytest.mark.falls_back
def test_second_derivatives():
    inputs = [rand(*shape, dtype=torch.float64, grad=True) for shape in [(3, 4), (4,), (3, 1)]]
    assert torch.autograd.gradgradcheck(lambda *t: scale_clamp(*t, -9, 9), inputs)


@pytest.mark.falls_back
def test_a_cpu_number_goes_with_any_device():
    assert_values(scale_clamp(torch.ones(2, device=DEVICE), torch.tensor(3.0)), [3, 3])
