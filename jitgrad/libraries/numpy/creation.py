"""New arrays. They are traced even when constant, so that traced values can be written into them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.ir.addresses import linear
from jitgrad.ir.division import floor_divide
from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX
from jitgrad.libraries.numpy.common import counting, laid_out, require_host, shape_of
from jitgrad.libraries.numpy.conversion import array, holds_elements
from jitgrad.libraries.numpy.diagonals import diagonal_offsets
from jitgrad.libraries.numpy.structured import Structured
from jitgrad.tracer import as_node, asarray, fit, implements, is_traced, result_type, sized, wrap
from jitgrad.tracer.dispatch import lift
from jitgrad.tracer.layouts import as_shape
from jitgrad.tracer.slices import nonnegative


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Any:
    require_host(device)
    return laid_out(fit(as_node(fill_value, dtype), shape_of(shape)), order)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    require_host(device)
    if holds_elements(a) and dtype is not None:
        a = np.empty(array(a).shape)
    a = asarray(a)
    fill = as_node(fill_value, a.dtype if dtype is None else dtype)
    return laid_out(fit(fill, a.shape if shape is None else shape_of(shape)), order, a)


def _uniform(value: int) -> Callable[..., Any]:
    def uniform(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> Any:
        dtype = np.dtype(dtype)
        if dtype.names and current_guards().history.traces_fields:
            return Structured.filled(tuple(map(operator.index, shape_of(shape))), value, dtype)
        return full(shape, value, dtype, order, device=device)

    return uniform


def _uniform_like(value: int) -> Callable[..., Any]:
    def uniform_like(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Any:
        return full_like(a, value, dtype, order, subok, shape, device=device)

    return uniform_like


implements(np.zeros, np.empty)(_uniform(0))
implements(np.ones)(_uniform(1))
implements(np.zeros_like, np.empty_like)(_uniform_like(0))
implements(np.ones_like)(_uniform_like(1))


def _offsets(height: Any, width: Any) -> Any:
    return diagonal_offsets(*shape_of((height, height if width is None else width)))


@implements(np.eye)
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    require_host(device)
    return laid_out(as_node(_offsets(N, M) == k, np.dtype(dtype)), order)


@implements(np.identity)
def identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Any:
    return asarray(_offsets(N, M) <= k, np.dtype(dtype))


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~tri(n, m, k - 1, bool))


def _triangle_of(positions: Callable[..., Any], arr: Any, k: Any = 0) -> Any:
    if len(shape := asarray(arr).shape) != 2:
        raise ValueError(f"a triangle is part of a 2-d array, not of one with the shape {shape}")
    return positions(shape[0], k, shape[1])


implements(np.tril_indices_from)(functools.partial(_triangle_of, tril_indices))
implements(np.triu_indices_from)(functools.partial(_triangle_of, triu_indices))


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    axes = [counting(extent).astype(dtype) for extent in shape_of(dimensions)]
    grids = np.meshgrid(*axes, indexing="ij", sparse=sparse)
    return grids if sparse else np.stack(grids)


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    require_host(device)
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    natural = np.result_type(int, *(asarray(x).dtype for x in (start, stop, step)))
    dtype = natural if dtype is None else np.dtype(dtype)
    if not is_traced(start, stop, step) and (natural.kind != "i" or dtype.kind == "b" or step == 0):
        return lift(np.arange(start, stop, step, dtype=dtype))
    if natural.kind == "i":
        step, span = operator.index(step), as_node(stop, INDEX) - as_node(start, INDEX)
        if (form := linear(span)) is not None and not form.terms:  # often fixed while both ends move
            span = constant(form.offset, INDEX)
        span = nonnegative(span * (step // abs(step)))
        length = sized(wrap(span if abs(step) == 1 else floor_divide(span + (abs(step) - 1), abs(step))))
    else:
        length = max(int(np.ceil((asarray(stop) - start) / step)), 0)
    first = asarray(start, dtype)
    return first + counting(length).astype(dtype) * (asarray(start + step, dtype) - first)


def _constant_if_plain(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a grid, leaving it to NumPy when nothing is traced so that its points have NumPy's bits."""

    def register(traced: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(traced)
        def grid(*args: Any, **options: Any) -> Any:
            is_plain = not is_traced(args, options) and not is_symbolic((*args, *options.values()))
            return lift(original(*args, **options)) if is_plain else traced(*args, **options)

        implements(original)(grid)
        return traced

    return register


def _as_grid(points: Any, axis: Any, dtype: Any) -> Any:
    points = np.moveaxis(points, 0, axis)
    return points if dtype is None else points.astype(dtype)


@_constant_if_plain(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    require_host(device)
    (num,), working = as_shape([sized(num)]), result_type(start, stop, 1.0)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop, intervals = asarray(start, working), asarray(stop, working), num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    place = counting(num).reshaped((num, *[1] * step.ndim))
    points = place.astype(working) * step + start
    if endpoint and num > 1:
        points = np.where(place == num - 1, stop, points)
    points = _as_grid(np.floor(points) if np.dtype(dtype).kind in "iu" else points, axis, dtype)
    return (points, step if intervals > 0 else np.nan) if retstep else points
