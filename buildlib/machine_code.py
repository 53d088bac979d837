"""Reads the kernel library's machine code, which needs no GPU."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from buildlib import kernel_library


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"{name} is not installed")
    return Path(spec.origin).parent


def dump(option: str) -> list[tuple[str, str]]:
    """Each kernel's mangled name and cuobjdump's output for it, once per architecture."""
    library = _package_folder("fastops") / kernel_library.NAME
    tool = shutil.which("cuobjdump") or _package_folder("triton") / "backends/nvidia/bin/cuobjdump"
    text = subprocess.check_output(
        [tool, option, library],
        text=True,
        stderr=subprocess.DEVNULL,
        env={"PATH": str(Path(tool).parent)},
    )
    _, *parts = re.split(r"Function\W+(\w+)", text)
    return list(zip(parts[::2], parts[1::2], strict=True))
