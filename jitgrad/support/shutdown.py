"""Lets a process exit cleanly while a daemon thread traces, compiles or runs a program.

Before 3.14, Python ends such a thread with `pthread_exit`, which aborts the process if the thread is inside
C++ code, such as optree's or SciPy's. And LLVM's globals are destroyed under a thread that is compiling. So
just before Python would end them, the threads are made to wait for good in Python code, as 3.14's do.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
import time
import traceback
from types import FrameType

from jitgrad.support.threads import exclude_others_for_good

_PATIENCE = 0.5  # seconds; a thread that takes longer is blocked or in a kernel, where it may safely be ended

_parked: set[int] = set()


class _Park(BaseException):
    """Raising it never ends, so the thread runs no handler, just as if Python had ended it."""

    def __init__(self) -> None:
        _parked.add(threading.get_ident())
        threading.Event().wait()


def _is_in_package(frame: FrameType) -> bool:
    names = (caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame))
    return any(str(name).startswith("jitgrad.") for name in names)


class _LastOfAll:
    """`atexit` drops what it holds only after it has run every handler, any of which may need a thread."""

    def __del__(self) -> None:
        if threading.main_thread().is_alive():  # the handlers were cleared, as in a forked worker
            return
        exclude_others_for_good()
        others = sys._current_frames()
        del others[threading.get_ident()]
        busy = {thread for thread, frame in others.items() if _is_in_package(frame)}
        for thread in others:  # one that is elsewhere could still come in
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Park))
        deadline = time.monotonic() + _PATIENCE
        while not busy <= _parked and time.monotonic() < deadline:
            time.sleep(0.001)


def park_threads_at_exit() -> None:
    atexit.register(id, _LastOfAll())
