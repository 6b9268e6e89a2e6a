"""Machine code in this process: compiled or fetched from the disk, linked, and unloaded when it is unused.

A large module of short kernels comes in two tiers. The first is compiled with little effort, and answers
calls while another thread compiles the same text properly. No instruction of that text leaves LLVM a choice
of rounding, so both give the same numbers.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import marshal
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm

from jitgrad.backends import disk_cache
from jitgrad.backends.cpu import compiler, float16
from jitgrad.backends.cpu.batches import wait_for_helpers
from jitgrad.backends.cpu.compiler import KERNEL, QUICK, Effort
from jitgrad.backends.cpu.draft import Draft
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.support.threads import exclusive, hold_across_fork, once

# Each tier takes two of the 65,530 memory mappings that Linux allows a process, and LLVM aborts without one.
_UNUSED_KEPT = 8
_MOST_DRAFTS = 8  # that wait for their final code, until which they cannot be unloaded
_HEAD_START = 0.03  # seconds after a load, in which the background leaves cores and locks to the waiting call


@once
def _linker() -> Any:
    """ORC, unlike Numba's MCJIT engine, gives each module its own symbols and links the small code model."""
    target = compiler.target_machine(host(), QUICK.level)
    return llvm.create_lljit_compiler(target, use_jit_link=os.name != "nt")


class _Linked:
    _numbers = itertools.count()

    def __init__(self, code: bytes, imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for part in marshal.loads(code):
            builder.add_object_img(part)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        self.name = f"module{next(self._numbers)}"  # ORC refuses a name twice, even after a failure
        self._loaded = builder.link(_linker(), self.name)
        self.symbols: dict[str, llvm.ResourceTracker] = {}

    def address(self, symbol: str) -> int:
        if symbol not in self.symbols:
            self.symbols[symbol] = _linker().lookup(self.name, symbol)
        return int(self.symbols[symbol][symbol])

    def unload(self) -> None:
        for tracker in (*self.symbols.values(), self._loaded):
            tracker.close()


class Library:
    """A loaded module. It is in use while one of its `users` lives."""

    def __init__(self, code: bytes, imports: Mapping[str, int], is_final: bool) -> None:
        self.tiers, self.is_final = [_Linked(code, imports)], is_final
        self.users: list[weakref.ref[object]] = []
        self._followers: list[tuple[str, int, object]] = []

    def address(self, symbol: str) -> int:
        tier = self.tiers[-1]
        return tier.address(symbol) if symbol in tier.symbols else self._look_up(symbol)

    @exclusive
    def _look_up(self, symbol: str) -> int:
        with _relinking:
            return self.tiers[-1].address(symbol)

    def follow(self, symbol: str, place: int, owner: object) -> None:
        """Keep the address of the symbol's best code in the word at `place`, which `owner` keeps alive."""
        if self.is_final:
            ctypes.c_int64.from_address(place).value = self.address(symbol)
        else:
            self._follow(symbol, place, owner)

    @exclusive
    def _follow(self, symbol: str, place: int, owner: object) -> None:
        with _relinking:
            ctypes.c_int64.from_address(place).value = self.tiers[-1].address(symbol)
            self._followers += [] if self.is_final else [(symbol, place, owner)]

    def upgrade(self, code: bytes) -> None:
        """The first tier stays loaded, since a call may be inside it."""
        with _relinking:
            self.tiers.append(tier := _Linked(code, {}))
            for symbol, place, _ in self._followers:
                ctypes.c_int64.from_address(place).value = tier.address(symbol)
            self._followers, self.is_final = [], True


_libraries: dict[str, Library] = {}  # the most recently wanted last
_relinking = threading.Lock()  # only for `exclusive` work and the background thread, so `fork` finds it free
_latest_in_background: list[threading.Thread] = []
_last_load = [-math.inf]


@exclusive
def finish_compiling() -> None:
    """Wait until every program has its final code."""
    _last_load[0] = -math.inf
    for thread in _latest_in_background[:]:
        thread.join()
    wait_for_helpers()


hold_across_fork(SimpleNamespace(acquire=finish_compiling, release=lambda: None))
atexit.register(finish_compiling)  # Ctrl-C ends Python's own wait, and LLVM must not be destroyed at work


def _in_background(work: Callable[[], None]) -> None:
    """One job after another. Python waits for them before it exits, so that their code reaches the disk."""
    earlier = _latest_in_background[:]

    def in_turn() -> None:
        while earlier:
            earlier.pop().join()
        while (pause := _last_load[0] + _HEAD_START - time.monotonic()) > 0:
            time.sleep(pause)
        work()

    try:
        if not threading.main_thread().is_alive():
            raise RuntimeError("Python has stopped waiting for threads")
        (thread := threading.Thread(target=in_turn, name="jitgrad compiler", daemon=False)).start()
        _latest_in_background[:] = [thread]
    except RuntimeError:  # or the process may have no more of them
        in_turn()


def _unload_unused() -> None:
    """This is no finaliser, which could run inside LLVM, across a `fork`, or swallow a Ctrl-C."""
    unused = [name for name, x in _libraries.items() if x.is_final and all(u() is None for u in x.users)]
    for name in unused[:-_UNUSED_KEPT]:
        for tier in _libraries.pop(name).tiers:
            tier.unload()


def _completed(source: str) -> str:
    return f"{source}\n{float16.conversions()}" if "half" in source else source


def _final_code(name: str, source: str, machine: Machine, effort: Effort) -> bytes:
    return disk_cache.cached(name, lambda: compiler.object_code(source, machine, effort))


@exclusive
def load_draft(source: str, draft: Draft, work: float) -> None:
    """Let its draft stand in for a module whose functions do at most this `work`, if that saves time."""
    if sum(not x.is_final for x in _libraries.values()) < _MOST_DRAFTS and draft.is_worthwhile(work):
        name = compiler.name_of(whole := _completed(source), host(), KERNEL)
        if name not in _libraries and not disk_cache.has(name):
            _unload_unused()
            library = _libraries[name] = Library(draft.object_code(whole != source), {}, is_final=False)
            _last_load[0] = time.monotonic()
            _in_background(lambda: library.upgrade(_final_code(name, whole, host(), KERNEL)))
    draft.abandon()


@exclusive
def load_library(
    source: str,
    machine: Machine | None = None,
    effort: Effort = KERNEL,
    imports: Mapping[str, int] = {},
    user: object = Library,
) -> Library:
    """Compile a module, unless this process or the disk cache has it. `machine` must run on the host.

    Its addresses are valid while `user` lives, and by default for good.
    """
    machine, source = machine or host(), _completed(source)
    name = compiler.name_of(source, machine, effort)
    if (library := _libraries.pop(name, None)) is None:
        _unload_unused()
        library = Library(_final_code(name, source, machine, effort), imports, is_final=True)
        _last_load[0] = time.monotonic()
    others = (x for x in library.users if x() is not None and x() is not user)
    library.users, _libraries[name] = [weakref.ref(user), *others], library
    return library
