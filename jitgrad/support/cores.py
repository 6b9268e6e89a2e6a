"""How many cores this process may keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def thread_count() -> int:
    setting = os.environ.get("JITGRAD_NUM_THREADS", "").strip()
    if not setting:
        return usable_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(
            f"JITGRAD_NUM_THREADS is {setting!r}. Set it to a positive integer, or unset it to use all cores."
        )
    return int(setting)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas(Path("/")))])


def cpu_quotas(root: Path) -> Iterator[float]:
    """In cores, those of the process's control groups and their parents, by which containers are limited.

    Threads beyond a quota spend it early, and then all of them stand still for the rest of its period.
    """
    for line in _words(root / "proc/self/cgroup", "\n"):
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container often has its own group mounted at the top, whatever name it is listed by.
        for folder in (path := PurePosixPath(group.lstrip("/")), *path.parents):
            place = root / "sys/fs/cgroup" / controllers / folder
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            match [word for name in names for word in _words(place / name, " ")]:
                case [quota, period] if quota.isdecimal():  # and not "max" or -1
                    yield int(quota) / int(period)


def _words(path: Path, separator: str) -> list[str]:
    with contextlib.suppress(OSError):
        return list(filter(None, os.fsdecode(path.read_bytes()).strip().split(separator)))
    return []
