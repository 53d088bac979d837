"""The work of a first call grows about linearly with the ops, and has a limit."""

import pytest
import torch

import fastops
from fastops._fuse.ir import budget
from tests.fuse.checks import check_gradients
from tests.helpers import assert_same, falls_back, rand


def hadamard(x):
    width, half = x.shape[-1], 1
    while half < width:
        a, b = x.view(-1, width // (2 * half), 2, half).unbind(2)
        x = torch.stack([a + b, a - b], 2).view(-1, width)
        half *= 2
    return x


def write_rows(x):
    y = x.clone()
    for i in range(len(x)):
        y[i] = x[i] * (i + 1)
    return y


@pytest.mark.parametrize(
    ("function", "shape", "with_twice_the_ops"),
    [(hadamard, (2, 64), (2, 4096)), (write_rows, (50, 4), (100, 4))],
)
def test_twice_the_ops_are_about_twice_the_work(function, shape, with_twice_the_ops, monkeypatch):
    steps, spend = [], budget.spend
    monkeypatch.setattr(budget, "spend", lambda count: steps.append(count) or spend(count))
    check_gradients(function, rand(*shape, grad=True), order=1)
    first = sum(steps)
    check_gradients(function, rand(*with_twice_the_ops, grad=True), order=1)
    assert 0 < sum(steps) - first < 3 * first


@pytest.mark.falls_back
def test_past_the_budget_a_function_runs_as_written(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 1000)
    x = rand(2, 64)
    with pytest.warns(RuntimeWarning, match="too much work"), falls_back("too much work"):
        assert_same(fastops.fuse(hadamard)(x), hadamard(x))
    assert "too much work" in fastops.explain(hadamard, x)


@pytest.mark.falls_back
def test_past_the_budget_backward_runs_pytorchs_kernels(monkeypatch):
    x = rand(2, 16, grad=True)
    with fastops.strict():
        y = fastops.fuse(hadamard)(x)
    monkeypatch.setattr(budget, "MAX_STEPS", 1000)
    with falls_back("too much work"):
        (grad,) = torch.autograd.grad(y, x, x)
    torch.testing.assert_close(grad, hadamard(x))
