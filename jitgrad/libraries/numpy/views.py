"""Functions that return views: transposes, flips, splits, broadcasts and reshapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.typing import NDArray

from jitgrad.ir.extents import Extent, broadcast_shapes, is_one, same, typical
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import INDEX, Node, Shape
from jitgrad.ir.views import Walk, full, positions
from jitgrad.libraries.numpy.common import blank, shape_of
from jitgrad.tracer import TraceError, Tracer, asarray, check, concrete, implements, is_traced, sized
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.kinds import is_numeric
from jitgrad.tracer.layouts import resolved_shape
from jitgrad.tracer.trace import callee

_FIRST_PARAMETERS = ("a", "m", "x", "array", "ary")


def _probes(shape: Shape) -> list[NDArray[Any]]:
    """For each axis, an array of this shape in which only that axis moves through memory."""
    steps = np.eye(len(shape), dtype=int).tolist()
    return [as_strided(np.empty(n + 1, np.uint8), shape, step) for n, step in zip(shape, steps, strict=True)]


def _walk(probe: NDArray[Any], seen: NDArray[Any]) -> Walk:
    start = seen.ctypes.data - probe.ctypes.data if seen.size else 0
    moving = [axis for axis, step in enumerate(seen.strides) if step and seen.shape[axis] > 1]
    return Walk(moving[0], start, seen.strides[moving[0]]) if moving else Walk(None, start)


def _as_numpy_views(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """The views that `function` gives, read off the strides with which it answers each probe.

    A symbolic extent is asked about as a number that no other axis has.
    """
    if not args:
        args = tuple(options.pop(name) for name in _FIRST_PARAMETERS if name in options)
    a, (rest, options) = asarray(args[0]), map_nested(_plain, concrete((args[1:], options)))
    longest = max((n for n in a.shape if type(n) is not Extent), default=1)
    symbolic: list[int] = [n for n in a.shape if type(n) is Extent]
    numbers = {n: longest + 2 + k for k, n in enumerate(symbolic)}
    if function in (np.squeeze, np.ndarray.squeeze) and 1 in list(numbers):
        operator.index(a.size)
    shape = tuple(numbers.get(n, n) for n in a.shape)
    expected = function(np.broadcast_to(np.zeros((), a.dtype), shape), *rest, **options)
    probes = _probes(shape)
    answers = [function(probe, *rest, **options) for probe in probes]

    def traced(model: Any, seen: list[Any]) -> Tracer:
        window, extents = list(map(_walk, probes, seen)), list(model.shape)
        for axis, (extent, walk) in enumerate(zip(a.shape, window, strict=True)):
            if extent in numbers:
                if walk.axis is None or model.shape[walk.axis] != shape[axis]:  # it takes only a part
                    operator.index(extent)
                assert walk.axis is not None
                extents[walk.axis] = extent
                window[axis] = walk._replace(start=extent - 1 if walk.start else 0)
        result = a.windowed(window, extents)
        result.writeable &= all(view.flags.writeable for view in seen)
        return result

    if isinstance(expected, list | tuple):
        if not all(isinstance(model, np.ndarray) for model in expected):  # the elements of a vector
            return tuple(a)
        return type(expected)(traced(model, [x[k] for x in answers]) for k, model in enumerate(expected))
    return traced(expected, answers)


def _plain(option: Any) -> Any:
    return int(option) if type(option) is Extent else option


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    a, shape = asarray(array), shape_of(shape)
    if a.ndim > len(shape) or broadcast_shapes(a.shape, shape) != shape:
        np.broadcast_to(blank(a), shape)  # NumPy's error
    walks = [Walk(None if is_one(n) else axis) for axis, n in enumerate(a.shape, len(shape) - a.ndim)]
    result = a.windowed(walks, shape)
    result.writeable = False
    return result


for _function in (
    *(np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis),
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.squeeze, np.expand_dims),
    *(np.diagonal, np.linalg.diagonal, np.unstack),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *(np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze, np.ndarray.diagonal),
):
    implements(_function)(functools.partial(_as_numpy_views, _function))

implements(np.ndarray.T)(functools.partial(_as_numpy_views, np.transpose))
implements(np.ndarray.mT)(functools.partial(_as_numpy_views, np.matrix_transpose))


def _at_least(function: Callable[..., Any], *arrays: Any) -> Any:
    least = function(0).ndim
    results = tuple(a if a.ndim >= least else _as_numpy_views(function, a) for a in map(asarray, arrays))
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(functools.partial(_at_least, _function))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    given = [a if is_traced(a) else callee(np.asarray)(a) for a in args]  # text and objects stay NumPy's
    arrays = [a if type(a) is np.ndarray and not is_numeric(a.dtype) else asarray(a) for a in given]
    shape = broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if same(a.shape, shape) else np.broadcast_to(a, shape) for a in arrays)


def _is_fortran(a: Tracer, order: Any) -> bool:
    if order not in (None, "C", "F", "A", "c", "f", "a"):
        raise ValueError(f"the order can be 'A', 'C' or 'F' (not {order!r})")
    return order in ("F", "f") or (order in ("A", "a") and np.isfortran(a.layout()))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    a, shape = asarray(a), sized(shape)
    if _is_fortran(a, order):
        return reshape(a.T, resolved_shape(a.shape, shape)[::-1], copy=copy).T
    result = (a.copy() if copy else a).reshaped(shape)
    if copy is False and result.buffer is not a.buffer:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result


@implements(np.ndarray.reshape)
def reshape_method(a: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    a = asarray(a)
    if order in ("K", "k"):
        a = a.transpose(sorted(range(a.ndim), key=lambda axis: -abs(typical(a.steps[axis]))))
    elif _is_fortran(a, order):
        a = a.T
    return (a if a.layout().flags.c_contiguous else a.copy()).reshaped((-1,))


@implements(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> Any:
    return ravel(a, order).copy()


class _Gathered:
    """The lens of a view that no window can express, because its elements may overlap."""

    def __init__(self, indices: list[Node]) -> None:
        self.indices = indices

    def read(self, base: Node) -> Node:
        return gather(base, self.indices)

    def write(self, base: Node, values: Node) -> Node:
        raise TraceError("a view with overlapping elements cannot be written to. Write to the array itself")


@implements(sliding_window_view)
def sliding_windows(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    x, (window_shape, axis) = asarray(x), concrete((window_shape, axis))
    layout = sliding_window_view(x.layout(), window_shape, axis)  # which NumPy checks
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    extents, widths = list(x.shape), layout.shape[x.ndim :]
    for along, width in zip(axes, widths, strict=True):
        if extents[along] < width:
            raise ValueError("window shape cannot be larger than input array shape")
        extents[along] -= width - 1
    shape = (*extents, *widths)
    indices = [positions(shape, along) for along in range(x.ndim)]
    for place, along in enumerate(axes, x.ndim):
        indices[along] += positions(shape, place)
    windows = x.through(_Gathered(indices), shape, (*x.steps, *(x.steps[along] for along in axes)))
    windows.writeable &= writeable
    return windows


@implements(as_strided)
def strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    x = asarray(x)
    shape, strides = concrete((x.shape if shape is None else shape, strides))
    if strides is None:
        strides = x.strides if x.shape == tuple(shape) else np.empty(shape, x.dtype).strides
    steps = [stride // x.itemsize for stride in strides]
    whole = x if x.owner is None or x.owner.lenses or x.owner.dtype != x.dtype else x.owner
    memory = whole.transpose(np.argsort(np.negative(whole.steps), kind="stable").tolist())
    problem = (
        "as_strided leads outside the memory that is traced. Give it np.ascontiguousarray(x), and its strides"
    )
    if any(stride % x.itemsize for stride in strides) or not memory.layout().flags.c_contiguous:
        raise TraceError(problem)

    def places(shape: Sequence[int], steps: Sequence[int]) -> Node:
        return sum((step * positions(shape, axis) for axis, step in enumerate(steps)), full(shape, 0, INDEX))

    index = places(shape, steps)
    if whole is not x and x.size:
        own = functools.reduce(lambda node, lens: lens.read(node), x.lenses, places(whole.shape, whole.steps))
        index = index + asarray(own)[(0,) * x.ndim].node
    check((index < 0) | (index >= whole.size), lambda _: TraceError(problem))
    view = memory.reshaped((-1,)).through(_Gathered([index]), tuple(shape), steps)
    view.writeable &= writeable
    return view
