"""What loops do over many calls: errors, draws, effects, and how often they are traced."""

import inspect
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from models import MODELS
from rolled import assert_runs_as_python, assert_same, graph_of, size_of

from jitgrad import PerformanceWarning, grad, jit, scan, value_and_grad, while_loop
from jitgrad.frontend.control import rolling
from jitgrad.ir.loops import region
from jitgrad.tracer import evaluation

X = np.random.default_rng(0).normal(size=40)


def variants(compiled):
    return len(compiled.dispatcher.variants)


def assert_names_line(error, function, marker):
    lines, first = inspect.getsourcelines(function)
    line = first + next(n for n, text in enumerate(lines) if marker in text)
    assert f"{__file__}:{line}" in " ".join([str(error), *getattr(error, "__notes__", ())])


@pytest.mark.parametrize("model", MODELS)
def test_model_is_rolled_and_has_the_right_gradient(model):
    loss, theta, *data = model(np.random.default_rng(0), 600)
    compiled, direction = value_and_grad(loss), np.random.default_rng(1).normal(size=theta.shape)
    value, slopes = compiled(theta, *data)
    up, down = (loss(theta + h * direction, *data) for h in (1e-6, -1e-6))
    assert value == pytest.approx(loss(theta, *data), rel=1e-10)
    assert np.sum(slopes * direction) == pytest.approx((up - down) / 2e-6, rel=1e-5)
    assert size_of(graph_of(compiled, theta, *data).roots) < 1000


def lookup(table, indices, uses):
    total = 0.0
    for index, use in zip(indices, uses, strict=True):
        if use:
            total += table[index]  # fails
        table[0] += 1
    return total


def lookup_by_scan(table, indices, uses):
    def step(total, item):
        return total + (table[item[0]] if item[1] else 0.0), None  # fails

    return scan(step, 0.0, (indices, uses))[0]


@pytest.mark.parametrize("function", [lookup, lookup_by_scan])
def test_bad_index_is_raised_only_where_its_step_and_branch_run(function, device):
    compiled, indices, uses = jit(function, device=device), np.arange(20) % 5, np.ones(20, bool)
    assert_runs_as_python(function, X[:5], indices, uses, compiled=compiled)
    indices[[13, 17]], uses[13] = (77, 99), False
    ours, theirs = X[:5].copy(), X[:5].copy()
    with pytest.raises(IndexError, match="index 99 is out of bounds") as caught:
        compiled(ours, indices, uses)
    assert_names_line(caught.value, function, "# fails")
    with pytest.raises(IndexError):
        function(theirs, indices, uses)
    assert_same(ours, theirs)
    uses[17] = False
    assert_runs_as_python(function, X[:5], indices, uses, compiled=compiled)
    assert variants(compiled) == 1


def test_singular_matrix_and_raise_in_nested_loops(interpreted):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                if x[j] > 50:
                    raise ValueError(f"{x[j]} at {i}, {j}")
                total += np.linalg.solve(np.array([[x[i], 1.0], [1.0, x[j]]]), np.ones(2))[0]  # singular
        return total

    compiled, x = assert_runs_as_python(f, X[:12]), X[:12].copy()
    x[[4, 9]] = 2, 0.5
    with pytest.raises(np.linalg.LinAlgError) as caught:
        compiled(x)
    assert_names_line(caught.value, f, "# singular")
    x[6] = 60
    with pytest.raises(ValueError, match=r"60\.0 at 7, 6"):
        compiled(x)


def test_steps_after_a_break_raise_nothing(interpreted):
    def f(x):
        for t in range(2 * len(x)):
            if x[t] > 1:
                break
        return t

    compiled = assert_runs_as_python(f, X)
    with pytest.raises(IndexError, match="index 40"):
        compiled(-np.abs(X))


def test_new_branch_patterns_and_step_counts_need_no_trace(interpreted):
    def f(x):
        total = 0.0
        for value in x:
            total += value**2 if value > 0 else np.sin(value)
        while total > 0.5:
            total /= 2
        return total

    compiled = jit(f)
    for seed in range(8):
        assert_runs_as_python(f, np.random.default_rng(seed).normal(1, 2, 20), compiled=compiled)
    assert variants(compiled) == 1


def test_a_length_given_as_an_argument_is_traced_only_as_it_doubles(interpreted):
    def f(x, n):
        for k in range(n):
            x = np.sin(x) + 0.01 * k
        return x

    compiled = jit(f)
    for n in [*range(20, 60), 0, 3]:
        assert_runs_as_python(f, 0.5, n, compiled=compiled)
    assert variants(compiled) <= 5


def test_capacity_grows_and_is_remembered():
    def f(x, limit):
        return while_loop(lambda y: y < limit, lambda y: y + x, 0.0)

    compiled = grad(f)
    assert [compiled(1.0, limit) for limit in (5.0, 3000.0)] == [5, 3000]
    before = variants(compiled)
    assert [compiled(1.0, limit) for limit in (2000.0, 7.0, 4000.0)] == [2000, 7, 4000]
    assert variants(compiled) == before


def test_capacity_of_an_inner_loop_grows(interpreted):
    def f(x):
        total = 0.0
        for value in x:
            for _ in range(int(value)):
                total += 0.5
            while value > 1:
                value -= 1.5
                total += value
        return total

    assert_runs_as_python(f, np.linspace(0, 150, 10), compiled=assert_runs_as_python(f, X[:10]))


