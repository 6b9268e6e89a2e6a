"""The builtin function that runs any program, driven by the program's table.

A program or a frame is a Python tuple: the address of its record, then whatever keeps that valid.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER, U8
from jitgrad.backends.cpu.loader import Library
from jitgrad.backends.cpu.native import cpython
from jitgrad.backends.cpu.native.records import Keeper, Layout, Record, immortal, word_at
from jitgrad.backends.cpu.native.signals import define_interrupted
from jitgrad.backends.cpu.native.steps import ACTIONS, FRAME, SLOT, hold_gil, run_steps, slot_of
from jitgrad.ir.node import BOOL
from jitgrad.support.threads import once

PROGRAM = Layout(
    input_count=I64,
    inputs=POINTER,
    output_count=I64,
    outputs=POINTER,
    first_step=POINTER,
    status_slot=I64,
    status_offset=I64,
    check_failed=POINTER,  # the exception's class, or null for a program without checks
    idle_frames=POINTER,  # a Python list
    pop_frame=POINTER,
    new_frame=POINTER,
)
INPUT = Layout(
    slot=I64,
    dtype=POINTER,
    ndim=I64,
    axes=POINTER,
    misalignment=I64,  # the bits of the address that must be clear
    scalar_type=POINTER,  # this and the next are types whose objects hold the number as an array would
    other_scalar_type=POINTER,
    int_type=POINTER,
    bool_type=POINTER,
)
AXIS = Layout(length=I64, stride=I64, stride_matters=I64)
OUTPUT = Layout(slot=I64, dtype=POINTER, ndim=I64, shape=POINTER, memory_handler=POINTER, is_input=I64)

_METHOD = Layout(name=POINTER, function=POINTER, flags=I64, doc=POINTER)
_METH_FASTCALL = 0x80


def _record_of(handle: Value, layout: Layout) -> Record:
    address = cpython.call("PyTuple_GetItem", handle, handle.function.constant(0, I64))
    return layout.at(cpython.call("PyLong_AsVoidPtr", address))


def _define_bind(module: Module) -> None:
    """`bind(input, slot, argument)` points the slot at the argument, and tells whether it fits."""
    f = module.function("bind", [POINTER] * 3, BOOL, internal=True)
    expected, slot, argument = INPUT.at(f.args[0]), SLOT.at(f.args[1]), f.args[2]
    kind = cpython.type_of(argument)
    slot["owner"] = argument

    def require(condition: Value) -> None:
        with f.if_(~condition):
            f.ret(False)

    with f.if_(kind.eq(cpython.known_object(f, "ndarray"))):
        array = cpython.ndarray_fields(argument)
        with f.if_(array["dtype"].ne(expected["dtype"])):
            require(cpython.call("PyArray_EquivTypes", array["dtype"], expected["dtype"], result=U8).ne(0))
        require(cpython.ndim_of(array).eq(expected["ndim"]))
        with AXIS.each(expected["axes"], expected["ndim"]) as (i, axis):
            stride_fits = word_at(array["strides"], i).eq(axis["stride"]) | axis["stride_matters"].eq(0)
            require(word_at(array["shape"], i).eq(axis["length"]) & stride_fits)
        slot["address"] = array["data"]
        f.ret((array["data"].cast(I64) & expected["misalignment"]).eq(0))
    with f.if_(kind.eq(expected["scalar_type"]) | kind.eq(expected["other_scalar_type"])):
        slot["address"] = f.offset(argument, cpython.HEADER_BYTES)
        f.ret(True)
    slot["address"] = slot.address("cell")
    with f.if_(kind.eq(expected["int_type"])):
        overflow = f.alloca(I32)
        slot["cell"] = cpython.call("PyLong_AsLongLongAndOverflow", argument, overflow, result=I64)
        f.ret(f.load(overflow, I32).eq(0))
    f.store(slot.address("cell"), argument.eq(cpython.known_object(f, "True")))
    f.ret(kind.eq(expected["bool_type"]))


def _allocate(f: Function, output: Record, checked: Callable[[Value], Value]) -> Value:
    null = f.constant(0, POINTER)
    usual_handler = f.variable(null)
    with f.if_(output["memory_handler"].ne(0)):
        usual_handler.set(checked(cpython.call("PyDataMem_SetHandler", output["memory_handler"])))
    array = cpython.new_array(
        output["dtype"], output["ndim"], output["shape"], null, null, f.constant(0, I32)
    )
    with f.if_(usual_handler.get().ne(0)):
        cpython.release(cpython.call("PyDataMem_SetHandler", usual_handler.get()))
        cpython.release(usual_handler.get())
    return checked(array)


def _define_execute(module: Module) -> None:
    """`execute(program, frame, results)` fills the tuple, and tells whether no exception was raised."""
    f = module.function("execute", [POINTER] * 3, BOOL, internal=True)
    program, frame, results = PROGRAM.at(f.args[0]), FRAME.at(f.args[1]), f.args[2]

    def checked(thing: Value) -> Value:
        with f.if_(thing.eq(0)):
            f.ret(False)
        return thing

    def status() -> Value:
        return f.offset(slot_of(frame, program["status_slot"])["address"], program["status_offset"])

    checked(results)
    with OUTPUT.each(program["outputs"], program["output_count"]) as (i, output):
        slot = slot_of(frame, output["slot"])
        with f.if_(output["is_input"].ne(0)):
            cpython.call_void("PyTuple_SetItem", results, i, cpython.new_reference(slot["owner"]))
        with f.if_(output["is_input"].eq(0) & output["ndim"].ne(0)):
            array = _allocate(f, output, checked)
            slot["address"], slot["owner"] = cpython.ndarray_fields(array)["data"], array
            cpython.call_void("PyTuple_SetItem", results, i, array)

    has_checks = program["check_failed"].ne(0)
    with f.if_(has_checks):
        f.store(status(), f.constant(-1, I64))
    run_steps(f, program["first_step"], frame)
    hold_gil(f, frame)
    with f.if_(frame["failed"].ne(0)):
        f.ret(False)
    with f.if_(has_checks), f.if_(word_at(status(), 0) >= 0):
        details = checked(cpython.call("PyTuple_New", f.constant(2, I64)))
        with f.range(0, 2) as i:
            number = cpython.call("PyLong_FromLongLong", word_at(status(), i))
            cpython.call_void("PyTuple_SetItem", details, i, checked(number))
        cpython.call_void("PyErr_SetObject", program["check_failed"], details)
        cpython.release(details)
        f.ret(False)

    with (
        OUTPUT.each(program["outputs"], program["output_count"]) as (i, output),
        f.if_(output["is_input"].eq(0) & output["ndim"].eq(0)),
    ):
        address = slot_of(frame, output["slot"])["address"]
        scalar = cpython.call("PyArray_Scalar", address, output["dtype"], f.constant(0, POINTER))
        cpython.call_void("PyTuple_SetItem", results, i, checked(scalar))
    f.ret(True)


def _define_run(module: Module) -> None:
    f = module.function("run", [POINTER, POINTER, I64], POINTER)
    program, args, count = _record_of(f.args[0], PROGRAM), f.args[1], f.args[2]
    none = cpython.known_object(f, "None")
    with f.if_(count.ne(program["input_count"])):
        f.ret(cpython.new_reference(none))

    any_idle = cpython.call("PyList_Size", program["idle_frames"], result=I64) > 0
    trial = f.alloca(I64, len(SLOT.fields))
    # Scratch is allocated only for inputs that fit.
    with f.if_(~any_idle), INPUT.each(program["inputs"], count) as (i, expected):
        fits = f.call("bind", BOOL, expected.pointer, trial, word_at(args, i, POINTER))
        with f.if_(~fits):
            f.ret(cpython.new_reference(none))
    handle = cpython.call(
        "PyObject_CallNoArgs", f.select(any_idle, program["pop_frame"], program["new_frame"])
    )
    with f.if_(handle.eq(0)):
        f.ret(0)
    frame = _record_of(handle, FRAME)

    def finish(result: Value | int) -> None:
        cpython.call_void("PyList_Append", program["idle_frames"], handle)
        cpython.release(handle)
        f.ret(result)

    with INPUT.each(program["inputs"], count) as (i, expected):
        slot = slot_of(frame, expected["slot"])
        fits = f.call("bind", BOOL, expected.pointer, slot.pointer, word_at(args, i, POINTER))
        with f.if_(~fits):
            finish(cpython.new_reference(none))
    results = cpython.call("PyTuple_New", program["output_count"])
    with f.if_(f.call("execute", BOOL, program.pointer, frame.pointer, results)):
        finish(results)
    cpython.release(results)
    finish(0)


@once
def library() -> Library:
    """The runner, and the actions of steps."""
    module = Module()
    for define in (_define_bind, _define_execute, _define_run, define_interrupted):
        define(module)
    for name, emit in ACTIONS.items():
        f = module.function(name, [POINTER, POINTER], POINTER)
        emit(f, f.args[0], FRAME.at(f.args[1]))
    return cpython.link(module)


@once
def _method() -> int:
    keeper = immortal(Keeper())
    name, function = keeper.data(b"run\0"), library().address("run")
    return int(keeper.words(_METHOD.pack(name=name, function=function, flags=_METH_FASTCALL)))


_new_builtin = cpython.c_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def builtin(program: int, keeper: Keeper) -> Callable[..., Any]:
    """The function that runs the `PROGRAM` at this address."""
    return _new_builtin(_method(), (program, keeper), None)
