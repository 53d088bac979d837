"""fastops.enable(). References are computed with it off."""

import threading

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.helpers import (
    DEVICE,
    LAYOUT_SHAPE,
    LAYOUTS,
    NAN,
    assert_same,
    assert_same_outcome,
    assert_values,
    channels_last,
    gradient,
    rand,
    run_python,
    tensor,
    whole_numbers,
)


def routed(function, *args):
    """The result, and the ops that ran on our kernels."""
    with fastops.enabled(), fastops.record() as calls:
        result = function(*args)
    return result, [call.op for call in calls]


def like(x):
    return torch.empty_like(x)


def bound(x):
    return torch.full(x.shape[-1:], 2.0, device=x.device)


def total(x):
    return torch.empty(x.shape[1:], device=x.device)


OVERLOADS = [
    ("copy_", lambda x: like(x).copy_(x)),
    ("copy_", lambda x: x.to(torch.bfloat16)),
    ("clamp", lambda x: x.clamp(-1, 2.5)),
    ("clamp", lambda x: x.clip(max=2)),
    ("clamp", lambda x: (-x).clamp_(-1, 2)),
    ("clamp", lambda x: torch.clamp(x, -1, 2, out=like(x))),
    ("clamp", lambda x: x.clamp(-bound(x), bound(x))),
    ("clamp", lambda x: (-x).clamp_(None, bound(x))),
    ("clamp", lambda x: torch.clamp(x, bound(x), out=like(x))),
    ("clamp", F.relu6),
    ("clamp_min", F.relu),
    *[
        (name, call)
        for name in ("clamp_min", "clamp_max")
        for limit in (lambda x: 2, bound)
        for call in (
            lambda x, name=name, limit=limit: getattr(torch, name)(x, limit(x)),
            lambda x, name=name, limit=limit: getattr(torch, name + "_")(-x, limit(x)),
            lambda x, name=name, limit=limit: getattr(torch, name)(x, limit(x), out=like(x)),
        )
    ],
    ("sum", lambda x: x.sum()),
    ("sum", lambda x: x.sum(-1, keepdim=True)),
    ("sum", lambda x: torch.sum(x, 0, out=total(x))),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_overload(layout):
    x = LAYOUTS[layout](whole_numbers(*LAYOUT_SHAPE))
    for op, call in OVERLOADS:
        actual, ran = routed(call, x)
        assert ran == [op]
        assert_same(actual, call(x))


def test_means():
    x = whole_numbers(4, 8, 16, 2)
    for call in (
        lambda: x.mean(),
        lambda: x.mean((1, 2)),
        lambda: torch.mean(x, 0, out=total(x)),
        lambda: F.adaptive_avg_pool2d(x, 1),
    ):
        actual, ran = routed(call)
        assert ran == ["mean"]
        assert_same(actual, call())


def test_methods_that_copy():
    x = rand(6, 40).t()
    for call in (x.contiguous, x.clone, x.half, lambda: x.reshape(-1)):
        actual, ran = routed(call)
        assert ran == ["copy_"]
        assert_same(actual, call())
        assert actual._version == call()._version


def large_pieces(dtype=torch.bfloat16):
    """As attention gives its gradients."""
    return [rand(4, 256, 16, 64, dtype=dtype).transpose(1, 2) for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.bool])
