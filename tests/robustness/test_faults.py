import signal
import threading
from contextlib import contextmanager

import emulation
import numpy as np
import pytest
import scenarios
from numpy.testing import assert_allclose, assert_array_equal
from scenarios import output_of

import jitgrad
from jitgrad.backends.cuda import emit_kernel
from jitgrad.frontend.control import branches

HUGE = 2**31 + 37
on_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=[pytest.mark.gpu] * emulation.has_gpu())], indirect=True
)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_during_imports_traces_and_compiles(tmp_path):
    assert int(output_of(scenarios.run("ctrl_c_at_any_time", 12, JITGRAD_CACHE_DIR=str(tmp_path)))) > 24


@contextmanager
def interrupted_soon():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    user = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    try:
        user.start()
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        user.cancel()
        user.join()
        signal.signal(signal.SIGINT, previous)


def spin(x, steps):
    return jitgrad.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, np.sin(s[1]) + 1), (0.0, x))[1]


@pytest.mark.parametrize("size", [1, 300_000])
def test_ctrl_c_ends_a_long_loop_and_its_writes_are_not_made(size, monkeypatch):
    monkeypatch.setattr(branches, "FIRST_CAPACITY", 2**32)  # as after a few retries, which end by themselves

    @jitgrad.jit
    def update(x, steps):
        x[:] = spin(x, steps)

    x = np.zeros(size)
    update(x, 1.0)
    with interrupted_soon():
        update(x, np.inf)
    update(x, 1.0)
    assert_allclose(x, np.sin(1) + 1)


def settle(x, steps):
    for _ in range(steps):
        x = np.sin(x) + 1
    return x


def settle_in_rounds(x, steps):
    for _ in range(steps):
        x = settle(x, 1000) / 2
    return x


def smooth_out(x, steps):
    for _ in range(steps):
        x = np.sin(x[::-1]) + np.mean(x)
    return x


@pytest.mark.parametrize(
    ("loop", "size"), [(settle, 1), (settle, 300_000), (settle_in_rounds, 1), (smooth_out, 300_000)]
)
def test_ctrl_c_ends_a_long_for_loop(loop, size):
    @jitgrad.jit
    def update(x):
        x[:] = loop(x, 10**12)

    x = np.zeros(size)
    compiled_beforehand = jitgrad.explain(update, x)
    with interrupted_soon():
        compiled_beforehand.program.run(x)
    assert not x.any()


@on_gpu
@pytest.mark.parametrize(("size", "scope"), [(1, "thread"), (300, "block"), (9000, "grid")])
def test_a_long_for_loop_on_the_gpu_hears_ctrl_c_and_takes_all_its_steps(put, size, scope, monkeypatch):
    def count(x, steps):
        for _ in range(steps):
            x = x[::-1] + 1
        return x

    x = put(np.zeros(size))
    assert "must_stop" not in "".join(jitgrad.explain(count, x, 1000).code)
    endless = jitgrad.explain(count, x, 10**12)
    assert f"{scope}_must_stop" in "".join(endless.code)
    with emulation.stalled(), interrupted_soon():
        endless.program.run(x)
    monkeypatch.setattr(emit_kernel, "LONG_FOR", 64 * emit_kernel.LEAST_STEP_WORK)
    assert_array_equal(jitgrad.jit(count)(x, 67).get(), 67)


@on_gpu
@pytest.mark.parametrize(("size", "scope"), [(1, "thread"), (300, "block"), (9000, "grid")])
def test_ctrl_c_ends_a_long_loop_on_the_gpu(put, size, scope, monkeypatch):
    monkeypatch.setattr(branches, "FIRST_CAPACITY", 2**32)  # as after a few retries, which end by themselves

    @jitgrad.jit
    def update(x, steps):
        state = jitgrad.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, s[1][::-1] + 1), (0.0, x))
        x[:] = state[1]

    x = put(np.zeros(size))
    update(x, 1.0)
    assert f"{scope}_must_stop" in "".join(jitgrad.explain(update, x, 1.0).code)
    with emulation.stalled(), interrupted_soon():
        update(x, np.inf)
    update(x, 1.0)
    assert_array_equal(x.get(), 2)


def test_ctrl_c_in_the_function_makes_no_writes():
    def update(x, stops):
        x += 1
        if stops:
            raise KeyboardInterrupt

    x, compiled = np.zeros(3), jitgrad.jit(update)
    with pytest.raises(KeyboardInterrupt):
        compiled(x, True)
    compiled(x, False)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 2, lambda x: np.sort(x * 2)[0], lambda x: np.cumsum(x)[-1]],
    ids=["output", "scratch", "library"],
)
def test_the_call_after_running_out_of_memory_works(function):
    compiled, small = jitgrad.jit(function), np.arange(20.0)
    for _ in range(2):
        with pytest.raises(MemoryError):
            compiled(np.broadcast_to(1.0, 2**55))
        assert_array_equal(compiled(small), function(small))


def test_an_error_from_the_middle_of_a_program_leaves_it_usable(put):
    gradient = jitgrad.grad(lambda a: np.sum(np.linalg.cholesky(a * 2).diagonal() ** 2))
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError):
            gradient(put(-np.eye(6)))
        assert_allclose(gradient(put(np.eye(6))).tolist(), 2 * np.eye(6), atol=1e-12)


def test_reading_more_than_two_billion_elements():
    x = np.zeros(HUGE, np.int8)  # pages that are never written take no memory
    x[[5, 2**31 + 1, -1]] = 1, 7, 2
    found = jitgrad.jit(lambda x, i: (x.sum(), x.argmax(), x[i], x[::-1][:2], x[1 :: 2**30]))
    total, position, picked, last, strided = found(x, np.array([2**31 + 1, -1, 2**31]))
    assert (total, position) == (10, 2**31 + 1)
    assert (picked.tolist(), last.tolist(), strided.tolist()) == ([7, 2, 0], [2, 0], [0, 0, 7])


@pytest.mark.slow
def test_writing_past_two_billion_elements():
    @jitgrad.jit
    def mark(x, i):
        x[i] += 3

    x = np.zeros(HUGE, np.int8)
    mark(x, np.array([HUGE - 1]))
    assert x[-2:].tolist() == [0, 3]


@pytest.mark.parametrize("count", [1, 20, 400])
def test_the_last_of_a_few_writes_to_a_large_array_wins(count, put):
    def written(x, values, rows):
        x = x.copy()
        x[rows] = values
        return x

    def loss(x, values, rows):
        return np.sum(written(x, np.sqrt(values), rows) ** 2)

    rng = np.random.default_rng(count)
    x, values, rows = (
        np.ones((30_000, 2)),
        rng.random((count, 2)),
        rng.integers(-5, count // 2 + 1, size=count),
    )
    assert_array_equal(
        jitgrad.jit(written)(put(x), put(values), put(rows)).tolist(), written(x, values, rows)
    )
    wins = np.isin(values, written(x, values, rows))
    slopes = jitgrad.grad(loss, (0, 1))(
        put(x), put(values * wins), put(rows)
    )  # the losers' slope is infinite
    assert_array_equal(slopes[0].tolist(), 2 * written(x, 0, rows))
    assert_allclose(slopes[1].tolist(), wins * 1.0)


def test_a_gradient_over_more_than_two_billion_pairs():
    x, y = np.linspace(0, 1, 2**16 + 1, dtype="f4"), np.linspace(0, 1, 2**15 + 1, dtype="f4")
    slope = jitgrad.grad(lambda x: np.mean((x[:, None] - y) ** 2))(x)
    assert_allclose(slope * len(x), 2 * x - 1, atol=1e-4)
