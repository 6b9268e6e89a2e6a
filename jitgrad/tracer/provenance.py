"""Whose code a file holds, and which line of the user's is running.

*Library* code is ours, Python's, and that of the packages whose functions have rules or that we stand on.
It is trusted not to change, and errors never point into it. Any other package counts as the user's code.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from types import FrameType

from jitgrad.ir.node import Source

NUMERICAL = ("numpy", "scipy", "pandas", "cupy", "cupyx", "cupy_backends", "numba", "llvmlite", "optree")
# These parts of NumPy are subclasses of its array, and are traced as those of any other package are.
SUBCLASSES = ("numpy.ma", "numpy.matrixlib")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Where Python's modules really load from. With Homebrew, `sysconfig` names a link to that folder.
_MODULES = os.path.dirname(functools.__file__)
_STANDARD = (_MODULES + os.sep, os.path.join(os.path.dirname(_MODULES), "DLLs", ""))
_INSTALLED = tuple(f"{os.sep}{name}-packages{os.sep}" for name in ("site", "dist"))


def is_own_file(file: str) -> bool:
    return file.startswith((_PACKAGE, "<jitgrad"))


@functools.cache
def is_library_file(file: str) -> bool:
    # A package has been imported, or none of its code would be met.
    folders = (x + os.sep for name in NUMERICAL for x in getattr(sys.modules.get(name), "__path__", ()))
    if any(f"{os.sep}{name}.".replace(".", os.sep) in file for name in SUBCLASSES):
        return False
    if is_own_file(file) or file.startswith(("<frozen ", *folders)):
        return True
    return file.startswith(_STANDARD) and not any(folder in file for folder in _INSTALLED)


@functools.cache
def is_installed_file(file: str) -> bool:
    """Whether it belongs to a library, or to any other installed package."""
    return is_library_file(file) or any(folder in file for folder in _INSTALLED)


def user_source() -> Source | None:
    """The innermost line of the user's code that is running now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else Source(frame.f_code.co_filename, frame.f_lineno)


def frames() -> Iterator[FrameType]:
    """Those that are running, from the innermost outward."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


@functools.cache
def _is_to_blame(file: str) -> bool:
    return not is_installed_file(file) and not file.endswith("<string>")


def blamed_source() -> Source | None:
    """The line that the user can change: the innermost of the traced call that is in no installed package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code).co_qualname != "Trace.run":
        if _is_to_blame(code.co_filename):
            return Source(code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return user_source()


def user_depth() -> int:
    """How many calls of the user's code are running now."""
    return sum(not is_library_file(frame.f_code.co_filename) for frame in frames())
