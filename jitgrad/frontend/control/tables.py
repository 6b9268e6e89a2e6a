"""Looks up an integer that changes from step to step among the keys of a dict or the items of a list."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from jitgrad.frontend.control.records import record_at
from jitgrad.frontend.control.values import is_number
from jitgrad.ir.arithmetic import cast, equal, maximum, select
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.trace import current_trace

_COLLECTIONS = (list, tuple, set, frozenset, dict, range)


def is_lookup(key: Any, keys: Any) -> bool:
    """Whether `key` is such an integer, and `keys` are plain integers."""
    if type(key) is not Tracer or key.kind is Kind.ARRAY or key.dtype.kind != "i":
        return False
    if type(keys) not in _COLLECTIONS or current_trace().is_outer(key.node):
        return False
    return 0 < len(keys) <= 2**16 and all(
        isinstance(x, int | np.signedinteger) and is_number(x) for x in keys
    )


def _place(key: Tracer, keys: Collection[Any]) -> Node:
    """Where `key` is among `keys`, or -1."""
    is_there = equal(constant(list(keys), INDEX), cast(key.node, INDEX))
    return reduce(maximum, select(is_there, iota(len(keys)), -1))


def contains(keys: Collection[Any], key: Tracer) -> bool:
    return bool(Tracer(_place(key, keys) >= 0))


def value_at(table: dict[Any, Any], key: Tracer) -> Any:
    place = _place(key, table)
    current_trace().flow.fail_if(place < 0)
    return record_at(list(table.values()), Tracer(place, Kind.PYTHON))


def get(table: dict[Any, Any], key: Tracer, default: Any = None, /) -> Any:
    return value_at(table, key) if contains(table, key) else default
