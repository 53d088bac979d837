"""Lets a non-reentrant checkpoint's recompute repeat the choices of its forward.

Backward takes the recompute's saved tensors in place of the forward's, by position. Our kernels
save other tensors than PyTorch's do, so a call must go the same way both times, even if a hook or a
mode has come or gone in between.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch


class Forward:
    def __init__(self) -> None:
        self.choices: dict[Hashable, list[Any]] = defaultdict(list)

    def note(self, chooser: Hashable, choice: object) -> None:
        self.choices[chooser].append(choice)


class Recompute:
    def __init__(self, forward: Forward) -> None:
        self._left: dict[Hashable, Iterator[Any]] = {
            chooser: iter(choices) for chooser, choices in forward.choices.items()
        }

    def recall(self, chooser: Hashable) -> Any:
        """Its next choice, or None if the forward made no more."""
        return next(self._left.get(chooser, iter(())), None)


_by_frame: WeakKeyDictionary[object, Forward] = WeakKeyDictionary()
_by_hook: WeakKeyDictionary[object, Forward | Recompute | None] = WeakKeyDictionary()


def _pass_of(pack_hook: Any) -> Forward | Recompute | None:
    """Only the hook's closure tells which checkpoint it serves, and in which pass."""
    hook = getattr(pack_hook, "__wrapped__", pack_hook)
    cells = dict(zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True))
    if "frame" in cells:
        return _by_frame.setdefault(cells["frame"].cell_contents, Forward())
    if "target_frame_ref" in cells:
        return Recompute(_by_frame.get(cells["target_frame_ref"].cell_contents(), Forward()))
    return None


def current_pass() -> Forward | Recompute | None:
    """The pass that would get a tensor that this thread saved now."""
    hooks = torch.is_grad_enabled() and torch._C._autograd._top_saved_tensors_default_hooks(False)
    if not hooks or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return None
    if hooks[0] not in _by_hook:
        _by_hook[hooks[0]] = _pass_of(hooks[0])
    return _by_hook[hooks[0]]


def as_in_forward(chooser: Hashable, choice: bool) -> bool:
    """`choice`, but in a recompute the forward's."""
    if (checkpoint := current_pass()) is None:
        return choice
    if isinstance(checkpoint, Recompute):
        return bool(checkpoint.recall(chooser))
    checkpoint.note(chooser, choice)
    return choice
