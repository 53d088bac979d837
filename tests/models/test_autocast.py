"""A chain makes autocast's cast for the Linears that follow it, where that cannot show."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from fastops._fuse.trace import autocast
from tests.fuse.test_handoff import count_additions
from tests.helpers import DEVICE, rand
from tests.programs import Norm


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))
        self.norm, self.between, self.drop = Norm(16), nn.SiLU(), nn.Dropout(0.25)
        self.adapters, self.variants = nn.ModuleDict({"first": nn.Linear(16, 16)}), {}


def projections(self, x):
    q = self.between(self.q(x).view(-1, 4))
    return q, self.k(x), self.v(x)


def after_a_chain(self, x):
    return self.q((x * 2).relu() + x)


def after_a_chain_and_shared(self, x):
    y = (x * 2).relu() + x
    return self.q(y), self.k(y), y


def gated(self, x):
    return self.v(F.relu(self.q(x)) * self.k(x))


def with_a_value_for_later(self, x):
    return (x * 2).detach().relu() + self.q(x) + self.k(x)


def rebinding(self, x):
    q = self.q(x)
    x = self.k(x)
    return q, self.v(x)


def adapter(self, x):
    x = x.bfloat16()
    for name in ["first"]:
        linear = self.adapters[name]
        x = x.to(linear.weight.dtype)
        if name not in self.variants:  # noqa: SIM108
            result = linear(self.drop(x))
        else:
            result = self.variants[name](x)
    return result


def alone(self, x):
    return self.q(x)


def attention(self, x):
    return F.scaled_dot_product_attention(x.sin() * 2, x.cos() * 2, value=x)


def into_a_child(self, x):
    return self.child((x * 2).relu() + x)


def into_a_child_by_name(self, x):
    y = (x * 2).relu() + x
    results = self.child(x=y)
    return *results, y


def twins(forward, childs_forward=None):
    plain = type("Model", (Parts,), {"forward": forward})()
    plain.child = childs_forward and type("Child", (Parts,), {"forward": childs_forward})()
    plain.to(DEVICE)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True, exact=True)
    return ours, plain


def step(model, dtype=torch.bfloat16, call=nn.Module.__call__):
    """The results and gradients, and the number of PyTorch's casts of activations."""
    torch.manual_seed(1)
    x = rand(6, 16, grad=True)
    with torch.autocast(DEVICE.type, dtype, enabled=dtype is not None):
        results = call(model, x * 1)
    results = results if isinstance(results, tuple) else (results,)
    nodes = [y.grad_fn for y in results]
    for node in nodes:
        nodes += [own for own, _ in node.next_functions if own and own not in nodes]
    # The casts of parameters have a leaf behind them.
    casts = [x for x in nodes if "ToCopy" in x.name() and x.next_functions[0][0].next_functions]
    weights = [rand(*y.shape, dtype=y.dtype) for y in results]
    grads = torch.autograd.grad(results, [x, *model.parameters()], weights, allow_unused=True)
    return (results, grads), len(casts)


def check(ours, plain, casts_left, **options):
    for _ in range(2):
        (actual, count), (expected, _) = step(ours, **options), step(plain, **options)
        torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
        # float32's tolerance, which a sum of gradients in 16 bits would miss by far.
        torch.testing.assert_close(actual[1], expected[1])
        assert count == casts_left


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, None])
@pytest.mark.parametrize(
    "forward",
    [
        projections,
        after_a_chain,
        after_a_chain_and_shared,
        with_a_value_for_later,
        rebinding,
        alone,
    ],
)
def test_results_and_gradients_are_eagers(forward, dtype):
    check(*twins(forward), 0, dtype=dtype)


def test_a_gate_still_waits_for_its_other_half():
    ours, plain = twins(gated)
    with fastops.record() as calls:
        check(ours, plain, 0)
    assert [call.op for call in calls[:4]] == ["fuse"] * 2 + ["fuse_backward"] * 2


def test_the_cast_is_written_once_and_its_gradients_are_added_in_one_kernel():
    ours, _ = twins(projections)
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x)
    with fastops.record() as calls, hooks:
        step(ours)
    assert [call.op for call in calls] == ["fuse", "fuse_backward"]
    inputs = [x.data_ptr() for x in saved if x.shape == (6, 16)]
    assert inputs == inputs[:1] * 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_with_no_gradients(mode):
    x, models = rand(6, 16), twins(projections)
    with mode(), torch.autocast(DEVICE.type, torch.bfloat16), fastops.record() as calls:
        torch.testing.assert_close(*(model(x) for model in models), rtol=0, atol=0)
    assert len(calls) == 1


