"""Runs a function on tracers, and gathers the graph and the Python around it that replay the call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.capture import draws
from jitgrad.capture.control.flow import Lessons
from jitgrad.capture.ending import Ending
from jitgrad.capture.errors import name_user_line
from jitgrad.capture.lookups import find_lookups
from jitgrad.capture.memos import Inconclusive
from jitgrad.capture.outside import History, Outside, active_outside
from jitgrad.capture.script import Ref
from jitgrad.capture.trace import Outcome, Retrace, Trace
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import Graph
from jitgrad.ir.node import Source

Body = Callable[[Sequence[Any], dict[str, Any]], Any]


@dataclass
class Recording:
    """One traced call. Its draws have been made, and its writes have not."""

    trace: Trace
    outside: Outside
    ending: Ending
    graph: Graph
    error: Exception | None  # what the function raised, to be raised again after its writes

    def undo_draws(self) -> None:
        _undo_draws(self.outside)


def _undo_draws(outside: Outside) -> None:
    for _, generator, state in outside.generators.values():
        draws.set_state(generator, state)


def _adopt_arguments(
    outside: Outside, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    script = outside.script
    refs = script.unpack(Ref("args", "args", is_argument=True), "args", list(args))
    script.require(f"[*kwargs] == {script.constant(list(kwargs))}" if kwargs else "not kwargs")
    if kwargs:
        refs += script.unpack(
            Ref("kwargs", tuple(kwargs), is_argument=True), "kwargs.values()", list(kwargs.values())
        )
    seen = [outside.use(outside.adopt(*pair)) for pair in zip(refs, (*args, *kwargs.values()), strict=True)]
    return seen[: len(args)], dict(zip(kwargs, seen[len(args) :], strict=True))


def _attempt(body: Body, args: Sequence[Any], kwargs: dict[str, Any], outside: Outside) -> Recording:
    trace, result, error = outside.trace, None, None
    try:
        result = body(*_adopt_arguments(outside, args, kwargs))
    except Exception as raised:
        trace.settle()  # an earlier bad index comes first
        name_user_line(raised)
        error = raised
    if trace.refusal is not None:
        raise trace.refusal
    for finish in trace.finishers if error is None else ():
        finish(result)  # if this raises, the call makes none of its writes
    ending = Ending(outside, result)
    for entry in outside.inputs:
        if entry.binder in trace.pinned:
            outside.script.require_value(entry.ref, entry.value)
    checks = () if trace.unreplayable else tuple(decision.check for decision in trace.decisions)
    binders = tuple(entry.binder for entry in outside.inputs)
    graph = Graph(binders, tuple(ending.outputs), checks, ending.writes)
    graph = graph.with_roots(inline_custom(trace.resolve(graph.roots)))
    return Recording(trace, outside, ending, graph, error)


def record(
    body: Body, args: Sequence[Any], kwargs: dict[str, Any], history: History, known: Sequence[Outcome] = ()
) -> Recording:
    """Trace `body(args, kwargs)`, given the outcomes of its first decisions."""
    attempt = functools.partial(_attempt, body, args, kwargs)
    recording = _until_settled(attempt, history, known, {})

    def trial(forced: dict[Source | None, bool]) -> Outside:
        lessons = Lessons(lookups=history.lessons.lookups)
        try:
            tried = _until_settled(attempt, History(lessons=lessons), (), forced)
        except Exception as error:  # on a path that this call does not take
            raise Inconclusive from error
        tried.undo_draws()
        return tried.outside

    if not find_lookups(recording.outside, trial):
        return recording
    recording.undo_draws()
    return record(body, args, kwargs, history)


def _until_settled(
    attempt: Callable[[Outside], Recording],
    history: History,
    known: Sequence[Outcome],
    forced: dict[Source | None, bool],
) -> Recording:
    while True:
        outside = Outside(Trace(known, history.lessons), history)
        outside.trace.memos.forced = forced
        token = active_outside.set(outside)
        try:
            return outside.trace.run(functools.partial(attempt, outside))
        except Retrace as again:
            _undo_draws(outside)
            known = again.outcomes
        except (Inconclusive, Exception):
            _undo_draws(outside)
            raise
        finally:
            active_outside.reset(token)
