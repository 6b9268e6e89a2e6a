"""Loops whose lists and state take shape at steps that depend on data."""

import collections
import types

import numpy as np
import pytest
from rolled import assert_runs_as_python, assert_same, assert_slope, graph_of, size_of

import jitgrad

P = np.array([0.7, 0.4, 0.3])


def series(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


def exceedances(p, x):
    found, places = [], []
    for i, value in enumerate(x):
        if value > p[1]:
            found.append(np.sqrt(value - p[1]))
            places.append((i, len(found)))
    return np.mean(found) if found else 0.0, np.array(found), np.array(places), len(found), sum(found)


def filtered(p, x):
    return np.array([np.log(p * value) for value in x if value > 0])


def by_either_arm(p, x):
    items = [p[0] * 1]
    for value in x:
        if value > 0.5:
            items.append(value * p[1])
            items.append(items[-1] + items[-2])
        elif value < -0.5:
            items.append(items[-1] * p[2])
    return np.array(items), items[-1], np.array(items[1:])


def close_pairs(p, x):
    pairs = []
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < p[0]:
                pairs.append((i, j))
    total = 0.0
    for i, j in pairs:
        total += np.cos(p[1] * (x[i] - x[j]))
    return total


def local_lists(p, x):
    total = 0.0
    for a in x:
        near = [p[0] * b for b in x if abs(a - b) < p[1]]
        total += np.max(near) / len(near)
    return total


def until_converged(p, x):
    y, path = 5 + abs(x[0]), []
    while y > 1:
        y = y * (0.85 + 0.1 * p[0])
        path.append(y)
    return np.sum(np.diff(np.array(path)) ** 2) + path[-2]


def spaced_peaks(p, x):
    peaks = []
    for i, value in enumerate(x):
        if i > 4 and value > p[1] and (not peaks or value * p[0] > peaks[-1] - 1):
            peaks.append(value * p[0])
    return np.array(peaks)


def first_crossing(p, x):
    level, crossed, history = 0.0, None, []
    for i, value in enumerate(x):
        level = level + p[0] * value**2
        if crossed is None and level > 6:
            crossed = i - (level - 6) / value**2
        history.append(level)
    return crossed, np.array(history), i


def read_only_afterwards(p, x):
    last = None
    for i in range(len(x)):
        if i > 4 and x[i] > p[1]:
            last = x[i] * p
    return last


def ledger(p, x):
    totals, level = collections.defaultdict(float), 0.0
    for value in x:
        level += abs(value)
        totals["all"] += value * p[0]
        if level > 5:
            totals["late"] += value * p[1]
        if level > 9:
            totals["later"] += value * p[2]
    return list(totals.items())


def stages(p, x):
    state, y, i = types.SimpleNamespace(stage="rising"), 0.0, 0
    while i < len(x):
        y += p[0] * abs(x[i]) if state.stage == "rising" else -p[1]
        if y > 3:
            state.stage = "falling"
        i += 1
    return y, state.stage


def toggling(p, x):
    side, total = "low", 0.0
    for value in list(x):
        total += value * (p[0] if side == "low" else p[1])
        side = "low" if value < 0 else "high"
    return total


def edited_afterwards(p, x):
    rows, arrays = [], []
    for value in x:
        if value > 0:
            rows.append([value, p[0]])
            arrays.append(value * p)
    rows[-1][1] = p[2]
    arrays[-1][0] = 7
    for row in rows:
        row[0] += 1
    arrays[0] *= 2
    return np.array(rows), np.array(arrays)


def never(p, x):
    found, seen = [], None
    for value in x:
        if value > 100:
            found.append(p * value)
            seen = value
    return np.array(found), sum(found), seen, len(found)


def binomial_tree(p, x):
    steps, up = len(x), 1 + p[1] / 10
    value = np.maximum(1.01 - up ** (2.0 * np.arange(steps + 1) - steps), 0)
    for i in range(steps - 1, -1, -1):
        prices = up ** (2.0 * np.arange(i + 1) - i)
        value = np.maximum(0.99 * (p[2] * value[1:] + (1 - p[2]) * value[:-1]), 1.01 - prices)
    return value[0]


def de_casteljau(p, x):
    points = np.outer(p, x)
    while points.shape[1] > 2:
        points = p[0] * points[:, :-1] + (1 - p[0]) * np.sqrt(1 + points[:, 1:] ** 2)
    return points


def queue(p, x):
    waiting, total = p[0] * x, 0.0
    original = waiting
    for i in range(len(x) - 3):
        total += waiting[0] * np.var(waiting) + np.sum(waiting * x[i:])
        waiting = waiting[1:]
    return total, waiting, original


def queue_that_writes(p, x):
    waiting = original = p[0] * x
    for _ in range(len(x) - 3):
        waiting = waiting[1:]
        waiting *= p[1] + 0.5
    return waiting, original


def growing_windows(p, x):
    y = p[0] * x
    for i in range(2, len(x)):
        y[:i] += 0.01 * np.cumsum(y[:i]) * np.exp(-p[1] * np.arange(i)) + np.std(y[:i])
    return y


def stale_temporary(p, x):
    part = x * p[0]
    for value in x:
        part = p * value
    return part


ROLLED = [
    exceedances, filtered, by_either_arm, close_pairs, local_lists, until_converged, spaced_peaks,
    first_crossing, read_only_afterwards, ledger, stages, binomial_tree, de_casteljau, queue,
    growing_windows, stale_temporary,
]  # fmt: skip


@pytest.mark.parametrize("function", [*ROLLED, toggling, edited_afterwards, never, queue_that_writes])
def test_gives_pythons_result_and_its_slope(function, interpreted):
    compiled, length = jitgrad.jit(function), 40 if function is toggling else 20
    for seed in range(4):
        assert_runs_as_python(function, P, series(length, seed), compiled=compiled)
    assert_slope(function, P, series(length))
    if function in ROLLED:
        assert len(compiled.dispatcher.variants) <= 2


@pytest.mark.parametrize("function", [x for x in ROLLED if x is not close_pairs])
def test_graph_does_not_grow(function, interpreted):
    sizes = [size_of(graph_of(jitgrad.jit(function), P, series(n)).roots) for n in (20, 60)]
    assert sizes[1] <= sizes[0] + 5


def test_an_empty_list_raises_as_in_python(interpreted):
    compiled = jitgrad.jit(lambda x: np.max([value for value in x if value > 0]))
    assert compiled(series(20)) == series(20).max()
    with pytest.raises(ValueError, match="zero-size"):
        compiled(-abs(series(20)))


def test_compiled(device):
    def both(p, x):
        return exceedances(p, x)[0] + first_crossing(p, 2 * x)[0]

    compiled, gradient = jitgrad.jit(both, device=device), jitgrad.grad(both, device=device)
    for seed in range(3):
        x = series(20, seed)
        assert_same(compiled(P, x), both(P, x))
        slopes = [(both(P + h, x) - both(P - h, x)) / 2e-6 for h in 1e-6 * np.eye(3)]
        np.testing.assert_allclose(gradient(P, x), slopes, rtol=1e-5)
