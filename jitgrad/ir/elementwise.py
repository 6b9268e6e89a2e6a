"""The record of an elementwise primitive, and the builder that all of them share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.extents import at_most, broadcast_shapes, is_empty, least, most, same
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant, constant_array
from jitgrad.ir.node import ELEMENTWISE, INDEX, DType, Node, Primitive, intern
from jitgrad.ir.views import broadcast_to, full, keep_axes, spread, varying_axes

Rule = Callable[..., Node]


def _is_certain(holds: bool, fails: bool) -> bool | None:
    return holds if holds or fails else None


def _are_equal(a: int, b: int) -> bool | None:
    return _is_certain(same(a, b), at_most(a + 1, b) or at_most(b + 1, a))


# What is known of lengths with no guard. `None` leaves it to the program.
_ON_EXTENTS: dict[str, Callable[..., int | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": lambda a, b: a // b if at_most(1, b) and at_most(0, a) else None,
    "remainder": lambda a, b: a % b if at_most(1, b) and at_most(0, a) else None,
    "minimum": lambda a, b: a if at_most(a, b) else b if at_most(b, a) else None,
    "maximum": lambda a, b: b if at_most(a, b) else a if at_most(b, a) else None,
    "less": lambda a, b: _is_certain(at_most(a + 1, b), at_most(b, a)),
    "less_equal": lambda a, b: _is_certain(at_most(a, b), at_most(b + 1, a)),
    "equal": _are_equal,
    "not_equal": lambda a, b: None if (found := _are_equal(a, b)) is None else not found,
}


def _on_extents(name: str, args: Sequence[Node]) -> int | None:
    if name not in _ON_EXTENTS or any(x.op not in (CONSTANT, EXTENT) or x.dtype != INDEX for x in args):
        return None
    found = _ON_EXTENTS[name](*(x.attrs if x.op is EXTENT else int(constant_array(x)) for x in args))
    return found if found is None or max(most(found), -least(found)) < 2**62 else None


class Elementwise(Primitive):
    """A function applied to each element of operands of one shape and, but for `select`, one dtype.

    reference:  the NumPy function that defines it.
    partials:   for each operand, `(result, *operands) -> d result / d operand`, or `None` where the
                operand has no gradient.
    simplify:   `(*operands) ->` an exactly equal, simpler node, or `None`.
    expand:     `(*operands) ->` the same value from other primitives, for a function that the back
                ends do not spell themselves. It is applied after differentiation.
    result:     the dtype of the result, from that of the last operand.
    cost:       its rough price, in additions.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        partials: Sequence[Rule | None],
        *,
        simplify: Callable[..., Node | None] | None = None,
        expand: Rule | None = None,
        result: Callable[[DType], DType] | None = None,
        commutative: bool = False,
        cost: int = 1,
    ) -> None:
        super().__init__(name, self._evaluate, lambda node, *args: self.apply(args, node.dtype))
        self.reference, self.partials = reference, tuple(partials)
        self.simplify, self.expand = simplify, expand
        self.result, self.commutative, self.cost = result, commutative, cost
        ELEMENTWISE[name] = self

    def _evaluate(self, node: Node, *arrays: Any) -> Any:
        return self.reference(*arrays)

    def __call__(self, *operands: Node | complex) -> Node:
        """Apply it with broadcasting. A Python number takes the dtype of the operands that are nodes."""
        last = operands[-1]
        dtype = (last if isinstance(last, Node) else [x for x in operands if isinstance(x, Node)][-1]).dtype
        args: Any = operands
        if type(operands[0]) is not Node or type(last) is not Node or len(operands) > 2:
            args = [x if isinstance(x, Node) else constant(x, dtype) for x in operands]
        return self.apply(args, self.result(dtype) if self.result else dtype)

    def apply(self, args: Sequence[Node], dtype: DType) -> Node:
        shape = args[0].shape
        for operand in args:
            if operand.shape is not shape and not same(operand.shape, shape):
                shape = broadcast_shapes(*(x.shape for x in args))
                args = [broadcast_to(x, shape) for x in args]
                break
        if shape and is_empty(shape):
            return full(shape, 0, dtype)
        if shape and len(varying_axes(args[0])) < len(shape):
            varying = frozenset().union(*map(varying_axes, args))
            if len(axes := sorted(varying)) < len(shape):  # along the others it is computed once
                return spread(self.apply([keep_axes(x, axes) for x in args], dtype), axes, shape)
        if self.simplify and (simpler := self.simplify(*args)) is not None:
            return simpler
        first = args[0].op
        if (first is EXTENT or args[-1].op is EXTENT) and (
            folded := _on_extents(self.name, args)
        ) is not None:
            return constant(folded, dtype)
        node = intern(self, args, None, shape, dtype)
        if first is CONSTANT and all(x.op is CONSTANT for x in args):
            with np.errstate(all="ignore"):
                return constant(self.evaluate(node, *map(constant_array, args)), dtype)
        return node


class Conversion(Elementwise):
    """An elementwise primitive whose result's dtype is given by the caller: `reference(array, dtype)`."""

    def _evaluate(self, node: Node, *arrays: Any) -> Any:
        return self.reference(*arrays, node.dtype)

    def __call__(self, x: Node, dtype: Any) -> Node:  # type: ignore[override]
        return x if x.dtype is dtype else self.apply([x], np.dtype(dtype))

    def apply(self, args: Sequence[Node], dtype: DType) -> Node:
        return args[0] if args[0].dtype == dtype else super().apply(args, dtype)
