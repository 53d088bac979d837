"""`foreach`: a function of single tensors, on lists of them."""

import copy
import pickle
import random
import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastops
from fastops._fuse import lists
from tests.helpers import DEVICE, assert_same, channels_last, misaligned, rand, tensor

SHAPES = [(3, 5), (0,), (1,), (4099,), (2, 3, 4, 5), (7, 0, 2), (1, 1), (33, 128), (20_001,)]


def tensors(dtype=torch.float32, shapes=SHAPES):
    return [rand(*shape, dtype=dtype) for shape in shapes]


def as_defined(function, *args):
    count = len(next(x for x in args if isinstance(x, list)))
    each = [x if isinstance(x, list) else [x] * count for x in args]
    return [function(*own) for own in zip(*each, strict=True)]


def flat(results):
    if isinstance(results, dict):
        return flat(list(results.values()))
    if isinstance(results, (list, tuple)):
        return [x for part in results for x in flat(part)]
    return [results] if isinstance(results, torch.Tensor) else []


def check(function, *args, bitwise=False):
    """Results and writes. Returns the calls. `bitwise` compares with `fuse` of each."""
    others = copy.deepcopy(args)  # It keeps strides, offsets and shared memory.
    with fastops.record() as calls:
        results = fastops.foreach(function)(*args)
    expected = as_defined(fastops.fuse(function) if bitwise else function, *others)
    assert [type(x) for x in results] == [type(x) for x in expected]
    for ours, theirs in zip(flat([results, args]), flat([expected, others]), strict=True):
        if bitwise:
            assert_same(ours, theirs, strides=False)
        else:
            torch.testing.assert_close(ours, theirs, rtol=2e-5, atol=1e-4, equal_nan=True)
    return calls


def batch_sizes(calls):
    """Of each kernel, with 1 for each launch of a call that ran by itself."""
    sizes = (re.search(r"calls=(\d+)", call.plan) for call in calls)
    return [int(size[1]) if size else 1 for size in sizes]


def momentum_step(param, grad, momentum, lr):
    momentum.mul_(0.9).add_(grad)
    param.sub_(momentum * lr)


ELEMENTWISE = [
    lambda x, y, s: x * y + 2,
    lambda x, y, s: (x.lerp_(y, 0.25), y.mul_(s))[0],
    lambda x, y, s: torch.where(s > 0, x, y).clamp(-1, 3),
    lambda x, y, s: (F.silu(x) / (y.abs().sqrt() + 1e-3), x > y),
    lambda x, y, s: {"sign": torch.sign(x - y).to(torch.int8), "copy": y.clone()},
    lambda x, y, s: x.copy_(torch.maximum(x, y * s.exp())).half(),
    lambda x, y, s: x.zero_().masked_fill_(y < 0, 3),
]


@pytest.mark.parametrize("second", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("first", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("function", ELEMENTWISE)
def test_one_launch_gives_the_bits_of_fuse(function, first, second):
    if first is not second and function is ELEMENTWISE[1]:
        second = first  # lerp takes one dtype.
    calls = check(function, tensors(first), tensors(second), tensor(0.7), bitwise=True)
    assert batch_sizes(calls) == [len(SHAPES)]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int16])
def test_narrow_integers(dtype):
    calls = check(lambda x, y: (x.float() * y, x != 0), tensors(dtype), tensors(), bitwise=True)
    assert batch_sizes(calls) == [len(SHAPES)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 0, 0), (0, 3, 2), (4, 4, 4)])
def test_every_length_and_alignment_leaves_its_neighbours_alone(dtype, offsets):
    lengths = [*range(20), *range(505, 521), 2047, 2048, 2049, 9000]
    storages = [[rand(n + 32, dtype=dtype) for n in lengths] for _ in offsets]
    expected = copy.deepcopy(storages)

    def views(storages):
        return [[x[8 + k : k - 24] for x in own] for own, k in zip(storages, offsets, strict=True)]

    with fastops.record() as calls:
        fastops.foreach(momentum_step)(*views(storages), 0.1)
    as_defined(fastops.fuse(momentum_step), *views(expected), 0.1)
    assert batch_sizes(calls) == [len(lengths)]
    for ours, theirs in zip(flat(storages), flat(expected), strict=True):
        assert_same(ours, theirs)


