"""The stiff method for a large system, with the sparse Jacobian of its field."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from jitgrad.ir.arithmetic import select
from jitgrad.ir.closures import applied
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph, substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Site
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.banded import solve_banded
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.routines.sparse import solve_sparse
from jitgrad.ir.routines.sparse_lu import Pattern
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.formulas import Formula, first_operand, slope, slopes
from jitgrad.libraries.scipy.solvers.ode.methods import Field, Rosenbrock
from jitgrad.libraries.scipy.solvers.vectors import finite_part, flat, held
from jitgrad.sparsity.assembly import Entries
from jitgrad.sparsity.jacobians import sparse_jacobian
from jitgrad.sparsity.loops import without_loops
from jitgrad.sparsity.places import Places, table_of, take
from jitgrad.tracer.trace import current_trace

_FEWEST_STATES, _LARGEST_SHARE = 64, 1 / 8  # of the entries. Otherwise dense factors are faster
_WIDEST_BAND = 24  # on each side of the diagonal. Bands take far less bookkeeping than SuperLU does


class _Operands:
    """The values of the nodes of a formula, from those of its operands."""

    def __init__(self, formula: Formula) -> None:
        self._given = dict(zip(formula.graph.inputs[len(formula.arguments) :], formula.operands, strict=True))

    def _outside(self, node: Node) -> Node:
        return substitute([node], self._given)[0]

    def is_outer(self, node: Node) -> bool:
        return current_trace().is_known(self._outside(node))

    def concrete(self, node: Node) -> NDArray[Any]:
        return current_trace().concrete(self._outside(node))

    def peek(self, node: Node) -> NDArray[Any]:
        return current_trace().peek(self._outside(node))


def solver_on(rows: Places, columns: Places, size: int) -> Callable[[Node, Node], Node]:
    """Solves with a vector of entries at these places: by bands, if some order makes those narrow."""
    links = csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    orders = np.arange(size), reverse_cuthill_mckee(links).astype(INDEX)
    order = min(orders, key=lambda order: np.ptp((places := np.argsort(order))[rows] - places[columns]))
    places = np.argsort(order)
    offsets = places[rows] - places[columns]
    if np.abs(offsets).max() > _WIDEST_BAND:
        pattern = Pattern(constant(rows), constant(columns), size)
        return lambda values, b: flat(
            solve_sparse(pattern.rows, pattern.columns, values, per_row(b), pattern=pattern)[0]
        )
    above, sources = -int(offsets.min()), np.full((np.ptp(offsets) + 1, size), -1)
    sources[offsets + above, places[columns]] = np.arange(len(rows))
    moved = None if order is orders[0] else constant(order, np.int32)
    return lambda values, b: flat(solve_banded(_taken_or_zero(values, sources), above, per_row(b), moved)[0])


def _taken_or_zero(values: Node, sources: Places) -> Node:
    return select(table_of(sources >= 0), take(values, sources), 0)


class SparseRosenbrock(Rosenbrock):
    """For one formula, on any operands. `field` is its graph without loops, and `jacobian` that one's."""

    def __init__(self, field: Graph, jacobian: Entries) -> None:
        size, (rows, columns, values) = field.inputs[1].size, jacobian
        keys = np.union1d(ours := rows * size + columns, np.arange(size) * (size + 1))
        sources = np.full(len(keys), -1)
        sources[np.searchsorted(keys, ours)] = np.arange(len(ours))
        rows, columns = np.divmod(keys, size)
        self._field, self._slopes = field, Graph(field.inputs, (_taken_or_zero(values, sources),))
        self._is_diagonal, self._solve = table_of(rows == columns), solver_on(rows, columns, size)

    def _solved(self, side: Node, h: Node, *point: Node) -> Node:
        (entries,), shift = applied(self._slopes, point), 1 / (self._GAMMA * h)
        return self._solve(select(self._is_diagonal, shift, full((), 0, float)) - finite_part(entries), side)

    def _tangents(self, site: Site, _: Node | None, *directions: Node | None) -> list[Node]:
        """One solve, and no derivative of the entries: the field's own slope is their product with `x`."""
        (x,), operands = site.results, site.operands[1:]

        def residual(x: Node, side: Node, h: Node, t: Node, y: Node, *given: Node) -> list[Node]:
            product = slope(lambda y: applied(self._field, [t, y, *given])[0], y, x)
            return [side + finite_part(product) - x / (self._GAMMA * h)]

        (push,) = slopes(residual, [x, *operands], [None, *directions])[1]
        return [self._solved(push, *operands[1:])]

    def solver(self, smooth: Field, t: Node, y: Node, h: Node) -> Callable[[Node], Node]:
        assert isinstance(smooth, Formula)
        point = [h, t, y, *smooth.operands]

        def solve(side: Node) -> Node:
            operands = [held(self._solved(side, *point)), side, *point]
            return custom_call("stage", first_operand(operands), operands, tangents=self._tangents)[0]

        return solve


def sparse_method(field: Formula) -> SparseRosenbrock | None:
    """The method for this field, if its Jacobian is large and sparse."""
    point, values = list(field.arguments), _Operands(field)
    if (y := point[1]).size < _FEWEST_STATES:
        return None
    (rate,) = without_loops(field.graph.outputs, point, values)
    jacobian = sparse_jacobian(rate, y, point, values)
    is_sparse = len(jacobian.rows) <= _LARGEST_SHARE * y.size**2
    return SparseRosenbrock(Graph(field.graph.inputs, (rate,)), jacobian) if is_sparse else None
