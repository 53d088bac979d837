"""The code that the emulator stands in for, with CUDA's answers pretended."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from buildlib import CannotBuild, sources, toolkit


@pytest.fixture
def cuda():
    if not torch.version.cuda:
        pytest.skip("this torch has no CUDA support")
    try:
        return toolkit.find_for_torch(torch.version.cuda)
    except CannotBuild as cause:
        pytest.skip(str(cause))


@pytest.mark.slow
def test_the_current_device_stream_allocator_and_generator_on_two_gpus(cuda, tmp_path):
    program, (libraries,) = tmp_path / "two_gpus", cpp_extension.library_paths()
    includes = [*cpp_extension.include_paths(), cuda.home / "include", sources.BINDING]
    subprocess.run(
        [
            *("c++", "-std=c++20", "-rdynamic", Path(__file__).with_name("two_gpus.cpp")),
            *(f"-I{folder}" for folder in includes),
            "-Wl,--copy-dt-needed-entries",  # For the CUDA runtime that c10_cuda links to.
            *(f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-lc10_cuda", "-ltorch_cpu"),
            # Loading it tells torch's interfaces for any device about CUDA.
            *("-Wl,--no-as-needed", "-ltorch_cuda", "-Wl,--allow-shlib-undefined"),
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
        "streams 0 and 4096",
        "the caching allocator: 1",
        *("offset 0", "offset 8", "offset 0"),
    ]


@pytest.mark.slow
def test_each_obstacle_is_told_from_the_others(cuda, tmp_path):
    program, source = tmp_path / "obstacles", Path(__file__).with_name("obstacles.cu")
    pretended = (
        "cudaGetDevice",
        "cudaDeviceGetAttribute",
        "cudaFuncGetAttributes",
        "cudaDriverGetVersion",
    )
    subprocess.run(
        [
            *("nvcc", "-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_75"),
            *(f"-Xlinker=--wrap={name}" for name in pretended),
            *(f"-I{sources.KERNELS.parent}", source, sources.KERNELS / "gpu.cu", "-o", program),
        ],
        env=os.environ | cuda.environment(),
        check=True,
    )
    assert subprocess.check_output(program, text=True).splitlines() == [
        "7.0, cudaErrorNoKernelImageForDevice: old GPU, 0 SMs",
        "7.5, cudaSuccess: none, 40 SMs",
        "12.0, cudaErrorMemoryAllocation: none, 40 SMs",
        "8.0, cudaErrorNoKernelImageForDevice: no code, 0 SMs",
        "9.0, cudaErrorInsufficientDriver: old driver, 0 SMs",
        "9.0, cudaErrorUnsupportedPtxVersion: PTX too new, 0 SMs",
        "9.0, cudaErrorJitCompilationDisabled: PTX compiler off, 0 SMs",
        "9.0, cudaErrorJitCompilerNotFound: PTX compiler failed, 0 SMs",
        "driver 12000: large parameters 0, 65536 shared bytes",
        "driver 12010: large parameters 1, 65536 shared bytes",
    ]
