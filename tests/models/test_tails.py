"""convert(fuse=True) lets the last children of a Sequential join the chain after its call."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from tests.helpers import DEVICE, fused_launches, rand
from tests.models.test_convolutional import SHAPE, check_steps, converted, pytorchs_ops
from tests.programs import assert_close, result_and_gradients


def conv():
    return nn.Conv2d(4, 4, 1, bias=False)


def conv_and_norm(*after):
    return nn.Sequential(conv(), nn.BatchNorm2d(4), *after)


class Inverted(nn.Module):
    """As in MobileNetV2."""

    def __init__(self, body=None):
        super().__init__()
        self.body = body or conv_and_norm()

    def forward(self, x):
        return x + self.body(x)


class Nested(nn.Module):
    """As in MobileNetV3."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv_and_norm(nn.Hardswish()), conv_and_norm())

    def forward(self, x):
        result = self.body(x)
        result += x
        return result


class Basic(nn.Module):
    """A ResNet's block as tutorials write it."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*conv_and_norm(nn.ReLU()), *conv_and_norm())
        self.shortcut = nn.Sequential()

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


class Downsampling(nn.Module):
    """As timm and torchvision write it."""

    def __init__(self):
        super().__init__()
        self.conv, self.body = conv(), conv_and_norm()

    def forward(self, x):
        shortcut = x
        x = self.conv(x)
        if self.body is not None:
            shortcut = self.body(shortcut)
        x += shortcut
        return F.relu(x)


BLOCKS = {Inverted: 1, Nested: 2, Basic: 2, Downsampling: 1}  # And how many norms each has.
EVERY_BLOCK = pytest.mark.parametrize("kind", BLOCKS)


@EVERY_BLOCK
def test_the_last_norm_and_the_residual_are_one_chain(kind):
    plain = kind().to(DEVICE)
    ours = converted(plain)
    check_steps(ours, plain)
    assert fused_launches(ours.train(), rand(*SHAPE)) == 2 * BLOCKS[kind]
    assert "aten::add" not in pytorchs_ops(ours)


def test_a_last_dropout_draws_eagers_mask():
    plain = Inverted(nn.Sequential(conv(), nn.Dropout(0.3))).to(DEVICE)
    ours, x = converted(plain), rand(*SHAPE)
    assert "dropout" not in pytorchs_ops(ours)
    with fastops.record() as calls:
        torch.manual_seed(0)
        fused = ours(x)
    assert "fuse" in {call.op for call in calls}
    kept = fused != x
    assert 0.6 < kept.float().mean() < 0.8
    assert_close([fused], [x + plain.body[0](x) * kept / 0.7])


@pytest.mark.falls_back
@EVERY_BLOCK
@pytest.mark.parametrize(
    "hooked", [lambda x: x, lambda x: x[-1], lambda x: list(x.modules())[-1]], ids=range(3)
)
def test_a_hook_sees_and_changes_what_it_would_in_eager(kind, hooked):
    plain = kind().to(DEVICE)
    ours, seen = converted(plain), ([], [])
    check_steps(ours, plain)
    for model, own in zip((ours, plain), seen, strict=True):
        hooked(model.body).register_forward_hook(
            lambda _, __, y, own=own: own.append(y.detach().clone()) or y * 2
        )
    check_steps(ours, plain)
    assert len(seen[0]) == 4
    assert_close(*seen)


class Reversed(nn.Sequential):
    def __iter__(self):
        return reversed(self._modules.values())


class Doubled(nn.Sequential):
    def forward(self, x):
        return super().forward(x) * 2


@pytest.mark.falls_back
@EVERY_BLOCK
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.body.append(nn.Tanh()),
        lambda model: model.body.pop(1),
        lambda model: model.body.__setitem__(-1, nn.AvgPool2d(3, 1, 1)),
        lambda model: setattr(model.body, "forward", torch.sin),
        lambda model: setattr(model.body, "_compiled_call_impl", torch.sin),
        lambda model: setattr(model, "body", nn.Tanh()),
        lambda model: setattr(model, "body", Reversed(*model.body)),
        lambda model: setattr(model, "body", Doubled(*model.body)),
    ],
)
def test_the_sequential_may_change_after_it_is_converted(kind, change):
    plain = kind().to(DEVICE)
    ours = converted(plain)
    check_steps(ours, plain)
    change(ours), change(plain)
    x = rand(*SHAPE)
    assert_close(*([model.train()(x), *model.buffers()] for model in (ours, plain)))


def test_the_branch_may_cease_to_be_taken():
    plain = Downsampling().to(DEVICE)
    ours = converted(plain)
    check_steps(ours, plain)
    ours.body = plain.body = None
    check_steps(ours, plain)
    assert fused_launches(ours, rand(*SHAPE)) == 1


@pytest.mark.falls_back
@pytest.mark.parametrize("name", ["body", "body.1"])
def test_an_excluded_tail_runs_as_written(name):
    assert "batch_norm" in pytorchs_ops(converted(Inverted().to(DEVICE), exclude=[name]))


def test_a_recompute_goes_as_its_forward_did():
    plain = Basic().to(DEVICE)
    ours, x = converted(plain), rand(*SHAPE)

    def step(model, x):
        with fastops.record() as calls:
            result = checkpoint(model, x, use_reentrant=False)
        assert len(calls) == 4 * (model is ours)
        model.body.register_forward_hook(lambda *_: None)
        return result

    outcomes = [result_and_gradients(lambda x, m=m: step(m, x), m, x) for m in (ours, plain)]
    assert_close(*outcomes)


@pytest.mark.falls_back
@EVERY_BLOCK
def test_torch_compile_sees_the_whole_block(kind):
    plain = kind().to(DEVICE)
    ours, x = converted(plain), rand(*SHAPE)
    assert_close([torch.compile(ours, backend="eager", fullgraph=True)(x)], [plain(x)])