def test_a_second_derivative():
    outcomes = []
    for model in twins(projections):
        torch.manual_seed(0)
        x = rand(6, 16, grad=True)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            _, k, v = model(x * 1)
        (grad,) = torch.autograd.grad((k * v).sum(), x, create_graph=True)
        outcomes.append((grad, torch.autograd.grad(grad.square().sum(), x)))
    torch.testing.assert_close(*outcomes)


def test_an_adapters_cast_dropout_and_cast_back_are_one_chain():
    ours, plain = twins(adapter)
    with fastops.record() as calls:
        (actual, casts), (expected, _) = step(ours), step(plain)
    torch.testing.assert_close(actual, expected)
    assert [call.kernel for call in calls] == ["dropout_mask", "pointwise", "pointwise"]
    assert casts == 1  # Before the loop.
    for model in (ours, plain):
        model.variants["first"] = torch.sin
    torch.testing.assert_close(step(ours)[0], step(plain)[0])


@pytest.mark.parametrize("hook", ["forward_pre", "forward", "full_backward", "global"])
@pytest.mark.parametrize(("name", "casts_left"), [("q", 3), ("k", 2), ("v", 1)])
def test_a_hook_sees_float32(hook, name, casts_left):
    models, seen = twins(projections), []
    step(models[0])

    def note(module, inputs, *_):
        if any(module is getattr(model, name) for model in models):
            seen.append(inputs[0].dtype)

    if hook == "global":
        with nn.modules.module.register_module_forward_hook(note):
            check(*models, 3)
    else:
        for model in models:
            getattr(getattr(model, name), f"register_{hook}_hook")(note)
        check(*models, casts_left)
    assert seen == [torch.float32] * 4


class Overwrites(nn.Module):
    """Behind the version counter's back."""

    def forward(self, y):
        held = self.held.data
        held *= 2
        return y


@pytest.mark.parametrize("how", ["child", "hook"])
def test_a_write_between_two_linears_reaches_the_second(how):
    models = twins(projections)
    step(models[0])
    writer = Overwrites()
    for model in models:
        model.register_forward_pre_hook(lambda _, args: setattr(writer, "held", args[0]))
        if how == "child":
            model.between = writer
        else:
            model.between.register_forward_hook(lambda _, __, y: writer(y))
    check(*models, 3)


def test_a_dropout_between_two_linears_draws_once():
    models = twins(projections)
    for model in models:
        model.between = nn.Dropout(0.5)
    check(*models, 0)


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x * 1.001)


class Weight(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is F.linear:
            args = args[0] * 1.001, *args[1:]
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


@pytest.mark.parametrize("change", ["subclass", "forward", "class", "function", "weight"])
def test_a_linear_that_does_more_gets_float32(change, monkeypatch):
    models, linear = twins(after_a_chain), F.linear
    step(models[0])

    def scaled(self, x):
        return linear(x * 1.001, self.weight, self.bias)

    for own in (model.q for model in models):
        if change == "subclass":
            own.__class__ = Scaled
        elif change == "forward":
            own.forward = scaled.__get__(own)
        elif change == "weight":
            own._parameters["weight"] = own.weight.detach().as_subclass(Weight).requires_grad_()
    if change == "class":
        monkeypatch.setattr(nn.Linear, "forward", scaled)
    elif change == "function":
        monkeypatch.setattr(F, "linear", lambda x, *others: linear(x * 1.001, *others))
    with fastops.record() as calls:
        check(*models, 1)
    assert calls


@pytest.mark.parametrize("forward", [projections, after_a_chain_and_shared])
def test_under_a_checkpoint(forward):
    check(*twins(forward), 0, call=lambda model, x: checkpoint(model, x, use_reentrant=False))


def normed_and_shared(self, x):
    y = F.layer_norm(x, (16,)) * x
    return self.q(y), self.k(y)


@pytest.mark.parametrize("is_in_forward", [True, False])
def test_a_hook_that_comes_or_goes_before_a_recompute(is_in_forward):
    def call(model, x):
        def add_hook():
            return model.q.register_forward_hook(lambda *_: None)

        if is_in_forward:
            with add_hook():
                return checkpoint(model, x, use_reentrant=False)
        results = checkpoint(model, x, use_reentrant=False)
        add_hook()
        return results

    (actual, casts), (expected, _) = (step(x, call=call) for x in twins(normed_and_shared))
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.02)  # The norm's last bits.
    assert casts == 2 * is_in_forward


def test_a_variable_that_a_hook_rebinds_is_read_again():
    held = None

    def forward(self, x):
        return self.q(held), self.k(held), x * 1

    def rebind(*_):
        nonlocal held
        held = held * 2

    outcomes = []
    for model in twins(forward):
        held = torch.ones(6, 16, device=DEVICE)
        model.q.register_forward_hook(rebind)
        outcomes.append(step(model)[0])
    torch.testing.assert_close(*outcomes)


