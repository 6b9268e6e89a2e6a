"""The special functions' own formulas, over their whole range, and the slopes that have no closed form."""

import mpmath
import numpy as np
import pytest
from graphs import expanded, gradients, run, run_on
from scipy import special

from jitgrad.ir.special import bessel, gamma, gamma_ratios, incomplete, logarithmic, normal

_ENDS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 2.0, -1.0, -3.0]
_POSITIVE = np.r_[np.geomspace(1e-30, 1e30, 300), np.linspace(0.01, 30, 600), np.linspace(30, 200, 91)]
_REAL = np.r_[_POSITIVE, -_POSITIVE, _ENDS]
_UNIT = np.r_[np.geomspace(1e-300, 0.1, 600), np.linspace(0, 1, 200), 1 - np.geomspace(1e-16, 0.1, 99), _ENDS]
_WAVES = np.r_[np.linspace(-12, 12, 801), np.geomspace(1e-30, 1, 30), _ENDS]


def _relative(x, y):
    return abs(y)


def _one_if_negative(x, y):
    return abs(y) + (x < 0) * (1 + abs(np.log(abs(x))))


def _gaussian(x, y):
    """The rounding of `x * x` is amplified by the exponential, in SciPy too."""
    return abs(y) * (1 + np.minimum(x * x, 1e3))


# For each function: its points, and the size that its error is measured against.
FUNCTIONS = {
    gamma.gammaln: (_REAL, _one_if_negative),
    gamma.gamma: (_REAL, _relative),
    gamma.gammasgn: (_REAL, _relative),
    gamma.digamma: (_REAL, _one_if_negative),
    normal.erfcx: (_REAL, lambda x, y: np.where(x < 0, _gaussian(x, y), abs(y))),
    normal.ndtr: (_REAL, _gaussian),
    normal.log_ndtr: (_REAL, lambda x, y: np.where(x > 0, _gaussian(x, y), abs(y))),
    **dict.fromkeys((normal.erfinv, normal.erfcinv, normal.ndtri, logarithmic.logit), (_UNIT, _relative)),
    logarithmic.entr: (_REAL, _relative),
    **dict.fromkeys((bessel.i0, bessel.i1), (np.r_[np.linspace(-80, 80, 801), 0], _relative)),
    **dict.fromkeys(
        (bessel.i0e, bessel.i1e, bessel.k0, bessel.k1, bessel.k0e, bessel.k1e), (_REAL, _relative)
    ),
    **dict.fromkeys((bessel.j0, bessel.j1, bessel.y0, bessel.y1), (_WAVES, lambda x, y: abs(y) + 0.5)),
}


# SciPy's own values of these lose digits near a zero or a pole, or overflow an integer.
_EXACT = {
    "gammaln": lambda x: mpmath.loggamma(x).real,
    "gammasgn": lambda x: mpmath.sign(mpmath.gamma(x)),
    "digamma": lambda x: (
        mpmath.digamma(1 - x) - mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x) if x < 0 else mpmath.digamma(x)
    ),
}


def _reference(name, x):
    values = getattr(special, name)(x)
    if name in _EXACT:
        ordinary = np.isfinite(x) & ((x > 0) | (x % 1 != 0))
        values[ordinary] = _precisely(_EXACT[name], x[ordinary])
    return values


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_formulas_are_within_a_few_roundings(device, dtype):
    with np.errstate(all="ignore"):
        points = [x.astype(dtype) for x, _ in FUNCTIONS.values()]
        found = run_on(device, lambda *xs: [f(x) for f, x in zip(FUNCTIONS, xs, strict=True)], *points)
        wrong = {}
        for (function, (_, size)), x, got in zip(FUNCTIONS.items(), points, found, strict=True):
            x = x.astype(float)
            wanted = _reference(function.name, x).astype(dtype)
            slack = 16 * np.finfo(dtype).eps * size(x, wanted.astype(float)) + 100 * np.finfo(dtype).tiny
            close = np.where(np.isfinite(wanted), abs(got - wanted) <= slack, got == wanted)
            if (bad := ~(close | (np.isnan(got) & np.isnan(wanted)))).any():
                wrong[function.name] = (bad.sum(), x[bad][:3], got[bad][:3], wanted[bad][:3])
    assert not wrong, str(wrong)


def _precisely(function, *arrays):
    with mpmath.workdps(40):
        return [float(function(*map(mpmath.mpf, point))) for point in zip(*arrays, strict=True)]


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma(order):
    x = np.r_[np.geomspace(1e-5, 1e8, 30), -0.3, -7.9]
    (got,) = run(lambda x: [gamma.polygamma(order)(x)], x)
    np.testing.assert_allclose(got, _precisely(lambda x: mpmath.psi(order, x), x), rtol=1e-14)


def test_betaln_keeps_its_digits_when_one_argument_is_huge():
    a, b = (x.ravel() for x in np.meshgrid([1e-3, 0.5, 2.5, 40], [0.2, 3.5, 1e4, 1e15]))
    (got,) = run(lambda a, b: expanded([gamma_ratios.betaln(a, b)]), a, b)
    np.testing.assert_allclose(got, _precisely(lambda a, b: mpmath.log(mpmath.beta(a, b)), a, b), rtol=1e-14)


def _slope_in_first(function):
    return lambda a, *rest: mpmath.diff(lambda a: function(a, *rest), a, h=a * mpmath.mpf(10) ** -12)


def test_slopes_in_shape_parameters():
    a, q = (x.ravel() for x in np.meshgrid([0.05, 0.5, 3, 200], [1e-9, 0.1, 0.5, 0.9, 1 - 1e-9]))
    for function, exact, rest in [
        (
            incomplete.gammainc,
            lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
            [special.gammaincinv(a, q)],
        ),
        (
            incomplete.betainc,
            lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
            [a[::-1] + 1, special.betaincinv(a, a[::-1] + 1, q)],
        ),
    ]:
        (got,) = run(lambda a, *rest, f=function: gradients(f(a, *rest), a), a, *rest)
        np.testing.assert_allclose(got, _precisely(_slope_in_first(exact), a, *rest), rtol=1e-10)
    order, x = np.array([0.1, 0.1, 2.3, 20, -1.2]), np.array([1e-8, 300, 1.5, 0.01, 4])
    (got,) = run(lambda order, x: gradients(bessel.kv(order, x), order), order, x)
    np.testing.assert_allclose(got, _precisely(_slope_in_first(mpmath.besselk), order, x), rtol=1e-12)
