"""Guesses what the expressions of a function stand for, from the module that it belongs to."""

import ast
import builtins
import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from fastops._find.liveness import writes
from fastops._find.source import closure_of
from fastops._fuse.trace.builtins import knows
from fastops._fuse.trace.calls import Wrapper
from fastops._fuse.trace.tensor import Traced
from fastops._instance_methods import Override

UNKNOWN = object()
NUMBER = object()  # Or a tuple of them, a dtype or the like: anything of no concern to a kernel.

_COMPOUNDS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Tuple, ast.Starred)
QUESTIONS = {
    *("shape", "ndim", "dtype", "device", "size", "stride", "dim", "ndimension", "numel"),
    *("element_size", "is_floating_point", "is_complex", "is_contiguous", "requires_grad"),
    "itemsize",
}


class Property(NamedTuple):
    """Whatever `getter` returns for `owner`."""

    getter: Any  # A function, which mypy would take for a method.
    owner: object


def attribute_of(owner: object, name: str) -> object:
    """Runs none of the owner's code."""
    if isinstance(owner, torch.nn.Module):
        if name == "training":
            return UNKNOWN
        for store in (owner._parameters, owner._buffers, owner._modules):
            if name in store:
                return store[name]
    if isinstance(owner, ModuleType):
        return vars(owner).get(name, UNKNOWN)
    if type(owner) is ContextVar:
        return getattr(ContextVar, name, UNKNOWN)
    if type(owner) is super:
        return _inherited(owner, name)
    value = inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(value, Override):
        return value.__wrapped__
    if isinstance(value, staticmethod):
        return value.__func__
    is_own = isinstance(owner, type) or name in getattr(owner, "__dict__", ())
    if isinstance(value, (FunctionType, Wrapper)) and not is_own:
        return MethodType(value, owner)  # type: ignore[arg-type]
    return UNKNOWN if hasattr(type(value), "__get__") and not is_own else value


def _inherited(parent: Any, name: str) -> object:
    order = type(parent.__self__).__mro__
    later = order[order.index(parent.__thisclass__) + 1 :]
    value = next((vars(kind)[name] for kind in later if name in vars(kind)), None)
    return MethodType(value, parent.__self__) if isinstance(value, FunctionType) else UNKNOWN


def is_number(value: object) -> bool:
    if type(value) in (tuple, torch.Size):
        return all(map(is_number, value))  # type: ignore[call-overload]
    return value is NUMBER or value is ... or isinstance(value, (int, float, str, type(None)))


def guess_for(argument: object) -> object:
    """As much of one call's argument as is likely to hold for the next."""
    if argument is None or isinstance(argument, (torch.Tensor, list, dict)):
        return UNKNOWN
    return NUMBER if is_number(argument) else UNKNOWN if isinstance(argument, tuple) else argument


