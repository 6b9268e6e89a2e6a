"""The steps of a plan, each made into a Python call that queues its work on one stream."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from jitgrad.backends.cuda import dense
from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.kernel_step import Action, Addresses, DeviceKernel, launch_step
from jitgrad.schedule.memory import Array
from jitgrad.schedule.plan import Kernel, LibraryCall, Step, While


class _FullPrecision:
    """Suspends CuPy's process-wide TF32 setting for as long as any thread is inside."""

    _lock = threading.Lock()
    _inside = 0
    _chosen: ClassVar[dict[str, int]] = {}

    def __init__(self, cupy: Any) -> None:
        self._settings = cupy._core._routines_linalg

    def __enter__(self) -> None:
        settings = self._settings
        with self._lock:
            _FullPrecision._inside += 1
            for dtype in "fF":
                if (chosen := settings.get_compute_type(dtype)) != settings.COMPUTE_TYPE_DEFAULT:
                    self._chosen[dtype] = chosen
                    settings.set_compute_type(dtype, settings.COMPUTE_TYPE_DEFAULT)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            _FullPrecision._inside -= 1
            while self._chosen and not self._inside:
                self._settings.set_compute_type(*self._chosen.popitem())


def _viewer(cupy: Any, array: Array) -> Callable[[Addresses], Any]:
    storage, dtype, shape = array.storage, array.dtype, array.shape
    byte_strides, start = array.byte_strides, array.byte_offset
    device = cupy.cuda.runtime.getDevice()

    def view(addresses: Addresses) -> Any:
        memory = cupy.cuda.UnownedMemory(addresses[storage] + start, storage.nbytes - start, None, device)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), byte_strides)

    return view


def library_step(call: LibraryCall) -> Action:
    cupy = require_cupy()
    routine = call.invocation.routine
    options: dict[str, Any] = dict(call.invocation.options)
    if routine.keeps_state:
        options["state"] = {}
    operands, results = ([_viewer(cupy, x) for x in arrays] for arrays in (call.operands, call.results))
    full_precision = _FullPrecision(cupy)

    def step(addresses: Addresses) -> None:
        out = [view(addresses) for view in results]
        with full_precision:
            routine.run(cupy, out, *[view(addresses) for view in operands], **options)

    return step


def _loop_step(loop: While, body: list[Action]) -> Action:
    """A loop that calls a library, and so is not one kernel. With a known count, it never waits."""
    flag = _viewer(require_cupy(), loop.flag)

    def step(addresses: Addresses) -> None:
        turns = iter(lambda: bool(flag(addresses)), False) if loop.count is None else range(loop.count)
        for _ in turns:
            for action in body:
                action(addresses)

    return step


@dataclass(frozen=True)
class Binder:
    """Makes steps for one thread and one stream of the current GPU."""

    source: str
    kernels: Mapping[Kernel, DeviceKernel]
    stream: int

    def bind(self, steps: Iterable[Step]) -> list[Action]:
        return [self._bind(step) for step in steps]

    def _bind(self, step: Step) -> Action:
        if isinstance(step, LibraryCall):
            return dense.direct_step(step, self.stream) if dense.is_direct(step) else library_step(step)
        if isinstance(step, While):
            return _loop_step(step, self.bind(step.body))
        return launch_step(self.source, self.kernels[step], self.stream)
