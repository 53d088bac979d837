"""The methods of one module that have chains, rewritten."""

from collections.abc import Collection
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import torch

from fastops._find import source
from fastops._find.outline import Options
from fastops._find.search import MISSING_SOURCE, Delegate, Part, Search, Searcher
from fastops._find.sequential import fused_forward
from fastops._find.work import Estimator, is_sequential_forward
from fastops._fuse.chain import Chain
from fastops._fuse.trace.calls import is_traced_through


@dataclass
class Findings:
    methods: dict[str, FunctionType] = field(default_factory=dict)  # Without their decorators.
    wrappers: dict[CodeType, source.Replacement] = field(default_factory=dict)  # Of those.
    parts: list[Part] = field(default_factory=list)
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


def _traced_whole(function: FunctionType, exact: bool) -> tuple[Any, list[Part]]:
    """A trace needs no source, but takes all of a function or nothing."""
    chain = Chain(function, function.__name__, exact=exact)

    def method(*args: Any, **kwargs: Any) -> Any:
        result = chain.run(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result

    return method, [chain]


def _as_sequence(
    module: torch.nn.Module, function: FunctionType, searcher: Searcher
) -> tuple[Any, list[Any]] | None:
    if not is_sequential_forward(function) or not (found := searcher.sources.definition(function)):
        return None
    estimator = Estimator(searcher.sources, searcher.excluded, function, found, [module])
    exact = searcher.search.options.exact
    forward, chains = fused_forward(estimator.works_of_children(module), exact)
    return (forward, chains) if chains else None


def _rewrite(
    module: torch.nn.Module, function: FunctionType, searcher: Searcher
) -> tuple[FunctionType, list[Part]] | str:
    if not is_traced_through(function) or function.__module__ == "fastops.nn":
        return "its code is a library's"
    if isinstance(module, torch.nn.SyncBatchNorm):
        return "it shares its statistics with other processes"
    if sequence := _as_sequence(module, function, searcher):
        return sequence
    found = searcher.rewrite(function, [module])
    if not isinstance(found, str):
        return found.replacement.bound_like(function), found.parts
    if found is MISSING_SOURCE and next(module.children(), None) is None:
        return _traced_whole(function, searcher.search.options.exact)
    return found


def _search(
    module: torch.nn.Module, name: str, method: FunctionType, searcher: Searcher, into: Findings
) -> None:
    *wrappers, function = source.layers_of(method)
    outcome = _rewrite(module, function, searcher)
    if isinstance(outcome, str):
        into.reason = into.reason or outcome
    else:
        into.methods[name] = outcome[0]
        into.parts += outcome[1]
    # A decorator may send the call elsewhere, as transformers' does for a mixture of experts.
    for wrapper in wrappers:
        found = searcher.callee(wrapper, [module])
        # A chain here would have to be traced through the rewritten method.
        if found and all(isinstance(x, Delegate) for x in found.parts):
            into.methods.setdefault(name, function)
            into.wrappers[wrapper.__code__] = found.replacement
            into.parts += found.parts


def find_chains(
    module: torch.nn.Module, sources: source.Sources, excluded: Collection[int], options: Options
) -> Findings:
    """`module` only guides the search: the methods are right for any of its class.

    `excluded` has the ids of the modules that must stay out of chains.
    """
    findings, methods = Findings(), _methods_of(type(module))
    overridden = {layer for method in methods.values() for layer in source.layers_of(method)}
    searcher = Searcher(
        Search(options, has_exclusions=bool(excluded)), sources, excluded, overridden
    )
    for name, method in methods.items():
        try:
            _search(module, name, method, searcher, findings)
        except Exception as error:  # Any object at all may be among what the search looks at.
            findings.reason = f"searching its {name} failed with {error!r}"
    return findings
