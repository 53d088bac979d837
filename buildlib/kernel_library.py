"""The steps that make a shared library of csrc/kernels/. Nothing in them depends on torch."""

import hashlib
import os
from pathlib import Path

from buildlib import sources
from buildlib.steps import Command, Step, compile_step, host_compiler
from buildlib.toolkit import Toolkit

NAME = "libfastops_kernels.so"
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden"]


def _command(compiler: Command, unit: Path) -> Command:
    # Left to itself, nvcc makes a tree of branches of the evaluator's switch, and no jump table.
    jumps = compiler[0] == "nvcc" and unit.parent.name == "fuse"
    return [*compiler, "-std=c++20", *(["--jump-table-density=0"] if jumps else [])]


def steps(
    library: Path,
    compilers: dict[str, Command],
    linker: Command,
    stand_ins: Path | None = None,
) -> list[Step]:
    """`compilers` has one per suffix. Files in `stand_ins` take the place of the project's."""
    units = sources.translation_units(sources.KERNELS)
    search_path = [sources.KERNELS.parent]
    if stand_ins:
        units += sources.translation_units(stand_ins)
        search_path.insert(0, stand_ins)
    compiles = [
        compile_step(unit, library.parent, _command(compilers[unit.suffix], unit), search_path)
        for unit in units
    ]
    objects = [step.output for step in compiles]
    options = [f"-soname={library.name}", "--no-undefined"]
    link = [*linker, "-shared", *objects, *(w for option in options for w in ("-Xlinker", option))]
    return [*compiles, Step(library, link, objects)]


def cuda_steps(parent: Path, cuda: Toolkit, architecture_flags: list[str]) -> list[Step]:
    """The last step's output is the library. They run in `cuda.environment()`."""
    # A folder for each kind of build, so that going back to one compiles nothing.
    kind = hashlib.sha256(repr((cuda.version, architecture_flags)).encode()).hexdigest()[:8]
    nvcc = ["nvcc", *(["-ccbin", os.environ["CC"]] if os.environ.get("CC") else [])]
    device_flags = ["-O2", "--expt-relaxed-constexpr", "-Xfatbin=-compress-all"]
    return steps(
        parent / f"kernels-{kind}" / NAME,
        {
            ".cpp": [*host_compiler(), "-O2", *HOST_FLAGS],
            ".cu": [
                *nvcc,
                *device_flags,
                *architecture_flags,
                *(f"-Xcompiler={flag}" for flag in HOST_FLAGS),
            ],
        },
        # With a CUDA runtime of its own, the library does not care which one torch brings.
        [*nvcc, "--cudart=static", "--cudadevrt=none", "--no-device-link"],
    )
