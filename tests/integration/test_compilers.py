"""Compilers, tracers and exporters see the right computation."""

import pytest
import torch

import fastops
from tests.helpers import ON_GPU, assert_values, rand, tensor
from tests.programs import (
    assert_close,
    make_input,
    on_our_kernels,
    result_and_gradients,
    small_network,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.falls_back,
    pytest.mark.filterwarnings("ignore:.*torch.jit"),
]
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)

# Generating CPU code would take minutes, and show nothing more about fastops.
BACKEND = "inductor" if ON_GPU else "aot_eager"


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "capture",
    [
        lambda module, x: torch.compile(module, fullgraph=True, backend=BACKEND),
        lambda module, x: torch.export.export(module, (x,)).module(),
        lambda module, x: torch.export.export(module, (x,), strict=True).module(),
        pytest.param(lambda module, x: torch.jit.trace(module, x), marks=needs_torchscript),
        lambda module, x: torch.fx.symbolic_trace(module),
    ],
    ids=["compile", "export", "strict_export", "jit.trace", "fx"],
)
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_captured_programs_compute_the_same(program, capture):
    captured, x = capture(program, make_input()), make_input()
    assert_close(result_and_gradients(captured, program, x), on_our_kernels(program, x))


def test_one_compilation_serves_every_shape(program):
    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(make_input(5, 7).requires_grad_())
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (make_input(2, 6), make_input(9, 11)):
            assert_close(result_and_gradients(compiled, program, x), on_our_kernels(program, x))


def test_export_with_dynamic_shapes(program):
    sizes = {0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(program, (make_input(),), dynamic_shapes=[sizes])
    targets = {str(node.target) for node in exported.graph.nodes if node.op == "call_function"}
    assert not any("fastops" in target for target in targets)
    x = make_input(7, 5)
    assert_close([exported.module()(x)], on_our_kernels(program, x)[:1])


def test_onnx(program):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = torch.onnx.export(program.eval(), (make_input(),), dynamo=True).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x = make_input()
    (y,) = session.run(None, {session.get_inputs()[0].name: x.cpu().numpy()})
    assert_close([torch.from_numpy(y)], [on_our_kernels(program, x)[0].cpu()])


def test_compiling_with_routing_on():
    model, x = small_network().to(make_input().device), make_input()
    expected = result_and_gradients(model, model, x)
    with fastops.enabled():
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_close(result_and_gradients(compiled, model, x), expected)


def test_compiled_autograd(program):
    x = make_input()
    expected = on_our_kernels(program, x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        assert_close(result_and_gradients(program, program, x), expected)


def test_compiled_autograd_captures_once(program):
    """Its cache key holds all that forward saved, so nothing in that may vary from call to call."""
    counts = torch._dynamo.utils.counters["compiled_autograd"]
    before = counts["captures"]
    for depth in range(4):
        # Other work in between leaves other bytes on the stack.
        torch.einsum("ij,jk", rand(depth + 1, 3), rand(3, 2)).sort().values.tolist()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            result_and_gradients(program, program, make_input())
    assert counts["captures"] - before == 1


def test_fx_keeps_the_fused_kernels():
    traced = torch.fx.symbolic_trace(lambda x: fastops.clamp_mean(x, 0, 6, 0))
    with fastops.strict(), fastops.record() as calls:
        assert_values(traced(tensor([-1, 9])), 3)
    assert [call.op for call in calls] == ["clamp_mean"]


@needs_torchscript
def test_converted_models_can_be_scripted():
    model, x = small_network().to(make_input().device), make_input()
    fastops.convert(model)
    assert_close(result_and_gradients(torch.jit.script(model), model, x), on_our_kernels(model, x))


@needs_torchscript
@pytest.mark.parametrize(
    "name", ["hardtanh", "hardtanh_", "relu6", "relu", "relu_", "hardsigmoid", "hardswish"]
)
def test_activations_can_be_scripted(name):
    op, x = getattr(fastops, name), rand(50)
    torch.testing.assert_close(torch.jit.script(op)(x.clone()), op(x))
