"""Batch norm, group norm and instance norm in `fuse`."""

import math
import re

import pytest
import torch
import torch.nn.functional as F

import fastops
from tests.fuse.checks import check_forward, check_gradients, derivatives
from tests.helpers import DEVICE, ON_GPU, rand, sm_count

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def images(*shape, dtype=torch.float32, channels_last=False):
    x = rand(*shape, dtype=dtype)
    return (x.contiguous(memory_format=FORMATS[x.ndim]) if channels_last else x).requires_grad_()


def affine(channels, dtype=torch.float32):
    return [rand(channels, dtype=dtype).requires_grad_() for _ in range(2)]


def running(channels, dtype=torch.float32):
    return rand(channels, dtype=dtype), rand(channels, dtype=dtype).abs() + 0.5


def kernels_of(function, *args):
    """Forward's, and then backward's."""
    with fastops.record() as calls:
        derivatives(fastops.fuse(function), args)
    return [[x.kernel for x in calls if x.op == op] for op in ("fuse", "fuse_backward")]


def check_as_in_float64(function, x, *others, reference=None):
    """Results, gradients and running statistics."""

    def with_statistics(function):
        return lambda *args: (
            function(*args),
            [x.clone() for x in args if x is not None and not x.requires_grad],
        )

    ours = derivatives(with_statistics(fastops.fuse(function)), (x, *others))
    truths = derivatives(with_statistics(reference or function), (x, *others), torch.float64)
    for actual, truth in zip(ours, truths, strict=True):
        # The terms of a parameter's gradient may cancel, and their roundings do not.
        rounding = 1e-5 * math.sqrt(x.numel() / truth.numel())
        allowed = max(torch.finfo(actual.dtype).eps, 2e-6) * truth.abs().max() + rounding
        assert (actual.double() - truth).abs().max() <= allowed


def batch_norm_silu(x, weight, bias, mean, variance):
    return F.silu(F.batch_norm(x, mean, variance, weight, bias, True))


def frozen_norm_silu(x, weight, bias, mean, variance):
    return F.silu(F.batch_norm(x, mean, variance, weight, bias))


def instance_norm_silu(x, weight, bias, mean, variance):
    return F.silu(F.instance_norm(x, mean, variance, weight, bias))


