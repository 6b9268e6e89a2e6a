"""Summaries of samples and of probability vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, only_doubles, refuse_unless
from jitgrad.tracer import from_source, implements


def _gaps(u_values: Any, v_values: Any, u_weights: Any, v_weights: Any) -> tuple[Any, Any]:
    """The difference of two empirical distribution functions between their steps, and the steps' widths."""
    only_for_gradients(u_values, v_values, u_weights, v_weights)
    places, masses = doubles(u_values, v_values), []
    for x, given in zip(places, (u_weights, v_weights), strict=True):
        (w,) = doubles(np.ones(x.shape) if given is None else given)
        refuse_unless(x.ndim == 1 and x.size and w.shape == x.shape, "anything but vectors of one length")
        fail_if((w < 0) | (w.sum() == 0), ValueError, "a weight is negative, or all of them are zero")
        masses.append(w / w.sum())
    order = np.argsort(joined := np.concatenate(places))
    return np.cumsum(np.concatenate([masses[0], -masses[1]])[order])[:-1], np.diff(joined[order])


@implements(stats.wasserstein_distance)
def wasserstein_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _gaps(u_values, v_values, u_weights, v_weights)
    return abs(gaps) @ widths


@implements(stats.energy_distance)
def energy_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _gaps(u_values, v_values, u_weights, v_weights)
    return np.sqrt(2 * gaps**2 @ widths)


@implements(stats.yeojohnson)
def yeojohnson(x: Any, lmbda: Any) -> Any:
    refuse_unless(lmbda is not None, "a power that SciPy chooses")
    only_for_gradients(x, lmbda)
    x, lmbda = only_doubles(x, lmbda)
    sign = np.where(x < 0, -1, 1)
    return sign * special.boxcox1p(sign * x, np.where(x < 0, 2 - lmbda, lmbda))


from_source(stats, "entropy zscore gmean hmean sem variation moment skew kurtosis iqr median_abs_deviation")
from_source(stats, "trim_mean circmean circvar circstd boxcox pearsonr linregress")
from_source(stats, "chisquare power_divergence ttest_1samp ttest_rel ttest_ind f_oneway jarque_bera")
