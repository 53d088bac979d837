"""Rearranges a flattened function, with no change of meaning, so that its chains go further."""

import ast
from itertools import takewhile
from typing import Any

from fastops._find import emit
from fastops._find.casts import Cast, cast_for
from fastops._find.emit import Block
from fastops._find.flatten import blocks_of, is_callee, is_temporary, new_temporary
from fastops._find.liveness import reads, surely_writes, writes
from fastops._find.reader import Reader
from fastops._find.work import Work, total


class Extender:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._works = reader, reader.works
        self.casts: dict[ast.stmt, Cast] = {}

    def _is_chain(self, statement: ast.stmt) -> bool:
        return self._works[statement] is not None

    def _work(self, run: Block) -> Work:
        return total(self._works[x] for x in run) or Work()

    def _cast(self, run: Block, rest: Block) -> Block:
        """The statement, if any, that lets `run` make autocast's casts for what follows it."""
        if (cast := cast_for(self._reader, run, rest)) is None:
            return []
        self.casts[cast.statement], self._works[cast.statement] = cast, cast.work
        return [cast.statement]

    def _is_open(self, statement: Any) -> bool:
        """Whether it is an `if` that a chain may go into."""
        reader = self._reader
        return statement in reader.plain_ifs and statement.body[0] not in reader.never_run

    def _start_of_branch(self, run: Block, branch: Any) -> Block:
        """The statement, if any, that lets `run` go on into the start of the branch's body.

        if test:                  if test:
            t = dropout(x)            t = dropout(x); taken = True
            y = linear(t)         else:
                                      t = None; taken = False
                                  if taken:
                                      y = linear(t)
        """
        start = list(takewhile(self._is_chain, branch.body))
        before, within = self._work(run), self._work(start)
        if not (before and within and (before + within).may_gain and reads(*start) & writes(*run)):
            return []
        # A chain could give back neither a variable that may be unbound, nor a function.
        new = writes(*start) - surely_writes(*run)
        if not all(map(is_temporary, new)) or any(map(is_callee, new - reads(*start))):
            return []
        taken = new_temporary()
        first: Any = emit.statement(f"if 0: {taken} = True\nelse: {taken} = False", branch)
        first.body[:0], first.orelse[:0] = start, emit.releasing(new, branch)
        first.test = branch.test
        branch.test = ast.copy_location(ast.Name(taken, ast.Load()), branch)
        branch.body = branch.body[len(start) :] or [emit.statement("pass", branch)]
        self._works.setdefault(branch.body[0], Work())
        self._works |= {x: Work() for x in (first.body[-1], *first.orelse)} | {first: within}
        return [first]

    def extend(self, block: Block, run: Block) -> None:
        """`run` is the chain that comes right before `block`."""
        done: Block = []
        for place, statement in enumerate(block):
            if self._is_chain(statement):
                run = [*run, statement]
            elif statement not in self._reader.never_run:
                done += self._cast(run, block[place:])
                is_open = self._is_open(statement)
                for name, inner in blocks_of(statement).items():
                    self.extend(inner, run if is_open and name == "body" else [])
                if is_open:
                    done += self._start_of_branch(run, statement)
                run = []
            done.append(statement)
        block[:] = done
