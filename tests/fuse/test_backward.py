"""What backward keeps, and how it behaves as an autograd node."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from benchmarks import chains
from fastops._fuse.runtime import variants
from tests.fuse.checks import assert_near, check_gradients
from tests.helpers import (
    DEVICE,
    LAYOUT_SHAPE,
    LAYOUTS,
    ON_GPU,
    assert_values,
    falls_back,
    rand,
    tensor,
    uses,
)

N = 4096


def saved_bytes(function, *args):
    kept = {}

    def pack(x):
        kept[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        result = function(*args)
    assert result.requires_grad
    return sum(kept.values())


@pytest.mark.parametrize(
    ("function", "bytes_per_element"),
    [
        (lambda a, b: a * 2 + b, 0),
        (lambda a, b: torch.relu(a + b), 1 / 8),
        (lambda a, b: F.leaky_relu(a - b).clamp(-1, 1), 2 / 8),
        (lambda a, b: torch.sigmoid(a + b), 2),
        (lambda a, b: F.gelu(a + b) * 2, 2),
        (lambda a, b: chains.tanh_gelu(a), 2),
        (chains.swiglu, 4),
        (chains.fake_quantize, 0),
    ],
)
def test_backward_keeps_the_least(function, bytes_per_element):
    args = [rand(N, dtype=torch.bfloat16, grad=True) for _ in range(2)]
    assert saved_bytes(fastops.fuse(function), *args) == bytes_per_element * N
    assert saved_bytes(function, *args) >= bytes_per_element * N
    check_gradients(function, *args)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("incoming", ["contiguous", "expanded", "transposed"])
def test_bits_and_gradients_in_any_layout(layout, incoming):
    def function(x):
        return F.relu6(x + 1)

    x = LAYOUTS[layout](rand(*LAYOUT_SHAPE)).requires_grad_()
    grad = {
        "contiguous": rand(*x.shape),
        "expanded": rand().expand(x.shape),
        "transposed": rand(*x.shape[::-1]).permute(tuple(range(x.dim()))[::-1]),
    }[incoming]
    assert_near(
        *(torch.autograd.grad(f(x), x, grad)[0] for f in (fastops.fuse(function), function))
    )


def test_the_spare_bits_of_a_last_word_are_defined():
    kept = []
    for _ in range(3):
        torch.full((4,), 255, dtype=torch.uint8, device=DEVICE)  # For the allocator to hand out.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            fastops.fuse(lambda x: torch.relu(x + 1))(tensor([1] * 10 + [-2], grad=True))
    # A set bit stands for a gradient that does not pass.
    assert [bits.tolist() for bits in kept] == [[0, 4, 0, 0]] * 3


def test_only_what_is_asked_for_is_computed():
    a, b, unused = (rand(8, grad=True) for _ in range(3))
    first, second, mask = fastops.fuse(lambda a, b, _: (a * b, b * 3, a > 0))(a, b, unused)
    assert not mask.requires_grad
    with uses("pointwise") as calls:
        grads = torch.autograd.grad(
            second.sum(), [a, b, unused], allow_unused=True, retain_graph=True
        )
    assert (calls[0].op, grads[0], grads[2]) == ("fuse_backward", None, None)
    assert_values(grads[1], [3] * 8)
    assert_near(torch.autograd.grad(first.sum(), a)[0], b)


def test_a_new_size_needs_no_python_during_backward(monkeypatch):
    asked, backward_variants = [], variants.backward_variants
    monkeypatch.setattr(
        variants, "backward_variants", lambda *args: asked.append(1) or backward_variants(*args)
    )
    fused = fastops.fuse(chains.swiglu)
    for rows in (5, 9, 300):
        check_gradients(
            chains.swiglu, rand(rows, 8, grad=True), rand(rows, 8), order=1, fused=fused
        )
    assert len(asked) == 1


def test_a_gradient_that_passes_unchanged_needs_no_kernel():
    a, b = rand(8, grad=True), rand(8, grad=True)
    y = fastops.fuse(lambda a, b: a + b - 1)(a, b)
    with uses():
        y.backward(torch.ones_like(y))
    assert_values(a.grad + b.grad, [2] * 8)


def test_gradcheck_to_the_third_order():
    fused = fastops.fuse(lambda a, b: (torch.tanh(a * b).sin() * b[0], torch.sigmoid(a + b)))
    args = rand(2, 3, dtype=torch.float64, grad=True), rand(3, dtype=torch.float64, grad=True)

    def gradient(*args):
        return torch.autograd.grad(sum(y.sum() for y in fused(*args)), args, create_graph=True)

    assert torch.autograd.gradcheck(fused, args)
    assert torch.autograd.gradgradcheck(gradient, args)


def test_changing_what_was_kept_is_pytorchs_usual_error():
    x = rand(8, grad=True) * 1
    y = fastops.fuse(chains.quick_gelu)(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.falls_back
def test_a_hook_that_changes_a_dtype_is_left_to_pytorch():
    x = tensor([1, 2], grad=True)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, lambda saved: saved):
        y = fastops.fuse(lambda x: x * x)(x)
    with falls_back("hook changed"):
        y.sum().backward()
    assert_values(x.grad, [2, 4])


@pytest.mark.falls_back
def test_backward_in_pytorchs_ops_agrees():
    def function(x, w):
        y = torch.stack([F.relu(x[:, ::2] + w), x[:, 1::2].clamp(-1, 1).erf()], -1).flatten(1)
        return (y.t().double() ** 2).float()

    args = rand(5, 6, grad=True), rand(3, grad=True)
    ours, theirs = (
        torch.autograd.functional.jacobian(f, args, vectorize=True)
        for f in (fastops.fuse(function), function)
    )
    torch.testing.assert_close(ours, theirs)


def _sum_of_inputs(q, k, v, *_, **__):
    unused = torch.empty(0)
    return q + k + v, unused, None, None, 0, 0, unused.long(), unused.long(), None


@pytest.fixture
def cudnn_attention():
    """With no GPU it only adds its inputs, but has the real one's node."""
    if ON_GPU:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            yield lambda q: torch.nn.functional.scaled_dot_product_attention(q, q, q)
        return
    name = "_scaled_dot_product_cudnn_attention"
    with torch.library._scoped_library("aten", "IMPL") as aten:
        aten.impl(name, _sum_of_inputs, "CPU")
        aten.impl(f"{name}_backward", lambda grad, *_, **__: [grad.clone() for _ in "qkv"], "CPU")
        yield lambda q: getattr(torch, name)(q, q, q, None, True)[0]


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("chain", "tokens", "is_fused"),
    [
        (lambda y: torch.cat([y, y.detach()], -1) * 2, 128, False),
        (lambda y: y.transpose(1, 2).contiguous() * 2, 256, False),
        (lambda y: y * y.detach().sigmoid(), 384, True),
    ],
)
def test_cudnns_attention_gets_its_gradient_in_eagers_layout(
    chain, tokens, is_fused, cudnn_attention
):
    """PyTorch plans its backward once for each shape, so each case has another."""
    q, grads = rand(2, tokens, 4, 64, dtype=torch.bfloat16, grad=True), []
    for function in (chain, fastops.fuse(chain)):
        with fastops.record() as calls:
            y = function(cudnn_attention((q / 4).transpose(1, 2)).transpose(1, 2))
        grads += torch.autograd.grad(y, q, y)
    assert [call.fallback is None for call in calls] == [is_fused]
    assert (grads[1] - grads[0]).float().norm() <= 0.02 * grads[0].float().norm()
