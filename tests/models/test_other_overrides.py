"""Routing beside another library's kernels for the same ops.

Routes stay registered, so each order needs a process in which routing has never been on.
"""

import itertools
import sys
import warnings

import pytest
import torch

import fastops
from tests import backend
from tests.helpers import DEVICE, run_python, tensor

# Each gives 2 for [1, 2, 3], where the override gives -1.
CALLS = {
    "mean.dim": lambda x: x.mean(0),
    "sum.dim_IntList": lambda x: x[1:2].sum(0),
    "clamp": lambda x: x[2].clamp(0, 2),
}
STEPS = ["add", "remove", "enable", "disable"]
ORDERS = [
    order
    for order in itertools.permutations(STEPS)
    if order.index("add") < order.index("remove") and order.index("enable") < order.index("disable")
]


def run(order):
    x, libraries = tensor([1, 2, 3]), []

    def add():
        libraries.append(torch.library.Library("aten", "IMPL"))
        for name in CALLS:
            libraries[-1].impl(name, lambda x, *_: x.new_full((), -1), DEVICE.type.upper())

    steps = {
        "add": add,
        "remove": lambda: libraries.pop()._destroy(),
        "enable": fastops.enable,
        "disable": fastops.disable,
    }
    # By the second round, every route is registered.
    for step in [*order, "enable", "disable", *order]:
        steps[step]()
        for name, call in CALLS.items():
            with fastops.record() as calls:
                assert call(x).item() == (-1 if libraries else 2), (step, name)
            if step == "enable":
                assert bool(calls) == (not libraries), (step, name)


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
@pytest.mark.slow
def test_an_override_keeps_its_op_and_its_removal_breaks_nothing(order):
    done = run_python("-m", "tests.models.test_other_overrides", *order)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    backend.set_up()
    warnings.simplefilter("ignore")
    run(sys.argv[1:])
