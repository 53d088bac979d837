"""Stands in for NVRTC: g++ compiles the same source, to a library that the emulator loads."""

import hashlib
import os
import subprocess

from buildlib import sources
from fastops._specialize import jobs, nvrtc
from tests import emulator

ENTRY = """
template <typename Params>
static void run(void (*kernel)(Params), const void* params) {
  kernel(*static_cast<const Params*>(params));
}

using namespace fastops::fuse;
extern "C" [[gnu::visibility("default")]] void entry(const void* params) { run(%s, params); }
"""


class Compiler:
    version, why_math_differs = "g++", None

    def __init__(self):
        self.identity = hashlib.sha256(emulator.kernel_library_path().read_bytes()).hexdigest()
        for file in sorted(sources.KERNELS.glob("fuse/**/*.cuh")):
            self.identity = hashlib.sha256(self.identity.encode() + file.read_bytes()).hexdigest()

    def compile(self, source, target):
        includes = [f"-I{emulator.HERE}", f"-I{sources.KERNELS.parent}"]
        options = ["-std=c++20", "-shared", "-fno-strict-aliasing", *emulator.sanitizers()]
        # A temporary file would be removed under the compiler by a process that exits.
        with open(os.memfd_create("kernel"), "rb") as library:
            command = [*emulator.kernel_compiler(), *options, *includes, "-", "-xnone"]
            command += [
                emulator.kernel_library_path(),
                "-o",
                f"/proc/{os.getpid()}/fd/{library.fileno()}",
            ]
            text = source.text + ENTRY % source.kernel
            done = subprocess.run(command, input=text, capture_output=True, text=True)
            if done.returncode:
                raise nvrtc.CompileError(done.stderr)
            return library.read()


REAL = nvrtc.Compiler


def install():
    nvrtc.Compiler, nvrtc.target_of = Compiler, lambda device: "emulator"
    jobs.compiler.cache_clear()  # FASTOPS_SPECIALIZE=1 has loaded the real one.
