"""The compiled kernels on disk."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastops._specialize import cache

NAME, OTHER = cache.name_for("one"), cache.name_for("other")


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.delenv("FASTOPS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "fastops" / "kernels"


def test_only_its_user_can_reach_it(folder):
    assert cache.read(NAME) is None
    cache.write(NAME, b"code")
    assert (cache.read(NAME), cache.read(OTHER)) == (b"code", None)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, folder / NAME)] == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x + b"!", lambda x: x[:-1] + b"!"]
)
def test_a_damaged_file_is_refused(damage, folder):
    cache.write(NAME, b"code")
    (folder / NAME).write_bytes(damage((folder / NAME).read_bytes()))
    with pytest.raises(OSError, match="is damaged"):
        cache.read(NAME)


def test_another_kernels_file_is_refused(folder):
    cache.write(OTHER, b"code")
    (folder / OTHER).rename(folder / NAME)
    with pytest.raises(OSError, match="is damaged"):
        cache.read(NAME)


def test_a_file_that_others_could_change_is_refused(folder):
    cache.write(NAME, b"code")
    (folder / NAME).chmod(0o444)
    assert cache.read(NAME) == b"code"
    (folder / NAME).chmod(0o664)
    with pytest.raises(PermissionError, match="other users"):
        cache.read(NAME)


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(OSError, match="No space"):
        cache.write(NAME, b"code")
    assert not list(folder.iterdir())


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    names = [cache.name_for(number) for number in range(4)]
    for seconds, name in enumerate(names[:3]):
        cache.write(name, bytes(1000))
        os.utime(folder / name, (seconds, seconds))
    (folder / "notes.txt").write_bytes(bytes(5000))
    cache.read(names[0])
    cache.write(names[3], bytes(1000))
    assert {x.name for x in folder.iterdir()} == {names[0], *names[2:], "notes.txt"}


def test_readers_see_whole_files_while_others_write():
    code = os.urandom(200_000)

    def write_and_read(_):
        cache.write(NAME, code)
        return cache.read(NAME)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(200))) == {code}
