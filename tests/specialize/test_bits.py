"""A specialized kernel gives the evaluator's bits. A failure prints a random function's source."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse import test_foreach
from tests.fuse import test_random_programs as programs
from tests.fuse.checks import derivatives
from tests.fuse.test_random_programs import random_function, random_inputs
from tests.helpers import (
    DEVICE,
    FLOATS,
    INTEGERS,
    ON_GPU,
    assert_same,
    channels_last,
    misaligned,
    rand,
    sm_count,
)

BF16 = torch.bfloat16


def check_bits(function, *inputs, exact=False):
    """With gradients. Returns the calls of the evaluator's kernels."""
    fused = fastops.fuse(function, exact=exact)
    expected = derivatives(fused, inputs)
    with fastops.specialize(wait=True), fastops.record() as calls:
        actual = derivatives(fused, inputs)
    for ours, evaluators in zip(actual, expected, strict=True):
        assert_same(ours, evaluators)
    calls = [call for call in calls if call.specialized or call.why_not_specialized]
    # What one element a thread can do is left to the evaluator's scalar kernel.
    for call in calls:
        is_scalar = "singles" in call.plan
        assert call.specialized or is_scalar or "more registers" in call.why_not_specialized, call
    return calls


def leaf(*shape, dtype=BF16):
    return rand(*shape, dtype=dtype, grad=True)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def norm_of(rows, width, dtype=BF16):
    return layer_norm, leaf(rows, width, dtype=dtype), *(leaf(width, dtype=dtype) for _ in "wb")


def loss_of(classes):
    labels = torch.randint(classes, (3,), device=DEVICE)
    return lambda x, labels: F.cross_entropy(x.float(), labels), leaf(3, classes), labels


def batch_norm_of(x):
    weight, bias = (leaf(x.shape[1], dtype=torch.float32) for _ in "wb")
    return lambda x, w, b: F.silu(F.batch_norm(x, None, None, w, b, True)), x, weight, bias


def with_a_tail(sms):
    count = sms * 6400 + 5
    return lambda x, y: (x.exp() / y).relu(), leaf(count), leaf(count)


def rotate(x):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * 2 - odd, odd * 2 + even], -1)


def scale_some(x):
    return x[:, ::3].mul_(2).sin()


def times_some(x, y):
    return x * y[::3]


def times_a_corner(rank):
    """None of the second input's dimensions can be merged."""
    shape = (*[3] * (rank - 1), 1024)
    return torch.mul, rand(*shape), rand(*(2 * n for n in shape))[tuple(map(slice, shape))]


def biased_relu(x, bias):
    return (x + bias).relu()


