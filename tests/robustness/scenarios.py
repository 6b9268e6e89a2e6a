"""What needs a process of its own: `scenarios.py NAME [ARGUMENT]`. Each starts with nothing compiled."""

import atexit
import itertools
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose

late_handlers = []  # registered before jitgrad is imported, so they run after anything that it registers
atexit.register(lambda: [handler() for handler in late_handlers])

import jitgrad  # noqa: E402
from jitgrad.support.threads import exclusive  # noqa: E402


def run(name, *arguments, **environment):
    """What the scenario prints, in a new process."""
    command = [sys.executable, "-X", "faulthandler", __file__, name, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return output


def smooth(x):
    return np.sum(np.sin(x) * x)


def smooth_slope(x):
    return np.cos(x) * x + np.sin(x)


def recurrence(x):
    h = 0.0
    for t in range(len(x)):
        h = 0.5 * h + x[t] ** 2
    return h


def recurrence_slope(x):
    return 2 * x * 0.5 ** np.arange(len(x))[::-1]


def branching(x):
    if x[0] > 0:
        return math.erf(x[0]) + np.sum(x)
    return np.sum(x * x)


def branching_slope(x):
    return 1 + np.eye(len(x))[0] * 2 / math.sqrt(math.pi) * np.exp(-(x**2)) if x[0] > 0 else 2 * x


def determinant(x):
    return np.linalg.slogdet(np.diag(x * x + 1))[1]


CASES = [
    (smooth, smooth_slope),
    (recurrence, recurrence_slope),
    (branching, branching_slope),
    (determinant, lambda x: 2 * x / (x * x + 1)),
]


def check(function, slope, length=20):
    x = np.linspace(0.5, 1, length)
    gradient = jitgrad.grad(function)(x)
    assert type(gradient) is np.ndarray
    assert_allclose(gradient, slope(x), rtol=1e-10)


def count_compilations():
    """A list that grows whenever LLVM makes machine code."""
    from jitgrad.backends.cpu import compiler

    compilations, compile_ = [], compiler.object_code
    compiler.object_code = lambda *args: compilations.append(args) or compile_(*args)
    return compilations


def first_calls_in_threads():
    warnings.simplefilter("error", jitgrad.PerformanceWarning)
    sys.setswitchinterval(1e-5)
    shared, barrier = [jitgrad.grad(function) for function, _ in CASES], threading.Barrier(8)

    def work(number):
        barrier.wait()
        for turn in range(3 * len(CASES)):
            which = (number + turn) % len(CASES)
            x = np.linspace(0.5, 1, 20 + number % 2) * (-1) ** (turn // len(CASES) + number // 4)
            assert_allclose(shared[which](x), CASES[which][1](x), rtol=1e-10)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.warn("no thread has left a filter behind", UserWarning, stacklevel=1)
    assert caught


def fork_at_any_time():
    """Children are forked while another thread imports, traces, schedules and compiles."""
    worker = threading.Thread(target=lambda: [check(*case) for case in CASES])
    worker.start()
    children = []
    for pause in (0.01, 0.05, 0.1, 0.1, 0.1):
        time.sleep(pause)
        children.append(multiprocessing.get_context("fork").Process(target=check, args=CASES[1], daemon=True))
        children[-1].start()
    worker.join()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * len(children)


def compilations_needed():
    compilations = count_compilations()
    for case in CASES:
        check(*case)
    check(smooth, smooth_slope, 200_000)
    print(len(compilations))


def threads_on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    before = len(os.listdir("/proc/self/task"))
    check(smooth, smooth_slope, 200_000)
    print(len(os.listdir("/proc/self/task")) - before)


def ctrl_c_at_any_time(rounds):
    """Each try gets a little further than the last, from the first import on."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    dropped = []  # as Python does with a Ctrl-C that lands in a finaliser
    sys.unraisablehook = dropped.append
    interruptions = 0
    for number in range(int(rounds)):
        delay = 2e-4
        while True:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                try:
                    check(*CASES[number % len(CASES)], 20 + number)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                break
            except KeyboardInterrupt:
                interruptions, delay = interruptions + 1, delay * 1.25
    with ThreadPoolExecutor(1) as pool:  # no lock was left held
        pool.submit(check, smooth, smooth_slope, 3).result(60)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not dropped, [x.object for x in dropped]
    print(interruptions)


def exit_among_daemons():
    """Daemon threads trace, compile, run a long kernel and wait, and a late exit handler needs one more."""

    def trace():
        for length in itertools.count(17):
            gradient(np.ones(length))

    def compile_():
        for power in itertools.count(2):
            jitgrad.grad(lambda x, n=power: np.sum(np.sin(x) ** (n % 16) * np.cos(x) ** (n // 16)))(
                np.ones(9)
            )

    def spin(x):
        for _ in range(10**12):
            x = np.sin(x) + 1
        return x

    def tick():
        try:
            while True:
                time.sleep(0.001)
        finally:
            print("a daemon thread ran its handlers", flush=True)

    def serve():
        asked.wait()
        exclusive(print)("served", flush=True)

    gradient, asked = jitgrad.grad(smooth), threading.Event()
    server = threading.Thread(target=serve, daemon=True)
    server.start()
    late_handlers.extend([asked.set, server.join])
    gradient(np.ones(17))
    for work in (trace, trace, compile_, lambda: jitgrad.jit(spin)(1.0), tick):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.2)


def cap_memory(extra_bytes):
    import resource

    with open("/proc/self/statm") as file:
        in_use = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + extra_bytes, resource.getrlimit(resource.RLIMIT_AS)[1]))


def unrolled(x, steps):
    terms = {}
    for step in range(steps):
        terms[str(step)] = x = np.sin(x) + step  # too large
    return x


def too_large_a_graph():
    check(smooth, smooth_slope)
    cap_memory(1 << 30)
    try:
        jitgrad.grad(unrolled)(1.0, 10**9)
    except jitgrad.TraceError as error:
        print(error)
    check(recurrence, recurrence_slope)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
