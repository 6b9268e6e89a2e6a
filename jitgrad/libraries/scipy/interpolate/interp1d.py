"""`interp1d`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from jitgrad.libraries.numpy.common import as_inexact, axis_of, fail_if, trailing
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import Interpolant, interval, placed
from jitgrad.libraries.scipy.interpolate.splines import make_interp_spline
from jitgrad.tracer import asarray, concrete, implements, plain_value, stands_in_for

_LOOKUPS = ("linear", "nearest", "nearest-up", "previous", "next")


class Table(Interpolant):
    """`kind` is a lookup or a spline. `fills` are the values beyond the ends, or `None` to extrapolate."""

    scipy_class = interpolate.interp1d

    def __init__(self, x: Any, values: Any, kind: Any, axis: int, raises: bool, fills: Any) -> None:
        self.x, self.y, self.axis = x, np.moveaxis(values, 0, axis), axis
        self._values, self._kind, self._raises, self._fills = values, kind, raises, fills

    def plain_value(self, user: str) -> Any:
        x, y, fills = plain_value((self.x, self.y, self._fills or "extrapolate"), user)
        kind = self._kind if isinstance(self._kind, str) else self._kind.k
        return interpolate.interp1d(x, y, kind, self.axis, False, self._raises, fills, assume_sorted=True)

    def _inside(self, at: Any) -> Any:
        x, y, kind, extra = self.x, self._values, self._kind, self._values.ndim - 1
        if not isinstance(kind, str):
            return kind(at).reshape(*at.shape, *y.shape[1:])
        if kind == "linear":
            index = interval(x, at, "left")
            start, low = rows_at(x, index), rows_at(y, index)
            share = trailing((at - start) / (rows_at(x, index + 1) - start), extra)
            return low + share * (rows_at(y, index + 1) - low)
        if kind.startswith("nearest"):
            midpoints = x[1:] / 2 + x[:-1] / 2
            return rows_at(y, np.searchsorted(midpoints, at, "left" if kind == "nearest" else "right"))
        index = np.searchsorted(x, at, "right") - 1 if kind == "previous" else np.searchsorted(x, at, "left")
        exists = trailing((index >= 0) & (index < x.shape[0]), extra)
        return np.where(exists, rows_at(y, np.clip(index, 0, x.shape[0] - 1)), np.nan)

    def __call__(self, x: Any) -> Any:
        at = as_inexact(x)
        values, below, above = self._inside(at), at < self.x[0], at > self.x[-1]
        if self._raises:
            fail_if(below, ValueError, "a point is below the interpolation range")
            fail_if(above, ValueError, "a point is above the interpolation range")
        elif self._fills is not None:
            for beyond, fill in zip((below, above), self._fills, strict=True):
                values = np.where(
                    trailing(beyond, self._values.ndim - 1), asarray(fill, values.dtype), values
                )
        return placed(values, at.ndim, self.axis)


def _fills(fill_value: Any) -> Any:
    if isinstance(fill_value, str):
        return None
    return fill_value if isinstance(fill_value, tuple) and len(fill_value) == 2 else (fill_value, fill_value)


@implements(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Table:
    x, y = as_inexact(x), as_inexact(y)
    axis, kind = axis_of(axis, y.ndim), {"slinear": 1, "quadratic": 2, "cubic": 3}.get(kind, kind)
    refuse_unless(kind in (*_LOOKUPS, 1, 2, 3, 4, 5), f"kind={kind!r}")
    if x.ndim != 1 or x.shape[0] != y.shape[axis]:
        raise ValueError("y needs a value for each of x along the axis")
    extrapolates = isinstance(fill_value, str)
    if extrapolates and (bounds_error or fill_value != "extrapolate"):
        raise ValueError("fill_value must be numbers, or 'extrapolate' without bounds_error")
    values = np.moveaxis(y, axis, 0)
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, values = rows_at(x, order), rows_at(values, order)
    elif copy:
        x, values = x.copy(), values.copy()
    raises = not extrapolates if bounds_error is None else bounds_error
    curve = kind if kind in _LOOKUPS else make_interp_spline(x, values, kind)
    return Table(x, values, curve, axis, raises, _fills(fill_value))


@stands_in_for(interpolate.interp1d)
def _read_table(original: Any, read: Callable[[str], Any]) -> Table:
    axis, kind = concrete(read("axis")), read("_kind")
    values = np.moveaxis(read("y"), axis, 0)
    curve = kind if kind in _LOOKUPS else read("_spline")
    return Table(as_inexact(read("x")), values, curve, axis, read("bounds_error"), _fills(read("fill_value")))
