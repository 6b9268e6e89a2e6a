"""Code that is not traced is not taken to be pure, and sees the state that plain Python would show it."""

import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agreement import X, assert_agrees, assert_follows
from scipy import linalg, optimize, signal, special, stats
from scipy.sparse.linalg import LinearOperator

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")
compiled = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
slow_path = pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
FORMULA_INPUT = np.ones(3)

DRAWS = {
    "sample": lambda rng: np.random.sample(3),
    "ranf": lambda rng: np.random.ranf(3),
    "rvs": lambda rng: stats.gamma.rvs(2.0, size=3),
    "rvs with a generator": lambda rng: stats.norm.rvs(size=3, random_state=rng),
    "distribution object": lambda rng: stats.Normal().sample(3, rng=rng),
    "mixed with others": lambda rng: np.random.rand() + np.random.sample(3) * np.random.rand(),
    "statistics": lambda rng: np.array(statistics.NormalDist().samples(3)),
    "changing size": lambda rng: rng.normal(size=3) * rng.normal(size=int(rng.integers(1, 4))).sum(),
}


@slow_path
@pytest.mark.parametrize("name", DRAWS)
def test_draws_of_any_library_follow_the_stream(name, traces):
    def draws(f):
        np.random.seed(0)
        statistics.random.seed(0)
        rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
        return [f(X) for _ in range(6)]

    rng = np.random.default_rng()
    plain = draws(lambda x: x * DRAWS[name](rng))
    np.testing.assert_allclose(draws(jitgrad.jit(lambda x: x * DRAWS[name](rng))), plain)
    assert len(traces) == 1 or name in ("statistics", "changing size")


@compiled
def test_a_size_that_is_an_argument_may_change():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    gradient = jitgrad.grad(lambda scale, n: np.sum(scale * rng.normal(size=n)))
    for n in (3, 4, 5, 3):
        assert gradient(1.0, n) == pytest.approx(twin.normal(size=n).sum())


@compiled
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, statistics.random.Random])
def test_a_seed_is_a_value(make, traces):
    def f(x, seed):
        rng, total = make(seed), 0.0
        for _ in range(30):
            total = 0.9 * total + x * rng.random()
        return total * rng.uniform(1, 2) + make(seed).random()

    traced = jitgrad.jit(f)
    assert [traced(2.0, seed) for seed in range(8)] == pytest.approx([f(2.0, seed) for seed in range(8)])
    assert len(traces) == 2


def test_so_is_a_seed_that_is_computed(traces):
    def f(x, epoch, keys):
        keys[1] += 1
        streams = np.random.default_rng(100 * epoch + 7), np.random.default_rng([3, epoch, keys[1]])
        return x * streams[0].normal() + streams[1].random()

    traced, ours, theirs = jitgrad.jit(f), np.arange(2), np.arange(2)
    assert [traced(2.0, n, ours) for n in range(8)] == pytest.approx([f(2.0, n, theirs) for n in range(8)])
    assert len(traces) == 2
    with pytest.raises(ValueError, match="negative"):
        traced(2.0, -1, ours)


@compiled
def test_a_pure_call_is_made_once(monkeypatch):
    calls = []
    gradient = jitgrad.grad(lambda x: x @ special.roots_legendre(3)[1])
    gradient(X)
    monkeypatch.setattr(linalg, "eigvals_banded", lambda *args, **options: calls.append(1))
    np.testing.assert_allclose(gradient(X), [5 / 9, 8 / 9, 5 / 9])
    assert not calls


@compiled
def test_files_and_the_environment_are_read_again(tmp_path, monkeypatch):
    file = tmp_path / "weight.txt"
    file.write_text("1.0")
    monkeypatch.setenv("WEIGHT", "1")
    assert_follows(lambda: np.loadtxt(str(file))[()], lambda: file.write_text("2.0"))
    assert_follows(lambda: json.loads(file.read_text()), lambda: file.write_text("3.0"))
    assert_follows(lambda: float(os.getenv("WEIGHT")), lambda: monkeypatch.setenv("WEIGHT", "2"))


@compiled
def test_a_step_has_its_effect_once_though_a_later_guard_fails():
    counter = itertools.count(1)

    @jitgrad.jit
    def f(x):
        n = next(counter)
        return n * x[0] if x[0] > 0 else -n * np.ones(n % 2 + 1).sum()

    found = [f(X * sign) for sign in (1, 1, -1, -1, 1, -1)]
    assert found == pytest.approx([0.7, 1.4, -6, -4, 3.5, -6]) and next(counter) == 7


@slow_path
def test_callbacks_are_run_again_wherever_they_are_held():
    limit = types.SimpleNamespace(low=1.0)

    def least():
        constraint = {"type": "ineq", "fun": lambda t: t[0] - limit.low}
        return round(optimize.minimize(lambda t: t[0] ** 2, [9.0], constraints=constraint).x[0], 5)

    assert_follows(least, lambda: setattr(limit, "low", 2.0))


