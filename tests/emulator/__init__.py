"""Builds csrc/ with g++ against the headers in this folder, so that the kernels run on a CPU."""

import os
from pathlib import Path

from buildlib import binding, kernel_library, sources, steps
from fastops import _extension

HERE = Path(__file__).parent
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def import_extension(path):
    return _extension.import_file(path.stem, path)


def kernel_compiler():
    # The stand-in for CUDA's conversions uses torch's header-only number types.
    torch_headers = f"-isystem{binding.TORCH / 'include'}"
    return [*steps.host_compiler(), *kernel_library.HOST_FLAGS, torch_headers, "-xc++"]


def sanitizers():
    return SANITIZERS if "libasan" in os.environ.get("LD_PRELOAD", "") else []


def kernel_library_path():
    folder = f"{'sanitized' if sanitizers() else 'emulator'}-{binding.tag()}"
    return sources.ROOT / "build" / folder / "libemulated_kernels.so"


def load():
    """Compiles what is out of date and imports the result, with sanitizers if ASan is preloaded."""
    checks, library = sanitizers(), kernel_library_path()
    folder, extension = library.parent, library.with_name("fastops_emulator.so")
    # Instrumented code takes many times longer to optimise.
    options = ["-O0" if checks else "-O1", "-fno-strict-aliasing", *checks]
    compiler = [*kernel_compiler(), *options]
    everything = [
        *binding.steps(extension, library, options, checks, HERE),
        *kernel_library.steps(library, lambda _: compiler, [*steps.host_compiler(), *checks], HERE),
    ]
    steps.run(everything, folder, {"LD_PRELOAD": ""})
    return import_extension(extension)
