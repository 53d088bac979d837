"""Compares a fused function with the plain one, in everything that a caller can see."""

import torch
from torch.utils import _pytree as pytree

import fastops
from tests.helpers import ON_GPU, assert_same, rand

# In float32 we have the errors of PyTorch's CUDA formulas, and its CPU formulas have others.
JUDGED_FLOATS = [torch.float16, torch.bfloat16, *[torch.float32] * ON_GPU]
RANDOM = torch.cuda if ON_GPU else torch


def copy_of(x, dtype=None):
    """With the same strides and alignment, and optionally another float dtype."""
    if not isinstance(x, torch.Tensor):
        return x
    storage = x.detach().as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    storage = storage.to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)
    copy = storage.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
    return copy.requires_grad_(x.requires_grad)


def overlaps_itself(x):
    if not isinstance(x, torch.Tensor):
        return False
    places = torch.arange(x.untyped_storage().nbytes() // x.itemsize).as_strided(
        x.shape, x.stride()
    )
    return places.unique().numel() < x.numel()


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def assert_near(actual, expected):
    """Within a few units in the last place, for where PyTorch has another formula."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.itemsize == 1:
        actual, expected = actual.float(), expected.float()
    torch.testing.assert_close(actual.detach(), expected.detach(), equal_nan=True)


def assert_as_on_cuda(actual, expected):
    """The emulator's oracle is PyTorch's CPU code, whose formulas differ a little."""
    assert_same(actual, expected, strides=False) if ON_GPU else assert_near(actual, expected)


def _looks(tensors, strides, versions):
    def shares(x):
        return [x.numel() > 0 and x.untyped_storage() is y.untyped_storage() for y in tensors]

    return [
        (
            x.stride() if strides and x.numel() else None,
            x._version * versions,
            x.requires_grad,
            shares(x),
        )
        for x in tensors
    ]


def check_forward(
    function, *args, compare=assert_as_on_cuda, fused=None, strides=True, versions=True, **kwargs
):
    """Results and arguments alike: values, strides, aliasing and versions. The generator too."""
    outcomes, states = [], [RANDOM.get_rng_state()]
    for f in (fused or fastops.fuse(function, exact=True), function):
        own_args, own_kwargs = pytree.tree_map(copy_of, (args, kwargs))
        RANDOM.set_rng_state(states[0])
        outcomes.append((f(*own_args, **own_kwargs), own_args, own_kwargs))
        states.append(RANDOM.get_rng_state())
    assert torch.equal(*states[1:])
    (ours, our_form), (theirs, their_form) = map(pytree.tree_flatten, outcomes)
    assert our_form == their_form
    for actual, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, torch.Tensor):
            compare(actual, expected)
        else:
            assert (type(actual), actual) == (type(expected), expected)
    assert _looks(tensors_in(ours), strides, versions) == _looks(
        tensors_in(theirs), strides, versions
    )


def derivatives(function, args, dtype=None, order=1):
    """The results, their gradients, and with an `order` of 2 the gradients of those."""
    leaves = [copy_of(x, dtype) for x in args]
    inputs = [x for x in tensors_in(leaves) if x.requires_grad]
    with torch.random.fork_rng(devices=[0] * ON_GPU):
        torch.manual_seed(1)
        found = level = tensors_in(function(*leaves))
        for step in range(order):
            # Each dtype holds these exactly.
            pairs = [(y, rand(*y.shape, dtype=torch.bfloat16).to(y.dtype)) for y in level]
            pairs = [(y, weight) for y, weight in pairs if y.requires_grad]
            level = [None] * len(inputs)
            if pairs:
                outputs, weights = zip(*pairs, strict=True)
                options = {"allow_unused": True, "create_graph": step < order - 1}
                level = torch.autograd.grad(outputs, inputs, weights, **options)
            level = [
                torch.zeros_like(x) if g is None else g for g, x in zip(level, inputs, strict=True)
            ]
            found = [*found, *level]
    return [x.detach() for x in found]


def check_gradients(function, *args, order=2, fused=None):
    """In float64, where both are right to many digits."""
    fused = fused or fastops.fuse(function)
    ours, theirs = (derivatives(f, args, torch.float64, order) for f in (fused, function))
    for actual, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(actual, expected, equal_nan=True)


def mean_errors(function, *args):
    """Ours and eager's, against float64, for each result and gradient."""
    truths = derivatives(function, args, torch.float64)
    ours, theirs = (derivatives(f, args) for f in (fastops.fuse(function), function))
    return [
        [(x.double() - truth).abs().mean().item() for x in pair]
        for truth, *pair in zip(truths, ours, theirs, strict=True)
    ]