def operands_of(node: ast.AST) -> list[ast.AST]:
    return [x for x in ast.iter_child_nodes(node) if isinstance(x, (ast.expr, ast.keyword))]


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class Guesses:
    """Those about local variables change, as it is told of each assignment in turn."""

    def __init__(
        self, function: FunctionType, args: ast.arguments, arguments: Sequence[object]
    ) -> None:
        """`arguments` has guesses for the first few."""
        self._function, self.instance = function, next(iter(arguments), UNKNOWN)
        code = function.__code__
        self.variables = frozenset(code.co_varnames + code.co_cellvars)
        self._known = closure_of(function) | dict.fromkeys(self.variables, UNKNOWN)
        # From the syntax, since to evaluate an annotation may raise.
        for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs):
            annotation = ast.unparse(arg.annotation).strip("'") if arg.annotation else None
            if annotation in ("int", "float", "bool"):
                self._known[arg.arg] = NUMBER
        last_first = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(last_first, (function.__defaults__ or ())[::-1], strict=False))
        for name, default in (defaults | (function.__kwdefaults__ or {})).items():
            if isinstance(default, (int, float)):
                self._known[name] = NUMBER
        given = zip(code.co_varnames[: code.co_argcount], arguments, strict=False)
        self._known |= {name: value for name, value in given if value is not UNKNOWN}

    def value_of(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name):
                spaces = self._known, self._function.__globals__, vars(builtins)
                return next((space[name] for space in spaces if name in space), UNKNOWN)
            case ast.Attribute(attr=name):
                owner = self.value_of(node.value)
                if owner is UNKNOWN or owner is NUMBER or isinstance(owner, torch.Tensor):
                    return NUMBER if name in QUESTIONS else UNKNOWN
                return attribute_of(owner, name)
            case ast.Call():
                return self._result_of(node)
            case ast.Subscript():
                owner = self.value_of(node.value)
                if type(owner) is torch.nn.ModuleDict:  # As of adapters, which are alike.
                    return next(iter(owner._modules.values()), UNKNOWN)
                return NUMBER if is_number(owner) else UNKNOWN
            case ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return NUMBER
            case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                return NUMBER
            case ast.BinOp() | ast.Compare() if any(map(_is_text, operands_of(node))):
                return NUMBER
            case ast.IfExp():
                return self._number_if_all([node.body, node.orelse])
            case _ if isinstance(node, _COMPOUNDS):
                return self._number_if_all(operands_of(node))
        return UNKNOWN

    def _number_if_all(self, nodes: Iterable[ast.AST]) -> object:
        return NUMBER if all(is_number(self.value_of(node)) for node in nodes) else UNKNOWN

    def _result_of(self, call: ast.Call) -> object:
        callee = self.value_of(call.func)
        if callee is super and isinstance(owner := self._known.get("__class__"), type):
            return super(owner, self.instance) if isinstance(self.instance, owner) else UNKNOWN
        if isinstance(callee, type) and callee.__module__ == "torch.nn.modules.loss":
            return MethodType(callee.forward, callee())  # type: ignore[attr-defined]
        if any(callee is x for x in (NUMBER, len, int, float, range)):
            return NUMBER
        return self._number_if_all(call.args) if knows(callee) else UNKNOWN

    def property_of(self, node: ast.AST) -> Property | None:
        if not isinstance(node, ast.Attribute):
            return None
        owner = self.value_of(node.value)
        found = inspect.getattr_static(type(owner), node.attr, None)
        is_known = isinstance(found, property) and isinstance(found.fget, FunctionType)
        return Property(found.fget, owner) if is_known else None

    def results_of(self, definition: ast.FunctionDef) -> Iterator[object]:
        """What it may return. An item of a table may be any of them."""
        for node in ast.walk(definition):
            if isinstance(node, ast.Return) and (result := node.value):
                table = self.value_of(result.value) if isinstance(result, ast.Subscript) else None
                yield from table.values() if type(table) is dict else [self.value_of(result)]

    def is_tensor_method(self, callee: ast.expr) -> bool:
        value = self.value_of(callee)
        has_the_name = isinstance(callee, ast.Attribute) and callee.attr in Traced.methods
        return has_the_name and (value is UNKNOWN or value is NUMBER)

    def _setting(self, node: ast.Attribute | ast.Name) -> object:
        """A local variable is no setting: its guess is only that of its last assignment."""
        return UNKNOWN if getattr(node, "id", None) in self.variables else self.value_of(node)

    def truth_of(self, test: ast.expr) -> bool | None:
        match test:
            case ast.UnaryOp(op=ast.Not()):
                truth = self.truth_of(test.operand)
                return None if truth is None else not truth
            case ast.BoolOp():
                truths = set(map(self.truth_of, test.values))
                decisive = isinstance(test.op, ast.Or)
                return decisive if decisive in truths else None if None in truths else not decisive
            case ast.Compare(
                left=ast.Attribute() as left, ops=[op], comparators=[ast.Constant() as right]
            ):
                value = self.value_of(left)
                is_known = value is not UNKNOWN and value is not NUMBER
                if is_known and isinstance(op, (ast.Is, ast.IsNot)):
                    return (value is right.value) == isinstance(op, ast.Is)
            case ast.Attribute() | ast.Name() if isinstance(value := self._setting(test), bool):
                return value
        return None

    def assign(self, target: ast.AST, value: object) -> None:
        is_whole = isinstance(target, ast.Name)
        known = value if is_whole else NUMBER if is_number(value) else UNKNOWN
        # A variable that is None for now may be anything after a branch.
        self._known |= dict.fromkeys(writes(target), UNKNOWN if known is None else known)

    def note_import(self, statement: ast.Import) -> None:
        for alias in statement.names:
            self._known[alias.asname or alias.name] = sys.modules.get(alias.name, UNKNOWN)
