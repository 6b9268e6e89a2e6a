"""The entries of a known pattern from a few passes, each along many columns that share no row."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitgrad.autodiff.jacobians import over_grid
from jitgrad.autodiff.reverse import NoDerivative
from jitgrad.ir.arithmetic import cast, equal
from jitgrad.ir.leaves import variable
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.ir.views import concatenate, full
from jitgrad.sparsity.assembly import Entries
from jitgrad.sparsity.places import Places, table_of, take

_SECOND_MODE = 4  # its price, in colours


class Mode(NamedTuple):
    """One mode of differentiation: `derive(direction, live)`, for a direction that is like `model`."""

    derive: Callable[[Node, Node | None], Node | None]
    model: Node

    def entries(self, rows: Places, columns: Places, dtype: DType) -> Node:
        """Their values. No other entry may lie in both one of these rows and one of these columns."""
        shape, colours, colour = (
            self.model.shape,
            colours_of(rows, columns, self.model.size),
            variable((), INDEX),
        )
        found = self.derive(full(shape, 1, self.model.dtype), equal(table_of(colours.reshape(shape)), colour))
        if found is None:
            return full(rows.shape, 0, dtype)
        (passes,) = over_grid([found], {colour: int(colours.max()) + 1})
        return cast(take(passes, colours[columns] * found.size + rows), dtype)


def colours_of(rows: Places, columns: Places, width: int) -> Places:
    """For each column in turn, the least colour that none of its rows has yet. An empty one gets -1."""
    listed = rows[np.argsort(columns, kind="stable")].tolist()
    taken, colours, start = [0] * (int(rows.max()) + 1), [], 0  # a bit for each colour of a row
    for stop in np.cumsum(np.bincount(columns, minlength=width)).tolist():
        ours, used = listed[start:stop], 0
        for row in ours:
            used |= taken[row]
        bit = ~used & (used + 1)
        for row in ours:
            taken[row] |= bit
        colours.append(bit.bit_length() - 1 if ours else -1)
        start = stop
    return np.array(colours, INDEX)


def _in_long_rows(rows: Places, columns: Places) -> Places:
    """The entries that are better found row by row. The longest line that a mode takes bounds its colours."""
    lengths = np.bincount(rows)[rows]
    best, found = int(lengths.max()), np.zeros(0, INDEX)
    for limit in (0, *(2**k for k in range(best.bit_length() - 1))):
        is_long = lengths > limit
        price = lengths[~is_long].max(initial=0) + np.bincount(columns[is_long]).max() + _SECOND_MODE
        if price < best:
            best, found = price, np.flatnonzero(is_long)
    return found


def coloured(rows: Places, columns: Places, mode: Mode, transposed: Mode | None, dtype: DType) -> Entries:
    """`mode` gives columns of the matrix, and `transposed`, where the rules allow it, its dense rows."""
    if not rows.size:
        return Entries.none(dtype)
    parts, by_rows = [], np.zeros(0, INDEX)
    if transposed is not None and (long := _in_long_rows(rows, columns)).size:
        with contextlib.suppress(NoDerivative):
            parts, by_rows = [transposed.entries(columns[long], rows[long], dtype)], long
    rest = np.delete(np.arange(len(rows)), by_rows)
    if rest.size:
        parts.append(mode.entries(rows[rest], columns[rest], dtype))
    return Entries(rows, columns, take(concatenate(parts, 0), np.argsort(np.append(by_rows, rest))))
