"""Spline interpolation of images, differentiable in the image and in the coordinates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage

from jitgrad.ir.indexing import gather
from jitgrad.libraries.numpy.common import axes_of, counting, fail_if
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.ndimage.filters import correlated_along, finish, for_each
from jitgrad.libraries.scipy.stencils import along_axis, extended
from jitgrad.tracer import Tracer, as_node, asarray, concrete, implements

# How the spline's coefficients continue past the edge, for each mode.
_CONTINUATION = {
    "constant": "mirror",
    "wrap": "mirror",
    "mirror": "mirror",
    "grid-constant": "mirror",
    "nearest": "reflect",
    "reflect": "reflect",
    "grid-mirror": "reflect",
    "grid-wrap": "grid-wrap",
}
_MARGIN = 12  # what SciPy pads by, in the modes for which its prefilter has no boundary condition


@functools.cache
def _pieces(order: int) -> Any:
    """`[power, tap]`: the weight of each tap, as a polynomial in the offset from the first one's cell."""
    pieces, t = [Polynomial([1.0])], Polynomial([0.0, 1.0])
    for n in range(1, order + 1):
        padded: list[Any] = [0, *pieces, 0]
        pieces = [((t + n - k) * padded[k] + (k + 1 - t) * padded[k + 1]) / n for k in range(n + 1)]
    return np.array([np.pad(piece.coef, (0, order + 1 - len(piece.coef))) for piece in pieces]).T[::-1]


@functools.cache
def _prefilter(order: int) -> Any:
    """The impulse response of the recursive prefilter, for as long as double precision can see it."""
    response = ndimage.spline_filter1d(np.eye(1, 201, 100)[0], order)
    return response[abs(response) > 1e-16]


def _check(order: int, mode: str) -> None:
    if not 0 <= order <= 5:
        raise RuntimeError(f"a spline's order is from 0 to 5, not {order}")
    if mode not in _CONTINUATION:
        raise RuntimeError(f"there is no mode {mode!r} for the edges")


@implements(ndimage.spline_filter1d)
def spline_filter1d(
    input: Any, order: int = 3, axis: Any = -1, output: Any = float, mode: str = "mirror"
) -> Any:
    _check(order, mode)
    (x,) = doubles(input)
    filtered = correlated_along(x, _prefilter(order), axis, _CONTINUATION[mode]) if order > 1 else x
    return finish(filtered, input, output)


@implements(ndimage.spline_filter)
def spline_filter(input: Any, order: int = 3, output: Any = float, mode: str = "mirror") -> Any:
    (x,) = doubles(input)
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, float, mode)
    return finish(x, input, output)


def _folded(index: Any, length: int, mode: str) -> Any:
    """The place inside an axis that any index stands for."""
    if mode in ("nearest", "grid-constant") or length == 1:
        return np.clip(index, 0, length - 1)
    if mode == "grid-wrap":
        return index % length
    repeats_edge = _CONTINUATION[mode] == "reflect"
    period = 2 * length if repeats_edge else 2 * length - 2
    index = index % period
    return np.where(index < length, index, period - index - repeats_edge)


