"""What rewritten code calls in the place of a chain. The trace has the last word on fusing it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from fastops import _extension
from fastops._fuse.calls import Wrapper
from fastops._fuse.computation import Computation
from fastops._fuse.entries import MAX_TRACES, Entry, entry_of
from fastops._fuse.graph import Node
from fastops._fuse.ordering import in_order
from fastops._fuse.partition import Kernel
from fastops._fuse.program import Program, Variant
from fastops._fuse.symbols import Number, Scope, Shape, product
from fastops._fuse.tensor import Traced
from fastops._fuse.trace import Refusal, trace
from fastops._fuse.tracing import Unfusable

# A kernel whose rows are not whole vectors takes about as long as this many of PyTorch's.
_RAGGED_COST = 3
_ELEMENTS_IN_A_VECTOR = 4
_NO_GAIN = "it would gain nothing"


def _count(shape: Shape, scope: Scope) -> int:
    return int(product([scope.value_of(size) for size in shape]))


def _cost(launch: Kernel, scope: Scope) -> int:
    row = tuple(launch.sizes[axis] for axis in launch.row_axes)
    return _RAGGED_COST if row and _count(row, scope) % _ELEMENTS_IN_A_VECTOR else 1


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
    scope = Scope(variant.pool, numbers)
    cost = sum(_cost(launch, scope) for launch in variant.launches)
    is_tie = cost == eager_kernels > 0
    return _gains_in_backward(variant.computation, scope) if is_tie else cost < eager_kernels


def _tensors_in(result: object) -> Iterator[Traced]:
    if isinstance(result, (list, dict)):
        raise Unfusable("a list or dict among the results, which may be shared")
    if isinstance(result, Traced):
        yield result
    elif isinstance(result, tuple):
        for part in result:
            yield from _tensors_in(part)


def _check_results(hidden_count: int, result: Any) -> None:
    """All results share an autograd node, so one that feeds another gets only part of its gradient.

    That shows to whoever can put a hook on it. Nobody can on the first `hidden_count`.
    """
    everything = list(_tensors_in(result))
    exposed = _tensors_in(result[hidden_count:]) if hidden_count else everything
    for memory in {x.memory for x in exposed if x.memory.node.requires_grad}:
        others = [x.memory.node for x in everything if x.memory is not memory]
        is_new = memory.is_written or not memory.is_input
        if is_new and memory.node in in_order(others, Node.differentiable_args):
            raise Unfusable("a result whose gradient can be seen, and that another result uses")


class Chain(Wrapper):
    """Like a fused function, but it never warns, and runs as written unless fusing gains."""

    def __init__(
        self,
        function: Callable[..., Any],
        place: str,
        *,
        exact: bool,
        hidden_count: int = 0,
        gains_only_in_backward: bool = False,
    ) -> None:
        self.__wrapped__ = function
        self.place, self.exact = place, exact
        self.has_fused = False
        self.refusal: str | None = None  # The latest.
        self._hidden_count = hidden_count
        self._gains_only_in_backward = gains_only_in_backward
        # Replaced and never changed, since another thread may be reading it.
        self._entries: tuple[Entry, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if is_dynamo_compiling() or (self._gains_only_in_backward and not torch.is_grad_enabled()):
            return function(*args, **kwargs)
        result = _extension.native.call_found(self._entries, function, args, kwargs)
        if result is ... and len(self._entries) < MAX_TRACES:
            entries = (self._trace(args, kwargs),)
            result = _extension.native.call_found(entries, function, args, kwargs)
        return function(*args, **kwargs) if result is NotImplemented or result is ... else result

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        check = partial(_check_results, self._hidden_count)
        made = trace(self.__wrapped__, args, kwargs, exact=self.exact, check=check)
        if isinstance(made.outcome, Refusal):
            self.refusal = made.outcome.reason
        entry = entry_of(made, partial(self._bind, made.eager_kernels), _extension.native.Keeping())
        self._entries = (*self._entries, entry)
        return entry

    def _bind(self, eager_kernels: int, program: Program, numbers: list[Number]) -> object:
        variant, table = program.variant_for(numbers)
        if not _gains(variant, numbers, eager_kernels):
            self.refusal = _NO_GAIN
            return _NO_GAIN
        self.has_fused = True
        return program.binding(variant, table, numbers)


class Start:
    """The start of a chain, which is written before a call that the rest of the chain needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._entries: tuple[Entry, ...] = ()

    def __call__(self, arguments_of_call: tuple[object, ...], /, *args: Any) -> bool:
        """Whether it can wait: it has no hooks or randomness, and the call lacks its tensors."""
        if is_dynamo_compiling():
            return False
        native, function = _extension.native, self._function
        answer = native.is_independent(self._entries, function, args, {}, arguments_of_call)
        if answer is ... and len(self._entries) < MAX_TRACES:
            entry = entry_of(trace(function, args, {}, exact=False), lambda *_: True)
            self._entries = (*self._entries, entry)
            answer = native.is_independent((entry,), function, args, {}, arguments_of_call)
        return answer is True
