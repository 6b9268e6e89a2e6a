"""Running sums, products and other prefix folds along one axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, equal, multiply, not_equal, select, stop_gradient
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_empty, most, typical
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.padding import live, pad, unpadded
from jitgrad.ir.reductions import identity, reduce
from jitgrad.ir.surrogate import tie_count, with_slopes_of
from jitgrad.ir.views import concatenate, full, positions, slab, slice_axis, spread, swap_axes, update

# Up to this length, folding every prefix on its own costs less than leaving the kernel.
_INLINE_LENGTH = 12
# Up to this length, one element after another beats the parallel forms, even on a GPU.
_SERIAL_LENGTH = 1 << 13


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis % x.ndim, slice(None, None, -1))


def _run_sum(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    xp.cumsum(x, axis=axis, dtype=x.dtype, out=out[0])


def _run_product(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    xp.cumprod(x, axis=axis, dtype=x.dtype, out=out[0])


def _sum_from_end(site: Site, x: Node) -> Node:
    axis = site.options["axis"]
    return flip(cumulate(add, flip(x, axis), axis), axis)


CUMSUM = Routine(
    "cumsum",
    _run_sum,
    transpose=_sum_from_end,
    reach=lambda site, live: _sum_from_end(site, cast(live, INDEX)) > 0,
    feeds=lambda site, live: cumulate(add, cast(live, INDEX), site.options["axis"]) > 0,
    batching="stacked",
)
CUMPROD = Routine("cumprod", _run_product, batching="stacked")


def _run_extreme(xp: Any, out: Sequence[Any], x: Any, *, combine: str) -> None:
    if xp is np:
        getattr(np, combine).accumulate(x, axis=-1, out=out[0])
        return
    y = out[0]  # CuPy accumulates only sums and products
    y[...] = x
    for bit in range((x.shape[-1] - 1).bit_length()):
        y[..., 1 << bit :] = getattr(xp, combine)(y[..., : -(1 << bit)], y[..., 1 << bit :])


def _run_sum_in_runs(xp: Any, out: Sequence[Any], keys: Any, x: Any) -> None:
    y = out[0]
    y[...] = x
    with np.errstate(all="ignore"):
        for bit in range((x.shape[-1] - 1).bit_length()):
            earlier, later = (..., slice(-(1 << bit))), (..., slice(1 << bit, None))
            y[later] += xp.where(keys[earlier] == keys[later], y[earlier], 0)


def _serial_fold(step: Callable[..., Node], start: complex, axis: int, *arrays: Node) -> Node:
    """The running values of `step(total, *elements)` along `axis`, from a loop."""
    stacks = [swap_axes(x, 0, axis) for x in arrays]
    length, *shape = stacks[0].shape
    loop = Loop(length, length)
    total = loop.carry(full(shape, start, arrays[0].dtype))
    loop.next[total] = after = step(total, *map(loop.slice, stacks))
    loop.rows.append(after)
    return swap_axes(loop.close().stacks[after], 0, axis)


def _sum_in_runs(keys: Node, x: Node) -> Node:
    """The running sum along the last axis, begun afresh wherever the monotonic `keys` change."""
    last, length = x.ndim - 1, x.shape[-1]
    if typical(length) <= _SERIAL_LENGTH:
        earlier = update(keys, slice_axis(keys, last, slice(length - 1)), slab(x.ndim, last, 1))
        return _serial_fold(
            lambda total, y, same: select(same, total, 0) + y, 0, last, x, equal(keys, earlier)
        )
    return call(SUM_IN_RUNS, [keys, x], [(x.shape, x.dtype)])[0]


def _sum_in_runs_from_end(site: Site, x: Node) -> Node:
    return flip(_sum_in_runs(flip(site.operands[0], -1), flip(x, -1)), -1)


EXTREME = Routine("running_extreme", _run_extreme, batching="stacked")
SUM_IN_RUNS = Routine(
    "sum_in_runs",
    _run_sum_in_runs,
    transpose=_sum_in_runs_from_end,
    reach=lambda site, live: _sum_in_runs_from_end(site, cast(live, INDEX)) > 0,
    feeds=lambda site, live: _sum_in_runs(site.operands[0], cast(live, INDEX)) > 0,
    batching="stacked",
)


def runs_of(monotonic: Node) -> Node:
    """For each element, how many changes of value lie before it."""
    last, keys = monotonic.ndim - 1, stop_gradient(monotonic)
    changes = not_equal(slice_axis(keys, last, slice(1, None)), slice_axis(keys, last, slice(-1)))
    return cumulate(
        add, concatenate([full((*keys.shape[:-1], 1), 0, INDEX), cast(changes, INDEX)], last), last
    )


def _running_extreme(combine: Elementwise, x: Node) -> Node:
    """Along the last axis. Each result has the slopes of the mean of the elements that have reached it."""
    (best,) = call(EXTREME, [stop_gradient(x)], [(x.shape, x.dtype)], combine=combine.name)
    if x.dtype.kind != "f":
        return best
    reached, runs = equal(stop_gradient(x), best), runs_of(best)
    total, count = _sum_in_runs(runs, select(reached, x, 0)), _sum_in_runs(runs, cast(reached, INDEX))
    return with_slopes_of(best, total / tie_count(cast(count, x.dtype), select(reached, x, 0)))


def prefix_scan(combine: Callable[[Node, Node], Node], x: Node, axis: int) -> Node:
    """The running fold of any associative function, in linear work and logarithmic depth."""
    if (length := int(x.shape[axis])) < 2:
        return x
    pairs = combine(slice_axis(x, axis, slice(0, -1, 2)), slice_axis(x, axis, slice(1, None, 2)))
    odd = prefix_scan(combine, pairs, axis)
    even = combine(slice_axis(odd, axis, slice((length - 1) // 2)), slice_axis(x, axis, slice(2, None, 2)))
    return update(update(x, odd, slab(x.ndim, axis, 1, 2)), even, slab(x.ndim, axis, 2, 2))


def cumulate(combine: Elementwise, x: Node, axis: int) -> Node:
    """The running fold along `axis`, by any `combine` that `reduce` takes. The dtype stays."""
    axis %= x.ndim
    length = x.shape[axis]
    if x.moves:  # the padding comes last, so no element sees it
        filled = select(live(x.shape), pad(x), identity(combine, x.dtype))
        return unpadded(cumulate(combine, filled, axis), x.shape)
    if most(length) < 2 or is_empty(x.shape):
        return x
    if most(length) <= _INLINE_LENGTH:
        shape = (*x.shape, length)
        terms = spread(x, [x.ndim if a == axis else a for a in range(x.ndim)], shape)
        taken = positions(shape, x.ndim) <= positions(shape, axis)
        return reduce(combine, select(taken, terms, constant(identity(combine, x.dtype))), [x.ndim])
    if combine is add:
        return call(CUMSUM, [x], [(x.shape, x.dtype)], axis=axis - x.ndim)[0]
    if combine is multiply and typical(length) <= _SERIAL_LENGTH:
        return _serial_fold(multiply, 1, axis, x)
    if combine is multiply:
        # The library multiplies in NumPy's order, and the scan's slopes never divide by a zero factor.
        (product,) = call(CUMPROD, [x], [(x.shape, x.dtype)], axis=axis - x.ndim)
        return with_slopes_of(product, prefix_scan(combine, x, axis))
    return swap_axes(_running_extreme(combine, swap_axes(x, axis, x.ndim - 1)), axis, x.ndim - 1)
