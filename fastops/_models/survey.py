"""Searches a model's modules for chains, once for all that are alike."""

from collections.abc import Collection, Hashable
from types import BuiltinFunctionType, FunctionType

import torch

from fastops._find.outline import Options
from fastops._find.source import Sources
from fastops._models.conversion import Conversion, hides_forward


def _outline_of(value: object) -> object:
    """As much of an attribute as the search for chains looks at."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float, value == 0
    if isinstance(value, FunctionType):
        return value.__code__
    return id(value) if isinstance(value, BuiltinFunctionType) else type(value)


class Survey:
    def __init__(self, excluded: Collection[int], options: Options) -> None:
        """`excluded` has the ids of modules."""
        self._excluded, self._options, self._sources = excluded, options, Sources()
        self._kinds: dict[Hashable, int] = {}
        self._kind_by_id: dict[int, int] = {}
        self._outcomes: dict[int, Conversion | str] = {}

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

    def _search(self, module: torch.nn.Module) -> Conversion | str:
        excluded = tuple(name for name, x in module.named_modules() if id(x) in self._excluded)
        conversion = Conversion(type(module), excluded, *self._options)
        findings = conversion.search(module, self._sources)
        return conversion if findings.parts else findings.reason

    def conversion_for(self, module: torch.nn.Module) -> Conversion | str:
        """Or why it is left. That is empty for a module with no forward."""
        if id(module) in self._excluded:
            return "it is excluded"
        if hides_forward(module):
            return "its forward was replaced"
        kind = self._kind_of(module)
        if kind not in self._outcomes:
            self._outcomes[kind] = self._search(module)
        return self._outcomes[kind]
