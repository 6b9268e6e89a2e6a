"""Between the user's values, tracers and nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.extents import Extent
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import DType, Node, native
from jitgrad.ir.routines.host import on_host
from jitgrad.ir.views import concatenate, full, reshape
from jitgrad.tracer import array
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.errors import Unsupported
from jitgrad.tracer.kinds import is_array, is_atom, is_numeric, is_user_class
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import active_trace, current_trace

_FLOAT = np.dtype(float)


def is_plain_numeric(value: Any) -> bool:
    """Whether it is a number or a NumPy array that a tracer could stand for."""
    is_number = isinstance(value, np.ndarray | np.generic | int | float | complex)
    return is_number and is_numeric(np.asarray(value).dtype)


def is_weak(value: Any) -> bool:
    """Whether it is a Python number, traced or not."""
    return (
        value.weak if isinstance(value, array.Tracer) else type(value) in (bool, int, float, complex, Extent)
    )


def is_traced_array(value: Any) -> bool:
    """Whether it is a tracer with memory that can be written to, as a scalar is not."""
    return isinstance(value, array.Tracer) and value.kind is array.Kind.ARRAY


def tracer_behind(value: Any) -> Any:
    """The tracer that a wrapper such as a `Variable` holds, or else `value` itself."""
    return value.traced_array() if isinstance(value, ArrayStandIn) else value


def tracers_in(value: Any) -> Iterator[array.Tracer]:
    """The tracers in a value's nested lists, tuples, dicts and slices, and behind objects that wrap one."""
    for leaf in nested_leaves(value):
        if isinstance(leaf, array.Tracer):
            yield leaf
        elif isinstance(leaf, ArrayStandIn):
            yield from leaf.tracers()
        elif type(leaf) is np.ndarray and leaf.dtype == object:
            yield from tracers_in(leaf.tolist())


def is_traced(*values: Any) -> bool:
    return next(tracers_in(values), None) is not None


def carries_gradient(value: Any) -> bool:
    return any(current_trace().carries_gradient(x.node) for x in tracers_in(value))


def wrap(node: Node) -> array.Tracer:
    """A new array, or a NumPy scalar if `node` is 0-d, as NumPy's functions return."""
    return array.Tracer(node, array.Kind.ARRAY if node.shape else array.Kind.SCALAR)


def _constant(values: NDArray[Any]) -> Node:
    if not is_numeric(values.dtype):
        raise Unsupported(
            f"arrays of dtype {values.dtype} cannot be traced. Convert the data to numbers first"
        )
    if values.size > 1 and values.flat[0] == values.flat[-1]:
        raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8).reshape(values.size, -1)
        if (raw == raw[0]).all():
            return full(values.shape, values.flat[0], native(values.dtype))
    return constant(values)


def _is_inert(value: object) -> bool:
    return is_atom(value) or (is_array(value) and not value.dtype.hasobject)  # type: ignore[attr-defined]


def _needs_its_own_code(value: object) -> bool:
    """Whether NumPy would make an array of it by running code, or by reading memory, that has no guard."""
    trace = active_trace.get()
    if trace is None or type(value) in (list, tuple) or _is_inert(value):
        return False
    return id(value) in trace.unguarded or (is_user_class(type(value)) and not hasattr(value, "_make"))


def _packed_node(value: Any) -> Node | None:
    """The array that a list entered the program as, if it still holds just those items."""
    if isinstance(value, array.Tracer):
        return value.node
    trace = active_trace.get()
    if trace is None or not trace.stacks or not isinstance(value, list | tuple):
        return None
    return trace.stacks.get(tuple(map(_packed_node, value)))


def as_node(value: Any, dtype: DTypeLike | None = None) -> Node:
    """The node of anything array-like, nested sequences of tracers included, cast to `dtype` if given."""
    if type(value) is float and dtype is _FLOAT:
        return constant(value, dtype)
    value = tracer_behind(value)
    if type(value) is np.ndarray and value.dtype == object and is_traced(value):
        if len({getattr(x, "shape", ()) for x in value.flat}) > 1:
            raise Unsupported("an array of objects that have different shapes cannot be traced")
        value = value.tolist()
    if isinstance(value, array.Tracer):
        node = value.node
    elif isinstance(value, Node):
        node = value
    elif type(value) is Extent:
        node = constant(value)
    elif (whole := _packed_node(value)) is not None:
        node = whole
    elif _needs_its_own_code(value):
        node = as_node(current_trace().frontend.callee(np.asarray)(value))
    elif isinstance(value, list | tuple) and any(
        is_traced(x) or type(x) is Extent or _needs_its_own_code(x) for x in nested_leaves(value)
    ):
        rows = [as_node(item, dtype) for item in value]
        if any(row.shape != rows[0].shape for row in rows):
            raise ValueError(
                "setting an array element with a sequence. The requested array has an inhomogeneous shape: "
                f"its rows have shapes {sorted({row.shape for row in rows})}"
            )
        common = np.result_type(*{row.dtype for row in rows})
        node = concatenate([reshape(cast(row, common), (1, *row.shape)) for row in rows], 0)
    else:
        node = _constant(np.asarray(on_host(value), dtype))
    if dtype is None or dtype is node.dtype:
        return node
    if not is_numeric(dtype := np.dtype(dtype)):
        raise Unsupported(f"a traced value cannot be converted to {dtype}. Keep it as a number")
    return cast(node, native(dtype))


def asarray(value: Any, dtype: DTypeLike | None = None) -> array.Tracer:
    """`np.asarray`: the same tracer if it is an array of that dtype already, and otherwise a new array."""
    value = tracer_behind(value)
    if is_traced_array(value) and (dtype is None or value.dtype == dtype):
        return value
    return array.Tracer(as_node(value, dtype))


def promotion_type(value: Any) -> Any:
    """The dtype of `value`, or `int`, `float` or `complex` if it is a weak Python number."""
    if isinstance(value, array.Tracer):
        return value.python_type if value.weak and value.dtype.kind != "b" else value.dtype
    if type(value) in (int, float, complex, Extent):
        return value.__class__
    if isinstance(value, np.ndarray | np.generic):
        return native(value.dtype)
    return as_node(value).dtype


def result_type(*values: Any) -> DType:
    """`np.result_type` of array-likes, by NEP 50: Python numbers, traced or not, are weak."""
    types = map(promotion_type, values)
    return np.result_type(*(found() if isinstance(found, type) else found for found in types))
