"""Gives each call and operator a statement of its own, in the order in which Python runs them.

    return self.down(self.act(self.gate(x)) * self.up(x))

becomes `f = self.down`, `g = self.act`, `a = self.gate(x)`, `b = g(a)`, `c = self.up(x)`,
`d = b * c`, `return f(d)`. A chain is then a run of whole statements. Each temporary is read once.
"""

import ast
import copy
import itertools
from typing import Any, TypeGuard

from fastops._find.guesses import Guesses
from fastops._find.source import PREFIX

_VALUE, _CALLEE = f"{PREFIX}value_", f"{PREFIX}callee_"
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_BLOCKS = (ast.If, ast.For, ast.While, ast.With)
_numbers = itertools.count()  # Of all temporaries, since a chain's code may be flattened again.


def is_temporary(name: str) -> bool:
    return name.startswith((_VALUE, _CALLEE))


def is_callee(name: str) -> bool:
    """A temporary for a function that is looked up before its arguments are computed."""
    return name.startswith(_CALLEE)


def new_temporary(kind: str = _VALUE) -> str:
    return f"{kind}{next(_numbers)}"


def as_in_source(node: ast.AST) -> Any:
    return getattr(node, "original", node)


def is_own_call(node: ast.AST) -> TypeGuard[ast.Call]:
    """For a statement's value: whether it is a call that was copied, and so may be changed."""
    return isinstance(node, ast.Call) and as_in_source(node) is not node


def _copied(node: Any) -> Any:
    result = copy.copy(node)
    result.original = as_in_source(node)
    return result


def blocks_of(statement: ast.stmt) -> dict[str, list[ast.stmt]]:
    """Those that may be rewritten. A `try` may not: its handler could see a chain half done."""
    names = ("body", "orelse") if isinstance(statement, _BLOCKS) else ()
    return {name: getattr(statement, name) for name in names if hasattr(statement, name)}


def with_blocks(statement: ast.stmt, blocks: dict[str, list[ast.stmt]]) -> ast.stmt:
    result: ast.stmt = _copied(statement)
    vars(result).update(blocks)
    return result


def _is_unpacked(node: ast.AST) -> bool:
    return isinstance(node, ast.Starred) or (isinstance(node, ast.keyword) and node.arg is None)


class Flattener:
    def __init__(self, guesses: Guesses) -> None:
        self._guesses, self._variables = guesses, guesses.variables

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for statement in statements:
            blocks = {name: self.block(block) for name, block in blocks_of(statement).items()}
            own = with_blocks(statement, blocks)
            if not blocks and not any(isinstance(x, ast.NamedExpr) for x in ast.walk(own)):
                self._statement(own, done)
            done.append(own)
        return done

    def _statement(self, statement: ast.stmt, done: list[ast.stmt]) -> None:
        match statement:
            case (
                ast.Expr(value=value)
                | ast.Assign(targets=[ast.Name() | ast.Tuple()], value=value)
                | ast.AnnAssign(target=ast.Name(), value=ast.expr() as value)
            ):
                statement.value = self._operation(value, done)
            # Any other target of `+=` is read before the value is computed.
            case (
                ast.Assign(value=value)
                | ast.Return(value=ast.expr() as value)
                | ast.AugAssign(target=ast.Name(), value=value)
            ):
                statement.value = self._operand(value, done)

    def _stored(self, node: ast.expr, done: list[ast.stmt], kind: str = _VALUE) -> ast.expr:
        name = new_temporary(kind)
        done.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], node), node))
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def _operand(self, node: ast.expr, done: list[ast.stmt]) -> ast.expr:
        own = self._operation(node, done)
        is_literal = isinstance(own, ast.UnaryOp) and isinstance(own.operand, ast.Constant)
        is_operation = isinstance(own, (*_OPERATIONS, ast.IfExp)) and not is_literal
        # super() makes no sense apart from what is asked of it.
        is_super = isinstance(own, ast.Call) and getattr(own.func, "id", None) == "super"
        return self._stored(own, done) if is_operation and not is_super else own

    def _places(self, node: Any) -> list[tuple[Any, Any]]:
        """Where its operands are, in their order. None where one may be skipped, or is unpacked."""
        match node:
            case ast.BinOp():
                return [(vars(node), "left"), (vars(node), "right")]
            case ast.UnaryOp():
                return [(vars(node), "operand")]
            case ast.Attribute() | ast.Starred() | ast.keyword():
                return [(vars(node), "value")]
            case ast.Subscript():
                return [(vars(node), "value"), (vars(node), "slice")]
            case ast.Slice():
                return [(vars(node), x) for x in ("lower", "upper", "step") if getattr(node, x)]
            case ast.Compare(comparators=[right]):
                node.comparators = [right]
                return [(vars(node), "left"), (node.comparators, 0)]
            case ast.Tuple() | ast.List() if not any(map(_is_unpacked, node.elts[:-1])):
                node.elts = list(node.elts)
                return [(node.elts, i) for i in range(len(node.elts))]
            case ast.Call() if not any(map(_is_unpacked, [*node.args, *node.keywords][:-1])):
                node.args, node.keywords = list(node.args), list(node.keywords)
                lists = node.args, node.keywords
                arguments = [(x, i) for x in lists for i in range(len(x))]
                # A tensor's method may be looked up late.
                if not self._guesses.is_tensor_method(node.func):
                    return [(vars(node), "func"), *arguments]
                node.func = copy.copy(node.func)
                return [(vars(node.func), "value"), *arguments]
        return []

    def _operation(self, node: Any, done: list[ast.stmt]) -> Any:
        """`node`, with operands that are no operations."""
        node = _copied(node)
        if isinstance(node, ast.Call) and self._guesses.property_of(node.func):
            node.func = self._stored(node.func, done, _CALLEE)
        places = self._places(node)
        for i, (owner, key) in enumerate(places):
            own: list[ast.stmt] = []
            owner[key] = self._operand(owner[key], own)
            # These statements may change an attribute, so earlier operands are read before them.
            for earlier_owner, earlier_key in places[:i] if own else ():
                kind = _CALLEE if earlier_key == "func" else _VALUE
                earlier_owner[earlier_key] = self._settled(earlier_owner[earlier_key], done, kind)
            done += own
        return node

    def _settled(self, node: Any, done: list[ast.stmt], kind: str = _VALUE) -> Any:
        if isinstance(node, (ast.keyword, ast.Slice, ast.Tuple)) and (places := self._places(node)):
            for owner, key in places:
                owner[key] = self._settled(owner[key], done)
            return node
        name = getattr(node, "id", None)
        if isinstance(node, (ast.Constant, ast.UnaryOp, ast.Slice)) or name in self._variables:
            return node
        return node if name and is_temporary(name) else self._stored(node, done, kind)
