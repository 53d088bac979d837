"""Fits the constants of csrc/kernels/map/cost.cpp to the times that kernel_gains.py measured.

It needs no GPU, and prints the constants. Take them only if they choose better on the calls that
were held out.
"""

import argparse
import ctypes
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.cases import as_function
from benchmarks.operands import make_operands
from benchmarks.planners import COSTS, Planners
from benchmarks.report import Result
from buildlib import sources

CYCLES_PER_US, LAUNCH_US = 1980, 1.2  # Of an H200.
# The kernels that cost.cpp chooses among.
KERNELS = ("aligned_rows", "rows", "repeat", "quads", "strided", "tile", "box")
# Pulls each constant towards its present value, so that one with little evidence stays there.
RIDGE = 0.2


class Call(NamedTuple):
    plans: list[int]  # Their numbers, one for each kernel that can take the call.
    us: list[float]


class CostModel:
    """cost.cpp, compiled with its constants as variables."""

    def __init__(self, folder: Path) -> None:
        source = COSTS.read_text()
        declarations = re.findall(r"^constexpr double .*?;", source, re.MULTILINE)
        self.names = re.findall(r"(\w+) = ", "".join(declarations))
        pointers = ", ".join(f"&fastops::map::{name}" for name in self.names)
        source = re.sub(r"^constexpr double ", "double ", source, flags=re.MULTILINE)
        sources.write_if_changed(
            folder / "cost.cpp", f"{source}double* costs[] = {{{pointers}}};\n"
        )
        self.planners = Planners(folder, folder / "cost.cpp")
        array = ctypes.POINTER(ctypes.c_double) * len(self.names)
        self._variables = array.in_dll(self.planners.library, "costs")
        self.present = np.array([variable[0] for variable in self._variables])

    def estimates(self, constants: Any, calls: list[Call]) -> list[Any]:
        for variable, value in zip(self._variables, constants, strict=True):
            variable[0] = value
        cycles = self.planners.library.cycles_per_sm
        return [np.array([*map(cycles, x.plans)]) / CYCLES_PER_US + LAUNCH_US for x in calls]

    def regret(self, constants: Any, calls: list[Call]) -> float:
        """The time of the kernel that is estimated to be the fastest, over that of the fastest."""
        pairs = zip(calls, self.estimates(constants, calls), strict=True)
        return statistics.geometric_mean(x.us[own.argmin()] / min(x.us) for x, own in pairs)

    def fit(self, calls: list[Call]) -> Any:
        def residuals(log_factors: Any) -> Any:
            estimates = self.estimates(self.present * np.exp(log_factors), calls)
            errors = [np.log(own / x.us) for x, own in zip(calls, estimates, strict=True)]
            # Only the order of one call's kernels matters, so an error that they share is none.
            return np.concatenate([*(own - own.mean() for own in errors), RIDGE * log_factors])

        start = np.zeros(len(self.names))
        return self.present * np.exp(least_squares(residuals, start, loss="huber", f_scale=0.05).x)


def planned(planners: Planners, result: Result, sm_count: int) -> Call:
    operands = make_operands(result["setup"], "meta")
    out = as_function(result["eager"], list(operands))(**operands)
    tensors = [out, *(operands[name] for name in "xa" if name in operands)]
    is_copy = "clone" in result["eager"] or "copy_" in result["eager"]
    call = Call([], [])
    for kernel in KERNELS:
        plan = planners.map(tensors, sm_count, is_copy, force=kernel)
        if kernel in result["us"] and plan["kernel"].removeprefix("narrow_") == kernel:
            call.plans.append(plan["number"])
            call.us.append(result["us"][kernel])
    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what kernel_gains.py wrote")
    parser.add_argument("--sm-count", type=int, default=132, help="of the GPU that was measured")
    arguments = parser.parse_args()
    results = json.loads(arguments.json.read_text())["results"]
    model = CostModel(sources.ROOT / "build" / "fit_costs")
    elementwise = [x for x in results if "mean" not in x["eager"] and x["kernel"] != "flat"]
    calls = [planned(model.planners, result, arguments.sm_count) for result in elementwise]
    calls = [call for call in calls if len(call.plans) > 1]

    fitted, held_out = model.fit(calls[::2]), calls[1::2]
    for name, old, new in zip(model.names, model.present, fitted, strict=True):
        print(f"{name} = {new:.3g}  // Now {old:g}.")
    before, after = (model.regret(constants, held_out) for constants in (model.present, fitted))
    print(f"On {len(held_out)} calls held out, the chosen kernel over the fastest:")
    print(f"{before:.4f} with the present constants, and {after:.4f} with these.")


if __name__ == "__main__":
    main()
