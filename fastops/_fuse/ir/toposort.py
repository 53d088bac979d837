"""Walking a graph with no recursion, since a chain may be longer than Python's stack is deep."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from fastops._fuse.ir import budget

T = TypeVar("T")


def in_order(results: Iterable[T], args_of: Callable[[T], Iterable[T]]) -> list[T]:
    """All that `results` are made from, depth first, and each after its arguments."""
    done: dict[T, None] = {}
    for result in results:
        stack = [(result, iter(args_of(result)))]
        while stack:
            for arg in stack[-1][1]:
                if arg not in done:
                    stack.append((arg, iter(args_of(arg))))
                    break
            else:
                done[stack.pop()[0]] = None
    budget.spend(len(done))
    return list(done)
