"""Random chains on random layouts. A failure prints the function's source."""

import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import fastops
from fastops._fuse.schedule import channels, kernels
from fastops._fuse.trace.ops import channel_norms
from tests.fuse.checks import (
    JUDGED_FLOATS,
    check_forward,
    check_gradients,
    copy_of,
    derivatives,
    mean_errors,
    tensors_in,
)
from tests.helpers import DEVICE, FLOATS, INTEGERS, ON_GPU, also_as_planned, assert_same, rand

# In these, a, b and c are tensors, k is a number, and d and e are dimensions of a.

# PyTorch's CPU code gives these the same bits as its CUDA code.
PLAIN = [
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {k}", "{k} - {a}", "{a} + {k}", "-{a}"),
    *("{a} * {a}", "{a} / ({b}.abs() + 1)", "{a} / 4", "{a}.clone()", "{a}.contiguous()"),
]
KINKED = [
    *("{a}.abs()", "torch.maximum({a}, {b})", "torch.where({a} > {b}, {a}, {c})"),
    *("{a}.clamp(-1.25, 2.5)", "F.relu({a})", "F.relu6({a})", "{a}.masked_fill({b} < 0, {k})"),
    *("{a}.round()", "{a}.sign()", "{a}.detach()", "torch.where({a} <= {k}, {k}, {b})"),
    *("torch.zeros_like({a})", "{a}.clamp({b} - 1, {b} * 0.5)", "{a}.nan_to_num()"),
    *("{a} % 4", "{a}.fmod({b}.abs() + 1)", "{a}.div(2, rounding_mode='floor')"),
]
CASTS = [
    *(
        "{a}.float()",
        "{a}.bfloat16()",
        "{a}.half()",
        "{a}.double()",
        "{a}.to({b}.dtype != torch.bool and torch.float32 or torch.int16)",
    ),
    *("{a}.nan_to_num().clamp(0, 99).long()", "{a} > {b}", "{a} == {k}", "{a}.bool() ^ {b}.bool()"),
    *("~({a} >= 0) | ({b} != 1)", "({a} > 0).int() << 3 >> 1", "({a} > 2).any({d}, keepdim=True)"),
    # A bound outside the dtype's range is left to PyTorch, so bytes are widened first.
    "({a}.short() if {a}.dtype in (torch.uint8, torch.int8) else {a})"
    ".clamp(-400, 400).to(torch.float8_e4m3fn).float()",
]
SMOOTH = [
    *(
        "{a}.tanh()",
        "{a}.sigmoid()",
        "F.silu({a})",
        "F.gelu({a})",
        "F.gelu({a}, approximate='tanh')",
    ),
    *("{a}.sin()", "{a}.erf()", "({a} * {a} + 1).rsqrt()", "(-{a} * {a}).exp()", "F.softplus({a})"),
    *("{a}.atan()", "({a} * {a} + 1).log2()", "(-{a} * {a}).exp2()", "{a}.logaddexp({b})"),
    *("({a} * {a} + 1).log()", "{a} ** 3 * 0.1", "torch.lerp({a}, {a} * {b}, 0.3)", "F.mish({a})"),
    *(
        "torch.addcmul({a}, {b}, {c}, value=0.3)",
        "{a} / 3.3",
        "{a} * 0.7 + 0.1",
        "F.logsigmoid({a})",
    ),
]
VIEWS = [
    *("{a}.transpose({d}, {e})", "{a}.unsqueeze({d})", "{a}.flatten({d})", "{a}.reshape(-1)"),
    *("{a}[..., 1:]", "{a}[::2]", "{a}[..., 1::3]", "{a}[-1]", "{a}[:1].expand(3, *{a}.shape[1:])"),
    *("{a}.chunk(2, {d})[-1]", "{a}.unflatten({d}, (2, -1))", "{a}.reshape({a}.shape[::-1])"),
    *("torch.cat([{a}, {b}], {d})", "torch.stack([{a}, {b}], {d})", "{a}.squeeze({d})"),
    *("{a}.repeat_interleave(2, {d})", "{a}.repeat(2, *[1] * {a}.dim())", "{a}.tril({d})"),
    *("{a}[..., :3].flip(-1)", "{a}.contiguous().roll(2, {d})"),
    *("torch.cat({a}.chunk(2, {d})[::-1], {d})", "torch.stack([{a}, -{a}], -1).flatten(-2)"),
]
SUMS = [
    *("{a}.sum({d})", "{a}.mean({d}, keepdim=True)", "{a}.mean()", "{a}.sum(({d}, -1), True)"),
    *("{a} - {a}.mean(-1, keepdim=True)", "{a} * {b}.sum({d}, keepdim=True)", "{a}.sum(0) * {k}"),
    *("{a} / ({a}.square().mean(-1, True) + 1).sqrt()", "({a} * {b}).sum(-1, keepdim=True)"),
]
EXTREMES = [
    *("{a}.amax({d})", "{a}.amin({d}, keepdim=True)", "{a}.max()", "{a}.amin(({d}, {e}))"),
    *("{a} / ({a}.abs().amax(-1, True) + 1)", "{a} - {b}.amax({d}, keepdim=True)"),
]
# Which zero is the greater depends on the order.
EXACT_EXTREMES = [
    template.replace("{a}.", "({a} + 0).").replace("{b}.", "({b} + 0).") for template in EXTREMES
]
COUNTS = ["({a} > 0).sum({d}, keepdim=True)", "({a} < {b}).sum()", "({a} > 1).long().sum(-1)"]
STATISTICS = [
    *(
        "{a}.softmax({d})",
        "{a}.log_softmax(-1)",
        "{a}.logsumexp({d})",
        "F.normalize({a} * {a} + 1, dim={d})",
    ),
    *("F.layer_norm({a}, {a}.shape[-1:])", "F.rms_norm({a}, {a}.shape[{d}:], eps=0.1)"),
    *(
        "{a}.var({d}, correction=0) if {a}.numel() else {a}",
        "{a}.cos().norm(dim={d}, keepdim=True)",
    ),
]
VECTOR = "torch.arange(1.0, {a}.shape[1] + 1, device={a}.device, dtype={a}.dtype)"
# So large an eps keeps a norm of a few equal values from magnifying their roundings.
CHANNEL_NORMS = [
    "F.batch_norm({a}, None, None, training=True, eps=0.5)",
    f"F.batch_norm({{a}}.contiguous(), None, None, {VECTOR}.cos(), {VECTOR}.sin(), True, eps=0.5)",
    f"F.batch_norm({{a}}, {VECTOR}.cos(), {VECTOR})",
    f"F.group_norm({{a}}, 2, {VECTOR}.cos(), eps=0.5)",
    "F.instance_norm({a}, eps=0.5)",
]
COLUMNS = "torch.arange({a}.shape[-1], device={a}.device)"
LABELS = "torch.arange(-1, len({a}) - 1, device={a}.device).clamp(max={a}.shape[1] - 1)"
INDICES = [
    *(
        f"{{a}} + {COLUMNS}",
        f"{{a}}.masked_fill({COLUMNS} > {{k}}, 2)",
        "F.pad({a}, (1, 2), value={k})",
    ),
    *("{a}.gather({d}, {a}.argmin({d}, keepdim=True))", "{a} + {b}.argmax(-1, keepdim=True)"),
    "{a}.take_along_dim({b}.expand_as({a}).argmax(-1, keepdim=True), -1)",
    "{a} * F.one_hot({a}.argmax(-1), {a}.shape[-1])",
]
LOSSES = [
    "F.cross_entropy({a}, {a}.detach().argmin(1), label_smoothing=0.1, reduction='none')",
    f"F.cross_entropy({{a}}, {LABELS}, ignore_index=-1, reduction='sum')",
    f"F.nll_loss({{a}}, {LABELS}, ignore_index=-1, reduction='none')",
    "F.kl_div({a}.log_softmax(-1), {b}.log_softmax(-1), reduction='sum', log_target=True)",
    *("F.mse_loss({a}, {a}.sin())", "F.huber_loss({a}, {a} * {k}, reduction='none')"),
    *("F.binary_cross_entropy_with_logits({a}, {a}.sigmoid())", "F.l1_loss({a}, {a} * {k})"),
]
WRITES = [
    *("{a}.mul_({k})", "{a}.add_({b} * 2)", "{a}.copy_({b} + 1)", "{a}[..., ::2].sub_({k})"),
    *("{a}.transpose({d}, {e})[:1].neg_()", "{a}[1:].copy_({a}[:-1] * 1)", "{a}[0].zero_()"),
]
DRAWS = [
    *("F.dropout({a}.clone(), 0.25)", "F.dropout(({a} + {b}).transpose({d}, {e}), 0.5)"),
    *("F.dropout(-{a}, 0.5, inplace=True)", "F.dropout(({a} * {k})[..., ::2], 0.1)"),
    "{a} * {a}.new_empty({a}.shape[{d}:]).bernoulli_(0.5)",
]


