"""Which GPUs a build is for, what it ships, and that it compiles only what has changed."""

import importlib
import os
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import packaging
import pytest
import setuptools
import torch

from buildlib import (
    CannotBuild,
    architectures,
    binding,
    bundle,
    kernel_library,
    source_install,
    sources,
    steps,
    toolkit,
)
from buildlib.toolkit import Toolkit
from fastops._install import binaries

KNOWN = frozenset({70, 75, 80, 86, 90, 100, 120})


@pytest.fixture
def kernel_steps(tmp_path):
    def plan(home="/cuda", version=(13, 0, 88), gpus="9.0"):
        cuda = Toolkit(Path(home), version, KNOWN, has_jump_tables=True)
        return kernel_library.cuda_steps(tmp_path, cuda, architectures.parse(gpus))

    return plan


def chosen_for(wanted):
    return architectures.describe(architectures.choose(wanted, KNOWN))


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [
        ("9.0", "9.0"),
        ("12.0+PTX 8.0,7.5", "7.5;8.0;12.0+PTX"),
        ("9.0a;9.0+PTX", "9.0+PTX"),
        ("Ampere", "8.0;8.6+PTX"),
        ("6.1;7.0;8.0", "8.0"),
        ("7.0+PTX", "7.5+PTX"),  # The PTX was meant for every newer GPU.
        ("13.0", "12.0+PTX"),  # Newer than the compiler.
    ],
)
def test_architectures_are_those_that_can_be_served(asked, chosen):
    assert chosen_for(architectures.parse(asked)) == chosen


def test_old_gpus_alone_are_a_cause_and_a_misspelling_is_an_error():
    with pytest.raises(CannotBuild, match=r"7\.5 or later.*7\.0 alone"):
        chosen_for(architectures.parse("7.0"))
    with pytest.raises(ValueError, match="'sm_90' is no GPU architecture"):
        architectures.parse("sm_90")


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [([], "8.0;9.0+PTX"), ([(9, 0), (8, 6), (9, 0)], "8.6;9.0+PTX"), ([(7, 0), (8, 0)], "8.0+PTX")],
)
def test_the_default_is_the_visible_gpus(monkeypatch, visible, chosen):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible))
    monkeypatch.setattr(torch.cuda, "get_device_capability", visible.__getitem__)
    assert chosen_for(source_install.wanted_architectures()) == chosen


@pytest.mark.parametrize(
    ("hip", "cuda", "compiler", "cause"),
    [
        ("7.1", None, "c++", "is for ROCm"),
        (None, None, "c++", "has no CUDA support"),
        (None, "13.0", "absent++", "no C++ compiler named absent++"),
        (None, "11.8", "c++", "no nvcc for CUDA 11"),
    ],
)
def test_a_build_that_cannot_compile_records_why(monkeypatch, tmp_path, hip, cuda, compiler, cause):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(binaries, "SHIPPED", tmp_path)
    source_install.build(tmp_path)
    assert cause in binaries.read_record()["not_built"]


@pytest.mark.slow
def test_the_shipped_sources_suffice_and_name_a_binding_that_is_found(monkeypatch, tmp_path):
    shipped, unpacked, library = tmp_path / "lib", tmp_path / "sources", tmp_path / "library.so"
    shipped.mkdir()
    library.touch()
    bundle.add_kernels(shipped, library, "13.0", "9.0")
    with ZipFile(shipped / binaries.BINDING_SOURCES.name) as archive:
        archive.extractall(unpacked)
    for file in [*unpacked.rglob("*.h"), *unpacked.rglob("*.cpp")]:
        for name in sources.quoted_includes(file):
            assert (unpacked / "csrc" / name).exists() or (unpacked / "csrc/torch" / name).exists()

    script = "from buildlib import binding; print(binding.__file__, binding.installed_name())"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=unpacked, text=True)
    module, name = output.split()
    assert unpacked in Path(module).parents
    (shipped / name).touch()
    monkeypatch.setattr(binaries, "SHIPPED", shipped)
    found = binaries.bindings(binaries.read_record())
    assert binaries.Binding(shipped / name, torch.__version__) in found


@pytest.mark.parametrize("is_editable", [False, True])
def test_only_an_editable_install_keeps_other_bindings_of_the_same_sources(tmp_path, is_editable):
    (folder := tmp_path / "lib").mkdir()
    other, new = bundle.binding_name("2.12.0"), tmp_path / "build.json"
    for path in (folder / other, folder / "binding-of-other-sources.so", new):
        path.touch()
    bundle.install([new], folder, keep_bindings=is_editable)
    assert {path.name for path in folder.iterdir()} == {new.name, *[other] * is_editable}


