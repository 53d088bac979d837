"""Includes and imports point only down the layers of docs/design.md."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from buildlib import sources

EVALUATOR = {
    "isa": [],
    "plan": ["isa"],
    "thread": ["isa", "plan"],
    "io": ["isa", "plan", "thread"],
    "interpreter": ["isa", "thread"],
    "kernels": ["isa", "plan", "thread", "io", "interpreter"],
}

# What each folder of csrc/ may include, beside itself.
BELOW = {
    "kernels/core": [],
    "kernels/map": ["kernels/core/"],
    "kernels/reduce": ["kernels/core/"],
    "kernels/random": ["kernels/core/", "kernels/api.h"],
    "kernels/fuse": ["kernels/core/", "kernels/api.h"],
    **{
        f"kernels/fuse/{name}": ["kernels/core/", "kernels/api.h"]
        + [f"kernels/fuse/{other}/" for other in below]
        for name, below in EVALUATOR.items()
    },
    "kernels/functors": ["kernels/"],
    "torch/runtime": ["kernels/api.h"],
    "torch/autograd": ["runtime/"],
    "torch/python": ["runtime/"],
    "torch/ops": ["runtime/", "autograd/", "python/"],
    "torch/fuse": ["runtime/", "autograd/", "python/", "ops/"],
}


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return files


@pytest.mark.parametrize("layer", BELOW)
def test_includes(layer):
    allowed = (*BELOW[layer], f"{layer.removeprefix('torch/')}/")
    for file in files_in(sources.ROOT / "csrc" / layer):
        assert [n for n in sources.quoted_includes(file) if not n.startswith(allowed)] == [], file


def test_the_kernel_library_has_no_torch_and_no_python():
    for file in files_in(sources.KERNELS):
        assert not re.search(r"#include <(torch|ATen|c10|pybind11|Python)", file.read_text()), file


def lint_imports(folder):
    """Against the contracts in pyproject.toml."""
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_imports():
    done = lint_imports(sources.ROOT)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("_fuse/ir/symbols.py", "from fastops import fuse"),
        ("_fuse/ir/symbols.py", "import fastops._fuse.ir.graph"),
        ("_fuse/trace/tracer.py", "from fastops._fuse.schedule import partition"),
        ("_ops/copy.py", "from fastops import nn"),
    ],
)
def test_an_import_that_points_up_is_found(file, line, tmp_path):
    ignored = shutil.ignore_patterns("_lib", "__pycache__")
    shutil.copytree(sources.ROOT / "fastops", tmp_path / "fastops", ignore=ignored)
    shutil.copy(sources.ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / "fastops" / file).open("a") as source:
        print(line, file=source)
    assert "BROKEN" in lint_imports(tmp_path).stdout
