"""Calls to library code (BLAS, LAPACK, sorting, FFTs), which may have several results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitgrad.ir.node import BOOL, DType, Node, Primitive, Shape, intern


@dataclass(frozen=True, eq=False)
class Routine:
    """A library function.

    `run(xp, out, *operands, **options)` fills the C-contiguous arrays in `out`. `xp` is NumPy or CuPy,
    whichever holds the operands; these may have any strides and must be left as they are. It never
    raises on account of values: it reports failure in a result, for a check to raise.
    """

    name: str
    run: Callable[..., None]


class Invocation(NamedTuple):
    """The attributes of a `CALL` node."""

    routine: Routine
    options: tuple[tuple[str, Hashable], ...]
    results: tuple[tuple[Shape, DType], ...]


def _run(node: Node, *operands: Any) -> list[Any]:
    routine, options, results = node.attrs
    out = [np.empty(shape, dtype) for shape, dtype in results]
    routine.run(np, out, *operands, **dict(options))
    return out


# A `CALL` node stands for all the results together; only `RESULT` nodes use it.
CALL: Primitive = Primitive("call", _run, lambda node, *args: intern(CALL, args, node.attrs, (), BOOL))
RESULT = Primitive("result", lambda node, out: out[node.attrs], lambda node, of: result(of, node.attrs))


def result(of: Node, index: int) -> Node:
    return intern(RESULT, (of,), index, *of.attrs.results[index])


def call(
    routine: Routine, operands: Sequence[Node], results: Sequence[tuple[Shape, DType]], **options: Hashable
) -> tuple[Node, ...]:
    """The results, of these shapes and dtypes, of running `routine` on `operands`."""
    invocation = Invocation(routine, tuple(sorted(options.items())), tuple(results))
    node = intern(CALL, operands, invocation, (), BOOL)
    return tuple(result(node, index) for index in range(len(results)))