def random_input(rng, shape, dtype):
    """Permuted, padded, stepped and offset, and perhaps to be broadcast."""
    if rng.random() < 0.3:
        shape = [1 if rng.random() < 0.4 else size for size in shape[rng.randint(0, len(shape)) :]]
    order, strides = list(range(len(shape)))[::-1], [0] * len(shape)
    is_odd = rng.random() < 0.5
    if is_odd:
        rng.shuffle(order)
    extent = rng.choice([1, 1, 1, 2]) if is_odd else 1
    for dim in order:
        strides[dim] = extent
        extent = extent * max(shape[dim], 1) + is_odd * rng.choice([0, 0, 0, 3, 8])
    offset = rng.choice([0, 0, 0, 1, 4])
    return (
        rand(offset + extent, dtype=dtype)
        if not dtype.is_floating_point
        else (rand(offset + extent) / 3).to(dtype)
    ).as_strided(shape, strides, offset)


def random_inputs(rng, dtypes, sizes):
    shape = [rng.choice(sizes)]
    while len(shape) < 4 and rng.random() < 0.7:
        shape.insert(0, rng.choice([1, 2, 3, 4, 6]))
    return [random_input(rng, shape, rng.choice(dtypes)) for _ in range(rng.randint(1, 4))]


def random_function(rng, inputs, templates, most_results=3, may_break=False):
    """Keeps each line that PyTorch accepts."""
    values = {f"x{i}": copy_of(x) for i, x in enumerate(inputs)}
    header, lines, space = f"def f({', '.join(values)}):", [], {"torch": torch, "F": F}
    expanded = set()
    for _ in range(rng.choice([3, 6, 12, 24])):
        names = list(values)
        a, b, c = rng.choice(names[-3:]), rng.choice(names), rng.choice(names)
        d, e = (rng.randrange(max(values[a].dim(), 1)) for _ in range(2))
        line = rng.choice(templates).format(
            a=a, b=b, c=c, d=d, e=e, k=rng.choice([2, -0.5, 1.5, 3])
        )
        if "_(" in line and a in expanded:
            continue  # Such a write is not fused, and often not even defined.
        try:
            value = eval(line, space | values)
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        scales_by_b = line in (f"{a} * {b}", f"{a} / ({b}.abs() + 1)")
        if scales_by_b and not ON_GPU and values[b].dim() == 0 and value.itemsize == 2:
            continue  # CUDA first rounds such a factor to 16 bits, and the CPU does not.
        if line == f"{a}.sin()" and (values[a].abs() > 1e4).any():
            continue  # The last bit of so large an angle would decide the result.
        lines.append(f"    v{len(lines)} = {line}")
        if value.numel() < 30_000 and value.dim() < 7:
            values[name := f"v{len(lines) - 1}"] = value
            is_view = value.untyped_storage() is values[a].untyped_storage()
            if "expand" in line or (is_view and a in expanded):
                expanded.add(name)
    results = [
        list(values)[-1],
        *rng.sample(list(values), rng.randint(0, min(most_results - 1, len(values)))),
    ]
    # To return a view that another result is made from is a break. A new view of it is not.
    views = [x for x in results if values[x].grad_fn and values[x]._is_view() and not may_break]
    results = [f"{x}[...]" if x in views else x for x in results]
    source = "\n".join([header, *lines, f"    return {', '.join(results)}"])
    note(source)
    note([(x.dtype, x.shape, x.stride(), x.requires_grad) for x in inputs])
    exec(source, space)
    return space["f"]


