"""The elementwise functions of `scipy.special`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir import transcendental
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.special import (
    bessel,
    elliptic,
    faddeeva,
    gamma,
    gamma_ratios,
    incomplete,
    logarithmic,
    normal,
    others,
    zeta,
)
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless, without_gradient
from jitgrad.libraries.scipy.special.complex_loops import COMPLEX_LOOPS, spherical_by_scipy
from jitgrad.tracer import Unsupported, asarray, concrete, from_source, implements, result_type


def real_ufunc(ufunc: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `implements`, for a formula that serves a ufunc's real loops alone."""

    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        @implements(ufunc)
        @functools.wraps(formula)
        def traced(*operands: Any) -> Any:
            if all(x.dtype.kind != "c" for x in operands):
                return formula(*operands)
            refuse_unless(ufunc in COMPLEX_LOOPS, "a complex argument")
            return COMPLEX_LOOPS[ufunc](*operands)

        return formula

    return register


def _primitive(builder: Callable[..., Any]) -> Callable[..., Any]:
    """The traced form of an IR builder."""
    return lambda *operands: apply(builder, *(asarray(x, operands[-1].dtype) for x in operands))


for _module, _names in {
    transcendental: "erf erfc expm1 log1p cbrt exp2",
    gamma: "gammaln gammasgn gamma digamma",
    gamma_ratios: "betaln poch binom rgamma",
    faddeeva: "dawsn voigt_profile",
    normal: "erfcx erfinv erfcinv ndtr log_ndtr ndtri ndtri_exp",
    logarithmic: "exprel logit xlogy xlog1py entr rel_entr",
    incomplete: "gammainc gammaincc gammaincinv gammainccinv stdtr stdtrit"
    " betainc betaincc betaincinv betainccinv",
    bessel: "i0 i1 i0e i1e j0 j1 y0 y1 k0 k1 k0e k1e jv yv iv ive kv kve",
    others: "owens_t exp1 expi erfi spence wrightomega",
    elliptic: "ellipk ellipkm1 ellipe ellipkinc ellipeinc elliprc elliprd elliprf elliprg elliprj",
    zeta: "zetac",
}.items():
    for _name in _names.split():
        real_ufunc(getattr(special, _name))(_primitive(getattr(_module, _name)))


def _in_last_operand(builder: Callable[..., Any], *operands: Any) -> Any:
    *parameters, x = operands
    return _primitive(builder)(*(without_gradient(p, "parameters") for p in parameters), x)


for _name in ("hyp0f1", "hyperu"):
    real_ufunc(getattr(special, _name))(functools.partial(_in_last_operand, getattr(others, _name)))

real_ufunc(special.expit)(_primitive(transcendental.sigmoid))
implements(special.wofz)(_primitive(faddeeva.wofz))

_FORMULAS: dict[Any, Callable[..., Any]] = {
    special.kn: lambda n, x: special.kv(np.trunc(n), x),
    special.yn: lambda n, x: special.yv(np.trunc(n), x),
    special.exp10: lambda x: np.power(10, x),
    special.cosm1: lambda x: -2 * np.sin(0.5 * x) ** 2,
    special.log_expit: lambda x: -np.logaddexp(0, -x),
    special.loggamma: lambda x: special.gammaln(x) * nan_unless(x >= 0),
    special.chdtr: lambda df, x: special.gammainc(df / 2, x / 2),
    special.chdtrc: lambda df, x: special.gammaincc(df / 2, np.maximum(x, 0) / 2),
    special.pdtr: lambda k, mean: special.gammaincc(np.floor(k) + 1, mean) * nan_unless(k >= 0),
    special.pdtrc: lambda k, mean: special.gammainc(np.floor(k) + 1, mean) * nan_unless(k >= 0),
    special.fdtr: lambda m, n, x: special.betainc(m / 2, n / 2, m * x / (n + m * x)),
    special.fdtrc: lambda m, n, x: special.betainc(n / 2, m / 2, n / (n + m * x)),
    special.gdtr: lambda rate, shape, x: special.gammainc(shape, rate * x),
    special.gdtrc: lambda rate, shape, x: special.gammaincc(shape, rate * x),
    special.chdtri: lambda df, p: 2 * special.gammainccinv(df / 2, p),
    special.fdtri: lambda m, n, p: (
        n / m * special.betaincinv(m / 2, n / 2, p) / special.betainccinv(n / 2, m / 2, p)
    ),
    special.expn: lambda n, x: _in_last_operand(others.expn, np.trunc(n), x),
    special.tandg: lambda x: np.tan(np.radians(x % 180)),
    special.sindg: lambda x: np.sin(np.radians(x % 360)),
    special.cosdg: lambda x: np.cos(np.radians(x % 360)),
    special.inv_boxcox: lambda y, power: np.exp(y * log1p_ratio(power * y)),
    special.inv_boxcox1p: lambda y, power: np.expm1(y * log1p_ratio(power * y)),
    special.boxcox: lambda x, power: _box_cox(x, np.log(x), power),
    special.boxcox1p: lambda x, power: _box_cox(1 + x, np.log1p(x), power),
}
for _ufunc, _formula in _FORMULAS.items():
    real_ufunc(_ufunc)(_formula)


