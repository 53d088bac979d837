"""Takes the wall time of optimizers' steps, beside PyTorch's fastest and the memory limit."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import report, timing
from benchmarks.model_steps import Step
from benchmarks.models import seconds

ROUNDS, STEPS = 3, 15
Shapes = Sequence[tuple[int, ...]]

_LLAMA_LAYER = [*[(2048, 2048), (512, 2048), (2048,)] * 2, *[(8192, 2048)] * 3]
LLAMA: Shapes = [(128256, 2048), *_LLAMA_LAYER * 16, (2048,)]
# Of rank 16, on each Linear of Qwen3 0.6B.
LORA = [(16, width) for width in (*[1024] * 9, *[2048] * 2, *[3072] * 3)] * 28


def seeded_shapes(count: int) -> Shapes:
    """From one element to four million, evenly in the logarithm."""
    exponents = torch.rand(count, generator=torch.Generator().manual_seed(0)) * 22
    return [(int(2**exponent),) for exponent in exponents.tolist()]


def lion(param: Tensor, grad: Tensor, momentum: Tensor, lr: float) -> None:
    param.mul_(1 - lr * 0.1).sub_(momentum.lerp(grad, 0.1).sign(), alpha=lr)
    momentum.lerp_(grad, 0.01)


def _scheduled(optimizer: torch.optim.Optimizer, before: Step = lambda: None) -> Step:
    """With a new learning rate each time, as under a scheduler."""

    def step() -> None:
        optimizer.param_groups[0]["lr"] *= 0.999
        before()
        optimizer.step()

    return step


def adamw_steps(params: list[Parameter], rounds_stochastically: bool = False) -> dict[str, Step]:
    ours = fastops.optim.AdamW(
        params, 1e-5, max_grad_norm=1.0, stochastic_rounding=rounds_stochastically
    )
    theirs = torch.optim.AdamW(params, 1e-5, fused=True)
    return {
        "fastops": _scheduled(ours),
        "eager": _scheduled(theirs, lambda: torch.nn.utils.clip_grad_norm_(params, 1.0)),
    }


def clipping_steps(params: list[Parameter]) -> dict[str, Step]:
    return {
        "fastops": lambda: fastops.clip_grad_norm_(params, 1.0),
        "eager": lambda: torch.nn.utils.clip_grad_norm_(params, 1.0),
    }


def lion_steps(params: list[Parameter]) -> dict[str, Step]:
    weights: list[Tensor] = list(params)
    grads = [x.grad for x in params if x.grad is not None]
    momenta, ours = [torch.zeros_like(x) for x in grads], fastops.foreach(lion)

    def with_foreach_ops() -> None:
        torch._foreach_mul_(weights, 1 - 1e-5 * 0.1)
        updates = torch._foreach_lerp(momenta, grads, 0.1)
        torch._foreach_sign_(updates)
        torch._foreach_sub_(weights, updates, alpha=1e-5)
        torch._foreach_lerp_(momenta, grads, 0.01)

    return {"fastops": lambda: ours(weights, grads, momenta, 1e-5), "eager": with_foreach_ops}


class Case(NamedTuple):
    name: str
    steps: Callable[[list[Parameter]], dict[str, Step]]
    passes: int  # Over tensors of the parameters' size.
    tensors: str
    shapes: Shapes
    dtype: torch.dtype

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.name}: {len(self.shapes):,} {dtype} tensors of {self.tensors}"


_ADAMW = "AdamW with clipping", adamw_steps, 8
_ROUNDING = "The same, rounding stochastically", lambda params: adamw_steps(params, True), 8
_LION, _CLIPPING = ("Lion", lion_steps, 5), ("Clipping", clipping_steps, 3)
CASES = [
    Case(*_ADAMW, "Llama 1B", LLAMA, torch.float32),
    Case(*_ADAMW, "Llama 1B", LLAMA, torch.bfloat16),
    Case(*_ROUNDING, "Llama 1B", LLAMA, torch.bfloat16),
    Case(*_ADAMW, "seeded sizes", seeded_shapes(300), torch.float32),
    Case(*_ADAMW, "seeded sizes", seeded_shapes(3000), torch.bfloat16),
    Case(*_ADAMW, "LoRA", LORA[:4], torch.float32),
    Case(*_ADAMW, "LoRA", LORA, torch.float32),
    Case(*_ADAMW, "LoRA", LORA * 10, torch.float32),
    Case(*_LION, "Llama 1B", LLAMA, torch.float32),
    Case(*_LION, "Llama 1B", LLAMA, torch.bfloat16),
    Case(*_LION, "LoRA", LORA, torch.float32),
    Case(*_CLIPPING, "Llama 1B", LLAMA, torch.bfloat16),
    Case(*_CLIPPING, "LoRA", LORA, torch.float32),
]


@torch.no_grad()
def measure(case: Case) -> report.Result:
    params = [Parameter(torch.randn(x, dtype=case.dtype, device="cuda")) for x in case.shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    moved = case.passes * sum(x.nbytes for x in params)
    steps = case.steps(params)
    steps["specialized"] = partial(timing.specialized, steps["fastops"])
    with fastops.strict(), fastops.record() as calls:
        steps["specialized"]()
    if {call.kernel for call in calls} != {"lists"}:
        raise AssertionError(f"{case}: {calls}")
    steps["stream"] = torch.randn(moved // 8, device="cuda").neg
    rounds = [{name: seconds(step, STEPS) for name, step in steps.items()} for _ in range(ROUNDS)]
    times = {name: 1e6 * min(own[name] for own in rounds) for name in steps}
    heading = {"group": "optimizers", "case": str(case), "label": str(case)}
    return {**heading, "bytes": moved, "ran": list(map(str, calls)), "us": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    report.add_filter_and_json(parser, "build/optimizers.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")
    if not (cases := [x for x in CASES if arguments.filter.search(f"optimizers: {x}")]):
        sys.exit(f"No case matches {arguments.filter.pattern!r}.")
    results = []
    for case in cases:
        results.append(measure(case))
        torch.cuda.empty_cache()
    print(report.table(results, summarize=False))
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
