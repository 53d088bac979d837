"""Overrides methods on one module, leaving its class and all other instances alone.

A bound method in the module's `__dict__` would do that badly. It would be a reference cycle, so
freeing the model would wait for the garbage collector, and any copy of that `__dict__` would go on
calling the original module. So an override holds its module weakly, and is left out of copies.
"""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, wraps
from types import MethodType
from typing import Any, SupportsIndex

Function = Callable[..., Any]


def class_method(module: object, name: str) -> Any:
    """`getattr(module, name)` as it would be with no override."""
    found = inspect.getattr_static(type(module), name)
    return found.__get__(module, type(module)) if hasattr(type(found), "__get__") else found


class Override(partial[Any]):
    """Calls a function with a weak reference to the module, and looks like the class's method."""

    __name__: str

    def _rebind(self, function: Function, reference: Callable[[], object]) -> None:
        self.__setstate__((function, (reference,), {}, vars(self)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `inspect.ismethod`, on which TorchScript and `inspect.signature` rely."""
        return MethodType

    @property
    def __self__(self) -> Any:
        return self.args[0]()

    @property
    def __func__(self) -> Function:
        """Mixed precision in accelerate wraps this, and binds the result to the module."""
        function = self.func

        @wraps(getattr(type(self.__self__), self.__name__))
        def unbound(module: object, /, *args: Any, **kwargs: Any) -> Any:
            return function(lambda: module, *args, **kwargs)

        with suppress(NameError):  # From an annotation that Python 3.14 has put off.
            vars(unbound)["__signature__"] = inspect.signature(unbound)
        return unbound

    @property
    def __wrapped__(self) -> Any:
        return class_method(self.__self__, self.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


class _Attributes(dict[str, Any]):
    """A module's `__dict__`. Lookups find the overrides, and listing or copying it does not."""

    __slots__ = ("module_class", "overrides")
    module_class: type
    overrides: dict[str, Override]

    def copy(self) -> dict[str, Any]:
        overrides = self.overrides
        return {k: v for k, v in super().items() if k not in overrides or v is not overrides[k]}

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __del__(self) -> None:
        """In `load().forward(x)`, the override outlives its module, and gets an equal one."""
        own = [k for k, x in self.overrides.items() if self.get(k) is x and x.__self__ is None]
        references = [weakref.ref(self.pop(name)) for name in own]
        self.overrides = {}
        if survivors := [x for reference in references if (x := reference()) is not None]:
            successor: object = object.__new__(self.module_class)
            object.__setattr__(successor, "__dict__", self.copy())
            for override in survivors:
                override._rebind(override.func, lambda: successor)


def stored_methods(module: object, name: str) -> list[str]:
    """The attributes in which a wrapper, such as accelerate's hooks, keeps the class's method."""
    method = class_method(module, name)
    return [k for k, v in vars(module).items() if type(v) is MethodType and v == method]


def override_methods(module: object, functions: Mapping[str, Function]) -> None:
    """Each function's first argument is a weak reference to the module."""
    attributes = _Attributes(vars(module))
    attributes.module_class, attributes.overrides = type(module), {}
    for name, function in functions.items():
        override = attributes.overrides[name] = Override(function, weakref.ref(module))
        override.__name__, override.__doc__ = name, getattr(type(module), name).__doc__
        attributes.update(dict.fromkeys(stored_methods(module, name), override))
        attributes.setdefault(name, override)
    object.__setattr__(module, "__dict__", attributes)


def has_overrides(module: object) -> bool:
    return isinstance(vars(module), _Attributes)


def _call_class_method(name: str, reference: Function, /, *args: Any, **kwargs: Any) -> Any:
    return class_method(reference(), name)(*args, **kwargs)


def remove_overrides(module: object) -> bool:
    """Returns whether it had any."""
    attributes = vars(module)
    if not isinstance(attributes, _Attributes):
        return False
    plain = attributes.copy()
    for name, override in attributes.overrides.items():
        plain |= {k: override.__wrapped__ for k, v in plain.items() if v is override}
        # A wrapper may hold it somewhere else too.
        override._rebind(partial(_call_class_method, name), override.args[0])
    object.__setattr__(module, "__dict__", plain)
    return True
