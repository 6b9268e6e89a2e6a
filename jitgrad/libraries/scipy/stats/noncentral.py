"""The noncentral distributions: chi-squared and F as Poisson mixtures, and t as a mixture of normal ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from jitgrad.ir.special.logarithmic import split_powers
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, counting
from jitgrad.libraries.scipy.choices import chosen
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.libraries.scipy.stats.family import BySmallerTail, Family
from jitgrad.libraries.scipy.stats.gammas import BetaOdds, Gamma
from jitgrad.tracer import as_node, concrete, dispatch, wrap

_MOST_TERMS = 1 << 16
# The trapezoidal rule, in a variable that spreads the nodes out away from the integrand's peak.
_STEP = 0.08
_GRID = _STEP * np.arange(-84, 44)


class Mixture(BySmallerTail):
    """Only the terms around the largest are summed. Their number is a power of two, under a guard.

    Term `j` is the distribution `central(j)`, at `stretch() * x`.
    """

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
        factor, weight = map(wrap, split_powers(as_node(special.xlogy(j, mean))))
        return j, factor, weight - mean - special.gammaln(j + 1)

    def _log_mean(self, method: str, x: Any) -> Any:
        j, factor, weight = self._terms(x)
        each = getattr(self.central(j), method)((self.stretch() * x)[..., None])
        return dispatch.call(special.logsumexp, weight + each, -1, factor)

    def logpdf(self, x: Any) -> Any:
        return self._log_mean("logpdf", x) + np.log(self.stretch())

    def _smaller(self, x: Any) -> tuple[Any, Any, Any]:
        (j, factor, weight), is_below = self._terms(x), held(x) < held(self.centre())
        central, z = self.central(j), (self.stretch() * x)[..., None]
        each = np.where(is_below[..., None], central.cdf(z), central.sf(z))
        logarithm = np.where(is_below, self._log_mean("logcdf", x), self._log_mean("logsf", x))
        return is_below, (factor * np.exp(weight) * each).sum(-1), logarithm


class NoncentralChiSquared(Mixture, name="ncx2"):
    def centre(self) -> Any:
        return self.df + self.nc

    def peak(self, x: Any) -> Any:
        return (np.sqrt(self.df**2 / 4 + self.nc * x) - self.df / 2) / 2

    def stretch(self) -> Any:
        return 0.5

    def central(self, j: Any) -> Family:
        return Gamma(a=self.df[..., None] / 2 + j)


class NoncentralFisher(Mixture, name="ncf"):
    def centre(self) -> Any:
        return 1 + self.nc / self.dfn

    def peak(self, x: Any) -> Any:
        a, b, pull = self.dfn / 2, self.dfd / 2, self.nc / 2 * x / (x + self.dfd / self.dfn)
        return (pull - a + np.sqrt((pull - a) ** 2 + 4 * pull * (a + b))) / 2

    def stretch(self) -> Any:
        return self.dfn / self.dfd

    def central(self, j: Any) -> Family:
        return BetaOdds(a=self.dfn[..., None] / 2 + j, b=self.dfd[..., None] / 2)


def _student_cdf(x: Any, df: Any, nc: Any) -> list[Any]:
    return [stats.nct.cdf(x, df, nc)]


class NoncentralStudent(BySmallerTail, name="nct"):
    """Given the denominator `s`, the root of a chi-squared over `df`, the distribution is normal."""

    def is_valid(self) -> Any:
        return (self.df > 0) & (self.nc == self.nc)

    def _nodes(self, x: Any, nc: Any) -> tuple[Any, Any]:
        """Fixed values of `log(s)` around where it matters for `x`, and the logarithms of their steps."""
        x, df, nc = (held(y)[..., None] for y in (x, self.df, nc))
        firmness = df + x * x
        root = np.sqrt((x * nc) ** 2 + 4 * (df + 1) * firmness)
        peak = np.where(x * nc > 0, (root + x * nc) / (2 * firmness), 2 * (df + 1) / (root - x * nc))
        width = 1 / np.sqrt(firmness * peak**2 + df + 1)
        return np.log(peak) + width * np.sinh(_GRID), np.log(width * _STEP * np.cosh(_GRID))

    def _log_density(self, u: Any) -> Any:
        half = self.df[..., None] / 2
        return np.log(2) + half * (np.log(half) + 2 * u - np.exp(2 * u)) - special.gammaln(half)

    def logpdf(self, x: Any) -> Any:
        u, log_step = self._nodes(x, self.nc)
        normal = u - (x[..., None] * np.exp(u) - self.nc[..., None]) ** 2 / 2 - np.log(2 * np.pi) / 2
        total = dispatch.call(special.logsumexp, normal + self._log_density(u) + log_step, -1)
        return np.where(np.isinf(x), -np.inf, total)

    def _near(self, x: Any, nc: Any) -> Any:
        """SciPy's value. The nodes move with `df` at fixed probabilities, so all slopes peak among them."""
        (u, log_step), half = self._nodes(x, nc), self.df[..., None] / 2
        square, is_low = held(half * np.exp(2 * u)), u < 0
        tail = held(np.where(is_low, special.gammainc(half, square), special.gammaincc(half, square)))
        moved = np.where(is_low, special.gammaincinv(half, tail), special.gammainccinv(half, tail))
        s = np.where((tail > 1e-290) & (square > 1e-290), np.sqrt(moved / half), np.exp(u))
        terms = held(np.exp(self._log_density(u) + log_step)) * special.ndtr(x[..., None] * s - nc[..., None])
        forms = [(terms.shape[:-1], float)]
        (value,) = chosen(_student_cdf, [x, self.df, nc], forms, (ValueError, "nct.cdf failed"))
        return apply(with_slopes_of, value, terms.sum(-1))

    def _smaller(self, x: Any) -> tuple[Any, Any, Any]:
        """The side of `x`, and the tail there with its logarithm. Far out, the plain sum is the better."""
        is_below = held(x) < held(self.nc)
        x, nc = np.where(is_below, x, -x), np.where(is_below, self.nc, -self.nc)
        u, log_step = self._nodes(x, nc)
        normal = special.log_ndtr(x[..., None] * np.exp(u) - nc[..., None])
        far = dispatch.call(special.logsumexp, normal + self._log_density(u) + log_step, -1)
        is_far, near = held(far) < -12, self._near(x, nc)
        return is_below, np.where(is_far, np.exp(far), near), np.where(is_far, far, np.log(near))
