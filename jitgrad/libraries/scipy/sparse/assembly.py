"""The writes of rolled loops to the cells of a sparse matrix, listed now and made together later."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.control.lists import Private, as_stacks
from jitgrad.frontend.control.values import NUMBER, Structure
from jitgrad.ir.arithmetic import maximum
from jitgrad.ir.indexing import scatter
from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.sparse.entries import Entries, take
from jitgrad.tracer import Kind, Tracer, as_node, asarray
from jitgrad.tracer.rows import row_of
from jitgrad.tracer.trace import current_trace

_MOST_CELLS = 1024  # in one write
_WRITE = Structure(tuple, tuple(enumerate([NUMBER] * 4)))  # a row, a column, a value, and whether it replaces


def cells_at(key: Any, shape: tuple[int, int]) -> list[Any] | None:
    """The rows and columns that `key` picks, if those are few."""
    if type(key) is not tuple or len(key) != 2 or any(x is None or x is ... for x in key):
        return None
    rows, columns = (counting(extent)[part] for extent, part in zip(shape, key, strict=True))
    if rows.ndim and columns.ndim and slice in map(type, key):
        if rows.ndim + columns.ndim > 2:
            return None
        rows = rows[:, None]
    cells = list(np.broadcast_arrays(rows, columns))
    return cells if 0 < cells[0].size <= _MOST_CELLS else None


class Writes:
    def __init__(self) -> None:
        self._log = Private([])

    def append(self, cells: list[Any], values: Any, replaces: bool) -> None:
        rows, columns = cells
        stacks = [asarray(x).flatten() for x in (rows, columns, np.broadcast_to(values, rows.shape))]
        if not replaces and rows.size > 1:  # of the sums for a cell that is named twice, only the last stays
            is_same = (stacks[0][:, None] == stacks[0]) & (stacks[1][:, None] == stacks[1])
            current_trace().flow.fail_if(as_node(np.count_nonzero(is_same) > rows.size))
        for k in range(rows.size):
            self._log.items.append((*(row_of(x, k, Kind.SCALAR) for x in stacks), replaces))

    def __bool__(self) -> bool:
        if type(self._log.items) is Growing:
            current_trace().flow.refuse("reads a sparse matrix that the loop is assembling")
        return bool(self._log.items)

    def made_on(self, entries: Entries) -> Entries:
        *stacks, replaces = map(Tracer, as_stacks(self._log.items, _WRITE)[1])
        rows, columns, values = map(np.concatenate, zip(entries[:3], stacks, strict=True))
        trace = current_trace()
        if not trace.is_constant(replaces.node) or trace.peek(replaces.node).any():
            keys, times = rows * entries.shape[1] + columns, counting(len(values))
            cells = np.searchsorted(np.sort(keys), keys)
            starts = np.where(np.pad(replaces, (len(entries.values), 0)), times, 0)
            latest = Tracer(scatter(maximum, as_node(starts), [as_node(cells)], times.shape))
            values = np.where(times >= take(latest, cells), values, 0)
        return Entries.of(rows, columns, values, entries.shape).dropping_zeros()
