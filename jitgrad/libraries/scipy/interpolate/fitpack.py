"""The older spline interface: `splrep`, `splev` and `UnivariateSpline`. Only fits with `s=0` are traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import Interpolant, interpolant_of
from jitgrad.libraries.scipy.interpolate.splines import BSpline, make_interp_spline
from jitgrad.tracer import concrete, implements

_BEYOND = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


class Univariate(Interpolant):
    scipy_class = interpolate.UnivariateSpline

    def __init__(self, spline: BSpline, ext: Any) -> None:
        self._spline, self.ext = spline, _BEYOND.get(ext, ext)
        self._ends = spline.t[spline.k], spline.t[-spline.k - 1]
        if self.ext not in _BEYOND.values():
            raise ValueError(f"ext={ext!r} names no way to continue a spline beyond its ends")

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        if ext is not None:
            return Univariate(self._spline, ext)(x, nu)
        (x,), (low, high) = doubles(x), self._ends
        beyond = (x < low) | (x > high)
        if self.ext == 2:
            fail_if(beyond, ValueError, "a point lies outside the spline's knots")
        if self.ext == 3 and not nu:
            return self._spline(np.where(beyond, np.clip(x, low, high), x))
        return np.where(beyond, 0, self._spline(x, nu)) if self.ext == 1 else self._spline(x, nu)

    def derivative(self, n: int = 1) -> Univariate:
        return Univariate(self._spline.derivative(n), 1 if self.ext == 3 else self.ext)

    def integral(self, a: Any, b: Any) -> Any:
        return self._spline.integrate(a, b, extrapolate=False)[()]


def _from_tck(tck: Any) -> BSpline:
    if isinstance(tck, BSpline):
        return tck
    t, c = doubles(tck[0], tck[1])
    refuse_unless(c.ndim == 1, "a parametric spline")
    return BSpline(t, c, int(tck[2]), True, 0)


@implements(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    return Univariate(_from_tck(tck), ext)(x, der)


@implements(interpolate.splint)
def splint(a: Any, b: Any, tck: Any) -> Any:
    return Univariate(_from_tck(tck), 0).integral(a, b).item()


@implements(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: int = 3, s: Any = None) -> Any:
    refuse_unless(s is None or s == 0, "smoothing")
    spline = make_interp_spline(x, y, k)
    return spline.t, np.pad(spline.c, (0, k + 1)), k


@implements(interpolate.InterpolatedUnivariateSpline)
def interpolating(x: Any, y: Any, *, k: int = 3, ext: Any = 0) -> Univariate:
    return Univariate(make_interp_spline(x, y, k), ext).as_a(interpolate.InterpolatedUnivariateSpline)


@implements(interpolate.UnivariateSpline)
def smoothing(x: Any, y: Any, *, k: int = 3, s: Any = None, ext: Any = 0) -> Univariate:
    refuse_unless(s == 0, "smoothing")
    return interpolating(x, y, k=k, ext=ext)


@interpolant_of(interpolate.UnivariateSpline)
def _read_univariate(original: Any, read: Callable[[str], Any]) -> Univariate:
    return Univariate(_from_tck(read("_eval_args")), concrete(read("ext")))
