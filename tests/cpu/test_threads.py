"""The thread pool. Each scenario runs in a process of its own, with a fixed number of threads."""

import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handmade import SIGNATURE, library_call, program, scaling_twice, storage_address

from jitgrad.backends.cpu import compiler
from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.launch import NativeKernel
from jitgrad.backends.cpu.llvm_types import I32, I64
from jitgrad.schedule.memory import allocate
from jitgrad.support import cores

THREADS = 5
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scenarios fork and read /proc")


def running_threads():
    return set(os.listdir("/proc/self/task"))


def meeting(count):
    """A program that ends only if `count` threads run its chunks at once, and gives their identities."""
    module = Module()
    f = module.function("meet", SIGNATURE)
    arrived, identities = storage_address(f, 0), storage_address(f, 1)
    f.store(f.offset(identities, f.args[2], I64), f.call("pthread_self", I64))
    f.value(f"atomicrmw add {arrived.typed}, i64 1 seq_cst", I64)
    with f.loop() as loop:
        loop.break_if(f.value(f"load atomic i64, {arrived.typed} seq_cst, align 8", I64) >= count)
        f.call("sched_yield", I32)
    counter, out = allocate((), I64), allocate((count,), I64)
    steps = [library_call(lambda xp, out: out[0].fill(0), [], [counter])]
    steps.append(NativeKernel("meet", (counter.storage, out.storage), b"", count, 0))
    run = program([], [out], steps, scratch=[counter], source=str(module))
    return lambda: set(run()[0].tolist())


def check_scaling(run, size, repeats, seed=0):
    for k in range(repeats):
        x = np.arange(float(size)) + 1000 * seed + k
        assert np.array_equal(run(x)[0], 4 * x)


def succeeds_in_child(action):
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def start_late_sleep_and_wake():
    before = running_threads()
    check_scaling(scaling_twice(1 << 14), 1 << 14, 2)
    meet = meeting(THREADS)
    assert running_threads() == before
    assert len(meet()) == THREADS
    workers = running_threads() - before
    assert len(workers) == THREADS - 1

    def is_asleep(worker):
        with open(f"/proc/self/task/{worker}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] == "S"

    while not all(map(is_asleep, workers)):
        time.sleep(0.01)
    for pause in np.linspace(0, 5e-4, 300):  # around the moment when workers fall asleep
        assert len(meet()) == THREADS
        time.sleep(pause)


def concurrent_callers():
    shared = scaling_twice(64 * 50, 50)

    def call(seed):
        check_scaling(shared, 64 * 50, 400, seed)
        check_scaling(scaling_twice(21, 3, factor=-2.0), 21, 400, seed)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(call, range(6)))


def forks():
    def use_pool_and_compiler():
        assert len(meeting(THREADS)()) == THREADS
        assert scaling_twice(4, 2, factor=3.0)(np.ones(4))[0].tolist() == [9] * 4

    run, done = scaling_twice(1 << 16, 64), threading.Event()

    def keep_running():
        while not done.is_set():
            check_scaling(run, 1 << 16, 1)

    def keep_compiling():
        while not done.wait(0.001):
            compiler.assembly("define void @nothing() { ret void }")

    with ThreadPoolExecutor(2) as background:
        tasks = [background.submit(keep_running), background.submit(keep_compiling)]
        try:
            for _ in range(5):
                time.sleep(0.01)
                assert succeeds_in_child(use_pool_and_compiler)
        finally:
            done.set()
    assert [task.result() for task in tasks] == [None, None]


def exit_during_a_call():
    run, started = scaling_twice(1 << 18, 64), threading.Event()

    def keep_running():
        while True:
            run(np.ones(1 << 18))
            started.set()

    threading.Thread(target=keep_running, daemon=True).start()
    started.wait()


@pytest.mark.parametrize(
    "scenario",
    [
        start_late_sleep_and_wake,
        concurrent_callers,
        forks,
        exit_during_a_call,
    ],
)
def test_scenario(scenario):
    environment = {**os.environ, "JITGRAD_NUM_THREADS": str(THREADS)}
    command = [sys.executable, __file__, scenario.__name__]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize(("size", "holds_gil"), [(8, 1), (1 << 16, 0)])
def test_only_a_tiny_kernel_keeps_the_gil(size, holds_gil):
    module = Module()
    f = module.function("ask", SIGNATURE)
    f.store(storage_address(f, 0), f.call("PyGILState_Check", I32))
    out = allocate((size,), I32)
    assert (
        program([], [out], [NativeKernel("ask", (out.storage,), b"", 1, 0)], source=str(module))()[0][0]
        == holds_gil
    )


def test_thread_count(monkeypatch):
    monkeypatch.delenv("JITGRAD_NUM_THREADS", raising=False)
    for quotas, expected in (([], len(os.sched_getaffinity(0))), ([4000, 0.3], 1)):
        monkeypatch.setattr(cores, "cpu_quotas", lambda root, quotas=quotas: quotas)
        assert cores.thread_count() == expected
    monkeypatch.setenv("JITGRAD_NUM_THREADS", " 3 ")
    assert cores.thread_count() == 3
    for setting in ("0", "-1", "many", "1.5"):
        monkeypatch.setenv("JITGRAD_NUM_THREADS", setting)
        with pytest.raises(ValueError, match="JITGRAD_NUM_THREADS"):
            cores.thread_count()


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/job", {"pod/job/cpu.max": "400000 100000", "pod/cpu.max": "50000 100000"}, [4, 0.5]),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_the_quotas_of_a_container(tmp_path, groups, files, quotas):
    assert list(cores.cpu_quotas(tmp_path)) == []
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{x}": files[x] for x in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cores.cpu_quotas(tmp_path)) == quotas


if __name__ == "__main__":
    globals()[sys.argv[1]]()
