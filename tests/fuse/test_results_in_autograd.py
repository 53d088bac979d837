"""Each result of a fused call has the edges in autograd's graph that it has in eager."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastops
from benchmarks import chains
from tests.helpers import DEVICE, assert_values, fused_launches, launches_of, rand, tensor, uses


class TwoHeads(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.a, self.b, self.checkpoints = nn.Linear(8, 8), nn.Linear(8, 8), checkpoints

    def forward(self, x):
        a = self.a(x)
        b = checkpoint(self.b, x, use_reentrant=True) if self.checkpoints else self.b(x)
        return a.pow(2).mean(), (b - 1).abs().mean()


def twins(plain):
    fastops.convert(ours := copy.deepcopy(plain.to(DEVICE)), fuse=True)
    assert fused_launches(ours, rand(4, 8, grad=True))
    return ours, plain


def test_each_loss_has_its_own_backward_and_step():
    models, x = twins(TwoHeads()), rand(4, 8, grad=True)
    for model in models:
        optimizers = [torch.optim.SGD(head.parameters(), 0.01) for head in (model.a, model.b)]
        for _ in range(3):
            for loss, optimizer in zip(model(x), optimizers, strict=True):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    torch.testing.assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize("checkpoints", [False, True])
def test_an_unused_head_is_not_reached(checkpoints):
    ours, _ = twins(TwoHeads(checkpoints))
    seen, before = [], ours.b.weight.clone()
    ours.b.weight.register_hook(seen.append)
    optimizer = torch.optim.AdamW(ours.parameters(), weight_decay=0.5)
    for _ in range(3):
        ours(rand(4, 8, grad=True))[0].backward()
        optimizer.step()
    assert (seen, ours.b.weight.grad) == ([], None)
    assert torch.equal(ours.b.weight, before)


def feeds(x):
    h = x * 2 + 1
    return h, h * h + 1


def test_a_result_that_another_uses_has_its_whole_gradient():
    h, y = fastops.fuse(feeds)(x := tensor([1], grad=True))
    h.retain_grad()
    (h + y).backward()
    assert_values(torch.cat([h.grad, x.grad]), [7, 14])


def add_norm(x, skip, weight):
    total = x + skip
    return total, F.rms_norm(total, total.shape[-1:], weight)


def three_in_a_row(x, skip, weight):
    first = x.sin() * weight
    second = first * skip + x
    return first, second, (second * first).tanh()


def overwrites(x, skip, weight):
    x.mul_(weight)
    return x * skip, x, (skip + 1).sin()


def twice(x, skip, weight):
    return x * skip, x * skip, (x * skip) * weight


def view_of_an_input(x, skip, weight):
    columns = x.t()
    return columns, (columns * skip.t()).sin()


def view_of_a_result(x, skip, weight):
    total = (x * weight + skip).view(3, 2, 4)
    return total, F.rms_norm(total, (4,)) * total


def view_of_a_view(x, skip, weight):
    columns = (x * weight + skip).t()
    return columns, columns[1:]


def view_that_is_added_in_place(x, skip, weight):
    row = skip[0]
    x.add_(row * weight)
    return row, x


OBSERVERS = {
    "nothing": lambda y, seen: None,
    "hook": lambda y, seen: y.register_hook(lambda grad: seen.append(grad) or grad * 2),
    "prehook": lambda y, seen: y.grad_fn.register_prehook(lambda grads: seen.append(grads[0])),
    "retain_grad": lambda y, seen: y.retain_grad(),
}


def observed(function, values, used, watched, observer):
    leaves, seen = [x.clone().requires_grad_() for x in values], []
    reached = [[] for _ in leaves]
    inputs = [x * 1 for x in leaves]
    for x, calls in zip(inputs, reached, strict=True):
        x.register_hook(calls.append)
    results = function(*inputs)
    total = sum(results[i].cos().sum() for i in used)
    if observer == "grad":
        return torch.autograd.grad(total, [results[watched], leaves[0]], allow_unused=True)
    OBSERVERS[observer](results[watched], seen)
    total.backward()
    kept = results[watched].grad if observer == "retain_grad" else None
    return seen, kept, reached, [x.grad for x in leaves]


IN_PARTS = pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:fastops.fuse runs")
VIEWS = view_of_an_input, view_of_a_result, view_of_a_view, view_that_is_added_in_place


@pytest.mark.parametrize("observer", [*OBSERVERS, "grad"])
@pytest.mark.parametrize(
    "function",
    [
        *(add_norm, three_in_a_row, overwrites, twice),
        *(pytest.param(function, marks=IN_PARTS) for function in VIEWS),
    ],
)
def test_all_that_can_be_seen_of_backward(function, observer):
    values = [rand(*shape).double() / 4 for shape in ((3, 8), (3, 8), (8,))]
    fused, places = fastops.fuse(function), range(len(function(*copy.deepcopy(values))))
    subsets = [x for count in places for x in itertools.combinations(places, count + 1)]
    for used, watched in itertools.product(subsets, places):
        torch.testing.assert_close(
            *(observed(f, values, used, watched, observer) for f in (fused, function)),
            msg=f"results {used} are used, and {watched} is watched",
        )


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
@pytest.mark.parametrize(("grad", "launches"), [(True, 2), (False, 1)])
def test_a_returned_view_that_feeds_a_result_is_a_break_only_for_autograd(grad, launches):
    args = rand(3, 8, grad=grad), rand(3, 8), rand(8)
    assert launches_of(fastops.fuse(view_of_a_result), *args)[1] == launches


def scaled_cube(x, weight):
    h = x * weight
    return h, h * h * h


def test_a_second_derivative_by_a_result_that_backward_could_recompute():
    h, y = fastops.fuse(scaled_cube)(tensor([1, 2], grad=True), tensor([3, 4], grad=True))
    (first,) = torch.autograd.grad(y.sum(), h, create_graph=True)
    assert_values(torch.autograd.grad(first.sum(), h)[0], [18, 48])


def test_results_that_share_an_input_go_backward_in_turn():
    fused, x = fastops.fuse(lambda x: (x.sin(), x.cos() * 2)), rand(8, grad=True)
    for y in fused(x):
        y.sum().backward()
    torch.testing.assert_close(x.grad, x.cos() - 2 * x.sin())


def test_a_result_that_saved_nothing_goes_backward_twice():
    y = fastops.fuse(lambda x: x * 2 + 1)(x := tensor([1], grad=True))
    y.backward()
    y.backward()
    assert_values(x.grad, [4])


def test_threads_go_backward_through_one_call():
    args = rand(3, 8, grad=True), rand(3, 8, grad=True), rand(8, grad=True)
    losses = [sum(y.sin().sum() for y in f(*args)) for f in (fastops.fuse(add_norm), add_norm)]
    expected = torch.autograd.grad(losses[1], args)
    with ThreadPoolExecutor(4) as pool:
        for grads in pool.map(
            lambda _: torch.autograd.grad(losses[0], args, retain_graph=True), range(40)
        ):
            torch.testing.assert_close(grads, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.falls_back
def test_a_sparse_gradient():
    def function(w, x):
        return w * x + w

    w, x, rows = rand(5, 4, grad=True), rand(5, 4), torch.tensor([1, 3, 1], device=DEVICE)
    ours, theirs = (
        torch.autograd.grad(F.embedding(rows, f(w, x), sparse=True).sum(), w)[0]
        for f in (fastops.fuse(function), function)
    )
    assert ours.layout == theirs.layout
    torch.testing.assert_close(ours.to_dense(), theirs.to_dense())


def rotate_both(q, k, cos, sin):
    return tuple(chains.rope(x, cos, sin) for x in (q, k))


def test_a_residual_with_a_norm_has_one_backward_kernel():
    args = rand(64, 8, grad=True), rand(64, 8, grad=True), rand(8, grad=True)
    results = fastops.fuse(add_norm)(*args)
    with uses("rows"):
        torch.autograd.grad(results, args, [rand(64, 8)] * 2)


def test_rotary_embeddings_have_a_kernel_for_each_tensor():
    q, k = rand(4, 5, 8, grad=True), rand(2, 5, 8, grad=True)
    results = fastops.fuse(rotate_both)(q, k, rand(5, 8), rand(5, 8))
    with uses("pointwise", "pointwise"):
        torch.autograd.grad(results, (q, k), [torch.ones_like(y) for y in results])
