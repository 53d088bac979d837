"""`fuse`, `foreach` and `explain`.

A function that is no chain as a whole is split, as a model's code is.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import MethodType
from typing import Any, cast, overload

from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._find.outline import Options
from fastops._find.search import Delegate, Search
from fastops._fuse.explain import describe
from fastops._fuse.function import Function, Fused
from fastops._fuse.ir.budget import TOO_MUCH_WORK
from fastops._fuse.lists import ForEach, first_call
from fastops._fuse.runtime.cache import (
    TOO_MANY_TRACES,
    UNSTEADY,
    Args,
    Break,
    note_break,
)
from fastops._fuse.trace.tracer import Refusal, Trace, trace


def _split_if_refused(made: Trace, function: object, args: Args, exact: bool) -> None:
    note_break(made, Search(Options(exact), is_in_model=False).split, function, args)


def _global_name_of(function: object) -> str | None:
    """If its module has it under that name, as after a decorator."""
    name = getattr(function, "__qualname__", "")
    module: object = sys.modules.get(function.__module__)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    return name if found is function else None


def _bound(function: Any, instance: object, owner: type | None = None) -> Any:
    if instance is None:
        return function
    # The compiler cannot make a method.
    return (partial if is_dynamo_compiling() else MethodType)(function, instance)


class FusedFunction(Fused):
    __get__ = _bound
    _warning: str | None = None
    _has_warned = False

    def _after_trace(self, made: Trace, args: Args) -> None:
        _split_if_refused(made, self.__wrapped__, args, self.exact)
        if isinstance(made.outcome, Refusal) and made.outcome.deserves_warning:
            self._warning = made.outcome.reason

    def decline(self, reason: str) -> Any:
        if reason in (TOO_MANY_TRACES, UNSTEADY, TOO_MUCH_WORK):
            self._warning = reason
        return super().decline(reason)

    def _after_fallback(self) -> None:
        if self._warning and not self._has_warned:
            self._has_warned = True
            name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
            what = f"part of {name}" if type(self._warning) is Break else name
            warnings.warn(
                f"fastops.fuse runs {what} as written: {self._warning}", RuntimeWarning, 3
            )

    def __prepare_scriptable__(self) -> Callable[..., Any]:
        return self.__wrapped__

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Names nothing private, so that what is stored stays readable. Traces are not kept."""
        return _global_name_of(self) or (partial(fuse, exact=self.exact), (self.__wrapped__,))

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
    written, and the chains on either side of it are fused.
    """
    if not isinstance(exact, bool):
        raise TypeError(f"fuse(): exact must be a bool, not {type(exact).__name__}")
    if fn is None:
        return partial(fuse, exact=exact)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(fuse(fn.__func__, exact=exact))
    if not callable(fn):
        raise TypeError(f"fuse(): fn must be callable, not {type(fn).__name__}")
    return cast(Function, FusedFunction(fn, exact))


class ForEachFunction(ForEach):
    __get__ = _bound

    def __init__(self, fused: Fused) -> None:
        super().__init__(fused)
        update_wrapper(self, fused.__wrapped__, updated=())

    def __reduce__(self) -> str | tuple[Any, ...]:
        return _global_name_of(self) or (foreach, (self.fused,))

    def __repr__(self) -> str:
        return f"fastops.foreach({self.fused!r})"


def foreach(fn: Callable[..., Any]) -> Callable[..., list[Any]]:
    """Turns a function of single tensors into one of lists, which takes only a few launches.

    The result is that of `[fn(*each) for each in zip(*lists)]`, with `fuse`'s precision. Any
    argument that is no list goes to every call. `fn` may be fused already, as with `exact=True`.
    """
    if not callable(fn):
        raise TypeError(f"foreach(): fn must be callable, not {type(fn).__name__}")
    return ForEachFunction(fn if isinstance(fn, Fused) else FusedFunction(fn, exact=False))


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Says how `fuse(fn)(*args, **kwargs)` would run, or what prevents fusion. Runs nothing.

    `fn` may be fused already. For a `foreach` function, this describes the first call by itself.
    """
    if not callable(fn):
        raise TypeError(f"explain(): fn must be callable, not {type(fn).__name__}")
    if isinstance(_extension.native, _extension.Unavailable):
        return "Runs as written: the extension is not loaded"
    if isinstance(fn, MethodType) and isinstance(fn.__func__, (Fused, ForEach)):
        return explain(fn.__func__, fn.__self__, *args, **kwargs)
    if isinstance(fn, ForEach):
        if not (first := first_call(args, kwargs)):
            return "Runs nothing: the lists are empty"
        heading = "The first call by itself. record() shows which calls run as a batch."
        return f"{heading}\n{explain(fn.fused, *first[0], **first[1])}"
    function, exact = (fn.__wrapped__, fn.exact) if isinstance(fn, Fused) else (fn, False)
    made = trace(function, args, kwargs, exact=exact)
    _split_if_refused(made, function, args, exact)
    reason = getattr(made.outcome, "reason", None)
    if isinstance(reason, Break) and isinstance(reason.in_parts, Delegate):
        return "\n".join([f"Runs in parts: {reason}", *reason.in_parts.outline()])
    return describe(made)
