import multiprocessing
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import emulation
import numpy as np
import pytest
import scenarios
from numpy.testing import assert_allclose, assert_array_equal
from scenarios import output_of, smooth, smooth_slope
from scipy import linalg

import jitgrad
from jitgrad.ir.leaves import constant
from jitgrad.runtime import programs

pytestmark = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
on_cuda = pytest.mark.gpu if emulation.has_gpu() else lambda test: test


def in_threads(work, count=8):
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()

    def together(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(together, range(count)))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_make_the_first_calls_of_a_process(tmp_path):
    output_of(scenarios.run("first_calls_in_threads", JITGRAD_CACHE_DIR=str(tmp_path)))


def test_threads_agree_on_each_node():
    made = in_threads(lambda _: [constant(number + 0.125) for number in range(3000)])
    assert all(len(set(nodes)) == 1 for nodes in zip(*made, strict=True))


def test_what_one_thread_learns_does_not_mislead_another():
    """A call that makes `n` an input renumbers the decisions, perhaps between another's miss and trace."""

    def function(x, n):
        return (x + 1 if np.asarray(n) * x[1] > -100 else x) * (2 if np.sum(x) > 0 else 3)

    def work(number):
        for turn in range(12):
            x, n = np.array([(-1.0) ** (turn // (1 + number % 3)), 0.5]), 1 + (number * turn) % 3
            assert_array_equal(compiled(x, n), function(x, n))

    for _ in range(5):
        compiled = jitgrad.jit(function)
        in_threads(work)


def test_threads_that_arrive_during_a_slow_compile_are_no_new_variants(monkeypatch):
    find, turn, everyone = programs.find_program, threading.Semaphore(), threading.Barrier(24)

    def slowly(*arguments):
        turn.release()
        everyone.wait(60)
        return find(*arguments)

    def work(_):
        assert turn.acquire(timeout=60)
        return compiled(np.ones(3))

    monkeypatch.setattr(programs, "find_program", slowly)
    compiled = jitgrad.jit(lambda x: 2 * x)
    assert_array_equal(in_threads(work, 24), 2)


def test_a_trace_may_wait_for_a_thread_that_compiles():
    inner = jitgrad.grad(smooth)

    def outer(x):
        with ThreadPoolExecutor(1) as pool:
            return np.sum(x * pool.submit(inner, np.ones(23)).result(30)[0])

    with warnings.catch_warnings(action="ignore", category=jitgrad.PerformanceWarning):
        assert_allclose(jitgrad.grad(outer)(np.ones(2)), smooth_slope(np.ones(2)))


def test_threads_get_the_same_bits_and_their_own_errors(put):
    gradient = jitgrad.value_and_grad(lambda x, i: np.sum(np.tanh(x[i]) * x))
    size = 100_000 if put is np.array else 500
    x, good = put(np.linspace(-1, 1, size)), np.random.default_rng(0).integers(size, size=size)
    expected = [np.array(part.tolist()) for part in gradient(x, put(good))]

    def work(number):
        for turn in range(4):
            if (number + turn) % 4:
                for part, wanted in zip(gradient(x, put(good)), expected, strict=True):
                    assert_array_equal(part.tolist(), wanted)
            else:
                with pytest.raises(IndexError, match=f"index {size + number} "):
                    gradient(x, put(np.full(size, size + number)))

    in_threads(work)


def test_library_calls_in_threads_leave_the_warning_filters_alone():
    factor, filters = jitgrad.jit(lambda a: linalg.lu_factor(a)[0]), list(warnings.filters)
    a = np.eye(30) + 1
    in_threads(lambda _: [factor(a) for _ in range(50)])
    assert warnings.filters == filters


@needs_fork
def test_fork_during_imports_traces_and_compiles(tmp_path):
    output_of(scenarios.run("fork_at_any_time", JITGRAD_CACHE_DIR=str(tmp_path)))


@pytest.mark.parametrize("turn", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_a_process_exits_cleanly_whatever_its_daemon_threads_do(turn):
    assert output_of(scenarios.run("exit_among_daemons")) == "served\n"


def test_a_function_that_has_run_goes_to_a_spawned_process():
    gradient, x = jitgrad.grad(smooth), np.linspace(0, 1, 300_000)
    expected = gradient(x)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(gradient, [x]), expected)


def test_processes_share_a_cache_and_repair_it(tmp_path):
    def start(seed):
        return scenarios.run("compilations_needed", JITGRAD_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=str(seed))

    assert sum(map(int, map(output_of, [start(seed) for seed in range(3)]))) > 0
    assert int(output_of(start(3))) == 0
    entries = sorted(x for x in tmp_path.glob("*/*") if b"scenarios.py" not in x.read_bytes())  # machine code
    entries[0].write_bytes(b"")
    entries[1].write_bytes(entries[1].read_bytes()[:-100])
    entries[2].write_bytes(entries[3].read_bytes())
    assert int(output_of(start(4))) == 3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_process_held_to_one_core_starts_no_threads():
    assert int(output_of(scenarios.run("threads_on_one_core", JITGRAD_NUM_THREADS=""))) == 0


@on_cuda
def test_each_thread_on_its_own_stream():
    cupy, gradient = emulation.enable(), jitgrad.grad(lambda x, scale: scale * np.sum(x * x) ** 2)

    def work(number):
        for turn in range(6):  # more streams than a thread keeps frames for
            with cupy.cuda.Stream(non_blocking=True):
                x = np.full(300, number + turn / 8)
                found = gradient(cupy.asarray(x), float(turn)).get()
            assert_allclose(found, 4 * turn * x * (x @ x))

    in_threads(work)


def two_gpus():
    cupy = emulation.enable()
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cupy


@on_cuda
def test_a_call_runs_on_the_gpu_of_its_arrays_and_numpy_arrays_follow():
    cupy, weights = two_gpus(), np.arange(40.0)
    gradient = jitgrad.grad(lambda x: np.sum(weights * x * x))
    for number in (1, 0, 1):
        with cupy.cuda.Device(number):
            x = cupy.asarray(np.ones(40))
        found = gradient(x)
        assert (found.device.id, cupy.cuda.runtime.getDevice()) == (number, 0)
        assert_array_equal(found.get(), 2 * weights)


@on_cuda
def test_what_jitgrad_makes_for_an_array_is_on_its_gpu():
    cupy = two_gpus()
    with cupy.cuda.Device(1):
        x = cupy.asarray(np.ones((2, 2)))
    assert (
        jitgrad.eye_like(x).device.id == jitgrad.random.normal_like(jitgrad.random.key(0), x).device.id == 1
    )
    jitgrad.optim.Adam(x, 0.25).step(np.sum)
    assert_allclose(x.get(), 0.75)


@on_cuda
def test_arrays_on_two_gpus_are_refused():
    cupy, product = two_gpus(), jitgrad.jit(lambda x, y: x * y)
    x = cupy.asarray(np.ones(3))
    with cupy.cuda.Device(1):
        y = cupy.asarray(np.ones(3))
    for _ in range(2):
        with pytest.raises(ValueError, match="GPUs 0 and 1"):
            product(x, y)
        assert product(x, x).tolist() == [1, 1, 1]
