"""A module's first tier, which is compiled part by part while the rest of the module is being written."""

from __future__ import annotations

import functools
import itertools
import marshal
from collections.abc import Callable

from jitgrad.backends.cpu import compiler, float16
from jitgrad.backends.cpu.batches import Batch, compiling_threads
from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.partition import SYMBOL
from jitgrad.support.threads import cached_property, exclusive

SMALLEST_TIERED = 2_000  # characters; LLVM takes about a microsecond for each
_PART = 10_000
_WORK_PER_CHARACTER = 4000  # a kernel that does more would lose in one slow run what the first tier saves


class Draft:
    """This tier inlines nothing, so a function can be compiled as soon as it is complete."""

    def __init__(self, module: Module) -> None:
        self._module, self._taken, self._size = module, 0, 0
        self._waiting: dict[str, str] = {}  # the texts that are in no part yet, by name

    @cached_property
    def _batch(self) -> Batch:
        return Batch(compiling_threads())

    def catch_up(self) -> None:
        """Take the module's new functions, and start on each run of them that is long enough."""
        for function in itertools.islice(self._module.functions.values(), self._taken, None):
            self._waiting[function.name] = text = str(function).replace("define internal ", "define ", 1)
            self._taken, self._size = self._taken + 1, self._size + len(text)
            if self._size >= SMALLEST_TIERED and sum(map(len, self._waiting.values())) >= _PART:
                self._start(self._next_part())

    def _next_part(self) -> Callable[[], bytes]:
        defined, self._waiting = self._waiting, {}
        text, known = "\n".join(defined.values()), self._module.globals
        names = {symbol[1:] for symbol in set(SYMBOL.findall(text))} - defined.keys()
        return self._task("\n".join([*(known[name] for name in sorted(names)), text]))

    def _task(self, source: str) -> Callable[[], bytes]:
        return functools.partial(compiler.object_file, source, self._module.machine, compiler.QUICK)

    @exclusive  # so that no thread starts while `fork` waits for the others
    def _start(self, task: Callable[[], bytes]) -> None:
        self._batch.add(task)

    def is_worthwhile(self, work: float) -> bool:
        """If its longest kernel does this much."""
        self.catch_up()
        return self._size >= max(SMALLEST_TIERED, work / _WORK_PER_CHARACTER) and self._batch.is_parallel

    def object_code(self, has_halves: bool) -> bytes:
        last = [self._next_part()] if self._waiting else []
        last += [self._task(float16.conversions())] if has_halves else []
        return marshal.dumps(self._batch.results(*last))

    def abandon(self) -> None:
        if self._size >= SMALLEST_TIERED:
            self._batch.cancel()
