"""A fused function is never stale: what it reads from outside takes effect at the next call."""

import collections
import functools
import gc
import math
import types
import warnings
import weakref
from contextvars import ContextVar

import pytest
import torch
import torch.nn.functional as F

import fastops
from fastops._fuse import function as fused_function
from tests.fuse.checks import assert_near
from tests.helpers import DEVICE, assert_same, assert_values, falls_back, rand, tensor

SCALE = 2.0
SETTINGS = {"bias": 1, "steps": [torch.relu]}
Pair = collections.namedtuple("Pair", "low high")


@pytest.fixture
def traces(monkeypatch):
    """Grows by one for each trace."""
    made, trace = [], fused_function.trace
    monkeypatch.setattr(fused_function, "trace", lambda *a, **k: made.append(1) or trace(*a, **k))
    return made


def follows(function, *changes):
    """`function` gives another result after each change, and so does its fused form."""
    fused, x, before = fastops.fuse(function), rand(3, 4), None
    for change in (lambda: None, *changes):
        change()
        expected = function(x)
        assert before is None or not torch.equal(expected, before)
        for _ in range(2):
            assert_near(fused(x), expected)
        before = expected


def test_globals(monkeypatch):
    def function(x):
        for step in SETTINGS["steps"]:
            x = step(x)
        return abs(x * SCALE + SETTINGS.get("bias", 0))

    monkeypatch.setitem(globals(), "SETTINGS", {"bias": 1, "steps": [torch.relu]})
    follows(
        function,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: monkeypatch.setitem(globals(), "SCALE", rand(4)),
        lambda: SCALE.mul_(2),
        lambda: SETTINGS.update(bias=5.5),
        lambda: SETTINGS.pop("bias"),
        lambda: SETTINGS["steps"].append(torch.tanh),
        lambda: SETTINGS["steps"].__setitem__(0, F.silu),
        lambda: monkeypatch.setitem(globals(), "abs", torch.neg),
    )


def test_closures_defaults_and_code(monkeypatch):
    gain, flips = 2.0, False

    def helper(x, shift=1.0, *, power=2):
        return (x + shift) ** power

    def function(x):
        import math

        y = F.gelu(helper(x) * math.sqrt(gain))
        return -y if flips else y

    def set_cells(*values):
        nonlocal gain, flips
        gain, flips = values

    follows(
        function,
        lambda: set_cells(0.5, False),
        lambda: set_cells(0.5, True),
        lambda: setattr(helper, "__defaults__", (2.0,)),
        lambda: helper.__kwdefaults__.update(power=3),
        lambda: setattr(helper, "__code__", (lambda x, shift, *, power: x * shift).__code__),
        lambda: monkeypatch.setattr(F, "gelu", torch.sigmoid),
    )


def test_attributes():
    class Base(torch.nn.Module):
        def forward(self, x):
            return x + self.offset

    class Gate(Base):
        kind = "plain"

        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(rand(4))
            self.register_buffer("offset", rand(4))
            self.steps = torch.nn.Sequential(torch.nn.LeakyReLU(0.5), torch.nn.Dropout(0.0))
            self.config = types.SimpleNamespace(bounds=Pair(-9, 9.0))

        @property
        def gain(self):
            return 2 if self.training else 3

        def forward(self, x):
            y = self.steps(super().forward(x)).clamp(*self.config.bounds) * self.gain
            y = y + getattr(self, "extra", 0)
            return y * self.weight if self.kind == "plain" and isinstance(y, torch.Tensor) else y

    gate = Gate()
    follows(
        gate,
        gate.eval,
        lambda: setattr(gate, "weight", torch.nn.Parameter(rand(3, 1))),
        lambda: setattr(gate, "offset", rand(4)),
        lambda: setattr(gate.steps[0], "negative_slope", 0.25),
        lambda: gate.steps.append(torch.nn.Tanh()),
        lambda: setattr(gate.config, "bounds", Pair(0, 0.5)),
        lambda: setattr(gate, "extra", 4),
        lambda: setattr(Gate, "gain", property(lambda self: 7)),
        lambda: setattr(Gate, "kind", "other"),
        lambda: setattr(Base, "forward", lambda self, x: -x),
    )


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
def test_a_hook_that_is_added_later_runs():
    module = torch.nn.ReLU()
    follows(module, lambda: module.register_forward_hook(lambda _, args, y: y + 1))


