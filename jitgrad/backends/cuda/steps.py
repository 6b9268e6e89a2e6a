"""The steps of a plan, each made into a Python call that queues its work on one stream."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from jitgrad.backends.cuda import dense
from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.graphs import in_graphs, repeated
from jitgrad.backends.cuda.segments import SEGMENTED, scatter_steps
from jitgrad.backends.cuda.work import Action, Addresses, Guesses, Needs, Work, in_turn
from jitgrad.ir.extents import most
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.plan import Kernel, LibraryCall, Step, While, leaves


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
    size = most(storage.nbytes) - start
    device = cupy.cuda.runtime.getDevice()

    def view(addresses: Addresses) -> Any:
        memory = cupy.cuda.UnownedMemory(addresses[storage] + start, size, None, device)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), byte_strides)

    return view


def library_step(call: LibraryCall) -> Action:
    cupy = require_cupy()
    routine, options = call.invocation.routine, dict(call.invocation.options)
    operands, results = ([_viewer(cupy, x) for x in arrays] for arrays in (call.operands, call.results))
    full_precision = _FullPrecision(cupy)

    def step(addresses: Addresses) -> None:
        out = [view(addresses) for view in results]
        with full_precision:
            routine.run(cupy, out, *[view(addresses) for view in operands], **options)

    return step


def _while_set(flag: Array, body: Work) -> Work:
    """A loop that calls a library, and so is not one kernel, and whose count only the GPU knows."""
    is_going = _viewer(require_cupy(), flag)

    def run(addresses: Addresses) -> None:
        while is_going(addresses):
            body.run(addresses)

    return Work(run, Needs.HOST)


def _writes(step: Step) -> Iterator[Storage]:
    for leaf in leaves([step]):
        if isinstance(leaf, Kernel):
            yield from (storage for nest in leaf.nests for storage in nest.writes)
        else:
            yield from (x.storage for x in leaf.results)


class Binder:
    """Makes steps for one thread and one stream of the current GPU. Library calls need `workspace_bytes`."""

    def __init__(self, launch: Callable[[Kernel], Work]) -> None:
        self._launch, self._guesses, self.workspace_bytes = launch, Guesses(), 0

    def bind(self, steps: Iterable[Step], overwritten: set[Storage]) -> Action:
        """Steps may run on guesses up to the first that involves the host, or that overwrites an input."""
        first, rest = list[Work](), list[Work]()
        for step in steps:
            works = self._bind([step])
            is_final = Needs.HOST in in_turn(works).needs or bool(
                overwritten and overwritten.intersection(_writes(step))
            )
            (rest if rest or is_final else first).extend(works)
        if Needs.GUESS not in in_turn(first).needs:
            return in_graphs([*first, *rest], self._guesses).run
        return in_graphs(
            [self._guesses.tried_first(in_graphs(first, self._guesses)), *rest], self._guesses
        ).run

    def _bind(self, steps: Iterable[Step]) -> list[Work]:
        return [work for step in steps for work in self._works(step)]

    def _works(self, step: Step) -> list[Work]:
        if isinstance(step, Kernel):
            return [self._launch(step)]
        if isinstance(step, While):
            if step.count is not None:
                return repeated(self._bind(step.body), step.count, self._guesses)
            return [_while_set(step.flag, in_graphs(self._bind(step.body), self._guesses))]
        if step.invocation.routine is SEGMENTED:
            return scatter_steps(step, self._guesses)
        if dense.is_direct(step):
            works, needed = dense.direct_steps(step, self._guesses)
            self.workspace_bytes = max(self.workspace_bytes, needed)
            return works
        return [Work(library_step(step), Needs.HOST)]
