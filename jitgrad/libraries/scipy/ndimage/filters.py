"""Linear filters. As in SciPy, they compute in double precision and round to the output's dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from jitgrad.libraries.numpy.common import axes_of, axis_of, deliver
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.stencils import along_axis, extended, slide
from jitgrad.tracer import Tracer, asarray, concrete, from_source, implements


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
        raise RuntimeError(f"the weights must be a vector of one or more, not of shape {weights.shape}")
    return finish(correlated_along(x, weights, axis, mode, cval, origin), input, output)


def _mirrored_origin(origin: int, size: int) -> int:
    return -origin - (size % 2 == 0)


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
        raise RuntimeError(f"a filter covers one element or more, not {size}")
    return correlate1d(input, np.full(int(size), 1 / int(size)), axis, output, mode, cval, origin)


from_source(ndimage, "convolve1d uniform_filter sobel prewitt laplace")
from_source(ndimage, "gaussian_filter1d gaussian_filter gaussian_laplace gaussian_gradient_magnitude")
from_source(ndimage, "sum sum_labels mean variance standard_deviation minimum maximum center_of_mass")
