"""`fuse`, and the callable that it returns."""

import sys
import warnings
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast, overload

from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._fuse.ir.budget import TOO_MUCH_WORK
from fastops._fuse.runtime.cache import (
    TOO_MANY_TRACES,
    UNSTEADY,
    Args,
    Entry,
    Kwargs,
    TraceCache,
    entry_of,
)
from fastops._fuse.runtime.variants import Variants
from fastops._fuse.trace.calls import Wrapper
from fastops._fuse.trace.tracer import Refusal, trace

Function = TypeVar("Function", bound=Callable[..., Any])


class Fused(TraceCache, Wrapper):
    def __init__(self, function: Callable[..., Any], exact: bool) -> None:
        super().__init__(function)
        update_wrapper(self, function, updated=())
        self.exact = exact
        self._warning: str | None = None
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.__wrapped__(*args, **kwargs)
        result = _extension.native.call_fused(self, self._entries, self.__wrapped__, args, kwargs)
        if result is ...:
            result = self._call_slowly(args, kwargs)
        if result is not NotImplemented:
            return result
        result = self.__wrapped__(*args, **kwargs)
        # Only now is it known that the function itself is not at fault.
        if self._warning and not self._has_warned:
            self._has_warned = True
            name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
            warnings.warn(
                f"fastops.fuse runs {name} as written: {self._warning}", RuntimeWarning, 2
            )
        return result

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=self.exact)
        if isinstance(made.outcome, Refusal) and made.outcome.deserves_warning:
            self._warning = made.outcome.reason
        return entry_of(made, Variants.bind)

    def decline(self, reason: str) -> Any:
        if reason in (TOO_MANY_TRACES, UNSTEADY, TOO_MUCH_WORK):
            self._warning = reason
        _extension.native.report_unfused(reason, False)
        return NotImplemented

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        # The compiler cannot make a method.
        return (partial if is_dynamo_compiling() else MethodType)(self, instance)

    def __prepare_scriptable__(self) -> Callable[..., Any]:
        return self.__wrapped__

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Names nothing private, so that what is stored stays readable. Traces are not kept."""
        name = getattr(self, "__qualname__", "")
        module: object = sys.modules.get(self.__module__)
        if reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is self:
            return name
        return partial(fuse, exact=self.exact), (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"fastops.fuse({self.__wrapped__!r}{', exact=True' if self.exact else ''})"


@overload
def fuse(fn: Function, *, exact: bool = False) -> Function: ...
@overload
def fuse(*, exact: bool = False) -> Callable[[Function], Function]: ...
def fuse(fn: Function | None = None, *, exact: bool = False) -> Any:
    """Runs a chain of elementwise ops and reductions in one pass over memory, and its backward.

    `fn` is plain PyTorch code, and stays the definition of the result. Arithmetic is in float32,
    and is rounded where `fn` casts, returns or writes a value. With `exact`, it is rounded after
    every op, which gives PyTorch's own bits where there is no sum. What cannot be fused runs as
    written.
    """
    if not isinstance(exact, bool):
        raise TypeError(f"fuse(): exact must be a bool, not {type(exact).__name__}")
    if fn is None:
        return partial(fuse, exact=exact)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(fuse(fn.__func__, exact=exact))
    if not callable(fn):
        raise TypeError(f"fuse(): fn must be callable, not {type(fn).__name__}")
    return cast(Function, Fused(fn, exact))


def fuse_quietly(fn: Function) -> Function:
    """For fastops's own ops, which leave a call to PyTorch with no warning."""
    fused = Fused(fn, exact=False)
    fused._has_warned = True
    return cast(Function, fused)
