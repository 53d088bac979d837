"""The softmaxes and cross-entropies that are functions of fastops."""

import copy
import itertools
import math
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fastops
from fastops._losses import linear
from tests.fuse.checks import assert_near, check_gradients, derivatives
from tests.helpers import DEVICE, ON_GPU, rand

ROWS, WIDTH, CLASSES = 11, 8, 37


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(linear, "CHUNK_BYTES", 0)
    monkeypatch.setattr(linear, "MIN_CHUNK_ROWS", 4)


def layer(dtype=torch.float32):
    """The input, the linear weight and the bias."""
    shapes = (ROWS, WIDTH), (CLASSES, WIDTH), (CLASSES,)
    return [(rand(*shape, dtype=dtype) / 4).requires_grad_() for shape in shapes]


def labels():
    y = torch.randint(CLASSES, (ROWS,), device=DEVICE)
    y[1::4] = -100
    return y


def with_logits(x, head, target, *, linear_bias=None, soft_cap=None, **options):
    logits = F.linear(x, head, linear_bias)
    logits = logits if soft_cap is None else torch.tanh(logits / soft_cap) * soft_cap
    return F.cross_entropy(logits, target, **options)


def both(target, **options):
    """Ours and the definition, as functions of the layer's tensors."""
    return [
        lambda x, head, bias=None, f=f: f(x, head, target, linear_bias=bias, **options)
        for f in (fastops.linear_cross_entropy, with_logits)
    ]


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "dim"), [((5, 70), -1), ((3, 17001), 1), ((4, 6, 5), 1)])
def test_softmaxes(name, shape, dim):
    x = rand(*shape, grad=True)
    ours, theirs = (
        lambda x, space=space: getattr(space, name)(x, dim) for space in (fastops, torch)
    )
    check_gradients(theirs, x, fused=ours)
    half = x.detach().half()
    assert_near(getattr(fastops, name)(half, dim=dim, dtype=torch.float32), theirs(half.float()))


def test_cross_entropy_and_its_module():
    x, y = rand(ROWS, CLASSES, grad=True), labels()
    options = {"weight": rand(CLASSES).abs(), "reduction": "sum", "label_smoothing": 0.1}
    expected = F.cross_entropy(x, y, **options)
    module = fastops.nn.CrossEntropyLoss(**options)
    assert module.state_dict().keys() == torch.nn.CrossEntropyLoss(**options).state_dict().keys()
    for function in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_near(function(x, y), expected)
    assert_near(fastops.cross_entropy(x, y, **options), expected)
    fastops.revert(module)
    assert type(module) is torch.nn.CrossEntropyLoss


@pytest.mark.gpu
@pytest.mark.falls_back
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cross_entropy"])
def test_only_the_sizes_that_gain_are_ours(name):
    for rows, is_ours in ((2, False), (8192, True)):
        x = rand(rows, 4096)
        other = torch.randint(4096, (rows,), device=DEVICE) if name == "cross_entropy" else 1
        with fastops.record() as calls:
            assert_near(getattr(fastops, name)(x, other), getattr(F, name)(x, other))
        assert calls
        assert all(bool(call.kernel) == is_ours for call in calls)


@pytest.mark.falls_back
def test_a_checkpoint_may_recompute_after_the_end_of_strict():
    x, y = rand(ROWS, CLASSES, grad=True), labels()
    with fastops.strict():
        loss = checkpoint(fastops.cross_entropy, x, y, use_reentrant=False)
    assert_near(*(torch.autograd.grad(own, x)[0] for own in (loss, F.cross_entropy(x, y))))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_compilers_see_pytorchs_own_ops():
    x, y, module = rand(ROWS, CLASSES), labels(), fastops.nn.CrossEntropyLoss(reduction="sum")
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    for function in (torch.jit.script(module), torch.fx.symbolic_trace(module), compiled):
        assert_near(function(x, y), F.cross_entropy(x, y, reduction="sum"))
    assert_near(torch.jit.script(fastops.log_softmax)(x, 1), x.log_softmax(1))


