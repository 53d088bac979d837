"""Runs compilers through ninja, which skips a step whose command and inputs have not changed."""

import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildlib import sources

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Step:
    """`command` is followed by `-o output`."""

    output: Path
    command: Command
    inputs: Sequence[Path]


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def compile_step(source: Path, folder: Path, compiler: Command, search_path: list[Path]) -> Step:
    name = source.relative_to(folder if folder in source.parents else sources.ROOT)
    includes = [f"-I{path}" for path in search_path]
    return Step(
        folder / f"{name}.o",
        [*compiler, *includes, "-c", source],
        sources.with_headers(source, search_path),
    )


def _escaped(path: Path) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def _manifest(steps: Sequence[Step]) -> str:
    lines = ["rule run", "  command = $line", "  description = $out"]
    for step in steps:
        line = shlex.join(map(str, [*step.command, "-o", step.output]))
        lines.append(f"build {_escaped(step.output)}: run {' '.join(map(_escaped, step.inputs))}")
        lines.append(f"  line = {line.replace('$', '$$')}")
    return "\n".join([*lines, ""])


def run(steps: Sequence[Step], folder: Path, environment: Mapping[str, str]) -> None:
    """`folder` keeps the record of what was built. Processes that share it take turns."""
    variables = {**os.environ, **environment}
    # For a ninja in an environment that was not activated.
    variables["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sources.write_if_changed(folder / "build.ninja", _manifest(steps))
        done = subprocess.run(
            ["ninja", "-j", jobs],
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(f"fastops did not compile:\n{done.stdout}")
