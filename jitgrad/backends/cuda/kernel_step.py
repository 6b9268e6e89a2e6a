"""The step that launches one kernel."""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from jitgrad.backends.cuda.compiler import function
from jitgrad.backends.cuda.device import limits, require_cupy
from jitgrad.backends.cuda.work import NUMBERS, STREAM, Action, Addresses, Needs, Work
from jitgrad.schedule.memory import Storage

NOT_READY = 600  # cudaErrorNotReady
SPIN_SECONDS = 0.002


class DeviceKernel(NamedTuple):
    """How to launch `extern "C" __global__ void symbol(Arguments a)`.

    `Arguments` holds the addresses of `storages`, 8 bytes each, and then `parameters`. A
    `persistent` kernel gets no more blocks than are resident at once, and between those two the address of
    two zeroed words, for its barriers. One that `polls` then gets the address of a word that asks it to stop.
    """

    symbol: str
    storages: tuple[Storage, ...]
    parameters: bytes
    blocks: int
    threads: int
    shared_bytes: int
    persistent: bool = False
    polls: bool = False
    symbolic: tuple[tuple[int, int], ...] = ()  # words of `parameters`, each with the extent that goes there


def launch_step(source: str, kernel: DeviceKernel, places: Mapping[int, int] | None = None) -> Work:
    """A launch on the current GPU. It has one argument buffer, so it belongs to one thread.

    `places` says where each extent is among a call's `NUMBERS`.
    """
    symbol, storages, parameters, blocks, threads, shared_bytes, persistent, polls, symbolic = kernel
    if not blocks or not storages:
        return Work(lambda addresses: None, operations=0)
    cupy = require_cupy()
    driver = cupy.cuda.driver
    compiled = function(source, symbol, shared_bytes > 0)
    handle, launch, extra, arrivals = compiled.ptr, driver.launchKernel, [0], None
    if polls:
        stop = cupy.cuda.alloc_pinned_memory(4)
        parameters = struct.pack("Q", stop.ptr) + parameters
    if persistent:
        resident = driver.occupancyMaxActiveBlocksPerMultiprocessor(handle, threads, shared_bytes)
        blocks, arrivals = min(blocks, resident * limits().multiprocessors), cupy.zeros(2, "uint32")
        launch, extra = driver.launchCooperativeKernel, []
        parameters = struct.pack("Q", arrivals.data.ptr) + parameters
    # The driver takes a table of pointers to arguments, and has copied them by the time it returns.
    # One buffer holds the struct and, behind it, that table.
    size = 8 * len(storages) + len(parameters)
    buffer = ctypes.create_string_buffer(bytes(8 * len(storages)) + parameters, size + 8)
    struct.pack_into("Q", buffer, size, ctypes.addressof(buffer))
    table = ctypes.addressof(buffer) + size
    write = struct.Struct(f"{len(storages)}Q").pack_into
    look_up = itemgetter(*storages) if len(storages) > 1 else lambda addresses: (addresses[storages[0]],)

    words: Any = (
        memoryview(buffer).cast("B")[size - len(kernel.parameters) : size].cast("q") if symbolic else []
    )
    lengths = [(word, (places or {})[extent]) for word, extent in symbolic]

    def step(addresses: Addresses, keep_alive: Any = (compiled, arrivals)) -> None:
        write(buffer, 0, *look_up(addresses))
        for word, place in lengths:
            words[word] = addresses[NUMBERS][place]
        launch(handle, blocks, 1, 1, threads, 1, 1, shared_bytes, addresses[STREAM], table, *extra)

    return Work(_interruptible(step, stop), Needs.HOST) if polls else Work(step)


def _interruptible(launch: Action, stop: Any) -> Action:
    """Waits in Python, where Ctrl-C is heard, so that no later step runs on what a stopped kernel leaves."""
    runtime = require_cupy().cuda.runtime

    def step(addresses: Addresses) -> None:
        wish, stream = ctypes.c_uint32.from_address(stop.ptr), addresses[STREAM]
        wish.value, start = 0, time.perf_counter()
        try:
            launch(addresses)
            while runtime.streamQuery(stream) == NOT_READY:
                if (waited := time.perf_counter() - start) > SPIN_SECONDS:
                    time.sleep(min(waited / 50, SPIN_SECONDS))
        finally:
            wish.value = 1
            runtime.streamSynchronize(stream)

    return step
