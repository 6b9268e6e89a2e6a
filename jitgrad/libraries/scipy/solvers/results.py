"""What the solvers return: records whose texts, and arrays whose lengths, are settled only if used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jitgrad.ir.extents import capacity
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.padding import by_formula
from jitgrad.libraries.scipy.solvers.status import status_of
from jitgrad.tracer import Kind, Tracer, wrap
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.lengths import moving_extent
from jitgrad.tracer.stand_in import Recipe, StandIn
from jitgrad.tracer.trace import current_trace


def number(node: Node) -> Tracer:
    """A Python number."""
    return Tracer(node, Kind.PYTHON)


class Text(StandIn, Inert):
    """The one of `texts` that a status picks."""

    def __init__(self, status: Node, texts: Mapping[int, str], usual: int = 0) -> None:
        self._status, self._texts, self._usual = status, dict(texts), usual

    def settled(self) -> str:
        return self._texts[status_of(self._status - self._usual) + self._usual]

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return self._texts.get, (number(self._status),)


def _record(cls: Any, fields: dict[str, Any]) -> Any:
    record = cls.__new__(cls)
    record.update(fields)
    return record


class Record(StandIn):
    """Stands for an instance of `cls`, one of SciPy's dicts whose items are also attributes."""

    def __init__(self, cls: type, **fields: Any) -> None:
        self._cls, self._fields = cls, fields

    def __getitem__(self, name: str) -> Any:
        value = self._fields[name]
        return value.settled() if isinstance(value, Text) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def original_class(self) -> type:
        return self._cls

    def keys(self) -> Any:
        return self._fields.keys()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def rebuild(self) -> Recipe:
        return functools.partial(_record, self._cls), (self._fields,)


def ragged(entries: Callable[[Node], Node], count: Node, longest: int) -> Any:
    """The array whose rows `entries(indices)` gives, for the indices below `count`."""
    if count is constant(longest, INDEX):
        return wrap(entries(iota(longest)))
    current_trace().flow.limit(count, bound := capacity(longest))
    return wrap(by_formula(entries, moving_extent(count, bound)))
