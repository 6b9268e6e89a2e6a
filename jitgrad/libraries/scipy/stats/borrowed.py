"""Distributions whose formulas in SciPy are plain expressions in ufuncs, which take tracers as they are."""

from __future__ import annotations

import types
from typing import Any

from scipy import stats

from jitgrad.libraries.scipy.stats.family import Family

_WITH_CDF = """
    arcsine foldcauchy foldnorm halflogistic hypsecant johnsonsb johnsonsu levy loguniform maxwell moyal
    nakagami semicircular skewcauchy wald planck burr12 chi exponweib fatiguelife genlogistic
    laplace_asymmetric loglaplace truncexpon weibull_max
"""
_DENSITY_ONLY = """
    norminvgauss rice wrapcauchy betanbinom logser yulesimon
"""


class Borrowed(Family):
    """It asks for the methods that SciPy documents for the subclasses of its distributions to define."""

    def __init__(self, **shapes: Any) -> None:
        super().__init__(**shapes)
        self._original = getattr(stats, self.name)
        self.low, self.high = self._original._get_support(*shapes.values())

    def is_valid(self) -> Any:
        if type(self._original)._argcheck is stats.rv_continuous._argcheck:  # which takes no tracers
            return super().is_valid()
        return self._original._argcheck(*self.shapes.values())

    def logpdf(self, x: Any) -> Any:
        return self._original._logpdf(x, *self.shapes.values())

    def pmf(self, x: Any) -> Any:
        return self._original._pmf(x, *self.shapes.values())

    def logpmf(self, x: Any) -> Any:
        return self._original._logpmf(x, *self.shapes.values())

    def cdf(self, x: Any) -> Any:
        return self._original._cdf(x, *self.shapes.values())

    def sf(self, x: Any) -> Any:
        return self._original._sf(x, *self.shapes.values())


def _family(name: str, has_cdf: bool) -> type:
    return types.new_class(name, (Borrowed,), {"name": name, "has_cdf": has_cdf})


FAMILIES = [_family(name, True) for name in _WITH_CDF.split()]
FAMILIES += [_family(name, False) for name in _DENSITY_ONLY.split()]
