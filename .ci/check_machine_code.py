"""Checks the compiled extension: flat kernels use 128-bit accesses, and no kernel spills."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"{name} is not installed")
    return Path(spec.origin).parent


def dump(option: str) -> dict[str, str]:
    """cuobjdump's output for each kernel and architecture."""
    (library,) = package_folder("fastops").glob("_C.*.so")
    tool = shutil.which("cuobjdump") or package_folder("triton") / "backends/nvidia/bin/cuobjdump"
    text = subprocess.check_output(
        [tool, option, library],
        text=True,
        stderr=subprocess.DEVNULL,
        env={"PATH": str(Path(tool).parent)},
    )
    _, *parts = re.split(r"Function\W+(\w+)", text)
    return {
        f"{name} #{i}": body
        for i, (name, body) in enumerate(zip(parts[::2], parts[1::2], strict=True))
    }


def is_vectorized(name: str, code: str) -> bool:
    wide = [re.search(rf"{access}\S*\.128", code) for access in ("LDG", "STG")]
    # Between two widths, a vector is 128 bits on the wider side.
    return any(wide) if "Cast" in name or "Scale" in name else all(wide)


def main() -> None:
    resources = dump("-res-usage")
    flat = {name: code for name, code in dump("-sass").items() if "map_flat" in name}
    if not flat:
        sys.exit("The extension has no flat kernels.")
    faults = [f"spills: {name}" for name, usage in resources.items() if "STACK:0 " not in usage]
    faults += [
        f"no 128-bit accesses: {name}"
        for name, code in flat.items()
        if not is_vectorized(name, code)
    ]
    if faults:
        sys.exit("\n".join(faults))
    print(
        f"{len(resources)} kernels without spills; {len(flat)} flat kernels with 128-bit accesses"
    )


if __name__ == "__main__":
    main()
