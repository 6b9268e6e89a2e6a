"""Containers of arrays: tuples, lists, dicts, named tuples and dataclasses."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import optree

from jitgrad.frontend.access import get_attribute, use
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.instances import new_instance, state_of
from jitgrad.tracer.trace import callee, is_tracing


def attributes_of(instance: Any) -> dict[str, Any]:
    """Those of a dataclass from outside, under a guard that it gains no others."""
    guards, absent = current_guards(), object()
    external, prologue = guards.externals[id(instance)], guards.prologue
    if hasattr(instance, "__dict__"):
        prologue.require(f"len({external.ref.name}.__dict__) == {len(vars(instance))}")
    names = dict.fromkeys([*state_of(instance), *(name for _, name in external.writes)])
    state = {name: callee(getattr)(instance, name, absent) for name in names}
    return {name: x for name, x in state.items() if x is not absent}


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A container like `tree` with `change` applied to each leaf. Trees of one structure go in one order."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Deferred):
            return map_leaves(change, leaf.force())
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, type):
            return change(leaf)
        state = state_of(leaf)
        if is_tracing() and current_guards().find(leaf) is not None:
            state = attributes_of(leaf)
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


def leaves_like(model: Any, tree: Any, name: str) -> list[Any]:
    """The part of `tree` at each leaf of `model`. A `None` in `tree` stands for all the leaves below it."""
    model, tree = forced(model), forced(tree)
    if tree is None:
        return [None] * len(leaves_of(model))
    if model is None or isinstance(model, type):
        return [tree] * len(leaves_of(model))
    if optree.tree_is_leaf(model) and not dataclasses.is_dataclass(model):
        return [tree]
    return [leaf for pair in paired_parts(model, tree, name) for leaf in leaves_like(*pair, name)]


def paired_parts(container: Any, other: Any, name: str) -> list[tuple[Any, Any]]:
    """The items of two like containers, side by side. Lists and tuples count as alike."""
    container, other = forced(container), forced(other)
    if dataclasses.is_dataclass(container):
        if type(other) is type(container):
            names = [x.name for x in dataclasses.fields(container) if x.name in state_of(container)]
            return [(use(get_attribute(container, x)), use(get_attribute(other, x))) for x in names]
    elif isinstance(container, list | tuple):
        if isinstance(other, list | tuple) and len(other) == len(container):
            return list(zip(container, other, strict=True))
    else:
        parts, structure = optree.tree_flatten(container, lambda part: part is not container)
        with contextlib.suppress(ValueError):
            return list(zip(parts, structure.flatten_up_to(other), strict=True))
    raise ValueError(f"{name} must be in a container like {outline(container)}, not {outline(other)}")


def outline(tree: Any) -> str:
    """Its containers, with a star for each leaf."""
    return repr(map_leaves(lambda _: ..., tree)).replace("Ellipsis", "*")
