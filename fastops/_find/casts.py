"""Finds the calls whose arguments autocast would cast, so that the chain before them can."""

import ast
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from fastops._find import emit, source
from fastops._find.emit import Block
from fastops._find.flatten import Flattener, blocks_of, is_own_call, is_temporary, new_temporary
from fastops._find.guesses import attribute_of
from fastops._find.liveness import Later, writes
from fastops._find.reader import Reader
from fastops._find.work import Work, total
from fastops._fuse.trace import autocast

_BLIND_TO_DTYPE = ("shape", "size", "ndim", "dim", "device")


class Cast(NamedTuple):
    """What a chain has in the place of `a, b = x, y`, where `a` and `b` go to those calls.

    It calls `function` with `expressions`, then `constants`, and then any preview and its inputs.
    """

    statement: ast.Assign
    work: Work
    function: Callable[..., Any]
    expressions: Sequence[str]
    constants: Sequence[object] = ()
    preview: Block | None = None


def _is_local(reader: Reader, node: object) -> bool:
    """So that no child can rebind it."""
    name = getattr(node, "id", "")
    return name in reader.guesses.variables or is_temporary(name)


def _linears_input(reader: Reader, statement: Any) -> str | None:
    """For `y = linear(x)`. Here and below, a convolution counts as a Linear."""
    child = reader.children.get(statement)
    if type(child) not in autocast.LINEARS or id(child) in reader.excluded:
        return None
    match statement.value:
        case ast.Call(args=[ast.Name() as x], keywords=[]) if is_own_call(statement.value):
            return x.id if _is_local(reader, x) else None
    return None


def _span(reader: Reader, block: Block, variable: str) -> tuple[Block, list[Any]]:
    """From the start of `block` to the last Linear that takes the same value, and those calls."""
    end = 0
    for place, statement in enumerate(block):
        if _linears_input(reader, statement) == variable:
            end = place + 1
        elif blocks_of(statement) or reader.works[statement] is None:
            break
        if variable in writes(statement):
            break
    return block[:end], [x for x in block[:end] if reader.works[x] is None]


def _previewed(span: Block, calls: Block) -> Block:
    return [emit.previewing(x) if x in calls else x for x in span]


def _through_temporaries(like: ast.stmt, uses: Sequence[tuple[ast.Call, Any]]) -> Any:
    """Gives each call a new variable in the place of that argument. Returns what assigns those."""
    targets = [new_temporary() for _ in uses]
    for (call, old), target in zip(uses, targets, strict=True):
        new = ast.copy_location(ast.Name(target, ast.Load()), old)
        call.args = [new if x is old else x for x in call.args]
        call.keywords = [ast.keyword(x.arg, new) if x.value is old else x for x in call.keywords]
    return emit.statement(f"{', '.join(targets)}, = {', '.join(x.id for _, x in uses)},", like)


def _may_be_wide(reader: Reader, run: Block, variable: str) -> bool:
    """After one op alone, a value is as a rule in 16 bits already."""
    work = total(reader.works[x] for x in run) or Work()
    return variable in writes(*run) and bool(work.may_gain or work.casts or work.draws)


def _for_linears(reader: Reader, run: Block, rest: Block, variable: str) -> Cast | None:
    span, calls = _span(reader, rest, variable)
    is_shared = len(calls) > 1
    # What comes to a convolution from another module is as a rule in 16 bits already.
    is_linear = type(reader.children[rest[0]]) is torch.nn.Linear
    may_gain_alone = is_linear and (is_shared or variable in reader.parameters)
    if not (may_gain_alone or _may_be_wide(reader, run, variable)):
        return None
    preview = _previewed(span, calls)
    statement = _through_temporaries(rest[0], [(x.value, x.value.args[0]) for x in calls])
    work = Work(autocasts=1, aliases=is_shared)
    return Cast(statement, work, autocast.for_linears, [variable, str(len(calls))], (), preview)


