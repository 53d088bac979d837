"""A case's operands, from the source text that defines them."""

import torch

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8": torch.float8_e4m3fn,
    "i8": torch.int8,
    "u8": torch.uint8,
}


def make_operands(setup: str, device: str) -> dict[str, torch.Tensor]:
    def random(dtype: torch.dtype, *shape: int, cl: bool = False) -> torch.Tensor:
        layout = torch.channels_last if cl else torch.contiguous_format
        x = torch.empty(shape, dtype=dtype, device=device, memory_format=layout)
        if dtype.is_floating_point:
            return x.normal_(std=4)
        return x.random_(-100 if dtype.is_signed else 0, 100)

    def labels(count: int, classes: int) -> torch.Tensor:
        return torch.randint(classes, (count,), device=device)

    operands: dict[str, torch.Tensor] = {}
    exec(setup, {"R": random, "Y": labels, **DTYPES}, operands)
    return operands


def full_label(work: str, setup: str, backward: bool) -> str:
    """With the dtype and shape of the first operand."""
    # A meta tensor has no data to move to the CPU.
    first, *_ = make_operands(setup.replace(".cpu()", ""), "meta").values()
    dtype = str(first.dtype).removeprefix("torch.")
    shape = "\N{MULTIPLICATION SIGN}".join(map(str, first.shape))
    return f"{work}{', with backward' if backward else ''}: {dtype} {shape}"
