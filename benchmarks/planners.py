"""The engines' planners by themselves, which need no GPU, and take tensors on the meta device."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from buildlib import sources, steps

COSTS = sources.KERNELS / "map" / "cost.cpp"

Plan = dict[str, Any]


class _Tensor(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("address", "width", "rank")),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("sizes", "strides")),
    )


def _described(tensors: Sequence[Tensor]) -> Any:
    """Each in an allocation of its own."""

    def one(number: int, x: Tensor) -> _Tensor:
        array = ctypes.c_int64 * x.dim()
        address = (number + 1 << 44) + int(x.storage_offset()) * x.itemsize
        return _Tensor(address, x.itemsize, x.dim(), array(*x.shape), array(*x.stride()))

    return (_Tensor * len(tensors))(*(one(*pair) for pair in enumerate(tensors)))


def _parsed(text: bytes) -> Plan:
    kernel, *fields = text.decode().split()
    pairs = (field.split("=") for field in fields)
    return {"kernel": kernel} | {name: int(v) if v.isdigit() else v for name, v in pairs}


class Planners:
    def __init__(self, folder: Path, costs: Path = COSTS) -> None:
        """Compiles them in `folder`, with `costs` in the place of cost.cpp."""
        parts = (sources.KERNELS / name for name in ("core", "map", "reduce"))
        units = [unit for part in parts for unit in sources.translation_units(part)]
        units = [
            *(unit for unit in units if unit != COSTS),
            costs,
            Path(__file__).with_suffix(".cpp"),
        ]
        compiler = [*steps.host_compiler(), "-std=c++20", "-fPIC"]
        path = steps.shared_library(
            folder / "planners.so", units, compiler, [sources.KERNELS.parent]
        )
        self.library = ctypes.CDLL(str(path))
        self.library.plan_map.restype = self.library.plan_sum.restype = ctypes.c_char_p
        self.library.cycles_per_sm.restype = ctypes.c_double

    def _bits(self, *names: str) -> list[int]:
        return [self.library.kernel_bit(name.encode()) for name in names]

    def map(
        self,
        tensors: Sequence[Tensor],
        sm_count: int,
        is_copy: bool,
        force: str = "",
        forbid: str = "",
    ) -> Plan:
        """`tensors` has the output, and then one input, or else a clamp's input and its bound."""
        call = _described(tensors), len(tensors), is_copy, sm_count
        return _parsed(self.library.plan_map(*call, *self._bits(force, forbid)))

    def sum(
        self, x: Tensor, dims: Sequence[int], sm_count: int, force: str = "", forbid: str = ""
    ) -> Plan:
        out = x.new_empty([1 if dim in dims else size for dim, size in enumerate(x.shape)])
        call = _described([out, x]), sum(1 << dim for dim in dims), sm_count
        return _parsed(self.library.plan_sum(*call, *self._bits(force, forbid)))