def _taps(position: Any, length: int, order: int, mode: str) -> tuple[Any, Any]:
    """The indices that each position reads, not yet folded, and their weights, along a new last axis."""
    if mode == "wrap" and length > 1:
        turns = np.where(
            position < 0, np.trunc(-position / (length - 1)) + 1, -np.trunc(position / (length - 1))
        )
        position = position + np.where((position < 0) | (position > length - 1), turns, 0) * (length - 1)
    position = position + (0 if order % 2 else 0.5)
    cell = np.floor(position)
    if mode == "constant" and order == 1:
        cell = np.minimum(cell, length - 2)  # at the last sample, the slope is that of the last cell
    offset, (weights, *others) = (position - cell)[..., None], map(asarray, _pieces(order))
    for coefficient in others:
        weights = weights * offset + coefficient
    return cell.astype(int)[..., None] + (counting(order + 1) - order // 2), weights


def _sample(x: Any, coordinates: Sequence[Any], order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    _check(order, mode)
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            x = extended(x, [(_MARGIN, _MARGIN)] * x.ndim, mode, cval)
            coordinates = [position + _MARGIN for position in coordinates]
        x = spline_filter(x, order, float, mode)
    indices, weight, off_grid, outside = [], 1, np.False_, np.False_
    for axis, (position, length) in enumerate(zip(coordinates, x.shape, strict=True)):
        spread = (..., *(slice(None) if a == axis else None for a in range(x.ndim)))
        index, weights = (part[spread] for part in _taps(position, length, order, mode))
        indices.append(as_node(_folded(index, length, mode)))
        weight, off_grid = weight * weights, off_grid | (index < 0) | (index >= length)
        outside = outside | ~((position >= 0) & (position <= length - 1))
    values = Tracer(gather(x.node, indices))
    terms = weight * (np.where(off_grid, cval, values) if mode == "grid-constant" else values)
    result = terms.sum(tuple(range(-x.ndim, 0)))
    return np.where(outside, cval, result) if mode == "constant" else result


@implements(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, coordinates = doubles(input, coordinates)
    if x.ndim < 1 or coordinates.ndim < 2 or len(coordinates) != x.ndim:
        raise RuntimeError("the coordinates need a row for each axis of the image")
    return finish(_sample(x, list(coordinates), order, mode, cval, prefilter), input, output)


def _grid(shape: Sequence[int]) -> list[Any]:
    return [along_axis(counting(n).astype(float), axis, len(shape)) for axis, n in enumerate(shape)]


@implements(ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    (x,) = doubles(input)
    coordinates = [grid - step for grid, step in zip(_grid(x.shape), for_each(shift, x.ndim), strict=True)]
    return finish(_sample(x, coordinates, order, mode, cval, prefilter), input, output)


@implements(ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """The factor only chooses the output's shape, so it has no gradient."""
    (x,) = doubles(input)
    shape = [round(n * factor) for n, factor in zip(x.shape, for_each(zoom, x.ndim), strict=True)]
    coordinates = [
        (grid + 0.5) * (old / new) - 0.5 if grid_mode else grid * ((old - 1) / max(new - 1, 1))
        for grid, old, new in zip(_grid(shape), x.shape, shape, strict=True)
    ]
    return finish(_sample(x, coordinates, order, mode, cval, prefilter), input, output)


@implements(ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, matrix = doubles(input, matrix)
    size = x.ndim
    if matrix.shape in ((size, size + 1), (size + 1, size + 1)):
        if len(matrix) > size:
            fail_if(matrix[size] != np.eye(size + 1)[size], ValueError, "the last row must be [0, ..., 0, 1]")
        matrix, offset = matrix[:size, :size], matrix[:size, size]
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape != (size, size):
        raise RuntimeError(f"an affine matrix of shape {matrix.shape} does not fit an input of {size} axes")
    if output_shape is None:
        output_shape = output.shape if isinstance(output, Tracer) else x.shape
    grid = _grid(concrete(output_shape))
    coordinates = [
        sum(factor * places for factor, places in zip(row, grid, strict=True)) + start
        for row, start in zip(matrix, for_each(offset, size), strict=True)
    ]
    return finish(_sample(x, coordinates, order, mode, cval, prefilter), input, output)


def _cosine_and_sine(degrees: Any) -> tuple[Any, Any]:
    """Exact at multiples of a right angle, so that the image's edge is not pushed outside by rounding."""
    quarters = np.rint(degrees / 90)
    rest, turn = np.deg2rad(degrees - 90 * quarters), quarters % 4
    across, up = np.where(turn % 2 == 0, 1 - turn, 0), np.where(turn % 2 == 0, 0, 2 - turn)
    return across * np.cos(rest) - up * np.sin(rest), up * np.cos(rest) + across * np.sin(rest)


@implements(ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    x, angle = doubles(input, angle)
    plane = sorted(axes_of(axes, x.ndim))
    if len(plane) != 2:
        raise ValueError("a rotation is in the plane of two axes")
    (cos, sin), (height, width) = _cosine_and_sine(angle), (x.shape[axis] for axis in plane)
    shape = list(x.shape)
    if reshape:
        shape[plane[0]] = int(abs(cos) * height + abs(sin) * width + 0.5)
        shape[plane[1]] = int(abs(sin) * height + abs(cos) * width + 0.5)
    refuse_unless(x.ndim == 2 or prefilter or order < 2, "prefilter=False with more than two axes")
    coordinates = _grid(shape)
    down, right = (coordinates[axis] - (shape[axis] - 1) / 2 for axis in plane)
    coordinates[plane[0]] = cos * down + sin * right + (height - 1) / 2
    coordinates[plane[1]] = cos * right - sin * down + (width - 1) / 2
    return finish(_sample(x, coordinates, order, mode, cval, prefilter), input, output)
