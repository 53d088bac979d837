"""Which variables a statement needs from those before it."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

Names = frozenset[str]


def _names(nodes: Iterable[ast.AST], *contexts: type) -> Iterator[ast.Name]:
    for node in nodes:
        yield from (
            x for x in ast.walk(node) if isinstance(x, ast.Name) and type(x.ctx) in contexts
        )


def reads(*nodes: ast.AST) -> Names:
    updated = [x.target for node in nodes for x in ast.walk(node) if isinstance(x, ast.AugAssign)]
    return frozenset(x.id for x in (*_names(nodes, ast.Load, ast.Del), *_names(updated, ast.Store)))


def writes(*nodes: ast.AST) -> Names:
    """Those that it may write."""
    return frozenset(x.id for x in _names(nodes, ast.Store))


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return [statement.target]
    return statement.targets if isinstance(statement, ast.Assign) else []


def surely_writes(*statements: ast.stmt) -> Names:
    """The variables that they assign as a whole, unless they raise."""
    targets = [x for statement in statements for x in _targets(statement)]
    parts = [y for x in targets for y in (x.elts if isinstance(x, ast.Tuple) else [x])]
    return frozenset(x.id for x in parts if isinstance(x, ast.Name))


@dataclass(frozen=True)
class Later:
    """What the code after some point does with the variables."""

    needed: Names
    pinned: Names  # Needed whatever is assigned first, as by a nested function.
    at_next_turn: "Later | None" = None  # Of the loop that this point is in.

    def __or__(self, other: "Later") -> "Later":
        return replace(self, needed=self.needed | other.needed)

    def reading(self, *nodes: ast.AST) -> "Later":
        return replace(self, needed=self.needed | reads(*nodes))

    def inside(self, statement: ast.stmt) -> "Later":
        """At the end of its body, where `self` is what follows the statement."""
        if isinstance(statement, ast.With):
            # It may swallow an exception, and so end anywhere.
            return replace(self, pinned=self.pinned | self.needed)
        if not isinstance(statement, (ast.For, ast.While)):
            return self
        head = self.before(statement.orelse) | self
        head = head.reading(
            statement.test if isinstance(statement, ast.While) else statement.target
        )
        head |= replace(head, at_next_turn=head).before(statement.body)
        return replace(head, at_next_turn=head)

    def _before(self, statement: ast.stmt) -> "Later":
        match statement:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                targets = _targets(statement)
                rest = self.needed - (surely_writes(statement) - self.pinned)
                return replace(self, needed=rest).reading(value, *targets)
            case ast.If():
                either = self.before(statement.body) | self.before(statement.orelse)
                return either.reading(statement.test)
            case ast.With():
                return (self | self.before(statement.body)).reading(*statement.items)
            case ast.For():
                return (self | self.inside(statement)).reading(statement.iter)
            case ast.While():
                return self | self.inside(statement)
            case ast.Return() | ast.Raise():
                return replace(self, needed=self.pinned).reading(statement)
        # Of the rest, `break`, `continue` and a `try` with one of them jump to the loop's end.
        jumps = any(isinstance(x, (ast.Break, ast.Continue)) for x in ast.walk(statement))
        later = self | self.at_next_turn if jumps and self.at_next_turn else self
        return later.reading(statement)

    def before(self, statements: Sequence[ast.stmt]) -> "Later":
        later = self
        for statement in reversed(statements):
            later = later._before(statement)
        return later