@pytest.mark.falls_back
def test_bad_input_gets_pytorchs_error_and_no_warning():
    x, y = rand(ROWS, CLASSES), labels()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_near(fastops.cross_entropy(x[:0], y[:0]), F.cross_entropy(x[:0], y[:0]))
        with pytest.raises(ValueError, match="batch_size"):
            fastops.cross_entropy(x, y[1:])
        with pytest.raises(IndexError, match="Dimension out of range"):
            fastops.softmax(x, 2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft_cap", [None, 1.5])
def test_linear_cross_entropy_with_every_argument(reduction, soft_cap):
    """The incoming gradient is random, and so differs from row to row."""
    weights = [None, rand(CLASSES, dtype=torch.float64).abs()]
    for weight, smoothing, count in itertools.product(weights, [0, 0.2], [2, 3]):
        options = {"reduction": reduction, "soft_cap": soft_cap, "label_smoothing": smoothing}
        ours, theirs = both(labels(), weight=weight, **options)
        for order in (1, 2):
            check_gradients(theirs, *layer()[:count], fused=ours, order=order)


@pytest.mark.parametrize("trained", [(0,), (1,), (2,), ()], ids=str)
def test_only_what_needs_a_gradient_gets_one(trained):
    tensors = [x.detach().requires_grad_(i in trained) for i, x in enumerate(layer())]
    torch.testing.assert_close(
        *(derivatives(f, tensors, order=bool(trained)) for f in both(labels()))
    )


def test_the_logits_exist_a_chunk_at_a_time_and_only_once():
    with fastops.record() as calls, torch.profiler.profile(record_shapes=True) as profile:
        both(labels())[0](*layer()[:2]).backward()
    products = [x.input_shapes for x in profile.events() if x.name in ("aten::mm", "aten::addmm_")]
    assert len(products) == 3 * 3
    assert not any(ROWS in shape for shapes in products for shape in shapes)
    assert sum(call.kernel == "rows" for call in calls) == 3


def test_no_gradient_is_made_under_no_grad():
    tensors, (ours, theirs) = layer(), both(labels())
    with torch.no_grad(), torch.profiler.profile() as profile:
        loss = ours(*tensors[:2])
    assert sum(x.name in ("aten::mm", "aten::addmm_") for x in profile.events()) == 3
    assert not loss.requires_grad
    assert_near(loss, theirs(*tensors[:2]))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_all_labels_ignored(reduction):
    ours, _ = both(torch.full((ROWS,), -100, device=DEVICE), reduction=reduction)
    loss, *gradients = derivatives(ours, layer())
    assert math.isnan(loss) if reduction == "mean" else loss == 0
    assert not any(x.any() for x in gradients)


def test_float16_gradients_get_the_loss_scale_before_they_can_underflow():
    """Most of the logits' gradient is below float16's smallest number, until it is scaled."""
    y = labels()

    def gradients(function, dtype):
        tensors = [x.detach().to(dtype).requires_grad_() for x in (x16, head)]
        loss = function(*tensors).float() * 2**15
        return [x.float() for x in torch.autograd.grad(loss, tensors)]

    x16, head, _ = layer(torch.float16)
    weight = torch.full((CLASSES,), 2.0**-24, device=DEVICE)
    ours, _ = both(y, reduction="sum", weight=weight.half())
    _, theirs = both(y, reduction="sum", weight=weight)
    for found, truth in zip(
        gradients(ours, torch.half), gradients(theirs, torch.float), strict=True
    ):
        torch.testing.assert_close(found, truth, rtol=0, atol=0.01 * truth.abs().max().item())


@pytest.mark.parametrize("autocasts", [False, True])
def test_bfloat16_is_as_accurate_as_with_logits(autocasts):
    ours, theirs = both(labels())
    tensors = layer(torch.float32 if autocasts else torch.bfloat16)
    truths = derivatives(theirs, tensors, torch.float64)
    found = [
        derivatives(torch.autocast(DEVICE.type, torch.bfloat16, autocasts)(f), tensors)
        for f in (ours, theirs)
    ]
    for truth, own, eagers in zip(truths, *found, strict=True):
        assert own.dtype is eagers.dtype
        own_error, eagers_error = ((x.double() - truth).abs().mean() for x in (own, eagers))
        assert own_error <= 1.5 * eagers_error + 2**-8 * (truth.dim() == 0) * truth.abs().mean()


@pytest.mark.parametrize("reduction", ["sum", "none"])
@pytest.mark.parametrize("autocasts", [False, True])
def test_what_eager_does_not_save_may_be_overwritten(autocasts, reduction):
    tensors, y, found = layer(), labels(), []
    for overwrites in (False, True):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocasts):
            loss = both(y, reduction=reduction)[0](*tensors).sum()
        with torch.no_grad():
            for x in tensors[0 if autocasts else 2 :] * overwrites:
                x.zero_()
        found.append(torch.autograd.grad(loss, tensors))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_two_backwards_and_a_checkpoint():
    tensors, (ours, theirs) = layer(), both(labels())
    expected = torch.autograd.grad(theirs(*tensors), tensors)
    for loss in (ours(*tensors), checkpoint(ours, *tensors, use_reentrant=False)):
        for _ in range(2):
            torch.testing.assert_close(
                torch.autograd.grad(loss, tensors, retain_graph=True), expected
            )


