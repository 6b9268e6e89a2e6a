"""Functions under `lru_cache`. The cache is asked on each call, and never gets a tracer."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import Any

from jitgrad.frontend import untraced
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.tracer import dispatch
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import carries_gradient
from jitgrad.tracer.kinds import ATOMS, is_hooked, is_user_class
from jitgrad.tracer.trace import callee


def clear(cache: Any) -> None:
    """`cache_clear`. For the rest of the call, a dict of the trace's own stands for the cache."""
    guards = current_guards()
    guards.trace.flow.needs_python()
    if _is_local(cache):
        return cache.cache_clear()
    if id(cache) not in guards.caches:
        guards.last_effects.append(cache.cache_clear)
    guards.caches[id(cache)] = {}


def _is_local(cache: Any) -> bool:
    return is_hooked(cache.__wrapped__.__code__, cache.__wrapped__.__globals__)


def _belongs_to_call(value: object) -> bool:
    return (
        is_user_class(type(value))
        and not isinstance(value, (type, *ATOMS))
        and not current_guards().find(value)
    )


def call(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    guards, function = current_guards(), cache.__wrapped__
    if carries_gradient((args, kwargs)):
        return callee(function)(*args, **kwargs)
    if _is_local(cache):
        return cache(*args, **kwargs)
    if any(map(_belongs_to_call, nested_leaves((args, kwargs)))):
        return callee(function)(*args, **kwargs)
    args, kwargs = dispatch.concrete((args, kwargs))
    guards.pin((*args, *kwargs.values()))
    key = (args, tuple(kwargs.items()))
    if (entries := guards.caches.get(id(cache))) is not None:
        if key not in entries:
            guards.trace.flow.needs_python()
            entries[key] = callee(function)(*args, **kwargs)
        return entries[key]
    owner, prologue = guards.root(cache), guards.prologue
    if key in owner.reads:
        return guards.use(owner.reads[key])
    if has_writes(guards) and Reach(guards, [function, args, kwargs], by_name=True).held_back:
        return _after_writes(cache, args, kwargs)
    misses = cache.cache_info().misses
    value = contextvars.Context().run(cache, *args, **kwargs)
    if cache.cache_info().misses != misses:
        guards.forget_reads()
    expression = f"{owner.ref.name}(*{prologue.constant(args)}, **{prologue.constant(kwargs)})"
    return guards.use(guards.read(owner, key, expression, lambda: value))


def _after_writes(cache: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """On a miss, the function would read what this call has written."""
    guards, name = current_guards(), dispatch.name_of(cache)
    reason = f"it calls {name}, whose cache is filled from what this call has written"
    barrier = untraced.open_barrier(
        [cache.__wrapped__, args, kwargs], f"{name}, under its cache,", reason, by_name=True
    )
    try:
        value = contextvars.Context().run(cache, *args, **kwargs)
    finally:
        barrier.close()
    return guards.use(guards.adopt(Ref(guards.prologue.variable(value), None, is_argument=True), value))
