"""Records whose arrays differ in length, and lists of them that change their length between calls."""

import numpy as np
import pytest
from rolled import assert_same, assert_slope, graph_of
from scipy import integrate, linalg, optimize, special

import jitgrad
from jitgrad.backends.cpu import target

P = np.array([1.0, 0.3])


def subjects(count, longest=6, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "dose": 2.0 + n,
            "times": np.sort(rng.uniform(0.1, 4, n)),
            "seen": rng.random(n),
            "inputs": rng.normal(size=(n, 2)),
            "listed": rng.random(n).tolist(),
        }
        for n in 2 + np.arange(count) % (longest - 1)
    ]


def covariance(p, times):
    return np.exp(-p[0] * (times[:, None] - times) ** 2) + p[1] * np.eye(len(times))


def gaussian_process(p, s):
    k = covariance(p, s["times"])
    return s["seen"] @ np.linalg.solve(k, s["seen"]) + np.linalg.slogdet(k)[1] + np.linalg.inv(k)[0, -1]


def by_cholesky(p, s):
    factor = np.linalg.cholesky(covariance(p, s["times"]))
    return np.sum(linalg.solve_triangular(factor, s["inputs"], lower=True) ** 2) + np.linalg.det(factor)


def choice(p, s):
    return special.logsumexp(s["inputs"] @ p) - np.median(s["inputs"] @ p)


def from_a_list(p, s):
    return np.sum((np.array(s["listed"]) - p[0] * s["seen"]) ** 2) + p[1] * np.mean(s["listed"])


def recurrence(p, s):
    state, total = np.zeros(2), 0.0
    for x, y in zip(s["inputs"], s["seen"], strict=True):
        state = np.tanh(state * p + x)
        total += (state[0] - y) ** 2
    return total


def root(p, s):
    return optimize.brentq(lambda z: np.sum(np.exp(z * s["seen"])) - 20 * p[0], -99, 99, xtol=1e-14)


def summed(term):
    return lambda p, records: sum(term(p, s) for s in records)


def residuals(p, records):
    parts = [s["seen"] - s["inputs"] @ p for s in records]
    return np.concatenate(parts)


def assert_is_rolled(function):
    compiled = jitgrad.jit(function)
    graph_of(compiled, P, subjects(12))
    assert not compiled.dispatcher.history.flow.causes


@pytest.mark.parametrize(
    "function",
    [*map(summed, [gaussian_process, by_cholesky, choice, from_a_list, recurrence, root]), residuals],
    ids=["solve", "cholesky", "choice", "list", "recurrence", "root", "residuals"],
)
def test_is_rolled_and_right(function, interpreted):
    assert_is_rolled(function)
    assert_same(jitgrad.jit(function)(P, subjects(10)), function(P, subjects(10)))
    assert_slope(function, P, subjects(10))


def test_arrays_that_a_loop_has_collected_are_still_the_records_own(interpreted):
    def function(p, records):
        parts, scaled = [], []
        for s in records:
            parts.append(s["seen"])
            scaled.append(s["inputs"] * p)
        parts[3][0] = 7.0
        return scaled[4], np.vstack(scaled), np.concatenate(parts)

    ours, theirs = subjects(10), subjects(10)
    assert_same((jitgrad.jit(function)(P, ours), ours), (function(P, theirs), theirs))


def test_matrices_from_small_to_large(interpreted):
    compiled, records = jitgrad.jit(summed(gaussian_process)), subjects(12, longest=13)
    assert_same(compiled(P, records), summed(gaussian_process)(P, records))
    assert not compiled.dispatcher.history.flow.causes


def test_a_matrix_that_fails_for_one_record():
    compiled, records = jitgrad.jit(summed(by_cholesky)), subjects(10)
    compiled(P, records)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.array([1.0, -0.9]), records)


def until_low(p, s):
    def low(t, y):
        return y[0] - 1

    low.terminal = True
    found = integrate.solve_ivp(
        lambda t, y: -p[0] * y, (0, 4), [s["dose"]], t_eval=s["times"], events=low, rtol=1e-9, atol=1e-11
    )
    return np.sum((found.y[0] - s["seen"][: len(found.t)]) ** 2) if len(found.t) else 0.0


def exactly_until_low(p, s):
    levels = s["dose"] * np.exp(-p[0] * s["times"])
    return np.sum(np.where(levels > 1, (levels - s["seen"]) ** 2, 0))


def test_an_ode_for_each_record_is_shared_among_threads(monkeypatch):
    found, shares = [], target.CpuTarget.shares
    monkeypatch.setattr(target.CpuTarget, "shares", lambda *args: found.append(shares(*args)) or found[-1])
    records = subjects(100, longest=40)
    got = jitgrad.value_and_grad(summed(until_low))(P, records)
    assert len(found) == 1 and found[0] > 1  # the loop and its adjoint are one
    wanted = jitgrad.value_and_grad(summed(exactly_until_low))(P, records)
    np.testing.assert_allclose(np.hstack(got), np.hstack(wanted), rtol=1e-6)


def test_the_number_of_records_may_change():
    def function(p, records):
        return summed(from_a_list)(p, records) / len(records) + records[-1]["dose"]

    compiled = jitgrad.jit(function)
    for count in range(20, 40):
        records = subjects(count, longest=9 + count % 7, seed=count)
        assert_same(compiled(P, records), function(P, records))
    assert len(compiled.dispatcher.variants) == 2


def test_the_last_records_of_a_list_that_grows(interpreted):
    def function(p, records):
        best = None
        for s in records[-12:]:
            best = s["dose"] * p if best is None else np.sin(best) + s["dose"]
        return best

    compiled = jitgrad.jit(function)
    for count in (20, 21, 22):
        assert_same(compiled(P, subjects(count)), function(P, subjects(count)))


def test_the_padding_of_a_solvers_times_is_no_special_point():
    def misfit(p, times):
        levels = integrate.odeint(lambda y, t: p[0] - y, [0.0], np.append(0, times))[1:, 0] / p[1]
        return np.sum(np.log(levels) ** 2)

    third = jitgrad.grad(lambda p, times: jitgrad.hessian(misfit)(p, times)[0, 0])
    compiled = jitgrad.jit(lambda p, records: np.array([third(p, x["times"])[0] for x in records]))
    records = subjects(9, longest=3)
    wanted = [np.sum(4 * np.log(-np.expm1(-x["times"]) / P[1]) - 6) for x in records]
    np.testing.assert_allclose(compiled(P, records), wanted, rtol=1e-5)
    assert not compiled.dispatcher.history.flow.capacity
