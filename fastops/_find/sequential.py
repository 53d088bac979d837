"""The chains in an `nn.Sequential`. Its `forward` is a loop, so they are runs of its children."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from torch.nn import Module

from fastops._find.work import Work, total
from fastops._fuse.chain import Chain


def in_turn(input: Any, *modules: Module) -> Any:
    for module in modules:
        input = module(input)
    return input


def _runs(
    works: Sequence[Work | None], exact: bool, prefix: str
) -> Iterator[tuple[int, tuple[int, Chain]]]:
    for is_chain, group in groupby(enumerate(works), lambda pair: pair[1] is not None):
        places = [place for place, work in group if work]
        work = total(works[place] for place in places)
        # One child alone has its own conversion.
        if is_chain and len(places) > 1 and work and work.may_gain:
            name = f"{prefix}children {places[0]}-{places[-1]}"
            chain = Chain(in_turn, name, exact=exact, may_gain=work.mode_that_gains)
            yield places[0], (places[-1] + 1, chain)


def fused_forward(
    works: Sequence[Work | None], exact: bool, *, stop: int | None = None, prefix: str = ""
) -> tuple[Callable[..., Any], list[Chain]]:
    """`works` has a guess for each child. The result is right whatever the children are.

    With `stop`, it runs only that many.
    """
    runs = dict(_runs(works[:stop], exact, prefix))

    def forward(self: Iterable[Module], input: Any) -> Any:
        done = 0
        for place, module in enumerate(islice(self, stop)):
            if place in runs:
                end, chain = runs[place]
                result = chain.run(input, *islice(self, place, end))
                if result is not NotImplemented:
                    input, done = result, end
                del result  # So that a tensor is freed as early as it was.
            if place >= done:
                input = module(input)
        return input

    return forward, [chain for _, chain in runs.values()]
