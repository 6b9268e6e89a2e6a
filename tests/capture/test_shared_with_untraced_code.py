"""What shares memory or items with an object stays in step with it, or the call is refused."""

import collections
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import interpolate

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


def test_an_interpolant_that_is_kept_and_borrows_an_array():
    knots, values, table = np.arange(3.0), np.zeros(3), weakref.WeakKeyDictionary()

    def f(x):
        table[f] = interpolate.interp1d(knots, values, copy=False, assume_sorted=True)
        values[:] = 1.5
        return table[f](x)

    with pytest.raises(jitgrad.TraceError, match="shares memory"):
        jitgrad.jit(f)(0.5)
