"""`python -m fastops`: what was built, and whether it works here."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

import fastops
from fastops import _extension
from fastops._install import binaries, build, reinstall
from fastops._specialize import cache, jobs, switch

Op = Callable[[Tensor], Tensor]

CHECKS: dict[str, tuple[Op, Op]] = {
    "hardtanh": (fastops.hardtanh, F.hardtanh),
    "clamp": (lambda x: fastops.clamp(x, -0.5, 2), lambda x: x.clamp(-0.5, 2)),
    "contiguous": (lambda x: fastops.contiguous(x.t()), lambda x: x.t().contiguous()),
    "mean": (lambda x: fastops.mean(x, 0), lambda x: x.mean(0)),
}


def describe_build() -> None:
    record = binaries.read_record()
    print(f"fastops    {fastops.__version__}")
    print(f"torch      {torch.__version__}")
    if "not_built" not in record:
        torches = ", ".join(sorted({b.torch_version for b in binaries.bindings(record)}))
        print(f"built for  GPUs {record['architectures']}, with CUDA {record['cuda']}")
        print(f"bindings   torch {torches}" if torches else "bindings   none")
    if isinstance(_extension.native, _extension.Unavailable):
        print(f"kernels    none: {_extension.native.advice}")
    else:
        print("kernels    loaded")
        print(f"rebuild    {reinstall.instruction()}")
        describe_specializing()


def describe_specializing() -> None:
    if isinstance(compiler := jobs.compiler(), str):
        print(f"specialize does nothing: {compiler}")
        return
    print(f"specialize {'on' if switch.is_enabled() else 'off'}, with NVRTC {compiler.version}")
    if reason := compiler.why_math_differs:
        print(f"           a kernel is not specialized if {reason}")
    sizes = [status.st_size for status in cache.files().values()]
    count = f"{len(sizes)} kernel{'s' * (len(sizes) != 1)}"
    print(f"cache      {count} in {cache.folder()}, {sum(sizes) / 2**20:.1f} MiB")


def check(device: torch.device) -> bool:
    """Compares values and gradients with PyTorch's. On a GPU, our kernels must have run."""
    x = torch.randn(67, 129, device=device, requires_grad=True)
    failures = []
    for name, (ours, theirs) in CHECKS.items():
        try:
            with fastops.strict() if device.type == "cuda" else nullcontext():
                results = [(y := op(x), torch.autograd.grad(y.sum(), x)) for op in (ours, theirs)]
            torch.testing.assert_close(*results)
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{name}: {error}")
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        where = f"{device} ({torch.cuda.get_device_name(device)}, {major}.{minor})"
    else:
        where = "the CPU, through PyTorch (there is no GPU)"
    print(f"self-check {'FAILED' if failures else 'passed'} on {where}", *failures, sep="\n  ")
    return not failures


def report() -> int:
    describe_build()
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    passed = [check(device) for device in gpus or [torch.device("cpu")]]
    return 0 if all(passed) else 1


def add_binding() -> int:
    record = binaries.read_record()
    native: object = _extension.native
    if isinstance(native, _extension.Unavailable):
        if not native.needs_binding:
            sys.exit(f"A binding would not help: {native.advice}")
    elif any(b.torch_version == str(torch.__version__) for b in binaries.bindings(record)):
        print(f"There is a binding for torch {torch.__version__} already.")
        return 0
    if not build.compile_binding():
        return 1
    # This process has already chosen what to load.
    return subprocess.run([sys.executable, "-m", "fastops"]).returncode


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(prog="python -m fastops", description=__doc__)
    commands = parser.add_subparsers(dest="command", metavar="[command]")
    commands.add_parser("build", help="compile the binding for this torch, with a C++ compiler")
    return add_binding() if parser.parse_args(arguments).command else report()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
