"""Containers of arrays: tuples, lists, dicts, named tuples and dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import optree

from jitgrad.capture.access import get_attribute, use
from jitgrad.capture.ending import new_instance, state_of
from jitgrad.capture.trace import active_trace


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A container like `tree` with `change` applied to each leaf. Trees of one structure go in one order."""

    def visit(leaf: Any) -> Any:
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, type):
            return change(leaf)
        state = state_of(leaf)
        if active_trace.get() is not None:
            state = {name: use(get_attribute(leaf, name)) for name in state}
        fields = {
            x.name: map_leaves(change, state[x.name]) for x in dataclasses.fields(leaf) if x.name in state
        }
        return new_instance(type(leaf), state | fields)

    return optree.tree_map(visit, tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def with_leaves(tree: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)
