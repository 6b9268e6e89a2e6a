import collections
import ctypes
import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable, integrate

import jitgrad
from jitgrad import TraceError, grad, to_numba, value_and_grad

Point = collections.namedtuple("Point", "weights bias")
X, SCALES = np.ones(3), np.array([1.0, 2.0, 4.0])


def potential(x, scales):
    return 0.5 * np.sum((x / scales) ** 2)


@pytest.fixture(scope="module")
def both():
    return to_numba(value_and_grad(potential), X, SCALES)


def entries_into_python(function, *args):
    entered = []
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return [
        x.co_name for x in entered if x.co_filename.startswith(*jitgrad.__path__) and x.co_name != "__call__"
    ]


def test_compiled_code_calls_it_with_no_python_in_between(both):
    @numba.njit(nogil=True)
    def descend(x, scales):
        for _ in range(10):
            x = x - 0.1 * both(x, scales)[1]
        return x

    assert_allclose(descend(X, SCALES), (1 - 0.1 / SCALES**2) ** 10)
    assert entries_into_python(descend, X, SCALES) == [] == both.python_calls


def test_arguments_that_do_not_fit_raise_and_strided_ones_are_copied(both):
    with pytest.raises(ValueError, match=r"argument 1 must have the shape \(3,\)"):
        both(X, np.ones(2))
    for wrong in (X.astype("f4"), np.ones((3, 1)), 1.0):
        with pytest.raises(TypingError, match="argument 0 must be an array of float64"):
            both(wrong, SCALES)
    assert_allclose(both(np.arange(6.0)[::-2], SCALES)[1], [5, 3 / 4, 1 / 16])


def test_tuples_and_numbers_of_each_kind():
    def model(point, n, z, flag, nothing):
        return Point(point.weights * point.bias * n, (z * z, flag and n > 2)), nothing

    weights = np.ones((2, 2), "f4")
    function = to_numba(model, Point(weights, 0.5), 2, 1j, True, None)
    (scaled, rest), nothing = function(Point(weights, 3), 4, 2j, True, None)
    assert_array_equal(scaled, 12 * weights, strict=True)
    assert rest == (-4, True) and nothing is None


def test_a_failed_check_raises_numpys_error_at_the_users_line():
    def pick(x, i):
        return x[i] ** 2

    function = to_numba(grad(pick), X, 0)
    with pytest.raises(IndexError, match="out of bounds") as error:
        function(SCALES, 3)
    assert __file__ in "".join(error.value.__notes__)
    assert_array_equal(function(SCALES, -1), [0, 0, 8])


def test_branches_and_loops_that_the_example_did_not_take_become_native_too():
    def halvings(x):
        if x < 0:
            x = x * x
        while x > 1:
            x = x / 2
        return x

    function, points = to_numba(value_and_grad(halvings), 0.5), [0.25, -3.0, 1.5 * 2.0**100, -0.5]
    assert entries_into_python(function, -3.0)
    for _ in range(4):
        assert [function(x) for x in points] == [(0.25, 1), (9 / 16, -6 / 16), (0.75, 2.0**-101), (0.25, -1)]
    assert [entries_into_python(function, x) for x in points] == [[]] * 4


def test_captured_values_are_copied_and_never_mixed_with_new_ones():
    data, factor = SCALES.copy(), 2.0

    def function(x):
        return factor * np.sum(data) * x if x > 0 else -x

    made = to_numba(function, 1.0)
    for data[0], factor in ((5.0, 2.0), (1.0, 3.0)):  # noqa: B007
        assert made(2.0) == 28
        with pytest.raises(RuntimeError, match="what it captures has changed"):
            made(-1.0)
    factor = 2.0
    assert made(-1.0) == 1


def writes(x):
    x[0] = 0


LOG = []


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (writes, TraceError, "writes to an argument"),
        (lambda x: LOG.append(x * 2), TraceError, "outside it"),
        (lambda x: x + np.random.normal(size=3), TraceError, "draws"),
        (lambda x: x[x > 0], TraceError, "length depends"),
        (lambda x: x * len(pickle.dumps(x.tobytes() + bytes(print() or 1))), TraceError, "traced only once"),
        (lambda x: {"a": x}, TypeError, "not a dict"),
        (lambda x: x.astype("f2"), TypeError, "float16"),
        (lambda x: x[np.argmax(x) + 5], IndexError, "out of bounds"),
    ],
)
def test_what_cannot_be_replayed_natively_is_refused(function, error, message):
    x = X.copy()
    with pytest.raises(error, match=message):
        to_numba(function, x)
    assert x.all() and not LOG


def test_threads_share_one_function_that_has_large_kernels_and_library_calls():
    def loss(x):
        return np.sum(np.sin(x)) + np.linalg.eigvalsh(np.diag(x[:8]))[-1]

    points = np.random.default_rng(0).normal(size=(24, 100_000))
    gradient = to_numba(grad(loss), points[0])
    expected = np.cos(points)
    expected[np.arange(24), np.argmax(points[:, :8], axis=1)] += 1
    gradient(points[0])
    with ThreadPoolExecutor(6) as pool:
        assert_allclose(list(pool.map(gradient, points)), expected, atol=1e-14)
    assert any("eig" in name for name in gradient.python_calls)


@pytest.mark.slow
def test_a_parallel_loop_calls_it(both):
    @numba.njit(parallel=True)
    def values(points):
        found = np.empty(len(points))
        for i in numba.prange(len(points)):
            found[i] = both(points[i], SCALES)[0]
        return found

    points = np.random.default_rng(0).normal(size=(5000, 3))
    assert_allclose(values(points), [potential(x, SCALES) for x in points])


def test_scipy_integrates_it_by_its_c_address():
    slope = to_numba(grad(lambda x: math.log(x) ** 2), 1.0)
    assert_allclose(integrate.quad(LowLevelCallable(slope.ctypes), 1, np.e)[0], 1)
    assert np.isnan(slope.ctypes(-1.0)) and isinstance(slope.last_error, ValueError)


def test_c_code_gets_several_results_by_address(both):
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(both.address)
    value, gradient = np.zeros(1), np.zeros(3)
    assert function(*(x.ctypes.data for x in (X, SCALES, value, gradient))) == 0
    assert_allclose([*value, *gradient], [potential(X, SCALES), *SCALES**-2])


def test_it_pickles_and_takes_the_package_s_random_keys(both):
    assert pickle.loads(pickle.dumps(both)).address != both.address
    draw, key = (
        to_numba(lambda key: jitgrad.random.normal(key, (4,)), jitgrad.random.key(0)),
        jitgrad.random.key(1),
    )
    assert_allclose(draw(key), jitgrad.random.normal(key, (4,)))
