"""Proves that the tests can fail: breaks a copy of the kernels in three ways, one after another."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What is broken: the file, its text, and what replaces that.
MUTATIONS = {
    "a tail": ("reduce/rows.cuh", "const int tail = body % N,", "const int tail = body % N / 2,"),
    "a barrier": ("reduce/rows.cuh", "= value;\n  sync_block();", "= value;"),
    "the NaN rule": (
        "functors/clamp_float.cu",
        "select(less(x, below), low, x)",
        "select(less_equal(below, x), x, low)",
    ),
}


def run_tests(folder: Path) -> tuple[int, str]:
    files = ["tests/ops/test_clamp_values.py", "tests/kernels/test_reduce_layouts.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=no", *files],
        cwd=folder,
        env={"CUDA_VISIBLE_DEVICES": "", "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    summary = re.findall(r"^\d+ (?:passed|failed).*", done.stdout, re.MULTILINE)
    return done.returncode, summary[-1] if summary else done.stdout + done.stderr


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name, "fastops")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
        for broken, (file, right, wrong) in MUTATIONS.items():
            path = copy / "csrc" / "kernels" / file
            source = path.read_text()
            if source.count(right) != 1:
                sys.exit(f"{file} no longer has the text that breaks {broken}")
            path.write_text(source.replace(right, wrong))
            status, summary = run_tests(copy)
            path.write_text(source)
            print(f"With {broken} broken: {summary}", flush=True)
            if status != 1 or "failed" not in summary:
                sys.exit("No test failed.")
        status, summary = run_tests(copy)
        print(f"With nothing broken: {summary}")
        sys.exit(status)


if __name__ == "__main__":
    main()
