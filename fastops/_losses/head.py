"""What rewritten code calls under `keep_logits=False`, from a model's head to its result."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.utils._pytree import tree_map_only

from fastops import _checkpoints
from fastops._fuse.chain import Chain
from fastops._fuse.ir.computation import Computation
from fastops._fuse.runtime.cache import Args, Entry, Kwargs, TraceCache, entry_of
from fastops._fuse.trace.autocast import has_linears_forward
from fastops._fuse.trace.calls import has_hooks
from fastops._fuse.trace.tracer import trace
from fastops._losses.deferred import Deferred, NeedsLogits, Projection, computed, deferred_in
from fastops._losses.linear import logits_dtype

_IS_PURE = "it only computes its results"


def _why_not_plain(head: Any, x: Tensor) -> str | None:
    if type(head) is not Linear:
        return f"the head is a {type(head).__module__}.{type(head).__name__}"
    if has_hooks(head):
        return "the head has hooks"
    if not has_linears_forward(head):
        return "the head's forward was replaced"
    if logits_dtype(x, head.weight, head.bias) is None:
        return "the head's weight or input is sharded, or is otherwise no plain tensor"
    return None


class Head:
    """The call of a child whose result goes to a cross-entropy.

    With an `obstacle`, the code was not rewritten, and this only serves the report.
    """

    def __init__(self, place: str, *, exact: bool, obstacle: str | None = None) -> None:
        self.place, self.obstacle, self._exact = place, obstacle, exact
        self.times_fused = 0
        self.times_declined: Counter[str] = Counter()  # By reason.

    def _note(self, reason: str | None) -> None:
        if reason is None:
            self.times_fused += 1
        else:
            self.times_declined[reason] += 1

    def call(self, model: Module, has_labels: bool, head: Any, x: Tensor) -> Any:
        reason: str | None = "the model is not training"
        if model.training and torch.is_grad_enabled():
            reason = _why_not_plain(head, x) if has_labels else "there are no labels"
        if not _checkpoints.as_in_forward(self, reason is None):
            self._note(reason or "they were kept in the checkpoint's forward")
            return head(x)
        dtype = logits_dtype(x, head.weight, head.bias) or x.dtype
        return Projection(head.weight, head.bias, dtype, self._exact, self._note).logits(x)

    def real(self, value: Any) -> Any:
        """For a variable that code of any kind may go on to read."""
        return computed(value, "the loss's function returns them")

    def returned(self, value: Any) -> Any:
        if any(x.projection.has_loss and not x.projection.is_computed for x in deferred_in(value)):
            return tree_map_only(Deferred, lambda _: None, value)
        return computed(value, "they reached no loss")


class _Purity(TraceCache):
    """Traces a function only to learn that it calls only known ops, and has no side effect."""

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=False)
        writes = isinstance(made.outcome, Computation) and any(y.into for y in made.outcome.outputs)
        answer = "it writes to a tensor" if writes else "it is random" if made.draws else _IS_PURE
        return entry_of(made, lambda *_: answer)

    def decline(self, reason: str) -> Any:
        raise NeedsLogits(f"the code that takes them is no plain formula: {reason}")

    def require(self, args: Args) -> None:
        stand_ins = tuple(
            tree_map_only(Deferred, lambda x: x.stand_in, own) if deferred_in(own) else own
            for own in args
        )
        answer = str(self._find_or_trace(stand_ins, {}, is_replay=False))
        if not _checkpoints.as_in_forward(self, answer == _IS_PURE):
            self.decline(answer)


class ChainOfLogits(Chain):
    """A chain whose inputs may be deferred. It runs on those only if it would not compute them.

    Unknown code must never get one: an autograd Function or an extension would find no values.
    """

    def __init__(self, function: Callable[..., Any], place: str, *, exact: bool) -> None:
        super().__init__(function, place, exact=exact)
        self._purity = _Purity(function)

    def _dry_run(self, projection: Projection, args: Args) -> None:
        self._purity.require(args)
        projection.is_dry_run = True
        try:
            self.__wrapped__(*args)
        finally:
            projection.is_dry_run = False

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (tensors := deferred_in(args)):
            return super().run(*args)
        projection, reason = tensors[0].projection, ""
        if not projection.is_computed:
            try:
                self._dry_run(projection, args)
            except NeedsLogits as need:
                reason = str(need)
            else:
                return self.__wrapped__(*args)
        args = tuple(computed(x, reason) for x in args)
        result = super().run(*args)
        # The caller's own statements would still see what is deferred.
        return self.__wrapped__(*args) if result is NotImplemented else result
