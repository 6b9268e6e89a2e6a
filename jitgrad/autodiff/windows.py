"""Cotangents of parts of an array, and how they are put together without a scatter."""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jitgrad.autodiff.cotangent import Cotangent, common_factors, exact, total
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.extents import same
from jitgrad.ir.node import BOOL, Node, Shape
from jitgrad.ir.views import Window, bounds_of, full, update, varying_axes

# The first and the last position of a region, in one lexicographic order of the axes.
Span = tuple[tuple[int, ...], tuple[int, ...]]


class Piece(NamedTuple):
    """The cotangent of what a window, which does not broadcast, shows of an array."""

    window: Window
    cotangent: Cotangent


def spans(window: Window, shape: Shape) -> list[Span]:
    """A region's span with each axis in turn as the outermost. Regions apart in any one are disjoint."""
    ends = bounds_of(window, shape)
    first, last = tuple(end[0] for end in ends), tuple(end[1] for end in ends)
    return [(first[axis:] + first[:axis], last[axis:] + last[:axis]) for axis in range(len(window))]


def behind_view(node: Node, g: Cotangent) -> Cotangent | Piece:
    """What the cotangent `g` of a `VIEW` node gives to its base."""
    base, kept = node.args[0], sorted(varying_axes(node))
    if len(kept) < node.ndim:
        g = g.summed(set(range(node.ndim)).difference(kept))
    window = tuple(w if w.axis is None else w._replace(axis=kept.index(w.axis)) for w in node.attrs)
    if not same(g.live.size, base.size):
        return Piece(window, g)
    return g.viewed(lambda x: update(full(base.shape, 0, x.dtype), x, window))


def assembled(pieces: Sequence[Piece], shape: Shape) -> list[Cotangent]:
    """Cotangents of the whole array that add up to these pieces: as few as their overlaps allow."""
    by_region = defaultdict(list)
    for piece in pieces:
        by_region[piece.window, piece.cotangent.shape].append(piece.cotangent)
    merged = [Piece(window, g) for (window, _), terms in by_region.items() if (g := total(terms)) is not None]
    orders = zip(*(spans(window, g.shape) for window, g in merged), strict=True)
    layers = min(map(_disjoint_layers, orders), key=len, default=[])
    return [_tiled([merged[number] for number in layer], shape) for layer in layers]


def _disjoint_layers(regions: Sequence[Span]) -> list[list[int]]:
    layers: list[list[int]] = []
    ends: list[tuple[tuple[int, ...], int]] = []
    for number in sorted(range(len(regions)), key=regions.__getitem__):
        first, last = regions[number]
        if ends and ends[0][0] < first:
            layer = heapq.heappop(ends)[1]
        else:
            layer = len(layers)
            layers.append([])
        layers[layer].append(number)
        heapq.heappush(ends, (last, layer))
    return layers


def _tiled(pieces: Sequence[Piece], shape: Shape) -> Cotangent:
    cotangents = [g for _, g in pieces]
    common = common_factors(cotangents, arrays=False)
    value, live = full(shape, 0, cotangents[0].dtype), full(shape, False, BOOL)
    for window, g in pieces:
        value, live = update(value, g.without(common).dense(), window), update(live, g.live, window)
    if same(sum(g.live.size for g in cotangents if is_all(g.live, True)), live.size):
        live = full(shape, True, BOOL)
    return functools.reduce(Cotangent.times, common, exact(value, live))
