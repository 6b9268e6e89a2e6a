"""Answers a call that the last variant missed: by another variant, a new one, or the interpreter."""

from __future__ import annotations

import collections
import gc
import warnings
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from jitgrad.backends.program import Program
from jitgrad.guards.externals import History
from jitgrad.guards.prologue import Miss
from jitgrad.guards.step_log import StepLog
from jitgrad.ir.graph import CheckFailed
from jitgrad.ir.node import Source
from jitgrad.runtime import programs
from jitgrad.runtime.placement import Placement, strides_of
from jitgrad.runtime.recording import Body, Recording, record, without_locks
from jitgrad.runtime.variant import Replay, Variant, argument_shapes, finish
from jitgrad.support.threads import seldom_collected
from jitgrad.tracer.flow import Capacity, Site
from jitgrad.tracer.trace import Outcome, Outgrown, Retrace, outcomes_after

_VARIANTS_KEPT = 256
_SCRATCH_KEPT = 256 << 20  # bytes, for a function's variants other than the last two
_SLOW_PROGRAMS_KEPT = 16
_CALLS_TO_SETTLE = 2
# After this many traces for one set of argument shapes, only a graph that comes twice is compiled.
_TRACES_BEFORE_INTERPRETING = 16


class PerformanceWarning(UserWarning):
    """A function gives the right result by a slow path. The warning names the line at fault."""


def _nothing_yet(args: Sequence[Any], kwargs: dict[str, Any], log: StepLog | None = None) -> Miss:
    return Miss()