SHAPES = [
    (70, 3),
    (33, 24),
    (5, 1001),
    (3, 300, 5),
    (4, 6, 1030),
    (40, 7, 7, 7),
    (24, 12, 14, 14),
    (2, 96, 9, 11),
    (3, 264, 4, 4),
    (1, 8, 48, 48),
    (70, 2, 24, 24),
    (2, 4, 3, 17, 19),
]
LAYOUTS = [(x, last) for x in SHAPES for last in (False, True) if not last or len(x) in FORMATS]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("shape", "channels_last"), LAYOUTS)
@pytest.mark.parametrize("function", [batch_norm_silu, frozen_norm_silu, instance_norm_silu])
def test_layouts(function, shape, channels_last, dtype):
    if function is instance_norm_silu and len(shape) == 2:
        shape = (1, *shape)
    x = images(*shape, dtype=dtype, channels_last=channels_last)
    check_as_in_float64(function, x, *affine(shape[1]), *running(shape[1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("shape", "channels_last"), LAYOUTS)
@pytest.mark.parametrize("most_groups", [1, 4])
def test_layouts_of_groups(most_groups, shape, channels_last, dtype):
    groups = max(n for n in range(1, most_groups + 1) if shape[1] % n == 0 and n < shape[1])
    x = images(*shape, dtype=dtype, channels_last=channels_last)
    check_as_in_float64(
        lambda x, weight, bias: F.silu(F.group_norm(x, groups, weight, bias)),
        x,
        *affine(shape[1], dtype),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [4, 6])
def test_many_small_maps_are_looped_over_with_their_batch(side, dtype):
    channels = 80 * sm_count()
    args = images(9, channels, side, side, dtype=dtype), *affine(channels), *running(channels)
    with fastops.record() as calls:
        check_as_in_float64(batch_norm_silu, *args)
    # With the emulator's little shared memory, one kernel of a float32 backward is another.
    plans = [call.plan for call in calls if call.kernel == "channels"]
    assert len(plans) >= 3
    assert all("strips=1 " in plan and "flat" not in plan for plan in plans)


def group_norm_silu(x, weight, bias, *_):
    return F.silu(F.group_norm(x, 2, weight, bias))


NORMS = [batch_norm_silu, frozen_norm_silu, instance_norm_silu, group_norm_silu]
CHANNELS_FIRST_AND_LAST = pytest.mark.parametrize("channels_last", [False, True])


def loosely_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@CHANNELS_FIRST_AND_LAST
@pytest.mark.parametrize("shape", [(4, 6, 5, 5), (2, 4, 72, 72), (3, 6, 1, 1), (1, 4, 2, 3, 5)])
@pytest.mark.parametrize("function", NORMS)
def test_strides_and_versions(function, shape, channels_last):
    if function is instance_norm_silu and shape[-1] == 1:
        shape = (*shape[:-1], 2)
    x = images(*shape, channels_last=channels_last)
    arguments = x, *affine(shape[1]), *running(shape[1])
    # The CPU's group norm keeps channels_last, and CUDA's does not.
    strides = ON_GPU or not (channels_last and function is group_norm_silu)
    check_forward(function, *arguments, compare=loosely_near, strides=strides)


@pytest.mark.parametrize("function", NORMS)
def test_second_derivatives(function):
    x = images(3, 4, 72, 72)
    arguments = x, *affine(4), *running(4)
    ours = derivatives(fastops.fuse(function), arguments, order=2)
    for actual, truth in zip(ours, derivatives(function, arguments, torch.float64, 2), strict=True):
        assert (actual - truth).abs().max() <= 1e-4 * truth.abs().max()
    check_gradients(function, images(3, 4, 3, 2), *arguments[1:])


@pytest.mark.parametrize("given", ["weight", "bias", "neither"])
@pytest.mark.parametrize("function", NORMS)
def test_missing_parameters_and_statistics(function, given):
    def with_unit_weight(x, weight, *others):
        """On CUDA, PyTorch's backward fails for a bias that has no weight."""
        return function(x, x.new_ones(4) if weight is None else weight, *others)

    weight, bias = (rand(4, grad=True) if given == name else None for name in ("weight", "bias"))
    statistics = running(4) if function is frozen_norm_silu else (None, None)
    x = images(2, 4, 72, 72)
    check_as_in_float64(function, x, weight, bias, *statistics, reference=with_unit_weight)


@CHANNELS_FIRST_AND_LAST
@pytest.mark.parametrize(
    "distort",
    [
        lambda x: x + 10_000,
        lambda x: x * 1e-3 - 50,
        lambda x: x * 0 + 1234.5,
        lambda x: x + 3000 * torch.arange(len(x), device=DEVICE).view(-1, 1, 1, 1),
        lambda x: x.index_put((torch.tensor(0),) * 4, x.new_tensor(1e6)),
    ],
    ids=["far from zero", "narrow", "constant", "drifting", "an outlier comes first"],
)
def test_statistics_keep_their_digits(distort, channels_last):
    x = distort(images(9, 5, 40, 40, channels_last=channels_last).detach())
    mean, variance = running(5)
    fastops.fuse(lambda x, *statistics: F.batch_norm(x, *statistics, None, None, True, 1.0))(
        x, mean, variance
    )
    true_variance, true_mean = torch.var_mean(x.double(), (0, 2, 3))
    torch.testing.assert_close(mean.double(), true_mean, rtol=3e-7, atol=0)
    torch.testing.assert_close(variance.double(), true_variance, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_spoils_only_its_channel(value):
    x = images(9, 5, 8, 8, channels_last=True).detach()
    x[4, 2, 3, 3] = value
    y = fastops.fuse(batch_norm_silu)(x, *affine(5), *running(5))
    assert y[:, 2].isnan().all()
    assert y[:, [0, 1, 3, 4]].isfinite().all()


def residual_block(x, skip, weight, bias, mean, variance):
    y = F.batch_norm(x, mean, variance, weight, bias, True)
    y += skip
    return y.relu_()


def with_time_embedding(x, time, weight, bias):
    return F.silu(F.group_norm(x + time[:, :, None, None], 2, weight, bias))


@CHANNELS_FIRST_AND_LAST
@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.silu, F.hardswish, torch.Tensor.half])
def test_two_launches_each_way_and_only_the_input_is_kept(activation, channels_last):
    def function(x, weight, bias, mean, variance):
        return activation(F.batch_norm(x, mean, variance, weight, bias, True))

    x = images(16, 8, 8, 8, dtype=torch.bfloat16, channels_last=channels_last)
    arguments = x, *affine(8), *running(8)
    assert kernels_of(function, *arguments) == [["channels"] * 2] * 2
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        fastops.fuse(function)(*arguments)
    assert [own.data_ptr() for own in saved if own.numel() > 8] == [x.data_ptr()]


@CHANNELS_FIRST_AND_LAST
def test_a_residual(channels_last):
    x, skip = (images(16, 8, 8, 8, channels_last=channels_last) for _ in range(2))
    vectors = *affine(8), *running(8)
    check_as_in_float64(residual_block, x, skip, *vectors)
    assert kernels_of(residual_block, x.half(), skip.half(), *vectors) == [["channels"] * 2] * 2


@pytest.mark.parametrize("side", [4, 72])
def test_a_time_embedding(side):
    check_as_in_float64(with_time_embedding, images(2, 4, side, side), images(2, 4), *affine(4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_relu_passes_no_gradient_where_its_input_rounds_to_zero(dtype):
    least = torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
    x = torch.tensor(
        [0, 0.25, 0.5, 0.5078125, 1, -0.5], dtype=dtype, device=DEVICE
    ).requires_grad_()
    scale = torch.tensor([least], dtype=dtype, device=DEVICE)
    shift = torch.zeros_like(x, requires_grad=True)
    y = fastops.fuse(lambda x, scale, shift: F.relu(x * scale + shift))(x, scale, shift)
    assert torch.autograd.grad(y.sum(), shift)[0].tolist() == [0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("function", NORMS)
def test_autocasts_dtypes(function):
    arguments = images(2, 4, 72, 72, dtype=torch.bfloat16), *affine(4), *running(4)
    if function is group_norm_silu and not ON_GPU:
        arguments = arguments[0].float(), *arguments[1:]  # The CPU's autocast has other lists.
    with torch.autocast(DEVICE.type, torch.bfloat16):
        ours, theirs = (derivatives(f, arguments) for f in (fastops.fuse(function), function))
    assert [x.dtype for x in ours] == [x.dtype for x in theirs]
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual - expected).abs().max() <= 2**-6 * expected.abs().max()


@CHANNELS_FIRST_AND_LAST
@pytest.mark.parametrize("blocks", [3, None])
@pytest.mark.parametrize("function", NORMS)
def test_statistics_are_updated_once_whatever_the_launches(function, blocks, channels_last):
    """The emulator divides so large a call into pieces."""
    x = images(7, 4, 72, 72, dtype=torch.bfloat16, channels_last=channels_last)
    if function is group_norm_silu:
        x = x.float()
    with fastops.launch_limits(blocks):
        check_as_in_float64(function, x, *affine(4), *running(4))


@CHANNELS_FIRST_AND_LAST
def test_an_input_by_channel_that_is_overwritten_is_read_first(channels_last):
    def function(x, weight, bias, mean, variance):
        y = F.batch_norm(x, mean, variance, weight, bias, True)
        return y * mean.view(-1, 1, 1) + bias.mul_(2).view(-1, 1, 1)

    x, parameters = images(40, 8, 16, 16, channels_last=channels_last), affine(8)
    arguments = x.detach(), *(own.detach() for own in parameters), *running(8)
    check_forward(function, *arguments, compare=loosely_near)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:.*fastops")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: F.batch_norm(x[:1, :, :1], a, b, training=True),
        lambda x, a, b: F.batch_norm(x, a[1:], b[1:], training=True),
        lambda x, a, b: F.batch_norm(x, a, b, a[1:], training=True),
        lambda x, a, b: F.batch_norm(x, None, None),
        lambda x, a, b: F.batch_norm(x, a, b, a.double(), training=True),
        lambda x, a, b: F.batch_norm(x.long(), a, b, training=True),
        lambda x, a, b: F.instance_norm(x[..., :1], a, b),
        lambda x, a, b: F.instance_norm(x, use_input_stats=False),
        lambda x, a, b: F.group_norm(x, 3),
        lambda x, a, b: F.group_norm(x, 2, a[1:]),
        lambda x, a, b: F.group_norm(x[0, 0], 2),
    ],
)
def test_bad_input_gets_pytorchs_error_before_any_write(function):
    x, statistics = rand(3, 4, 5), running(4)
    ours, theirs = ([own.clone() for own in statistics] for _ in range(2))
    with pytest.raises((ValueError, RuntimeError)) as expected:
        function(x, *theirs)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        fastops.fuse(function)(x, *ours)
    torch.testing.assert_close(ours, theirs)
