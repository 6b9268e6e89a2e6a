import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import scenarios
from numpy.testing import assert_allclose
from scenarios import output_of, recurrence, recurrence_slope, smooth, smooth_slope

import jitgrad
from jitgrad.backends.cpu import compiler
from jitgrad.capture import trace
from jitgrad.runtime import dispatcher

pytestmark = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
MB = 1 << 20


@pytest.fixture
def bytes_in_use():
    def measure():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def test_a_million_calls_leak_nothing():
    gradient = jitgrad.value_and_grad(lambda x, i, scale: scale * x[i] if x[0] > 0 else np.sum(x))
    x, y = np.ones(3), -np.ones(3)

    def call(count):
        for number in range(count):
            gradient(x if number % 1000 else y, number % 3, 0.5)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(x.dtype)

    before = call(10_000)
    assert_allclose(call(1_000_000), before, rtol=0, atol=100)


def median(x):
    return np.sort(np.sin(x))[len(x) // 2]


def test_dropping_a_function_frees_its_buffers(bytes_in_use):
    x = np.zeros(MB // 2)
    jitgrad.jit(median)(x[1:])
    before, compiled = bytes_in_use(), jitgrad.jit(median)
    compiled(x)
    assert bytes_in_use() - before > 4 * MB
    del compiled
    assert bytes_in_use() - before < MB


@pytest.mark.parametrize("function", [smooth, recurrence])
def test_a_function_keeps_neither_arguments_nor_results(function):
    gradient = jitgrad.grad(function)
    for _ in range(2):
        x = np.ones(50)
        references = weakref.ref(x), weakref.ref(gradient(x))
        del x
        gc.collect()
        assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x: jitgrad.grad(f)(x),
        lambda f, x: jitgrad.hessian(f)(x),
        lambda f, x: jitgrad.explain(f, x),
    ],
    ids=["grad", "hessian", "explain"],
)
def test_dropping_a_function_frees_what_it_captured(use):
    def use_once():
        data = np.ones(3)
        use(lambda x: np.sum(np.sin(x * data)), np.ones(3))
        return weakref.ref(data)

    data = use_once()
    gc.collect()
    assert data() is None


def test_the_scratch_of_old_lengths_is_bounded(bytes_in_use, monkeypatch):
    monkeypatch.setattr(dispatcher, "_SCRATCH_KEPT", 4 * MB)
    x, compiled = np.zeros(MB // 8), jitgrad.jit(median)
    compiled(x)
    before = bytes_in_use()
    for _ in range(2):
        assert [compiled(x[start:]) for start in range(20)] == [0] * 20
    assert bytes_in_use() - before < 10 * MB


def test_a_thousand_lengths_compile_a_handful_of_times(monkeypatch):
    gradient, lengths = jitgrad.grad(smooth), range(17, 1017)
    gradient(np.ones(2))
    monkeypatch.setattr(dispatcher, "_interpret", None)
    modules = len(compiler._libraries)
    for length in lengths:
        x = np.linspace(0, 1, length)
        assert_allclose(gradient(x), smooth_slope(x), atol=1e-15)
    assert len(compiler._libraries) - modules <= 8


def test_lengths_that_keep_coming_back_stay_compiled_and_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(dispatcher, "_VARIANTS_KEPT", 3)
    monkeypatch.setattr(dispatcher, "_interpret", None)
    gradient = jitgrad.grad(recurrence)
    for _ in range(18):
        for length in range(30, 34):
            assert_allclose(gradient(np.ones(length)), recurrence_slope(np.ones(length)))
    assert len(gradient.dispatcher._variants) == 3


@pytest.mark.parametrize("steps", [2000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_deep_graph_needs_no_recursion(steps):
    x, slope = 1.0, 1.0
    for step in range(steps):
        x, slope = np.sin(x) + step, slope * np.cos(x)
    assert_allclose(jitgrad.value_and_grad(scenarios.unrolled)(1.0, steps), (x, slope), atol=1e-9)


def line_of_unrolled():
    return f"scenarios.py:{scenarios.unrolled.__code__.co_firstlineno + 3}: this function is too large"


@pytest.mark.parametrize("steps", [10**9, 200], ids=["in the function", "in its derivative"])
def test_too_large_a_graph_is_refused_at_the_users_line(steps, monkeypatch):
    for limit in range(985, 1001):  # the last straw may be on any line
        monkeypatch.setattr(trace, "MOST_NODES", limit)
        with pytest.raises(jitgrad.TraceError, match=line_of_unrolled()):
            jitgrad.grad(scenarios.unrolled)(1.0, steps)


def test_only_the_functions_own_operations_count_toward_their_limit(monkeypatch):
    monkeypatch.setattr(trace, "MOST_OPERATIONS", 400)
    assert np.isfinite(jitgrad.grad(jitgrad.grad(scenarios.unrolled))(1.0, 150))
    with pytest.raises(jitgrad.TraceError, match=line_of_unrolled()):
        jitgrad.jit(scenarios.unrolled)(1.0, 250)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_the_real_limit_is_reached_within_a_gigabyte():
    assert line_of_unrolled() in output_of(scenarios.run("too_large_a_graph"))
