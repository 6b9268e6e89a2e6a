"""Which loops Python takes step by step."""

import itertools
import warnings

import numpy as np
import pytest
from rolled import assert_runs_as_python, assert_slope, graph_of, size_of

import jitgrad
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.region import LOOP
from jitgrad.tracer import budget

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


def grows_an_array(x, n):
    levels = np.zeros(0)
    for k in range(n):
        levels = np.append(levels, np.sum(np.sin(x + k)))
    return np.sum(levels)


def names_each_step(x, n):
    terms = {}
    for k in range(n):
        terms[f"term {k}"] = x = np.sin(np.sum(x) + k * x)
    return x


def prints(x, n):
    while (n := n - 1) >= 0:
        x = np.sin(np.sum(x) + n * x)
        print(end="")
    return x


def reads_all_of_a_list(x, n):
    levels = [np.sum(x)]
    for _ in range(n):
        levels.append(np.sin(np.sum(levels[0] * x)) + np.sum(levels[-1] * x))
    return levels[-1]


def runs_over_a_chain(x, n):
    total = 0.0
    for k in itertools.chain([-1], range(n)):
        total += np.sum(np.sin(x + k))
    return total


def makes_a_dict(x, n):
    assert n
    return {k: np.sum(np.sin(x + k)) for k in range(n)}[1]


@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        (grows_an_array, 2, r"line \d+ of test_unrolling.py reads a value whose shape"),
        (names_each_step, 2, r"line \d+ of test_unrolling.py needs the plain value"),
        (prints, 1, r"line \d+ of test_unrolling.py has an effect"),
        (reads_all_of_a_list, 2, r"line \d+ of test_unrolling.py reads more than the end of a list"),
        (runs_over_a_chain, 2, "it runs over something of type chain"),
        (makes_a_dict, 2, "it makes a dict"),
    ],
)
def test_a_long_loop_that_is_unrolled_says_where_and_why(function, line, cause, interpreted):
    with warnings.catch_warnings(action="error"):
        jitgrad.jit(function)(np.ones(3), 20)
    with pytest.warns(
        jitgrad.PerformanceWarning, match=rf"unrolled into 1\d\d steps, because {cause}"
    ) as caught:
        jitgrad.jit(function)(np.ones(3), 150)
    assert [(x.filename, x.lineno) for x in caught] == [(__file__, function.__code__.co_firstlineno + line)]


def test_so_does_a_list_of_records_that_is_taken_apart(interpreted):
    def first_by_weight(x, records):
        return x * sorted(records, key=lambda record: record[0])[0][1]

    with pytest.warns(jitgrad.PerformanceWarning, match="has 2,101 separate inputs") as caught:
        jitgrad.jit(first_by_weight)(1.0, [(k, np.ones(2)) for k in range(2100)])
    assert [x.lineno for x in caught] == [first_by_weight.__code__.co_firstlineno + 1]


def test_a_loop_that_will_be_too_large_is_refused_long_before_that(monkeypatch):
    def loss(x, steps, stop):
        for k in range(steps):
            x = np.sin(x) + len(str(k))
        for k in range(10**6):
            x = np.sin(x) + len(str(k))
            if k == stop:
                break
        return x

    monkeypatch.setattr(budget, "MOST_OPERATIONS", 20_000)
    with pytest.raises(jitgrad.TraceError, match=r"too large.*loop here is unrolled, because line") as caught:
        graph_of(jitgrad.jit(loss), 1.0, 12_000, 0)
    assert caught.value.source.line == loss.__code__.co_firstlineno + 1
    assert next(x.locals["k"] for x in caught.traceback if x.name == "loss") < 1000
    graph_of(jitgrad.jit(loss), 1.0, 1000, 1000)
