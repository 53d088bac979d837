"""Sizes and numbers that may differ from call to call.

A `Symbol` is a formula over a call's numbers. Code computes with it as with any number, and a
`Scope` supplies the values of one call. Whenever code branches on a symbol, the scope notes a
guard, so whatever that code made is right for every call that passes the same guards.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

Number: TypeAlias = Any  # An int, a float, or a Symbol for one.
Shape: TypeAlias = tuple[Number, ...]
# Symbols and nodes that are built alike are one object, which a trace keeps here.
Pool: TypeAlias = dict[Hashable, Any]
Guards: TypeAlias = dict[int, tuple["Symbol", bool]]

_MAX_DEPTH = 100  # Formulas are evaluated by recursion.
_NEVER_RAISE = (operator.add, operator.sub, operator.mul, operator.neg)


class Symbol:
    """`function(*operands)`, or with no function, the call's number at `operands[0]`."""

    __slots__ = ("depth", "function", "operands")

    def __init__(self, function: Callable[..., Any] | None, operands: tuple[Number, ...]) -> None:
        self.function = function
        self.operands = operands
        self.depth: int = 1 + max([x.depth for x in operands if type(x) is Symbol], default=0)

    def __bool__(self) -> bool:
        return holds(operator.ne, self, 0)

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __int__(self) -> int:
        return int(pinned(self))

    def __float__(self) -> float:
        return float(pinned(self))

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __format__(self, spec: str) -> str:
        return format(pinned(self), spec)

    def __repr__(self) -> str:
        return repr(pinned(self))

    def __round__(self, *digits: Number) -> Number:
        return apply(round, self, *digits)

    def __getattr__(self, name: str) -> Any:
        return getattr(pinned(self), name)


def is_number(value: object) -> bool:
    return isinstance(value, (int, float, Symbol))


def is_float(number: Number) -> bool:
    """A symbol's type is the same in every call."""
    return isinstance(value_of(number), float)


def is_literal(number: Number, value: float) -> bool:
    """Whether `number` is `value` in every call, so that no guard is needed."""
    return not isinstance(number, Symbol) and number == value


def key_of(number: Number) -> Hashable:
    """Tells apart what `==` does not: 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(number, Symbol):
        return (id(number),)
    return number if type(number) is int else repr(number)


class Scope:
    """One call's values of symbols, and the guards that were noted while it was current."""

    def __init__(self, pool: Pool, numbers: list[Number]) -> None:
        self.pool = pool
        self.numbers = numbers
        self.guards: Guards = {}
        self._values: dict[int, Number] = {}

    def add_number(self, value: Number) -> Symbol:
        symbol = self.pool[len(self.numbers)] = Symbol(None, (len(self.numbers),))
        self.numbers.append(value)
        return symbol

    def value_of(self, number: Number) -> Number:
        if not isinstance(number, Symbol):
            return number
        if number.function is None:
            return self.numbers[number.operands[0]]
        if (value := self._values.get(id(number))) is None:
            value = self._values[id(number)] = number.function(*map(self.value_of, number.operands))
        return value

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _scope.set(self)
        try:
            yield
        finally:
            _scope.reset(token)


_scope: ContextVar[Scope] = ContextVar("scope")
current_scope = _scope.get


def value_of(number: Number) -> Number:
    """The value in this call, with no guard: only for choices that are right either way."""
    return _scope.get().value_of(number) if isinstance(number, Symbol) else number


def values_of(numbers: Iterable[Number]) -> tuple[Number, ...]:
    return tuple(map(_scope.get().value_of, numbers))


def apply(function: Callable[..., Any], *operands: Number) -> Number:
    """Calls a pure function of numbers."""
    if Symbol not in map(type, operands):
        return function(*operands)
    scope = _scope.get()
    key = (function, *map(key_of, operands))
    if (symbol := scope.pool.get(key)) is None:
        symbol = scope.pool[key] = Symbol(function, operands)
    try:
        if not isinstance(scope.value_of(symbol), (int, float)):
            raise TypeError(f"{function.__name__}() does not give a real number")
    except Exception:
        # The failure may be due to these very values.
        for operand in operands:
            pinned(operand)
        raise
    return symbol


def holds(predicate: Callable[..., Any], *operands: Number) -> bool:
    """Calls a pure function of numbers, and guards its answer."""
    symbol = apply(predicate, *operands)
    if not isinstance(symbol, Symbol):
        return bool(symbol)
    scope = _scope.get()
    answer = bool(scope.value_of(symbol))
    scope.guards[id(symbol)] = symbol, answer
    return answer


