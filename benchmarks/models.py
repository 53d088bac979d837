"""Times whole models: eager beside fastops's switches, torch.compile and, if installed, Liger.

Needs the `models` extra.
"""

import argparse
import importlib.util
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import report
from benchmarks.model_steps import FUSED_JOBS, JOBS, LIGER_MODELS, Job, Step, make_step

WARM_UP_STEPS = 3

# Rounds, and steps in each. Inference is timed by the host, whose speed drifts: short turns.
TURNS = {"training": (6, 4), "inference": (150, 1), "decoding": (10, 1)}
SLOW_TO_START = ("compile", "liger")


def seconds(step: Step, count: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def prepare(job: Job, contender: str, result: report.Result) -> Step:
    """A warm step. Notes its peak memory, and what it took to get there."""
    others = torch.cuda.memory_allocated()
    step, converting = make_step(job, contender)
    first, warm = seconds(step), seconds(step, WARM_UP_STEPS)
    if contender == "compile":
        result["compile_s"] = first
    elif contender == "fastops" and job.fuses:
        result["convert_s"] = converting + first - warm
    torch.cuda.reset_peak_memory_stats()
    step()
    result["gib"][contender] = (torch.cuda.max_memory_allocated() - others) / 2**30
    return step


def measure(job: Job, contenders: list[str], all_compiled: Any, turn: Any) -> report.Result:
    """Compiles, waits for the other jobs to, then times the contenders with the GPU to itself."""
    result: report.Result = {"ms": {}, "gib": {}}
    rounds, count = TURNS[job.task]
    try:
        # cuBLAS's workspaces are allocated once, and must not count against the first contender.
        make_step(replace(job, batch=min(job.batch, 2)), "eager")[0]()
        steps = {name: prepare(job, name, result) for name in contenders if name in SLOW_TO_START}
        torch.cuda.empty_cache()
    finally:
        all_compiled.wait()
    # Once routing has been on, PyTorch's ops take the host a little longer. This times them before.
    others = [name for name in contenders if name != "fastops"]
    groups = [others, contenders[len(others) :]] if job.fuses else [contenders]
    with turn:
        for group in groups:
            steps |= {name: prepare(job, name, result) for name in group if name not in steps}
            for name in group * rounds:
                ms = 1000 * seconds(steps[name], count)
                result["ms"][name] = min(ms, result["ms"].get(name, ms))
        steps.clear()
        torch.cuda.empty_cache()
    return result


def processes_for(job: Job, compiled: bool) -> list[list[str]]:
    """The contenders of each. Liger patches transformers, and so has one to itself."""
    compiles = compiled and job.task != "decoding"
    has_liger = job.model in LIGER_MODELS and importlib.util.find_spec("liger_kernel") is not None
    return [["eager", *["compile"] * compiles, "fastops"], *[["liger"]] * has_liger]


def measure_together(jobs: list[Job], compiled: bool) -> list[report.Result]:
    context = multiprocessing.get_context("spawn")
    parts = [(job, names) for job in jobs for names in processes_for(job, compiled)]
    results: dict[Job, report.Result] = {job: {"group": "models", "case": str(job)} for job in jobs}
    with context.Manager() as manager, ProcessPoolExecutor(len(parts), context) as pool:
        shared = manager.Barrier(len(parts)), manager.Lock()
        for job, run in [(job, pool.submit(measure, job, names, *shared)) for job, names in parts]:
            new, known = run.result(), results[job]
            known |= new | {unit: known.get(unit, {}) | new[unit] for unit in ("ms", "gib")}
    return list(results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fuse", action="store_true", help="the models for convert(fuse=True)")
    parser.add_argument("--filter", default="", metavar="REGEX", type=report.pattern)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--together",
        action="store_true",
        help="compile all at once, in about 60 GiB of GPU memory, and more with --fuse",
    )
    parser.add_argument(
        "--json", type=Path, default=Path("build/models.json"), help="default: %(default)s"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")
    jobs = [x for x in (FUSED_JOBS if arguments.fuse else JOBS) if arguments.filter.search(str(x))]
    if not jobs:
        sys.exit(f"No model matches {arguments.filter.pattern!r}.")

    groups = [jobs] if arguments.together else [[job] for job in jobs]
    results = [x for group in groups for x in measure_together(group, not arguments.no_compile)]
    print(report.models_table(results))
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