def test_the_kernels_depend_on_the_compiler_and_not_on_where_it_is(kernel_steps):
    assert kernel_steps(home="/tmp/pip-build-env-1/cuda") == kernel_steps()
    for other in (kernel_steps(version=(13, 1, 0)), kernel_steps(gpus="8.0")):
        assert not {step.output for step in other} & {step.output for step in kernel_steps()}


@pytest.mark.parametrize("chosen", ["g++-12", "ccache g++-12 -pipe"])
def test_nvcc_uses_the_chosen_compiler(kernel_steps, monkeypatch, chosen):
    monkeypatch.setenv("CXX", chosen)
    commands = [step.words for step in kernel_steps() if step.command[0] == "nvcc"]
    assert {words[words.index("-ccbin") + 1] for words in commands} == {"g++-12"}


@pytest.mark.parametrize(("minor", "works"), [(0, False), (1, False), (2, True)])
def test_an_nvcc_that_would_fail_is_passed_over(monkeypatch, minor, works):
    found = Toolkit(Path("/cuda"), (12, minor, 0), KNOWN, has_jump_tables=False)
    monkeypatch.setattr(toolkit, "_inspect", lambda _: found)
    assert (found in toolkit.installed()) == works


@pytest.mark.slow
def test_nvcc_compiles_beside_a_glibc_that_declares_rsqrt(tmp_path):
    if not (found := toolkit.installed()):
        pytest.skip("there is no nvcc")
    # What glibc 2.42 adds to this machine's header.
    (header := tmp_path / "include/bits/mathcalls.h").parent.mkdir(parents=True)
    header.write_text(
        "#ifndef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23\n"
        "#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 1\n#endif\n"
        "#include_next <bits/mathcalls.h>\n"
        "#if __GLIBC_USE_IEC_60559_FUNCS_EXT_C23\n__MATHCALL (rsqrt,, (_Mdouble_ __x));\n#endif\n"
    )
    plan = kernel_library.cuda_steps(tmp_path, found[0], architectures.parse("9.0"))
    (step,) = (x for x in plan if x.output.name == "gpu.cu.o")
    step.output.parent.mkdir(parents=True)
    environment = os.environ | found[0].environment(str(header.parents[1]))
    subprocess.run(step.words, env=environment, check=True)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs an activated environment")
@pytest.mark.slow
def test_a_build_in_a_virtual_environment_of_pips_borrows_the_targets_torch(tmp_path):
    venv.create(folder := tmp_path / "pip-build-env-1", symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for module in (packaging, setuptools, importlib.import_module("_distutils_hack")):
        (packages / module.__name__).symlink_to(Path(module.__file__).parent)
    script = "import build_backend; print(*build_backend.get_requires_for_build_wheel())"
    output = subprocess.check_output(
        [folder / "bin/python", "-c", script + "; import torch; print(torch.__file__)"],
        cwd=sources.ROOT,
        env={"PATH": os.defpath},
        text=True,
    )
    requirements, borrowed = output.splitlines()
    assert "torch" not in requirements
    assert borrowed == torch.__file__


def test_the_kernels_do_not_depend_on_torch(kernel_steps):
    for step in kernel_steps():
        assert not [word for word in step.command if str(binding.TORCH) in str(word)]
        assert not [path for path in step.inputs if sources.BINDING in path.parents]


@pytest.mark.slow
def test_only_the_steps_that_read_a_changed_header_run_again(tmp_path, capsys):
    for name, text in {
        "inner.h": "",
        "outer.h": '#include "inner.h"\n',
        "reads.cpp": '#include "outer.h"\n',
        "apart.cpp": "",
    }.items():
        (tmp_path / name).write_text(text)
    plan = [
        steps.compile_step(tmp_path / name, tmp_path, steps.host_compiler(), [])
        for name in ("reads.cpp", "apart.cpp")
    ]

    def build():
        steps.run(plan, tmp_path, {})
        return [step.output.stat().st_mtime_ns for step in plan]

    first = build()
    assert "Built reads.cpp.o" in capsys.readouterr().err
    assert build() == first
    assert capsys.readouterr().err == ""
    (tmp_path / "inner.h").write_text("int changed;\n")
    assert [now == then for now, then in zip(build(), first, strict=True)] == [False, True]

    (tmp_path / "inner.h").write_text("#error broken\n")
    with pytest.raises(RuntimeError, match="#error broken"):
        build()
