"""Calls to library code (BLAS, LAPACK, sorting, FFTs), which may have several results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from jitgrad.ir.extents import Extent
from jitgrad.ir.node import BOOL, DType, Node, Primitive, Shape, intern
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import spread


class Site(NamedTuple):
    """One call, as its derivative rules see it."""

    operands: tuple[Node, ...]
    results: tuple[Node, ...]
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Routine:
    """A library function.

    `run(xp, out, *operands, **options)` fills the C-contiguous arrays in `out`. `xp` is NumPy or CuPy,
    whichever holds the operands; these may have any strides and must be left as they are. It never
    raises on account of values: it reports failure in a result, for a check to raise.

    Its derivative is stated once, for every mode and order, in nodes:

    tangents:   `(site, *operand tangents) ->` a tangent, or `None`, for each result. An operand that is
                held fixed has the tangent `None`. The rule must be linear in the tangents; reverse mode
                transposes it, and masks follow the primitives that it is written in.
    transpose:  `(site, cotangent) ->` the last operand's cotangent, if the first result is linear in
                that operand and the other results do not depend on it. `tangents` then always gets
                `None` for it. This is the plain transpose, never conjugated.
    reach:      `(site, live) ->` which elements of that operand feed the `live` elements of that
                result. By default all do, if any is live.
    feeds:      `(site, live) ->` the converse: which elements of that result the `live` elements of that
                operand feed.
    cotangents: `(site, *result cotangents) ->` a cotangent, or `None`, for each operand: a rule for reverse
                mode alone, which then comes first. A result that is not used has the cotangent `None`.

    `batching` says how it takes a batch of calls; by default, one after another in a loop.

    "stacked":  with one more leading axis on every operand and result, but for a flag of shape `()` that
                reports a failure.
    "columns":  that way too, and it treats each column of its last operand on its own, giving that column
                of its only result.

    `expand(site)` may give its results in other nodes. A GPU takes those, and so need not visit the host.
    """

    name: str
    run: Callable[..., None]
    tangents: Callable[..., Sequence[Node | None]] | None = None
    transpose: Callable[[Site, Node], Node] | None = None
    reach: Callable[[Site, Node], Node] | None = None
    feeds: Callable[[Site, Node], Node] | None = None
    cotangents: Callable[..., Sequence[Node | None]] | None = None
    batching: Literal["stacked", "columns"] | None = None
    has_cuts: bool = False  # whether the sign of a zero in a complex operand may matter
    expand: Callable[[Site], Sequence[Node] | None] | None = None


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
CALL.several_results = True
RESULT = Primitive("result", lambda node, out: out[node.attrs], lambda node, of: result(of, node.attrs))


def result(of: Node, index: int) -> Node:
    return intern(RESULT, (of,), index, *of.attrs.results[index])


def _pinned(option: Any) -> Any:
    """An option is the same in every call, so a length in one must be a number."""
    return (
        tuple(map(_pinned, option))
        if type(option) is tuple
        else int(option)
        if type(option) is Extent
        else option
    )


def call(
    routine: Routine, operands: Sequence[Node], results: Sequence[tuple[Shape, DType]], **options: Hashable
) -> tuple[Node, ...]:
    """The results, of these shapes and dtypes, of running `routine` on `operands`."""
    invocation = Invocation(routine, _pinned(tuple(sorted(options.items()))), tuple(results))
    node = intern(CALL, operands, invocation, (), BOOL)
    return tuple(result(node, index) for index in range(len(results)))


def site_of(node: Node) -> Site:
    """The operands, results and options of a `CALL` node."""
    results = tuple(result(node, index) for index in range(len(node.attrs.results)))
    return Site(node.args, results, dict(node.attrs.options))


def _mixed_along(live: Node, axes: Iterable[int], shape: Shape) -> Node:
    mixed = {axis % live.ndim for axis in axes}
    return spread(any_of(live, mixed), [axis for axis in range(live.ndim) if axis not in mixed], shape)


def reach_along(site: Site, live: Node, axes: Iterable[int]) -> Node:
    """The `reach` of a routine that mixes elements along these axes only, such as one matrix's."""
    return _mixed_along(live, axes, site.operands[-1].shape)


def feeds_along(site: Site, live: Node, axes: Iterable[int]) -> Node:
    """The `feeds` of such a routine."""
    return _mixed_along(live, axes, site.results[0].shape)
