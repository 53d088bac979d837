"""The modules of fastops.nn."""

import pytest
import torch

import fastops
from tests.helpers import (
    DEVICE,
    assert_same,
    assert_same_outcome,
    assert_values,
    falls_back,
    gradient,
    rand,
    restored_copies,
    tensor,
    uses,
    whole_numbers,
)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("name", ["Hardtanh", "ReLU6", "ReLU", "Hardsigmoid", "Hardswish"])
def test_activations(name, inplace):
    ours, theirs = (getattr(package.nn, name)(inplace=inplace) for package in (fastops, torch))
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    x = rand(50)
    expected = theirs(x.clone())
    with uses("flat"):
        result = ours(x)
    assert (result is x) == inplace
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_global_pooling(dims):
    name = f"AdaptiveAvgPool{dims}d"
    spatial = (4, 2, 8)[:dims]
    batch = whole_numbers(3, 5, *spatial)
    last = whole_numbers(3, *spatial, 5).movedim(-1, 1)
    for size in (1, (1,) * dims):
        ours, theirs = getattr(fastops.nn, name)(size), getattr(torch.nn, name)(size)
        assert isinstance(ours, type(theirs))
        for x in (batch, batch[0], last, last[0], last[:, 1:]):
            with fastops.record() as calls:
                assert_same(ours(x), theirs(x))
            assert len(calls) == 1
            assert_same(gradient(ours, x), gradient(theirs, x), strides=False)


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("size", "shape"),
    [
        (2, (3, 4, 4)),
        ((1, None), (3, 4, 4)),
        ((1, 1, 1), (3, 4, 4)),
        (1, (4, 4)),
        (1, (2, 3, 0, 4)),
        (1, (0, 3, 4, 4)),
    ],
)
def test_other_pooling_is_left_to_torch(size, shape):
    x = rand(*shape)
    with falls_back("."):
        assert_same_outcome(
            lambda: fastops.nn.AdaptiveAvgPool2d(size)(x),
            lambda: torch.nn.AdaptiveAvgPool2d(size)(x),
        )


def test_clamp():
    x = tensor([-3, 0, 3])
    assert_values(fastops.nn.Clamp(-1, 2)(x), [-1, 0, 2])
    assert fastops.nn.Clamp(max=1, inplace=True)(x) is x
    assert_values(x, [-3, 0, 1])
    assert repr(fastops.nn.Clamp(max=1, inplace=True)) == "Clamp(min=None, max=1, inplace=True)"
    with pytest.raises(ValueError, match="at least one"):
        fastops.nn.Clamp()


def test_tensor_bounds_move_with_the_module():
    module = fastops.nn.Clamp(torch.tensor([0.0, 1.0])).to(DEVICE, torch.float16)
    assert list(module.state_dict()) == ["min"]
    assert_same(module(tensor([-1, -1], torch.float16)), tensor([0, 1], torch.float16))


@pytest.mark.falls_back
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (4,)])
@pytest.mark.parametrize(
    "capture",
    [
        lambda module: module,
        torch.fx.symbolic_trace,
        lambda module: torch.compile(module, fullgraph=True, backend="aot_eager"),
    ],
    ids=["eager", "fx", "compile"],
)
def test_a_number_beside_a_learned_bound(capture, shape, inplace):
    torch.compiler.reset()
    limit = torch.nn.Parameter(torch.full(shape, 2.0, device=DEVICE))
    x = tensor([-1, 1, 3, 4], grad=True)
    y = capture(fastops.nn.Clamp(0, limit, inplace))(x.clone())
    y.sum().backward()
    assert_values(y, [0, 1, 2, 2])
    assert_values(x.grad, [0, 1, 0, 0])
    assert_values(limit.grad.sum(), 2)


def test_a_number_beside_a_buffer():
    with uses("flat"):
        assert_values(fastops.nn.Clamp(tensor([0, 5, 9]), 7)(tensor([-1, 8, 1])), [0, 7, 7])


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("dtype", "bound_dtype", "low", "result"),
    [
        (torch.float16, torch.float16, 0.1, torch.float16),
        (torch.float16, torch.float32, 0.1, torch.float32),
        (torch.float64, torch.float32, 0.1, torch.float64),
        (torch.int64, torch.int64, 0.5, torch.float32),
        (torch.int64, torch.int64, 2**53 + 1, torch.int64),
    ],
)
def test_a_number_beside_a_tensor_is_rounded_once(dtype, bound_dtype, low, result):
    module = fastops.nn.Clamp(low, tensor([2**60], bound_dtype))
    assert_same(module(tensor([0], dtype)), tensor([low], result))


def test_mean():
    x = tensor([[1, 3], [5, 7]], torch.float16)
    assert_same(fastops.nn.Mean()(x), tensor(4, torch.float16))
    assert_same(fastops.nn.Mean(1, keepdim=True, dtype=torch.float32)(x), tensor([[2], [6]]))


def test_modules_survive_copying_and_saving():
    model = torch.nn.Sequential(
        fastops.nn.ReLU6(), fastops.nn.Clamp(0, 7), fastops.nn.Mean(0, True)
    )
    model.function = fastops.relu6
    for restored in restored_copies(model):
        assert_values(restored(tensor([9])), [6])
        assert restored.function is fastops.relu6


def test_training_matches_torch():
    def train(nn):
        torch.manual_seed(1)
        model = torch.nn.Sequential(
            torch.nn.Linear(8, 32),
            nn.Hardtanh(inplace=True),
            torch.nn.Linear(32, 32),
            nn.ReLU6(),
            torch.nn.Linear(32, 1),
        ).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        x = rand(64, 8)
        losses = []
        for _ in range(30):
            optimizer.zero_grad()
            losses.append((model(x) - x[:, :1].sign()).square().mean())
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses)

    ours = train(fastops.nn)
    assert ours[-1] < ours[0] / 2
    assert_same(ours, train(torch.nn))
