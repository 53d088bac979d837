"""The steps that make a Python extension of csrc/torch/, for the installed torch."""

import sys
import sysconfig
from pathlib import Path

import torch

from buildlib import sources, torch_rules
from buildlib.steps import Command, Step, compile_step, host_compiler

# Each file would spend ten seconds on torch's headers, and one or two on its own code. So they are
# compiled as this many units, and their private names must differ.
UNITS = 3

TORCH = Path(torch.__file__).parent


def tag() -> str:
    """What an extension is tied to."""
    return f"{sys.implementation.cache_tag}{sys.abiflags}-{torch.__version__}"


def flags() -> list[str]:
    """To compile against torch."""
    folders = [TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    return [
        *("-std=c++20", "-fPIC", "-fvisibility=hidden", "-DNDEBUG"),
        *(f"-isystem{folder}" for folder in [*folders, sysconfig.get_path("include")]),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *torch_rules.defines(),
    ]


def link_step(extension: Path, inputs: list[Path], options: Command) -> Step:
    libraries = [f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    return Step(extension, [*host_compiler(), "-shared", *inputs, *libraries, *options], inputs)


def _unified(folder: Path) -> list[Path]:
    files = sources.translation_units(sources.BINDING)
    units = [folder / f"unit_{index}.cpp" for index in range(UNITS)]
    for index, unit in enumerate(units):
        share = files[index * len(files) // UNITS : (index + 1) * len(files) // UNITS]
        sources.write_if_changed(unit, "".join(f'#include "{file}"\n' for file in share))
    return units


def steps(
    extension: Path,
    library: Path,
    options: Command,
    link_options: Command,
    stand_ins: Path | None = None,
) -> list[Step]:
    """`extension` will look for `library` beside itself. Its file name gives the module's."""
    search_path = [*([stand_ins] if stand_ins else []), sources.BINDING, sources.KERNELS.parent]
    compiler = [*host_compiler(), *flags(), *options, f"-DFASTOPS_MODULE={extension.stem}"]
    folder = extension.parent
    compiles = [compile_step(unit, folder, compiler, search_path) for unit in _unified(folder)]
    inputs = [*(step.output for step in compiles), library]
    return [*compiles, link_step(extension, inputs, ["-Wl,-rpath,$ORIGIN", *link_options])]
