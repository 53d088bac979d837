"""Builds csrc/ with g++ against the headers in this folder, so that the kernels run on a CPU."""

import os
import sys
from pathlib import Path
from unittest import mock

import torch
from torch.utils import cpp_extension

from buildlib import sources, torch_rules

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def load():
    """Compiles what is out of date and imports the result."""
    build = ROOT / "build" / f"emulator-{sys.implementation.cache_tag}-{torch.__version__}"
    build.mkdir(parents=True, exist_ok=True)
    files = [HERE / "fibers.cpp"]
    for source in sources.translation_units():
        # One flat folder of .cpp files: torch sends .cu to nvcc, and names objects by file name.
        wrapper = build / (source.replace("/", "_") + ".cpp")
        sources.write_if_changed(wrapper, f'#include "{ROOT / source}"\n')
        files.append(wrapper)
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MAX_JOBS": os.environ.get("MAX_JOBS", str(os.cpu_count())),
    }
    with mock.patch.dict(os.environ, environment):
        return cpp_extension.load(
            "fastops_emulator",
            [str(file) for file in files],
            extra_cflags=["-O1", "-g0", "-fno-strict-aliasing", *torch_rules.defines()],
            extra_include_paths=[str(HERE), str(ROOT / "csrc")],
            build_directory=str(build),
            with_cuda=False,
        )
