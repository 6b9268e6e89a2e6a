"""Compiled programs, kept by the fingerprint of their graph."""

from __future__ import annotations

import collections
import importlib
from collections.abc import Hashable

from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph

Strides = tuple[tuple[int, ...], ...]

_CAPACITY = 256
_programs: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()


def compile_graph(graph: Graph, strides: Strides, device: str) -> Program:
    return importlib.import_module(f"jitgrad.backends.{device}").compile_graph(graph, strides)


def program_key(graph: Graph, strides: Strides, device: str) -> Hashable:
    return graph.fingerprint(), strides, device


def is_compiled(key: Hashable) -> bool:
    return key in _programs


def find_program(key: Hashable, graph: Graph, strides: Strides, device: str) -> Program:
    """Each step is atomic, so threads need no lock: at worst two of them compile the same graph."""
    program = _programs.pop(key, None) or compile_graph(graph, strides, device)
    _programs[key] = program
    while len(_programs) > _CAPACITY:
        _programs.popitem(last=False)
    return program
