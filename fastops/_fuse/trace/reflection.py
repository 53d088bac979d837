"""Answers `isinstance`, `type` and the other built-ins that would see through a proxy."""

import sys
from abc import ABCMeta
from functools import partial
from typing import Any, get_args

import torch

from fastops._fuse.ir.symbols import Symbol, value_of
from fastops._fuse.trace.bytecode import is_hidden
from fastops._fuse.trace.captures import Captures
from fastops._fuse.trace.proxy import Address, Proxy, ask, found_of, is_class_or_union
from fastops._fuse.trace.state import Unfusable
from fastops._fuse.trace.tensor import Size, Traced

# With these, isinstance() depends only on the object's class.
_USUAL_CHECKS: tuple[object, ...] = (type.__instancecheck__, ABCMeta.__instancecheck__)


def _class_of(proxy: Any) -> type:
    kind = type(proxy)
    if kind is Proxy:
        return type(found_of(proxy).value)
    if kind is Address:
        return int
    if isinstance(proxy, Traced):
        return proxy.python_type
    return type(value_of(proxy)) if kind is Symbol else torch.Size if kind is Size else kind


def _classes(given: Any) -> tuple[Any, ...]:
    if type(given) is tuple:
        return tuple(kind for part in given for kind in _classes(part))
    real = found_of(given).value
    if not is_class_or_union(real):
        raise Unfusable(f"isinstance with {real}")
    return (real,) if isinstance(real, type) else get_args(real)


class Reflection(Captures):
    def _is_instance(self, subject: Any, given: Any) -> bool:
        classes, own = _classes(given), _class_of(subject)
        is_disguised = type(subject) is Proxy and found_of(subject).value.__class__ is not own
        if not is_disguised and all(type(x).__instancecheck__ in _USUAL_CHECKS for x in classes):
            return issubclass(own, classes)
        if (found := self.origin_of(subject)) is None:
            raise Unfusable(f"isinstance of a {own.__name__}, with a class that has its own check")
        return bool(ask(Proxy(self, found), lambda value: isinstance(value, classes)))

    def _get_attribute(self, function: Any, subject: Any, name: str, *default: Any) -> Any:
        if type(subject) is Proxy or not is_hidden(name):
            return function(subject, name, *default)
        if type(subject) is Traced and function is getattr:
            return subject.__getattr__(name)
        if function is hasattr and type(subject) not in (Traced, Size, Address):
            return hasattr(value_of(subject), name)
        raise Unfusable(f"{function.__name__} with {name!r}")

    def _reflect(self, function: Any, args: tuple[Any, ...]) -> Any:
        if function is super:
            frame = sys._getframe(3)  # Above `Caller.call` and `Proxy.__call__`.
            names = ("__class__", *frame.f_code.co_varnames[:1])
            owner, instance = args or [frame.f_locals[name] for name in names]
            return ask(instance, partial(super, found_of(owner).value))
        if function is isinstance:
            return self._is_instance(*args)
        if function in (getattr, hasattr):
            return self._get_attribute(function, *args)
        (subject,) = args
        if function is torch.is_tensor:
            return type(subject) is Traced
        if function is id:
            if type(subject) is not Proxy:
                raise Unfusable("the id of a tensor, a number or a container")
            return Address(subject, self.integer_keys)
        if function is callable:
            return any("__call__" in vars(base) for base in _class_of(subject).__mro__)
        return self.proxy_for(self.reads.constant(_class_of(subject)))
