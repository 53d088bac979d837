"""Moves each run of statements that is a chain into a function of its own.

All else stays the model's own code, in its own order: branches, loops, calls and side effects.
"""

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, FunctionType
from typing import Any

from fastops._find import source
from fastops._find.chain import Chain, Start
from fastops._find.flatten import Flattener, blocks_of, is_temporary, with_blocks
from fastops._find.liveness import Later, Names, reads, surely_writes, writes
from fastops._find.work import Reader, Work, total

Block = list[ast.stmt]

_CONDITIONAL = (ast.If, ast.IfExp, ast.BoolOp, ast.Assert)
_NOT_PLAIN = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)
_SEE_THE_FRAME = frozenset(["locals", "vars", "dir", "eval", "exec", "currentframe", "_getframe"])


def why_it_cannot_be_rewritten(definition: ast.FunctionDef) -> str | None:
    for node in ast.walk(definition):
        name = getattr(node, "id", None) or getattr(node, "attr", None) or ""
        if isinstance(node, _NOT_PLAIN):
            return f"it uses `{ast.unparse(node)}`"
        # Python changes a name with two leading underscores, by the class that it is in.
        if name in _SEE_THE_FRAME or (name.startswith("__") and not name.endswith("__")):
            return f"it uses `{name}`"
    return None


def _statement(text: str, like: ast.stmt) -> Any:
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, like)
    return statement


def _releasing(names: Names, like: ast.stmt) -> Block:
    """So that a tensor is freed as early as it was."""
    return [_statement(f"{' = '.join(sorted(names))} = None", like)] if names else []


def _as_written(block: Sequence[ast.stmt]) -> Block:
    done: Block = []
    for statement in block:
        blocks = {name: _as_written(inner) for name, inner in blocks_of(statement).items()}
        used = frozenset() if blocks else frozenset(filter(is_temporary, reads(statement)))
        done += [with_blocks(statement, blocks), *_releasing(used, statement)]
    return done


