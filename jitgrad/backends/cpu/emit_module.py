"""The LLVM module of a whole plan: a function for each distinct nest, and the kernels that call them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.draft import Draft
from jitgrad.backends.cpu.emit import CpuEmitter
from jitgrad.backends.cpu.launch import NativeKernel
from jitgrad.backends.cpu.llvm_types import I64, POINTER
from jitgrad.backends.cpu.loader import load_draft
from jitgrad.backends.cpu.machine import Machine
from jitgrad.backends.cpu.native import signals
from jitgrad.backends.cpu.native.records import CACHE_LINE
from jitgrad.backends.cpu.native.signals import WORK_BETWEEN_POLLS
from jitgrad.backends.cpu.speculation import LaneEmitter, Speculation
from jitgrad.backends.emitter import Parameters
from jitgrad.ir.node import BOOL
from jitgrad.schedule.kernels import likely_work
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Item, Kernel, Plan, Repeat, work_of
from jitgrad.schedule.target import ceil_div, round_up

MOST_ARGUMENTS = 48  # a nest with more storages looks each up where it needs it, which LLVM finds far easier
MOST_INLINED = 20_000  # instructions in one kernel
_GOLDEN_SHARE = int(0.618 * WORK_BETWEEN_POLLS)  # its multiples are spread evenly over that range


class Emitted(NamedTuple):
    source: str
    kernels: dict[Kernel, NativeKernel]
    code: dict[Kernel, str]


class _NestCode(NamedTuple):
    function: Function
    storages: list[Storage]
    parameters: list[bytes | int]
    local_bytes: int


class ModuleWriter:
    """It can be given nests while the rest of their plan is being made, so that LLVM starts on them."""

    def __init__(self, machine: Machine) -> None:
        self.module = Module(machine)
        self.draft = Draft(self.module)
        self._by_text: dict[str, Function] = {}
        self._nests: dict[tuple[Nest, bool], _NestCode] = {}

    def anticipate(self, nest: Nest) -> None:
        if not _is_wide(nest):  # or its code depends on its kernel
            self.nest(nest, by_table=False)
            self.draft.catch_up()

    def nest(self, nest: Nest, by_table: bool) -> _NestCode:
        if (nest, by_table) not in self._nests:
            self._nests[nest, by_table] = self.code_of(
                CpuEmitter(nest, self.module, "unnamed_nest", by_table)
            )
        return self._nests[nest, by_table]

    def code_of(self, emitter: CpuEmitter) -> _NestCode:
        function = self.named(emitter.function)
        return _NestCode(function, emitter.storages, emitter.parameter_values(), emitter.local_bytes)

    def named(self, function: Function) -> Function:
        """Give a finished function its symbol, or drop it for an earlier one with the same text."""
        del self.module.functions[function.name]
        if (first := self._by_text.setdefault(str(function), function)) is function:
            function.name = f"{function.name.removeprefix('unnamed_')}{len(self._by_text) - 1}"
            self.module.functions[function.name] = function
        return first

    def finish(self, plan: Plan) -> Emitted:
        kernels, code = {}, {}
        for kernel in plan.kernels:
            speculation = Speculation.of(kernel, self.module.machine)
            writers = [_KernelWriter(kernel, self, speculation, scouts=True)] if speculation else []
            writers.append(_KernelWriter(kernel, self, speculation))
            kernels[kernel] = writers[-1].native._replace(after=writers[0].native if speculation else None)
            code[kernel] = "\n".join(str(function) for x in writers for function in x.functions)
            self.draft.catch_up()
        return Emitted(str(self.module), kernels, code)

    def load_draft(self, plan: Plan, source: str) -> None:
        load_draft(source, self.draft, max((likely_work(x.items) for x in plan.kernels), default=0))


def _is_wide(nest: Nest) -> bool:
    return len(nest.reads) + len(nest.writes) > MOST_ARGUMENTS


def _may_be_long(loop: Repeat) -> bool:
    return not loop.exact or work_of([loop]) > WORK_BETWEEN_POLLS


class _KernelWriter:
    """Adds one kernel to a module, or the one that `scouts` ahead of it."""

    def __init__(
        self, kernel: Kernel, writer: ModuleWriter, speculation: Speculation | None, scouts: bool = False
    ) -> None:
        self._kernel, self._writer, self._speculation = kernel, writer, speculation
        self.functions: list[Function] = []
        self._parameters, self._local_bytes, self._polls = Parameters(), 0, False
        self._f = f = writer.module.function("unnamed_kernel", [POINTER, POINTER, I64, POINTER])
        self._nests, self._inlined = kernel.nests, 0
        flags = [repeat.flag.storage for repeat in kernel.repeats]
        named = [*flags, *(s for x in self._nests if not self._takes_table(x) for s in (*x.reads, *x.writes))]
        named += [speculation.report] if speculation else []
        self._table = [s for s in dict.fromkeys(named) if s not in kernel.private]
        self._addresses = {
            s: f.load(f.offset(f.args[0], i, POINTER), POINTER) for i, s in enumerate(self._table)
        }
        self._own_bytes = 0  # at the start of the thread's memory
        self._addresses |= {s: self._own(s) for s in kernel.storages if s in kernel.private}
        self._worker = f.args[2] if kernel.shares == 1 and not scouts else f.args[2] * 0
        self._local = f.offset(f.args[3], self._own_bytes) if self._own_bytes else f.args[3]
        # Chunks start with different credit, so that some poll even if each is short.
        self._credit = f.variable((f.args[2] + 1) * _GOLDEN_SHARE % WORK_BETWEEN_POLLS)
        if speculation and scouts:
            self._scout(speculation)
        else:
            self._run(kernel.items)
        self.functions.append(writer.named(f))
        self.native = NativeKernel(
            self.functions[-1].name,
            tuple(self._table),
            self._parameters.data,
            speculation.chunks if speculation and scouts else kernel.workers,
            self._own_bytes + self._local_bytes,
            kernel.loops,
            self._polls,
            int(min(work_of(kernel.items), WORK_BETWEEN_POLLS)),
            self._parameters.symbolic,
        )

    def _own(self, storage: Storage) -> Value:
        if storage.is_small:
            return self._f.alloca(I64, ceil_div(storage.nbytes, 8))
        start, self._own_bytes = self._own_bytes, self._own_bytes + round_up(storage.nbytes, CACHE_LINE)
        return self._f.offset(self._f.args[3], start)

    def _next_parameters(self, *values: bytes | int) -> Value:
        return self._f.offset(self._f.args[1], 8 * self._parameters.add(*values))

    def _run(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Repeat):
                self._repeat(item)
            elif isinstance(item, Nest):
                self._call(item)

    def _touches_private(self, nest: Nest) -> bool:
        return not self._kernel.private.isdisjoint([*nest.reads, *nest.writes])

    def _takes_table(self, nest: Nest) -> bool:
        return _is_wide(nest) and not self._touches_private(nest)

    def _call(self, nest: Nest) -> None:
        # Inlining is what lets private storages become registers.
        inline = len(self._nests) == 1 or (self._touches_private(nest) and self._inlined < MOST_INLINED)
        by_table = self._takes_table(nest)
        self._invoke(self._writer.nest(nest, by_table), None if by_table else self._addresses, inline)

    def _invoke(self, code: _NestCode, addresses: Mapping[Storage, Value] | None, inline: bool) -> None:
        function, storages, values, local_bytes = code
        self.functions.append(function)
        self._inlined += function.instruction_count if inline else 0
        parameters = self._next_parameters(*values)
        if addresses is None:
            pointers = [self._f.offset(self._f.args[0], len(self._table), POINTER)]
            self._table += storages
        else:
            pointers = [addresses[storage] for storage in storages]
        attribute = "alwaysinline" if inline else "noinline"
        self._f.call_void(
            function.name, parameters, self._worker, self._local, *pointers, attributes=attribute
        )
        self._local_bytes = max(self._local_bytes, local_bytes)

    def _numbers(self, *numbers: int) -> list[Value]:
        return [self._f.load(self._next_parameters(number), I64) for number in numbers]

    def _scout(self, speculation: Speculation) -> None:
        module, loop, position = self._writer.module, speculation.loop, speculation.recurrence.position

        def take_step(addresses: Mapping[Storage, Value]) -> None:
            for nest in speculation.nests:
                emitter = LaneEmitter(nest, module, "unnamed_nest", speculation.wide, position)
                self._invoke(self._writer.code_of(emitter), addresses, inline=True)
            if _may_be_long(loop):
                self._poll(int(work_of(loop.body)))

        if _may_be_long(loop):
            self._return_if_stopped()
        self._run(loop.entering)
        steps, chunks = self._numbers(loop.steps, speculation.chunks)
        speculation.scout(steps, chunks, self._f.args[2], self._addresses, take_step)

    def _repeat(self, repeat: Repeat) -> None:
        f, polls = self._f, _may_be_long(repeat)
        if polls and self._kernel.workers > 1:
            self._return_if_stopped()
        is_shared = self._kernel.shares > 1 and repeat is self._kernel.items[0]
        turn = f.variable(f.args[2]) if is_shared else None  # the steps to pass over before its next
        self._run(repeat.entering)
        if self._speculation:
            steps, chunks = self._numbers(repeat.steps, self._speculation.chunks)
            self._speculation.resume(steps, chunks, self._addresses)
            self._run(repeat.body[-1:])
        with f.loop() as loop:
            loop.break_if(~f.load(self._addresses[repeat.flag.storage], BOOL))
            if turn is None:
                self._run(repeat.body)
            else:
                with f.if_(turn.get() <= 0):
                    turn.set(f.load(self._next_parameters(self._kernel.shares), I64))
                    self._run(repeat.body[:-1])
                turn.set(turn.get() - 1)
                self._run(repeat.body[-1:])
            if polls:
                silent = [x for x in repeat.body if not (isinstance(x, Repeat) and _may_be_long(x))]
                workers = self._kernel.workers // (1 if is_shared else self._kernel.shares)
                self._poll(int(work_of(silent)) // workers + 1)
        self._run(repeat.leaving)

    def _return_if_stopped(self) -> None:
        with self._f.if_(signals.has_stopped(self._f.args[0]), rare=True):
            self._f.ret()

    def _poll(self, work: int) -> None:
        f, self._polls = self._f, True
        self._credit.set(self._credit.get() - f.load(self._next_parameters(work), I64))
        with f.if_(self._credit.get() < 0, rare=True):
            self._credit.set(WORK_BETWEEN_POLLS)
            with f.if_(signals.poll(f.args[0])):
                f.ret()
