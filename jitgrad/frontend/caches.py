"""Functions under `lru_cache`. The cache gets no tracer, and just the entries that Python would give it.

| The call | What happens |
|---|---|
| Its result depends on its arguments alone | The cache is asked, in the trace and by the prologue |
| Is a hit | So too, under a guard that it still is |
| Is a miss that sees nothing held back | It is made for real, though never on a path that is only tried |
| Any other | The function is traced, and the epilogue puts the result in the cache |
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import trees, untraced
from jitgrad.frontend.purity import is_stateless, module_of
from jitgrad.guards import lru
from jitgrad.guards.barrier import take_in_writes
from jitgrad.guards.externals import HeldEntries, LastEffect, are_identical
from jitgrad.guards.lru import Cache
from jitgrad.guards.reach import Reach, names_in, written_within
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import effects_so_far
from jitgrad.ir.node import current_source, node_counter
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.closures import is_prepared
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import carries_gradient, is_plain_numeric, tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import ATOMS, is_atom, is_library_constant, is_user_class, is_user_function
from jitgrad.tracer.trace import Retrace, active_trace, callee, stop_if_abandoned

Keywords = dict[str, Any]

_MISSES_WATCHED = 32  # for effects, of each cache in one trace
_LEAD_TO_STATE = {"random", "rvs", "qmc", "globals", "eval", "exec"}  # though a library has these names


def clear(cache: Cache) -> None:
    guards = current_guards()
    guards.trace.flow.needs_python()
    guards.caches[cache] = HeldEntries(is_cleared=True)
    if not _is_local(cache):
        guards.last_effects.append(LastEffect(cache.cache_clear))


def _is_local(cache: Cache) -> bool:
    return is_prepared(cache.__wrapped__)


def _belongs_to_call(value: object) -> bool:
    is_instance = is_user_class(type(value)) and not isinstance(value, (type, *ATOMS))
    return is_instance and not current_guards().find(value)


def _data_behind(value: Any, seen: set[int]) -> Iterator[object]:
    """All that code can read through `value`, but for other code."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[object] = []
    if type(value) is Cache:
        parts = [value.__wrapped__]
    elif is_user_function(value):
        names = names_in(value.__code__)
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        parts += [value.__globals__[x] for x in names if x in value.__globals__]
        parts += [*(value.__closure__ or ()), *vars(value).values(), *(x for x in defaults if not is_atom(x))]
        parts += [np.random] if names & _LEAD_TO_STATE else []
    elif type(value) is types.CellType:
        parts = [value.cell_contents] if value != types.CellType() else []
    elif not is_library_constant(value) or not is_stateless(value) or "random" in module_of(value):
        yield value
    for part in parts:
        yield from _data_behind(part, seen)


def _data_read(cache: Cache, arguments: Sequence[object]) -> list[object]:
    return [*_data_behind(cache, set()), *(x for x in arguments if not (is_atom(x) or type(x) is Tracer))]


def call(cache: Cache, /, *args: Any, **kwargs: Any) -> Any:
    guards, size = current_guards(), cache.cache_info().maxsize
    if size == 0:
        return callee(cache.__wrapped__)(*args, **kwargs)
    if carries_gradient((args, kwargs)):
        return _traced(cache, args, kwargs)
    args, kwargs = dispatch.concrete((args, kwargs))
    guards.pin((*args, *kwargs.values()))
    held, leaves = guards.caches.get(cache, HeldEntries()), list(nested_leaves((args, kwargs)))
    if held.is_cleared or _is_local(cache) or any(map(_belongs_to_call, leaves)):
        return _traced(cache, args, kwargs)
    key, table, prologue = lru.key_of(cache, args, kwargs), lru.table_of(cache), guards.prologue
    roots = [cache.__wrapped__, args, kwargs]
    reach = written_within(guards, roots, by_name=True)
    others = [x for x, y in guards.caches.items() if y.is_written and x is not cache]
    sees_writes = reach or (others and any(map(Reach(guards, roots, by_name=True).__contains__, others)))
    if not sees_writes and not _data_read(cache, leaves):
        return _read(cache, args, kwargs)
    if reach and not guards.trace.rules:
        untraced.refuse_unseen(reach, f"{dispatch.name_of(cache)}, under its cache,")
    room = np.inf if size is None else size - held.additions
    may_fill = len(table) < room and not (sees_writes or held.additions or guards.trace.is_trial)
    if may_fill and key not in table:
        with filling(table, key):
            _fill(cache, args, kwargs)
    is_hit = key in table
    prologue.require("({} in {}) is {}", key, table, is_hit)
    if is_hit and size is not None and held.additions:  # which may have pushed it out
        prologue.require("(len({}) <= {}) is {}", table, room, len(table) <= room)
    return (_read if is_hit and len(table) <= room else _traced)(cache, args, kwargs)


def _ask(cache: Cache, args: Sequence[Any], kwargs: Keywords) -> object:
    """Call it as if no trace were running, in the caller's own context."""
    tokens = [x.set(None) for x in (active_trace, node_counter, current_source)]
    try:
        return cache(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)  # type: ignore[arg-type]


def _read(cache: Cache, args: Sequence[Any], kwargs: Keywords) -> Any:
    guards = current_guards()
    owner, step = guards.root(cache), (lru.key_of(cache, args, kwargs),)
    expression = f"{owner.ref.name}(*{guards.prologue.constant(args)}, **{guards.prologue.constant(kwargs)})"
    return guards.use(guards.read(owner, step, expression, lambda: _ask(cache, args, kwargs)))


