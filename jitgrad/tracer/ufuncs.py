"""What all ufuncs share: NumPy's choice of dtypes, and `out`, `where`, `dtype` and `casting`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, select
from jitgrad.ir.convolutions import add_shifted
from jitgrad.ir.extents import broadcast_shapes, same, typical
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import BOOL, ELEMENTWISE, INDEX, DType, Node
from jitgrad.ir.views import broadcast_to
from jitgrad.tracer import array, convert
from jitgrad.tracer.errors import Unsupported
from jitgrad.tracer.exactness import ordering
from jitgrad.tracer.registry import TRACED
from jitgrad.tracer.trace import check

COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_ON_BOOLEANS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def traced_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    return functools.partial(_apply, ufunc)


@functools.cache
def _loop(ufunc: np.ufunc, types: tuple[Any, ...], signature: Any, casting: Any) -> tuple[DType, ...]:
    given = {} if signature is None else {"signature": signature}
    return ufunc.resolve_dtypes(types, casting=casting, **given)


def _compute(ufunc: np.ufunc, nodes: Sequence[Node], options: dict[str, Any]) -> Sequence[Node]:
    if ufunc in TRACED:
        results = TRACED[ufunc](*map(convert.wrap, nodes), **options)
        if results is not NotImplemented:
            return [convert.as_node(x) for x in (results if ufunc.nout > 1 else [results])]
    if ufunc in COMPARISONS and nodes[0].dtype != nodes[1].dtype:  # NumPy's loop for an int64 and a uint64
        nodes = [ordering(*nodes), constant(0.0)]
    name = ufunc.__name__
    if name in _MIRRORED:
        name, nodes = _MIRRORED[name], nodes[::-1]
    if nodes[0].dtype == BOOL:
        name = _ON_BOOLEANS.get(name, name)
    if name not in ELEMENTWISE or options:
        raise Unsupported("it has no traced version")
    if len(dtypes := {x.dtype for x in nodes}) > 1:
        nodes = [cast(x, np.result_type(*dtypes)) for x in nodes]
    return [(add_shifted(nodes[0], nodes[1]) if name == "add" else None) or ELEMENTWISE[name](*nodes)]


def _operand(value: Any, dtype: DType) -> Node:
    node = convert.as_node(value, dtype)
    if isinstance(value, array.Tracer) and value.python_type is int and dtype.kind in "iu" and dtype != INDEX:
        lost = (value.node < 0) if dtype == np.uint64 else ~equal(cast(node, INDEX), value.node)
        check(lost, lambda n: OverflowError(f"Python integer {n} out of bounds for {dtype}"), value.node)
    return node


def _in_64_bits(value: Any) -> Any:
    """A Python integer as a number that compares in the same way with any of NumPy's."""
    if type(value) is not int or -(2**63) <= value < 2**63:
        return value
    return np.uint64(value) if 0 < value < 2**64 else np.inf if value > 0 else -np.inf


def _apply(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    signature: Any = None,
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    operands, extra = operands[: ufunc.nin], operands[ufunc.nin :]
    if len(operands) < ufunc.nin or len(extra) > ufunc.nout:
        raise TypeError(f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} positional arguments")
    gives_arrays, out = out is ..., None if out is ... else out
    given = extra or (out if isinstance(out, tuple) else (out,))
    targets = [*given, *[None] * (ufunc.nout - len(given))]
    if not all(x is None or convert.is_traced_array(x) for x in targets):
        raise Unsupported("its output is not a traced array. Assign the result instead, as in `a = a + b`")
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    operands = tuple(convert.asarray(x) if isinstance(x, list | tuple | range) else x for x in operands)
    types = [convert.promotion_type(x) for x in operands]
    if ufunc in COMPARISONS and any(t is int for t in types) and all(np.dtype(t).kind in "iu" for t in types):
        # It may be out of the other operand's range.
        operands = tuple(map(_in_64_bits, operands))
        types = [t if t == np.uint64 else INDEX for t in map(convert.promotion_type, operands)]
        if any(type(x) is float for x in operands):
            types = [np.dtype(float)] * 2
    loop = _loop(ufunc, (*types, *(None if x is None else x.dtype for x in targets)), signature, casting)
    nodes = [_operand(x, t) for x, t in zip(operands, loop, strict=False)]
    if ufunc.signature is None:
        shape = broadcast_shapes(*(x.shape for x in nodes))
        results = [broadcast_to(x, shape) for x in _compute(ufunc, nodes, options)]
    else:
        results = list(_compute(ufunc, nodes, options))
    mask = None if where is True else convert.as_node(where, BOOL)
    stored = [
        _store(cast(result, result_dtype), target, mask)
        for result, result_dtype, target in zip(results, loop[ufunc.nin :], targets, strict=True)
    ]
    for result, target in zip(stored, targets, strict=True):
        if target is None and result.ndim > 1 and ufunc.signature is None:
            result.steps = _result_steps(result, operands, order)
    stored = list(map(convert.asarray, stored)) if gives_arrays else stored
    return stored[0] if ufunc.nout == 1 else tuple(stored)


def _result_steps(result: array.Tracer, operands: Sequence[Any], order: str) -> tuple[int, ...]:
    """NumPy lays a result out as its operands are, and that decides whether a later reshape is a view."""
    models = [x for x in operands if isinstance(x, array.Tracer) and same(x.shape, result.shape)]
    if order == "C" or (order != "F" and (not models or any(same(x.steps, result.steps) for x in models))):
        return result.steps
    fastest_first = list(range(result.ndim))
    if order != "F":
        fastest_first.sort(key=lambda axis: (abs(typical(models[0].steps[axis])) or np.inf, -axis))
    steps, step = [0] * result.ndim, 1
    for axis in fastest_first:
        steps[axis], step = step, step * result.shape[axis]
    return tuple(steps)


def _store(result: Node, target: array.Tracer | None, mask: Node | None) -> array.Tracer:
    if target is None:
        return convert.wrap(result if mask is None else select(mask, result, 0))
    shape = broadcast_shapes(*(x.shape for x in (result, target, mask) if x is not None))
    if shape != target.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} "
            f"doesn't match the broadcast shape {shape}"
        )
    result = broadcast_to(cast(result, target.dtype), shape)
    target.write(result if mask is None else select(mask, result, target.node))
    return target
