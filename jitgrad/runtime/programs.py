"""Compiled programs, found by the fingerprint of their graph. The functions that use one keep it alive."""

from __future__ import annotations

import collections
from collections.abc import Hashable

from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.leaves import CONSTANT
from jitgrad.support.threads import imported, seldom_collected
from jitgrad.support.weak import WeakTable

Strides = tuple[tuple[int, ...], ...]

_programs: WeakTable[Program] = WeakTable()
# Light programs outlive their functions for a while, so that `grad(f)(x)` in a loop is scheduled once.
_recent: collections.deque[Program] = collections.deque(maxlen=32)
_LIGHT_BYTES = 1 << 20
_BYTES_PER_NODE = 1 << 10


@seldom_collected
def compile_graph(graph: Graph, strides: Strides, device: str, **options: bool) -> Program:
    """`device` is "cpu", "cuda", or "cuda:1" for a particular GPU."""
    backend, *gpu = device.split(":")
    return imported(f"jitgrad.backends.{backend}").compile_graph(graph, strides, *map(int, gpu), **options)


def program_key(graph: Graph, strides: Strides, device: str) -> Hashable:
    return frozenset([(graph.fingerprint(), strides, device)])  # which is hashed only once


def is_compiled(key: Hashable) -> bool:
    return _programs.get(key) is not None


def find_program(key: Hashable, graph: Graph, strides: Strides, device: str) -> Program:
    """Threads need no lock: at worst two of them schedule the same graph."""
    program = _programs.get(key)
    if program is None:
        program = _programs.setdefault(key, compile_graph(graph, strides, device))
        weight = sum(len(x.attrs) if x.op is CONSTANT else _BYTES_PER_NODE for x in ordered(graph.roots))
        if weight + program.kept_bytes <= _LIGHT_BYTES:
            _recent.append(program)
    return program
