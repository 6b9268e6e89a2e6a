import collections

import numpy as np
import pytest
from loop_cases import ROLLED, UNROLLED
from rolled import assert_runs_as_python, assert_slope, graph_of, size_of

import jitgrad

P = np.array([0.7, 0.4, 0.3])


def series(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


@pytest.mark.parametrize("function", ROLLED + UNROLLED)
def test_gives_pythons_result_and_its_slope(function, interpreted):
    compiled = assert_runs_as_python(function, P, series(20))
    assert_runs_as_python(function, P * 1.1, series(20, seed=1), compiled=compiled)
    assert_slope(function, P, series(20))


@pytest.mark.parametrize("function", ROLLED)
def test_graph_does_not_grow(function, interpreted):
    sizes = [size_of(graph_of(jitgrad.jit(function), P, series(n)).roots) for n in (20, 60)]
    assert sizes[1] <= sizes[0] + 5


def test_a_long_delay_line_is_rolled(interpreted):
    def delayed(p, x):
        pipe, level = collections.deque([0.0] * 20), 0.0
        for value in x:
            pipe.append(value - 0.1 * p[1] * level)
            level = 0.1 * p[0] * level + pipe.popleft()
        return level, list(pipe)

    assert size_of(graph_of(assert_runs_as_python(delayed, P, series(300)), P, series(300)).roots) < 300
