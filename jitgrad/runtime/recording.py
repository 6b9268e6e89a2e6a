"""Runs a function on tracers, and gathers the graph and the Python around it that replay the call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.frontend import trace_rules
from jitgrad.guards import draws
from jitgrad.guards.epilogue import Epilogue
from jitgrad.guards.externals import History, LastEffect
from jitgrad.guards.lookups import find_lookups
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import Guards, active_guards
from jitgrad.guards.step_log import StepLog
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import Graph
from jitgrad.ir.node import Source
from jitgrad.tracer.errors import name_user_line
from jitgrad.tracer.float_errors import Modes, as_if_unasked
from jitgrad.tracer.flow import FlowHistory, Refused
from jitgrad.tracer.trace import Inconclusive, Outcome, Retrace, Trace, Untraceable

Body = Callable[[Sequence[Any], dict[str, Any]], Any]


@dataclass
class Recording:
    """One traced call. Its draws have been made, and its writes have not."""

    trace: Trace
    guards: Guards
    epilogue: Epilogue
    graph: Graph
    error: Exception | None  # what the function raised, to be raised again after its writes

    def undo_draws(self) -> None:
        _undo_draws(self.guards)


def _undo_draws(guards: Guards) -> None:
    for _, generator, state in guards.generators.values():
        draws.set_state(generator, state)


def without_locks(guards: Guards) -> None:
    """Trace again, if any lock has been left for a replay to hold."""
    if guards.locks:
        guards.give_up_locks()
        raise Retrace([])


def _adopt_arguments(
    guards: Guards, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    prologue = guards.prologue
    prologue.arguments = {"args": args, "kwargs": kwargs}
    refs = prologue.unpack(Ref("args", "args", is_argument=True), "args", list(args))
    prologue.require(f"[*kwargs] == {prologue.constant(list(kwargs))}" if kwargs else "not kwargs")
    if kwargs:
        refs += prologue.unpack(
            Ref("kwargs", tuple(kwargs), is_argument=True), "kwargs.values()", list(kwargs.values())
        )
    seen = [guards.pass_on(guards.adopt(*pair)) for pair in zip(refs, (*args, *kwargs.values()), strict=True)]
    return seen[: len(args)], dict(zip(kwargs, seen[len(args) :], strict=True))


def _close_generators(guards: Guards, is_final: bool = False) -> None:
    """Their `finally` clauses must run in this trace, not in whichever is running when they are collected."""
    written = [[x.writes, x.appended, x.shadow] for x in guards.externals.values() if x.is_written]
    kept = Reach(guards, written if is_final and guards.generators_made else [], into_hooked=True)
    for reference in reversed(guards.generators_made):
        with contextlib.suppress(Exception, Retrace, Refused, Inconclusive, Untraceable):
            if (generator := reference()) is not None and generator not in kept:
                generator.close()


def _attempt(
    body: Body, args: Sequence[Any], kwargs: dict[str, Any], guards: Guards, modes: Modes
) -> Recording:
    trace, result, error = guards.trace, None, None
    try:
        result = body(*_adopt_arguments(guards, args, kwargs))
    except Exception as raised:
        _close_generators(guards, is_final=True)
        trace.pin_all()  # so that the error is the one of plain lengths
        trace.settle()  # an earlier bad index comes first
        guards.refuse_write_to_copy(raised)
        name_user_line(raised)
        error = raised
        if Reach(guards, [error.args, vars(error)]).tracers:
            result = error.args, vars(error)
    except BaseException:
        _close_generators(guards)
        raise
    # The lock would be held around code that may want it, or not held around a draw or an error's writes.
    if error or trace.refusal or guards.step_count or guards.calls_back or guards.generators:
        without_locks(guards)
    if trace.refusal is not None:
        trace.pin_all()
        raise trace.refusal
    for finish in trace.finishers if error is None else ():
        finish(result)  # if this raises, the call makes none of its writes
    if guards.sets_error_modes:
        guards.prologue.require(f"{guards.prologue.call(np.geterr)} == {guards.prologue.constant(modes)}")
        changed = dict(np.geterr().items() - as_if_unasked(modes).items())
        guards.last_effects.append(LastEffect(functools.partial(np.seterr, **changed)))
    epilogue = Epilogue(guards, result)
    guards.require_pinned()
    checks = () if trace.unreplayable else tuple(decision.check for decision in trace.decisions)
    binders = tuple(entry.binder for entry in guards.inputs)
    graph = Graph(binders, tuple(epilogue.outputs), checks, epilogue.writes)
    graph = graph.with_roots(inline_custom(trace.resolve(graph.roots)))
    return Recording(trace, guards, epilogue, graph, error)


def record(
    body: Body,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    history: History,
    known: Sequence[Outcome] = (),
    log: StepLog | None = None,
) -> Recording:
    """Trace `body(args, kwargs)`, given the outcomes of its first decisions."""
    attempt, log = functools.partial(_attempt, body, args, kwargs), log or StepLog()
    recording = _until_settled(attempt, history, known, {}, log)

    def trial(forced: dict[Source | None, bool]) -> Guards:
        flow = FlowHistory(lookups=history.flow.lookups)
        try:
            tried = _until_settled(attempt, History(untraced=history.untraced, flow=flow), (), forced, log)
        except Exception as error:  # on a path that this call does not take
            raise Inconclusive from error
        tried.undo_draws()
        return tried.guards

    if not find_lookups(recording.guards, trial):
        return recording
    recording.undo_draws()
    return record(body, args, kwargs, history, (), log)


def _until_settled(
    attempt: Callable[[Guards, Modes], Recording],
    history: History,
    known: Sequence[Outcome],
    forced: dict[Source | None, bool],
    log: StepLog,
) -> Recording:
    while True:
        guards = Guards(Trace(trace_rules, known, history.flow, history.pins), history, log)
        guards.memos.forced, guards.trace.is_trial = forced, bool(forced)
        token = active_guards.set(guards)
        try:
            modes = np.geterr()
            with np.errstate(**as_if_unasked(modes)):
                return guards.trace.run(functools.partial(attempt, guards, modes))
        except Retrace as again:
            _undo_draws(guards)
            known = again.outcomes
        except (Inconclusive, Exception):
            _undo_draws(guards)
            raise
        finally:
            active_guards.reset(token)