@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: torch.stack([a, b]),
        lambda a, b: torch.stack([a, b], 2),
        lambda a, b: torch.cat([a[:, 1:], b.contiguous(), torch.cat([a, b], 1)], -3),
        lambda a, b: torch.cat([a[:1].expand_as(a), b], 2),
        lambda a, b: torch.cat([channels_last(x.repeat(1, 2, 1, 1))[:, 8:] for x in (a, b)], 2),
        lambda a, b: torch.cat([channels_last(a), b.contiguous()], 1),
    ],
)
def test_cat_of_large_pieces(join, dtype):
    pieces = large_pieces(dtype)
    (actual, ops), expected = routed(join, *pieces), join(*pieces)
    assert ops[-2:] == ["cat", "cat"]
    assert torch.equal(actual, expected)
    assert actual.stride() == expected.stride()


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: torch.cat([a[:1], b[:1]]),
        lambda a, b: torch.cat([a.contiguous(), b.contiguous()]),
        lambda a, b: torch.stack([a, b], -1),
        lambda a, b: torch.cat([a, b.float()]),
        lambda a, b: torch.cat([a, b.transpose(1, 2)]),
        lambda a, b: torch.cat([a, b[None]]),
        lambda a, b: torch.cat([a, b], 4),
        lambda a, b: torch.cat([a, b], -5),
        lambda a, b: torch.cat([a.new_empty(0), a.expand(2, *a.shape)]),
        lambda a, b: torch.cat([a.new_empty(()), a.expand(2, *a.shape)]),
        lambda a, b: torch.cat([]),
    ],
)
def test_any_other_cat_is_pytorchs(join):
    pieces = large_pieces()
    with fastops.record() as calls:
        assert_same_outcome(lambda: routed(join, *pieces)[0], lambda: join(*pieces))
    assert "cat" not in [call.op for call in calls]


def test_backward_is_covered():
    x, bias = whole_numbers(5, 16), whole_numbers(16).requires_grad_()
    y, incoming = (x + bias).double(), whole_numbers(5, 16, dtype=torch.float64)

    def backward():
        return torch.autograd.grad(y, bias, incoming, retain_graph=True)[0]

    actual, ran = routed(backward)
    assert ran == ["copy_", "sum"]
    assert_same(actual, backward())


def test_autograd_is_still_torchs():
    x = rand(9, grad=True)
    y, _ = routed(lambda: (x * 1).clamp_(0, 1))
    assert (y.grad_fn.name(), y._version) == ("ClampBackward1", 1)
    assert_same(gradient(lambda t: routed(F.relu6, t)[0], x), gradient(F.relu6, x))
    with pytest.raises(RuntimeError, match="leaf"):
        routed(x.clamp_, 0, 1)
    with torch.inference_mode():
        assert routed(lambda: torch.ones(3, device=DEVICE).clamp_(2, 3))[1] == ["clamp"]


def test_lazy_negation_is_not_lost():
    negated = tensor([1 + 2j, 3 - 4j], torch.complex64).conj().imag
    assert negated.is_neg()
    assert_values(routed(negated.clone)[0], [-2, 4])
    assert_values(routed(negated.sum)[0], 2)
    routed(negated.copy_, tensor([5, 6]))
    assert_values(negated.resolve_neg(), [5, 6])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.long().sum(0),
        lambda x: x.long().clamp(0.5, 2.5),
        lambda x: x.clamp(True, 2),
        lambda x: x.clamp(NAN, 2),
        lambda x: x.clamp(0, 2**63),
        lambda x: x.clamp(),
        lambda x: x.sum(5),
        lambda x: x.sum(0, dtype=torch.int32),
        lambda x: x.long().mean(),
        lambda x: torch.clamp(x, 0, 1, out=x.new_empty(0)),
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: x[:1].expand(4, 6).clamp_(0, 1),
        lambda x: x.copy_(x.t()),
        lambda x: x.cpu().to(x.device, torch.complex64),
        lambda x: x.to_sparse().clone().to_dense(),
    ],
)
def test_the_rest_passes_through_even_when_strict(call):
    x = whole_numbers(4, 6)
    assert_same_outcome(lambda: routed(call, x.clone())[0], lambda: call(x.clone()))


@pytest.mark.gpu
def test_autocast_sums_to_float32():
    x = whole_numbers(70, 9, dtype=torch.float16)
    with torch.autocast("cuda"):
        actual, ran = routed(x.sum, 0)
        assert_same(actual, x.sum(0))
    assert (actual.dtype, ran) == (torch.float32, ["sum"])


def is_routing():
    with fastops.record() as calls:
        torch.ones(2, device=DEVICE).sum()
    assert bool(calls) == fastops.is_enabled()
    return bool(calls)


