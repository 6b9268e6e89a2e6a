"""What the families share: axes, `out`, memory order, and asking NumPy itself about shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import DType, Node, Shape
from jitgrad.ir.views import full
from jitgrad.tracer import Kind, Tracer, Unsupported, as_node, asarray, check, concrete, sized, wrap
from jitgrad.tracer.convert import is_traced_array
from jitgrad.tracer.layouts import as_shape, strides_in_order

# The default of a parameter for which `None` has a meaning of its own.
MISSING: Any = object()


def axis_of(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names. `None` is all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(concrete(axis), ndim)


def flat_or_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and axis to work along, for a function that flattens when `axis` is `None`."""
    a = asarray(a)
    if axis is None:
        return a.reshaped((-1,)), 0
    return a if a.ndim else a.reshaped((1,)), axis_of(axis, a.ndim or 1)


def along(ndim: int, axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis_of(axis, ndim), key)


def as_choice(value: Any, dtype: DType) -> Node:
    """An operand of `np.where` and its kin. NumPy's version decides if a Python integer wraps or raises."""
    return as_node(np.where(True, value, dtype.type(0)) if type(value) is int else value, dtype)


def trailing(x: Any, count: int) -> Any:
    """`x` with so many more axes of length one."""
    return asarray(x)[(..., *[None] * count)]


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def shape_of(shape: Any) -> Shape:
    shape = sized(shape)
    if not is_symbolic(found := as_shape(shape)) or any(n < 0 for n in found):
        return np.broadcast_to(False, shape).shape
    return found


def blank(a: Any) -> NDArray[Any]:
    """Zeros of the same shape and dtype in no memory, for NumPy to check arguments against."""
    return np.broadcast_to(np.zeros((), a.dtype), a.shape)


def filled(shape: Sequence[int], value: Any, dtype: Any) -> Any:
    return Tracer(full(shape, value, dtype))


def counting(length: int) -> Any:
    """A traced `np.arange(length)`, which needs no memory."""
    return Tracer(iota(length))


def inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else np.dtype(float)


def as_inexact(a: Any) -> Any:
    a = asarray(a)
    return asarray(a, inexact(a.dtype))


def apply(builder: Callable[..., Node], *operands: Any) -> Any:
    """An IR builder applied to array-likes."""
    return wrap(builder(*map(as_node, operands)))


def fail_if(condition: Any, error: type[Exception], message: str) -> None:
    """Raise in every call, cached or not, in which any of `condition` is true."""
    check(as_node(condition), lambda _: error(message))


def require_real(dtype: DType, action: str) -> None:
    if dtype.kind == "c":
        raise Unsupported(f"complex numbers cannot be {action} in a trace. Use their real parts or moduli")


def require_host(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device that NumPy knows is "cpu", not {device}')


def deliver(result: Any, out: Any) -> Any:
    """`result`, written into `out` if there is one."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    if not is_traced_array(out):
        raise Unsupported("its output is not a traced array. Assign the result instead")
    if out.shape != result.shape:
        raise ValueError(f"output array has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise Unsupported(f"its {result.dtype} result would be truncated to fit an output of {out.dtype}")
    out.write(cast(as_node(result), out.dtype))
    return out


def laid_out(node: Node, order: Any, model: Tracer | None = None) -> Tracer:
    """A new array in this memory `order`. The orders "K" and "A" follow `model`."""
    return Tracer(
        node, Kind.ARRAY, strides_in_order(node.shape, order, None if model is None else model.layout())
    )


def with_kept_axes(result: Any, shape: Shape, axes: Iterable[int], keepdims: Any) -> Any:
    """The reduction of an array of this `shape`, with its `axes` put back at length one if `keepdims`."""
    if not keepdims:
        return result
    folded = set(axes)
    return result.reshaped([1 if axis in folded else extent for axis, extent in enumerate(shape)])
