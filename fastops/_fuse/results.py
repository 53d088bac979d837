"""What a traced function returned: the tensors to compute, and how to give them their places."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from fastops._fuse.symbols import Number, is_number
from fastops._fuse.tensor import Memory, Size, Traced
from fastops._fuse.tracing import Unfusable
from fastops._fuse.views import Detach

# Takes the real tensors, and a function that gives a symbol's value.
Builder = Callable[[Sequence[Tensor], Callable[[Number], Any]], Any]

_CONSTANTS = (type(None), str, torch.dtype, torch.device)


class ResultForm(IntEnum):
    """The extension returns the first two by itself."""

    TENSOR = 0
    TUPLE = 1
    OTHER = 2


class Results:
    def __init__(self, result: object) -> None:
        self.memories: list[Memory] = []  # The builder takes a tensor for each.
        self.tracked: set[Memory] = set()
        self.builder = self._builder(result)
        parts = result if type(result) is tuple else (result,)
        are_whole = all(type(part) is Traced and not part.replays for part in parts)
        is_one = type(result) is not tuple
        self.form = (
            ResultForm.OTHER if not are_whole else ResultForm.TENSOR if is_one else ResultForm.TUPLE
        )

    def _tensor(self, x: Traced) -> Builder:
        place = len(self.memories)
        self.memories.append(x.memory)
        if x.memory.node.requires_grad and not any(isinstance(view, Detach) for view in x.views):
            self.tracked.add(x.memory)
        replays = [
            (replay.function, self._builder(replay.args), replay.piece) for replay in x.replays
        ]

        def build(tensors: Sequence[Tensor], value_of: Callable[[Number], Any]) -> Tensor:
            tensor = tensors[place]
            for function, args, piece in replays:
                made = function(tensor, *args(tensors, value_of))
                tensor = made if piece is None else made[piece]
            return tensor

        return build

    def _builder(self, value: Any) -> Builder:
        kind = type(value)
        if kind is Traced:
            return self._tensor(value)
        if kind in _CONSTANTS or value is ...:
            return lambda tensors, value_of: value
        if is_number(value):
            return lambda tensors, value_of: value_of(value)
        if issubclass(kind, dict):
            items = self._builder(list(value.items()))
            return lambda *given: kind(items(*given))
        if issubclass(kind, (tuple, list)):
            parts = [self._builder(part) for part in value]
            make = torch.Size if kind is Size else getattr(kind, "_make", kind)
            return lambda *given: make([part(*given) for part in parts])
        raise Unfusable("a result that is not made of tensors, numbers, tuples, lists and dicts")
