"""The norms that are functions and modules of fastops."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import assert_near, check_gradients
from tests.helpers import DEVICE, rand, restored_copies
from tests.programs import assert_close, result_and_gradients

CALLS = {
    "batch_norm": lambda f, x, weight: f(x, None, None, weight, training=True),
    "group_norm": lambda f, x, weight: f(x, 2, weight),
    "layer_norm": lambda f, x, weight: f(x, x.shape[-1:], weight),
    "rms_norm": lambda f, x, weight: f(x, x.shape[-1:], weight, 1e-6),
}
MODULES = [
    ("BatchNorm1d", (6,), {}, (9, 6)),
    ("BatchNorm1d", (6,), {"momentum": None}, (4, 6, 5)),
    ("BatchNorm2d", (6,), {"affine": False}, (4, 6, 5, 3)),
    ("BatchNorm3d", (6,), {"track_running_stats": False}, (4, 6, 2, 5, 3)),
    ("GroupNorm", (2, 6), {}, (4, 6, 5)),
    ("LayerNorm", (6,), {"bias": False}, (4, 6)),
    ("RMSNorm", ([5, 6],), {}, (4, 5, 6)),
]
EACH_MODULE = pytest.mark.parametrize(("name", "args", "options", "shape"), MODULES)


def twins(name, args, options):
    return [getattr(x.nn, name)(*args, **options).to(DEVICE) for x in (fastops, torch)]


@pytest.mark.parametrize("name", CALLS)
def test_functions(name):
    ours, theirs = (
        lambda x, weight, space=space: CALLS[name](getattr(space, name), x, weight)
        for space in (fastops, F)
    )
    check_gradients(theirs, rand(5, 6, 6, grad=True), rand(6, grad=True), fused=ours)


@EACH_MODULE
def test_modules_over_several_steps(name, args, options, shape):
    ours, theirs = twins(name, args, options)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    for trains in (True, True, True, False):
        x, weights, outcomes = rand(*shape), rand(*shape), []
        for module in (ours.train(trains), theirs.train(trains)):
            found = result_and_gradients(lambda x, f=module, w=weights: f(x) * w, module, x)
            outcomes.append([*found, *module.buffers()])
        assert_close(*outcomes)


@EACH_MODULE
def test_modules_are_stored_and_reverted(name, args, options, shape):
    (ours, theirs), x = twins(name, args, options), rand(*shape)
    for restored in restored_copies(ours):
        assert type(restored) is type(ours)
        assert_near(restored(x), theirs(x))
    fastops.revert(ours)
    assert type(ours) is type(theirs)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@EACH_MODULE
def test_compilers_see_pytorchs_own_ops(name, args, options, shape):
    (ours, theirs), x = twins(name, args, options), rand(*shape)
    functions = [torch.jit.script(ours), torch.fx.symbolic_trace(torch.nn.Sequential(ours))]
    functions.append(torch.compile(ours, fullgraph="momentum" not in options, backend="eager"))
    for function in functions:
        assert_near(function(x), theirs(x))


@pytest.mark.gpu
@pytest.mark.falls_back
@pytest.mark.parametrize("name", CALLS)
def test_only_the_sizes_that_gain_are_ours(name):
    for samples, is_ours in ((1, False), (256, True)):
        x, weight = rand(samples, 512, 512, grad=True), rand(512, grad=True)
        with fastops.record() as calls:
            results = (CALLS[name](getattr(space, name), x, weight) for space in (fastops, F))
            torch.testing.assert_close(*results, rtol=1e-5, atol=1e-4)
        assert calls
        assert all(bool(call.kernel) == is_ours for call in calls)


@pytest.mark.falls_back
def test_bad_input_gets_pytorchs_error():
    with pytest.raises(ValueError, match="expected 4D input"):
        fastops.nn.BatchNorm2d(3).to(DEVICE)(rand(2, 3))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        fastops.batch_norm(rand(1, 3), None, None, training=True)
    with pytest.raises(RuntimeError, match="normalized_shape"):
        fastops.layer_norm(rand(2, 3), [4])
