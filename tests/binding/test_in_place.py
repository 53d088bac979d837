"""What every op that writes into a tensor owes autograd: checks first, then one version bump."""

import pytest
import torch

import fastops
from tests.helpers import assert_same, assert_values, rand, tensor
from tests.references import IN_PLACE

WRITERS = {name: ours for name, (ours, _) in IN_PLACE.items()} | {
    "clamp_ to tensors": lambda x: fastops.clamp_(x, tensor(1), tensor(2)),
    "copy_": lambda x: fastops.copy_(x, rand(*x.shape)),
    "clamp out=": lambda x: fastops.clamp(rand(*x.shape), 0, 1, out=x),
    "mean out=": lambda x: fastops.mean(rand(3, *x.shape), 0, out=x),
}
writers = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def inference_tensor():
    with torch.inference_mode():
        return rand(8)


def view_made_without_grad():
    base = rand(8, grad=True).clone()
    with torch.no_grad():
        return base[1:]


@pytest.mark.falls_back
@writers
@pytest.mark.parametrize(
    "make",
    [
        lambda: rand(8, grad=True),
        lambda: rand(8, grad=True)[2:],
        lambda: rand(8, grad=True).clone().chunk(2)[0],
        view_made_without_grad,
    ],
    ids=["leaf", "view_of_leaf", "chunk", "no_grad_view"],
)
def test_forbidden_writes_raise_before_writing(make, write):
    x = make()
    before = x.detach().clone()
    with pytest.raises(RuntimeError, match=r"in-?place|out="):
        write(x)
    assert_same(x, before)


@pytest.mark.falls_back
@writers
def test_inference_tensors_are_read_only_outside_inference_mode(write):
    with pytest.raises(RuntimeError, match="inference tensor"):
        write(inference_tensor())


@writers
def test_one_version_bump(write):
    for x, mode in [
        (rand(8), torch.enable_grad),
        (rand(0), torch.enable_grad),
        (rand(8, grad=True), torch.no_grad),
        (rand(8), torch.inference_mode),
    ]:
        with mode():
            assert write(x) is x
        assert x._version == 1
    x = inference_tensor()
    with torch.inference_mode():
        assert write(x) is x


@pytest.mark.parametrize("name", [*IN_PLACE, "copy_"])
def test_one_version_bump_under_autograd(name):
    x = rand(8, grad=True).clone()
    assert WRITERS[name](x) is x
    assert x._version == 1


@writers
def test_overwriting_a_saved_tensor_is_caught(write):
    weight, x = rand(8, grad=True), rand(8)
    product = weight * x
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_copy_on_write_tensors_stay_apart():
    original = tensor([-1, 7])
    lazy = original._lazy_clone()
    fastops.relu6(lazy)
    assert torch._C._is_cow_tensor(lazy)
    assert_values(fastops.relu6(lazy, inplace=True), [0, 6])
    assert_values(original, [-1, 7])
