"""A tensor's gradients are added inside our kernels, wherever nothing could see the difference."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fastops
from tests.helpers import DEVICE, rand


def norm(x, w):
    return F.rms_norm(x, x.shape[-1:], w, 1e-3)


def add_and_norm(x, y, w):
    return (h := x + y), norm(h, w)


def gate(x, y):
    return F.silu(x) * y


def plain(function):
    return function


def layer(fuse, x, w):
    """The residual skips past the first norm, and into a later chain."""
    h, y = fuse(add_and_norm)(x, fuse(norm)(x, w).cumsum(0), w)
    return h * y.cumsum(0)


def after_its_maker(fuse, x, w):
    y = fuse(norm)(x, w)
    return fuse(gate)(y, y.cumsum(0))


def count_additions(function):
    """Of PyTorch's, on activations."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        function()
    adds = (x for x in profile.events() if x.name in ("aten::add", "aten::add_"))
    return sum(len(x.input_shapes[0]) == 2 for x in adds)


def leaves(dtype=torch.float64):
    torch.manual_seed(0)
    return rand(5, 32, dtype=dtype, grad=True), rand(32, dtype=dtype, grad=True)


@pytest.mark.parametrize("model", [layer, after_its_maker])
def test_no_kernel_is_left_for_the_sum(model):
    outcomes, counts = [], []
    for fuse in (fastops.fuse, plain):
        x, w = leaves()
        y = model(fuse, x.cumsum(1), w)
        for _ in range(2):
            counts.append(count_additions(lambda y=y: y.backward(y, retain_graph=True)))
            outcomes.append((x.grad, w.grad))
            x.grad = w.grad = None
    assert counts[:2] == [0, 0]
    assert min(counts[2:]) > 0
    torch.testing.assert_close(outcomes[:2], outcomes[2:])


