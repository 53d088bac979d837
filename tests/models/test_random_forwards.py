"""Random forwards, with branches, loops and writes in place, mean the same once rewritten."""

import copy
import random
import runpy

import pytest
import torch

import fastops
from tests.helpers import DEVICE, rand
from tests.models.test_found_chains import module_with

EXPRESSIONS = [
    *("({} + {})", "({} * {}).tanh()", "({} - self.gamma * {})", "{}.sin()", "self.skip({})"),
    *("self.a({})", "self.b({})", "self.norm({})", "self.act({})", "self.gate({})", "{}.flip(0)"),
    *("(self.act(self.a({})) * self.b({})).tanh()", "self.drop({})", "self.advance({})"),
    *(
        "({} * self.state).cos()",
        "({} if self.is_scaled else {})",
        "{}.t().t()",
        "self.relu({} + 1)",
    ),
]
CONDITIONS = ["self.is_scaled", "self.calls % 2", "a.dim() == 2", "b[0, 0] > 0.1", "c is a"]


def expression(rng, depth):
    if depth == 0:
        return rng.choice("abc")
    return rng.choice(EXPRESSIONS).format(*(expression(rng, rng.randrange(depth)) for _ in "12"))


def block(rng, depth, is_in_loop=False):
    lines = []
    for _ in range(rng.randint(2, 4)):
        name, kind = rng.choice("abc"), rng.randrange(12 if depth else 9)
        if kind < 6:
            lines.append(f"{name} = {expression(rng, rng.randrange(4))}")
        elif kind == 6:
            lines += [f"own = self.b({name})", f"own += {expression(rng, 2)}", f"{name} = own"]
        elif kind == 7:
            lines += ["self.calls += 1", f"seen.append({name} + 0)"]
        elif kind == 8:
            ends = ["break", "continue"] if is_in_loop else [f"return {expression(rng, 2)} + x"]
            lines.append(f"if {rng.choice(CONDITIONS[1::2])}: {rng.choice(ends)}")
        else:
            heads = [f"if {rng.choice(CONDITIONS)}:", "else:"][: rng.randint(1, 2)]
            for head in {9: heads, 10: ["for _ in range(2):"], 11: ["with nullcontext():"]}[kind]:
                inner = block(rng, depth - 1, is_in_loop or kind == 10)
                lines += [head, *(f"    {line}" for line in inner)]
    return lines


def outcome(model, x, seed):
    torch.manual_seed(seed)
    model.is_scaled, seen = seed != 1, []
    y = model(x, seen)
    grads = torch.autograd.grad(y.sum(), [x, *model.parameters()], allow_unused=True)
    return y, seen, grads, model.calls, model.state, torch.rand(1, device=DEVICE)


@pytest.mark.parametrize("seed", range(8))
def test_random_forwards(seed, tmp_path):
    rng, launches = random.Random(seed), 0
    for number in range(8):
        lines = ["a, b, c = x, x.flip(0), x.flip(1)", *block(rng, 2), "return a * b + c"]
        source = "\n    ".join(
            ["from contextlib import nullcontext\ndef f(self, x, seen):", *lines]
        )
        (path := tmp_path / f"forward_{number}.py").write_text(source)
        plain = module_with(runpy.run_path(str(path))["f"]).double()
        plain.norm = torch.nn.LayerNorm(8, device=DEVICE, dtype=torch.float64)
        report = fastops.convert(ours := copy.deepcopy(plain), fuse=True)
        assert "" in report.fused, report
        x = rand(3, 8, dtype=torch.float64, grad=True)
        for turn in range(3):
            expected = outcome(plain, x, turn)
            with fastops.record() as calls:
                actual = outcome(ours, x, turn)
            torch.testing.assert_close(actual, expected, msg=source)
            launches += len(calls)
    assert launches > 0
