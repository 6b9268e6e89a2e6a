"""Compiled code, kept between processes. Any fault of the cache costs a recompile and nothing else.

An entry is a checksum followed by the payload. Entries are spread over folders that are bounded
separately, so that making room for one never scans the whole cache.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from jitgrad.support.threads import once

_FOLDERS = 64
_FOLDER_BYTES = 8 << 20
_SCANS = 32  # of a folder, on average, while as much is written as it holds
_BLOCK_BYTES = 4096  # the least that a file takes
_SUFFIX = ".jitgrad"  # nothing else is ever deleted, whatever folder the user names
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(
        os.path.expanduser(os.environ.get("JITGRAD_CACHE_DIR") or platformdirs.user_cache_dir("jitgrad"))
    )


@once
def _package_digest() -> str:
    folders = os.walk(Path(__file__).parents[1])
    paths = [os.path.join(at, name) for at, _, names in folders for name in names if name.endswith(".py")]
    versions = [(path, (x := os.stat(path)).st_size, x.st_mtime_ns) for path in sorted(paths)]
    digest = hashlib.sha256(ascii((sys.version, np.__version__, versions)).encode())
    return digest.hexdigest() if paths else ""


def of_this_package(key: str) -> str | None:
    """A key for what depends on our own source too. There is none if that is not in files."""
    return f"{_package_digest()} {key}" if _package_digest() else None


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or once returned for this key. The key holds all that the result depends on."""
    if (payload := fetch(key)) is None:
        store(key, payload := build())
    return payload


def has(key: str) -> bool:
    return os.path.exists(_entry(key)[0])


def fetch(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return _read(*_entry(key))
    return None


def store(key: str, payload: bytes) -> None:
    path, name = _entry(key)
    with contextlib.suppress(OSError):
        _write(path, _checksum(name, payload) + payload)
        # A scan takes milliseconds. The name, which is as good as random, says whether one is due.
        if name[1] / 256 < _SCANS * max(len(payload), _BLOCK_BYTES) / _FOLDER_BYTES:
            _trim(path.parent)


def _entry(key: str) -> tuple[Path, bytes]:
    name = hashlib.sha256(key.encode(errors="surrogatepass")).digest()
    return directory() / f"{name[0] % _FOLDERS:02x}" / (name.hex() + _SUFFIX), name


def _checksum(name: bytes, payload: bytes) -> bytes:
    return hashlib.sha256(name + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are executed, so one that another user could have written is not trusted."""
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _read(path: Path, name: bytes) -> bytes | None:
    with path.open("rb") as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _checksum(name, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # recently used entries are the last to go
    return payload


def _write(path: Path, content: bytes) -> None:
    for folder in () if path.parent.is_dir() else (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def _trim(folder: Path) -> None:
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += max(status.st_size, _BLOCK_BYTES)
        if total > _FOLDER_BYTES:
            Path(path).unlink(missing_ok=True)
