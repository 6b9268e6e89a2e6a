"""Functions that call the user's own function: on elements, on pieces, or along axes."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import numpy as np

from jitgrad.frontend.control.branches import branch
from jitgrad.frontend.control.loops import run_for
from jitgrad.frontend.purity import is_object
from jitgrad.frontend.trace_rules import as_callback
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import BOOL
from jitgrad.tracer import asarray, implements
from jitgrad.tracer.convert import promotion_type
from jitgrad.tracer.kinds import class_module
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.registry import PLUG_IN_CALLS
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import callee


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, masks = asarray(x), asarray(condlist, BOOL)
    conditions = list(masks) if masks.ndim > x.ndim else [masks]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~asarray(conditions).any(0))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(f"with {count} conditions, give {count} or {count + 1} functions")
    result = np.zeros_like(x)

    def apply(condition: Any, piece: Any) -> None:
        if condition.any():  # a piece may look at all of its elements, and only at those
            result[condition] = as_callback(piece)(x[condition], *args, **kw)

    for number, (condition, piece) in enumerate(zip(conditions, funclist, strict=True)):
        if callable(piece):
            branch(functools.partial(apply, condition, piece), ("piecewise", user_source(), number))
        else:
            result[condition] = piece
    return result


def _core_ranks(signature: str | None, count: int) -> list[int]:
    if signature is None:
        return [0] * count
    cores = re.findall(r"\(([^)]*)\)", signature.partition("->")[0])
    if len(cores) != count:
        raise TypeError(f"the count of arguments should be {len(cores)}, got {count}")
    return [len(re.findall(r"\w+", core)) for core in cores]


def _is_option(value: Any) -> bool:
    """Whether NumPy would take it for one element that is no number, which every call then gets."""
    is_whole = not any(hasattr(class_of(value), x) for x in ("__len__", "__array__", "__abs__"))
    return is_whole or type(value) in (str, dict)


def _gathered(items: Any, dtype: Any) -> Any:
    return np.fromiter(iter(items), object) if np.dtype(dtype).kind == "O" else asarray(list(items), dtype)


@implements(np.vectorize.__call__)
def call_vectorized(vectorized: Any, /, *args: Any, **kwargs: Any) -> Any:
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    mapped: dict[Any, Any] = {
        key: asarray(x) for key, x in given.items() if key not in vectorized.excluded and not _is_option(x)
    }
    ranks = dict(zip(mapped, _core_ranks(vectorized.signature, len(mapped)), strict=True))
    if any(x.ndim < ranks[key] for key, x in mapped.items()):
        raise ValueError(f"an argument has too few dimensions for the signature {vectorized.signature!r}")
    shape = broadcast_shapes(*(x.shape[: x.ndim - ranks[key]] for key, x in mapped.items()))
    otypes = vectorized.otypes
    if not math.prod(shape):
        if otypes is None or vectorized.signature:
            raise ValueError("`vectorize` needs `otypes` to know the result's dtype for empty input")
        empty = tuple(asarray(np.empty(shape, dtype)) for dtype in otypes)
        return empty if len(empty) > 1 else empty[0]
    count, function, positions = math.prod(shape), as_callback(vectorized.pyfunc), range(len(args))
    cores = {key: x.shape[x.ndim - ranks[key] :] for key, x in mapped.items()}
    rows = {
        key: np.broadcast_to(x, shape + cores[key]).reshape(count, *cores[key]) for key, x in mapped.items()
    }

    def results_at(index: Any) -> Any:
        values = given | {key: x[index] for key, x in rows.items()}
        return function(*[values.pop(place) for place in positions], **values)

    if otypes is None and not vectorized.signature and not vectorized.cache:
        results_at(0)  # as NumPy does to find the dtype, with whatever that draws or counts
    if otypes and any(np.dtype(x).kind == "O" for x in otypes) and not vectorized.signature:
        found = [results_at(index) for index in range(count)]
        lists = zip(*found, strict=True) if len(otypes) > 1 else [found]
        made = [_gathered(x, dtype).reshape(shape) for x, dtype in zip(lists, otypes, strict=True)]
        return tuple(made) if len(made) > 1 else made[0]
    is_tuple = isinstance(first := results_at(0), tuple)
    starts = [asarray(x, otypes and otypes[k]) for k, x in enumerate(first if is_tuple else [first])]
    columns = [np.broadcast_to(x, (count, *x.shape)).copy() for x in starts]

    def fill(index: Any) -> None:
        results = results_at(index)
        for column, x in zip(columns, results if is_tuple else [results], strict=True):
            column[index] = x

    run_for(range(1, count), fill, None, ("vectorize", user_source()), short=2)
    arrays = tuple(x.reshape((*shape, *x.shape[1:])) for x in columns)
    return arrays if is_tuple else arrays[0]


def _numba_ufunc(function: Any, args: Any, kwargs: Any) -> Any:
    """What `numba.vectorize` or `guvectorize` has made, by the Python function that it was made from."""
    kind = type(function).__name__ if class_module(type(function)).startswith("numba.") else ""
    if kind not in ("DUFunc", "GUFunc") or kwargs or len(args) != function.nin:
        return NotImplemented
    if any(isinstance(x, StandIn) or is_object(x) for x in args):
        return NotImplemented
    dtypes: list[Any] = [None] * len(args)
    if function._frozen:  # or else it compiles a loop for the types that it is given
        dtypes = function.ufunc.resolve_dtypes((*map(promotion_type, args), *[None] * function.nout))
    arrays, outputs = list(map(asarray, args, dtypes)), dtypes[len(args) :]
    if kind == "DUFunc":
        return call_vectorized(np.vectorize(function.__wrapped__, outputs or None, cache=True), *arrays)[()]
    if not outputs:
        return NotImplemented
    cores = [re.findall(r"\w+", x) for x in re.findall(r"\(([^)]*)\)", function.signature)]
    declared = next(iter(function.gufunc_builder.nb_func.overloads)).args

    def on_cores(*rows: Any) -> Any:
        sizes = {
            name: n
            for x, core in zip(rows, cores, strict=False)
            for name, n in zip(core, x.shape, strict=True)
        }
        results = [
            asarray(np.zeros([sizes[x] for x in core], dtype))
            for core, dtype in zip(cores[len(rows) :], outputs, strict=True)
        ]
        operands = zip(
            (*rows, *results), declared, strict=True
        )  # a number may be declared as an array of one
        callee(function.__wrapped__)(
            *(np.atleast_1d(x) if hasattr(cls, "ndim") else x for x, cls in operands)
        )
        return tuple(results)

    found = [x[()] for x in call_vectorized(np.vectorize(on_cores, signature=function.signature), *arrays)]
    return tuple(found) if len(found) > 1 else found[0]


PLUG_IN_CALLS.append(_numba_ufunc)
