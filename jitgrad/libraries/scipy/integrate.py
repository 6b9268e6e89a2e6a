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
        raise ValueError("At least one point is required along `axis`.")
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
        raise ValueError("`initial` must be `None` or `0`.")
    y, widths = _samples(y, x, dx, axis)
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    return np.moveaxis(np.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis)


def _ratio(top: Any, bottom: Any) -> Any:
    """SciPy takes a quotient by an empty interval for zero."""
    return np.where(bottom == 0, 0, top / bottom)


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    y, h = _samples(y, x, dx, axis)
    count = y.shape[-1]
    if count == 2:
        return 0.5 * h[..., 0] * (y[..., 0] + y[..., 1])
    if x is not None or count % 2 == 0:
        least = integrate.simpson(np.ones(4, np.float32)).dtype  # float64 before SciPy 1.18
        h = h.astype(np.promote_types(h.dtype, least))
    stop = (count - 1) // 2 * 2
    first, second = h[..., 0:stop:2], h[..., 1:stop:2]
    span, skew = first + second, _ratio(first, second)
    ends = y[..., 0:stop:2] * (2 - _ratio(1, skew)) + y[..., 2 : stop + 1 : 2] * (2 - skew)
    total = (span / 6 * (ends + y[..., 1:stop:2] * span * _ratio(span, first * second))).sum(-1)
    if count % 2:
        return total
    # The interval that is left over takes the parabola through the last three points.
    first, last = h[..., -2], h[..., -1]
    rest = y[..., -1] * _ratio(2 * last + 3 * first, first + last)
    rest = rest + y[..., -2] * _ratio(last + 3 * first, first)
    return total + last / 6 * (rest - y[..., -3] * _ratio(last * last, first * (first + last)))
