"""Checks the kernel library: flat kernels use 128-bit accesses, and no kernel spills.

Also that the evaluator chooses its steps in the way that it was tuned for.
"""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from buildlib.machine_code import dump


def is_vectorized(name: str, code: str) -> bool:
    wide = [re.search(rf"{access}\S*\.128", code) for access in ("LDG", "STG")]
    # Between two widths, a vector is 128 bits on the wider side.
    return any(wide) if re.search("Cast|Scale|Packed|ZeroUnless", name) else all(wide)


def is_evaluator(name: str) -> bool:
    return "fuse_pointwise" in name or "fuse_rows" in name


def is_wide(name: str) -> bool:
    """Whether an evaluator is the one for double, which is mangled as `d`."""
    return bool(re.search("fuse_(pointwise|rows)Id", name))


def jumps_by_table(code: str) -> bool:
    """And on the way uses neither the stack nor a uniform register as an index, which are slow."""
    approaches = [before.splitlines()[-30:] for before in code.split("BRX")[:-1]]
    return bool(approaches) and not any(
        re.search(r"ULDC.*\[UR|\b(LDL|STL)\b", line) for lines in approaches for line in lines
    )


def spills(name: str, usage: str) -> bool:
    # The evaluator calls CUDA's sin and cos, which keep a few words on the stack for huge angles.
    allowed = (40 if is_wide(name) else 32) if is_evaluator(name) else 0
    return int(re.findall(r"STACK:(\d+)", usage)[0]) > allowed


def main() -> None:
    resources = dump("-res-usage")
    kernels = dump("-sass")
    flat = [(name, code) for name, code in kernels if "map_flat" in name]
    evaluators = [(name, code) for name, code in kernels if is_evaluator(name)]
    if not flat or not evaluators:
        sys.exit("The library lacks the flat kernels or the evaluator.")
    faults = [f"spills: {name}" for name, usage in resources if spills(name, usage)]
    faults += [
        f"no jump table, or a slow way to read its steps: {name}"
        for name, code in evaluators
        if not jumps_by_table(code)
    ]
    faults += [
        f"no 128-bit accesses: {name}" for name, code in flat if not is_vectorized(name, code)
    ]
    if faults:
        sys.exit("\n".join(faults))
    print(
        f"{len(resources)} kernels without spills; {len(flat)} flat kernels with 128-bit accesses"
    )


if __name__ == "__main__":
    main()
