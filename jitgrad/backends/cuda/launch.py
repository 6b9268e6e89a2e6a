"""Runs a plan on a GPU.

All that a call writes on the host (addresses, argument buffers, the status) is in a `_Frame`, and each
thread has a frame for each stream that it uses. So calls take no lock, and device memory is only ever
used on the stream for which CuPy's pool handed it out.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitgrad.backends.cuda.device import Limits, limits, require_cupy
from jitgrad.backends.cuda.kernel_step import DeviceKernel, launch_step
from jitgrad.backends.cuda.resizing import LENGTHS_KEPT, Layout, Numbers, Sizes
from jitgrad.backends.cuda.steps import Binder
from jitgrad.backends.cuda.work import NUMBERS, STREAM, WORKSPACE, Action, Addresses, Work
from jitgrad.ir.graph import CheckFailed
from jitgrad.schedule.memory import Array
from jitgrad.schedule.plan import Kernel, Plan

ALIGNMENT = 16  # of every storage, since kernels load this many bytes at once
KEPT_SCRATCH_BYTES = 1 << 18  # up to here, asking the pool on each call would be a visible part of the call
FRAMES_PER_THREAD = 4

_PYTHON_SCALARS = {np.dtype(kind): kind for kind in (bool, int, float, complex)}


def _same_layout(x: Any, array: Array) -> bool:
    """Whether the strides agree wherever they matter."""
    return 0 in array.shape or all(
        extent == 1 or found == stride
        for extent, found, stride in zip(array.shape, x.strides, array.byte_strides, strict=True)
    )


def _is_host_scalar(x: Any, array: Array) -> bool:
    if array.shape:
        return False
    if type(x) is _PYTHON_SCALARS.get(array.dtype):
        return type(x) is not int or -(2**63) <= x < 2**63
    return isinstance(x, np.generic) and x.dtype == array.dtype


class _Frame:
    """A plan, ready to run from one thread on one stream of the current GPU, at any of its lengths."""

    def __init__(
        self, plan: Plan, sizes: Sizes, launch: Callable[[Kernel], Work], device: int, stream: int
    ) -> None:
        cupy = require_cupy()
        self.stream, self.cuda, self.ndarray = stream, cupy.cuda, cupy.ndarray
        self.cuda.runtime.setDevice(device)  # gives a new thread the context that the driver's calls need
        self.positions = {array.storage: position for position, array in enumerate(plan.inputs)}
        self.layout: Layout | None = None
        launch = functools.cache(launch)

        @functools.lru_cache(LENGTHS_KEPT)
        def bound(numbers: Numbers) -> tuple[Action, int]:
            binder = Binder(launch)
            return binder.bind(sizes.filled(plan.steps, numbers), plan.overwritten), binder.workspace_bytes

        self.bound = bound
        self.constants = {
            storage: cupy.asarray(np.frombuffer(value.tobytes(), np.uint8))
            for storage, value in plan.constants.items()
        }
        self.addresses: Addresses = {storage: x.data.ptr for storage, x in self.constants.items()}
        self.addresses[STREAM] = stream

        scalars = [array for array in plan.inputs if not array.shape]
        self.staged = np.zeros((len(scalars), ALIGNMENT), np.uint8)
        self.staged_address, self.uploaded = self.staged.ctypes.data, b""
        self.scalars = self.cuda.alloc(self.staged.nbytes)
        self.scalar_slots = {
            array.storage: (self.staged[row].view(array.dtype), self.scalars.ptr + ALIGNMENT * row)
            for row, array in enumerate(scalars)
        }

        self.status = None
        if plan.status is not None:
            # Pinned memory has the same address on the device, so kernels write to it directly.
            self.pinned = self.cuda.alloc_pinned_memory(16)
            self.status = (ctypes.c_int64 * 2).from_address(self.pinned.ptr)
            self.addresses[plan.status.storage] = self.pinned.ptr

    def _adopt(self, layout: Layout) -> None:
        self.layout = None
        self.queue_steps, self.workspace_bytes = self.bound(layout.of_steps)
        self.outputs = [(x.storage, x.shape, x.dtype, self.positions.get(x.storage)) for x in layout.outputs]
        is_kept = layout.scratch_bytes + self.workspace_bytes <= KEPT_SCRATCH_BYTES
        self.scratch = self._place_scratch(layout) if is_kept else None
        self.addresses[NUMBERS], self.layout = layout.numbers, layout

    def _place_scratch(self, layout: Layout) -> Any:
        arena = self.cuda.alloc(layout.scratch_bytes + self.workspace_bytes)
        start = arena.ptr
        self.addresses[WORKSPACE] = start + layout.scratch_bytes
        for storage, offset in layout.scratch.items():
            self.addresses[storage] = start + offset
        return arena

    def _place_scalars(self, scalars: list[tuple[Array, Any]]) -> None:
        """Sends all host scalars in one copy, and none if the device already has these values."""
        for array, value in scalars:
            slot, self.addresses[array.storage] = self.scalar_slots[array.storage]
            slot[0] = value
        values = self.staged.tobytes()
        if values != self.uploaded:
            self.uploaded = b""
            runtime = self.cuda.runtime
            # The source is pageable, so CUDA has read it by the time the call returns.
            runtime.memcpyAsync(
                self.scalars.ptr, self.staged_address, len(values), runtime.memcpyHostToDevice, self.stream
            )
            self.uploaded = values

    def _realign(self, array: Array, address: int) -> Any:
        """Copies the memory that an input spans, so that its strides stay as they are."""
        size = array.dtype.itemsize
        reaches = [(extent - 1) * s * size for extent, s in zip(array.shape, array.strides, strict=True)]
        before, after = -sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + size
        padding = -before % ALIGNMENT
        copy = self.cuda.alloc(padding + before + after)
        runtime = self.cuda.runtime
        runtime.memcpyAsync(
            copy.ptr + padding, address - before, before + after, runtime.memcpyDeviceToDevice, self.stream
        )
        self.addresses[array.storage] = copy.ptr + padding + before
        return copy

    def run(
        self,
        layout: Layout,
        inputs: Sequence[Any],
        placed: Addresses,
        scalars: list[tuple[Array, Any]],
        misaligned: Sequence[Array],
    ) -> tuple[Any, ...]:
        addresses, status = self.addresses, self.status
        if layout is not self.layout:
            self._adopt(layout)
        addresses.update(placed)
        if scalars:
            self._place_scalars(scalars)
        # These go back to the pool on return, which is safe: it reuses them only later on this stream.
        borrowed = [self._realign(array, placed[array.storage]) for array in misaligned] if misaligned else []
        if self.scratch is None:
            borrowed.append(self._place_scratch(layout))
        outputs = []
        for storage, shape, dtype, position in self.outputs:
            if position is None:
                output = self.ndarray(shape, dtype)
                addresses[storage] = output.data.ptr
            elif placed.get(storage) == addresses[storage]:
                output = inputs[position]
            else:  # the input is a copy already, of a host scalar or a misaligned array
                output, runtime = self.ndarray(shape, dtype), self.cuda.runtime
                copied, addresses[storage] = addresses[storage], output.data.ptr
                runtime.memcpyAsync(
                    output.data.ptr, copied, output.nbytes, runtime.memcpyDeviceToDevice, self.stream
                )
            outputs.append(output)
        if status is not None:
            status[0], status[1] = -1, 0
        try:
            self.queue_steps(addresses)
        finally:
            if status is not None:  # after an error too, or a late write could fail the next call
                self.cuda.runtime.streamSynchronize(self.stream)
        if status is not None and status[0] >= 0:
            raise CheckFailed(status[0], status[1])
        return tuple(outputs)


class _Frames(threading.local):
    def __init__(self, make: Callable[[int, int], _Frame]) -> None:
        self.on = functools.lru_cache(FRAMES_PER_THREAD)(make)


def load(
    plan: Plan, source: str, kernels: Mapping[Kernel, DeviceKernel], card: Limits | None = None
) -> Callable[..., tuple[Any, ...] | None]:
    """The `run` of a `Program` whose kernels are in the CUDA C++ module `source`.

    It declines a call on another kind of GPU than the `card` that it was planned for.
    """
    cupy = require_cupy()
    ndarray, cuda = cupy.ndarray, cupy.cuda
    current_device, current_stream = cuda.runtime.getDevice, cuda.get_current_stream
    sizes = Sizes(plan, (extent for kernel in kernels.values() for _, extent in kernel.symbolic))
    frames = _Frames(
        functools.partial(_Frame, plan, sizes, lambda x: launch_step(source, kernels[x], sizes.places))
    )
    suits = functools.cache(lambda gpu: card in (None, limits(gpu)))
    count, fixed = len(plan.inputs), None if sizes.places else sizes.layout(())

    def run(*inputs: Any) -> tuple[Any, ...] | None:
        if len(inputs) != count:
            return None
        if (layout := fixed) is None:
            if (numbers := sizes.measure(inputs)) is None:
                return None
            layout = sizes.layout(numbers)
        placed, scalars, misaligned, device = {}, [], [], None
        for x, (array, storage, dtype, shape, strides) in zip(inputs, layout.inputs):  # noqa: B905
            if type(x) is not ndarray:
                if not _is_host_scalar(x, array):
                    return None
                scalars.append((array, x))
                continue
            if x.dtype != dtype or x.shape != shape or (x.strides != strides and not _same_layout(x, array)):
                return None
            data = x.data
            placed[storage] = address = data.ptr
            if address % ALIGNMENT:
                if address % dtype.alignment:
                    return None
                if x.size > 1 or address % dtype.itemsize:
                    misaligned.append(array)
            if data.device_id != device:
                if device is not None:
                    raise ValueError(
                        f"the arrays of one call are on GPUs {device} and {data.device_id}: "
                        "move them to one, with `cupy.asarray` under `with cupy.cuda.Device(n)`"
                    )
                device = data.device_id
        current = current_device()
        if not suits(current if device is None else device):
            return None
        if device is None or device == current:
            return frames.on(current, current_stream(current).ptr).run(
                layout, inputs, placed, scalars, misaligned
            )
        with cuda.Device(device):
            return frames.on(device, current_stream(device).ptr).run(
                layout, inputs, placed, scalars, misaligned
            )

    return run
