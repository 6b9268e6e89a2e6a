"""On a cut, a complex function's value is on NumPy's side, and its slopes are on the side of its value."""

import cmath
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jitgrad
from jitgrad.ir.arithmetic import multiply
from jitgrad.ir.complex_lowering import lower_complex
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import variable

PARTS = [-2.5, -0.4, -0.0, 0.0, 0.7, 3.0]
AXES = np.array([complex(a, b) for a, b in itertools.product(PARTS, PARTS) if (a == 0) != (b == 0)])
ALONG = np.where(AXES.imag == 0, 1, 1j)
NAMES = [
    "sqrt",
    "log",
    "log2",
    "log10",
    "log1p",
    "arcsin",
    "arccos",
    "arctan",
    "arcsinh",
    "arccosh",
    "arctanh",
]

WITH_CUTS = [getattr(np, name) for name in NAMES]
WITH_CUTS += [lambda z, p=p: z**p for p in (0.5, -0.5, 2.5, 0.3, 1 + 2j)] + [lambda z: z**z]
SPECIAL = [special.exp1, special.expi, special.loggamma, lambda z: special.hyp2f1(0.3, 0.7, 1.6, z)]
SPECIAL += [lambda z, f=f: f(0.3, z) for f in (special.jv, special.yv, special.kv, special.hankel1)]
BEFORE_A_CUT = [
    *(lambda z, k=k: z * k for k in (-1, -2, 2, 1j, -1j)),
    *(lambda z, k=k: z / k for k in (2, -2, 1j)),
    *(lambda z: 1 - z * z, lambda z: 1 / z, lambda z: z**2, lambda z: z**3, lambda z: z.real * (-2 + 0j)),
    *(
        np.negative,
        np.conj,
        np.exp,
        np.expm1,
        np.sin,
        np.cos,
        np.tan,
        np.sinh,
        np.cosh,
        np.tanh,
        *WITH_CUTS[:11],
    ),
]


def moved(step):
    """Along each point's axis, so that its zero keeps its sign."""
    z = AXES.copy()
    z.real[AXES.imag == 0] += step
    z.imag[AXES.real == 0] += step
    return z


def assert_slopes_follow_the_values(functions, put, step=1e-4):
    def every(z):
        return np.stack([f(z) for f in functions])

    def forward(z):
        return jitgrad.jvp(every, (z,), (np.ones_like(z),))[1]

    def reverse(z):
        return np.stack([jitgrad.grad(lambda z, f=f: f(z).real.sum())(z) for f in functions])

    def found(z):
        return every(z), forward(z), reverse(z), jitgrad.jvp(reverse, (z,), (np.ones_like(z),))[1]

    value, *slopes, curvature = (np.array(x.tolist()) for x in jitgrad.jit(found)(put(AXES)))
    before, at, after = every(moved(-step)), every(AXES), every(moved(step))
    assert_allclose(value, at, rtol=1e-13)
    for slope in slopes:
        assert_allclose(slope, (after - before) / (2 * step * ALONG), rtol=1e-6)
    assert_allclose(curvature, (after - 2 * at + before) / (step * ALONG) ** 2, rtol=1e-4, atol=1e-5)


def test_elementary_functions(put):
    assert_slopes_follow_the_values(WITH_CUTS, put)


def test_special_functions(interpreted):
    assert_slopes_follow_the_values(SPECIAL, np.array)


@pytest.mark.parametrize("cut", [np.sqrt, np.angle, lambda z: special.jv(0.3, z)])
def test_what_leads_to_a_cut_has_numpys_signed_zeros(cut, put):
    def every(z):
        return cut(np.stack([f(z) for f in BEFORE_A_CUT]))

    assert_allclose(jitgrad.jit(every)(put(AXES)).tolist(), every(AXES), rtol=1e-12, atol=1e-14)


def test_signed_zeros_reach_a_cut_into_and_out_of_a_loop():
    def inside(z):
        z, total = z * -2, 0 * z
        for _ in range(40):
            total = total + np.sqrt(z)
        return total

    def after(z):
        for _ in range(41):
            z = z * -1.01
        return np.sqrt(z)

    for function in (inside, after):
        assert_allclose(jitgrad.jit(function)(AXES), function(AXES), rtol=1e-12)


@pytest.mark.parametrize("name", ["sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"])
def test_emath_past_the_real_domain(name, interpreted):
    f, x = getattr(np.emath, name), np.array([-2.5, -0.4, 0.7, 3.0])
    slope = jitgrad.grad(lambda x: np.sum(f(x).real + 2 * f(x).imag))(x)
    change = (f(x + 1e-6) - f(x - 1e-6)) / 2e-6
    assert_allclose(slope, change.real + 2 * change.imag, rtol=1e-7)


@pytest.mark.parametrize("name", ["sqrt", "log", "log10", "asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_cmath(name, interpreted):
    f = getattr(cmath, name)
    both = jitgrad.value_and_grad(lambda z: f(z).real)
    for z, before, after, along in zip(
        *(x.tolist() for x in (AXES, moved(-1e-6), moved(1e-6), ALONG)), strict=True
    ):
        assert_allclose(both(z), (f(z).real, (f(after) - f(before)) / (2e-6 * along)), rtol=1e-7, atol=1e-15)


def test_the_slope_of_arcsinh_keeps_its_digits_beside_a_branch_point():
    z = 1j * (1 - 2.0**-50)
    assert_allclose(jitgrad.grad(lambda z: np.arcsinh(z).real)(z), 2**24.5, rtol=1e-14)


def test_away_from_cuts_a_real_factor_takes_two_products():
    z = variable((9,), np.dtype(complex))
    assert sum(node.op is multiply for node in ordered(lower_complex([z * 3]))) == 2
