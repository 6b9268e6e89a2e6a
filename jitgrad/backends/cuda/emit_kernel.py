"""Writes a kernel that runs its nests in turn, with barriers where they share memory.

A loop whose rows depend on each other is a persistent kernel: its blocks are all resident, take turns at
being the workers of each nest, and meet at barriers across the grid.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitgrad.backends.cuda.emit import CudaEmitter
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.backends.cuda.kernel_step import DeviceKernel
from jitgrad.backends.emitter import Parameters
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Item, Kernel, Repeat, work_of
from jitgrad.schedule.target import power_of_two_below

UNROLLED_LINES = 1500  # short steps are unrolled up to this, so that loads need not wait for earlier steps
MANY_WORKERS, RESIDENT_BLOCKS = 512, 3  # of a persistent kernel, and what one multiprocessor should then hold
# The host must wait for a kernel that listens for Ctrl-C, so only a loop that may do this much work listens.
LONG_WHILE, LONG_FOR, LEAST_STEP_WORK = 1e11, 1e13, 1e6
STEPS_ALONE, STEPS_TOGETHER = 1 << 14, 1 << 8  # at most, between its looks at the host's memory


def _may_be_long(loop: Repeat) -> bool:
    return work_of([loop], LEAST_STEP_WORK) > (LONG_FOR if loop.exact else LONG_WHILE)


class KernelWriter:
    """`text` has an `@` wherever the kernel's name belongs. `names` are those of the nests' functions."""

    def __init__(
        self, kernel: Kernel, emitters: Mapping[Nest, CudaEmitter], names: Mapping[Nest, str]
    ) -> None:
        self._kernel, self._emitters, self._names = kernel, emitters, names
        nests = kernel.nests
        independent = any(isinstance(item, Repeat) and item.independent for item in kernel.items)
        teams = any(nest.mapping.lanes > nest.mapping.vector for nest in nests)
        self._persistent = kernel.needs_barriers
        self._threads = next((nest.mapping.threads for nest in nests if nest.has_rows), 1)
        # Whether a thread reads no writes but its own: then it needs no barrier, and can trust its cache.
        self._alone = len(nests) == 1 or self._threads == 1 or (independent and not teams)
        self._changing = {storage for nest in nests for storage in nest.writes} - kernel.private
        self._read: set[Storage] = set()  # since the last barrier
        self._written: set[Storage] = set()
        self._pointers = {storage: f"s{number}" for number, storage in enumerate(kernel.storages)}
        self._fields = [f"char* {self._pointers[storage]};" for storage in kernel.shared]
        self._fields += ["unsigned* arrivals;"] if self._persistent else []
        self._polls = any(_may_be_long(loop) for loop in kernel.repeats)
        self._fields += ["const unsigned* stop;"] if self._polls else []
        self._parameters = Parameters()
        private = (storage for storage in kernel.storages if storage in kernel.private)
        self._lines = [f"  alignas(16) char {self._pointers[s]}[{s.nbytes}];" for s in private]
        self._lines += ["  unsigned turns = 0;"] if self._polls else []
        self._run(kernel.items, "  ")

    @property
    def text(self) -> str:
        given = [self._pointers[storage] for storage in self._kernel.shared]
        pointer = "char* __restrict__" if self._alone else "char*"
        # Left alone, the compiler gives a persistent kernel the registers that its rare edges would like.
        is_crowded = self._persistent and self._kernel.workers >= MANY_WORKERS
        bounds = f"{self._threads}, {RESIDENT_BLOCKS}" if is_crowded else self._threads
        return "\n".join(
            [
                f"struct @_arguments {{ {' '.join(self._fields)} }};",
                f"JG_DEVICE void @_body(const @_arguments& a{''.join(f', {pointer} {s}' for s in given)}) {{",
                *self._lines,
                "}",
                f'extern "C" __global__ void __launch_bounds__({bounds}) @(const @_arguments a) {{',
                f"  @_body(a{''.join(f', a.{s}' for s in given)});",
                "}\n",
            ]
        )

    def launch(self, symbol: str) -> DeviceKernel:
        kernel = self._kernel
        shared_bytes = max(self._emitters[nest].shared_bytes for nest in kernel.nests)
        shape = kernel.workers, self._threads, shared_bytes
        data, symbolic = self._parameters.data, self._parameters.symbolic
        return DeviceKernel(symbol, kernel.shared, data, *shape, self._persistent, self._polls, symbolic)

    def _run(self, items: Sequence[Item], indent: str) -> None:
        for item in items:
            if isinstance(item, Repeat):
                self._repeat(item, indent)
            elif isinstance(item, Nest):
                self._call(item, indent)

    def _repeat(self, repeat: Repeat, indent: str) -> None:
        inside, flag = indent + "  ", repeat.flag.storage
        polls, (period, question) = _may_be_long(repeat), self._poll(repeat)
        self._run(repeat.entering, indent)
        self._barrier(indent)
        if repeat.exact:
            lines = sum(
                len(self._emitters[x].lines) if isinstance(x, Nest) else UNROLLED_LINES for x in repeat.body
            )
            copies = min(power_of_two_below(UNROLLED_LINES / lines), 32) if self._alone else 1
            steps = self._parameter("long long", repeat.steps)
            if polls:  # between runs of steps, so that those can still be unrolled
                self._lines.append(f"{indent}for (long long left = {steps}; left > 0; left -= {period}) {{")
                steps = f"(left < {period} ? left : {period})"
            self._lines.append(f"{indent}#pragma unroll {copies}")
            self._lines.append(f"{indent}for (long long step = 0; step < {steps}; step++) {{")
        else:
            self._lines.append(f"{indent}while (*(const bool*){self._pointers[flag]}) {{")
            self._access([flag], [], inside)
        self._run(repeat.body, inside)
        self._barrier(inside)
        if polls and repeat.exact:
            self._lines += [f"{indent}}}", f"{indent}if ({question}) return;"]
        elif polls:
            self._lines.append(f"{inside}if (++turns % {period} == 0 && {question}) return;")
        self._lines.append(f"{indent}}}")
        self._access([flag], [], indent)
        self._run(repeat.leaving, indent)

    def _poll(self, repeat: Repeat) -> tuple[int, str]:
        """How many steps may pass between looks for Ctrl-C, and the expression that looks."""
        steps, question = STEPS_TOGETHER, "block_must_stop(a.stop)"
        if self._alone:
            steps, question = STEPS_ALONE, "thread_must_stop(a.stop)"
        elif self._persistent:
            question = "grid_must_stop(a.stop, a.arrivals)"
        affordable = power_of_two_below(LONG_FOR / 16 / work_of(repeat.body, LEAST_STEP_WORK))
        return min(steps, affordable), f"jg::{question}"

    def _barrier(self, indent: str) -> None:
        if (self._read or self._written) and not self._alone:
            wait = "jg::grid_barrier(a.arrivals)" if self._persistent else "__syncthreads()"
            self._lines.append(f"{indent}{wait};")
        self._read, self._written = set(), set()

    def _access(self, reads: Sequence[Storage], writes: Sequence[Storage], indent: str) -> None:
        read, written = self._changing.intersection(reads), self._changing.intersection(writes)
        if self._written & (read | written) or self._read & written:
            self._barrier(indent)
        self._read |= read
        self._written |= written

    def _call(self, nest: Nest, indent: str) -> None:
        emitter = self._emitters[nest]
        self._access(nest.reads, nest.writes, indent)
        arguments = [f"({emitter.pointer_type(s)}){self._pointers[s]}" for s in emitter.storages]
        arguments += [self._parameter(c_type(dtype), data) for dtype, data in emitter.parameters]
        call = f"{self._names[nest]}({{}}, {', '.join(arguments)});"
        if emitter.shared_bytes:
            call += " __syncthreads();"  # before the tables' memory is used again
        if not nest.has_rows and self._kernel.private.issuperset(nest.writes):
            line = call.format("0, 1")
        elif not self._persistent:
            line = call.format("blockIdx.x, gridDim.x" if nest.has_rows else "0, 1")
        elif nest.has_rows and not nest.accumulates:  # any number of workers will do
            line = call.format("blockIdx.x, gridDim.x")
        else:
            workers = self._parameter("int", nest.mapping.workers)
            turns = f"for (int block = blockIdx.x; block < {workers}; block += gridDim.x)"
            line = f"{turns} {{ {call.format(f'block, {workers}')} }}"
        self._lines.append(indent + line)

    def _parameter(self, kind: str, data: bytes | int) -> str:
        name = f"p{self._parameters.add(data)}"
        self._fields.append(f"alignas(8) {kind} {name};")
        return f"a.{name}"
