"""One step of each method for ordinary differential equations. The explicit ones use SciPy's tableaux."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from scipy import integrate

from jitgrad.ir.arithmetic import absolute, add, equal, maximum, select, sqrt
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.libraries.scipy.solvers.formulas import jacobian, slope
from jitgrad.libraries.scipy.solvers.vectors import combination, finite_part, identity, length, solved

Field = Callable[[Node, Node], Node]  # the rate of change, from the time and the state


class Step(NamedTuple):
    y: Node
    rate: Node
    errors: list[Node]
    terms: list[Node]  # of the interpolant: the state at the start, and a vector for each of `basis`
    stiffness: Node | None = None  # roughly, the step times the largest eigenvalue of the Jacobian


class Method(Protocol):
    error_order: int
    calls: int  # of the field in one step

    def step(self, f: Field, smooth: Field, t: Node, y: Node, rate: Node, h: Node) -> Step:
        """`smooth` is `f` too, for where it is differentiated."""

    def error(self, scaled: Sequence[Node]) -> Node:
        """The size of a step's errors, given in units of the tolerance."""

    def basis(self, fraction: Node) -> list[Node]:
        """The interpolant's polynomials, at a fraction of the step."""


def _mean_square(x: Node) -> Node:
    return reduce(add, x * x) / x.size


def _alternating(fraction: Node, count: int) -> list[Node]:
    factors = itertools.islice(itertools.cycle([fraction, 1 - fraction]), count)
    return list(itertools.accumulate(factors, operator.mul))


class RungeKutta:
    def __init__(self, tableau: Any) -> None:
        self._tableau, self.error_order, self.calls = tableau, tableau.error_estimator_order, tableau.n_stages

    def _stages(self, f: Field, t: Node, y: Node, rate: Node, h: Node) -> tuple[list[Node], list[Node]]:
        """The states and their rates. The last are those at the end of the step."""
        tableau, states, rates = self._tableau, [y], [rate]
        for weights, fraction in zip([*tableau.A[1:], tableau.B], [*tableau.C[1:], 1], strict=True):
            states.append(y + h * combination(weights, rates))
            rates.append(f(t + float(fraction) * h, states[-1]))
        return states, rates

    def step(self, f: Field, smooth: Field, t: Node, y: Node, rate: Node, h: Node) -> Step:
        states, rates = self._stages(f, t, y, rate, h)
        terms = [y, *(h * combination(column, rates) for column in self._tableau.P.T)]
        stiffness = absolute(h) * length(rates[-1] - rates[-2]) / length(states[-1] - states[-2])
        return Step(states[-1], rates[-1], [h * combination(self._tableau.E, rates)], terms, stiffness)

    def error(self, scaled: Sequence[Node]) -> Node:
        return sqrt(_mean_square(scaled[0]))

    def basis(self, fraction: Node) -> list[Node]:
        return list(itertools.accumulate([fraction] * self._tableau.P.shape[1], operator.mul))


class EighthOrder(RungeKutta):
    def step(self, f: Field, smooth: Field, t: Node, y: Node, rate: Node, h: Node) -> Step:
        states, rates = self._stages(f, t, y, rate, h)
        tableau, end = self._tableau, states[-1]
        errors, last = [h * combination(weights, rates) for weights in (tableau.E5, tableau.E3)], rates[-1]
        for weights, fraction in zip(tableau.A_EXTRA, tableau.C_EXTRA, strict=True):
            rates.append(f(t + float(fraction) * h, y + h * combination(weights, rates)))
        hermite = [end - y, h * rate - (end - y), 2 * (end - y) - h * (last + rate)]
        return Step(end, last, errors, [y, *hermite, *(h * combination(row, rates) for row in tableau.D)])

    def error(self, scaled: Sequence[Node]) -> Node:
        fifth, third = map(_mean_square, scaled)
        return select(equal(fifth, 0), 0, fifth / sqrt(fifth + 0.01 * third))

    def basis(self, fraction: Node) -> list[Node]:
        return _alternating(fraction, 7)


class Implicit:
    """What the stiff methods share: a cubic interpolant, and the measure of its error."""

    error_order = 3
    _GAMMA = 0.25

    def damping(self, slopes: Node, h: Node) -> Node:
        """The matrix that takes an error in the state to the defect that leaves it."""
        return identity(slopes.shape[0], slopes.dtype) / (self._GAMMA * h) - slopes

    def defect(self, f: Field, t: Node, h: Node, terms: Sequence[Node], s: float) -> Node:
        """A stiff component is right at the end of any step, so the interpolant is measured inside it."""
        y, chord, bow, skew = terms
        curve = y + s * (chord + (1 - s) * (bow + s * skew))
        return f(t + s * h, curve) - (chord + (1 - 2 * s) * bow + s * (2 - 3 * s) * skew) * (1 / h)

    def error(self, scaled: Sequence[Node]) -> Node:
        return sqrt(functools.reduce(maximum, map(_mean_square, scaled)))

    def basis(self, fraction: Node) -> list[Node]:
        return _alternating(fraction, 3)


class Rosenbrock(Implicit):
    """Hairer and Wanner's RODAS: of order four, stiffly accurate, and with no iteration."""

    calls = 8
    _FRACTIONS = (0.0, 0.386, 0.21, 0.63, 1.0, 1.0)
    _DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)
    _LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
    _STATES = (
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        _LAST,
        (*_LAST, 1.0),
    )
    _COUPLINGS = (
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    )
    _INTERPOLANT = (
        (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
        (-0.6762803392801253, 6.087714651678015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
    )

    def solver(self, smooth: Field, t: Node, y: Node, h: Node) -> Callable[[Node], Node]:
        """Solves with the matrix of one step."""
        # A slope is infinite where a square root starts from zero. The error control takes over there.
        slopes = finite_part(jacobian(lambda y: smooth(t, y), y))
        return functools.partial(solved, self.damping(slopes, h))

    def step(self, f: Field, smooth: Field, t: Node, y: Node, rate: Node, h: Node) -> Step:
        solve = self.solver(smooth, t, y, h)
        drift = h * finite_part(slope(lambda t: smooth(t, y), t))
        state, moves = y, list[Node]()
        for stage, (fraction, weight) in enumerate(zip(self._FRACTIONS, self._DRIFTS, strict=True)):
            if stage:
                state = y + combination(self._STATES[stage - 1], moves)
                rate = f(t + fraction * h, state) + combination(self._COUPLINGS[stage - 1], moves) * (1 / h)
            moves.append(solve(rate + weight * drift if weight else rate))
        end = state + moves[-1]
        terms = [y, end - y, *(combination(row, moves) for row in self._INTERPOLANT)]
        errors = [solve(self.defect(f, t, h, terms, s)) for s in (0.25, 0.75)]
        return Step(end, f(t + h, end), [moves[-1], *errors], terms)


RK45, STIFF = RungeKutta(integrate.RK45), Rosenbrock()
METHODS: dict[str, Method] = {
    "RK23": RungeKutta(integrate.RK23),
    "RK45": RK45,
    "DOP853": EighthOrder(integrate.DOP853),
    "Radau": STIFF,
    "BDF": STIFF,
}
