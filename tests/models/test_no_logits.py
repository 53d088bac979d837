"""convert(fuse=True, keep_logits=False) on models that end in a head and a cross-entropy."""

import copy
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from fastops._losses import linear
from tests.helpers import DEVICE, restored_copies

WIDTH, CLASSES = 16, 50


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(linear, "CHUNK_BYTES", 0)
    monkeypatch.setattr(linear, "MIN_CHUNK_ROWS", 8)


class Output(NamedTuple):
    loss: torch.Tensor | None
    logits: torch.Tensor | None


def shifted(logits, labels, items=None):
    logits = logits[:, :-1].contiguous().float().view(-1, CLASSES)
    labels = labels[:, 1:].reshape(-1)
    if items is None:
        return F.cross_entropy(logits, labels)
    return F.cross_entropy(logits, labels, reduction="sum") / items


class Base(nn.Module):
    def __init__(self, loss=shifted, cap=None):
        super().__init__()
        self.embed, self.head = nn.Embedding(CLASSES, WIDTH), nn.Linear(WIDTH, CLASSES)
        self.head.weight = self.embed.weight
        self.loss, self.cap = loss, cap


class Model(Base):
    def forward(self, tokens, labels=None, **options):
        logits = self.head(self.embed(tokens) / 2)
        if self.cap is not None:
            logits = torch.tanh(logits / self.cap) * self.cap
        loss = None
        if labels is not None:
            loss = self.loss(logits, labels, **options)
        return Output(loss=loss, logits=logits)


def twins(kind=Model, *args, exact=False, exclude=(), **kwargs):
    plain = kind(*args, **kwargs).to(DEVICE)
    ours = copy.deepcopy(plain)
    report = fastops.convert(ours, fuse=True, keep_logits=False, exact=exact, exclude=exclude)
    return ours, plain, report


def batch():
    tokens = torch.randint(CLASSES, (3, 9), device=DEVICE)
    return tokens, tokens.where(tokens % 5 > 0, -100)


def step(model, *args, **kwargs):
    loss, logits = model(*args, **kwargs)
    model.zero_grad()
    weights = (torch.arange(loss.numel(), device=DEVICE).view(loss.shape) + 2.0) / loss.numel()
    loss.backward(weights)
    return [loss, *(x.grad for x in model.parameters())], logits


def assert_skips(ours, plain, **options):
    inputs = batch()
    with fastops.record() as calls:
        actual, logits = step(ours, *inputs, **options)
    assert logits is None
    assert sum(call.kernel in ("rows", "long_rows") for call in calls) >= 3  # The chunks.
    torch.testing.assert_close(actual, step(plain, *inputs, **options)[0])


def assert_keeps(ours, plain, report, reason):
    inputs = batch()
    actual, expected = step(ours, *inputs), step(plain, *inputs)
    assert type(actual[1]) is torch.Tensor
    torch.testing.assert_close(actual, expected)
    assert "the logits: " in str(report)
    assert reason in str(report)


@pytest.mark.parametrize("cap", [None, 3.0])
@pytest.mark.parametrize("items", [None, 7, "tensor"])
def test_the_loss_and_gradients_are_eagers(cap, items):
    ours, plain, report = twins(cap=cap)
    items = torch.tensor(7, device=DEVICE) if items == "tensor" else items
    for _ in range(2):
        assert_skips(ours, plain, items=items)
    assert "the logits: skipped 2 times" in str(report)


def with_dropped_tokens(logits, labels):
    weights = F.dropout(torch.ones_like(labels, dtype=logits.dtype), 0.5)
    return for_each_token(logits, labels) * weights.flatten()


def test_a_loss_with_dropout_draws_once():
    ours, plain, report = twins(Model, with_dropped_tokens)
    inputs, outcomes = batch(), []
    for model in (ours, plain):
        torch.manual_seed(0)
        outcomes.append(step(model, *inputs))
    torch.testing.assert_close(*outcomes)
    assert "it is random" in str(report)


