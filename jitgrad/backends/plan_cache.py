"""What scheduling and emitting made of a graph, kept on disk under a digest of that graph.

The digest covers the package's own files too. A graph that holds anything without a lasting name, such as
a primitive of the user's, is not cached. Library calls are the exception, since the scheduler only passes
their routines and options on: an entry refers to those by their place in the graph.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import io
import marshal
import pickle
import sys
import zlib
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np

from jitgrad.backends import disk_cache
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.library import Invocation, Routine
from jitgrad.ir.loops.region import Region
from jitgrad.ir.node import Node, Primitive
from jitgrad.ir.views import UPDATE, VIEW
from jitgrad.schedule.plan import Kernel
from jitgrad.support.threads import imported

T = TypeVar("T")

SMALLEST_GRAPH = 100  # nodes; a smaller one is scheduled about as fast as it is stored
_LARGEST_ENTRY = 2 << 20  # bytes, so that an entry does not drive out the rest of its folder
_PLAIN = {type(None), bool, int, float, complex, str}


class _Uncacheable(Exception):
    """The graph is too large, or holds an object that another process could not tell from a different one."""


def _is_ours(primitive: Primitive) -> bool:
    """The scheduler runs the rules of an elementwise primitive, so they must be part of the package."""
    rules = (primitive.simplify, primitive.expand) if isinstance(primitive, Elementwise) else ()
    return all(rule is None or rule.__module__.startswith("jitgrad.") for rule in rules)


class _Digest:
    def __init__(self) -> None:
        self.passed_on: list[object] = []  # routines, and options that are no plain data
        self.node_count = self.constant_bytes = 0
        self._places: dict[int, int] = {}
        self._primitives: dict[str, Primitive] = {}

    def of_graph(self, graph: Graph) -> str:
        number = {node: n for n, node in enumerate(ordered((*graph.inputs, *graph.roots)))}
        self.node_count += len(number)
        if any(is_symbolic(x.shape) for x in graph.inputs):
            raise _Uncacheable
        nodes = [
            (self._name(x.op), self._attributes(x), x.shape, x.dtype.str, *map(number.get, x.args))
            for x in number
        ]
        whole = len(graph.inputs), len(graph.outputs), graph.writes, [*map(number.get, graph.roots)], nodes
        try:
            return hashlib.sha256(marshal.dumps(whole, 2)).hexdigest()  # which ignores what is shared
        except ValueError:
            raise _Uncacheable from None

    def _attributes(self, node: Node) -> Hashable:
        if node.op is VARIABLE or node.attrs is None:
            return None
        return tuple(map(tuple, node.attrs)) if node.op in (VIEW, UPDATE) else self._data(node.attrs)

    def _name(self, primitive: Primitive) -> str:
        if primitive.name not in self._primitives and _is_ours(primitive):
            self._primitives[primitive.name] = primitive
        if self._primitives.get(primitive.name) is not primitive:
            raise _Uncacheable
        return primitive.name

    def _place(self, thing: object) -> int:
        if id(thing) not in self._places:
            self._places[id(thing)] = len(self.passed_on)
            self.passed_on.append(thing)
        return self._places[id(thing)]

    def _data(self, value: Any, is_option: bool = False) -> Hashable:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Invocation):
            routine = value.routine
            traits = self._place(routine), routine.name, routine.batching, routine.has_cuts
            return traits, _home(routine), self._data(value.options, True), self._data(value.results)
        if isinstance(value, tuple):
            return tuple(self._data(item, is_option) for item in value)
        if isinstance(value, np.dtype | np.number | np.bool_):
            return (repr(value),)
        if is_option:
            return "passed on", self._place(value)
        if isinstance(value, bytes):  # a constant's contents
            self.constant_bytes += len(value)
            if self.constant_bytes > _LARGEST_ENTRY:
                raise _Uncacheable
            return value
        if isinstance(value, Primitive):
            return (self._name(value),)
        if isinstance(value, Graph):
            return (self.of_graph(value),)
        if isinstance(value, Region):
            return tuple(self._data(getattr(value, field.name)) for field in dataclasses.fields(value))
        raise _Uncacheable


def _home(routine: Routine) -> tuple[str, str] | None:
    """The module and the name that a routine of ours is defined under."""
    module = sys.modules.get(getattr(routine.run, "__module__", ""))
    if module is None or not module.__name__.startswith("jitgrad."):
        return None
    return next(((module.__name__, name) for name, x in vars(module).items() if x is routine), None)


def _dump(value: object, passed_on: list[object]) -> bytes:
    places = {id(thing): place for place, thing in enumerate(passed_on)}

    class Writer(pickle.Pickler):
        def persistent_id(self, thing: object) -> object:
            if id(thing) in places:
                return places[id(thing)]
            if isinstance(thing, Routine) and (home := _home(thing)):
                return home
            if isinstance(thing, Routine | Node | Primitive):
                raise _Uncacheable
            return None

        def reducer_override(self, thing: object) -> Any:
            return (Kernel, ([],)) if isinstance(thing, Kernel) else NotImplemented  # its code stands for it

    Writer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return zlib.compress(file.getbuffer(), 1)


def _load(entry: bytes, passed_on: list[object]) -> Any:
    class Reader(pickle.Unpickler):
        def persistent_load(self, name: Any) -> object:
            return passed_on[name] if isinstance(name, int) else getattr(imported(name[0]), name[1])

    return Reader(io.BytesIO(zlib.decompress(entry))).load()


class Entry(Generic[T]):
    """The place in the cache for such a graph, and for `settings` of the same text."""

    def __init__(self, graph: Graph, settings: object) -> None:
        digest, self._key = _Digest(), None
        self._passed_on = digest.passed_on
        with contextlib.suppress(_Uncacheable):
            name = digest.of_graph(graph)
            if digest.node_count >= SMALLEST_GRAPH:
                self._key = disk_cache.of_this_package(f"plan {settings!r} {name}")

    def load(self) -> T | None:
        found = disk_cache.fetch(self._key) if self._key else None
        return None if found is None else _load(found, self._passed_on)

    def save(self, value: T) -> None:
        with contextlib.suppress(_Uncacheable):
            if self._key and len(data := _dump(value, self._passed_on)) <= _LARGEST_ENTRY:
                disk_cache.store(self._key, data)
