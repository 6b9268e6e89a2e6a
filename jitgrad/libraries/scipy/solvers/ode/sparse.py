"""The stiff method for a large system, with the sparse Jacobian of its field."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import select
from jitgrad.ir.closures import applied
from jitgrad.ir.graph import Graph, substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.routines.sparse import solve_sparse
from jitgrad.ir.routines.sparse_lu import Pattern
from jitgrad.ir.views import full, reshape
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.ode.methods import Field, Rosenbrock
from jitgrad.libraries.scipy.solvers.vectors import finite_part
from jitgrad.sparsity.assembly import Entries
from jitgrad.sparsity.jacobians import sparse_jacobian
from jitgrad.sparsity.loops import without_loops
from jitgrad.sparsity.places import table_of, take
from jitgrad.tracer.trace import current_trace

_FEWEST_STATES, _LARGEST_SHARE = 64, 1 / 8  # of the entries. Otherwise dense factors are faster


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


class SparseRosenbrock(Rosenbrock):
    """For one formula, on any operands. `jacobian` is in terms of the binders `inputs` of its graph."""

    def __init__(self, inputs: tuple[Node, ...], jacobian: Entries) -> None:
        size, (rows, columns, values) = inputs[1].size, jacobian
        keys = np.union1d(ours := rows * size + columns, np.arange(size) * (size + 1))
        sources = np.full(len(keys), -1)
        sources[np.searchsorted(keys, ours)] = np.arange(len(ours))
        rows, columns = np.divmod(keys, size)
        self._pattern = Pattern(constant(rows), constant(columns), size)
        self._slopes = Graph(inputs, (select(table_of(sources >= 0), take(values, sources), 0),))
        self._is_diagonal = table_of(rows == columns)

    def solver(self, smooth: Field, t: Node, y: Node, h: Node) -> Callable[[Node], Node]:
        assert isinstance(smooth, Formula)
        (slopes,), pattern = applied(self._slopes, [t, y, *smooth.operands]), self._pattern
        values = select(self._is_diagonal, 1 / (self._GAMMA * h), full((), 0, float)) - finite_part(slopes)

        def solve(side: Node) -> Node:
            x, _ = solve_sparse(
                pattern.rows, pattern.columns, values, reshape(side, (y.size, 1)), pattern=pattern
            )
            return reshape(x, side.shape)

        return solve


def sparse_method(field: Formula) -> SparseRosenbrock | None:
    """The method for this field, if its Jacobian is large and sparse."""
    point, values = list(field.arguments), _Operands(field)
    if (y := point[1]).size < _FEWEST_STATES:
        return None
    (rate,) = without_loops(field.graph.outputs, point, values)
    jacobian = sparse_jacobian(rate, y, point, values)
    is_sparse = len(jacobian.rows) <= _LARGEST_SHARE * y.size**2
    return SparseRosenbrock(field.graph.inputs, jacobian) if is_sparse else None
