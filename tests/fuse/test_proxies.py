"""Traced code takes the branch that it takes on the real things, or else it is not traced."""

import collections
import enum
import itertools
import math
import pathlib
import typing
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn

import fastops
from tests.helpers import assert_same, assert_values, falls_back, rand, run_python, tensor

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore:fastops.fuse runs")]

GAIN = 2
DEFAULT_EPS, DEFAULT_DIMS = 1e-5, (0, 1)


class Settings(typing.NamedTuple):
    base: float

    def gain(self):
        return self.base * GAIN


class Mode(enum.Enum):
    LOW, HIGH = 1, 2

    @property
    def gain(self):
        return self.value * GAIN


class Plain(enum.IntEnum):
    ONE = 1


class Table:
    def __getitem__(self, key):
        return [GAIN][key]

    def __len__(self):
        return GAIN - 2


class Doubling(float):
    def __mul__(self, other):
        return 2 * float(self) * other


class Disguised:
    __class__ = dict


Pair = collections.namedtuple("Pair", "low high")
SETTINGS, TABLE = Settings(1.0), Table()


def values():
    return [
        *(None, True, 0, 3, 0.0, 2.5, DEFAULT_EPS, 1j, "a", (), DEFAULT_DIMS, [1, 2], {3: 1}, {3}),
        *(rand(2, 2), rand(2) > 0, nn.Buffer(rand(2)), nn.Parameter(rand(2)), torch.Size([2, 3])),
        *(np.int64(3), np.float64(0), np.float32(2.5), np.bool_(False), Fraction(3), Doubling(2)),
        *(pathlib.Path("a"), collections.deque([1, 2]), collections.defaultdict(int), {(1,): 2}),
        *(Settings(1.0), Pair(0, 1), Mode.LOW, Plain.ONE, Table(), Disguised(), range(2), slice(2)),
        *(nn.ReLU(), nn.ModuleList([nn.ReLU()]), torch.Tensor, int, len, torch.float32, np),
    ]


ATTRIBUTES = [
    *("layout", "memory", "views", "new", "current", "depth", "function", "found", "watcher", "of"),
    *("real", "shape", "__class__", "__dict__", "__len__", "__iter__", "__slots__", "__index__"),
]
CLASSES = """
    torch.Tensor torch.BoolTensor torch.cuda.BoolTensor nn.Buffer nn.Parameter nn.Module torch.Size
    int float tuple dict type numbers.Number collections.abc.Sequence collections.abc.Hashable
    typing.SupportsFloat np.floating int|None (float,(str,list))
""".split()  # noqa: SIM905
QUESTIONS = [
    *(
        f"{name}(v)"
        for name in ["bool", "len", "str", "repr", "format", "int", "float", "callable"]
    ),
    *(f"{name}(v)" for name in ["list", "tuple", "round", "max", "sum", "sorted", "dict"]),
    *(f"hasattr(v, '{name}')" for name in ATTRIBUTES),
    *(f"getattr(v, '{name}', 0) is None" for name in ATTRIBUTES),
    *(f"str(v.{name})[:9]" for name in ATTRIBUTES),
    *(f"isinstance(v, {name})" for name in CLASSES),
    *(
        f"v {op} {x}"
        for op in ["==", "!=", "<"]
        for x in ["3", "2.5", "'a'", "None", "0j", "(2, 3)"]
    ),
    *(f"str({a} {op} {b})" for op in "+*/|&%" for a, b in [("v", "2"), ("2", "v"), ("(1,)", "v")]),
    *("v.layout == torch.strided", "v.__class__ is torch.Tensor", "type(v) is torch.Tensor"),
    *("type(v).__name__", "v is DEFAULT_EPS", "v is DEFAULT_DIMS", "v is v", "v == v", "f'{v:>9}'"),
    *("'%s' % (v,)", "{3: 1, 'a': 2}.get(v)", "v in {3, 'a'}", "v in (3, 'a')", "3 in v", "v[0]"),
    *("str(list(reversed(v)))", "str(~(v > 0))", "not v", "[1, 2, 3, 4][v]", "str(v ** 0.5)"),
    *("sum([v] + [0.1] * 10)", "abs(v * 1)", "str(v | None)"),
]


