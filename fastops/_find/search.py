"""Rewrites a function so that its chains run fused, and so do those of the code that it calls.

A call that is no chain as a whole goes through a `Delegate`, which gives rewritten code for the
callee that it finds there. The callee itself is never changed, so no other caller is affected.
"""

import ast
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

import torch
from torch.compiler import is_dynamo_compiling

from fastops._find import source
from fastops._find.flatten import as_in_source
from fastops._find.guesses import UNKNOWN, guess_for
from fastops._find.outline import Options, Outliner, name_of_obstacle
from fastops._find.reader import Reader
from fastops._fuse.chain import Chain
from fastops._fuse.trace.calls import is_traced_through
from fastops._fuse.trace.spans import Span
from fastops._losses.head import Head

Part: TypeAlias = "Chain | Head | Delegate"

_MOST_NESTED_CALLS = 4
_MOST_CALLEES = 16  # Of one call in the source.
_LIBRARIES = sys.stdlib_module_names | {"fastops", "numpy"}
MISSING_SOURCE = "its source is missing or has changed"


@dataclass
class Rewritten:
    replacement: source.Replacement
    parts: list[Part]
    breaks: list[str]  # What runs as written between the chains.


def _bound_function(callee: Any) -> tuple[FunctionType, tuple[object, ...]] | None:
    """The Python function that a call would run, and the arguments that go before the call's."""
    kind = type(callee)
    if kind is FunctionType:
        return callee, ()
    if kind is MethodType:
        function, instance = callee.__func__, callee.__self__
    else:
        # A module has hooks to run, and its own conversion.
        bases = () if issubclass(kind, torch.nn.Module) else kind.__mro__
        function = next((vars(x)["__call__"] for x in bases if "__call__" in vars(x)), None)
        instance = callee
    return (function, (instance,)) if type(function) is FunctionType else None


