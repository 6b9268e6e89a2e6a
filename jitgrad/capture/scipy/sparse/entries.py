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

from jitgrad.capture import Tracer, as_node, asarray, concrete, is_traced
from jitgrad.capture.numpy.common import apply
from jitgrad.capture.scipy.common import carries_gradient
from jitgrad.ir.arithmetic import add, bitwise_or
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.routines.sparse import sparse_product


class Entries(NamedTuple):
    """Traced vectors of positions, all in range, and of values. Values at the same position add up."""

    rows: Any
    columns: Any
    values: Any
    shape: tuple[int, int]

    @classmethod
    def of(cls, rows: Any, columns: Any, values: Any, shape: Sequence[int]) -> Entries:
        vectors = as_node(rows, np.int64), as_node(columns, np.int64), as_node(values)
        rows, columns, values = map(Tracer, vectors)
        return cls(rows, columns, values, (int(shape[0]), int(shape[1])))

    @property
    def transposed(self) -> Entries:
        return Entries(self.columns, self.rows, self.values, self.shape[::-1])

    def with_values(self, values: Any) -> Entries:
        return self._replace(values=values)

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
        return Entries.of(
            *np.divmod(keys, self.shape[1]), total(self.values, [slots], keys.shape), self.shape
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
    return Entries.of(rows, columns, values, shape)


def nonzeros(dense: Any) -> Entries:
    """The entries of a dense matrix. A zero is kept if it has a gradient, which would otherwise be lost."""
    kept = np.ones(dense.shape, bool) if carries_gradient(dense) else concrete(dense != 0)
    rows, columns = np.nonzero(kept)
    return Entries.of(rows, columns, take(dense, rows, columns), dense.shape)


def rearranged(arrange: Callable[..., Any], *parts: Entries) -> Entries:
    """The result of a SciPy operation that only moves and drops entries, found by running it on labels."""
    parts, labelled, start = tuple(part.summed() for part in parts), [], 1
    for rows, columns, values, shape in parts:
        labels = np.arange(start, start + len(values))
        start += len(values)
        labelled.append(sparse.csr_matrix((labels, concrete((rows, columns))), shape))
    moved = sparse.coo_matrix(arrange(*labelled))
    moved.eliminate_zeros()
    values = np.concatenate([part.values for part in parts])
    return Entries.of(moved.row, moved.col, take(values, moved.data - 1), moved.shape)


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
        rows, columns, values, self.shape = entries.summed()
        positions = zip(concrete(rows).tolist(), concrete(columns).tolist(), strict=True)
        self.vectors, self.dtype = [values], values.dtype
        self.places = {position: (0, at) for at, position in enumerate(positions)}

    def read(self, row: int, column: int) -> Any:
        if (place := self.places.get((row, column))) is None:
            return asarray(0, self.dtype)[()]
        return self.vectors[place[0]][place[1]]

    def write(self, rows: Any, columns: Any, values: Any) -> None:
        erases = not is_traced(values) and not np.any(values)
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
        values = take(np.concatenate([self.vectors[k] for k in used]), starts[vector[:-1]] + table[:, 3])
        return Entries.of(table[:, 0], table[:, 1], values, self.shape)