def test_a_tied_weight_has_right_second_derivatives():
    y, (ours, theirs) = labels(), both(labels())
    tokens = y.clamp(min=0)
    check_gradients(lambda w: theirs(w[tokens], w), layer()[1], fused=lambda w: ours(w[tokens], w))


@pytest.mark.falls_back
def test_what_has_no_chunks_makes_its_logits():
    x, head, bias = layer()
    probabilities = rand(ROWS, CLASSES).softmax(1)
    assert_near(*(f(x, head, bias) for f in both(probabilities, soft_cap=2.0)))
    assert_near(*(f(x[0], head) for f in both(labels()[0])))
    maps, y = rand(CLASSES, 3, WIDTH), labels()[:, None].repeat(1, 3)
    logits = torch.einsum("ni,cki->nck", x, maps)
    assert_near(fastops.linear_cross_entropy(x, maps, y), F.cross_entropy(logits, y))
    ours, theirs = (torch.func.grad(f)(x.detach(), head.detach()) for f in both(labels()))
    assert_near(ours, theirs)


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda x, w, y: ((x[None], w, y), {}), RuntimeError),
        (lambda x, w, y: ((x, w[:, 1:], y), {}), RuntimeError),
        (lambda x, w, y: ((x, w.double(), y), {}), RuntimeError),
        (lambda x, w, y: ((x, w, y[1:]), {}), ValueError),
        (lambda x, w, y: ((x, w, y), {"linear_bias": w[0]}), RuntimeError),
        (lambda x, w, y: ((x, w, y), {"reduction": "all"}), ValueError),
        (lambda x, w, y: ((x, w, y), {"soft_cap": 0}), ValueError),
        (lambda x, w, y: ((x, w, y), {"label_smoothing": 1.5}), RuntimeError),
        (lambda x, w, y: ((x, w, x @ w.T), {"ignore_index": 0}), RuntimeError),
        (lambda x, w, y: ((x, w, y.tolist()), {}), TypeError),
    ],
)
def test_bad_arguments(change, error):
    args, options = change(*layer()[:2], labels())
    with pytest.raises(error):
        fastops.linear_cross_entropy(*args, **options)


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_the_host_never_waits():
    tensors, (ours, _) = (
        layer(torch.bfloat16),
        both(labels(), weight=rand(CLASSES, dtype=torch.bfloat16)),
    )
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours(*tensors).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(x.grad is not None for x in tensors)
