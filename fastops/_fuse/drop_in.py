"""One of PyTorch's functions, fused by itself where that gains."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from fastops import _checkpoints, _extension
from fastops._fuse.function import fuse_quietly
from fastops._observe import is_strict


class DropIn:
    def __init__(self, function: Callable[..., Tensor], gains: Callable[..., bool]) -> None:
        """`gains` takes what `function_for` does, where the first is a tensor on a GPU."""
        self._function, self._fused, self._gains = function, fuse_quietly(function), gains

    def function_for(self, x: Any, *others: Any) -> Callable[..., Tensor]:
        if not (isinstance(x, Tensor) and x.is_cuda):
            return self._fused
        insists = is_strict()
        # A checkpoint's recompute may come after the end of strict().
        if _checkpoints.as_in_forward(self, insists or self._gains(x, *others)):
            return self._fused
        _extension.native.report_unfused("PyTorch's kernel is as fast at this size", insists)
        return self._function