def test_any_dense_layout_is_batched_and_kept():
    def make():
        x = rand(2, 3, 4, 5)
        return [x, channels_last(x), x.clone().permute(3, 1, 0, 2), misaligned(x, 1)]

    xs = make()
    assert batch_sizes(check(torch.mul, xs, make())) == [4]
    assert [y.stride() for y in fastops.foreach(torch.neg)(xs)] == [x.stride() for x in xs]


@pytest.mark.parametrize(
    "odd",
    [
        lambda: (rand(2, 3, 4, 5), channels_last(rand(2, 3, 4, 5))),
        lambda: (rand(6, 8)[:, ::2], rand(6, 4)),
        lambda: (rand(6, 8), rand(8)),
        lambda: (rand(9, dtype=torch.float64), rand(9, dtype=torch.float64)),
    ],
)
def test_a_call_that_fits_no_batch_runs_in_its_turn(odd):
    x, y = odd()
    xs, ys = [*tensors(), x, *tensors()], [*tensors(), y, *tensors()]
    assert batch_sizes(check(torch.Tensor.mul_, xs, ys)) == [len(SHAPES), 1, len(SHAPES)]


def test_there_is_one_trace_for_each_combination_of_dtypes():
    step = fastops.foreach(momentum_step)
    with mock.patch.object(lists, "trace", wraps=lists.trace) as trace:
        for lr, shapes in ((0.1, SHAPES), (0.2, SHAPES[::-2]), (0.3, [(5, 6, 7)] * 3)):
            args = [tensors(shapes=shapes) + tensors(torch.bfloat16, shapes) for _ in range(3)]
            with fastops.record() as calls:
                assert step(*args, lr=lr) == [None] * 2 * len(shapes)
            assert batch_sizes(calls) == [len(shapes)] * 2
    assert trace.call_count == 2


def test_thousands_of_tensors_take_a_few_launches():
    shapes = [(random.Random(n).randrange(40),) for n in range(1100)]
    calls = check(lambda x: x.mul_(x.sum()), tensors(shapes=shapes))
    assert [re.search(r"launches=(\d+)", call.plan)[1] for call in calls] == ["6", "3"]


def trust_ratio_step(param, grad, momentum, step, lr):
    step += 1
    update = momentum.lerp_(grad, 0.1) / (1 - 0.9**step)
    param.sub_(update * (lr * param.norm() / torch.linalg.vector_norm(update)))


SUMS = [
    lambda x, y: x.sum(),
    lambda x, y: (x.square().sum(), (x * y).sum(), x.norm(1), x.sum() + 1),
    lambda x, y: x / x.norm(),
    lambda x, y: torch.ones_like(x).sum(),
    lambda x, y: (x - y.sum() / 1000).square().sum().sqrt(),
    lambda x, y: x.mul_(x.abs().sum().rsqrt()).norm(),
]


@pytest.mark.parametrize("function", SUMS)
def test_sums_over_each_tensor(function):
    xs, ys = ([x.abs() for x in tensors()] for _ in range(2))
    assert set(batch_sizes(check(function, xs, ys))) == {len(SHAPES)}


STEPS = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.maximum(a, b * 0.5),
    lambda a, b: a.sigmoid().sum() / 5000,
    lambda a, b: (a * b).norm().log1p(),
    lambda a, b: torch.full_like(a, 0.25),
    lambda a, b: a.clone(),
    lambda a, b: a.copy_(a * 0.5 + b.sigmoid().sum().log1p()),
    lambda a, b: a.mul_(0.5),
]


def random_program(choose):
    """And its inputs."""
    steps = [(choose.choice(STEPS), *choose.choices(range(3 + i), k=2)) for i in range(6)]
    returned = choose.sample(range(9), 2)

    def program(x, y, scalar):
        values = [x, y, scalar]
        for step, a, b in steps:
            values.append(step(values[a], values[b]))
        return [values[i] for i in (*returned, 8)]

    return program, tensors(), tensors(), [rand() for _ in SHAPES]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_of_tensors_and_scalars(seed):
    calls = check(*random_program(random.Random(seed)))
    assert set(batch_sizes(calls)) == {len(SHAPES)}


