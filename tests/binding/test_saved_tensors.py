"""Gradients when what forward saved comes back changed, or cannot be saved as it is."""

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks

import fastops
from tests.fused import in_torch, with_gradients
from tests.helpers import FLOATS, assert_values, gradient, tensor, whole_numbers

# Backward goes to torch's operators when a saved input has another dtype.
pytestmark = pytest.mark.falls_back

SAVES_FLOATS = {
    "clamp_mean": lambda x: fastops.clamp_mean(x, -2.5, 6, 1),
    "clamp_mean_one_bound": lambda x: fastops.clamp_mean(x, None, 3, 0),
    "swiglu": lambda x: fastops.clamped_swiglu(x, 3.5, up_bias=1),
    "swiglu_interleaved": lambda x: fastops.clamped_swiglu(x, 3, interleaved=True),
    "swiglu_pair": lambda x: fastops.clamped_swiglu((x, x.flip(0)), 2.5),
    "hardswish": lambda x: fastops.hardswish(x + 0.5),
    "masked_mean": lambda x: fastops.masked_mean(x, x > 0, 1),
    "scale_clamp": lambda x: fastops.scale_clamp(x, x.flip(0), None, -20.5, 30.5),
}


def floats_to(dtype):
    return saved_tensors_hooks(lambda t: t.to(dtype) if t.is_floating_point() else t, lambda t: t)


def test_bounds_keep_their_meaning_when_a_hook_narrows_the_input():
    with saved_tensors_hooks(lambda t: t.float(), lambda t: t):
        grad = gradient(
            lambda x: fastops.clamp_mean(x, 0, 6, 0), tensor([1, 2, 3, 4], torch.float64)
        )
    assert_values(grad, [0.25] * 4)


@pytest.mark.parametrize("saved_as", FLOATS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SAVES_FLOATS)
def test_a_hook_that_casts_without_loss_changes_nothing(name, dtype, saved_as):
    op, x = SAVES_FLOATS[name], whole_numbers(6, 8, dtype=dtype)
    with fastops.strict():
        expected, incoming = with_gradients(op, x)
    with floats_to(saved_as):
        actual, _ = with_gradients(op, x, incoming=incoming)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "later"), [(torch.float32, torch.float64), (torch.float64, torch.float32)]
)
@pytest.mark.parametrize("name", ["clamp_mean", "swiglu", "swiglu_interleaved"])
def test_data_that_is_cast_after_forward(name, dtype, later):
    op, x = SAVES_FLOATS[name], whole_numbers(6, 8, dtype=dtype).requires_grad_()
    expected = gradient(lambda t: in_torch(op, t), x)
    y = op(x)
    x.data = x.data.to(later)
    y.sum().backward()
    torch.testing.assert_close(x.grad.float(), expected.float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("saved_as", "count"), [(torch.float16, 70_000), (torch.bfloat16, 257)])
def test_a_hook_that_compresses_floats_leaves_counts_exact(saved_as, count, dtype):
    x = whole_numbers(count, dtype=dtype)
    with fastops.strict(), floats_to(saved_as):
        grad = gradient(lambda t: fastops.masked_mean(t, x == x, 0), x)
    assert_values(grad, [1 / count] * count)


TWO_TENSORS = {
    "scale": lambda a, b: fastops.scale_clamp(a, b, None, -9.5, 9.5),
    "bias": lambda a, b: fastops.scale_clamp(a, 2, b, -9.5, 9.5),
    "swiglu": lambda a, b: fastops.clamped_swiglu((a, b), 3.5),
    "masked_mean": lambda a, b: fastops.masked_mean(a, b, 1) + b.sum(1),
    "clamp": lambda a, b: fastops.clamp(a, b),
    "copy_": lambda a, b: fastops.copy_(a.clone(), b),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", TWO_TENSORS)
@pytest.mark.parametrize("frozen_first", [True, False])
def test_an_operand_that_was_made_in_inference_mode(name, dtype, frozen_first):
    plain, learned = whole_numbers(6, 8, dtype=dtype), whole_numbers(6, 8, dtype=dtype)
    with torch.inference_mode():
        frozen = plain.clone()

    def gradient_beside(other):
        op = TWO_TENSORS[name]
        with fastops.record() as calls:
            grad = gradient(lambda t: op(other, t) if frozen_first else op(t, other), learned)
        return grad, [call.fallback for call in calls]

    expected, fallbacks = gradient_beside(plain)
    if name == "clamp" and fallbacks[0]:
        # PyTorch's clamp runs, and saves both operands.
        with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
            gradient_beside(frozen)
        return
    actual, fallbacks = gradient_beside(frozen)
    assert torch.equal(actual, expected)
    assert not any(fallbacks)
