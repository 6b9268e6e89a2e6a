"""Hypothesis tests whose statistics and p-values are smooth in the samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from jitgrad.libraries.numpy.common import fail_if, flat_or_axis
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless, without_gradient
from jitgrad.libraries.scipy.stats.summaries import kurtosis, skew
from jitgrad.tracer import Unsupported, asarray, concrete, implements

_POWERS = {
    None: 1,
    "pearson": 1,
    "log-likelihood": 0,
    "freeman-tukey": -1 / 2,
    "mod-log-likelihood": -1,
    "neyman": -2,
    "cressie-read": 2 / 3,
}


class Significance(NamedTuple):
    statistic: Any
    pvalue: Any


class StudentResult(Significance):
    def __getattr__(self, name: str) -> Any:
        if name in ("df", "confidence_interval"):
            raise Unsupported(f"`{name}` of a t-test has no traced version")
        raise AttributeError(name)


def _samples(axis: Any, *samples: Any) -> list[Any]:
    """The samples, each with its observations along the last axis."""
    only_for_gradients(*samples)
    arrays = only_doubles(*samples)
    refuse_unless(axis is None or len({x.ndim for x in arrays}) == 1, "a mixture of dimensions")
    return [np.moveaxis(*flat_or_axis(x, axis), -1) for x in arrays]


def _divergence(observed: Any, expected: Any, ddof: Any, axis: Any, power: Any, sum_check: bool) -> Any:
    if expected is None:
        (observed,) = _samples(axis, observed)
        expected = observed.mean(-1, keepdims=True)
    else:
        observed, expected = _samples(axis, *np.broadcast_arrays(*only_doubles(observed, expected)))
        if sum_check:
            totals = observed.sum(-1), expected.sum(-1)
            differ = abs(totals[0] - totals[1]) / np.minimum(*totals) > np.finfo(float).eps ** 0.5
            fail_if(differ, ValueError, "the observed and the expected frequencies must have the same sum")
    if power == 1:
        terms = (observed - expected) ** 2 / expected
    elif power == 0:
        terms = 2 * special.rel_entr(observed, expected)
    elif power == -1:
        terms = 2 * special.rel_entr(expected, observed)
    else:
        terms = observed * ((observed / expected) ** power - 1) * (2 / (power * (power + 1)))
    total = terms.sum(-1)
    return Significance(total, special.chdtrc(terms.shape[-1] - 1 - asarray(ddof), total))


@implements(stats.chisquare)
def chisquare(f_obs: Any, f_exp: Any = None, ddof: Any = 0, axis: Any = 0, *, sum_check: bool = True) -> Any:
    return _divergence(f_obs, f_exp, ddof, axis, 1, sum_check)


@implements(stats.power_divergence)
def power_divergence(f_obs: Any, f_exp: Any = None, ddof: Any = 0, axis: Any = 0, lambda_: Any = None) -> Any:
    if lambda_ is None or isinstance(lambda_, str):
        refuse_unless(lambda_ in _POWERS, f"lambda_={lambda_!r}")
        power = _POWERS[lambda_]
    else:
        power = concrete(without_gradient(asarray(lambda_), "lambda_"))
    return _divergence(f_obs, f_exp, ddof, axis, power, sum_check=True)


def _student(t: Any, df: Any, alternative: str) -> Significance:
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError(f"unknown alternative {alternative!r}: a t-test is two-sided, less or greater")
    if alternative == "two-sided":
        return StudentResult(t, 2 * special.stdtr(df, -abs(t)))
    return StudentResult(t, special.stdtr(df, t if alternative == "less" else -t))


def _mean_is_zero(x: Any, alternative: str) -> Significance:
    n = x.shape[-1]
    return _student(x.mean(-1) / np.sqrt(x.var(-1, ddof=1) / n), n - 1.0, alternative)


@implements(stats.ttest_1samp)
def ttest_1samp(a: Any, popmean: Any, axis: Any = 0, *, alternative: str = "two-sided") -> Any:
    refuse_unless(np.ndim(popmean) == 0, "an array of means")
    a, popmean = only_doubles(a, popmean)
    return _mean_is_zero(_samples(axis, a - popmean)[0], alternative)


@implements(stats.ttest_rel)
def ttest_rel(a: Any, b: Any, axis: Any = 0, *, alternative: str = "two-sided") -> Any:
    a, b = _samples(axis, a, b)
    return _mean_is_zero(a - b, alternative)


@implements(stats.ttest_ind)
def ttest_ind(
    a: Any, b: Any, *, axis: Any = 0, equal_var: bool = True, alternative: str = "two-sided"
) -> Any:
    a, b = _samples(axis, a, b)
    m, n = a.shape[-1], b.shape[-1]
    if equal_var:
        df = m + n - 2.0
        variance = (m * a.var(-1) + n * b.var(-1)) / df * (1 / m + 1 / n)
    else:
        first, second = a.var(-1, ddof=1) / m, b.var(-1, ddof=1) / n
        variance = first + second
        df = variance**2 / (first**2 / (m - 1) + second**2 / (n - 1))
    return _student((a.mean(-1) - b.mean(-1)) / np.sqrt(variance), df, alternative)


@implements(stats.f_oneway)
def f_oneway(*samples: Any, axis: Any = 0) -> Any:
    groups = _samples(axis, *samples)
    count = sum(x.shape[-1] for x in groups)
    refuse_unless(1 < len(groups) < count, "a test with no degrees of freedom")
    mean = sum(x.sum(-1) for x in groups) / count
    between = sum(x.shape[-1] * (x.mean(-1) - mean) ** 2 for x in groups)
    within = sum(x.shape[-1] * x.var(-1) for x in groups)
    above, below = len(groups) - 1, count - len(groups)
    pvalue = special.betainc(below / 2, above / 2, within / (within + between))
    return Significance(between * below / (within * above), pvalue)


@implements(stats.jarque_bera)
def jarque_bera(x: Any, *, axis: Any = None) -> Any:
    (x,) = _samples(axis, x)
    statistic = x.shape[-1] / 6 * (skew(x, -1) ** 2 + kurtosis(x, -1) ** 2 / 4)
    return Significance(statistic, np.exp(-statistic / 2))
