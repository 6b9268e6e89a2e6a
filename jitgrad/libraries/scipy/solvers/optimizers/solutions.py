"""The derivatives of what a search found, to any order, by the implicit function theorem.

The value stays SciPy's. The derivatives are those of the exact solution next to it (`refinement`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitgrad.autodiff.reverse import pullback
from jitgrad.ir.arithmetic import add, cast, equal, select
from jitgrad.ir.closures import applied
from jitgrad.ir.complex import real
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph
from jitgrad.ir.leaves import iota, variable
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import exp
from jitgrad.ir.views import full, reshape, slice_axis
from jitgrad.libraries.scipy.solvers.callbacks import moves
from jitgrad.libraries.scipy.solvers.compiled import Array, Compiled
from jitgrad.libraries.scipy.solvers.formulas import Formula, first_operand, slopes
from jitgrad.libraries.scipy.solvers.linear import LinearMap, System
from jitgrad.libraries.scipy.solvers.optimizers.refinement import Conditions, scale_of
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import NEAR_ENOUGH
from jitgrad.libraries.scipy.solvers.vectors import flat, held, joined, stacked
from jitgrad.tracer.trace import current_trace

_FARTHEST = 0.1  # of its size: how far from a solution a search that reports success may have ended


class Limited(NamedTuple):
    """A vector, as a function of the variables, and its limits."""

    function: Callable[[Node], Node]
    low: Node
    high: Node


class Minimum(NamedTuple):
    x: Node
    value: Node


@contextmanager
def one_order_higher() -> Iterator[None]:
    """For tracing an objective: a derivative of its minimum takes one more derivative of a solver in it."""
    trace = current_trace()
    extra = min(trace.levels, 1)
    trace.levels += extra
    try:
        yield
    finally:
        trace.levels -= extra


def _with_slopes(value: Node, moving: Node, is_known: Node, causes: Sequence[Node]) -> Node:
    """Unless the solution `is_known`, every derivative in `causes` is NaN, even where `moving` has none."""
    total = reduce(add, joined([reduce(add, cast(real(x), float)) for x in causes if moves(x)]))
    return with_slopes_of(value, select(is_known, moving, exp(total * np.nan)))


class _Equations:
    """`residual` is a closed graph of the unknowns and operands. The first `count` unknowns are variables."""

    def __init__(self, residual: Graph, count: int, is_gradient: bool) -> None:
        self.residual, self.count = Compiled(residual), count
        z, *operands = residual.inputs
        vector, pinned = variable(z.shape, float), variable(z.shape, BOOL)
        (image,) = slopes(lambda z: applied(residual, [z, *operands]), [z], [vector], ~pinned)[1]
        matrix = LinearMap(Graph((vector, z, pinned, *operands), (select(pinned, vector, image),)))
        self._system = System(matrix, "minres" if is_gradient else "gcrotmk", is_symmetric=is_gradient)

    def refined(self, x: Array, has_succeeded: Array, limits: Array, *operands: Array) -> list[object]:
        residual = self.residual.given(operands)
        conditions = Conditions(lambda z: residual(z)[0], self._system, operands, limits, self.count)
        return list(
            conditions.solved(x, _FARTHEST * scale_of(x) if has_succeeded else NEAR_ENOUGH * abs(x).max())
        )

    def moving(self, z: Node, pinned: Node, fixed: Node, targets: Node, operands: Sequence[Node]) -> Node:
        """`z`, equal to `fixed` where it is `pinned`, and elsewhere keeping the residual at `targets`."""

        def tangents(site: Site, _: None, __: None, *directions: Node | None) -> list[Node]:
            (z,), (_z, pinned, _fixed, _targets, *operands) = site.results, site.operands
            push = _pushed(self.residual.graph, z, operands, directions)
            push = push - directions[1] if directions[1] else push
            free = self._system.solve([z, pinned, *operands], select(pinned, 0, -push))
            return [select(pinned, directions[0] or 0, free)]

        given = [z, pinned, fixed, targets, *operands]
        return custom_call("solution", first_operand(given), given, tangents=tangents)[0]


def _pushed(graph: Graph, z: Node, operands: Sequence[Node], directions: Sequence[Node | None]) -> Node:
    """How `graph` moves while the free unknowns are still. `directions` are those of `moving`."""
    return slopes(lambda *given: applied(graph, given), [z, *operands], [directions[0], *directions[2:]])[1][
        0
    ]


@host_routine
def _refine(*arrays: Array, equations: _Equations) -> list[object]:
    return equations.refined(*arrays)


_REFINE = Routine("refine_solution", _refine)


def _refined(
    equations: _Equations, x: Node, has_succeeded: Node, limits: Node, operands: Sequence[Node]
) -> tuple[Node, ...]:
    forms = [(limits.shape[1:], limits.dtype)] * 2 + [((), BOOL)] * 2
    return call(_REFINE, [x, has_succeeded, *map(held, (limits, *operands))], forms, equations=equations)


def unlimited(size: int) -> tuple[Node, Node]:
    return full((size,), -np.inf, float), full((size,), np.inf, float)


def moving_root(x: Node, has_succeeded: Node, function: Formula) -> Node:
    """`x`, of any shape, at which `function` has as many zeros."""
    if not any(map(moves, function.operands)):
        return x
    residual = Formula.of(lambda z: [flat(function(reshape(z, x.shape)))], flat(x))
    equations, zeros = _Equations(residual.graph, x.size, False), full((x.size,), 0, float)
    limits = stacked(unlimited(x.size))
    z, _, exists, is_unique = _refined(equations, flat(x), has_succeeded, limits, residual.operands)
    z = equations.moving(z, full(z.shape, False, BOOL), zeros, zeros, residual.operands)
    return _with_slopes(x, reshape(z, x.shape), exists & is_unique, residual.operands)


def moving_minimum(
    found: Minimum,
    has_succeeded: Node,
    objective: Callable[[Node], Node],
    bounds: tuple[Node, Node],
    constraints: Sequence[Limited] = (),
) -> Minimum:
    """A minimum that is not unique, as in a valley, has a value with a derivative, and a place with none."""
    count, (lows, highs) = found.x.size, zip(bounds, *(c[1:] for c in constraints), strict=True)
    low, high = joined(lows), joined(highs)

    def lagrange(z: Node) -> list[Node]:
        x = slice_axis(z, 0, slice(count))
        if not constraints:
            return [objective(x)]
        multipliers = slice_axis(z, 0, slice(count, z.size))
        return [objective(x) + reduce(add, multipliers * joined([c.function(x) for c in constraints]))]

    lagrangian = Formula.of(lagrange, low)
    graph, operands = lagrangian.graph, lagrangian.operands
    if not any(map(moves, (low, high, *operands))):
        return found
    (gradient,) = pullback(graph.outputs, [full((), 1, float)], graph.inputs[:1]).gradients
    equations = _Equations(Graph(graph.inputs, (gradient or full(low.shape, 0, float),)), count, True)
    z, sides, exists, is_unique = _refined(equations, found.x, has_succeeded, stacked([low, high]), operands)

    is_variable, is_free = iota(z.size) < count, equal(sides, 0)
    limits = select(is_free, 0, select(sides < 0, low, high))
    fixed, targets = select(is_variable, limits, 0), select(is_variable, 0, limits)
    z = equations.moving(z, is_variable ^ is_free, fixed, targets, operands)

    def envelope(site: Site, _: None, __: Node | None, *directions: Node | None) -> list[Node]:
        """The Lagrangian is stationary in the free unknowns, so their motion does not change the value."""
        _value, z, _fixed, _targets, *operands = site.operands
        change = _pushed(graph, z, operands, directions)
        return [change - reduce(add, z * directions[1]) if directions[1] else change]

    given = [found.value, z, fixed, targets, *operands]
    (value,) = custom_call("least value", first_operand(given), given, tangents=envelope)
    causes = (low, high, *operands)
    x = _with_slopes(found.x, slice_axis(z, 0, slice(count)), exists & is_unique, causes)
    return Minimum(x, _with_slopes(found.value, value, exists, causes))
