"""Piecewise polynomials, and the slopes at the knots that make a cubic one a spline."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import interpolate

from jitgrad.libraries.numpy.common import fail_if, filled, trailing
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import doubles, untraced_member
from jitgrad.libraries.scipy.linalg.solvers import solve_bands
from jitgrad.tracer import TraceError, asarray, dispatch, implements, plain_value, stands_in_for
from jitgrad.tracer.stand_in import StandIn


def interval(knots: Any, x: Any, side: Any = "right") -> Any:
    """The interval that holds each point. The two outermost ones reach to infinity."""
    return np.clip(np.searchsorted(knots, x, side) - 1, 0, knots.shape[0] - 2)


def placed(values: Any, query_axes: int, axis: int) -> Any:
    """Results whose first axes are those of the query, with these moved to the interpolation axis."""
    return asarray(np.moveaxis(values, range(query_axes), range(axis, axis + query_axes)))


class Interpolant(StandIn):
    """The base of the objects that stand in for SciPy's."""

    scipy_class: type

    def original_class(self) -> type:
        return self.scipy_class

    def as_a(self, cls: type) -> Self:
        """Itself, standing for an instance of `cls`."""
        self.scipy_class = cls
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, "an interpolant")

    def plain_value(self, user: str) -> Any:
        raise TraceError(f"cannot trace {user}. Use it outside the function")


