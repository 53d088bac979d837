"""A function that is no chain as a whole: the chains on either side of each break are fused."""

import contextlib
import functools
import gc
import pickle
import sys
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from tests.fuse.checks import assert_near, check_forward, check_gradients
from tests.helpers import DEVICE, fused_launches, launches_of, rand
from tests.programs import Norm

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:fastops.fuse runs")]
needs_columns = pytest.mark.skipif(sys.version_info < (3, 11), reason="code has only lines")

CASES = []


def case(launches, *marks):
    def add(function):
        CASES.append(pytest.param(function, launches, id=function.__name__, marks=marks))
        return function

    return add


@case(2)
def unknown_op(x):
    return (x.sin() * x).cumsum(0).tanh() * 2


@case(2)
def matrix_product(x):
    scores = (x * 0.5).tanh() @ x.t()
    return (scores * 0.1).clamp(max=1).exp()


@case(2)
def branch_on_a_value(x):
    y = x.sin() * x
    if y.abs().max() > 0:
        y = y.cos() + 1
    return y


@case(2)
def value_in_python(x):
    y = x.sin() * x
    count = int((y > 0).sum())
    return y.cos() * count


@case(2)
def break_that_only_a_trace_finds(x):
    y = x.sin() * x
    peak = y.max(-1, keepdim=True).values
    return (y - peak).exp()


@case(3)
def two_such_breaks(x):
    y = x.sin() * x
    y = F.pad(y, (1, 1), "reflect")
    y = y.cos() * y
    y = y.flip(-1)
    return y.tanh() + y


@case(3, needs_columns)
def two_such_breaks_on_a_line(x):
    return F.pad((x.sin() * x).flip(-1).cos() * x, (1, 1), "reflect").tanh() * 2


@case(3)
def helper_with_a_break(x):
    return unknown_op(x).cos() * x


@case(3)
def helper_that_seems_a_chain(x):
    return break_that_only_a_trace_finds(x).cos() * x


@case(3)
def loop(x):
    for _ in range(3):
        x = (x.sin() * x).cumsum(0)
    return x


@case(1)
def writes_to_its_argument(x):
    x = x.clone().cumsum(0)
    x.mul_(2).add_(1)
    return x


@case(2)
def side_effect(x):
    seen = []
    y = x.sin() * x
    print(end="")
    seen.append(y)
    return seen[0].cos() + y


@case(2)
def variable_that_only_another_branch_has(x):
    y = (x.sin() * x).cumsum(0)
    if y.dim() == 3:
        extra = y.cumsum(1)
    y = y.cos() * 2
    if y.dim() == 3:
        y = y + extra
    return y * x


@case(2)
def such_a_variable_in_a_chain_that_is_split(x):
    if x.dim() == 2:
        extra = x.cumsum(1)
    y = x.flip(-1).cos() * 2
    if y.dim() == 2:
        y = y + extra
    y = y.flip(-1)
    return y.sin() * x


@case(0)
def error_is_swallowed_after_a_break(x):
    y = z = x.cumsum(0)
    with contextlib.suppress(RuntimeError):
        y = x.sin() * x
        z = y.flip(-1).view(7)
    return torch.cumsum(y, 0) + z


@case(1)
def recursion(x, depth=1):
    y = (x.sin() * x).cumsum(0)
    return y if depth == 0 else recursion(y, depth - 1)


@case(2)
@torch.enable_grad()
def decorated(x):
    return (x.sin() * x).cumsum(0).tanh() * 2


case(2)(lambda x: (x.sin() * x).cumsum(0).tanh() * 2)


@pytest.mark.parametrize(("function", "launches"), CASES)
def test_the_parts_mean_the_same(function, launches):
    x, fused = rand(3, 12, grad=True), fastops.fuse(function)
    for _ in range(2):
        check_forward(function, x, fused=fused, compare=assert_near)
    check_gradients(function, x, fused=fused)
    assert launches_of(fused, x)[1] == launches


class Scaler:
    def __init__(self, scale):
        self.scale, self.norm = scale, Norm(8).to(DEVICE)

    def __call__(self, x, *, shift=0.0):
        return self.norm((x * self.scale + shift).cumsum(0))

    @fastops.fuse
    def method(self, x):
        return (x * self.scale + 1).cumsum(0)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: x.__call__, functools.partial])
def test_any_callable_that_is_written_in_python(make):
    scaler, x = Scaler(2.0), rand(3, 8)
    fused = fastops.fuse(make(scaler))
    for scaler.scale in (2.0, 3.0):
        result, launches = launches_of(fused, x, shift=1.0)
        assert_near(result, scaler(x, shift=1.0))
        assert launches == 2


def test_a_module_unless_it_has_hooks():
    class Mixer(nn.Module):
        def forward(self, x):
            return unknown_op(x)

    module, x, seen = Mixer(), rand(3, 8), []
    fused = fastops.fuse(module)
    for expected in (2, 0):
        result, launches = launches_of(fused, x)
        assert_near(result, unknown_op(x))
        assert (launches, len(seen)) == (expected, expected == 0)
        module.register_forward_hook(lambda *_: seen.append(None))


