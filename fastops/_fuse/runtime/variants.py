"""One direction of a trace, with the schedules that its calls have needed so far."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fastops import _extension
from fastops._fuse.autodiff.backward import Request, backward_of
from fastops._fuse.autodiff.saving import with_grad_fns
from fastops._fuse.ir import budget
from fastops._fuse.ir.access import Buffer
from fastops._fuse.ir.computation import Computation, Input, Output
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.symbols import Formulas, Guards, Number, Pool, Scope, Symbol, apply
from fastops._fuse.runtime import torch_fallback
from fastops._fuse.runtime.launch_spec import Schedule
from fastops._fuse.schedule.lists import ListPartition, NotForLists
from fastops._fuse.schedule.materialize import Materializer
from fastops._fuse.schedule.partition import Partition
from fastops._fuse.schedule.regions import Kernel
from fastops._fuse.trace.results import Builder

if TYPE_CHECKING:
    from fastops import _C

MAX_VARIANTS = 32
# From this many elements, a second launch costs less than computing a broadcast value for each.
_HOIST_FROM = 2**22


@dataclass
class Variant:
    """A schedule, for the calls that pass the guards in its formulas."""

    computation: Computation
    launches: Sequence[Kernel]
    formulas: Formulas
    schedule: "_C.Schedule"
    pool: Pool
    backwards: dict[Request, "Variants"] = field(default_factory=dict)
    latest_requests: dict[bytes, Request] = field(default_factory=dict)  # By the nodes that run.


def _ways(
    materializer: Materializer, unhoisted: Sequence[Kernel]
) -> list[tuple[set[Node], Guards]]:
    """Both are scheduled at once, so that a size that crosses the line costs no more than any."""
    # The channels kernel computes such values once for a block anyway.
    if any(x.code.has_channels for x in unhoisted) or not (
        hoisted := materializer.worth_hoisting()
    ):
        return [(set(), {})]
    is_large = apply(operator.ge, materializer.largest_count(), _HOIST_FROM)
    if not isinstance(is_large, Symbol):
        return [(hoisted if is_large else set(), {})]
    return [(nodes, {id(is_large): (is_large, bool(nodes))}) for nodes in (hoisted, set())]


def _variant(
    computation: Computation,
    buffers: dict[Input | Output, Buffer],
    launches: Sequence[Kernel],
    scope: Scope,
    guards: Guards,
) -> Variant:
    formulas = Formulas(len(scope.numbers))
    schedule = Schedule(computation, buffers, launches, formulas)
    formulas.require(scope.guards | guards)
    native = _extension.native.make_schedule(schedule)
    return Variant(computation, launches, formulas, native, scope.pool)


class Variants:
    def __init__(
        self, pool: Pool, make: Callable[[], Computation], builder: Builder | None = None
    ) -> None:
        self._pool, self._make, self._builder = pool, make, builder
        self._variants: list[Variant] = []
        self._is_too_much = False  # Other sizes would most likely use up the budget too.

    def _new_variants(self, numbers: list[Number]) -> list[Variant]:
        scope = Scope(dict(self._pool), numbers)
        with scope.entered(), budget.limited():
            computation = with_grad_fns(self._make())
            partition = Partition(computation)
            # This comes first, since it finds out which reductions stay on chip.
            unhoisted, variants = partition.launches(set()), []
            for hoisted, guards in _ways(partition.materializer, unhoisted):
                launches = partition.launches(hoisted) if hoisted else unhoisted
                variants.append(_variant(computation, partition.buffers, launches, scope, guards))
            return variants

    def _known_variant(self, numbers: list[Number]) -> tuple[Variant, list[Number]] | None:
        for variant in self._variants:
            if (table := variant.formulas.evaluate(numbers)) is not None:
                return variant, table
        return None

    def variant_for(self, numbers: list[Number]) -> tuple[Variant, list[Number]] | None:
        """Also gives its table of numbers. None if to make it is too much work."""
        if (known := self._known_variant(numbers)) or self._is_too_much:
            return known
        try:
            new = self._new_variants(numbers)
        except budget.TooMuchWork:
            self._is_too_much = True
            return None
        # The oldest that fits goes on serving, so a checkpoint's recompute gets its forward's.
        self._variants = [*self._variants, *new][-MAX_VARIANTS:]
        return next((x, table) for x in new if (table := x.formulas.evaluate(numbers)) is not None)

    def binding(self, variant: Variant, table: list[Number], numbers: list[Number]) -> "_C.Binding":
        # Python is several times slower on autograd's thread, whose caches have not seen it. So
        # the backward that the last call needed is bound here, in case this one needs it too.
        backwards = []
        for request in list(variant.latest_requests.values()):
            backward = variant.backwards[request]
            if known := backward._known_variant(numbers):
                backwards.append((*request, backward.binding(*known, numbers)))
        source = _Source(variant, numbers, self._builder)
        return _extension.native.make_binding(variant.schedule, table, source, backwards)

    def bind(self, numbers: list[Number]) -> "_C.Binding | str":
        found = self.variant_for(numbers)
        return self.binding(*found, numbers) if found else budget.TOO_MUCH_WORK


class ListVariants(Variants):
    """For `foreach`."""

    _refusal: str | None = None  # Other numbers would most likely meet it too.

    def _new_variants(self, numbers: list[Number]) -> list[Variant]:
        scope = Scope(dict(self._pool), numbers)
        with scope.entered(), budget.limited():
            partition = ListPartition(computation := self._make())
            return [_variant(computation, partition.buffers, partition.launches, scope, {})]

    def bind(self, numbers: list[Number]) -> "_C.Binding | str":
        if self._refusal and not self._known_variant(numbers):
            return self._refusal
        try:
            return super().bind(numbers)
        except NotForLists as reason:
            self._refusal = str(reason)
            return self._refusal


def backward_variants(variant: Variant, request: Request) -> Variants:
    if request not in variant.backwards:
        variant.backwards[request] = Variants(
            variant.pool, partial(backward_of, variant.computation, request)
        )
    variant.latest_requests[request.runs] = request
    return variant.backwards[request]


@dataclass
class _Source:
    """What a Binding calls when it needs Python."""

    variant: Variant
    numbers: list[Number]
    builder: Builder | None

    @cached_property
    def _scope(self) -> Scope:
        return Scope(self.variant.pool, self.numbers)

    def backward(self, flags: Sequence[bytes]) -> "_C.Binding | None":
        binding = backward_variants(self.variant, Request(*flags)).bind(self.numbers)
        return None if isinstance(binding, str) else binding

    def backward_in_torch(
        self, flags: Sequence[bytes], inputs: Sequence[Tensor]
    ) -> list[Tensor | None]:
        scope = Scope(dict(self.variant.pool), self.numbers)
        with scope.entered():
            backward = backward_of(self.variant.computation, Request(*flags))
        return torch_fallback.run(backward, inputs, scope.value_of)

    def assemble(self, results: Sequence[Tensor]) -> Any:
        assert self.builder
        return self.builder(list(results), self._scope.value_of)
