"""The one walk over the lists, tuples, dicts and slices that arguments come in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def contents(container: Iterable[Any]) -> list[Any]:
    """The items of a container; of a dict, its keys and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def is_among(value: object, group: Iterable[object]) -> bool:
    """`value in group` by identity, since `==` may run the user's code or compare arrays."""
    return any(value is x for x in group)


def _parts(value: Any) -> Iterable[Any] | None:
    cls = type(value)
    if cls is list or cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        return value
    if cls is dict:
        return value.values()
    return (value.start, value.stop, value.step) if cls is slice else None


def nested_leaves(value: object, around: tuple[int, ...] = ()) -> Iterator[Any]:
    """Its leaves, but for Python's integers and floats, of which there may be very many."""
    if (parts := _parts(value)) is None:
        yield value
        return
    around = (*around, id(value))  # a container may hold itself, as a module's dict may
    for part in parts:
        if (cls := type(part)) is not float and cls is not int and id(part) not in around:
            yield from nested_leaves(part, around)


def nested_parts(value: object) -> Iterator[Any]:
    """`value`, and the containers and leaves within it."""
    yield value
    for part in _parts(value) or ():
        if type(part) is not float and type(part) is not int:
            yield from nested_parts(part)


def map_parts(change: Callable[[Any], object], value: Any) -> Any:
    """A new container with `change` applied to the items of `value`. A leaf stays as it is."""
    if (parts := _parts(value)) is None:
        return value
    cls, changed = type(value), list(map(change, parts))
    if cls is dict:
        return dict(zip(value, changed, strict=True))
    return changed if cls is list else slice(*changed) if cls is slice else tuple.__new__(cls, changed)


def map_nested(change: Callable[[Any], object], value: Any) -> Any:
    """`value` with `change` applied to its leaves."""
    if _parts(value) is None:
        return change(value)
    return map_parts(lambda part: map_nested(change, part), value)


def with_items_changed(change: Callable[[Any], object], value: Any) -> Any:
    """`change` applied to the items of a plain tuple, list or dict. If none changes, `value` itself."""
    items = list(value.values() if type(value) is dict else value if type(value) in (tuple, list) else ())
    if all(map(operator.is_, changed := list(map(change, items)), items)):
        return value
    return dict(zip(value, changed, strict=True)) if type(value) is dict else type(value)(changed)
