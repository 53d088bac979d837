"""Loads the compiled extension as `native`, or a stand-in that leaves every call to PyTorch."""

import importlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

__all__ = ["REBUILD", "Unavailable", "load", "native", "read_build_info"]

REBUILD = "python -m pip install --force-reinstall --no-deps --no-cache-dir ."
_NOT_LOADED = "the extension is not loaded"


class Unavailable:
    """Has the extension's functions. Every op declines, and the first CUDA tensor warns."""

    def __init__(self, problem: str) -> None:
        self.advice = f"{problem}. To build, run `{REBUILD}` in the fastops source folder."
        self._warned = False
        self._listener: Callable[..., None] | None = None

    def set_listener(self, listener: Callable[..., None] | None) -> None:
        self._listener = listener

    def set_limits(self, blocks: int, threads: int) -> None:
        """There are no launches to limit."""

    def set_routing(self, copy: bool, clamp: bool, reduce: bool) -> None:
        if (copy or clamp or reduce) and torch.cuda.is_available():
            self._warn_once()

    def call_fused(
        self, _: object, function: object, args: tuple[object, ...], kwargs: object
    ) -> Any:
        self.fuse(next((arg for arg in args if isinstance(arg, torch.Tensor)), None))
        return NotImplemented

    def call_found(
        self, _: object, function: object, args: tuple[object, ...], kwargs: object
    ) -> Any:
        if any(isinstance(arg, torch.Tensor) and arg.is_cuda for arg in args):
            self._warn_once()
        if listener := self._listener:
            listener("fuse", None, "", _NOT_LOADED, True)
        return NotImplemented

    def is_independent(self, *_: object) -> bool:
        return False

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


def read_build_info() -> dict[str, str]:
    try:
        return dict(json.loads(Path(__file__).with_name("_build_info.json").read_text()))
    except FileNotFoundError:
        folder = Path(__file__).parent
        return {"not_built": f"{folder} was never built, and may hide an installed fastops"}


def load(build_info: dict[str, str]) -> Any:
    if "not_built" in build_info:
        return Unavailable(build_info["not_built"])
    # Checked first, since an extension for another torch may load and then misbehave.
    if build_info["torch"] != str(torch.__version__):
        return Unavailable(
            f"fastops was built for torch {build_info['torch']}, but this is {torch.__version__}"
        )
    try:
        return importlib.import_module("fastops._C")
    except ImportError as error:
        return Unavailable(f"the extension did not load ({error})")


if TYPE_CHECKING:
    from fastops import _C as native
else:
    native = load(read_build_info())
