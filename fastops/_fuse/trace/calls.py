"""What happens when traced code calls something from outside. Python code is traced through."""

import sys
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from types import CellType, FunctionType, MethodType
from typing import Any

import torch

from fastops._fuse.trace import autocast, builtins, numpy_numbers
from fastops._fuse.trace.bytecode import Preparer
from fastops._fuse.trace.captures import is_plain_named_tuple
from fastops._fuse.trace.ops.registry import FUNCTIONS
from fastops._fuse.trace.proxy import Proxy, ask, found_of, is_builtin_method
from fastops._fuse.trace.reads import MISSING, Found, Kind, Reads
from fastops._fuse.trace.reflection import Reflection
from fastops._fuse.trace.state import HIDDEN, Unfusable, tracing
from fastops._instance_methods import Override

_DEREFERENCE = methodcaller("__call__")
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
# Of PyTorch's own Python, only this is traced through. Any other function is one unknown op.
_OPEN_PARTS_OF_TORCH = ("torch.nn.modules.", "torch.utils._contextlib")


def is_traced_through(function: FunctionType) -> bool:
    module: str = function.__globals__.get("__name__", "")
    return module.partition(".")[0] != "torch" or module.startswith(_OPEN_PARTS_OF_TORCH)


def has_hooks(module: torch.nn.Module) -> bool:
    spaces = (module, "_"), (torch.nn.modules.module, "_global_")
    return any(getattr(owner, prefix + name) for owner, prefix in spaces for name in _HOOKS)


class Wrapper:
    """A callable that is traced as the function that it wraps."""

    __wrapped__: Callable[..., Any]
    exact: bool


class Globals(dict[str, Any]):
    """Holds no global itself, so that each lookup comes to `__missing__`."""

    def __init__(self, caller: "Caller", function: Found) -> None:
        super().__init__(__builtins__={"__import__": self._import})
        self._caller, self._function = caller, function
        self.module: str = function.value.__globals__.get("__name__", "")

    def _import(self, name: str, _: object, *others: Any) -> Any:
        module = __import__(name.removeprefix(HIDDEN), self._function.value.__globals__, *others)
        return self._caller.proxy_for(self._caller.reads.constant(module))

    def __missing__(self, name: str) -> Any:
        name = name.removeprefix(HIDDEN)
        if name == "is_dynamo_compiling" and self.module.startswith("fastops."):
            return lambda: True  # Each of our own ops then takes its plain definition.
        reads = self._caller.reads
        for space in ("__globals__", "__builtins__"):
            found = reads.item(reads.attribute(self._function, space), name)
            if found.value is not MISSING:
                return self._caller.proxy_for(found)
        raise KeyError(name)


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    for prefix, space in (("torch", torch), ("F", torch.nn.functional)):
        if vars(space).get(name) is function:
            return f"{prefix}.{name}"
    if is_builtin_method(function):
        return f"{type(function.__self__).__name__}.{name}"
    # NumPy's functions have no module of their own in every version, but their class has.
    module = getattr(function, "__module__", None) or type(function).__module__
    return str(name) if module == "builtins" else f"{module}.{name}"


class Caller(Reflection):
    def __init__(self, reads: Reads) -> None:
        super().__init__(reads)
        self._functions: dict[int, FunctionType] = {}
        self._preparer = Preparer()

    @property
    def misses_identity(self) -> bool:
        return self._preparer.compares_identity and self.has_copied_values

    def _rebuilt(self, found: Found) -> FunctionType:
        """The same code, which finds proxies wherever it looks."""
        function, reads = found.value, self.reads
        space, cells, empty = Globals(self, found), [], CellType()
        for i in range(len(function.__closure__ or ())):
            cell = reads.item(reads.attribute(found, "__closure__"), i)
            held = reads.attribute(cell, "cell_contents")
            cells.append(CellType() if held.value is MISSING else CellType(self.proxy_for(held)))
        code = self._preparer.prepared(function.__code__)
        rebuilt = FunctionType(code, space, function.__name__, None, tuple(cells))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(rebuilt, name, self.proxy_for(reads.attribute(found, name)))
        self.keep_unchanged("a global variable", lambda: list(space))
        self.keep_unchanged(
            "a nonlocal variable", lambda: [x.cell_contents for x in cells if x != empty]
        )
        return rebuilt

    def _function(self, found: Found) -> FunctionType | None:
        if found.place not in self._functions:
            code = self.reads.attribute(found, "__code__")
            self.reads.check(Kind.IS, code, code.value)
            if not is_traced_through(found.value):
                return None
            self._functions[found.place] = self._rebuilt(found)
        return self._functions[found.place]

    def _has_hooks(self, module: Found, *, ends_the_trace: bool) -> bool:
        """A checkpoint's recompute overlooks a change, but must not come upon a refusal by that."""
        reads = self.reads
        every_module = reads.constant(torch.nn.modules.module)
        for owner, prefix in ((module, "_"), (every_module, "_global_")):
            stored = reads.attribute(owner, "__dict__")
            names = tuple(sys.intern(prefix + name) for name in _HOOKS)
            if name := next((name for name in names if stored.value[name]), None):
                if ends_the_trace:
                    reads.check(Kind.HAS_LENGTH, reads.item(stored, name), len(stored.value[name]))
                else:
                    reads.check(Kind.HAS_HOOKS, stored, names)
                return True
            reads.check_once(Kind.HAS_NO_HOOKS, stored, names)
        return False

    def _previewed_has_hooks(self, module: Proxy) -> bool:
        return self._has_hooks(found_of(module), ends_the_trace=False)

    def call(self, proxy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found = found_of(proxy)
        value, kind = found.value, type(found.value)
        if id(value) in FUNCTIONS:
            return FUNCTIONS[id(value)][1](*args, **kwargs)
        if id(value) in builtins.REFLECTIVE:
            return self._reflect(value, args)
        if builtins.knows(value):
            return builtins.call(value, args, kwargs)
        if numpy_numbers.is_function(value) and not kwargs:
            return numpy_numbers.call(proxy, args)
        if id(value) in autocast.DEFINITIONS:  # It needs no guard: nothing rebinds its cell.
            return autocast.DEFINITIONS[id(value)](self._previewed_has_hooks, *args)
        if kind is FunctionType and (function := self._function(found)):
            return function(*args, **kwargs)
        if kind is MethodType:
            return proxy.__func__(proxy.__self__, *args, **kwargs)
        if kind is Override:
            module = ask(proxy.args[0], _DEREFERENCE)
            return getattr(ask(module, type), proxy.__name__)(module, *args, **kwargs)
        if kind is partial:
            return proxy.func(*proxy.args, *args, **{**proxy.keywords, **kwargs})
        if issubclass(kind, Wrapper):
            state = tracing.get()
            was_exact, state.is_exact = state.is_exact, state.is_exact or proxy.exact
            result = proxy.__wrapped__(*args, **kwargs)
            state.is_exact = was_exact
            return result
        if issubclass(kind, torch.nn.Module) and kind.__call__ is torch.nn.Module.__call__:
            if self._has_hooks(found, ends_the_trace=True):
                raise Unfusable(f"a {kind.__name__} with hooks")
            return proxy.forward(*args, **kwargs)
        if issubclass(kind, type):
            if is_plain_named_tuple(value):
                return value(*args, **kwargs)
        elif callable(value) and isinstance(kind.__call__, FunctionType):
            return proxy.__call__(*args, **kwargs)
        # As a read, so that the refusal is not for every other function of this type.
        raise Unfusable(ask(proxy, _name_of))
