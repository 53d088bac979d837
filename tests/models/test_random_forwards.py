"""Random functions, made of every kind of statement, mean the same once rewritten.

Set FASTOPS_FORWARD_SEEDS for a longer search.
"""

import copy
import functools
import os
import random
import runpy

import pytest
import torch
from torch.utils import _pytree as pytree

import fastops
from tests.helpers import DEVICE, rand
from tests.models.test_found_chains import module_with
from tests.programs import GatedMLP

EXPRESSIONS = [
    *("({} + {})", "({} * {}).tanh()", "({} - self.gamma * {})", "{}.sin()", "self.skip({})"),
    *("self.a({})", "self.b({})", "self.norm({})", "self.act({})", "self.gate({})", "{}.flip(0)"),
    # Only a trace finds that the first is no chain. The others have breaks inside.
    *("{}.max(-1, True)[0].mul(a).sin()", "helper(self, {})", "(late and helper)(self, {})"),
    *("(self.a(b) * self.b(b) + {})", "(self.act(self.a(c).t()).t() - self.b(c) * {})"),
    *("(self.act(self.a({})) * self.b({})).tanh()", "self.drop({})", "self.advance({})"),
    *(
        "({} * self.state).cos()",
        "({} if self.is_scaled else {})",
        "{}.t().t()",
        "self.relu({} + 1)",
        "self.mlp({})",
        "self.mlp(self.norm({}) + a)",
        "torch.nn.functional.scaled_dot_product_attention({}.sin() * 2, {}, c)",
    ),
]
CONDITIONS = ["self.is_scaled", "self.calls % 2", "a.dim() == 2", "b[0, 0] > 0.1", "c is a"]

START = """
import torch
from contextlib import nullcontext, suppress
def helper(owner, y):
    z = owner.a(y.sin() * y)
    return (z * owner.state).cos()
def f(self, x, seen):
    a, b, c, late = x, x.flip(0), x.flip(1), x.clone"""


def expression(rng, depth):
    if depth == 0:
        return rng.choice("abc")
    return rng.choice(EXPRESSIONS).format(*(expression(rng, rng.randrange(depth)) for _ in "12"))


def simple(rng, is_in_loop):
    name, other, value = rng.choice("abc"), rng.choice("abc"), expression(rng, rng.randrange(4))
    ends = ["break", "continue"] if is_in_loop else [f"return {value} + x"]
    choices = [
        *[[f"{name} = {value}"]] * 16,
        [f"own = self.b({name})", f"own += {value}", f"{name} = own"],
        [f"own = ({other},)", f"own += ({value},)", f"{name} = own[1]"],
        *[["if not self.is_scaled:", f"    {name} = self.a({name}) + {value}"]] * 2,
        [f"{name} = {name}.sin()", f"if {rng.choice(CONDITIONS)}: {other} = self.a({name} * a)"],
        ["self.calls += 1", f"seen.append({name} + 0)"],
        *[[f"if {rng.choice(CONDITIONS[1::2])}: {rng.choice(ends)}"]] * 3,
        *([f"{name}: 'Tensor' = {value}"], [f"{name} = {other} = {value}"], [value], ["pass"]),
        *([f"{name}, {other} = {value}, {name}"], [f"[{name}, *_] = {value}, {other}"]),
        *([f"{name} = (d := {value}).sin() * d"], [f"seen.append(({other} := {value}) * {name})"]),
        *([f"own = {value}", f"del {name}", f"{name} = own.cos()"], [f"assert {value}.dim() == 2"]),
        *([f"self.last = {value}", f"{name} = self.last * {other}"], [f"seen[:1] = [{value}]"]),
        *([f"{name} = sum([{other}.sin() * {value} for {other} in (a, b)])"], [f"{name} = late()"]),
        *([f"late = lambda: {value}"], [f"def late(own={other}):", f"    return own * {value}"]),
        ["from torch import sin as own", f"{name} = own({value})"],
        ["import torch.nn.functional as F", f"{name} = F.silu({value}) + {other}"],
        ["class Own:", f"    held = {value}", f"{name} = Own.held * {other}"],
        [f"{name} = next({other} * {value} for _ in range(1))"],
        [f"{name} = {name} if {rng.choice(CONDITIONS)} else {value}"],
        [f"{name} = torch.add(*[{other}], **{{'other': {value}}})"],
    ]
    return rng.choice(choices)


