"""The IR's one node type.

A `Node` is an immutable array value: a `Primitive` applied to other nodes. Nodes are interned, so
building one expression twice gives one object, and `is` means "the same computation". The user's
`Source` line rides along outside the interning key.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from jitgrad.ir.extents import Extent, moves
from jitgrad.support.weak import WeakTable

Shape = tuple[int, ...]
DType = np.dtype[Any]

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)


def native(dtype: DType) -> DType:
    """In the machine's byte order. That is mostly NumPy's one object for it, which is quick to compare."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Derived(Source):
    """The source of a node that differentiation made for that line."""


class Branching(Source):
    """The source of a `select` that stands for a branch. Unlike the node, it outlasts substitution."""


def derived(source: Source | None) -> Source | None:
    return source and Derived(*source)


current_source: ContextVar[Source | None] = ContextVar("current_source", default=None)


class at_source:
    """Attributes the nodes made in this block to `source`."""

    def __init__(self, source: Source | None) -> None:
        self._source = source

    def __enter__(self) -> None:
        self._token = current_source.set(self._source)

    def __exit__(self, *error: object) -> None:
        current_source.reset(self._token)


HOLDS_COMPLEX, _bit_numbers = 1, itertools.count(1)  # the first bit of a node's `makeup`, and the others


class Primitive:
    """A kind of node.

    `evaluate(node, *arrays)` is its meaning, in NumPy. `rebuild(node, *args)` applies the same
    operation to other operands of the same shapes, simplifying as the primitive's builder does.
    """

    def __init__(self, name: str, evaluate: Callable[..., Any], rebuild: Callable[..., Node]) -> None:
        self.name, self.evaluate, self.rebuild = name, evaluate, rebuild
        self.bit, self.commutative = 1 << next(_bit_numbers), False
        self.several_results = False  # if so, its value is a list, from which `RESULT` nodes pick

    def __repr__(self) -> str:
        return self.name


# The table of elementwise primitives fills this in, which lets rules use Python's operators on nodes.
ELEMENTWISE: dict[str, Any] = {}


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Any], Node]:
    if swapped:
        return lambda self, other: ELEMENTWISE[name](other, self)
    return lambda self, other: ELEMENTWISE[name](self, other)


class Node:
    """An array value. `==` is identity: compare elements with `equal`."""

    __slots__ = (
        "__weakref__", "args", "attrs", "dtype", "makeup", "memo", "moves", "op", "padded", "serial", "shape",
        "size", "source", "unpacked",
    )  # fmt: skip
    __array_ufunc__ = None  # so that `numpy_scalar * node` reaches `__rmul__`

    op: Primitive
    args: tuple[Node, ...]
    attrs: Any
    shape: Shape
    size: int
    dtype: DType
    source: Source | None
    serial: int  # nodes are numbered as they are made, so none depends on a later one
    makeup: int  # the bits of all primitives that it is made of, in loops too, so that passes can be skipped
    memo: Any  # for its primitive to keep what follows from the other fields
    moves: bool  # whether the program computes a length in its shape: see `padding`
    padded: Node | None
    unpacked: Node | None  # see `selections`, which sets it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{list(self.shape)}>"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __neg__(self) -> Node:
        return ELEMENTWISE["negative"](self)

    def __invert__(self) -> Node:
        return ELEMENTWISE["invert"](self)


_interned: WeakTable[Node] = WeakTable()
next_serial, _serial = itertools.count().__next__, operator.attrgetter("serial")
# Hears of each new node, and raises if there are too many.
node_counter: ContextVar[Callable[[Primitive, Shape], None] | None] = ContextVar("node_counter", default=None)


def intern(op: Primitive, args: Sequence[Node], attrs: Hashable, shape: Shape, dtype: DType) -> Node:
    """The node with these fields, unsimplified. Only a primitive's own builder calls this."""
    key: Hashable
    if op.several_results:  # a loop's body is hashed in Python
        key = (op, frozenset([attrs]), shape, dtype, *map(_serial, args))
    elif len(args) == 2:
        a, b = args[0].serial, args[1].serial
        key = (op, attrs, shape, dtype, b, a) if b < a and op.commutative else (op, attrs, shape, dtype, a, b)
    elif len(args) < 2:
        key = (op, attrs, shape, dtype, args[0].serial if args else None)
    else:
        serials = map(_serial, args)
        key = (op, attrs, shape, dtype, *(sorted(serials) if op.commutative else serials))
    if (entry := _interned.entries.get(key)) is not None and (found := entry()) is not None:
        return found
    if (count := node_counter.get()) is not None:
        count(op, shape)
    node = Node()
    node.op, node.args, node.attrs, node.shape, node.dtype = op, tuple(args), attrs, shape, dtype
    node.source, node.serial = current_source.get(), next_serial()
    node.size = size = math.prod(shape) if shape else 1
    node.memo = node.padded = None
    node.moves = is_moving = type(size) is Extent and moves(size)
    makeup = op.bit | HOLDS_COMPLEX if dtype.kind == "c" else op.bit
    for x in args:
        makeup, is_moving = makeup | x.makeup, is_moving or x.moves
    node.makeup = makeup | getattr(attrs, "makeup", 0) if op.several_results else makeup
    if is_moving:
        for x in (node,) if node.moves else args:
            if x.moves and (other := x.size.newest.scope.admit(node)) is not node:  # type: ignore[attr-defined]
                return other
    return _interned.setdefault(key, node)  # another thread may have made it meanwhile
