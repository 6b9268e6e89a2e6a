"""Nodes without operands: binders, constants, counters and lengths."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jitgrad.ir.extents import Extent, Quotient, Symbol, moves, settled
from jitgrad.ir.node import ELEMENTWISE, INDEX, Node, Primitive, intern


def _unbound(node: Node) -> None:
    raise LookupError(f"{node} is not an input of this graph")


def constant_array(node: Node) -> NDArray[Any]:
    """The read-only contents of a `CONSTANT` node."""
    return np.ndarray(node.shape, node.dtype, node.attrs)


VARIABLE = Primitive("variable", _unbound, lambda node: node)
CONSTANT = Primitive("constant", constant_array, lambda node: node)
IOTA = Primitive("iota", lambda node: np.arange(node.shape[0], dtype=INDEX), lambda node: node)
EXTENT = Primitive("extent", lambda node: np.array(int(node.attrs), INDEX), lambda node: node)

_serials = itertools.count()


def variable(shape: Sequence[int], dtype: DTypeLike) -> Node:
    """A fresh binder, distinct from every other."""
    return intern(VARIABLE, (), next(_serials), settled(shape), np.dtype(dtype))


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Node:
    """A copy of `value`, identified by its bytes. An extent gives the node that computes it."""
    if type(value) is Extent:
        node = value.given(_value_of) if moves(value) else intern(EXTENT, (), value, (), INDEX)
        return ELEMENTWISE["cast"](node, INDEX if dtype is None else dtype)
    if type(value) is int and dtype is INDEX and abs(value) < 1 << 63:
        return intern(CONSTANT, (), value.to_bytes(8, sys.byteorder, signed=True), (), INDEX)
    array = np.asarray(value, dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return intern(CONSTANT, (), array.tobytes(), array.shape, array.dtype)


def _value_of(symbol: Symbol) -> Node:
    if not symbol.moves:
        return constant(symbol.extent)
    if isinstance(symbol, Quotient):
        return ELEMENTWISE["floor_divide"](constant(symbol.dividend, INDEX), constant(symbol.divisor, INDEX))
    return symbol.node  # type: ignore[attr-defined]


def iota(length: int) -> Node:
    """`arange(length)`."""
    if type(length) is Extent:
        return intern(IOTA, (), None, (length,), INDEX)
    if length <= 1:
        return constant(np.arange(length), INDEX)
    return intern(IOTA, (), None, (int(length),), INDEX)
