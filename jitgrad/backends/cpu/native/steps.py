"""The steps of a program, and the frame that they work on.

A step is a record that starts with the fields of `STEP`. Its `action` is a native function
`ptr (ptr step, ptr frame)` that gives the step to run next, or null to stop; with `failed` set in the frame
and a Python exception pending, that is an error. A new kind of step is a layout and an action in `ACTIONS`.
"""

from __future__ import annotations

from collections.abc import Callable

from jitgrad.backends.cpu.builder import Function, Value
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER
from jitgrad.backends.cpu.native import cpython, signals
from jitgrad.backends.cpu.native.records import Layout, Record, word_at
from jitgrad.backends.cpu.native.threads import JOB, run_chunk
from jitgrad.ir.node import BOOL

# All that changes during a call. Concurrent and re-entrant calls have a frame each.
FRAME = Layout(
    slots=POINTER,  # a `SLOT` for each storage
    storages=POINTER,  # room for the table that a kernel receives, and before it a `signals.WATCH`
    local=POINTER,
    quietly=POINTER,  # Python: calls its first argument on the rest, with floating-point warnings off
    thread_state=POINTER,  # null while the GIL is held
    failed=I64,
    work=I64,  # of the loops that the runner drives, since it last looked for Ctrl-C
)
# `owner` is the Python object that keeps the memory alive; `cell` is room for a scalar input.
SLOT = Layout(address=POINTER, owner=POINTER, cell=I64)

STEP = Layout(action=POINTER, next=POINTER)
KERNEL_STEP = Layout(
    **STEP.fields,
    kernel=POINTER,
    slot_count=I64,
    slots=POINTER,
    parameters=POINTER,
    chunks=I64,
    local_stride=I64,
    releases_gil=I64,
    polls=I64,  # whether it may return early, with a signal handler's exception pending
    share=POINTER,  # null to run every chunk on the calling thread
    pool=POINTER,
)
BRANCH_STEP = Layout(**STEP.fields, flag_slot=I64, if_set=POINTER, work=I64)
CLEAR_STEP = Layout(**STEP.fields, flag_slot=I64, flag_offset=I64)
LIBRARY_STEP = Layout(
    **STEP.fields, routine=POINTER, result_count=I64, results=POINTER, operand_count=I64, operands=POINTER
)
VIEW = Layout(slot=I64, offset=I64, dtype=POINTER, ndim=I64, shape=POINTER, strides=POINTER, flags=I64)


def slot_of(frame: Record, number: Value) -> Record:
    return SLOT.at(frame["slots"], number)


def release_gil(f: Function, frame: Record) -> None:
    with f.if_(frame["thread_state"].eq(0)):
        frame["thread_state"] = cpython.call_bare(f, "PyEval_SaveThread")


def hold_gil(f: Function, frame: Record) -> None:
    with f.if_(frame["thread_state"].ne(0)):
        cpython.call_void("PyEval_RestoreThread", frame["thread_state"])
        frame["thread_state"] = 0


def _run_kernel(f: Function, pointer: Value, frame: Record) -> None:
    step = KERNEL_STEP.at(pointer)
    with f.if_(step["releases_gil"].ne(0)):
        release_gil(f, frame)
    with f.range(0, step["slot_count"]) as i:
        f.store(f.offset(frame["storages"], i, POINTER), slot_of(frame, word_at(step["slots"], i))["address"])
    job = JOB.at(f.alloca(I64, len(JOB.fields)))
    for field in JOB.fields:
        job[field] = (step if field in KERNEL_STEP.fields else frame)[field]
    with f.if_(step["polls"].ne(0)):
        signals.start_watching(frame["storages"], frame["thread_state"])
    with f.if_else(step["share"].ne(0)) as (together, alone):
        with together:
            f.call_void(step["share"], step["pool"], job.pointer)
        with alone, f.range(0, job["chunks"]) as chunk:
            run_chunk(job, chunk, 0)
    with f.if_(step["polls"].ne(0) & frame["thread_state"].ne(0)):
        hold_gil(f, frame)
        _stop_if(f, frame, cpython.call_bare(f, "PyErr_Occurred").ne(0))
    f.ret(step["next"])


