"""The proxy for an object from outside a traced function. Every look at it is noted."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, ModuleType, UnionType
from typing import Any, NoReturn, Union, cast, get_origin

from fastops._fuse.ir.symbols import Symbol, pinned
from fastops._fuse.trace.reads import MISSING, Found, Reads
from fastops._fuse.trace.state import HIDDEN, Unfusable
from fastops._fuse.trace.tensor import Traced


class ProxyHandler(ABC):
    """Makes proxies, and answers for them."""

    reads: Reads

    @abstractmethod
    def proxy_for(self, found: Found) -> Any: ...

    @abstractmethod
    def attribute(self, proxy: "Proxy", name: str) -> Any: ...

    @abstractmethod
    def python_method(self, proxy: "Proxy", name: str) -> Callable[..., Any] | None:
        """A special method that is written in Python, and so is traced and not run."""

    @abstractmethod
    def call(self, proxy: "Proxy", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Proxy:
    """All of its attributes are the real object's. `found_of` reaches its own.

    It has only the operators below, and those of numpy_numbers.py. Any other raises TypeError,
    which ends the trace.
    """

    __slots__ = ("found", "handler")

    def __init__(self, handler: ProxyHandler, found: Found) -> None:
        object.__setattr__(self, "handler", handler)
        object.__setattr__(self, "found", found)

    def __getattribute__(self, name: str) -> Any:
        return _handler_of(self).attribute(self, name.removeprefix(HIDDEN))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _handler_of(self).call(self, args, kwargs)

    def _refuse_change(self, *_: object) -> NoReturn:
        raise Unfusable("a change to an object from outside the function")

    __setattr__ = __delattr__ = __setitem__ = __delitem__ = _refuse_change

    def __getitem__(self, key: Any) -> Any:
        if method := _handler_of(self).python_method(self, "__getitem__"):
            return method(key)
        return ask(self, operator.itemgetter(plain(key)))

    def __contains__(self, item: Any) -> bool:
        if method := _handler_of(self).python_method(self, "__contains__"):
            return bool(method(item))
        return bool(ask(self, operator.methodcaller("__contains__", plain(item))))

    def __len__(self) -> int:
        method = _handler_of(self).python_method(self, "__len__")
        return operator.index(method() if method else ask(self, len))

    def __bool__(self) -> bool:
        name = "__bool__" if hasattr(type(found_of(self).value), "__bool__") else "__len__"
        method = _handler_of(self).python_method(self, name)
        return bool(method() if method else ask(self, bool))

    def __iter__(self) -> Iterator[Any]:
        if isinstance(found_of(self).value, Iterator):
            raise Unfusable("an iterator from outside the function")
        method = _handler_of(self).python_method(self, "__iter__")
        return iter(method() if method else list(ask(self, list)))

    def __reversed__(self) -> Iterator[Any]:
        return iter(list(ask(self, _reversed_list)))

    def __repr__(self) -> str:
        return str(ask(self, repr))

    def __str__(self) -> str:
        return str(ask(self, str))

    def __format__(self, spec: str) -> str:
        return str(ask(self, operator.methodcaller("__format__", spec)))

    def __eq__(self, other: object) -> bool:
        for x in (self, other):
            _require_equality_by_identity(x)
        return self is other

    def __hash__(self) -> int:
        _require_equality_by_identity(self)
        return object.__hash__(self)

    def __or__(self, other: object) -> Any:
        return _union(self, self, other)

    def __ror__(self, other: object) -> Any:
        return _union(self, other, self)


def is_class_or_union(value: object) -> bool:
    return issubclass(type(value), type) or get_origin(value) in (Union, UnionType)


def _union(proxy: Proxy, *operands: Any) -> Any:
    a, b = (found_of(x).value if type(x) is Proxy else x for x in operands)
    if not all(x is None or is_class_or_union(x) for x in (a, b)):
        raise Unfusable(f"`|` with a {type(found_of(proxy).value).__name__}")
    handler = _handler_of(proxy)
    return handler.proxy_for(handler.reads.constant(a | b))


def _reversed_list(value: Any) -> list[Any]:
    return list(reversed(value))


def _require_equality_by_identity(value: object) -> None:
    kind: Any = type(found_of(value).value) if type(value) is Proxy else object
    is_usual = kind.__eq__ is object.__eq__ and kind.__ne__ is object.__ne__
    # A built-in function is equal only to itself too, unless it is a method.
    is_function = kind is BuiltinFunctionType and not is_builtin_method(found_of(value).value)
    if not (is_usual or is_function):
        raise Unfusable(f"comparing a {kind.__name__} from outside the function")


def is_builtin_method(value: object) -> bool:
    owner = value.__self__ if isinstance(value, BuiltinFunctionType) else None
    return owner is not None and not isinstance(owner, ModuleType)


class Address:
    """What `id()` gives. As a key, it lets layers share a trace if no dict has their ids."""

    def __init__(self, proxy: Proxy, integer_keys: set[int]) -> None:
        """`integer_keys` grows to hold those of all the dicts from outside."""
        self._proxy, self._integer_keys = proxy, integer_keys

    def __hash__(self) -> int:
        keys = frozenset(self._integer_keys)
        ask(self._proxy, lambda value: id(value) in keys)
        return hash(id(found_of(self._proxy).value))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Address):
            return self._proxy is other._proxy
        return bool(ask(self._proxy, id) == other)

    def __repr__(self) -> str:
        return repr(ask(self._proxy, id))


def found_of(proxy: object) -> Found:
    return cast(Found, object.__getattribute__(proxy, "found"))


def _handler_of(proxy: Proxy) -> ProxyHandler:
    return cast(ProxyHandler, object.__getattribute__(proxy, "handler"))


def ask(proxy: Proxy, question: Callable[[Any], object]) -> Any:
    """Puts a question to the real object, now and at every call."""
    handler, found = _handler_of(proxy), found_of(proxy)
    answer = handler.reads.call(question, found)
    if answer.value is MISSING:
        raise Unfusable(f"an unusual use of a {type(found.value).__name__}")
    return handler.proxy_for(answer)


def plain(value: Any) -> Any:
    """For real code to take."""
    if type(value) in (Proxy, Traced, Address):
        raise Unfusable("passing a tensor or an object to code that cannot be traced")
    if type(value) is slice:
        return slice(*plain((value.start, value.stop, value.step)))
    if issubclass(type(value), tuple):
        return tuple(map(plain, value))
    return pinned(value) if type(value) is Symbol else value
