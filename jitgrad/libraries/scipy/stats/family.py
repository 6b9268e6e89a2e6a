"""What all distributions of one variable share: location, scale, support and invalid parameters.

A family states its formulas for the standard form, inside its support. As in SciPy, results are double
precision, and NaN for an invalid parameter. The gradient is then NaN too, where the formula is used.
A choice between formulas compares `held` values, so that a point on its boundary is not searched as a tie.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from jitgrad.ir.special.logarithmic import exp_of_powers
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, fail_if
from jitgrad.libraries.scipy.common import doubles, held
from jitgrad.libraries.scipy.special.functions import nan_unless
from jitgrad.libraries.scipy.stats.tails import LOG_TWO, log1m_exp, log_of
from jitgrad.tracer import implements


def _replaced(values: Any, *cases: tuple[Any, Any]) -> Any:
    for condition, value in cases:
        if condition is not False:
            values = np.where(held(condition), value, values)
    return values


def _is_unbounded(end: Any) -> bool:
    return isinstance(end, float) and np.isinf(end)


class Family:
    """A distribution with its shape parameters, which become attributes under SciPy's names.

    A subclass is registered under its `name`. It gives its log-density, and at least one of `cdf`, `sf`,
    `logcdf` and `logsf`: those that it has accurate formulas for. The others follow from them. A power of
    something that can be zero is written as `xlogy` or `xlog1py`, so that its exponential keeps its slopes.
    """

    name: str
    registered: ClassVar[list[type[Family]]] = []
    low: Any = -np.inf
    high: Any = np.inf
    fails_at_infinity = False  # whether the formula of the log-density gives NaN there

    def __init_subclass__(cls, name: str | None = None, has_cdf: bool = True) -> None:
        if name is not None:
            cls.name = name
            Family.registered.append(cls)
            _register(cls, getattr(stats, name), has_cdf)

    def __init__(self, **shapes: Any) -> None:
        self.shapes = shapes

    def __getattr__(self, name: str) -> Any:
        try:
            return self.shapes[name]
        except KeyError:
            raise AttributeError(name) from None

    def is_valid(self) -> Any:
        return functools.reduce(operator.and_, (x > 0 for x in self.shapes.values()), np.True_)

    def _states(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Family, method)

    def cdf(self, x: Any) -> Any:
        if self._states("logcdf"):
            return apply(exp_of_powers, self.logcdf(x))
        return -np.expm1(self.logsf(x)) if self._states("logsf") else 1 - self.sf(x)

    def sf(self, x: Any) -> Any:
        if self._states("logsf"):
            return apply(exp_of_powers, self.logsf(x))
        return -np.expm1(self.logcdf(x)) if self._states("logcdf") else 1 - self.cdf(x)

    def logcdf(self, x: Any) -> Any:
        return log1m_exp(self.logsf(x)) if self._states("logsf") else log_of(self.cdf(x), self.sf(x))

    def logsf(self, x: Any) -> Any:
        return log1m_exp(self.logcdf(x)) if self._states("logcdf") else log_of(self.sf(x), self.cdf(x))

    def is_impossible(self, x: Any) -> Any:
        return self.outside(x) | np.isinf(held(x)) if self.fails_at_infinity else self.outside(x)

    def outside(self, x: Any) -> Any:
        below = False if _is_unbounded(self.low) else x < self.low
        return below if _is_unbounded(self.high) else below | (x > self.high)


class Symmetric(Family):
    def sf(self, x: Any) -> Any:
        return self.cdf(-x)

    def logsf(self, x: Any) -> Any:
        return self.logcdf(-x)

    def logcdf(self, x: Any) -> Any:
        tail = self.cdf(np.where(held(x) < 0, x, -x))
        return np.where(held(x) < 0, np.log(tail), np.log1p(-tail))

    def isf(self, q: Any) -> Any:
        return -self.ppf(q)


class Positive(Family):
    """A family whose density is zero at zero, where its formula fails."""

    low = 0.0

    def outside(self, x: Any) -> Any:
        return x <= 0


class Transformed(Family):
    """A family whose tails are those of another: `standard(x)` gives that one, and the point in it."""

    is_decreasing = False

    def _tail(self, method: str, opposite: str, x: Any) -> Any:
        family, z = self.standard(x)
        return getattr(family, opposite if self.is_decreasing else method)(z)

    def cdf(self, x: Any) -> Any:
        return self._tail("cdf", "sf", x)

    def sf(self, x: Any) -> Any:
        return self._tail("sf", "cdf", x)

    def logcdf(self, x: Any) -> Any:
        return self._tail("logcdf", "logsf", x)

    def logsf(self, x: Any) -> Any:
        return self._tail("logsf", "logcdf", x)


class BySmallerTail(Family):
    """A family whose tails follow from the smaller, by default from `log_below` and `log_above`."""

    def _smaller(self, x: Any) -> tuple[Any, Any, Any]:
        """Whether the lower tail is the smaller, the smaller one, and its logarithm."""
        below, above = self.log_below(x), self.log_above(x)
        is_below = held(below) < -LOG_TWO
        tail = np.where(is_below, apply(exp_of_powers, below), apply(exp_of_powers, above))
        return is_below, tail, np.where(is_below, below, above)

    def cdf(self, x: Any) -> Any:
        is_below, tail, _ = self._smaller(x)
        return np.where(is_below, tail, 1 - tail)

    def sf(self, x: Any) -> Any:
        is_below, tail, _ = self._smaller(x)
        return np.where(is_below, 1 - tail, tail)

    def logcdf(self, x: Any) -> Any:
        is_below, tail, logarithm = self._smaller(x)
        return np.where(is_below, logarithm, np.log1p(-tail))

    def logsf(self, x: Any) -> Any:
        is_below, tail, logarithm = self._smaller(x)
        return np.where(is_below, np.log1p(-tail), logarithm)


def _log_density(family: Family, x: Any, loc: Any, scale: Any) -> Any:
    z = (x - loc) / scale
    return _replaced(family.logpdf(z) - np.log(scale), (family.is_impossible(z), -np.inf))


def _density(family: Family, x: Any, loc: Any, scale: Any) -> Any:
    z = (x - loc) / scale
    logarithm = family.logpdf(z)
    # Where the density vanishes, at an end of its support, the logarithm's infinite slopes must not count.
    vanishes = held(family.outside(z)) | np.isinf(held(z)) | (held(logarithm) == -np.inf)
    return np.where(vanishes, 0, apply(exp_of_powers, logarithm) / scale)


def _mass(method: str, nothing: float) -> Callable[..., Any]:
    def mass(family: Family, k: Any, loc: Any, _: Any) -> Any:
        whole = np.floor(held(k - loc))
        return np.where(
            held(family.is_impossible(whole) | (whole < k - loc)), nothing, getattr(family, method)(whole)
        )

    return mass


def _tail(method: str, before: float, after: float, is_discrete: bool) -> Callable[..., Any]:
    def tail(family: Family, x: Any, loc: Any, scale: Any) -> Any:
        z = np.floor(held(x - loc)) if is_discrete else (x - loc) / scale
        is_before = (z < family.low) if is_discrete else (held(z) <= family.low)
        return _replaced(getattr(family, method)(z), (is_before, before), (held(z) >= family.high, after))

    return tail


def _quantile(method: str, at_low: int) -> Callable[..., Any]:
    def quantile(family: Family, q: Any, loc: Any, scale: Any) -> Any:
        z = _replaced(getattr(family, method)(q), (q == at_low, family.low), (q == 1 - at_low, family.high))
        # The ends of the support are exact, but the quantile still moves with `q` there.
        slope = (1 - 2 * at_low) * np.exp(-family.logpdf(z))
        z = apply(with_slopes_of, z, np.where(held((q == 0) | (q == 1)), z + q * held(slope), z))
        return np.where(np.isinf(held(z)), z, loc + scale * z) * nan_unless((q >= 0) & (q <= 1))

    return quantile


def traced_method(cls: type[Family], original: Any, compute: Callable[..., Any]) -> Callable[..., Any]:
    """A method with SciPy's arguments, from `compute(family, point, loc, scale)`."""
    names = original.shapes.replace(" ", "").split(",") if original.shapes else []
    is_discrete = isinstance(original, stats.rv_discrete)
    accepted = [*names, "loc"] if is_discrete else [*names, "loc", "scale"]

    variable = "k" if is_discrete else "x"
    point = "q" if compute.__name__ == "quantile" else variable
    order = [point, *accepted]

    def method(*args: Any, **options: Any) -> Any:
        given = dict(zip(order, args, strict=False))
        if len(args) > len(order) or not options.keys() <= set(order) - given.keys():
            raise TypeError(f"the methods of {original.name} take ({', '.join(order)}), each at most once")
        given = {"loc": 0.0, "scale": 1.0, **given, **options}
        if missing := [name for name in order if name not in given]:
            raise TypeError(f"{original.name} is missing its arguments {', '.join(missing)}")
        x, loc, scale, *shapes = doubles(*(given[name] for name in (point, "loc", "scale", *names)))
        family = cls(**dict(zip(names, shapes, strict=True)))
        return compute(family, x, loc, scale) * nan_unless((scale > 0) & family.is_valid())

    return method


