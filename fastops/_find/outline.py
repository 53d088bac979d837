"""Copies each run of statements that is a chain into a function of its own, to be traced.

All else stays the model's own code, in its own order: branches, loops, calls and side effects.
"""

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

import torch

from fastops._find import emit, source
from fastops._find.emit import Block, Outlined, as_written
from fastops._find.extend import Extender
from fastops._find.flatten import (
    Flattener,
    as_in_source,
    blocks_of,
    is_callee,
    is_temporary,
    with_blocks,
)
from fastops._find.heads import Logits, find_logits
from fastops._find.liveness import Later, reads, surely_writes, writes
from fastops._find.reader import Reader
from fastops._find.tails import TailFinder
from fastops._find.work import Work, total
from fastops._fuse.chain import Chain, Start
from fastops._losses.head import ChainOfLogits, Head


def _without_lookups(run: Block) -> tuple[Block, Block]:
    """Takes out the lookups of functions that are called after the run.

    A trace cannot return a function. But it changes no object, so these can be moved past it.
    """
    unused = frozenset(filter(is_callee, writes(*run) - reads(*run)))
    return [x for x in run if not writes(x) & unused], [x for x in run if writes(x) & unused]


def _lines_of(run: Block) -> str:
    first, last = min(x.lineno for x in run), max(x.end_lineno or 0 for x in run)
    return f"line {first}" if first == last else f"lines {first}-{last}"


