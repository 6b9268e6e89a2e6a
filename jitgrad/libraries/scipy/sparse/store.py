"""The memory of a sparse matrix, which its transpose shares, and the arrays that SciPy would show of it."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from jitgrad.ir.leaves import CONSTANT
from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.sparse.assembly import Writes
from jitgrad.libraries.scipy.sparse.entries import Cells, Entries, take
from jitgrad.tracer import TraceError, asarray, concrete, dispatch
from jitgrad.tracer.convert import carries_gradient
from jitgrad.tracer.trace import current_trace

FORMATS = ("csr", "csc", "coo", "dia", "lil", "dok")
WITH_DATA = ("csr", "csc", "coo")  # the formats whose arrays are traced


def _shown(indices: Any) -> Any:
    """An array of the pattern. It is a copy, so the matrix would miss a write to it."""
    shown = indices.astype(np.int32)
    shown.buffer.on_write = lambda: current_trace().refuse(
        "cannot trace a write to the indices of a sparse matrix. Build a new matrix from a copy of them"
    )
    return shown


class Store:
    """Entries are put in the order of SciPy's `data`, which costs a guard, only when that is asked for."""

    def __init__(self, entries: Entries, by_columns: bool, is_ordered: bool = False) -> None:
        self.entries, self.by_columns, self.is_ordered = entries, by_columns, is_ordered
        self.is_shared = False  # whether anything but its one matrix may hold the values

    def holding(self, values: Any) -> Store:
        return Store(self.entries.with_values(values), self.by_columns, self.is_ordered)

    def ordered(self) -> Entries:
        if not self.is_ordered:
            entries = self.entries
            self.entries = entries.transposed.summed().transposed if self.by_columns else entries.summed()
            self.is_ordered = True
        return self.entries

    def shown(self) -> Entries:
        """The ordered entries, less the zeros that SciPy drops."""
        entries = self.ordered()
        if entries.witness is None or (is_present := concrete(entries.witness != 0)).all():
            return entries
        kept = np.flatnonzero(is_present)
        return Entries.of(
            take(entries.rows, kept), take(entries.columns, kept), take(entries.values, kept), entries.shape
        )

    def data(self) -> Any:
        """The values of the `shown` entries, which the caller may write to."""
        if (shown := self.shown()) is not self.entries and carries_gradient(self.entries.values):
            dispatch.refuse(
                "the `data` of a sparse matrix that has dropped a zero with a gradient. Build the matrix "
                "from (data, (row, col)), which keeps zeros, or use its methods"
            )
        self.entries, self.is_shared = shown._replace(witness=None), True
        return shown.values