def test_branches_outside_loops_are_merged_once_they_keep_flipping(interpreted):
    def clipped(value):
        if value > 0:
            return np.sqrt(value)
        return 0.1 * value

    def f(x):
        if x[0] > 100:
            raise ValueError("too large")
        return sum(clipped(value) for value in x) + (x[0] if x[1] > x[2] else x[3])

    compiled, rng = jit(f), np.random.default_rng(0)
    for _ in range(60):
        assert_runs_as_python(f, rng.normal(size=7), compiled=compiled)
    assert variants(compiled) <= 8
    with pytest.raises(ValueError, match="too large"):
        compiled(np.full(7, 200.0))


DRAWS = [
    lambda rng: rng.normal(),
    lambda rng: rng.normal(1.0, 2.0, size=(2, 3)).sum() + rng.normal(1.0, 2.0),
    lambda rng: rng.uniform() * rng.standard_normal(2)[1] + rng.poisson(3.0),
    lambda rng: sum(k * rng.exponential(2.0) for k in range(10)),
    lambda rng: rng.choice(5) + rng.choice([1.5, 2.5]),
    lambda rng: rng.normal() if rng.random() < 0.5 else 0.0,
]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("draw", DRAWS)
def test_draws_follow_numpys_stream(draw, make, interpreted):
    def f(x, rng):
        level = rng.random()
        for value in x:
            level = 0.5 * level + value * draw(rng)
        return level + rng.random()

    compiled, ours, theirs = jit(f), make(0), make(0)
    for _ in range(3):
        assert_same(compiled(X[:12], ours), f(X[:12], theirs))
    if draw is not DRAWS[-1]:
        assert size_of(graph_of(compiled, X, ours).roots) < 60


def test_global_generators(interpreted):
    def f(x):
        t = 0
        while t < 30:
            x = 0.5 * x + np.random.randn()
            t += 1
        for _ in range(30):
            x = 0.5 * x + random.gauss(0, 1)
        return x

    def results(function):
        np.random.seed(1)
        random.seed(1)
        return [function(1.0) for _ in range(3)]

    assert results(jit(f)) == pytest.approx(results(f))
    assert size_of(graph_of(jit(f), 1.0).roots) < 30


class Filter:
    steps = 0

    def __init__(self):
        self.level, self.log, self.counts = 0.0, [], np.zeros(3)

    def __call__(self, x):
        for t, value in enumerate(x):
            self.level = 0.5 * self.level + value
            self.log.append(self.level)
            self.counts[t % 3] += 1
            Filter.steps += 1
        return self.level


def test_effects_on_objects_outside_happen_once_a_call(interpreted, monkeypatch):
    monkeypatch.setattr(Filter, "steps", 0)
    ours, theirs = Filter(), Filter()
    compiled = jit(ours)
    for _ in range(3):
        assert_same(compiled(X), theirs(X))
    assert_same(vars(ours), vars(theirs))
    assert Filter.steps == 6 * len(X)


def test_a_loop_that_prints_shows_every_step(interpreted, capsys):
    def f(x):
        for t in range(12):
            x = x * 2
            print(t, x)
        return x

    jit(f)(1.0)
    assert capsys.readouterr().out == "".join(f"{t} {2.0 ** (t + 1)}\n" for t in range(12))


@pytest.mark.parametrize("place", ["before", "inside", "after"])
def test_foreign_effects_happen_once(place, interpreted, tmp_path):
    path = tmp_path / "log"

    def note(text):
        with open(path, "a") as file:
            file.write(text)

    def f(x):
        grid = x.reshape(-1, 2) * 1
        if place == "before":
            note("b")
        for t, row in enumerate(grid):
            row += t
            if place == "inside" and t % 7 == 3:
                note("i")
        if place == "after":
            note("a")
        grid[-1] = 0
        return row * 1, while_loop(lambda y: y < 100, lambda y: y + 1, x[0])

    wanted, text = f(X), path.read_text()
    with pytest.warns(PerformanceWarning):
        assert_same(jit(f)(X), wanted)
    assert path.read_text() == 2 * text


def test_a_million_steps_are_traced_a_few_times_and_never_interpreted(monkeypatch):
    def f(p, x):
        levels = [p]
        for value in x:
            levels.append(0.5 * levels[-1] + value)
        t, total = 0, 0.0
        while t < len(x):
            total += x[t] * p
            t += 1
        return np.mean(levels) + total if levels[-1] > 0 else 0.0

    runs, run = [], rolling.Attempt._run
    monkeypatch.setattr(rolling.Attempt, "_run", lambda self: runs.append(self) or run(self))
    monkeypatch.setattr(region.LOOP, "evaluate", None)
    assert grad(f)(1.0, np.ones(10**6)) == pytest.approx(10**6 + 2 / (10**6 + 1), rel=1e-13)
    assert len(runs) <= 8
    assert evaluation._compiled.cache_info().currsize


def test_ctrl_c_stops_a_loop_that_never_ends(tmp_path):
    script = tmp_path / "endless.py"
    script.write_text(
        "import signal, jitgrad\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job starts without it
        "@jitgrad.jit\n"
        "def f(x):\n"
        "    while x > 0:\n"
        "        x = x * 0.5 + 1 if x < 9 else -1.0\n"
        "    return x\n"
        "try:\n"
        "    print(f(10.0), flush=True)\n"
        "    f(1.0)\n"
        "except KeyboardInterrupt:\n"
        "    print(f(10.0))\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "-1.0\n"
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:  # Python drops a Ctrl-C that lands in a finaliser
                process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "-1.0\n"
        finally:
            process.kill()