class Model:
    def __init__(self):
        self.w, self.order = np.ones(3), 3
        self.operator = LinearOperator((3, 3), matvec=lambda v: self.w * v, dtype=float)

    @functools.lru_cache  # noqa: B019
    def term(self, n):
        return self.w[n] ** 2

    @functools.lru_cache  # noqa: B019
    def basis(self):
        return np.arange(1.0, self.order + 1)

    def cleared(self, x):
        self.w = x
        Model.term.cache_clear()
        return self.term(0) + self.term(1) * self.term(0)

    def unrelated(self, x):
        self.w = x
        return self.w @ self.basis()

    def through_an_operator(self, x):
        self.w[:] = x
        return np.sum(self.operator.matvec(np.ones(3)) ** 2)

    def through_eval(self, x):
        global FORMULA_INPUT
        FORMULA_INPUT = x
        return eval("np.sum(FORMULA_INPUT**2)")

    def skips_an_equal_value(self, x):
        if not np.array_equal(self.w, x):
            self.w = x.copy()
        return np.sum(self.w**2)


@compiled
@pytest.mark.parametrize("name", ["cleared", "unrelated", "through_an_operator", "through_eval"])
def test_what_the_call_has_stored_is_seen_with_its_gradient(name):
    assert_agrees(getattr(Model(), name))


def test_a_setter_that_skips_an_equal_value_keeps_the_gradient():
    gradient = jitgrad.grad(Model().skips_an_equal_value)
    np.testing.assert_allclose([gradient(X), gradient(X)], [2 * X] * 2)


def sharing():
    array = np.ones((3, 1))
    frame = pd.DataFrame(array, copy=False)

    def f(x):
        array[:, 0] = x
        return (frame**2).sum().sum()

    return f


def uncleared():
    model = Model()

    def f(x):
        model.w = x
        return model.term(0)

    return f


def uncleared_after_a_barrier():
    model, lock = Model(), threading.Lock()

    def f(x):
        model.w = 2 * x
        with lock:
            return model.term(0)

    return f


@slow_path
@pytest.mark.parametrize("make", [sharing, uncleared, uncleared_after_a_barrier])
def test_stored_values_are_shown_to_untraced_code_but_their_gradients_are_not_lost(make):
    assert jitgrad.jit(make())(X) == pytest.approx(make()(X))
    with pytest.raises(jitgrad.TraceError, match=r"test_untraced_code.py:\d+: .*would not see the gradient"):
        jitgrad.grad(make())(X)


@slow_path
def test_the_trace_sees_what_untraced_code_changes():
    def make():
        state = types.SimpleNamespace(count=0, array=np.ones(3))

        def changes():
            while True:
                state.count += 10
                state.array *= 2
                yield

        step = changes()

        def f(x):
            state.count += 1
            before = state.array * x
            next(step)
            return before + state.array * state.count

        return f

    plain, traced = make(), jitgrad.jit(make())
    for _ in range(3):
        np.testing.assert_allclose(traced(X), plain(X))


@slow_path
def test_writes_under_a_lock_are_made_before_its_release():
    state, lock, total = {"calls": 0}, threading.Lock(), np.zeros(1)

    @jitgrad.grad
    def gradient(x):
        with lock:
            state["calls"] += 1
            total[0] += 1
        return np.sum(x**2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: gradient(X), range(60)))
    assert state["calls"] == total[0] == 60


def test_strides_reach_the_memory_around_a_view():
    def f(x):
        both = np.concatenate([x[::-1], x[1:]])
        return np.sum((np.lib.stride_tricks.as_strided(both[2:], (3, 3), (-8, 8)) @ x) ** 2)

    assert_agrees(f)
    with pytest.raises(jitgrad.TraceError, match="outside the memory"):
        jitgrad.jit(lambda x: np.lib.stride_tricks.as_strided(x, (4,), (8,)))(X)


@pytest.mark.parametrize("freeze", [stats.multivariate_normal, stats.multivariate_t])
def test_a_frozen_distribution_keeps_the_matrix_that_it_was_made_with(freeze):
    matrix = np.eye(3) + 0.2
    frozen = freeze(np.zeros(3), matrix)
    matrix *= 2
    assert jitgrad.jit(lambda x: frozen.logpdf(x))(X) == pytest.approx(frozen.logpdf(X), rel=1e-12)


SIGNALS = np.random.default_rng(0).normal(size=(2, 128))


@compiled
@pytest.mark.parametrize(
    "f",
    [
        lambda x: optimize.rosen(x),
        lambda x: stats.gengamma.logpdf([0.5, 2.0], x[0], x[2]).sum(),
        lambda x: signal.coherence(SIGNALS[0], x[::2] @ SIGNALS, nperseg=32)[1].mean(),
        lambda x: x @ x * (not np.ma.isMaskedArray(x)),
    ],
)
def test_a_librarys_python_is_traced_where_it_has_no_rule(f):
    assert_agrees(f)


def test_python_is_a_library_where_its_prefix_is_a_link(tmp_path):
    """As with Homebrew."""
    (tmp_path / "link").symlink_to(sys.base_prefix)
    program = f"""
import sys
sys.base_prefix = sys.base_exec_prefix = {str(tmp_path / "link")!r}
import json
from jitgrad.tracer.provenance import is_library_file
assert is_library_file(json.__file__)
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(jitgrad.__file__).parents[1], check=True)
