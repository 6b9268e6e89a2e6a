"""Square matrices whose size moves: the identity borders them up to a bound."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.node import Node
from jitgrad.ir.padding import greatest, live, padded, unpadded
from jitgrad.ir.views import positions

Function = TypeVar("Function", bound=Callable[..., Any])


def bordered(function: Function) -> Function:
    """For `function(matrix, *sides)`, whose results have the first axes of its last operand."""

    @functools.wraps(function)
    def at_any_size(a: Node, *sides: Node, **options: Any) -> Any:
        if not any(x.moves for x in (a, *sides)):
            return function(a, *sides, **options)
        rows, last = greatest(a.shape[:-1]), (a, *sides)[-1]
        square = (*rows, rows[-1])
        is_border = ~live((*a.shape[:-1], rows[-1]))
        is_diagonal = equal(positions(square, a.ndim - 2), positions(square, a.ndim - 1))
        matrix = select(is_border & is_diagonal, 1, padded(a, square))
        found = function(matrix, *(padded(b, (*rows, greatest(b.shape)[-1])) for b in sides), **options)
        if isinstance(found, Node):
            return unpadded(found, last.shape[: found.ndim])
        return tuple(unpadded(x, last.shape[: x.ndim]) for x in found)

    return cast(Function, at_any_size)
