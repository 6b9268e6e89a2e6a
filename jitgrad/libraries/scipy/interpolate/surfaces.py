"""Splines of two variables. Any can be evaluated, and `RectBivariateSpline` with `s=0` can be fitted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import Interpolant, interpolant_of
from jitgrad.libraries.scipy.interpolate.splines import BSpline, basis_at, make_interp_spline
from jitgrad.tracer import concrete, dispatch, implements


class Surface(Interpolant):
    scipy_class = interpolate.RectBivariateSpline

    def __init__(self, tck: Any, degrees: Any) -> None:
        self.tck, self.degrees = tuple(doubles(*tck)), tuple(degrees)

    def _coefficients(self) -> Any:
        *knots, c = self.tck
        rows, columns = (len(t) - k - 1 for t, k in zip(knots, self.degrees, strict=True))
        return c[: rows * columns].reshape(rows, columns)

    def _basis(self, axis: int, x: Any, nu: int) -> tuple[Any, Any]:
        t, k = self.tck[axis], self.degrees[axis]
        if not 0 <= nu < k:
            raise ValueError(f"the order of a derivative must be below the degree, {k}")
        # Beyond its edges the surface keeps their values.
        return basis_at(t, k, np.where(x < t[k], t[k], np.where(x > t[-k - 1], t[-k - 1], x)), nu)

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        x, y = doubles(x, y)
        if grid:
            x, y = x.reshape(-1, 1), y.reshape(1, -1)
            for name, line in ("x", x[:, 0]), ("y", y[0]):
                fail_if(~(np.diff(line) >= 0), ValueError, f"{name} must be sorted to make a grid")
        (rows, down), (columns, across) = self._basis(0, x, dx), self._basis(1, y, dy)
        near = self._coefficients()[rows[..., :, None], columns[..., None, :]]
        return (near * down[..., :, None] * across[..., None, :]).sum((-2, -1))[...]

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
        strips = BSpline(self.tck[0], self._coefficients(), self.degrees[0], False, 0).integrate(xa, xb)
        return BSpline(self.tck[1], strips, self.degrees[1], False, 0).integrate(ya, yb).item()


@implements(interpolate.RectBivariateSpline)
def rectangular(x: Any, y: Any, z: Any, *, kx: int = 3, ky: int = 3, s: Any = 0) -> Surface:
    only_for_gradients(x, y, z)
    refuse_unless(s == 0, "smoothing")
    x, y, z = doubles(x, y, z)
    down = make_interp_spline(x.ravel(), z, kx)
    across = make_interp_spline(y.ravel(), down.c.T, ky)
    return Surface((down.t, across.t, across.c.T.ravel()), (kx, ky))


@interpolant_of(interpolate.BivariateSpline)
def _read(original: Any, read: Callable[[str], Any]) -> Surface:
    return Surface(read("tck"), concrete(read("degrees")))


@implements(interpolate.BivariateSpline.ev)
def ev(original: Any, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
    """For a surface that SciPy fitted during the trace."""
    return dispatch.call(original, xi, yi, dx, dy, grid=False)
