"""Proxies for all that a traced function gets from outside: arguments, globals and attributes.

Traced code never holds a real object that could change, or be changed. Tensors and numbers become
the trace's inputs, containers are copied, and any other object is `Proxy`. What was found is
noted in the reads, and so is checked again at each call.
"""

import enum
import inspect
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from functools import partial
from operator import methodcaller
from sys import intern
from types import FunctionType, ModuleType
from typing import Any

import torch
import torch.fx

from fastops import _extension
from fastops._fuse.ir import dtypes, graph, strides
from fastops._fuse.ir.symbols import Number, current_scope, holds
from fastops._fuse.trace import builtins
from fastops._fuse.trace.ops.registry import FUNCTIONS, is_pytorchs
from fastops._fuse.trace.ops.shapes import MAX_RANK
from fastops._fuse.trace.proxy import Proxy, ProxyHandler, ask, found_of, is_class_or_union, plain
from fastops._fuse.trace.reads import MISSING, Found, Kind, Reads
from fastops._fuse.trace.state import Ineligible, Unfusable, tracing
from fastops._fuse.trace.tensor import Memory, Size, Traced

_SINGLETONS = (type(None), type(...), bool, torch.dtype, torch.memory_format, torch.layout)
_IMMUTABLE = (str, bytes, range, torch.device)
_MODULE_GETATTR = torch.nn.Module.__getattr__
_MODULE_STORES = ("_parameters", "_buffers", "_modules")
_KEYS = (str, int, bool, torch.dtype)
_NAMED_TUPLE_HELPERS = ("_fields", "_field_defaults", "_make", "_replace", "_asdict")


def _is_standard(name: str, value: object) -> bool:
    is_own_code = type(value) is FunctionType and value.__module__ not in ("enum", "collections")
    return name[0] == name[-1] == "_" and (not is_own_code or name.startswith("__annotate"))


def _has_only(kind: type, names: Collection[str]) -> bool:
    """Its own methods would run on real globals, and its own attributes could change unseen."""
    bases = [x for x in kind.__mro__ if x.__module__ not in ("builtins", "enum")]
    return all(_is_standard(*item) or item[0] in names for x in bases for item in vars(x).items())


def is_plain_named_tuple(kind: Any) -> bool:
    is_named = kind.__bases__ == (tuple,) and hasattr(kind, "_make")
    return is_named and _has_only(kind, (*kind._fields, *_NAMED_TUPLE_HELPERS))


def _is_plain_enum(value: Any) -> bool:
    kind = type(value)
    is_simple = issubclass(kind, enum.Enum) and type(value._value_) in (int, float, str)
    return is_simple and _has_only(kind, kind.__members__)


def _has_dense_strides(*numbers: int) -> bool:
    rank = len(numbers) // 2
    return strides.dense(numbers[:rank]) == numbers[rank:]


