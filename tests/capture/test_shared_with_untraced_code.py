"""What shares memory or items with an object stays in step with it, or the call is refused."""

import collections
import contextvars
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import interpolate, sparse

import jitgrad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore::UserWarning")]


def test_views_of_a_dict_that_the_call_makes_follow_it():
    def with_views():
        items = {"w": [1.0]}
        return items, types.MappingProxyType(items), items.values()

    state = collections.defaultdict(with_views)
    assert jitgrad.jit(lambda x: x * sum(state[0][1]["w"]))(2.0) == 2
    items, proxy, values = state[0]
    items["u"] = 5
    assert proxy["u"] == 5 and list(values) == [[1.0], 5]


def test_an_array_of_objects_that_another_thread_writes_to():
    cells = np.array([0], object)

    def write():
        cells[0] = 1

    def f(x):
        before = cells[0]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write).result()
        return x * (cells[0] - before)

    with pytest.raises(jitgrad.TraceError, match="array of objects"):
        jitgrad.jit(f)(2.0)


@pytest.mark.parametrize("written", [0, 1])
@pytest.mark.parametrize(
    ("make", "is_shared"),
    [
        (interpolate.CubicSpline, False),
        (lambda x, y: interpolate.RegularGridInterpolator([x], y, "slinear"), False),
        (lambda x, y: sparse.spdiags([x, y], [0, 1]).tocsr().dot, False),
        (lambda x, y: interpolate.PPoly(y[None, 1:], x), True),
        (interpolate.KroghInterpolator, True),
    ],
)
def test_a_write_to_an_array_that_an_object_was_made_of(make, is_shared, written):
    def f(x):
        arrays = np.arange(4.0), x * np.arange(1.0, 5) ** 2
        made = make(*arrays)
        arrays[written][1] *= 1.5
        return np.sum(made(np.full((4, 1), 1.25)))

    if is_shared:
        with pytest.raises(jitgrad.TraceError, match="shares memory"):
            jitgrad.jit(f)(2.0)
    else:
        assert jitgrad.jit(f)(2.0) == pytest.approx(f(2.0), 1e-6)


def test_a_view_of_a_subclass_that_untraced_code_keeps():
    values, variable = np.ones(3).view(type("Tagged", (np.ndarray,), {})), contextvars.ContextVar("view")
    with pytest.raises(jitgrad.TraceError, match="shares memory"):
        jitgrad.jit(lambda x: variable.set(values[::-1]) and x)(2.0)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("rebinds", [False, True])
def test_a_sparse_matrix_whose_indices_change_after_its_use(rebinds, is_traced):
    matrix = sparse.csr_array(np.eye(2))
    indices = matrix.indices

    def change():
        if rebinds:
            matrix.indices = indices[::-1]
        else:
            indices[:] = 1, 0

    def f(x):
        before = matrix @ x
        with ThreadPoolExecutor(1) as pool:
            change() if is_traced else pool.submit(change).result()
        return matrix @ x - before

    with pytest.raises(jitgrad.TraceError, match=r"sparse matrix|csr_array"):
        jitgrad.jit(f)(np.arange(2.0))


def test_a_write_to_the_bands_of_a_matrix():
    def f(x):
        matrix = sparse.dia_array((bands := x * np.ones((1, 3)), [0]), shape=(3, 3))
        bands[0, 0] = 5
        return matrix @ np.ones(3)

    with pytest.raises(jitgrad.TraceError, match="DIA format"):
        jitgrad.jit(f)(2.0)


def test_an_interpolant_that_is_kept_goes_on_sharing_the_callers_array():
    knots, values, variable = np.arange(3.0), np.zeros(3), contextvars.ContextVar("curve")

    def f(x):
        variable.set(interpolate.interp1d(knots, values, copy=False, assume_sorted=True))
        return x

    jitgrad.jit(f)(1.0)
    values[:] = 2
    assert variable.get()(0.5) == 2


def test_an_interpolant_that_is_kept_and_borrows_an_array():
    knots, values, table = np.arange(3.0), np.zeros(3), weakref.WeakKeyDictionary()

    def f(x):
        table[f] = interpolate.interp1d(knots, values, copy=False, assume_sorted=True)
        values[:] = 1.5
        return table[f](x)

    with pytest.raises(jitgrad.TraceError, match="shares memory"):
        jitgrad.jit(f)(0.5)
