"""A function that runs fused as a whole, or else in some other way."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._fuse.runtime.cache import Args, Break, Entry, Kwargs, TraceCache, entry_of
from fastops._fuse.runtime.variants import Variants
from fastops._fuse.trace.calls import Wrapper
from fastops._fuse.trace.tracer import Trace, trace

Function = TypeVar("Function", bound=Callable[..., Any])


class Fused(TraceCache, Wrapper):
    def __init__(self, function: Callable[..., Any], exact: bool) -> None:
        super().__init__(function)
        update_wrapper(self, function, updated=())
        self.exact = exact

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.__wrapped__(*args, **kwargs)
        result = _extension.native.call_fused(self, self._entries, self.__wrapped__, args, kwargs)
        if result is ...:
            result = self._call_slowly(args, kwargs)
        if result is not NotImplemented and type(result) is not Break:
            return result
        own = self.__wrapped__ if result is NotImplemented else result.in_parts(self.__wrapped__)
        result = own(*args, **kwargs)
        self._after_fallback()
        return result

    def _after_fallback(self) -> None:
        """Only now is it known that the function itself is not at fault."""

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=self.exact)
        self._after_trace(made, args)
        return entry_of(made, Variants.bind)

    def _after_trace(self, made: Trace, args: Args) -> None:
        """It may yet change the reason for a refusal."""

    def decline(self, reason: str) -> Any:
        _extension.native.report_unfused(reason, False)
        return reason if type(reason) is Break else NotImplemented


def fuse_quietly(fn: Function) -> Function:
    """For fastops's own ops, which leave a call to PyTorch with no warning."""
    return cast(Function, Fused(fn, exact=False))
