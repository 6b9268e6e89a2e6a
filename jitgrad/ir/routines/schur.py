"""The Schur decomposition `a = z @ t @ z^H` of one matrix, by LAPACK on the host.

The basis turns so that `t` stays triangular, and in the real form so that each 2 by 2 block keeps its equal
diagonal. That has no derivative where eigenvalues are repeated, and gives NaN there.
"""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import add, not_equal, select, stop_gradient
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.matrices import FAILED, adjoint, per_column, per_row
from jitgrad.support.threads import imported

Matrix = NDArray[np.inexact]


@host_routine
def _run_schur(a: Matrix, *, sort: str | None) -> list[Matrix | float]:
    try:
        t, z, *count = imported("scipy.linalg").schur(a, sort=sort)
    except ValueError:  # LinAlgError is one
        return [np.nan, np.nan, 0, True]
    return [t, z, sum(count), False]


@host_routine
def _run_turn(t: Matrix, right: Matrix, *, transposed: bool) -> list[Matrix]:
    """Each column of blocks is a triangular Sylvester equation, given the columns before it."""
    (solve,) = imported("scipy.linalg").get_lapack_funcs(["trsyl"], [t])
    starts = [0, *(np.flatnonzero(np.diagonal(t, -1) == 0) + 1)]
    blocks, found = list(itertools.pairwise(starts)), np.zeros_like(t)
    right, form = (right.conj(), "C") if transposed else (right, "N")
    for start, end in reversed(blocks) if transposed else blocks:
        if transposed:
            known = found[end:, end:] @ t[start:end, end:].conj().T
        else:
            known = found[end:, :start] @ t[:start, start:end]
        sides = right[end:, start:end] + known
        column, scale, is_singular = solve(t[end:, end:], t[start:end, start:end], sides, form, form, -1)
        found[end:, start:end] = np.nan if is_singular else column / scale
    return [found.conj() if transposed else found]


def _turn(t: Node, right: Node, transposed: bool = False) -> Node:
    """The matrix below the diagonal blocks of `t`, whose commutator with `t` is `right` there."""
    return call(_TURN, [t, right], [(t.shape, t.dtype)], transposed=transposed)[0]


def _commutator(a: Node, b: Node) -> Node:
    return matmul(a, b) - matmul(b, a)


def _turn_tangents(site: Site, dt: Node, _: None) -> list[Node]:
    transposed = site.options["transposed"]
    change = _commutator(swap_last(dt) if transposed else dt, site.results[0])
    return [-_turn(site.operands[0], change, transposed)]


_TURN = Routine(
    "schur_turn",
    _run_turn,
    _turn_tangents,
    transpose=lambda site, g: _turn(site.operands[0], g, not site.options["transposed"]),
)


def _schur_tangents(site: Site, da: Node) -> list[Node | None]:
    t, z = site.results[:2]
    size = t.shape[0]
    change = matmul(adjoint(z), matmul(da, z))
    lower = -_turn(t, change)
    turn = lower - adjoint(lower)
    in_block = constant(np.eye(size, k=-1, dtype=bool)) & not_equal(stop_gradient(t), 0)
    if t.dtype.kind == "f":
        moved = select(constant(np.eye(size, dtype=bool)), change + _commutator(t, lower), 0)
        diagonal = reduce(add, moved, [0])
        angles = select(in_block, 0.5 * (per_row(diagonal) - per_column(diagonal)) / (t + swap_last(t)), 0)
        turn = turn + (angles - swap_last(angles))
    kept = constant(~np.tri(size, k=-1, dtype=bool)) | in_block
    return [select(kept, change + _commutator(t, turn), 0), matmul(z, turn), None, None]


_SCHUR = Routine("schur", _run_schur, _schur_tangents)


def schur(a: Node, sort: str | None) -> tuple[Node, ...]:
    """`(t, z, count, failed)`, where the first `count` eigenvalues are of the kind that `sort` names."""
    return call(_SCHUR, [a], [(a.shape, a.dtype), (a.shape, a.dtype), ((), INDEX), FAILED], sort=sort)