def test_explain_describes_the_first_call():
    def scale(x, factor):
        return x * factor + 1

    xs, each = tensors(), fastops.foreach(scale)
    heading, account = fastops.explain(each, xs, factor=0.5).split("\n", 1)
    assert "first call" in heading and account == fastops.explain(scale, xs[0], 0.5)
    assert "empty" in fastops.explain(each, [], 0.5)


def test_a_long_sum_of_16_bits_is_accurate():
    xs = [rand(n, dtype=torch.bfloat16) + 100 for n in (1, 700_001, 65_536)]
    sums = fastops.foreach(lambda x: x.sum(dtype=torch.float32))(xs)
    expected = torch.stack([x.double().sum() for x in xs])
    torch.testing.assert_close(torch.stack(sums).double(), expected, rtol=3e-7, atol=0)


def test_each_call_may_have_and_write_its_own_scalars():
    steps = [tensor(float(i)) for i in range(len(SHAPES))]
    calls = check(trust_ratio_step, tensors(), tensors(), tensors(), steps, tensor(0.1))
    assert batch_sizes(calls) == [len(SHAPES)] * 3
    assert [x.item() for x in steps] == list(range(1, len(SHAPES) + 1))


def test_scalars_promote_as_in_each_call():
    shapes = [(), (3,), (), (2, 2)]
    scalars = [tensor(1 / 3) for _ in shapes]
    calls = check(torch.mul, tensors(torch.bfloat16, shapes), scalars, bitwise=True)
    assert batch_sizes(calls) == [2, 2]


def test_lists_of_numbers_and_none():
    def scale(x, factor, bias):
        return x * factor if bias is None else x * factor + bias

    xs = tensors(shapes=[(5,)] * 4)
    calls = check(scale, xs, [0.5, 2, 0.5, 2], [None, None, None, rand(5)])
    assert batch_sizes(calls) == [2, 1, 1]


ALIKE = [(4, 6), (5,), (4, 6), (2,), (5,), (2, 3, 4), (6, 4)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0.5 if x.ndim > 1 else x + 1,
        lambda x: x * x.dim(),
        lambda x: x * len(x),
        lambda x: x * x.shape[-1],
        lambda x: x.norm() / x.numel() ** 0.5,
        lambda x: x - x.mean(),
        lambda x: x / x.std(),
        lambda x: x * x.stride(0),
    ],
)
def test_a_function_that_looks_at_shapes_is_batched_by_shape(function):
    assert set(batch_sizes(check(function, tensors(shapes=ALIKE)))) == {1, 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0),
        lambda x: x.sum(-1, keepdim=True),
        lambda x: x.norm(2, 0),
        lambda x: x.norm(keepdim=True),
        lambda x: x.softmax(0),
        lambda x: x[0] * 2,
        lambda x: x.flatten() * 2,
        lambda x: x.flip(0) * 2,
        lambda x: x.transpose(0, -1) * 2,
        lambda x: x.abs().max(),
        lambda x: (x > 0).sum(),
        lambda x: x * torch.arange(x.shape[-1], device=x.device),
        lambda x: x * torch.ones(1, 1, 1, 1, device=x.device),
    ],
)
def test_what_is_not_elementwise_goes_by_each_tensors_own_shape(function):
    check(function, tensors(shapes=ALIKE))


def test_an_asked_for_memory_format_is_kept():
    xs = [channels_last(rand(2, 3, 4, 5)), rand(2, 3, 4, 5)]
    for function in (
        lambda x: (x * 2).contiguous(),
        lambda x: x.clone(memory_format=torch.contiguous_format),
    ):
        check(function, xs)
        assert all(y.is_contiguous() for y in fastops.foreach(function)(xs))


@pytest.mark.parametrize("shape", [(2,), (1,), (1, 1, 1)])
def test_a_tensor_with_dimensions_goes_to_every_call(shape):
    check(torch.mul, tensors(shapes=[(2,), (3, 2), (2, 2), ()]), rand(*shape))


