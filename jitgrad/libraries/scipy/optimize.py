"""`scipy.optimize`'s root finders, its minimisers and fits, and the assignment problem."""

from __future__ import annotations

from typing import Any

from scipy import optimize

from jitgrad.libraries.scipy.choices import chosen
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.solvers import older
from jitgrad.libraries.scipy.solvers.optimizers import least_squares, minimize, minimize_scalar
from jitgrad.libraries.scipy.solvers.roots import root, root_scalar
from jitgrad.libraries.scipy.solvers.status import register
from jitgrad.tracer import implements

register(optimize, root_scalar, "brentq", "bisect", "newton", "root_scalar")
register(optimize, minimize_scalar, "minimize_scalar")
register(optimize, minimize, "minimize")
register(optimize, least_squares, "least_squares", "curve_fit", "lsq_linear", "nnls")
register(optimize, older, "brenth", "ridder", "toms748", "brent", "golden", "fminbound", "leastsq")
register(optimize, older, "fmin", "fmin_powell", "fmin_bfgs", "fmin_cg")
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
