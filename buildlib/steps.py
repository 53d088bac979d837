"""The steps of a build, and two ways to run them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from buildlib import CannotBuild, sources

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Step:
    """`command` is followed by `-o output`."""

    output: Path
    command: Command
    inputs: Sequence[Path]

    @property
    def words(self) -> list[str]:
        return [*map(str, self.command), "-o", str(self.output)]


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def check_host_compiler() -> None:
    if not shutil.which(name := host_compiler()[0]):
        raise CannotBuild(f"the build found no C++ compiler named {name}. Install g++, or set CXX")


def job_count() -> int:
    return int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))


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
    lines = ["rule run", "  command = $line", "  description = Built $name"]
    for step in steps:
        line = shlex.join(step.words)
        lines.append(f"build {_escaped(step.output)}: run {' '.join(map(_escaped, step.inputs))}")
        lines += [
            f"  line = {line.replace('$', '$$')}",
            f"  name = {_escaped(Path(step.output.name))}",
        ]
    return "\n".join([*lines, ""])


def _execute(command: Command, folder: Path, variables: Mapping[str, str] | None = None) -> None:
    """Shows ninja's lines of progress as they come, and the rest only if the command fails."""
    pipe, lines = subprocess.PIPE, []
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if re.match(r"\[\d+/\d+] ", line):
                print(line, end="", file=sys.stderr, flush=True)
    if process.returncode:
        raise RuntimeError(f"fastops did not compile:\n{''.join(lines)}")


def run(steps: Sequence[Step], folder: Path, environment: Mapping[str, str]) -> None:
    """Through ninja, which skips a step whose command and inputs have not changed.

    `folder` keeps the record of what was built. Processes that share it take turns.
    """
    import fcntl  # Not on Windows, where the package installs with nothing compiled.

    variables = {**os.environ, **environment, "NINJA_STATUS": "[%f/%t] "}
    # For a ninja in an environment that was not activated.
    variables["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sources.write_if_changed(folder / "build.ninja", _manifest(steps))
        # Asked for everything at once, ninja would not start the compilers in the order given.
        outputs = {step.output for step in steps}
        compiled = [step.output for step in steps if outputs.isdisjoint(step.inputs)]
        for targets in (compiled, []):
            _execute(["ninja", "-j", str(job_count()), *targets], folder, variables)


def shared_library(
    output: Path, units: Sequence[Path], compiler: Command, search_path: list[Path]
) -> Path:
    """Builds host code for a test or a benchmark."""
    compiles = [compile_step(unit, output.parent, compiler, search_path) for unit in units]
    objects = [step.output for step in compiles]
    run(
        [*compiles, Step(output, [*host_compiler(), "-shared", *objects], objects)],
        output.parent,
        {},
    )
    return output


def run_without_ninja(steps: Sequence[Step], folder: Path) -> None:
    """Runs all but the last step side by side, and then the last, which links their outputs."""
    *compiles, link = steps
    with ThreadPoolExecutor(job_count()) as pool:
        list(pool.map(lambda step: _execute(step.words, folder), compiles))
    _execute(link.words, folder)