class Captures(ProxyHandler):
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.inputs: list[Traced] = []
        self.integer_keys: set[int] = set()
        self.has_copied_values = False  # Numbers or tuples, whose identity the copies have lost.
        self._by_place: dict[int, Any] = {}
        self._by_id: dict[int, tuple[Found, Any]] = {}
        # Each gives what a copy holds now, and has what it held at first.
        self._copies: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []

    def proxy_for(self, found: Found) -> Any:
        if found.place not in self._by_place:
            self._by_place[found.place] = self._new_proxy(found)
        return self._by_place[found.place]

    def keep_unchanged(self, what: str, contents: Callable[[], list[Any]]) -> None:
        self._copies.append((what, contents, contents()))

    def check_nothing_changed(self) -> None:
        for what, contents, before in self._copies:
            if list(map(id, contents())) != list(map(id, before)):
                raise Unfusable(f"a change to {what}")

    def check_not_patched(self, attributes: Iterable[tuple[type, str]]) -> None:
        for kind, name in attributes:
            value = inspect.getattr_static(kind, name, None)
            if value is not None:
                self.reads.check(Kind.CLASS_HAS, self.reads.roots[0], (kind, intern(name), value))
                if not is_pytorchs(value, name):
                    raise Unfusable(f"a patched Tensor.{name}")

    def origin_of(self, proxy: object) -> Found | None:
        return next((found for found, x in self._by_id.values() if x is proxy), None)

    def is_from_outside(self, proxy: object) -> bool:
        return self.origin_of(proxy) is not None

    def items(self, found: Found) -> list[Any]:
        self.reads.check(Kind.HAS_LENGTH, found, len(found.value))
        return [self.proxy_for(self.reads.item(found, i)) for i in range(len(found.value))]

    def entries(self, found: Found) -> dict[Any, Any]:
        keys = tuple(found.value)
        self.integer_keys |= {key for key in keys if type(key) is int}
        self.reads.check(Kind.HAS_LENGTH, found, len(keys))
        if len(keys) > 1:
            self.reads.check(Kind.EQUALS, self.reads.call(tuple, found), keys)
        return {key: self.proxy_for(self.reads.item(found, key)) for key in keys}

    def _new_proxy(self, found: Found) -> Any:
        value, kind, reads = found.value, type(found.value), self.reads
        if kind in _SINGLETONS or _is_plain_enum(value):
            reads.check(Kind.IS, found, value)
            return value
        if id(value) in self._by_id:
            first, proxy = self._by_id[id(value)]
            reads.check_same(found, first)
            return proxy
        is_function = id(value) in FUNCTIONS or builtins.knows(value)
        if is_function or is_class_or_union(value) or issubclass(kind, ModuleType):
            reads.check(Kind.IS, found, value)
            return self._remembered(found, Proxy(self, found))

        # Any other object only has to be alike, so one trace serves all of a model's layers.
        reads.check(Kind.HAS_TYPE, found, kind)
        if kind in _IMMUTABLE:
            reads.check(Kind.EQUALS, found, value)
            return value
        if kind is slice:
            parts = [reads.attribute(found, name) for name in ("start", "stop", "step")]
            return slice(*map(self.proxy_for, parts))
        is_value = kind in (int, float, tuple, torch.Size) or is_plain_named_tuple(kind)
        self.has_copied_values |= is_value
        if is_value and not tracing.get().hints.compares_identity:
            return self._value(found)
        reads.check(Kind.IS_DISTINCT, found)
        return self._remembered(found, self._value(found) if is_value else self._mutable(found))

    def _value(self, found: Found) -> Any:
        kind = type(found.value)
        if kind in (int, float):
            return self._number(found)
        return (Size if kind is torch.Size else getattr(kind, "_make", tuple))(self.items(found))

    def _remembered(self, found: Found, proxy: Any) -> Any:
        self._by_id[id(found.value)] = found, proxy
        return proxy

    def _number(self, found: Found) -> Number:
        value = found.value
        if type(value) is int and not -(2**63) <= value < 2**63:
            self.reads.check(Kind.EQUALS, found, value)
            return value
        self.reads.check(Kind.NUMBER, found)
        return current_scope().add_number(value)

    def _mutable(self, found: Found) -> Any:
        value, kind = found.value, type(found.value)
        if issubclass(kind, (torch.Tensor, torch.fx.Proxy)):
            return self._tensor(found)
        if kind is list:
            items = self.items(found)
            self.keep_unchanged("a list from outside the function", items.copy)
            return items
        if kind in (dict, OrderedDict) and all(type(key) in _KEYS for key in value):
            copy = kind(self.entries(found))
            self.keep_unchanged("a dict from outside the function", lambda: [*copy, *copy.values()])
            return copy
        return Proxy(self, found)

    def _tensor(self, found: Found) -> Traced:
        tensor, state, native = found.value, tracing.get(), _extension.native
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Ineligible("an argument is a tensor subclass or not a tensor")
        self.reads.check(Kind.TENSOR, found, native.signature_of(tensor))
        if reason := native.check_tensor(tensor):
            raise Ineligible(reason)
        shape = tuple(map(current_scope().add_number, tensor.shape))
        steps = tuple(map(current_scope().add_number, tensor.stride()))
        state.device = state.device or tensor.device
        if tensor.device != state.device:
            raise Ineligible("the tensors are on different devices")
        if tensor.dtype not in dtypes.SUPPORTED or tensor.dim() > MAX_RANK:
            raise Unfusable(f"a {tensor.dtype} tensor of {tensor.dim()} dimensions")
        if holds(_has_dense_strides, *shape, *steps):
            steps = strides.dense(shape)
        node = graph.placeholder(tensor.dtype, shape, tensor.requires_grad)
        self.inputs.append(Traced(Memory(node, steps, is_input=True), type(tensor)))
        return self.inputs[-1]

    def _has_usual_getattr(self, module: Found) -> bool:
        """While torch.fx traces, it has another, which gives a proxy for a parameter."""
        lookup = self.reads.attribute(self.reads.constant(type(module.value)), "__getattr__")
        self.reads.check_once(Kind.IS, lookup, lookup.value)
        return lookup.value is _MODULE_GETATTR

    def _from_stores(self, module: Found, name: str) -> Found:
        """What Module.__getattr__ finds. Going through that would run Python at every call."""
        reads = self.reads
        for store in _MODULE_STORES:
            if name in vars(module.value)[store]:
                return reads.item(reads.attribute(module, store), name)
        # It must stay absent from every place where it could be set.
        for store in ("__dict__", *_MODULE_STORES):
            reads.item(reads.attribute(module, store), name)
        in_class = reads.attribute(reads.constant(type(module.value)), name)
        return in_class if in_class.value is MISSING else reads.attribute(module, name)

    def _class_attribute(self, proxy: Proxy, name: str) -> Any:
        return self.proxy_for(self.reads.attribute(self.reads.call(type, found_of(proxy)), name))

    def python_method(self, proxy: Proxy, name: str) -> Callable[..., Any] | None:
        is_python = type(getattr(type(found_of(proxy).value), name, None)) is FunctionType
        return partial(self._class_attribute(proxy, name), proxy) if is_python else None

    def attribute(self, proxy: Proxy, name: str) -> Any:
        found, reads = found_of(proxy), self.reads
        kind = type(found.value)
        if kind is ContextVar and name == "get":
            return lambda *default: ask(proxy, methodcaller("get", *map(plain, default)))
        in_class = getattr(kind, name, None)
        if isinstance(in_class, property) and isinstance(in_class.fget, FunctionType):
            try:
                return self._class_attribute(proxy, name).fget(proxy)
            except AttributeError as error:
                # The cause may be a proxy, so hasattr() must not take this for an answer.
                raise Unfusable(f"the property {name} ({error})") from None
        is_stored = in_class is None and issubclass(kind, torch.nn.Module)
        is_stored = is_stored and name not in vars(found.value) and self._has_usual_getattr(found)
        attribute = self._from_stores(found, name) if is_stored else reads.attribute(found, name)
        if attribute.value is MISSING:
            raise AttributeError(f"'{kind.__name__}' object has no attribute '{name}'")
        return self.proxy_for(attribute)