def _is_identical(a: Number, b: Number) -> bool:
    return repr(a) == repr(b)


def pinned(number: Number) -> Number:
    """The value in this call, with a guard that allows no other."""
    value = value_of(number)
    holds(_is_identical if isinstance(value, float) else operator.eq, number, value)
    return value


def guard_equal(a: tuple[Any, ...], b: tuple[Any, ...]) -> None:
    """For tuples of numbers that are equal in this call, and are about to be used as one."""
    if a is not b and a != b:
        raise AssertionError("the numbers differ")


def product(sizes: Sequence[Number]) -> Number:
    # From the last, so that it is the same symbol as a contiguous tensor's stride.
    return math.prod(reversed(sizes))


def _shortcut(name: str, a: Number, b: Number) -> Number | None:
    """Keeps the formulas of sizes and indices short."""
    if is_float(a) or is_float(b):
        return None
    identity = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(name)
    if identity is not None and is_literal(b, identity):
        return a
    if (name, key_of(a)) in (("add", 0), ("mul", 1)):
        return b
    if name == "mul" and (is_literal(a, 0) or is_literal(b, 0)):
        return 0
    return 0 if name == "sub" and a is b else None


def _define_arithmetic(name: str) -> None:
    function = getattr(operator, f"__{name}__")

    def compute(a: Number, b: Number) -> Number:
        if not (is_number(a) and is_number(b)):
            return NotImplemented
        if name == "pow" and not is_float(b):
            holds(operator.lt, b, 0)  # This decides between an int and a float.
        elif name == "pow":
            holds(operator.lt, a, 0)  # And this between a float and a complex number.
        if (short := _shortcut(name, a, b)) is not None:
            return short
        result = apply(function, a, b)
        return pinned(result) if result.depth > _MAX_DEPTH else result

    setattr(Symbol, f"__{name}__", compute)
    setattr(Symbol, f"__r{name}__", lambda a, b: compute(b, a))


def _define_comparison(name: str) -> None:
    function = getattr(operator, name)

    def compare(a: Number, b: Number) -> Any:
        if a is b and not is_float(a):
            return function(0, 0)
        if isinstance(b, complex):
            return function(pinned(a), b)
        return holds(function, a, b) if is_number(b) else NotImplemented

    setattr(Symbol, f"__{name}__", compare)


def _define_unary(function: Callable[[Any], Any]) -> None:
    setattr(Symbol, f"__{function.__name__}__", lambda a: apply(function, a))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _define_arithmetic(_name)
for _name in ("lshift", "rshift", "and", "or", "xor"):
    _define_arithmetic(_name)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _define_comparison(_name)
for _function in (operator.neg, operator.pos, operator.abs, operator.invert):
    _define_unary(_function)


class Formulas:
    """Guards and symbols in a form that is quick to evaluate: steps that fill in a table."""

    def __init__(self, number_count: int) -> None:
        self._number_count = number_count
        self._table: list[Number] = [0] * number_count
        self._places: dict[Hashable, int] = {}
        # A place, a function, and where its two operands are. Any other count is a list in `a`.
        self._steps: list[tuple[int, Callable[..., Any], Any, int | None]] = []
        self._guarded: list[int] = []
        self._answers: list[bool] = []

    def require(self, guards: Guards) -> None:
        self._guarded += [self.place_of(symbol) for symbol, _ in guards.values()]
        self._answers += [answer for _, answer in guards.values()]

    def require_no_error(self, pool: Pool) -> None:
        """Python would raise for `1 / n` even if nothing used the result."""
        for symbol in pool.values():
            if isinstance(symbol, Symbol) and symbol.function not in _NEVER_RAISE:
                self.place_of(symbol)

    def place_of(self, number: Number) -> int:
        if isinstance(number, Symbol) and number.function is None:
            return int(number.operands[0])
        key = key_of(number)
        if key not in self._places:
            if isinstance(number, Symbol) and number.function:
                operands = [self.place_of(operand) for operand in number.operands]
                a, b = operands if len(operands) == 2 else (operands, None)
                self._steps.append((len(self._table), number.function, a, b))
            self._places[key] = len(self._table)
            self._table.append(number)
        return self._places[key]

    def evaluate(self, numbers: list[Number]) -> list[Number] | None:
        """The table, or None if a guard fails."""
        table = numbers + self._table[self._number_count :]
        try:
            for place, function, a, b in self._steps:
                if b is None:
                    table[place] = function(*[table[i] for i in a])
                else:
                    table[place] = function(table[a], table[b])
        except (ArithmeticError, ValueError, TypeError):
            return None
        return table if [table[place] for place in self._guarded] == self._answers else None
