"""`np.polynomial.Polynomial` and its kin. Their source is traced, but where it would lose a coefficient."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np
from numpy.polynomial import polyutils
from numpy.polynomial._polybase import ABCPolyBase

from jitgrad.libraries.numpy.degrees import LAST, changed, cut, shortened, whole
from jitgrad.libraries.numpy.series import coefficients
from jitgrad.tracer import from_source, implements
from jitgrad.tracer.trace import callee

from_source(np.polynomial, "Polynomial Chebyshev Legendre Laguerre Hermite HermiteE")
from_source(ABCPolyBase, " ".join(name for name, x in vars(ABCPolyBase).items() if inspect.isfunction(x)))


@implements(polyutils.as_series)
def as_series(alist: Any, trim: bool = True) -> list[Any]:
    given = list(alist)
    dtype = np.result_type(*(coefficients(whole(c)) for c in given))
    copies = [changed(lambda c: coefficients(c).astype(dtype), c, LAST) for c in given]
    return [shortened(c, LAST) for c in copies] if trim else copies


def _with_coefficients(series: Any, change: Any) -> Any:
    coef, *rest = (callee(getattr)(series, name) for name in ("coef", "domain", "window", "symbol"))
    return callee(type(series))(change(coef), *rest)


@implements(ABCPolyBase.__neg__)
def negated(series: Any) -> Any:
    return _with_coefficients(series, lambda c: changed(operator.neg, c, LAST))


@implements(ABCPolyBase.truncate)
def truncate(series: Any, size: int) -> Any:
    if size < 1:
        raise ValueError("size must be a whole number above zero")
    return _with_coefficients(series, lambda c: cut(whole(c)[:size], min(size, len(c)), LAST))
