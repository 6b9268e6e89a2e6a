"""What range tests leave uncomputed is never read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitgrad


@pytest.mark.parametrize("columns", [4, 50])
def test_a_short_sum_is_unrolled_with_no_mask(put, columns):
    def sums(x, count):
        kept = np.where(np.arange(columns) < count, np.exp(x), 0)
        return np.cos(kept.sum(axis=0)) + np.cos(kept.sum(axis=1))

    function, x = jitgrad.jit(sums), np.random.default_rng(0).normal(size=(3, 3, columns))
    for count in np.array([[columns], [1], [3]]):
        found = function(put(x), put(count))
        assert_allclose(found.get() if hasattr(found, "get") else found, sums(x, count))
