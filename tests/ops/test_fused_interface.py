"""What the four fused ops have in common: errors, modules and memory."""

import random

import pytest
import torch

import fastops
from fastops import clamp_mean, clamped_swiglu, masked_mean, nn, scale_clamp
from tests.fused import in_torch
from tests.helpers import DEVICE, assert_same, rand, restored_copies

ELSEWHERE = "cpu" if DEVICE.type == "cuda" else "meta"


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: scale_clamp(x, rand(3)), RuntimeError, r"scale has shape \(3,\).*\(4, 6\)"),
        (lambda x: scale_clamp(x, 1, rand(2, 4, 6)), RuntimeError, "bias has shape"),
        (lambda x: scale_clamp(x, x.to(ELSEWHERE)), RuntimeError, f"scale is on {ELSEWHERE}"),
        (lambda x: scale_clamp(x, 1, x.to(ELSEWHERE)), RuntimeError, "bias is on"),
        (lambda x: scale_clamp(x, out=x.to(ELSEWHERE)), RuntimeError, "out is on"),
        (lambda x: scale_clamp(x, out=x[:2]), RuntimeError, r"out is .* \(2, 6\)"),
        (lambda x: scale_clamp(x, dtype=torch.int8, out=x), RuntimeError, "out is torch.float32"),
        (lambda x: scale_clamp(x, rand(6, grad=True), out=x), RuntimeError, "out cannot be used"),
        (lambda x: scale_clamp(x, "2"), TypeError, "scale must be a number"),
        (lambda x: scale_clamp(x, min=x), TypeError, "min must be a number"),
        (lambda x: scale_clamp(x, dtype=torch.bool), TypeError, "dtype must be"),
        (lambda x: scale_clamp(x.cfloat()), TypeError, "x must be real"),
        (lambda x: scale_clamp([1.0]), TypeError, "x must be a tensor"),
        (
            lambda x: scale_clamp(x, memory_format=torch.channels_last),
            RuntimeError,
            "channels_last",
        ),
        (lambda x: masked_mean(x, rand(4), 0), RuntimeError, r"mask has shape \(4,\)"),
        (lambda x: masked_mean(x, x.to(ELSEWHERE), 0), RuntimeError, "mask is on"),
        (lambda x: masked_mean(x, None, 0), TypeError, "mask must be a tensor"),
        (lambda x: masked_mean(x, x, 2), IndexError, "Dimension out of range"),
        (lambda x: clamp_mean(x, 0, 6, (0, -2)), RuntimeError, "dim 0 appears multiple times"),
        (lambda x: clamp_mean(x, None, None, 0), RuntimeError, "'min' or 'max'"),
        (lambda x: clamp_mean(x, 0, x, 0), TypeError, "max must be a number"),
        (lambda x: clamped_swiglu(x[:, 1:], 7), RuntimeError, "x needs an even last dimension"),
        (lambda x: clamped_swiglu(x[0, 0], 7), RuntimeError, "x needs an even last dimension"),
        (lambda x: clamped_swiglu((x, x[0]), 7), RuntimeError, r"in x, .* up has \(6,\)"),
        (lambda x: clamped_swiglu((x, x.to(ELSEWHERE)), 7), RuntimeError, "in x, .* up is on"),
        (lambda x: clamped_swiglu((x, None), 7), TypeError, "up in x must be a tensor"),
        (lambda x: clamped_swiglu((x, x, x), 7), TypeError, "x must be a tensor or a pair"),
        (lambda x: clamped_swiglu((x, x), 7, interleaved=True), ValueError, "interleaved"),
        (lambda x: clamped_swiglu(x, "7"), TypeError, "limit must be a number"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    x = rand(4, 6)
    before = x.clone()
    with pytest.raises(error, match=message):
        call(x)
    assert_same(x, before)


def in_any_order(shape, rng):
    """A random tensor that is permuted, and has gaps or repeats."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([0, 1, 1, 2]) for _ in shape]
    x = rand(*(shape[d] * steps[d] or 1 for d in order)).permute(
        torch.tensor(order).argsort().tolist()
    )
    return x[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)


@pytest.mark.falls_back
@pytest.mark.parametrize(
    "op",
    [
        lambda a, b: scale_clamp(a, b),
        lambda a, b: scale_clamp(a, 2, b, 0, 6, dtype=torch.int32),
        lambda a, b: clamped_swiglu((a, b), 7),
        lambda a, b: clamped_swiglu((a, b), None),
        lambda a, b: clamped_swiglu(a, 7),
        lambda a, b: clamped_swiglu(a, None, interleaved=True),
        lambda a, b: masked_mean(a, b, 0),
        lambda a, b: clamp_mean(a, 0, 6, 0),
    ],
)
def test_kernel_and_definition_give_the_same_strides(op):
    rng = random.Random(0)
    pairs = [(rand(1, 4).expand(3, 4), rand(4, 3).t())]
    for _ in range(200):
        shape = [rng.choice([2, 3, 5]) for _ in range(rng.randint(1, 3))] + [4]
        pairs.append((in_any_order(shape, rng), in_any_order(shape, rng)))
    for a, b in pairs:
        with fastops.strict():
            ours = op(a, b)
        assert ours.stride() == in_torch(op, a, b).stride(), (a.shape, a.stride(), b.stride())


def test_modules():
    x, scale, mask = rand(2, 3, 4, 6), rand(3, 1, 1), rand(4, 1) > 0
    options = {"round": True, "dtype": torch.int8, "memory_format": torch.channels_last}
    gated = {"alpha": 2.0, "up_bias": 1.0, "interleaved": True}
    for module, inputs, expected in [
        (
            nn.ScaleClamp(scale, 1, -5, 9, **options),
            [x],
            scale_clamp(x, scale, 1, -5, 9, **options),
        ),
        (nn.MaskedMean(2, keepdim=True), [x, mask], masked_mean(x, mask, 2, True)),
        (nn.ClampMean(0, 6, (2, 3)), [x], clamp_mean(x, 0, 6, (2, 3))),
        (nn.ClampedSwiGLU(3, **gated), [x], clamped_swiglu(x, 3, **gated)),
    ]:
        for each in (module, *restored_copies(module)):
            assert_same(each(*inputs), expected)


def test_scale_clamp_holds_buffers_and_parameters():
    module = nn.ScaleClamp(torch.ones(3), torch.nn.Parameter(torch.zeros(3)), 0, 6).to(DEVICE)
    assert sorted(module.state_dict()) == ["bias", "scale"]
    assert [name for name, _ in module.named_parameters()] == ["bias"]
    module(torch.ones(2, 3, device=DEVICE)).sum().backward()
    assert module.bias.grad.tolist() == [2, 2, 2]
    assert "scale=tensor of shape (3,)" in repr(module)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "op",
    [
        lambda x: scale_clamp(x, x[0].detach(), 1, 0, 6, dtype=torch.float32),
        lambda x: masked_mean(x, x[:, :1].detach().expand(x.shape), 0),
        lambda x: clamp_mean(x, 0, 6, 1),
        lambda x: clamped_swiglu(x, 7),
        lambda x: clamped_swiglu(x, 7, interleaved=True),
    ],
)
def test_nothing_of_the_inputs_size_is_allocated(op):
    def extra_bytes(call):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = call()
        return result, torch.cuda.max_memory_allocated() - before - result.nbytes

    x = rand(8192, 4096, dtype=torch.bfloat16, grad=True)
    bits_and_scratch = x.numel() // 8 + 3 * 2**20
    y, in_forward = extra_bytes(lambda: op(x))
    incoming = torch.ones_like(y)
    _, in_backward = extra_bytes(lambda: torch.autograd.grad(y, x, incoming)[0])
    assert max(in_forward, in_backward) <= bits_and_scratch


def test_the_ops_are_public():
    assert {"scale_clamp", "masked_mean", "clamp_mean", "clamped_swiglu"} <= set(fastops.__all__)
