import dataclasses
import inspect

import numpy as np
import pytest
from rolled import assert_runs_as_python, assert_same, assert_slope, graph_of, size_of

import jitgrad
from jitgrad import checkpoint, cond, grad, jit, scan, while_loop
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.region import LOOP

P, X = np.array([0.7, 0.4]), np.random.default_rng(0).normal(size=12)


@dataclasses.dataclass
class State:
    level: float
    history: tuple


def containers(p, x):
    def step(state, item):
        level = np.tanh(p[0] * state["s"].level + item["a"]) * item["b"][0]
        after = {"s": State(level, (state["s"].history[0] * p + level,)), "n": state["n"] + 1}
        return after, (level, {"all": after["s"].history[0]}, None)

    last, ys = scan(step, {"s": State(0.0, (np.ones(2),)), "n": 0}, {"a": x, "b": np.stack([x, x], 1)})
    return last["s"].level, last["n"], ys


def reversed_scan(p, x):
    return scan(lambda h, v: (p[0] * h + v, h * p), p[1], x, reverse=True)


def by_length(p, x):
    return scan(lambda h, _: (np.sin(h) * p + x[0], None), p, None, length=len(x))


def nested(p, x):
    def root(a):
        return while_loop(lambda r: np.abs(r * r - a) > 1e-13, lambda r: 0.5 * (r + a / r), 1.0)

    def inner(h, v):
        return scan(lambda g, w: (0.5 * g + v * w * p[1], g), h, x[:3])[0]

    def step(h, v):
        return cond(v > 0, lambda h: h * p[0] + root(v * p[0]), lambda h: checkpoint(inner)(h, v), h), h

    return scan(step, p[0], x)


def python_inside_scan(p, x):
    filled = np.zeros(len(x))

    def step(t, v):
        if v > 0:
            filled[t] = v * p[0]
        return t + 1, t

    return scan(step, 0, x), filled


def gradient_inside_scan(p, x):
    slope = grad(lambda h, v: np.sin(h * v) if h > 0 else h * h)
    return scan(lambda h, v: (h - p[0] * slope(h, v), h), p[1], x)


CASES = [containers, reversed_scan, by_length, nested, python_inside_scan, gradient_inside_scan]


@pytest.mark.parametrize("function", CASES)
def test_agrees_with_itself_outside_a_trace(function, interpreted):
    assert_runs_as_python(function, P, X)
    assert_slope(function, P, X)
    short, long = (size_of(graph_of(jit(function), P, x).roots) for x in (np.tile(X, 2), np.tile(X, 6)))
    assert long <= short + 5


def test_scan_means_the_loop_in_its_docstring():
    last, ys = scan(lambda total, v: (total + v, total), 0.0, np.array([1.0, 2.0, 4.0]))
    assert_same((last, ys), (np.float64(7), np.array([0.0, 1, 3])))
    last, ys = scan(lambda total, v: (total + v, total), 0.0, np.array([1.0, 2.0, 4.0]), reverse=True)
    assert_same((last, ys), (np.float64(7), np.array([6.0, 4, 0])))


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_very_short_scans(steps, interpreted):
    assert_runs_as_python(reversed_scan, P, X[:steps])
    assert reversed_scan(P, X[:steps])[1].shape == (steps, 2)


def test_compiled(device):
    slopes, ys = grad(nested, has_aux=True, device=device)(P, X)
    assert_same(ys, nested(P, X)[1])
    differences = [(nested(P + h, X)[0] - nested(P - h, X)[0]) / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(slopes, differences, rtol=1e-6)


def test_second_derivative_of_a_while_loop():
    def root(a):
        return while_loop(lambda x: np.abs(x * x - a) > 1e-14 * a, lambda x: 0.5 * (x + a / x), a)

    assert grad(grad(root))(4.0) == pytest.approx(-1 / 32)


@pytest.mark.parametrize("run", [lambda f: f, jit], ids=["plain", "traced"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h: np.append(h, 1.0), r"float64\[2\] into float64\[3\]"),
        (lambda h: h.astype(np.float32), r"float64\[2\] into float32\[2\]"),
        (lambda h: (h, h), "structure"),
    ],
)
def test_a_carry_that_changes_is_an_error_at_the_users_line(run, change, message, interpreted):
    def scanned(p, x):
        return scan(lambda h, v: (change(h), v), p, x)

    def repeated(p, x):
        return while_loop(lambda h: x[0] > 0, change, p)

    for function in (scanned, repeated):
        with pytest.raises(jitgrad.TraceError, match=message) as caught:
            run(function)(P, X)
        assert f"{__file__}:{inspect.getsourcelines(function)[1] + 1}" in str(caught.value)


def test_python_numbers_adapt_to_the_carry(interpreted):
    def f(x):
        return scan(lambda h, v: ((h[0] + v, 1.0), None), (0, x[0]), x)[0]

    assert [x.dtype for x in assert_runs_as_python(f, X.astype(np.float32))(X.astype(np.float32))] == [
        "f4"
    ] * 2


@pytest.mark.parametrize("arguments", [(None,), (X, 5), ((X, X[1:]),), (1.0,)])
def test_scan_needs_one_length(arguments):
    with pytest.raises(ValueError, match="scan"):
        scan(lambda h, v: (h, v), 0.0, *arguments)


def test_cond_is_one_program_for_both_outcomes(interpreted):
    f = grad(lambda x: cond(x > 0, np.sqrt, lambda x: x * x, x))
    assert [f(4.0), f(-3.0), f(1.0)] == [0.25, -6, 0.5]
    assert len(f.dispatcher.variants) == 1


def test_a_costly_arm_is_a_real_branch():
    def f(x):
        return cond(x[0] > 0, lambda: np.sum(np.sqrt(x) * np.exp(x)), lambda: x[1])

    x = np.linspace(0.1, 1, 20_000)
    assert any(node.op is LOOP for node in ordered(graph_of(jit(f), x).roots))
    assert_same(grad(f)(x), np.exp(x) * (np.sqrt(x) + 0.5 / np.sqrt(x)))
    assert_same(grad(f)(-x), np.eye(1, len(x), 1)[0])


def test_checkpoint_changes_only_the_graph(interpreted):
    def layer(x, p):
        return {"y": np.tanh(np.exp(x) * p[0]), "same": p}

    def f(p, x):
        out = checkpoint(layer)(x, p=p)
        return np.sum(out["y"] ** 2) * out["same"][1]

    assert_runs_as_python(f, P, X)
    assert_slope(f, P, X)
    assert any(node.op is LOOP for node in ordered(graph_of(grad(f), P, X).roots))


def test_scan_is_rolled_in_a_function_without_source(interpreted):
    names = {"np": np, "scan": scan}
    exec("def f(p, x): return scan(lambda h, v: (np.tanh(p[0] * h + v) if v > 0 else h, h), p[1], x)", names)
    compiled = assert_runs_as_python(names["f"], P, X)
    assert size_of(graph_of(compiled, P, np.tile(X, 9)).roots) < 40
