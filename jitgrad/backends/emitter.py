"""The walk over a nest that both back ends share: scoped reuse of values, hoisting and parameters."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from jitgrad.ir.arithmetic import add, multiply
from jitgrad.ir.extents import Extent
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import DType, Node
from jitgrad.schedule.indices import COUNTER
from jitgrad.schedule.nest import (
    LOCAL,
    Declare,
    Interleave,
    Let,
    Loop,
    Merge,
    Nest,
    Statement,
    Store,
    expressions,
)
from jitgrad.schedule.target import STATIC_EXTENT

V = TypeVar("V")

MOST_PARAMETERS = 250  # in one nest; further numbers are written into its code


class Emitter(ABC, Generic[V]):
    """Writes the code of one nest. `V` is the back end's handle on a computed value."""

    def __init__(self, nest: Nest, room: int = MOST_PARAMETERS) -> None:
        self._most_parameters = min(room, MOST_PARAMETERS)
        self.nest, self.lanes = nest, nest.mapping.lanes
        self.storages = list(dict.fromkeys([*nest.reads, *nest.writes]))
        self.parameters: dict[tuple[DType, bytes | int], int] = {}
        self.values: dict[Any, V] = {}

    @abstractmethod
    def compute(self, node: Node, operands: list[V]) -> V: ...

    @abstractmethod
    def declare(self, statement: Declare) -> None: ...

    @abstractmethod
    def store(self, statement: Store) -> None: ...

    @abstractmethod
    def interleave(self, stores: Sequence[Store]) -> bool:
        """Write these stores as contiguous ones, or say that this step cannot."""

    @abstractmethod
    def merge(self, statement: Merge) -> None: ...

    @abstractmethod
    def loop(self, statement: Loop) -> None: ...

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Let():
                    self.value(statement.value)
                case Declare():
                    self.declare(statement)
                case Store():
                    self.store(statement)
                case Interleave():
                    if not self.interleave(statement.stores):
                        self.run(statement.stores)
                case Merge():
                    self.merge(statement)
                case Loop():
                    self._hoist(statement)
                    self.loop(statement)

    def value(self, root: Node) -> V:
        if root not in (values := self.values):
            for node in ordered([root], values) if root.args else (root,):
                self._compute_once(node)
        return values[root]

    def _compute_once(self, node: Node) -> None:
        if node not in (values := self.values):  # one load may bring in another
            values[node] = self.compute(node, [*map(values.__getitem__, node.args)])

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, at the end of a block of generated code, the values computed in it."""
        count = len(self.values)
        yield
        while len(self.values) > count:
            self.values.popitem()

    def _hoist(self, loop: Loop) -> None:
        """Compute before a loop what does not change in it. That is safe, as every load is in bounds."""
        values = self.values
        for node in ordered(expressions([loop]), values):
            if node.op is not COUNTER and node.op is not LOCAL and all(map(values.__contains__, node.args)):
                self._compute_once(node)

    def parameter(self, number: Any, dtype: DType) -> int | None:
        """The run-time parameter that holds a number, or None if it belongs in the code.

        Whatever may change with the length of the data is a parameter, so that the code does not.
        """
        if type(number) is Extent:
            return self.parameters.setdefault((dtype, number), len(self.parameters))
        if not math.isfinite(number) or (abs(float(number)) <= STATIC_EXTENT and float(number) * 4 % 1 == 0):
            return None
        key = dtype, dtype.type(number).tobytes()
        if len(self.parameters) < self._most_parameters:
            self.parameters.setdefault(key, len(self.parameters))
        return self.parameters.get(key)

    def parameter_values(self) -> list[bytes | int]:
        return [value for _, value in self.parameters]


class Parameters:
    """Those of one kernel, in words of 8 bytes. The words that are `symbolic` are filled in for each call."""

    def __init__(self) -> None:
        self.data = b""
        self.symbolic: tuple[tuple[int, int], ...] = ()  # the number of a word, and its extent

    def add(self, *values: bytes | int) -> int:
        """Append these, and give the number of the first."""
        first = len(self.data) // 8
        for number, value in enumerate(values, first):
            if type(value) is Extent:
                self.symbolic, value = (*self.symbolic, (number, value)), 0
            self.data += value.ljust(8, b"\0") if isinstance(value, bytes) else struct.pack("q", value)
        return first


def adds_product(store: Store) -> bool:
    """Whether a store accumulates a product, which one fused instruction can do."""
    return store.combine is add and store.value.op is multiply and store.value.dtype.kind == "f"