class Stored:
    """`is_array` tells a sparse array from a sparse matrix. One from outside the trace keeps its pattern."""

    def __init__(
        self,
        entries: Entries,
        format: str,
        is_array: bool,
        *,
        is_stored: bool = False,
        is_outside: bool = False,
    ) -> None:
        if format not in (*FORMATS, "bsr"):
            raise ValueError(f"Format {format} is unknown.")
        if format in ("dia", "lil", "dok") and entries.witness is None:
            entries = entries.dropping_zeros()
        self._kept: Store | None = Store(entries, format == "csc", is_stored)  # or else the cells have it
        self._cells: Cells | None = None
        self._writes = Writes() if format in ("lil", "dok") else None  # that neither of those has yet
        self._is_flipped = False  # whether the store holds its transpose
        self._is_outside, self.is_array = is_outside, is_array
        self._format, self._shape, self._dtype = format, entries.shape, entries.values.dtype

    format = property(lambda self: self._format)
    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._dtype)

    @property
    def _store(self) -> Store:
        if self._kept is None:
            assert self._cells is not None
            entries = self._cells.entries()
            entries = entries if self._format in WITH_DATA else entries.dropping_zeros()
            self._kept, self._cells.source = Store(entries, self._format == "csc"), entries.values.node
        if self._writes:
            assembled = self._writes.made_on(self._upright(self._kept.entries))
            self._kept, self._cells, self._writes = Store(assembled, False), None, Writes()
            self._is_flipped = False
        return self._kept

    def _upright(self, stored: Entries) -> Entries:
        return stored.transposed if self._is_flipped else stored

    @property
    def entries(self) -> Entries:
        return self._upright(self._store.entries)

    def view(self, format: str, is_array: bool, *, flips: bool = False) -> Self:
        """A matrix with the same memory."""
        other = type(self)(self.entries.transposed if flips else self.entries, format, is_array)
        other._kept, other._is_flipped, self._store.is_shared = self._store, self._is_flipped != flips, True
        return other

    def can_share_with(self, format: str) -> bool:
        return self._format in WITH_DATA and format in (self._format, "coo")

    def _holding(self, values: Any) -> Self:
        """A matrix of the same pattern, with these values in place of those of `entries`."""
        other = type(self)(self.entries.with_values(values), self._format, self.is_array)
        other._kept, other._is_flipped = self._store.holding(values), self._is_flipped
        return other

    def _replace(self, entries: Entries | None) -> None:
        if self._is_outside:
            raise TraceError(
                "cannot trace a change to a sparse matrix from outside. Change a `.copy()` of it"
            )
        self._kept = None if entries is None else Store(entries, self._format == "csc")
        self._cells, self._is_flipped = self._cells if entries is None else None, False

    def _arrays(self) -> Store:
        if self._format not in WITH_DATA:
            raise TraceError(f"the arrays of a {self._format} matrix cannot be traced. Use `.tocsr()` first")
        return self._store

    def _stored(self) -> Entries:
        """The entries as a compressed or coordinate matrix holds them."""
        return self._upright(self._arrays().shown())

    @property
    def data(self) -> Any:
        return self._arrays().data()

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self.data:
            self._replace(self._stored().with_values(asarray(values).reshape(self.data.shape)))
            self._store.is_ordered = self._store.is_shared = True
            self._dtype = self.data.dtype

    @property
    def nnz(self) -> int:
        entries = self._store.ordered()
        if entries.witness is None or self._format == "dia":
            return len(entries.values)
        return int(np.count_nonzero(entries.witness))

    row = property(lambda self: _shown(self._stored().rows))
    col = property(lambda self: _shown(self._stored().columns))
    indices = property(lambda self: self.row if self._format == "csc" else self.col)

    @property
    def indptr(self) -> Any:
        if self._format not in ("csr", "csc"):
            raise AttributeError(f"a {self._format} matrix has no attribute 'indptr'")
        stored = self._stored() if self._format == "csr" else self._stored().transposed
        lines, count = stored.rows, stored.shape[0]
        if lines.node.op is CONSTANT:
            return _shown(asarray(np.searchsorted(concrete(lines), np.arange(count + 1))))
        return _shown(np.searchsorted(lines, counting(count + 1)))

    def sum_duplicates(self) -> None:
        if self._store.is_ordered:
            canonical = Store(self.entries, self._format == "csc").ordered()
            if canonical.values is not self.entries.values:
                self._replace(canonical)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        if not self._is_outside:
            self._store.entries, self._cells = self._store.entries.dropping_zeros(), None
        elif np.any(self.entries.values == 0):
            self._replace(self.entries.dropping_zeros())

    def _editable(self) -> Cells:
        source = self.entries.values.node if self._kept or self._writes else None
        if self._cells is None or source not in (None, self._cells.source):
            self._cells = Cells(self.entries)
        return self._cells

    def _overwrite(self, rows: Any, columns: Any, values: Any) -> bool:
        """Write in place, as SciPy does if it has each of these cells once, and say whether it has."""
        if self._format not in ("csr", "csc"):
            return False
        entries = self._upright(self._store.ordered())
        keys, wanted = (
            concrete(entries.rows * self._shape[1] + entries.columns),
            rows * self._shape[1] + columns,
        )
        order = np.argsort(keys)
        first, stop = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
        if np.any(stop - first != 1):
            return False
        if entries.witness is not None and not concrete(entries.witness[order[first]] != 0).all():
            return False
        entries.values[order[first]] = values
        return True
