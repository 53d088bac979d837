"""Times `fastops.fuse` beside eager PyTorch, torch.compile and the memory limit."""

import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from tqdm import tqdm

# Last, so that an installed fastops wins over an unbuilt checkout.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import measure, report, run, timing
from benchmarks.chains import CHAINS, SMALL_CHAINS, Chain, builtin_rms_norm
from benchmarks.operands import make_operands
from benchmarks.report import Result

Operands = dict[str, Tensor]
Function = Callable[..., Any]


def as_tuple(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def bytes_moved(chain: Chain) -> int:
    """Each input and output once. Backward adds the gradients, and what it must read again."""
    operands = make_operands(chain.setup, "meta")
    if chain.passes:
        return chain.passes * next(iter(operands.values())).nbytes
    versions = {name: x._version for name, x in operands.items()}
    results = as_tuple(chain.function(*operands.values()))
    written = [x for name, x in operands.items() if x._version > versions[name]]
    outputs = {id(x): x for x in (*results, *written)}.values()
    again = [operands[name] for name in f"{chain.trains} {chain.rereads}".split()]
    moved = [*operands.values(), *outputs, *again, *(results if chain.trains else ())]
    return sum(x.nbytes for x in moved)


def make_step(chain: Chain, function: Function, operands: Operands) -> timing.Call:
    if not chain.trains:
        return partial(function, *operands.values())
    torch.manual_seed(0)
    out = chain.function(*operands.values())
    incoming = torch.randn_like(out, dtype=torch.bfloat16).to(out.dtype)

    def step() -> tuple[Tensor, ...]:
        leaves = {name: operands[name].detach().requires_grad_() for name in chain.trains.split()}
        result = function(*(operands | leaves).values())
        return torch.autograd.grad(result, list(leaves.values()), incoming)

    return step


def check(chain: Chain, operands: Operands) -> list[str]:
    """No further from float64 than eager is. Returns what ran."""

    def flat_result(function: Function, convert: Callable[[Tensor], Tensor]) -> Tensor:
        result = make_step(chain, function, {name: convert(x) for name, x in operands.items()})()
        return torch.cat([part.flatten().double() for part in as_tuple(result)])

    def same_mask(x: Tensor, p: float) -> Tensor:
        ones = torch.ones_like(x, dtype=next(iter(operands.values())).dtype)
        return x * torch.dropout(ones, p, True).bool() / (1 - p)

    # A function's own upcast must not take the truth down to float32, and float64 has other masks.
    with (
        mock.patch.object(Tensor, "float", Tensor.double),
        mock.patch("torch.nn.functional.dropout", same_mask),
    ):
        truth = flat_result(chain.function, lambda x: x.double() if x.is_floating_point() else x)
    with fastops.strict(), fastops.record() as calls:
        ours = flat_result(fastops.fuse(chain.function), torch.clone)
    errors = [
        (x - truth).abs().mean().item() for x in (ours, flat_result(chain.function, torch.clone))
    ]
    # In float32 both round alike, but for the order of the terms of a sum or a gradient. With few
    # results, which is nearer is then luck, as long as ours are within the last place.
    sums = any(call.kernel != "pointwise" for call in calls)
    reorders = chain.trains or chain.reorders or sums
    allowed = errors[1] * (1.25 if reorders and "f32" in chain.setup else 1.001)
    last_place = torch.finfo(torch.float32).eps * truth.abs().mean().item()
    if not errors[0] <= max(allowed, last_place * sums):
        raise AssertionError(f"{chain}: the mean error is {errors[0]}, and eager's {errors[1]}")
    return [str(call) for call in calls]


def compiled(chain: Chain) -> Function:
    torch.compiler.reset()
    return torch.compile(chain.function, dynamic=False)


def functions_of(chain: Chain, with_compile: bool) -> dict[str, Function]:
    functions = {"fastops": fastops.fuse(chain.function), "eager": chain.function}
    return functions | ({"compile": compiled(chain)} if with_compile else {})


def precompile(chain: Chain, with_compile: bool) -> None:
    """Fills our cache on disk and torch.compile's, from another process."""
    operands = make_operands(chain.setup, "cuda")
    timing.specialized(make_step(chain, fastops.fuse(chain.function), operands))
    if with_compile:
        make_step(chain, compiled(chain), operands)()
    del operands
    torch.cuda.empty_cache()


def check_same_bits(chain: Chain, operands: Operands) -> None:
    fused = fastops.fuse(chain.function)
    results = []
    for is_on in (False, True):
        step = make_step(chain, fused, {name: x.clone() for name, x in operands.items()})
        torch.manual_seed(0)
        with fastops.specialize(is_on, wait=True):
            results.append([x.flatten().view(torch.uint8) for x in as_tuple(step())])
    if not all(map(torch.equal, *results)):
        raise AssertionError(f"{chain}: specialized kernels give other bits than the evaluator")


def on_gpu(group: str, chain: Chain, with_compile: bool) -> Result:
    moved = bytes_moved(chain)
    count = min(math.ceil(measure.ROTATED_BYTES / moved), measure.MAX_SETS)
    sets = [make_operands(chain.setup, "cuda") for _ in range(count)]
    ran = check(chain, sets[0])
    check_same_bits(chain, sets[0])
    functions = functions_of(chain, with_compile)
    if group == "norm_widths":
        functions["F.rms_norm"] = builtin_rms_norm
    contenders = {name: [make_step(chain, f, one) for one in sets] for name, f in functions.items()}
    contenders["specialized"] = [partial(timing.specialized, x) for x in contenders["fastops"]]
    contenders["stream"] = [torch.randn(moved // 8, device="cuda").neg for _ in sets]
    times = timing.device_times(contenders)
    return {**chain.heading(group), "bytes": moved, "ran": ran, "us": times}


def on_host(chain: Chain, with_compile: bool) -> Result:
    operands = list(make_operands(chain.setup, "cuda").values())
    functions = functions_of(chain, with_compile)
    calls = {name: partial(function, *operands) for name, function in functions.items()}
    calls["one op"] = partial(lambda x: x * 0.5, operands[0])
    with fastops.strict():
        calls["fastops"]()
    return {**chain.heading("small_chains"), "us": timing.host_times(calls, 300)}


def first_calls(chain: Chain) -> Result:
    """The wall time of a first call, and the median of what each new batch size adds."""
    operands = make_operands(chain.setup, "cuda")
    first = next(iter(operands.values()))

    def step(function: Function, batch: int) -> timing.Call:
        cut = {n: x[:batch] if x.shape[0] == len(first) else x for n, x in operands.items()}
        return make_step(chain, function, cut)

    # Another instance goes first, which leaves the allocator with the memory.
    fused, other = fastops.fuse(chain.function), fastops.fuse(chain.function)

    def first_and_second(batch: int) -> tuple[float, float]:
        ours = step(fused, batch)
        step(other, batch)()
        return timing.wall_time(ours) / 1000, timing.wall_time(ours) / 1000

    times = {"first call": first_and_second(len(first))[0]}
    later = [first_and_second(len(first) - fewer) for fewer in range(1, min(8, len(first)))]
    times["new size"] = statistics.median(new - known for new, known in later)
    return {**chain.heading("first_calls"), "ms": times}


def main() -> None:
    arguments = run.make_parser(__doc__, "build/chains.json").parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")

    every = {
        "small_chains": SMALL_CHAINS,
        "first_calls": CHAINS["chains"] + CHAINS["summing_chains"],
        **CHAINS,
    }
    chosen = {
        g: [c for c in chains if arguments.filter.search(f"{g}: {c}")]
        for g, chains in every.items()
    }
    if not any(chosen.values()):
        sys.exit(f"No chain matches {arguments.filter.pattern!r}.")
    with_compile = not arguments.no_compile
    results = [first_calls(chain) for chain in chosen.pop("first_calls")]
    results += [on_host(chain, with_compile) for chain in chosen.pop("small_chains")]
    cases = [(group, chain) for group, chains in chosen.items() for chain in chains]
    if arguments.jobs > 1:
        work = partial(precompile, with_compile=with_compile)
        run.precompile(work, [chain for _, chain in cases], arguments.jobs)
    results += [on_gpu(group, chain, with_compile) for group, chain in tqdm(cases, "measuring")]

    print(f"\n{report.STREAM_TIME}")
    for group, members in report.by_group(results).items():
        print(f"\n{group}\n\n{report.chains_table(members)}\n")
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
