"""Which loops Python takes step by step."""

import numpy as np
import pytest
from rolled import assert_runs_as_python, assert_slope, graph_of, size_of

import jitgrad
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.region import LOOP

rng = np.random.default_rng(0)


def triple_products(a):
    total = np.zeros((3, 3))
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(len(a)):
                total += a[i, j] @ a[j, k] @ a[k, i]
    return total


def pooled(a):
    def window(i, j):
        return np.sum(np.tanh(a[i : i + 2, j : j + 2]) ** 2, axis=(0, 1))

    return np.array([[window(i, j) for j in range(len(a) - 1)] for i in range(len(a) - 1)])


@pytest.mark.parametrize("function", [triple_products, pooled])
def test_a_large_nest_of_short_loops_is_rolled(function, interpreted):
    a = 0.3 * rng.normal(size=(8, 8, 3, 3))
    compiled = assert_runs_as_python(function, a)
    assert_slope(function, a)
    long = graph_of(jitgrad.jit(function), np.ones((20, 20, 3, 3)))
    assert size_of(graph_of(compiled, a).roots) <= size_of(long.roots) + 5


def test_a_stencil_stays_unrolled_so_that_it_fuses():
    def blurred(x, w):
        return sum(w[i, j] * x[i : i + 20, j : j + 20] for i in range(5) for j in range(5))

    graph = graph_of(jitgrad.jit(blurred), np.ones((24, 24)), np.ones((5, 5)))
    assert not any(x.op is LOOP for x in ordered(graph.roots))