def _is_library(function: FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return package in _LIBRARIES or not is_traced_through(function)


class Delegate:
    """Takes a call's callee, and gives what to call in its place. It looks again at each call.

    It is also given the modules among the arguments, which guide the search of a new callee.
    """

    def __init__(self, place: str, search: "Search", guides: Sequence[int] = ()) -> None:
        self.place, self._search, self._guides = place, search, guides
        # By the id of the callee's code, which is kept too.
        self._known: dict[int, tuple[CodeType, Rewritten | None]] = {}

    def learn(self, function: FunctionType, found: Rewritten | None) -> None:
        self._known.setdefault(id(function.__code__), (function.__code__, found))

    def __call__(self, callee: Any, *modules: object) -> Any:
        if is_dynamo_compiling():
            return callee
        if type(callee) is partial:
            return partial(self(callee.func), *callee.args, **callee.keywords)
        if (bound := _bound_function(callee)) is None:
            return callee
        function, first = bound
        if id(function.__code__) not in self._known:
            if len(self._known) >= _MOST_CALLEES:
                return callee
            given = dict(zip(self._guides, modules, strict=False))
            others = [given.get(place) for place in range(max(given, default=-1) + 1)]
            self.learn(function, self._search.begin().callee(function, [*first, *others]))
        if (found := self._known[id(function.__code__)][1]) is None:
            return callee
        own = found.replacement.bound_like(function)
        return MethodType(own, *first) if first else own

    def found(self) -> list[Rewritten]:
        """So far, and at any depth."""
        own = [found for _, found in self._known.values() if found]
        inner = (x for found in own for x in found.parts if isinstance(x, Delegate))
        return [*own, *(found for delegate in inner for found in delegate.found())]

    def outline(self) -> Iterator[str]:
        found = {id(x): x for x in self.found()}.values()
        yield "Chains, each fused if that gains:"
        yield from (f"  {x.place}" for own in found for x in own.parts if isinstance(x, Chain))
        yield "As written:"
        yield from (f"  {line}" for own in found for line in own.breaks)


class _DelegateOfForward(Delegate):
    def __call__(self, callee: Any, *modules: object) -> Any:
        return super().__call__(getattr(callee, "forward", callee), *modules)


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True


@dataclass(frozen=True)
class Search:
    """How to search. Rewritten code keeps this, since a call may find a callee or a break later."""

    options: Options
    is_in_model: bool = True  # Whose other modules are converted too.
    has_exclusions: bool = False

    def begin(self) -> "Searcher":
        # By now it is not known which of a model's modules these are, so none joins a chain.
        return Searcher(self, source.Sources(), _Everything() if self.has_exclusions else ())

    def split(
        self,
        callee: Any,
        args: Sequence[object],
        refused: Span | None,
        definition: ast.FunctionDef | None = None,
    ) -> Callable[[Any], Any] | None:
        """A Splitter. With a `definition`, `callee` is a chain that was cut out of other code."""
        # A trace that got into a module's forward holds only while the module has no hooks.
        is_module = type(callee).__call__ is torch.nn.Module.__call__ and bool(refused)
        callee = callee.forward if is_module else callee
        while type(callee) is partial:
            callee, args = callee.func, [*callee.args, *args]
        if (bound := _bound_function(callee)) is None or (definition and not refused):
            return None
        function, first = bound
        # A line alone may blame the wrong op, where the source would show the right one.
        refused = refused if definition or (refused and refused.has_columns) else None
        found = self.begin().callee(function, [*first, *args], refused, definition)
        delegate = (_DelegateOfForward if is_module else Delegate)("", self)
        delegate.learn(function, found)
        return delegate if found else None


@dataclass
class Searcher:
    """One search. It holds syntax trees and modules, so nothing keeps it."""

    search: Search
    sources: source.Sources
    excluded: Container[int]  # The ids of the modules that must stay out of chains.
    overridden: Container[object] = ()  # Methods that are rewritten in their own right.
    _depth: int = 0
    _callees: dict[object, Rewritten | None] = field(default_factory=dict)

    def callee(
        self,
        function: FunctionType,
        args: Sequence[object],
        refused: Span | None = None,
        definition: ast.FunctionDef | None = None,
    ) -> Rewritten | None:
        if self._depth == _MOST_NESTED_CALLS or _is_library(function):
            return None
        modules = [(i, type(x)) for i, x in enumerate(args) if issubclass(type(x), torch.nn.Module)]
        key = (*(id(x.__code__) for x in source.layers_of(function)), *modules)
        if key not in self._callees:
            self._callees[key] = None  # For a function that calls itself.
            inner = replace(self, _depth=self._depth + 1)
            with suppress(Exception):  # Any object at all may be among what the search looks at.
                guesses = list(map(guess_for, args))
                found = inner.rewrite(function, guesses, refused, definition, is_callee=True)
                self._callees[key] = None if isinstance(found, str) else found
        return self._callees[key]

    def _delegates(self, name: str, reader: Reader, outliner: Outliner) -> Iterator[Delegate]:
        for statement in reader.statements_that_run():
            if statement not in reader.calls:
                continue
            (callee, args), call = reader.calls[statement], vars(statement)["value"]
            plain = list(takewhile(lambda x: not isinstance(x, ast.Starred), call.args))
            args = args[: len(plain)]
            guides = [
                place
                for place, node in enumerate(plain)
                if isinstance(node, ast.Name) and isinstance(args[place], torch.nn.Module)
            ]
            place = f"{name}, line {statement.lineno}, in {name_of_obstacle(as_in_source(call))}"
            delegate = Delegate(place, self.search, guides)
            if bound := _bound_function(callee.func if type(callee) is partial else callee):
                function, first = bound
                is_own = function in self.overridden
                delegate.learn(function, None if is_own else self.callee(function, [*first, *args]))
            # What is handed a module by some other code is likely to do that module's work.
            if delegate.found() or (callee is UNKNOWN and guides):
                outliner.send_through(delegate, call, guides)
                yield delegate

    def rewrite(
        self,
        function: FunctionType,
        guesses: Sequence[object],
        refused: Span | None = None,
        definition: ast.FunctionDef | None = None,
        *,
        is_callee: bool = False,
    ) -> Rewritten | str:
        """Or why it is left. `guesses` are for its first arguments."""
        is_chain, definition = bool(definition), definition or self.sources.definition(function)
        if definition is None:
            return MISSING_SOURCE
        search, name = self.search, definition.name
        if is_callee and not is_chain:
            name = function.__qualname__.rpartition("<locals>.")[2]
            definition = source.define(definition, name, definition.args, definition.body)
        reader = Reader(self.sources, self.excluded, function, definition, guesses, refused=refused)
        outliner = Outliner(
            function,
            definition,
            reader,
            search.options._replace(keep_logits=True) if is_callee else search.options,
            children_are_converted=search.is_in_model,
            split=search.split,
        )
        if is_chain and reader.refused:
            return "the same chain would be found again"
        delegates = list(self._delegates(name, reader, outliner))
        if not outliner.has_chains and not delegates:
            if calls := [x for x in reader.obstacles.values() if isinstance(x, ast.Call)]:
                return f"it has no chain, and calls {name_of_obstacle(calls[0])}"
            return "it has no chain of more than one op"
        if not is_chain and not self.sources.is_current(function):
            return MISSING_SOURCE
        if reason := source.why_it_cannot_be_rewritten(definition):
            return reason
        replacement, chains = outliner.build()
        breaks = [f"{name}, line {x.lineno}: {name_of_obstacle(x)}" for x in reader.breaks()]
        return Rewritten(replacement, [*chains, *delegates], breaks)
