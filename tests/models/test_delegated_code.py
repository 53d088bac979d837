"""convert(fuse=True) searches the code that `forward` calls, and changes none of it."""

import copy
import functools
import gc
import pickle
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from tests.helpers import DEVICE, fused_launches, rand
from tests.models.test_found_chains import Parts, check, module_with
from tests.programs import assert_close, result_and_gradients


def attend(owner, x, scale=2.0):
    y = owner.norm(owner.a(x) * scale)
    return owner.b(y).tanh() * y


def mix(owner, x):
    return (x.sin() * x).cumsum(0)


class Processor:
    def __call__(self, owner, x):
        return attend(owner, x)


class OtherProcessor:
    def __call__(self, owner, x):
        return owner.a(x.cos() * x)


class Attention(Parts):
    def __init__(self):
        super().__init__()
        self.processor = Processor()

    def forward(self, x):
        return self.processor(self, x)


IMPLEMENTATIONS = {"attend": attend, "mix": mix}


def dispatched(function):
    @functools.wraps(function)
    def forward(self, *args, **kwargs):
        implementation = IMPLEMENTATIONS.get(self.kind, function)
        return implementation(self, *args, **kwargs)

    return forward


class Experts(Parts):
    kind = "attend"

    @dispatched
    def forward(self, x):
        return self.a(x).sin() * x


def assert_alike(ours, plain, run=None):
    x = rand(3, 8)
    both = result_and_gradients(run or ours, ours, x), result_and_gradients(plain, plain, x)
    torch.testing.assert_close(*both, rtol=1e-4, atol=1e-4)


def test_a_processor():
    _, report = check(Attention().to(DEVICE), launches=2)
    line = attend.__code__.co_firstlineno + 1
    assert f"attend, lines {line}-{line + 1}, up to `owner.b`: fused 3 times" in str(report)


def test_a_processor_that_is_replaced_later():
    ours, _ = check(plain := Attention().to(DEVICE))
    ours.processor = plain.processor = OtherProcessor()
    assert_alike(ours, plain)
    assert fused_launches(ours, rand(3, 8)) == 1


@pytest.mark.parametrize(("kind", "launches"), [("attend", 2), ("mix", 1), ("its own", 1)])
def test_a_decorator_that_chooses_the_code(kind, launches):
    plain = Experts().to(DEVICE)
    plain.kind = kind
    check(plain, launches)


def test_a_call_that_has_led_to_no_chain_says_so():
    def forward(self, x):
        step = getattr(self, "step", None) or (lambda _, y: y)
        return step(self, x)

    _, report = check(module_with(forward), launches=0)
    assert ", in `step`: no chain so far" in str(report)


def test_a_parents_forward():
    class Child(Attention):
        def forward(self, x):
            return super().forward(x).cumsum(0)

    check(Child().to(DEVICE), launches=2)


def test_nothing_global_changes():
    code, call = attend.__code__, Processor.__call__
    ours, _ = check(plain := Attention().to(DEVICE), launches=2)
    assert (attend.__code__, Processor.__call__) == (code, call)
    assert fused_launches(plain, x := rand(3, 8)) == 0
    assert fused_launches(functools.partial(ours.processor, plain), x) == 0
    fastops.revert(ours)
    assert fused_launches(ours, x) == 0


@pytest.mark.parametrize("change", ["global", "class", "code", "defaults"])
def test_a_patched_callee_takes_effect(change, monkeypatch):
    ours, _ = check(plain := Attention().to(DEVICE), launches=2)
    if change == "global":
        monkeypatch.setitem(globals(), "attend", mix)
    elif change == "class":
        monkeypatch.setattr(Processor, "__call__", staticmethod(mix))
    elif change == "code":
        monkeypatch.setattr(Processor.__call__, "__code__", OtherProcessor.__call__.__code__)
    else:
        monkeypatch.setattr(attend, "__defaults__", (-3.0,))
    assert_alike(ours, plain)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_closure_that_each_call_makes_anew(checkpoints):
    def make(weight):
        return lambda owner, y: owner.a(y.sin() * weight)

    def forward(self, x):
        step = make(x.cumsum(0))
        return step(self, x)

    plain = module_with(forward)
    ours, _ = check(plain, launches=1)
    run = functools.partial(checkpoint, ours, use_reentrant=False) if checkpoints else ours
    for _ in range(20):
        assert_alike(ours, plain, run)
    assert fused_launches(ours, rand(3, 8)) == 1


def test_a_first_argument_that_the_call_in_a_gate_overwrites():
    child = nn.Sequential(nn.Hardtanh(inplace=True), nn.Linear(8, 8)).to(DEVICE)

    def gate(y):
        first = y.sin()
        second = child(y)
        return first * second + 1

    def forward(self, x):
        return gate(self.a(x) * 3)

    plain, x = module_with(forward), rand(3, 8)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    with torch.no_grad():
        assert_close([ours(x)], [plain(x)])
        assert fused_launches(ours, x) == 1


@pytest.mark.parametrize("is_found_later", [False, True])
def test_an_excluded_child_is_still_called_as_a_module(is_found_later):
    model = (Experts() if is_found_later else Attention()).to(DEVICE)
    report = fastops.convert(model, fuse=True, exclude="norm")
    with fastops.record() as calls:
        copy.deepcopy(model)(rand(3, 8))
    assert [call.kernel for call in calls] == ["pointwise"], report


def test_copies_and_pickles():
    ours, _ = check(Attention().to(DEVICE))
    x = rand(3, 8)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_close([twin(x)], [ours(x)])
        assert fused_launches(twin, x) == 2


@pytest.mark.parametrize("kind", [Attention, Experts])
def test_the_model_is_freed_at_once(kind):
    gc.disable()
    try:
        fastops.convert(model := kind().to(DEVICE), fuse=True)
        assert fused_launches(model, rand(3, 8)) == 2
        reference = weakref.ref(model)
        del model
        assert reference() is None
    finally:
        gc.enable()


def assert_fused_in(report, function):
    lines = [line for line in str(report).splitlines() if line.strip().startswith(function)]
    assert any(": fused" in line for line in lines), report


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_a_mixture_of_experts(implementation):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 64}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    plain = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation
    ).to(DEVICE)
    report = fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    tokens, outcomes = torch.randint(64, (2, 8), device=DEVICE), []
    for model in (ours, plain):
        loss = model(tokens, labels=tokens).loss
        outcomes.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_close(*outcomes)
    assert_fused_in(report, f"{implementation}_experts_forward")


def test_flux_has_its_rotary_embeddings_fused():
    diffusers = pytest.importorskip("diffusers")
    plain = diffusers.FluxTransformer2DModel(
        **{"in_channels": 8, "num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16},
        **{"num_attention_heads": 2, "joint_attention_dim": 16, "pooled_projection_dim": 16},
        axes_dims_rope=(4, 4, 8),
    ).to(DEVICE)
    report = fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    shapes = (2, 8, 8), (2, 4, 16), (2, 16), (2,), (8, 3), (4, 3)
    args, outcomes = [rand(*shape) / 4 for shape in shapes], []
    for model in (ours, plain):
        result = model(*args).sample
        outcomes.append([result, *torch.autograd.grad(result.sum(), model.x_embedder.weight)])
    assert_close(*outcomes)
    assert_fused_in(report, "FluxAttnProcessor.__call__")
    assert "unbound" not in str(report)
