"""Which GPU is current while we allocate and launch, on a pretended machine that has two."""

import subprocess
from pathlib import Path

import pytest
from torch.utils import cpp_extension

from buildlib import sources, toolkit


def test_a_deferred_switch_and_a_copy_on_write_tensor(tmp_path):
    try:
        cuda = toolkit.find()
    except toolkit.CannotBuild as cause:
        pytest.skip(str(cause))
    program, (libraries,) = tmp_path / "two_gpus", cpp_extension.library_paths()
    includes = [*cpp_extension.include_paths(), cuda.home / "include", sources.BINDING]
    subprocess.run(
        [
            *("c++", "-std=c++20", "-rdynamic", Path(__file__).with_name("two_gpus.cpp")),
            *(f"-I{folder}" for folder in includes),
            "-Wl,--copy-dt-needed-entries",  # For the CUDA runtime that c10_cuda links to.
            *(f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-lc10_cuda", "-ltorch_cpu"),
            *("-o", program),
        ],
        check=True,
    )
    assert subprocess.check_output(program, text=True).splitlines() == [
        "allocated on 1",
        "torch says 0, really 1",
        "guarded 0",
        "allocated on 1",
        "back on 0",
    ]
