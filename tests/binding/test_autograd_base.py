"""Both ways to record a node: attached directly, and in place through Function::apply."""

from pathlib import Path

import pytest
import torch

from buildlib import binding, sources, steps
from tests import emulator

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("in_place", [False, True])]


@pytest.fixture(scope="module")
def scaled_sums():
    folder = sources.ROOT / "build" / f"many_outputs-{binding.tag()}"
    compiler = [*steps.host_compiler(), *binding.flags()]
    source = Path(__file__).with_name("many_outputs.cpp")
    compiled = steps.compile_step(
        source, folder, compiler, [sources.BINDING, sources.KERNELS.parent]
    )
    link = binding.link_step(folder / "many_outputs.so", [compiled.output], [])
    steps.run([compiled, link], folder, {})
    return emulator.import_extension(link.output).scaled_sums


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_number_of_inputs_and_outputs(scaled_sums, count, in_place):
    leaves = [torch.tensor(1.0, requires_grad=True) for _ in range(count)]
    (total, whole, doubled), _ = scaled_sums([leaf * 1 for leaf in leaves], in_place)
    assert (total.item(), doubled.item()) == (count, 2 * count)
    assert not whole.requires_grad
    for loss, slope in ((total, 1), (doubled, 2), (10 * total + doubled, 12)):
        grads = torch.autograd.grad(loss, leaves, retain_graph=True)
        assert [grad.item() for grad in grads] == [slope] * count


def test_an_input_that_needs_no_gradient(scaled_sums, in_place):
    leaf = torch.tensor(1.0, requires_grad=True)
    outputs, _ = scaled_sums([torch.tensor(5.0), leaf], in_place)
    assert torch.autograd.grad(outputs[2], leaf)[0].item() == 2


def test_saving_runs_with_gradients_off(scaled_sums, in_place):
    _, had_gradients_on = scaled_sums([torch.ones((), requires_grad=True) * 1], in_place)
    assert not had_gradients_on
    assert torch.is_grad_enabled()
