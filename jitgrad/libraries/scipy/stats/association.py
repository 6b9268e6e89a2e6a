"""The correlation of two samples, and the line through them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.tracer import implements

_LINE = type(stats.linregress([0, 1, 2], [0, 1, 3]))


class PearsonRResult(NamedTuple):
    statistic: Any
    pvalue: Any

    @property
    def correlation(self) -> Any:
        return self.statistic


def _samples(x: Any, y: Any) -> list[Any]:
    only_for_gradients(x, y)
    x, y = only_doubles(x, y)
    refuse_unless(x.shape == y.shape == (x.size,) and x.size > 2, "anything but two vectors of three or more")
    return [x, y]


@implements(stats.pearsonr)
def pearsonr(x: Any, y: Any) -> PearsonRResult:
    x, y = _samples(x, y)
    r = np.corrcoef(x, y)[0, 1]
    return PearsonRResult(r, special.betainc(len(x) / 2 - 1, 0.5, (1 - r) * (1 + r)))


@implements(stats.linregress)
def linregress(x: Any, y: Any) -> Any:
    x, y = _samples(x, y)
    fail_if(x.max() == x.min(), ValueError, "`x` does not vary, so no line through the points has a slope")
    (xx, xy), (_, yy) = np.cov(x, y, bias=True)
    r, pvalue = pearsonr(x, y)
    slope, error = xy / xx, np.sqrt((1 - r**2) * yy / xx / (len(x) - 2))
    intercept_error = error * np.sqrt(xx + x.mean() ** 2)
    return _LINE(slope, y.mean() - slope * x.mean(), r, pvalue, error, intercept_stderr=intercept_error)
