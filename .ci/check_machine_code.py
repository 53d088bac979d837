"""Checks the kernel library: flat kernels use 128-bit accesses, and no kernel spills."""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from buildlib.machine_code import dump


def is_vectorized(name: str, code: str) -> bool:
    wide = [re.search(rf"{access}\S*\.128", code) for access in ("LDG", "STG")]
    # Between two widths, a vector is 128 bits on the wider side.
    return any(wide) if re.search("Cast|Scale|Packed|ZeroUnless", name) else all(wide)


def main() -> None:
    resources = dump("-res-usage")
    flat = [(name, code) for name, code in dump("-sass") if "map_flat" in name]
    if not flat:
        sys.exit("The library has no flat kernels.")
    faults = [f"spills: {name}" for name, usage in resources if "STACK:0 " not in usage]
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
