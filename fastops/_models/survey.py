"""Searches a model's modules for chains, once for all that are alike."""

from abc import ABCMeta
from collections.abc import Collection, Hashable
from types import BuiltinFunctionType, FunctionType

import torch
from torch.nn.utils.parametrize import is_parametrized

from fastops._find.methods import find_chains
from fastops._find.source import Sources
from fastops._models.fused_classes import FusedClass


def _outline_of(value: object) -> object:
    """As much of an attribute as the search for chains looks at."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float, value == 0
    if isinstance(value, FunctionType):
        return value.__code__
    return id(value) if isinstance(value, BuiltinFunctionType) else type(value)


def _why_it_cannot_be_subclassed(module: torch.nn.Module) -> str | None:
    kind = type(module)
    if is_parametrized(module):
        return "it is parametrized"
    has_own_pickling = any(
        getattr(kind, name) is not getattr(object, name) for name in ("__reduce__", "__reduce_ex__")
    )
    if type(kind) not in (type, ABCMeta) or has_own_pickling:
        return "its class has a metaclass, or its own way to be pickled"
    return None


class Survey:
    def __init__(self, excluded: Collection[int]) -> None:
        """`excluded` has the ids of modules."""
        self._excluded, self._sources = excluded, Sources()
        self._kinds: dict[Hashable, int] = {}
        self._kind_by_id: dict[int, int] = {}
        self._outcomes: dict[int, FusedClass | str] = {}

    def _kind_of(self, module: torch.nn.Module) -> int:
        if id(module) not in self._kind_by_id:
            self._kind_by_id[id(module)] = -1  # For a child that holds its parent.
            own = vars(module) | module._parameters | module._buffers
            key = (
                type(module),
                id(module) in self._excluded,
                *((name, _outline_of(value)) for name, value in own.items()),
                *(
                    (name, x is not None and self._kind_of(x))
                    for name, x in module._modules.items()
                ),
            )
            self._kind_by_id[id(module)] = self._kinds.setdefault(key, len(self._kinds) + 1)
        return self._kind_by_id[id(module)]

    def _search(self, module: torch.nn.Module) -> FusedClass | str:
        if reason := _why_it_cannot_be_subclassed(module):
            return reason
        kind, excluded = type(module), self._excluded
        findings = find_chains(module, kind, self._sources, excluded)
        if not findings.chains:
            return findings.reason
        fused_class = FusedClass(
            kind, tuple(name for name, x in module.named_modules() if id(x) in excluded)
        )
        fused_class.adopt(findings)
        return fused_class

    def class_for(self, module: torch.nn.Module) -> FusedClass | str:
        """Or why it is left. That is empty for a module with no forward."""
        kind = self._kind_of(module)
        if kind not in self._outcomes:
            self._outcomes[kind] = self._search(module)
        return self._outcomes[kind]
