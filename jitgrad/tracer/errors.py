"""The errors of tracing, and how they find the user's line."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
import traceback
from types import FrameType

import numpy as np

from jitgrad.ir.node import Source

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_INSTALLED = tuple(f"{os.sep}{name}-packages{os.sep}" for name in ("site", "dist"))
_KNOWN = (
    "scipy", "pandas", "cupy", "cupyx", "optree", "numba", "sklearn", "matplotlib", "tqdm", "torch", "jax",
    "sympy", "mpmath", "h5py", "xarray", "polars", "statsmodels", "joblib", "IPython", "_pytest",
)  # fmt: skip


def _is_in_known_library(file: str) -> bool:
    """Wherever that library is installed. It has been imported, or none of its code would be met."""
    libraries = (sys.modules.get(name) for name in _KNOWN if f"{os.sep}{name}{os.sep}" in file)
    return any(file.startswith(folder + os.sep) for x in libraries for folder in getattr(x, "__path__", ()))


@functools.cache
def is_library_file(file: str) -> bool:
    """Whether code in this file is ours, Python's or a numerical library's, and so not the user's."""
    if file.startswith((_PACKAGE, _NUMPY, "<frozen ", "<jitgrad")) or _is_in_known_library(file):
        return True
    return file.startswith(_STANDARD) and not any(folder in file for folder in _INSTALLED)


def is_own_file(file: str) -> bool:
    return file.startswith(_PACKAGE)


def user_source() -> Source | None:
    """The innermost line of the user's code that is running now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else Source(frame.f_code.co_filename, frame.f_lineno)


def user_depth() -> int:
    """How many calls of the user's code are running now."""
    return sum(
        not is_library_file(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())
    )


class TraceError(TypeError):
    """The function does something that cannot be traced. The message names the user's line."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.source = user_source()

    def __str__(self) -> str:
        return f"{self.source}: {self.args[0]}" if self.source else self.args[0]


class Unsupported(TraceError):
    """A traced version refuses these arguments. If none of them carries a gradient, the original runs."""


def name_user_line(error: BaseException) -> None:
    """Note on `error` the innermost line of the user's code that it passed through."""
    lines = [Source(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    source = next((line for line in reversed(lines) if not is_library_file(line.file)), None)
    if source is not None and str(source) not in str(error):
        note = f"Raised at {source}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
