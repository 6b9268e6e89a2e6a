"""Cubic interpolants of one variable, and B-splines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from jitgrad.ir.routines.sparse import solve_sparse
from jitgrad.libraries.numpy.common import counting, fail_if, trailing
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import (
    Interpolant,
    Piecewise,
    hermite,
    interpolant_of,
    knots_and_values,
    periodic_slopes,
    placed,
    secants,
    spline_slopes,
)
from jitgrad.tracer import (
    TraceError,
    Tracer,
    as_node,
    asarray,
    concrete,
    from_source,
    implements,
    plain_value,
)


@implements(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, y, axis = knots_and_values(x, y, axis)
    if bc_type == "periodic":
        differs = ~np.isclose(y[0], y[-1], rtol=1e-15, atol=1e-15)
        fail_if(differs, ValueError, "a periodic spline must end at the value that it starts with")
        slopes, extrapolate = periodic_slopes(x, y), "periodic" if extrapolate is None else extrapolate
    else:
        slopes = spline_slopes(x, y, *((bc_type, bc_type) if isinstance(bc_type, str) else bc_type))
    return hermite(x, y, slopes, extrapolate, axis).as_a(interpolate.CubicSpline)


@implements(interpolate.CubicHermiteSpline)
def hermite_spline(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    if asarray(y).shape != asarray(dydx).shape:
        raise ValueError("`dydx` needs a slope for each value of `y`")
    slopes = knots_and_values(x, dydx, axis)[1]
    x, y, axis = knots_and_values(x, y, axis)
    return hermite(x, y, slopes, extrapolate, axis).as_a(interpolate.CubicHermiteSpline)


def _monotone_end(h: Any, mean: Any) -> Any:
    slope = ((2 * h[0] + h[1]) * mean[0] - h[0] * mean[1]) / (h[0] + h[1])
    overshoots = (np.sign(mean[0]) != np.sign(mean[1])) & (abs(slope) > 3 * abs(mean[0]))
    return np.where(np.sign(slope) != np.sign(mean[0]), 0, np.where(overshoots, 3 * mean[0], slope))


@implements(interpolate.PchipInterpolator)
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    x, y, axis = knots_and_values(x, doubles(y)[0], axis)
    h, mean = secants(x, y)
    if len(x) == 2:
        return hermite(x, y, np.concatenate([mean, mean]), extrapolate, axis).as_a(
            interpolate.PchipInterpolator
        )
    before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    is_monotone = np.sign(mean[:-1]) * np.sign(mean[1:]) > 0
    inner = np.where(is_monotone, (before + after) / (before / mean[:-1] + after / mean[1:]), 0)
    slopes = np.concatenate([_monotone_end(h, mean)[None], inner, _monotone_end(h[::-1], mean[::-1])[None]])
    return hermite(x, y, slopes, extrapolate, axis).as_a(interpolate.PchipInterpolator)


@implements(interpolate.Akima1DInterpolator)
def akima(x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None) -> Piecewise:
    """Akima (1970): the slope at a knot leans to the side on which the secants change less."""
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"Akima's interpolation has no method {method!r}")
    x, y, axis = knots_and_values(x, doubles(y)[0], axis)
    mean = secants(x, y)[1]
    # Two more secants at each end continue the parabola through the last three points.
    for _ in range(2):
        inner = min(len(mean) - 1, 1)
        mean = np.concatenate([[2 * mean[0] - mean[inner]], mean, [2 * mean[-1] - mean[-1 - inner]]])
    bends = abs(np.diff(mean, axis=0)) + (abs(mean[1:] + mean[:-1]) / 2 if method == "makima" else 0)
    total = bends[:-2] + bends[2:]
    leaning = (bends[2:] * mean[1:-2] + bends[:-2] * mean[2:-1]) / total
    is_straight = held(total) <= 1e-9 * held(total).max(initial=0)
    slopes = np.where(is_straight, (mean[1:-2] + mean[2:-1]) / 2, leaning)
    return hermite(x, y, slopes, bool(extrapolate), axis).as_a(interpolate.Akima1DInterpolator)


def basis_at(t: Any, k: int, x: Any, nu: int = 0) -> tuple[Any, Any]:
    """Which `k + 1` basis functions reach each point, and their values, along a new last axis."""
    # They are neighbours, so summing every (k + 1)th keeps them apart.
    residues, count = counting(k + 1), len(t) - k - 1
    combs = (counting(count)[:, None] % (k + 1) == residues).astype(float)
    first = trailing(np.clip(np.searchsorted(t, x, "right"), k + 1, count), 1) - k - 1
    return first + (residues - first) % (k + 1), BSpline(t, combs, k, True, 0)(x, nu)


def _collocated(x: Any, y: Any, axis: int, k: int) -> BSpline:
    """The B-spline through the points, whose knots leave out those nearest to the ends."""
    refuse_unless(k > 0, "degree 0")
    if len(x) <= k:
        raise ValueError(f"a spline of degree {k} needs at least {k + 1} points")
    candidates, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    t = np.concatenate([x[:1].repeat(k + 1), candidates[skipped:-skipped], x[-1:].repeat(k + 1)])
    if k == 1:
        return BSpline(t, y, k, True, axis)
    columns, basis = basis_at(t, k, x)
    rows, basis = np.broadcast_to(counting(len(x))[:, None], columns.shape), basis.astype(y.dtype)
    sides = as_node(y.reshape(len(x), -1))
    c = solve_sparse(as_node(rows.ravel()), as_node(columns.ravel()), as_node(basis.ravel()), sides)[0]
    return BSpline(t, Tracer(c).reshaped(y.shape), k, True, axis)


@implements(interpolate.make_interp_spline)
def make_interp_spline(x: Any, y: Any, k: int = 3, *, bc_type: Any = None, axis: int = 0) -> Any:
    if bc_type in (None, "not-a-knot"):
        return _collocated(*knots_and_values(x, y, axis), k)
    refuse_unless(k == 3, "a bc_type for a degree other than 3")
    if not isinstance(bc_type, str):
        refuse_unless(all(isinstance(end, str) or len(end or ()) == 1 for end in bc_type), "this bc_type")
        bc_type = [end if isinstance(end, str) else end[0] for end in bc_type]
    return Curve(cubic_spline(x, y, axis, bc_type))


class Curve(Interpolant):
    """A spline that SciPy would hold in another basis, so that its coefficients are not shown."""

    scipy_class = interpolate.BSpline

    def __init__(self, pieces: Piecewise) -> None:
        self._pieces, self.integrate = pieces, pieces.integrate

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        return self._pieces(x, nu, extrapolate)

    def derivative(self, nu: int = 1) -> Curve:
        return Curve(self._pieces.derivative(nu))

    def antiderivative(self, nu: int = 1) -> Curve:
        return Curve(self._pieces.antiderivative(nu))


class BSpline(Interpolant):
    """The coefficients `c` have the interpolation axis first."""

    scipy_class = interpolate.BSpline

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis

    def plain_value(self, user: str) -> Any:
        t, c = plain_value((self.t, self.c), user)
        return interpolate.BSpline.construct_fast(t, c, self.k, self.extrapolate, self.axis)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        """De Boor's algorithm, whose first `nu` rounds take differences instead of means."""
        (x,), t, k, extra = doubles(x), self.t, self.k, self.c.ndim - 1
        extrapolate, last = self.extrapolate if extrapolate is None else extrapolate, len(t) - k - 1
        if extrapolate == "periodic":
            x = t[k] + (x - t[k]) % (t[last] - t[k])
        span = np.clip(np.searchsorted(t, x, "right") - 1, k, last - 1)
        values = [rows_at(self.c, span + (j - k)) for j in range(k + 1)]
        knots = {offset: rows_at(t, span + offset) for offset in range(1 - k, k + 1)}
        for level in range(1, k + 1):
            for j in range(k, level - 1, -1):
                start, stop = knots[j - k], knots[j + 1 - level]
                share = trailing((k + 1 - level if level <= nu else x - start) / (stop - start), extra)
                values[j] = (0 if level <= nu else values[j - 1]) + share * (values[j] - values[j - 1])
        value = values[k] if nu <= k else np.zeros_like(values[k])
        missing = np.isnan(x) if extrapolate else ~((x >= t[k]) & (x <= t[last]))
        return placed(np.where(trailing(missing, extra), np.nan, value), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> BSpline:
        if nu == 0:
            return self
        if not 0 < nu <= self.k:
            raise ValueError(f"a spline's derivative (here of order {nu}) must be in [0, {self.k}]")
        t, k = self.t, self.k
        spans = trailing(t[k + 1 : -1] - t[1 : -k - 1], self.c.ndim - 1)
        c = k * np.diff(self.c[: len(t) - k - 1], axis=0) / spans
        return BSpline(t[1:-1], c, k - 1, self.extrapolate, self.axis).derivative(nu - 1)

    def antiderivative(self, nu: int = 1) -> BSpline:
        if nu <= 0:
            return self.derivative(-nu)
        t, k = self.t, self.k
        areas = self.c[: len(t) - k - 1] * trailing((t[k + 1 :] - t[: -k - 1]) / (k + 1), self.c.ndim - 1)
        c, extrapolate = np.cumulative_sum(areas, axis=0, include_initial=True), self.extrapolate
        higher = BSpline(np.pad(t, 1, "edge"), c, k + 1, extrapolate != "periodic" and extrapolate, self.axis)
        return higher.antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive = self.antiderivative()
        if extrapolate == "periodic":
            raise TraceError("a periodic B-spline's integral cannot be traced. Use `antiderivative`")
        low, high = (-np.inf, np.inf) if extrapolate else (self.t[self.k], self.t[-self.k - 1])
        a, b = (np.where(x < low, low, np.where(x > high, high, x)) for x in doubles(a, b))
        return asarray(primitive(b, 0, True) - primitive(a, 0, True))


@implements(interpolate.BSpline)
def b_spline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> BSpline:
    t, c = doubles(t, c)
    axis, count = axis % c.ndim, len(t) - k - 1
    if k < 0 or t.ndim != 1 or count < k + 1 or c.shape[axis] < count:
        raise ValueError("there are too few knots or coefficients for this degree")
    fail_if(~(np.diff(t) >= 0), ValueError, "the knots must be sorted")
    return BSpline(t, np.moveaxis(c, axis, 0), k, extrapolate, axis)


@interpolant_of(interpolate.BSpline)
def _read_b_spline(original: Any, read: Callable[[str], Any]) -> BSpline:
    return BSpline(read("t"), read("c"), concrete(read("k")), read("extrapolate"), concrete(read("axis")))


@interpolant_of(interpolate.PPoly)
def _read_piecewise(original: Any, read: Callable[[str], Any]) -> Piecewise:
    x = read("x")
    fail_if(x[0] > x[-1], ValueError, "a PPoly with descending breakpoints cannot be traced")
    return Piecewise(read("c"), x, read("extrapolate"), concrete(read("axis")))


from_source(interpolate, "pchip_interpolate")
