"""`fastops.optim.AdamW` beside PyTorch's."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastops
from fastops._fuse.ir.stochastic_rounding import round_stochastically
from fastops._fuse.runtime.cache import MAX_TRACES
from tests.helpers import DEVICE, INF, NAN, channels_last, rand, tensor

SHAPES = [(3, 5), (0,), (1,), (4099,), (2, 3, 4, 5), ()]


def parameters(dtype=torch.float32, shapes=SHAPES):
    return [nn.Parameter(rand(*shape, dtype=dtype)) for shape in shapes]


def params_of(optimizer):
    return [x for group in optimizer.param_groups for x in group["params"]]


def give_gradients(*optimizers):
    for first, *others in zip(*map(params_of, optimizers), strict=True):
        first.grad = torch.randn_like(first) * 3
        for other in others:
            other.grad = first.grad.to(other.dtype, copy=True)


def twins(params, own_options=(), **options):
    """`params` may be groups."""
    theirs = torch.optim.AdamW(copy.deepcopy(params), **copy.deepcopy(options))
    return fastops.optim.AdamW(params, **options, **dict(own_options)), theirs


def assert_alike(ours, theirs):
    def everything(optimizer):
        return params_of(optimizer), optimizer.state_dict()["state"]

    torch.testing.assert_close(everything(ours), everything(theirs), check_device=False)


def check_steps(ours, theirs, count=4):
    for _ in range(count):
        give_gradients(ours, theirs)
        ours.step()
        if limit := ours.max_grad_norm:
            norm = nn.utils.clip_grad_norm_(params_of(theirs), limit)
            torch.testing.assert_close(ours.grad_norm, norm, check_device=False)
        theirs.step()
    assert_alike(ours, theirs)


def optimizer_inputs():
    from torch.testing._internal.common_optimizers import optim_db

    (info,) = (x for x in optim_db if x.optim_cls is torch.optim.AdamW)
    return info


def test_it_takes_pytorchs_arguments():
    ours, theirs = (
        [(x.name, x.kind, x.default) for x in inspect.signature(kind).parameters.values()]
        for kind in (fastops.optim.AdamW, torch.optim.AdamW)
    )
    assert ours[:-2] == theirs


def test_pytorchs_own_inputs():
    inputs = optimizer_inputs().optim_inputs_func(device=str(DEVICE), dtype=torch.float32)
    assert len(inputs) >= 5
    for one in inputs:
        ours, theirs = twins(parameters(), **one.kwargs)
        with fastops.record() as calls:
            check_steps(ours, theirs)
        assert {call.kernel for call in calls} == {"lists"}, one.desc


@pytest.mark.falls_back
def test_pytorchs_own_errors():
    inputs = optimizer_inputs().optim_error_inputs_func(device="cpu", dtype=torch.float32)
    assert len(inputs) >= 5
    for one in inputs:
        given, is_warning = one.optimizer_error_input, issubclass(one.error_type, Warning)
        expect = pytest.warns if is_warning else pytest.raises
        with expect(one.error_type, match=one.error_regex):
            params = parameters() if given.params is None else given.params
            fastops.optim.AdamW(params, **given.kwargs).step()


@pytest.mark.parametrize("limit", [0, -1.0, NAN])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="Invalid max_grad_norm"):
        fastops.optim.AdamW(parameters(), max_grad_norm=limit)


def test_a_sparse_gradient_is_refused_before_any_write():
    params = parameters(shapes=[(3,), (3,)])
    before = copy.deepcopy(params)
    params[0].grad, params[1].grad = rand(3), rand(3).to_sparse()
    with pytest.raises(RuntimeError, match="does not support sparse gradients"):
        fastops.optim.AdamW([{"params": x} for x in params]).step()
    torch.testing.assert_close(params, before, rtol=0, atol=0)


@pytest.mark.parametrize("betas", [(0.0, 0.0), (0.5, 0.99999)])
def test_extreme_betas(betas):
    check_steps(*twins(parameters(), lr=0.1, betas=betas))


@pytest.mark.parametrize("limit", [0.5, 1e6])
def test_clipping_spans_the_groups_and_writes_no_gradient(limit):
    groups = [{"params": parameters(), "weight_decay": 0.5}, {"params": parameters(), "eps": 1e-2}]
    ours, theirs = twins(groups, {"max_grad_norm": limit}, lr=0.1)
    check_steps(ours, theirs)
    grads = [x.grad.clone() for x in params_of(ours)]
    ours.step()
    torch.testing.assert_close([x.grad for x in params_of(ours)], grads, rtol=0, atol=0)


def test_a_step_takes_three_kernels_for_any_number_of_parameters():
    optimizer = fastops.optim.AdamW(parameters(shapes=[(n, 2) for n in range(99)]), max_grad_norm=1)
    give_gradients(optimizer)
    with fastops.record() as calls:
        optimizer.step()
    assert [call.kernel for call in calls] == ["lists"] * 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_rounded_once(dtype):
    ours = fastops.optim.AdamW(parameters(dtype), lr=0.1, max_grad_norm=50)
    give_gradients(ours)
    ours.step()
    wide = [nn.Parameter(x.double()) for x in params_of(ours)]
    theirs = torch.optim.AdamW(wide)
    theirs.load_state_dict(copy.deepcopy(ours.state_dict()))
    give_gradients(ours, theirs)
    nn.utils.clip_grad_norm_(wide, 50)
    ours.step(), theirs.step()
    info = torch.finfo(dtype)
    for x, y in zip(params_of(ours), wide, strict=True):
        pairs = [(x, y), *((ours.state[x][k], theirs.state[y][k]) for k in theirs.state[y])]
        for own, exact in pairs:
            torch.testing.assert_close(
                own.double(), exact.double(), rtol=0.51 * info.eps, atol=1e-6, check_device=False
            )


@pytest.mark.falls_back
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_other_dtypes(dtype):
    check_steps(*twins(parameters(dtype), {"max_grad_norm": 2}, lr=0.1, amsgrad=True))


def test_parameters_with_no_gradient_count_their_own_steps():
    ours, theirs = twins(parameters(), {"max_grad_norm": 1e9}, lr=0.1)
    ours.step()
    assert ours.grad_norm is None
    for absent in (0, 3, 0):
        give_gradients(ours, theirs)
        for optimizer in (ours, theirs):
            params_of(optimizer)[absent].grad = None
            optimizer.step()
    assert_alike(ours, theirs)


def test_channels_last_parameters_take_gradients_of_any_layout():
    ours, theirs = twins([nn.Parameter(channels_last(rand(2, 3, 4, 5)))], lr=0.1)
    check_steps(ours, theirs)
    grad = rand(2, 3, 4, 5)
    for optimizer in (ours, theirs):
        params_of(optimizer)[0].grad = grad
        optimizer.step()
    assert_alike(ours, theirs)


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1), torch.tensor([0.1], device=DEVICE)])
def test_a_scheduler_sets_the_rate_and_the_betas(lr):
    ours, theirs = twins(parameters(), lr=copy.deepcopy(lr), foreach=False)
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(x, 0.3, 8) for x in (ours, theirs)]
    for _ in range(6):
        check_steps(ours, theirs, 1)
        for scheduler in schedulers:
            scheduler.step()
    assert ours.param_groups[0]["lr"] == theirs.param_groups[0]["lr"] < 0.2


def test_a_new_rate_at_every_step_stays_on_our_kernel():
    ours, theirs = twins(parameters(shapes=[(3,)]))
    for rate in np.linspace(0, 0.01, 2 * MAX_TRACES):
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = rate
        check_steps(ours, theirs, 1)


def test_a_closure_and_the_hooks_run_once():
    optimizer, seen = fastops.optim.AdamW(params := parameters()), []
    torch.optim.AdamW(parameters())  # This wraps the base class's step with the hooks too.
    optimizer.register_step_post_hook(lambda *_: seen.append("hook"))

    def closure():
        seen.append("closure")
        params[0].sum().backward()
        return 7

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    assert seen == ["closure", "hook"]
    assert optimizer.state[params[0]]["step"] == 1


@pytest.mark.parametrize("unscales_first", [False, True])
@pytest.mark.parametrize("options", [{}, {"fused": True}, {"max_grad_norm": 20}], ids=str)
def test_a_grad_scaler_unscales_and_skips(options, unscales_first):
    ours, theirs = twins(parameters(), options, lr=0.1)
    scalers = [torch.amp.GradScaler(DEVICE.type, 2.0**10) for _ in range(2)]
    for factor in (INF, 1, 2, NAN, 3):
        unscaled = []
        for optimizer, scaler in zip((ours, theirs), scalers, strict=True):
            optimizer.zero_grad()
            scaler.scale(sum(x.square().sum() for x in params_of(optimizer)) * factor).backward()
            if optimizer is theirs or unscales_first:
                scaler.unscale_(optimizer)
            if optimizer is theirs:
                unscaled = params_of(theirs)[0].grad.clone()
                nn.utils.clip_grad_norm_(params_of(theirs), ours.max_grad_norm or 1e9)
            scaler.step(optimizer)
            scaler.update()
    assert_alike(ours, theirs)
    torch.testing.assert_close(params_of(ours)[0].grad, unscaled)
    assert ours.state[params_of(ours)[0]]["step"] == 3
    assert scalers[0].get_scale() == scalers[1].get_scale() == 2.0**8


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"amsgrad": True}], ids=str)
def test_state_dicts_go_both_ways(options):
    ours, theirs = twins(parameters(), lr=0.1, **options)
    check_steps(ours, theirs)
    states = [through_a_file(x.state_dict()) for x in (ours, theirs)]
    assert states[0]["param_groups"] == states[1]["param_groups"]
    torch.testing.assert_close(states[0]["state"], states[1]["state"])
    ours, theirs = fastops.optim.AdamW(params_of(ours)), torch.optim.AdamW(params_of(theirs))
    ours.load_state_dict(states[1]), theirs.load_state_dict(states[0])
    with fastops.record() as calls:
        check_steps(ours, theirs)
    assert {call.kernel for call in calls} == {"lists"}
    assert ours.state[params_of(ours)[0]]["step"] == 8


def test_a_copy_goes_on_with_the_same_bits():
    params = parameters(torch.bfloat16, SHAPES[:-1])
    ours = fastops.optim.AdamW(params, max_grad_norm=1, stochastic_rounding=True)
    give_gradients(ours)
    ours.step()
    stored = pickle.dumps(ours)
    assert b"fastops._" not in stored
    torch.manual_seed(5)
    optimizers = ours, pickle.loads(stored), copy.deepcopy(ours)
    give_gradients(*optimizers)
    for optimizer in optimizers:
        optimizer.step()
        torch.testing.assert_close(params_of(optimizer), params, rtol=0, atol=0)


@pytest.mark.falls_back
def test_a_differentiable_step_has_pytorchs_gradient():
    from torch.testing._internal.common_utils import set_default_dtype

    start, grad = rand(5, dtype=torch.float64), rand(5, dtype=torch.float64)
    outcomes = []
    for kind in (fastops.optim.AdamW, torch.optim.AdamW):
        leaves = [x.clone().requires_grad_() for x in (start, grad)]
        param = leaves[0].clone()
        optimizer = kind([param], lr=0.1, eps=0.5, differentiable=True)
        for factor in (1, -3):
            param.grad = leaves[1] * factor + 1
            with set_default_dtype(torch.float64):  # Or PyTorch's bias corrections are float32.
                optimizer.step()
        outcomes.append([param, *torch.autograd.grad(param.square().sum(), leaves)])
    torch.testing.assert_close(*outcomes)


@pytest.mark.falls_back
@pytest.mark.slow
def test_a_compiled_step_is_right():
    ours, theirs = twins(parameters(shapes=[(3,), (2, 2)]), {"max_grad_norm": 1}, lr=0.1)
    ours.step = torch.compile(ours.step, backend="aot_eager")
    check_steps(ours, theirs)


def final_loss(make_optimizer, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(DEVICE, dtype)
    x = torch.randn(128, 8, device=DEVICE)
    y, optimizer = x[:, :1].sin() + x[:, 1:2] * x[:, 2:3], make_optimizer(model.parameters())
    for _ in range(300):
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x.to(dtype)).float(), y)).backward()
        optimizer.step()
    return loss.item()


def test_it_converges_as_pytorchs_does():
    def loss_of(kind, dtype=torch.float32, **options):
        return final_loss(lambda params: kind(params, lr=3e-3, **options), dtype)

    expected = loss_of(torch.optim.AdamW)
    assert expected < 0.1
    assert loss_of(fastops.optim.AdamW) == pytest.approx(expected, rel=1e-3)
    rounded = loss_of(fastops.optim.AdamW, torch.bfloat16, stochastic_rounding=True)
    assert rounded == pytest.approx(expected, rel=0.2)


def after_small_steps(seed=0, layout=lambda x: x, **options):
    """Each of 20 steps takes 1e-4 from weights of 1, whose next lower value is 1 - 2^-8."""
    torch.manual_seed(seed)
    params = [nn.Parameter(layout(torch.ones(8192, device=DEVICE).bfloat16())) for _ in range(2)]
    optimizer = fastops.optim.AdamW(params, lr=1e-4, weight_decay=0, **options)
    for _ in range(20):
        for param in params:
            param.grad = torch.ones_like(param)
        optimizer.step()
    return torch.stack(params).detach().float()


def check_mean_of_small_steps(weights):
    assert weights.mean().item() == pytest.approx(1 - 20 * 1e-4, abs=1e-4)
    # Each step is a draw of its own: the weights that never moved are as many as chance has it.
    assert (weights == 1).float().mean().item() == pytest.approx((1 - 0.0256) ** 20, abs=0.02)


def test_stochastic_rounding_keeps_small_updates():
    assert after_small_steps().eq(1).all()
    weights = after_small_steps(stochastic_rounding=True)
    check_mean_of_small_steps(weights)
    for others in (weights[1], *(weights[0].roll(n) for n in (1, 2, 8, 256, 512, 2048))):
        assert torch.corrcoef(torch.stack([weights[0], others]))[0, 1].abs() < 0.05


@pytest.mark.falls_back
def test_stochastic_rounding_outside_the_lists_kernel():
    with fastops.record() as calls:
        weights = after_small_steps(layout=lambda x: x[::2], stochastic_rounding=True)
    assert all(call.fallback for call in calls)
    check_mean_of_small_steps(weights)


def test_stochastic_rounding_follows_the_seed_and_draws_nothing():
    first = after_small_steps(1, stochastic_rounding=True)
    drawn = rand(4)
    assert torch.equal(first, after_small_steps(1, stochastic_rounding=True))
    assert not torch.equal(first, after_small_steps(2, stochastic_rounding=True))
    torch.manual_seed(1)
    assert torch.equal(drawn, rand(4))


@pytest.mark.parametrize("in_kernel", [False, True])
def test_stochastic_rounding_leaves_what_bfloat16_has(in_kernel):
    x = tensor([0.0, -0.0, 1.5, -3.0, INF, -INF, NAN, 2.0**-130] * 100)
    x.view(torch.int32)[6] = 2**31 - 1  # A NaN to which any noise would carry.
    function = fastops.foreach(round_stochastically) if in_kernel else round_stochastically
    result = function([x] if in_kernel else x, tensor(3.0), 7)
    torch.testing.assert_close(
        result[0] if in_kernel else result, x, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.gpu
def test_a_step_never_waits_and_so_can_be_captured():
    ours, theirs = twins(parameters(), {"max_grad_norm": 1}, lr=tensor(0.1), capturable=True)
    check_steps(ours, theirs, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours.step()
    for rate in (0.2, 0.05):
        for optimizer in (ours, theirs):
            optimizer.param_groups[0]["lr"].fill_(rate)
        for x, y in zip(params_of(ours), params_of(theirs), strict=True):
            y.grad.copy_(x.grad.normal_())
        graph.replay()
        nn.utils.clip_grad_norm_(params_of(theirs), 1)
        theirs.step()
    assert_alike(ours, theirs)


@pytest.mark.gpu
@pytest.mark.falls_back
def test_parameters_on_the_cpu_and_the_gpu():
    params = [nn.Parameter(torch.randn(9, device=device)) for device in ("cpu", "cuda") * 2]
    check_steps(*twins(params, {"max_grad_norm": 1}, lr=0.1))
