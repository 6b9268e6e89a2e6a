"""What lets every layer work under many threads, `fork` and Ctrl-C.

No lock is held while the user's code runs, since that code may wait for another thread.
"""

from __future__ import annotations

import functools
import gc
import importlib
import os
import signal
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_exclusion = threading.RLock()
# A child must not inherit a lock that nobody releases. Each of these may be taken under an earlier one.
_held_across_fork: list[Any] = [_exclusion]
_usual_threshold: list[int] = []
_OBJECTS_BETWEEN_COLLECTIONS = 200_001


def hold_across_fork(lock: Any) -> None:
    """Make `fork` wait for a library's re-entrant lock."""
    with _exclusion:
        _held_across_fork.insert(1, lock)


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """For work that must not be left half done, such as an import. Threads, `fork` and Ctrl-C wait for it."""

    @functools.wraps(function)
    def alone(*args: P.args, **kwargs: P.kwargs) -> T:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            with _exclusion:
                return function(*args, **kwargs)
        interrupts: list[int] = []  # not their frames, whose objects would then be finalised unprotected
        try:
            signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
            with _exclusion:
                return function(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, handler)
            if interrupts:
                handler(interrupts[0], None)

    return alone


@exclusive  # a Ctrl-C would leave some of the locks taken
def _before_fork() -> None:
    for lock in _held_across_fork:
        lock.acquire()


def _after_fork() -> None:
    for lock in reversed(_held_across_fork):
        lock.release()


def _in_child() -> None:
    _after_fork()
    _collect_as_usual()  # the thread that would have seen to it may be gone


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


def exclude_others_for_good() -> None:
    """Wait for the `exclusive` work of other threads to end, and let them start no more."""
    _exclusion.acquire()


def seldom_collected(function: Callable[P, T]) -> Callable[P, T]:
    """For work whose many objects live until it ends, which the garbage collector would keep scanning."""

    @functools.wraps(function)
    def relaxed(*args: P.args, **kwargs: P.kwargs) -> T:
        if not 0 < (usual := gc.get_threshold()[0]) < _OBJECTS_BETWEEN_COLLECTIONS:
            return function(*args, **kwargs)
        try:
            _usual_threshold[:] = [usual]
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            return function(*args, **kwargs)
        finally:
            _collect_as_usual()

    return relaxed


def _collect_as_usual() -> None:
    if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:  # and the user has not chosen another
        for usual in _usual_threshold:
            gc.set_threshold(usual)


def once(build: Callable[..., T]) -> Callable[..., T]:
    """Make `build` run at most once for each set of arguments, however many threads call it."""
    return functools.cache(exclusive(functools.cache(build)))


@once
def imported(name: str) -> types.ModuleType:
    """A module that is imported only when it is needed."""
    return importlib.import_module(name)


class cached_property(Generic[T]):
    """`functools.cached_property`, without the lock that a forked child inherits before Python 3.12."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class _ThisThread:
    """Stands in a warning filter for the pattern of the message."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Two threads in `warnings.catch_warnings` would restore each other's filters, and hide all for good."""
    filters: Any = warnings.filters
    entry = ("ignore", _ThisThread(), Warning, None, 0)
    try:
        filters.insert(0, entry)
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)
