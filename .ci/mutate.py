"""Proves that the tests can fail: breaks a copy of the source in several ways, one at a time."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TESTS = [
    "tests/ops/test_clamp_values.py",
    "tests/kernels/test_reduce_layouts.py",
    "tests/fuse/test_kernels.py",
    "tests/fuse/test_peephole.py",
    "tests/fuse/test_reduction_kernels.py",
]


class Mutation(NamedTuple):
    file: str  # In csrc/kernels/.
    right: str
    wrong: str


MUTATIONS = {
    "a row's tail": Mutation("reduce/rows.cuh", "tail = body % N,", "tail = body % N / 2,"),
    "a barrier": Mutation("core/monoids.cuh", "= of_warp;\n  sync_block();", "= of_warp;"),
    "the NaN rule": Mutation(
        "functors/clamp_float.cu",
        "select(less(x, below), low, x)",
        "select(less_equal(below, x), x, low)",
    ),
    "an opcode": Mutation(
        "fuse/interpreter/evaluator.cuh", "add_product(-1.0f)", "add_product(1.0f)"
    ),
    "a pair's second slot": Mutation("fuse/isa/code.cpp", "? offset(last) :", "? offset(first) :"),
    "a ragged row's bounds": Mutation("fuse/thread/row_tile.cuh", "i < count;", "i <= count;"),
    "the double buffer": Mutation("fuse/thread/row_group.cuh", "place_ ^= kWarpPartialBytes;", ""),
    "an accumulator's identity": Mutation(
        "fuse/plan/reduction_outputs.cpp", "identity_of<double>(op)", "0"
    ),
    "a loop-invariant input": Mutation("fuse/plan/plan.cpp", "distance % period == 0 &&", ""),
}


def run_tests(folder: Path) -> tuple[int, str]:
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=no", "--exitfirst", *TESTS],
        cwd=folder,
        env={"CUDA_VISIBLE_DEVICES": "", "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    summary = re.findall(r"^\d+ (?:passed|failed).*", done.stdout, re.MULTILINE)
    return done.returncode, summary[-1] if summary else done.stdout + done.stderr


def main() -> None:
    survivors = []
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name, "fastops")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
        status, summary = run_tests(copy)
        print(f"With nothing broken: {summary}", flush=True)
        if status:
            sys.exit(status)
        for broken, (file, right, wrong) in MUTATIONS.items():
            path = copy / "csrc" / "kernels" / file
            source = path.read_text()
            if source.count(right) != 1:
                sys.exit(f"{file} no longer has the text that breaks {broken}")
            path.write_text(source.replace(right, wrong))
            _, summary = run_tests(copy)
            path.write_text(source)
            print(f"With {broken} broken: {summary}", flush=True)
            # A mutation that does not compile proves nothing.
            if not re.match(r"\d+ failed", summary):
                survivors.append(broken)
    sys.exit(f"No test noticed: {', '.join(survivors)}" if survivors else 0)


if __name__ == "__main__":
    main()
