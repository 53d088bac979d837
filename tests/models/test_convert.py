"""fastops.convert and fastops.revert."""

import pickle

import pytest
import torch
from torch import nn

import fastops
from tests.helpers import DEVICE, assert_values, rand, restored_copies, tensor, uses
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
    assert type(shared) is nn.ReLU6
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


@pytest.mark.parametrize("swap", [fastops.convert, fastops.revert])
def test_a_function_is_not_a_model(swap):
    with pytest.raises(TypeError, match=rf"{swap.__name__}\(\) needs a torch\.nn\.Module"):
        swap(torch.relu)


def test_activations_inside_timm_layers():
    layers = pytest.importorskip("timm.layers")
    layer = layers.BatchNormAct2d(3, act_layer=nn.ReLU6).to(DEVICE)
    assert fastops.convert(layer).swapped == {"act": "ReLU6"}
    with uses("flat"):
        layer(make_input())


class Twice(nn.Module):
    def __init__(self, relu):
        super().__init__()
        self.relu = relu

    def forward(self, x):
        return self.relu(self.relu(x) + 10)


def fx_nodes(model):
    return [(node.op, node.name) for node in torch.fx.symbolic_trace(model).graph.nodes]


def test_fx_sees_the_graph_that_it_saw_before():
    model = small_network().to(DEVICE)
    before = fx_nodes(model)
    fastops.convert(model)
    for restored in (model, *restored_copies(model)):
        assert fx_nodes(restored) == before
    with fastops.record() as calls:
        torch.fx.symbolic_trace(model)(make_input())
    assert len(calls) == 6


def test_fx_keeps_modules_built_by_hand_and_traces_into_subclasses():
    class Custom(fastops.nn.ReLU):
        def forward(self, x):
            return -x

    assert fx_nodes(Twice(fastops.nn.ReLU())) == fx_nodes(Twice(nn.ReLU()))
    assert ("call_function", "neg") in fx_nodes(Twice(Custom()))


def test_hooks_run_once_in_a_traced_model():
    model = nn.Sequential(fastops.nn.ReLU())
    model[0].register_forward_hook(lambda module, args, y: y + 1)
    assert_values(torch.fx.symbolic_trace(model)(tensor([-1, 2])), [1, 3])


def test_torchvisions_feature_extractor():
    features = pytest.importorskip("torchvision.models.feature_extraction")
    model = Twice(nn.ReLU())
    fastops.convert(model)
    with uses("flat", "flat"):
        found = features.create_feature_extractor(model, ["relu", "relu_1"])(tensor([-1, 2]))
    assert_values(found["relu"], [0, 2])
    assert_values(found["relu_1"], [10, 12])


def test_revert_leaves_no_trace():
    model = small_network().to(DEVICE)
    before = [(type(module), dict(vars(module))) for module in model.modules()]
    report = fastops.convert(model)
    copies = restored_copies(model)
    assert fastops.revert(model) == report
    assert [(type(module), vars(module)) for module in model.modules()] == before
    assert len(fastops.revert(model)) == 0
    for restored in copies:
        assert fastops.revert(restored) == report
        assert b"fastops" not in pickle.dumps(restored)
        with uses():
            restored(make_input())


def test_revert_takes_only_what_torch_has():
    class Custom(fastops.nn.ReLU):
        pass

    model = nn.ModuleList([Custom(), fastops.nn.Mean(), fastops.nn.AdaptiveAvgPool1d(2)])
    assert fastops.revert(model).swapped == {"2": "AdaptiveAvgPool1d"}
    assert [type(module) for module in model] == [Custom, fastops.nn.Mean, nn.AdaptiveAvgPool1d]


@pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
@pytest.mark.parametrize("fuse", [False, True])
def test_captums_deeplift(fuse):
    attr = pytest.importorskip("captum.attr")
    model = nn.Sequential(nn.ReLU())
    fastops.convert(model, fuse=fuse)
    x = tensor([[1]], grad=True)
    with fastops.record() as calls:
        assert_values(attr.DeepLift(model).attribute(x, tensor([[-3]]), target=0), [[1]])
    assert calls[0].op == "relu"


@pytest.mark.parametrize("unhooked", [False, True])
@pytest.mark.parametrize("converted_first", [False, True])
def test_accelerates_hooks(converted_first, unhooked):
    accelerate = pytest.importorskip("accelerate")
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).to(DEVICE), rand(2, 4)
    if converted_first:
        fastops.convert(model)
    device_map = dict.fromkeys("01", 0 if DEVICE.type == "cuda" else "cpu")
    accelerate.dispatch_model(model, device_map, force_hooks=True)
    assert "forward" in vars(model[1])
    if unhooked:
        accelerate.hooks.remove_hook_from_submodules(model)
    assert len(fastops.convert(model)) == (not converted_first)
    with uses("flat"):
        model(x)
    fastops.revert(model)
    with uses():
        model(x)


def test_a_module_whose_forward_was_replaced_is_not_reported():
    module = nn.ReLU()
    module.forward = torch.neg
    assert len(fastops.convert(module)) == 0
    assert type(module) is nn.ReLU
