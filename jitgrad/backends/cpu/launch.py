"""Turns a plan and the code of its kernels into the tables that the native runner follows."""

from __future__ import annotations

import contextvars
import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.backends.cpu.dense import routines
from jitgrad.backends.cpu.dense.spelling import Branch, Clear, NativeStep
from jitgrad.backends.cpu.dense.stacks import Launch
from jitgrad.backends.cpu.loader import load_library
from jitgrad.backends.cpu.native import results, runner, signals, steps, threads
from jitgrad.backends.cpu.native.cpython import WRITEABLE
from jitgrad.backends.cpu.native.records import CACHE_LINE, WORD, Block, Keeper
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import CheckFailed
from jitgrad.ir.node import DType
from jitgrad.schedule.memory import ALIGNMENT, Array, Storage
from jitgrad.schedule.plan import Kernel, LibraryCall, Plan, Step, While
from jitgrad.schedule.target import round_up

# A kernel of one chunk on less memory than this keeps the GIL: taking it back from a busy thread takes 5 ms.
_TINY_BYTES = 64 << 10
_LEAST_STEP_WORK = signals.WORK_BETWEEN_POLLS // 256
_LIBRARY_WORK_PER_BYTE = 16


class NativeKernel(NamedTuple):
    """`void @symbol(ptr storages, ptr parameters, i64 chunk, ptr local)`, and what to call it with.

    It is called once for each chunk, in any order and on any thread, with a table of the addresses of
    `storages`, the parameters aligned to 8 bytes, and the thread's own memory aligned to 64.
    """

    symbol: str
    storages: tuple[Storage, ...]
    parameters: bytes
    chunks: int
    local_bytes: int
    loops: bool = False  # whether it may run for long on little data
    polls: bool = False  # whether it uses `signals.poll`
    work: int = 0  # up to `signals.WORK_BETWEEN_POLLS`
    symbolic: tuple[tuple[int, int], ...] = ()  # the words of `parameters` that are extents
    after: NativeKernel | None = None  # one that runs first, and hands over in a storage that the plan lacks


def load(
    plan: Plan, source: str, kernels: Mapping[Kernel, NativeKernel], idle_frames: list[Any] | None = None
) -> Callable[..., tuple[Any, ...] | None]:
    """The `run` of a `Program`, given one LLVM module that defines all its kernels.

    Between calls its scratch waits in `idle_frames`, which may be cleared at any time.
    """
    tables = Tables(plan, source, kernels)
    return runner.builtin(tables.program([] if idle_frames is None else idle_frames), tables.keeper)


@functools.cache
def _scalar_types(dtype: DType) -> dict[str, int]:
    """The fields of an `INPUT` that say what may stand for a 0-d array."""
    namesakes = {np.dtype(code).type for code in np.typecodes["AllInteger"] if np.dtype(code) == dtype}
    python_type = next((kind for kind in (float, complex, int, bool) if np.dtype(kind) == dtype), None)
    fields = {"scalar_type": dtype.type}
    for other in namesakes - {dtype.type}:  # `long` and `longlong` are two types of one dtype
        fields["other_scalar_type"] = other
    if python_type is not None:
        fields[{int: "int_type", bool: "bool_type"}.get(python_type, "other_scalar_type")] = python_type
    return {field: id(kind) for field, kind in fields.items()}


class FrameRecipe(NamedTuple):
    """Makes frames. It does not refer to the program, so that dropping a program frees it at once."""

    slot_count: int
    constants: dict[int, Block]
    offsets: dict[int, int]  # of slots in the arena
    arena_bytes: int
    widest_kernel: int
    local_bytes: int

    def __call__(self) -> tuple[int, Keeper]:
        keeper = Keeper()
        arena = keeper.block(self.arena_bytes, ALIGNMENT)
        slots = [steps.SLOT.pack()] * self.slot_count
        for slot, block in self.constants.items():
            slots[slot] = steps.SLOT.pack(address=block.address, owner=id(block.owner))
        for slot, offset in self.offsets.items():
            slots[slot] = steps.SLOT.pack(address=arena.address + offset, owner=id(arena.owner))
        # NumPy keeps its error state in a context variable: entering a context is the cheap way to set it.
        context = contextvars.Context()
        context.run(np.seterr, all="ignore")
        frame = steps.FRAME.pack(
            slots=keeper.records(slots),
            storages=keeper.words([*signals.WATCH.pack(), *[0] * self.widest_kernel]) + signals.WATCH.nbytes,
            local=keeper.block(self.local_bytes).address,
            quietly=keeper.object(context.run),
        )
        return keeper.words(frame), keeper


