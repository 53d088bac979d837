"""The losses in `fuse`. tests/fuse/conformance.py runs PyTorch's own inputs through them too."""

import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F

import fastops
from benchmarks import layers
from tests.fuse.checks import assert_near, check_gradients, derivatives, mean_errors
from tests.helpers import DEVICE, ON_GPU, assert_same, rand, sm_count

REDUCTIONS = ["mean", "sum", "none"]


def labels(classes, *shape, ignored=-100):
    y = torch.randint(classes, shape, device=DEVICE)
    y.view(-1)[1::3] = ignored
    return y


def positive(*shape):
    return rand(*shape).abs() + 0.1


@pytest.mark.parametrize("shape", [(7,), (6, 7), (3, 7, 2, 4)], ids=str)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_cross_entropy_with_every_argument(shape, reduction):
    x = rand(*shape, grad=True)
    for weight, ignored, smoothing in itertools.product([None, positive(7)], [-100, 2], [0, 0.2]):
        y = labels(7, *shape[:1] * (len(shape) > 1), *shape[2:], ignored=ignored)
        y.view(-1)[0] = 3
        check_gradients(F.cross_entropy, x, y, weight, None, ignored, None, reduction, smoothing)
        check_gradients(F.nll_loss, x, y, weight, None, ignored, None, reduction)
    probabilities = positive(*shape).requires_grad_()
    check_gradients(
        F.cross_entropy, x, probabilities, positive(7), None, -100, None, reduction, 0.2
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    "loss",
    [
        F.mse_loss,
        F.l1_loss,
        lambda x, t, **kw: F.mse_loss(x, t, weight=t.detach(), **kw),
        lambda x, t, **kw: F.l1_loss(x, t, weight=t.detach(), **kw),
        lambda x, t, **kw: F.huber_loss(x, t, delta=0.3, weight=t.detach(), **kw),
        lambda x, t, **kw: F.smooth_l1_loss(x, t, beta=0.3, **kw),
        lambda x, t, **kw: F.binary_cross_entropy(x, t, t[0].detach(), **kw),
        lambda x, t, **kw: F.binary_cross_entropy_with_logits(
            x, t, t.detach(), pos_weight=x[0].detach(), **kw
        ),
        lambda x, t, reduction: F.kl_div(x, t, reduction=reduction.replace("mean", "batchmean")),
        lambda x, t, reduction: F.kl_div(x, t, reduction="sum", log_target=True),
        lambda x, t, reduction: F.cosine_similarity(x, t[:1], REDUCTIONS.index(reduction) - 1),
    ],
)
def test_other_losses(loss, reduction):
    x, t = (torch.rand(5, 9, device=DEVICE).mul(0.9).add(0.05).requires_grad_() for _ in range(2))
    check_gradients(lambda x, t: loss(x, t, reduction=reduction), x, t, order=1)


def test_probabilities_of_exactly_0_and_1():
    x = torch.tensor([0.0, 1, 0, 1], device=DEVICE, requires_grad=True)
    t = torch.tensor([0.0, 1, 1, 0], device=DEVICE)
    loss = fastops.fuse(F.binary_cross_entropy)(x, t, reduction="none")
    assert loss.tolist() == [0, 0, 100, 100]
    assert_near(
        torch.autograd.grad(loss.sum(), x)[0], torch.tensor([0, 0, -1e12, 1e12], device=DEVICE)
    )
    assert fastops.fuse(F.kl_div)(-x, t * 0, reduction="sum").item() == 0


@pytest.mark.parametrize("classes", [10, 17001])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("has_weight", [False, True])
def test_all_labels_ignored(classes, smoothing, has_weight):
    x, y = rand(4, classes, grad=True), torch.full((4,), -100, device=DEVICE)
    options = {"label_smoothing": smoothing, "weight": positive(classes) if has_weight else None}
    for reduction, expected in (("mean", math.nan), ("sum", 0.0)):
        loss = fastops.fuse(F.cross_entropy)(x, y, reduction=reduction, **options)
        assert_same(loss.detach(), torch.tensor(expected, device=DEVICE))
        assert not torch.autograd.grad(loss, x)[0].any()


def test_classes_that_are_masked_out():
    x, y = rand(4, 17001), labels(100, 4)
    x[:, 100:] = -math.inf
    args = x.requires_grad_(), y
    torch.testing.assert_close(
        *(derivatives(f, args) for f in (fastops.fuse(F.cross_entropy), F.cross_entropy))
    )


