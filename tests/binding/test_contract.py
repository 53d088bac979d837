"""Corners of PyTorch's behaviour that a replacement is likely to get wrong.

Each call gives PyTorch's result or error, whether it runs on our kernels or not, directly and
under fastops.enabled().
"""

import pytest
import torch

import fastops
from tests.binding.test_fallback import InTorch, overlapping, x
from tests.helpers import (
    DEVICE,
    INF,
    NAN,
    assert_same,
    assert_same_outcome,
    assert_values,
    channels_last,
    gradient,
    tensor,
)

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore")]

HALF, BFLOAT, DOUBLE = torch.float16, torch.bfloat16, torch.float64


def gradients_of_bounds(m, value, low, high):
    inputs = [None if v is None else tensor([v], grad=True) for v in (value, low, high)]
    given = [t for t in inputs if t is not None]
    return torch.cat(torch.autograd.grad(m.clamp(*inputs).sum(), given))


def with_default_dtype(call):
    torch.set_default_dtype(DOUBLE)
    try:
        return call()
    finally:
        torch.set_default_dtype(torch.float32)


def without_grad(call):
    with torch.no_grad():
        return call()


def version_after(write, target):
    write(target)
    return torch.tensor(target._version)


CALLS = {
    "NaN upper bound alone": lambda m: m.clamp_max(x(), NAN),
    "uint16": lambda m: m.clamp(x(torch.uint16), 1, 5),
    "a bound past float16": lambda m: m.clamp(x(HALF), max=1e39),
    "promotion to the default dtype": lambda m: with_default_dtype(
        lambda: m.clamp(x(torch.int64), 0.5, 2.5)
    ),
    "bool with bool bounds": lambda m: m.clamp(x(torch.bool), False, True),
    "bool with a bool tensor": lambda m: m.clamp(x(torch.bool), min=x(torch.bool)[0]),
    "complex clamp": lambda m: m.clamp(x(torch.complex64), 0, 1),
    "half with bfloat16 bounds": lambda m: m.clamp(x(HALF), x(BFLOAT)[0]),
    "half with a 0-dim double": lambda m: m.clamp(x(HALF), tensor(0.1, DOUBLE)),
    "two 0-dim operands": lambda m: m.clamp(tensor(3, HALF), tensor(4.1, DOUBLE)),
    "0-dim bounds wrap": lambda m: m.clamp(
        x(torch.int8), tensor(-200, torch.int64), tensor(200, torch.int64)
    ),
    "0-dim CPU bounds": lambda m: m.clamp(x(), torch.tensor(0.0), torch.tensor(1.0)),
    "a 0-dim bound with a gradient": lambda m: m.clamp(x(), 0, tensor(1.0, grad=True)),
    "tensor bounds cast into out": lambda m: m.clamp(x(), x()[0], out=x(DOUBLE)),
    "out of the wrong size": lambda m: m.clamp(x(), 0, 1, out=tensor([1, 2])),
    "a tie with a tensor bound": lambda m: gradients_of_bounds(m, 1, 1, 2),
    "NaN between tensor bounds": lambda m: gradients_of_bounds(m, NAN, 1, 2),
    "below equal tensor bounds": lambda m: gradients_of_bounds(m, 0, 1, 1),
    "crossed tensor bounds": lambda m: gradients_of_bounds(m, 0, 2, 1),
    "a NaN tensor bound": lambda m: gradients_of_bounds(m, 0, NAN, None),
    "a leaf under no_grad": lambda m: without_grad(lambda: m.relu_(x().requires_grad_())),
    "an output of chunk": lambda m: m.relu_(x().requires_grad_().clone().chunk(2)[0]),
    "the version of an empty tensor": lambda m: version_after(m.relu_, tensor([])),
    "the version after a copy onto itself": lambda m: version_after(lambda t: m.copy_(t, t), x()),
    "an expanded copy onto itself": lambda m: m.copy_(t := x()[:1].expand(3, 4), t),
    "a row copied over its tensor": lambda m: overlapping(lambda a: m.copy_(a.view(3, 4), a[:4])),
    "overlap that torch does not detect": lambda m: overlapping(
        lambda a: m.clamp_(a.unfold(0, 4, 2), 0, 3)
    ),
    "complex to real": lambda m: m.copy_(x(), x(torch.complex64)),
    "complex to bool": lambda m: m.copy_(tensor([0], torch.bool), tensor([1j], torch.complex64)),
    "int to bool": lambda m: m.copy_(tensor([0], torch.bool), tensor([256], torch.int32)),
    "float to bool": lambda m: m.copy_(tensor([0] * 3, torch.bool), tensor([NAN, 1e-45, -0.0])),
    "float to int32": lambda m: m.copy_(
        tensor([0] * 4, torch.int32), tensor([NAN, 3e9, -1.5, 300])
    ),
    "to the host": lambda m: m.copy_(torch.zeros(3, 4), x()),
    "from the host": lambda m: m.copy_(x(), x().cpu() + 1),
    "lazy conjugation": lambda m: m.clone(torch.complex(x(), x()).conj()),
    "a tensor of zeros with no memory": lambda m: m.relu(
        torch._efficientzerotensor(3, device=DEVICE)
    ).clone(),
    "preserve_format when contiguous": lambda m: m.contiguous(
        x(), memory_format=torch.preserve_format
    ),
    "a 0-dim tensor as dim": lambda m: m.sum(x(), torch.tensor(1)),
    "dim 1 of a 0-dim tensor": lambda m: m.sum(tensor(1), 1),
    "65 dimensions": lambda m: m.sum(tensor(1).view([1] * 65), 0),
    "integer sums wrap": lambda m: m.sum(tensor([2**62] * 3, torch.int64)),
    "dtype= truncates first": lambda m: m.sum(tensor([0.6, 0.6]), dtype=torch.int64),
    "dtype= overflows first": lambda m: m.sum(tensor([7e4, -7e4]), dtype=HALF),
    "dtype= of a mean": lambda m: m.mean(tensor([7e4, -7e4]), dtype=HALF),
    "out sets the dtype": lambda m: m.sum(x(), 1, out=tensor([0] * 3, DOUBLE)),
    "mean into out without dim": lambda m: m.mean(x()[:2], out=tensor(0)),
    "an expanded out": lambda m: m.sum(x()[:1].expand(3, 4), 1, out=tensor([0]).expand(3)),
    "keepdim from channels_last": lambda m: m.sum(channels_last(x().view(1, 3, 2, 2)), 2, True),
    "a jagged tensor": lambda m: m.relu(
        torch.nested.nested_tensor([x(), x()[:2]], layout=torch.jagged)
    ).values(),
    "vmap in place": lambda m: torch.vmap(lambda t: m.clamp_(t, 0, 1))(x()),
    "vmap to channels_last": lambda m: torch.vmap(
        lambda t: m.contiguous(t, memory_format=torch.channels_last)
    )(x().view(1, 1, 3, 2, 2)),
}


