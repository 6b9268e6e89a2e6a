"""Solving sparse systems, by SuperLU on the host. A singular matrix gives NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, select
from jitgrad.ir.extents import typical
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.linalg import solve
from jitgrad.ir.routines.matrices import FAILED, per_row, within_columns
from jitgrad.ir.routines.sparse_lu import Pattern
from jitgrad.ir.views import positions, spread
from jitgrad.support.threads import imported

LARGEST_DENSE = 1024  # a GPU factors a matrix of this order in full in about the time of a visit to SuperLU


def sparse_product(rows: Node, columns: Node, values: Node, x: Node, height: int) -> Node:
    """The matrix that sums these entries, times the matrix `x`."""
    shape = (values.size, x.shape[1])
    across = positions(shape, 1)
    terms = per_row(values) * gather(x, [spread(columns, [0], shape), across])
    return scatter(add, terms, [spread(rows, [0], shape), across], (height, x.shape[1]))


# A gradient solves with the same matrix twice in a row, so the last factors are kept, by their contents.
@functools.lru_cache(maxsize=1)
def _sparse_factors(rows: bytes, columns: bytes, values: bytes, dtype: np.dtype[Any], size: int) -> Any:
    places = np.frombuffer(rows, INDEX), np.frombuffer(columns, INDEX)
    matrix = imported("scipy.sparse").csc_array((np.frombuffer(values, dtype), places), shape=(size, size))
    return imported("scipy.sparse.linalg").splu(matrix)


def _run_sparse(xp: Any, out: Any, *operands: Any, **options: Any) -> None:
    _solve_on_host(xp, out, *operands[:3], operands[-1], **options)


@host_routine
def _solve_on_host(
    rows: Any, columns: Any, values: Any, b: Any, *, transposed: bool, pattern: Pattern | None
) -> list[Any]:
    if pattern is not None:
        x = pattern.solve(values, b, transposed)
        return [np.nan, True] if x is None else [x, False]
    try:
        factors = _sparse_factors(rows.tobytes(), columns.tobytes(), values.tobytes(), values.dtype, len(b))
    except (RuntimeError, ValueError):  # it is singular, or an index is out of range
        return [np.nan, True]
    return [factors.solve(b, "T" if transposed else "N"), False]


def _sparse_tangents(site: Site, *moves: Node | None) -> list[Node | None]:
    (rows, columns, values), x, moved = site.operands[:3], site.results[0], moves[2]
    assert moved is not None
    places = (columns, rows) if site.options["transposed"] else (rows, columns)
    side = -sparse_product(*places, moved, x, x.shape[0])
    return [solve_sparse(rows, columns, values, side, **site.options)[0], None]


def _sparse_transpose(site: Site, g: Node) -> Node:
    rows, columns, values = site.operands[:3]
    return solve_sparse(rows, columns, values, g, not site.options["transposed"], site.options["pattern"])[0]


def _as_dense(site: Site) -> list[Node] | None:
    (rows, columns, values), b = site.operands[:3], site.operands[-1]
    if typical(b.shape[0]) > LARGEST_DENSE:
        return None
    matrix = scatter(add, cast(values, b.dtype), [rows, columns], (b.shape[0], b.shape[0]))
    x, is_singular = solve(matrix, b, transposed=site.options["transposed"])
    return [select(is_singular, np.nan, x), is_singular]


SOLVE = Routine(
    "solve_sparse",
    _run_sparse,
    _sparse_tangents,
    _sparse_transpose,
    within_columns,
    within_columns,
    expand=_as_dense,
)


def solve_sparse(
    rows: Node, columns: Node, values: Node, b: Node, transposed: bool = False, pattern: Pattern | None = None
) -> tuple[Node, ...]:
    """`(x, singular)` for the square matrix that sums these entries, whose `pattern` may be known."""
    operands = [rows, columns, values, *(pattern.factored(values) if pattern else []), b]
    return call(SOLVE, operands, [(b.shape, b.dtype), FAILED], transposed=transposed, pattern=pattern)


def _run_expand(xp: Any, out: Any, pointers: Any) -> None:
    if xp is np:
        out[0][...] = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
    else:  # CuPy's `repeat` would read the counts on the host
        out[0][...] = xp.searchsorted(pointers[1:], xp.arange(len(out[0]), dtype=pointers.dtype), "right")


_EXPAND = Routine("expand_pointers", _run_expand)


def expand_pointers(pointers: Node, count: int) -> Node:
    """The row of each entry of a compressed matrix, whose pointers must rise from 0 to `count`."""
    return call(_EXPAND, [pointers], [((count,), INDEX)])[0]
