"""`python -m fastops`: what was built, and whether it works here."""

import sys
from collections.abc import Callable
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

import fastops
from fastops import _extension

Op = Callable[[Tensor], Tensor]

CHECKS: dict[str, tuple[Op, Op]] = {
    "hardtanh": (fastops.hardtanh, F.hardtanh),
    "clamp": (lambda x: fastops.clamp(x, -0.5, 2), lambda x: x.clamp(-0.5, 2)),
    "contiguous": (lambda x: fastops.contiguous(x.t()), lambda x: x.t().contiguous()),
    "mean": (lambda x: fastops.mean(x, 0), lambda x: x.mean(0)),
}


def describe_build() -> None:
    info = _extension.read_build_info()
    print(f"fastops    {fastops.__version__}")
    print(f"torch      {torch.__version__}")
    if "torch" in info:
        print(
            f"built for  torch {info['torch']}, CUDA {info['cuda']}, GPUs {info['architectures']}"
        )
    if isinstance(_extension.native, _extension.Unavailable):
        print(f"kernels    none: {_extension.native.advice}")
    else:
        print("kernels    loaded")
        print(f"rebuild    `{_extension.REBUILD}` in the source folder")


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


def main() -> int:
    describe_build()
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    passed = [check(device) for device in gpus or [torch.device("cpu")]]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