def test_numbers_and_sizes_need_no_new_trace(traces):
    def step(x, y, rate, count):
        return x + y * (rate / (1 - 0.9**count)) / math.sqrt(x.shape[-1])

    fused = fastops.fuse(step)
    for count, rows in enumerate([1, 2, 7, 300, 1, 64], 1):
        args = rand(rows, count + 1), rand(count + 1), 0.1 / count, count
        assert_near(fused(*args), step(*args))
    assert len(traces) == 1


def test_a_branch_on_a_size_or_a_number_is_guarded(traces):
    def function(x, limit):
        return x * 2 if x.shape[0] > limit else x[: [1, 2, 3][limit]] + 1

    fused = fastops.fuse(function)
    for rows, limit in [(5, 2), (9, 0), (2, 2), (1, 1), (7, 1)]:
        x = rand(rows)
        assert_near(fused(x, limit), function(x, limit))
    assert len(traces) < 5


def test_a_number_keeps_its_type_and_its_zeros_sign():
    fused, x = fastops.fuse(lambda x, k: 1 / (x * k)), tensor([1], torch.int32)
    for number, expected in [(2, 0.5), (0.0, math.inf), (-0.0, -math.inf), (True, 1)]:
        assert_values(fused(x, number), [expected])
    fused = fastops.fuse(lambda x, k: x + k)
    assert [fused(x, k).dtype for k in (1, 1.0)] == [torch.int32, torch.float32]
    assert fused(x.long(), 2**53).item() == 2**53 + 1


def test_the_threads_modes_are_guarded():
    fused, x = fastops.fuse(lambda x: x * 0.5), rand(3, grad=True)
    assert fused(x).requires_grad
    with torch.no_grad():
        assert not fused(x).requires_grad
    assert fused(x.long()).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert fused(x.long()).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_one_tensor_twice_is_not_two_tensors():
    fused = fastops.fuse(lambda a, b: a + 1 if a is b else a - b)
    a, b = tensor([5]), tensor([2])
    assert [fused(*args).item() for args in [(a, b), (a, a), (b, a), (b, b)]] == [3, 6, -3, 3]


def counts_in_a_global(x):
    global SCALE
    SCALE += 1
    return x * 2


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
def test_side_effects_happen_once_a_call(capsys, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 0)
    log, table, box, seen, count, stream = (
        [],
        {},
        types.SimpleNamespace(n=0),
        set(),
        0,
        iter(range(9)),
    )

    def counts_in_a_cell(x):
        nonlocal count
        count += 1
        return x * 2

    for function in [
        counts_in_a_global,
        counts_in_a_cell,
        lambda x: log.append(1) or x * 2,
        lambda x: table.update({len(table): 1}) or x * 2,
        lambda x: setattr(box, "n", box.n + 1) or x * 2,
        lambda x: seen.add(len(seen)) or x * 2,
        lambda x: print("once") or x * 2,
        lambda x: (next(stream), x * 2)[1],
    ]:
        fused = fastops.fuse(function)
        for _ in range(3):
            assert_values(fused(tensor([1])), [2])
    printed = capsys.readouterr().out.count("once")
    assert [SCALE, count, len(log), len(table), box.n, len(seen), printed, next(stream)] == [3] * 8


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.cumsum(x, 0) + 1, r"torch\.cumsum at .*test_captures\.py:\d+ cannot"),
        (lambda x: x.sort().values, r"Tensor\.sort at"),
        (lambda x: F.unfold(x.view(1, 1, 1, -1), 1), r"F\.unfold at"),
        (lambda x: x * 2 if x[0] > 0 else x * 3, "a tensor's value in Python"),
        (lambda x: x[x > 0], "indexing by tensors"),
        (lambda x: functools.reduce(lambda y, _: y + 1, range(2000), x), "more than 1024 ops"),
    ],
)
def test_what_cannot_be_fused_warns_once(function, reason):
    fused, x = fastops.fuse(function), rand(5)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        results = [fused(x), fused(x), fused(x.double()).float()]
    assert [warning.filename for warning in caught] == [__file__]
    for result in results:
        torch.testing.assert_close(result, function(x), rtol=1e-4, atol=1e-4)
    with falls_back(reason):
        fused(x)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore:fastops.fuse runs")
