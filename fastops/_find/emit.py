"""The statements that rewritten code has in the place of a chain."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fastops._find.flatten import blocks_of, is_temporary, with_blocks
from fastops._find.liveness import reads
from fastops._find.source import PREFIX

Block = list[ast.stmt]

RESULT, PROBE, HEAD, _EARLY = (PREFIX + name for name in ("result", "probe", "head", "early"))
CALL = f"{PREFIX}call"
_BOX = f"{PREFIX}box_"
# Under names that the model's code cannot have taken.
BUILTINS = {f"{PREFIX}NotImplemented": NotImplemented, f"{PREFIX}NameError": NameError}
_NOT_IMPLEMENTED, _NAME_ERROR = BUILTINS


class Outlined(NamedTuple):
    """A run of statements, and the variable that has its Chain or Start."""

    run: Block
    name: str
    inputs: list[str]
    optional: list[str]  # Variables that are among the inputs only as `boxed` names them.
    after: Block  # What stands for the run, once `RESULT` has the function's result.


def statement(text: str, like: ast.stmt) -> Any:
    (result,) = ast.parse(text).body
    for node in ast.walk(result):
        ast.copy_location(node, like)
    return result


def releasing(names: Iterable[str], like: ast.stmt) -> Block:
    """So that a tensor is freed as early as it was."""
    targets = " = ".join(sorted(names))
    return [statement(f"{targets} = None", like)] if targets else []


def as_written(block: Sequence[ast.stmt]) -> Block:
    done: Block = []
    for own in block:
        blocks = {name: as_written(inner) for name, inner in blocks_of(own).items()}
        used = () if blocks else filter(is_temporary, reads(own))
        done += [with_blocks(own, blocks), *releasing(used, own)]
    return done


def boxed(name: str) -> str:
    """A tuple with that variable's value, or an empty one if it has none."""
    return f"{_BOX}{name}"


def unboxing(names: Iterable[str], line: int) -> Block:
    like = ast.Pass(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return [statement(f"for {name} in {boxed(name)}: pass", like) for name in names]


def _boxing(name: str, like: ast.stmt) -> Any:
    box = boxed(name)
    return statement(f"try: {box} = ({name},)\nexcept {_NAME_ERROR}: {box} = ()", like)


def _choice(test: str, body: Block, orelse: Block) -> ast.stmt:
    choice: ast.If = statement(f"if {test}: pass", body[0])
    choice.body, choice.orelse = body, orelse
    return choice


def fused_or_as_written(chain: Outlined) -> Block:
    """Statements that are not fused run in their own frame, so an error leaves what it would.

    result = chain.run(x, y)
    if result is NotImplemented:
        <the statements>
    else:
        z, y = result
    """
    call = f"{RESULT} = {chain.name}.run({', '.join(chain.inputs)})"
    # Python raises for a variable with no value only where the statements come to read it.
    if variables := [x for x in chain.inputs if not x.startswith(PREFIX)]:
        call = (
            f"try: {'; '.join(variables)}\n"
            f"except {_NAME_ERROR}: {RESULT} = {chain.name}.decline('a variable is unbound')\n"
            f"else: {call}"
        )
    choice = _choice(f"{RESULT} is {_NOT_IMPLEMENTED}", as_written(chain.run), chain.after)
    like = chain.run[0]
    boxing = [_boxing(name, like) for name in chain.optional]
    return [*boxing, statement(call, like), *releasing(map(boxed, chain.optional), like), choice]


def waiting(start: Outlined, middle: Block, whole: Outlined, original: Block) -> Block:
    """For a chain with a call in its middle. `whole` is its start and the rest, with no middle.

    early = start.prepare(x)
    if early is None:
        <the original statements>
    else:
        <the middle>
        if start.is_unchanged(early, x):
            <the whole chain>
        else:
            y = start.run(early)
            <the rest>
    """
    args, like = f"({', '.join([*start.inputs, PROBE])},)", start.run[0]
    rest = as_written(whole.run[len(start.run) :])
    apart = [statement(f"{RESULT} = {start.name}.run({_EARLY})", like), *start.after, *rest]
    is_unchanged = f"{start.name}.is_unchanged({_EARLY}, {args})"
    later = [_choice(is_unchanged, fused_or_as_written(whole), apart), *releasing([_EARLY], like)]
    return [
        statement(f"{PROBE} = []", like),
        statement(f"{_EARLY} = {start.name}.prepare({args})", like),
        _choice(f"{_EARLY} is None", as_written(original), as_written(middle) + later),
    ]


def deferring(call: ast.Assign, model: str, guards: Iterable[ast.expr]) -> ast.stmt:
    """`y = self.linear(x)` as `y = head.call(self, labels is not None, self.linear, x)`."""
    assert isinstance(call.value, ast.Call)
    has_labels = " and ".join(map(ast.unparse, guards)) or "True"
    result: Any = statement(
        f"{ast.unparse(call.targets[0])} = {HEAD}.call({model}, {has_labels})", call
    )
    result.value.args += [call.value.func, *call.value.args]
    return result  # type: ignore[no-any-return]


def previewing(call: Any) -> ast.stmt:
    """`y = self.linear(x)` as `y = call(self.linear)`."""
    result: Any = statement(f"{ast.unparse(call.targets[0])} = {CALL}()", call)
    result.value.args = [call.value.func]
    return result  # type: ignore[no-any-return]


def through_head(method: str, names: Iterable[str], like: ast.stmt) -> Block:
    return [statement(f"{name} = {HEAD}.{method}({name})", like) for name in sorted(names)]