def seeded(count):
    def decorate(test):
        def run(seed):
            torch.manual_seed(seed)
            test(random.Random(seed))

        run.__name__ = test.__name__
        options = settings(
            max_examples=count * (3 if ON_GPU else 1),
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        return options(given(st.integers(0, 2**32))(run))

    return decorate


def same_bits(actual, expected):
    # On the CPU, which zero wins a tie depends on the place in a vector.
    if not ON_GPU and actual.is_floating_point():
        actual, expected = actual + 0.0, expected + 0.0
    assert_same(actual, expected, strides=False)


def same_values(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


SIZES = [1, 2, 6, 8, 24, 49, 64, 130, 256]


@also_as_planned
@seeded(400)
def test_exact_gives_eagers_bits(rng):
    inputs = random_inputs(rng, [*FLOATS * 3, *INTEGERS, torch.bool], [0, *SIZES, *SIZES])
    templates = PLAIN + KINKED + CASTS + VIEWS + WRITES + SMOOTH * ON_GPU
    function = random_function(rng, inputs, templates)
    # The CPU promotes an operand by copying it, which changes strides. The next test has one dtype.
    check_forward(function, *inputs, compare=same_bits, strides=ON_GPU)


@seeded(400)
def test_reductions_that_no_order_changes_give_eagers_bits(rng):
    inputs = random_inputs(rng, [*FLOATS * 3, *INTEGERS, torch.bool], [0, 1030, *SIZES, *SIZES])
    templates = PLAIN + KINKED + CASTS + VIEWS + WRITES + (EXACT_EXTREMES + COUNTS) * 3
    function = random_function(rng, inputs, templates)
    check_forward(function, *inputs, compare=same_bits, strides=ON_GPU)


@also_as_planned
@seeded(200)
def test_masks_are_eagers(rng):
    inputs = random_inputs(rng, [rng.choice(FLOATS)], [0, 1030, *SIZES, *SIZES])
    templates = PLAIN + VIEWS + WRITES + EXACT_EXTREMES + DRAWS * 4
    check_forward(random_function(rng, inputs, templates), *inputs, compare=same_bits)


@seeded(150)
def test_gradients_through_masks(rng):
    inputs = [x.requires_grad_() for x in random_inputs(rng, [torch.float64], SIZES[:-1])]
    templates = PLAIN + SMOOTH[:4] + VIEWS + SUMS + STATISTICS[:2] + DRAWS * 4
    check_gradients(random_function(rng, inputs, templates), *inputs, order=rng.choice([1, 1, 2]))


@seeded(400)
def test_reductions_and_their_gradients(rng):
    inputs = [
        x.requires_grad_(i == 0 or rng.random() < 0.7)
        for i, x in enumerate(random_inputs(rng, [torch.float64], [*SIZES[:-1], 300]))
    ]
    templates = PLAIN + SMOOTH[:8] + VIEWS + SUMS * 2 + EXTREMES + STATISTICS
    check_gradients(random_function(rng, inputs, templates), *inputs, order=rng.choice([1, 1, 2]))


@seeded(200)
def test_indices_and_losses_and_their_gradients(rng):
    inputs = [x.requires_grad_() for x in random_inputs(rng, [torch.float64], SIZES[:-1])]
    views = [x for x in VIEWS if "1:" not in x]  # A loss of nothing is left to PyTorch.
    templates = PLAIN[3:7] + views + SUMS + (INDICES + LOSSES) * 3
    check_gradients(random_function(rng, inputs, templates), *inputs, order=rng.choice([1, 1, 2]))


def all_rows_in_loops():
    return mock.patch.multiple(
        kernels, _fits_on_chip=lambda *_: False, _ROWS_PER_SM=0, _ROWS_PER_SM_FOR_SEVERAL=0
    )


@seeded(200)
def test_softmaxes_and_losses_in_loops(rng):
    inputs = random_inputs(rng, [torch.float32], [1030, 2048, *SIZES])
    inputs = [x.requires_grad_() for x in inputs]
    # Not the losses whose gradient jumps, nor the indices, which may tie in float32 alone.
    templates = PLAIN[3:7] + VIEWS[:4] + VIEWS[7:9] + (STATISTICS[:3] + LOSSES[1:5]) * 3
    function = random_function(rng, inputs, templates)
    with all_rows_in_loops():
        errors = mean_errors(function, *inputs)
    largest = max(x.abs().max() for x in (*inputs, *derivatives(function, inputs)) if x.numel())
    for ours, eager in errors:
        assert ours <= 4 * eager + 1e-5 * largest or eager != eager


@seeded(250)
def test_norms_by_channel_and_their_gradients(rng):
    """In float32, since float64 has another formula and other kernels."""
    shape = [rng.choice([2, 3, 8, 33]), rng.choice([2, 4, 6, 24])]
    shape += [rng.choice([1, 2, 3, 5, 8]) for _ in range(rng.randint(0, 2))]
    inputs = [rand(*shape) / 3, *(random_input(rng, shape, torch.float32) for _ in range(2))]
    inputs = [x.requires_grad_() for x in inputs]
    templates = PLAIN[:7] + SMOOTH[:3] + VIEWS[:4] + VIEWS[5:6] + SUMS[:5] + CHANNEL_NORMS * 3
    function = random_function(rng, inputs, templates)
    with mock.patch.object(channel_norms, "_LONGEST_ON_CHIP", rng.choice([0, 8192])):
        errors = mean_errors(function, *inputs)
    largest = max(x.abs().max() for x in (*inputs, *derivatives(function, inputs)) if x.numel())
    for ours, eager in errors:
        assert ours <= 4 * eager + 1e-5 * largest or eager != eager


def check_sums_of_whole_numbers(rng):
    """In float32 and on any layout, which the float64 tests do not reach the kernels for."""
    inputs = random_inputs(rng, FLOATS[:3], [1030, 2048, *SIZES])
    for x in inputs:
        x.copy_(x.round().clamp(-2, 2))
    sums = [x for x in SUMS if "mean" not in x and "* {b}" not in x]
    templates = ["{a} + {b}", "-{a}", "{a}.abs()", "{a} - {a}.sum(-1, True)", *VIEWS, *sums * 3]

    def widened(function):
        return lambda *args: function(*(x.float() for x in args))

    function = random_function(rng, inputs, templates)
    if all(
        (y.abs() < 2**20).all() for y in tensors_in(function(*(x.abs().double() for x in inputs)))
    ):
        check_forward(widened(function), *inputs, compare=same_values, strides=False)


@seeded(300)
def test_sums_of_whole_numbers_are_exact(rng):
    check_sums_of_whole_numbers(rng)


@seeded(150)
def test_sums_of_whole_numbers_in_loops(rng):
    with all_rows_in_loops():
        check_sums_of_whole_numbers(rng)


def all_by_channel():
    limits = "_MIN_ELEMENTS_PER_SM", "_MIN_TERMS", "_MIN_ROWS", "_MIN_INPUTS"
    return mock.patch.multiple(channels, **dict.fromkeys(limits, 0))


@seeded(150)
def test_sums_of_whole_numbers_by_channel(rng):
    with all_by_channel():
        check_sums_of_whole_numbers(rng)


@seeded(200)
def test_exact_gives_eagers_bits_by_channel(rng):
    inputs = random_inputs(rng, [rng.choice(FLOATS[:3])], SIZES)
    shape = [rng.choice([1, size]) for size in inputs[0].shape]
    inputs += [random_input(rng, shape, inputs[0].dtype) for _ in range(2)]
    function = random_function(rng, inputs, PLAIN * 2 + KINKED + CASTS + VIEWS[:8] + WRITES)
    with all_by_channel():
        check_forward(function, *inputs, compare=same_bits, strides=ON_GPU)


@seeded(150)
def test_a_trace_serves_other_sizes(rng):
    inputs = [rand(4, 6, 8) for _ in range(2)]
    # At other sizes, a line might write to an expanded tensor.
    views = [template for template in VIEWS if "expand" not in template]
    function = random_function(
        rng, inputs, PLAIN + views * 2 + WRITES + EXACT_EXTREMES[:4] + COUNTS
    )
    fused = fastops.fuse(function, exact=True)
    for _ in range(6):
        shape = [rng.choice([1, 2, 3, 4, 6, 8]) for _ in range(3)]
        inputs = [random_input(rng, shape, torch.float32) for _ in range(2)]
        try:
            function(*map(copy_of, inputs))
        except (RuntimeError, IndexError):
            with pytest.raises(fastops.FallbackError):
                fused(*inputs)
        else:
            check_forward(function, *inputs, compare=same_bits, fused=fused)


@also_as_planned
@seeded(300)
def test_gradients_and_theirs(rng):
    inputs = [
        x.requires_grad_(i == 0 or rng.random() < 0.7)
        for i, x in enumerate(random_inputs(rng, [torch.float64], SIZES[:6]))
    ]
    # PyTorch refuses a write to what backward needs, which only these ops never make it do.
    views = [template for template in VIEWS if "chunk" not in template]
    linear = ["{a} + {b}", "{a} * {k}", "{a}.clone()", *views, *WRITES * 2]
    templates = linear if rng.random() < 0.3 else PLAIN + KINKED + SMOOTH + VIEWS
    check_gradients(random_function(rng, inputs, templates), *inputs)


def derivatives_by_results(function, inputs):
    results = function(*map(copy_of, inputs))
    wanted = level = [y for y in results if y.requires_grad] if type(results) is tuple else []
    found = []
    for _ in range(2):
        if terms := [y.sin().sum() for y in level if y.requires_grad]:
            level = torch.autograd.grad(terms, wanted, create_graph=True, materialize_grads=True)
            found += level
    return found


@seeded(300)
def test_derivatives_of_results_by_each_other(rng):
    inputs = [x.requires_grad_() for x in random_inputs(rng, [torch.float64], SIZES[:6])]
    # No op whose backward reads its own result: what then flows back there depends on the formula.
    templates = PLAIN + SMOOTH[2:7] + VIEWS + SUMS[:7] + STATISTICS[4:6]
    function = random_function(rng, inputs, templates, most_results=4, may_break=True)
    if "a returned view" in fastops.explain(function, *inputs):
        return  # With no source it would all run as written.
    ours, theirs = (derivatives_by_results(f, inputs) for f in (fastops.fuse(function), function))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


@seeded(100)
def test_the_default_is_as_near_to_float64_as_eager(rng):
    dtype = rng.choice(JUDGED_FLOATS)
    inputs = [(torch.randn(48, 200, device=DEVICE)).to(dtype).requires_grad_() for _ in range(2)]
    # A second result would be rounded for its later uses too. Where the chain is nearly constant,
    # that one error and eager's many are then compared by luck.
    function = random_function(rng, inputs, PLAIN + SMOOTH * 2 + VIEWS[:2], most_results=1)
    for ours, eager in mean_errors(function, *inputs):
        # In float32 both round alike, but for the order of the terms of a gradient.
        assert ours <= eager * (1.5 if dtype is torch.float32 else 1.02) or eager != eager
