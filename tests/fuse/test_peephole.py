"""Steps that stand for several ops. Each must give what those would, at every edge."""

import itertools
import operator

import pytest
import torch

import fastops
from fastops import _extension
from fastops._fuse.ir import opcodes
from fastops._fuse.ir.opcodes import Opcode
from tests.fuse.checks import check_forward, derivatives
from tests.helpers import INF, NAN, assert_same, rand, tensor

LARGEST, LEAST = torch.finfo(torch.float32).max, 2.0**-149
BOUNDS = [-INF, -LARGEST, -0.1, -LEAST, -0.0, 0.0, LEAST, 0.1, 6.0, LARGEST, INF, NAN]
BELOW, ABOVE = [operator.lt, operator.le], [operator.gt, operator.ge]


def around_the_bounds():
    x = tensor(BOUNDS)
    return torch.cat([x, *(x.nextafter(tensor(end)) for end in (-INF, INF))])


def steps_of(function, *args):
    return set(fastops.explain(function, *args).split())


@pytest.mark.parametrize("compare", BELOW + ABOVE)
def test_keeping_a_value_on_one_side_of_a_bound(compare):
    def function(x, kept, bound):
        return torch.where(compare(x, bound), kept, 0.0)

    x, fused = around_the_bounds(), fastops.fuse(function)
    for bound, kept in itertools.product(BOUNDS, [-1.5, -0.0, NAN]):
        check_forward(
            function, x, torch.full_like(x, kept), bound, fused=fused, compare=assert_same
        )
    assert steps_of(function, x, -x, 0.1) & {"select_within", "select_within_slot"}


@pytest.mark.parametrize("above", ABOVE)
@pytest.mark.parametrize("below", BELOW)
def test_testing_two_bounds(above, below):
    def function(x, low, high):
        return above(x, low) & below(x, high)

    x, fused = around_the_bounds(), fastops.fuse(function)
    for bounds in itertools.product(BOUNDS, repeat=2):
        check_forward(function, x, *bounds, fused=fused, compare=assert_same)
    assert "within" in steps_of(function, x, 0.1, 6.0)


@pytest.mark.parametrize("choose", [torch.minimum, torch.maximum])
def test_sharing_a_gradient_at_a_tie(choose):
    def function(a, b):
        return choose(a, b) * a

    pairs = torch.cartesian_prod(*[tensor([-2.0, -0.0, 0.0, 0.5, 4.0, NAN])] * 2)
    args = [column.clone().requires_grad_() for column in pairs.unbind(1)]
    for ours, theirs in zip(
        derivatives(fastops.fuse(function), args), derivatives(function, args), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert steps_of(function, *args) & {"maximum_gradient", "minimum_gradient"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("function", "step"),
    [
        (lambda a, b, c, d: a * b + c * d, "add_product"),
        (lambda a, b, c, d: a * b - c * d, "subtract_product"),
        (lambda a, b, c, d: a + b + -c * d, "subtract_product"),
    ],
)
def test_adding_a_product(function, step, dtype):
    args = [rand(1000, dtype=dtype) for _ in range(4)]
    expected = function(*(x.float() for x in args)).to(dtype)
    assert_same(fastops.fuse(function)(*args), expected)
    assert step in steps_of(function, *args)


def test_dividing_by_a_row_keeps_the_sign_of_zero():
    def function(x, divisors):
        return x / divisors.amax(-1, keepdim=True)

    x = tensor([[0.0, -0.0, 3.0, -7.0]] * 2)
    check_forward(function, x, tensor([[3.0] * 4, [-3.0] * 4]), compare=assert_same)


def test_python_has_every_opcode_of_the_evaluator_and_no_other():
    numbers = [opcodes.info(opcode).number for opcode in Opcode if opcode is not Opcode.INPUT]
    assert sorted(numbers) == list(range(len(_extension.native.OPCODES)))
