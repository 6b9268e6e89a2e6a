"""`solve`, `inverse` and `slogdet` of stacks of square matrices.

A matrix is factored by one node, which interning shares between all three and their derivatives.
As in NumPy, single precision is computed in double.
"""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import add, cast, equal
from jitgrad.ir.complex import imag, real
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import any_of, matmul, reduce, swap_last
from jitgrad.ir.routines import factorisation
from jitgrad.ir.routines.bordering import bordered
from jitgrad.ir.routines.matrices import within_columns
from jitgrad.ir.views import full


def _slogdet_tangents(site: Site, da: Node) -> list[Node | None]:
    (a,), sign = site.operands, site.results[0]
    trace = reduce(add, _inverse_transpose(a) * da, [a.ndim - 2, a.ndim - 1])
    turn = 1j * sign * cast(imag(trace), a.dtype) if a.dtype.kind == "c" else None
    return [turn, real(trace), None, None]


# These take the matrix itself as an operand, so its tangent speaks for those of the factors.
def _solve_tangents(site: Site, da: Node, *_: Node | None) -> list[Node]:
    transposed = site.options["transposed"]
    moved = matmul(swap_last(da) if transposed else da, site.results[0])
    return [-_solve(site.operands[0], moved, transposed)]


def _invert_tangents(site: Site, da: Node, *_: Node | None) -> list[Node]:
    (y,) = site.results
    return [-matmul(matmul(y, swap_last(da)), y)]


def _solve_transpose(site: Site, g: Node) -> Node:
    return _solve(site.operands[0], g, not site.options["transposed"])


FACTOR = Routine("factor", factorisation.factor, _slogdet_tangents, batching="stacked")
SOLVE = Routine(
    "solve",
    factorisation.solve,
    _solve_tangents,
    _solve_transpose,
    reach=within_columns,
    feeds=within_columns,
    batching="columns",
)
INVERSE_TRANSPOSE = Routine(
    "inverse_transpose", factorisation.inverse_transpose, _invert_tangents, batching="stacked"
)


def _factored(a: Node) -> tuple[Node, ...]:
    """The sign and the logarithm of the determinant, the factors and the pivots."""
    determinant = [(a.shape[:-2], a.dtype), (a.shape[:-2], np.dtype(np.float64))]
    return call(FACTOR, [a], [*determinant, (a.shape, a.dtype), (a.shape[:-1], np.dtype(np.int32))])


def _solve(a: Node, b: Node, transposed: bool) -> Node:
    return call(SOLVE, [a, *_factored(a)[2:], b], [(b.shape, b.dtype)], transposed=transposed)[0]


def _inverse_transpose(a: Node) -> Node:
    return call(INVERSE_TRANSPOSE, [a, *_factored(a)[2:]], [(a.shape, a.dtype)])[0]


def _double(x: Node) -> Node:
    return cast(x, np.result_type(x.dtype, np.float64))


def _is_singular(a: Node) -> Node:
    return any_of(equal(_factored(_double(a))[0], 0)) if a.size else full((), False, BOOL)


@bordered
def solve(a: Node, b: Node, *, transposed: bool = False) -> tuple[Node, Node]:
    """`x` with `a @ x == b`, and whether any matrix is singular. `b` is `[..., n, k]`, batched as `a` is."""
    x = cast(_solve(_double(a), _double(b), transposed), b.dtype) if b.size else b
    return x, _is_singular(a)


@bordered
def inverse(a: Node) -> tuple[Node, Node]:
    """The inverse, and whether any matrix is singular."""
    inverted = cast(swap_last(_inverse_transpose(_double(a))), a.dtype) if a.size else a
    return inverted, _is_singular(a)


@bordered
def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of each determinant, and the logarithm of its size."""
    part = np.finfo(a.dtype).dtype
    if a.size == 0:
        return full(a.shape[:-2], 1, a.dtype), full(a.shape[:-2], 0, part)
    sign, log_size, *_ = _factored(_double(a))
    return cast(sign, a.dtype), cast(log_size, part)
