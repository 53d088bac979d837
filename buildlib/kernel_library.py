"""The steps that make a shared library of csrc/kernels/. Nothing in them depends on torch."""

import hashlib
import os
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

from buildlib import sources
from buildlib.architectures import Architecture
from buildlib.steps import Command, Step, compile_step, host_compiler
from buildlib.toolkit import Toolkit

NAME = "libfastops_kernels.so"
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden"]

# nvcc spends two seconds on any file. With fewer units than this, some of 16 cores would be idle.
FUNCTOR_UNITS = 9


def _is_evaluator(unit: Path) -> bool:
    return sources.KERNELS / "fuse" in unit.parents and unit.suffix == ".cu"


def _units(folder: Path) -> list[Path]:
    """The longest come first, or the other cores would wait for them at the end."""
    files = sources.translation_units(sources.KERNELS)
    evaluators = [file for file in files if _is_evaluator(file)]
    functors = [f for f in files if f.suffix == ".cu" and sources.KERNELS / "functors" in f.parents]
    others = [file for file in files if file not in evaluators + functors]
    return [*evaluators, *sources.joined(functors, FUNCTOR_UNITS, folder / "functors"), *others]


def steps(
    library: Path,
    compiler_for: Callable[[Path], Command],
    linker: Command,
    stand_ins: Path | None = None,
) -> list[Step]:
    """Files in `stand_ins` take the place of the project's."""
    units = _units(library.parent)
    search_path = [sources.KERNELS.parent]
    if stand_ins:
        units += sources.translation_units(stand_ins)
        search_path.insert(0, stand_ins)
    compiles = [
        compile_step(unit, library.parent, [*compiler_for(unit), "-std=c++20"], search_path)
        for unit in units
    ]
    objects = [step.output for step in compiles]
    options = [f"-soname={library.name}", "--no-undefined"]
    link = [*linker, "-shared", *objects, *(w for option in options for w in ("-Xlinker", option))]
    return [*compiles, Step(library, link, objects)]


def cuda_steps(parent: Path, cuda: Toolkit, architectures: Sequence[Architecture]) -> list[Step]:
    """The last step's output is the library. They run in `cuda.environment()`."""
    targets = [architecture.flag for architecture in architectures]
    nvcc = ["nvcc", f"-I{sources.KERNELS / 'glibc'}"]
    if os.environ.get("CXX"):
        # nvcc takes the compiler alone, with no options and no launcher such as ccache.
        nvcc += ["-ccbin", [*takewhile(lambda word: word[0] != "-", host_compiler())][-1]]

    def compiler_for(unit: Path) -> Command:
        if unit.suffix == ".cpp":
            return [*host_compiler(), "-O2", *HOST_FLAGS]
        options = ["-O2", "--expt-relaxed-constexpr", "-Xfatbin=-compress-all"]
        if _is_evaluator(unit) and cuda.has_jump_tables:
            # Left to itself, nvcc makes a tree of branches of the evaluator's switch.
            options.append("--jump-table-density=0")
        return [*nvcc, *options, *targets, *(f"-Xcompiler={flag}" for flag in HOST_FLAGS)]

    # A folder for each kind of build, so that going back to one compiles nothing.
    kind = hashlib.sha256(repr((cuda.version, targets)).encode()).hexdigest()[:8]
    # With a CUDA runtime of its own, the library does not care which one torch brings.
    linker = [*nvcc, "--cudart=static", "--cudadevrt=none", "--no-device-link"]
    return steps(parent / f"kernels-{kind}" / NAME, compiler_for, linker)
