"""A sparse matrix as a list of entries, and the operations on that list.

Products, sums and solves take the positions as run-time data. What depends on the pattern itself reads it
under a guard, and asks SciPy where each entry goes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jitgrad.ir.arithmetic import add, bitwise_or
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.routines.sparse import sparse_product
from jitgrad.libraries.numpy.common import apply, counting, filled
from jitgrad.tracer import Tracer, as_node, asarray, concrete, is_traced
from jitgrad.tracer.convert import carries_gradient


class Entries(NamedTuple):
    """Traced vectors of positions, all in range, and of values. Values at the same position add up.

    Where SciPy drops zeros, as after a sum, they stay here for their gradients. The `witness` then has the
    values of that moment, and SciPy has an entry only where those add up to something.
    """

    rows: Any
    columns: Any
    values: Any
    shape: tuple[int, int]
    witness: Any = None

    @classmethod
    def of(cls, rows: Any, columns: Any, values: Any, shape: Sequence[int], witness: Any = None) -> Entries:
        vectors = as_node(rows, np.int64), as_node(columns, np.int64), as_node(values)
        rows, columns, values = map(Tracer, vectors)
        return cls(rows, columns, values, (int(shape[0]), int(shape[1])), witness)

    @property
    def transposed(self) -> Entries:
        return self._replace(rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def with_values(self, values: Any) -> Entries:
        return self._replace(values=values)

    def dropping_zeros(self) -> Entries:
        return self._replace(witness=self.values.copy())

    @property
    def evidence(self) -> Any:
        """The witness, or one that keeps every entry."""
        return filled(self.values.shape, True, bool) if self.witness is None else self.witness

    def moved(self, rows: Any, columns: Any, move: Callable[[Any], Any], shape: Sequence[int]) -> Entries:
        """Entries at these positions, whose values `move` makes from the present ones."""
        witness = None if self.witness is None else move(self.witness)
        return Entries.of(rows, columns, move(self.values), shape, witness)

    def mapped(self, values: Any) -> Entries:
        """With values that are a function of its own. What SciPy has dropped cannot become infinite."""
        if self.witness is not None and values.dtype.kind in "fc":
            values = np.where((self.witness == 0) & ~np.isfinite(values), 0, values)
        return self.with_values(values)

    def broadcast(self, shape: Sequence[int]) -> Entries:
        if self.shape[0] != shape[0]:
            rows, columns = np.repeat(counting(shape[0]), len(self.rows)), np.tile(self.columns, shape[0])
            tall = self.moved(rows, columns, lambda x: np.tile(x, shape[0]), (shape[0], self.shape[1]))
            return tall.broadcast(shape)
        return self if self.shape[1] == shape[1] else self.transposed.broadcast(shape[::-1]).transposed

    def dense(self) -> Any:
        return total(self.values, [self.rows, self.columns], self.shape)

    def times(self, x: Any) -> Any:
        """The product with a dense matrix."""
        dtype = np.result_type(self.values.dtype, x.dtype)
        number = np.dtype(int) if dtype.kind == "b" else dtype
        product = functools.partial(sparse_product, height=self.shape[0])
        result = apply(product, self.rows, self.columns, self.values.astype(number), x.astype(number))
        return result.astype(dtype)

    def summed(self) -> Entries:
        """One entry for each position, row by row."""
        rows, columns = concrete((self.rows, self.columns))
        keys = rows * self.shape[1] + columns
        if np.all(keys[1:] > keys[:-1]):
            return self
        keys, slots = np.unique(keys, return_inverse=True)
        return self.moved(
            *np.divmod(keys, self.shape[1]), lambda x: total(x, [slots], keys.shape), self.shape
        )


def total(values: Any, places: Sequence[Any], shape: Sequence[int]) -> Any:
    combine = bitwise_or if values.dtype.kind == "b" else add
    return Tracer(scatter(combine, as_node(values), [as_node(x, np.int64) for x in places], shape))


def take(x: Any, *places: Any) -> Any:
    """`x[places]` for places that are known to be in range."""
    return Tracer(gather(as_node(x), [as_node(index, np.int64) for index in places]))


def joined(parts: Sequence[Entries], shape: Sequence[int]) -> Entries:
    """The sum of these matrices."""
    rows, columns, values = (np.concatenate([part[field] for part in parts]) for field in range(3))
    has_witness = any(part.witness is not None for part in parts)
    return Entries.of(
        rows, columns, values, shape, np.concatenate([x.evidence for x in parts]) if has_witness else None
    )


def nonzeros(dense: Any) -> Entries:
    """The entries of a dense matrix. A zero is kept if it has a gradient, which would otherwise be lost."""
    keeps_zeros = carries_gradient(dense)
    rows, columns = np.nonzero(np.ones(dense.shape, bool) if keeps_zeros else concrete(dense != 0))
    entries = Entries.of(rows, columns, take(dense, rows, columns), dense.shape)
    return entries.dropping_zeros() if keeps_zeros else entries


def rearranged(arrange: Callable[..., Any], *parts: Entries) -> Entries:
    """The result of a SciPy operation that only moves and drops entries, found by running it on labels."""
    parts, labelled, start = tuple(part.summed() for part in parts), [], 1
    for rows, columns, values, shape, _ in parts:
        labels = np.arange(start, start + len(values))
        start += len(values)
        labelled.append(sparse.csr_matrix((labels, concrete((rows, columns))), shape))
    moved = sparse.coo_matrix(arrange(*labelled))
    moved.eliminate_zeros()
    return joined(parts, moved.shape).moved(
        moved.row, moved.col, lambda x: take(x, moved.data - 1), moved.shape
    )


def product(a: Entries, b: Entries) -> Entries:
    """One entry for each pair of entries that meet."""
    inner, other = concrete((a.columns, b.rows))
    order = np.argsort(other, kind="stable")
    first, stop = (np.searchsorted(other[order], inner, side) for side in ("left", "right"))
    left = np.repeat(np.arange(len(inner)), stop - first)
    right = order[np.arange(len(left)) - np.repeat(np.cumsum(stop - first) - stop, stop - first)]
    values = take(a.values, left) * take(b.values, right)
    return Entries.of(concrete(a.rows)[left], concrete(b.columns)[right], values, (a.shape[0], b.shape[1]))


def overlap(a: Entries, b: Entries) -> Entries:
    """The elementwise product."""
    a, b = a.summed(), b.summed()
    keys = [concrete(x.rows) * x.shape[1] + concrete(x.columns) for x in (a, b)]
    shared, left, right = np.intersect1d(keys[0], keys[1], return_indices=True)
    return Entries.of(*np.divmod(shared, a.shape[1]), take(a.values, left) * take(b.values, right), a.shape)


class Cells:
    """A matrix that is being edited: each position points into one of the vectors written so far."""

    def __init__(self, entries: Entries) -> None:
        rows, columns, values, self.shape, self._witness = entries.summed()
        self.source = entries.values.node
        positions = zip(concrete(rows).tolist(), concrete(columns).tolist(), strict=True)
        self.vectors, self.dtype = [values.copy()], values.dtype
        self.places = {position: (0, at) for at, position in enumerate(positions)}

    def read(self, row: int, column: int) -> Any:
        if (place := self.places.get((row, column))) is None:
            return asarray(0, self.dtype)[()]
        return self.vectors[place[0]][place[1]]

    def write(self, rows: Any, columns: Any, values: Any, keeps_zeros: bool) -> None:
        erases = not (keeps_zeros or is_traced(values) or np.any(values))
        self.vectors.append(np.broadcast_to(asarray(values, self.dtype), rows.shape).flatten())
        for at, position in enumerate(zip(rows.ravel().tolist(), columns.ravel().tolist(), strict=True)):
            if erases:
                self.places.pop(position, None)
            else:
                self.places[position] = (len(self.vectors) - 1, at)

    def entries(self) -> Entries:
        table = np.array(sorted((*key, *place) for key, place in self.places.items()), int).reshape(-1, 4)
        used, vector = np.unique(np.append(table[:, 2], 0), return_inverse=True)
        starts = np.cumsum([0, *(len(self.vectors[k]) for k in used)])
        picks = starts[vector[:-1]] + table[:, 3]
        values, witness = take(np.concatenate([self.vectors[k] for k in used]), picks), None
        if self._witness is not None:
            witness = take(
                np.pad(self._witness != 0, (0, starts[-1] - starts[1]), constant_values=True), picks
            )
        return Entries.of(table[:, 0], table[:, 1], values, self.shape, witness)
