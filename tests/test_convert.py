"""fastops.convert."""

import pytest
import torch
from torch import nn

import fastops
from tests.helpers import DEVICE, rand, uses
from tests.programs import (
    assert_close,
    make_input,
    on_our_kernels,
    result_and_gradients,
    small_network,
)


def test_the_model_computes_the_same_on_our_kernels():
    model, x = small_network().to(DEVICE), make_input()
    expected, keys = result_and_gradients(model, model, x), list(model.state_dict())
    report = fastops.convert(model)
    assert report.swapped == {
        "1": "ReLU6",
        "3.0": "Hardswish",
        "3.1": "Hardtanh",
        "3.3": "ReLU",
        "4": "AdaptiveAvgPool2d",
        "7": "Hardsigmoid",
    }
    with fastops.record() as calls:
        assert_close(on_our_kernels(model, x), expected)
    assert len({call.op for call in calls if not call.op.endswith("backward")}) == 5
    assert list(model.state_dict()) == keys
    assert len(fastops.convert(model)) == 0


def test_hooks_and_shared_instances_are_kept():
    shared, seen = nn.ReLU6(), []
    handle = shared.register_forward_hook(lambda *_: seen.append("forward"))
    shared.register_full_backward_hook(lambda *_: seen.append("backward"))
    model = nn.Sequential(shared, nn.Identity(), shared).eval()
    assert fastops.convert(model).swapped == {"0": "ReLU6"}
    assert model[0] is model[2] is shared
    assert type(shared) is fastops.nn.ReLU6
    assert not shared.training
    model(rand(4, grad=True)).sum().backward()
    assert seen == ["forward", "forward", "backward", "backward"]
    handle.remove()
    model(rand(4))
    assert len(seen) == 4


def test_only_exact_types_and_global_pools_are_swapped():
    class Custom(nn.ReLU):
        pass

    model = nn.ModuleList([Custom(), nn.LeakyReLU(), nn.AdaptiveAvgPool2d((1, None))])
    assert str(fastops.convert(model)) == "fastops swapped no modules"
    assert [type(module) for module in model] == [Custom, nn.LeakyReLU, nn.AdaptiveAvgPool2d]


def test_the_report_prints():
    model = nn.Sequential(nn.ReLU(), nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool1d(1)))
    assert str(fastops.convert(model)).splitlines() == [
        "fastops swapped 2 ReLU, 1 AdaptiveAvgPool1d",
        "  0: ReLU",
        "  1.0: ReLU",
        "  1.1: AdaptiveAvgPool1d",
    ]
    assert "(the model): ReLU6" in str(fastops.convert(nn.ReLU6()))


def test_a_function_is_not_a_model():
    with pytest.raises(TypeError, match=r"needs a torch\.nn\.Module"):
        fastops.convert(torch.relu)


def test_activations_inside_timm_layers():
    layers = pytest.importorskip("timm.layers")
    layer = layers.BatchNormAct2d(3, act_layer=nn.ReLU6).to(DEVICE)
    assert fastops.convert(layer).swapped == {"act": "ReLU6"}
    with uses("flat"):
        layer(make_input())
