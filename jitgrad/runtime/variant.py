"""A traced call made repeatable: one straight-line Python function around one compiled program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from jitgrad.backends.program import Program
from jitgrad.guards.draws import get_state, set_state
from jitgrad.guards.prologue import Miss
from jitgrad.guards.step_log import StepLog
from jitgrad.ir.graph import CheckFailed
from jitgrad.runtime.placement import Placement
from jitgrad.runtime.recording import Recording
from jitgrad.tracer.trace import Outcome, outcomes_after

_PATIENCE = 0.1  # seconds


class Replay(Protocol):
    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any], log: StepLog | None = None, /) -> Any: ...


def _logged(replay: Replay) -> Replay:
    """For a variant with steps, whose miss must say which of them it has taken."""

    def logged(args: Sequence[Any], kwargs: dict[str, Any], log: StepLog | None = None) -> Any:
        log = StepLog() if log is None else log.rewound()
        result = replay(args, kwargs, log)
        return result._replace(log=log) if type(result) is Miss else result

    return logged


def _holding(lock: Any, replay: Replay) -> Replay:
    """It does not wait long: this call may be one that would not take the lock, or not with these others."""

    def holding(args: Sequence[Any], kwargs: dict[str, Any], log: StepLog | None = None) -> Any:
        if not lock.acquire(timeout=_PATIENCE):
            return Miss(log=log)
        try:
            return replay(args, kwargs, log)
        finally:
            lock.release()

    return holding


def finish(recording: Recording, placement: Placement, outputs: Sequence[Any]) -> Any:
    """Make the writes of the traced call itself, and give its result."""
    return recording.epilogue.run(outputs, placement.as_array)["result"]


def argument_shapes(recording: Recording) -> int:
    return hash(tuple((x.binder.shape, x.binder.dtype) for x in recording.guards.inputs if x.ref.is_argument))


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Variant:
    """`replay(args, kwargs)` gives the function's result, or a `Miss` having changed nothing."""

    def __init__(
        self, recording: Recording, placement: Placement, program: Program, history_state: Hashable
    ) -> None:
        decisions = recording.trace.decisions
        self.outcomes: list[Outcome] = [decision.outcome for decision in decisions]
        self.program, self.history_state = program, history_state
        self.capacities = recording.guards.capacities
        self.shapes = argument_shapes(recording)

        def miss(failure: CheckFailed) -> Miss:
            return Miss(
                decisions[failure.index].source, outcomes_after(decisions, failure.index, failure.detail)
            )

        self.source = "\n".join(self._lines(recording, placement))
        names = {
            **recording.guards.prologue.constants,
            "run": program.run, "miss": miss, "MISS": Miss(), "CheckFailed": CheckFailed,
            "as_array": placement.as_array,
        }  # fmt: skip
        exec(compile(self.source, "<jitgrad replay>", "exec"), names)
        replay = names.pop("replay")
        for lock in reversed(recording.guards.locks.values()):
            replay = _holding(lock, replay)
        self.replay: Replay = _logged(replay) if recording.guards.step_count else replay

    @staticmethod
    def _lines(recording: Recording, placement: Placement) -> list[str]:
        guards, prologue = recording.guards, recording.guards.prologue
        inputs, model = [], [entry.ref.name for entry in placement.model]
        if any(placement.movers):
            for entry in placement.model:
                prologue.require_type(entry.ref, entry.value)
        for entry, mover in zip(guards.inputs, placement.movers, strict=True):
            if mover is not None and not entry.is_drawn:
                prologue.require_type(entry.ref, entry.value)
            inputs.append(entry.ref.name if mover is None else prologue.call(mover, entry.ref.name, *model))
        generators = [ref.name for ref, _, _ in guards.generators.values()]
        save = [f"state_{name} = {prologue.call(get_state, name)}" for name in generators]
        restore = [prologue.call(set_state, name, f"state_{name}") for name in generators]
        body = [
            "try:",
            *_indented(prologue.lines),
            "except Exception:",  # a read failed, and tracing again will show how
            "    return MISS",
            *save,
            "try:",
            *_indented(guards.draws or ["pass"]),
            "except Exception:",  # the program's checks might have kept the call from this draw
            *_indented([*restore, "return MISS"]),
            "try:",
            f"    out = run({', '.join(inputs)})",
            "except CheckFailed as failure:",
            *_indented([*restore, "return miss(failure)"]),
            "if out is None:",
            *_indented([*restore, "return MISS"]),
            *([f"out = {prologue.call(placement.fetch, 'out')}"] if placement.fetch else []),
            *recording.epilogue.lines,
            "return result",
        ]
        return ["def replay(args, kwargs, log=None):", *_indented(body)]
