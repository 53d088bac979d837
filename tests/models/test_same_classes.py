"""A converted module keeps its class, and each copy of it runs on its own state."""

import copy
import functools
import gc
import pickle
import weakref
from types import MethodType

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from torch import nn
from torch.nn.utils import parametrize

import fastops
from tests.helpers import DEVICE, assert_values, fused_launches, rand, tensor
from tests.programs import Block, assert_close, small_network


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2.0

    def forward(self, x):
        return x * self.scale + 1


def converted(module):
    assert len(fastops.convert(module.to(DEVICE), fuse=True))
    return module


def test_no_class_changes():
    model = nn.ModuleList([small_network(), Block()])
    kinds = [type(module) for module in model.modules()]
    before = [(dict(vars(kind)), kind.__subclasses__()) for kind in kinds]
    converted(model)
    assert [type(module) for module in model.modules()] == kinds
    assert [(vars(kind), kind.__subclasses__()) for kind in kinds] == before
    with fastops.record() as calls:
        Block().to(DEVICE)(nn.ReLU()(rand(3, 8)))
    assert not calls


def test_a_write_to_the_class_reaches_the_class():
    class Counts(nn.Module):
        step = 0

        def forward(self, x):
            type(self).step += 1
            return x.sin() * 2

    assert fused_launches(converted(Counts()), rand(3)) == 1
    assert Counts.step == 1


def test_a_decorator_finds_itself_on_the_class():
    def negated_if_outermost(function):
        @functools.wraps(function)
        def wrapper(self, x):
            return -function(self, x) if type(self).forward is wrapper else function(self, x)

        return wrapper

    class Negated(nn.Module):
        @negated_if_outermost
        def forward(self, x):
            return x * 2 + 1

    model = converted(Negated())
    assert_values(model(tensor([1])), [-3])
    assert fused_launches(model, tensor([1])) == 1


def with_attributes(copy_into):
    def make(module):
        copy_into(vars(new := object.__new__(type(module))), vars(module))
        return new

    return make


COPIES = {
    "shallow": (copy.copy, 1),
    "deep": (copy.deepcopy, 1),
    "pickle": (lambda x: pickle.loads(pickle.dumps(x)), 1),
    "old_pickle": (lambda x: pickle.loads(pickle.dumps(x, protocol=0)), 1),
    "replica": (lambda x: x._replicate_for_data_parallel(), 1),
    "update": (with_attributes(dict.update), 0),
    "items": (with_attributes(lambda new, old: new.update(old.items())), 0),
    "deep_attributes": (with_attributes(lambda new, old: new.update(copy.deepcopy(old))), 0),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_runs_on_itself(way):
    (make, launches), original, x = COPIES[way], converted(Scaled()), tensor([1])
    twin = make(original)
    second = make(twin)
    twin.scale, second.scale = 5.0, 7.0
    assert [module(x).item() for module in (original, twin, second)] == [3, 6, 8]
    del original, twin
    assert type(second) is Scaled
    assert fused_launches(second, x) == launches


@pytest.mark.parametrize("way", ["deep", "pickle"])
def test_a_copy_with_accelerates_hook_runs_on_itself(way):
    add_hook_to_module(original := converted(Scaled()), ModelHook())
    if way == "pickle":
        original.forward = original._old_forward  # The hook's own function cannot be pickled.
    twin = COPIES[way][0](original)
    twin.scale = 5.0
    assert_values(twin(tensor([1])), [6])
    assert fused_launches(twin, tensor([1])) == 1


@pytest.mark.gpu
def test_data_parallel():
    plain, x = Block().to(DEVICE), rand(4, 8)
    ours = converted(copy.deepcopy(plain))
    with fastops.record() as calls:
        assert_close([nn.DataParallel(ours, [0, 0])(x)], [plain(x)])
    assert len(calls) == 8


def test_a_parametrized_module_is_fused_and_copied():
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(1))

        def forward(self, x):
            weight = self.weight.flip(0)
            return (x * 2 + 1) * weight

    parametrize.register_parametrization(original := Gain(), "weight", nn.ReLU())
    twin = copy.deepcopy(converted(original))
    twin.parametrizations.weight.original.data.fill_(2)
    assert [module(tensor([1])).item() for module in (original, twin)] == [3, 6]
    assert fused_launches(original, tensor([1])) == 1


def test_forward_can_be_wrapped_and_bound_again():
    """As accelerate does for mixed precision."""
    model = converted(Scaled())
    model.forward = MethodType(torch.no_grad()(model.forward.__func__), model)
    x = tensor([1], grad=True)
    assert not model(x).requires_grad
    assert fused_launches(model, x) == 1


def test_reverting_reaches_a_forward_that_a_wrapper_holds():
    model = converted(Scaled())
    model.forward = functools.partial(lambda inner, x: -inner(x), model.forward)
    fastops.revert(model)
    assert_values(model(tensor([1])), [-3])
    assert fused_launches(model, tensor([1])) == 0


def test_new_defaults_take_effect():
    class Shifted(nn.Module):
        def forward(self, x, shift=1.0):
            return x * 2 + shift

    model = converted(Shifted())
    Shifted.forward.__defaults__ = (5.0,)
    assert_values(model(tensor([1])), [7])


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("make", [lambda x: x, copy.deepcopy])
def test_a_model_is_freed_at_once(make, no_collector):
    model = make(converted(Block()))
    model(rand(3, 8))
    weight = weakref.ref(model.first.weight)
    del model
    assert weight() is None


def test_forward_keeps_its_model_alive_and_no_longer(no_collector):
    plain, x = Block().to(DEVICE), rand(3, 8)
    forward = copy.deepcopy(converted(copy.deepcopy(plain))).forward
    assert_close([forward(x)], [plain(x)])
    assert fused_launches(forward, x) == 4
    weight = weakref.ref(forward.__self__.angle)
    del forward
    assert weight() is None


def test_the_cache_of_diffusers_skips_blocks():
    diffusers = pytest.importorskip("diffusers")
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "axes_dims_rope": (2, 2, 4)}
    model = diffusers.FluxTransformer2DModel(
        1, 4, None, 2, 1, joint_attention_dim=8, pooled_projection_dim=8, **sizes
    )
    plain = copy.deepcopy(model.to(DEVICE).eval())
    assert "" in fastops.convert(model, fuse=True).fused
    inputs = (rand(1, 4, 4), rand(1, 3, 8), rand(1, 8), tensor([0.5]), rand(4, 3), rand(3, 3))
    results, runs = [], []
    for each in (model, plain):
        each.enable_cache(diffusers.FirstBlockCacheConfig(threshold=0.5))
        each.transformer_blocks[1].attn.register_forward_hook(lambda *_: runs.append(1))
        with torch.no_grad(), each.cache_context("step"), fastops.record() as calls:
            results.append([each(*inputs).sample for _ in range(3)])
        assert bool(calls) == (each is model)
    assert len(runs) == 2  # Once for each model, in three steps.
    assert_close(*results)


@pytest.mark.falls_back
@pytest.mark.parametrize("way", ["forward", "in place"])
def test_other_ways_to_compile(way):
    torch.compiler.reset()
    plain, x = nn.Sequential(Block(), nn.ReLU6()).to(DEVICE), rand(3, 8)
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    for module in ours:
        if way == "forward":
            module.forward = torch.compile(module.forward, fullgraph=True, backend="eager")
        else:
            module.compile(backend="eager")
    assert_close([ours(x)], [plain(x)])
