"""Includes and imports point only down the layers of docs/design.md."""

import ast
import graphlib
import re

import pytest

from buildlib import sources

# What each folder of csrc/ may include, beside itself.
BELOW = {
    "kernels/core": [],
    "kernels/map": ["kernels/core/"],
    "kernels/reduce": ["kernels/core/"],
    "kernels/fuse": ["kernels/core/", "kernels/api.h"],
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


def test_python_imports_form_no_circle():
    modules = {
        ".".join(path.relative_to(sources.ROOT).with_suffix("").parts): path
        for path in (sources.ROOT / "fastops").rglob("*.py")
    }
    imports = {
        name: modules.keys()
        & {
            imported
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
            for imported in (node.module, *(f"{node.module}.{a.name}" for a in node.names))
        }
        for name, path in modules.items()
    }
    assert "fastops._extension" in imports["fastops._observe"]
    graphlib.TopologicalSorter(imports).prepare()