# Each has what its plans must mention, and makes a function and its inputs for a number of SMs.
CASES = {
    "a tail": ("pointwise", with_a_tail),
    "pairs": ("interleaved", lambda n: (rotate, leaf(64, 512))),
    "scattered outputs": ("out=elements", lambda n: (scale_some, rand(90, 300))),
    "a gather, once": ("elements(once)", lambda n: (times_some, rand(n * 3000, 24), rand(72))),
    "repeated inputs": ("repeated", lambda n: (times_some, leaf(30, 64), leaf(90, 1))),
    "repeated in odd rows": ("repeated", lambda n: (times_some, leaf(30, 67), leaf(90, 1))),
    "three dimensions": ("in=flat,rows", lambda n: times_a_corner(3)),
    "five dimensions": ("in=flat,rows", lambda n: times_a_corner(5)),
    "packed bits in a loop": ("(total)", lambda n: (biased_relu, leaf(n * 400, 128), leaf(128))),
    "rows of whole warps": ("team=256", lambda n: norm_of(n * 40, 4096)),
    "rows of half-warps": ("team=48", lambda n: norm_of(n * 200, 768)),
    "ragged rows": ("team=8", lambda n: norm_of(n * 150, 77)),
    "shifted rows": ("shifted", lambda n: norm_of(n * 20, 1001)),
    "64-bit rows": ("wide", lambda n: norm_of(n * 20, 200, torch.float64)),
    "long rows": ("long_rows", lambda n: loss_of(2**16)),
    "long rows with edges": ("long_rows", lambda n: loss_of(50257)),
    "channels last": ("channels", lambda n: batch_norm_of(channels_last(leaf(n * 4, 24, 14, 14)))),
    "channels of odd maps": ("channels", lambda n: batch_norm_of(leaf(n * 4, 6, 15, 15))),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kernel_and_route(case):
    mention, make = CASES[case]
    calls = check_bits(*make(sm_count()))
    assert all(call.specialized for call in calls)
    assert any(mention in str(call) for call in calls), calls


def test_a_limit_on_blocks():
    with fastops.launch_limits(blocks=3):
        for case in ("a tail", "rows of half-warps", "long rows", "channels last"):
            assert check_bits(*CASES[case][1](sm_count()))


def check_bits_of_lists(function, *args):
    """Of the results and the arguments."""
    outcomes = []
    for is_on in (False, True):
        own = copy.deepcopy(args)
        with fastops.specialize(is_on, wait=True), fastops.record() as calls:
            outcomes.append(test_foreach.flat([function(*own), own]))
    assert {(call.kernel, call.specialized) for call in calls} == {("lists", True)}
    for evaluators, ours in zip(*outcomes, strict=True):
        assert_same(ours, evaluators)


def lists_of(dtype):
    """With ragged ends, misaligned tensors, and blocks of several iterations."""
    tensors = [rand(n, dtype=dtype) for n in (0, 1, 513, 2048, 70_001 * sm_count())]
    return [*tensors, *(misaligned(x, 1) for x in tensors)]


def adamw_steps(params, grads):
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    torch.manual_seed(0)
    optimizer = fastops.optim.AdamW(params, max_grad_norm=1, stochastic_rounding=True)
    for _ in range(2):
        optimizer.step()
    return optimizer.grad_norm, optimizer.state_dict()["state"]


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_adamw(dtype):
    check_bits_of_lists(adamw_steps, lists_of(dtype), lists_of(dtype))


def test_lists_of_several_widths():
    function = fastops.foreach(lambda x, y: (x > y, (x * y).half(), (x * y).sum()))
    check_bits_of_lists(function, lists_of(torch.float32), lists_of(BF16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_product_is_rounded_before_it_is_added(dtype):
    """Each of these ends in a multiplication, which a compiler would contract with the sum."""

    def function(x, y):
        return x.exp().sum(-1), ((x * 3 + 1) * y).sum(0), (x.exp() + y).log1p()

    assert check_bits(function, *(rand(512, 64, dtype=dtype) for _ in "xy"))


MATH = ["exp", "expm1", "log", "log1p", "tanh", "erf", "exp2", "log2", "log10", "sin", "cos", "tan"]
MATH += ["asin", "acos", "atan", "sqrt", "rsqrt", "reciprocal"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", MATH)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_math_library(name, dtype):
    patterns = torch.randint(-(2**31), 2**31, (2**24,), device=DEVICE).int().view(dtype)
    x = torch.cat([patterns, torch.randn_like(patterns), torch.rand_like(patterns)])
    [call] = check_bits(lambda x: getattr(x, name)(), x, exact=True)
    assert call.specialized


@pytest.mark.skipif(ON_GPU, reason="it would end the process")
def test_an_index_out_of_range_fails_an_assertion():
    function, x, labels = loss_of(100)
    with fastops.specialize(wait=True), pytest.raises(RuntimeError, match="device-side assert"):
        fastops.fuse(function)(x, labels + 100)


SIZES = [1030, 2048, *programs.SIZES[3:]]
ELEMENTWISE = programs.PLAIN + programs.KINKED + programs.SMOOTH + programs.VIEWS


@pytest.fixture
def rng(request, monkeypatch, _seeded_and_strict):
    monkeypatch.setattr(programs, "note", print)
    torch.manual_seed(request.param)
    return random.Random(request.param)


def seeds(count):
    """Each is a test of its own, since its kernels take seconds to compile."""
    values = [pytest.param(n, marks=pytest.mark.slow) for n in range(count * (3 if ON_GPU else 1))]
    return pytest.mark.parametrize("rng", values, indirect=True)


@seeds(10)
def test_random_elementwise_programs(rng):
    inputs = random_inputs(rng, [*FLOATS * 3, *INTEGERS, torch.bool], SIZES)
    templates = ELEMENTWISE + programs.CASTS * 2 + programs.WRITES
    check_bits(random_function(rng, inputs, templates), *inputs, exact=rng.random() < 0.5)


def check_random_reductions(rng, dtypes, templates):
    inputs = [x.requires_grad_() for x in random_inputs(rng, [rng.choice(dtypes)], SIZES)]
    views = [x for x in programs.VIEWS if "1:" not in x]  # A loss of nothing is left to PyTorch.
    templates = programs.PLAIN + programs.SMOOTH[:10] + views[:8] + templates
    check_bits(random_function(rng, inputs, templates, most_results=1), *inputs)


@seeds(8)
def test_random_reductions(rng):
    check_random_reductions(rng, FLOATS, programs.SUMS + programs.EXTREMES + programs.STATISTICS)


@seeds(4)
def test_random_programs_in_loops(rng):
    with programs.all_rows_in_loops():
        check_random_reductions(
            rng, FLOATS[:3], (programs.STATISTICS[:3] + programs.LOSSES[1:4]) * 4
        )


@seeds(4)
def test_random_programs_by_channel(rng):
    with programs.all_by_channel():
        check_random_reductions(rng, FLOATS[:3], programs.SUMS[:5] + programs.CHANNEL_NORMS * 4)


@seeds(4)
def test_random_programs_on_lists(rng):
    program, *inputs = test_foreach.random_program(rng)
    check_bits_of_lists(fastops.foreach(program), *inputs)
