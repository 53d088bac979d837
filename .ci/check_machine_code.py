"""Checks the kernel library: flat kernels use 128-bit accesses, and no kernel spills.

Also that the evaluator chooses its steps in the way that it was tuned for.
"""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from buildlib.machine_code import Kernel, dump


def is_vectorized(name: str, code: str) -> bool:
    wide = [re.search(rf"{access}\S*\.128", code) for access in ("LDG", "STG")]
    # Between two widths, a vector is 128 bits on the wider side.
    return any(wide) if re.search("Cast|Scale|Packed|ZeroUnless", name) else all(wide)


def is_evaluator(name: str) -> bool:
    return bool(re.search("fuse_(pointwise|scalar|rows|long_rows|channels|lists)", name))


def is_wide(name: str) -> bool:
    """Whether an evaluator has the code for double, which is mangled as `d`."""
    return bool(re.search("fuse_((pointwise|scalar|rows)Id|channels|lists)", name))


def jumps_by_table(kernel: Kernel) -> bool:
    """And on the way uses neither the stack nor a uniform register as an index, which are slow."""
    slow = re.compile(r"ULDC.*c\[\w+\]\[UR|\b(LDL|STL)\b")
    # Before Hopper, a switch on a width or a dtype has a table too. It clamps its index below 8.
    small = re.compile(r"(IMNMX.U32|USEL) \w+, \w+, 0x[1-7],")
    approaches = [before.splitlines()[-30:] for before in kernel.text.split("BRX")[:-1]]
    large = [lines for lines in approaches if not any(map(small.search, lines[-10:]))]
    return bool(large) and not any(slow.search(line) for lines in large for line in lines)


def spills(kernel: Kernel) -> bool:
    name = kernel.mangled_name
    # The evaluator calls CUDA's sin and cos, which keep a few words on the stack for huge angles.
    allowed = (40 if is_wide(name) else 32) if is_evaluator(name) else 0
    return int(re.findall(r"STACK:(\d+)", kernel.text)[0]) > allowed


def main() -> None:
    resources = dump("-res-usage")
    kernels = dump("-sass")
    flat = [kernel for kernel in kernels if "map_flat" in kernel.mangled_name]
    evaluators = [kernel for kernel in kernels if is_evaluator(kernel.mangled_name)]
    if not flat or not evaluators:
        sys.exit("The library lacks the flat kernels or the evaluator.")
    culprits = {
        "spills": filter(spills, resources),
        "no jump table, or a slow way to read its steps": (
            kernel for kernel in evaluators if not jumps_by_table(kernel)
        ),
        "no 128-bit accesses": (k for k in flat if not is_vectorized(k.mangled_name, k.text)),
    }
    faults = [
        f"sm_{kernel.architecture}, {fault}: {kernel.mangled_name}"
        for fault, found in culprits.items()
        for kernel in found
    ]
    if faults:
        sys.exit("\n".join(faults))
    print(
        f"{len(resources)} kernels without spills; {len(flat)} flat kernels with 128-bit accesses"
    )


if __name__ == "__main__":
    main()
