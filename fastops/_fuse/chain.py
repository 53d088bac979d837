"""What rewritten code calls in the place of a chain. The trace has the last word on fusing it."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling

from fastops import _checkpoints, _extension
from fastops._fuse.ir.budget import TOO_MUCH_WORK
from fastops._fuse.ir.computation import Computation
from fastops._fuse.ir.picking import is_pick
from fastops._fuse.ir.symbols import Number, Scope, Shape, product
from fastops._fuse.runtime.cache import (
    Args,
    Break,
    Entry,
    Kwargs,
    Splitter,
    TraceCache,
    entry_of,
    note_break,
)
from fastops._fuse.runtime.variants import Variant, Variants
from fastops._fuse.schedule.regions import Kernel
from fastops._fuse.trace.tracer import trace

if TYPE_CHECKING:
    from fastops import _C

# A kernel whose rows are not whole vectors takes about as long as this many of PyTorch's.
_RAGGED_COST = 3
_ELEMENTS_IN_A_VECTOR = 4
_LEAST_BOUND_BY_GPU = 2**22  # With fewer elements, a kernel takes less time than its launch.
_NO_GAIN = "it would gain nothing"
_MAY_DRAW_TOO = "its start draws random numbers, as the call in its middle may"


def _count(shape: Shape, scope: Scope) -> int:
    return int(product([scope.value_of(size) for size in shape]))


def _cost(launch: Kernel, scope: Scope) -> int:
    row = tuple(launch.sizes[axis] for axis in launch.row_axes)
    is_in_rows = row and not launch.code.loops and not launch.code.has_channels
    is_ragged = is_in_rows and _count(row, scope) % _ELEMENTS_IN_A_VECTOR
    return _RAGGED_COST if is_ragged else 1


def _has_more_vectors(launch: Kernel) -> bool:
    """With a broadcast operand PyTorch moves single elements, which in 16 bits is twice as slow."""
    is_narrow = all(x.buffer.dtype.itemsize < 4 and not x.reduction for x in launch.outputs)
    has_broadcast = any(x.access.is_broadcast for x in launch.code.inputs)
    return is_narrow and has_broadcast


def _gains_in_backward(computation: Computation, scope: Scope) -> bool:
    largest = max(_count(y.node.shape, scope) for y in computation.outputs)
    for x in computation.tracked_inputs():
        count = _count(x.node.shape, scope)
        # For the gradient of a broadcast factor, PyTorch makes passes of its own.
        if count < largest and computation.saved:
            return True
        # It gives a mean's gradient contiguous strides, which slows the ops that then take it.
        if count > largest and list(x.order) != sorted(x.order, reverse=True):
            return True
    return False


def _gains(variant: Variant, numbers: list[Number], eager_kernels: int) -> bool:
    scope, computation = Scope(variant.pool, numbers), variant.computation
    # PyTorch stores all of what a pick reads, and fills as much with zeros for its gradient. That
    # outweighs a loss's small kernels, which have one element for each row.
    if (eager_kernels > 1 or computation.grad_fns) and any(map(is_pick, computation.computed())):
        return True
    large = [x for x in variant.launches if _count(x.sizes, scope) >= _LEAST_BOUND_BY_GPU]
    if len(large) == 1 and _has_more_vectors(large[0]):
        return True
    cost = sum(_cost(launch, scope) for launch in variant.launches)
    if cost != eager_kernels:
        return cost < eager_kernels
    if any(fn.is_identity for fn in computation.grad_fns):  # Its backward may take no kernel.
        return True
    return cost > 0 and _gains_in_backward(computation, scope)


def _bind_if_it_gains(eager_kernels: int, variants: Variants, numbers: list[Number]) -> object:
    if (found := variants.variant_for(numbers)) is None:
        return TOO_MUCH_WORK
    return (
        variants.binding(*found, numbers) if _gains(found[0], numbers, eager_kernels) else _NO_GAIN
    )


class Chain(TraceCache):
    """Runs its function fused if that gains. If not, it runs nothing and gives NotImplemented.

    `may_gain` can rule that out before any guard is run. With a `splitter`, a function that turns
    out to be no chain runs in parts.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        place: str,
        *,
        exact: bool,
        may_gain: Callable[[], bool] | None = None,
        splitter: Splitter | None = None,
    ) -> None:
        super().__init__(function)
        self.place = place
        self.times_fused = 0
        self.times_declined: Counter[str] = Counter()  # By reason.
        self._exact, self._may_gain, self._splitter = exact, may_gain, splitter

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return NotImplemented
        if self._may_gain and not self._may_gain():
            self.times_declined[_NO_GAIN] += 1
            return NotImplemented
        result = _extension.native.call_fused(self, self._entries, self.__wrapped__, args, kwargs)
        if result is ...:
            result = self._call_slowly(args, kwargs)
        if type(result) is Break:
            return result.in_parts(self.__wrapped__)(*args, **kwargs)
        if result is not NotImplemented:
            self.times_fused += 1
        return result

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=self._exact)
        if self._splitter:
            note_break(made, self._splitter, self.__wrapped__, args)
        return entry_of(made, partial(_bind_if_it_gains, made.eager_kernels))

    def decline(self, reason: str) -> Any:
        self.times_declined[reason] += 1
        # Nobody asked for this chain, so strict() has nothing against its fallback.
        _extension.native.report_unfused(reason, True)
        return reason if type(reason) is Break else NotImplemented


class Start(TraceCache):
    """The start of a chain, which is written before a call that the rest of the chain needs.

    It may wait for that call only if the call can neither see nor change what it works on.
    """

    def __init__(self, function: Callable[..., Any], whole: Chain, *, exact: bool) -> None:
        super().__init__(function)
        self._whole, self._exact = whole, exact

    def prepare(self, args: Args) -> "_C.PreparedCall | None":
        """If it may wait, the start as it would run now.

        The last argument is a probe: a new object in a variable of the caller's.
        """
        if is_dynamo_compiling():
            return None
        native = _extension.native
        if (early := native.prepare_start(self._entries, self.__wrapped__, args)) is not ...:
            return early
        own_count, call = native.count_own_tensors(args), self._prepare(args, {})
        if isinstance(call, str):
            self.decline(call)
        elif _checkpoints.as_in_forward(self, own_count == native.count_tensors(call)):
            return call
        else:
            self.decline("the call in its middle could reach a tensor of its start")
        return None

    def is_unchanged(self, early: "_C.PreparedCall", args: Args) -> bool:
        """Whether the start still means what it did before the call."""
        answer = _extension.native.is_unchanged(early, self.__wrapped__, args)
        if torch.is_grad_enabled():  # Spares decoding two Python calls.
            answer = _checkpoints.as_in_forward(self, answer)
        if not answer:
            self.decline("the call in its middle changed what its start reads")
        return answer

    def run(self, early: "_C.PreparedCall") -> Any:
        return _extension.native.run_prepared(early)

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=self._exact)
        return entry_of(made, (lambda *_: _MAY_DRAW_TOO) if made.draws else Variants.bind)

    def decline(self, reason: str) -> Any:
        return self._whole.decline(reason)
