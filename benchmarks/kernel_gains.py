"""Times everyday calls with each kernel forced, and with theirs forbidden."""

import argparse
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import everyday, measure, report, timing
from benchmarks.cases import Case
from benchmarks.overrides import kernels
from benchmarks.report import Result
from fastops import _extension

MAX_SETS = 32


def _launch(call: timing.Call) -> fastops.Call:
    with fastops.record() as calls:
        call()
    return calls[0]


def _overridden(call: Callable[..., object], **overrides: list[str]) -> timing.Call:
    def run() -> object:
        with kernels(**overrides):
            return call()

    return run


def _name_of(launch: fastops.Call) -> str:
    return str(launch.kernel).removeprefix("narrow_")


def measure_case(case: Case) -> Result:
    """Its times are by kernel, and for the planner's `default`, and its choice `without` that."""
    sets = min(math.ceil(measure.ROTATED_BYTES / measure.bytes_moved(case)), MAX_SETS)
    functions, operands = measure.prepare(case, "cuda", sets, compiled=False)
    calls = [partial(functions["fastops"], **one) for one in operands]
    own = _name_of(_launch(calls[0]))
    choices: dict[str, dict[str, list[str]]] = {"default": {}, "without": {"forbid": [own]}}
    choices |= {name: {"force": [name]} for name in _extension.native.KERNELS}

    # Many choices lead to the same launch, which is timed once.
    plans: dict[str, str] = {}
    contenders: dict[str, list[timing.Call]] = {}
    for name, overrides in choices.items():
        launch = _launch(_overridden(calls[0], **overrides))
        if name in ("default", "without", _name_of(launch)):
            plans[name] = str(launch)
            contenders.setdefault(str(launch), [_overridden(call, **overrides) for call in calls])
    times = timing.device_times(contenders)
    us = {name: times[launch] for name, launch in plans.items()}
    return {"setup": case.setup, "eager": case.eager, "kernel": own, "us": us}


def gains(results: list[Result]) -> str:
    """For the calls that each kernel takes: their time without it, over that with it."""
    groups = defaultdict(list)
    for result in results:
        name = f"`{result['kernel']}`{', in a mean' * ('mean' in result['eager'])}"
        groups[name].append(result["us"]["without"] / result["us"]["default"])
    rows = [["Kernel", "Calls", "Without it: geometric mean", "Worst"]]
    for kernel, ratios in sorted(groups.items()):
        figures = statistics.geometric_mean(ratios), max(ratios)
        rows.append([kernel, str(len(ratios)), *(f"{figure:.2f}" for figure in figures)])
    return report.markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000, help="default: %(default)s")
    report.add_filter_and_json(parser, "build/kernel_gains.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")

    drawn = islice(everyday.cases(arguments.seed), max(arguments.count, 0))
    # Backward and chains are left out, so that a case is one launch of one engine.
    plain = [case for case in drawn if not case.backward and "fused" not in case.ours]
    chosen = [case for case in plain if arguments.filter.search(f"{case.group}: {case}")]
    results = [measure_case(case) for case in tqdm(chosen)]
    report.write_json(arguments.json, results)
    print(gains(results))


if __name__ == "__main__":
    main()
