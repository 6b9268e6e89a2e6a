"""`scipy.optimize`'s root finders, its minimiser of one variable, and the assignment problem."""

from __future__ import annotations

from typing import Any

from scipy import optimize

from jitgrad.libraries.scipy.choices import chosen
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.solvers.roots import root, root_scalar
from jitgrad.libraries.scipy.solvers.status import register
from jitgrad.tracer import implements

register(optimize, root_scalar, "brentq", "bisect", "newton", "root_scalar", "minimize_scalar")
register(optimize, root, "fsolve", "root", "fixed_point")


@implements(optimize.linear_sum_assignment)
def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> tuple[Any, ...]:
    (cost,), failure = (
        doubles(cost_matrix),
        (ValueError, "the cost matrix is infeasible, or has invalid entries"),
    )
    refuse_unless(cost.ndim == 2, "anything but a matrix")
    forms = [((min(cost.shape),), int)] * 2
    return tuple(chosen(optimize.linear_sum_assignment, [cost], forms, failure, maximize=bool(maximize)))
