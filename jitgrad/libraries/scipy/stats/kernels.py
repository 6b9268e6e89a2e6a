"""`gaussian_kde`, differentiable in its sample, its weights, its bandwidth and where it is evaluated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from jitgrad.libraries.scipy.common import doubles, refuse_unless, untraced_member
from jitgrad.libraries.scipy.linalg.solvers import substitute
from jitgrad.tracer import TraceError, dispatch, implements, stands_in_for
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import current_trace


class Density(StandIn):
    def __init__(self, dataset: Any, weights: Any, factor: Any, covariance: Any) -> None:
        self.dataset, self.weights, self.factor, self.covariance = dataset, weights, factor, covariance
        self.d, self.n = dataset.shape

    def original_class(self) -> type:
        return stats.gaussian_kde

    def plain_value(self, user: str) -> Any:
        dataset, factor, weights = dispatch.plain_value((self.dataset, self.factor, self.weights), user)
        return stats.gaussian_kde(dataset, float(factor), weights)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "set_bandwidth":
            raise TraceError("cannot trace `set_bandwidth`. Give `bw_method` to gaussian_kde instead")
        if name == "resample":
            current_trace().forbid_replay("it draws from a SciPy distribution")
        return untraced_member(self, name, "a gaussian_kde")

    def logpdf(self, x: Any) -> Any:
        points = np.atleast_2d(*doubles(x))
        points = points.T if points.shape == (1, self.d) else points
        if len(points) != self.d:
            raise ValueError(f"a density in {self.d} dimensions got points with {len(points)} coordinates")
        root = np.linalg.cholesky(self.covariance)
        points, centres = (substitute(root, y, lower=True) for y in (points, *doubles(self.dataset)))
        squares = ((points[:, :, None] - centres[:, None, :]) ** 2).sum(0)
        log_volume = np.log(np.diagonal(root)).sum() + self.d / 2 * np.log(2 * np.pi)
        return dispatch.call(special.logsumexp, -squares / 2, 1, self.weights) - log_volume

    def evaluate(self, points: Any) -> Any:
        return np.exp(self.logpdf(points))

    __call__ = pdf = evaluate

    def integrate_box_1d(self, low: Any, high: Any) -> Any:
        if self.d != 1:
            raise ValueError(f"an interval is no region of a density in {self.d} dimensions")
        below = [
            np.where(
                np.isinf(end), end > 0, special.ndtr((end - self.dataset[0]) / np.sqrt(self.covariance[0, 0]))
            )
            for end in doubles(low, high)
        ]
        return self.weights @ (below[1] - below[0])


@implements(stats.gaussian_kde)
def gaussian_kde(dataset: Any, bw_method: Any = None, weights: Any = None) -> Density:
    sample = np.atleast_2d(*doubles(dataset))
    refuse_unless(sample.ndim == 2 and sample.shape[0] < sample.shape[1], "this shape of sample")
    (d, n), rule = sample.shape, "scott" if bw_method is None else bw_method
    (w,) = doubles(np.ones_like(sample[0]) if weights is None else weights)
    refuse_unless(
        w.shape == (n,) and not callable(rule), "this shape of weights, or a function as `bw_method`,"
    )
    w = w / w.sum()
    if isinstance(rule, str):
        refuse_unless(rule in ("scott", "silverman"), f"bw_method={rule!r}")
        rule = ((w @ w) / (1 if rule == "scott" else (d + 2) / 4)) ** (1 / (d + 4))
    return Density(sample, w, rule, np.atleast_2d(np.cov(sample, aweights=w)) * rule**2)


@stands_in_for(stats.gaussian_kde)
def _read(original: Any, read: Callable[[str], Any]) -> Density:
    return Density(*map(read, ("dataset", "weights", "factor", "covariance")))
