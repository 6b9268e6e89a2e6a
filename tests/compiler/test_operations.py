"""Every primitive that a back end spells, on every dtype that it takes, at the values where C differs."""

import itertools

import numpy as np
import pytest
from graphs import graph_of
from running import run_on

import jitgrad
from jitgrad.ir import arithmetic as ops
from jitgrad.ir.indexing import scatter
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.reductions import reduce

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
COMPARISONS = [ops.less, ops.less_equal, ops.equal, ops.not_equal, ops.maximum, ops.minimum]
BITWISE = [ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor]
ARITHMETIC = [ops.add, ops.subtract, ops.multiply, ops.fmod]


def all_pairs(values, dtype):
    return [np.array(side, dtype) for side in zip(*itertools.product(values, repeat=2), strict=True)]


def assert_identical(function, arrays, device):
    graph = graph_of(function, *arrays)
    for node, got, wanted in zip(
        graph.outputs, run_on(graph, arrays, device), interpret(graph, arrays), strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(node))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype, device):
    limits = np.iinfo(dtype)
    values = [
        v for v in (limits.min, -7, -1, 0, 1, 2, 7, 8, 31, 32, 63, 64, 100, limits.max) if v >= limits.min
    ]

    def everything(a, b):
        binary = [*COMPARISONS, *BITWISE, *ARITHMETIC, ops.quotient, ops.left_shift, ops.right_shift]
        casts = [ops.cast(a, to) for to in ("bool", "int8", "uint32", "int64", "float32", "float64")]
        folds = [reduce(op, a | 1) for op in (ops.add, ops.multiply, ops.maximum, ops.minimum)]
        return [
            *(op(a, b) for op in binary),
            -a,
            ~a,
            ops.absolute(a),
            ops.sign(a),
            a + limits.min,
            *casts,
            *folds,
        ]

    assert_identical(everything, all_pairs(values, dtype), device)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats(dtype, device):
    limits = np.finfo(dtype)
    sizes = [0.0, limits.smallest_subnormal, limits.tiny, 0.5, 1.5, 2.5, 3.0, 1e10, limits.max, np.inf]

    def everything(a, b):
        binary = [op(a, b) for op in (*COMPARISONS, *ARITHMETIC, ops.divide, ops.copysign)]
        unary = [op(a) for op in (ops.sqrt, ops.floor, ops.ceil, ops.trunc, ops.rint, ops.absolute, ops.sign)]
        casts = [ops.cast(a, to) for to in ("bool", "float32", "float64")]
        small = ops.select(ops.absolute(a) < 100, a, 0)
        folds = [reduce(op, x) for op in (ops.maximum, ops.minimum) for x in (a, small)]
        return [
            *binary,
            *unary,
            *casts,
            *folds,
            ops.cast(small, "int32"),
            ops.bitcast(-a, f"i{a.dtype.itemsize}"),
        ]

    assert_identical(everything, all_pairs([*sizes, *(-x for x in sizes), np.nan], dtype), device)


def test_booleans(device):
    def everything(a, b, slots):
        folds = [reduce(op, a, [1]) for op in (ops.bitwise_or, ops.bitwise_and)]
        marked = scatter(ops.bitwise_or, a, [slots], [50])
        return [*(op(a, b) for op in (*COMPARISONS, *BITWISE)), ~a, ops.cast(a, "float32"), *folds, marked]

    rng = np.random.default_rng(0)
    a, b = rng.random((2, 9, 37)) < np.linspace(0, 1, 9)[:, None]
    assert_identical(everything, [a, b[::-1].copy(), rng.integers(60, size=a.shape)], device)


def test_a_view_of_a_complex_library_result(put):
    def column(a):
        return np.fft.fft(a[:, :1] * 1j, axis=0)[:, 0]

    a = np.arange(25.0).reshape(5, 5)
    np.testing.assert_allclose(jitgrad.jit(column)(put(a)).tolist(), column(a))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float16_is_numpys(device):
    def results(a, edges, scale):
        b, table = edges[::-1], np.zeros(5, np.float16)
        np.maximum.at(table, np.arange(len(a)) % 5, a)
        exact = [
            edges + b,
            edges * b * 1.7,
            edges / b,
            np.nextafter(edges, b),
            np.nextafter(edges, -b),
            table,
        ]
        exact += [a.max(), (a.astype(float) * 1.0003).astype(np.float16), (a * scale).astype(int), edges < b]
        exact += [np.spacing(edges[5:])]
        slopes = jitgrad.grad(lambda a: np.sum(np.sin(a)))(a)
        return exact, [np.sin(a) * a, np.logaddexp2(-a, -a[::-1] / 3), a.sum(), a @ a, slopes]

    edges = np.array([0, -0.0, np.inf, np.nan, 65504, 6e-8, 1, -1, 0.3, -2, 7], np.float16)
    arguments = np.linspace(0, 3, 5000, dtype=np.float16), edges, np.float16(99)
    found, expected = jitgrad.jit(results, device=device)(*arguments), results(*arguments)
    for tolerance, some, others in zip((0, 2e-3), found, expected, strict=True):
        for x, y in zip(some, others, strict=True):
            np.testing.assert_allclose(x, y, rtol=tolerance, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exponent", [-24, -20, -16, -14, 1, 15])
def test_float16_is_divided_by_any_power_of_two(exponent):
    def scaled(x):
        return x / 2.0**exponent

    x = np.array([0, 2.0**-24, -(2.0**-22), 2.0**-10], np.float16)
    np.testing.assert_array_equal(jitgrad.jit(scaled)(x), scaled(x), strict=True)


@pytest.mark.filterwarnings("error")
def test_a_float16_gradient_may_sum_more_terms_than_float16_can_count():
    x, y, small = np.float16(2**-10), np.zeros(2**17, np.float16), np.float16(2**-12)
    assert jitgrad.grad(lambda x, y: (x + y).mean())(x, y) == 1
    assert jitgrad.grad(lambda x, y: ((x + y) * 2.0**-12).sum())(x, y) == 32
    assert jitgrad.grad(lambda x, y, scale: ((x + y) * scale).sum())(x, y, small) == 32


def test_a_power_of_python_floats_overflows_as_in_python():
    power = jitgrad.jit(lambda x, y: x**y)
    assert (power(2.0, 3.0), power(np.inf, 2.0), power(2.0, np.inf)) == (8, np.inf, np.inf)
    with pytest.raises(OverflowError, match=r"out of range|too large"):
        power(1e200, 2.0)
    assert power(np.float64(1e200), 2.0) == np.inf


def test_complex_products_are_exact_where_they_can_be(device):
    def products(z, places):
        table = np.ones(3, complex)
        np.multiply.at(table, places, z)
        return np.hstack([np.prod(z[:2]), np.prod(z[:-1]), np.prod(z.reshape(3, 7), axis=1), table])

    z, places = np.array([1j, 1j, *[1 + 1j, -2, 1j] * 6, 0]), np.arange(21) // 2 % 3
    np.testing.assert_array_equal(jitgrad.jit(products, device=device)(z, places), products(z, places))


def test_scatters_that_are_scaled_by_infinity_stay_apart():
    def added(x):
        return np.bincount([0, 1], x, 3) * np.inf + np.bincount([1, 0], x, 3) * np.inf

    assert np.isnan(jitgrad.jit(added)(np.array([1.0, -2.0]))).all()
