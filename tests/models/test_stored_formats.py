"""What earlier releases stored still opens: (module, state dict, inputs, result) each time."""

import pickle
from pathlib import Path

import pytest
import torch

import fastops
from tests.helpers import DEVICE, fused_launches, restored_copies
from tests.programs import Block, assert_close

FORMAT_1 = Path(__file__).with_name("format_1")
FUSED = Path(__file__).with_name("format_1_fused")
FORMAT_2 = Path(__file__).with_name("format_2")


@pytest.fixture(params=["torch.save", "pickle"])
def stored(request):
    if request.param == "pickle":
        return pickle.loads((FORMAT_1 / "modules.pickle").read_bytes())
    return torch.load(FORMAT_1 / "modules.pt", weights_only=False)


def test_every_module_loads_and_runs_on_our_kernels(stored):
    public = {getattr(fastops.nn, name) for name in fastops.nn.__all__}
    assert len(public & {type(module) for module, *_ in stored}) == 14
    for module, state, inputs, expected in stored:
        module.load_state_dict(state)
        with fastops.record() as calls:
            result = module.to(DEVICE)(*(x.to(DEVICE) for x in inputs))
        assert calls, module
        torch.testing.assert_close(result.cpu(), expected)
        assert result.stride() == expected.stride(), module


def test_a_converted_model_traces_and_reverts(stored):
    model, _, (x,), expected = stored[-1]
    nodes = torch.fx.symbolic_trace(model).graph.nodes
    assert [node.op for node in nodes].count("call_module") == len(model)
    assert len(fastops.revert(model)) == 6
    torch.testing.assert_close(model(x), expected)


def test_a_model_with_fused_chains_finds_them_again():
    model, x, expected = torch.load(FUSED / "model.pt", DEVICE, weights_only=False)
    with fastops.record() as calls:
        assert_close([model(x)], [expected])
    assert calls
    assert list(fastops.revert(model).swapped) == ["", "second", "mlp"]


def test_fused_functions_and_models_of_format_2():
    stored, report = torch.load(FORMAT_2 / "stored.pt", DEVICE, weights_only=False)
    assert len(stored) == 4
    for function, inputs, expected in stored:
        for restored in (function, *restored_copies(function)):
            with fastops.record() as calls:
                assert_close([restored(*inputs)], [expected])
            assert any(call.op == "fuse" for call in calls)
    model, (x,), _ = stored[0]
    assert type(model[0]) is Block
    assert [fused_launches(block.first, x) for block in model[:2]] == [1, 0]
    assert "2 Block" in str(report)
    assert fastops.revert(model).swapped == report.swapped | report.fused


def test_a_report_from_before_fusing_still_prints():
    stored = b"cfastops\nConversionReport\n)\x81}Vswapped\n}V1\nVReLU\nssb."
    assert str(pickle.loads(stored)) == "fastops swapped 1 ReLU\n  1: ReLU"
