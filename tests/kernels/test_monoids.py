"""The reduction engine takes a monoid that it has never seen, on every kernel."""

import ctypes
from pathlib import Path

import pytest
import torch

from buildlib import sources, steps
from tests import emulator

pytestmark = pytest.mark.slow


def compiled():
    parts = [sources.KERNELS / "core", sources.KERNELS / "reduce", emulator.HERE]
    units = [unit for part in parts for unit in sources.translation_units(part)]
    units.append(Path(__file__).with_name("log_sum_exp.cpp"))
    folder, search_path = (
        sources.ROOT / "build" / "monoids",
        [emulator.HERE, sources.KERNELS.parent],
    )
    compiler = [*emulator.kernel_compiler(), "-std=c++20"]
    link = steps.shared_library(folder / "monoids.so", units, compiler, search_path)
    function = ctypes.CDLL(str(link)).log_sum_exp
    function.restype = ctypes.c_char_p
    return function


def test_an_online_logsumexp():
    log_sum_exp, plans = compiled(), []
    rows = [(40, 5, 1), (9001, 16, 1), (3000, 49, 1), (100, 1001, 1), (2, 100_000, 1)]
    columns = [(3000, 17, 3), (1, 40, 4096), (1, 20_000, 16), (1, 50_001, 3), (1, 400, 255)]
    for sizes in rows + columns:
        x, out = torch.randn(sizes) * 30 - 500, torch.empty(sizes[0], sizes[2])
        pointers = (ctypes.c_void_p(t.data_ptr()) for t in (out, x))
        plans.append(log_sum_exp(*pointers, (ctypes.c_int64 * 3)(*sizes)).decode())
        torch.testing.assert_close(out, x.double().logsumexp(1).float())
    kernels = {plan.split()[0] for plan in plans}
    assert kernels == {"direct", "warp_rows", "short_rows", "slabs", "rows", "columns"}
    assert any("then=" in plan for plan in plans)
