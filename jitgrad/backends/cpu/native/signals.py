"""Lets Ctrl-C end a kernel that loops for long, on however many threads it runs."""

from __future__ import annotations

from jitgrad.backends.cpu.builder import Module, Value
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER
from jitgrad.backends.cpu.native import cpython
from jitgrad.backends.cpu.native.records import Layout, Record

WORK_BETWEEN_POLLS = 1 << 29  # a loop looks for Ctrl-C this often: at most 0.2 s

# It lies just before the table of storages that a kernel receives.
WATCH = Layout(interrupted=POINTER, caller=I64, thread_state=POINTER, stopped=I64)


def _watch(storages: Value) -> Record:
    return WATCH.at(storages.function.offset(storages, -WATCH.nbytes))


def _this_thread(watch: Record) -> Value:
    return cpython.call_bare(watch.pointer.function, "PyThread_get_thread_ident", I64)


def start_watching(storages: Value, thread_state: Value) -> None:
    """On the calling thread, in the module of `define_interrupted`. With no `thread_state`, nothing stops."""
    watch = _watch(storages)
    watch["interrupted"] = Value(storages.function, "@interrupted", POINTER)
    watch["caller"], watch["thread_state"], watch["stopped"] = _this_thread(watch), thread_state, 0


def has_stopped(storages: Value) -> Value:
    return _watch(storages).atomic_load("stopped").ne(0)


def poll(storages: Value) -> Value:
    """Whether to stop. On the calling thread, this first runs Python's signal handlers."""
    return storages.function.call(_watch(storages)["interrupted"], I64, storages).ne(0)


def define_interrupted(module: Module) -> None:
    f = module.function("interrupted", [POINTER], I64)
    watch = _watch(f.args[0])
    with f.if_(
        ~has_stopped(f.args[0]) & _this_thread(watch).eq(watch["caller"]) & watch["thread_state"].ne(0)
    ):
        # Unlike `PyGILState_Ensure`, this is safe in a daemon thread that has outlived the interpreter.
        cpython.call_void("PyEval_RestoreThread", watch["thread_state"])
        with f.if_(cpython.call_bare(f, "PyErr_CheckSignals", I32).ne(0)):
            watch.atomic("xchg", "stopped", 1)
        cpython.call_bare(f, "PyEval_SaveThread")
    f.ret(watch.atomic_load("stopped"))