def name_of_obstacle(node: ast.AST) -> str:
    """Short enough for a report."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call() | ast.BinOp() | ast.Subscript()) as func):
            return f"`.{func.attr}`"
        case ast.Call():
            return f"`{ast.unparse(node.func)}`"
    text = ast.unparse(node).partition("\n")[0]
    return f"`{text if len(text) <= 40 else text[:37] + '...'}`"


class Options(NamedTuple):
    """As `convert` takes them."""

    exact: bool = False
    keep_logits: bool = True


class Outliner:
    def __init__(
        self,
        function: FunctionType,
        definition: ast.FunctionDef,
        reader: Reader,
        options: Options,
        *,
        children_are_converted: bool,
        split: Callable[..., Any],
    ) -> None:
        """`split` is a chain's Splitter, once it is given that chain's `definition`."""
        self._exact, self._split = options.exact, split
        self._children_are_converted = children_are_converted
        self._function, self._definition, self._reader = function, definition, reader
        self._definitions: list[ast.FunctionDef] = []
        self._wrappers: dict[str, Callable[[FunctionType], object]] = {}
        self._cells = {name: CellType(value) for name, value in emit.BUILTINS.items()}
        code, guesses = function.__code__, reader.guesses
        self._self = code.co_varnames[:1]
        self._is_of_module = isinstance(guesses.instance, torch.nn.Module)
        # A chain is given these as it is local variables, and so serves every closure.
        self._free = frozenset(code.co_freevars) - {"__class__"}

        body = Flattener(guesses).block(definition.body)
        reader.read(body)
        captured = self._captured = frozenset(code.co_cellvars)
        self._logits: Logits | None = None
        if not options.keep_logits and (logits := find_logits(definition, body, reader)):
            self._defer(logits, body)
        tails = TailFinder(reader, self._name_for, definition.name, exact=self._exact)
        extender = Extender(reader)
        if not self._logits:  # Their statements have been checked as they stand.
            tails.rewrite(body)
            extender.extend(body, [])
        self._casts, self._chains_of_children = extender.casts, tails.chains
        self._body = self._block(body, Later(captured, captured))

    def _defer(self, logits: Logits, body: Block) -> None:
        reader, call, obstacle = self._reader, logits.head, None
        if logits.obstacle:
            obstacle = f"{name_of_obstacle(logits.obstacle)} may need them"
        elif writes(*body[body.index(call) :]) & self._captured:
            obstacle = "a nested function could read them"
        elif id(reader.children[call]) in reader.excluded:
            obstacle = "the head is excluded"
        place = f"{self._definition.name}, {_lines_of([call])}, the logits"
        self._cells[emit.HEAD] = CellType(Head(place, exact=self._exact, obstacle=obstacle))
        if not obstacle:
            self._logits = logits
            body[body.index(call)] = own = emit.deferring(call, self._self[0], logits.guards)
            reader.works[own] = None
            reader.never_run.clear()  # A change of settings must not lead them into unknown code.

    @property
    def has_chains(self) -> bool:
        return bool(self._wrappers)

    def _name_for(self, value: object) -> str:
        """Of a new variable that all of the rewritten code can read."""
        name = f"{source.PREFIX}constant_{len(self._cells)}"
        self._cells[name] = CellType(value)
        return name

    def send_through(self, delegate: object, call: ast.Call, guides: Sequence[int]) -> None:
        """Makes `f(a, b)` into `delegate(f, a)(a, b)`. `guides` has the places of such as `a`."""
        name = self._name_for(delegate)
        given = [call.func, *(call.args[place] for place in guides)]
        call.func = ast.copy_location(ast.Call(ast.Name(name, ast.Load()), given, []), call.func)

    def build(self) -> tuple[source.Replacement, list[Chain | Head]]:
        name, like, cells = f"{source.PREFIX}whole", self._definition, self._cells
        whole = source.define(like, name, like.args, self._body)
        functions = source.build(self._function, like, [whole, *self._definitions], cells)
        for own, wrap in self._wrappers.items():
            cells[own].cell_contents = wrap(functions[f"{own}_body"])
        wrappers = [cell.cell_contents for cell in cells.values()]
        chains = [x for x in wrappers if isinstance(x, (Chain, Head))]
        return source.Replacement(functions[name]), [*chains, *self._chains_of_children]

    def _work(self, *statements: ast.stmt) -> Work | None:
        # A nested function must see each new value, so a run is cut after such a write.
        if any(blocks_of(x) and writes(x) & self._captured for x in statements):
            return None
        return total(self._reader.works[x] for x in statements)

    def _block(self, block: Block, later: Later) -> Block:
        if block and block[0] in self._reader.never_run:
            return as_written(block)
        pieces: list[Block] = []
        for is_chain, group in itertools.groupby(block, lambda x: self._work(x) is not None):
            statements = list(group)
            pieces += [statements] if is_chain else [[x] for x in statements]
        afters = list(itertools.accumulate(pieces[:0:-1], Later.before, initial=later))[::-1]
        followers = [*(piece[0] for piece in pieces[1:]), None]
        done: Block = []
        earlier: Block = []
        place = 0
        while place < len(pieces):
            taken = pieces[place : place + 3]
            if len(taken) == 3 and self._may_wait(earlier, taken, afters[place + 2]):
                done += self._waiting(taken, afters[place + 2], followers[place + 2])
            else:
                taken = taken[:1]
                done += self._piece(pieces[place], afters[place], followers[place])
            earlier += itertools.chain(*taken)
            place += len(taken)
        return done

    def _piece(self, piece: Block, later: Later, follower: ast.stmt | None) -> Block:
        first = piece[0]
        if self._work(first) is not None:
            return self._run(piece, later, follower)
        if self._logits and first in self._logits.in_results:
            names = reads(first) & self._logits.names
            return emit.through_head("returned", names, first) + as_written(piece)
        return [self._inside(first, later)] if blocks_of(first) else as_written(piece)

    def _inside(self, statement: ast.stmt, later: Later) -> ast.stmt:
        blocks = {
            name: self._block(block, later.inside(statement) if name == "body" else later)
            for name, block in blocks_of(statement).items()
        }
        return with_blocks(statement, blocks)

    def _cuts(self, run: Block, later: Later) -> Iterator[int]:
        """Views and sizes at either end stay outside if code there needs them, which is cheaper."""
        working = [place for place, statement in enumerate(run) if self._work(statement)]
        if working[-1] + 1 < len(run):
            yield working[-1] + 1
        if run[-1] in self._casts and len(working) > 1:  # Without autocast, the chain ends earlier.
            idle = run[working[-2] + 1 : -1]
            between = (x for x in idle if x not in self._reader.children and not blocks_of(x))
            is_apart = reads(run[-1]).isdisjoint(writes(*(run[x] for x in working[:-1])))
            if is_apart or not all(map(is_callee, writes(*between))):
                yield working[-1]
        for place in reversed(range(working[0])):
            if (writes(run[place]) - surely_writes(*run[place + 1 :])) & later.needed:
                yield place + 1
        yield from (i + 1 for i, x in enumerate(run[:-1]) if writes(x) & self._captured)

    def _is_worth_a_chain(self, run: Block) -> bool:
        work = self._work(*run)
        if not (work and work.may_gain):
            return False
        first, *others = (x for x in run if self._work(x))
        child_has_it = self._children_are_converted and first in self._reader.children
        return bool(others) or not child_has_it

    def _run(self, run: Block, later: Later, follower: ast.stmt | None) -> Block:
        if self._logits and any(x in self._logits.in_chains for own in run for x in ast.walk(own)):
            make = partial(ChainOfLogits, place=self._place(run, follower), exact=self._exact)
            chain = self._outline(run, later, make)
            others = writes(*chain.after[:1]) - self._logits.names - {emit.RESULT}
            chain.after.extend(emit.through_head("real", others, run[-1]))
            return emit.fused_or_as_written(chain)
        if not self._is_worth_a_chain(run):
            return as_written(run)
        working = [place for place, statement in enumerate(run) if self._work(statement)]
        # With the chain inside it, a branch that is not taken costs nothing.
        if len(working) == 1 and blocks_of(branch := run[working[0]]):
            before, after = run[: working[0]], run[working[0] + 1 :]
            inner = self._inside(branch, later.before(after))
            return [*as_written(before), inner, *as_written(after)]
        if cut := next(self._cuts(run, later), None):
            start, rest = run[:cut], run[cut:]
            done = self._run(start, later.before(rest), None if self._work(*rest) else follower)
            return done + self._run(rest, later, follower)
        return emit.fused_or_as_written(self._chain(run, later, follower))

    def _place(self, run: Block, follower: ast.stmt | None) -> str:
        place = f"{self._definition.name}, {_lines_of(run)}"
        if follower is None:
            return place
        obstacles = self._reader.obstacles
        inside = (
            obstacles[x] for x in ast.walk(follower) if isinstance(x, ast.stmt) and x in obstacles
        )
        obstacle = next(inside, as_in_source(follower))
        is_end = isinstance(obstacle, ast.Return)
        return place if is_end else f"{place}, up to {name_of_obstacle(obstacle)}"

    def _chain(self, run: Block, later: Later, follower: ast.stmt | None) -> Outlined:
        place = self._place(run, follower)
        work = self._work(*run) or Work()
        make = partial(Chain, place=place, exact=self._exact, may_gain=work.mode_that_gains)
        # Parts run in a frame of their own, and an error there would lose what they have written.
        return self._outline(run, later, make, may_split=not writes(*run) & later.pinned)

    def _inputs(self, run: Block, outputs: Sequence[str]) -> list[str]:
        needed = Later(frozenset(outputs), frozenset()).before(run).needed
        if "super" in needed:
            needed |= set(self._self)  # It takes the first argument.
        known = self._reader.guesses.variables | self._free
        variables = [x for x in needed if x in known or is_temporary(x)]
        return sorted(variables, key=lambda x: (x not in self._self, x))

    def _only_in_branches(self, run: Block, inputs: list[str]) -> list[str]:
        """The variables that may well have no value, where no branch that reads them is taken."""
        always = reads(*(x.test if isinstance(x, ast.If) else x for x in run))
        others = always | writes(*run) | self._reader.parameters | self._free
        return [x for x in inputs if x not in others and not is_temporary(x)]

    def _with_casts(self, statement: ast.stmt) -> ast.stmt:
        """As a chain's function has it."""
        if (cast := self._casts.get(statement)) is None:
            blocks = blocks_of(statement).items()
            inner = {name: list(map(self._with_casts, block)) for name, block in blocks}
            return with_blocks(statement, inner)
        args = [*cast.expressions, *map(self._name_for, cast.constants)]
        if cast.preview:
            name, inputs = self._name_for(None), self._inputs(cast.preview, ())
            parameters = source.parameters([*inputs, emit.CALL])
            self._definitions.append(
                source.define(self._definition, f"{name}_body", parameters, cast.preview)
            )
            self._wrappers[name] = lambda function: function
            args += [name, *inputs]
        call = f"{self._name_for(cast.function)}({', '.join(args)})"
        text = f"{ast.unparse(cast.statement.targets[0])} = {call}"
        return emit.statement(text, statement)  # type: ignore[no-any-return]

    def _outline(
        self,
        run: Block,
        later: Later,
        wrap: Callable[..., object],
        *unused: str,
        may_split: bool = False,
    ) -> Outlined:
        plain, lookups = _without_lookups(run)
        traced, _ = _without_lookups(list(map(self._with_casts, run)))
        needed = later.before(lookups).needed
        outputs = sorted(writes(*traced) & needed)
        inputs = self._inputs(traced, outputs)

        name = f"{source.PREFIX}chain_{len(self._wrappers)}"
        result = emit.statement(f"return {', '.join(outputs)}", run[-1])
        optional = self._only_in_branches(traced, inputs)
        inputs = [emit.boxed(x) if x in optional else x for x in inputs]
        like, parameters = self._definition, source.parameters([*inputs, *unused])
        start = emit.unboxing(optional, like.lineno)
        # A chain of logits may really run. Any other must not release what a preview has read.
        body = [*start, *(as_written(traced) if self._logits else traced), result]
        self._definitions.append(source.define(like, f"{name}_body", parameters, body))
        if may_split:
            own = source.define(like, like.name, parameters, [*start, *plain, result])
            wrap = partial(wrap, splitter=partial(self._split, definition=own))
        self._wrappers[name], self._cells[name] = wrap, CellType()

        finished = {x for x in inputs if is_temporary(x) or x in writes(*traced)} - needed
        after = (
            [emit.statement(f"{', '.join(outputs)} = {emit.RESULT}", run[-1])] if outputs else []
        )
        after += emit.releasing({emit.RESULT, *finished}, run[-1])
        return Outlined(run, name, inputs, optional, after + as_written(lookups))

    def _may_wait(self, earlier: Block, pieces: list[Block], later: Later) -> bool:
        """For `self.act(self.gate(x)) * self.up(x)`, whose chain has a child's call in its middle.

        This rules out what the source shows. `Start` checks the rest at each call.
        """
        (start, lookups), (call, *_), rest = _without_lookups(pieces[0]), *pieces[1:]
        children = self._reader.children
        work = self._work(*start)
        if not work or work.draws or call not in children or self._work(*rest) is None:
            return False
        if not self._is_worth_a_chain(start + rest):
            return False
        inputs = frozenset(self._inputs(start, ())) - frozenset(self._self * self._is_of_module)
        own = inputs | writes(*start)
        if own & (reads(call, *lookups) | later.pinned) or writes(call) & (own | reads(*start)):
            return False
        join = next((x for x in rest if self._work(x)), None)
        if join is None or not (reads(join) & writes(call) and reads(join) & writes(*start)):
            return False
        # Any other input is likely to have a second owner.
        makers = {name: x for x in earlier for name in writes(x)}
        is_fresh = all(is_callee(x) or makers.get(x) in children for x in inputs)
        is_sure = not any(blocks_of(x) for x in start) and not writes(*rest) & self._captured
        return is_fresh and is_sure

    def _waiting(self, pieces: list[Block], later: Later, follower: ast.stmt | None) -> Block:
        (start, lookups), middle, rest = _without_lookups(pieces[0]), *pieces[1:]
        end = max(place for place, x in enumerate(rest) if self._work(x)) + 1
        rest, tail = rest[:end], rest[end:]
        whole = self._chain(start + rest, later.before(tail), follower)
        cell, exact = self._cells[whole.name], self._exact
        alone = self._outline(
            start,
            later.before(middle + rest + tail),
            lambda function: Start(function, cell.cell_contents, exact=exact),
            emit.PROBE,
        )
        original = pieces[0] + middle + rest
        return emit.waiting(alone, lookups + middle, whole, original) + as_written(tail)