def overlapping():
    x, y = rand(3000), rand(3000)
    return {
        "twice": ([x, y, x], [rand(3000) for _ in range(3)]),
        "read later": ([x, y], [rand(3000), x]),
        "read earlier": ([x, y], [y, rand(3000)]),
        "in part": ([x[:2000], x[1999:]], [rand(2000), rand(1001)]),
        "a scalar": ([x[5], y], [tensor(2.0), x[5]]),
        "a shared scalar": ([x, y], x[0]),
    }


@pytest.mark.parametrize("case", overlapping())
@pytest.mark.falls_back
def test_tensors_that_overlap_give_the_definitions_result(case):
    calls = check(lambda x, y: x.copy_(x * 2 + y), *overlapping()[case])
    assert "lists" not in {call.kernel for call in calls}


def test_tensors_that_only_touch_or_are_only_read_are_batched():
    x, y = rand(3000), rand(1000)
    assert batch_sizes(check(torch.Tensor.add_, list(x.split(1000)), [y] * 3)) == [3]
    xs = tensors()
    assert batch_sizes(check(torch.Tensor.mul_, xs, xs)) == [len(SHAPES)]


def test_a_scalar_that_every_call_writes_gets_each_write():
    total = tensor(0.0)
    check(lambda x, total: total.add_(x.abs().sum()), tensors(), total)
    assert total > 1000


def test_identity_is_that_of_each_call():
    xs, special = tensors(shapes=[(), (), ()]), tensor(5.0)
    xs[1] = special
    results = fastops.foreach(lambda x, y: x * 2 if x is y else x * 3)(xs, special)
    torch.testing.assert_close(results, [xs[0] * 3, special * 2, xs[2] * 3])
    same = fastops.foreach(torch.Tensor.neg_)(xs)
    assert all(a is b for a, b in zip(same, xs, strict=True))
    ((a, b),) = fastops.foreach(lambda x: (x.sum(),) * 2)([rand(4)])
    assert a is b


def test_autograd_sees_each_write():
    xs = [x.requires_grad_() for x in tensors()]
    loss = xs[3].square().sum()
    with torch.no_grad(), fastops.record() as calls:
        fastops.foreach(torch.Tensor.mul_)(xs, 2)
    assert batch_sizes(calls) == [len(SHAPES)]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_flow_through_each_call():
    xs = [x.requires_grad_() for x in tensors()]
    sum(fastops.foreach(lambda x: x.square().sum())(xs)).backward()
    torch.testing.assert_close([x.grad for x in xs], [2 * x for x in xs])


def test_a_copy_on_write_tensor_leaves_its_source_alone():
    x = rand(100)
    before, lazy = x.clone(), torch._lazy_clone(x)
    fastops.foreach(torch.Tensor.add_)([lazy], [x])
    torch.testing.assert_close([x, lazy], [before, 2 * before])


@pytest.mark.falls_back
def test_an_error_comes_in_its_turn():
    with torch.inference_mode():
        frozen = rand(3)
    for bad, message in ((frozen, "inference tensor"), (rand(3, grad=True), "leaf Variable")):
        xs = [tensor([1.0]), bad, tensor([1.0])]
        with pytest.raises(RuntimeError, match=message):
            fastops.foreach(torch.Tensor.mul_)(xs, 2)
        assert (xs[0].item(), xs[2].item()) == (2, 1)


@pytest.mark.falls_back
def test_a_function_that_cannot_be_fused_runs_as_written():
    seen = []

    def noted(x):
        seen.append(x.sum().item())
        return x

    with pytest.warns(RuntimeWarning, match="as written"):
        fastops.foreach(noted)([tensor([1.0, 2.0]), tensor(4.0)])
    assert seen == [3, 4]


def test_dropout_draws_for_each_call_in_turn():
    xs = tensors(shapes=[(64,), (8, 16)])
    outcomes = []
    for run in (fastops.foreach(F.dropout), lambda xs: as_defined(fastops.fuse(F.dropout), xs)):
        torch.manual_seed(1)
        outcomes.append(run(xs))
    torch.testing.assert_close(*outcomes)