def answer(function, *args):
    try:
        result = function(*args)[1]
    except Exception as error:
        return type(error)
    return repr(result.detach().half() if isinstance(result, torch.Tensor) else result)


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question_to_every_kind_of_value(question):
    function, x = eval(f"lambda x, v: (x + 1, {question})"), rand(2)
    fused = fastops.fuse(function)
    with warnings.catch_warnings(), fastops.record() as calls:
        warnings.simplefilter("ignore")
        for value in values():
            assert answer(fused, x, value) == answer(function, x, value), value
    assert len(calls) >= len(values())


@pytest.mark.parametrize(
    "question",
    [
        "x.layout == torch.strided",
        "isinstance(mask, (torch.BoolTensor, torch.cuda.BoolTensor))",
        "isinstance(buffer, nn.Buffer) and not isinstance(x, nn.Buffer)",
        "isinstance(parameter, nn.Parameter) and not isinstance(x, nn.Parameter)",
        "str(path) == 'a/b'",
        "eps is DEFAULT_EPS and dims is DEFAULT_DIMS",
        "mode is Mode.LOW and mode == Mode.LOW and Plain.ONE == 1",
        "((1,) + x.shape * 2).numel() == 1",
    ],
)
def test_what_is_modelled_is_still_fused(question):
    args = {
        **{"mask": rand(1) > 0, "buffer": nn.Buffer(rand(1)), "parameter": nn.Parameter(rand(1))},
        **{"path": pathlib.Path("a/b"), "eps": DEFAULT_EPS, "dims": DEFAULT_DIMS, "mode": Mode.LOW},
    }
    function = eval(f"lambda x, {', '.join(args)}: x + 1 if {question} else x - 1")
    x = tensor([1])
    with fastops.strict():
        assert_same(fastops.fuse(function)(x, **args), function(x, **args))


def test_the_class_of_a_tensor():
    fused = fastops.fuse(lambda x: x + 1 if x.__class__ is torch.Tensor else x - 1)
    assert_values(fused(tensor([1])), [2])


def test_an_operator_in_place_on_a_set():
    def function(x, seen, tags):
        seen |= tags
        return x + 1

    fastops.fuse(function)(rand(1), seen := set(), {"a"})
    assert seen == {"a"}


def test_numpys_numbers():
    fused = fastops.fuse(lambda x, key: x * {1: 2.0}.get(key, 5.0))
    assert_values(fused(tensor([1]), np.int64(1)), [2])
    fused = fastops.fuse(lambda x, scale: (scale * x).clamp(max=scale))
    with fastops.strict():
        assert [fused(tensor([2]), np.float64(k)).item() for k in (3, 4)] == [3, 4]
    with falls_back(r"^numpy\.cumsum at"):
        fastops.fuse(lambda x: x / np.cumsum(8)[0])(rand(1))


@pytest.mark.parametrize("number", [np.float64(2), np.int32(2)])
def test_a_new_tensor_has_the_dtype_of_numpys_number(number):
    def function(x):
        return x + 1, torch.tensor(number, device=x.device)

    x = rand(2)
    assert_same(fastops.fuse(function)(x)[1], function(x)[1])


