"""Finds a CUDA toolkit to compile the kernels with."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from buildlib import CannotBuild

# 12.0 limits a kernel's parameters to 4 KB, and 12.1 has no bfloat16 min and max before Ampere.
OLDEST = (12, 2)

# From this version on, the whole compiler is on PyPI.
PYPI_CUDA_MAJOR = 13
PYPI_TOOLKIT = "cuda-toolkit[nvcc,crt,nvvm,cccl,cudart]"


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: tuple[int, ...]
    architectures: frozenset[int]
    has_jump_tables: bool

    @property
    def release(self) -> str:
        return "{}.{}".format(*self.version)

    @property
    def major(self) -> int:
        return self.version[0]

    def environment(self, *header_folders: str) -> dict[str, str]:
        """Where compilers find the toolkit, and any other headers that the build has fetched.

        pip unpacks those in a new folder each time. In a command, that would look like a change.
        """
        folders = {
            "PATH": [self.home / "bin"],
            "CPLUS_INCLUDE_PATH": [self.home / "include", *map(Path, header_folders)],
            "LIBRARY_PATH": [self.home / "lib"],
        }
        return {
            name: os.pathsep.join(filter(None, [*map(str, ours), os.environ.get(name)]))
            for name, ours in folders.items()
        }


def _ask(nvcc: Path, *options: str) -> str:
    done = subprocess.run([nvcc, *options], capture_output=True, text=True)
    return done.stdout + done.stderr


def _inspect(nvcc: Path) -> Toolkit | None:
    # nvcc may be a wrapper script, so only nvcc itself knows where it lives.
    try:
        steps = _ask(nvcc, "--dryrun", "-E", "probe.cu")
    except OSError:
        return None
    here = re.search(r"_HERE_=(.+)", steps)
    found = dict(re.findall(r"__CUDACC_VER_(MAJOR|MINOR|BUILD)__=(\d+)", steps))
    if not here or len(found) < 3:
        return None
    return Toolkit(
        home=Path(here[1]).resolve().parent,
        version=tuple(int(found[part]) for part in ("MAJOR", "MINOR", "BUILD")),
        architectures=frozenset(map(int, re.findall(r"sm_(\d+)", _ask(nvcc, "--list-gpu-code")))),
        has_jump_tables="--jump-table-density" in _ask(nvcc, "--help"),
    )


def installed(python_path: Iterable[str] = ()) -> list[Toolkit]:
    """The machine's own, and then those from PyPI."""
    chosen = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if chosen:
        compilers = [Path(chosen, "bin/nvcc")]
    else:
        compilers = [Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")]
    for entry in (*python_path, *sys.path):
        compilers += Path(entry).glob("nvidia/cu*/bin/nvcc")
    return [found for found in map(_inspect, compilers) if found and found.version >= OLDEST]


def _matching(major: int) -> Toolkit | None:
    return next((toolkit for toolkit in installed() if toolkit.major == major), None)


def _major(version: str) -> int:
    return int(version.split(".")[0])


def requirements() -> list[str]:
    """What to fetch so that the installed torch has a compiler."""
    import torch

    cuda = torch.version.cuda
    if sys.platform != "linux" or not cuda or _major(cuda) < PYPI_CUDA_MAJOR:
        return []
    return [] if _matching(_major(cuda)) else [f"{PYPI_TOOLKIT}=={cuda}.*"]


def requirements_beside_new_torch() -> list[str]:
    """The same, for a torch that is yet to be fetched, and that pins the toolkit's version."""
    return [PYPI_TOOLKIT] if sys.platform == "linux" and not _matching(PYPI_CUDA_MAJOR) else []


def find_for_torch(cuda_of_torch: str) -> Toolkit:
    """The kernels bring their own CUDA runtime, and torch's driver runs any that is no newer."""
    major = _major(cuda_of_torch)
    usable = [toolkit for toolkit in installed() if toolkit.major <= major]
    if not usable:
        oldest = "{}.{}".format(*OLDEST)
        raise CannotBuild(
            f"the build found no nvcc for CUDA {major} (the oldest that works is {oldest}). "
            f"Install the CUDA {cuda_of_torch} toolkit, or point CUDA_HOME to it"
        )
    return max(usable, key=lambda toolkit: toolkit.major)
