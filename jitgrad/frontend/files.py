"""Reading a file. What is read is a constant, under a guard on the file's contents, until those change."""

from __future__ import annotations

import hashlib
import io
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from jitgrad.frontend.purity import holds_objects, package_of
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.kinds import MISSING, bound_to
from jitgrad.tracer.trace import Retrace

_PARSERS = {
    "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromfile", "pandas.read_csv", "pandas.read_table",
    "pandas.read_fwf",
}  # fmt: skip
_LAZY_OPTIONS = {"chunksize", "iterator", "mmap_mode", "opener"}
_READING = {"read", "readline", "readlines", "__next__", "seek", "tell", "close", "__enter__", "__exit__"}


def _digest(path: Any) -> bytes | None:
    if not os.path.isfile(path):  # as a pipe, which reading would use up
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _only_reads(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if not args or not isinstance(args[0], str | pathlib.Path) or _LAZY_OPTIONS & kwargs.keys():
        return False
    if function is io.open:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        return type(mode) is str and set(mode) <= set("rbt")
    name = f"{package_of(function)}.{getattr(function, '__name__', '')}"
    return name in _PARSERS or (name == "numpy.load" and len(args) == 1 and str(args[0]).endswith(".npy"))


def read(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call that only reads a file whose contents have not changed so far; else `MISSING`."""
    guards = current_guards()
    if id(bound_to(function)) in guards.files and function.__name__ in _READING:
        return function(*dispatch.concrete(args), **kwargs)
    if not _only_reads(function, args, kwargs) or holds_objects((args, kwargs)) or is_traced(args, kwargs):
        return MISSING
    path, trace = args[0], guards.trace
    if trace.unreplayable or trace.rules or guards.calls_back or not os.access(path, os.R_OK):
        return MISSING
    if trace.flow.history.caution["files"]:  # it is a step like the others
        return MISSING
    if (digest := _digest(path)) is None or guards.history.numbers.setdefault((read, path), digest) != digest:
        return MISSING
    guards.prologue.require("{}({}) == {}", _digest, path, digest)
    guards.has_read_files = True

    def require_same(_: object) -> None:  # it may have changed between the digest and the reading
        if not trace.unreplayable and _digest(path) != digest:
            raise Retrace([])

    trace.finishers.add(require_same)
    result = function(*args, **kwargs)
    if isinstance(result, io.IOBase):
        guards.files[id(result)] = guards.made[id(result)] = result
    return dispatch.lift(result)
