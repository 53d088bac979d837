"""Asks the installed torch about the results that differ between its versions.

The formulas are the same on every device, so the CPU can answer. csrc/torch/runtime/torch_rules.h
says what each rule means. Asking at run time would start autograd's threads on import, or disturb a
checkpoint's first call.
"""

import math

import torch


def _gradient(result: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(result, x, torch.ones_like(result))[0]


def probe() -> dict[str, bool]:
    x = torch.tensor([1.0, math.nan], requires_grad=True)
    one = torch.ones(2)
    just_above_tie = torch.tensor(1 + 2**-11 + 2**-40, dtype=torch.float64)
    return {
        "CLAMP_PASSES_TIES": _gradient(x.clamp(-1, 1), x)[0].item() == 1,
        "TENSOR_CLAMP_NEEDS_ONE_BIT": _gradient(x.clamp(-one, one), x).tolist() == [1, 0],
        # This one is a property of the CUDA kernel alone.
        "CLAMP_ORDERS_ZEROS": torch.__version__ < "2.14.0.dev0",
        "E4M3_SATURATES": torch.tensor(1e3).to(torch.float8_e4m3fn).item() == 448,
        "DOUBLE_DOWNCASTS_THROUGH_FLOAT": just_above_tie.half().item() == 1,
        "MEAN_GRADIENT_IS_VIEW": _gradient(x.mean(0), x).stride() == (0,),
    }


def defines() -> list[str]:
    return [f"-DFASTOPS_{name}={str(value).lower()}" for name, value in probe().items()]