def compound(rng, depth, is_in_loop):
    def inner(head, is_in_loop=is_in_loop, *endings):
        lines = block(rng, depth - 1, is_in_loop)
        for ending in endings:
            lines.insert(rng.choice([0, len(lines)]), ending)
        return [head, *(f"    {line}" for line in lines)]

    def maybe_else():
        return inner("else:") if rng.random() < 0.5 else []

    failure = rng.choice(["a = (a * b).sin() + c.view(5)", "if self.is_scaled: raise KeyError"])
    match rng.randrange(8):
        case 0 | 1:
            return inner(f"if {rng.choice(CONDITIONS)}:") + maybe_else()
        case 2:
            heads = ["for _ in range(2):", f"for {rng.choice('abc')} in (b, c):"]
            return inner(rng.choice(heads), True) + maybe_else()
        case 3:
            turns = f"turns{depth}"
            return [
                f"{turns} = 0",
                *inner(f"while ({turns} := {turns} + 1) < 3:", True),
                *maybe_else(),
            ]
        case 4:
            return inner(f"with nullcontext({expression(rng, 1)}) as {rng.choice('abc')}:")
        case 5:
            return inner("with suppress(RuntimeError, KeyError):", is_in_loop, failure)
        case 6:
            handler = inner("except (RuntimeError, KeyError) as own:") + maybe_else()
            return inner("try:", is_in_loop, failure) + rng.choice(
                [handler, [*handler, "finally: b = b + a"]]
            )
    cases = inner(f"case (True, {rng.choice('abc')}):") + inner("case _:")
    return [f"match self.is_scaled, {expression(rng, 1)}:", *(f"    {line}" for line in cases)]


def block(rng, depth, is_in_loop=False):
    lines = []
    for _ in range(rng.randint(2, 4)):
        is_compound = depth and rng.random() < 0.35
        lines += compound(rng, depth, is_in_loop) if is_compound else simple(rng, is_in_loop)
    return lines


def outcome(model, function, x, seed):
    torch.manual_seed(seed)
    model.is_scaled, seen = seed != 1, []
    y = function(x, seen)
    grads = torch.autograd.grad(y.sum(), [x, *model.parameters()], allow_unused=True)
    return y, seen, grads, model.calls, model.state, torch.rand(1, device=DEVICE)


def converted(plain, _):
    report = fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    assert "" in report.fused, report
    return ours, ours


def delegated(plain, function):
    def forward(self, x, seen):
        return function(self, x, seen)

    ours = copy.deepcopy(plain)
    ours.__class__ = type("Delegating", (type(plain),), {"forward": forward})
    return converted(ours, function)


def split(plain, function):
    ours = copy.deepcopy(plain)
    return ours, functools.partial(fastops.fuse(function), ours)


def random_models(seed, folder):
    rng = random.Random(seed)
    for number in range(8):
        source = "\n    ".join([START, *block(rng, 2), "return a * b + c"])
        (path := folder / f"forward_{number}.py").write_text(source)
        plain = module_with(function := runpy.run_path(str(path))["f"])
        plain.norm = torch.nn.LayerNorm(8, device=DEVICE)
        plain.mlp = GatedMLP(8).to(DEVICE)
        yield source, plain, function


pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:fastops.fuse runs")]
SEEDS = range(int(os.environ.get("FASTOPS_FORWARD_SEEDS", 8)))


@pytest.mark.parametrize("rewrite", [converted, delegated, split])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_forwards(seed, rewrite, tmp_path):
    launches = 0
    for source, plain, function in random_models(seed, tmp_path):
        ours, run = rewrite(plain.double(), function)
        x = rand(3, 8, dtype=torch.float64, grad=True)
        for turn in range(3):
            try:
                expected = outcome(plain, plain, x, turn)
            except (RecursionError, NameError):  # From `late`, or from a class's own scope.
                break
            with fastops.record() as calls:
                actual = outcome(ours, run, x, turn)
            torch.testing.assert_close(actual, expected, msg=source)
            launches += sum(call.op == "fuse" and not call.fallback for call in calls)
    assert launches > 0


def as_one_vector(outcome):
    parts = [x for x in pytree.tree_leaves(outcome) if x is not None]
    return torch.cat([torch.as_tensor(x, device=DEVICE).flatten().double() for x in parts])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_forwards_under_autocast(seed, tmp_path):
    """A rounding to float16 may go the other way, so this looks at all results together."""
    for source, plain, _ in random_models(seed, tmp_path):
        fastops.convert(ours := copy.deepcopy(plain), fuse=True, exact=True)
        x = rand(3, 8, grad=True)
        for turn in range(3):
            with torch.autocast(DEVICE.type, torch.float16, cache_enabled=False):
                try:
                    expected = outcome(plain, plain, x / 4, turn)
                except (RecursionError, NameError):
                    break
                actual = outcome(ours, ours, x / 4, turn)
            assert actual[0].dtype is expected[0].dtype, source
            actual, expected = as_one_vector(actual), as_one_vector(expected)
            if expected.isfinite().all():  # We overflow less often.
                assert (actual - expected).norm() <= 0.01 * expected.norm(), source
