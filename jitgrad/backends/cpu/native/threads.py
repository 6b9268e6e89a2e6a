"""The pool of threads that share the chunks of a kernel.

One caller at a time owns the pool. It publishes a job, takes chunks as the workers do, closes the job, and
waits only for workers that had joined by then. So a worker that is slow to wake, or could not be started,
delays nobody. A caller that finds the pool taken works alone until it is free.

Each thread starts on a run of chunks of its own, and then helps the others. So it tends to get the same rows
in one kernel after another, and finds them in its cache.

Threads and locks are CPython's portable ones, which need no GIL.
"""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Function, Module, Value, Variable
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER
from jitgrad.backends.cpu.native import cpython, signals
from jitgrad.backends.cpu.native.records import CACHE_LINE, WORD, Keeper, Layout, Record, immortal
from jitgrad.ir.node import DType
from jitgrad.support.cores import thread_count
from jitgrad.support.threads import once

# Thread number `t` has the private memory at `local + t * local_stride`. The caller is number 0.
JOB = Layout(
    kernel=POINTER,
    storages=POINTER,
    parameters=POINTER,
    chunks=I64,
    local=POINTER,
    local_stride=I64,
    polls=I64,
)


def _cache_lines(*groups: dict[str, DType]) -> Layout:
    fields: dict[str, DType] = {}
    for group in groups:
        fields |= group
        while len(fields) * WORD % CACHE_LINE:
            fields[f"padding{len(fields)}"] = I64
    return Layout(**fields)


# Workers spin on the first cache line, so the counters that change during a job have lines of their own.
_POOL = _cache_lines(
    {"generation": I64, "open": I64, "job": POINTER, "threads": I64, "workers": POINTER, "started": I64},
    {"joined": I64, "owned": I64},
)
_WORKER = _cache_lines(
    {"pool": POINTER, "number": I64, "asleep": I64, "lock": POINTER}, {"next_chunk": I64, "end": I64}
)

# An idle worker waits for about 0.1 ms before it sleeps, offering its core to others all the while.
_PAUSES_PER_YIELD = 16
_YIELDS_BEFORE_SLEEP = 192
_SPINS_BETWEEN_POLLS = 1 << 16  # of a caller that waits for a loop of unknown length


def run_chunk(job: Record, chunk: Value, thread: Value | int) -> None:
    f = chunk.function
    local = f.offset(job["local"], job["local_stride"] * thread)
    f.call_void(job["kernel"], job["storages"], job["parameters"], chunk, local)


def _relax(f: Function, spins: Variable) -> None:
    """Take one turn of a waiting loop, and count it."""
    spins.set(spins.get() + 1)
    triple = f.module.machine.triple
    with f.if_else((spins.get() % _PAUSES_PER_YIELD).eq(0)) as (yielding, pausing):
        with yielding:
            f.call("SwitchToThread" if "windows" in triple else "sched_yield", I32)
        with pausing:
            if triple.startswith("x86"):
                f.call_void("llvm.x86.sse2.pause")


def _useful_threads(pool: Record, job: Record) -> Value:
    return job.pointer.function.intrinsic("smin", pool["threads"], job["chunks"])


def _define_take_part(module: Module) -> None:
    """Waking is a system call, so it spreads as a tree: each thread wakes two more before it works."""
    f = module.function("take_part", [POINTER], internal=True)
    worker = _WORKER.at(f.args[0])
    pool, first = _POOL.at(worker["pool"]), 2 * worker["number"] + 1
    job = JOB.at(pool["job"])
    useful = _useful_threads(pool, job)
    with f.range(first, f.intrinsic("smin", first + 2, useful)) as number:
        other = _WORKER.at(pool["workers"], number)
        with f.if_(other.atomic_load("asleep").ne(0)), f.if_(other.atomic("xchg", "asleep", 0).ne(0)):
            cpython.call_void("PyThread_release_lock", other["lock"])
    with f.range(worker["number"], worker["number"] + useful) as turn, f.loop() as loop:
        owner = _WORKER.at(pool["workers"], turn % useful)
        loop.break_if(owner.atomic_load("next_chunk") >= owner["end"])  # a mere look keeps the line shared
        chunk = owner.atomic("add", "next_chunk", 1)
        loop.break_if(chunk >= owner["end"])
        run_chunk(job, chunk, worker["number"])