LANGUAGE_LOSSES = [
    layers.cross_entropy,
    layers.capped_cross_entropy,
    layers.smoothed_cross_entropy,
    layers.with_z_loss,
    lambda x, y: layers.token_log_probs(x, y.clamp(min=0)),
    lambda x, y: layers.entropy(x),
    lambda x, y: layers.distillation(x, x.detach() * 0.5),
]


@pytest.mark.parametrize("classes", [1001, 17001])
@pytest.mark.parametrize("function", LANGUAGE_LOSSES)
def test_logits_of_16_bits_get_no_float32_copy(function, classes):
    x, y = rand(7, classes, dtype=torch.bfloat16, grad=True), labels(classes, 7)
    text = fastops.explain(function, x, y)
    assert f"float32 [7, {classes}]" not in text
    assert len(re.findall(rf"kernel over .*{classes}]", text)) == 2  # One each way.
    (ours, theirs), (of_gradient, of_eagers) = mean_errors(function, x, y)
    assert ours <= 2 * theirs + 1e-5
    assert of_gradient <= 1.01 * of_eagers


@pytest.mark.parametrize("function", LANGUAGE_LOSSES[:2])
def test_the_logits_are_read_once_each_way(function):
    rows = sm_count() + 1
    x, y = rand(rows, 17001, dtype=torch.bfloat16, grad=True), labels(17001, rows)
    with fastops.record() as calls:
        fastops.fuse(function)(x, y).backward()
    assert [call.kernel for call in calls] == ["long_rows", "rows", "long_rows"]
    assert all("loops=1" in call.plan for call in calls[::2])
    assert not any("wide" in call.plan for call in calls)


def test_labels_that_are_shifted_first_cost_no_second_read_of_the_logits():
    def loss(x, y):
        shifted = F.pad(y, (0, 1), value=-100)[:, 1:].contiguous()
        return F.cross_entropy(x.float().view(-1, 17001), shifted.view(-1))

    x, y = rand(2, 20, 17001, dtype=torch.bfloat16, grad=True), labels(17001, 2, 20)
    assert len(re.findall(r"kernel over .*17001]", fastops.explain(loss, x, y))) == 2
    torch.testing.assert_close(fastops.fuse(loss)(x, y), loss(x, y))


def test_logits_may_be_overwritten_before_backward_as_in_eager():
    def gradient(function):
        logits = x * 1
        loss = function(logits, y)
        logits.data.zero_()
        return torch.autograd.grad(loss, x)[0]

    x, y = rand(4, 50, grad=True), labels(50, 4)
    assert_near(gradient(fastops.fuse(F.cross_entropy)), gradient(F.cross_entropy))


@pytest.mark.skipif(not ON_GPU, reason="needs CUDA's autocast")
@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: F.cross_entropy(x, y, x[0].detach().abs()),
        lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1, reduction="none"),
        lambda x, y: F.cross_entropy(x, x.detach().sigmoid()),
        F.nll_loss,
        *(
            lambda x, y, f=f: f(x, x.detach().sigmoid(), reduction="none")
            for f in (
                F.mse_loss,
                F.l1_loss,
                F.huber_loss,
                F.smooth_l1_loss,
                F.kl_div,
                F.binary_cross_entropy_with_logits,
            )
        ),
        lambda x, y: F.cosine_similarity(x, x + 1),
    ],
)
def test_autocast(loss):
    x, y = rand(6, 50, dtype=torch.bfloat16), labels(50, 6)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(fastops.fuse(loss)(x, y), loss(x, y), rtol=0.02, atol=0.05)


@pytest.mark.parametrize("loss", [F.cross_entropy, lambda x, y: x.logsumexp(-1).sum() * 2])
def test_saved_logits_are_those_that_the_statistics_came_from(loss):
    """Their sum is rounded to be saved, by far more than the probabilities could bear."""
    a, b = (rand(3, 50, dtype=torch.bfloat16).add(300).requires_grad_() for _ in range(2))
    y = torch.tensor([0, 1, 2], device=DEVICE)

    def function(a, b):
        return loss((a + b).float(), y)

    ours, theirs = (derivatives(f, (a, b)) for f in (fastops.fuse(function), function))
    torch.testing.assert_close(ours, theirs)
