"""Looks into an `lru_cache` and adds to it, which its own methods cannot do without running its function."""

from __future__ import annotations

import functools
import gc
import itertools
import threading
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jitgrad.support.threads import exclusive

if TYPE_CHECKING:
    Cache = functools._lru_cache_wrapper[Any]
else:
    Cache = functools._lru_cache_wrapper


def table_of(cache: Cache) -> dict[Hashable, object]:
    """The dict that has its keys, for as long as it lives."""
    return [x for x in gc.get_referents(cache) if type(x) is dict and x is not vars(cache)][-1]


def key_of(cache: Cache, args: Sequence[object], kwargs: Mapping[str, object]) -> Hashable:
    key = tuple(args)
    if kwargs:
        mark = [x for x in gc.get_referents(cache) if type(x) is object][-1]
        key += (mark, *itertools.chain(*kwargs.items()))
    if cache.cache_parameters()["typed"]:
        return (*key, *map(type, (*args, *kwargs.values())))
    return key[0] if len(key) == 1 and type(key[0]) in (int, str) else key


def _forward(*args: object, **kwargs: object) -> object:
    return (...).__call__(*args, **kwargs)  # type: ignore[operator]  # `offer` replaces this constant


@exclusive
def offer(cache: Cache, result: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """What the cache gives, if on a miss its function returns `result`. Other threads see no change."""
    function: Any = cache.__wrapped__
    code, thread = function.__code__, threading.get_ident()
    original = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    def answer(*args: object, **kwargs: object) -> object:
        return result if threading.get_ident() == thread else original(*args, **kwargs)

    constants = tuple(answer if x is ... else x for x in _forward.__code__.co_consts)
    try:
        function.__code__ = _forward.__code__.replace(co_consts=constants, co_freevars=code.co_freevars)
        return cache(*args, **kwargs)
    finally:
        function.__code__ = code
