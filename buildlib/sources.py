"""The extension's source files, relative to the project's root."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def _matching(*suffixes: str) -> list[str]:
    files = (path for path in (ROOT / "csrc").rglob("*") if path.suffix in suffixes)
    return sorted(path.relative_to(ROOT).as_posix() for path in files)


def all_sources() -> list[str]:
    return _matching(".cpp", ".cu")


def all_headers() -> list[str]:
    return _matching(".h", ".cuh")