def _arguments(call: ast.Call, parameters: Sequence[str]) -> dict[str, Any]:
    """By parameter. None at all if computing them might run other code."""
    given = [*call.args, *(x.value for x in call.keywords)]
    if not all(isinstance(x, (ast.Name, ast.Constant)) for x in given):
        return {}
    by_name = {str(x.arg): x.value for x in call.keywords if x.arg in parameters}
    return dict(zip(parameters, call.args, strict=False)) | by_name


def _for_attention(reader: Reader, statement: Any) -> Cast | None:
    call = statement.value
    by_name = {x.arg: x.value for x in call.keywords}
    others = map(by_name.get, ("query", "key", "value")[len(call.args) :])
    tensors: list[Any] = [*call.args, *others][:3]
    # An argument that flattening has left in place is computed after the cast.
    has_calls = any(isinstance(x, ast.Call) and x is not call for x in ast.walk(call))
    if has_calls or not all(_is_local(reader, x) for x in tensors):
        return None
    own = _through_temporaries(statement, [(call, x) for x in tensors])
    expressions = [ast.unparse(x) for x in (call.func, *tensors)]
    return Cast(own, Work(autocasts=1), autocast.for_attention, expressions)


def _preview_of(
    parent: Reader, child: torch.nn.Module, forward: FunctionType, name: str
) -> tuple[int, FunctionType] | None:
    """If `forward` starts by giving that parameter to Linears, and has no other use for it."""
    sources, code = parent.sources, forward.__code__
    if not (definition := sources.definition(forward)) or name in code.co_cellvars:
        return None
    reader = Reader(sources, parent.excluded, forward, definition, [child], refused=None)
    reader.read(body := Flattener(reader.guesses).block(definition.body))
    span, calls = _span(reader, body, name)
    nothing, parameters = Later(frozenset(), frozenset()), [code.co_varnames[0], name]
    read_later = nothing.before(body[len(span) :]).needed - writes(*span)
    if not calls or name in read_later:
        return None
    preview = _previewed(span, calls)
    nodes: list[Any] = [x for statement in preview for x in ast.walk(statement)]
    asked = [x.value for x in nodes if getattr(x, "attr", None) in _BLIND_TO_DTYPE]
    uses = (x for x in nodes if getattr(x, "id", None) == name and isinstance(x.ctx, ast.Load))
    inputs = nothing.before(preview).needed & reader.guesses.variables
    if (
        not all(x in asked for x in uses)
        or not inputs.issubset(parameters)
        or source.why_it_cannot_be_rewritten(definition)
        or not sources.is_current(forward)
    ):
        return None
    own = source.define(definition, emit.CALL, source.parameters([*parameters, emit.CALL]), preview)
    return len(calls), source.build(forward, definition, [own], {})[own.name]


def _for_child(reader: Reader, run: Block, statement: Any, child: torch.nn.Module) -> Cast | None:
    forward, call = getattr(attribute_of(child, "forward"), "__func__", None), statement.value
    # A decorator's wrapper has a closure.
    if type(forward) is not FunctionType or forward.__closure__ or id(child) in reader.excluded:
        return None
    code = forward.__code__
    for name, x in _arguments(call, code.co_varnames[1 : code.co_argcount]).items():
        if not (_is_local(reader, x) and _may_be_wide(reader, run, x.id)):
            continue
        if found := _preview_of(reader, child, forward, name):
            expressions = [x.id, ast.unparse(call.func), str(found[0])]
            own = _through_temporaries(statement, [(call, x)])
            return Cast(own, Work(autocasts=1), autocast.for_child, expressions, (code, found[1]))
    return None


def cast_for(reader: Reader, run: Block, rest: Block) -> Cast | None:
    """For the chain `run` to end with, if `rest` starts with such a call. That is then changed."""
    if variable := _linears_input(reader, rest[0]):
        return _for_linears(reader, run, rest, variable)
    callee, _ = reader.calls.get(rest[0], (None, None))
    if callee is F.scaled_dot_product_attention:
        return _for_attention(reader, rest[0])
    return _for_child(reader, run, rest[0], callee) if isinstance(callee, torch.nn.Module) else None