def test_a_refusal_cannot_be_caught():
    def function(x):
        try:
            return x.cumsum(0)
        except:  # noqa: E722
            return x * 0

    assert_values(fastops.fuse(function)(tensor([1, 2])), [1, 3])


@pytest.mark.falls_back
def test_other_tensors_run_as_written_with_no_warning():
    class Subclass(torch.Tensor):
        pass

    fused = fastops.fuse(lambda x: x * 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert type(fused(rand(2).as_subclass(Subclass))) is Subclass
        assert fused(torch.ones(2, device="meta")).is_meta
        assert fused(rand(2).to_sparse()).is_sparse
        assert fused(3) == 6
    with fastops.strict():
        assert_values(fused(tensor([1])), [2])


@pytest.mark.falls_back
def test_the_caches_have_limits(traces):
    x = rand(200)
    fused = fastops.fuse(lambda x, name: x * len(name))
    with pytest.warns(RuntimeWarning, match="traced 64 times"):
        for i in range(100):
            assert_near(fused(x, "a" * i), x * i)
    assert len(traces) == 64

    fused = fastops.fuse(lambda x, rate: x * rate)
    for i in range(1000):
        assert_near(fused(x, i / 8), x * (i / 8))
    assert len(fused._entries[0].bindings) <= 256


@pytest.mark.parametrize("place", ["instance", "class", "parameter", "buffer", "child"])
def test_a_modules_missing_attribute_may_appear_anywhere(place):
    class Layer(torch.nn.Module):
        pass

    layer, x = Layer(), rand(5)
    function = fastops.fuse(lambda x: x * 2 if hasattr(layer, "extra") else x + 1)
    assert_same(function(x), x + 1)
    if place == "buffer":
        layer.register_buffer("extra", x)
    else:
        values = {"parameter": torch.nn.Parameter(x), "child": torch.nn.ReLU()}
        (Layer if place == "class" else layer).extra = values.get(place, 1)
    assert_same(function(x), x * 2)


def test_a_trace_keeps_no_tensor_and_no_module_alive():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3, device=DEVICE))
            self.scale = fastops.fuse(lambda x: x * self.weight)

        @fastops.fuse
        def forward(self, x):
            return x + self.weight

    module, x = Scale(), rand(3)
    module(module.scale(x)).sum().backward()
    references = [weakref.ref(value) for value in (module, module.weight, x)]
    del module, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_context_variable_is_read_at_every_call():
    scale = ContextVar("scale", default=2.0)
    fused, x = fastops.fuse(lambda x: x * scale.get()), rand(8)
    assert_same(fused(x), x * 2)
    scale.set(3.0)
    assert_same(fused(x), x * 3)


def test_an_id_serves_as_a_key():
    layers = [torch.nn.Identity() for _ in range(100)]  # More than there may be traces.
    scales = {id(layers[50]): 3.0}
    fused, x = fastops.fuse(lambda layer, x: x * scales.get(id(layer), 2.0)), rand(8)
    for special in (50, 70):
        scales.clear()
        scales[id(layers[special])] = 3.0
        for place, layer in enumerate(layers):
            assert_same(fused(layer, x), x * (3 if place == special else 2))
