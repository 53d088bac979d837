"""A build compiles only what has changed."""

from pathlib import Path

import pytest

from buildlib import binding, kernel_library, sources, steps
from buildlib.toolkit import Toolkit

HOPPER = ["-gencode=arch=compute_90,code=sm_90"]


def kernel_steps(home="/cuda", version=(13, 0, 88), architectures=HOPPER):
    return kernel_library.cuda_steps(Path("/objects"), Toolkit(Path(home), version), architectures)


def test_the_kernels_depend_on_the_compiler_and_not_on_where_it_is():
    assert kernel_steps(home="/tmp/pip-build-env-1/cuda") == kernel_steps()
    for other in (kernel_steps(version=(13, 1, 0)), kernel_steps(architectures=["-arch=sm_80"])):
        assert not {step.output for step in other} & {step.output for step in kernel_steps()}


def test_the_kernels_do_not_depend_on_torch():
    for step in kernel_steps():
        assert not [word for word in step.command if str(binding.TORCH) in str(word)]
        assert not [path for path in step.inputs if sources.BINDING in path.parents]


def test_only_the_steps_that_read_a_changed_header_run_again(tmp_path):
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
    assert build() == first
    (tmp_path / "inner.h").write_text("int changed;\n")
    assert [now == then for now, then in zip(build(), first, strict=True)] == [False, True]

    (tmp_path / "inner.h").write_text("#error broken\n")
    with pytest.raises(RuntimeError, match="#error broken"):
        build()
