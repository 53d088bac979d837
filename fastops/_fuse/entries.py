"""A trace as csrc/torch/fuse/call.cpp takes it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from fastops import _extension
from fastops._fuse.program import Program
from fastops._fuse.results import ResultForm
from fastops._fuse.symbols import Number
from fastops._fuse.trace import Refusal, Trace

if TYPE_CHECKING:
    from fastops import _C

MAX_TRACES = 64  # Of one function.
MAX_BINDINGS = 256  # Of one trace.


class Entry(NamedTuple):
    reads: "_C.Reads"
    constants: tuple[object, ...]
    # Each is a Binding, or why the function runs as written, or None where a guard fails.
    bindings: dict[bytes, object]
    bind: Callable[[bytes, list[Number]], object]
    form: ResultForm
    keeping: "_C.Keeping | None"


def entry_of(
    made: Trace,
    bind_program: Callable[[Program, list[Number]], object],
    keeping: "_C.Keeping | None" = None,
) -> Entry:
    guards, outcome = made.guards, made.outcome
    bindings: dict[bytes, object] = {}

    def bind(key: bytes, numbers: list[Number]) -> object:
        binding: object = None
        if guards.evaluate(numbers) is not None:
            binding = (
                outcome.reason if isinstance(outcome, Refusal) else bind_program(outcome, numbers)
            )
        if len(bindings) >= MAX_BINDINGS:
            bindings.clear()
        bindings[key] = binding
        return binding

    reads = _extension.native.Reads(made.reads.steps)
    return Entry(reads, tuple(made.reads.constants), bindings, bind, made.form, keeping)
