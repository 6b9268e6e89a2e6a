"""`scipy.spatial.distance`. Each metric folds the last axis of two broadcast arrays, so that it fuses."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial, special
from scipy.spatial import distance

from jitgrad.ir.edges import norm_root
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import Node
from jitgrad.ir.powers import norm_power
from jitgrad.libraries.numpy.common import apply, as_inexact, counting, deliver, fail_if
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless
from jitgrad.tracer import Tracer, Unsupported, as_node, asarray, from_source, implements


def _total(terms: Any, w: Any) -> Any:
    if w is None:
        return terms.sum(-1)
    (w,) = doubles(w)
    if w.shape != terms.shape[-1:]:
        raise ValueError(f"there must be a weight for each coordinate: {w.shape} vs. {terms.shape[-1:]}")
    fail_if(w < 0, ValueError, "a weight cannot be negative")
    return (terms * w).sum(-1)


def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total((u - v) ** 2, w)


def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    """Where two points coincide, the slope is zero."""
    return apply(norm_root, sqeuclidean(u, v, w))


def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(abs(u - v), w)


def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return (abs(u - v) if w is None else np.where(doubles(w)[0] > 0, abs(u - v), 0)).max(-1)


def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if p <= 0:
        raise ValueError("the order p must be positive")
    if p == np.inf:
        return chebyshev(u, v, w)
    return apply(norm_power, _total(abs(u - v) ** p, w), *doubles(1 / p))


def cosine(u: Any, v: Any, w: Any = None) -> Any:
    similarity = _total(u * v, w) / (np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w)))
    return np.clip(1 - similarity, 0, 2)


def correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    if centered:
        u, v = (x - (_total(x, w) / _total(np.ones_like(x), w))[..., None] for x in (u, v))
    return cosine(u, v, w)


def seuclidean(u: Any, v: Any, V: Any) -> Any:
    return euclidean(u, v, 1 / doubles(V)[0])


def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    precision = np.atleast_2d(*doubles(VI))
    # Each side is mapped once, not each pair. A common origin among the points keeps the digits.
    origin = held(v.reshape(-1, v.shape[-1])[0])
    squared = ((u - v) * ((u - origin) @ precision - (v - origin) @ precision)).sum(-1)
    return apply(norm_root, squared)


def braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return cityblock(u, v, w) / cityblock(u, -v, w)


def canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _total(np.where(size == 0, 0, abs(u - v) / size), w)


def hamming(u: Any, v: Any, w: Any = None) -> Any:
    return _total((u != v).astype(float), w) / _total(np.ones_like(u), w)


def jensenshannon(p: Any, q: Any) -> Any:
    p, q = (x / x.sum(-1, keepdims=True) for x in (p, q))
    middle = 0.5 * (p + q)
    return apply(norm_root, 0.5 * (special.rel_entr(p, middle) + special.rel_entr(q, middle)).sum(-1))


_METRICS: dict[str, Callable[..., Any]] = {
    metric.__name__: metric
    for metric in (
        *(sqeuclidean, euclidean, cityblock, chebyshev, minkowski, cosine, correlation),
        *(seuclidean, mahalanobis, braycurtis, canberra, hamming, jensenshannon),
    )
}

# Between two vectors of float32, SciPy gives a float32 for these.
_KEEP_SINGLE: set[Callable[..., Any]] = {sqeuclidean, cityblock, chebyshev, cosine, correlation}
if np.result_type(distance.euclidean(*np.eye(2, dtype=np.float32))) == np.float32:  # from SciPy 1.18
    _KEEP_SINGLE |= {euclidean, minkowski}


def _between_vectors(metric: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(metric)
    def between(u: Any, v: Any, *args: Any, **options: Any) -> Any:
        points = doubles(u, v)
        refuse_unless(all(x.ndim == 1 for x in points), "an argument that is not a vector")
        given = [as_inexact(x) for x in (u, v, *args, *options.values()) if x is not None]
        keeps_single = metric is mahalanobis or (metric in _KEEP_SINGLE and len(given) == 2)
        return metric(*points, *args, **options).astype(np.result_type(*given) if keeps_single else float)

    return between


for _name, _metric in _METRICS.items():
    if _metric is not jensenshannon:
        implements(getattr(distance, _name))(_between_vectors(_metric))


def _measure(metric: Any, samples: list[Any], options: dict[str, Any]) -> functools.partial[Any]:
    """The metric with its options, of which two have defaults that come from the points themselves."""
    name = next((key for key in _METRICS if metric is getattr(distance, key)), metric)
    if not isinstance(name, str) or (name := name.lower()) not in _METRICS:
        raise Unsupported(f"its metric must be one of {', '.join(_METRICS)}")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(samples), axis=0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(samples).T)))
    return functools.partial(_METRICS[name], **options)


def _points(*samples: Any) -> list[Any]:
    arrays = doubles(*samples)
    if any(x.ndim != 2 or x.shape[1] != arrays[0].shape[1] for x in arrays):
        raise ValueError(f"the points must be 2-d, with equally many columns: {[x.shape for x in arrays]}")
    return arrays


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    a, b = _points(XA, XB)
    return deliver(_measure(metric, [a, b], options)(a[:, None], b[None]), out)


def _pairs(count: int) -> tuple[Any, Any]:
    """`np.triu_indices(count, 1)`, computed where it is used, so that it takes no memory."""
    total = count * (count - 1) // 2
    from_end = total - 1 - counting(total)
    row = np.floor((np.sqrt(8.0 * from_end + 1) - 1) * 0.5).astype(int)
    return count - 2 - row, count - 1 - (from_end - (row * (row + 1) >> 1))


# The square form of each result of `pdist`, computed afresh: unlike a copy by index, that fuses.
_SQUARES: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()
_SYMMETRIC = {euclidean, sqeuclidean, cityblock, chebyshev, minkowski}  # to the last bit


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    (x,) = _points(X)
    u, v = (rows_at(x, index) for index in _pairs(x.shape[0]))
    measure = _measure(metric, [x], options)
    pairs = measure(u, v)
    if measure.func in _SYMMETRIC and x.shape[0] > 2:
        is_own = counting(x.shape[0])[:, None] == counting(x.shape[0])
        _SQUARES[pairs.node] = as_node(np.where(is_own, 0, measure(x[:, None], x[None])))
    return deliver(pairs, out)


@implements(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = asarray(X)
    if x.ndim not in (1, 2) or force.lower() == ("tovector", "tomatrix")[x.ndim - 1]:
        raise ValueError(f"an array of shape {x.shape} cannot be converted with force={force!r}")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ValueError("a matrix of distances must be square")
        if checks:
            fail_if(x != x.T, ValueError, "a matrix of distances must equal its transpose")
            fail_if(np.diagonal(x) != 0, ValueError, "a matrix of distances must have zeros on its diagonal")
        return Tracer(gather(x.node, [as_node(index) for index in _pairs(x.shape[0])]))
    if (square := _SQUARES.get(x.node)) is not None:
        return Tracer(square)
    count = max(math.ceil(math.sqrt(2 * len(x))), 1)
    if count * (count - 1) != 2 * len(x):
        raise ValueError("no number of points has this many pairs")
    i, j = counting(count)[:, None], counting(count)
    first, second = np.minimum(i, j), np.maximum(i, j)
    place = (first * (2 * count - first - 3) >> 1) + second - 1
    return Tracer(gather(x.node, [as_node(np.where(i == j, -1, place))]))


from_source(distance, "jensenshannon")
from_source(spatial, "distance_matrix")
