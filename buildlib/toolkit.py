"""Finds a CUDA toolkit that matches torch's, or says why there can be no extension."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

# From this version on, the whole compiler is on PyPI.
PYPI_CUDA_MAJOR = 13
PYPI_TOOLKIT = "cuda-toolkit[nvcc,crt,nvvm,cccl,cudart]"


class CannotBuild(Exception):
    """Its text is shown to the user at the first CUDA call."""


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: tuple[int, ...]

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


def _inspect(nvcc: Path) -> Toolkit | None:
    # nvcc may be a wrapper script, so only nvcc itself knows where it lives.
    try:
        command = [str(nvcc), "--dryrun", "-E", "probe.cu"]
        steps = subprocess.run(command, capture_output=True, text=True).stderr
    except OSError:
        return None
    here = re.search(r"_HERE_=(.+)", steps)
    found = dict(re.findall(r"__CUDACC_VER_(MAJOR|MINOR|BUILD)__=(\d+)", steps))
    if not here or len(found) < 3:
        return None
    version = tuple(int(found[part]) for part in ("MAJOR", "MINOR", "BUILD"))
    return Toolkit(Path(here[1]).resolve().parent, version)


def _installed() -> Iterator[Toolkit]:
    chosen = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if chosen:
        system = [Path(chosen, "bin/nvcc")]
    else:
        system = [Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")]
    from_pypi = [nvcc for entry in sys.path for nvcc in Path(entry).glob("nvidia/cu*/bin/nvcc")]
    return filter(None, map(_inspect, system + from_pypi))


def _matching(major: int) -> Toolkit | None:
    return next((toolkit for toolkit in _installed() if toolkit.major == major), None)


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


def find() -> Toolkit:
    if find_spec("torch") is None:
        raise CannotBuild(f"fastops was built by {sys.executable}, which had no torch")
    import torch

    cuda = torch.version.cuda
    if not cuda:
        raise CannotBuild(
            f"fastops was built against torch {torch.__version__}, which has no CUDA support. "
            "Install a CUDA build of torch"
        )
    if sys.platform != "linux":
        raise CannotBuild("fastops builds its kernels on Linux only")
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        raise CannotBuild("there was no C++ compiler when fastops was built. Install g++")
    toolkit = _matching(_major(cuda))
    if toolkit is None:
        raise CannotBuild(
            f"there was no nvcc for CUDA {_major(cuda)} when fastops was built. "
            f"Install the CUDA {cuda} toolkit, or point CUDA_HOME to it"
        )
    return toolkit
