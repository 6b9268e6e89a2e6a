"""Solving banded and sparse systems, which SciPy does on the host. A singular matrix gives NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, select
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.matrices import FAILED, per_row, within_columns
from jitgrad.ir.routines.sparse_lu import Pattern
from jitgrad.ir.views import positions, spread
from jitgrad.support.threads import imported


@host_routine
def _run_banded(bands: Any, b: Any, *, above: int) -> list[Any]:
    linalg = imported("scipy.linalg")
    try:
        return [linalg.solve_banded((len(bands) - 1 - above, above), bands, b, check_finite=False), False]
    except np.linalg.LinAlgError:
        return [np.nan, True]


def transposed_bands(bands: Node, above: int) -> Node:
    """The bands of the transposed matrix. Band `k` holds the elements `[j + k - above, j]`."""
    band, column = bands.shape[0] - 1 - positions(bands.shape, 0), positions(bands.shape, 1)
    return gather(bands, [band, column - band + above])


def _banded_product(bands: Node, above: int, x: Node) -> Node:
    shape = (bands.shape[0], *x.shape)
    band = positions(shape, 0)
    column = positions(shape, 1) - band + above
    terms = gather(bands, [band, column]) * gather(x, [column, positions(shape, 2)])
    return reduce(add, select((column >= 0) & (column < x.shape[0]), terms, 0), [0])


def _banded_tangents(site: Site, moved: Node, _: None) -> list[Node | None]:
    above = site.options["above"]
    return [-solve_banded(site.operands[0], above, _banded_product(moved, above, site.results[0]))[0], None]


def _banded_transpose(site: Site, g: Node) -> Node:
    bands, above = site.operands[0], site.options["above"]
    return solve_banded(transposed_bands(bands, above), bands.shape[0] - 1 - above, g)[0]


BANDED = Routine(
    "solve_banded", _run_banded, _banded_tangents, _banded_transpose, within_columns, feeds=within_columns
)


def solve_banded(bands: Node, above: int, b: Node) -> tuple[Node, ...]:
    """`(x, singular)` for a matrix in LAPACK's band form, with so many bands above its diagonal."""
    return call(BANDED, [bands, b], [(b.shape, b.dtype), FAILED], above=above)


@host_routine
def _run_definiteness(bands: Any, *, lower: bool) -> list[Any]:
    return [imported("scipy.linalg").get_lapack_funcs("pbtrf", (bands,))(bands, lower=lower)[1] != 0]


_DEFINITENESS = Routine("banded_definiteness", _run_definiteness)


def is_indefinite(bands: Node, *, lower: bool) -> Node:
    """Whether the symmetric matrix with these bands in one triangle fails to be positive definite."""
    return call(_DEFINITENESS, [bands], [FAILED], lower=lower)[0]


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


@host_routine
def _run_sparse(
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
    (rows, columns, values, _), x = site.operands, site.results[0]
    places = (columns, rows) if site.options["transposed"] else (rows, columns)
    sides = [] if moves[2] is None else [-sparse_product(*places, moves[2], x, x.shape[0])]
    side = functools.reduce(add, filter(None, [*sides, moves[3]]))
    return [_solve(_LINEAR_SPARSE, [rows, columns, values, side], site.options)[0], None]


def _sparse_transpose(site: Site, g: Node) -> Node:
    options = site.options | {"transposed": not site.options["transposed"]}
    return _solve(_LINEAR_SPARSE, [*site.operands[:3], g], options)[0]


# The first does not say that it is linear, so that its tangent is one solve when both operands move.
_SPARSE = Routine("solve_sparse", _run_sparse, _sparse_tangents)
_LINEAR_SPARSE = Routine(
    "solve_sparse", _run_sparse, _sparse_tangents, _sparse_transpose, within_columns, feeds=within_columns
)


def _solve(routine: Routine, operands: list[Node], options: dict[str, Any]) -> tuple[Node, ...]:
    return call(routine, operands, [(operands[-1].shape, operands[-1].dtype), FAILED], **options)


def solve_sparse(
    rows: Node, columns: Node, values: Node, b: Node, transposed: bool = False, pattern: Pattern | None = None
) -> tuple[Node, ...]:
    """`(x, singular)` for the square matrix that sums these entries, whose `pattern` may be known."""
    routine = _LINEAR_SPARSE if pattern is None else _SPARSE
    return _solve(routine, [rows, columns, values, b], {"transposed": transposed, "pattern": pattern})


def _run_expand(xp: Any, out: Any, pointers: Any) -> None:
    if xp is np:
        out[0][...] = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
    else:  # CuPy's `repeat` would read the counts on the host
        out[0][...] = xp.searchsorted(pointers[1:], xp.arange(len(out[0]), dtype=pointers.dtype), "right")


_EXPAND = Routine("expand_pointers", _run_expand)


def expand_pointers(pointers: Node, count: int) -> Node:
    """The row of each entry of a compressed matrix, whose pointers must rise from 0 to `count`."""
    return call(_EXPAND, [pointers], [((count,), INDEX)])[0]
