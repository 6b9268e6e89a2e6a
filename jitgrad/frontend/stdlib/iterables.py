"""The builtins that measure, step through and order what can be iterated."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from jitgrad.frontend import access, operators, protocols, untraced
from jitgrad.frontend.callbacks import routed
from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.items import get_item
from jitgrad.frontend.purity import is_object
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.instances import container_base
from jitgrad.tracer.kinds import CONTAINERS, MISSING
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee


@replaces(len)
def _len(value: Any, /) -> Any:
    if type(value) is Growing:
        return value.size()
    if type(value) is Tracer and value.shape:
        return as_integers(value.shape[0])
    if (method := access.user_method(value, "__len__")) is not None:
        return operator.index(method())
    guards = current_guards()
    if (external := guards.externals.get(id(value))) is not None:
        if container_base(type(value)):
            return len(guards.shadow_of(external))
        guards.prologue.require(f"len({external.ref.name}) == {len(value)}")
    return value.length() if issubclass(type(value), StandIn) else len(value)


replaces(any)(lambda values: any(map(protocols.truth, protocols.iterate(values))))
replaces(all)(lambda values: all(map(protocols.truth, protocols.iterate(values))))


@replaces(iter)
def _iter(value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(value), *sentinel)
    is_iterator = hasattr(type(value), "__next__") and id(value) in current_guards().externals
    if (method := access.user_method(value, "__iter__")) is not None:
        return method()
    return value if is_iterator else iter(protocols.iterate(value))


@replaces(next)
def _next(iterator: Any, *default: Any) -> Any:
    if (method := access.user_method(iterator, "__next__")) is None:
        if id(iterator) not in current_guards().externals:
            return next(iterator, *default)
        found = untraced.call_on_values(next, (iterator, MISSING), {}, "it is compiled", is_pure=False)
        return next(iter(()), *default) if found is MISSING else found
    try:
        return method()
    except StopIteration:
        if not default:
            raise
    return default[0]


@replaces(reversed)
def _reversed(value: Any) -> Any:
    if not is_object(value) or type(value) in (*CONTAINERS, tuple):
        return reversed(value)
    if (method := access.special_method(value, "__reversed__")) is not None:
        return method()
    return (access.use(get_item(value, index)) for index in reversed(range(_len(value))))


@replaces(sorted)
def _sorted(values: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(protocols.iterate(values))
    return sorted(items, key=operators.ordering(key, items), reverse=reverse)


@replaces(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    groups = itertools.groupby(protocols.iterate(iterable), operators.ordering(key, ()) or operators.Hooked)
    return ((hooked.value, group) for hooked, group in groups)


@replaces(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    return itertools.accumulate(protocols.iterate(iterable), routed(func or operator.add), initial=initial)
