"""The subclasses, of the same name, through which modules run their rewritten methods.

Methods on the instance would do less well. They would tie a module to itself, so that freeing it
waits for the garbage collector, and a shallow copy or a replica would run the original.
"""

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any, ClassVar, SupportsIndex

import torch

from fastops._find.chain import Chain
from fastops._find.methods import Findings, find_chains
from fastops._find.source import Sources, undecorated

_CLASS_ATTRIBUTES = ("__module__", "__doc__", "__annotations__", "__firstlineno__")


def _override(base: type, name: str, rewritten: Callable[..., Any]) -> FunctionType:
    original, is_compiling = getattr(base, name), torch.compiler.is_compiling
    inner = undecorated(original)
    code = inner.__code__

    def method(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        written = getattr(base, name)
        # The class may have been patched since, or reloaded by a notebook.
        if is_compiling() or written is not original or inner.__code__ is not code:
            return written(self, *args, **kwargs)
        return rewritten(self, *args, **kwargs)

    # torch.compile keeps a few compilations for each code object, so classes must not share one.
    # TorchScript reads the original's source, and looks its names up in these globals.
    own = FunctionType(method.__code__.replace(), inner.__globals__, None, None, method.__closure__)
    update_wrapper(own, original)
    return own


class _Fused:
    _fastops_class: ClassVar["FusedClass"]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # The model's own hook may register a class by its name, and so must not see ours.
        if _Fused not in cls.__bases__:
            super().__init_subclass__(**kwargs)

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> Any:
        if _Fused not in type(self).__bases__:
            return super().__reduce_ex__(protocol)
        return self._fastops_class, (), self.__getstate__()

    def __setstate__(self: Any, state: object) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        self._fastops_class.search_if_loaded(self)


class FusedClass:
    """One such subclass. Pickles name this class and hold its two arguments, and no code.

    `excluded` names the modules inside that must stay out of chains.
    """

    def __init__(self, base: type[torch.nn.Module], excluded: tuple[str, ...]) -> None:
        self.base, self._excluded = base, excluded
        self.chains: list[Chain] | None = None
        space = {name: vars(base)[name] for name in _CLASS_ATTRIBUTES if name in vars(base)}
        space |= {"__qualname__": base.__qualname__, "_fastops_class": self}
        metaclass: Any = type(base)
        self.subclass: type[torch.nn.Module] = metaclass(base.__name__, (_Fused, base), space)

    def adopt(self, findings: Findings) -> None:
        self.chains = findings.chains
        for name, method in findings.methods.items():
            setattr(self.subclass, name, _override(self.base, name, method))

    def search_if_loaded(self, module: torch.nn.Module) -> None:
        if self.chains is None:
            excluded = {id(module.get_submodule(name)) for name in self._excluded}
            self.adopt(find_chains(module, self.base, Sources(), excluded))

    def __call__(self) -> torch.nn.Module:
        """A module whose state is yet to be set."""
        return self.subclass.__new__(self.subclass)

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedClass, (self.base, self._excluded)

    def __deepcopy__(self, memo: object) -> "FusedClass":
        return self


def unfused_class(kind: type[Any]) -> type[Any]:
    """FSDP and parametrizations put a class of their own on ours, and that is made anew."""
    if not issubclass(kind, _Fused):
        return kind
    if _Fused in kind.__bases__:
        return kind._fastops_class.base
    metaclass: Any = type(kind)
    made: type[Any] = metaclass(
        kind.__name__, tuple(map(unfused_class, kind.__bases__)), dict(vars(kind))
    )
    return made
