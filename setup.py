"""Compiles the extension where that is possible, and records what was built or why nothing was."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from buildlib import sources, toolkit

EXTENSION = "fastops._C"
ARCHITECTURES_WITHOUT_GPU = "8.0;9.0+PTX"


def choose_architectures() -> str:
    import torch

    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST")
    if chosen and chosen != "native":
        return chosen
    visible = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    if visible:
        return ";".join(f"{major}.{minor}" for major, minor in sorted(visible)) + "+PTX"
    os.environ["TORCH_CUDA_ARCH_LIST"] = ARCHITECTURES_WITHOUT_GPU
    return ARCHITECTURES_WITHOUT_GPU


def configure(cuda: toolkit.Toolkit) -> tuple[Extension, Any, dict[str, Any]]:
    # torch reads CUDA_HOME on import, and without ninja on PATH compiles one file at a time.
    os.environ["CUDA_HOME"] = str(cuda.home)
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    import pybind11
    import torch
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    from buildlib import torch_rules

    # The version is a flag so that objects left from another torch are out of date.
    version = f"-DFASTOPS_TORCH_VERSION={torch.__version__}"
    extension: Extension = CUDAExtension(
        EXTENSION,
        sources.translation_units(),
        depends=sources.all_files(),
        include_dirs=[str(sources.ROOT / "csrc")],
        extra_compile_args={
            "cxx": ["-O2", "-g0", "-fvisibility=hidden", version, *torch_rules.defines()],
            "nvcc": ["-O2", "-Xfatbin=-compress-all", "-Xcompiler=-fvisibility=hidden"],
        },
    )
    # Last, because the pybind11 that most builds of torch bundle must win.
    extension.include_dirs.append(pybind11.get_include())
    # The toolkit from PyPI has no unversioned link to this library.
    extension.libraries[extension.libraries.index("cudart")] = f":libcudart.so.{cuda.major}"
    info = {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "architectures": choose_architectures(),
    }
    return extension, BuildExtension, info


try:
    extension, base_command, build_info = configure(toolkit.find())
    extensions = [extension]
except toolkit.CannotBuild as cause:
    extensions, base_command, build_info = [], build_ext, {"not_built": str(cause)}


class BuildAndRecord(base_command):  # type: ignore[misc, valid-type]
    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath(EXTENSION)).parent
        package.mkdir(parents=True, exist_ok=True)
        (package / "_build_info.json").write_text(json.dumps(build_info))


class AlwaysBuilds(Distribution):
    """Runs build_ext with no extension too, so that the reason is recorded."""

    def has_ext_modules(self) -> bool:
        return True


setup(ext_modules=extensions, cmdclass={"build_ext": BuildAndRecord}, distclass=AlwaysBuilds)
