"""From a function to its syntax tree, and from changed trees back to functions."""

import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, update_wrapper
from types import CellType, CodeType, FunctionType
from typing import Any

PREFIX = "_fastops_"  # Of every name that is added to a function.


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_in(constant)


def _compile(statements: list[ast.stmt], like: CodeType) -> list[CodeType]:
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The import has shown them already.
        module = compile(ast.Module(statements, []), like.co_filename, "exec", flags, True)
    return list(codes_in(module))


def _definitions_in(node: ast.AST) -> Iterator[ast.FunctionDef]:
    if isinstance(node, ast.FunctionDef):
        yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _definitions_in(child)


class _File:
    def __init__(self, function: FunctionType) -> None:
        self._code = function.__code__
        linecache.checkcache(self._code.co_filename)  # The module may have been reloaded.
        text = "".join(linecache.getlines(self._code.co_filename, function.__globals__))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._statements = ast.parse(text).body
        except (SyntaxError, ValueError):
            self._statements = []
        # By first line and name, each with the top-level statement that it is in.
        self.definitions = {
            (min([node.lineno, *(x.lineno for x in node.decorator_list)]), node.name): (node, top)
            for top in self._statements
            for node in _definitions_in(top)
        }

    @cached_property
    def codes(self) -> list[CodeType]:
        return _compile(self._statements, self._code)


class Sources:
    """Reads each file once."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def _file(self, function: FunctionType) -> _File:
        name = function.__code__.co_filename
        if name not in self._files:
            self._files[name] = _File(function)
        return self._files[name]

    def definition(self, function: FunctionType) -> ast.FunctionDef | None:
        code = function.__code__
        found = self._file(function).definitions.get((code.co_firstlineno, code.co_name))
        return found[0] if found else None

    def is_current(self, function: FunctionType) -> bool:
        """Whether its definition is the code that runs. The file may have been edited since."""
        code, file = function.__code__, self._file(function)
        _, top = file.definitions[code.co_firstlineno, code.co_name]
        try:
            # A notebook compiles each statement by itself, which can give other bytecode.
            return code in file.codes or code in _compile([top], code)
        except SyntaxError:
            return False


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def define(like: ast.FunctionDef, name: str, args: ast.arguments, body: list[ast.stmt]) -> ast.stmt:
    definition = copy.copy(like)
    definition.name, definition.args, definition.body = name, args, body
    definition.decorator_list = []
    return definition


def _function_like(original: FunctionType, code: CodeType, cells: dict[str, CellType]) -> Any:
    names = {"co_name": original.__code__.co_name}
    if hasattr(code, "co_qualname"):
        names["co_qualname"] = original.__qualname__
    closure = tuple(cells[name] for name in code.co_freevars)
    return FunctionType(code.replace(**names), original.__globals__, None, None, closure)  # type: ignore[arg-type]


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closure_of(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in cells_of(function).items():
        with suppress(ValueError):  # It is empty.
            values[name] = cell.cell_contents
    return values


def build(
    original: FunctionType,
    like: ast.FunctionDef,
    definitions: Sequence[Any],
    added: dict[str, CellType],
) -> dict[str, FunctionType]:
    """By name. They see the original's globals and closure variables, live, and the added ones."""
    cells = cells_of(original) | added
    outer = define(like, PREFIX, parameters(cells), list(definitions))
    codes = {x.co_name: x for x in _compile([ast.fix_missing_locations(outer)], original.__code__)}
    return {x.name: _function_like(original, codes[x.name], cells) for x in definitions}


def undecorated(function: FunctionType) -> FunctionType:
    inner = vars(function).get("__wrapped__")
    is_wrapped = isinstance(inner, FunctionType) and _cells_holding(function, inner)
    return undecorated(inner) if is_wrapped and inner else function


def _cells_holding(function: FunctionType, value: object) -> list[str]:
    return [name for name, held in closure_of(function).items() if held is value]


def decorated_like(original: FunctionType, inner: FunctionType) -> FunctionType:
    """`inner`, with the defaults of `undecorated(original)` and inside copies of its decorators."""
    if undecorated(original) is original:
        result = FunctionType(inner.__code__, inner.__globals__, None, None, inner.__closure__)
    else:
        wrapped = vars(original)["__wrapped__"]
        cell = CellType(decorated_like(wrapped, inner))
        cells = cells_of(original) | dict.fromkeys(_cells_holding(original, wrapped), cell)
        result = _function_like(original, original.__code__, cells)
    result.__defaults__, result.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    # A decorator may look at these while it runs.
    update_wrapper(result, original)
    return result
