"""Compiled kernels on disk, a file for each.

A file has the SHA-256 of its own name and the machine code, and then that code. It appears whole,
by a rename, so any number of processes may share a folder with no lock.
"""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp

from fastops._install import binaries

MAX_BYTES = 256 * 2**20
_SUFFIX = ".kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("FASTOPS_CACHE_DIR") or binaries.user_cache() / "kernels")


def name_for(*key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest() + _SUFFIX


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _check_private(path: Path, status: os.stat_result) -> None:
    """The files are code that this process will run. Root may have filled an image with them."""
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {path}")


def read(name: str) -> bytes | None:
    """None if there is no such file. Raises an OSError if it cannot be used."""
    path = folder() / name
    try:
        with path.open("rb") as file:
            _check_private(path, os.fstat(file.fileno()))
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except FileNotFoundError:
        return None
    if digest != _digest(name, code):
        raise OSError(f"{path} is damaged")
    with suppress(OSError):  # The folder may be read-only.
        os.utime(path)
    return code


def write(name: str, code: bytes) -> None:
    where = folder()
    where.mkdir(mode=0o700, parents=True, exist_ok=True)
    # With the same suffix, what a killed process leaves behind is evicted in its turn.
    descriptor, unfinished = mkstemp(dir=where, suffix=_SUFFIX)
    try:
        with open(descriptor, "wb") as file:
            file.write(_digest(name, code) + code)
        os.replace(unfinished, where / name)
    finally:
        Path(unfinished).unlink(missing_ok=True)
    _evict()


def files() -> dict[Path, os.stat_result]:
    found = {}
    for path in folder().glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return found


def _evict() -> None:
    """Keeps those that were used last."""
    total = 0
    for path, status in sorted(files().items(), key=lambda item: -item[1].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
