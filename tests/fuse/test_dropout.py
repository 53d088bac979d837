"""Dropout and stochastic depth get eager's masks, and leave the generator as eager does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fastops
from tests.emulator.dropout import philox
from tests.fuse.checks import check_forward, check_gradients, copy_of
from tests.helpers import (
    DEVICE,
    FLOATS,
    ON_GPU,
    assert_same,
    channels_last,
    falls_back,
    misaligned,
    rand,
    tensor,
)

# PyTorch's grid sweeps this many elements several times, with a part of a sweep left over.
LARGE = 5_000_000 if ON_GPU else 20_000


def check_masks(function, *args, fused=None):
    """Returns what ran."""
    with fastops.record() as calls:
        check_forward(function, *args, compare=assert_same, fused=fused)
    assert calls
    return calls


def test_the_emulators_philox_is_curands():
    """curand4() twice, after curand_init(0x123456789abcdef1, 1023, 0x3fffffffc)."""
    draws = [philox(0x123456789ABCDEF1, 2**32 - 1 + i, np.array([1023]))[0] for i in range(2)]
    assert [draw.tolist() for draw in draws] == [
        [3376318238, 1738442632, 3751838675, 2330060934],
        [2888252901, 1853960213, 4036724199, 1048225261],
    ]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [0, 256, 4096, LARGE])
@pytest.mark.parametrize("more", [8, 4, 2, 1])
def test_every_vector_size(dtype, size, more):
    def function(x):
        return F.dropout(x, 0.3) + F.dropout(x * 2, 0.9)

    fused, x = fastops.fuse(function, exact=True), rand(size + more, dtype=dtype)
    for _ in range(3):
        calls = check_masks(function, x, fused=fused)
    assert [call.kernel for call in calls] == ["dropout_mask", "dropout_mask", "pointwise"]
    assert f"vec_size={min(more, 16 // dtype.itemsize)} " in calls[0].plan


def test_a_capped_grid():
    with fastops.launch_limits(blocks=1):
        check_masks(lambda x: F.dropout(x, 0.3), rand(LARGE, dtype=torch.bfloat16))


LAYOUTS = {
    "channels_last": lambda: channels_last(rand(2, 6, 5, 4)),
    "odd_channels_last": lambda: channels_last(rand(3, 7, 5, 3)),
    "transposed": lambda: rand(30, 9).t(),
    "padded": lambda: rand(8, 40)[:, 1:33],
    "padded_and_transposed": lambda: rand(8, 40)[:, :32].t(),
    "expanded": lambda: rand(1, 32).expand(8, 32),
    "odd_and_misaligned": lambda: misaligned(rand(33), 1),
    "one_number": lambda: rand(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    check_masks(lambda x: F.dropout(x, 0.4), LAYOUTS[layout]())
    check_masks(lambda x: F.dropout(x.clone(), 0.4, inplace=True), LAYOUTS[layout]())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout((x * 2).t(), 0.2),
        lambda x: F.dropout((x * 2).chunk(2, -1)[1], 0.2),
        lambda x: F.dropout((x * 2)[:3], 0.2),
        lambda x: F.dropout(x.t(), 0.2).reshape(-1)[3:],
        lambda x: x * F.dropout(x.new_ones(6, 1), 0.5),
        lambda x: (F.dropout(x, 0.5), F.dropout(x, 0.5), x + 1)[1:],  # One is drawn for nothing.
        lambda x: torch.dropout(x, 0.25, True),
        lambda x: torch.dropout_(x, 0.5, True),
        lambda x: F.dropout(x[:, ::2], 0.5, inplace=True),
        lambda x: F.dropout(x, 1e-12),
        lambda x: F.dropout(x, 1 - 1e-12),
        lambda x: F.dropout(x, 1),
        lambda x: F.dropout(x, 1.0, inplace=True),
        lambda x: F.dropout(x[:0], 0.5) + x.amax(),
        torch.nn.Dropout(0.2),
        lambda x: x.bernoulli_(0.3),
        lambda x: x.t().bernoulli_(),
        lambda x: torch.empty_like(x, dtype=torch.bool).bernoulli_(0.7),
        lambda x: F.dropout(x, 0.5) * x.new_empty(6, 1).bernoulli_(1) + F.dropout(x, 0.5),
    ],
)
def test_spellings_and_gradients(function):
    check_masks(function, rand(6, 16))
    check_gradients(lambda x: function(x * x), rand(6, 16, grad=True))


def test_the_mask_is_that_of_the_dtype_after_a_cast():
    check_masks(lambda x: F.dropout(x.float(), 0.1).bfloat16(), rand(LARGE, dtype=torch.bfloat16))


def test_a_dropped_infinity_is_nan():
    x = tensor([torch.inf, -torch.inf, torch.nan, -0.0, -1.0, 3e38] * 64)
    check_masks(lambda x: F.dropout(x, 0.5), x)


def test_one_trace_serves_every_size_and_probability():
    def function(x, p):
        return F.dropout(x, p) + 1

    fused = fastops.fuse(function, exact=True)
    for size, p in [(40, 0.1), (36, 0.2), (34, 0.5), (33, 0.7)]:
        check_masks(function, rand(size, dtype=torch.float16), p, fused=fused)
    assert len(fused._entries) == 1


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
@pytest.mark.parametrize(
    ("function", "offset", "reason"),
    [
        (lambda x: F.dropout(x, 0.5) + 1, 1, "not aligned to a vector"),
        (lambda x: F.dropout(x.view(2, -1), 0.5) + 1, 2, "not aligned to a vector"),
        (lambda x: F.dropout((x + 1)[1:-3], 0.5), 0, "a slice that may not be aligned"),
        (lambda x: x[::2].bernoulli_(0.5), 0, "gaps"),
        (lambda x: x.bernoulli_(x.sigmoid()), 0, "not a number"),
    ],
)
def test_a_mask_that_cannot_be_matched_is_pytorchs(function, offset, reason):
    with falls_back(reason):
        check_forward(function, misaligned(rand(64), offset))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
def test_a_generator_of_its_own():
    def function(x):
        generator.manual_seed(3)
        return noisy(x)

    def noisy(x):
        return x.new_empty(64).bernoulli_(0.5, generator=generator) * x

    generator = torch.Generator(DEVICE)
    check_forward(function, rand(64))
    with falls_back("a generator of its own"):
        fastops.fuse(noisy)(rand(64))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout(x, 1.5),
        lambda x: F.dropout(x, 0.5, 1),
        lambda x: F.dropout(x.long(), 0.5),
        lambda x: F.dropout(x.expand(2, -1), 0.5, inplace=True),
        lambda x: x.bernoulli_(-0.1),
    ],
)
def test_errors_are_pytorchs(function):
    errors = []
    for own in (fastops.fuse(function), function):
        with pytest.raises((RuntimeError, TypeError, ValueError)) as raised:
            own(rand(8))
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


def test_explain_draws_nothing():
    x = rand(4, 64, grad=True)
    torch.manual_seed(0)
    text = fastops.explain(lambda x: F.dropout(x, 0.1) + x, x)
    after = rand(4)
    torch.manual_seed(0)
    assert_same(after, rand(4))
    assert "first dropout's mask, as bits, over [4, 64]" in text


@pytest.mark.parametrize("inplace", [False, True])
def test_backward_keeps_a_bit_for_each_element(inplace):
    fused, saved = fastops.fuse(lambda x: F.dropout(x * 2, 0.1, inplace=inplace) + x), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        fused(rand(4, 64, grad=True))
    assert [x.nbytes for x in saved] == [32]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    def layer(x):
        return F.layer_norm(F.dropout(x.sin(), 0.4) + x, x.shape[-1:]).tanh()

    fused, runs = fastops.fuse(layer), []

    def checkpointed(x):
        return checkpoint(lambda x: runs.append(1) or fused(x), x, use_reentrant=reentrant)

    for step in range(3):
        x, outcomes = rand(5, 32, dtype=torch.float64, grad=True), []
        for function in (checkpointed, layer):
            torch.manual_seed(step)
            function(function(own := copy_of(x))).sum().backward()
            outcomes.append((own.grad, rand(4)))
        torch.testing.assert_close(*outcomes)
    assert len(runs) == 3 * 4


@pytest.mark.parametrize("library", ["timm", "torchvision"])
@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_stochastic_depth(library, p):
    if library == "timm":
        layer = pytest.importorskip("timm.layers").DropPath(p)
    else:
        layer = pytest.importorskip("torchvision.ops").StochasticDepth(p, "row")

    def function(x, skip):
        return skip + layer(x * 2)

    x, skip = rand(40, 3, 8, grad=True), rand(40, 3, 8)
    with fastops.record() as calls:
        check_forward(function, x, skip)
    assert len(calls) == 1
    check_gradients(function, x, skip)


@pytest.mark.gpu
def test_each_replay_of_a_cuda_graph_gets_eagers_next_masks():
    def function(x):
        return F.dropout(x, 0.3) + F.dropout(x.bfloat16(), 0.6) * x.new_empty(1).bernoulli_(0.9)

    x, outcomes = rand(LARGE), []
    for own in (fastops.fuse(function, exact=True), function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = own(x)
        torch.manual_seed(5)
        outcomes.append([(graph.replay(), y.clone())[1] for _ in range(3)] + [rand(4)])
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert not torch.equal(*outcomes[0][:2])
