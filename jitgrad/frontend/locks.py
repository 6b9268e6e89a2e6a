"""`with lock:`. A replay holds the lock throughout, so the trace need not take it.

Since the trace has then read without the lock, the call is answered by a replay. Where that will not do, the
function is traced again, and the lock is a barrier as any other means of synchronising is.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from jitgrad.frontend.untraced import call_on_values
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.kinds import LOCKS
from jitgrad.tracer.registry import replaces


def _is_deferred() -> bool:
    guards, trace = current_guards(), current_guards().trace
    if trace.unreplayable or trace.rules or trace.flow.history.caution["locks"]:
        return False
    trace.flow.debts.append(guards.give_up_locks)
    return True


def is_left_to_replay(manager: object) -> bool:
    if type(manager) not in LOCKS or not _is_deferred():
        return False
    guards = current_guards()
    if id(manager) not in guards.made:
        guards.locks[id(manager)] = manager
    return True


def _new_lock(make: Any) -> object:
    if not _is_deferred():
        return call_on_values(make, (), {}, "it is compiled", is_pure=False)
    lock = make()
    current_guards().made[id(lock)] = lock
    return lock


for _make in (threading.Lock, threading.RLock):
    replaces(_make)(functools.partial(_new_lock, _make))