def nan_unless(valid: Any) -> Any:
    """A factor that spoils a value and its gradient together. A `where` would leave the gradient zero."""
    return np.where(held(valid), np.float32(1), np.float32(np.nan))


def log1p_ratio(x: Any) -> Any:
    """`log1p(x) / x`, smooth through zero."""
    return 1 / special.exprel(np.log1p(x))


def _box_cox(x: Any, logarithm: Any, power: Any) -> Any:
    """Where the power of `x` is far from one, its slopes are lost beside that one in `exprel`."""
    is_far = np.isinf(held(logarithm)) | (abs(held(power * logarithm)) > 1)
    far = np.where(held(power) == 0, logarithm, (np.power(x, power) - 1) / power)
    return np.where(is_far, far, logarithm * special.exprel(power * logarithm))


@real_ufunc(special.beta)
def beta(a: Any, b: Any) -> Any:
    sign = special.gammasgn(a) * special.gammasgn(b) * np.where(special.gammasgn(a + b) < 0, -1, 1)
    return sign * np.exp(special.betaln(a, b))


@real_ufunc(special.kl_div)
def kl_div(x: Any, y: Any) -> Any:
    return special.rel_entr(x, y) + (y - x)


@real_ufunc(special.huber)
def huber(delta: Any, r: Any) -> Any:
    loss = np.where(held(abs(r) <= delta), 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(held(delta) < 0, np.inf, loss)


@real_ufunc(special.pseudo_huber)
def pseudo_huber(delta: Any, r: Any) -> Any:
    """As the nearer of its two asymptotes, and what remains."""
    size, radius = abs(r), np.hypot(delta, r)
    near = 0.5 * (r * r - (r * r / (radius + delta)) ** 2)
    far = delta * (size - delta + delta * (delta / (radius + size)))
    return np.where(held(delta) < 0, np.inf, np.where(held(size) < held(delta), near, far))


@implements(special.lambertw)
def lambertw(z: Any, k: Any = 0) -> Any:
    refuse_unless(concrete(k) in (0, -1), "a branch other than k=0 or -1")
    return apply(others.lower_lambertw if concrete(k) else others.lambertw, asarray(z, complex))


@implements(special.zeta)
def zeta_function(x: Any, q: Any = None) -> Any:
    given = [x] if q is None else [x, q]
    dtype = np.promote_types(result_type(*given), np.float32)
    refuse_unless(dtype.kind == "f", "a complex argument")
    return apply(zeta.riemann if q is None else zeta.hurwitz, *(asarray(y, dtype) for y in given))


def by_order(order: Any, build: Callable[[int], Any]) -> Any:
    """`build(n)` for each element of `order`, which must hold whole numbers that are not negative."""
    orders = np.asarray(concrete(without_gradient(order, "order")))
    if not orders.size or np.any(orders < 0) or np.any(orders % 1):
        raise Unsupported("its order must be a whole number, and not negative")
    first, *rest = map(int, np.unique(orders))
    result = build(first)
    for n in rest:
        result = np.where(orders == n, build(n), result)
    return np.broadcast_to(result, broadcast_shapes(orders.shape, result.shape)).copy()[()]


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    (x,) = doubles(x)
    return asarray(by_order(n, lambda order: apply(gamma.polygamma(order), x)))


@implements(special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    refuse_unless(not exact and extend == "zero", "exact=True or extend='complex'")
    (n,) = doubles(n)
    value = special.gamma(n + 1)
    # The factorial of a whole number is whole, which the rounding errors of gamma must not spoil.
    whole = apply(with_slopes_of, held(np.where(n == np.floor(n), np.rint(value), value)), value)
    return np.where(held(n) < 0, 0, whole)[()]


def _spherical(name: str, cylindrical: Any, at_zero: Callable[[int, Any], Any] | None) -> Callable[..., Any]:
    def spherical(n: Any, z: Any, derivative: bool = False) -> Any:
        if asarray(z).dtype.kind == "c":
            return spherical_by_scipy(name)(n, z, derivative)
        (z,) = doubles(z)

        @functools.cache
        def value(order: int) -> Any:
            parity = np.where(held(z) < 0, (-1) ** (order + (at_zero is None)), 1)
            general = parity * np.sqrt(0.5 * np.pi / abs(z)) * cylindrical(order + 0.5, abs(z))
            return general if at_zero is None else np.where(abs(held(z)) < 0.01, at_zero(order, z), general)

        def slope(order: int) -> Any:
            return (order * value(max(order - 1, 0)) - (order + 1) * value(order + 1)) / (2 * order + 1)

        return by_order(n, slope if derivative else value)

    return spherical


def _spherical_series(order: int, z: Any) -> Any:
    total = 1
    for k in (4, 3, 2, 1):
        total = 1 - z * z * total / (2 * k * (2 * (order + k) + 1))
    return z**order * total / special.factorial2(2 * order + 1)


implements(special.spherical_jn)(_spherical("spherical_jn", special.jv, _spherical_series))
implements(special.spherical_yn)(_spherical("spherical_yn", special.yv, None))


from_source(special, "softplus comb perm multigammaln")