def test_switching():
    with pytest.raises(KeyError), fastops.enabled():
        with fastops.enabled():
            assert is_routing()
        assert is_routing()
        raise KeyError
    assert not is_routing()
    fastops.enable()
    with fastops.enabled():
        pass
    assert is_routing()
    with fastops.enabled():
        fastops.disable()
        assert not is_routing()
    assert not is_routing()


def routed_ops():
    x = whole_numbers(3, 2)
    with fastops.record(routed_fallbacks=True) as calls:
        x.clone(), x.clamp(0, 1), x.clamp_min(0), x.clamp_max(0), x.sum(), x.mean()
    assert all(call.kernel for call in calls)
    assert bool(calls) == fastops.is_enabled()
    return list(dict.fromkeys(call.op for call in calls))  # The CPU's own mean copies too.


@pytest.mark.parametrize(
    ("arguments", "ops"),
    [
        ((), ["copy_", "clamp", "clamp_min", "clamp_max", "sum", "mean"]),
        (("copy",), ["copy_"]),
        (("clamp",), ["clamp", "clamp_min", "clamp_max"]),
        (("reduce", "copy"), ["copy_", "sum", "mean"]),
        (({"reduce"},), ["sum", "mean"]),
        (([],), []),
    ],
)
def test_choosing_the_ops(arguments, ops):
    with fastops.enabled(*arguments):
        assert routed_ops() == ops
    assert routed_ops() == []
    fastops.enable(*arguments)
    assert routed_ops() == ops


def test_the_newest_choice_holds():
    fastops.enable()
    fastops.enable(ops=["reduce"])
    with fastops.enabled(ops="copy"):
        assert routed_ops() == ["copy_"]
    assert routed_ops() == ["sum", "mean"]


@pytest.mark.parametrize("arguments", [("mean",), ("copy", "sum"), (["copy", 1],), (True,)])
def test_an_unknown_op_changes_nothing(arguments):
    with pytest.raises(ValueError, match="'copy', 'clamp' and 'reduce'"):
        fastops.enable(*arguments)
    assert routed_ops() == []


def test_without_reduce_sums_keep_torchs_bits():
    x = rand(300, 700)
    with fastops.enabled("copy", "clamp"):
        actual = x.t().contiguous().relu().mean(1)
    assert_same(actual, x.t().contiguous().relu().mean(1))


def test_record_lists_routed_fallbacks_on_request():
    x, integers = rand(3), rand(3, dtype=torch.int64)
    with (
        fastops.enabled(),
        fastops.record() as plain,
        fastops.record(routed_fallbacks=True) as full,
    ):
        x.sum(), integers.sum()
    assert [call.op for call in plain] == ["sum"]
    assert full == [*plain, fastops.Call("sum", None, "", "there is no kernel for this dtype")]


def test_switching_while_other_threads_run():
    x, stop, results = whole_numbers(40, 30), threading.Event(), []
    expected = x.sum(0)

    def work():
        while not stop.is_set() or not results:
            results.append(torch.equal(x.t().contiguous().sum(1), expected))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    while len(results) < 200 and all(thread.is_alive() for thread in threads):
        with fastops.enabled():
            x.sum()
    stop.set()
    for thread in threads:
        thread.join()
    assert len(results) >= 200
    assert all(results)


@pytest.mark.slow
def test_importing_changes_nothing_and_enabling_is_silent():
    script = """
import warnings, torch
ops = ["aten::copy_", "aten::clamp", "aten::sum.dim_IntList"]
tables = lambda: [torch._C._dispatch_dump(op) for op in ops]
before, methods = tables(), dict(vars(torch.Tensor))
import fastops
from tests import backend
backend.set_up()
assert tables() == before and dict(vars(torch.Tensor)) == methods
warnings.simplefilter("error")
import os; os.dup2(1, 2)
fastops.enable()
assert all(now != then for now, then in zip(tables(), before))
assert not torch._C._len_torch_function_stack() and not torch._C._len_torch_dispatch_stack()
"""
    done = run_python("-c", script)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
