"""The benchmark's bookkeeping. Speed itself is never tested."""

import math
from collections import Counter
from itertools import islice

import pytest

import fastops
from benchmarks import everyday, fit_costs, fuse, layers, measure, report, sweep, views
from benchmarks.cases import CASES, HOST_CASES, Case, as_function
from benchmarks.chains import CHAINS, SMALL_CHAINS, Chain
from benchmarks.operands import make_operands
from tests.helpers import DEVICE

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


def test_rows_are_told_apart_by_their_labels():
    headings = [case.heading() for case in CASES + HOST_CASES]
    headings += [chain.heading(group) for group, chains in CHAINS.items() for chain in chains]
    headings += [chain.heading("small_chains") for chain in SMALL_CHAINS]
    assert len({(heading["group"], heading["label"]) for heading in headings}) == len(headings)
    case = Case("mean", "x=R(bf16,8,3).t()", "", "", backward=True, label="Pool")
    assert case.heading()["label"] == "Pool, with backward: bfloat16 3\N{MULTIPLICATION SIGN}8"


def test_a_loss_exceeds_both_margins():
    assert report.loses({"fastops": 104, "eager": 200, "compile": 100})
    assert not report.loses({"fastops": 102, "eager": 100})
    assert not report.loses({"fastops": 1.2, "eager": 1.0})


def test_a_wrong_result_stops_the_benchmark():
    with pytest.raises(AssertionError):
        measure.measure_on_host(Case("clamp", "x=R(f32,64)", "F.relu(x)", "relu6(x)"), "cpu")


def test_a_chain_with_dropout_is_held_to_eagers_mask(monkeypatch):
    chain = Chain(layers.gelu_dropout, "x=R(bf16,16,256)", "x")
    operands = make_operands(chain.setup, DEVICE)
    assert fuse.check(chain, operands)
    other = fastops.fuse(lambda x: layers.gelu_dropout(x.float()).bfloat16())
    monkeypatch.setattr(fastops, "fuse", lambda _: other)
    with pytest.raises(AssertionError, match="the mean error"):
        fuse.check(chain, operands)


def test_everyday_calls_cover_every_kind_and_size_evenly():
    cases = list(islice(everyday.cases(seed=0), 600))
    assert cases[:50] == list(islice(everyday.cases(seed=0), 50))
    assert not set(cases) & set(islice(everyday.cases(seed=1), 50))
    kinds = Counter(case.group for case in cases)
    assert len(kinds) == len(views.KINDS)
    assert min(kinds.values()) >= 20
    storages = (case.make_operands("meta")["x"].untyped_storage().nbytes() for case in cases)
    eightfolds = Counter(int(math.log2(size / 1024) // 3) for size in storages)
    assert all(70 <= eightfolds[i] <= 130 for i in range(6)), eightfolds


def test_everyday_losses_are_counted_by_size_and_by_kernel():
    def result(size, kernel, ours, eager):
        ran, times = [f"clone: {kernel} shape=9"], {"fastops": ours, "eager": eager}
        return {"group": "sliced", "case": f"took {ours}", "bytes": size, "ran": ran, "us": times}

    def cells(table):
        return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]

    results = [
        result(500, "flat", 1.25, 1),  # Within 0.3 µs.
        result(4000, "rows", 1.4, 1),  # Within 0.5 µs.
        result(2**20, "flat", 104, 100),  # Within 5%.
        result(2**20, "tile", 110, 100),
        result(2**20, "tile", 200, 100),
    ]
    assert cells(everyday.by_size(results)) == [
        ["Under 8 KB", "2", "1.32", "1.40", "1", "0"],
        ["Under 4 MB", "3", "1.10", "2.00", "2", "1"],
        ["All", "5", "1.25", "2.00", "3", "1"],
    ]
    assert cells(everyday.losses_by_kernel(results)) == [
        ["clone: tile, sliced", "2", "2", "1", "2.00", "`took 200`"],
        ["clone: rows, sliced", "1", "1", "0", "1.40", "`took 1.4`"],
    ]


@pytest.mark.slow
def test_fitting_the_costs_recovers_the_choices_of_other_constants(tmp_path):
    model = fit_costs.CostModel(tmp_path)
    kernels = dict.fromkeys(fit_costs.KERNELS, 1.0)
    copies = (case for case in islice(everyday.cases(0), 900) if "clone" in case.eager)
    results = [{"setup": case.setup, "eager": case.eager, "us": kernels} for case in copies]
    calls = [x for r in results if len((x := fit_costs.planned(model.planners, r, 132)).plans) > 1]
    # Stands for a GPU on which gathering takes five times the instructions.
    truth = model.present * [5 if name == "kElementCycles" else 1 for name in model.names]
    times = model.estimates(truth, calls)
    calls = [call._replace(us=list(us)) for call, us in zip(calls, times, strict=True)]
    assert model.regret(model.present, calls) > 1.02
    assert model.regret(model.fit(calls), calls) < 1.005
