"""Programs that C code calls with a table of addresses, from any thread, with or without the GIL.

The table has the address of each argument and then of each result, all C-contiguous. Results are computed
in the frame and copied out, so they need no special alignment, and a failed run leaves them alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.dense import routines
from jitgrad.backends.cpu.emit_module import ModuleWriter
from jitgrad.backends.cpu.launch import Tables
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.cpu.native import cpython
from jitgrad.backends.cpu.native.records import CACHE_LINE, WORD, Block, Keeper, Layout, word_at
from jitgrad.backends.cpu.native.steps import FRAME, run_steps, slot_of
from jitgrad.backends.cpu.target import cpu_target
from jitgrad.ir.graph import Graph
from jitgrad.schedule.memory import ALIGNMENT, dense_strides
from jitgrad.schedule.plan import LibraryCall, leaves
from jitgrad.schedule.scheduler import schedule
from jitgrad.schedule.target import round_up
from jitgrad.support.threads import once

_DONE, _FAILED, _NO_FRAME = range(3)

_PROGRAM = Layout(
    seats=POINTER,  # the first of a list
    first_step=POINTER,
    argument_count=I64,
    argument_slots=POINTER,
    result_count=I64,
    results=POINTER,
    status_slot=I64,  # or -1 without checks
    status_offset=I64,
    owner=POINTER,  # of the arguments' memory, as far as views of it are concerned
)
_RESULT = Layout(slot=I64, nbytes=I64)
_SEAT = Layout(taken=I64, next=POINTER, frame=POINTER)  # one caller at a time has its frame
_ENTRY = Layout(program=POINTER, fallback=POINTER)

_Fallback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
_Native = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


def _define_run(module: Module) -> None:
    f = module.function("run", [POINTER, POINTER], I32)
    program, table = _PROGRAM.at(f.args[0]), f.args[1]
    found = f.variable(program.atomic_load("seats").cast(POINTER))
    with f.loop() as loop:
        with f.if_(found.get().eq(0)):
            f.ret(_NO_FRAME)
        loop.break_if(_SEAT.at(found.get()).atomic("xchg", "taken", 1).eq(0))
        found.set(_SEAT.at(found.get())["next"])
    seat = _SEAT.at(found.get())
    frame, has_checks = FRAME.at(seat["frame"]), program["status_slot"] >= 0
    with f.range(0, program["argument_count"]) as i:
        slot = slot_of(frame, word_at(program["argument_slots"], i))
        slot["address"], slot["owner"] = word_at(table, i, POINTER), program["owner"]
    run_steps(f, program["first_step"], frame)
    has_failed = f.variable(frame["failed"].ne(0))
    with f.if_(has_checks & ~has_failed.get()):
        status = f.offset(slot_of(frame, program["status_slot"])["address"], program["status_offset"])
        has_failed.set(word_at(status, 0) >= 0)
    with f.if_(~has_failed.get()), _RESULT.each(program["results"], program["result_count"]) as (i, result):
        target = word_at(table, program["argument_count"] + i, POINTER)
        f.call("memcpy", POINTER, target, slot_of(frame, result["slot"])["address"], result["nbytes"])
    seat.atomic("xchg", "taken", 0)
    f.ret(f.select(has_failed.get(), f.constant(_FAILED, I32), _DONE))


def _define_enter(module: Module) -> None:
    f = module.function("enter", [POINTER, POINTER], I32)
    entry, table = _ENTRY.at(f.args[0]), f.args[1]
    with f.if_(f.call("run", I32, entry.atomic_load("program").cast(POINTER), table).eq(_DONE)):
        f.ret(0)
    f.ret(f.call(entry["fallback"], I32, table))


@once
def _address(symbol: str) -> int:
    module = Module()
    _define_run(module)
    _define_enter(module)
    return cpython.link(module).address(symbol)


class Standalone:
    """`graph`, whose last inputs are the C-contiguous arrays `captured`, and whose others are arguments."""

    def __init__(self, graph: Graph, captured: Sequence[NDArray[Any]]) -> None:
        writer, strides = ModuleWriter(host()), [dense_strides(x.shape) for x in graph.inputs]
        plan = schedule(graph, strides, cpu_target(host()), writer.anticipate)
        source, kernels, _ = writer.finish(plan)
        writer.load_draft(plan, source)
        tables, count = Tables(plan, source, kernels, from_c=True), len(plan.inputs) - len(captured)
        keeper, slots = tables.keeper, tables.slots
        results = (_RESULT.pack(slot=slots[x.storage], nbytes=x.storage.nbytes) for x in plan.outputs)
        program = _PROGRAM.pack(
            first_step=tables.chain(plan.steps, then=0),
            argument_count=count,
            argument_slots=keeper.words(slots[x.storage] for x in plan.inputs[:count]),
            result_count=len(plan.outputs),
            results=keeper.records(results),
            status_slot=slots[plan.status.storage] if plan.status else -1,
            status_offset=plan.status.byte_offset if plan.status else 0,
            owner=id(None),
        )
        self.address, self._keeper = keeper.words(program), keeper
        calls = (x for x in leaves(plan.steps) if isinstance(x, LibraryCall) and not routines.is_native(x))
        self.python_calls = sorted({call.invocation.routine.name for call in calls})

        recipe = tables.frame_recipe(plan.scratch, plan.scratch_bytes)
        constants, offsets, end = dict(recipe.constants), dict(recipe.offsets), recipe.arena_bytes
        for array, values in zip(plan.inputs[count:], captured, strict=True):
            constants[slots[array.storage]] = Block(values, values.ctypes.data)
        for array in plan.outputs:
            offsets[slots[array.storage]] = round_up(end, ALIGNMENT)
            end = round_up(end, ALIGNMENT) + array.storage.nbytes
        self._new_frame = recipe._replace(constants=constants, offsets=offsets, arena_bytes=end)
        self._add_seat()

    def _add_seat(self) -> None:
        """If two threads do this at once, one seat may be lost, and is made again when it is missed."""
        frame, keeper = self._new_frame()
        self._keeper.object(keeper)
        first = ctypes.c_int64.from_address(self.address + WORD * _PROGRAM.positions["seats"])
        seat = keeper.block(CACHE_LINE).address
        ctypes.memmove(seat, keeper.words(_SEAT.pack(next=first.value, frame=frame)), _SEAT.nbytes)
        first.value = seat

    def run(self, table: Any) -> bool:
        """Whether the results have been written."""
        while (outcome := _Native(_address("run"))(self.address, table)) == _NO_FRAME:
            self._add_seat()
        return bool(outcome == _DONE)


class Entry:
    """`int32 function(handle, table)` runs a program, and gives 0. Failing that, `fallback` answers."""

    def __init__(self, program: Standalone, fallback: Callable[[Any], int]) -> None:
        self._keeper, self.function = Keeper(), _address("enter")
        callback = _Fallback(lambda table: 0 if self.program.run(table) else fallback(table))
        self._keeper.object(callback)
        self.handle = self._keeper.words(
            _ENTRY.pack(fallback=ctypes.cast(callback, ctypes.c_void_p).value or 0)
        )
        self.switch_to(program)

    def switch_to(self, program: Standalone) -> None:
        """The old program is kept, since another thread may be running it."""
        self._keeper.object(program)
        self.program = program
        ctypes.c_int64.from_address(self.handle + WORD * _ENTRY.positions["program"]).value = program.address
