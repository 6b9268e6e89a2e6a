"""Keeps account of a loop whose steps Python takes, for a warning or an error that names it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from jitgrad.tracer.flow import SHORT, Unrolled
from jitgrad.tracer.kinds import CONTAINERS
from jitgrad.tracer.provenance import blamed_source
from jitgrad.tracer.trace import current_trace

T = TypeVar("T")

_SAMPLE = 1 / 16  # of the largest trace. A loop that grows steadily up to there is taken to go on so
_STEADY = 0.95


class _Account:
    def __init__(self, cause: str, length: int | None) -> None:
        self._trace, self._length = current_trace(), length
        self._loop = Unrolled(blamed_source(), cause)
        self._size = self._trace.budget.code_size  # up to which the steps have been counted
        self._fullness: list[float] = []  # of the trace, before each step

    def __call__(self, item: T) -> T:
        trace, fullness = self._trace, self._fullness
        fullness.append(trace.budget.fullness)
        if len(fullness) > SHORT:
            loop = trace.flow.unrolled.setdefault(self._loop.source, self._loop)
            loop.steps += 1 if len(fullness) > SHORT + 1 else SHORT + 1
            loop.code_size += trace.budget.code_size - self._size
            self._size = trace.budget.code_size
            if self._will_overflow():
                trace.budget.refuse()
        return item

    def _will_overflow(self) -> bool:
        fullness, half = self._fullness, (len(self._fullness) - 1) // 2
        if self._length is None or fullness[-1] - fullness[0] < _SAMPLE or self._trace.flow.path is not None:
            return False
        earlier, later = fullness[half] - fullness[0], fullness[-1] - fullness[-1 - half]
        left = self._length - len(fullness) + 1
        return later > _STEADY * earlier and fullness[-1] + _STEADY * later / half * left > 1


def unrolled(items: Iterable[T], cause: str, length: int | None = None) -> Iterator[T]:
    """`items`, for such a loop. `length` is given if the loop is sure to take them all."""
    return map(_Account(cause, length), items)


def wholly_unrolled(items: Any, cause: str) -> Iterator[Any]:
    """For a loop that has no way out."""
    return unrolled(items, cause, len(items) if type(items) in (range, *CONTAINERS) else None)
