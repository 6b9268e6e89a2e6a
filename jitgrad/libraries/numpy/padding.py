"""`np.pad`. Like NumPy, it pads one axis after another, so that corners come from the later axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.extents import Extent
from jitgrad.libraries.numpy.common import along, filled, with_extent
from jitgrad.libraries.numpy.joins import rearranged
from jitgrad.tracer import Kind, Tracer, Unsupported, as_node, asarray, concrete, implements

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _pairs(values: Any, ndim: int) -> Any:
    """A value for each side of each axis."""
    return np.broadcast_to(values, (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        given = {range(ndim)[axis]: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(ndim)]
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError("`pad_width` must hold whole numbers")
    if np.any(widths < 0):
        raise ValueError("`pad_width` cannot be negative")
    return _pairs(widths, ndim).tolist()


def _between(a: Any, axis: int, widths: list[int], sides: list[Any]) -> Any:
    before, after = (
        np.broadcast_to(side, with_extent(a.shape, axis, width))
        for side, width in zip(sides, widths, strict=True)
    )
    return np.concatenate([before, a, after], axis, dtype=a.dtype, casting="unsafe")


def _fills(a: Any, values: Any, given: Any) -> list[Any]:
    """NumPy assigns each as a scalar: its own if one or two serve all axes, and else Python's."""
    fills, is_per_axis = filled((2,), 0, a.dtype), given.size > 2 or given.shape == (2, 1)
    for side, value in enumerate(values):
        fills[side] = Tracer(as_node(value), Kind.PYTHON if is_per_axis else Kind.SCALAR)
    return list(fills)


def _ends(a: Any, axis: int, first: int, last: int) -> list[Any]:
    length = a.shape[axis]
    return [a[along(a.ndim, axis, part)] for part in (slice(first), slice(max(length - last, 0), None))]


def _statistic(a: Any, axis: int, mode: str, lengths: Any) -> list[Any]:
    sides = [_STATISTICS[mode](end, axis, keepdims=True) for end in _ends(a, axis, *lengths)]
    return [np.round(side) for side in sides] if a.dtype.kind in "iu" else sides


def _ramps(a: Any, axis: int, widths: list[int], end_values: Any) -> list[Any]:
    before, after = (
        np.linspace(end, edge.squeeze(axis), width, endpoint=False, dtype=a.dtype, axis=axis)
        for end, edge, width in zip(end_values, _ends(a, axis, 1, 1), widths, strict=True)
    )
    return [before, np.flip(after, axis)]


def _border(a: Any, axis: int, width: int, mode: str, side: int) -> Any:
    """What is copied beside one end of an axis that is longer than `width`. The far end is a mirror image."""
    if side:
        return np.flip(_border(np.flip(a, axis), axis, width, mode, 0), axis)
    if mode == "edge":
        return np.repeat(a[along(a.ndim, axis, slice(1))], width, axis)
    if mode == "wrap":
        return a[along(a.ndim, axis, slice(a.shape[axis] - width, None))]
    skipped = int(mode == "reflect")
    return np.flip(a[along(a.ndim, axis, slice(skipped, skipped + width))], axis)


def _copied(a: Any, axis: int, widths: list[int], mode: Any, odd: bool) -> Any:
    length = a.shape[axis]
    if type(length) is Extent and not odd and max(widths) < length:
        return np.concatenate(
            [_border(a, axis, widths[0], mode, 0), a, _border(a, axis, widths[1], mode, 1)], axis
        )
    copies = rearranged(a, np.pad(np.arange(length := int(length)), widths, mode), axis)
    if not odd:
        return copies

    # An odd reflection is a signed copy plus multiples of the two end values, which NumPy works out here.
    def padded(basis: Any) -> Any:
        return np.pad(basis, widths, mode, reflect_type="odd")[(..., *[None] * (a.ndim - axis - 1))]

    place = np.arange(length)
    sources = np.pad(place, widths, mode)[(..., *[None] * (a.ndim - axis - 1))]
    from_ends = [padded((place == end).astype(int)) for end in (0, length - 1)]
    sign = padded(((place > 0) & (place < length - 1)).astype(int))
    result = np.where((sources > 0) & (sources < length - 1), sign.astype(a.dtype) * copies, 0)
    for weight, end in list(zip(from_ends, _ends(a, axis, 1, 1), strict=True))[:length]:
        result = result + np.where(weight != 0, weight.astype(a.dtype) * end, 0)
    return result.astype(a.dtype)


def _allowed_option(mode: str) -> str | None:
    if mode in _STATISTICS:
        return "stat_length"
    if mode in ("reflect", "symmetric"):
        return "reflect_type"
    if mode not in ("constant", "linear_ramp", "edge", "wrap", "empty"):
        raise ValueError(f"mode '{mode}' is not supported")
    return {"constant": "constant_values", "linear_ramp": "end_values"}.get(mode)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if callable(mode):
        raise Unsupported("a padding function cannot be traced. Use a named mode, or np.concatenate")
    a, option = asarray(array).copy(), kwargs.pop(_allowed_option(mode) or "", None)
    if kwargs:
        raise ValueError(f"these keywords do not go with the mode '{mode}': {set(kwargs)}")
    for axis, widths in enumerate(_widths(concrete(pad_width), a.ndim)):
        if not any(widths) and mode != "constant":
            continue
        if mode in ("constant", "empty", "linear_ramp"):
            given = filled((), 0, a.dtype) if option is None else asarray(option)
            values = _pairs(given, a.ndim)[axis]
            sides = _ramps(a, axis, widths, values) if mode == "linear_ramp" else _fills(a, values, given)
            a = _between(a, axis, widths, sides)
        elif not a.shape[axis]:
            raise ValueError(
                f"there is nothing to repeat along the empty axis {axis}: pad it with a constant"
            )
        elif mode in _STATISTICS:
            lengths = _widths(a.shape[axis] if option is None else concrete(option), a.ndim)[axis]
            a = _between(a, axis, widths, _statistic(a, axis, mode, lengths))
        else:
            a = _copied(a, axis, widths, mode, odd=option == "odd")
    return a
