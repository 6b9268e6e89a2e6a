"""`np.polynomial.Polynomial` and its kin, with traced coefficients, domains or arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Hermite, HermiteE, Laguerre, Legendre, Polynomial, polyutils
from numpy.polynomial._polybase import ABCPolyBase

from jitgrad.libraries.numpy.degrees import LAST, changed, cut, shortened, whole
from jitgrad.libraries.numpy.series import FAMILIES, coefficients, mapdomain, trimcoef
from jitgrad.tracer import Unsupported, asarray, implements, is_traced, stands_in_for
from jitgrad.tracer.stand_in import Recipe, StandIn

_FAMILY_OF = {
    kind: next(family for family in FAMILIES if family.module.__name__ == kind.__module__)
    for kind in (Polynomial, Chebyshev, Legendre, Laguerre, Hermite, HermiteE)
}


def _arithmetic(name: str, swapped: bool = False) -> Callable[[Series, Any], Series]:
    def method(self: Series, other: Any) -> Series:
        operands = self.coef, self._coefficients_of(other)
        return self._with(self._family.traced(name)(*(operands[::-1] if swapped else operands)))

    return method


class Series(StandIn):
    """What stands for an instance of `kind`, such as `Chebyshev`, in a trace."""

    __array_ufunc__ = None  # so that an array or a NumPy scalar leaves arithmetic to this class

    def __init__(
        self, kind: Any, coef: Any, domain: Any = None, window: Any = None, symbol: str = "x"
    ) -> None:
        self._kind, self._family, self.symbol = kind, _FAMILY_OF[kind], symbol
        self.coef = changed(lambda c: coefficients(c).copy(), coef, LAST)
        self.domain = coefficients(kind.domain if domain is None else domain)
        self.window = coefficients(kind.window if window is None else window)
        if len(self.domain) != 2 or len(self.window) != 2:
            raise ValueError("Domain and window must have two elements each.")

    def _with(self, coef: Any) -> Series:
        return Series(self._kind, coef, self.domain, self.window, self.symbol)

    def _coefficients_of(self, other: Any) -> Any:
        if not isinstance(other, Series | ABCPolyBase):
            return other
        if getattr(other, "_kind", type(other)) is not self._kind:
            raise TypeError("Polynomial types differ")
        if np.any(self.domain != other.domain) or np.any(self.window != other.window):
            raise TypeError("Domains or windows differ")
        return other.coef

    def __call__(self, arg: Any) -> Any:
        if not isinstance(arg, Series):
            return self._family.val(mapdomain(arg, self.domain, self.window), self.coef)
        offset, scale = self.mapparms()
        inner = offset + scale * arg
        return self._family.clenshaw([arg._with(c) for c in whole(self.coef)], lambda total: total * inner)

    def rebuild(self) -> Recipe:
        return self.original_class(), (self.coef, self.domain, self.window, self.symbol)

    def original_class(self) -> type:
        return self._kind

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        # Failing here also makes a plain series leave its arithmetic with this one to this class.
        raise TypeError("a traced series is not an array. Use its .coef")

    def __len__(self) -> int:
        return len(self.coef)

    def __iter__(self) -> Any:
        return iter(self.coef)

    def __eq__(self, other: Any) -> bool:
        if getattr(other, "_kind", type(other)) is not self._kind or other.symbol != self.symbol:
            return False
        return all(np.array_equal(getattr(self, x), getattr(other, x)) for x in ("domain", "window", "coef"))

    def __neg__(self) -> Series:
        return self._with(changed(operator.neg, self.coef, LAST))

    def __pos__(self) -> Series:
        return self

    def __truediv__(self, other: Any) -> Series:
        if asarray(other).ndim:
            return NotImplemented
        return self._with(shortened(whole(self.coef) / coefficients(other), LAST))

    def __divmod__(self, other: Any) -> tuple[Series, ...]:
        return tuple(map(self._with, self._family.traced("div")(self.coef, self._coefficients_of(other))))

    def __floordiv__(self, other: Any) -> Series:
        return self.__divmod__(other)[0]

    def __mod__(self, other: Any) -> Series:
        return self.__divmod__(other)[1]

    def __pow__(self, power: Any) -> Series:
        return self._with(self._family.traced("pow")(self.coef, power, self._kind.maxpower))

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)

    def copy(self) -> Series:
        return self._with(self.coef)

    def degree(self) -> int:
        return len(self) - 1

    def truncate(self, size: int) -> Series:
        if size < 1:
            raise ValueError("size must be a whole number above zero")
        kept = whole(self.coef)[:size]
        return self._with(cut(kept, min(size, len(self)), LAST))

    def trim(self, tol: Any = 0) -> Series:
        return self._with(trimcoef(self.coef, tol))

    def cutdeg(self, deg: int) -> Series:
        return self.truncate(deg + 1)

    def mapparms(self) -> tuple[Any, Any]:
        return polyutils.mapparms(self.domain, self.window)

    def convert(self, domain: Any = None, kind: Any = None, window: Any = None) -> Series:
        target = Series(kind or self._kind, [0], domain, window, self.symbol)
        return self(target._with(target._family.line(*polyutils.mapparms(target.window, target.domain))))

    def deriv(self, m: Any = 1) -> Series:
        return self._with(self._family.der(self.coef, m, self.mapparms()[1]))

    def integ(self, m: Any = 1, k: Any = (), lbnd: Any = None) -> Series:
        offset, scale = self.mapparms()
        start = 0 if lbnd is None else offset + scale * lbnd
        return self._with(self._family.int(self.coef, m, k, start, 1 / scale))

    def roots(self) -> Any:
        return mapdomain(self._family.roots(self.coef), self.window, self.domain)

    def linspace(self, n: Any = 100, domain: Any = None) -> tuple[Any, Any]:
        start, stop = self.domain if domain is None else asarray(domain)
        x = np.linspace(start, stop, n)
        return x, self(x)


@stands_in_for(*_FAMILY_OF)
def _read_series(original: Any, read: Callable[[str], Any]) -> Series:
    kind = next(kind for kind in _FAMILY_OF if isinstance(original, kind))
    return Series(kind, *map(read, ("coef", "domain", "window", "symbol")))


@implements(ABCPolyBase.__call__)
def call_series(series: Any, arg: Any) -> Any:
    if type(series) not in _FAMILY_OF or isinstance(arg, ABCPolyBase):
        raise Unsupported("only NumPy's own series can be traced, at numbers")
    return Series(type(series), series.coef, series.domain, series.window, series.symbol)(arg)


def _domain_for(kind: Any, domain: Any, points: Any) -> Any:
    if domain is None:
        return [points.min(), points.max()]
    return domain if len(domain) else kind.domain


def _fit(
    kind: Any,
    x: Any,
    y: Any,
    deg: Any,
    domain: Any = None,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    window: Any = None,
    symbol: str = "x",
) -> Any:
    blank = Series(kind, [0], _domain_for(kind, domain, asarray(x)), window, symbol)
    coef, diagnostics = blank._family.fit(mapdomain(x, blank.domain, blank.window), y, deg, rcond, True, w)
    return (blank._with(coef), diagnostics) if full else blank._with(coef)


def _from_roots(kind: Any, roots: Any, domain: Any = (), window: Any = None, symbol: str = "x") -> Series:
    roots = coefficients(roots)
    blank = Series(kind, [0], _domain_for(kind, domain, roots), window, symbol)
    offset, scale = blank.mapparms()
    return blank._with(blank._family.fromroots(offset + scale * roots) / scale ** len(roots))


def _if_traced(build: Callable[..., Any], kind: Any, /, *args: Any, **options: Any) -> Any:
    if not is_traced(args, options):
        raise Unsupported("nothing is traced, so NumPy's own object, which can do more, will serve")
    return build(kind, *args, **options)


for _kind in _FAMILY_OF:
    implements(_kind)(functools.partial(_if_traced, Series, _kind))
    implements(_kind.fit)(functools.partial(_if_traced, _fit, _kind))
    implements(_kind.fromroots)(functools.partial(_if_traced, _from_roots, _kind))