class Dispatcher:
    """Threads need no lock: its lists and history are replaced, never edited, and any variant is safe."""

    def __init__(self, device: str | None) -> None:
        self.device = device
        self.history = History()
        self.replay: Replay = _nothing_yet  # of the variant that answered last
        self.variants: list[Variant] = []
        self._traces: collections.Counter[Hashable] = collections.Counter()
        self._interpreted: collections.deque[int] = collections.deque(maxlen=_VARIANTS_KEPT)
        self._seen: collections.deque[int] = collections.deque(maxlen=_TRACES_BEFORE_INTERPRETING)
        self._tracing: set[object] = set()  # one for each call that is tracing or compiling
        self._slow_programs: list[Program] = []  # of traces that cannot be replayed
        self._has_large_scratch = self._has_warned = False

    @seldom_collected
    def answer(
        self, body: Body, args: Sequence[Any], kwargs: dict[str, Any], tried: Replay, miss: Miss
    ) -> Any:
        known: list[Outcome] = []
        fault, history = miss.source, self.history
        state, log = history.state, miss.log or StepLog()
        for variant in sorted(self.variants, key=lambda variant: variant.replay is not tried):
            # Which lengths are open, and so which checks there are, is up to each trace.
            is_comparable = variant.history_state == state and not history.changing
            if is_comparable and variant.outcomes[: len(known)] != known:
                continue
            result = miss if variant.replay is tried else variant.replay(args, kwargs, log)
            if type(result) is not Miss:
                self._prefer(variant)
                return result
            if self._enlarge(variant.capacities, result.outcomes):
                self._prefer(variant)
                return self.answer(body, args, kwargs, _nothing_yet, Miss(log=log))
            if is_comparable and result.outcomes is not None and len(result.outcomes) >= len(known):
                known, fault = result.outcomes, result.source
        call = object()
        try:
            self._tracing.add(call)
            is_alone, is_new = len(self._tracing) == 1, True
            while True:
                earlier, history = history, history.copy()
                known, is_new = [] if is_new and history.flow.age() else known, False
                recording = record(body, args, kwargs, history, known, log)
                # Of traces that overlap in time, only the first to end is learnt from, or counted.
                if is_first := self.history is earlier:
                    self.history = history
                try:
                    return self._complete(recording, fault, is_first, is_alone)
                except Retrace as again:
                    recording.undo_draws()
                    if self._enlarge(recording.guards.capacities, known := again.outcomes):
                        return self.answer(body, args, kwargs, _nothing_yet, Miss(log=log))
                finally:
                    # Cycles in the trace would keep alive what the function has put in a weak table.
                    if any(map(weakref.getweakrefcount, recording.guards.given_away.values())):
                        del recording
                        gc.collect()
        finally:
            self._tracing.discard(call)

    def _enlarge(self, capacities: dict[Site, Capacity], outcomes: Sequence[Outcome] | None) -> bool:
        """If a program has outgrown one of its run-time capacities, raise that, so that it can run again."""
        if not outcomes or not isinstance(last := outcomes[-1], Outgrown) or last.site not in capacities:
            return False
        history = self.history.copy()
        known = history.flow.capacity
        known[last.site] = max(capacities[last.site].grow(), known.get(last.site, 0))
        self.history = history
        return True

    def _prefer(self, variant: Variant) -> None:
        others = [other for other in self.variants if other is not variant]
        if len(others) == _VARIANTS_KEPT:
            self._traces[others.pop().shapes] -= 1  # to trace it again will be no fault of the function's
        self.variants, self.replay = [variant, *others], variant.replay
        if self._has_large_scratch:
            _limit_scratch([x.program for x in (variant, *others)])

    def _keep_slow(self, program: Program) -> None:
        kept = [program, *(other for other in self._slow_programs if other is not program)]
        self._slow_programs = kept[:_SLOW_PROGRAMS_KEPT]
        _limit_scratch(kept)

    def _complete(self, recording: Recording, fault: Source | None, is_first: bool, is_alone: bool) -> Any:
        trace, graph, inputs = recording.trace, recording.graph, recording.guards.inputs
        if recording.error is not None:
            if (parts := _interpret(recording, Placement(inputs, None))) is not None:
                recording.error.args, recording.error.__dict__ = (
                    parts  # with plain values in place of tracers
                )
            raise recording.error
        placement = Placement(inputs, self.device)
        values = placement.move(inputs)
        strides = strides_of(values, graph.inputs)
        key = programs.program_key(graph, strides, placement.processor)
        if trace.unreplayable and not _may_settle(recording):
            source, reason = trace.unreplayable
            self._warn(source, f"is traced again on every call, because {reason}")
        if (loop := trace.flow.slowest_loop()) is not None:
            self._warn(
                loop.source,
                f"has a loop here that is unrolled into {loop.steps:,} steps, because {loop.cause}",
            )
        if (source := recording.guards.crowded_at) is not None:
            self._warn(source, f"takes a container apart here, and has {len(inputs):,} separate inputs")
        # A thread that traces what another is still compiling has found no new variant.
        counts = is_first and (is_alone or hash(key) not in self._seen)
        self._seen.append(hash(key))
        if not self._is_worth_compiling(recording, key, fault, counts):
            without_locks(recording.guards)
            return _interpret(recording, placement)
        program = programs.find_program(key, graph, strides, placement.processor)
        self._has_large_scratch |= program.kept_bytes * _VARIANTS_KEPT > _SCRATCH_KEPT
        if trace.unreplayable:
            self._keep_slow(program)
        else:
            state = recording.guards.history.state if is_first else None
            self._prefer(variant := Variant(recording, placement, program, state))
            if recording.guards.locks:  # what the trace has read without them may be out of date
                if type(result := variant.replay(*recording.guards.prologue.arguments.values())) is Miss:
                    raise Retrace(result.outcomes or [])
                return result
        try:
            outputs = program.run(*values)
        except CheckFailed as failure:
            if trace.decisions[failure.index].reports_outcome and failure.index >= trace.decisions_given:
                raise Retrace(outcomes_after(trace.decisions, failure.index, failure.detail)) from None
            return _interpret(recording, placement)  # the program rounds a guarded value differently
        assert outputs is not None, "a program refused the inputs that it was compiled for"
        return finish(recording, placement, placement.fetch(outputs) if placement.fetch else outputs)

    def _is_worth_compiling(
        self, recording: Recording, key: Hashable, fault: Source | None, counts: bool
    ) -> bool:
        is_compiled = programs.is_compiled(key)
        if is_compiled and recording.trace.unreplayable:
            return True
        shapes = argument_shapes(recording)
        if len(self._traces) > 16 * _VARIANTS_KEPT:
            self._traces.clear()
        self._traces[shapes] += counts
        if self._traces[shapes] <= _TRACES_BEFORE_INTERPRETING:
            return True
        self._warn(fault, "keeps being traced again, because a value that it depends on here keeps changing")
        if is_compiled or hash(key) in self._interpreted:
            return True
        self._interpreted.append(hash(key))
        return False

    def _warn(self, source: Source | None, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"this function {problem}. Its results are right, but slow to come"
            warnings.warn_explicit(message, PerformanceWarning, *(source or ("<unknown>", 0)))


def _may_settle(recording: Recording) -> bool:
    """Packages set themselves up on first use, under locks and from files. So the next call tries afresh."""
    history = recording.guards.history
    history.slow_calls += 1
    if history.slow_calls > _CALLS_TO_SETTLE or not (recording.trace.is_packages_fault or history.untraced):
        return False
    history.untraced = frozenset()
    return True


def _limit_scratch(recent_first: Sequence[Program]) -> None:
    total = 0
    for program in list({id(program): program for program in recent_first}.values())[2:]:
        total += program.kept_bytes
        if total > _SCRATCH_KEPT:
            program.release()


def _interpret(recording: Recording, placement: Placement) -> Any:
    trace = recording.trace
    trace.settle()
    outputs = [trace.peek(x) for x in recording.epilogue.outputs]
    return finish(recording, placement, placement.from_host(outputs))
