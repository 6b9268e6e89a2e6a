"""`match`, whose patterns would read attributes unseen. They become data, which a hook interprets."""

from __future__ import annotations

import ast
import collections.abc
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend import operators, protocols
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.trace import callee

Pattern = tuple[Any, ...]  # the name of its kind, and its parts

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
_ABSENT = object()


def as_data(pattern: ast.pattern, rewritten: Callable[[ast.expr], ast.expr]) -> ast.expr:
    """An expression for the `Pattern`."""

    def part(value: Any) -> ast.expr:
        if isinstance(value, ast.pattern):
            return as_data(value, rewritten)
        if isinstance(value, list):
            return ast.Tuple(list(map(part, value)), ast.Load())
        return rewritten(value) if isinstance(value, ast.expr) else ast.Constant(value)

    return part([type(pattern).__name__, *(value for _, value in ast.iter_fields(pattern))])


class Subject(Inert):
    """`bound` holds what the last pattern has captured."""

    def __init__(self, value: object) -> None:
        self._value = value
        self.bound: dict[str, object] = {}

    def matches(self, pattern: Pattern) -> bool:
        return self._fits(self._value, pattern)

    def _bind(self, name: str | None, value: object) -> bool:
        if name is not None:
            self.bound[name] = value
        return True

    def _all_fit(self, values: Any, patterns: Sequence[Pattern]) -> bool:
        return all(x is not _ABSENT and self._fits(x, y) for x, y in zip(values, patterns, strict=True))

    def _fits(self, value: Any, pattern: Pattern) -> bool:
        match pattern:
            case "MatchValue", expected:
                return protocols.truth(operators.binary("eq", value, expected))
            case "MatchSingleton", expected:
                return bool(operators.compare("is", value, expected))
            case "MatchOr", options:
                return any(self._fits(value, x) for x in options)
            case "MatchAs", inner, name:
                return (inner is None or self._fits(value, inner)) and self._bind(name, value)
            case "MatchStar", name:
                return self._bind(name, value)
            case "MatchSequence", parts:
                return self._is_sequence(value, parts)
            case "MatchMapping", keys, parts, rest:
                if not callee(isinstance)(value, collections.abc.Mapping):
                    return False
                get = callee(callee(getattr)(value, "get"))
                if not self._all_fit((get(key, _ABSENT) for key in keys), parts):
                    return False
                items = protocols.mapping(value).items() if rest else ()
                return self._bind(rest, {key: x for key, x in items if key not in keys})
        return self._is_instance(value, *pattern[1:])

    def _is_sequence(self, value: Any, parts: Sequence[Pattern]) -> bool:
        is_instance = callee(isinstance)
        if not is_instance(value, collections.abc.Sequence) or is_instance(value, (str, bytes, bytearray)):
            return False
        items, kinds = list(protocols.iterate(value)), [x[0] for x in parts]
        if "MatchStar" in kinds and len(items) >= len(parts) - 1:
            start = kinds.index("MatchStar")
            stop = start + len(items) - len(parts) + 1
            items[start:stop] = [items[start:stop]]
        return len(items) == len(parts) and self._all_fit(items, parts)

    def _is_instance(
        self,
        value: Any,
        cls: type,
        positional: Sequence[Pattern],
        names: Sequence[str],
        named: Sequence[Pattern],
    ) -> bool:
        if not callee(isinstance)(value, cls):
            return False
        read = callee(getattr)
        order = read(cls, "__match_args__", ()) if positional else ()
        if len(positional) == 1 and not order and issubclass(cls, _MATCH_THEMSELVES):
            if not self._fits(value, positional[0]):
                return False
            positional = ()
        if len(positional) > len(order):
            raise TypeError(
                f"{cls.__name__}() accepts {len(order)} positional sub-patterns ({len(positional)} given)"
            )
        values = (read(value, name, _ABSENT) for name in (*order[: len(positional)], *names))
        return self._all_fit(values, (*positional, *named))
