"""The errors of tracing, which name the user's line."""

from __future__ import annotations

import traceback

from jitgrad.ir.node import Source
from jitgrad.tracer.provenance import blamed_source, is_installed_file, is_library_file


class TraceError(TypeError):
    """The function does something that cannot be traced. The message names the user's line."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.source = blamed_source()

    def __str__(self) -> str:
        return f"{self.source}: {self.args[0]}" if self.source else self.args[0]


class Unsupported(TraceError):
    """A traced version refuses these arguments. If none of them carries a gradient, the original runs."""


def raised_at(error: BaseException) -> Source | None:
    """The innermost line of the user's code that it passed through."""
    lines = [Source(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    tests = (is_installed_file, is_library_file)
    return next((line for test in tests for line in reversed(lines) if not test(line.file)), None)


def name_user_line(error: BaseException) -> None:
    if (source := raised_at(error)) is not None and str(source) not in str(error):
        note = f"Raised at {source}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
