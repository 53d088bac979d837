"""Guesses from the source whether code is a chain, and how many kernels eager runs for it.

A wrong guess costs a little time and never a result: each chain is traced before it is fused.
"""

import ast
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import astuple, dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
import torch.nn.functional as F

from fastops._find.flatten import as_in_source, is_callee
from fastops._find.guesses import (
    NUMBER,
    QUESTIONS,
    UNKNOWN,
    Guesses,
    Property,
    attribute_of,
    is_number,
    operands_of,
)
from fastops._find.source import Sources, undecorated
from fastops._fuse.trace import builtins
from fastops._fuse.trace.calls import Wrapper, is_traced_through
from fastops._fuse.trace.ops.registry import FUNCTIONS

_VIEWS = {
    *("permute", "transpose", "swapaxes", "swapdims", "t", "movedim", "moveaxis", "squeeze"),
    *("unsqueeze", "expand", "expand_as", "broadcast_to", "view", "view_as", "reshape", "detach"),
    *("reshape_as", "flatten", "unflatten", "select", "narrow", "split", "chunk", "unbind"),
}
_CASTS = {"to", "type", "type_as", "float", "half", "bfloat16", "long", "bool"}
_SCALINGS = {"mul", "multiply", "div", "divide", "layer_norm", "rms_norm"}
_LOSSES = ("_loss", "cross_entropy", "with_logits", "kl_div", "cosine_similarity")
_NORMS = {"batch_norm", "group_norm", "instance_norm"}
_DRAWS = {"dropout", "dropout_", "bernoulli_"}
_MOST_NESTED_CALLS = 8


def _autocasts_or_records() -> bool:
    return torch.is_grad_enabled() or torch._C._is_any_autocast_enabled()


def is_sequential_forward(function: object) -> bool:
    is_torchs = getattr(function, "__globals__", None) is vars(torch.nn.modules.container)
    return is_torchs and function is torch.nn.Sequential.forward


@dataclass(frozen=True)
class Work:
    kernels: int = 0
    casts: int = 0  # Each runs a kernel only if it changes something.
    copies: int = 0  # Likewise, for `contiguous`.
    costly_gradients: int = 0  # Of the kernels: means, and products that may have a weight.
    cross_entropies: int = 0
    draws: int = 0  # Of random numbers. As a rule, these are kernels only in training.
    autocasts: int = 0  # Of the calls that follow.
    aliases: int = 0  # Of a tensor that several of those take, so that we add its gradients.

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(operator.add, vars(self).values(), vars(other).values()))

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def may_gain(self) -> bool:
        others = self.kernels + self.draws
        has_several = others > 0 and others + self.casts + self.copies > 1
        return has_several or self.costly_gradients + self.autocasts > 0

    @property
    def mode_that_gains(self) -> Callable[[], bool] | None:
        """Says whether the thread is in the only mode in which this may gain, if there is one."""
        if not replace(self, autocasts=0).may_gain:
            return _autocasts_or_records if self.aliases else torch._C._is_any_autocast_enabled
        always = Work(self.kernels, self.casts, self.copies).may_gain
        return None if always else torch.is_grad_enabled


def total(works: Iterable[Work | None]) -> Work | None:
    """None stands for what is no chain."""
    result = Work()
    for work in works:
        if work is None:
            return None
        result += work
    return result


