"""A function of single tensors, called for each item of some lists in a few launches.

A batch of calls is traced and bound once, with stand-ins for the tensors. As a rule those are short
vectors, and serve tensors of any shape. If the function may notice that, they are aliases of one
call's own tensors, and serve that shape alone. csrc/torch/fuse/lists.h gathers the batches.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter, ParameterList

from fastops import _checkpoints, _extension
from fastops._fuse.function import Fused
from fastops._fuse.runtime.cache import Args, Entry, Kwargs, TraceCache, entry_of
from fastops._fuse.runtime.variants import ListVariants
from fastops._fuse.trace.tracer import Refusal, trace

_ANY_LENGTH = 2  # Of a stand-in. A length of 1 would broadcast.
_NEEDS_SHAPES = "it may depend on the shapes"


def _is_list(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(x, Tensor) for x in value)
    return isinstance(value, (list, ParameterList, Iterator))


class _Calls:
    def __init__(self, args: Args, kwargs: Kwargs) -> None:
        self._given, self._names = [*args, *kwargs.values()], list(kwargs)
        self._places = [place for place, x in enumerate(self._given) if _is_list(x)]
        self.lists = tuple(tuple(self._given[place]) for place in self._places)
        if not self.lists:
            raise TypeError("foreach(): no argument is a list")
        lengths = [len(x) for x in self.lists]
        if min(lengths) != max(lengths):
            raise ValueError(f"foreach(): the lists must have one length, but have {lengths}")
        self.count = lengths[0]

    def items(self, number: int) -> Args:
        return tuple(x[number] for x in self.lists)

    def arguments(self, items: Args) -> tuple[Args, Kwargs]:
        given, first_keyword = self._given.copy(), len(self._given) - len(self._names)
        for place, item in zip(self._places, items, strict=True):
            given[place] = item
        keywords = dict(zip(self._names, given[first_keyword:], strict=True))
        return tuple(given[:first_keyword]), keywords

    def run(self, function: Callable[..., Any], number: int) -> Any:
        args, kwargs = self.arguments(self.items(number))
        return function(*args, **kwargs)


def first_call(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs] | None:
    calls = _Calls(args, kwargs)
    return calls.arguments(calls.items(0)) if calls.count else None


def _stand_in(x: Any, by_shape: bool) -> Any:
    if type(x) not in (Tensor, Parameter):
        return x
    data = x if by_shape or not x.dim() else x.new_empty(_ANY_LENGTH)
    return Tensor._make_subclass(type(x), data, x.requires_grad)


class _Traces(TraceCache):
    def __init__(self, fused: Fused, *, by_shape: bool) -> None:
        super().__init__(fused.__wrapped__)
        self._exact, self._by_shape = fused.exact, by_shape

    def prepare(self, calls: _Calls, number: int) -> object:
        items = calls.items(number)
        by_id = {id(x): _stand_in(x, self._by_shape) for x in items}
        stand_ins = tuple(by_id[id(x)] for x in items)
        call = self._find_or_trace(*calls.arguments(stand_ins), is_replay=False)
        return self.decline(call) if isinstance(call, str) else (call, stand_ins)

    def _trace(self, args: Args, kwargs: Kwargs) -> Entry:
        made = trace(self.__wrapped__, args, kwargs, exact=self._exact, is_for_lists=True)
        if made.may_depend_on_shapes and not self._by_shape:
            made.outcome = Refusal(_NEEDS_SHAPES, deserves_warning=False)
        return entry_of(made, lambda variants, numbers: variants.bind(numbers), ListVariants)

    def decline(self, reason: str) -> Any:
        return ... if reason == _NEEDS_SHAPES else reason


class ForEach:
    def __init__(self, fused: Fused) -> None:
        """`fused` takes the calls that must run one by one."""
        self.fused, self.__wrapped__ = fused, fused.__wrapped__
        self._traces = _Traces(fused, by_shape=False), _Traces(fused, by_shape=True)

    @classmethod
    def quietly(cls, function: Callable[..., Any]) -> "ForEach":
        """For fastops's own functions, which leave a call to PyTorch with no warning."""
        return cls(Fused(function, exact=False))

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self._run(_Calls(args, kwargs), stacks=False)

    def stacked(self, /, *args: Any, **kwargs: Any) -> list[Tensor]:
        """For a function that makes a 0-dim tensor: its results in a few tensors, in any order."""
        return [x for x in self._run(_Calls(args, kwargs), stacks=True) if x is not None]

    def _run(self, calls: _Calls, *, stacks: bool) -> list[Any]:
        if is_dynamo_compiling():
            return [calls.run(self.__wrapped__, number) for number in range(calls.count)]
        # A checkpoint notes each call's choice of kernels, for its recompute.
        if _checkpoints.current_pass():
            return [calls.run(self.fused, number) for number in range(calls.count)]

        def prepare(number: int, by_shape: bool) -> object:
            return self._traces[by_shape].prepare(calls, number)

        results: list[Any] = [None] * calls.count
        start = 0
        while start < calls.count:
            stop, have_run = _extension.native.run_lists(
                calls.lists, start, prepare, results, stacks
            )
            for number in range(stop if have_run else start, min(stop + 1, calls.count)):
                results[number] = calls.run(self.fused, number)
            start = stop + 1
        return results
