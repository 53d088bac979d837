"""Notes for each statement of a flattened function whether it may be in a chain, or why not."""

import ast
import operator
from dataclasses import astuple
from typing import Any

from fastops._find.flatten import as_in_source, blocks_of, is_own_call, is_temporary
from fastops._find.guesses import NUMBER
from fastops._find.liveness import Later, writes
from fastops._find.work import Estimator, Work, total
from fastops._fuse.trace.spans import Span

_SCOPES = (ast.Lambda, ast.comprehension, ast.NamedExpr)
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.If)


def _only_updates(block: list[ast.stmt]) -> bool:
    """As in `x = self.child(x)`: it makes no variable and no scope, and does not jump."""
    nodes = [x for own in block for x in ast.walk(own)]
    are_simple = all(isinstance(x, _SIMPLE) for x in nodes if isinstance(x, ast.stmt))
    if not are_simple or any(isinstance(x, _SCOPES) for x in nodes):
        return False
    needed = Later(frozenset(), frozenset()).before(block).needed
    return all(name in needed or is_temporary(name) for name in writes(*block))


class Reader(Estimator):
    def __init__(self, *args: Any, refused: Span | None) -> None:
        """`refused` is where a trace of the function has ended. That statement is in no chain."""
        super().__init__(*args)
        self.refused = refused  # None once its statement is found.
        self.works: dict[ast.stmt, Work | None] = {}
        self.never_run: set[ast.stmt] = set()  # As the module is set up now.
        self.plain_ifs: set[ast.stmt] = set()  # Whose test may be in a chain.
        # The statements that are one call and no chain, with guesses for the callee and arguments.
        self.calls: dict[ast.stmt, tuple[object, list[object]]] = {}

    def _work_of_if(self, statement: ast.If) -> Work | None:
        test, truth = self._work_of(statement.test), self.guesses.truth_of(statement.test)
        calls = (x for x in ast.walk(statement.test) if isinstance(x, ast.Call))
        if test and any(self._work_of_call(call) for call in calls):  # It needs a tensor's value.
            self.obstacles[statement], test = statement.test, None
        if test is not None:
            self.plain_ifs.add(statement)
        unused = [] if truth is None else statement.orelse if truth else statement.body
        self.never_run.update(unused)
        body, orelse = self.read(statement.body), self.read(statement.orelse)
        if test is not None and truth is not None:
            # Should the other branch ever be taken, the chain is split there. But an excluded
            # module in it might be traced through.
            work, other = (body, orelse) if truth else (orelse, body)
            may_stay = other is not None or (_only_updates(unused) and not self.excluded)
            return work if may_stay else None
        if test is None or body is None or orelse is None:
            return None
        return max(body, orelse, key=astuple)

    def _work_of_other(self, statement: ast.stmt) -> Work | None:
        work = self._work_of_simple(statement)
        if isinstance(statement, ast.For) and self.guesses.value_of(statement.iter) is NUMBER:
            self.guesses.assign(statement.target, NUMBER)
        for inner in blocks_of(statement).values():
            self.read(inner)
        return work

    def read(self, block: list[ast.stmt]) -> Work | None:
        """Notes the work of each statement, at any depth."""
        for statement in block:
            self._statement, guess = statement, self.guesses.value_of
            value = getattr(statement, "value", None) or getattr(statement, "test", statement)
            # The statement may assign what its call reads.
            call = (guess(value.func), list(map(guess, value.args))) if is_own_call(value) else None
            if isinstance(statement, ast.If):
                work = self._work_of_if(statement)
            else:
                work = self._work_of_other(statement)
            if self.refused and self.refused.is_in(statement):
                self.refused = work = None
                self.obstacles.setdefault(statement, as_in_source(value))
            self.works[statement] = work
            if call and work is None:
                self.calls[statement] = call
        return total(self.works[statement] for statement in block)

    def statements_that_run(self) -> list[ast.stmt]:
        """As the module is set up now."""
        others = {x for statement in self.never_run for x in ast.walk(statement)}
        return [x for x in self.works if x not in others]

    def breaks(self) -> list[Any]:
        """What ends a chain, in the order of the source."""
        found = [
            self.obstacles.get(x) or as_in_source(x)
            for x in self.statements_that_run()
            if self.works[x] is None
            and (x in self.obstacles or not isinstance(x, (ast.If, ast.Return, ast.Import)))
        ]
        return sorted(found, key=operator.attrgetter("lineno"))