class Tables:
    """Steps that are run `from_c` leave the GIL and signals alone, unless they call Python."""

    def __init__(
        self, plan: Plan, source: str, kernels: Mapping[Kernel, NativeKernel], from_c: bool = False
    ) -> None:
        self.plan, self.kernels, self.from_c, self.keeper = plan, kernels, from_c, Keeper()
        self.library = load_library(source, user=self.keeper)
        arrays = (*plan.inputs, *plan.outputs, *filter(None, [plan.status]))
        self.flag, self.workspace = Storage(1), Storage(0)  # for whichever native library call is running
        storages = [*(x.storage for x in arrays), *plan.constants, *plan.scratch, self.flag, self.workspace]
        self.slots = {storage: slot for slot, storage in enumerate(dict.fromkeys(storages))}
        self.local_bytes = self.widest_kernel = 0

    def program(self, idle_frames: list[Any], new_frame: Callable[[], object] | None = None) -> int:
        plan, keeper = self.plan, self.keeper
        first_step = self.chain(plan.steps, then=0)
        checks = {}
        if (status := plan.status) is not None:
            checks = {
                "status_slot": self.slots[status.storage],
                "status_offset": status.byte_offset,
                "check_failed": keeper.object(CheckFailed),
            }
        program = runner.PROGRAM.pack(
            input_count=len(plan.inputs),
            inputs=keeper.records(map(self._input, plan.inputs)),
            output_count=len(plan.outputs),
            outputs=keeper.records(map(self._output, plan.outputs)),
            first_step=first_step,
            idle_frames=keeper.object(idle_frames),
            pop_frame=keeper.object(idle_frames.pop),
            new_frame=keeper.object(new_frame or self.frame_recipe(plan.scratch, plan.scratch_bytes)),
            **checks,
        )
        return keeper.words(program)

    def frame_recipe(self, scratch: Mapping[Storage, int], scratch_bytes: int) -> FrameRecipe:
        plan = self.plan
        constants = {}
        for storage, values in plan.constants.items():
            dense = np.require(values, requirements=["C", "ALIGNED"])
            constants[self.slots[storage]] = Block(dense, dense.ctypes.data)
        offsets = {self.slots[storage]: offset for storage, offset in scratch.items()}
        end = round_up(scratch_bytes, CACHE_LINE)
        for storage in (self.flag, self.workspace, *([plan.status.storage] if plan.status else [])):
            offsets[self.slots[storage]] = end
            end += round_up(storage.nbytes, CACHE_LINE)
        for output in plan.outputs:
            if not output.shape and output.storage not in plan.overwritten:
                # It becomes a scalar at the end, so it needs no array meanwhile.
                offsets[self.slots[output.storage]] = end
                end += CACHE_LINE
        return FrameRecipe(len(self.slots), constants, offsets, end, self.widest_kernel, self.local_bytes)

    def _input(self, array: Array) -> list[int]:
        has_elements = 0 not in array.shape
        axes = (
            runner.AXIS.pack(length=length, stride=stride, stride_matters=has_elements and length > 1)
            for length, stride in zip(array.shape, array.byte_strides, strict=True)
        )
        return runner.INPUT.pack(
            slot=self.slots[array.storage],
            dtype=self.keeper.object(array.dtype),
            ndim=len(array.shape),
            axes=self.keeper.records(axes),
            misalignment=array.dtype.alignment - 1 if has_elements else 0,
            **({} if array.shape else _scalar_types(array.dtype)),
        )

    def _output(self, array: Array) -> list[int]:
        is_large = typical(array.storage.nbytes) >= results.SMALLEST_BYTES
        return runner.OUTPUT.pack(
            slot=self.slots[array.storage],
            dtype=self.keeper.object(array.dtype),
            ndim=len(array.shape),
            shape=self.keeper.words(array.shape),
            memory_handler=self.keeper.object(results.recycling_handler()) if is_large else 0,
            is_input=array.storage in self.plan.overwritten,
        )

    def chain(self, sequence: Sequence[Step], then: int) -> int:
        """The address of the first of these steps, after the last of which comes the step `then`."""
        for step in reversed(sequence):
            if isinstance(step, Kernel):
                then = self._generated(self.kernels[step], then)
            elif isinstance(step, LibraryCall):
                then = self._call(step, then)
            else:
                then = self._loop(step, then)
        return then

    def _branch(self, flag: Storage, if_set: int, otherwise: int, work: int = 0) -> int:
        action, slot = runner.library().address("branch"), self.slots[flag]
        return self.keeper.words(
            steps.BRANCH_STEP.pack(action=action, next=otherwise, flag_slot=slot, if_set=if_set, work=work)
        )

    def _clear(self, flag: Array, then: int) -> int:
        action, slot = runner.library().address("clear"), self.slots[flag.storage]
        return self.keeper.words(
            steps.CLEAR_STEP.pack(action=action, next=then, flag_slot=slot, flag_offset=flag.byte_offset)
        )

    def _work(self, step: Step) -> int:
        """Roughly, and only to pace the looks for Ctrl-C. An inner `While` counts its own."""
        if isinstance(step, LibraryCall):
            return _LIBRARY_WORK_PER_BYTE * sum(typical(x.nbytes) for x in step.storages)
        return self.kernels[step].work if isinstance(step, Kernel) else 0

    def _loop(self, loop: While, then: int) -> int:
        work = 0 if self.from_c else max(sum(map(self._work, loop.body)), _LEAST_STEP_WORK)
        head = self._branch(loop.flag.storage, 0, then, work)
        link = head + WORD * steps.BRANCH_STEP.positions["if_set"]
        ctypes.c_int64.from_address(link).value = self.chain(loop.body, then=head)
        return head

    def _call(self, call: LibraryCall, then: int) -> int:
        if not routines.is_native(call):
            return self.keeper.words(self._library_step(call, then))
        spelling = routines.spell(call, self.flag, self.workspace)
        self.workspace.nbytes = max(self.workspace.nbytes, spelling.workspace_bytes)
        return self._native_chain(spelling.steps, call, then)

    def _native_chain(self, sequence: Sequence[NativeStep], call: LibraryCall, then: int) -> int:
        is_long = sum(typical(x.nbytes) for x in call.storages) >= _TINY_BYTES
        for step in reversed(sequence):
            if isinstance(step, Launch):
                then = self.keeper.words(self._kernel_step(step, then, is_long=is_long))
            elif isinstance(step, Clear):
                then = self._clear(step.flag, then)
            elif isinstance(step, Branch):
                if_set = self._native_chain(step.if_set, call, then)
                if_clear = self._native_chain(step.if_clear, call, then)
                then = self._branch(step.flag.storage, if_set, if_clear)
            else:
                then = self.keeper.words(self._library_step(call, then))
        return then

    def _generated(self, kernel: NativeKernel, then: int) -> int:
        for storage in (x for x in kernel.storages if kernel.after and x not in self.slots):
            self.slots[storage] = self.slots[self.workspace]
            self.workspace.nbytes = max(self.workspace.nbytes, storage.nbytes)
        launch = Launch(
            0, kernel.storages, kernel.parameters, kernel.chunks, kernel.local_bytes, kernel.symbolic
        )
        is_long = kernel.loops or sum(typical(x.nbytes) for x in kernel.storages) >= _TINY_BYTES
        step = self.keeper.words(self._kernel_step(launch, then, is_long, kernel.polls))
        self.library.follow(kernel.symbol, step + WORD * steps.KERNEL_STEP.positions["kernel"], self.keeper)
        return self._generated(kernel.after, step) if kernel.after else step

    def _kernel_step(self, kernel: Launch, then: int, is_long: bool, polls: bool = False) -> list[int]:
        self.widest_kernel = max(self.widest_kernel, len(kernel.storages))
        pool = threads.pool() if kernel.chunks > 1 else threads.Pool(share=0, state=0, threads=1)
        local_stride = round_up(kernel.local_bytes, CACHE_LINE)
        self.local_bytes = max(self.local_bytes, local_stride * pool.threads)
        return steps.KERNEL_STEP.pack(
            action=runner.library().address("run_kernel"),
            next=then,
            kernel=kernel.address,
            slot_count=len(kernel.storages),
            slots=self.keeper.words(self.slots[storage] for storage in kernel.storages),
            parameters=self.keeper.data(kernel.parameters, kernel.symbolic),
            polls=polls,
            chunks=kernel.chunks,
            local_stride=local_stride,
            releases_gil=not self.from_c and (kernel.chunks > 1 or is_long),
            share=pool.share if pool.threads > 1 else 0,
            pool=pool.state,
        )

    def _library_step(self, call: LibraryCall, then: int) -> list[int]:
        routine, options, _ = call.invocation
        return steps.LIBRARY_STEP.pack(
            action=runner.library().address("call_library_from_c" if self.from_c else "call_library"),
            next=then,
            routine=self.keeper.object(functools.partial(routine.run, np, **dict(options))),
            result_count=len(call.results),
            results=self.keeper.records(self._view(x, WRITEABLE) for x in call.results),
            operand_count=len(call.operands),
            operands=self.keeper.records(self._view(x, 0) for x in call.operands),
        )

    def _view(self, array: Array, flags: int) -> list[int]:
        return steps.VIEW.pack(
            slot=self.slots[array.storage],
            offset=array.byte_offset,
            dtype=self.keeper.object(array.dtype),
            ndim=len(array.shape),
            shape=self.keeper.words(array.shape),
            strides=self.keeper.words(array.byte_strides),
            flags=flags,
        )
