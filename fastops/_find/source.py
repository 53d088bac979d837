"""From a function to its syntax tree, and from changed trees back to functions."""

import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, update_wrapper
from types import CellType, CodeType, FunctionType
from typing import Any

from fastops._fuse.trace.spans import spans_of

PREFIX = "_fastops_"  # Of every name that is added to a function.
_EMPTY: Any = ast.parse("def _(): pass").body[0]
_NOT_PLAIN = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)
_SEE_THE_FRAME = frozenset(["locals", "vars", "dir", "eval", "exec", "currentframe", "_getframe"])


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


def _first_line(statement: ast.stmt) -> int:
    return min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))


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
        self._definitions = {
            (_first_line(node), node.name): (node, top)
            for top in self._statements
            for node in _definitions_in(top)
        }

    def _lambda(self, code: CodeType) -> tuple[ast.FunctionDef, ast.stmt] | None:
        """As a `def`, unless it cannot be told from another lambda on its line."""
        line, spans = code.co_firstlineno, list(filter(None, spans_of(code)))
        found = [
            (node, top)
            for top in self._statements
            if _first_line(top) <= line <= (top.end_lineno or 0)
            for node in ast.walk(top)
            if isinstance(node, ast.Lambda) and node.lineno == line
            if all(span.is_in(node) for span in spans)
        ]
        if len(found) != 1:
            return None
        ((node, top),) = found
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        return ast.copy_location(define(_EMPTY, code.co_name, node.args, body), node), top

    def find(self, code: CodeType) -> tuple[ast.FunctionDef, ast.stmt] | None:
        if code.co_name == "<lambda>":
            return self._lambda(code)
        return self._definitions.get((code.co_firstlineno, code.co_name))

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
        found = self._file(function).find(function.__code__)
        return found[0] if found else None

    def is_current(self, function: FunctionType) -> bool:
        """Whether its definition is the code that runs. The file may have been edited since."""
        code, file = function.__code__, self._file(function)
        if (found := file.find(code)) is None:
            return False
        try:
            # A notebook compiles each statement by itself, which can give other bytecode.
            return code in file.codes or code in _compile([found[1]], code)
        except SyntaxError:
            return False


def why_it_cannot_be_rewritten(definition: ast.FunctionDef) -> str | None:
    for node in ast.walk(definition):
        name = getattr(node, "id", None) or getattr(node, "attr", None) or ""
        if isinstance(node, _NOT_PLAIN):
            return f"it uses `{ast.unparse(node)}`"
        # Python changes a name with two leading underscores, by the class that it is in.
        if name in _SEE_THE_FRAME or (name.startswith("__") and not name.endswith("__")):
            return f"it uses `{name}`"
    return None


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def define(
    like: ast.FunctionDef, name: str, args: ast.arguments, body: list[ast.stmt]
) -> ast.FunctionDef:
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


class Replacement:
    """Rewritten code. It serves every function that one `def` makes, and holds none of them."""

    def __init__(self, made: FunctionType) -> None:
        self._code, self._globals, cells = made.__code__, made.__globals__, cells_of(made)
        self._added = {name: cell for name, cell in cells.items() if name.startswith(PREFIX)}
        self._class_cell = cells.get("__class__")
        self._latest: FunctionType | None = None  # Spares decoding a new function for each call.

    def bound_like(self, function: FunctionType) -> FunctionType:
        """With the closure and the defaults that `function` has now."""
        if (
            (latest := self._latest)
            and function.__globals__ is self._globals
            and function.__defaults__ is latest.__defaults__
            and function.__kwdefaults__ is latest.__kwdefaults__
        ):
            return latest
        cells = cells_of(function) | self._added if function.__closure__ else self._added
        # The chains see these two for themselves, and are given all else.
        if (
            function.__globals__ is not self._globals
            or cells.get("__class__") is not self._class_cell
        ):
            return function
        closure = tuple(map(cells.__getitem__, self._code.co_freevars))
        result = FunctionType(self._code, self._globals, None, function.__defaults__, closure)
        result.__kwdefaults__ = function.__kwdefaults__
        # One that is made again for each call may have defaults that must not outlive it.
        if "<locals>" not in function.__qualname__ and not function.__closure__:
            self._latest = result
        return result


def undecorated(function: FunctionType) -> FunctionType:
    inner = vars(function).get("__wrapped__")
    is_wrapped = isinstance(inner, FunctionType) and _cells_holding(function, inner)
    return undecorated(inner) if is_wrapped and inner else function


def _cells_holding(function: FunctionType, value: object) -> list[str]:
    return [name for name, held in closure_of(function).items() if held is value]


def layers_of(function: FunctionType) -> list[FunctionType]:
    """The wrappers that its decorators made, from the outside in, and then the function itself."""
    is_wrapper = undecorated(function) is not function
    return [function, *(layers_of(vars(function)["__wrapped__"]) if is_wrapper else ())]


def decorated_like(
    original: FunctionType, inner: FunctionType, wrappers: Mapping[CodeType, Replacement]
) -> FunctionType:
    """`inner`, with the defaults of `undecorated(original)` and inside copies of its decorators.

    `wrappers` has the code that replaces some of theirs.
    """
    if undecorated(original) is original:
        result = FunctionType(inner.__code__, inner.__globals__, None, None, inner.__closure__)
    else:
        wrapped = vars(original)["__wrapped__"]
        cell = CellType(decorated_like(wrapped, inner, wrappers))
        cells = cells_of(original) | dict.fromkeys(_cells_holding(original, wrapped), cell)
        result = _function_like(original, original.__code__, cells)
        if replacement := wrappers.get(original.__code__):
            result = replacement.bound_like(result)
    result.__defaults__, result.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    # A decorator may look at these while it runs.
    update_wrapper(result, original)
    return result