@contextlib.contextmanager
def filling(table: object, key: Hashable) -> Iterator[None]:
    """Around code that adds `key` to a cache, which must not happen unless the call really gets here."""
    guards, trace, place = current_guards(), current_guards().trace, (id(table), key)
    stop_if_abandoned()
    if trace.flow.path is None:
        trace.settle()
    elif not trace.rules:
        guards.awaited_keys.add(place)
        guards.prologue.require("{} not in {}", key, table)
        trace.flow.needs_python()
    yield
    if place in guards.awaited_keys and not trace.unreplayable:
        raise Retrace([])  # now the loop or branch that missed it can be traced


def _fill(cache: Cache, args: Sequence[Any], kwargs: Keywords) -> None:
    """Make the call for real. If that changes something, this trace must be the call."""
    guards, name = current_guards(), dispatch.name_of(cache)
    guards.misses[cache] += 1
    is_watched = guards.misses[cache] <= _MISSES_WATCHED
    reach = Reach(guards, [cache.__wrapped__, args, kwargs] if is_watched else [], by_name=True)
    marks, copies = reach.marks(), [x.copy() for x in reach.arrays]
    try:
        _ask(cache, args, kwargs)
    finally:
        is_changed, is_tried = not reach.is_as_marked(marks), guards.trace.flow.debts or guards.trace.rules
        if is_changed and is_tried and reach.marks()[0] == marks[0] and guards.prologue.still_holds():
            guards.forget_reads()  # the change might as well have come before the call
        elif is_changed:
            guards.history.untraced |= {cache.__wrapped__.__code__}  # one such call needs no warning
            if is_tried:
                guards.trace.refusal = TraceError(
                    f"{name} changes something outside it as it fills its cache, in or after a loop or a "
                    "branch that is only being tried. Call it before the function, or take its cache away"
                )
                raise guards.trace.refusal
            reason = f"it calls {name}, which changes something as it fills its cache"
            take_in_writes(guards, reason, reach.arrays, copies)
        elif not is_watched:
            guards.forget_reads()


def _symbol(leaf: object) -> object:
    return leaf.node if isinstance(leaf, Tracer) else (id, id(leaf)) if _belongs_to_call(leaf) else leaf


def _traced(cache: Cache, args: Sequence[Any], kwargs: Keywords) -> Any:
    guards, trace = current_guards(), current_guards().trace
    held, size = guards.caches.setdefault(cache, HeldEntries()), cache.cache_info().maxsize
    key, is_tried = lru.key_of(cache, *map_nested(_symbol, (args, kwargs))), trace.flow.path is not None
    if key in held.results:
        if not is_tried:
            held.results.move_to_end(key)
        return held.results[key][0]
    function, is_local = functools.partial(callee(cache.__wrapped__), *args, **kwargs), _is_local(cache)
    leaves = list(nested_leaves((args, kwargs)))
    owners = [x for x in leaves if _belongs_to_call(x) and type(x).__hash__ is object.__hash__]
    data = [] if is_local else _data_read(cache, leaves)
    is_closed = not is_local and not data and carries_gradient(leaves)
    if trace.rules:
        return function()
    if is_tried and not any(x not in trace.flow.snapshots[-1] for x in ([cache] if is_local else owners)):
        # The entry would outlast the path. It can be done without if no later call is likely to want it.
        varies = not all(trace.is_outer(x.node) for x in tracers_in(leaves))
        if not is_closed and not (varies and all(map(is_atom, data))):
            trace.flow.needs_python()
        before, result = effects_so_far(guards), function()
        if not are_identical(effects_so_far(guards), before):
            trace.flow.needs_python()
        return result
    before, result = effects_so_far(guards), function()
    held.results[key] = result, leaves  # which keeps the ids in the key from being used again
    if size is not None and len(held.results) > size and (is_local or not is_tried):
        held.results.popitem(last=False)
    if not (is_tried or is_local or is_closed):
        held.additions += 1
        guards.root(cache)
        has_effects = not are_identical(effects_so_far(guards), before)
        versions = () if has_effects else (trees.map_leaves(_as_it_is_now, result), result)
        keep = functools.partial(_keep, cache, result, versions, args, kwargs)
        guards.last_effects.append(LastEffect(keep, owners))
    return result


def _as_it_is_now(leaf: object) -> object:
    return leaf.copy() if isinstance(leaf, Tracer) and leaf.shape else leaf


def _keep(
    cache: Cache, result: object, versions: Sequence[object], args: Sequence[Any], kwargs: Keywords
) -> None:
    """A hit must have made no difference. There are no `versions` of a result that came with effects."""
    found = lru.offer(cache, result, args, kwargs)
    if found is not result and not (versions and all(_agree(found, x) for x in versions)):
        raise TraceError(
            f"{dispatch.name_of(cache)} has this argument in its cache, and that result has no gradient and "
            "is not what the function would give or do now. Call its cache_clear, or take its cache away"
        )


def _agree(first: object, second: object) -> bool:
    """Whether the numbers of two results are the same, to rounding."""
    a, b = ([np.asarray(x) for x in trees.leaves_of(tree) if is_plain_numeric(x)] for tree in (first, second))
    if [x.shape for x in a] != [x.shape for x in b]:
        return False
    errors = (np.finfo(x.dtype).eps ** 0.6 if x.dtype.kind in "fc" else 0 for x in b)
    return all(
        np.allclose(x, y, error, error, equal_nan=True) for x, y, error in zip(a, b, errors, strict=True)
    )
