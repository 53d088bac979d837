"""Eager PyTorch's other features, around programs that use every op."""

from functools import partial

import pytest
import torch
from torch.utils import checkpoint

import fastops
from tests.helpers import DEVICE, INF, assert_same, assert_values, rand, restored_copies, tensor
from tests.programs import assert_close, make_input, on_our_kernels, result_and_gradients


def assert_all_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(program, reentrant):
    x = make_input()
    wrapped = partial(checkpoint.checkpoint, program, use_reentrant=reentrant)
    assert_close(result_and_gradients(wrapped, program, x), on_our_kernels(program, x))

    x = tensor([1, 4], grad=True)
    y = checkpoint.checkpoint(lambda t: fastops.relu6(2 * t), x, use_reentrant=reentrant)
    y.sum().backward()
    assert_values(x.grad, [2, 0])


@pytest.mark.falls_back
def test_selective_checkpointing(program):
    kept = [torch.ops.aten.addmm.default, torch.ops.aten.mean.dim, torch.ops.aten.sigmoid.default]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, kept)
    wrapped = partial(checkpoint.checkpoint, program, use_reentrant=False, context_fn=contexts)
    x = make_input()
    assert_close(result_and_gradients(wrapped, program, x), on_our_kernels(program, x))


@pytest.mark.parametrize(
    "hooks",
    [
        lambda: torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved),
        lambda: torch.autograd.graph.save_on_cpu(pin_memory=DEVICE.type == "cuda"),
    ],
    ids=["clone", "save_on_cpu"],
)
def test_saved_tensor_hooks(program, hooks):
    x = make_input()
    with hooks():
        actual = on_our_kernels(program, x)
    assert_close(actual, on_our_kernels(program, x))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:.*(performance drop|torch.jit)")
def test_function_transforms(program):
    x, tangent = make_input(), make_input()
    y, grad, *_ = on_our_kernels(program, x)
    assert_close([torch.func.grad(lambda t: program(t).square().sum())(x)], [grad])
    assert_close([torch.func.vmap(program)(x[:, None])[:, 0]], [y])
    slope = torch.func.jvp(lambda t: program(t).square().sum(), (x,), (tangent,))[1]
    terms = grad * tangent
    assert (slope - terms.sum()).abs() <= 1e-5 * terms.abs().sum()


@pytest.mark.falls_back
def test_batched_gradients(program):
    x = make_input().requires_grad_()
    with fastops.strict():
        y = program(x)
        incoming = rand(3, *y.shape)
        expected = [torch.autograd.grad(y, x, one, retain_graph=True)[0] for one in incoming]
    assert_close(torch.autograd.grad(y, x, incoming, is_grads_batched=True)[0], expected)


def test_inference_mode(program):
    x = make_input()
    with torch.inference_mode():
        y = program(x.clone())
    assert y.is_inference()
    assert_same(y, program(x))


def test_copying_and_saving(program):
    x = make_input()
    for restored in restored_copies(program):
        assert_same(restored(x), program(x))


def test_autocast_with_a_scaler(program):
    x, before = make_input(), [parameter.clone() for parameter in program.parameters()]
    expected = on_our_kernels(program, x)[2:]
    optimizer = torch.optim.SGD(program.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=4.0)

    def step(factor):
        optimizer.zero_grad()
        with fastops.enabled(), torch.autocast(DEVICE.type, torch.float16):
            loss = program(x).float().square().sum()
        scaler.scale(loss * factor).backward()
        scaler.step(optimizer)
        scaler.update()

    step(INF)
    assert scaler.get_scale() == 2
    assert_all_same(program.parameters(), before)

    step(1)
    assert scaler.get_scale() == 2
    ours, exact = (
        torch.cat([grad.flatten() for grad in grads])
        for grads in ([parameter.grad for parameter in program.parameters()], expected)
    )
    assert (ours - exact).norm() <= 0.02 * exact.norm()


@pytest.mark.gpu
def test_cuda_graphs(program):
    def step():
        with fastops.enabled():
            return on_our_kernels(program, x)

    x, graph = make_input(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        captured = step()
    for _ in range(2):
        x.copy_(make_input())
        graph.replay()
        assert_close(captured, step())


def test_the_profiler_shows_ops_by_name():
    x = rand(8, 8, grad=True)
    with torch.profiler.profile() as profile, fastops.enabled():
        fastops.clamp_mean(fastops.relu6(x), 1, 5, 0).sum().backward()
    names = {
        event.name.removeprefix("fastops::")
        for event in profile.events()
        if "fastops::" in event.name
    }
    assert {"relu6", "clamp_mean", "sum", "relu6_backward", "clamp_mean_backward"} <= names


def test_training_converges_as_without_fastops():
    def train(prepare):
        torch.manual_seed(1)
        nn = torch.nn
        model = nn.Sequential(
            *(nn.Conv2d(3, 16, 3), nn.ReLU6(inplace=True), nn.Conv2d(16, 16, 1), nn.ReLU6()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)),
        ).to(DEVICE)
        prepare(model)
        labels = torch.arange(24, device=DEVICE) % 3
        images = rand(24, 3, 8, 8) + 4 * nn.functional.one_hot(labels)[..., None, None]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
        losses = []
        for _ in range(40):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return [torch.stack(losses), *model.parameters()]

    expected = train(lambda model: None)
    with fastops.enabled(), fastops.record() as calls:
        actual = train(fastops.convert)
    assert sum(call.op == "hardtanh_backward" for call in calls) == 2 * 40
    assert actual[0][-1] < actual[0][0] / 4
    torch.testing.assert_close(actual, expected)
