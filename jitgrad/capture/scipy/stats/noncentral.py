"""The noncentral chi-squared and F distributions, as Poisson mixtures of central ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from jitgrad.capture import concrete, dispatch
from jitgrad.capture.numpy.common import counting
from jitgrad.capture.scipy.common import held, refuse_unless
from jitgrad.capture.scipy.stats.family import Family

_MOST_TERMS = 1 << 16


class Mixture(Family):
    """Only the terms around the largest are summed. Their number is a power of two, under a guard."""

    low = 0.0

    def is_valid(self) -> Any:
        central = Family(**{name: x for name, x in self.shapes.items() if name != "nc"})
        return central.is_valid() & (self.nc >= 0)

    def _terms(self, x: Any) -> tuple[Any, Any, Any]:
        """Along a new last axis: the counts, and each one's weight as `factor * exp(logarithm)`."""
        peak = held(self.peak(np.maximum(x, 0)))
        peak = np.where(np.isfinite(peak), peak, 0)
        reach = np.ceil(10 * np.sqrt(peak) + 15)
        count = 2 ** int(concrete(np.ceil(np.log2(2 * reach.max(initial=15) + 1))))
        refuse_unless(count <= _MOST_TERMS, "so large a noncentrality")
        j, mean = np.maximum(np.floor(peak - reach), 0)[..., None] + counting(count), self.nc[..., None] / 2
        # At zero the logarithm of a weight has no slope, but the weight has.
        factor = np.where(mean == 0, mean ** counting(count), 1)
        return j, factor, np.where(mean == 0, 0, j * np.log(mean)) - mean - special.gammaln(j + 1)

    def logpdf(self, x: Any) -> Any:
        j, factor, weight = self._terms(x)
        return dispatch.call(special.logsumexp, weight + self.central_logpdf(x[..., None], j), -1, factor)

    def _tails(self, x: Any) -> tuple[Any, Any]:
        """Whether `x` is below the mean, and the probability of the tail on its side."""
        (j, factor, weight), is_low = self._terms(x), x < self.centre()
        each = np.where(is_low[..., None], *self.central_tails(x[..., None], j))
        return is_low, (factor * np.exp(weight) * each).sum(-1)

    def cdf(self, x: Any) -> Any:
        is_low, tail = self._tails(x)
        return np.where(is_low, tail, 1 - tail)

    def sf(self, x: Any) -> Any:
        is_low, tail = self._tails(x)
        return np.where(is_low, 1 - tail, tail)


class NoncentralChiSquared(Mixture, name="ncx2"):
    def centre(self) -> Any:
        return self.df + self.nc

    def peak(self, x: Any) -> Any:
        return (np.sqrt(self.df**2 / 4 + self.nc * x) - self.df / 2) / 2

    def central_logpdf(self, x: Any, j: Any) -> Any:
        a = self.df[..., None] / 2 + j
        return special.xlogy(a - 1, x / 2) - x / 2 - special.gammaln(a) - np.log(2)

    def central_tails(self, x: Any, j: Any) -> tuple[Any, Any]:
        a = self.df[..., None] / 2 + j
        return special.gammainc(a, x / 2), special.gammaincc(a, x / 2)


class NoncentralFisher(Mixture, name="ncf"):
    def centre(self) -> Any:
        return 1 + self.nc / self.dfn

    def peak(self, x: Any) -> Any:
        a, b, pull = self.dfn / 2, self.dfd / 2, self.nc / 2 * x / (x + self.dfd / self.dfn)
        return (pull - a + np.sqrt((pull - a) ** 2 + 4 * pull * (a + b))) / 2

    def _beta(self, j: Any) -> tuple[Any, Any, Any]:
        return self.dfn[..., None] / 2 + j, self.dfd[..., None] / 2, (self.dfn / self.dfd)[..., None]

    def central_logpdf(self, x: Any, j: Any) -> Any:
        a, b, ratio = self._beta(j)
        return (
            special.xlogy(a - 1, ratio * x)
            - (a + b) * np.log1p(ratio * x)
            - special.betaln(a, b)
            + np.log(ratio)
        )

    def central_tails(self, x: Any, j: Any) -> tuple[Any, Any]:
        a, b, ratio = self._beta(j)
        return special.betainc(a, b, ratio * x / (1 + ratio * x)), special.betainc(b, a, 1 / (1 + ratio * x))
