"""Which variables a statement needs from those before it, and which of them can be seen outside."""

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


def _ends_block(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], (ast.Return, ast.Raise, ast.Break, ast.Continue))


def surely_writes(*statements: ast.stmt) -> Names:
    """If what follows them is reached."""
    names: set[str] = set()
    for statement in statements:
        names |= writes(*_targets(statement))
        if isinstance(statement, ast.If):
            ways = [
                surely_writes(*x) for x in (statement.body, statement.orelse) if not _ends_block(x)
            ]
            names |= frozenset.intersection(*ways) if ways else set()
    return frozenset(names)


@dataclass(frozen=True)
class Later:
    """What the code after some point does with the variables."""

    needed: Names
    exposed: Names  # Passed on, returned or stored, and not only used in arithmetic.
    pinned: Names  # Needed whatever is assigned first, as by a nested function.
    at_next_turn: "Later | None" = None  # Of the loop that this point is in.

    def __or__(self, other: "Later") -> "Later":
        return replace(
            self, needed=self.needed | other.needed, exposed=self.exposed | other.exposed
        )

    def reading(self, *nodes: ast.AST) -> "Later":
        names = reads(*nodes)
        return self | Later(names, names, self.pinned)

    def inside(self, statement: ast.stmt) -> "Later":
        """At the end of each of its blocks, where `self` is what follows the statement."""
        if isinstance(statement, ast.With):
            # It may swallow an exception, and so end anywhere.
            return replace(self, pinned=self.pinned | self.needed)
        if not isinstance(statement, (ast.For, ast.While)):
            return self
        head = self.before(statement.orelse) | self
        if isinstance(statement, ast.While):
            head = head.reading(statement.test)
        head |= replace(head, at_next_turn=head).before(statement.body)
        return replace(head, at_next_turn=head)

    def _before_assignment(self, statement: ast.stmt, value: ast.expr) -> "Later":
        targets = _targets(statement)
        written = writes(*targets) - self.pinned
        rest = replace(self, needed=self.needed - written, exposed=self.exposed - written)
        operands = [value.left, value.right] if isinstance(value, ast.BinOp) else [value]
        is_hidden = isinstance(value, ast.BinOp) or (
            all(isinstance(x, ast.Name) for x in targets)
            and self.exposed.isdisjoint(writes(*targets))
        )
        shown = [x for x in operands if not (is_hidden and isinstance(x, ast.Name))]
        return replace(rest, needed=rest.needed | reads(value)).reading(*targets, *shown)

    def _before(self, statement: ast.stmt) -> "Later":
        match statement:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return self._before_assignment(statement, value)
            case ast.AugAssign(target=ast.Name(), value=ast.Name()):
                return replace(self, needed=self.needed | reads(statement))
            case ast.If():
                either = self.before(statement.body) | self.before(statement.orelse)
                return either.reading(statement.test)
            case ast.With():
                return (self | self.before(statement.body)).reading(*statement.items)
            case ast.For():
                return (self | self.inside(statement)).reading(statement.iter, statement.target)
            case ast.While():
                return self | self.inside(statement)
            case ast.Return() | ast.Raise():
                return replace(self, needed=self.pinned, exposed=self.pinned).reading(statement)
        # Of the rest, `break`, `continue` and a `try` with one of them jump to the loop's end.
        jumps = any(isinstance(x, (ast.Break, ast.Continue)) for x in ast.walk(statement))
        later = self | self.at_next_turn if jumps and self.at_next_turn else self
        return later.reading(statement)

    def before(self, statements: Sequence[ast.stmt]) -> "Later":
        later = self
        for statement in reversed(statements):
            later = later._before(statement)
        return later
