"""convert(fuse=True): what it finds in a model's code, and that the code still means the same."""

import contextlib
import copy
import functools
import importlib
import linecache
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from tests.helpers import DEVICE, channels_last, fused_launches, rand
from tests.programs import Block, GatedMLP, Norm, assert_close, result_and_gradients, turn

SCALE = 2.0


class Parts(nn.Module):
    """Children for the forwards below."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)
        self.norm, self.act, self.skip = Norm(8), nn.GELU(), nn.Identity()
        self.relu, self.drop = nn.ReLU(inplace=True), nn.Dropout(0.5)
        self.gamma = nn.Parameter(torch.linspace(-1, 1, 8))
        self.register_buffer("state", torch.ones(8))
        self.calls, self.is_scaled = 0, True

    def advance(self, x):
        self.state = self.state + 1
        return self.a(x)

    def change_step(self, x):
        self.step = torch.cos
        return x

    def gate(self, x):
        return x.clamp(max=3) * torch.sigmoid(x * 1.702)


def module_with(forward):
    return type("Model", (Parts,), {"forward": forward})().to(DEVICE)


def check(plain, launches=None, x=None):
    """Two steps, each from the same seed. Returns the converted copy and its report."""
    ours, x = copy.deepcopy(plain), rand(3, 8) if x is None else x
    report = fastops.convert(ours, fuse=True)
    for seed in range(2):
        outcomes = []
        for model in (ours, plain):
            torch.manual_seed(seed)
            values = result_and_gradients(lambda x, model=model: model(x * 1), model, x)
            outcomes.append([*values, *model.buffers(), torch.rand(1, device=DEVICE)])
        assert [x is None for x in outcomes[0]] == [x is None for x in outcomes[1]]
        assert_close(*([x for x in values if x is not None] for values in outcomes))
    assert getattr(ours, "calls", 0) == getattr(plain, "calls", 0)
    if launches is not None:
        assert fused_launches(ours, x.clone().requires_grad_() * 1) == launches, report
    return ours, report


CASES = []


def case(launches):
    return lambda forward: CASES.append(pytest.param(forward, launches, id=forward.__name__))


@case(1)
def gate(self, x):
    return self.act(self.a(x)) * self.b(x)


@case(1)
def gate_in_statements(self, x):
    first = F.silu(self.a(x))
    second = self.b(input=x)
    return first * second


@case(1)
def layer_scale_and_residual(self, x):
    y = self.a(x)
    if self.is_scaled:
        y = y.mul(self.gamma.view(1, -1))
    return self.skip(y) + x


@case(2)  # The mask, and the rest.
def dropout_residual_and_norm(self, x):
    return self.norm(self.drop(self.a(x)) + x)


@case(0)
def dropout_alone(self, x):
    return self.b(F.dropout(self.a(x), 0.2, self.training))


@case(3)
def dropout_on_both_sides_of_a_gate(self, x):
    return self.drop(self.act(self.a(x))) * self.b(self.drop(x))


@case(1)
def stochastic_depth(self, x):
    y = self.a(x) * self.gamma
    return x + y * y.new_empty(len(y), 1).bernoulli_(0.7).div_(0.7)


@case(1)
def into_a_branch(self, x):
    child = self.get_submodule("a")
    y = x.sin()
    if x.dim() == 2:
        y = child(y * self.gamma)
    return y


@case(0)
def into_a_branch_that_is_not_taken(self, x):
    y = x.sin()
    if x.dim() == 3:
        y = y * self.gamma
    else:
        self.calls += 1
    return y


@case(1)
def residual_and_relu(self, x):
    y = self.a(x)
    y += x
    return self.relu(y)


@case(2)
def excite(self, x):
    return x * torch.sigmoid(self.a(x.mean(0, keepdim=True)))


@case(1)
def residual_and_norm(self, x):
    x = x + self.a(x)
    return x + self.b(self.norm(x))


@case(2)
def helper_in_untraceable_code(self, x):
    x = x.cumsum(0)
    if x.sum().item() > 1e9:
        return x
    return turn(x, self.gamma[:4]).cumsum(-1)


@case(1)
def method_called_from_elsewhere(self, x):
    return functools.reduce(lambda y, function: function(y), [self.a, self.gate], x)


@case(2)
def loop_with_break_and_continue(self, x):
    total = x
    for i in range(9):
        y = self.a(x).tanh() * 2
        if i == 0:
            continue
        total = self.b(y)
        if i == 1:
            break
        y = total
    return total + y


@case(2)
def value_for_the_next_turn(self, x):
    turns = 0
    while turns < 2:
        y = self.a(x)
        x = y.sin() * y
        turns = self.b.in_features // 8 + turns
    return y


@case(1)
def closure_reads_later(self, x):
    def later():
        return y

    y = x.sin() * x
    return self.a(later())


@case(1)
def closure_reads_at_once(self, x):
    def times(z):
        return z * y

    y = x.sin() * x
    return sum(map(times, (x,)))


@case(0)
def variable_that_may_be_unbound(self, x):
    if x.sum().item() > 1e9:
        missing = x
    return x.sin() * missing if x.dim() == 7 else x.cos() * x


@case(1)
def attribute_is_read_before_a_call_changes_it(self, x):
    return (self.state * self.advance(x)).tanh()


@case(1)
def tuple_that_grows(self, x):
    outputs = ()
    outputs += (x.sin() * x,)
    return outputs[0]


@case(1)
def counter(self, x):
    self.calls += 1
    return x.sin() * SCALE


@case(0)
def buffer_update(self, x):
    self.state.mul_(0.5)
    self.state.add_(1)
    return x + self.state


@case(2)
def randomness_between_chains(self, x):
    return self.drop(x.sin() * x).tanh() + x


@case(1)
def list_keeps_its_identity(self, x):
    kept = []
    y = x.sin()
    alias = kept
    y = y * x
    alias.append(self.gate(y.cumsum(0)))
    return kept[0]


@case(0)
def handler_sees_a_chain_half_done(self, x):
    try:
        y = x.sin() * x
        y = y + x.view(5)
    except RuntimeError:
        pass
    return y


@case(1)
def exception_is_swallowed(self, x):
    y = x.sin() * x
    with contextlib.suppress(RuntimeError):
        y = self.a(x[:, :3])
    return y


@case(1)
def deleted_variable(self, x):
    y = self.a(x)
    z = y.sin() * y
    del y
    return z


@case(1)
def unpacking_and_walrus(self, x):
    y = torch.add(*[x, self.a(x)], alpha=2) + (z := self.b(x))
    return y.sin() * z


@case(1)
def gradients_off_for_a_part(self, x):
    with torch.no_grad():
        scale = x.abs().amax() + 1
    return x / scale.item()


@case(0)
def walrus_that_its_own_statement_reads(self, x):
    y = (d := x - x.mean(-1, True)) * torch.rsqrt(d.pow(2).mean(-1, True))
    return y + d


@case(0)
def error_is_swallowed_in_the_middle_of_a_chain(self, x):
    y = z = x
    with contextlib.suppress(RuntimeError):
        y = x.sin() * x
        z = y + x.view(5)
    return torch.cumsum(y, 0) + z


@case(0)
def error_is_swallowed_in_the_middle_of_a_gate(self, x):
    first = self.a(x)
    with contextlib.suppress(TypeError):
        first = self.act(first)
        second = self.b(x, x)
        first = first * second
    return first


@case(2)
def break_in_the_else_of_a_loop(self, x):
    y = x
    for _ in range(1):
        for _ in range(1):
            y = x.cumsum(0)
        else:
            y = x.sin() * x
            if x.sum().item() < 1e9:
                break
        y = x
    return y.cos() * y


@case(1)
def callee_is_looked_up_before_its_argument(self, x):
    self.step = torch.sin
    return self.step(self.change_step(x)).tanh() * x


@case(1)
def callee_is_looked_up_in_the_middle_of_a_chain(self, x):
    hidden = self.act(self.a(x))
    return self.a(hidden * self.b(x))


@case(0)
def one_op(self, x):
    return self.act(self.a(x)).float()


@case(0)
def uses_its_frame(self, x):
    y = x.sin() * x
    return locals()["y"]


@pytest.mark.parametrize(("forward", "launches"), CASES)
def test_the_code_means_the_same(forward, launches):
    check(module_with(forward), launches)


def test_a_chain_goes_on_past_a_child_that_is_absent():
    def forward(self, x):
        y = self.a(x).sin()
        if self.extra is not None:
            y = self.extra(y * 2)
        return (y + x).tanh() * y

    plain = module_with(forward)
    plain.extra = None
    ours, report = check(plain, launches=1)
    ours.extra = nn.Linear(8, 8, device=DEVICE)
    plain.extra, x = copy.deepcopy(ours.extra), rand(3, 8)
    torch.testing.assert_close(*(result_and_gradients(m, m, x) for m in (ours, plain)))
    assert "fused 3 times; in parts once, since F.linear" in str(report)
    assert fused_launches(ours, x) == 1


def test_a_block_has_every_kind():
    _, report = check(Block().to(DEVICE), launches=4)
    assert report.fused == {"": "Block", "first": "Norm", "second": "Norm", "mlp": "GatedMLP"}
    assert report.left["mix"] == "Linear: it has no chain, and calls `F.linear`"
    assert "  2 Norm\n    forward, lines" in str(report)
    assert "  4 Linear: it has no chain" in str(report)
    assert len(report) == 4


def test_decorators_defaults_and_super():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2

        return wrapper

    shift = 1.0

    class Shifted(Norm):
        @doubled
        def forward(self, x, power=2, *, scale=3.0):
            return super().forward(x**power + shift) * scale

    ours, _ = check(plain := Shifted(8).to(DEVICE), launches=1)
    shift, x = 5.0, rand(3, 8)
    assert_close([ours(x, 1, scale=4.0)], [plain(x, 1, scale=4.0)])


def test_super_of_the_instances_class():
    class Old(Norm):
        def forward(self, x):
            return super(self.__class__, self).forward(x.sin() * x)

    check(Old(8).to(DEVICE), launches=1)


def test_errors_are_pytorchs_and_name_the_line():
    def forward(self, x):
        y = x.sin()
        return y * self.gamma

    fastops.convert(model := module_with(forward), fuse=True)
    with pytest.raises(RuntimeError, match="size of tensor a") as raised:
        model(rand(3, 5))
    assert str(raised.traceback[-1].statement).strip() == "return y * self.gamma"


@pytest.mark.parametrize("change", ["hook", "dropout", "in_place"])
def test_a_gate_keeps_its_order_where_that_shows(change):
    plain = GatedMLP(8).to(DEVICE)
    ours, _ = check(plain, launches=1)
    outcomes = []
    for model in (ours, plain):
        order = []
        if change == "hook":
            for name in ("act", "up"):
                child = getattr(model, name)
                child.register_forward_hook(lambda *_, n=name, order=order: order.append(n))
        elif change == "dropout":
            model.act, model.up = nn.Dropout(0.5), nn.Sequential(nn.Dropout(0.25), model.up)
        else:
            model.gate, model.up = nn.Identity(), nn.Hardtanh(inplace=True)
        torch.manual_seed(0)
        outcomes.append((model(rand(3, 8)), order))
    torch.testing.assert_close(outcomes[0][0], outcomes[1][0])
    assert outcomes[0][1] == outcomes[1][1]


class DroppedSiLU(nn.Dropout):
    def forward(self, x):
        return F.dropout(F.silu(x), self.p)


def test_a_gate_whose_dropout_is_turned_on_later_draws_in_order():
    plain = GatedMLP(8).to(DEVICE)
    plain.act = DroppedSiLU(0.0)
    plain.up = nn.Sequential(nn.Dropout(0.25), plain.up)
    ours, report = check(plain, launches=1)
    outcomes = []
    for model in (ours, plain):
        model.act.p = 0.5
        torch.manual_seed(0)
        outcomes.append(model(rand(3, 8)))
    torch.testing.assert_close(*outcomes)
    assert "its start draws random numbers" in str(report)


class Writes(nn.Linear):
    """Leaves its result in memory that it shares with others."""

    def forward(self, x):
        return self.give(self.workspace.copy_(super().forward(x)))


@pytest.mark.parametrize("give", [lambda y: y, lambda y: y[:], torch.Tensor.detach])
def test_a_gate_whose_halves_share_a_workspace(give):
    model, x = GatedMLP(8).to(DEVICE), rand(3, 8)
    shape = model.gate.in_features, model.gate.out_features
    model.gate, model.up = Writes(*shape, device=DEVICE), Writes(*shape, device=DEVICE)
    model.gate.workspace = model.up.workspace = rand(3, shape[1])
    model.gate.give = model.up.give = give
    with torch.no_grad():
        expected, report = model(x), fastops.convert(model, fuse=True)
        assert_close([model(x)], [expected])
    assert "could reach a tensor of its start" in str(report)


@pytest.mark.parametrize("state", ["number", "tensor", "module"])
def test_a_gate_whose_halves_share_state(state):
    def change(model):
        if state == "number":
            model.act.negative_slope += 0.25
        elif state == "tensor":
            model.act.weight.data += 0.25
        else:
            model.act = nn.Tanh() if isinstance(model.act, nn.LeakyReLU) else nn.LeakyReLU()

    plain, x = GatedMLP(8).to(DEVICE), rand(3, 8)
    plain.act = nn.PReLU(device=DEVICE) if state == "tensor" else nn.LeakyReLU()
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    for model in (ours, plain):
        model.up.register_forward_hook(lambda *_, model=model: change(model))
    for _ in range(3):
        assert_close(*(result_and_gradients(model, model, x) for model in (ours, plain)))


class AddNorm(Norm):
    def forward(self, x, skip):
        skip = x + skip
        return super().forward(skip), skip


@pytest.mark.parametrize("is_inlined", [False, True])
def test_a_tensor_that_gets_out_has_its_whole_gradient(is_inlined):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = AddNorm(8)

        def forward(self, x, skip):
            return self.norm(x * 2, skip)

    plain = (Outer() if is_inlined else AddNorm(8)).to(DEVICE)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    x, skip, grads = rand(3, 8, grad=True), rand(3, 8), []
    for model in (ours, plain):
        y, total = model(x, skip)
        grads += torch.autograd.grad(y.sin().sum() + total.sum(), total)
    torch.testing.assert_close(*grads)
    assert fused_launches(ours, x, skip) == 1


class Overwrites(nn.Module):
    """Eager keeps neither tensor that this overwrites, and the fused chains keep both."""

    def __init__(self, overwrites):
        super().__init__()
        self.overwrites = overwrites

    def forward(self, x):
        x = x.cumsum(0)
        y = (x * 0.25).sin()
        z = (y.cumsum(0) * 0.125).exp() + 0
        if self.overwrites:
            x.cumsum_(0)
            z.cumsum_(0)
        return x + z


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_model_may_overwrite_what_only_the_fused_chain_keeps(checkpoints):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([Overwrites(True), Overwrites(True)])

        def forward(self, x):
            self.layers[1].overwrites = False  # The last layer's backward comes first.
            for layer in self.layers:
                x = checkpoint(layer, x, use_reentrant=False) if checkpoints else layer(x)
            return x

    check(Layers(), launches=4)


def test_a_kept_output_may_be_overwritten():
    def forward(self, x):
        y = (x + self.a(x)).exp() * 1
        return y.cumsum_(0)

    check(module_with(forward), launches=1, x=rand(3, 8) / 4)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_model_may_start_to_overwrite_at_any_step(checkpoints):
    plain, x = Overwrites(False), rand(3, 8, grad=True)
    ours, _ = check(plain)
    ours.overwrites = plain.overwrites = True
    run = functools.partial(checkpoint, ours, use_reentrant=False) if checkpoints else ours
    assert_close(result_and_gradients(run, ours, x), result_and_gradients(plain, plain, x))


def test_second_derivatives_go_through_the_copies():
    plain, x, grads = Block().to(DEVICE), rand(3, 8, grad=True), []
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    for model in (ours, plain):
        (first,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        grads += torch.autograd.grad(first.square().sum(), x)
    assert_close(grads[:1], grads[1:])


def test_what_would_gain_nothing_runs_as_written():
    def forward(self, x):
        return (x * 2).softmax(-1)

    ours, report = check(module_with(forward), launches=1)
    assert fused_launches(ours, rand(3, 7)) == 0
    assert "fused 3 times; as written once, since it would gain nothing" in str(report)
    with fastops.record(routed_fallbacks=True) as calls:
        ours(rand(3, 7))
    assert [call.fallback for call in calls] == ["it would gain nothing"]


@pytest.mark.parametrize(("dtype", "launches"), [(torch.bfloat16, 2), (torch.float32, 0)])
def test_a_large_broadcast_in_16_bits_is_fused_with_no_kernel_saved(dtype, launches):
    def forward(self, x):
        mask = (self.state > 0).unsqueeze(-1)
        return x.masked_fill_(mask, 0), mask

    plain = module_with(forward)
    plain.state = rand(2**11)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    x = rand(2**11, 2**11, dtype=dtype)
    torch.testing.assert_close(ours(x.clone()), plain(x.clone()))
    assert fused_launches(ours, x) == launches
    assert fused_launches(ours, x[:, :8].clone()) == 0


def test_a_mean_gives_its_gradient_the_inputs_layout():
    def forward(self, x):
        return x.mean((2, 3))

    x = rand(2, 8, 4, 4, grad=True)
    ours, _ = check(module_with(forward), launches=0, x=x)
    x = channels_last(x)
    assert torch.autograd.grad(ours(x).sum(), x)[0].stride() == x.stride()


SOURCE = """
import torch
class Leaf(torch.nn.Module):
    def forward(self, x):
        return x.sin() * 2 + x
"""


def test_a_leaf_needs_no_source():
    exec(SOURCE, space := {})
    check(space["Leaf"](), launches=1)


def test_a_file_that_was_edited_since_its_import_is_not_believed(tmp_path, monkeypatch):
    (path := tmp_path / "edited.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    leaf = importlib.import_module("edited").Leaf()
    del sys.modules["edited"]
    path.write_text(SOURCE.replace("2", "3"))
    linecache.clearcache()
    check(leaf, launches=1)


def test_a_file_that_was_reloaded_is_read_again(tmp_path, monkeypatch):
    parent = SOURCE + "    def __init__(self):\n        super().__init__()\n"
    parent += "        self.child = torch.nn.Linear(8, 8)\n"
    (path := tmp_path / "reloaded.py").write_text(parent)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("reloaded")
    check(module.Leaf().to(DEVICE), launches=1)
    path.write_text(parent.replace("2", "3.5"))
    check(importlib.reload(module).Leaf().to(DEVICE), launches=1)
    del sys.modules["reloaded"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_that_cannot_be_evaluated():
    def forward(self, x: Missing) -> Missing:  # noqa: F821
        return self.a(x).sin() * x

    check(module_with(forward), launches=1)
