"""A functor that asks the elementwise engine for what it cannot do does not compile."""

import subprocess

import pytest

from buildlib import sources
from tests import emulator

pytestmark = pytest.mark.slow

WITH_POSITION = ".takes = Takes::kPositionAndVectors"


def compile_errors(element, inputs, traits):
    program = f"""
#include "kernels/map/functor.cuh"
using namespace fastops::map;
struct Functor {{
  using Out = {element};
  using Inputs = std::tuple<{", ".join([element] * inputs)}>;
  static constexpr Traits kTraits{{{traits}}};
}};
constexpr CompiledKernels kKernels = compiled_kernels<Functor>();
"""
    folders = [f"-I{emulator.HERE}", f"-I{sources.KERNELS.parent}"]
    command = [*emulator.kernel_compiler(), "-std=c++20", *folders, "-fsyntax-only", "-"]
    return subprocess.run(command, input=program, capture_output=True, text=True).stderr


def test_every_slot_may_be_used():
    traits = f"{WITH_POSITION}, .saved_bits = BitsUse::kWrites, .broadcast_params = 2"
    assert compile_errors("uint16_t", 1, traits) == ""


@pytest.mark.parametrize(
    ("element", "inputs", "traits", "message"),
    [
        ("uint8_t", 1, f"{WITH_POSITION}, .saved_bits = BitsUse::kWrites", "must fit in a byte"),
        ("float", 1, ".saved_bits = BitsUse::kReads", "need the position"),
        ("float", 1, ".has_second_output = true", "two outputs need vectors"),
        (
            "float",
            1,
            f"{WITH_POSITION}, .broadcast_params = 1, .has_second_output = true",
            "a second output and",
        ),
        (
            "float",
            3,
            f"{WITH_POSITION}, .broadcast_params = 2",
            "the operands and the side operands",
        ),
    ],
)
def test_what_is_not_supported(element, inputs, traits, message):
    errors = compile_errors(element, inputs, traits).splitlines()
    assert any("static assertion failed" in line and message in line for line in errors), errors