class Outliner:
    def __init__(
        self, function: FunctionType, definition: ast.FunctionDef, reader: Reader, exact: bool
    ) -> None:
        self._exact = exact
        self._function, self._definition, self._reader = function, definition, reader
        self._definitions: Block = []
        self._wrappers: dict[str, Callable[[FunctionType], object]] = {}
        code = function.__code__
        self._self = code.co_varnames[:1]
        nodes = list(ast.walk(definition))
        self._deleted = {x.name for x in nodes if isinstance(x, ast.ExceptHandler)}
        self._deleted |= reads(*(x for x in nodes if isinstance(x, ast.Delete)))

        body = Flattener(reader.guesses.variables, reader.guesses.is_fixed).block(definition.body)
        reader.read(body)
        captured = self._captured = frozenset(code.co_cellvars)
        arguments = frozenset(x.arg for x in ast.walk(definition.args) if isinstance(x, ast.arg))
        self._body = self._block(body, arguments, Later(captured, captured, captured))

    @property
    def has_chains(self) -> bool:
        return bool(self._wrappers)

    def build(self) -> tuple[FunctionType, list[Chain]]:
        name, like = f"{source.PREFIX}whole", self._definition
        whole = source.define(like, name, like.args, self._body)
        cells = {name: CellType() for name in self._wrappers}
        functions = source.build(self._function, like, [whole, *self._definitions], cells)
        for own, wrap in self._wrappers.items():
            cells[own].cell_contents = wrap(functions[f"{own}_body"])
        wrappers = [cell.cell_contents for cell in cells.values()]
        return functions[name], [x for x in wrappers if isinstance(x, Chain)]

    def _work(self, *statements: ast.stmt) -> Work | None:
        return total(self._reader.works[x] for x in statements)

    def _block(self, block: Block, bound: Names, later: Later) -> Block:
        """`bound` has the variables that surely have a value where it starts."""
        if block and block[0] in self._reader.never_run:
            return _as_written(block)
        pieces: list[Block] = []
        for is_chain, group in itertools.groupby(block, lambda x: self._work(x) is not None):
            statements = list(group)
            pieces += [statements] if is_chain else [[x] for x in statements]
        afters = list(itertools.accumulate(pieces[:0:-1], Later.before, initial=later))[::-1]
        done: Block = []
        earlier: Block = []
        place = 0
        while place < len(pieces):
            taken = pieces[place : place + 3]
            if len(taken) == 3 and self._may_wait(earlier, *taken):
                done += self._waiting(taken, bound, afters[place + 2])
            else:
                taken = taken[:1]
                done += self._piece(pieces[place], bound, afters[place])
            for piece in taken:
                earlier += piece
                bound |= surely_writes(*piece)
            place += len(taken)
        return done

    def _piece(self, piece: Block, bound: Names, later: Later) -> Block:
        first = piece[0]
        if self._work(first) is not None:
            return self._run(piece, bound, later)
        if not blocks_of(first):
            return _as_written(piece)
        inside = later.inside(first)
        own = writes(first.target) if isinstance(first, ast.For) else frozenset()
        blocks = {
            name: self._block(block, bound | own if name == "body" else bound, inside)
            for name, block in blocks_of(first).items()
        }
        return [with_blocks(first, blocks)]

    def _first_exposed_step(self, run: Block, later: Later) -> int | None:
        """One whose result is both used further on and exposed. See `chain._check_results`."""
        makers: dict[str, set[int]] = {}
        used: set[int] = set()
        for place, statement in enumerate(run):
            own = {x for name in reads(statement) for x in makers.get(name, ())}
            if self._work(statement):
                used |= own
                own = {place}
            makers |= dict.fromkeys(writes(statement), own)
        return min(used & {x for name in later.exposed for x in makers.get(name, ())}, default=None)

    def _cuts(self, run: Block, later: Later) -> Iterator[int]:
        """Views and sizes at either end stay outside if code there needs them, which is cheaper."""
        working = [place for place, statement in enumerate(run) if self._work(statement)]
        if working[-1] + 1 < len(run):
            yield working[-1] + 1
        for place in reversed(range(working[0])):
            if (writes(run[place]) - surely_writes(*run[place + 1 :])) & later.needed:
                yield place + 1
        # A nested function that is called further on must see the new value.
        yield from (i + 1 for i, x in enumerate(run[:-1]) if writes(x) & self._captured)
        if (exposed := self._first_exposed_step(run, later)) is not None:
            yield exposed + 1

    def _run(self, run: Block, bound: Names, later: Later) -> Block:
        work = self._work(*run)
        if not (work and work.may_gain):
            return _as_written(run)
        first, *others = (x for x in run if self._work(x))
        if not others and first in self._reader.children:
            return _as_written(run)  # The child has this chain itself.
        if cut := next(self._cuts(run, later), None):
            start, rest = run[:cut], run[cut:]
            done = self._run(start, bound, later.before(rest))
            return done + self._run(rest, bound | surely_writes(*start), later)

        outputs = sorted(writes(*run) & later.needed, key=lambda x: (x in later.exposed, x))
        inputs = self._inputs(run, outputs)
        is_conditional = any(isinstance(x, _CONDITIONAL) for y in run for x in ast.walk(y))
        unsure = set(inputs) - (bound - self._deleted)
        if (is_conditional and unsure) or not self._deleted.isdisjoint(writes(*run)):
            return _as_written(run)

        first_line, last_line = min(x.lineno for x in run), max(x.end_lineno or 0 for x in run)
        lines = (
            f"line {first_line}" if first_line == last_line else f"lines {first_line}-{last_line}"
        )
        wrap = partial(
            Chain,
            place=f"{self._definition.name}, {lines}",
            exact=self._exact,
            hidden_count=len(set(outputs) - later.exposed) if len(outputs) > 1 else 0,
            gains_only_in_backward=not work.gains_in_forward,
        )
        call = f"{self._define(run, inputs, outputs, wrap)}({', '.join(inputs)})"
        finished = {x for x in inputs if is_temporary(x) or x in writes(*run)} - later.needed
        return [
            _statement(f"{', '.join(outputs)} = {call}" if outputs else call, run[0]),
            *_releasing(frozenset(finished), run[-1]),
        ]

    def _inputs(self, run: Block, outputs: Sequence[str]) -> list[str]:
        needed = Later(frozenset(outputs), frozenset(), frozenset()).before(run).needed
        if "super" in needed:
            needed |= set(self._self)  # It takes the first argument.
        variables = [x for x in needed if x in self._reader.guesses.variables or is_temporary(x)]
        return sorted(variables, key=lambda x: (x not in self._self, x))

    def _define(
        self,
        run: Block,
        inputs: Sequence[str],
        outputs: Sequence[str],
        wrap: Callable[[FunctionType], object],
    ) -> str:
        name = f"{source.PREFIX}chain_{len(self._wrappers)}"
        body = [*_as_written(run), _statement(f"return {', '.join(outputs)}", run[-1])]
        parameters = source.parameters(inputs)
        self._definitions.append(source.define(self._definition, f"{name}_body", parameters, body))
        self._wrappers[name] = wrap
        return name

    def _may_wait(self, earlier: Block, start: Block, middle: Block, rest: Block) -> bool:
        """For `self.act(self.gate(x)) * self.up(x)`, whose chain has a child's call in its middle.

        The start must use only what other children returned, so that this child cannot know of it.
        """
        call: Any = middle[0]
        children = self._reader.children
        if not self._work(*start) or call not in children:
            return False
        arguments = [*call.value.args, *(x.value for x in call.value.keywords if x.arg)]
        is_plain = len(arguments) == len(call.value.args) + len(call.value.keywords)
        if not is_plain or not all(isinstance(x, (ast.Name, ast.Constant)) for x in arguments):
            return False
        if writes(*start) & (reads(call) | writes(call)) or writes(call) & reads(*start):
            return False
        join = next((x for x in rest if self._work(x)), None)
        if join is None or not (reads(join) & writes(call) and reads(join) & writes(*start)):
            return False
        if any(ast.dump(x) == ast.dump(call.value.func) for y in start for x in ast.walk(y)):
            return False
        makers = {name: children.get(x) for x in earlier for name in writes(x)}
        others = [makers.get(name) for name in self._inputs(start, ()) if name not in self._self]
        return all(child is not None and child is not children[call] for child in others)

    def _waiting(self, pieces: list[Block], bound: Names, later: Later) -> Block:
        start, middle, rest = pieces
        call: Any = middle[0]
        inputs = self._inputs(start, ())
        passed = "".join(f"{x}, " for x in sorted(reads(*call.value.args, *call.value.keywords)))
        name = self._define(start, inputs, (), Start)
        choice = _statement(f"if {name}(({passed}), {', '.join(inputs)}): pass", start[0])
        choice.body = _as_written(middle) + self._run(start + rest, bound | writes(call), later)
        choice.orelse = _as_written(start + middle + rest)
        return [choice]
