"""What is masked contributes exactly zero, and first derivatives hold at their edges."""

import numpy as np
import pytest
from graphs import gradient_at, gradients, run, run_on, total

from jitgrad.ir.arithmetic import add, cast, maximum, minimum, multiply, select, sqrt
from jitgrad.ir.edges import norm_root
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.masked import as_call, as_terms, masked_matmul
from jitgrad.ir.powers import norm_power, power
from jitgrad.ir.reductions import matmul, reduce
from jitgrad.ir.routines.linalg import slogdet, solve
from jitgrad.ir.transcendental import cos, exp, hypot, log, logaddexp
from jitgrad.ir.views import full, positions, reshape, slab, slice_axis, spread, update

INF, NAN = np.inf, np.nan


def ints(*values):
    return constant(np.array(values))


def first(x):
    return slice_axis(x, 0, slice(1))


def picked_from_rows(x):
    return gather(sqrt(x), [positions((2,), 0), ints(1, 0)])


def rows_with_missing_data(w):
    z = matmul(constant([[1.0, 2.0], [NAN, 1.0], [3.0, INF]]), w)
    return select(constant([[True], [False], [False]]), z * z, 0)


def scaled_by_infinity(x):
    return total(select(x > 0, x, 0)) * total(constant([INF, 1.0]) + 0 * cast(x > 0, float))


