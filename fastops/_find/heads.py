"""Finds a model's head: the child whose result goes to a cross-entropy, and is then returned."""

import ast
import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from types import MethodType

from fastops._find.emit import Block
from fastops._find.flatten import as_in_source, is_callee, is_temporary
from fastops._find.liveness import reads, writes
from fastops._find.reader import Reader


@dataclass
class Logits:
    """Where the head's result goes, in flattened code."""

    head: ast.Assign
    names: set[str]  # The variables that may hold it, or something made of it before the loss.
    in_chains: set[ast.stmt] = field(default_factory=set)  # The statements that read those,
    in_results: set[ast.stmt] = field(default_factory=set)  # and those that return them.
    guards: list[ast.expr] = field(default_factory=list)  # As `labels is not None`.
    obstacle: ast.AST | None = None


def _leaves(block: Block, *tests: ast.expr) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...]]]:
    """Each statement in order, with the tests that have passed where it runs."""
    for statement in block:
        yield statement, tests
        if isinstance(statement, ast.If):
            yield from _leaves(statement.body, *tests, statement.test)
            yield from _leaves(statement.orelse, *tests)


def _only_packs(node: ast.AST, names: set[str], reader: Reader) -> bool:
    """Whether an expression does nothing with the variables but put them in a result."""
    parts: list[ast.expr]
    match node:
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            pass
        case ast.Call() if isinstance(kind := reader.guesses.value_of(node.func), type) and (
            issubclass(kind, (dict, tuple)) or dataclasses.is_dataclass(kind)
        ):
            parts = [*node.args, *(x.value for x in node.keywords)]
        case _:
            return isinstance(node, ast.Name) or not reads(node) & names
    return all(_only_packs(x, names, reader) for x in parts)


def _result_of(statement: ast.stmt, following: ast.stmt | None) -> ast.expr | None:
    match statement, following:
        case ast.Return(), _:
            return statement.value
        case ast.Assign(targets=[ast.Name(id=name)]), ast.Return(value=ast.Name(id=returned)):
            return statement.value if name == returned and is_temporary(name) else None
    return None


def _is_harmless(statement: ast.stmt, reader: Reader) -> bool:
    """A branch, or what gets the loss's function: a lookup, or `nn.CrossEntropyLoss()`."""
    if isinstance(statement, ast.Assign):
        is_method = isinstance(reader.guesses.value_of(statement.value), MethodType)
        return is_method or any(map(is_callee, writes(statement)))
    return isinstance(statement, ast.If)


def _is_guard(test: ast.expr, parameters: Collection[str]) -> bool:
    match test:
        case ast.Compare(ast.Name(id=name), [ast.IsNot()], [ast.Constant(value=None)]):
            return name in parameters
    return False


def _follow(head: ast.Assign, rest: Block, reader: Reader, parameters: set[str]) -> Logits | None:
    logits, leaves = Logits(head, set(writes(head))), list(_leaves(rest))
    has_loss = False
    # What may come after the last loss, but not before it: it could change the head's weight.
    unknown: ast.stmt | None = None
    # What may come before the last loss, but not after it.
    arithmetic: ast.stmt | None = None
    for (statement, tests), (following, _) in zip(leaves, [*leaves[1:], (None, ())], strict=False):
        work, result = reader.works[statement], _result_of(statement, following)
        if not reads(getattr(statement, "test", statement)) & logits.names:
            if work is None and not _is_harmless(statement, reader):
                unknown = unknown or statement
        elif work is not None:
            logits.in_chains.add(statement)
            if isinstance(statement, ast.If):
                continue
            if work.cross_entropies:
                logits.guards = [x for x in tests if _is_guard(x, parameters)]
                logits.obstacle = logits.obstacle or unknown
                has_loss, arithmetic = True, None
            else:
                logits.names |= writes(statement)
                arithmetic = arithmetic or (statement if work.kernels else None)
        elif result and _only_packs(result, logits.names, reader):
            logits.in_results.add(statement)
        else:
            logits.obstacle = logits.obstacle or statement
    if obstacle := logits.obstacle or arithmetic:
        logits.obstacle = reader.obstacles.get(obstacle, as_in_source(obstacle))  # type: ignore[call-overload]
    return logits if has_loss else None


def find_logits(definition: ast.FunctionDef, body: Block, reader: Reader) -> Logits | None:
    """`body` is flattened, and `reader` has read it."""
    parameters = {x.arg for x in ast.walk(definition.args) if isinstance(x, ast.arg)}
    for place, statement in reversed(list(enumerate(body))):
        match statement:
            case ast.Assign(value=ast.Call(args=[_], keywords=[])) if (
                statement in reader.children and reader.works[statement] is None
            ):
                rest = body[place + 1 :]
                if logits := _follow(statement, rest, reader, parameters - writes(*rest)):
                    return logits
    return None
