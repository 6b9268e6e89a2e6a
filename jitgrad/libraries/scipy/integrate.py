"""`scipy.integrate`'s rules for sampled functions, and its solvers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from jitgrad.libraries.numpy.common import as_inexact
from jitgrad.libraries.scipy.solvers.ode import solve_ivp
from jitgrad.libraries.scipy.solvers.quadrature import quad
from jitgrad.libraries.scipy.solvers.status import register
from jitgrad.tracer import asarray, implements

register(integrate, quad, "quad", "quad_vec", "dblquad", "fixed_quad")
register(integrate, solve_ivp, "solve_ivp", "odeint")


def _samples(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, Any]:
    """The values and the widths between them, along the last axis."""
    y = np.moveaxis(as_inexact(y), axis, -1)
    if not y.shape[-1]:
        raise ValueError("there are no samples along this axis")
    if x is None:
        return y, np.ones_like(y.real[..., 1:]) * dx
    x = asarray(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ValueError(
            "If given, x must be 1-D or have the shape of y, and be as long as y along the axis."
        )
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)


@implements(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.trapezoid(asarray(y), x, dx, axis)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("the only `initial` value is 0")
    y, widths = _samples(y, x, dx, axis)
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    return np.moveaxis(np.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis)


def _under_parabolas(y: Any, left: Any, right: Any, *, with_left: bool) -> Any:
    """The area under the parabola through each three samples `y`: over the `right` width, or over both.

    Over a width `h` it is the trapezoid's, less `h**3 / 6` times the second divided difference.
    """
    taken = left if with_left else np.zeros_like(left)
    span = left + right
    a, b = left / span, right / span  # as shares, since the cube of a width may not be in range
    sag = span * ((taken / span) ** 3 + b**3) / 6
    weights = [taken / 2 - sag / a, (taken + right) / 2 + sag / (a * b), right / 2 - sag / b]
    # No parabola goes through two samples at one place. There SciPy gives the ends a third of the width.
    third, is_regular = (taken + right) / 3, (left != 0) & (right != 0) & (span != 0)
    others = [third * with_left, 0, third]
    return sum(x * np.where(is_regular, w, other) for x, w, other in zip(y, weights, others, strict=True))


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    """A last interval with no partner shares the parabola of the one before (Cartwright, 2017)."""
    y, h = _samples(y, x, dx, axis)
    count = y.shape[-1]
    if count == 2:
        return h[..., 0] * y.mean(-1)
    if x is not None or count % 2 == 0:
        least = integrate.simpson(np.ones(4, np.float32)).dtype  # float64 before SciPy 1.18
        h = h.astype(np.promote_types(h.dtype, least))
    paired = (count - 1) // 2 * 2
    triples = [y[..., k : paired + k : 2] for k in range(3)]
    total = _under_parabolas(triples, h[..., :paired:2], h[..., 1:paired:2], with_left=True).sum(-1)
    if count % 2:
        return total
    return total + _under_parabolas(np.unstack(y[..., -3:], axis=-1), h[..., -2], h[..., -1], with_left=False)
