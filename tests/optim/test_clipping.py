"""`fastops.clip_grad_norm_` beside PyTorch's."""

import copy

import pytest
import torch
from torch import nn

import fastops
from tests.helpers import INF, NAN, falls_back, rand
from tests.optim.test_adamw import parameters


def with_gradients(params, dtype=None):
    twins = copy.deepcopy(params)
    for x, y in zip(params, twins, strict=True):
        x.grad = torch.randn_like(x)
        y.data = y.to(dtype or y.dtype)
        y.grad = x.grad.to(y.dtype, copy=True)
    return params, twins


def check(ours, theirs, *args):
    norms = fastops.clip_grad_norm_(iter(ours), *args), nn.utils.clip_grad_norm_(theirs, *args)
    torch.testing.assert_close(*norms, equal_nan=True)
    torch.testing.assert_close(*([x.grad for x in own] for own in (ours, theirs)), equal_nan=True)


@pytest.mark.parametrize("limit", [0, 0.5, 1000])
@pytest.mark.parametrize("extreme", [1, INF, NAN])
def test_it_clips_as_pytorchs_does(limit, extreme):
    ours, theirs = with_gradients(parameters())
    for own in (ours, theirs):
        own[0].grad[0, 0], own[2].grad = extreme, None
    with fastops.record() as calls:
        check(ours, theirs, limit)
    assert {call.kernel for call in calls} == {"lists"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_rounded_once(dtype):
    ours, exact = with_gradients(parameters(dtype), torch.float64)
    norms = fastops.clip_grad_norm_(ours, 10), nn.utils.clip_grad_norm_(exact, 10)
    assert norms[0].dtype is dtype
    pairs = [norms, *((x.grad, y.grad) for x, y in zip(ours, exact, strict=True))]
    for own, truth in pairs:
        torch.testing.assert_close(
            own.double(), truth, rtol=0.51 * torch.finfo(dtype).eps, atol=1e-7
        )


def test_one_tensor_mixed_dtypes_and_a_repeated_parameter():
    (ours,), (theirs,) = with_gradients(parameters(shapes=[(4, 5)]))
    torch.testing.assert_close(
        fastops.clip_grad_norm_(ours, 1), nn.utils.clip_grad_norm_(theirs, 1)
    )
    # PyTorch's multi-tensor kernel races with itself on this, so its loop is the reference.
    check([ours, ours], [theirs, theirs], 0.1, 2, False, False)
    check(*with_gradients(parameters() + parameters(torch.float64)), 0.1)


@pytest.mark.falls_back
def test_the_rest_is_pytorchs():
    with falls_back("not of order 2"):
        check(*with_gradients(parameters(shapes=[(3,), (5,)])), 0.5, "inf")
    with falls_back("complex"):
        check(*with_gradients(parameters(torch.complex64)), 0.5)
    check(parameters(), parameters(), 0.5)
    with pytest.warns(UserWarning, match="empty generator"):
        fastops.clip_grad_norm_((x for x in ()), 1)


def test_a_norm_that_is_not_finite_raises_before_any_write():
    params = parameters(shapes=[(3,), (3,)])
    params[0].grad, params[1].grad = rand(3), rand(3) * INF
    before = params[0].grad.clone()
    with pytest.raises(RuntimeError, match="is non-finite, so it cannot be clipped"):
        fastops.clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert torch.equal(params[0].grad, before)
