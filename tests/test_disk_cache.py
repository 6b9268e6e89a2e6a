"""Whatever happens to the disk cache, it gives the right bytes."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from jitgrad.backends import disk_cache
from jitgrad.backends.disk_cache import cached

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JITGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_each_key_is_built_once(folder):
    assert [cached("a", lambda: b"first"), cached("b", lambda: b"")] == [b"first", b""]
    assert [cached("a", lambda: b"again"), cached("b", lambda: b"again")] == [b"first", b""]
    assert len(files(folder)) == 2


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:10], lambda x: x[:-1], lambda x: x[:-1] + b"?"]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    cached("key", lambda: b"old")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert [cached("key", lambda: b"new"), cached("key", lambda: b"newer")] == [b"new", b"new"]


def test_an_entry_is_valid_only_under_its_own_key(folder):
    cached("a", lambda: b"a"), cached("b", lambda: b"b")
    first, second = files(folder)
    first.write_bytes(second.read_bytes())
    assert [cached("a", lambda: b"a"), cached("b", lambda: b"b")] == [b"a", b"b"]


@posix_only
def test_entries_are_private_and_others_are_not_trusted(folder):
    cached("key", lambda: b"old")
    (path,) = files(folder)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, path.parent, path)] == [0o700, 0o700, 0o600]
    path.chmod(0o666)
    assert cached("key", lambda: b"new") == b"new"


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file")
    assert [cached("key", lambda: b"1"), cached("key", lambda: b"2")] == [b"1", b"2"]


def test_no_home_folder(monkeypatch):
    monkeypatch.setenv("JITGRAD_CACHE_DIR", "~no-such-user/cache")
    monkeypatch.setattr(disk_cache, "_write", lambda path, content: None)
    assert cached("key", lambda: b"code") == b"code"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_still_serves_what_it_has(folder, monkeypatch, code):
    def refuse(*args):
        raise OSError(code, os.strerror(code))

    cached("old", lambda: b"old")
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert [cached("old", lambda: b"again"), cached("new", lambda: b"new")] == [b"old", b"new"]
    assert len(files(folder)) == 1


def test_errors_of_the_build_propagate(folder):
    with pytest.raises(FileNotFoundError):
        cached("key", (folder / "missing").read_bytes)
    assert not files(folder)


def test_the_least_recently_used_entries_go_and_nothing_else(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_FOLDERS", 1)
    monkeypatch.setattr(disk_cache, "_FOLDER_BYTES", 3 * 4096)
    for age, key in enumerate("abc"):
        known = set(files(folder))
        cached(key, lambda: b"kept")
        (path,) = set(files(folder)) - known
        os.utime(path, (age, age))
    notes = path.with_name("notes.txt")
    notes.write_bytes(bytes(1 << 16))
    cached("a", lambda: b"rebuilt"), cached("d", lambda: b"kept")
    assert [cached(key, lambda: b"rebuilt") for key in "acdb"] == [b"kept", b"kept", b"kept", b"rebuilt"]
    assert notes.exists()


def test_concurrent_writers(folder):
    payload = os.urandom(1 << 18)
    with ThreadPoolExecutor(4) as writers:
        assert set(writers.map(lambda k: cached(str(k // 8), lambda: payload), range(64))) == {payload}
    assert len(files(folder)) == 8