def _register(cls: type[Family], original: Any, has_cdf: bool) -> None:
    is_discrete = isinstance(original, stats.rv_discrete)
    methods: dict[str, Callable[..., Any]] = (
        {"pmf": _mass("pmf", 0), "logpmf": _mass("logpmf", -np.inf)}
        if is_discrete
        else {"pdf": _density, "logpdf": _log_density}
    )
    ends = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-np.inf, 0), "logsf": (0, -np.inf)} if has_cdf else {}
    methods |= {name: _tail(name, *values, is_discrete) for name, values in ends.items()}
    if hasattr(cls, "ppf"):
        methods |= {"ppf": _quantile("ppf", 0), "isf": _quantile("isf", 1)}
    for name, compute in methods.items():
        implements(getattr(original, name))(traced_method(cls, original, compute))
    if hasattr(cls, "ppf"):
        ppf = traced_method(cls, original, methods["ppf"])
        implements(original.median)(functools.partial(ppf, 0.5))
        implements(original.interval)(functools.partial(_interval, ppf))


def _interval(ppf: Callable[..., Any], confidence: Any, *args: Any, **options: Any) -> tuple[Any, Any]:
    (mass,) = doubles(confidence)
    fail_if((mass < 0) | (mass > 1), ValueError, "the `confidence` of an interval is outside [0, 1]")
    return ppf((1 - mass) / 2, *args, **options), ppf((1 + mass) / 2, *args, **options)
