"""Compiles a specialized kernel with the NVRTC that torch's wheels depend on."""

import hashlib
import re
from typing import Any, NamedTuple
from zipfile import ZipFile

import torch

from fastops import _extension
from fastops._install import binaries

# The evaluator's steps are rounded one by one. NVRTC keeps to that, but ptxas would contract them.
_OPTIONS = ("-std=c++20", "-default-device", "--ptxas-options=--fmad=false")
_STANDARD_LIBRARY = "kernels/nvrtc/std.cuh"
_STANDARD_HEADER = re.compile(rb"^#include <(\w+)>", re.MULTILINE)


class CompileError(Exception):
    pass


class Source(NamedTuple):
    """A KernelSource of csrc/kernels/core/call.h."""

    header: str
    name: str
    numbers: list[int]

    @property
    def text(self) -> str:
        numbers = ",".join(map(str, self.numbers))
        return f'#define FASTOPS_SPECIALIZATION {numbers}\n#include "{self.header}"\n'

    @property
    def kernel(self) -> str:
        return f"fastops::fuse::{self.name}"


def target_of(device: torch.device) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def _own_headers() -> dict[bytes, bytes]:
    with ZipFile(binaries.KERNEL_SOURCES) as archive:
        own = {name.encode(): archive.read(name) for name in archive.namelist()}
    standard = {name for text in own.values() for name in _STANDARD_HEADER.findall(text)}
    return own | dict.fromkeys(sorted(standard), f'#include "{_STANDARD_LIBRARY}"'.encode())


class Compiler:
    """Making one loads NVRTC, or raises a CompileError."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc
            from cuda.pathfinder import find_nvidia_header_directory

            self._nvrtc: Any = nvrtc
            self.version = "{}.{}".format(*self._call("Version"))
            self._cuda_headers = find_nvidia_header_directory("cudart")
            self._headers = _own_headers()
        except (ImportError, OSError, RuntimeError) as error:
            raise CompileError(f"NVRTC did not load ({error})") from None
        if not self._cuda_headers:
            raise CompileError("CUDA's headers, such as cuda_fp16.h, were not found")
        # All that machine code depends on, beside its source and its target.
        inputs = self.version, _OPTIONS, self._headers
        self.identity = hashlib.sha256(repr(inputs).encode()).hexdigest()

    @property
    def why_math_differs(self) -> str | None:
        """CUDA 13.2 changed erf and expm1, for example."""
        built = _extension.record["cuda"]
        if built == self.version:
            return None
        return (
            f"it calls CUDA's math library, which is {built} in fastops and {self.version} in NVRTC"
        )

    def compile(self, source: Source, target: str) -> bytes:
        names, texts = list(self._headers), list(self._headers.values())
        [program] = self._call(
            "CreateProgram", source.text.encode(), b"specialized.cu", len(names), texts, names
        )
        options = [x.encode() for x in (*_OPTIONS, f"-arch={target}", f"-I{self._cuda_headers}")]
        try:
            self._call("AddNameExpression", program, source.kernel.encode())
            self._call("CompileProgram", program, len(options), options)
            return self._read("CUBIN", program)
        except RuntimeError as error:
            log = self._read("ProgramLog", program).decode(errors="replace").strip("\0\n")
            raise CompileError(f"NVRTC failed ({error}): {log}") from None
        finally:
            self._call("DestroyProgram", program)

    def _call(self, function: str, *args: object) -> list[Any]:
        """It releases the GIL."""
        status, *results = getattr(self._nvrtc, f"nvrtc{function}")(*args)
        if status:
            raise RuntimeError(status.name)
        return list(results)

    def _read(self, what: str, program: object) -> bytes:
        buffer = bytearray(*self._call(f"Get{what}Size", program))
        self._call(f"Get{what}", program, buffer)
        return bytes(buffer)
