"""NumPy's numbers in traced code. They stay proxies, and NumPy itself does their arithmetic.

That arithmetic has its own dtypes and errors, so it is no formula of symbols. It runs again at each
call, as a read.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from fastops._fuse.ir.symbols import Symbol, pinned
from fastops._fuse.trace.proxy import Proxy, ask, found_of
from fastops._fuse.trace.state import Unfusable
from fastops._fuse.trace.tensor import Size, Traced

_NUMBERS = (bool, int, float, Symbol)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_FUNCTIONS = ("prod", "sum", "mean", "clip", "round")  # Beside the ufuncs and the number types.


def _kind_of(kind: type) -> str | None:
    """By the names of its bases, so that NumPy need not be installed."""
    names = (base.__name__ for base in kind.__mro__ if base.__module__ == "numpy")
    kinds = (name for name in names if name in ("floating", "integer", "bool", "bool_"))
    # A subclass may have other arithmetic, and a timedelta64 counts as an integer.
    is_plain = kind.__module__ == "numpy" and kind.__name__ != "timedelta64"
    return next(kinds, None) if is_plain else None


def _kind_of_proxy(value: object) -> str | None:
    return _kind_of(type(found_of(value).value)) if type(value) is Proxy else None


def as_operand(value: Any) -> Any:
    """An op takes NumPy's floats and integers as Python's, in sizes and slices too."""
    kind = type(value)
    if kind is Proxy:
        convert = {"floating": float, "integer": int}.get(_kind_of_proxy(value) or "")
        return ask(value, convert) if convert else value
    if kind is slice:
        return slice(*as_operand((value.start, value.stop, value.step)))
    return kind(map(as_operand, value)) if kind in (tuple, list) else value


def _fixed(value: Any) -> Any:
    """The real number, or sequence of them, with a guard that allows no other."""
    if type(value) in (tuple, list, Size):
        return tuple(map(_fixed, value))
    if _kind_of_proxy(value):
        ask(value, repr)
        return found_of(value).value
    if type(value) not in _NUMBERS:
        raise Unfusable("NumPy with other things than numbers")
    return pinned(value)


def is_function(value: Any) -> bool:
    """Whether NumPy would give numbers for numbers, and do nothing else."""
    if issubclass(type(value), type):
        return _kind_of(value) is not None
    if type(value).__module__ != "numpy":
        return False
    name = getattr(value, "__name__", "")
    # A ufunc from elsewhere may run any Python.
    is_numpys = vars(sys.modules["numpy"]).get(name) is value
    return is_numpys and (type(value).__name__ == "ufunc" or name in _FUNCTIONS)


def call(function: Proxy, args: tuple[Any, ...]) -> Any:
    ask(function, is_function)  # As a guard: a later call may find another of this type here.
    return ask(function, operator.methodcaller("__call__", *map(_fixed, args)))


def _define_binary(method: str, compute: Callable[[Any, Any], Any]) -> None:
    usual = getattr(Proxy, method, lambda *_: NotImplemented)

    def operate(own: Proxy, other: Any) -> Any:
        if _kind_of_proxy(own) and type(other) is Traced:
            return NotImplemented
        if _kind_of_proxy(own) and (_kind_of_proxy(other) or type(other) in _NUMBERS):
            given = _fixed(other)
            return ask(own, lambda value: compute(value, given))
        return usual(own, other)

    setattr(Proxy, method, operate)


def _define_unary(function: Callable[[Any], Any]) -> None:
    def operate(own: Proxy) -> Any:
        if not _kind_of_proxy(own):
            raise Unfusable(f"{function.__name__}() of a {type(found_of(own).value).__name__}")
        answer = ask(own, function)
        # Python insists that a conversion gives a real number.
        return answer if type(answer) is Proxy else pinned(answer)

    setattr(Proxy, f"__{function.__name__}__", operate)


def _reflected(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda own, other: compute(other, own)


for _name in (*_ARITHMETIC, *_COMPARISONS):
    _define_binary(f"__{_name}__", getattr(operator, _name))
for _name in _ARITHMETIC:
    _define_binary(f"__r{_name}__", _reflected(getattr(operator, _name)))
for _function in (operator.neg, operator.abs, operator.index, int, float):
    _define_unary(_function)
