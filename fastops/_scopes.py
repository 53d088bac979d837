"""Process-wide settings that `with` blocks make, from any thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

Setting = TypeVar("Setting")


@dataclass(frozen=True, eq=False)
class _Scope(Generic[Setting]):
    setting: Setting
    thread: int | None  # None for the standing setting, which no block ends.


class Scopes(Generic[Setting]):
    """The settings in force, newest first. `publish` gets them at each change, one at a time.

    Blocks on different threads may end in any order.
    """

    def __init__(self, publish: Callable[[list[Setting]], None]) -> None:
        self._publish = publish
        self._scopes: list[_Scope[Setting]] = []
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def settings(self) -> list[Setting]:
        return [scope.setting for scope in self._scopes]

    @contextmanager
    def entered(self, setting: Setting) -> Iterator[None]:
        scope = _Scope(setting, threading.get_ident())
        self._update(scope, keep=lambda _: True)
        try:
            yield
        finally:
            self._update(keep=lambda other: other is not scope)

    def set_standing(self, setting: Setting) -> None:
        """Puts `setting` in force until `clear`, in place of the last one that was set so."""
        self._update(_Scope(setting, None), keep=lambda other: other.thread is not None)

    def clear(self) -> None:
        self._update(keep=lambda _: False)

    def _update(self, *new: _Scope[Setting], keep: Callable[[_Scope[Setting]], bool]) -> None:
        with self._lock:
            # A new list, so that readers need no lock.
            scopes = [*new, *filter(keep, self._scopes)]
            self._publish([scope.setting for scope in scopes])
            self._scopes = scopes

    def _forget_other_threads(self) -> None:
        """A forked child has one thread. The others will never end a block or release the lock."""
        self._lock = threading.Lock()
        self._update(keep=lambda scope: scope.thread in (None, threading.get_ident()))
