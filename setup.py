"""Compiles the extension where that is possible, and records what was built or why nothing was."""

import json
import os
import shutil
import sys
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

from buildlib import sources, toolkit

EXTENSION = "fastops._C"
ARCHITECTURES_WITHOUT_GPU = "8.0;9.0+PTX"

# Not setuptools' own folder, which an editable install throws away.
OBJECTS = sources.ROOT / "build" / "objects"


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


def compile_binaries(cuda: toolkit.Toolkit) -> tuple[Path, Path]:
    """Returns the extension and the kernel library."""
    import pybind11
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    from buildlib import binding, kernel_library, steps

    kernel_steps = kernel_library.cuda_steps(OBJECTS, cuda, _get_cuda_arch_flags())
    library = kernel_steps[-1].output
    extension = OBJECTS / f"binding-{binding.tag()}" / "_C.so"
    binding_steps = binding.steps(extension, library, ["-O2"], ["-lc10_cuda"])
    # These headers are searched last, so the pybind11 that most builds of torch bundle wins.
    steps.run([*binding_steps, *kernel_steps], OBJECTS, cuda.environment(pybind11.get_include()))
    return extension, library


def install(built: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Writing over a library would crash any process that has it loaded.
    target.unlink(missing_ok=True)
    shutil.copy(built, target)


def describe_build() -> dict[str, str | None]:
    import torch

    return {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "architectures": choose_architectures(),
    }


try:
    cuda = toolkit.find()
    extensions, build_info = [Extension(EXTENSION, sources=[])], describe_build()
except toolkit.CannotBuild as cause:
    extensions, build_info = [], {"not_built": str(cause)}


class BuildAndRecord(build_ext):
    library: Path | None = None

    def build_extension(self, extension: Extension) -> None:
        built, self.library = compile_binaries(cuda)
        install(built, Path(self.get_ext_fullpath(extension.name)))

    def run(self) -> None:
        super().run()
        # Only now does this name the source folder, in an editable install.
        package = Path(self.get_ext_fullpath(EXTENSION)).parent
        package.mkdir(parents=True, exist_ok=True)
        if self.library:
            install(self.library, package / self.library.name)
        (package / "_build_info.json").write_text(json.dumps(build_info))


class AlwaysBuilds(Distribution):
    """Runs build_ext with no extension too, so that the reason is recorded."""

    def has_ext_modules(self) -> bool:
        return True


setup(ext_modules=extensions, cmdclass={"build_ext": BuildAndRecord}, distclass=AlwaysBuilds)
