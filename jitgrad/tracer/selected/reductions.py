"""Sums, products and other folds of a selection. Along its rows, the padding is made neutral."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitgrad.ir.arithmetic import add, cast, maximum, minimum
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX
from jitgrad.ir.reductions import any_of, identity, reduce
from jitgrad.ir.views import reshape
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import asarray, wrap
from jitgrad.tracer.selected.array import Selected, aligned, is_padded, require
from jitgrad.tracer.selected.masks import Mask
from jitgrad.tracer.selected.rules import Traced, has_padding, named, rule_for
from jitgrad.tracer.trace import check

Options = dict[str, Any]
# Folds a selection along its rows, by `call(array, **changed options)`.
Across = Callable[[Traced, Selected, Options], Any]


def require_rows(a: Selected) -> None:
    check(~any_of(a.mask.node), lambda _: ValueError("the selection is empty"))


def _reduction(across: Across, traced: Traced, /, *args: Any, **kwargs: Any) -> Any:
    bound = named(traced, args, kwargs)
    (first, a), *rest = bound.arguments.items()
    options = dict(rest)
    require(is_padded(a) and options.get("out") is None and options.get("where", True) is True)
    require(all(options.get(name) is None for name in ("b", "mean", "weights")) and not has_padding(options))

    def call(array: Tracer, **changes: Any) -> Any:
        bound.arguments.update(changes, **{first: array})
        return traced(*bound.args, **bound.kwargs)

    axis = options["axis"]
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if a.axis in axes:
        return across(call, a, options)
    (a,) = aligned([a], a.padded.size // a.mask.room)
    moved = tuple(n + (n > a.axis) * (a.mask.node.ndim - 1) for n in axes)
    result = call(a.unfolded(), axis=moved if np.iterable(axis) else moved[0])
    dropped = 0 if options["keepdims"] else sum(n < a.axis for n in axes)
    return Selected.folding(result, a.mask, a.axis - dropped)


def _across(*originals: Any) -> Callable[[Across], Across]:
    def register(across: Across) -> Across:
        rule_for(*originals)(functools.partial(_reduction, across))
        return across

    return register


def _whole(a: Selected, options: Options) -> Tracer:
    """Its padded array, in the shape that fuses best among those that the options allow."""
    is_flat = options["axis"] is None and not options["keepdims"] and options.get("ord") is None
    return a.unfolded() if is_flat else a.padded


def _with_methods(*names: str) -> list[Any]:
    return [getattr(owner, name) for name in names for owner in (np, np.ndarray) if hasattr(owner, name)]


@_across(*_with_methods("sum", "prod", "mean", "var", "std", "any", "all"))
@_across(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd)
def _where_real(call: Traced, a: Selected, options: Options) -> Any:
    array = _whole(a, options)
    return call(array, where=Tracer(reshape(a.is_real(), array.shape)))


def _extreme(combine: Any, call: Traced, a: Selected, options: Options) -> Any:
    if options["initial"] is None:
        require_rows(a)
    return call(_whole(a.filled(identity(combine, a.dtype)), options))


def _position(combine: Any, call: Traced, a: Selected, options: Options) -> Any:
    """If padding ties for the extreme, so do all the real rows, and the answer is 0 either way."""
    require(a.ndim == 1 and not options["keepdims"])
    require_rows(a)
    place = call(a.filled(identity(combine, a.dtype)).padded)
    return wrap(reduce(add, cast(a.mask.flat & (iota(a.mask.room) < place.node), INDEX)))


_across(*_with_methods("max", "amax"))(functools.partial(_extreme, maximum))
_across(*_with_methods("min", "amin"))(functools.partial(_extreme, minimum))
_across(*_with_methods("argmax"))(functools.partial(_position, maximum))
_across(*_with_methods("argmin"))(functools.partial(_position, minimum))


@_across(np.nanmax, np.nanmin, np.nanmedian)
def _past_nan(call: Traced, a: Selected, options: Options) -> Any:
    require(a.dtype.kind == "f")
    require_rows(a)
    return call(_whole(a.filled(np.nan), options))


@_across(np.count_nonzero)
def _counted(call: Traced, a: Selected, options: Options) -> Any:
    return call(_whole(a.filled(0), options))


@_across(np.linalg.norm, np.linalg.vector_norm, ("scipy.linalg", "norm"))
def _norm(call: Traced, a: Selected, options: Options) -> Any:
    order = options["ord"]
    require(order in (None, "fro") or (a.ndim == 1 and type(order) in (int, float) and order >= 1))
    return call(_whole(a.filled(0), options))


@_across(("scipy.special", "logsumexp"))
def _log_sum_exp(call: Traced, a: Selected, options: Options) -> Any:
    require(a.dtype.kind == "f" and not options["return_sign"])
    require_rows(a)
    return call(_whole(a.filled(-np.inf), options))


@rule_for(np.ptp)
def _spread(traced: Traced, a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@rule_for(np.average)
def _average(traced: Traced, a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        require_rows(a)
        return np.mean(a, axis)
    a, weights = aligned([a, weights])
    require(
        weights.ndim == a.ndim == 1 or (weights.ndim == 1 and axis is not None and axis % a.ndim == a.axis)
    )
    return traced(a.filled(0).padded, axis, weights.filled(0).padded)


def _order_statistic(skipping: Traced, traced: Traced, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = named(traced, (a, *args), kwargs).arguments
    require(a.dtype.kind == "f" and options["axis"] is None and not options["keepdims"])
    require(options["out"] is None and options.get("weights") is None and not has_padding(args, kwargs))
    require_rows(a)
    found = skipping(a.filled(np.nan).padded, *args, **kwargs)
    return np.where(np.any(np.isnan(a)), np.nan, found)[()]


rule_for(np.median)(functools.partial(_order_statistic, np.nanmedian))
rule_for(np.quantile)(functools.partial(_order_statistic, np.nanquantile))
rule_for(np.percentile)(functools.partial(_order_statistic, np.nanpercentile))


def _running(neutral: int, traced: Traced, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    require(axis is not None or a.ndim == 1)
    return a.like(traced(a.filled(neutral).padded, axis, dtype))


rule_for(np.cumsum, np.ndarray.cumsum)(functools.partial(_running, 0))
rule_for(np.cumprod, np.ndarray.cumprod)(functools.partial(_running, 1))


@rule_for(np.sort)
def _sorted(traced: Traced, a: Any, axis: int = -1) -> Any:
    if normalize_axis_index(axis, a.ndim) != a.axis:
        return a.like(traced(a.padded, axis))
    require(a.dtype.kind in "fiu")
    last = np.nan if a.dtype.kind == "f" else np.iinfo(a.dtype).max
    return Selected(traced(a.filled(last).padded, axis), Mask.first(a.mask.count, a.mask.room), a.axis)


@rule_for(np.bincount)
def _tally(traced: Traced, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    require(is_padded(x) and x.ndim == 1 and (weights is None or is_padded(weights)))
    if not minlength:
        require_rows(x)
    terms: Any = np.ones_like(x, float) if weights is None else weights
    x, counted = aligned([x, terms])
    totals = traced(x.filled(0).padded, counted.filled(0).padded, minlength)
    return totals.astype(INDEX) if weights is None else totals


def _contraction(
    traced: Traced, operands: Sequence[Any], inputs: Sequence[Sequence[Hashable]], output: Sequence[Hashable]
) -> Any:
    """A product of arrays with these labels for their axes. One label must name all the selected axes."""
    labelled = list(zip(operands, inputs, strict=True))
    (label,) = {labels[x.axis] for x, labels in labelled if is_padded(x)}
    require(all(list(labels).count(label) == is_padded(x) for x, labels in labelled))
    extents = {
        name: extent
        for x, labels in labelled
        for name, extent in zip(labels, (x.padded if is_padded(x) else x).shape, strict=True)
        if name != label
    }
    places = [n for n, x in enumerate(operands) if is_padded(x)]
    selections = aligned([operands[n] for n in places], math.prod(extents.values()))
    padded = {
        n: (x if label in output else x.filled(0)).padded for n, x in zip(places, selections, strict=True)
    }
    # Zeros in the padding would meet an infinity in an operand that has no rows.
    require(label in output or len(places) == len(operands))
    result = traced(*(padded.get(n, x) for n, x in enumerate(operands)))
    require(all(result.buffer is not x.buffer for x in selections))
    return selections[0].like(result, list(output).index(label)) if label in output else result


def product(function: Any, traced: Traced, a: Any, b: Any) -> Any:
    """One of NumPy's products of two vectors or matrices."""
    a, b = asarray(a), asarray(b)
    require(a.ndim in (1, 2) and b.ndim in (1, 2))
    left, right = "m" * (a.ndim - 1), "n" * (b.ndim - 1)
    if function in (np.matmul, np.dot, np.ndarray.dot):
        return _contraction(traced, [a, b], [left + "k", "k" + right], left + right)
    if function is np.vecdot:
        return _contraction(traced, [a, b], [left + "k", "m" * len(right) + "k"], "m" * bool(left + right))
    if function is np.inner:
        return _contraction(traced, [a, b], [left + "k", right + "k"], left + right)
    require(function in (np.vdot, np.outer) and not left + right)
    return _contraction(traced, [a, b], *((["k", "k"], "") if function is np.vdot else (["m", "n"], "mn")))


for _function in (np.dot, np.ndarray.dot, np.inner, np.vdot, np.outer):
    rule_for(_function)(functools.partial(product, _function))


@rule_for(np.einsum)
def _einsum(traced: Traced, subscripts: str, /, *operands: Any, **options: Any) -> Any:
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    require(arrow and "." not in subscripts and options.keys() <= {"optimize"})
    call = functools.partial(traced, subscripts, **options)
    return _contraction(call, [asarray(x) for x in operands], given.split(","), output)