CASES = {
    "select": (lambda x: select(x > 0, sqrt(x), 2 * x), [-1, 0, 4], [2, 2, 0.25]),
    "nested_select": (
        lambda x: select(x > 0, select(x > 1, log(x - 1), sqrt(x)), 0),
        [-1, 1, 3],
        [0, 0.5, 0.5],
    ),
    "maximum": (lambda x: maximum(sqrt(x), 1), [0, 4], [0, 0.25]),
    "minimum": (lambda x: minimum(1 / x, 3), [0, 1], [0, -1]),
    "reduce_max": (lambda x: reduce(maximum, sqrt(x)), [0, 4], [0, 0.25]),
    "slice": (lambda x: first(sqrt(x)), [4, 0], [0.25, 0]),
    "overwritten": (lambda x: update(sqrt(x), full((1,), 1, float), slab(1, 0, 1)), [4, 0], [0.25, 0]),
    "reshape": (lambda x: first(reshape(sqrt(x), (2, 2))), [4, 1, 0, -1], [0.25, 0.5, 0, 0]),
    "sum": (lambda x: first(reduce(add, log(x), [1])), [[1, 2], [0, 0]], [[1, 0.5], [0, 0]]),
    "broadcast": (
        lambda x: select(constant([[True, False]] * 3), spread(log(x), [1], (3, 2)), 0),
        [1, 0],
        [3, 0],
    ),
    "gather": (lambda x: gather(sqrt(x), [ints(1, 1, 1, 1, 1)]), [0, 4], [0, 1.25]),
    "few_picks": (picked_from_rows, [[0, 4], [1, -1]], [[0, 0.25], [0.5, 0]]),
    "scatter": (lambda x: first(scatter(add, sqrt(x), [ints(0, 1, 7)], (2,))), [4, 0, 0], [0.25, 0, 0]),
    "scatter_max": (lambda x: scatter(maximum, sqrt(x), [ints(0, 0, 0)], (1,)), [0, 4, 4], [0, 0.125, 0.125]),
    "cast": (lambda x: first(cast(sqrt(x), np.float32)), [4, 0], [0.25, 0]),
    "matmul": (rows_with_missing_data, [[1], [1]], [[6], [12]]),
    "infinite_scale": (scaled_by_infinity, [-1, 1], [0, INF]),
    "solve": (
        lambda a: first(solve(a, full((2, 1, 1), 1, float))[0]),
        [[[2]], [[NAN]]],
        [[[-0.25]], [[0]]],
    ),
    "slogdet": (lambda a: first(slogdet(a)[1]), [[[2]], [[0]]], [[[0.5]], [[0]]]),
    "tie": (lambda x: maximum(x, 1), [1, 2], [0.5, 1]),
    "ties": (lambda x: reduce(minimum, x), [1, 1, 1, 1, 2], [0.25, 0.25, 0.25, 0.25, 0]),
    "nan_is_the_maximum": (lambda x: reduce(maximum, x), [1, NAN], [0, 1]),
    "norm": (lambda x: norm_root(total(x * x)), [0, 0], [0, 0]),
    "p_norm": (lambda x: norm_power(total(power(x, 3)), 1 / 3), [0, 0], [0, 0]),
    "hypot": (lambda x: hypot(x, 0), [0, -1e-320, 1e300], [0, -1, 1]),
    "zeroth_power": (lambda x: power(x, constant([0.0, 1.0, 2.0])), [0, 0, 0], [0, 1, 0]),
    "polynomial": (lambda x: constant([5.0, 3.0, 2.0]) * power(x, cast(positions((3,), 0), float)), 0, 3),
    "power_of_zero": (lambda x: power(constant(0.0), x), [2.0], [0]),
    "product_with_a_zero": (lambda x: reduce(multiply, x), [5, 0, 3], [0, 15, 0]),
    "product_with_zeros": (lambda x: reduce(multiply, x), [5, 0, 0], [0, 0, 0]),
    "product_that_underflows": (lambda x: reduce(multiply, x), [1e-200, 1e-200], [1e-200, 1e-200]),
    "scattered_product": (
        lambda x: scatter(multiply, x, [ints(0, 0, 1, 1, 1)], (2,)),
        [5, 0, 0, 0, 2],
        [0, 5, 0, 0, 0],
    ),
    "logaddexp": (lambda x: logaddexp(x, 0), [-INF, -800, 0, 800, INF], [0, 0, 0.5, 1, 1]),
    "logaddexp_of_infinities": (lambda x: logaddexp(x, -INF), [-INF, 1], [0.5, 1]),
    "sigmoid": (lambda x: 1 / (1 + exp(-x)), [-800, -40, 0, 800], [0, np.exp(-40), 0.25, 0]),
    "broadcast_sigmoid": (lambda x: constant([[1.0], [3.0]]) / (exp(-x) + 1), [-800, 0], [0, 1]),
    "other_sigmoid": (lambda x: exp(x) / (1 + exp(x)), [-800, 0, 40, 800], [0, 0.25, np.exp(-40), 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    function, x, wanted = CASES[name]
    np.testing.assert_allclose(gradient_at(function, x), wanted, rtol=1e-14, equal_nan=False)


def test_compiled_gradients(device):
    def slopes(*xs):
        return [gradients(function(x), x)[0] for (function, *_), x in zip(CASES.values(), xs, strict=True)]

    results = run_on(device, slopes, *(np.array(x, float) for _, x, _ in CASES.values()))
    for got, (name, (*_, wanted)) in zip(results, CASES.items(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-14, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("function", [lambda x: cos(sqrt(x)), lambda x: 0 * sqrt(x)])
def test_an_arithmetic_zero_does_not_beat_infinity(function):
    assert np.isnan(gradient_at(function, [0.0, 0.0])).all()


def second(function):
    return lambda x: gradients(function(x), x)[0]


def test_masks_hold_at_second_order():
    got = gradient_at(second(lambda x: select(x > 0, sqrt(x), x * x)), [-1, 0, 4])
    np.testing.assert_array_equal(got, [2, 2, -1 / 32])
    np.testing.assert_array_equal(gradient_at(second(rows_with_missing_data), [[1], [1]]), [[6], [12]])


def test_second_derivatives_at_edges_are_right_or_nan():
    assert gradient_at(second(lambda x: power(norm_root(total(x * x)), 2)), [0, 0]).tolist() == [2, 2]
    assert np.isnan(gradient_at(second(lambda x: norm_root(total(x * x))), [0, 0])).all()
    np.testing.assert_array_equal(gradient_at(second(lambda x: reduce(multiply, x)), [5, 0, 0]), [0, 5, 5])


def test_masked_product_sums_the_live_terms_only(device):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 5, 6)), rng.normal(size=(2, 6, 4))
    a_live, b_live = rng.random(a.shape) < 0.6, rng.random(b.shape) < 0.6
    a[0, 1, 2], a[1, 3, 3], b[0, 4, 1], b[1, 0, 0] = NAN, INF, -INF, NAN
    a_live[0, 1, 2] = a_live[1, 3, 3] = b_live[0, 4, 1] = True
    with np.errstate(invalid="ignore"):
        wanted = np.where(a_live[..., None] & b_live[:, None], a[..., None] * b[:, None], 0).sum(axis=2)

    def forms(*nodes):
        product = masked_matmul(*nodes)
        return [product, as_terms(product), as_call(product)]

    for got in (*run(forms, a, a_live, b, b_live), *run_on(device, forms, a, a_live, b, b_live)):
        np.testing.assert_allclose(got, wanted, rtol=1e-13)