@pytest.mark.parametrize("name", CALLS)
def test_same_outcome(name):
    call = CALLS[name]
    assert_same_outcome(lambda: call(fastops), lambda: call(InTorch()))
    assert_same_outcome(fastops.enabled()(lambda: call(InTorch())), lambda: call(InTorch()))


def test_only_a_bound_is_a_subclass():
    class Subclass(torch.Tensor):
        pass

    assert type(fastops.clamp(x(), x().as_subclass(Subclass))) is Subclass


@pytest.mark.skipif(not hasattr(torch.Tensor, "refine_names"), reason="this torch has no names")
def test_names_propagate():
    assert fastops.relu(x().refine_names("a", "b")).names == ("a", "b")


def test_hardtanh_modules_check_their_bounds_as_torchs_do():
    with pytest.raises(AssertionError):
        fastops.nn.Hardtanh(1.0, 1.0)


def test_reading_leaves_a_copy_on_write_tensor_shared():
    lazy = torch._lazy_clone(x())
    with fastops.strict():
        fastops.relu(lazy), fastops.sum(lazy), fastops.clone(lazy)
    assert torch._C._is_cow_tensor(lazy)


def test_hardswish_has_a_second_derivative():
    t = tensor([-4, -1, 2, 4], DOUBLE, grad=True)
    (first,) = torch.autograd.grad(fastops.hardswish(t).sum(), t, create_graph=True)
    assert_values(torch.autograd.grad(first.sum(), t)[0], [0, 1 / 3, 1 / 3, 0])


# The rest are the differences that docs/compatibility.md lists.


def test_the_input_may_be_changed_before_backward():
    def op(t):
        copy = t * 1
        result = fastops.relu6(copy)
        copy.fill_(INF)
        return result

    assert_values(gradient(op, tensor([-1, 2, 7])), [0, 1, 0])


def test_an_upper_bound_may_enlarge_the_result():
    low, high = tensor([0, 0]), tensor([[1, 9], [9, 9]])
    assert_values(gradient(lambda t: fastops.clamp(t, low, high), tensor([5, 5])), [1, 2])


def test_copy_gives_the_format_that_was_asked_for():
    assert fastops.copy(x().t(), memory_format=torch.contiguous_format).is_contiguous()
    assert_same(fastops.copy(x().t(), dtype=DOUBLE), x().t().to(float))
