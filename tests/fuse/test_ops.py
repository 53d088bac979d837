"""Each op by itself: its spellings, dtypes, edge values, gradients and precision."""

import pytest
import torch
import torch.nn.functional as F

import fastops
from benchmarks import chains
from benchmarks.operands import make_operands
from benchmarks.overrides import kernels
from tests.fuse import conformance
from tests.fuse.checks import (
    JUDGED_FLOATS,
    assert_near,
    check_forward,
    check_gradients,
    derivatives,
    mean_errors,
)
from tests.helpers import (
    DEVICE,
    FLOAT8S,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    ON_GPU,
    also_as_planned,
    assert_same,
    assert_same_outcome,
    every_bit_pattern,
    rand,
    run_python,
    tensor,
)

HALVES = [torch.float16, torch.bfloat16]
EVERY_DTYPE = [*FLOATS, *FLOAT8S, *INTEGERS, torch.bool]
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, 2.5, 3, -3, 6, 0.1, 25, -25]

UNARY = [
    *(f"x.{name}()" for name in ("neg", "abs", "sign", "square", "sqrt", "rsqrt", "reciprocal")),
    *(f"x.{name}()" for name in ("round", "floor", "ceil", "trunc", "exp", "expm1", "log")),
    *(f"torch.{name}(x)" for name in ("log1p", "sin", "cos", "tanh", "erf", "sigmoid")),
    *(f"F.{name}(x)" for name in ("relu", "relu6", "hardtanh", "hardsigmoid", "hardswish", "elu")),
    *(f"F.{name}(x)" for name in ("leaky_relu", "softplus", "silu", "mish", "gelu", "logsigmoid")),
    *(f"x ** {exponent}" for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 4)),
    *("F.gelu(x, approximate='tanh')", "F.softplus(x, 2.5, 5)", "F.elu(x, 0.3)", "2 ** x"),
    *("x.clamp(-1, 0.1)", "x.clamp(min=0)", "x.clamp(3, 1)", "F.hardtanh(x, -1, 0.1)"),
    *("x.nan_to_num()", "x.nan_to_num(1, 2, 3)", "x / 0.7", "x / 3", "3 / x", "1 - x", "x * 0.1"),
    *("x + 0.375", "x > 0.1", "x == 0.1", "x.isnan()", "x.isinf()", "x.isfinite()"),
    *(f"x.{name}()" for name in ("log2", "log10", "exp2", "tan", "asin", "arccos", "atan")),
    *("x.logit()", "x.logit(0.125)", "x % 0.75", "x % -2", "x.fmod(0.75)", "x.xlogy(3)"),
    *("x.div(0.25, rounding_mode='floor')", "x.div(-2, rounding_mode='trunc')"),
    *("x.detach() // 0.5", "3 % x.detach()", "x.logical_not()"),
]
BINARY = [
    *("x + y", "x - y", "x * y", "x / y", "x ** y", "x.add(y, alpha=0.375)", "x.sub(y, alpha=3)"),
    *("x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y", "x.logical_xor(y)"),
    *("x.maximum(y)", "torch.min(x, y)", "x.clamp(min=y)", "x.clamp_max(y)", "x.clamp(y, y + 2)"),
    *("x.clamp(y, y)", "x.clamp(y, -y)", "x.where(y > 0, y)", "x.masked_fill(y > 0, -INF)"),
    *("x.lerp(y, 0.25)", "x.lerp(y, 0.75)", "x.lerp(y, y.sigmoid())", "x.addcmul(x, y)"),
    *("x.addcmul(x, y, value=0.375)", "x.addcdiv(y, x, value=0.375)", "x.addcdiv(y, x)"),
    *("x.atan2(y)", "x.logaddexp(y)", "x.xlogy(y)", "x % y", "x.fmod(y)"),
    *("x.div(y, rounding_mode='floor')", "x.div(y, rounding_mode='trunc')"),
    "F.glu(torch.stack([x, y], -1))",
]
ROUNDED_INSIDE_ON_THE_CPU = ("addc", "lerp", "alpha", "** -2", "logit")


