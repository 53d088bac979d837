"""PyTorch's own OpInfo inputs, through `fuse`, for every op that it knows.

Run as `python -m tests.fuse.conformance [NAME...]`. It needs a process of its own, because
importing PyTorch's test data freezes `torch.backends`.
"""

import itertools
import sys
import warnings
from collections import Counter
from types import FunctionType

import torch
from torch.utils import _pytree as pytree

import fastops
from tests import backend
from tests.fuse.checks import (
    assert_near,
    check_forward,
    check_gradients,
    copy_of,
    derivatives,
    overlaps_itself,
    tensors_in,
)
from tests.helpers import DEVICE, ON_GPU

NAMES = """
    add sub rsub mul div true_divide neg positive abs sign pow square sqrt rsqrt reciprocal lerp
    addcmul addcdiv round floor ceil trunc exp expm1 log log1p sin cos tanh erf sigmoid
    __radd__ __rsub__ __rmul__ __rdiv__ __rpow__ clamp clamp_min clamp_max minimum maximum
    lt le gt ge eq ne logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor bitwise_not isnan isinf isfinite where masked_fill nan_to_num
    relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu softplus silu mish gelu logsigmoid
    double float half bfloat16 long int short char byte bool clone contiguous
    zeros_like ones_like full_like new_zeros new_ones new_full view reshape view_as reshape_as
    flatten unflatten squeeze unsqueeze expand expand_as broadcast_to transpose t permute narrow
    select chunk split split_with_sizes unbind cat stack
    amax amin argmax argmin gather take_along_dim one_hot
    exp2 log2 log10 tan asin acos atan atan2 logaddexp xlogy logit floor_divide remainder fmod
    bitwise_left_shift bitwise_right_shift glu any all roll repeat repeat_interleave tril triu outer
""".split()  # noqa: SIM905
# The last bits of these depend on the order of a sum.
SUMMING = """
    sum mean var std var_mean std_mean norm linalg.vector_norm logsumexp softmax log_softmax
    normalize layer_norm rms_norm cross_entropy nll_loss kl_div mse_loss l1_loss huber_loss
    smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity
    batch_norm group_norm instance_norm
""".split()  # noqa: SIM905
NAMES += SUMMING
# PyTorch runs these as several ops and rounds after each, as `exact=True` must too.
COMPOSITES = ("kl_div", "binary_cross_entropy_with_logits", "cosine_similarity")
# PyTorch makes these with in-place ops, whose count shows in the new tensor's version.
MADE_IN_PLACE = ("one_hot", "binary_cross_entropy", "binary_cross_entropy_with_logits")
DTYPES = [
    torch.float64,
    torch.float32,
    torch.bfloat16,
    torch.float16,
    torch.int64,
    torch.uint8,
    torch.bool,
]
# The emulator's oracle is the CPU's code, whose 16-bit formulas are not CUDA's.
EMULATED_DTYPES = [torch.float64, torch.float32, torch.int64, torch.bool]
INTEGER_CASTS = ("long", "int", "short", "char", "byte")
MOST_ELEMENTS = 100_000 if ON_GPU else 2000
MOST_SAMPLES = 60 if ON_GPU else 25  # Of one op and dtype, spread over all.


def with_one_index_for_each_row(*args):
    dim = next((x for x in args if isinstance(x, int)), None)

    def first(index):
        if not index.numel() or not index.dim():
            return index
        return index.flatten()[:1] if dim is None else index.narrow(dim, 0, 1)

    return tuple(first(x) if torch.is_tensor(x) else x for x in args)


