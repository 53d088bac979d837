"""Loads the compiled extension as `native`, or a stand-in that leaves every call to PyTorch."""

import ctypes
import importlib.util
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from fastops._install import binaries, reinstall

__all__ = ["Unavailable", "import_file", "load", "native", "record"]

_BUILD = "Run `python -m fastops build`, which needs a C++ compiler and about a minute."
_NOT_LOADED = "the extension is not loaded"


class Unavailable:
    """Has the extension's functions. Every op declines, and the first CUDA tensor warns."""

    def __init__(self, advice: str, needs_binding: bool = False) -> None:
        self.advice = advice
        self.needs_binding = needs_binding
        self._warned = False
        self._listener: Callable[..., None] | None = None

    def set_listener(self, listener: Callable[..., None] | None) -> None:
        self._listener = listener

    def set_limits(self, blocks: int, threads: int) -> None:
        """There are no launches to limit."""

    def set_specializing(self, *_: object) -> None:
        """There are no kernels to specialize."""

    def set_routing(self, copy: bool, clamp: bool, reduce: bool) -> None:
        if (copy or clamp or reduce) and torch.cuda.is_available():
            self._warn_once()

    def call_fused(
        self, cache: Any, _: object, function: object, args: tuple[object, ...], kwargs: object
    ) -> Any:
        if any(isinstance(arg, torch.Tensor) and arg.is_cuda for arg in args):
            self._warn_once()
        return cache.decline(_NOT_LOADED)

    def prepare_fused(self, *_: object) -> str:
        return _NOT_LOADED

    def prepare_start(self, *_: object) -> object:
        return ...

    def run_lists(self, lists: tuple[tuple[object, ...], ...], *_: object) -> tuple[int, bool]:
        return len(lists[0]), False

    def count_own_tensors(self, _: object) -> int:
        return 0

    def report_unfused(self, reason: str, is_routed: bool) -> None:
        if listener := self._listener:
            listener("fuse", None, "", reason, is_routed)

    def _warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            message = f"fastops has no kernels and is using PyTorch's: {self.advice}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def __getattr__(self, op: str) -> Callable[..., None]:
        if op.startswith("_"):
            raise AttributeError(op)

        def decline(tensor: object, *_: object) -> None:
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                self._warn_once()
            if listener := self._listener:
                listener(op, None, "", _NOT_LOADED, False)

        setattr(self, op, decline)
        return decline


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_binding(candidates: list[binaries.Binding]) -> Any:
    others = ", ".join(sorted({binding.torch_version for binding in candidates}))
    problem = f"there is no binding for torch {torch.__version__}"
    problem += f", only for {others}" if others else " and this Python"
    for binding in binaries.serving(str(torch.__version__), candidates):
        try:
            return import_file("fastops._C", binding.path)
        except ImportError as error:
            problem = f"the binding did not load ({error})"
    return Unavailable(f"{problem}. {_BUILD}", needs_binding=True)


def load(record: dict[str, str]) -> Any:
    if torch.version.hip:
        return Unavailable("this torch is for ROCm, and the kernels are for NVIDIA GPUs only.")
    if (problem := record.get("not_built")) is None:
        try:
            # A binding that was built later lies elsewhere, and finds the library already loaded.
            ctypes.CDLL(str(binaries.KERNELS))
        except OSError as error:
            problem = f"the kernel library did not load ({error})"
        else:
            return _load_binding(binaries.bindings(record))
    return Unavailable(f"{problem}. To build again, run {reinstall.instruction()}.")


record = binaries.read_record()
if TYPE_CHECKING:
    from fastops import _C as native
else:
    native = load(record)
