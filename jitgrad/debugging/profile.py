"""Times each step of a program, by running it with a look at the clock after every one."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitgrad.backends.program import Program
from jitgrad.ir.graph import CheckFailed
from jitgrad.ir.library import Invocation, Routine
from jitgrad.schedule.plan import Kernel, LibraryCall, Step, While, leaves

Times = dict[Kernel | LibraryCall, float]  # in seconds for one call, over all the turns of a loop

_LEAST_RUNS, _SECONDS = 3, 0.25


class _Clock:
    def __init__(self) -> None:
        self.laps: dict[Step | None, list[float]] = defaultdict(list)
        self._last = 0.0

    def after(self, step: Step | None) -> LibraryCall:
        def tick(xp: Any, out: object) -> None:
            if xp is not np:
                xp.cuda.get_current_stream().synchronize()
            self.laps[step].append(time.perf_counter() - self._last)
            self._last = time.perf_counter()

        return LibraryCall(Invocation(Routine("clock", tick), (), ()), (), ())

    def among(self, steps: Sequence[Step]) -> list[Step]:
        timed: list[Step] = []
        for step in steps:
            timed += (
                [replace(step, body=self.among(step.body))]
                if isinstance(step, While)
                else [step, self.after(step)]
            )
        return timed


def time_steps(program: Program, inputs: Callable[[], Sequence[Any]]) -> Times:
    """The medians of several runs, less the cost of the clock."""
    assert program.reload is not None
    clock, plan = _Clock(), program.plan
    idle = [clock.after(None) for _ in range(3)]
    run = program.reload(replace(plan, steps=[*idle, *clock.among(plan.steps)]))

    def once() -> Times:
        clock.laps.clear()
        try:
            run(*inputs())
        except CheckFailed:
            raise ValueError(
                "this program does not answer the call: the call raises an error, or needs a longer loop or "
                "another course than it was traced with. Make the call itself once, and then explain it"
            ) from None
        overhead = min(clock.laps[None])
        laps = {step: clock.laps[step] for step in leaves(plan.steps)}
        return {step: max(sum(found) - overhead * len(found), 0) for step, found in laps.items()}

    once()  # which first touches its memory
    runs: list[Times] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or time.perf_counter() < end:
        runs.append(once())
    return {step: statistics.median(times[step] for times in runs) for step in runs[0]}


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.{0 if seconds >= 1e-5 else 1}f} µs"


def share(times: Times, step: Kernel | LibraryCall) -> float:
    return times[step] / (sum(times.values()) or 1)