def samples_of(op, dtype):
    make = op.reference_inputs if op.reference_inputs_func else op.sample_inputs
    samples = list(make(DEVICE, dtype, requires_grad=False))
    for sample in samples[:: len(samples) // MOST_SAMPLES + 1]:
        if op.name in ("gather", "take_along_dim"):
            sample.args = with_one_index_for_each_row(*sample.args)
        tensors = tensors_in([sample.input, sample.args])
        # Which integer a float that is out of range becomes depends on the processor.
        if (
            not ON_GPU
            and op.name in INTEGER_CASTS
            and not (sample.input.double().abs() < 2**31).all()
        ):
            continue
        if all(x.numel() <= MOST_ELEMENTS for x in tensors):
            yield sample


def plain_function(op):
    """OpInfo wraps some ops in a lambda, which as a part of PyTorch would not be traced."""
    if op.name.startswith("__"):
        symbol = {"radd": "+", "rsub": "-", "rmul": "*", "rdiv": "/", "rpow": "**"}[
            op.name.strip("_")
        ]
        return eval(f"lambda x, other: other {symbol} x")
    if getattr(op.op, "__name__", "") == "<lambda>":
        return FunctionType(op.op.__code__, globals(), closure=op.op.__closure__)
    if op.name.endswith("logsigmoid") and not ON_GPU:
        return lambda x: torch.nn.functional.logsigmoid(x.contiguous())  # The CPU's strides differ.
    return op.op


def check_sums(call, fused, flat, versions):
    """PyTorch rounds some 16-bit results several times, so its float32 ones are the oracle."""
    check_forward(
        call, *flat, fused=fused, compare=assert_same_kind, strides=ON_GPU, versions=versions
    )
    wide = [
        copy_of(x, torch.float32 if torch.is_tensor(x) and x.itemsize == 2 else None) for x in flat
    ]
    with fastops.record() as calls:
        results = fused(*map(copy_of, flat))
    # A fallback has PyTorch's own roundings.
    oracle = call(*(flat if any(x.fallback for x in calls) else wide))
    for ours, theirs in zip(tensors_in(results), tensors_in(oracle), strict=True):
        assert_near(ours, theirs.to(ours.dtype))


def assert_same_kind(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)


def check(function, sample, name):
    """Returns whether our kernels ran."""
    flat, form = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def call(*flat):
        args, kwargs = pytree.tree_unflatten(flat, form)
        return function(*args, **kwargs)

    def fused(*flat):
        args, kwargs = pytree.tree_unflatten(flat, form)
        return fastops.fuse(function, exact=True)(*args, **kwargs)

    try:
        call(*map(copy_of, flat))
    except Exception as error:
        try:
            fused(*map(copy_of, flat))
        except type(error):
            return False
        # The CPU refuses a bound that CUDA rounds, and lacks some dtypes.
        assert not ON_GPU and ("overflow" in str(error) or "not implemented" in str(error)), error
        return False
    with fastops.record() as calls:
        if name in COMPOSITES:
            options = {"strides": ON_GPU, "versions": name not in MADE_IN_PLACE}
            check_forward(call, *flat, fused=fused, compare=assert_near, **options)
        elif name in SUMMING:
            check_sums(call, fused, flat, versions=name not in MADE_IN_PLACE)
        else:
            check_forward(call, *flat, fused=fused, versions=name not in MADE_IN_PLACE)
    is_fused = not any(x.fallback for x in calls)
    tensors = tensors_in(flat)
    if is_fused and all(x.isfinite().all() for x in tensors) and tensors[0].dtype is torch.float64:
        tracked = [
            x.detach().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x
            for x in flat
        ]
        try:
            derivatives(call, tracked)
        except RuntimeError:
            return True  # PyTorch's own backward of clamp fails for some shapes of the bounds.
        with fastops.strict():
            check_gradients(call, *tracked, order=1, fused=fused)
    return is_fused


def main(names):
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    ran, fused, failures = Counter(), Counter(), []
    for op in op_db:
        name = op.name.removeprefix("nn.functional.")
        if name not in names or op.variant_test_name.startswith(("decimals", "complex", "nuc")):
            continue
        for dtype in set(DTYPES if ON_GPU else EMULATED_DTYPES) & op.supported_dtypes(DEVICE.type):
            in_place = op.inplace_variant if dtype is torch.float32 else None
            functions = filter(None, [plain_function(op), in_place])
            for function, sample in itertools.product(functions, samples_of(op, dtype)):
                if function is in_place and overlaps_itself(sample.input):
                    continue  # What a write to such a tensor does is not defined.
                ran[name] += 1
                try:
                    fused[name] += check(function, sample, name)
                except BaseException as error:
                    failures.append(f"{name} {dtype} {sample.summary()}: {error!s:.300}")
    # A fallback equals PyTorch trivially.
    failures += [
        f"{name}: {fused[name]} of {ran[name]} fused"
        for name in names
        if fused[name] < max(ran[name] / 2, 1)
    ]
    print(f"{fused.total()} of {ran.total()} samples ran on our kernels", *failures, sep="\n")
    return bool(failures)


if __name__ == "__main__":
    backend.set_up()
    sys.exit(main(sys.argv[1:] or NAMES))