def function_of(text):
    return eval(
        f"lambda x, y=None: {text}", {"torch": torch, "F": F, "INF": INF, "fastops": fastops}
    )


def pairs(dtype):
    return torch.cartesian_prod(*[tensor(EDGES, dtype)] * 2).unbind(1)


def as_cuda_computes(text, x):
    """The CPU's 16-bit code has faults of its own at the ends of the range."""
    if not ON_GPU and text == "x ** -2":
        return (x * x).reciprocal()
    if not ON_GPU and text == "3 % x.detach()":
        return (3 % x.double()).to(x.dtype)
    rounds_inside = ("** 3", ">", "==", "nan_to_num", "3 / x")
    keeps_dtype = ON_GPU or any(part in text for part in rounds_inside)
    result = function_of(text)(x if keeps_dtype else x.float())
    return result.to(x.dtype) if result.is_floating_point() else result


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("text", UNARY)
def test_every_16_bit_pattern(text, dtype):
    x = every_bit_pattern(dtype)
    if not ON_GPU:
        x = x[x.abs() < 1e38]  # The CPU's gelu overflows in other places.
    expected = as_cuda_computes(text, x)
    exact, default = (fastops.fuse(function_of(text), exact=flag)(x) for flag in (True, False))
    if ON_GPU:
        assert_same(exact, expected)
    assert_near(exact, expected)
    # Eager rounds between the factors of these.
    if not any(part in text for part in ("** 3", "** -2", "3 / x")):
        assert_near(default, expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("text", UNARY + BINARY)
def test_values(text, dtype):
    x, y = rand(3000, dtype=dtype), rand(3000, dtype=dtype)
    if ON_GPU:
        x, y = (torch.cat(parts) for parts in zip((x, y), pairs(dtype), strict=True))
    elif dtype in HALVES and any(name in text for name in ROUNDED_INSIDE_ON_THE_CPU):
        pytest.skip("the CPU rounds inside this op")
    if dtype is torch.float64 and not ON_GPU and "F.hards" in text:
        pytest.skip("the CPU has another constant")
    check_forward(function_of(text), x, y)


def assert_singles_match_tiles(function, *inputs):
    """On views with a step, which a small call takes by single elements."""
    for parts in zip(*(x.split(1000) for x in inputs), strict=True):
        stepped = [torch.stack([x, x], -1)[:, 0] for x in parts]
        results = []
        for way in ("force", "forbid"):
            with kernels(**{way: ["scalar_pointwise"]}), fastops.record() as calls:
                results.append(function(*stepped))
            assert {"singles" in call.plan for call in calls} == {way == "force"}
        assert_same(*results)


# A power of 0 reads nothing.
@pytest.mark.parametrize("text", [text for text in UNARY + BINARY if text != "x ** 0"])
def test_single_elements_have_the_bits_of_tiles(text):
    for dtype in FLOATS:
        x, y = (torch.cat([rand(300, dtype=dtype), edges]) for edges in pairs(dtype))
        assert_singles_match_tiles(fastops.fuse(function_of(text)), x, y)


@pytest.mark.parametrize("source", EVERY_DTYPE, ids=str)
def test_single_elements_are_cast_as_tiles_are(source):
    x = rand(300, dtype=source)
    if source.is_floating_point:
        x = torch.cat([x.double(), x.double() * 200, pairs(torch.float64)[0]]).to(source)
    for target in EVERY_DTYPE:
        assert_singles_match_tiles(fastops.fuse(lambda t, to=target: t.to(to, copy=True)), x)


@pytest.mark.parametrize("text", UNARY + BINARY)
def test_gradients(text):
    order = 1 if "hardsigmoid" in text else 2  # PyTorch has no second derivative for it.
    x, y = (rand(200, grad=True) for _ in range(2))
    if "F.hards" in text and not ON_GPU:
        for ours, theirs in zip(
            *(derivatives(f, [x]) for f in (fastops.fuse(function_of(text)), function_of(text))),
            strict=True,
        ):
            assert_near(ours, theirs)
    else:
        check_gradients(function_of(text), x, y, order=order)


@pytest.mark.parametrize("text", UNARY + BINARY)
def test_edge_values_and_their_gradients(text):
    x, y = (x.clone() for x in pairs(torch.float32))
    differs = ("F.hard", "relu6", "gelu", "F.elu", "lerp", "logit(0")
    if not ON_GPU and any(name in text for name in differs):
        # Here the CPU treats what is not finite in other ways than CUDA does.
        x, y = (z[x.isfinite() & y.isfinite()] for z in (x, y))
    args = x.requires_grad_(), y.requires_grad_()
    function = function_of(text)
    for ours, theirs in zip(
        derivatives(fastops.fuse(function), args), derivatives(function, args), strict=True
    ):
        assert_near(ours, theirs)


@pytest.mark.parametrize("dtype", JUDGED_FLOATS, ids=str)
@pytest.mark.parametrize(
    ("function", "setup"),
    [
        (chains.tanh_gelu, "x=R(T,300,200)/2"),
        (chains.quick_gelu, "x=R(T,300,200)"),
        (chains.swiglu, "gate=R(T,300,200); up=R(T,300,200)"),
        (chains.geglu, "x=R(T,300,400)/2"),
        (chains.soft_cap, "x=R(T,300,200)*5"),
        (chains.modulate, "x=R(T,30,20,200); scale=R(T,30,200); shift=R(T,30,200)"),
        (chains.rope, "x=R(T,4,200,64); cos=R(T,200,64); sin=R(T,200,64)"),
        (chains.gru_gates, "gates=R(T,300,600)/2; state=R(T,300,200)"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_mean_error_is_no_larger_than_eagers(function, setup, dtype):
    name = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}[dtype]
    operands = make_operands(setup.replace("T", name), DEVICE.type).values()
    for ours, eager in mean_errors(function, *(x.requires_grad_() for x in operands)):
        # In float32 both round alike, but for the order of the terms of a gradient.
        assert ours <= eager * (1.25 if dtype is torch.float32 else 1.0)


@pytest.mark.parametrize("largest_exponent", [4, 59, 127])
def test_division_rounds_correctly(largest_exponent):
    """A thread with only moderate operands takes a shorter way."""
    count = 2**24 if ON_GPU else 2**16
    mantissas = torch.randint(0, 2**23, (2, count), device=DEVICE, dtype=torch.int32)
    mantissas[:, ::7] |= 2**23 - 8  # The hardest to round.
    exponents = torch.randint_like(mantissas, 127 - largest_exponent, 128 + largest_exponent)
    x, y = (exponents << 23 | mantissas).view(torch.float32) * rand(2, count).sign()
    x[::100] *= 0
    quotient, inverse = fastops.fuse(lambda x, y: (x / y, y.reciprocal()))(x, y)
    assert_same(quotient, x / y)
    assert_same(inverse, y.reciprocal())


@pytest.mark.parametrize("source", EVERY_DTYPE, ids=str)
def test_casts(source):
    x = (
        every_bit_pattern(source)
        if source.itemsize < 4 and source is not torch.bool
        else rand(999, dtype=source)
    )
    if source in (torch.int32, torch.int64):
        x = x * 21_474_836 + 1
    for target in EVERY_DTYPE:
        # What a float that is out of range becomes depends on the processor.
        is_defined = ON_GPU or target not in INTEGERS or not source.is_floating_point
        values = x if is_defined else x.float().nan_to_num().clamp(0, 96).to(source)
        assert_same(
            fastops.fuse(lambda t, to: t.to(to, copy=True))(values, target), values.to(target)
        )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize(
    "text",
    [
        *("x * y * y + 3", "x - y * 77", "-x.abs()", "x ** 5", "x.sign() * y", "x & y | 5 ^ ~x"),
        *("x.clamp(3, 9)", "x.maximum(y)", "(x > y) * x", "x == 7", "F.relu(x)", "x.round()"),
        *("x.addcmul(y, y, value=2.5)", "(x > y) ** 3"),
        *("x // 7", "x % 5", "x // (y | 1)", "x % (y | 1)", "100 // (y | 1)", "x.fmod(y | 1)"),
        *("x.div(y | 1, rounding_mode='trunc')", "x << 3", "x >> 2", "1 << (y & 7)", "x << y"),
        *("x >> y", "(x >> (y & 4) & 15) * 0.5", "(x % 7 > 2) & (x // 3 < y)", "(x << 5) > y"),
        *("x / 4", "x * 0.5", "x.clamp(0.5, 2.5)", "x.masked_fill(y > 3, 1)", "x.addcmul(y, y)"),
    ],
)
@also_as_planned
def test_integers_are_exact(text, dtype):
    x, y = (rand(500, dtype=dtype) * (torch.iinfo(dtype).max // 101) + 7 for _ in range(2))
    check_forward(function_of(text), x, y, compare=assert_same)


@pytest.mark.parametrize("a", [*FLOATS, *INTEGERS, torch.bool], ids=str)
@also_as_planned
def test_promotion(a):
    def function(x, y):
        return (
            x * y,
            x + y[1],
            x[1] + y[1],
            x * 2,
            x * 2.0,
            x * True,
            torch.where(x > y, x, y),
            torch.cat([x, y]),
        )

    for b in [*FLOATS, *INTEGERS, torch.bool]:
        check_forward(function, rand(9, dtype=a), rand(9, dtype=b), compare=assert_near)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "torch.add(x, other=y, alpha=2)",
            "torch.Tensor.mul(x, y)",
            "torch.rsub(x, 2)",
            "+abs(x)",
        ),
        *("x.exp_().mul_(y)", "torch.relu_(x)", "F.silu(x, True)", "F.elu(x, inplace=True)"),
        *("torch.mul(x, 2, out=y)", "F.dropout(x * 2, 0.3, False)", "F.dropout(x, 0.0) + 1"),
        *(
            "x.type_as(y.half())",
            "x.to(y.device, torch.int16)",
            "x.T * 2",
            "x.data + 1",
            "torch.where(y[0] > 0, x.t().half()[:, :1].expand(4, 4), y[0])",
            "x * len(str(x.shape))",
        ),
        *("torch.full_like(x, 3) * x.new_ones(4)", "torch.ones(4, device=x.device) - x"),
        *("fastops.relu6(x) + fastops.clamp(y, 0, 1)", "fastops.hardtanh_(x)", "fastops.clone(x)"),
        *("fastops.copy_(y, x * 2)", "fastops.copy(x.t(), dtype=torch.float16)"),
        *("fastops.clamped_swiglu(x, 7)", "fastops.scale_clamp(x, 2, y, 0, 6)"),
        *("torch.nn.functional.relu(x)", "sum(x.unbind(0)) * len(x)", "x.split([1, 3], 1)[1] * 2"),
        *("x.narrow(1, -3, 2).movedim(0, 1) + 1", "x.view_as(y).expand(2, -1, -1) + 1"),
        *("x[0].outer(y[:, 1])", "torch.special.xlogy(2, y.abs())", "torch.remainder(2, y)"),
    ],
)
def test_spellings(text):
    check_forward(function_of(text), rand(3, 4), rand(3, 4), compare=assert_near)


@pytest.mark.parametrize("shape", [(3, 4), (3,), ()])
def test_a_number_is_written_through_a_mask(shape):
    def function(x, mask):
        x = x * 2
        x[mask] = -1.5
        return x + 1

    for dtype in (torch.float32, torch.int32):
        check_forward(function, rand(3, 4, dtype=dtype), rand(*shape) > 0)
    check_gradients(function, rand(3, 4, grad=True), rand(*shape) > 0)
    with pytest.raises(fastops.FallbackError, match="the mask has another shape"):
        fastops.fuse(function)(rand(3, 4), rand(4) > 0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_the_least_integer_over_minus_one_wraps(dtype):
    least = torch.iinfo(dtype).min
    x, y = tensor([least, 7, -7, 7], dtype), tensor([-1, -2, 2, -1], dtype)
    quotient, remainder = fastops.fuse(lambda x, y: (x // y, x % y))(x, y)
    assert (quotient.tolist(), remainder.tolist()) == ([least, -4, -4, -7], [0, -1, 1, 0])


def test_a_float_quotient_that_rounds_up_to_a_whole_number():
    fused = fastops.fuse(lambda x, y: (x // y, x // 0.1, (x / y).floor()))
    assert [x.item() for x in fused(tensor([1]), tensor([0.1]))] == [9, 9, 10]


@pytest.mark.falls_back
@pytest.mark.parametrize(
    "text",
    [
        *("x + y[:2]", "x.view(5, -1)", "x.t().view(-1)", "x[3]", "x.transpose(0, 2)", "x[::-1]"),
        *("x[0].add_(y)", "x.long().add_(y)", "(x > 0) - (y > 0)", "-(x > 0)", "x.clamp()"),
        *("x.clamp(0, y)", "torch.maximum(x, 0)", "torch.where(x, x, y)", "x.lerp(y.half(), 0.5)"),
        *("F.hardtanh(x, 2, 1)", "F.silu(x.long())", "x.long() ** -1", "x & y", "x.expand(5, 4)"),
        *(
            "x[:1].expand(3, 4).mul_(2)",
            "torch.cat([x, y.t()])",
            "x.half().masked_fill(y > 0, 1e9)",
        ),
        *("x.to(torch.float8_e4m3fn) * 2", "x.long().add(y.long(), alpha=0.5)", "x.chunk(0)"),
        *("F.gelu(x, approximate='other')", "x.contiguous(memory_format=torch.channels_last)"),
        *("x << 1", "(x > 0) % (y > 0)", "x.div(y, rounding_mode='up')", "F.glu(x, 0)"),
        "x[0].tril()",
        *("x.roll((1, 2), 0)", "x.flip(0, 0)", "x.repeat(2)", "x.repeat_interleave(-1)"),
        *("x.outer(y)", "torch.all(x, 2)", "x.repeat_interleave(2, 0, output_size=5)"),
    ],
)
def test_errors_are_pytorchs(text):
    x, y, function = rand(3, 4), rand(3, 4), function_of(text)
    assert_same_outcome(lambda: fastops.fuse(function)(x, y), lambda: function(x, y))


@pytest.mark.gpu
@pytest.mark.parametrize("text", [*UNARY, *BINARY, "x.exp_()"])
def test_autocast(text):
    with torch.autocast("cuda", torch.bfloat16):
        check_forward(
            function_of(text), rand(50, dtype=torch.bfloat16), rand(50, dtype=torch.bfloat16)
        )


@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow
def test_pytorchs_own_inputs(part):
    done = run_python("-m", "tests.fuse.conformance", *conformance.NAMES[part::4])
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32])
@pytest.mark.parametrize(
    "function",
    [lambda x: x.clamp(-4, 4.5), lambda x: x.clamp_max(0.5), lambda x: x**2.0],
    ids=["clamp", "clamp_max", "pow"],
)
def test_an_op_that_promotes_by_a_copy_has_that_copys_strides(function, dtype):
    x = torch.ones(40, dtype=dtype, device=DEVICE).as_strided((5, 1), (2, 15))
    assert fastops.fuse(function)(x).stride() == function(x).stride() == (1, 1)
