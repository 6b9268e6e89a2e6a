"""Answers a library call from padded arrays, where that is sure to give NumPy's result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.selected.array import Selected, is_padded

Traced = Callable[..., Any]
Rule = Callable[..., Any]  # it gets the traced version, and then the arguments

_RULES: dict[Any, Rule] = {}


def rule_for(*originals: Any) -> Callable[[Rule], Rule]:
    """Register a rule for functions, for their class, or for `(name of a class or module, member)`."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(originals, rule))
        return rule

    return register


def padded_in(value: Any) -> Iterator[Selected]:
    return filter(is_padded, nested_leaves(value))


def has_padding(*values: Any) -> bool:
    return next(padded_in(values), None) is not None


def named(traced: Traced, args: Any, kwargs: Any) -> inspect.BoundArguments:
    bound = inspect.signature(traced).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound


def rule_of(original: Any) -> Rule | None:
    owner, name = getattr(original, "__self__", original), getattr(original, "__name__", "")
    module = ".".join(str(getattr(owner, "__module__", "")).split(".")[:2])
    keys = [original, type(original), (module, name), *((cls.__name__, name) for cls in type(owner).__mro__)]
    return next((_RULES[key] for key in keys if isinstance(key, Hashable) and key in _RULES), None)


def attempt(rule: Rule, traced: Traced, args: Any, kwargs: Any) -> Any:
    """The rule's result, or `NotImplemented`.

    Any error may be one of the padding's making, and would name its shape. So it is left to the call on the
    selected elements to raise it. For the same reason, a rule writes only once it can no longer fail.
    """
    try:
        result = rule(traced, *args, **kwargs)
    except Exception:
        return NotImplemented
    parent = next(padded_in(args[:1]), None)
    is_view = type(result) is Selected and parent is not None and result.buffer is parent.buffer
    if is_view and not any(result is x for x in padded_in((args, kwargs))):
        result.remake = lambda: traced(*args, **kwargs)
    return result
