"""The lengths of a program's inputs that are left open, and the guards that have been put on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, NoReturn, cast

from jitgrad.ir.extents import Extent, Quotient, Scope, Symbol, symbols_in
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant_array
from jitgrad.ir.node import BOOL, INDEX, Node

STRETCH = 4  # a program serves lengths up to this many times longer or shorter than those it is planned for
_LEAST_TYPICAL, _ANY_SHORTER = 64, 256
Relation = Literal[">=", "==", "!="]  # of an extent to zero
_UNBOUNDED = 1 << 40


class Pin(NamedTuple):
    """An axis that had to keep its length. It is `by_chance` if other lengths would probably not."""

    name: Hashable
    value: int
    by_chance: bool


class Length(Symbol):
    """That of an `axis` of the input at `position`, which is `value` in the call that is traced."""

    def __init__(self, scope: Lengths, value: int, position: int, axis: int) -> None:
        typical = max(value, _LEAST_TYPICAL)
        super().__init__(scope, 2 if value <= _ANY_SHORTER else value // STRETCH, STRETCH * typical, typical)
        self.value, self.position, self.axis = value, position, axis
        self.names: list[Hashable] = []  # of all the axes that have it


def lengths_in(extent: int) -> Iterator[Length]:
    return symbols_in(extent, Length)


def value_of(n: int, values: Callable[[Length], int] = lambda length: length.value) -> int:
    """By default, in the call that is traced."""

    def of_symbol(x: Any) -> int:
        return (
            value_of(x.dividend, values) // value_of(x.divisor, values) if type(x) is Quotient else values(x)
        )

    return int(n.given(of_symbol)) if type(n) is Extent else n


class Lengths(Scope):
    """Those of one trace, and of the program that is made of it.

    `give_up` abandons the trace, given the axes that cannot be left open after all.
    """

    def __init__(self, give_up: Callable[[set[Pin]], NoReturn]) -> None:
        self._give_up = give_up
        self.by_value: dict[Hashable, Length] = {}
        self.guards: dict[tuple[Extent, Relation], None] = {}
        self._is_evaluating = self._is_sealed = False

    def open(self, name: Hashable, value: int, position: int, axis: int) -> Extent:
        """Axes that are equally long now are taken to stay so: the program refuses other inputs."""
        length = self.by_value.setdefault(value, Length(self, value, position, axis))
        length.names.append(name)
        return length.extent

    def open_upwards(self, name: Hashable, value: int, position: int) -> Extent:
        """The length of a vector, which is tied to no other and may grow without bound."""
        length = self.by_value[name] = Length(self, value, position, 0)
        length.names, length.low, length.high = [name], value, _UNBOUNDED
        return length.extent

    def is_nonnegative(self, extent: Extent) -> bool:
        holds = value_of(extent) >= 0
        self._assume(extent if holds else cast(Extent, -1 - extent), ">=")
        return holds

    def is_zero(self, extent: Extent, is_likely: bool) -> bool:
        holds = value_of(extent) == 0
        self._assume(extent, "==" if holds else "!=")
        return holds

    def _assume(self, extent: Extent, relation: Relation) -> None:
        if self._is_evaluating or (extent, relation) in self.guards:
            return
        (length, *others), offset = extent.symbols, extent.terms.get((), 0)
        scale = 0 if others or not isinstance(length, Length) else extent.terms[length,]
        if self._is_sealed or (scale and relation == "=="):
            self.pin(extent, by_chance=not self._is_sealed)
        elif not scale or relation == "!=":
            self.guards[extent, relation] = None
        elif scale > 0:
            length.low = -(offset // scale)
            length.typical = max(length.typical, length.low)
        else:
            length.high = offset // -scale
            length.typical = min(length.typical, length.high)

    def pin(self, extent: Extent, by_chance: bool = False) -> int:
        if self._is_evaluating:
            return value_of(extent)
        self._give_up({Pin(name, x.value, by_chance) for x in lengths_in(extent) for name in x.names})

    def pin_all(self) -> None:
        if self.by_value:
            self._give_up({Pin(name, x.value, False) for x in self.by_value.values() for name in x.names})

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Extents are their numbers in the traced call, with no guard."""
        outer, self._is_evaluating = self._is_evaluating, True
        try:
            yield
        finally:
            self._is_evaluating = outer

    def evaluator(self, extents: Sequence[int]) -> Callable[..., tuple[int, ...] | None]:
        """A function of the inputs that gives these extents, or `None` if a guard fails. None may follow."""
        self._is_sealed, lengths = True, self.by_value.values()
        names: dict[Symbol, str] = {x: f"n{number}" for number, x in enumerate(lengths)}
        reads = [f"{names[x]} = inputs[{x.position}].shape[{x.axis}]" for x in lengths]
        lines = ["try:", *(f"    {line}" for line in reads), "except (AttributeError, IndexError): return"]
        lines += [f"if not {x.low} <= {names[x]} <= {x.high}: return" for x in lengths]

        def name(symbol: Any) -> str:
            if symbol not in names:
                quotient = f"({text(symbol.dividend)}) // (({text(symbol.divisor)}) or 1)"
                names[symbol] = f"n{len(names)}"
                lines.append(f"{names[symbol]} = {quotient}")
            return names[symbol]

        def text(n: int) -> str:
            return n.spelled(name) if type(n) is Extent else str(n)

        for extent, relation in self.guards:
            lines.append(f"if not {text(extent)} {relation} 0: return")
        places = {n: f"e{number}" for number, n in enumerate(dict.fromkeys(extents))}
        lines += [f"{place} = {text(n)}" for n, place in places.items()]
        lines.append(f"return ({''.join(f'{places[n]}, ' for n in extents)})")
        scope: dict[str, Any] = {}
        exec(compile("\n    ".join(["def evaluate(inputs):", *lines]), "<jitgrad lengths>", "exec"), scope)
        return scope["evaluate"]


def scope_of(shapes: Iterable[Sequence[int]]) -> Lengths | None:
    """Of the lengths in the shapes of a program's inputs."""
    scope = next((n.newest.scope for shape in shapes for n in shape if type(n) is Extent), None)
    assert scope is None or isinstance(scope, Lengths)
    return scope


_ON_EXTENTS: dict[str, Callable[..., Any]] = {
    "minimum": min, "maximum": max, "less": operator.lt, "less_equal": operator.le, "equal": operator.eq,
    "not_equal": operator.ne, "invert": operator.not_, "select": lambda test, a, b: a if test else b,
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg,
}  # fmt: skip


def _is_of_lengths(node: Node, depth: int = 6) -> bool:
    if node.shape or node.dtype not in (INDEX, BOOL) or node.op in (CONSTANT, EXTENT):
        return not node.shape and node.dtype in (INDEX, BOOL)
    is_known = node.op.name in _ON_EXTENTS and (node.op.name != "invert" or node.dtype == BOOL)
    return depth > 0 and is_known and all(_is_of_lengths(x, depth - 1) for x in node.args)


def extent_of(node: Node) -> int | None:
    """The extent or the truth that a scalar is, if it is made of lengths alone. Its choices leave guards."""

    def value(x: Node) -> Any:
        if x.op in (CONSTANT, EXTENT):
            return x.attrs if x.op is EXTENT else constant_array(x).item()
        return _ON_EXTENTS[x.op.name](*map(value, x.args))

    return value(node) if _is_of_lengths(node) else None
