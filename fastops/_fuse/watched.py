"""The stand-in for an object from outside a traced function. Every look at it is noted."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

from fastops._fuse.reads import MISSING, Found, Reads
from fastops._fuse.symbols import Symbol, pinned
from fastops._fuse.tensor import Traced
from fastops._fuse.tracing import Unfusable


class Watcher(ABC):
    """Makes stand-ins, and answers for them."""

    reads: Reads

    @abstractmethod
    def watch(self, found: Found) -> Any: ...

    @abstractmethod
    def attribute(self, watched: "Watched", name: str) -> Any: ...

    @abstractmethod
    def call(self, watched: "Watched", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Watched:
    """All of its attributes are the real object's. `found_of` reaches its own."""

    __slots__ = ("found", "watcher")

    def __init__(self, watcher: Watcher, found: Found) -> None:
        object.__setattr__(self, "watcher", watcher)
        object.__setattr__(self, "found", found)

    def __getattribute__(self, name: str) -> Any:
        return _watcher_of(self).attribute(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _watcher_of(self).call(self, args, kwargs)

    def _refuse_change(self, *_: object) -> NoReturn:
        raise Unfusable("a change to an object from outside the function")

    __setattr__ = __delattr__ = __setitem__ = __delitem__ = _refuse_change

    def __getitem__(self, key: Any) -> Any:
        return ask(self, operator.itemgetter(plain(key)))

    def __contains__(self, item: Any) -> bool:
        return bool(ask(self, operator.methodcaller("__contains__", plain(item))))

    def __len__(self) -> int:
        return int(ask(self, len))

    def __bool__(self) -> bool:
        return bool(ask(self, bool))

    def __repr__(self) -> str:
        return str(ask(self, repr))

    def __iter__(self) -> Iterator[Any]:
        if isinstance(found_of(self).value, Iterator):
            raise Unfusable("an iterator from outside the function")
        return iter(list(ask(self, list)))

    def __eq__(self, other: object) -> bool:
        kinds: list[Any] = [type(found_of(x).value) for x in (self, other) if type(x) is Watched]
        if self is not other and any(kind.__eq__ is not object.__eq__ for kind in kinds):
            raise Unfusable("a comparison of objects from outside the function")
        return self is other

    __hash__ = object.__hash__

    def __or__(self, other: object) -> tuple[object, ...]:
        return (self, other)  # A union of types, which isinstance() takes as a tuple too.

    __ror__ = __or__


class Address:
    """What `id()` gives. As a key, it lets layers share a trace if no dict has their ids."""

    def __init__(self, watched: Watched, integer_keys: set[int]) -> None:
        """`integer_keys` grows to hold those of all the dicts from outside."""
        self._watched, self._integer_keys = watched, integer_keys

    def __hash__(self) -> int:
        keys = frozenset(self._integer_keys)
        ask(self._watched, lambda value: id(value) in keys)
        return hash(id(found_of(self._watched).value))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Address):
            return self._watched is other._watched
        return bool(ask(self._watched, id) == other)

    def __repr__(self) -> str:
        return repr(ask(self._watched, id))


def found_of(watched: object) -> Found:
    return cast(Found, object.__getattribute__(watched, "found"))


def _watcher_of(watched: Watched) -> Watcher:
    return cast(Watcher, object.__getattribute__(watched, "watcher"))


def ask(watched: Watched, question: Callable[[Any], object]) -> Any:
    """Puts a question to the real object, now and at every call."""
    watcher, found = _watcher_of(watched), found_of(watched)
    answer = watcher.reads.call(question, found)
    if answer.value is MISSING:
        raise Unfusable(f"an unusual use of a {type(found.value).__name__}")
    return watcher.watch(answer)


def plain(value: Any) -> Any:
    """For real code to take."""
    if type(value) in (Watched, Traced, Address):
        raise Unfusable("passing a tensor or an object to code that cannot be traced")
    if type(value) is tuple:
        return tuple(map(plain, value))
    return pinned(value) if type(value) is Symbol else value
