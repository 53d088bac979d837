"""The functions of Python and PyTorch, other than ops, that traced code may call."""

import builtins
import functools
import itertools
import math
import operator
from types import BuiltinFunctionType
from typing import Any

import torch

from fastops._fuse.ir.symbols import Symbol, apply, holds, is_float, is_number
from fastops._fuse.trace.numpy_numbers import as_operand
from fastops._fuse.trace.proxy import plain
from fastops._fuse.trace.state import Unfusable
from fastops._fuse.trace.tensor import Size, Traced


def _by_id(*functions: object) -> dict[int, Any]:
    return {id(function): function for function in functions}


def _named(space: object, names: str) -> list[object]:
    return [getattr(space, name) for name in names.split()]


# These see their arguments only through operators, so proxies serve as well as the real things.
_GENERIC = _by_id(
    *_named(builtins, "abs all any bool dict divmod enumerate filter format iter len"),
    *_named(builtins, "list map max min next pow range repr reversed round set slice sorted str"),
    *_named(builtins, "sum tuple zip"),
    *_named(operator, "add sub mul truediv floordiv mod pow neg abs and_ or_ xor invert getitem"),
    *_named(operator, "lt le gt ge eq ne iadd isub imul itruediv index"),
    *_named(itertools, "accumulate chain pairwise product repeat"),
    *(functools.partial, functools.reduce, math.prod),
)
_MATH = {name: x for name, x in vars(math).items() if type(x) is BuiltinFunctionType}
_PREDICATES = _by_id(*(x for name, x in _MATH.items() if name.startswith("is") and name != "isqrt"))
_OF_SEQUENCES = ("dist", "frexp", "fsum", "modf", "prod", "sumprod")  # Or they give one.
# Pure functions of numbers. Of symbols, they give a symbol.
_NUMERIC = _by_id(
    *(int, float, torch.sym_float, torch.sym_int),
    *(x for name, x in _MATH.items() if name not in _OF_SEQUENCES),
)
# These run for real. What they say of the thread's modes is guarded with every trace.
_REAL = _by_id(
    *_named(torch, "finfo iinfo device promote_types get_default_dtype is_grad_enabled"),
    *_named(torch, "is_autocast_enabled get_autocast_dtype no_grad autocast"),
    *(torch.jit.is_scripting, torch.jit.is_tracing),  # type: ignore[attr-defined]
    *(torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling),
    torch._C._log_api_usage_once,  # Only its first call does anything. torchvision's ops make one.
)
# These would see through a proxy, so `Reflection` answers them.
REFLECTIVE = _by_id(isinstance, callable, id, type, super, getattr, hasattr, torch.is_tensor)

_ALL = _GENERIC | _NUMERIC | _REAL | REFLECTIVE | _by_id(torch.Size, *_MATH.values())


def knows(function: object) -> bool:
    return id(function) in _ALL


def _sum_of_numbers(start: Any, *terms: Any) -> Any:
    return sum(terms, start)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    """From Python 3.12, a sum of floats is compensated, and so is not the same as `+`."""
    terms = [start, *iterable]
    are_floats = all(map(is_number, terms)) and any(map(is_float, terms))
    return apply(_sum_of_numbers, *terms) if are_floats else _sum_of_numbers(*terms)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is torch.Size:
        return Size.of(*args)
    if function is len and type(args[0]) is Traced:
        return args[0].shape[0]  # Python's own would insist on an int.
    if function is sum:
        return _sum(*args, **kwargs)
    asks_of_autocast = function in (torch.is_autocast_enabled, torch.get_autocast_dtype)
    if asks_of_autocast and not {*args, *kwargs.values()} <= {"cuda", "cpu"}:
        raise Unfusable("autocast for another kind of device")
    if id(function) in _GENERIC:
        return function(*args, **kwargs)
    args = as_operand(tuple(tuple(x) if type(x) is list else x for x in args))
    if id(function) in _PREDICATES and not kwargs:
        return holds(function, *args)
    if id(function) in _NUMERIC:
        is_symbolic = not kwargs and Symbol in map(type, args)
        return apply(function, *args) if is_symbolic else function(*args, **kwargs)
    return function(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})
