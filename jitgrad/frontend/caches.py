"""Functions under `lru_cache`. The cache is asked on each call, and never gets a tracer."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from jitgrad.frontend import untraced
from jitgrad.frontend.purity import holds_objects
from jitgrad.guards.barrier import take_in_writes
from jitgrad.guards.externals import are_identical
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes, written_arrays
from jitgrad.ir.node import current_source, node_counter
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import contents, map_nested, nested_leaves
from jitgrad.tracer.convert import carries_gradient, tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import ATOMS, MISSING, is_hooked, is_user_class
from jitgrad.tracer.trace import active_trace, callee

_MISSES_WATCHED = 32  # for effects, of each cache in one trace
# For each cache, what it would hold for the arguments that have had a gradient, and its uses until then.
_ANSWERS: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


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
        return _past_the_cache(cache, args, kwargs)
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
    is_watched = has_writes(guards) or len(owner.reads) < _MISSES_WATCHED
    reach = Reach(guards, [function, args, kwargs] if is_watched else [], by_name=True)
    if reach.held_back:
        return _after_writes(cache, args, kwargs)
    if function.__code__ in guards.history.untraced:  # only a hit, which has no effect, can be replayed
        prologue.require(f"{owner.ref.name}.cache_info()[1:] == {cache.cache_info()[1:]}")
    misses, marks = cache.cache_info().misses, is_watched and reach.marks()
    copies = [x.copy() for x in reach.arrays]
    if guards.trace.flow.path is None:
        guards.trace.settle()
    value = _ask(cache, args, kwargs)
    if cache.cache_info().misses != misses:
        if is_watched and reach.marks() != marks:
            return _after_effects(cache, value, reach.arrays, copies)
        guards.forget_reads()
    expression = f"{owner.ref.name}(*{prologue.constant(args)}, **{prologue.constant(kwargs)})"
    return guards.use(guards.read(owner, key, expression, lambda: value))


def _ask(cache: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call it as if no trace were running, in the caller's own context."""
    tokens = [x.set(None) for x in (active_trace, node_counter, current_source)]
    try:
        return cache(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)  # type: ignore[arg-type]


def _adopted(value: object) -> Any:
    guards = current_guards()
    return guards.use(guards.adopt(Ref(guards.prologue.variable(value), None, is_argument=True), value))


def _after_effects(cache: Any, value: object, arrays: list[Any], copies: list[Any]) -> Any:
    """A miss has turned out to change something. It cannot be taken back, so this trace must be the call."""
    guards, name = current_guards(), dispatch.name_of(cache)
    trace = guards.trace
    guards.history.untraced |= {cache.__wrapped__.__code__}
    if trace.flow.path is not None or trace.flow.debts or trace.is_trial or trace.rules:
        trace.refusal = TraceError(
            f"{name} changes something outside it as it fills its cache, in a loop or a branch that is "
            "only being tried. Call it once before the function, or take its cache away"
        )
        raise trace.refusal
    take_in_writes(guards, f"it calls {name}, which changes something as it fills its cache", arrays, copies)
    return _adopted(value)


def _effects() -> list[object]:
    """All that the call has done to the world outside it so far."""
    guards = current_guards()
    effects: list[object] = [*guards.draws, *(x.tracer.buffer.node for x in written_arrays(guards))]
    for external in guards.externals.values():
        refilled = contents(external.shadow) if external.is_refilled else ()
        effects += [*external.writes.values(), *external.appended, *refilled]
    return [*effects, *[None] * (guards.step_count + guards.result_count)]


def _past_the_cache(cache: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A result from the cache has no gradient, so the function is traced. A hit must make no difference."""
    guards, trace = current_guards(), current_guards().trace
    key = map_nested(lambda x: x.node if isinstance(x, Tracer) else x, (args, tuple(kwargs.items())))
    is_cleared = id(cache) in guards.caches
    entries = guards.caches[id(cache)] if is_cleared else guards.root(cache).reads
    if any(x.shape for x in tracers_in((args, kwargs))) or holds_objects((args, kwargs)):
        return callee(cache.__wrapped__)(*args, **kwargs)
    if key in entries and cache.cache_info().maxsize != 0:
        return entries[key]
    effects = _effects()
    result = callee(cache.__wrapped__)(*args, **kwargs)
    if trace.rules or _is_local(cache):
        return result
    if has_effects := not are_identical(_effects(), effects):
        trace.flow.needs_python()
    if trace.flow.path is None:
        entries[key] = result
    numbers = [x for x in tracers_in(result) if x.dtype.kind in "biuf"]
    is_reached = Tracer(trace.flow.is_reached())
    if not is_cleared and all(
        trace.is_known(x.node) for x in tracers_in((numbers, is_reached, args, kwargs))
    ):
        answer = None if has_effects else sum(map(np.sum, numbers), result if isinstance(result, Real) else 0)
        guards.last_effects.append(functools.partial(_remember, cache, is_reached, answer, *args, **kwargs))
    return result


def _remember(cache: Any, is_reached: object, answer: Any, /, *args: Any, **kwargs: Any) -> None:
    """Keep the sum of a result, or `None` if the function had effects, for as long as the cache would."""
    if not is_reached:
        return
    answers, key, info = _ANSWERS.setdefault(cache, {}), (args, tuple(kwargs.items())), cache.cache_info()
    if not info.misses:  # it has been cleared since
        answers.clear()
    uses = info.hits + info.misses
    earlier, _ = answers.pop(key, (MISSING, None))
    answers[key] = answer if earlier is MISSING else earlier, uses
    if info.maxsize is not None and len(answers) > info.maxsize:
        del answers[next(iter(answers))]
    if info.currsize and len(answers) == info.maxsize and next(iter(answers.values()))[1] == uses:
        cache.cache_clear()  # these would have pushed out all that it holds
    if not cache.cache_info().misses and not cache.__wrapped__.__code__.co_flags & inspect.CO_VARKEYWORDS:
        with contextlib.suppress(TypeError):
            cache(**{"no such parameter": None})  # counts as a miss, and runs nothing
    if earlier is not MISSING and (None in (answer, earlier) or abs(answer - earlier) > 1e-9 * abs(earlier)):
        raise TraceError(
            f"{dispatch.name_of(cache)} has this argument in its cache, and that result has no gradient and "
            "is not what the function would give or do now. Call its cache_clear, or take its cache away"
        )


def _after_writes(cache: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """On a miss, the function would read what this call has written."""
    name = dispatch.name_of(cache)
    reason = f"it calls {name}, whose cache is filled from what this call has written"
    barrier = untraced.open_barrier(
        [cache.__wrapped__, args, kwargs], f"{name}, under its cache,", reason, by_name=True
    )
    try:
        value = _ask(cache, args, kwargs)
    finally:
        barrier.close()
    return _adopted(value)
