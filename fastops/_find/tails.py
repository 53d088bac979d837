"""Lets the last children of an `nn.Sequential` join the chain that follows its call.

    y = self.conv_and_norm(x)        t, tail = splitter(self.conv_and_norm, x)
    z = relu(y + skip)               y = tail(t)
                                     z = relu(y + skip)

Everything still runs once, and in its own order.
"""

import ast
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Sequential

from fastops import _checkpoints
from fastops._find import emit
from fastops._find.emit import Block
from fastops._find.flatten import blocks_of, is_own_call, new_temporary
from fastops._find.liveness import reads, writes
from fastops._find.reader import Reader
from fastops._find.sequential import fused_forward, in_turn
from fastops._find.work import Work, is_sequential_forward, total
from fastops._fuse.chain import Chain
from fastops._fuse.trace.autocast import forward_of
from fastops._fuse.trace.calls import has_hooks


def _through(modules: tuple[Module, ...], input: Any) -> Any:
    return in_turn(input, *modules)


def _is_sequential(module: Any) -> bool:
    return (
        is_sequential_forward(forward_of(module)) and type(module).__iter__ is Sequential.__iter__
    )


def _only_calls_its_children(module: Any) -> bool:
    return (
        _is_sequential(module)
        and not has_hooks(module)
        and module._compiled_call_impl is None
        and Module.__call__ is Module._wrapped_call_impl  # torch.fx replaces it.
    )


class TailSplitter:
    """Calls a Sequential but for its tail. Gives the result so far, and a function for the rest.

    The tail is the children at the end that are a chain, or else the tail of the last child. Any
    other callee is called whole.
    """

    def __init__(self, reader: Reader, sequence: Any, place: str, *, exact: bool) -> None:
        works = reader.works_of_children(sequence)
        tail = list(takewhile(lambda work: work is not None, reversed(works)))
        self._count, self._end = len(works), len(works) - max(len(tail), 1)
        self._forward, chains = fused_forward(works, exact, stop=self._end, prefix=f"{place}, ")
        self.chains: list[Chain] = chains
        self.work: Work = total(tail) or Work()
        self._inner: TailSplitter | None = None
        last = [*sequence._modules.values()][-1]
        if not tail and _may_split(reader, last):
            self._inner = TailSplitter(reader, last, f"{place}, last child", exact=exact)
            self.work, self.chains = self._inner.work, [*chains, *self._inner.chains]

    def __call__(self, callee: Any, input: Any) -> tuple[Any, Callable[[Any], Any]]:
        if is_dynamo_compiling() or not _checkpoints.as_in_forward(
            self, _only_calls_its_children(callee) and len(callee._modules) == self._count
        ):
            return callee(input), partial(_through, ())
        input = self._forward(callee, input)
        rest = tuple(callee)[self._end :]
        return self._inner(rest[0], input) if self._inner else (input, partial(_through, rest))


def _may_split(reader: Reader, module: Any) -> bool:
    return _is_sequential(module) and bool(module._modules) and id(module) not in reader.excluded


class TailFinder:
    def __init__(
        self, reader: Reader, name_for: Callable[[object], str], function: str, *, exact: bool
    ) -> None:
        """`name_for` gives a variable through which the rewritten code can read a value."""
        self._reader, self._name_for = reader, name_for
        self._function, self._exact = function, exact
        self.chains: list[Chain] = []

    def _is_followed_by_chain(self, call: ast.stmt, rest: Block) -> bool:
        works = self._reader.works
        run = takewhile(lambda x: works[x] is not None, rest)
        return any(works[x] and reads(x) & writes(call) for x in run)

    def _split(self, call: Any, rest: Block) -> Any:
        """Changes `call`, if it has a tail that can join `rest`. Returns the tail's statement."""
        reader, child = self._reader, self._reader.children.get(call)
        if reader.works[call] is not None or not _may_split(reader, child):
            return None
        match call:
            case ast.Assign([ast.Name(id=result)], ast.Call(callee, [x], []) as value):
                if isinstance(x, ast.Starred) or not is_own_call(value):
                    return None
            case _:
                return None
        if not self._is_followed_by_chain(call, rest):
            return None
        place = f"{self._function}, line {call.lineno}"
        splitter = TailSplitter(reader, child, place, exact=self._exact)
        if not splitter.work:
            return None
        so_far, tail = new_temporary(), new_temporary()
        finish = emit.statement(f"{result} = {tail}({so_far})", call)
        start = emit.statement(f"{so_far}, {tail} = {self._name_for(splitter)}()", call)
        start.value.args = [callee, x]
        call.targets, call.value = start.targets, start.value
        del reader.children[call], reader.calls[call]
        reader.works[finish] = splitter.work
        self.chains += splitter.chains
        return finish

    def _split_in_branch(self, branch: Any, rest: Block) -> Any:
        """For a call that ends the body. The tail then has a branch of its own, in the chain."""
        reader, call = self._reader, branch.body[-1]
        if call in reader.never_run or not (finish := self._split(call, rest)):
            return None
        taken = new_temporary()
        noting = emit.statement(f"{taken} = True", branch)
        clearing = emit.releasing({taken, *writes(call)}, branch)
        branch.body, branch.orelse = [*branch.body, noting], [*branch.orelse, *clearing]
        later = emit.statement(f"if {taken}: pass", branch)
        later.body = [finish]
        reader.works |= {x: Work() for x in (noting, *clearing)} | {later: reader.works[finish]}
        return later

    def rewrite(self, block: Block) -> None:
        done: Block = []
        for place, statement in enumerate(block):
            done.append(statement)
            if self._reader.works[statement] is not None or statement in self._reader.never_run:
                continue
            for inner in blocks_of(statement).values():
                self.rewrite(inner)
            split = self._split_in_branch if isinstance(statement, ast.If) else self._split
            if tail := split(statement, block[place + 1 :]):
                done.append(tail)
        block[:] = done
