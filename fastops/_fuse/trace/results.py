"""What a traced function returned: the tensors to compute, and how to give them their places."""

from collections.abc import Callable, Iterator
from enum import Enum, IntEnum
from typing import Any

import torch
from torch import Tensor

from fastops._fuse.ir.symbols import Number, Symbol
from fastops._fuse.trace.state import Unfusable
from fastops._fuse.trace.tensor import Memory, Size, Traced
from fastops._fuse.trace.views import Detach

# Takes the real tensors, which it replaces by their views, and what gives a symbol's value.
Builder = Callable[[list[Tensor], Callable[[Number], Any]], Any]

_CONSTANTS = (type(None), str, torch.dtype, torch.device)


class ResultForm(IntEnum):
    """The extension returns the first three by itself."""

    TENSOR = 0
    TUPLE = 1
    NONE = 2
    OTHER = 3


def _lists_and_dicts_in(value: Any) -> Iterator[object]:
    kind = type(value)
    if issubclass(kind, (list, dict)):
        yield value
    if issubclass(kind, (list, dict, tuple)):
        for part in value.values() if issubclass(kind, dict) else value:
            yield from _lists_and_dicts_in(part)


class Results:
    def __init__(self, result: object, is_from_outside: Callable[[object], bool]) -> None:
        # Each call builds these anew, so they would lose their identity.
        mutable = list(_lists_and_dicts_in(result))
        if len(set(map(id, mutable))) < len(mutable) or any(map(is_from_outside, mutable)):
            raise Unfusable("a result with a list or dict that is also held elsewhere")
        self._view_places: dict[int, int] = {}  # By id, so that a view comes back as one object.
        self.memories: list[Memory] = []  # The builder takes a tensor for each.
        self.tracked: set[Memory] = set()
        self.tracked_views: list[Traced] = []
        self.builder = self._builder(result)
        parts = result if type(result) is tuple else (result,)
        are_whole = all(type(part) is Traced and not part.replays for part in parts)
        self.form = ResultForm.NONE if result is None else ResultForm.OTHER
        if are_whole:
            self.form = ResultForm.TUPLE if type(result) is tuple else ResultForm.TENSOR

    def _tensor(self, x: Traced) -> Builder:
        if (first := self._view_places.get(id(x))) is not None:
            return lambda tensors, value_of: tensors[first]
        place = len(self.memories)
        if x.replays:
            self._view_places[id(x)] = place
        self.memories.append(x.memory)
        if x.memory.node.requires_grad and not any(isinstance(view, Detach) for view in x.views):
            self.tracked.add(x.memory)
            if x.replays:
                self.tracked_views.append(x)
        replays = [
            (replay.function, self._builder(replay.args), replay.piece) for replay in x.replays
        ]

        def build(tensors: list[Tensor], value_of: Callable[[Number], Any]) -> Tensor:
            tensor = tensors[place]
            for function, args, piece in replays:
                made = function(tensor, *args(tensors, value_of))
                tensor = made if piece is None else made[piece]
            tensors[place] = tensor
            return tensor

        return build

    def _builder(self, value: Any) -> Builder:
        kind = type(value)
        if kind is Traced:
            return self._tensor(value)
        if kind in _CONSTANTS or value is ...:
            return lambda tensors, value_of: value
        if issubclass(kind, (int, float, Symbol, Enum)):
            return lambda tensors, value_of: value_of(value)
        if issubclass(kind, dict):
            items = self._builder(list(value.items()))
            return lambda *given: kind(items(*given))
        if issubclass(kind, (tuple, list)):
            parts = [self._builder(part) for part in value]
            make = torch.Size if kind is Size else getattr(kind, "_make", kind)
            return lambda *given: make([part(*given) for part in parts])
        raise Unfusable("a result that is not made of tensors, numbers, tuples, lists and dicts")