def interpolant_of(cls: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `stands_in_for`, and also for calls of an object that SciPy itself made during the trace."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        @implements(cls.__call__)
        def evaluate(original: Any, *args: Any, **options: Any) -> Any:
            return build(original, lambda name: dispatch.lift(getattr(original, name)))(*args, **options)

        stands_in_for(cls)(lambda original, read: build(original, read).as_a(type(original)))
        return build

    return register


class Piecewise(Interpolant):
    """SciPy's `PPoly`: `c[m, i]` multiplies `(x - x[i]) ** (degree - m)` in interval `i`."""

    scipy_class = interpolate.PPoly

    def __init__(self, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.extrapolate, self.axis = asarray(c), asarray(x), extrapolate, axis

    def plain_value(self, user: str) -> Any:
        c, x = plain_value((self.c, self.x), user)
        cls: Any = self.scipy_class if issubclass(self.scipy_class, interpolate.PPoly) else interpolate.PPoly
        return cls.construct_fast(c, x, self.extrapolate, self.axis)

    def _within_period(self, x: Any) -> tuple[Any, Any]:
        turns, rest = np.divmod(x - self.x[0], self.x[-1] - self.x[0])
        return turns, self.x[0] + rest

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        (x,), (first, *others) = doubles(x), self.derivative(nu).c
        extrapolate, extra = self.extrapolate if extrapolate is None else extrapolate, self.c.ndim - 2
        if extrapolate == "periodic":
            x = self._within_period(x)[1]
        index = interval(self.x, x)
        offset, value = trailing(x - rows_at(self.x, index), extra), rows_at(first, index)
        for coefficients in others:
            value = value * offset + rows_at(coefficients, index)
        missing = np.isnan(x) if extrapolate else ~((x >= self.x[0]) & (x <= self.x[-1]))
        return placed(np.where(trailing(missing, extra), np.nan, value), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Piecewise:
        if nu <= 0:
            return self.antiderivative(-nu)
        factors = [float(math.perm(power, nu)) for power in range(len(self.c) - 1, nu - 1, -1)]
        c = self.c[:-nu] * trailing(factors, self.c.ndim - 1) if factors else np.zeros_like(self.c[:1])
        return Piecewise(c, self.x, self.extrapolate, self.axis).as_a(self.scipy_class)

    def antiderivative(self, nu: int = 1) -> Piecewise:
        if nu <= 0:
            return self.derivative(-nu) if nu else self
        c = self.c / trailing(np.arange(len(self.c), 0.0, -1), self.c.ndim - 1)
        widths, gained = trailing(np.diff(self.x), c.ndim - 2), 0
        for coefficients in c:
            gained = (gained + coefficients) * widths
        starts = np.cumulative_sum(gained[:-1], axis=0, include_initial=True)  # type: ignore[index]
        extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
        higher = Piecewise(np.concatenate([c, starts[None]]), self.x, extrapolate, self.axis)
        return higher.as_a(self.scipy_class).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive = self.antiderivative()
        if extrapolate != "periodic":
            return asarray(primitive(b, extrapolate=extrapolate) - primitive(a, extrapolate=extrapolate))
        (turns_a, a), (turns_b, b) = map(self._within_period, doubles(a, b))
        whole_turns = (turns_b - turns_a) * primitive(self.x[-1])
        return asarray(whole_turns + primitive(b, 0, True) - primitive(a, 0, True))


def knots_and_values(x: Any, y: Any, axis: Any) -> tuple[Any, Any, int]:
    """Checked knots, and the values with the interpolation axis first."""
    (x,), y = doubles(x), asarray(y)
    y, axis = asarray(y, np.promote_types(y.dtype, float)), axis % y.ndim
    if x.ndim != 1 or x.shape[0] < 2 or x.shape[0] != y.shape[axis]:
        raise ValueError(f"`x` must be a vector of at least 2 elements, as many as `y` has along axis {axis}")
    fail_if(~np.isfinite(x), ValueError, "the knots `x` must be finite")
    fail_if(~np.isfinite(y), ValueError, "the values `y` must be finite")
    fail_if(np.diff(x) <= 0, ValueError, "each knot in `x` must be above the one before")
    return x.copy(), np.moveaxis(y, axis, 0), axis


def secants(x: Any, y: Any) -> tuple[Any, Any]:
    """The width of each interval, and the mean slope over it."""
    widths = trailing(np.diff(x), y.ndim - 1)
    return widths, np.diff(y, axis=0) / widths


def hermite(x: Any, y: Any, slopes: Any, extrapolate: Any, axis: int) -> Piecewise:
    """The cubics with these values and slopes at the knots."""
    widths, mean = secants(x, y)
    excess = (slopes[:-1] + slopes[1:] - 2 * mean) / widths
    c = np.stack([excess / widths, (mean - slopes[:-1]) / widths - excess, slopes[:-1], y[:-1]])
    return Piecewise(c, x, True if extrapolate is None else extrapolate, axis)


def _end_equation(condition: Any, h: Any, mean: Any, inward: int, others: Any) -> tuple[Any, Any, Any]:
    """The factors of the end slope and of its neighbour, and the right side. `h` runs inward."""
    if isinstance(condition, str) and condition == "not-a-knot":
        if h.shape[0] == 1:
            return 1.0, 0.0, mean[0]
        if h.shape[0] == 2 and isinstance(others, str) and others == "not-a-knot":
            return 1.0, 1.0, 2 * mean[0]  # one parabola
        span = h[0] + h[1]
        return h[1], span, ((h[0] + 2 * span) * h[1] * mean[0] + h[0] ** 2 * mean[1]) / span
    if isinstance(condition, str):
        if condition not in ("clamped", "natural"):
            raise ValueError(f"an end of a spline cannot be {condition!r}")
        condition = (1 if condition == "clamped" else 2, 0.0)
    order, value = condition
    if order not in (1, 2):
        raise ValueError("an end condition sets the first derivative or the second")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * mean[0] - inward * 0.5 * h[0] * asarray(value))


def spline_slopes(x: Any, y: Any, left: Any = "not-a-knot", right: Any = "not-a-knot") -> Any:
    """The slopes at the knots that make the curvature continuous, under a condition at each end."""
    h, (widths, mean) = np.diff(x), secants(x, y)
    bands, sides = filled((3, x.shape[0]), 0, y.dtype), np.zeros_like(y)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sides[1:-1] = 3 * (widths[1:] * mean[:-1] + widths[:-1] * mean[1:])
    bands[1, 0], bands[0, 1], sides[0] = _end_equation(left, h, mean, 1, right)
    bands[1, -1], bands[2, -2], sides[-1] = _end_equation(right, h[::-1], mean[::-1], -1, left)
    return solve_bands(bands, 1, sides.reshape(x.shape[0], -1)).reshape(y.shape)


def periodic_slopes(x: Any, y: Any) -> Any:
    """The slopes are linear in the common one at both ends, which is chosen to match the curvatures there."""
    widths, mean = secants(x, y)

    def jump(slopes: Any, mean: Any) -> Any:
        first = (3 * mean[0] - 2 * slopes[0] - slopes[1]) / widths[0]
        return first + (3 * mean[-1] - 2 * slopes[-1] - slopes[-2]) / widths[-1]

    base = spline_slopes(x, y, "clamped", "clamped")
    response = trailing(spline_slopes(x, np.zeros_like(x), (1, 1.0), (1, 1.0)), y.ndim - 1)
    return base - response * (jump(base, mean) / jump(response, [0]))