def test_what_counts_as_a_list():
    def scale(x, y, pair):
        return x * y * pair[0] + pair[1]

    model, ys = nn.Linear(3, 3, device=DEVICE), (rand(3, 3), rand(3))
    expected = [x * y * 2 + 3 for x, y in zip(model.parameters(), ys, strict=True)]
    for xs in (model.parameters(), nn.ParameterList(model.parameters())):
        with torch.no_grad():
            torch.testing.assert_close(fastops.foreach(scale)(xs, pair=(2, 3), y=ys), expected)
    assert fastops.foreach(scale)([], [], (2, 3)) == []


def test_bad_arguments_are_refused_before_any_write():
    xs = tensors()
    before = copy.deepcopy(xs)
    with pytest.raises(ValueError, match=r"one length, but have \[9, 8\]"):
        fastops.foreach(torch.Tensor.add_)(xs, tensors()[:-1])
    torch.testing.assert_close(xs, before, rtol=0, atol=0)
    with pytest.raises(TypeError, match="no argument is a list"):
        fastops.foreach(torch.neg)(xs[0])
    with pytest.raises(TypeError, match="must be callable, not list"):
        fastops.foreach(xs)


def test_a_fused_function_stays_exact():
    def chain(x):
        return (x * 1.1 + 0.3) * x

    xs = tensors(torch.bfloat16)
    exact = fastops.foreach(fastops.fuse(chain, exact=True))(xs)
    for x, y in zip(xs, exact, strict=True):
        assert_same(y, fastops.fuse(chain, exact=True)(x), strides=False)
    assert not torch.equal(exact[-1], fastops.foreach(chain)(xs)[-1])


def test_a_method_reads_its_objects_settings_at_each_call():
    class Scaler:
        @fastops.foreach
        def scaled(self, x):
            return x * self.factor

    scaler, xs = Scaler(), tensors()
    for factor in (2.0, 3.0, tensor(0.5)):
        scaler.factor = factor
        with fastops.record() as calls:
            torch.testing.assert_close(scaler.scaled(xs), [x * factor for x in xs])
        assert batch_sizes(calls) == [len(SHAPES)]


@fastops.foreach
def doubled(x):
    """Twice that."""
    return x * 2


def test_it_is_named_and_stored_as_its_function():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice that.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    stored = pickle.dumps(fastops.foreach(fastops.fuse(momentum_step, exact=True)))
    assert b"fastops._" not in stored
    assert "exact=True" in repr(pickle.loads(stored))


@pytest.mark.falls_back
def test_torch_compile_sees_the_definition():
    xs = tensors(shapes=[(3,), (2, 2)])
    compiled = torch.compile(lambda xs: doubled(xs), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(xs), [x * 2 for x in xs])


def test_a_cap_on_blocks_changes_no_bit():
    xs, normalize = tensors(), fastops.foreach(lambda x: x / x.norm())
    with fastops.launch_limits(blocks=3):
        capped = normalize(xs)
    torch.testing.assert_close(capped, normalize(xs), rtol=0, atol=0)


@pytest.mark.gpu
def test_it_can_be_captured_in_a_graph():
    args = [tensors(), tensors(), tensors(), [tensor(0.0) for _ in SHAPES], tensor(0.1)]
    others, step = copy.deepcopy(args), fastops.foreach(trust_ratio_step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(*args)
    for lr in (0.1, 0.05, 0.2):
        args[-1].fill_(lr), others[-1].fill_(lr)
        graph.replay()
        step(*others)
    torch.testing.assert_close(args, others, rtol=0, atol=0)
    assert args[3][0] == 3


@pytest.mark.gpu
def test_a_tensor_of_more_than_2_to_the_31_elements():
    x = torch.ones(2**31 + 5, dtype=torch.bfloat16, device=DEVICE)
    x[-1] = 2**20
    (total,) = fastops.foreach(lambda x: x.mul_(2).sum(dtype=torch.float32))([x])
    assert (total.item(), x[-2].item(), x[-1].item()) == (2**32 + 2**21, 2, 2**21)
