"""From where a search ended to the exact solution nearby, and to the limits that hold it there.

A search stops at its tolerance, and few methods say which bounds and constraints are active. Newton's method
on the Karush-Kuhn-Tucker conditions settles both (Nocedal and Wright, Numerical Optimization, chapters 12 and
18). It does not converge at a kink, or where there is no solution, and then no derivative is given.

The unknowns are the variables, followed by a multiplier for each constraint. Limits come in the same order:
those of the variables, and those of the constraints' values. A *side* is -1 at a lower limit, 1 at an upper
one, and otherwise 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.sparse import linalg

from jitgrad.libraries.scipy.solvers.compiled import Array
from jitgrad.libraries.scipy.solvers.linear import LARGEST_DENSE, Inverse, System, written_out

Mask = NDArray[np.bool_]

_MOST_STEPS = 80
_CLOSENESSES = (1e-9, 1e-6, 1e-4, 1e-3, 1e-2)  # at which a limit is first taken to be active
_SETTLED, _NOISE = 1e-9, 1e-5  # the relative step that ends the iteration, and that at which it may stall
_LARGEST_PRUNED = 2000  # unknowns


class Solution(NamedTuple):
    unknowns: Array
    sides: Array
    exists: bool
    is_unique: bool


def scale_of(x: Array) -> float:
    """The size of the variables. It has a floor, since SciPy's tolerances are partly absolute."""
    return max(abs(x).max(), 0.1)


