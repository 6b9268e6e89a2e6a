"""Runs CPU programs with every block of their memory against pages that can be neither read nor written."""

import ctypes
import dataclasses
import mmap

import numpy as np

from jitgrad.backends.cpu.launch import load
from jitgrad.backends.cpu.native.records import Block, round_up
from jitgrad.schedule.memory import Array

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
GUARD_BYTES = 256 * mmap.PAGESIZE
GARBAGE = 0xF7  # as a float it is huge, and as an index far out of bounds


def fenced(nbytes, at_end):
    """Garbage that ends where a guard starts, or starts where one ends."""
    usable = round_up(nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * GUARD_BYTES), np.uint8)
    for start in (0, GUARD_BYTES + usable):
        assert _protect(memory.ctypes.data + start, GUARD_BYTES, 0) == 0
    start = GUARD_BYTES + (usable - nbytes if at_end else 0)
    memory[start : start + nbytes] = GARBAGE
    return memory[start : start + nbytes]


def fenced_copy(array, at_end):
    """A copy with the same strides."""
    if not array.size:
        return np.ndarray(array.shape, array.dtype, fenced(0, at_end))
    low, high = np.lib.array_utils.byte_bounds(array)
    copy = np.ndarray(
        array.shape, array.dtype, fenced(high - low, at_end), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy


def _as_bytes(storage):
    return Array(storage, np.dtype(np.uint8), (storage.nbytes,), (1,))


def _load_fenced(plan, *rest):
    """Makes an input of each output, constant and scratch block, so that the caller places them all."""
    fresh = [x for x in plan.outputs if x.storage not in plan.overwritten]
    inputs = (*plan.inputs, *fresh, *map(_as_bytes, [*plan.constants, *plan.scratch]))
    opened = dataclasses.replace(plan, inputs=inputs, constants={}, scratch={}, scratch_bytes=0)
    run = load(opened, *rest)
    constants = [np.frombuffer(x.tobytes(), np.uint8) for x in plan.constants.values()]

    def run_against(at_end, arguments):
        placed = [fenced_copy(x, at_end) if isinstance(x, np.ndarray) else x for x in arguments]
        results = [fenced(x.storage.nbytes, at_end).view(x.dtype).reshape(x.shape) for x in fresh]
        scratch = [fenced(x.nbytes, at_end) for x in plan.scratch]
        return placed, run(*placed, *results, *(fenced_copy(x, at_end) for x in constants), *scratch)

    def run_twice(*arguments):
        try:
            run_against(False, arguments)
        finally:  # a failed check must meet the guard at the end too
            placed, outputs = run_against(True, arguments)
        if outputs is None:
            return None
        originals = {id(copy): x for copy, x in zip(placed, arguments, strict=True)}
        for output in outputs:
            if id(output) in originals:
                originals[id(output)][...] = output
        return tuple(originals[id(x)] if id(x) in originals else x.copy()[()] for x in outputs)

    return run_twice


def _fenced_block(keeper, nbytes, alignment=64):
    """For the threads' own memory and the workspace of library routines, which must stay aligned."""
    memory = fenced(round_up(nbytes, alignment), at_end=True)
    keeper.object(memory)
    return Block(memory, memory.ctypes.data)


def use_guard_pages(monkeypatch):
    monkeypatch.setattr("jitgrad.backends.cpu.load", _load_fenced)
    monkeypatch.setattr("jitgrad.backends.cpu.native.records.Keeper.block", _fenced_block)
