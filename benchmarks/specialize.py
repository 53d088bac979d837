"""Times what `specialize()` adds to a chain's first call and to a model's first step.

Each time is taken in a new process, so that it has the same history with and without the switch.
The models need the `models` extra.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import fuse, report, timing
from benchmarks.chains import CHAINS, Chain
from benchmarks.operands import make_operands
from benchmarks.training import Contender
from benchmarks.workloads import WORKLOADS

ROUNDS = 3
# An elementwise chain, and one that reduces with its backward.
_CHAINS = CHAINS["chains"][0], CHAINS["summing_chains"][1]

# Given whether the switch is on, it gives milliseconds, and then what runs the same work again.
Work = Callable[[bool], tuple[float, timing.Call]]


def first_call(chain: Chain, is_on: bool) -> tuple[float, timing.Call]:
    operands = make_operands(chain.setup, "cuda")
    other, step = (fuse.make_step(chain, fastops.fuse(chain.function), operands) for _ in range(2))
    # Another instance goes first, since loading the evaluator and allocating vary so much.
    other()
    fastops.specialize(is_on)
    return timing.wall_time(step) / 1000, step


def first_step(workload: str, is_on: bool) -> tuple[float, timing.Call]:
    contender = Contender(workload, "specialized" if is_on else "our AdamW")
    return 1000 * contender.first_step()["first_s"], contender.turn


def _run(work: Work, is_on: bool, cache: str, fills: bool) -> float:
    os.environ["FASTOPS_CACHE_DIR"] = cache
    ms, again = work(is_on)
    if fills:
        timing.specialized(again)
    return ms


def _in_new_process(work: Work, is_on: bool, cache: str, fills: bool = False) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_run, work, is_on, cache, fills).result()


def measure(work: Work) -> dict[str, float]:
    with TemporaryDirectory() as filled:
        _in_new_process(work, True, filled, fills=True)
        if not os.listdir(filled):
            raise AssertionError(f"{work}: no kernel was specialized")

        def one_round() -> dict[str, float]:
            with TemporaryDirectory() as empty:
                return {
                    "off": _in_new_process(work, False, empty),
                    "empty cache": _in_new_process(work, True, empty),
                    "filled cache": _in_new_process(work, True, filled),
                }

        rounds = [one_round() for _ in range(ROUNDS)]
    return {name: statistics.median(r[name] for r in rounds) for name in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    report.add_filter_and_json(parser, "build/specialize.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")
    cases: dict[tuple[str, str], Work] = {
        **{("first_call", str(x)): partial(first_call, x) for x in _CHAINS},
        **{("first_step", x): partial(first_step, x) for x in WORKLOADS},
    }
    chosen = [key for key in cases if arguments.filter.search(": ".join(key))]
    if not chosen:
        sys.exit(f"No case matches {arguments.filter.pattern!r}.")

    multiprocessing.set_forkserver_preload(["torch"])  # Importing it is most of a process's time.
    results: list[report.Result] = []
    for group, case in chosen:
        results.append({"group": group, "case": case, "ms": measure(cases[group, case])})
        report.write_json(arguments.json, results)
    rows = [[r["case"], *(f"{ms:.1f}" for ms in r["ms"].values())] for r in results]
    print(report.markdown([["First time, ms", *results[0]["ms"]], *rows]))


if __name__ == "__main__":
    main()
