"""Runs a function once on proxies, to learn what it computes and when that holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import torch

from fastops._fuse.ir import graph, strides
from fastops._fuse.ir.computation import Computation, Input, Output
from fastops._fuse.ir.symbols import Formulas, Number, Pool, Scope
from fastops._fuse.trace.calls import Caller, Globals
from fastops._fuse.trace.ops.indices import check_picks_pay
from fastops._fuse.trace.reads import Reads
from fastops._fuse.trace.results import Builder, ResultForm, Results
from fastops._fuse.trace.shape_use import may_depend_on_shapes
from fastops._fuse.trace.spans import Span, span_at
from fastops._fuse.trace.state import Hints, Ineligible, TraceState, Unfusable, tracing
from fastops._fuse.trace.tensor import Memory, Traced


@dataclass
class Refusal:
    reason: str
    deserves_warning: bool
    span: Span | None = None  # In the outermost function, of what it was doing.


@dataclass
class Trace:
    reads: Reads
    guards: Formulas
    numbers: list[Number]  # Of the call that was traced.
    pool: Pool
    outcome: Computation | Refusal
    builder: Builder | None
    form: ResultForm
    eager_bytes: int
    eager_kernels: int
    may_depend_on_shapes: bool

    @property
    def draws(self) -> bool:
        """Whether running it takes random numbers."""
        return isinstance(self.outcome, Computation) and bool(self.outcome.draws)


def _computation(
    device: torch.device, given: list[Traced], results: Results, state: TraceState
) -> Computation:
    inputs, outputs = [], []
    places: dict[Memory, Input | Output] = {}

    def output(memory: Memory, is_tracked: bool, into: Input | None = None) -> Output:
        own = Output(memory.node, memory.strides, is_tracked, into, memory.version)
        own.saved_by, own.feeds_others = memory.saved_by, is_tracked and memory.feeds_others
        outputs.append(own)
        return own

    for x in given:
        memory, first = x.memory, x.memory.first_node
        order = strides.likely_order(x.layout)
        places[memory] = own = Input(first, order, first.requires_grad, saved_by=memory.saved_by)
        inputs.append(own)
        if memory.is_written:
            output(memory, memory.has_new_history, own)
    inputs += [draw.as_input() for draw in state.draws]
    for memory in results.memories:
        if memory not in places:
            graph.mark_rounded(memory.node)
            places[memory] = output(memory, memory in results.tracked)
    for memory, place in places.items():
        if isinstance(place, Output) and memory.alias_of:
            place.alias_of = places[memory.alias_of]
    for node in dict.fromkeys(state.out_of_range):
        outputs.append(Output(node, strides.dense(node.shape), False, is_assertion=True))
    return Computation(device, inputs, outputs, [places[memory] for memory in results.memories])


def _feeding_ops(computation: Computation, memories: Iterable[Memory]) -> frozenset[int]:
    """Equal expressions share a node, so this may find more than eager's graph has."""
    tracked = [y.node for y in computation.tracked_outputs()]
    if len(tracked) < 2:
        return frozenset()
    used = {arg for x in computation.history(*tracked) for arg in x.differentiable_args()}
    feeding = {x for x in tracked if x in used or tracked.count(x) > 1}
    return frozenset(x.op_number for x in memories if x.node in feeding and x.op_number)


def _feeding_view_op(results: Results, inputs: Iterable[Traced]) -> int | None:
    """A view that any op has used counts, as long as some other result has a gradient."""
    tracked = results.tracked | {x.memory for x in inputs if x.memory.has_new_history}
    views = results.tracked_views
    used = {replay for x in views for replay in x.replays[:-1]}
    if len(tracked) > 1:
        used.update(*(x.memory.used_views for x in views))
    return min((x.replays[-1].op_number for x in views if x.replays[-1] in used), default=None)


def _run(reads: Reads, state: TraceState) -> tuple[Computation, Results, Hints]:
    caller, (function, args, kwargs) = Caller(reads), reads.roots
    own_args, own_kwargs = caller.items(args), caller.entries(kwargs)
    results = Results(caller.proxy_for(function)(*own_args, **own_kwargs), caller.is_from_outside)
    caller.check_nothing_changed()
    caller.check_not_patched(state.tensor_attributes)
    if state.refusal:
        raise state.refusal
    if not caller.inputs or state.device is None:
        raise Ineligible("there is no tensor")
    computation = _computation(state.device, caller.inputs, results, state)
    check_picks_pay([y.node for y in computation.outputs])
    memories = [*results.memories, *(x.memory for x in caller.inputs)]
    feeding = _feeding_ops(computation, memories), _feeding_view_op(results, caller.inputs)
    return computation, results, Hints(*feeding, state.last_test, caller.misses_identity)


def _traced_frames(place: TracebackType | None) -> Iterator[tuple[TracebackType, str]]:
    """Each with its top-level package."""
    while place:
        if isinstance(space := place.tb_frame.f_globals, Globals):
            yield place, space.module.partition(".")[0]
        place = place.tb_next


def _refusal(error: BaseException, state: TraceState) -> Refusal:
    if isinstance(error, Ineligible):
        return Refusal(str(error), deserves_warning=False)
    what = str(error) if isinstance(error, Unfusable) else f"{type(error).__name__} ({error})"
    frames = list(_traced_frames(error.__traceback__))
    lines = [
        f" at {place.tb_frame.f_code.co_filename}:{place.tb_lineno}"
        for place, package in frames
        if package not in ("torch", "fastops")
    ]
    reason = f"{what}{''.join(lines[-1:])} cannot be fused"
    return Refusal(reason, state.device is not None, span_at(frames[0][0]) if frames else None)


def _trace_once(reads: Reads, state: TraceState) -> tuple[Trace, Hints]:
    scope, hints = Scope({}, []), Hints()
    outcome: Computation | Refusal
    builder, form = None, ResultForm.OTHER
    token = tracing.set(state)
    try:
        with scope.entered():
            try:
                outcome, results, hints = _run(reads, state)
                builder, form = results.builder, results.form
            except (Unfusable, Exception) as error:
                outcome = _refusal(state.refusal or error, state)
    finally:
        tracing.reset(token)
        reads.let_go()
        state.refusal = None  # Its traceback leads back here, and to the arguments.
    guards = Formulas(len(scope.numbers))
    guards.require(scope.guards)
    if isinstance(outcome, Computation):
        guards.require_no_error(scope.pool)
    facts = state.eager_bytes, state.eager_kernels, may_depend_on_shapes(state)
    return Trace(reads, guards, scope.numbers, scope.pool, outcome, builder, form, *facts), hints


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    exact: bool,
    is_for_lists: bool = False,
) -> Trace:
    def once(hints: Hints) -> tuple[Trace, Hints]:
        return _trace_once(Reads(function, args, kwargs), TraceState(exact, hints, is_for_lists))

    made, hints = once(Hints())
    if hints.compares_identity:  # The other hints may be from the wrong branch.
        made, hints = once(Hints(compares_identity=True))
    if hints.feeding_ops or hints.feeding_view_op or hints.last_exact_op:
        made, _ = once(hints)
    return made
