"""Calls that our kernels do not take give PyTorch's result, or PyTorch's error."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import fastops
from tests.helpers import (
    DEVICE,
    INF,
    NAN,
    ON_GPU,
    assert_same,
    assert_same_outcome,
    assert_values,
    falls_back,
    rand,
    tensor,
    uses,
)

pytestmark = pytest.mark.falls_back


class InTorch:
    """PyTorch's ops under fastops's names."""

    copy_ = staticmethod(torch.Tensor.copy_)
    contiguous = staticmethod(torch.Tensor.contiguous)

    def __getattr__(self, name):
        return getattr(F, name, None) or getattr(torch, name)


def x(dtype=torch.float32):
    return torch.arange(-4, 8, device=DEVICE).view(3, 4).to(dtype)


def overlapping(write):
    a = x().flatten()
    write(a)
    return a


UNUSUAL_CALLS = [
    lambda m: m.hardtanh(x(), 2.0, 1.0),
    lambda m: m.hardtanh_(x(), 2.0, 1.0),
    lambda m: m.hardtanh(x(), NAN, 1.0),
    lambda m: m.hardtanh(x(), None, 1.0),
    lambda m: m.hardtanh(x(), tensor(-1.0), tensor(2.0)),
    lambda m: m.hardtanh(x(torch.uint8)),
    lambda m: m.hardtanh(x(torch.int64), -INF, INF),
    lambda m: m.hardtanh(x(torch.bool)),
    lambda m: m.relu(x(torch.bool)),
    lambda m: m.relu(x(), inplace=1),
    lambda m: m.relu([1.0]),
    lambda m: m.relu6(x(torch.complex64)),
    lambda m: m.relu_(x()[:1].expand(3, 4)),
    lambda m: m.hardsigmoid(x(torch.int32)),
    lambda m: m.hardswish(x(torch.int32)),
    lambda m: m.clamp(x()),
    lambda m: m.clamp(x(), min=NAN),
    lambda m: m.clamp(x(), 0, NAN),
    lambda m: m.clamp_min(x(), NAN),
    lambda m: m.clamp_min(x(), None),
    lambda m: m.clamp(x(), max=1e39),
    lambda m: m.clamp(x(), max=2**64),
    lambda m: m.clamp(x(), "0"),
    lambda m: m.clamp(x(), False, True),
    lambda m: m.clamp(x(), np.float32(0.5), np.int64(3)),
    lambda m: m.clamp(x(), 0, tensor([1.0])),
    lambda m: m.clamp(x(), 0, tensor(1.0)),
    lambda m: m.clamp(x(), tensor([0.0, 1.0])),
    lambda m: m.clamp(x(), torch.tensor(0.0), torch.tensor(1.0, device="meta")),
    lambda m: m.clamp(x(torch.float16), tensor([0.0])),
    lambda m: m.clamp(x(torch.int32), tensor(0.5)),
    lambda m: m.clamp(x(torch.int64), 0.5, 2.5),
    lambda m: m.clamp(x(torch.int8), -200, 200),
    lambda m: m.clamp(x(torch.uint8), -1, 10),
    lambda m: m.clamp(x(torch.bool), 0, 1),
    lambda m: m.clamp(x(torch.float8_e4m3fn), 0, 1),
    lambda m: m.clamp(x(), 0, 1, out=x(torch.float64)),
    lambda m: m.clamp(x(), 0, 1, out=tensor([])),
    lambda m: m.clamp(x().requires_grad_(), 0, 1, out=x()),
    lambda m: m.clamp_(x(torch.int64), 0.5),
    lambda m: m.clamp_(x()[0], x()),
    lambda m: overlapping(lambda a: m.clamp_(a, a[3])),
    lambda m: overlapping(lambda a: m.clamp(a[1:], 0, 1, out=a[:-1])),
    lambda m: overlapping(lambda a: m.copy_(a[1:], a[:-1])),
    lambda m: overlapping(lambda a: m.copy_(a[:8:2], a[2:6])),
    lambda m: overlapping(lambda a: m.copy_(a[:9].view(3, 3), a[:9].view(3, 3).t())),
    lambda m: m.copy_(x()[:1].expand(3, 4), x()),
    lambda m: m.copy_(x()[0], x()[:1]),
    lambda m: m.copy_(x(), x().t()),
    lambda m: m.copy_(x(), 2.5),
    lambda m: m.copy_(x(torch.int32), x() / 2),
    lambda m: m.copy_(x(torch.complex64), x()),
    lambda m: m.clone(x(), memory_format=torch.channels_last),
    lambda m: m.contiguous(x().t(), memory_format=torch.preserve_format),
    lambda m: m.contiguous(x(), memory_format=torch.channels_last),
    lambda m: m.mean(x(), 2),
    lambda m: m.mean(x(), (0, -2)),
    lambda m: m.mean(x(), True),
    lambda m: m.mean(x(), 1.0),
    lambda m: m.mean(x(), range(2)),
    lambda m: m.mean(x(), np.int64(1)),
    lambda m: m.mean(x(), 1, keepdim=1),
    lambda m: m.mean(x(), keepdim=True),
    lambda m: m.mean(x(), 1, axis=1),
    lambda m: m.mean(x(), 1, dims=1),
    lambda m: m.mean(x(torch.int64)),
    lambda m: m.mean(x(torch.int64), 1, dtype=torch.float32),
    lambda m: m.mean(x(), 1, dtype=torch.float16),
    lambda m: m.mean(x(), 1, out=tensor([])),
    lambda m: m.sum(x(), out=tensor(0.0)),
    lambda m: m.sum(x(), 1, dtype=torch.float32, out=x(torch.float64)[:, 0]),
    lambda m: m.sum(x(), 1, out=x()[:, 0]),
    lambda m: m.sum(x(), dtype=torch.int64),
    lambda m: m.sum(x(torch.bool), 0),
    lambda m: m.sum(x(torch.complex64), 0),
]


@pytest.mark.parametrize("call", UNUSUAL_CALLS)
def test_unusual_calls(call):
    with falls_back("."):
        assert_same_outcome(lambda: call(fastops), lambda: call(InTorch()))


@pytest.mark.parametrize("alias", ["x", "a", "x1"])
def test_numpys_names_for_the_input_are_refused(alias):
    """A listed difference."""
    for name, options in (("sum", {}), ("clamp", {"min": 0})):
        assert getattr(torch, name)(**{alias: x()}, **options).is_floating_point()
        with pytest.raises(TypeError, match=f"'({alias}|input)'"):
            getattr(fastops, name)(**{alias: x()}, **options)


OPS = {
    "relu6": lambda m, t: m.relu6(t),
    "hardswish": lambda m, t: m.hardswish(t),
    "clamp": lambda m, t: m.clamp(t, -1, 2),
    "clone": lambda m, t: m.clone(t),
    "contiguous": lambda m, t: m.contiguous(t.transpose(-1, -2)),
    "copy_": lambda m, t: m.copy_(torch.zeros_like(t), t),
    "mean": lambda m, t: m.mean(t, -1),
    "sum": lambda m, t: m.sum(t),
}


@pytest.fixture(params=OPS)
def pair(request):
    op = OPS[request.param]
    return (lambda t: op(fastops, t)), (lambda t: op(InTorch(), t))


class Subclass(torch.Tensor):
    pass


def test_subclasses_are_kept(pair):
    ours, theirs = pair
    with falls_back("subclass"):
        result = ours(x().as_subclass(Subclass))
    assert type(result) is Subclass
    assert_same(result.as_subclass(torch.Tensor), theirs(x()))


def test_parameters_are_plain_tensors(pair):
    ours, theirs = pair
    with fastops.strict():
        result = ours(torch.nn.Parameter(x()))
    assert type(result) is torch.Tensor
    torch.testing.assert_close(result, theirs(x()))


def test_other_devices(pair):
    ours, theirs = pair
    for device in ["meta", "cpu"] if ON_GPU else ["meta"]:
        with falls_back("not on a CUDA device"):
            torch.testing.assert_close(ours(x().to(device)), theirs(x().to(device)))


def test_lazy_negation(pair):
    ours, theirs = pair
    negated = torch.complex(x(), x()).conj().imag
    with falls_back("lazily negated"):
        torch.testing.assert_close(ours(negated), theirs(negated))


def test_lazy_negation_of_the_destination():
    destination = x(torch.complex64).conj().imag
    assert torch.equal(fastops.copy_(destination, x()), x())


def test_sparse():
    assert torch.equal(fastops.relu(x().to_sparse()).to_dense(), x().relu())


def test_forward_mode_tangents(pair):
    with forward_ad.dual_level(), torch.no_grad(), falls_back("tangent"):
        ours, theirs = (
            forward_ad.unpack_dual(op(forward_ad.make_dual(x(), x() + 1))) for op in pair
        )
    torch.testing.assert_close(ours.tangent, theirs.tangent)


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.jacrev, torch.func.functionalize])
def test_function_transforms(pair, transform):
    ours, theirs = pair
    batch = rand(2, 3, 4)
    with falls_back("transform"):
        assert_same_outcome(lambda: transform(ours)(batch), lambda: transform(theirs)(batch))


@pytest.mark.parametrize("kind", [TorchFunctionMode, TorchDispatchMode])
def test_modes_see_the_call(kind):
    seen = []

    def note(self, func, types, args=(), kwargs=None):
        seen.append(str(func))
        return func(*args, **kwargs or {})

    method = "__torch_function__" if kind is TorchFunctionMode else "__torch_dispatch__"
    values = tensor([9])
    with type("Mode", (kind,), {method: note})():
        result = fastops.clamp(values, 0, 6)
    assert "clamp" in seen[0]
    assert_values(result, [6])


def test_a_default_device_does_not_switch_us_off():
    with torch.device(DEVICE), uses("flat"):
        assert_values(fastops.relu6(torch.tensor([9.0])), [6])
