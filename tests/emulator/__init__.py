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


SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def load():
    """Compiles what is out of date and imports the result, with sanitizers if ASan is preloaded."""
    checks = SANITIZERS if "libasan" in os.environ.get("LD_PRELOAD", "") else []
    name = "sanitized" if checks else "emulator"
    build = ROOT / "build" / f"{name}-{sys.implementation.cache_tag}-{torch.__version__}"
    build.mkdir(parents=True, exist_ok=True)
    files = [HERE / "fibers.cpp"]
    for source in sources.translation_units():
        # One flat folder of .cpp files: torch sends .cu to nvcc, and names objects by file name.
        wrapper = build / (source.replace("/", "_") + ".cpp")
        sources.write_if_changed(wrapper, f'#include "{ROOT / source}"\n')
        files.append(wrapper)
    # Instrumented code takes many times longer to optimise.
    flags = ["-O0" if checks else "-O1", "-g0", "-fno-strict-aliasing", *torch_rules.defines()]
    environment = {
        "LD_PRELOAD": "",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MAX_JOBS": os.environ.get("MAX_JOBS", str(os.cpu_count())),
    }
    with mock.patch.dict(os.environ, environment):
        return cpp_extension.load(
            "fastops_emulator",
            [str(file) for file in files],
            extra_cflags=[*flags, *checks],
            extra_ldflags=checks,
            extra_include_paths=[str(HERE), str(ROOT / "csrc")],
            build_directory=str(build),
            with_cuda=False,
        )