def sized(self, x):
    rows, _ = x.shape
    x = self.q(x)
    return (x.view(rows, x.size(-1)),)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, None])
@pytest.mark.parametrize("childs_forward", [projections, sized])
@pytest.mark.parametrize("forward", [into_a_child, into_a_child_by_name])
def test_a_child_that_only_has_linears_for_it_gets_16_bits(forward, childs_forward, dtype):
    ours, plain = twins(forward, childs_forward)
    check(ours, plain, 0, dtype=dtype)
    with fastops.record() as calls:
        step(ours, dtype)
    assert [call.op for call in calls] == ["fuse", "fuse_backward"]


def with_a_residual(self, x):
    return self.q(x) + x


def asking_for_the_dtype(self, x):
    dtype = x.dtype
    return self.q(x).to(dtype)


def with_a_chain_of_its_own(self, x):
    y = x.sin()
    return self.q(x), y


def in_a_branch(self, x):
    y = self.q(x)
    return y if self.variants else x


def through_a_closure(self, x):
    def later():
        return x

    return self.q(x), later()


def through_the_frame(self, x):
    return self.q(x), locals()["x"]


@torch.autocast(DEVICE.type, enabled=False)
def without_autocast(self, x):
    return self.q(x)


@pytest.mark.parametrize(
    "childs_forward",
    [
        *(with_a_residual, asking_for_the_dtype, with_a_chain_of_its_own, in_a_branch),
        *(through_a_closure, through_the_frame, without_autocast),
    ],
)
def test_a_child_with_another_use_for_it_gets_float32(childs_forward):
    torch.testing.assert_close(*(step(x)[0] for x in twins(into_a_child, childs_forward)))


@pytest.mark.parametrize(
    "change", ["hook", "between", "linear", "forward", "class", "code", "call", "child"]
)
def test_a_child_that_changes_gets_float32(change):
    def forward(self, x):
        return self.between(self.q(x)), self.k(x)

    def other(self, x):
        return self.q(x), x * 1.001

    def change_class(linear, *_):
        linear.__class__ = Scaled

    models = twins(into_a_child, forward)
    step(models[0])
    kind = type(models[0].child)
    for model in models:
        if change == "hook":
            model.child.register_forward_hook(lambda own, args, _: other(own, *args))
        elif change == "between":
            model.child.between.register_forward_hook(partial(change_class, model.child.k))
        elif change == "linear":
            model.child.k.__class__ = Scaled
        elif change == "forward":
            model.child.forward = other.__get__(model.child)
        elif change == "child":
            model.child = nn.Softsign()
    if change == "class":
        kind.forward = other
    elif change == "code":
        forward.__code__ = other.__code__
    elif change == "call":
        kind.__call__ = other
    torch.testing.assert_close(*(step(model)[0] for model in models))


@pytest.mark.parametrize("dtype", [torch.bfloat16, None])
def test_attention_gets_its_casts_from_the_chain(dtype):
    ours, plain = twins(attention)
    with fastops.record() as calls:
        actual = step(ours, dtype)[0]
    torch.testing.assert_close(actual, step(plain, dtype)[0])
    assert [call.op for call in calls] == ["fuse", "fuse_backward"]
    assert calls[0].plan.partition("out=")[2].count("flat") == (3 if dtype else 2)


def test_an_argument_of_attention_may_change_its_query():
    def forward(self, x):
        q, none = x.sin() * 2, {}
        return F.scaled_dot_product_attention(q, x, x, **none, scale=q.mul_(3).dim())

    torch.testing.assert_close(*(step(model)[0] for model in twins(forward)))


def test_a_patched_attention_gets_float32(monkeypatch):
    models = twins(attention)
    step(models[0])
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, k, value: q + k + value)
    torch.testing.assert_close(*(step(model)[0] for model in models))


@pytest.mark.parametrize(("least", "additions"), [(6 * 16, 0), (6 * 16 + 1, 2)])
def test_without_autocast_a_large_inputs_gradients_are_added_by_its_maker(
    least, additions, monkeypatch
):
    monkeypatch.setattr(autocast, "MIN_ALIASED", least)
    ours, plain = twins(into_a_child, projections)
    check(ours, plain, 0, dtype=None)
    results = ours(x := rand(6, 16, grad=True))
    assert count_additions(lambda: torch.autograd.grad(results, x, results)) == additions


def test_a_write_to_what_linears_share_is_still_an_error(monkeypatch):
    monkeypatch.setattr(autocast, "MIN_ALIASED", 0)
    for model in twins(projections):
        _, k, _ = model(x := rand(6, 16, grad=True) * 1)
        x.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            k.sum().backward()
