"""Finds the kernel library, and the bindings that can join it to the running torch.

A binding uses torch's private C++ interfaces, so each torch needs its own. A wheel brings several,
and `python -m fastops build` adds others.
"""

import json
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "_lib"
KERNELS = SHIPPED / "libfastops_kernels.so"
BINDING_SOURCES = SHIPPED / "binding_sources.zip"
KERNEL_SOURCES = SHIPPED / "kernel_sources.zip"


@dataclass(frozen=True)
class Binding:
    path: Path
    torch_version: str


def read_record() -> dict[str, str]:
    """What was built, or else why nothing was, as `not_built`."""
    try:
        return dict(json.loads((SHIPPED / "build.json").read_text()))
    except FileNotFoundError:
        return {"not_built": f"{SHIPPED.parent} was never built, and may hide an installed fastops"}


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fastops")


def folders_for_added_bindings() -> list[Path]:
    """Outside the package, which may be read-only. All users of the environment see the first."""
    return [Path(sys.prefix, "share", "fastops"), user_cache()]


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def bindings(record: dict[str, str]) -> list[Binding]:
    """All that there are for these kernels and this Python."""
    prefix, suffix = record["binding_prefix"], sysconfig.get_config_var("EXT_SUFFIX")
    return [
        Binding(path, path.name.removeprefix(prefix).removesuffix(suffix))
        for folder in (*folders_for_added_bindings(), SHIPPED)
        for path in _files_in(folder)
        if path.name.startswith(prefix) and path.name.endswith(suffix)
    ]


def _series(version: str) -> str:
    """Versions of one series share a binding: 2.14.0+cu126 and 2.14.1+cu130 are both of 2.14.

    That holds for PyTorch's own releases, which have a tag like these. Nightlies and other people's
    builds may differ in anything.
    """
    release = re.fullmatch(r"(\d+\.\d+)\.\d+\+(cpu|cu\d+)", version)
    return release[1] if release else version


def serving(torch_version: str, candidates: list[Binding]) -> list[Binding]:
    """The best first. Any other might load and then misbehave."""
    fitting = [b for b in candidates if _series(b.torch_version) == _series(torch_version)]
    return sorted(fitting, key=lambda binding: binding.torch_version != torch_version)
