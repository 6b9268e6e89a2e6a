"""A plan from the disk serves just the graphs that it was made for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jitgrad
from jitgrad.backends import cpu, disk_cache, plan_cache
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.runtime import programs
from jitgrad.tracer import wrap

X = np.linspace(0.1, 1, 40)


@pytest.fixture
def afresh(monkeypatch, tmp_path):
    """Calls a function as a new process would. It gives the result, and whether that needed the scheduler."""
    monkeypatch.setenv("JITGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plan_cache, "SMALLEST_GRAPH", 0)
    scheduled = []
    monkeypatch.setattr(cpu, "schedule", lambda *args, real=cpu.schedule: scheduled.append(1) or real(*args))

    def call(function, *args):
        monkeypatch.setattr(programs, "_programs", type(programs._programs)())
        scheduled.clear()
        return jitgrad.jit(function)(*args), bool(scheduled)

    return call


def model(x, rows):
    a = np.outer(x, x) + np.diag(x + np.arange(40.0))
    for _ in range(12):
        x = np.sort(np.tanh(np.linalg.solve(a @ a, x)))
    return np.sum(special.gammainc(2.5, x[rows] ** 2))


def test_a_second_process_needs_no_scheduler_and_gets_the_same_bits_and_errors(afresh):
    gradient, rows = jitgrad.grad(model), np.array([3, 5])
    (first, was_scheduled), (second, is_scheduled) = afresh(gradient, X, rows), afresh(gradient, X, rows)
    assert was_scheduled and not is_scheduled and first.any()
    assert_array_equal(first, second)
    with pytest.raises(IndexError):
        afresh(gradient, X, rows + 40)
    kept = jitgrad.jit(gradient)
    kept(X, rows)
    found = jitgrad.explain(kept, X, rows)
    assert all(found.code) and __file__ in str(found)


def looped(steps):
    def function(x):
        for _ in range(steps):
            x = np.sin(x[::-1])
        return x

    return function


def writing(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x * 0.3, lambda x: x * 0.7),
        (lambda x: np.copysign(x, 0.0), lambda x: np.copysign(x, -0.0)),
        (lambda x: x[1:20], lambda x: x[2:21]),
        (lambda x: x.reshape(4, 10).max(1), lambda x: x.reshape(4, 10).min(1)),
        (lambda x: np.fft.fft(x + 0j), lambda x: np.fft.ifft(x + 0j, norm="forward")),
        (special.dawsn, special.erfi),
        (looped(30), looped(31)),
        (lambda x: x + 1, writing),
    ],
)
def test_graphs_that_differ_a_little_have_their_own_plans(afresh, one, other):
    for _ in range(2):
        for function in (one, other):
            given, plain = X.copy(), X.copy()
            assert_allclose(afresh(function, given)[0], function(plain), rtol=1e-12, atol=1e-14)
            assert_array_equal(given, plain)


def test_other_strides_and_another_version_have_their_own_plans(afresh, monkeypatch):
    assert [afresh(np.cumsum, x)[1] for x in (X, X, X[::-1], X[::-1])] == [True, False, True, False]
    monkeypatch.setattr(disk_cache, "_package_digest", lambda: "edited")
    assert afresh(np.cumsum, X)[1]


def test_the_users_own_code_is_never_recalled(afresh, monkeypatch):
    monkeypatch.setitem(ELEMENTWISE, "scaled", None)
    for factor in (2.0, 3.0):
        scaled = Elementwise("scaled", None, [None], expand=lambda x, k=factor: x * k)
        assert_array_equal(afresh(lambda x, op=scaled: wrap(op(x.node)), X)[0], factor * X)

        opaque = jitgrad.custom_jvp(lambda x, k=factor: np.frombuffer(x.tobytes()) * k)
        opaque.defjvps(lambda tangent, result, x: tangent)
        assert_allclose(afresh(lambda x, f=opaque: np.sin(f(x)), X)[0], np.sin(factor * X))
