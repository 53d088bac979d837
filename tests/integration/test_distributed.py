"""torch.distributed: two gloo ranks anywhere, and NCCL on each GPU there is."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import fastops
from tests import backend
from tests.helpers import DEVICE, ON_GPU
from tests.models import test_convolutional, test_no_logits
from tests.optim import test_adamw
from tests.programs import PROGRAMS, assert_close, make_input, make_program, on_our_kernels

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not dist.is_available(), reason="needs torch.distributed"),
]


def run_rank(rank, ranks, library, store, checks):
    backend.set_up()
    if library == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(library, f"file://{store}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    for check in checks:
        check(rank, ranks)
    dist.barrier()
    dist.destroy_process_group()
    # gloo's threads may still be freeing tensors, and abort if Python is shutting down by then.
    if library == "gloo":
        os._exit(0)


def check_data_parallel(wrap, rank, ranks):
    for name in PROGRAMS:
        program, x = make_program(name), make_input(2 * ranks)
        expected = on_our_kernels(copy.deepcopy(program), x)[2:]
        parallel = wrap(program)
        with fastops.strict(), fastops.enabled():
            (parallel(x.chunk(ranks)[rank]).square().sum() * ranks).backward()
        grads = [parameter.grad for parameter in program.parameters()]
        assert_close([g.full_tensor() if isinstance(g, DTensor) else g for g in grads], expected)


def check_ddp(rank, ranks):
    check_data_parallel(DistributedDataParallel, rank, ranks)


def check_fsdp(rank, ranks):
    check_data_parallel(fully_shard, rank, ranks)


def check_no_logits(wrap, reason, rank, ranks):
    ours, plain, report = test_no_logits.twins()
    tokens = torch.randint(test_no_logits.CLASSES, (2 * ranks, 9), device=DEVICE)
    parallel, own = wrap(ours), tokens.chunk(ranks)[rank]
    for _ in range(2):
        parallel(own, own).loss.backward()
        plain(tokens, tokens).loss.backward()
    assert reason in str(report)
    grads = [parameter.grad for parameter in ours.parameters()]
    grads = [g.full_tensor() if isinstance(g, DTensor) else g for g in grads]
    torch.testing.assert_close(grads, [parameter.grad for parameter in plain.parameters()])


def check_no_logits_under_ddp(rank, ranks):
    check_no_logits(DistributedDataParallel, "skipped 2 times", rank, ranks)


def check_no_logits_under_fsdp(rank, ranks):
    def with_own_unit(model):
        fully_shard([model.embed, model.head])
        return fully_shard(model)

    check_no_logits(fully_shard, "skipped 2 times", rank, ranks)
    check_no_logits(with_own_unit, "kept 2 times, since the head is a ", rank, ranks)


def check_resnet_under_ddp(rank, ranks):
    model = test_convolutional.pretrained_resnet()
    torch.manual_seed(rank)
    with fastops.strict():
        test_convolutional.check_fine_tuning(model, DistributedDataParallel)


def check_dtensor(rank, ranks):
    """On the CPU, which is all that gloo's collectives are sure to take."""
    mesh = init_device_mesh("cpu", (ranks,))
    x, mask = torch.randn(4, 6) * 4, torch.rand(4, 1) > 0.3
    scale = torch.randn(6)
    spread = [
        distribute_tensor(x, mesh, [Shard(0)]),
        distribute_tensor(mask, mesh, [Shard(0)]),
        distribute_tensor(scale, mesh, [Replicate()]),
    ]
    for op in [
        lambda x, mask, scale: fastops.relu6(x) + fastops.hardswish(x) + fastops.clamp(x, 0, 1),
        lambda x, mask, scale: fastops.contiguous(fastops.copy(x, dtype=torch.float64).t()),
        lambda x, mask, scale: fastops.mean(x, 0),
        lambda x, mask, scale: fastops.sum(x, 0),
        lambda x, mask, scale: fastops.scale_clamp(x, scale, 1, 0, 6),
        lambda x, mask, scale: fastops.masked_mean(x, mask, 0),
        lambda x, mask, scale: fastops.clamp_mean(x, 0, 6, 0),
        lambda x, mask, scale: fastops.clamped_swiglu(x, 7),
    ]:
        with fastops.enabled():
            result = op(*spread)
        assert isinstance(result, DTensor)
        torch.testing.assert_close(result.full_tensor(), op(x, mask, scale))


def check_sharded_adamw(rank, ranks):
    """With a parameter whose rows do not divide evenly, and one that is not sharded."""

    def make_model():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(6, 7), torch.nn.Linear(7, 1)).to(DEVICE)

    model, plain = make_model(), make_model()
    fully_shard(model, mesh=init_device_mesh(DEVICE.type, (ranks,)))
    extras = [torch.nn.Parameter(torch.ones(3, device=DEVICE)) for _ in range(2)]
    ours = fastops.optim.AdamW([*model.parameters(), extras[0]], lr=0.1, max_grad_norm=0.5)
    theirs = torch.optim.AdamW([*plain.parameters(), extras[1]], lr=0.1)
    for _ in range(3):
        x = torch.randn(2 * ranks, 6, device=DEVICE)
        (model(x.chunk(ranks)[rank]).square().mean() + extras[0].sum()).backward()
        (plain(x).square().mean() + extras[1].sum()).backward()
        with fastops.strict(), fastops.record() as calls:
            ours.step()
        assert {call.kernel for call in calls} == {"lists"}
        norm = torch.nn.utils.clip_grad_norm_(theirs.param_groups[0]["params"], 0.5)
        theirs.step()
        torch.testing.assert_close(ours.grad_norm, norm)
        ours.zero_grad(), theirs.zero_grad()
        ours.load_state_dict(ours.state_dict())
    whole = [x.full_tensor() for x in model.parameters()]
    torch.testing.assert_close([*whole, extras[0]], [*plain.parameters(), extras[1]])


def check_replicas_round_alike(rank, ranks):
    weights = test_adamw.after_small_steps(seed=rank, stochastic_rounding=True).cpu()
    every = [torch.empty_like(weights) for _ in range(ranks)]
    dist.all_gather(every, weights)
    assert (weights < 1).any()
    assert torch.equal(*every)


def spawn(ranks, library, folder, *checks):
    torch.multiprocessing.spawn(run_rank, (ranks, library, folder / "store", checks), ranks)


def test_ddp_and_dtensor_on_two_gloo_ranks(tmp_path):
    spawn(2, "gloo", tmp_path, check_ddp, check_no_logits_under_ddp, check_dtensor)


def test_adamw_on_two_gloo_ranks(tmp_path):
    # On a GPU, gloo is not sure to have FSDP's collectives.
    spawn(2, "gloo", tmp_path, check_replicas_round_alike, *[check_sharded_adamw] * (not ON_GPU))


def test_a_pretrained_resnet_under_ddp(tmp_path):
    test_convolutional.pretrained_resnet()  # Downloads it, or skips.
    spawn(2, "gloo", tmp_path, check_resnet_under_ddp)


@pytest.mark.gpu
def test_ddp_and_fsdp2_under_nccl(tmp_path):
    checks = check_ddp, check_fsdp, check_no_logits_under_ddp, check_no_logits_under_fsdp
    spawn(min(torch.cuda.device_count(), 2), "nccl", tmp_path, *checks, check_sharded_adamw)