def test_the_sum_is_rounded_once():
    x = torch.ones(4, 8, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    h, scale = x.clone(), fastops.fuse(torch.mul)
    h.retain_grad()
    (scale(h, 1 + 2**-8) + scale(h, -1.0)).sum().backward()
    assert h.grad.unique().tolist() == [2**-8]  # 1 + 2**-8 is no bfloat16.


def casts_of_a_sine(fuse, dtypes):
    x = leaves(torch.float32)[0]
    h = fuse(torch.sin)(x)
    casts = [fuse(torch.Tensor.to)(h, dtype) for dtype in dtypes]
    return x, h, casts, [rand(5, 32, dtype=dtype) for dtype in dtypes]


@pytest.mark.parametrize(
    "dtypes", [[torch.bfloat16], [torch.float16], [torch.bfloat16, torch.float16] * 2], ids=str
)
def test_the_gradients_of_casts_go_to_the_maker_in_16_bits(dtypes):
    outcomes = []
    for fuse in (plain, fastops.fuse):
        x, _, casts, grads = casts_of_a_sine(fuse, dtypes)
        with fastops.record() as calls:
            outcomes.append(torch.autograd.grad(casts, x, grads))
    assert len(calls) == 1
    torch.testing.assert_close(*outcomes)


def test_more_casts_than_a_node_has_room_for():
    outcomes = []
    for fuse in (plain, fastops.fuse):
        x, _, casts, grads = casts_of_a_sine(fuse, [torch.bfloat16] * 11)
        outcomes.append(torch.autograd.grad(casts, x, grads))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("how", ["hook", "retain_grad", "grad", "node"])
def test_the_gradient_before_a_cast_is_seen_in_float32(how):
    outcomes = []
    for fuse in (plain, fastops.fuse):
        x, h, casts, grads = casts_of_a_sine(fuse, [torch.bfloat16] * 2)
        if how == "hook":
            h.register_hook(outcomes.append)
        elif how == "node":
            casts[0].grad_fn.register_hook(lambda given, _: outcomes.append(given[0]))
        elif how == "retain_grad":
            h.retain_grad()
        if how == "grad":
            outcomes.append(torch.autograd.grad(casts, [h, x], grads))
        else:
            torch.autograd.backward(casts, grads)
            outcomes.append(h.grad if h.retains_grad else x.grad)
    half = len(outcomes) // 2
    torch.testing.assert_close(outcomes[:half], outcomes[half:])


def test_what_an_error_leaves_behind_is_not_used_and_is_freed():
    def run(fuse):
        x, w = leaves()
        h = x.cumsum(1)
        middle = fuse(norm)(h, w).cumsum(0)
        y = fuse(lambda a, b: a + b.sin())(h, middle)
        hook = middle.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            y.backward(handed := torch.ones_like(y), retain_graph=True)
        hook.remove()
        return torch.autograd.grad(y, x, y), weakref.ref(handed.untyped_storage())

    (actual, storage), (expected, _) = run(fastops.fuse), run(plain)
    torch.testing.assert_close(actual, expected)
    gc.collect()
    assert storage() is None


def test_several_threads_on_one_graph():
    def gradients(fuse):
        x, w = leaves()
        y = layer(fuse, x.cumsum(1), w)
        with ThreadPoolExecutor(4) as pool:
            return list(
                pool.map(lambda k: torch.autograd.grad(y, x, y * k, retain_graph=True), range(40))
            )

    torch.testing.assert_close(gradients(fastops.fuse), gradients(plain))


def test_a_hook_on_a_node_sees_that_nodes_own_gradient():
    outcomes = []
    for fuse in (fastops.fuse, plain):
        for hooked in (0, 1):
            h = leaves()[0].cumsum(1)
            results = fuse(torch.sin)(h), fuse(torch.cos)(h)
            node = results[hooked].grad_fn
            node.register_hook(lambda grads, _: outcomes.append(grads[0]))
            sum(results).sum().backward()
    torch.testing.assert_close(outcomes[:2], outcomes[2:])


@pytest.mark.parametrize("is_one_call", [False, True])
def test_a_hook_on_a_node_sees_all_of_its_results_gradient(is_one_call):
    outcomes = []
    for fuse in (fastops.fuse, plain):
        x, w = leaves()
        if is_one_call:
            h, y = fuse(add_and_norm)(x, x.cumsum(0), w)
        else:
            y = fuse(norm)(h := fuse(torch.sin)(x), w)
        h.grad_fn.register_hook(lambda _, grads: outcomes.append(grads[0]))
        (y + h).sum().backward()
    torch.testing.assert_close(*outcomes)


@pytest.mark.gpu
def test_nodes_on_different_streams_leave_the_sum_to_autograd():
    x, w = leaves()
    h, side = x.cumsum(1), torch.cuda.Stream()
    first = fastops.fuse(norm)(h, w)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = fastops.fuse(gate)(h, first.cumsum(0))
        assert count_additions(lambda: y.backward(y)) == 1


def overwrite(x, y):
    return x.add_(y).mul_(0.5)


def random_outcome(rng, fuse):
    """Of a graph of fused calls and PyTorch's ops, with every way of looking at its gradients."""
    x, w = leaves()
    values, seen = [x / 8, (x / 8).cumsum(1)], {}
    for _ in range(rng.randint(3, 9)):
        a, b = rng.choice(values[-3:]), rng.choice(values)
        match rng.randrange(10):
            case 0:
                values += fuse(add_and_norm)(a, b, w)
            case 1:
                values.append(fuse(norm)(a, w))
            case 2 | 3:
                values.append(fuse(gate)(a.tanh() if a is b else a, b))
            case 4:
                values += fuse(lambda a, b: (a.sin() * b[:1], a.t().cos().t() + b.detach()))(a, b)
            case 5:
                values.append(fuse(overwrite)(a * 1, b))
            case 6:
                values.append(checkpoint(fuse(gate), a, b.tanh(), use_reentrant=False))
            case 7:
                values.append(a.flip(0) - b)
            case 8:
                values.append(fuse(torch.clone)(a))
            case 9:
                values += fuse(lambda a, b: (own := a.clone(), a.clone(), own + b))(a, b)
    for i, value in enumerate(values):
        match rng.randrange(12):
            case 0:
                value.register_hook(lambda grad, i=i: seen.update({i: grad}))
            case 1:
                value.register_hook(lambda grad: None if grad is None else grad * 0.5)
            case 2:
                value.retain_grad()
    loss = sum(y.square().sum() for y in (values[-1], *rng.sample(values, rng.randrange(3))))
    wanted = [rng.choice([x, w]), *rng.sample(values, rng.randrange(3))]
    options = {"allow_unused": True, "materialize_grads": True, "retain_graph": True}
    grads = torch.autograd.grad(loss, wanted, create_graph=rng.random() < 0.3, **options)
    (loss + sum(grad.sum() for grad in grads)).backward(retain_graph=True)
    loss.backward(inputs=[x] if rng.random() < 0.5 else None)
    seen = {i: grad for i, grad in seen.items() if grad is not None}
    return grads, seen, [y.grad for y in (x, w, *values) if y.is_leaf or y.retains_grad]


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_graphs(first):
    for seed in range(first, first + 50):
        actual, expected = (random_outcome(random.Random(seed), f) for f in (fastops.fuse, plain))
        torch.testing.assert_close(actual, expected, msg=lambda text, seed=seed: f"{seed}: {text}")