def for_each_token(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")


def with_every_argument(logits, labels):
    weight = torch.arange(CLASSES, device=logits.device) / 10
    flat = -0.5 * logits.reshape(-1, CLASSES), labels.clamp(min=0).view(-1)
    return F.cross_entropy(*flat, weight, ignore_index=0, label_smoothing=0.2)


def two_shifts(logits, labels):
    return shifted(logits, labels) + shifted(logits[:, ::2], labels[:, ::2]) / 2


@pytest.mark.parametrize("loss", [for_each_token, with_every_argument, two_shifts])
def test_other_ways_to_write_it(loss):
    assert_skips(*twins(Model, loss)[:2])


class MakesItsCriterion(Base):
    def forward(self, tokens, labels):
        scores = self.head(self.embed(tokens))
        criterion = nn.CrossEntropyLoss(reduction="sum")
        return criterion(scores.view(-1, CLASSES), labels.view(-1)) / 27, scores


def test_a_module_that_is_made_for_the_call():
    assert_skips(*twins(MakesItsCriterion)[:2])


def test_a_cap_that_is_set_later_is_not_lost():
    ours, plain, _ = twins()
    ours.cap = plain.cap = 2.0
    assert_skips(ours, plain)


def test_a_frozen_head():
    ours, plain, _ = twins()
    for model in (ours, plain):
        model.head.weight = nn.Parameter(model.head.weight.detach().clone(), requires_grad=False)
    assert_skips(ours, plain)


def test_autocast():
    ours, plain, _ = twins()
    inputs = batch()
    with torch.autocast(DEVICE.type, torch.bfloat16):
        outputs = [model(*inputs) for model in (ours, plain)]
    for output in outputs:
        output.loss.backward()
    assert outputs[0].logits is None
    torch.testing.assert_close(outputs[0].loss, outputs[1].loss)
    largest = plain.head.weight.grad.abs().max()
    torch.testing.assert_close(
        ours.head.weight.grad, plain.head.weight.grad, rtol=0, atol=largest * 2**-6
    )


def test_they_are_there_in_evaluation_without_gradients_and_without_labels():
    ours, plain, report = twins(cap=3.0)
    inputs = batch()
    torch.testing.assert_close(ours(inputs[0]), plain(inputs[0]))
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), plain(*inputs))
    torch.testing.assert_close(ours.eval()(*inputs), plain(*inputs))
    assert "kept 2 times, since the model is not training" in str(report)
    assert "kept once, since there are no labels" in str(report)


HOOKS = {
    "register_forward_hook": lambda module, args, result: result * 2,
    "register_forward_pre_hook": lambda module, args: args[0] * 2,
    "register_full_backward_hook": lambda module, grads, _: (grads[0] * 2,),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_hooks_on_the_head_run(hook):
    ours, plain, report = twins()
    handles = [getattr(model.head, hook)(HOOKS[hook]) for model in (ours, plain)]
    assert_keeps(ours, plain, report, "the head has hooks")
    for handle in handles:
        handle.remove()
    assert_skips(ours, plain)


def test_an_adapter_on_the_head_runs():
    peft = pytest.importorskip("peft")
    ours, plain, report = twins()
    for model in (ours, plain):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["head"], init_lora_weights=False)
        peft.inject_adapter_in_model(config, model)
    assert_keeps(ours, plain, report, "the head is a peft.")


def test_a_replaced_forward_of_the_head_runs():
    ours, plain, report = twins()
    for head in (ours.head, plain.head):
        head.forward = lambda x, head=head: F.linear(x, head.weight) * 2
    assert_keeps(ours, plain, report, "forward was replaced")


def test_an_excluded_head_and_exact_rounding():
    assert_keeps(*twins(exclude="head"), "the head is excluded")
    assert_keeps(*twins(cap=3.0, exact=True), "reads them")
    assert_skips(*twins(exact=True)[:2])


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def with_z_loss(logits, labels):
    return shifted(logits, labels) + logits.logsumexp(-1).square().mean()