def test_a_ufunc_that_runs_python_is_called_once():
    counter = iter(range(9))
    ufunc = np.frompyfunc(lambda _: next(counter), 1, 1)
    fused = fastops.fuse(lambda x: x + ufunc(0))
    assert [fused(tensor([0])).item() for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        *("x * np.sqrt(2 / np.pi)", "np.float32(0.1) * k * x", "k * x + x / k", "x * (k / 3 + 1)"),
        *("x / np.sqrt(x.shape[-1])", "x * np.log(np.prod(x.shape) * k)", "x * float(-k)", "k < x"),
        *("x[: np.int64(k)] * 2", "x.view((np.int32(2), -1)) + 1", "x + 1 if k > 2.5 else x"),
        *("x * math.sqrt(k)", "x * len(range(np.int64(k)))", "x + 1 if k != 3 else x - 1"),
        *("x * (np.float32(16777216) + np.float32(k) - 16777216)", "x.long() * np.int64(k)"),
        *("x * math.atan2(k, 3) * math.lgamma(k)", "x * math.frexp(k)[1]", "x * math.fsum([k, 1])"),
        *(
            "x * math.comb(len(x), 2)",
            "x + math.isclose(k, 3.1, rel_tol=0.1)",
            "x * math.hypot(k, 4)",
        ),
    ],
)
def test_numbers_from_numpy_and_math_are_fused_and_never_stale(text):
    function = eval(f"lambda x, k: {text}", {"np": np, "math": math})
    fused = fastops.fuse(function)
    for k in (np.float64(2), np.float64(3), np.float32(2.5), np.int64(3), np.int64(5), 2.0, 3):
        for x in (rand(4), rand(6)):
            with fastops.strict():
                torch.testing.assert_close(fused(x, k), function(x, k))


def guards_a_division(x, n):
    try:
        scale = 1 / n
    except ZeroDivisionError:
        scale = 0
    return x * scale


def swallows_everything(x, n):
    try:
        scale = divmod(n, 2)[1]
    except:  # noqa: E722
        scale = 7
    return x * scale


def matches(x, n):
    match n:
        case [first, _]:
            return x * first
    return x * 0


def test_handlers_and_patterns():
    for function, inputs in [
        (guards_a_division, [2, 0, 4]),
        (swallows_everything, [3, 2]),
        (matches, [collections.deque([3, 4])]),
    ]:
        fused, x = fastops.fuse(function), tensor([1])
        for n in inputs:
            assert_same(fused(x, n), function(x, n))


def test_an_error_in_arithmetic_that_nothing_uses():
    fused = fastops.fuse(lambda x, n: (1 / n, x + 1)[1])
    assert_values(fused(tensor([1]), 2), [2])
    with pytest.raises(ZeroDivisionError):
        fused(tensor([1]), 0)


@pytest.mark.parametrize(
    "gain",
    [
        *(lambda: SETTINGS.gain(), lambda: Settings(1.0).gain(), lambda: Mode.LOW.gain),
        *(lambda: TABLE[0], lambda: 2 + len(TABLE), lambda: 3 if TABLE else 2),
    ],
)
def test_methods_do_not_go_stale(gain, monkeypatch):
    fused, x = fastops.fuse(lambda x: x * gain()), tensor([1])
    assert_values(fused(x), [2])
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert_values(fused(x), [3])


@pytest.mark.parametrize(
    ("kind", "name"), [*itertools.product([torch.Tensor, nn.Parameter], ["abs", "__neg__"])]
)
def test_a_patched_tensor_method(kind, name):
    fused, x = fastops.fuse(lambda x: x.abs() + -x), kind(tensor([1]))
    assert_values(fused(x), [0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, name, lambda x: x * 5)
        assert_values(fused(x), [4 if name == "abs" else 6])
    with fastops.strict():
        assert_values(fused(x), [0])


@pytest.mark.slow
def test_what_was_patched_before_the_import():
    script = """if True:
        import functools, torch, torch.nn.functional as F
        torch.Tensor.sin = functools.wraps(torch.Tensor.sin)(lambda x: x * 5)
        F.gelu = torch.neg
        import fastops
        from tests import backend, helpers
        backend.set_up()
        functions = lambda x: x.sin(), lambda x: F.gelu(x), lambda x: torch.neg(x)
        print([fastops.fuse(f)(helpers.tensor([1])).item() for f in functions])
    """
    assert run_python("-c", script).stdout.strip() == "[5.0, -1.0, -1.0]"


def test_results_keep_their_identity():
    def function(x, given):
        own, view = [x + 1], x.view(-1)
        return given, own, own, view, view

    results = fastops.fuse(function)(rand(2), given := [1])
    assert results[0] is given
    assert results[1] is results[2]
    with fastops.strict():
        first, second = fastops.fuse(lambda x: function(x * 2, ())[3:])(rand(2))
    assert first is second
