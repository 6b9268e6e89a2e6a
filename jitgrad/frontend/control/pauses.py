"""Steps that give a loop's state another structure, at a time that depends on data.

A variable may be `None` until something is first seen, and a dict may gain a key. The rolled loop then pauses
before that step, Python takes it at a traced position, and the remaining steps are rolled from the new state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend.control.branches import Exit, Outcome, Signal
from jitgrad.frontend.control.faults import Unknown
from jitgrad.frontend.control.snapshot import UNBOUND, Snapshot, State
from jitgrad.frontend.control.values import is_marker
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX
from jitgrad.tracer.flow import NO_EVENT
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import current_trace


def _is_replaced(old: Any, new: Any) -> bool:
    return is_marker(old) and new is not old and not (type(old) is type(new) is str and new == old)


def _restructures(holder: Any, before: State, after: State) -> bool:
    if type(holder) is Buffer:
        return False
    if type(holder) is list and len(after) > len(before):
        return not before  # from then on, it has a last item
    return list(after) != list(before) or any(_is_replaced(before[name], after[name]) for name in before)


def _is_unset(before: State) -> bool:
    return list(before) == [0] and (before[0] is UNBOUND or type(before[0]) is Unknown)


def with_pauses(
    outcomes: Sequence[Outcome], snapshot: Snapshot, is_ours: Callable[[Any], bool]
) -> list[Outcome]:
    """The outcomes of a step, where those that change the structure pause, having done nothing."""

    def revised(outcome: Outcome) -> Outcome:
        changes = [
            (snapshot.holders[key], snapshot.before[key], state) for key, state in outcome.changes.items()
        ]
        if outcome.signal is None or not any(_restructures(*x) for x in changes if not is_ours(x[0])):
            return outcome
        current_trace().flow.wants_pause = True
        # The step is about to set these again, and so they stay known after a loop that never pauses.
        temporaries = {key: x for key, x in outcome.changes.items() if _is_unset(snapshot.before[key])}
        return Outcome(outcome.assumed, constant(NO_EVENT, INDEX), Signal(Exit.PAUSE), temporaries)

    return list(map(revised, outcomes))
