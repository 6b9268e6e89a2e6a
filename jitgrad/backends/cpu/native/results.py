"""Recycles the memory of large results, since page faults on fresh memory cost as much as a kernel.

This is a NumPy memory handler (NEP 49). A result owns its data like any array, and NumPy hands the data
back when the last view is gone. NumPy holds the GIL when it calls these functions, which guards the state.
"""

from __future__ import annotations

import ctypes
from typing import Any

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.llvm_types import I64, POINTER
from jitgrad.backends.cpu.native import cpython
from jitgrad.backends.cpu.native.records import CACHE_LINE, WORD, Keeper, Layout, Record, immortal, word_at
from jitgrad.ir.node import BOOL
from jitgrad.support.threads import once

SMALLEST_BYTES = 32 << 10  # below this, `malloc` recycles well enough
MAX_IDLE_BYTES = 512 << 20
MAX_IDLE_BLOCKS = 64

_NAME_BYTES, _VERSION = 127, b"\x01"  # these precede the allocator in a handler
_ALLOCATOR = Layout(context=POINTER, malloc=POINTER, calloc=POINTER, realloc=POINTER, free=POINTER)
_STATE = Layout(numpy=POINTER, idle=POINTER, count=I64, nbytes=I64)  # `idle` lists blocks, oldest first
_HEADER = Layout(start=POINTER, nbytes=I64)  # lies just before a block
_SLACK = _HEADER.nbytes + CACHE_LINE


def _header(block: Value) -> Record:
    return _HEADER.at(block.function.offset(block, -_HEADER.nbytes))


def _remove(f: Function, state: Record, position: Value) -> Value:
    block, place = word_at(state["idle"], position, POINTER), f.offset(state["idle"], position, POINTER)
    state["count"] -= 1
    state["nbytes"] -= _header(block)["nbytes"]
    f.call("memmove", POINTER, place, f.offset(place, WORD), (state["count"] - position) * WORD)
    return block


def _give_to_numpy(f: Function, state: Record, block: Value) -> None:
    numpy, header = _ALLOCATOR.at(state["numpy"]), _header(block)
    f.call_void(numpy["free"], numpy["context"], header["start"], header["nbytes"] + _SLACK)


def _size_class(nbytes: Value) -> Value:
    """Rounded up to its five leading bits, so that results whose length changes a little share blocks."""
    f = nbytes.function
    leading_zeros = f.call("llvm.ctlz.i64", I64, nbytes | 32, f.constant(False, BOOL))
    spare = (f.constant(1, I64) << (59 - leading_zeros)) - 1
    return (nbytes + spare) & ~spare


def _define_allocate(module: Module) -> None:
    f = module.function("allocate", [POINTER, I64], POINTER)
    state, nbytes = _STATE.at(f.args[0]), _size_class(f.args[1])
    with f.range(state["count"] - 1, -1, -1) as position:  # the newest is the likeliest to be in the cache
        candidate = _header(word_at(state["idle"], position, POINTER))
        with f.if_(candidate["nbytes"].eq(nbytes)):
            f.ret(_remove(f, state, position))
    numpy = _ALLOCATOR.at(state["numpy"])  # its allocator asks for huge pages
    start = f.call(numpy["malloc"], POINTER, numpy["context"], nbytes + _SLACK)
    with f.if_(start.eq(0)):
        f.ret(0)
    block = ((start.cast(I64) + _SLACK) & -CACHE_LINE).cast(POINTER)
    _header(block)["start"], _header(block)["nbytes"] = start, nbytes
    f.ret(block)


def _define_recycle(module: Module) -> None:
    f = module.function("recycle", [POINTER, POINTER, I64])
    state, block = _STATE.at(f.args[0]), f.args[1]
    with f.if_(block.eq(0)):
        f.ret()
    nbytes = _header(block)["nbytes"]
    with f.if_(nbytes > MAX_IDLE_BYTES):
        _give_to_numpy(f, state, block)
        f.ret()
    with f.loop() as loop:
        loop.break_if((state["count"] < MAX_IDLE_BLOCKS) & (state["nbytes"] + nbytes <= MAX_IDLE_BYTES))
        _give_to_numpy(f, state, _remove(f, state, f.constant(0, I64)))
    f.store(f.offset(state["idle"], state["count"], POINTER), block)
    state["count"] += 1
    state["nbytes"] += nbytes


def _define_allocate_zeros(module: Module) -> None:
    f = module.function("allocate_zeros", [POINTER, I64, I64], POINTER)
    nbytes = f.args[1] * f.args[2]
    block = f.call("allocate", POINTER, f.args[0], nbytes)
    with f.if_(block.ne(0)):
        f.call("memset", POINTER, block, f.constant(0, I64), nbytes)
    f.ret(block)


def _define_resize(module: Module) -> None:
    f = module.function("resize", [POINTER, POINTER, I64], POINTER)
    state, old, nbytes = f.args
    block = f.call("allocate", POINTER, state, nbytes)
    with f.if_(block.ne(0) & old.ne(0)):
        f.call("memmove", POINTER, block, old, f.intrinsic("smin", nbytes, _header(old)["nbytes"]))
        _give_to_numpy(f, _STATE.at(state), old)
    f.ret(block)


@once
def recycling_handler() -> Any:
    """The capsule that `PyDataMem_SetHandler` takes."""
    module = Module()
    for define in (_define_allocate, _define_recycle, _define_allocate_zeros, _define_resize):
        define(module)
    library = cpython.link(module)

    keeper = immortal(Keeper())
    numpy = cpython.default_memory_handler() + _NAME_BYTES + len(_VERSION)
    allocator = _ALLOCATOR.pack(
        context=keeper.words(_STATE.pack(numpy=numpy, idle=keeper.words([0] * MAX_IDLE_BLOCKS))),
        malloc=library.address("allocate"),
        calloc=library.address("allocate_zeros"),
        realloc=library.address("resize"),
        free=library.address("recycle"),
    )
    words = bytes((ctypes.c_int64 * len(allocator))(*allocator))
    handler = keeper.data(b"jitgrad".ljust(_NAME_BYTES, b"\0") + _VERSION + words)
    new_capsule = cpython.c_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return new_capsule(handler, keeper.data(b"mem_handler\0"), None)