class Estimator:
    """Goes through one function once, in order."""

    def __init__(
        self,
        sources: Sources,
        excluded: Container[int],
        function: FunctionType,
        definition: ast.FunctionDef,
        arguments: Sequence[object],
        depth: int = 0,
    ) -> None:
        self.sources, self.excluded, self._depth = sources, excluded, depth
        self.guesses = Guesses(function, definition.args, arguments)
        self.parameters = {x.arg for x in ast.walk(definition.args) if isinstance(x, ast.arg)}
        self.children: dict[ast.stmt, torch.nn.Module] = {}  # That a statement calls, and stores.
        # The first expression in each statement that is no chain, as the source has it.
        self.obstacles: dict[ast.stmt, ast.AST] = {}
        self._statement: ast.stmt = definition

    def _work_of_function(self, function: FunctionType, instance: object) -> Work | None:
        if function.__globals__.get("__name__", "").startswith(
            ("fastops._ops.", "fastops._losses.", "fastops._norms")
        ):
            return Work(kernels=1, cross_entropies=function.__name__ == "cross_entropy")
        inner = undecorated(function)
        if self._depth == _MOST_NESTED_CALLS or not is_traced_through(inner):
            return None
        if (definition := self.sources.definition(inner)) is None:
            return None
        own = Estimator(self.sources, self.excluded, inner, definition, [instance], self._depth + 1)
        return total(map(own._work_in_callee, definition.body))

    def work_of_calling(self, callee: object) -> Work | None:
        if isinstance(callee, Property):
            definition = self.sources.definition(callee.getter)
            if definition is None:
                return None
            results = Guesses(callee.getter, definition.args, [callee.owner]).results_of(definition)
            return next(filter(None, map(self.work_of_calling, results)), None)
        if isinstance(callee, torch.nn.Module):
            has_own_call = type(callee).__call__ is not torch.nn.Module.__call__
            if has_own_call or id(callee) in self.excluded:
                return None
            callee = attribute_of(callee, "forward")
        instance = UNKNOWN
        if isinstance(callee, MethodType):
            instance, callee = callee.__self__, callee.__func__
        if is_sequential_forward(callee) and isinstance(instance, torch.nn.Module):
            return total(self.works_of_children(instance))
        if isinstance(callee, Wrapper):
            callee = callee.__wrapped__
        return self._work_of_function(callee, instance) if type(callee) is FunctionType else None

    def works_of_children(self, module: torch.nn.Module) -> list[Work | None]:
        return list(map(self.work_of_calling, module._modules.values()))

    def _work_of_op(self, name: str, operands: list[ast.expr]) -> Work:
        if name in _VIEWS or name in QUESTIONS or name == "_assert":
            return Work()
        if name in _NORMS:
            return Work(kernels=2)
        if name in _DRAWS:
            return Work(draws=1)
        if name.endswith(_LOSSES):
            return Work(kernels=2, cross_entropies=name == "cross_entropy")
        if name == "contiguous":
            return Work(copies=1)
        if name in _CASTS:
            is_move = len(operands) == 2 and ast.unparse(operands[1]).endswith("device")
            return Work(casts=not is_move)
        tensors = [x for x in operands if not is_number(self.guesses.value_of(x))]
        is_scaling = name.rstrip("_") in _SCALINGS and len(tensors) > 1
        return Work(kernels=1, costly_gradients=is_scaling or name == "mean")

    def _work_of_call(self, call: ast.Call) -> Work | None:
        callee = self.guesses.value_of(call.func)
        if isinstance(callee, partial):
            callee = callee.func
        if callee is F.dropout:
            shares = [*call.args[1:2], *(x.value for x in call.keywords if x.arg == "p")]
            values = [self.guesses.value_of(x) for x in shares]
            return Work(draws=not any(isinstance(x, (int, float)) and x == 0 for x in values))
        if id(callee) in FUNCTIONS:
            return self._work_of_op(callee.__name__, call.args)
        if builtins.knows(callee) or callee is ContextVar.get:
            return Work()
        if isinstance(call.func, ast.Attribute) and self.guesses.is_tensor_method(call.func):
            name, owner = call.func.attr, call.func.value
            changes_state = name.endswith("_") and not isinstance(owner, (ast.Name, ast.Call))
            if changes_state and getattr(owner, "attr", None) != "num_batches_tracked":
                return None
            return self._work_of_op(name, [owner, *call.args])
        return self.work_of_calling(callee)

    def _is_basic_index(self, index: ast.expr) -> bool:
        if isinstance(index, ast.Tuple):
            return all(map(self._is_basic_index, index.elts))
        return isinstance(index, ast.Slice) or is_number(self.guesses.value_of(index))

    def _work_of_operator(self, op: ast.AST, operands: list[ast.expr]) -> Work | None:
        has_sequence = any(isinstance(x, (ast.Tuple, ast.List)) for x in operands)
        if isinstance(op, ast.MatMult) or has_sequence:
            return None
        return self._work_of_op("mul" if isinstance(op, (ast.Mult, ast.Div)) else "add", operands)

    def _own_work(self, node: ast.AST) -> Work | None:
        """Without that of its operands."""
        match node:
            case ast.Call():
                return self._work_of_call(node)
            case ast.Name() | ast.Constant() | ast.Attribute() | ast.Tuple() | ast.List():
                return Work()
            case ast.Slice() | ast.Starred() | ast.keyword() | ast.BoolOp():
                return Work()
            case ast.JoinedStr() | ast.FormattedValue():
                return Work()
            case ast.NamedExpr():
                return Work() if self._depth else None  # Liveness does not follow it.
            case _ if is_number(self.guesses.value_of(node)):
                return Work()
            case ast.Subscript():
                owner = self.guesses.value_of(node.value)
                may_be_tensor = owner is UNKNOWN or isinstance(owner, (torch.Tensor, tuple))
                return Work() if may_be_tensor and self._is_basic_index(node.slice) else None
            case ast.BinOp():
                return self._work_of_operator(node.op, [node.left, node.right])
            case ast.UnaryOp() | ast.Compare():
                return Work(kernels=1)
        return None

    def _work_of(self, node: ast.AST) -> Work | None:
        if isinstance(node, ast.IfExp):
            return self._work_of_branches(node.test, self._work_of, node.body, node.orelse)
        works = [*map(self._work_of, operands_of(node)), self._own_work(node)]
        if works[-1] is None:
            self.obstacles.setdefault(self._statement, as_in_source(node))
        return total(works)

    def _work_of_branches(
        self, test: ast.expr, work_of: Callable[[Any], Work | None], body: Any, orelse: Any
    ) -> Work | None:
        if self._work_of(test) is None:
            return None
        if (truth := self.guesses.truth_of(test)) is not None:
            return work_of(body if truth else orelse)
        # A branch that is no chain is as a rule the unusual one: a warning, or an optional kernel.
        works = [work for work in (work_of(body), work_of(orelse)) if work is not None]
        return max(works, key=astuple, default=None)

    def _work_of_simple(self, statement: ast.stmt) -> Work | None:
        match statement:
            # A getter is left out of the chain that calls its result, since it may log or cache.
            case ast.Assign(targets=[ast.Name(id=name) as target], value=value) if is_callee(
                name
            ) and (found := self.guesses.property_of(value)):
                self.guesses.assign(target, found)
                return None
            case (
                ast.Assign(targets=[target], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                work = self._work_of(value)
                if isinstance(value, ast.Call):
                    child = self.guesses.value_of(value.func)
                    if isinstance(child, torch.nn.Module) and isinstance(target, ast.Name):
                        self.children[statement] = child
                self.guesses.assign(target, self.guesses.value_of(value))
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                return work if all(isinstance(x, ast.Name) for x in parts) else None
            case ast.AugAssign(target=ast.Name() as target):
                as_operator = ast.BinOp(target, statement.op, statement.value)
                ast.copy_location(as_operator, statement)
                work = self._work_of(as_operator)
                self.guesses.assign(target, self.guesses.value_of(as_operator))
                return work
            case ast.Expr():
                return self._work_of(statement.value)
            case ast.Assert():
                return None if self._work_of(statement.test) is None else Work()
            case ast.Pass() | ast.Raise():
                return Work()
            case ast.Import():
                self.guesses.note_import(statement)
        self.guesses.assign(statement, UNKNOWN)
        return None

    def _work_in_callee(self, statement: ast.stmt) -> Work | None:
        """A function is traced whole, so more kinds of statement can be in a chain there."""

        def work_of_block(block: list[ast.stmt]) -> Work | None:
            return total(map(self._work_in_callee, block))

        match statement:
            case ast.Return():
                return self._work_of(statement.value) if statement.value else Work()
            case ast.If():
                return self._work_of_branches(
                    statement.test, work_of_block, statement.body, statement.orelse
                )
            case ast.Import():
                self.guesses.note_import(statement)
                return Work()
            case ast.With():
                managers = [self._work_of(item.context_expr) for item in statement.items]
                return total([*managers, work_of_block(statement.body)])
            case ast.For() if self.guesses.value_of(statement.iter) is NUMBER:
                self.guesses.assign(statement.target, NUMBER)
                return work_of_block(statement.body * 2)
            case ast.Assign(targets=[ast.Subscript(value=ast.Name()) as target]):
                return total(
                    [self._work_of(statement.value), self._work_of(target), Work(kernels=1)]
                )
        return self._work_of_simple(statement)
