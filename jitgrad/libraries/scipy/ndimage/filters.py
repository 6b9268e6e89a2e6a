"""Linear filters. As in SciPy, they compute in double precision and round to the output's dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from jitgrad.ir.edges import norm_root
from jitgrad.libraries.numpy.common import apply, axes_of, axis_of, deliver
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.stencils import along_axis, extended, slide
from jitgrad.tracer import Tracer, asarray, concrete, implements


def finish(result: Any, input: Any, output: Any) -> Any:
    """`result` in the dtype, or in the array, that `output` names. By default that is the input's dtype."""
    is_array = isinstance(output, Tracer | np.ndarray)
    dtype = output.dtype if is_array else np.dtype(asarray(input).dtype if output is None else output)
    refuse_unless(dtype.kind == "f", "an output that is not of real floats")
    return deliver(result.astype(dtype), output if is_array else None)


def for_each(value: Any, count: int) -> list[Any]:
    """An option that is given once, or for each axis."""
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return [value] * count
    if len(value) != count:
        raise RuntimeError("give one value, or one for each axis of the image")
    return list(value)


def correlated(x: Any, weights: Any, mode: str, cval: Any, origins: list[int]) -> Any:
    before = [size // 2 + origin for size, origin in zip(weights.shape, concrete(origins), strict=True)]
    widths = [(start, size - 1 - start) for start, size in zip(before, weights.shape, strict=True)]
    if min(map(min, widths), default=0) < 0:
        raise ValueError("the origin must lie within the kernel")
    return slide(extended(x, widths, mode, cval), weights)


def correlated_along(x: Any, weights: Any, axis: Any, mode: str, cval: Any = 0.0, origin: int = 0) -> Any:
    axis = axis_of(axis, x.ndim)
    origins = [origin if a == axis else 0 for a in range(x.ndim)]
    return correlated(x, along_axis(weights, axis, x.ndim), mode, cval, origins)


@implements(ndimage.correlate1d)
def correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x, weights = doubles(input, weights)
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    return finish(correlated_along(x, weights, axis, mode, cval, origin), input, output)


def _mirrored_origin(origin: int, size: int) -> int:
    return -origin - (size % 2 == 0)


@implements(ndimage.convolve1d)
def convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return correlate1d(
        input, asarray(weights)[::-1], axis, output, mode, cval, _mirrored_origin(origin, len(weights))
    )


def _with_kernel(is_convolution: bool) -> Callable[..., Any]:
    def with_kernel(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        x, weights = doubles(input, weights)
        axes = axes_of(axes, x.ndim)
        refuse_unless(list(axes) == sorted(axes), "a list of axes out of order")
        if weights.ndim != len(axes):
            raise RuntimeError("filter weights array has incorrect shape.")
        origins = for_each(origin, len(axes))
        if is_convolution:
            weights, origins = np.flip(weights), list(map(_mirrored_origin, origins, weights.shape))
        weights = np.expand_dims(weights, [a for a in range(x.ndim) if a not in axes])
        origins = [origins[axes.index(a)] if a in axes else 0 for a in range(x.ndim)]
        return finish(correlated(x, weights, mode, cval, origins), input, output)

    return with_kernel


implements(ndimage.correlate)(_with_kernel(is_convolution=False))
implements(ndimage.convolve)(_with_kernel(is_convolution=True))


def _gaussian_weights(sigma: Any, order: int, radius: int) -> Any:
    """The sampled bell, or its derivative: the bell times a Hermite polynomial."""
    if order < 0 or radius < 0:
        raise ValueError("order and radius must be non-negative")
    x = asarray(np.arange(-radius, radius + 1.0)) / sigma
    bell = np.exp(-0.5 * x * x)
    before, hermite = 0, 1
    for n in range(order):
        before, hermite = hermite, x * hermite - n * before
    return hermite * bell / (bell.sum() * sigma**order)


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    radius = int(truncate * sigma + 0.5) if radius is None else operator.index(radius)
    return correlate1d(input, _gaussian_weights(sigma, int(order), radius), axis, output, mode, cval)


@implements(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    (x,) = doubles(input)
    axes = axes_of(axes, x.ndim)
    options = (for_each(option, len(axes)) for option in (sigma, order, mode, radius))
    for axis, width, derivative, boundary, reach in zip(axes, *options, strict=True):
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, derivative, None, boundary, cval, truncate, radius=reach)
    return finish(x, input, output)


def _gaussian_derivatives(x: Any, order: int, sigma: Any, mode: Any, cval: Any, **options: Any) -> list[Any]:
    steps = order * np.eye(x.ndim, dtype=int)
    modes = for_each(mode, x.ndim)
    return [
        gaussian_filter(x, sigma, steps[a].tolist(), None, modes[a], cval, **options) for a in range(x.ndim)
    ]


@implements(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, truncate: Any = 4.0
) -> Any:
    terms = _gaussian_derivatives(doubles(input)[0], 2, sigma, mode, cval, truncate=truncate)
    return finish(functools.reduce(operator.add, terms), input, output)


@implements(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, truncate: Any = 4.0
) -> Any:
    terms = _gaussian_derivatives(doubles(input)[0], 1, sigma, mode, cval, truncate=truncate)
    return finish(apply(norm_root, functools.reduce(operator.add, (x * x for x in terms))), input, output)


@implements(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: Any = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return correlate1d(input, np.full(int(size), 1 / int(size)), axis, output, mode, cval, origin)


@implements(ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    (x,) = doubles(input)
    axes = axes_of(axes, x.ndim)
    options = (for_each(option, len(axes)) for option in (concrete(size), mode, origin))
    for axis, length, boundary, offset in zip(axes, *options, strict=True):
        if length > 1:
            x = uniform_filter1d(x, length, axis, None, boundary, cval, offset)
    return finish(x, input, output)


def _edge_filter(smoothing: list[float]) -> Callable[..., Any]:
    def edge_filter(
        input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        (x,) = doubles(input)
        axis, modes = axis_of(axis, x.ndim), for_each(mode, x.ndim)
        x = correlated_along(x, [-1.0, 0.0, 1.0], axis, modes[axis], cval)
        for other in range(x.ndim):
            if other != axis:
                x = correlated_along(x, smoothing, other, modes[other], cval)
        return finish(x, input, output)

    return edge_filter


implements(ndimage.sobel)(_edge_filter([1.0, 2.0, 1.0]))
implements(ndimage.prewitt)(_edge_filter([1.0, 1.0, 1.0]))


@implements(ndimage.laplace)
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    (x,) = doubles(input)
    axes = axes_of(axes, x.ndim)
    terms = (
        correlated_along(x, [1.0, -2.0, 1.0], axis, boundary, cval)
        for axis, boundary in zip(axes, for_each(mode, len(axes)), strict=True)
    )
    return finish(functools.reduce(operator.add, terms), input, output)
