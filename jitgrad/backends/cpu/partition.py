"""Cuts a module's text into smaller modules, which can be compiled at once and linked together."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

SMALLEST_PART = 16_000  # characters: about 10 ms of LLVM's time

SYMBOL = re.compile(r"@[\w.]+")
_MARKED_CALL = re.compile(r"call void (@[\w.]+)\(.*\) (\w+)")
_DEFINE = "\ndefine "


class _Function:
    def __init__(self, text: str, never_inlined: Container[str]) -> None:
        self.head, _, self.body = text.partition("\n")
        self.name, self.needs = SYMBOL.findall(self.head)[0], set(SYMBOL.findall(self.body))
        # Any other may be inlined, so each part that calls it gets a copy.
        self.stands_alone = not self.head.startswith("internal ") or self.name in never_inlined
        self.head = self.head.removeprefix("internal ") if self.stands_alone else self.head


def partition(source: str, most: int) -> list[str]:
    """At most `most` modules of like size. A function's code does not depend on the part that it is in."""
    if (count := min(most, len(source) // SMALLEST_PART)) < 2:
        return [source]
    preamble, *texts = f"\n{source}".split(_DEFINE)
    calls = set(_MARKED_CALL.findall(source))
    never_inlined = {name for name, _ in calls if (name, "alwaysinline") not in calls}
    functions = {x.name: x for x in (_Function(text, never_inlined) for text in texts)}

    def with_helpers(names: Iterable[str]) -> list[str]:
        found = list(names)
        for name in found:  # which grows
            called = sorted(functions[name].needs & functions.keys())
            found += [x for x in called if not functions[x].stands_alone and x not in found]
        return found

    def module(names: list[str]) -> str:
        defined = [functions[name] for name in with_helpers(names)]
        elsewhere = (functions.keys() & set().union(*(x.needs for x in defined))) - {x.name for x in defined}
        declarations = (f"\ndeclare {functions[name].head.removesuffix('{')}" for name in sorted(elsewhere))
        return "".join([preamble, *declarations, *(f"{_DEFINE}{x.head}\n{x.body}" for x in defined)])

    alone = (name for name, x in functions.items() if x.stands_alone)
    sizes = {name: sum(len(functions[x].body) for x in with_helpers([name])) for name in alone}
    parts: list[list[str]] = [[] for _ in range(count)]
    totals = [0] * count
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        lightest = totals.index(min(totals))
        parts[lightest].append(name)
        totals[lightest] += sizes[name]
    return [module(names) for names in parts if names]
