"""record(), strict() and launch_limits()."""

import threading

import pytest
import torch

import fastops
from tests.helpers import NAN, assert_same, assert_values, gradient, rand, tensor

pytestmark = pytest.mark.falls_back


def test_record_names_kernels_and_fallbacks_forward_and_backward():
    with fastops.record() as calls:
        fastops.relu6(rand(100, grad=True)).sum().backward()
        fastops.sum(rand(3, dtype=torch.int32))
    fastops.relu6(rand(3))
    assert [(call.op, call.kernel) for call in calls] == [
        ("relu6", "flat"),
        ("relu6_backward", "flat"),
        ("sum", None),
    ]
    assert str(calls[0]).startswith("relu6: flat shape=100 lanes=4")
    assert str(calls[2]) == "sum: PyTorch, because there is no kernel for this dtype"


def test_records_nest_and_span_threads():
    with fastops.record() as outer:
        with fastops.record() as inner:
            thread = threading.Thread(target=fastops.relu, args=(rand(3),))
            thread.start()
            thread.join()
        fastops.relu6(rand(3))
    assert [call.op for call in inner] == ["relu"]
    assert [call.op for call in outer] == ["relu", "relu6"]


def test_strict_raises_before_writing_and_then_lets_go():
    x = tensor([3])
    with pytest.raises(fastops.FallbackError, match=r"clamp.*NaN"), fastops.strict():
        fastops.clamp_(x, NAN, 1)
    assert_values(x, [3])
    assert_values(fastops.clamp_(x, NAN, 1), [NAN])


def test_strict_covers_backward():
    x = rand(5, grad=True)
    y = fastops.hardswish(x).sum()
    with pytest.raises(fastops.FallbackError, match="hardswish_backward"), fastops.strict():
        torch.autograd.grad(y, x, create_graph=True)


def test_launch_limits_nest_and_cover_backward():
    x = rand(50_000, grad=True)
    with fastops.record() as calls:
        with fastops.launch_limits(blocks=2), fastops.launch_limits(threads=1024):
            fastops.relu6(x).sum().backward()
        fastops.relu6(x)
    assert [call.plan.endswith("blocks=2 threads=1024") for call in calls] == [True, True, False]
    assert_same(x.grad, gradient(torch.nn.functional.relu6, x))


@pytest.mark.parametrize(
    ("limits", "error"),
    [
        ({"blocks": 0}, ValueError),
        ({"blocks": 2**31}, ValueError),
        ({"blocks": 1.5}, TypeError),
        ({"threads": 100}, ValueError),
        ({"threads": 2048}, ValueError),
        ({"threads": True}, TypeError),
    ],
)
def test_invalid_limits(limits, error):
    with pytest.raises(error, match=next(iter(limits))), fastops.launch_limits(**limits):
        pass
