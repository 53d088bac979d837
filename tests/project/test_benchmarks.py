"""The benchmark's bookkeeping. Speed itself is never tested."""

import pytest

from benchmarks import measure, report, sweep
from benchmarks.cases import CASES, Case, as_function

pytestmark = pytest.mark.falls_back


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case("copy", "x=R(f32,10,8)[:,:4]", "x.half()", ""), 40 * 4 + 40 * 2),
        (Case("copy", "x=R(f32,10); y=R(f32,10)", "y.copy_(x)", ""), 80),
        (Case("copy", "x=R(u8,1,10).expand(3,10)", "x.contiguous()", ""), 10 + 30),
        (Case("train", "x=R(f32,10,8)", "x.mean(1)", ""), 2 * (320 + 40)),
    ],
)
def test_bytes_moved(case, expected):
    assert measure.bytes_moved(case) == expected


def test_each_case_compares_like_with_like():
    for case in CASES + sweep.layout_cases(seed=0) + sweep.axes_cases(seed=0):
        operands = case.make_operands("meta")
        ours, eager = (
            as_function(text, list(operands))(**operands) for text in (case.ours, case.eager)
        )
        assert (ours.shape, ours.stride(), ours.dtype) == (eager.shape, eager.stride(), eager.dtype)


def test_a_loss_exceeds_both_margins():
    assert report.loses({"fastops": 104, "eager": 200, "compile": 100})
    assert not report.loses({"fastops": 102, "eager": 100})
    assert not report.loses({"fastops": 1.2, "eager": 1.0})


def test_a_wrong_result_stops_the_benchmark():
    with pytest.raises(AssertionError):
        measure.measure_on_host(Case("clamp", "x=R(f32,64)", "F.relu(x)", "relu6(x)"), "cpu")
