"""Builds one manylinux wheel for this Python, every supported torch and the common GPUs.

Run `python -m buildlib.wheel` in the source folder. It needs uv, a C++ compiler and the network,
and neither torch nor a GPU.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from buildlib import CannotBuild, architectures, bundle, kernel_library, sources, steps, toolkit
from buildlib.architectures import Architecture

ARCHITECTURES = "7.5;8.0;9.0;10.0;12.0+PTX"
OLDEST_TORCH_MINOR = 11
TOOLS = ["auditwheel>=6.4", "ninja", "patchelf", "twine"]

# torch has loaded these before fastops is imported, so the wheel must not bring copies.
LIBRARIES_OF_TORCH = ["libc10.so", "libtorch*.so"]


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, cwd=sources.ROOT, env=os.environ | environment)


def uv() -> list[str]:
    if find_spec("uv"):
        return [sys.executable, "-m", "uv", "--quiet"]
    if shutil.which("uv"):
        return ["uv", "--quiet"]
    raise CannotBuild("this needs uv. Run `python -m pip install uv`")


def create_environment(folder: Path, *requirements: str) -> Path:
    """Returns its folder of programs."""
    run(*uv(), "venv", "--python", sys.executable, folder)
    run(*uv(), "pip", "install", "--python", folder, *requirements)
    return folder / "bin"


def supported_torches() -> list[str]:
    """Each minor release, up to the newest that has a wheel for this Python."""
    command = [*uv(), "pip", "compile", "--python", sys.executable, "--no-deps", "-"]
    pinned = subprocess.check_output(command, input="torch", text=True)
    (newest,) = re.findall(r"^torch==2\.(\d+)", pinned, re.MULTILINE)
    return [f"2.{minor}" for minor in range(OLDEST_TORCH_MINOR, int(newest) + 1)]


def find_toolkit(scratch: Path) -> toolkit.Toolkit:
    """The oldest at hand, since the kernels need a driver for the CUDA that built them."""
    if not (found := toolkit.installed()):
        create_environment(scratch / "cuda", toolkit.PYPI_TOOLKIT)
        found = toolkit.installed(map(str, scratch.glob("cuda/lib/*/site-packages")))
    cuda = min(found, key=lambda candidate: candidate.major)
    if cuda.major > toolkit.OLDEST[0]:
        print(
            f"This wheel will need a driver for CUDA {cuda.major}. To serve older drivers too, "
            "point CUDA_HOME to a CUDA 12.9 toolkit."
        )
    return cuda


def add_kernels(folder: Path, wanted: list[Architecture], scratch: Path, tools: Path) -> None:
    cuda = find_toolkit(scratch)
    chosen = architectures.choose(wanted, cuda.architectures)
    described = architectures.describe(chosen)
    print(f"Compiling the kernels for {described} with CUDA {cuda.release}", flush=True)
    plan = kernel_library.cuda_steps(sources.OBJECTS, cuda, chosen)
    environment = cuda.environment()
    environment["PATH"] += f"{os.pathsep}{tools}"
    steps.run(plan, sources.OBJECTS, environment)
    bundle.add_kernels(folder, plan[-1].output, cuda.release, described)


def add_binding(folder: Path, torch_release: str, scratch: Path) -> None:
    print(f"Compiling the binding for torch {torch_release}", flush=True)
    programs = create_environment(scratch / "torch", f"torch=={torch_release}.*", "numpy")
    run(programs / "python", "-m", "buildlib.binding", folder / kernel_library.NAME, folder)
    shutil.rmtree(programs.parent)


def package(folder: Path, scratch: Path, tools: Path) -> Path:
    """Makes the wheel, labels it with the oldest Linux that it runs on, and checks it."""
    plain, labelled = scratch / "plain", scratch / "labelled"
    prebuilt = {bundle.PREBUILT_VARIABLE: str(folder)}
    # By way of an sdist, so that nothing left in build/ can get in.
    run(*uv(), "build", "--python", sys.executable, "--out-dir", plain, **prebuilt)
    excluded = [f"--exclude={name}" for name in LIBRARIES_OF_TORCH]
    repair: steps.Command = [tools / "auditwheel", "repair", *excluded, f"--wheel-dir={labelled}"]
    run(*repair, *plain.glob("*.whl"), PATH=f"{tools}{os.pathsep}{os.environ['PATH']}")
    (wheel,) = labelled.iterdir()
    run(tools / "twine", "check", "--strict", wheel)
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m buildlib.wheel", description=__doc__)
    parser.add_argument("--gpus", default=ARCHITECTURES, help="default: '%(default)s'")
    parser.add_argument("--torch", nargs="+", metavar="2.N", help="default: 2.11 to the newest")
    parser.add_argument("--output", type=Path, default=Path("dist"), help="default: dist")
    options = parser.parse_args()
    try:
        wanted = architectures.parse(options.gpus)
        steps.check_host_compiler()
        with TemporaryDirectory() as name:
            scratch = Path(name)
            tools = create_environment(scratch / "tools", *TOOLS)
            torch_releases = options.torch or supported_torches()
            (folder := scratch / "bundle").mkdir()
            add_kernels(folder, wanted, scratch, tools)
            for release in torch_releases:
                add_binding(folder, release, scratch)
            options.output.mkdir(parents=True, exist_ok=True)
            wheel = Path(shutil.copy(package(folder, scratch, tools), options.output))
    except (CannotBuild, ValueError, subprocess.CalledProcessError) as cause:
        sys.exit(f"No wheel was built: {cause}")
    print(f"{wheel}: {wheel.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
