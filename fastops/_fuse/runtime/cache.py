"""The traces of one function, as csrc/torch/fuse/call.cpp takes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fastops import _checkpoints, _extension
from fastops._fuse.ir.symbols import Number
from fastops._fuse.runtime.variants import Variants
from fastops._fuse.trace.results import ResultForm
from fastops._fuse.trace.spans import Span
from fastops._fuse.trace.tracer import Refusal, Trace

if TYPE_CHECKING:
    from fastops import _C

MAX_TRACES = 64  # Of one function.
MAX_BINDINGS = 256  # Of one trace.

TOO_MANY_TRACES = f"it has been traced {MAX_TRACES} times, and no trace fits this call"
UNSTEADY = "what it reads from outside changes at every look"


class Break(str):
    """Why a trace was refused, where the chains on either side of the cause can still be fused."""

    in_parts: Callable[[Any], Callable[..., Any]]  # Takes the function, and gives its stand-in.


class Entry(NamedTuple):
    reads: "_C.Reads"
    constants: tuple[object, ...]
    # Each is a Binding, or why the function runs as written, or None where a guard fails.
    bindings: dict[bytes, object]
    bind: Callable[[bytes, list[Number]], object]
    form: ResultForm


def variants_of(made: Trace, kind: type[Variants] = Variants) -> Variants | Refusal:
    if isinstance(computation := made.outcome, Refusal):
        return computation
    return kind(made.pool, lambda: computation, made.builder)


def entry_of(
    made: Trace,
    bind_variants: Callable[[Variants, list[Number]], object],
    kind: type[Variants] = Variants,
) -> Entry:
    guards, outcome = made.guards, variants_of(made, kind)
    bindings: dict[bytes, object] = {}

    def bind(key: bytes, numbers: list[Number]) -> object:
        binding: object = None
        if guards.evaluate(numbers) is not None:
            binding = (
                outcome.reason if isinstance(outcome, Refusal) else bind_variants(outcome, numbers)
            )
        if len(bindings) >= MAX_BINDINGS:
            bindings.clear()
        bindings[key] = binding
        return binding

    reads = _extension.native.make_reads(made.reads.steps)
    return Entry(reads, tuple(made.reads.constants), bindings, bind, made.form)


Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# Takes a function, its arguments and where its trace ended. Gives a Break's `in_parts`, if any.
Splitter = Callable[[Any, Args, Span | None], Callable[[Any], Callable[..., Any]] | None]


def note_break(made: Trace, splitter: Splitter, function: object, args: Args) -> None:
    """Makes the reason a Break, if the function's own code ended the trace and can be split."""
    refusal = made.outcome
    if not isinstance(refusal, Refusal) or not refusal.deserves_warning:
        return
    if in_parts := splitter(function, args, refusal.span):
        refusal.reason = reason = Break(refusal.reason)
        reason.in_parts = in_parts


class TraceCache(ABC):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        # Replaced and never changed, since another thread may be reading it.
        self._entries: tuple[Entry, ...] = ()
        # A checkpoint's recompute may make its own fused function, from the same code.
        self._chooser = id(getattr(function, "__code__", type(function)))

    @abstractmethod
    def _trace(self, args: Args, kwargs: Kwargs) -> Entry: ...

    @abstractmethod
    def decline(self, reason: str) -> Any:
        """Notes that this call is not fused. Returns a Break as it is, or NotImplemented."""

    def _find_or_trace(
        self, args: Args, kwargs: Kwargs, is_replay: bool
    ) -> "_C.PreparedCall | str":
        prepare, function = _extension.native.prepare_fused, self.__wrapped__
        call = prepare(self._entries, function, args, kwargs, is_replay)
        if call is ... and len(self._entries) < MAX_TRACES:
            entry = self._trace(args, kwargs)
            self._entries = (*self._entries, entry)
            call = prepare((entry,), function, args, kwargs, is_replay)
            return UNSTEADY if call is ... else call
        return TOO_MANY_TRACES if call is ... else call

    def _replay(
        self, choice: Entry | str | None, args: Args, kwargs: Kwargs
    ) -> "_C.PreparedCall | str":
        if not isinstance(choice, Entry):
            return choice or "PyTorch ran it in the checkpoint's forward"
        call = _extension.native.prepare_fused((choice,), self.__wrapped__, args, kwargs, True)
        if call is ...:
            call = self._find_or_trace(args, kwargs, is_replay=True)
        if isinstance(call, str):
            raise RuntimeError(
                f"fastops fused a call in a checkpoint's forward, but not in its recompute: {call}"
            )
        return call

    def _prepare(self, args: Args, kwargs: Kwargs) -> "_C.PreparedCall | str":
        """Or why the call is to run as written."""
        checkpoint = _checkpoints.current_pass()
        if isinstance(checkpoint, _checkpoints.Recompute):
            return self._replay(checkpoint.recall(self._chooser), args, kwargs)
        call = self._find_or_trace(args, kwargs, is_replay=False)
        if checkpoint:
            choice = call if isinstance(call, str) else _extension.native.entry_of(call)
            checkpoint.note(self._chooser, choice)
        return call

    def _call_slowly(self, args: Args, kwargs: Kwargs) -> Any:
        """For what the extension's `call_fused` hands back: a first call, or a checkpoint's."""
        call = self._prepare(args, kwargs)
        return self.decline(call) if isinstance(call, str) else _extension.native.run_prepared(call)
