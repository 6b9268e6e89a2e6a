"""Linear algebra on tiny matrices, written out element by element so that it fuses."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from jitgrad.ir.arithmetic import absolute, cast, equal, select, sign, sqrt
from jitgrad.ir.complex import conjugate, real
from jitgrad.ir.edges import divide_or_zero
from jitgrad.ir.extents import capacity
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.routines.bordering import bordered
from jitgrad.ir.routines.matrices import columns, rows
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import log
from jitgrad.ir.views import concatenate, full, reshape

_LARGEST = 4

# A list of rows. Each entry has the shape `[..., 1, 1]`, or `[..., 1, k]` for a row of right-hand sides.
Entries = list[list[Node]]


def is_small(a: Node) -> bool:
    return 0 < capacity(a.shape[-1]) <= _LARGEST


def _rows(a: Node) -> list[Node]:
    return [rows(a, i, i + 1) for i in range(a.shape[-2])]


def _entries(a: Node) -> Entries:
    return [[columns(row, j, j + 1) for j in range(a.shape[-1])] for row in _rows(a)]


def _join_rows(pieces: Sequence[Node]) -> Node:
    return concatenate(pieces, pieces[0].ndim - 2)


def _per_matrix(entry: Node) -> Node:
    return reshape(entry, entry.shape[:-2])


def _eliminate(m: Entries) -> Node:
    """Make `m` upper triangular in place, with partial pivoting, and return the permutation's sign."""
    parity = full(m[0][0].shape, 1, m[0][0].dtype)
    for j, top in enumerate(m):
        for row in m[j + 1 :]:
            swap = absolute(row[j]) > absolute(top[j])
            parity = select(swap, -parity, parity)
            for k in range(j, len(row)):
                top[k], row[k] = select(swap, row[k], top[k]), select(swap, top[k], row[k])
        for row in m[j + 1 :]:
            factor = divide_or_zero(row[j], top[j])
            for k in range(j + 1, len(row)):
                row[k] = row[k] - factor * top[k]
    return parity


def _substitute(m: Entries, b: Sequence[Node], *, lower: bool) -> Node:
    solved: dict[int, Node] = {}
    for i in range(len(m)) if lower else reversed(range(len(m))):
        solved[i] = functools.reduce(operator.sub, (m[i][j] * x for j, x in solved.items()), b[i]) / m[i][i]
    return _join_rows([solved[i] for i in range(len(m))])


def solve_triangular(a: Node, b: Node, *, lower: bool) -> Node:
    return _substitute(_entries(a), _rows(b), lower=lower)


@bordered
def solve(a: Node, b: Node) -> tuple[Node, Node]:
    """`x` such that `a @ x == b`, and whether any matrix is singular."""
    m = [[*row, side] for row, side in zip(_entries(a), _rows(b), strict=True)]
    _eliminate(m)
    singular = functools.reduce(operator.or_, (equal(row[i], 0) for i, row in enumerate(m)))
    return _substitute(m, [row[-1] for row in m], lower=False), any_of(singular)


def _parity_and_pivots(a: Node) -> tuple[Node, list[Node]]:
    m = _entries(a)
    parity = _eliminate(m)
    return _per_matrix(parity), [_per_matrix(row[i]) for i, row in enumerate(m)]


@bordered
def slogdet(a: Node) -> tuple[Node, Node]:
    parity, pivots = _parity_and_pivots(a)
    sizes = (log(absolute(pivot)) for pivot in pivots)
    return functools.reduce(operator.mul, map(sign, pivots), parity), functools.reduce(operator.add, sizes)


def _expand_by_minors(m: Entries) -> Node:
    if len(m) == 1:
        return m[0][0]
    terms = [x * _expand_by_minors([row[:j] + row[j + 1 :] for row in m[1:]]) for j, x in enumerate(m[0])]
    return functools.reduce(lambda rest, term: term - rest, reversed(terms))


def det(a: Node) -> Node:
    """Elimination gives the accurate value; the polynomial gives slopes that hold when `a` is singular."""
    parity, pivots = _parity_and_pivots(a)
    polynomial = _per_matrix(_expand_by_minors(_entries(a)))
    return with_slopes_of(functools.reduce(operator.mul, pivots, parity), polynomial)


def cholesky(a: Node) -> tuple[Node, Node]:
    """The lower factor, from the lower triangle, and whether any matrix is not positive definite."""
    m, failures = _entries(a), []
    for j, top in enumerate(m):
        for row in m[j:]:
            row[j] = functools.reduce(operator.sub, (row[k] * conjugate(top[k]) for k in range(j)), row[j])
        failures.append(real(top[j]) <= 0)
        top[j] = cast(sqrt(real(top[j])), a.dtype)
        for k in range(j + 1, len(m)):
            m[k][j], top[k] = m[k][j] / top[j], full(top[k].shape, 0, a.dtype)
    factor = _join_rows([concatenate(row, a.ndim - 1) for row in m])
    return factor, any_of(functools.reduce(operator.or_, failures))
