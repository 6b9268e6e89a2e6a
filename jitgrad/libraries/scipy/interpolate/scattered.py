"""Interpolation between scattered points: on their triangulation, or by radial basis functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, spatial

from jitgrad.libraries.numpy.common import trailing
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.interpolate.piecewise import Interpolant
from jitgrad.tracer import Unsupported, asarray, concrete, dispatch, implements

_KERNELS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda r: -r,
    "thin_plate_spline": lambda r: np.where(r == 0, 0, r**2 * np.log(r)),
    "cubic": lambda r: r**3,
    "quintic": lambda r: -(r**5),
    "multiquadric": lambda r: -np.sqrt(r**2 + 1),
    "inverse_multiquadric": lambda r: 1 / np.sqrt(r**2 + 1),
    "inverse_quadratic": lambda r: 1 / (r**2 + 1),
    "gaussian": lambda r: np.exp(-(r**2)),
}


def _points(given: Any) -> Any:
    """Points along the last axis, from those or from a tuple of coordinates."""
    if isinstance(given, tuple) and len(given) > 1:
        return np.stack(np.broadcast_arrays(*doubles(*given)), -1)
    return doubles(given[0] if isinstance(given, tuple) else given)[0]


def _corners(points: Any, at: Any) -> list[Any]:
    mesh = spatial.Delaunay(points)
    found = mesh.find_simplex(at)
    return [mesh.simplices[found], found >= 0]


def _nearest(points: Any, at: Any) -> list[Any]:
    return [spatial.KDTree(points).query(at)[1]]


@implements(interpolate.griddata)
def griddata(points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = np.nan) -> Any:
    only_for_gradients(points, values, xi, fill_value)
    return _interpolated(points, values, xi, method, fill_value)


def _interpolated(points: Any, values: Any, xi: Any, method: str, fill_value: Any) -> Any:
    points, at, (values,) = _points(points), _points(xi), doubles(values)
    refuse_unless(method in ("linear", "nearest"), f"method={method!r}")
    refuse_unless(points.ndim == 2 and at.shape[-1:] == points.shape[1:] > (1,), "fewer than two dimensions")
    if len(values) != len(points):
        raise ValueError("different number of values and points")
    at, failure = np.atleast_2d(at), (ValueError, "the points must be finite, and not all in one plane")
    if method == "nearest":
        return values[chosen(_nearest, [points, at], [(at.shape[:-1], int)], failure)[0]]
    forms = [((*at.shape[:-1], at.shape[-1] + 1), int), (at.shape[:-1], bool)]
    corners, is_inside = chosen(_corners, [points, at], forms, failure)
    origin, extra = points[corners[..., 0]], values.ndim - 1
    edges = points[corners[..., 1:]] - origin[..., None, :]
    shares = np.linalg.solve(edges.mT, (at - origin)[..., None])[..., 0]
    weights = np.concatenate([1 - shares.sum(-1, keepdims=True), shares], -1)
    mixed = (trailing(weights, extra) * values[corners]).sum(at.ndim - 1)
    return np.where(trailing(is_inside, extra), mixed, fill_value)


class Scattered(Interpolant):
    def __init__(self, method: str, points: Any, values: Any, fill_value: Any = np.nan) -> None:
        self.points, self.values = _points(points).copy(), doubles(values)[0].copy()
        self._method, self.fill_value = method, fill_value

    def __call__(self, *at: Any) -> Any:
        at = at[0] if len(at) == 1 else at
        found = _interpolated(self.points, self.values, at, self._method, self.fill_value)
        return found[0] if isinstance(at, tuple) and _points(at).ndim == 1 else found


@implements(interpolate.LinearNDInterpolator)
def linear(points: Any, values: Any, fill_value: Any = np.nan) -> Scattered:
    only_for_gradients(points, values, fill_value)
    return Scattered("linear", points, values, fill_value).as_a(interpolate.LinearNDInterpolator)


@implements(interpolate.LinearNDInterpolator.__call__)
def evaluate_linear(original: Any, *at: Any) -> Any:
    only_for_gradients(at)
    refuse_unless(original.scale is None, "rescaling")
    values = original.values.reshape(-1, *original.values_shape)
    return Scattered("linear", original.points, values, original.fill_value)(*at)


class Radial(Interpolant):
    """Kernels around the points `y`, and the monomials with these `powers` in a box around them."""

    scipy_class = interpolate.RBFInterpolator

    def __init__(self, y: Any, kernel: str, epsilon: Any, powers: Any) -> None:
        self.y, self.kernel, self.epsilon, self.powers = y, kernel, epsilon, powers
        self.coefficients: Any = None

    def basis(self, x: Any) -> Any:
        low, high = self.y.min(0), self.y.max(0)
        scaled = (x - (low + high) / 2) / np.where(high > low, (high - low) / 2, 1)
        distances = np.linalg.norm((x[:, None] - self.y) * self.epsilon, axis=-1)
        return np.concatenate(
            [_KERNELS[self.kernel](distances), (scaled[:, None] ** self.powers).prod(-1)], 1
        )

    def __call__(self, x: Any) -> Any:
        (x,) = doubles(x)
        if x.shape[1:] != self.y.shape[1:]:
            raise ValueError(f"`x` needs a row for each point, with {self.y.shape[1]} columns.")
        return np.tensordot(self.basis(x), self.coefficients, 1)


@implements(interpolate.RBFInterpolator)
def radial(
    y: Any,
    d: Any,
    *,
    smoothing: Any = 0.0,
    kernel: str = "thin_plate_spline",
    epsilon: Any = None,
    degree: Any = None,
) -> Radial:
    only_for_gradients(y, d, smoothing, epsilon)
    y, d = doubles(y, d)
    refuse_unless(y.ndim == 2 and d.shape[:1] == y.shape[:1], "such a y or d")
    # SciPy checks the options and chooses the monomials, on points that are sure to be usable.
    sample = np.random.default_rng(0).uniform(size=(min(len(y), 200), y.shape[1]))
    options = {"kernel": kernel, "epsilon": None if epsilon is None else 1.0, "degree": concrete(degree)}
    model = interpolate.RBFInterpolator(sample, sample[:, 0], smoothing=1.0, **options)
    fit = Radial(y, model.kernel, 1.0 if epsilon is None else epsilon, asarray(model.powers))
    rows, extra = fit.basis(y), len(model.powers)
    rows[:, : len(y)] += np.eye(len(y)) * smoothing
    system = np.concatenate([rows, np.pad(rows[:, len(y) :].T, [(0, 0), (0, extra)])])
    sides = np.pad(d.reshape(len(d), -1), [(0, extra), (0, 0)])
    fit.coefficients = np.linalg.solve(system, sides).reshape(-1, *d.shape[1:])
    return fit


@implements(interpolate.RBFInterpolator.__call__)
def evaluate(original: Any, x: Any) -> Any:
    only_for_gradients(x)
    if original.neighbors is not None or original.d_dtype is complex:
        raise Unsupported("it is traced for real values and all neighbours only")
    fit = Radial(asarray(original.y), original.kernel, original.epsilon, asarray(original.powers))
    fit.coefficients = dispatch.lift(original._coeffs.reshape(-1, *original.d_shape))
    return fit(x)
