"""Elementwise functions that need too many iterations to fuse, as calls to `scipy.special` or CuPy's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.elementwise import Rule
from jitgrad.ir.extents import broadcast_shapes, is_empty
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import Node
from jitgrad.ir.padding import greatest, padded, unpadded
from jitgrad.ir.routines.host import on_host, scipy_module
from jitgrad.ir.special.common import from_scipy, in_double
from jitgrad.ir.views import broadcast_to, full


def library_function(
    name: str,
    partials: Sequence[Rule | None],
    *,
    in_cupy: bool,
    compute: Callable[..., NDArray[np.inexact]] | None = None,
    part: int | None = None,
) -> Callable[..., Node]:
    """A builder that is called like an `Elementwise`, and whose `partials` mean the same.

    It and its slopes are computed in double precision. `compute` stands for SciPy's function of this name,
    and `part` picks one of several results.
    """

    def run(xp: Any, out: Sequence[Any], *operands: Any) -> None:
        if xp is np or not in_cupy:
            found = (compute or from_scipy(name))(*map(on_host, operands))
        else:
            found = getattr(scipy_module(xp, "special"), name)(*operands)
        out[0][...] = xp.asarray(found if part is None else found[part])

    def tangents(site: Site, *moves: Node | None) -> list[Node | None]:
        terms = [
            partial(*site.results, *site.operands) * move
            for partial, move in zip(partials, moves, strict=True)
            if partial is not None and move is not None
        ]
        return [functools.reduce(operator.add, terms) if terms else None]

    routine = Routine(
        name if part is None else f"{name}_{part}", run, tangents, batching="stacked", has_cuts=True
    )

    @in_double
    def applied(*operands: Node) -> Node:
        shape, dtype = broadcast_shapes(*(x.shape for x in operands)), operands[-1].dtype
        if is_empty(shape):
            return full(shape, 0, dtype)
        arrays = [broadcast_to(x, shape) for x in operands]
        return unpadded(call(routine, list(map(padded, arrays)), [(greatest(shape), dtype)])[0], shape)

    def build(*operands: Node | float) -> Node:
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Node))
        return applied(*(x if isinstance(x, Node) else constant(x, dtype) for x in operands))

    return build


def library_parts(name: str, *partials: Sequence[Rule], in_cupy: bool = False) -> list[Callable[..., Node]]:
    """A builder for each result of a function that has several."""
    return [library_function(name, x, in_cupy=in_cupy, part=k) for k, x in enumerate(partials)]
