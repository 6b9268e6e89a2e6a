"""An integral of a callback: the search for its value, and the choice of how it is differentiated."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.closures import applied
from jitgrad.ir.edges import multiply_or_zero
from jitgrad.ir.graph import Graph, dependents, ordered
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, moves, real, repeat
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.quadrature import kronrod
from jitgrad.libraries.scipy.solvers.quadrature.break_points import crossings, knots, table_indices
from jitgrad.libraries.scipy.solvers.quadrature.derivatives import Integral
from jitgrad.libraries.scipy.solvers.quadrature.segments import Segments, sharing_causes
from jitgrad.libraries.scipy.solvers.status import status_of
from jitgrad.libraries.scipy.solvers.switches import switches_of
from jitgrad.libraries.scipy.solvers.vectors import (
    FALSE,
    ZERO,
    all_of,
    first_code,
    is_finite,
    joined,
    leading,
)

_LEAST_ROOM = 128  # intervals, for a derivative, which is often rougher than its function
_POWERS = ("exp", "expm1", "exp2", "cosh", "sinh", "power", "small_power")
_ONE_WAY, _BOTH_WAYS, _NO_WAY = 1, 2, 3  # in which a range is unbounded


def _weighted(values: Node, width: Node, is_used: Node) -> Node:
    return select(leading(is_used, values.shape), multiply_or_zero(leading(width, values.shape), values), 0)


def _has_run_out(value: Node, x: Node) -> Node:
    """Whether `value` is zero while a power of `x` has left the range of floats, as in a far tail."""
    found, order = FALSE, ordered([value])
    varying = dependents(order, [x])
    for node in order:
        if node in varying and node.op.name in _POWERS and node.dtype.kind == "f":
            found |= any_of(~is_finite(node) | equal(node, 0) if node.op.name == "exp" else ~is_finite(node))
    return found & all_of(equal(value, 0))


def _mapped(formula: Formula, segments: Segments) -> Formula:
    """The integrand, and whether it has run out, from a segment and a place in the unit interval."""
    ran_out = Graph(formula.graph.inputs, (_has_run_out(formula.graph.outputs[0], *formula.arguments),))

    def integrand(segment: Node, u: Node) -> list[Node]:
        x, width = segments.place(segment, u)
        return [
            _weighted(formula(x), width, segments.is_used(segment)),
            applied(ran_out, [x, *formula.operands])[0],
        ]

    return Formula.of(integrand, ZERO, real(0.0))


def _by_fixed_rule(integrand: Formula, segments: int, capacity: int, tolerance: kronrod.Tolerance) -> Node:
    """For an integrand that reads a table, whose entries are too many for each to have its own integral."""
    still = integrand.held()
    mesh = kronrod.integrate(
        lambda *at: still.mapped(*at)[0], segments, segments + capacity, tolerance, repeat
    )
    total = kronrod.over_intervals(lambda *at: integrand.mapped(*at)[0], mesh)
    return total * select(mesh.has_tail, real(np.nan), 1)  # the rule alone misses a singularity's share


def _with_derivatives(
    formula: Formula,
    cut: Callable[..., Segments],
    mesh: State,
    tolerances: tuple[Node, Node],
    capacity: int,
    tolerance: kronrod.Tolerance,
) -> Node:
    """`cut(*points)` gives the range with further break points."""
    segments, found = cut(), []
    inputs = zip(formula.graph.inputs, (segments.edges, *formula.operands), strict=True)
    if not (moving := [binder for binder, x in inputs if moves(x)]):
        return mesh.total
    if (switches := switches_of(formula, moving, kinks_move=True)) is not None:
        found.append(crossings(switches, segments, mesh))
    if (indices := table_indices(formula, moving)) is not None:
        found.append(knots(indices, segments))
    segments = cut(*found)
    integrand, count = _mapped(formula, segments), segments.edges.size - 1
    if indices is not None:
        return with_slopes_of(mesh.total, _by_fixed_rule(integrand, count, capacity, tolerance))
    if moves(segments.edges):
        integrand = sharing_causes(integrand)
    groups = tuple(int(moves(x)) for x in integrand.operands)
    integral = Integral(integrand.graph, groups, count, max(2 * capacity, _LEAST_ROOM) + count)
    return integral.attached(mesh.total, tolerances, integrand.operands)


def integral_of(
    f: Callback,
    a: Node,
    b: Node,
    points: list[Node],
    tolerances: tuple[Node, Node],
    capacity: int,
    tolerance: kronrod.Tolerance,
) -> tuple[Node, State]:
    """The integral of `f`'s vector, with its derivatives, and the end of the search for it."""
    is_reversed, is_open = b < a, ~(is_finite(a) & is_finite(b))
    cases = (is_open & equal(a, b), _NO_WAY), (is_open & equal(a, -b), _BOTH_WAYS), (is_open, _ONE_WAY)
    reach, low, high = status_of(first_code(*cases)), select(is_reversed, b, a), select(is_reversed, a, b)
    if reach == _NO_WAY:
        low = high = real(0.0)
    if reach == _BOTH_WAYS:
        points = [*points, real(0.0)]

    def cut(*found: Node) -> Segments:
        return Segments.between(
            low, high, joined([*found, *points]) if found or points else None, bool(reach)
        )

    segments = cut().held()

    def sample(segment: Node, u: Node) -> Node:
        (x, width), is_used = segments.places(segment, u), segments.is_used(segment)
        return _weighted(f.mapped(x, wanted=is_used & (width > 0))[0], width, is_used)

    count = segments.edges.size - 1
    mesh = kronrod.integrate(sample, count, max(capacity, count), tolerance, f.repeat)
    f.conclude()
    value = _with_derivatives(f.formula, cut, mesh, tolerances, capacity, tolerance)
    return select(is_reversed, -value, value), mesh
