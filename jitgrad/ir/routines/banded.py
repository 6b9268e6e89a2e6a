"""Banded systems. A matrix is factored by one node, which interning shares between all its solves.

Band `k` holds the elements `[j + k - above, j]`, as in LAPACK. Row `j` of the factors is column `j` of what
`gbtrf` leaves, with zeros outside the matrix. Spare rows at the end save elimination from testing bounds.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, select, stop_gradient
from jitgrad.ir.extents import is_short, typical
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines import banded_loops
from jitgrad.ir.routines.factorisation import lapack
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.matrices import FAILED, within_columns
from jitgrad.ir.views import full, positions, spread

# A thread of a GPU goes down each column of a solve. Beyond these, the host is worth the visit.
MOST_BANDS, MOST_ROWS = 11, 2048


@host_routine
def _run_factor(bands: Any, *, below: int, above: int) -> list[Any]:
    count, size = bands.shape
    rows = np.arange(size)[:, None] + np.arange(count) - above
    factors = np.zeros((size + count - 1, below + count), bands.dtype)
    factors[:size, below:] = np.where((rows >= 0) & (rows < size), bands.T, 0)
    _, pivots, status = lapack("gbtrf", bands.dtype)(factors[:size].T, below, above, overwrite_ab=True)
    return [factors, pivots, status != 0]


def _run_solve(xp: Any, out: Any, bands: Any, *operands: Any, **options: Any) -> None:
    _substitute(xp, out, *operands, **options)


@host_routine
def _substitute(
    factors: Any, pivots: Any, *operands: Any, below: int, above: int, transposed: bool
) -> list[Any]:
    *order, b = operands
    x, rows, solve = np.empty_like(b), tuple(order), lapack("gbtrs", b.dtype)
    # SciPy's wrapper changes the pivots while it runs, and other threads may be reading them.
    x[rows] = solve(factors[: len(b)].T, below, above, b[rows], pivots.copy(), int(transposed))[0]
    return [x]


def transposed_bands(bands: Node, above: int) -> Node:
    band, column = bands.shape[0] - 1 - positions(bands.shape, 0), positions(bands.shape, 1)
    return gather(bands, [band, column - band + above])


def _product(bands: Node, above: int, x: Node, transposed: bool) -> Node:
    shape = (bands.shape[0], *x.shape)
    band, row = positions(shape, 0), positions(shape, 1)
    other = row + band - above if transposed else row - band + above
    terms = gather(bands, [band, row if transposed else other]) * gather(x, [other, positions(shape, 2)])
    return reduce(add, select((other >= 0) & (other < x.shape[0]), terms, 0), [0])


# A solve takes the matrix itself as an operand, so its tangent speaks for those of the factors.
def _tangents(site: Site, moved: Node, *_: Node | None) -> list[Node]:
    (bands, _factors, _pivots, *order, _b), (x,) = site.operands, site.results
    above, transposed = site.options["above"], site.options["transposed"]
    places = [spread(cast(rows, INDEX), [0], x.shape) for rows in order] + [positions(x.shape, 1)]
    product = _product(moved, above, gather(x, places) if order else x, transposed)
    change = -_solve(bands, above, [product], transposed)
    return [scatter(add, change, places, x.shape) if order else change]


def _transpose(site: Site, g: Node) -> Node:
    bands, _, _, *order, _ = site.operands
    return _solve(bands, site.options["above"], [*order, g], not site.options["transposed"])


def _suits_a_loop(bands: Node, columns: int = 1) -> bool:
    return is_short(bands.shape[0], MOST_BANDS) and typical(bands.shape[1]) <= MOST_ROWS * typical(columns)


def _expand_factor(site: Site) -> list[Node] | None:
    (bands,) = site.operands
    return banded_loops.factor(bands, **site.options) if _suits_a_loop(bands) else None


def _expand_solve(site: Site) -> list[Node] | None:
    bands, *operands = site.operands
    suits = _suits_a_loop(bands, operands[-1].shape[1])
    return [banded_loops.solve(*operands, **site.options)] if suits else None


FACTOR = Routine("factor_banded", _run_factor, expand=_expand_factor)
SOLVE = Routine(
    "solve_banded", _run_solve, _tangents, _transpose, within_columns, within_columns, expand=_expand_solve
)


def _factored(bands: Node, above: int) -> tuple[Node, ...]:
    """The factors, the pivots, and whether the matrix is singular."""
    count, size = bands.shape
    below = count - 1 - above
    results = [((size + count - 1, below + count), bands.dtype), ((size,), np.dtype(np.int32)), FAILED]
    return call(FACTOR, [stop_gradient(bands)], results, below=below, above=above)


def _solve(bands: Node, above: int, operands: list[Node], transposed: bool) -> Node:
    options = {"below": bands.shape[0] - 1 - above, "above": above, "transposed": transposed}
    results = [(operands[-1].shape, bands.dtype)]
    return call(SOLVE, [bands, *_factored(bands, above)[:2], *operands], results, **options)[0]


def solve_banded(bands: Node, above: int, b: Node, order: Node | None = None) -> tuple[Node, Node]:
    """`(x, singular)`, with so many bands above the diagonal. A singular matrix gives infinities or NaN.

    With an `order`, the system is that for `x[order]` and `b[order]`.
    """
    if not b.size:
        return b, full((), False, BOOL)
    bands = cast(bands, np.result_type(bands.dtype, b.dtype))
    operands = [*([order] if order else []), cast(b, bands.dtype)]
    return _solve(bands, above, operands, transposed=False), _factored(bands, above)[2]


@host_routine
def _run_definiteness(bands: Any, *, lower: bool) -> list[Any]:
    return [lapack("pbtrf", bands.dtype)(bands, lower=lower)[1] != 0]


def _expand_definiteness(site: Site) -> list[Node] | None:
    (bands,) = site.operands
    return [banded_loops.is_indefinite(bands, **site.options)] if _suits_a_loop(bands) else None


_DEFINITENESS = Routine("banded_definiteness", _run_definiteness, expand=_expand_definiteness)


def is_indefinite(bands: Node, *, lower: bool) -> Node:
    """Whether the symmetric matrix with these bands in one triangle fails to be positive definite."""
    return call(_DEFINITENESS, [bands], [FAILED], lower=lower)[0]
