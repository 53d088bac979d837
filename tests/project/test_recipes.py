"""The recipes of the docs, on the values that random examples never hold."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import FLOATS, INF, NAN, assert_values, rand, tensor, uses


def recipe(name):
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "fused.md").read_text() + (docs / "recipes.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (code,) = (block for block in blocks if f"def {name}(" in block)
    names = {}
    exec(code, names)
    return names[name]


@pytest.mark.parametrize("dtype", FLOATS)
def test_fp8_rows_that_are_zero_small_or_huge(dtype):
    huge = torch.finfo(torch.float16 if dtype == torch.float16 else torch.bfloat16).max
    weight = tensor([[0, 0, 0], [0, 2**-9, 2**-8], [0, -huge / 2, huge]], dtype)
    fp8, row_scale = recipe("to_fp8")(weight)
    assert_values(fp8.float(), [[0, 0, 0], [0, 224, 448], [0, -224, 448]])
    torch.testing.assert_close(fp8.double() / row_scale, weight.double(), rtol=1e-6, atol=0)


def test_an_fp8_row_too_small_for_any_scale_stays_finite():
    weight = tensor([[0, 2**-130, 2**-129]])
    assert_values(recipe("to_fp8")(weight)[0].float(), [[0, 0.25, 0.5]])


def test_nan_and_infinity_stay_in_their_fp8_rows():
    fp8, _ = recipe("to_fp8")(tensor([[1, NAN], [1, INF], [1, 2]]))
    assert_values(fp8.float(), [[NAN, NAN], [0, NAN], [224, 448]])


def test_int8_is_symmetric_and_saturates():
    weight = tensor([0, 2**-20, 4, -4, 6e4, -6e4, INF, -INF, NAN], torch.float16)
    assert_values(recipe("to_int8")(weight), [0, 0, 127, -127, 127, -127, 127, -127, 0])


def test_pixels_saturate():
    batch = tensor([-1, 0, 1, -9, 9, -INF, INF, NAN], torch.float16).view(1, 1, 1, -1)
    assert_values(recipe("to_pixels")(batch).flatten(), [0, 128, 255, 0, 255, 0, 255, 0])


def test_black_and_white_are_normalised():
    images = tensor([[[[0, 0, 0], [255, 255, 255]]]], torch.uint8)
    channels = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)]
    expected = [[[-mean / std, (1 - mean) / std]] for mean, std in channels]
    assert_values(recipe("normalise")(images), [expected])


def test_padding_and_empty_sentences():
    mask = tensor([[1, 1, 0], [0, 0, 0]], torch.int64)
    values = tensor([[6e4, 6e4, NAN], [INF, NAN, 1]], torch.float16)
    assert_values(recipe("pool_sentences")(values[..., None], mask), [[6e4], [0]])
    assert_values(recipe("mean_loss")(values, mask), 6e4)
    assert_values(recipe("mean_loss")(values[1:], mask[1:]), 0)


def test_a_norm_with_a_residual_is_one_kernel_each_way():
    x, residual, weight = rand(9, 96, grad=True), rand(9, 96), rand(96, grad=True)
    residual[0] = -x[0].detach()
    add_rms_norm = recipe("add_rms_norm")
    with uses("rows", "rows"):
        y, total = add_rms_norm(x, residual, weight)
        grads = torch.autograd.grad(y, (x, weight), residual)
    expected = F.rms_norm(x + residual, (96,), weight, 1e-6)
    torch.testing.assert_close((y, total), (expected, x + residual))
    torch.testing.assert_close(grads, torch.autograd.grad(expected, (x, weight), residual))


def test_a_quarter_turn():
    rotate, x = recipe("rotate"), tensor([[1, 2, 3, 4]])
    with uses("pointwise"):
        assert_values(rotate(x, tensor([0, 1, 0, 1]), tensor([1, 0, 1, 0])), [[-3, 2, 1, 4]])


@pytest.mark.parametrize("activation", [F.silu, F.gelu])
@pytest.mark.parametrize("group", [None, 128])
def test_a_quantised_gate_with_zero_rows_and_groups(group, activation):
    gate, up = rand(5, 384, dtype=torch.bfloat16), rand(5, 384, dtype=torch.bfloat16)
    up[0], up[1, :128] = 0, 0
    gate_to_fp8 = recipe("gate_to_fp8")
    with uses("rows"):
        levels, scale = gate_to_fp8(gate, up, group, activation)
    groups = levels.float().unflatten(-1, (scale.shape[-1], -1))
    assert scale.shape == (5, 3 if group else 1)
    assert (scale > 0).all()
    assert_values(groups.abs().amax(-1)[[0, 4]], [[0] * len(scale[0]), [448] * len(scale[0])])
    # float8_e4m3fn has 3 bits of fraction, down to 2^-6.
    torch.testing.assert_close(
        groups,
        (activation(gate.float()) * up).view(groups.shape) / scale[..., None],
        rtol=2**-4 + 2**-8,
        atol=2**-10,
    )


def test_clipped_values_train_the_bounds():
    x, low, high = (tensor(values, grad=True) for values in ([-9, -8, 0.4, 1.6, 7], -1, 2))
    y = recipe("fake_quantize")(x, low, high, bits=2)
    y.backward(tensor([1, 2, 4, 8, 16]))
    assert_values(y, [-1, -1, 0, 2, 2])
    assert_values(x.grad, [0, 0, 4, 8, 0])
    assert (low.grad, high.grad) == (3, 16)


def test_a_policy_loss_ignores_what_is_masked_or_clipped():
    policy_loss = recipe("policy_loss")
    logp, mask = tensor([[0, 1, NAN, -INF]], grad=True), tensor([[1, 1, 0, 0]], torch.bool)
    loss = policy_loss(logp, torch.zeros_like(logp), tensor([[2]]), mask)
    assert_values(loss, -(2 + 2.4) / 2)
    assert_values(torch.autograd.grad(loss, logp)[0], [[-1, 0, 0, 0]])
    assert policy_loss(logp, logp, tensor([[2]]), mask & False) == 0


SHAPES = (7, 33), (5,), (2, 3, 4)


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_follows_pytorchs(nesterov):
    sgd, ours = recipe("sgd"), [rand(*shape) for shape in SHAPES]
    theirs, velocities = [x.clone() for x in ours], [torch.zeros_like(x) for x in ours]
    optimizer = torch.optim.SGD(theirs, 0.1, 0.9, weight_decay=0.2, nesterov=nesterov)
    for _ in range(5):
        for x in theirs:
            x.grad = torch.randn_like(x)
        with uses("lists"):
            sgd(ours, [x.grad for x in theirs], velocities, 0.1, 0.9, 0.2, nesterov)
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_lion_steps_by_the_sign_of_a_blend():
    param, grad, momentum = tensor([1, 1, 1, 1]), tensor([5, -5, -20, 0]), tensor([0, 1, 1, 0])
    lion = recipe("lion")
    with uses("lists"):
        lion([param], [grad], [momentum], lr=0.5)
    torch.testing.assert_close(param, tensor([0.45, 0.45, 1.45, 0.95]))
    torch.testing.assert_close(momentum, tensor([0.05, 0.94, 0.79, 0]))


def test_the_moving_average_follows_pytorchs():
    update, ours = recipe("update_average"), [rand(*shape) for shape in SHAPES]
    theirs = [x.clone() for x in ours]
    for _ in range(5):
        params = [rand(*shape, dtype=torch.bfloat16) for shape in SHAPES]
        with uses("lists"):
            update(ours, params, 0.9)
        torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)(theirs, [x.float() for x in params], None)
    torch.testing.assert_close(ours, theirs)
