"""Times whole models, eager beside both of fastops's switches and beside torch.compile.

Needs the `models` extra. Training is bfloat16 autocast with SGD; inference is the same at batch 1.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import report

Step = Callable[[], None]

WARM_UP_STEPS = 3

# Rounds, and steps in each. Inference is timed by the host, whose speed drifts: short turns.
TRAINING_TURNS = 6, 4
INFERENCE_TURNS = 150, 1


@dataclass(frozen=True)
class Job:
    model: str
    batch: int
    trains: bool

    def __str__(self) -> str:
        return f"{self.model}, {'training' if self.trains else 'inference'}, batch {self.batch}"


TRAINING_BATCHES = {"MobileNetV2": 256, "MobileNetV3": 256, "Swin-T": 256}
TIMM_NAMES = {"MobileNetV3": "mobilenetv3_large_100", "Swin-T": "swin_tiny_patch4_window7_224"}
JOBS = [
    Job(model, batch if trains else 1, trains)
    for trains in (True, False)
    for model, batch in TRAINING_BATCHES.items()
]


def make_model(name: str) -> Any:
    if name in TIMM_NAMES:
        import timm

        return timm.create_model(TIMM_NAMES[name])
    import torchvision

    return torchvision.models.mobilenet_v2()


def make_step(job: Job, contender: str) -> Step:
    torch.manual_seed(0)
    layout = torch.contiguous_format if job.model == "Swin-T" else torch.channels_last
    model = make_model(job.model).to("cuda", memory_format=layout).train(job.trains)
    images = torch.randn(job.batch, 3, 224, 224, device="cuda").contiguous(memory_format=layout)
    labels = torch.randint(1000, (job.batch,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    if contender == "fastops":
        fastops.convert(model)
    forward = torch.compile(model) if contender == "compile" else model

    def step() -> None:
        with fastops.enabled() if contender == "fastops" else nullcontext():
            with torch.inference_mode(not job.trains), torch.autocast("cuda", torch.bfloat16):
                logits = forward(images)
            if job.trains:
                torch.nn.functional.cross_entropy(logits.float(), labels).backward()
                optimizer.step()
                optimizer.zero_grad()

    return step


def seconds(step: Step, count: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def prepare(job: Job, contender: str) -> tuple[Step, float, float]:
    """A warm step, the seconds that its first call took, and its peak memory in GiB."""
    others = torch.cuda.memory_allocated()
    step = make_step(job, contender)
    first = seconds(step)
    seconds(step, WARM_UP_STEPS)
    torch.cuda.reset_peak_memory_stats()
    step()
    return step, first, (torch.cuda.max_memory_allocated() - others) / 2**30


def measure(job: Job, compiled: bool, all_compiled: Any, turn: Any) -> report.Result:
    """Compiles, waits for the other jobs to, then times the contenders with the GPU to itself."""
    steps: dict[str, Step] = {}
    result: report.Result = {"group": "models", "case": str(job), "ms": {}, "gib": {}}
    rounds, count = TRAINING_TURNS if job.trains else INFERENCE_TURNS

    try:
        # cuBLAS's workspaces are allocated once, and must not count against the first contender.
        make_step(job, "eager")()
        if compiled:
            steps["compile"], result["compile_s"], result["gib"]["compile"] = prepare(
                job, "compile"
            )
        torch.cuda.empty_cache()
    finally:
        all_compiled.wait()
    with turn:
        for name in ("eager", "fastops"):
            steps[name], _, result["gib"][name] = prepare(job, name)
        for _ in range(rounds):
            for name, step in steps.items():
                ms = 1000 * seconds(step, count)
                result["ms"][name] = min(ms, result["ms"].get(name, ms))
        steps.clear()
        torch.cuda.empty_cache()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", metavar="REGEX", type=report.pattern)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--together", action="store_true", help="compile all at once, in about 60 GiB of GPU memory"
    )
    parser.add_argument(
        "--json", type=Path, default=Path("build/models.json"), help="default: %(default)s"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")
    jobs = [job for job in JOBS if arguments.filter.search(str(job))]
    if not jobs:
        sys.exit(f"No model matches {arguments.filter.pattern!r}.")

    context = multiprocessing.get_context("spawn")
    results = []
    for group in [jobs] if arguments.together else [[job] for job in jobs]:
        with context.Manager() as manager, ProcessPoolExecutor(len(group), context) as pool:
            shared = not arguments.no_compile, manager.Barrier(len(group)), manager.Lock()
            results += [
                run.result() for run in [pool.submit(measure, job, *shared) for job in group]
            ]
    print(report.models_table(results))
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