def test_a_method_serves_every_instance():
    x = rand(3, 8)
    for scale in (2.0, 3.0):
        result, launches = launches_of(Scaler(scale).method, x)
        assert_near(result, (x * scale + 1).cumsum(0))
        assert launches == 1
    assert fastops.explain(Scaler(2.0).method, x).startswith("Runs in parts")


def test_defaults_closures_and_code_are_never_stale():
    def function(x, shift=1.0):
        return (x * scale + shift).cumsum(0)

    def other(x, shift=1.0):
        return (x * scale - shift).cumsum(1)

    scale, x, fused = 2.0, rand(3, 8), fastops.fuse(function)
    for step in range(4):
        scale = scale + (step == 1)
        function.__defaults__ = (5.0,) if step == 2 else function.__defaults__
        function.__code__ = other.__code__ if step == 3 else function.__code__
        result, launches = launches_of(fused, x)
        assert_near(result, function(x))
        assert launches == 1


@needs_columns
def test_two_lambdas_on_a_line():
    pair = lambda x: (x * 2).sin().cumsum(0), lambda x: (x * 3).cos().cumsum(0)
    for function in pair:
        result, launches = launches_of(fastops.fuse(function), x := rand(8))
        assert_near(result, function(x))
        assert launches == 1


@pytest.mark.parametrize("is_made_inside", [False, pytest.param(True, marks=needs_columns)])
def test_a_checkpoint_recomputes_the_same_parts(is_made_inside):
    def layer(x):
        weight = x.cos()

        def inner(y):
            return (y.sin() * weight).flip(-1).tanh() * weight

        return fastops.fuse(inner)(x) if is_made_inside else fused(x) * weight

    x, fused = rand(3, 12, grad=True), fastops.fuse(unknown_op)
    expected, launches = launches_of(lambda: torch.autograd.grad(layer(x).sum(), x))
    actual = torch.autograd.grad(checkpoint(layer, x, use_reentrant=False).sum(), x)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert launches == 4


@needs_columns
def test_a_child_with_hooks_is_a_break():
    child, seen = nn.GELU(), []
    child.register_forward_hook(lambda _, args, result: seen.append((args[0], result)))

    def function(x):
        y = child(x.sin() * x)
        return y.cos() * y

    result, launches = launches_of(fastops.fuse(function), x := rand(8))
    assert_near(result, function(x))
    torch.testing.assert_close(*seen)
    assert launches == 2


def test_strict_raises_before_any_part_runs():
    def function(x):
        return x.mul_(2).add_(1).cumsum(0)

    x, fused = torch.ones(4, device=DEVICE), fastops.fuse(function)
    assert launches_of(fused, x)[1] == 1
    with fastops.strict(), pytest.raises(fastops.FallbackError, match=r"Tensor\.cumsum"):
        fused(x)
    assert x.tolist() == [3] * 4


def test_it_warns_once():
    fused = fastops.fuse(two_such_breaks)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            fused(rand(3, 12))
    ((message, file),) = [(str(x.message), x.filename) for x in caught]
    assert message.startswith("fastops.fuse runs part of two_such_breaks as written: F.pad")
    assert file == __file__


def test_errors_are_pytorchs_and_name_the_line():
    def function(x):
        y = (x.sin() * x).cumsum(0)
        return y.cos() * x[:2]

    with pytest.raises(RuntimeError, match="size of tensor a") as raised:
        fastops.fuse(function)(rand(3))
    assert str(raised.traceback[-1].statement).strip() == "return y.cos() * x[:2]"


def test_explain_lists_the_chains_and_the_breaks():
    def function(x):
        y = matrix_product(x)
        if y.sum() > 0:
            y = y.sort().values
        return y.cos() * y

    line, inner = function.__code__.co_firstlineno, matrix_product.__code__.co_firstlineno
    with fastops.record() as calls:
        head, *lines = fastops.explain(function, rand(3, 8)).splitlines()
    assert not calls
    assert head.startswith("Runs in parts: Tensor.__matmul__")
    assert lines == [
        "Chains, each fused if that gains:",
        f"  function, line {line + 4}",
        f"  matrix_product, line {inner + 2}, up to `(x * 0.5).tanh() @ x.t()`",
        f"  matrix_product, line {inner + 3}",
        "As written:",
        f"  function, line {line + 1}: `matrix_product`",
        f"  function, line {line + 2}: `y.sum() > 0`",
        f"  function, line {line + 3}: `y.sort`",
        f"  matrix_product, line {inner + 2}: `(x * 0.5).tanh() @ x.t()`",
    ]


def test_with_no_source_it_runs_as_written():
    function = eval("lambda x: (x.sin() * x).cumsum(0)")
    result, launches = launches_of(fastops.fuse(function), x := rand(8))
    assert_near(result, function(x))
    assert launches == 0


def test_it_is_pickled_after_a_split():
    fused, x = fastops.fuse(unknown_op, exact=True), rand(8)
    assert_near(fused(x), pickle.loads(pickle.dumps(fused))(x))


def test_it_keeps_no_argument_alive():
    fused, x = fastops.fuse(helper_that_seems_a_chain), rand(3, 12, grad=True)
    gc.disable()
    try:
        assert fused_launches(fused, x) >= 3
        reference = weakref.ref(x)
        del x
        assert reference() is None
    finally:
        gc.enable()
