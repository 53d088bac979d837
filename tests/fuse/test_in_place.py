"""Writes to arguments: aliasing, version counters, and what autograd sees."""

import pytest
import torch

import fastops
from benchmarks import chains
from tests.fuse.checks import assert_near, check_forward, check_gradients
from tests.helpers import assert_same, assert_values, falls_back, rand, tensor, uses


def test_an_optimizer_step_is_one_kernel():
    args = rand(999), rand(999), rand(999), rand(999).abs()
    check_forward(chains.adamw, *args, compare=assert_near)
    with uses("pointwise"):
        assert fastops.fuse(chains.adamw)(*args) is args[0]


def rotate(x):
    a, b = x.chunk(2, -1)
    a, b = a * 0.5 - b, a + b * 0.5
    x[..., : a.shape[-1]] = a
    x[..., a.shape[-1] :] = b


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: x[:, 2:5].mul_(2), 1),
        (rotate, 1),
        (lambda x: x.copy_(x.t() * 2), 2),
        (lambda x: x[1:].copy_(x[:-1] + 1), 3),
        (lambda x: x.sub_(x[0].clone()), 2),
        (lambda x: (x[0] * 2, x.zero_()), 2),
    ],
)
def test_a_write_never_overtakes_a_read(function, kernels):
    x = rand(96, 96)
    check_forward(function, x, compare=assert_same)
    with fastops.record() as calls:
        fastops.fuse(function)(x)
    assert len(calls) <= kernels + 1


def update(a, b):
    a.add_(b * 2)
    return a * b


def test_one_tensor_as_two_arguments():
    x = tensor([1, 2])
    assert_values(fastops.fuse(update)(x, x), [9, 36])
    assert_values(x, [3, 6])


def test_chunks_of_one_tensor_do_not_overlap():
    ours = rand(5, 12)
    theirs = ours.clone()
    for split in (lambda x: x.chunk(3, 1)[:2], lambda x: (x[:, 1::2], x[:, ::2])):
        assert_near(fastops.fuse(update)(*split(ours)), update(*split(theirs)))
        assert_near(ours, theirs)


@pytest.mark.falls_back
@pytest.mark.parametrize(
    "split",
    [
        lambda x: (x, x.detach()),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x[0]),
        lambda x: (x[:, :4], x[:, 3:7]),
    ],
)
def test_arguments_that_overlap_run_as_written(split):
    ours, fused = rand(5, 12), fastops.fuse(update)
    theirs = ours.clone()
    fused(*(x.clone() for x in split(ours)))
    with falls_back("overlap"):
        result = fused(*split(ours))
    assert_same(result, update(*split(theirs)))
    assert_same(ours, theirs)


@pytest.mark.falls_back
def test_a_forbidden_write_raises_before_anything_is_written():
    fused = fastops.fuse(lambda x: x.mul_(2))
    with torch.inference_mode():
        frozen = tensor([1, 1])
    for x, message in [
        (tensor([1, 1], grad=True), "leaf"),
        ((tensor([[1, 1]], grad=True) * 1).unbind()[0], "multiple views"),
        (tensor([1]).expand(2), "more than one element"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            fused(x)
        assert_values(x, [1, 1])
    with pytest.raises(RuntimeError, match="nference"):
        fused(frozen)


def test_no_grad_inside_or_around():
    def inside(p, rate):
        with torch.no_grad():
            p -= rate * p
        return p * p

    p = tensor([4], grad=True)
    fastops.fuse(inside)(p, 0.5).backward()
    assert (p.item(), p.grad.item(), p.is_leaf, p._version) == (2, 4, True, 1)
    fastops.fuse(torch.no_grad()(lambda p: p.mul_(3)))(p)
    fastops.fuse(lambda p: p.data.add_(1))(p)
    assert (p.item(), p.is_leaf, p._version) == (7, True, 2)


@pytest.mark.parametrize("view", [lambda y: y, lambda y: y[1:, ::2]])
def test_an_overwritten_argument_gets_a_new_history(view):
    def write(y, skip):
        y += skip
        return y.relu_() * 3

    def outer(x, skip, inner):
        y = x * 2
        return inner(view(y), view(skip)), y

    args = rand(3, 4, grad=True), rand(3, 4, grad=True)
    check_gradients(lambda x, skip: outer(x, skip, write), *args)
    results = [outer(*args, f) for f in (fastops.fuse(write), write)]
    assert results[0][1]._version == results[1][1]._version == 2
    ours, theirs = (torch.autograd.grad(a.sum() + (b * b).sum(), args) for a, b in results)
    torch.testing.assert_close(ours, theirs)


def test_a_write_is_seen_by_what_saved_the_old_value():
    x = rand(3, grad=True)
    y = x.exp()
    fastops.fuse(lambda y: y.add_(1))(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_copy_on_write_twin_is_left_alone():
    x = tensor([1, 2])
    twin = x._lazy_clone()
    fastops.fuse(lambda a, b: a.add_(b))(x, twin)
    assert (x.tolist(), twin.tolist()) == ([2, 4], [1, 2])


def test_a_residual_in_place_has_one_gradient_and_no_zeros():
    fused = fastops.fuse(lambda y, skip: y.add_(skip).relu_())
    x, skip = rand(4, 8, grad=True), rand(4, 8, grad=True)
    y, incoming = fused(x.clone(), skip), rand(4, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        grads = torch.autograd.grad(y, (x, skip), incoming)
    assert not {"aten::zeros_like", "aten::add"} & {event.name for event in profile.events()}
    assert grads[0].data_ptr() == grads[1].data_ptr()
    assert torch.equal(grads[0], incoming * (x + skip > 0))


def test_overwritten_values_get_zeros_when_their_only_use_has_no_gradient():
    fused = fastops.fuse(lambda x, new: (x * 2, x.copy_(new)))
    x = rand(8, grad=True)
    fused(x.clone(), rand(8, grad=True))[1].sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))