def writes_through_a_view(logits, labels):
    logits.view(-1, CLASSES).mul_(2)
    return shifted(logits, labels)


def with_fewer_classes(logits, labels):
    return F.cross_entropy(logits[..., :40].flatten(0, 1), labels.clamp(max=39).flatten())


def with_probabilities(logits, labels):
    flat = logits.flatten(0, 1)
    return F.cross_entropy(flat, F.one_hot(labels.clamp(min=0).flatten(), CLASSES).float())


def in_a_function(logits, labels):
    return shifted(Doubled.apply(logits), labels)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (with_z_loss, "`logsumexp` reads them"),
        (writes_through_a_view, "no plain formula"),
        (with_fewer_classes, "`getitem` reads them"),
        (with_probabilities, "one label for each row"),
        (in_a_function, "no plain formula"),
    ],
)
def test_a_loss_that_needs_them_gets_them(loss, reason):
    ours, plain, report = twins()
    ours.loss = plain.loss = loss
    assert_keeps(ours, plain, report, reason)
    assert "skipped" not in str(report)


class Stores(Base):
    def forward(self, tokens, labels):
        logits = self.head(self.embed(tokens))
        self.last = logits
        return shifted(logits, labels), logits


class Measures(Base):
    def forward(self, tokens, labels):
        logits = self.head(self.embed(tokens))
        loss = shifted(logits, labels)
        return loss, logits.softmax(-1)


class ChangesItsHead(Base):
    def forward(self, tokens, labels):
        logits = self.head(self.embed(tokens))
        self.head.bias.data.mul_(2)
        return shifted(logits, labels), logits


@pytest.mark.parametrize("kind", [Stores, Measures, ChangesItsHead])
def test_code_that_may_need_them_is_seen_in_the_source(kind):
    assert_keeps(*twins(kind), "may need them")


class OverwritesItsInput(Base):
    def forward(self, tokens, labels):
        hidden = self.embed(tokens)
        logits = self.head(hidden)
        hidden *= 3
        if callable(self.loss):
            loss = shifted(logits, labels)
        return loss, logits


def test_the_heads_input_may_be_overwritten_before_the_loss():
    ours, plain, _ = twins(OverwritesItsInput)
    for model in (ours, plain):
        model.head.weight = nn.Parameter(model.head.weight.detach().clone(), requires_grad=False)
    assert_skips(ours, plain)


def both(logits, labels):
    return shifted(logits, labels), logits


class LossReturnsThem(Base):
    def forward(self, tokens, labels):
        logits = self.head(self.embed(tokens))
        pair = both(logits, labels)
        self.last = pair[1]
        return pair


def test_what_the_loss_hands_back_is_real():
    assert_keeps(*twins(LossReturnsThem), "returns them")


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_whole_model_in_a_checkpoint(reentrant):
    ours, plain, _ = twins(cap=3.0)
    tokens, labels = batch()
    for model in (ours, plain):
        one = torch.ones((), device=DEVICE, requires_grad=True)

        def run(one, model=model):
            return model(tokens, labels).loss * one

        checkpoint(run, one, use_reentrant=reentrant).backward()
    torch.testing.assert_close(ours.head.weight.grad, plain.head.weight.grad)


def test_copies_and_revert():
    ours, plain, _ = twins()
    for restored in restored_copies(ours):
        assert_skips(restored, plain)
    fastops.convert(ours, fuse=True)
    assert ours(*batch()).logits is not None


def test_a_model_with_no_head_says_so():
    report = fastops.convert(nn.RMSNorm(4), fuse=True, keep_logits=False)
    assert "The logits stay" in str(report)


def test_bad_options():
    with pytest.raises(ValueError, match="needs fuse=True"):
        fastops.convert(Model(), keep_logits=False)
    with pytest.raises(TypeError, match="keep_logits must be a bool"):
        fastops.convert(Model(), fuse=True, keep_logits=0)
