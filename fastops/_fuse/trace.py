"""Runs a function once on stand-ins, to learn what it computes and when that holds."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fastops._fuse import strides
from fastops._fuse.calls import Caller, Globals
from fastops._fuse.computation import Computation, Input, Output
from fastops._fuse.program import Program
from fastops._fuse.reads import Reads
from fastops._fuse.results import ResultForm, Results
from fastops._fuse.symbols import Formulas, Number, Scope
from fastops._fuse.tensor import Memory, Traced
from fastops._fuse.tracing import Ineligible, Tracing, Unfusable, tracing

Check = Callable[[Any], None]  # Gets what the function returned, and may raise Unfusable.


@dataclass
class Refusal:
    reason: str
    deserves_warning: bool


@dataclass
class Trace:
    reads: Reads
    guards: Formulas
    numbers: list[Number]  # Of the call that was traced.
    outcome: Program | Refusal
    form: ResultForm
    eager_bytes: int
    eager_kernels: int


def _computation(device: torch.device, given: list[Traced], results: Results) -> Computation:
    inputs, outputs = [], []
    places: dict[Memory, Input | Output] = {}
    for x in given:
        memory, first = x.memory, x.memory.first_node
        places[memory] = own = Input(first, strides.likely_order(x.layout), first.requires_grad)
        inputs.append(own)
        if memory.is_written:
            is_tracked = memory.has_new_history
            outputs.append(Output(memory.node, memory.strides, is_tracked, own, memory.version))
    for memory in results.memories:
        if memory not in places:
            memory.node.rounds = True
            is_tracked = memory in results.tracked
            outputs.append(Output(memory.node, memory.strides, is_tracked, None, memory.version))
            places[memory] = outputs[-1]
    return Computation(device, inputs, outputs, [places[memory] for memory in results.memories])


def _run(reads: Reads, state: Tracing, check: Check | None) -> tuple[Computation, Results]:
    caller, (function, args, kwargs) = Caller(reads), reads.roots
    own_args, own_kwargs = caller.items(args), caller.entries(kwargs)
    result = caller.watch(function)(*own_args, **own_kwargs)
    results = Results(result)
    if check:
        check(result)
    caller.check_nothing_changed()
    if state.refusal:
        raise state.refusal
    if not caller.inputs or state.device is None:
        raise Ineligible("there is no tensor")
    return _computation(state.device, caller.inputs, results), results


def _refusal(error: BaseException, state: Tracing) -> Refusal:
    if isinstance(error, Ineligible):
        return Refusal(str(error), deserves_warning=False)
    what = str(error) if isinstance(error, Unfusable) else f"{type(error).__name__} ({error})"
    lines = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if isinstance(frame.f_globals, Globals)
        and frame.f_globals.module.partition(".")[0] not in ("torch", "fastops")
    ]
    return Refusal(f"{what}{''.join(lines[-1:])} cannot be fused", state.device is not None)


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    exact: bool,
    check: Check | None = None,
) -> Trace:
    reads, scope, state = Reads(function, args, kwargs), Scope({}, []), Tracing(exact)
    outcome: Program | Refusal
    token = tracing.set(state)
    try:
        with scope.entered():
            try:
                computation, results = _run(reads, state, check)
                outcome = Program(scope.pool, lambda: computation, results.builder)
                form = results.form
            except (Unfusable, Exception) as error:
                outcome, form = _refusal(state.refusal or error, state), ResultForm.OTHER
    finally:
        tracing.reset(token)
        reads.let_go()
        state.refusal = None  # Its traceback leads back here, and to the arguments.
    guards = Formulas(len(scope.numbers))
    guards.require(scope.guards)
    return Trace(
        reads, guards, scope.numbers, outcome, form, state.eager_bytes, state.eager_kernels
    )