def _define_worker(module: Module) -> None:
    f = module.function("work", [POINTER], internal=True)
    worker = _WORKER.at(f.args[0])
    pool = _POOL.at(worker["pool"])
    seen, spins = f.variable(f.constant(0, I64)), f.variable(f.constant(0, I64))
    with f.loop():
        generation = pool.atomic_load("generation")
        with f.if_else(generation.ne(seen.get())) as (fresh, idle):
            with fresh:
                seen.set(generation)
                spins.set(0)
                pool.atomic("add", "joined", 1)
                with f.if_(pool.atomic_load("open").ne(0)):
                    f.call_void("take_part", worker.pointer)
                pool.atomic("add", "joined", -1)
            with idle:
                _relax(f, spins)
                with f.if_(spins.get() >= _PAUSES_PER_YIELD * _YIELDS_BEFORE_SLEEP):
                    spins.set(0)
                    _sleep(f, pool, worker, generation)


def _sleep(f: Function, pool: Record, worker: Record, generation: Value) -> None:
    """Whoever clears `asleep` for the worker also releases its lock, once."""
    worker.atomic("xchg", "asleep", 1)
    waits = f.variable(pool.atomic_load("generation").eq(generation))
    with f.if_(~waits.get()):
        waits.set(worker.atomic("xchg", "asleep", 0).eq(0))
    with f.if_(waits.get()):
        _acquire(worker["lock"])


def _acquire(lock: Value) -> None:
    cpython.call_void("PyThread_acquire_lock", lock, lock.function.constant(1, I32))


def _start_workers(f: Function, pool: Record) -> None:
    with f.range(1, pool["threads"]) as number:
        worker = _WORKER.at(pool["workers"], number)
        worker["lock"] = cpython.call_bare(f, "PyThread_allocate_lock")
        with f.if_(worker["lock"].ne(0)):
            _acquire(worker["lock"])
            cpython.call_void("PyThread_start_new_thread", Value(f, "@work", POINTER), worker.pointer)
    pool["started"] = 1


def _run_together(f: Function, pool: Record, job: Record, first: Value) -> None:
    pool["job"], useful, count = job.pointer, _useful_threads(pool, job), job["chunks"] - first
    with _WORKER.each(pool["workers"], useful) as (number, worker):
        worker["next_chunk"], worker["end"] = (first + count * n // useful for n in (number, number + 1))
    with f.if_(pool["started"].eq(0)):
        _start_workers(f, pool)
    pool.atomic("xchg", "open", 1)
    pool.atomic("add", "generation", 1)
    f.call_void("take_part", pool["workers"])
    pool.atomic("xchg", "open", 0)
    spins = f.variable(f.constant(0, I64))
    with f.loop() as loop:
        loop.break_if(pool.atomic_load("joined").eq(0))
        _relax(f, spins)
        with f.if_((spins.get() % _SPINS_BETWEEN_POLLS).eq(0) & job["polls"].ne(0)):
            signals.poll(job["storages"])


def _define_share(module: Module) -> None:
    f = module.function("share", [POINTER, POINTER])
    pool, job = _POOL.at(f.args[0]), JOB.at(f.args[1])
    with f.range(0, job["chunks"]) as chunk:
        with f.if_(pool.atomic("xchg", "owned", 1).eq(0)):
            _run_together(f, pool, job, chunk)
            pool.atomic("xchg", "owned", 0)
            f.ret()
        run_chunk(job, chunk, 0)


class Pool(NamedTuple):
    share: int  # `void (ptr state, ptr job)`, which returns when every chunk is done
    state: int
    threads: int


@once
def pool() -> Pool:
    """The pool of this process. Its threads start with its first job."""
    threads = thread_count()
    module = Module()
    for define in (_define_take_part, _define_worker, _define_share):
        define(module)
    share = cpython.link(module).address("share")

    keeper = immortal(Keeper())
    state, workers = keeper.block(_POOL.nbytes).address, keeper.block(threads * _WORKER.nbytes).address
    initial = keeper.words(_POOL.pack(threads=threads, workers=workers))
    initial_workers = keeper.records(_WORKER.pack(pool=state, number=number) for number in range(threads))

    def reset() -> None:
        ctypes.memmove(state, initial, _POOL.nbytes)
        ctypes.memmove(workers, initial_workers, threads * _WORKER.nbytes)

    reset()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)  # a child has none of its parent's threads
    return Pool(share, state, threads)
