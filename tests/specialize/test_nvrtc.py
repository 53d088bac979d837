"""NVRTC compiles the generated source, which needs no GPU."""

import sys

import pytest
import torch

from buildlib import bundle
from fastops import _extension
from fastops._install import binaries
from fastops._specialize.nvrtc import CompileError, Source
from tests.emulator.compiler import REAL as Compiler
from tests.helpers import run_python

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="this torch brings no NVRTC")

# In a process of its own, since this one asks for each kernel only once.
LIST_SOURCES = """
import fastops
from fastops._specialize import jobs, switch
from tests import backend
from tests.fuse.checks import derivatives
from tests.helpers import sm_count
from tests.specialize.test_bits import BF16, CASES, adamw_steps, lists_of
backend.set_up()
switch.LEAST_ELEMENTS = 0
jobs.request = lambda waits, device, *source: print(source[:3])
fastops.specialize()
for case in ("a tail", "64-bit rows", "shifted rows", "long rows with edges", "channels last"):
    function, *inputs = CASES[case][1](sm_count())
    derivatives(fastops.fuse(function), inputs)
adamw_steps(lists_of(BF16), lists_of(BF16))
"""


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    monkeypatch.setattr(binaries, "KERNEL_SOURCES", tmp_path / "sources.zip")
    bundle.write_archive(binaries.KERNEL_SOURCES, bundle.kernel_sources())
    return Compiler()


@pytest.mark.slow
def test_every_kernel_compiles_for_old_and_new_gpus(compiler):
    done = run_python("-c", LIST_SOURCES)
    sources = [Source(*eval(line)) for line in done.stdout.splitlines()]
    assert len({source.header for source in sources}) == 5, done.stderr
    for number, source in enumerate(sources):
        code = compiler.compile(source, ("sm_75", "sm_80", "sm_90", "sm_120")[number % 4])
        assert code.startswith(b"\x7fELF") and source.name.split("<")[0].encode() in code


def test_a_failure_has_the_log(compiler):
    with pytest.raises(CompileError, match=r"NVRTC failed .*nowhere\.cuh"):
        compiler.compile(Source("nowhere.cuh", "kernel", [1]), "sm_90")


def test_a_missing_nvrtc(compiler, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(CompileError, match="NVRTC did not load"):
        Compiler()


def test_the_math_library_must_be_that_of_the_build(compiler, monkeypatch):
    monkeypatch.setattr(_extension, "record", {"cuda": compiler.version})
    assert compiler.why_math_differs is None
    monkeypatch.setattr(_extension, "record", {"cuda": "11.8"})
    assert f"11.8 in fastops and {compiler.version} in NVRTC" in compiler.why_math_differs


def test_the_cache_key_follows_the_headers_and_the_version(compiler, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: (0, 11, 8))
        other = Compiler()
    identities = {compiler.identity, Compiler().identity, other.identity}
    bundle.write_archive(binaries.KERNEL_SOURCES, bundle.kernel_sources() | {"new.h": b""})
    assert len(identities | {Compiler().identity}) == 3
