import functools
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
from jitgrad.backends.cpu import loader
from jitgrad.runtime import dispatcher, programs
from jitgrad.schedule import memory, overwrite
from jitgrad.tracer import budget

pytestmark = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
MB = 1 << 20


def modules_loaded():
    return max((int(x.tiers[-1].name.removeprefix("module")) for x in loader._libraries.values()), default=0)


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_machine_code_is_unloaded_once_nothing_uses_it(monkeypatch):
    def executable_mappings():
        with open("/proc/self/maps") as listing:
            return sum(line.split()[1][2] == "x" for line in listing)

    def power(n):
        return jitgrad.jit(lambda x: x**n)

    monkeypatch.setattr(programs, "_LIGHT_BYTES", 0)
    monkeypatch.setattr(loader, "_UNUSED_KEPT", 1)
    kept = power(2)
    assert kept(2.0) == 4
    before = executable_mappings()
    for n in [*range(3, 13), 3]:  # the last is loaded a second time
        gc.collect(1)
        assert power(n)(2.0) == 2**n
    assert executable_mappings() - before <= 3
    assert kept(3.0) == 9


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
    modules = modules_loaded()
    for length in lengths:
        x = np.linspace(0, 1, length)
        assert_allclose(gradient(x), smooth_slope(x), atol=1e-15)
    assert modules_loaded() - modules <= 8


def test_all_pairs_of_many_lengths_compile_a_handful_of_times():
    gradient = jitgrad.grad(lambda x: np.sum(np.exp(x[:, None] - x[None])))
    gradient(np.ones(2))
    modules = modules_loaded()
    for length in range(17, 1017, 13):
        x = np.linspace(0, 1, length)
        assert_allclose(gradient(x), np.exp(x) * np.exp(-x).sum() - np.exp(-x) * np.exp(x).sum(), atol=1e-9)
    assert modules_loaded() - modules <= 12  # with the pool of threads


def test_lengths_that_keep_coming_back_stay_compiled_and_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(dispatcher, "_VARIANTS_KEPT", 3)
    monkeypatch.setattr(dispatcher, "_interpret", None)
    gradient = jitgrad.grad(lambda x: recurrence(np.stack(list(x))))  # which needs the length itself
    for _ in range(18):
        for length in range(30, 34):
            assert_allclose(gradient(np.ones(length)), recurrence_slope(np.ones(length)))
    assert len(gradient.dispatcher.variants) == 3


@pytest.mark.parametrize("steps", [2000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_deep_graph_needs_no_recursion(steps):
    x, slope = 1.0, 1.0
    for step in range(steps):
        x, slope = np.sin(x) + step, slope * np.cos(x)
    with pytest.warns(jitgrad.PerformanceWarning, match="unrolled"):
        got = jitgrad.value_and_grad(scenarios.unrolled)(1.0, steps)
    assert_allclose(got, (x, slope), atol=1e-9)


@pytest.mark.parametrize("was_on", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(was_on):
    try:
        (gc.enable if was_on else gc.disable)()
        thresholds = gc.get_threshold()
        jitgrad.grad(smooth)(np.ones(1234 + was_on))
        assert (gc.isenabled(), gc.get_threshold()) == (was_on, thresholds)
    finally:
        gc.enable()


def test_the_last_of_hundreds_of_writes_wins():
    def fill(x):
        def write(a, step):
            number, place = step
            a[place] = x[number % 7] * number
            return a

        places = [*range(150), *range(149, 0, -2), *range(0, 150, 3)]
        return functools.reduce(write, enumerate(places), np.zeros(150))

    x = np.linspace(1, 2, 7)
    assert_allclose(jitgrad.jit(fill)(x), fill(x), rtol=0)


@pytest.mark.parametrize("visits", [0, 3])
def test_updates_are_copies_when_the_search_for_cycles_gives_up(visits, monkeypatch):
    def shuffle(x, places):
        a, seen = x * 2, visits
        for i in range(4):
            earlier = a.copy()
            a[places[i]] = x[i]
            seen = seen + np.sum(earlier * np.sin(a))
        return np.append(a, seen)

    monkeypatch.setattr(overwrite, "FIRST_VISITS", 0)
    monkeypatch.setattr(overwrite, "VISITS_PER_UPDATE", visits)
    x, places = np.linspace(1, 2, 30), np.array([7, 2, 7, 29])
    assert_allclose(jitgrad.jit(shuffle)(x, places), shuffle(x, places))


def test_blocks_that_are_alive_together_do_not_overlap():
    rng = np.random.default_rng(0)
    spans = np.sort(rng.integers(60, size=(300, 2))).tolist()
    lifetimes = {memory.Storage(int(rng.integers(2000))): span for span in spans}
    offsets, size = memory.pack(lifetimes)
    for time in range(60):
        alive = [x for x, (first, last) in lifetimes.items() if first <= time <= last]
        edges = [edge for x in sorted(alive, key=offsets.get) for edge in (offsets[x], offsets[x] + x.nbytes)]
        assert [*edges, size] == sorted([*edges, size])
    assert size < 0.8 * sum(x.nbytes for x in lifetimes)


def line_of_unrolled():
    return f"scenarios.py:{scenarios.unrolled.__code__.co_firstlineno + 3}: this function is too large"


@pytest.mark.parametrize("steps", [10**9, 200], ids=["in the function", "in its derivative"])
def test_too_large_a_graph_is_refused_at_the_users_line(steps, monkeypatch):
    for limit in range(985, 1001):  # the last straw may be on any line
        monkeypatch.setattr(budget, "MOST_NODES", limit)
        with pytest.raises(jitgrad.TraceError, match=line_of_unrolled()):
            jitgrad.grad(scenarios.unrolled)(1.0, steps)


def test_only_the_functions_own_operations_count_toward_their_limit(monkeypatch):
    monkeypatch.setattr(budget, "MOST_OPERATIONS", 400)
    assert np.isfinite(jitgrad.grad(jitgrad.grad(scenarios.unrolled))(1.0, 150))
    with pytest.raises(jitgrad.TraceError, match=line_of_unrolled()):
        jitgrad.jit(scenarios.unrolled)(1.0, 250)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_the_real_limit_is_reached_within_a_gigabyte():
    assert line_of_unrolled() in output_of(scenarios.run("too_large_a_graph"))
