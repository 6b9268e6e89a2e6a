"""What is exact in NumPy and Python is exact when it is compiled."""

import itertools
import math
import operator
import statistics
import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jitgrad

A, B, C = np.random.default_rng(0).normal(size=(3, 40, 3))
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_equal_products_cancel(put, dtype):
    def zeros(a, b, same):
        z, turned = a + 1j * b, np.stack([a[:, 1], -a[:, 0]], 1)
        return [
            a * b - b * a,
            a * b - b * same,
            -(a * b * 3) + same * b * 3,
            np.cross(a, same),
            np.outer(a[:3], b[:3]) - np.outer(b[:3], same[:3]).T,
            np.where(a < 99, a * a, 0) - same * same,
            np.sum(same[:, :2] * turned, axis=1),
            (z * z.conj()).imag,
        ]

    arrays = [put(x.astype(dtype)) for x in (A, B, A)]
    for number in range(8):  # each alone, so that none keeps a product for another
        assert not np.any(jitgrad.jit(lambda *x, n=number: zeros(*x)[n])(*arrays).tolist()), number


def product_error(a, b):
    """Dekker's."""

    def halves(x):
        scaled = 134217729.0 * x
        high = scaled - (scaled - x)
        return high, x - high

    (ah, al), (bh, bl) = halves(a), halves(b)
    return ((ah * bh - a * b) + ah * bl + al * bh) + al * bl


def sum_error(a, b, c):
    """Knuth's, for a term that is a product."""
    term = a * b
    total = term + c
    part = total - term
    return (term - (total - part)) + (c - part)


def test_error_free_transformations(put):
    exact = [Fraction(a) * Fraction(b) - Fraction(a * b) for a, b in zip(A.flat, B.flat, strict=True)]
    assert jitgrad.jit(product_error)(put(A), put(B)).ravel().tolist() == exact
    assert_array_equal(jitgrad.jit(sum_error)(put(A), put(B), put(C)).tolist(), sum_error(A, B, C))


def test_a_polynomial_still_takes_fused_instructions(device):
    horner = jitgrad.jit(lambda x: ((0.3 * x + 0.7) * x + 0.1) * x + 0.9, device=device)
    code = "".join(jitgrad.explain(horner, np.ones(1000)).code)
    assert "fma" in code or "fmuladd" in code
    assert "fmul " not in code and "jg::multiply" not in code


def test_fsum_and_the_means_of_statistics(put):
    rng = np.random.default_rng(1)
    large = rng.normal(size=50) * 10.0 ** rng.integers(-200, 200, 50)
    terms = rng.permutation([*large, *-large, 1.0, 2.0**-53, 2.0**-200])
    every = jitgrad.jit(lambda x: (math.fsum(x), statistics.fmean(x), statistics.fmean(x, [2.0] * 103)))
    assert list(map(float, every(put(terms)))) == [1 + 2.0**-52, *[(1 + 2.0**-52) / 103] * 2]
    assert_array_equal(jitgrad.grad(lambda x: math.fsum(x) ** 2)(put(terms)).tolist(), 2 * math.fsum(terms))
    rows = jitgrad.vmap(lambda x: math.fsum(x))(put([[1e16, 1, -1e16], [1, 2, 3]]))
    assert rows.tolist() == [1, 6]
    with pytest.raises(ValueError, match="inf in fsum"):
        jitgrad.jit(lambda x: math.fsum(x))(put([np.inf, 1, -np.inf]))


def test_the_ieee_remainder(put):
    numbers = [0.1, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 1e22, 1.7e308, 1e-300, math.pi]
    pairs = list(itertools.product([0.0, *numbers, *(-x for x in numbers)], [*numbers, -2.0, math.inf]))
    found = jitgrad.vmap(lambda x, y: math.remainder(x, y))(*map(put, zip(*pairs, strict=True)))
    assert list(map(repr, found.tolist())) == [repr(math.remainder(*pair)) for pair in pairs]
    assert jitgrad.grad(lambda x, y: math.remainder(x, y), (0, 1))(7.5, 2.0) == (1, -4)


def test_signed_and_unsigned_integers_compare_exactly(put):
    def compare(a, b):
        return np.stack([f(x, y) for f in COMPARISONS for x, y in ((a, b), (b, a))])

    unsigned = np.array([0, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1], "u8")[:, None]
    signed = np.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1])
    assert_array_equal(jitgrad.jit(compare)(put(unsigned), put(signed)).tolist(), compare(unsigned, signed))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
def test_python_integers_of_any_size_compare_exactly(dtype, interpreted):
    def compare(x):
        return np.stack(
            [f(x, n) for f in COMPARISONS for n in (-(2**70), -1, 2**63, 2**64 - 1, 2**64, 10**400)]
        )

    x = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    assert_array_equal(jitgrad.jit(compare)(x), compare(x))


def test_a_python_integer_and_a_float_compare_exactly():
    def compare(n, x):
        return [f(*pair) for f in COMPARISONS for pair in ((n.item(), x), (x, n.item()), (2**53 + 1, x))]

    compiled = jitgrad.jit(compare)
    for n in (2**53 + 1, 2**53, 3, -(2**63), 2**63 - 1):
        for x in (2.0**53, 2.5, 3.0, 2.0**63, -(2.0**63), -1e30, math.inf, math.nan):
            assert compiled(np.array(n), x) == compare(np.array(n), x), (n, x)


def outcome(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args).tolist()
    except (OverflowError, ValueError, TypeError) as error:
        return type(error)


def stored(a, value):
    a = a.copy()
    a[:1] = value
    return a


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8"])
@pytest.mark.parametrize(
    "function",
    [
        stored,
        lambda a, value: np.pad(a, 1, constant_values=value),
        lambda a, value: np.pad(a, 0, constant_values=value),
        lambda a, value: np.pad(a, 1, constant_values=((1, value), (2, 3))),
    ],
    ids=["store", "pad", "no width", "each side"],
)
def test_a_scalar_that_does_not_fit_raises_as_in_numpy(function, dtype, interpreted):
    a, compiled = np.ones((2, 2), dtype), jitgrad.jit(function)
    values = [1, 300, -1, 1.5, -0.5, 127.9, np.int64(300), np.uint64(2**63), np.float32(3)]
    if dtype != "u1" or function is stored:  # a cast of these gives no particular number
        values += [math.nan, math.inf, 300.5, 2.0**63]
    for value in values:
        assert outcome(compiled, a, value) == outcome(function, a, value), value
