"""Interpolation on rectangular grids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from jitgrad.ir.indexing import gather
from jitgrad.ir.views import positions
from jitgrad.libraries.numpy.common import as_inexact, counting, fail_if, trailing
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import Interpolant, interval, spline_slopes
from jitgrad.tracer import TraceError, Tracer, as_node, asarray, implements, stands_in_for

_METHODS = ("linear", "slinear", "nearest", "cubic")


def _taps(knots: Any, x: Any, method: str) -> tuple[Any, Any]:
    """The entries that each point reads along one axis, and their weights, on a new last axis.

    For a cubic, the table holds the slopes at the knots after the values.
    """
    index = interval(knots, x)[..., None]
    start = rows_at(knots, index)
    width = rows_at(knots, index + 1) - start
    t = (x[..., None] - start) / width
    if method == "nearest":
        return index + (t > 0.5), np.where(np.isnan(t), np.nan, 1)
    tap = counting(4 if method == "cubic" else 2)
    near = np.where(tap & 1, t, 1 - t)
    if method != "cubic":
        return index + tap, near
    of_slope = width * near * near * np.where(tap & 1, t - 1, t)
    weights = np.where(tap < 2, near * near * (3 - 2 * near), of_slope)
    return index + (tap & 1) + (tap >> 1) * len(knots), weights


def _blend(grid: Sequence[Any], table: Any, point: Sequence[Any], method: str) -> Any:
    count, extra = len(grid), table.ndim - len(grid)
    indices, weight = [], 1
    for axis, (knots, x) in enumerate(zip(grid, point, strict=True)):
        if method == "cubic":
            if len(knots) < 4:
                raise ValueError(
                    f"a cubic needs four points along each axis, and axis {axis} has {len(knots)}"
                )
            values = np.moveaxis(table, axis, 0)
            table = np.moveaxis(np.concatenate([values, spline_slopes(knots, values)]), 0, axis)
        spread = (..., *(slice(None) if a == axis else None for a in range(count + extra)))
        index, weights = (part[spread] for part in _taps(knots, x, method))
        indices.append(as_node(index))
        weight = weight * weights
    indices += [positions(table.shape[count:], axis) for axis in range(extra)]
    return (weight * Tracer(gather(as_node(table), indices))).sum(tuple(range(-count - extra, -extra)))


class Grid(Interpolant):
    scipy_class = interpolate.RegularGridInterpolator

    def __init__(self, grid: Any, values: Any, method: str, bounds_error: bool, fill_value: Any) -> None:
        self.grid, self.values, self.method = tuple(grid), values, method
        self.bounds_error, self.fill_value = bounds_error, fill_value

    def __call__(self, xi: Any, method: str | None = None) -> Any:
        method, count = method or self.method, len(self.grid)
        if method not in _METHODS:
            raise TraceError(f"method={method!r} cannot be traced. Use one of {', '.join(_METHODS)}")
        if isinstance(xi, tuple) and len(xi) > 1:
            point = list(np.broadcast_arrays(*doubles(*xi)))
        else:
            (xi,) = doubles(xi[0] if isinstance(xi, tuple) else xi)
            point = list(np.moveaxis(xi.reshape(-1, count) if xi.ndim == 1 else xi, -1, 0))
        if len(point) != count:
            raise ValueError(
                f"The sample points have dimension {len(point)}, but the grid has dimension {count}"
            )
        outside = np.False_
        for axis, (knots, x) in enumerate(zip(self.grid, point, strict=True)):
            beyond = (x < knots[0]) | (x > knots[-1])
            outside = outside | beyond
            if self.bounds_error:
                fail_if(
                    beyond | np.isnan(x),
                    ValueError,
                    f"a point is out of bounds of the grid along axis {axis}",
                )
        table = asarray(self.values, np.promote_types(self.values.dtype, float))
        result = _blend(self.grid, table, point, method)
        if not self.bounds_error and self.fill_value is not None:
            result = np.where(trailing(outside, table.ndim - count), self.fill_value, result)
        return asarray(result, self.values.dtype if method == "nearest" else table.dtype)


@implements(interpolate.RegularGridInterpolator)
def regular_grid(
    points: Any, values: Any, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan
) -> Grid:
    refuse_unless(method in _METHODS, f"method={method!r}")
    grid, values = doubles(*points), as_inexact(values)
    if [knots.shape for knots in grid] != [(n,) for n in values.shape[: len(grid)]]:
        raise ValueError(
            f"a grid of shapes {[x.shape for x in grid]} does not fit values of shape {values.shape}"
        )
    refuse_unless(all(len(knots) > 1 for knots in grid), "an axis of one point")
    for axis, knots in enumerate(grid):
        if knots[0] > knots[-1]:
            grid[axis], values = knots[::-1], np.flip(values, axis)
        unordered = ~(np.diff(grid[axis]) > 0)
        fail_if(unordered, ValueError, f"the grid's coordinates along axis {axis} must all rise, or all fall")
    if method in ("slinear", "cubic"):  # SciPy makes these splines at once
        grid, values = [x.copy() for x in grid], values.copy()
    return Grid(grid, values, method, bounds_error, fill_value)


@implements(interpolate.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    return regular_grid(points, values, method, bounds_error, fill_value)(xi)


@stands_in_for(interpolate.RegularGridInterpolator)
def _read_grid(original: Any, read: Callable[[str], Any]) -> Grid:
    return Grid(*map(read, ("grid", "values", "method", "bounds_error", "fill_value")))
