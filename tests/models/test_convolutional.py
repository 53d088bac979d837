"""convert(fuse=True) on norms with a weight for each channel, and on what surrounds them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastops
from tests.helpers import DEVICE, fused_launches, rand, restored_copies, skip_without_the_hub
from tests.programs import assert_close, result_and_gradients

SHAPE = (8, 4, 6, 6)


def block(norm, *after):
    return nn.Sequential(nn.Conv2d(4, 8, 1, bias=False), norm, *after, nn.Conv2d(8, 3, 1)).to(
        DEVICE
    )


def check_steps(ours, plain):
    for trains in (True, True, True, False):
        x = rand(*SHAPE)
        outcomes = [
            [*result_and_gradients(model.train(trains), model, x), *model.buffers()]
            for model in (ours, plain)
        ]
        assert_close(*outcomes)


def converted(plain, **options):
    ours = copy.deepcopy(plain)
    fastops.convert(ours, fuse=True, **options)
    return ours


def pytorchs_ops(model):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(rand(*SHAPE))
    return " ".join(event.name for event in profile.events())


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish])
@pytest.mark.parametrize(
    "norm",
    [
        nn.BatchNorm2d(8),
        nn.BatchNorm2d(8, affine=False, momentum=0.5),
        nn.BatchNorm2d(8, track_running_stats=False),
        nn.GroupNorm(2, 8),
    ],
    ids=repr,
)
def test_a_norm_and_its_activation_in_a_sequential(norm, activation):
    plain = block(copy.deepcopy(norm), activation(inplace=True))
    ours = converted(plain)
    check_steps(ours, plain)
    with fastops.record() as calls:
        assert "_norm" not in pytorchs_ops(ours.train())
    assert {call.op for call in calls} == {"fuse"}


@pytest.mark.falls_back
@pytest.mark.parametrize(
    "norm",
    [
        nn.BatchNorm2d(8, momentum=None),
        nn.InstanceNorm2d(8, affine=True, track_running_stats=True),
        nn.SyncBatchNorm(8),
    ],
    ids=repr,
)
def test_other_norms_keep_their_statistics(norm):
    plain = block(copy.deepcopy(norm), nn.SiLU())
    ours = converted(plain)
    check_steps(ours, plain)
    is_shared = isinstance(norm, nn.SyncBatchNorm)
    assert ("_norm" in pytorchs_ops(ours.train())) == is_shared


@pytest.mark.falls_back
@pytest.mark.parametrize("place", [1, 2])
def test_a_hook_sees_what_it_would_in_eager(place):
    plain = block(nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    ours, seen = converted(plain), ([], [])
    assert fused_launches(ours, rand(*SHAPE)) == 2
    ours.load_state_dict(plain.state_dict())
    for model, own in zip((ours, plain), seen, strict=True):
        model[place].register_forward_hook(lambda _, __, y, own=own: own.append(y.detach().clone()))
    check_steps(ours, plain)
    assert len(seen[0]) == 4
    assert_close(*seen)


@pytest.mark.falls_back
def test_an_excluded_norm_runs_as_written():
    assert "batch_norm" in pytorchs_ops(
        converted(block(nn.BatchNorm2d(8), nn.ReLU()), exclude=["1"])
    )


@pytest.mark.falls_back
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.insert(2, nn.Tanh()),
        lambda model: model.insert(0, nn.Identity()),
        lambda model: model.pop(2),
        lambda model: model.__setitem__(1, nn.MaxPool2d(2)),
        lambda model: [model.pop(1) for _ in range(3)],
        lambda model: model[1].eval().requires_grad_(False),
    ],
)
def test_a_sequential_may_change_after_it_is_converted(change):
    plain = block(nn.BatchNorm2d(8), nn.ReLU())
    ours, x = converted(plain), rand(*SHAPE)
    for model in (ours, plain):
        model(x)
        change(model)
    assert_close(*([model(x), *model.buffers()] for model in (ours, plain)))
    assert_close([ours[:2](x)], [plain[:2](x)])


def test_a_converted_sequential_is_stored_and_reverted():
    plain = block(nn.BatchNorm2d(8), nn.ReLU())
    ours = converted(plain)
    for restored in restored_copies(ours):
        check_steps(restored, copy.deepcopy(plain))
        assert fused_launches(restored.train(), rand(*SHAPE)) == 2
    fastops.revert(ours)
    assert fused_launches(ours, rand(*SHAPE)) == 0


def test_timms_norm_with_an_activation():
    layers = pytest.importorskip("timm.layers")
    plain = block(layers.BatchNormAct2d(8, act_layer=nn.SiLU))
    ours = converted(plain)
    check_steps(ours, plain)
    assert fused_launches(ours.train(), rand(*SHAPE)) == 2


def pretrained_resnet():
    timm = pytest.importorskip("timm")
    skip_without_the_hub("timm/resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return model.to(DEVICE, memory_format=torch.channels_last)


def share_relu_masks(ours, plain):
    """One ReLU input that is within a rounding of zero could change the gradients by 3%."""
    masks = []

    def relu(x):
        mask = masks.pop(0)
        assert (x[mask != (x > 0)].abs() < 1e-3).all()
        return x * mask

    # No module with one of these hooks is in a chain.
    ours.maxpool.register_forward_pre_hook(lambda _, args: masks.append(args[0] > 0))
    for block in (x for x in ours.modules() if hasattr(x, "conv2")):
        block.conv2.register_forward_pre_hook(lambda _, args: masks.append(args[0] > 0))
        block.register_forward_hook(lambda _, __, y: masks.append(y > 0))
    for module in plain.modules():
        if isinstance(module, nn.ReLU):
            module.forward = relu


def check_fine_tuning(plain, wrap=lambda model: model):
    models = [converted(plain), plain]
    share_relu_masks(*models)
    optimizers = [torch.optim.SGD(model.parameters(), 1e-6) for model in models]
    models = list(map(wrap, models))
    for _ in range(3):
        x = F.interpolate(rand(8, 3, 8, 8) / 4, 64, mode="bilinear")
        labels, outcomes, launches = torch.randint(1000, (8,), device=DEVICE), [], []
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            with fastops.record() as calls, torch.backends.cudnn.flags(True, allow_tf32=False):
                logits = model(x)
                F.cross_entropy(logits, labels).backward()
            optimizer.step()
            launches.append(sum(call.kernel == "channels" and call.op == "fuse" for call in calls))
            statistics = [own for own in model.buffers() if own.is_floating_point()]
            parts = [own.grad for own in model.parameters()], statistics
            outcomes.append([logits, *(torch.cat([own.flatten() for own in x]) for x in parts)])
        assert launches == [2 * 20, 0]
        assert torch.equal(*(outcome[0].argmax(1) for outcome in outcomes))
        for ours, eager, allowed in zip(*outcomes, (1e-4, 2e-3, 1e-5), strict=True):
            assert (ours - eager).norm() <= allowed * eager.norm()


@pytest.mark.slow
def test_a_pretrained_resnet_is_fine_tuned_as_in_eager():
    check_fine_tuning(pretrained_resnet())
