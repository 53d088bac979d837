"""copy_, copy, clone and contiguous: their interfaces and gradients."""

import pytest
import torch

import fastops
from tests.helpers import (
    DEVICE,
    FLOAT8S,
    FLOATS,
    INTEGERS,
    LAYOUT_SHAPE,
    LAYOUTS,
    ON_GPU,
    assert_copies_into,
    assert_same,
    assert_values,
    channels_last,
    gradient,
    rand,
    uses,
)

FORMATS = [torch.preserve_format, torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("numel", [4096, 1_000_000])
def test_exact_on_8_blocks_of_128_threads(numel):
    source, destination = rand(numel), rand(numel)
    with fastops.launch_limits(blocks=8, threads=128), uses("flat") as calls:
        fastops.copy_(destination, source)
    assert f"blocks={min(8, numel // 1024)} threads=128" in calls[0].plan
    assert_same(destination, source)


@pytest.mark.parametrize(
    "dtype",
    [*FLOATS, *INTEGERS, *FLOAT8S, torch.bool, torch.uint16, torch.complex64, torch.complex128],
)
def test_any_dtype_in_any_layout(dtype):
    for view in LAYOUTS.values():
        x = view(rand(*LAYOUT_SHAPE, dtype=dtype))
        assert_same(fastops.clone(x), x.clone())
        assert_same(fastops.contiguous(x), x.contiguous())
        assert_copies_into(rand(*LAYOUT_SHAPE, dtype=dtype), view, rand(*x.shape, dtype=dtype))


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("shape", [LAYOUT_SHAPE, (2, 3, 1, 1), (2, 1, 4, 5), (2, 0, 4, 5)])
def test_memory_formats(shape, memory_format):
    for x in (rand(*shape), channels_last(rand(*shape)), rand(*shape).transpose(0, 2)[::2]):
        assert_same(
            fastops.clone(x, memory_format=memory_format), x.clone(memory_format=memory_format)
        )
        for dtype in (None, torch.float16):
            expected = x.to(dtype=dtype, memory_format=memory_format, copy=True)
            assert_same(fastops.copy(x, dtype=dtype, memory_format=memory_format), expected)
        if memory_format != torch.preserve_format:
            assert_same(
                fastops.contiguous(x, memory_format), x.contiguous(memory_format=memory_format)
            )


@pytest.mark.parametrize(
    ("view", "keeps_bytes"),
    [
        (lambda x: x, True),
        (lambda x: x[3:4, 2:3], True),
        (lambda x: x.t(), False),
        (lambda x: x[:, ::2], False),
        (lambda x: x[:, 1:], False),
        (lambda x: x[:1].expand(x.shape), False),
        *[(lambda x, n=n: x[:, :n], False) for n in (2, 4, 8, 16, 48)],
    ],
)
def test_a_bool_whose_byte_is_neither_0_nor_1(view, keeps_bytes):
    """PyTorch copies a dense run's bytes, and otherwise reads and writes each bool."""
    source = view(torch.arange(64 * 64, device=DEVICE).remainder(256).byte().view(64, 64))
    expected = source if keeps_bytes else source.clamp(max=1)
    for copy_ in [fastops.copy_, *[torch.Tensor.copy_] * ON_GPU]:
        result = copy_(source.new_empty(source.shape, dtype=torch.bool), source.view(torch.bool))
        assert_same(result.view(torch.uint8), expected, strides=False)


def test_channels_last_3d():
    x, memory_format = rand(2, 5, 3, 4, 6), torch.channels_last_3d
    assert_same(fastops.contiguous(x, memory_format), x.contiguous(memory_format=memory_format))


def test_only_contiguous_returns_its_argument():
    x = rand(3, 4)
    assert fastops.contiguous(x) is x
    assert fastops.copy(x).data_ptr() != x.data_ptr()
    assert fastops.copy(x.t(), memory_format=torch.contiguous_format).is_contiguous()


@pytest.mark.parametrize("shape", [(), (1,), (24,), (10, 1), (6, 1, 24), (4, 1, 1, 1)])
def test_source_broadcasts(shape):
    for view in (lambda x: x[:, :, :, :24], lambda x: x[:, :, :, 1:25]):
        assert_copies_into(rand(4, 6, 10, 25, dtype=torch.float16), view, rand(*shape))
    assert_copies_into(channels_last(rand(*LAYOUT_SHAPE)), lambda x: x, rand(*shape))


def test_copy_onto_itself():
    x = rand(5, 7)[:, 1:]
    before = x.clone()
    assert_same(fastops.copy_(x, x), before, strides=False)


def test_rows_that_start_at_odd_offsets():
    x = torch.arange(10, device=DEVICE).half().view(2, 5)[:, 1:]
    assert_values(fastops.contiguous(x), [[1, 2, 3, 4], [6, 7, 8, 9]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("source_shape", [(4, 6), (6,), ()])
@pytest.mark.parametrize(
    "view", [lambda d: d[1:5, 2:], lambda d: d.t()[:4]], ids=["slice", "transposed"]
)
def test_gradients_of_copy_(view, source_shape, dtype):
    base, source, incoming = (
        rand(6, 8, grad=True),
        rand(*source_shape, dtype=dtype, grad=True),
        rand(6, 8),
    )

    def gradients(copy_, start):
        destination = start.clone()
        copy_(view(destination), source)
        return torch.autograd.grad(
            destination, [t for t in (start, source) if t.requires_grad], incoming
        )

    for start in (base, base.detach()):
        for pair in zip(
            gradients(fastops.copy_, start), gradients(torch.Tensor.copy_, start), strict=True
        ):
            assert_same(*pair, strides=False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fastops.clone, torch.clone),
        (fastops.contiguous, torch.Tensor.contiguous),
        (lambda x: fastops.copy(x, dtype=torch.bfloat16), torch.Tensor.bfloat16),
    ],
)
def test_gradients_of_new_copies(ours, theirs):
    x = rand(5, 7).t()
    incoming = torch.randn_like(theirs(x))
    assert_same(gradient(ours, x, incoming), gradient(theirs, x, incoming))


def test_an_integer_copy_has_no_gradient():
    x = rand(5, grad=True)
    assert not fastops.copy(x, dtype=torch.int8).requires_grad
    assert not fastops.copy_(rand(5, dtype=torch.int8), x).requires_grad


@pytest.mark.falls_back
def test_double_backward():
    x, row = rand(3, 4, dtype=torch.float64, grad=True), rand(4, dtype=torch.float64, grad=True)

    def op(x, row):
        result = fastops.contiguous(x.t()).t() ** 2
        fastops.copy_(result[1:], row**3)
        return result

    assert torch.autograd.gradcheck(op, (x, row))
    assert torch.autograd.gradgradcheck(op, (x, row))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [1, 3, 8, 75])
def test_a_copy_between_chunks_of_one_tensor(width, dtype):
    ours = rand(300, 2 * width, dtype=dtype)
    expected = ours[:, width:].repeat(1, 2)
    fastops.copy_(*ours.chunk(2, 1))
    assert_same(ours, expected)
