"""LU factors of many sparse matrices that share one pattern, which is analysed once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.ir.leaves import constant, constant_array
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, Node
from jitgrad.support.threads import cached_property, imported

Matrix = NDArray[np.float64]
Indices = NDArray[np.int64]

UPPER, LOWER = 0, 1
SMALLEST_PIVOT = 0.01  # of the rest of its column. A smaller one calls for an exchange of rows
_MOST_REUSE = 150  # products for each entry of the factors. With more, SuperLU's blocks of columns are faster


class Structure(NamedTuple):
    """Where elimination without exchanges puts its entries, if the pattern is taken to be symmetric.

    A *supernode* is a run of steps that touch the same unknowns. It lists them in `indices`, and has a dense
    panel in both rows of the factors, with a line for each step: a row of `UPPER` or a column of `LOWER`.
    """

    length: int  # of a row of the factors
    targets: Node  # the place of each of the matrix's entries in the flattened factors
    indices: Node
    # A row for each step: the place of its pivot in the factors and in `indices`, how many entries there are
    # from that one on, and its range of `updates`.
    steps: Node
    # The first three likewise, for the step's unknown in the first line of a panel that holds it. Then how
    # many of that panel's lines come before the step, and their length.
    updates: Node


def _supernodes(near: Indices, far: Indices, size: int) -> tuple[Indices, list[list[int]]]:
    """The first step of each, and its unknowns, given the places of the entries above the diagonal."""
    links = imported("scipy.sparse").csr_array((np.ones(len(near)), (near, far)), (size, size))
    pending = dict(enumerate(set(x.tolist()) for x in np.split(links.indices, links.indptr[1:-1])))
    found, before = {}, set[int]()
    for step in range(size):
        if (unknowns := pending.pop(step)) != before:
            found[step] = sorted(unknowns)
        if before := unknowns - {step}:
            pending[min(before)] |= before
    return np.array(list(found)), list(found.values())


def _structure(rows: Indices, columns: Indices, order: Indices) -> Structure | None:
    """For entries whose `rows` and `columns` count in the `order` of elimination."""
    near, far, size = np.minimum(rows, columns), np.maximum(rows, columns), len(order)
    firsts, lists = _supernodes(near, far, size)
    heights, widths, unknowns = (
        np.diff(firsts, append=size),
        np.array([*map(len, lists)]),
        np.concatenate(lists),
    )
    # These have an element for each of `unknowns`.
    owner = np.repeat(np.arange(len(lists)), widths)
    listed, height, width = np.arange(len(owner)), heights[owner], widths[owner]
    local = listed - (np.cumsum(widths) - widths)[owner]
    start, left = (np.cumsum(heights * widths) - heights * widths)[owner] + local, width - local
    length, earlier = int(heights @ widths), np.minimum(local, height)
    if left @ earlier > _MOST_REUSE * length or 2 * length >= 2**31:
        return None
    own, others = listed[local < height], listed[local > 0]
    others = others[np.argsort(unknowns[others], kind="stable")]
    diagonals, ends = (start + local * width)[own], np.searchsorted(unknowns[others], np.arange(size + 1))
    along = np.searchsorted(owner * size + unknowns, owner[own][near] * size + far) - own[near]
    tables = (
        diagonals[near] + along + length * (rows > columns),
        order[unknowns],
        np.c_[diagonals, own, left[own], ends[:-1], ends[1:]],
        np.c_[start, listed, left, earlier, width][others],
    )
    return Structure(length, *(constant(x, np.int32) for x in tables))


def _superlu(matrix: Any, ordering: str) -> Any:
    """It pivots on the diagonal unless that is small, and so keeps to an ordering that was made for it."""
    options = {"diag_pivot_thresh": SMALLEST_PIVOT, "options": {"SymmetricMode": True}}
    return imported("scipy.sparse.linalg").splu(matrix, ordering, **options)


def _run_factor(xp: Any, out: Any, *operands: Any) -> None:
    out[1][...] = False


# Factors on a `Structure`, and whether they were made. Only generated code makes them, and only if no pivot
# is too small. Otherwise each solve goes to `Pattern.solve`.
FACTOR = Routine("factor_sparse", _run_factor)


@dataclass(frozen=True)
class Pattern:
    """Constant vectors of the places of distinct float64 entries, the whole diagonal among them."""

    rows: Node
    columns: Node
    size: int
    _last: list[tuple[Matrix, Any]] = field(default_factory=list, compare=False)

    @cached_property
    def _ordered(self) -> tuple[Indices, Indices, Indices]:
        """The rows and columns as counted in an order that keeps the factors sparse, and that order."""
        rows, columns = constant_array(self.rows), constant_array(self.columns)
        model = imported("scipy.sparse").csc_array(
            (np.where(rows == columns, self.size, -0.5), (rows, columns))
        )
        places = _superlu(model, "MMD_AT_PLUS_A").perm_c.astype(np.int64)
        return places[rows], places[columns], np.argsort(places)

    @cached_property
    def _structure(self) -> Structure | None:
        return _structure(*self._ordered)

    def factored(self, values: Node) -> list[Node]:
        """What generated code needs to solve with these entries, if it can."""
        if (structure := self._structure) is None:
            return []
        results = [((2, structure.length), values.dtype), ((), BOOL)]
        return [
            *call(FACTOR, [stop_gradient(values), *structure[1:]], results),
            structure.indices,
            structure.steps,
        ]

    def solve(self, values: Matrix, b: Matrix, transposed: bool) -> Matrix | None:
        """`None` if the matrix is singular. The last factors are kept, since a step solves many times."""
        *places, order = self._ordered
        known = next((entry for entry in self._last[:] if np.array_equal(entry[0], values)), None)
        if known is None:
            try:
                factors = _superlu(imported("scipy.sparse").csc_array((values, tuple(places))), "NATURAL")
            except RuntimeError:
                factors = None
            self._last[:] = [known := (values.copy(), factors)]
        if known[1] is None:
            return None
        x = np.empty_like(b)
        x[order] = known[1].solve(b[order], "NT"[transposed])
        return x
