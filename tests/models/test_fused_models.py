"""convert(fuse=True): all that a user does to the model afterwards takes effect."""

import copy
import inspect

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from torch import nn
from torch.nn.utils import parametrize

import fastops
from tests.helpers import DEVICE, fused_launches, rand, restored_copies
from tests.programs import Block, Norm, assert_close, result_and_gradients


@pytest.fixture
def pair():
    """A converted model that has run, and its plain twin."""
    plain = Block().to(DEVICE)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    ours(rand(3, 8)).sum().backward()
    return ours, plain


def assert_agree(ours, plain, dtype=torch.float32):
    x = rand(3, 8, dtype=dtype)
    assert_close(result_and_gradients(ours, ours, x), result_and_gradients(plain, plain, x))


def test_it_is_the_same_model(pair):
    ours, plain = pair
    assert repr(ours) == repr(plain)
    assert list(ours.state_dict()) == list(plain.state_dict())
    for own, theirs in zip(ours.modules(), plain.modules(), strict=True):
        assert type(own) is type(theirs)
        assert vars(own).keys() == vars(theirs).keys()
        assert inspect.signature(own.forward) == inspect.signature(theirs.forward)
        assert inspect.getfullargspec(own.forward) == inspect.getfullargspec(theirs.forward)
        assert inspect.getsource(own.forward) == inspect.getsource(theirs.forward)
        assert own.forward.__self__ is own
    assert fused_launches(plain, rand(3, 8)) == 0


def test_revert(pair):
    ours, plain = pair
    assert len(fastops.revert(ours)) == 4
    assert fused_launches(ours, rand(3, 8)) == 0
    assert not any("forward" in vars(module) for module in ours.modules())
    assert_agree(ours, plain)


def test_converting_again_takes_the_new_options(pair):
    ours, _ = pair
    assert len(fastops.convert(ours, fuse=True)) == 4
    assert fused_launches(ours, rand(3, 8)) == 4
    assert len(fastops.convert(ours, fuse=True, exclude="mlp")) == 3
    assert fused_launches(ours, rand(3, 8)) == 3


class Doubled(nn.Module):
    def forward(self, x):
        return x * 2


CHANGES = {
    "attribute": lambda model: setattr(model.second, "eps", 3.0),
    "parameter": lambda model: setattr(model.second, "weight", nn.Parameter(model.mix.bias + 1)),
    "child": lambda model: setattr(model.mlp, "act", nn.Tanh()),
    "child_with_work": lambda model: setattr(model, "second", model.mix),
    "hook": lambda model: model.second.register_forward_hook(lambda _, x, y: y + 1),
    "pre_hook": lambda model: model.mlp.act.register_forward_pre_hook(lambda _, x: x[0] + 1),
    "backward_hook": lambda model: model.second.register_full_backward_hook(
        lambda _, inputs, outputs: (inputs[0] * 3,)
    ),
    "forward": lambda model: setattr(model.second, "forward", model.second.weight.mul),
    "parametrization": lambda model: parametrize.register_parametrization(
        model.second, "weight", Doubled()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(pair, change):
    for model in pair:
        CHANGES[change](model)
    assert_agree(*pair)
    fastops.revert(pair[0])
    assert_agree(*pair)
    assert fused_launches(pair[0], rand(3, 8)) == 0


def test_a_hook_on_every_module_sees_every_module(pair):
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda x, *_: seen.append(repr(x))):
        for model in pair:
            model(rand(3, 8))
    assert seen[:9] == seen[9:]


def test_train_and_eval(pair):
    for model in pair:
        model.mlp.act = nn.Dropout(1.0)
    for is_training in (False, True, False):
        x = rand(3, 8)
        assert_close(*([model.train(is_training)(x)] for model in pair))


def test_another_dtype(pair):
    assert_agree(*(model.double() for model in pair), torch.float64)
    assert fused_launches(pair[0], rand(3, 8, dtype=torch.float64)) == 4


def test_a_patched_class(pair, monkeypatch):
    monkeypatch.setattr(Norm, "forward", lambda self, x: x.cos() * self.weight)
    assert_agree(*pair)


@pytest.mark.parametrize("hooks_first", [False, True])
def test_accelerates_hooks(hooks_first):
    class Negates(ModelHook):
        def post_forward(self, module, output):
            return -output

    plain = Block().to(DEVICE)
    ours = copy.deepcopy(plain)
    if not hooks_first:
        fastops.convert(ours, fuse=True)
    for model in (ours, plain):
        add_hook_to_module(model.second, Negates())
    if hooks_first:
        fastops.convert(ours, fuse=True)
    assert_agree(ours, plain)
    assert fused_launches(ours.second, rand(3, 8)) == 1
    fastops.revert(ours)
    remove_hook_from_module(ours.second)
    assert fused_launches(ours, rand(3, 8)) == 0


@pytest.mark.parametrize(
    "exclusion", [lambda x: "second", lambda x: x.second, lambda x: [Norm], lambda x: ("second",)]
)
def test_an_excluded_module_is_called_as_it_is_also_in_copies(exclusion):
    model = Block().to(DEVICE)
    report = fastops.convert(model, fuse=True, exclude=exclusion(model))
    assert report.left["second"] == "Norm: it is excluded"
    for restored in [model, *restored_copies(model)]:
        assert fused_launches(restored.second, rand(3, 8)) == 0
        with fastops.record() as calls:
            restored(rand(3, 8))
        assert [call.kernel for call in calls[-2:]] == ["pointwise", "pointwise"]


def test_exclusion_covers_what_is_inside_and_plain_swaps():
    model = nn.Sequential(nn.Sequential(nn.ReLU(), Norm(8)), nn.ReLU())
    report = fastops.convert(model, fuse=True, exclude=model[0])
    assert (report.swapped, report.fused) == ({"1": "ReLU"}, {})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fuse": "yes"}, TypeError),
        ({"exact": 1}, TypeError),
        ({"exclude": 3}, TypeError),
        ({"exclude": [int]}, TypeError),
        ({"exclude": "missing"}, ValueError),
        ({"exclude": nn.ReLU()}, ValueError),
    ],
)
def test_bad_options_change_nothing(options, error):
    model = nn.Sequential(nn.ReLU(), Norm(8))
    with pytest.raises(error, match=r"convert\(\)"):
        fastops.convert(model, **{"fuse": True} | options)
    assert len(fastops.revert(model)) == 0


@pytest.mark.falls_back
def test_fx_does_not_take_a_chain_of_parameters_for_a_constant():
    class Masked(nn.Linear):
        def forward(self, x):
            return x @ (self.weight.tanh() * self.bias)

    fastops.convert(model := Masked(8, 8).to(DEVICE), fuse=True)
    x = rand(3, 8)
    assert fused_launches(model, x) == 1
    traced = torch.fx.symbolic_trace(model)
    model.weight.data.add_(1)
    assert_close([traced(x)], [model(x)])


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_it_can_be_scripted(pair):
    x = rand(3, 8)
    assert_close([torch.jit.script(pair[0])(x)], [pair[1](x)])