class Conditions:
    """`gradient` is that of the Lagrangian. `system` has its Jacobian in the unknowns not pinned."""

    def __init__(
        self,
        gradient: Callable[[Array], Array],
        system: System,
        operands: Sequence[Array],
        limits: Array,
        count: int,
    ) -> None:
        self._gradient, self._system, self._operands = gradient, system, operands
        self._low, self._high = limits
        self._is_variable = np.arange(limits.shape[1]) < count
        self._is_equality = self._low == self._high

    def _product(self, z: Array, pinned: Mask) -> Callable[[Array], Array]:
        return self._system.matrix.product([z, pinned, *self._operands])

    def _targets(self, sides: Array) -> Array:
        return np.where(sides < 0, self._low, np.where(sides > 0, self._high, 0))

    def _pinned(self, sides: Array) -> Mask:
        return (sides != 0) == self._is_variable

    def _guesses(self, z: Array, scale: float) -> Iterator[Array]:
        """Sides, by ever looser tests: an interior method ends some way from a limit that holds it."""
        values, last = np.where(self._is_variable, z, self._gradient(z)), None
        below, above = values - self._low, self._high - values
        for closeness in _CLOSENESSES:
            is_close = self._is_equality | (np.minimum(below, above) <= closeness * (abs(values) + scale))
            sides = np.where(is_close, np.where(below < above, -1.0, 1.0), 0.0)
            if last is None or (sides != last).any():
                yield (last := sides)

    def _with_multipliers(self, z: Array, sides: Array) -> tuple[Array, Array]:
        """A first estimate of the multipliers, and `sides` less the limits that merely repeat others."""
        is_variable, active = self._is_variable, np.flatnonzero(sides)
        if is_variable[active].all():
            return z, sides
        slope, product = self._gradient(z)[is_variable], self._product(z, np.zeros(z.size, bool))
        if z.size > _LARGEST_PRUNED:
            pinned = self._pinned(sides)
            free, held = is_variable & ~pinned, ~is_variable & ~pinned
            coupling = linalg.LinearOperator(
                (z.size, z.size),
                lambda v: free * product(held * v),
                lambda v: held * product(free * v),
                dtype=float,
            )
            return z + linalg.lsqr(coupling, np.where(free, -self._gradient(z), 0))[0], sides
        units = [np.eye(1, z.size, k)[0] for k in active.tolist()]
        normals = np.array(
            [(x if is_variable[k] else product(x))[is_variable] for k, x in zip(active, units, strict=True)]
        )
        lengths = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        if not np.isfinite(normals.sum() + slope.sum()):
            return z, sides
        # Nonnegative least squares balances the slope with normals that are independent.
        normals, is_equality = normals / lengths[:, None], self._is_equality[active]
        pushes = np.concatenate(
            [normals * sides[active, None], -(normals * sides[active, None])[is_equality]]
        )
        weights = optimize.nnls(pushes.T, -slope, maxiter=30 * len(pushes))[0]
        signed = weights[: len(active)]
        signed[is_equality] -= weights[len(active) :]
        order = np.lexsort((signed == 0, ~is_equality))
        kept = _independent(normals, [k for k in order if is_equality[k] or signed[k]])
        pruned, multipliers = np.zeros_like(sides), np.zeros_like(z)
        pruned[active[kept]], multipliers[active] = sides[active[kept]], signed * sides[active] / lengths
        return np.where(is_variable, z, multipliers), pruned

    def _step(self, z: Array, pinned: Mask, residual: Array, scale: float) -> tuple[Array, bool]:
        """Newton's step, and whether it is the only one."""
        if z.size > LARGEST_DENSE:
            return -self._system.on_host([z, pinned, *self._operands], residual), True
        matrix = written_out(self._product(z, pinned), z.size)
        step = -(inverse := Inverse(matrix))(residual)
        left = abs(matrix @ step + residual)
        is_solved = (
            inverse.is_regular
            or (left <= 1e-3 * abs(residual).max() + _SETTLED * scale * abs(matrix).sum(1)).all()
        )
        return step if is_solved else step * np.nan, inverse.is_regular

    def _iterated(self, z: Array, sides: Array, scale: float) -> tuple[Array, Array, bool] | None:
        is_variable, last, is_unique = self._is_variable, np.inf, True
        for _ in range(_MOST_STEPS):
            pinned, targets = self._pinned(sides), self._targets(sides)
            z = np.where(pinned, targets, z)
            gradient = self._gradient(z)
            step, is_unique = self._step(z, pinned, np.where(pinned, 0, gradient - targets), scale)
            if not np.isfinite(step).all():
                return None
            z = z + step
            size = (abs(step) / (abs(z) + scale / 100))[is_variable].max()
            gradient = self._gradient(np.where(is_variable, np.clip(z, self._low, self._high), z))
            values = np.where(is_variable, z, gradient)
            slack = _SETTLED * (abs(values) + scale / 100)
            crossed = (values > self._high + slack) * 1.0 - (values < self._low - slack)
            if (crossed := np.where(sides == 0, crossed, 0)).any():
                sides, last = sides + crossed, np.inf
                continue
            if size > _SETTLED and size < 0.9 * last:
                last = size
                continue
            if size > _NOISE:
                return None
            pulls = np.where(is_variable, -gradient, z)
            is_loose = (sides * pulls < 0) & ~self._is_equality
            if not is_loose.any():
                return z, np.where(self._is_equality & (sides * pulls < 0), -sides, sides), is_unique
            sides, last = np.where(is_loose, 0, sides), np.inf
        return None

    def solved(self, x: Array, farthest: float) -> Solution:
        """The solution that is within this distance of `x`."""
        start, scale = np.pad(x, (0, self._low.size - x.size)), scale_of(x)
        for guess in self._guesses(start, scale) if np.isfinite(x).all() else ():
            if (found := self._iterated(*self._with_multipliers(start, guess), scale)) is not None:
                z, sides, is_unique = found
                if abs(z[: x.size] - x).max() <= farthest:
                    return Solution(z, sides, True, is_unique)
        return Solution(start, np.zeros_like(start), False, False)


def _independent(rows: Array, order: Sequence[int]) -> list[int]:
    """Those of the unit vectors `rows`, taken in this order, that are no combination of the earlier ones."""
    basis, kept = np.empty_like(rows), list[int]()
    for index in order:
        rest = rows[index] - (basis[: len(kept)] @ rows[index]) @ basis[: len(kept)]
        if (length := np.linalg.norm(rest)) > 1e-7:
            basis[len(kept)] = rest / length
            kept.append(index)
    return kept
