"""A table that does not keep its values alive."""

from __future__ import annotations

import functools
import operator
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Generic, TypeVar

T = TypeVar("T")


class _Entry(weakref.ref[T]):
    __slots__ = ("leave",)
    leave: Callable[[], None]


_on_death = operator.methodcaller("leave")


class WeakTable(Generic[T]):
    """Unlike `WeakValueDictionary`, it runs no Python code when a value dies, which would swallow a Ctrl-C.

    So a key that is hashed in Python belongs in a frozenset, which remembers its hash. Threads need no lock.
    """

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry[T]] = {}
        self._remove_if_dead = functools.partial(_remove_dead_weakref, self.entries)

    def get(self, key: Hashable) -> T | None:
        entry = self.entries.get(key)
        return None if entry is None else entry()

    def setdefault(self, key: Hashable, value: T) -> T:
        entry = _Entry(value, _on_death)
        entry.leave = MethodType(self._remove_if_dead, key)
        while (found := self.entries.setdefault(key, entry)()) is None:
            self._remove_if_dead(key)
        return found
