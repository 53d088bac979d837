"""The extension's source files, relative to the project's root."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UNIFIED_OPS = "build/unified_ops.cpp"


def _matching(*suffixes: str) -> list[str]:
    files = (path for path in (ROOT / "csrc").rglob("*") if path.suffix in suffixes)
    return sorted(path.relative_to(ROOT).as_posix() for path in files)


def translation_units() -> list[str]:
    """What to compile. The files of csrc/ops/ go in one unit, which this writes if it is stale.

    Each spends ten seconds on torch's headers, and one or two on its own code.
    """
    sources = _matching(".cpp", ".cu")
    ops = [source for source in sources if source.startswith("csrc/ops/")]
    text = "".join(f'#include "{source.removeprefix("csrc/")}"\n' for source in ops)
    write_if_changed(ROOT / UNIFIED_OPS, text)
    return [UNIFIED_OPS, *(source for source in sources if source not in ops)]


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def all_files() -> list[str]:
    return _matching(".cpp", ".cu", ".h", ".cuh")
