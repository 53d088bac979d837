"""The methods of one module that have chains, rewritten."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch

from fastops._find import source
from fastops._find.outline import Options, Outliner, name_of_obstacle, why_it_cannot_be_rewritten
from fastops._find.work import Reader
from fastops._fuse.chain import Chain
from fastops._fuse.trace.calls import is_traced_through
from fastops._losses.head import Head


@dataclass
class Findings:
    methods: dict[str, FunctionType] = field(default_factory=dict)  # Without their decorators.
    chains: list[Chain | Head] = field(default_factory=list)
    reason: str = ""  # Why there are none.


def _methods_of(kind: type[torch.nn.Module]) -> dict[str, FunctionType]:
    """`forward`, and the methods that it names, and so on."""
    methods: dict[str, FunctionType] = {}
    names = ["forward"]
    for name in names:
        owner = next((base for base in kind.__mro__ if name in vars(base)), torch.nn.Module)
        method = vars(owner).get(name)
        if name not in methods and owner is not torch.nn.Module and type(method) is FunctionType:
            methods[name] = method
            code = source.undecorated(method).__code__
            for inner in (code, *source.codes_in(code)):
                names += [x for x in inner.co_names if not x.startswith("__")]
    return methods


def _traced_whole(function: FunctionType, exact: bool) -> tuple[Any, list[Chain | Head]]:
    """A trace needs no source, but takes all of a function or nothing."""
    chain = Chain(function, function.__name__, exact=exact)

    def method(*args: Any, **kwargs: Any) -> Any:
        result = chain.run(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result

    return method, [chain]


def _rewrite(
    module: torch.nn.Module,
    method: FunctionType,
    sources: source.Sources,
    excluded: Collection[int],
    options: Options,
) -> tuple[FunctionType, list[Chain | Head]] | str:
    function = source.undecorated(method)
    if not is_traced_through(function) or function.__module__ == "fastops.nn":
        return "its code is a library's"
    if definition := sources.definition(function):
        reader = Reader(sources, excluded, function, definition, module)
        outliner = Outliner(function, definition, reader, options)
        if not outliner.has_chains:
            if calls := [x for x in reader.obstacles.values() if isinstance(x, ast.Call)]:
                return f"it has no chain, and calls {name_of_obstacle(calls[0])}"
            return "it has no chain of more than one op"
        if sources.is_current(function):
            if reason := why_it_cannot_be_rewritten(definition):
                return reason
            return outliner.build()
    if next(module.children(), None) is not None:
        return "its source is missing or has changed"
    return _traced_whole(function, options.exact)


def find_chains(
    module: torch.nn.Module, sources: source.Sources, excluded: Collection[int], options: Options
) -> Findings:
    """`module` only guides the search: the methods are right for any of its class.

    `excluded` has the ids of the modules that must stay out of chains.
    """
    findings, methods = Findings(), _methods_of(type(module))
    for name, method in methods.items():
        try:
            outcome = _rewrite(module, method, sources, excluded, options)
        except Exception as error:  # Any object at all may be among what the search looks at.
            outcome = findings.reason = f"searching its {name} failed with {error!r}"
        if isinstance(outcome, str):
            findings.reason = findings.reason or outcome
        else:
            findings.methods[name] = outcome[0]
            findings.chains += outcome[1]
    return findings
