"""The steps that one call has taken, kept so that none has its effect twice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple


class _Entry(NamedTuple):
    key: Hashable
    result: object
    error: Exception | None


class StepLog:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._place = 0

    def rewound(self) -> StepLog:
        self._place = 0
        return self

    def has_next(self, key: Hashable) -> bool:
        return self._place < len(self._entries) and self._entries[self._place].key == key

    def note(self, key: Hashable, result: object, error: Exception | None) -> None:
        self._entries.insert(self._place, _Entry(key, result, error))
        self._place += 1

    def run(
        self, key: Hashable, function: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> object:
        """The result of the next step, which is taken now unless it has been."""
        if not self.has_next(key):
            try:
                entry = _Entry(key, function(*args, **kwargs), None)
            except Exception as error:
                entry = _Entry(key, None, error)
            self._entries.insert(self._place, entry)
        _, result, failure = self._entries[self._place]
        self._place += 1
        if failure is not None:
            raise failure
        return result