def _stop_if(f: Function, frame: Record, raised: Value) -> None:
    with f.if_(raised):
        frame["failed"] = 1
        f.ret(0)


def _branch(f: Function, pointer: Value, frame: Record) -> None:
    """The head of a loop, or a choice between the native steps of a library call."""
    step = BRANCH_STEP.at(pointer)
    frame["work"] += step["work"]
    with f.if_(frame["work"] >= signals.WORK_BETWEEN_POLLS):
        frame["work"] = 0
        hold_gil(f, frame)
        _stop_if(f, frame, cpython.call_bare(f, "PyErr_CheckSignals", I32).ne(0))
    flag = f.load(slot_of(frame, step["flag_slot"])["address"], BOOL)
    f.ret(f.select(flag, step["if_set"], step["next"]))


def _clear(f: Function, pointer: Value, frame: Record) -> None:
    step = CLEAR_STEP.at(pointer)
    f.store(
        f.offset(slot_of(frame, step["flag_slot"])["address"], step["flag_offset"]), f.constant(False, BOOL)
    )
    f.ret(step["next"])


def _call_library(f: Function, pointer: Value, frame: Record) -> None:
    """`quietly(routine, [*results], *operands)`."""
    step = LIBRARY_STEP.at(pointer)
    hold_gil(f, frame)
    args = cpython.call("PyTuple_New", step["operand_count"] + 2)

    def checked(thing: Value) -> Value:
        with f.if_(thing.eq(0)):
            cpython.release(args)
            frame["failed"] = 1
            f.ret(0)
        return thing

    def new_view(view: Record) -> Value:
        slot = slot_of(frame, view["slot"])
        dtype, ndim, shape, strides = (view[field] for field in ("dtype", "ndim", "shape", "strides"))
        data = f.offset(slot["address"], view["offset"])
        array = checked(cpython.new_array(dtype, ndim, shape, strides, data, view["flags"]))
        # A traceback may keep the view for longer than the call.
        cpython.call_void("PyArray_SetBaseObject", array, cpython.new_reference(slot["owner"]))
        return array

    checked(args)
    results = checked(cpython.call("PyList_New", step["result_count"]))
    cpython.call_void("PyTuple_SetItem", args, f.constant(0, I64), cpython.new_reference(step["routine"]))
    cpython.call_void("PyTuple_SetItem", args, f.constant(1, I64), results)
    with VIEW.each(step["results"], step["result_count"]) as (i, view):
        cpython.call_void("PyList_SetItem", results, i, new_view(view))
    with VIEW.each(step["operands"], step["operand_count"]) as (i, view):
        cpython.call_void("PyTuple_SetItem", args, i + 2, new_view(view))
    cpython.release(checked(cpython.call("PyObject_CallObject", frame["quietly"], args)))
    cpython.release(args)
    f.ret(step["next"])


def _call_library_from_c(f: Function, pointer: Value, frame: Record) -> None:
    """For a caller that may not hold the GIL, or not be a thread of Python's. An error only stops the run."""
    state = cpython.call_bare(f, "PyGILState_Ensure", I32)
    following = f.call("call_library", POINTER, pointer, frame.pointer)
    with f.if_(frame["failed"].ne(0)):
        cpython.call_bare(f, "PyErr_Clear")
    cpython.call_void("PyGILState_Release", state)
    f.ret(following)


def run_steps(f: Function, first: Value, frame: Record) -> None:
    frame["failed"] = 0
    current = f.variable(first)
    with f.loop() as loop:
        step = current.get()
        loop.break_if(step.eq(0))
        current.set(f.call(STEP.at(step)["action"], POINTER, step, frame.pointer))


ACTIONS: dict[str, Callable[[Function, Value, Record], None]] = {
    "run_kernel": _run_kernel,
    "call_library": _call_library,
    "call_library_from_c": _call_library_from_c,
    "branch": _branch,
    "clear": _clear,
}
