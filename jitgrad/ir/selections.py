"""The rows that a mask selects, as in `x[mask]`.

Their number is a length that moves, and `padding` would pack them at the front of an array. But most work
treats each row on its own and then folds the rows, or writes them back. Such work is left *unpacked*: each
row stays in its place beside the mask, whose axes stand in for the selected one. So it fuses with the work
that made the mask.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from jitgrad.ir.addresses import dropped_unless, fixed_window, window_indices
from jitgrad.ir.arithmetic import add, cast, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import Extent, Scope, Symbol, at_most, is_one, moves, same, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, gather, put, scatter
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.node import BOOL, INDEX, Node, Primitive, Shape, at_source, intern
from jitgrad.ir.padding import RULES, applied, greatest, padded, partial_product
from jitgrad.ir.reductions import MATMUL, REDUCE, identity, matmul, reduce
from jitgrad.ir.routines.cumulative import cumulate
from jitgrad.ir.routines.sorting import find_true
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    Walk,
    Window,
    base_of,
    concatenate,
    full,
    positions,
    reshape,
    spread,
    update,
    view,
)


class Count(Symbol):
    """A length that moves, whose value is `node`. It may count the rows that a `mask` selects."""

    def __init__(self, scope: Scope, node: Node, low: int, high: int, mask: Node | None) -> None:
        super().__init__(scope, low, high, typical(high), moves=True)
        self.node, self.mask = node, mask

    @functools.cached_property
    def ranks(self) -> Node:
        """The number of each row among those that are selected."""
        assert self.mask is not None
        return reshape(cumulate(add, cast(_flat(self.mask), INDEX), 0) - 1, self.mask.shape)


class _MustPack(Exception):
    """An operation needs the rows next to each other."""


def _flat(x: Node) -> Node:
    return reshape(x, (x.size,))


def _count_in(shape: Shape) -> tuple[int, Count, Node]:
    """The one axis that moves, its length, and the mask of that."""
    match [(axis, n) for axis, n in enumerate(shape) if moves(n)]:
        case [(axis, Extent(newest=Count(mask=Node() as mask) as count) as n)] if same(n, count.extent):
            return axis, count, mask
    raise _MustPack


def _shape(shape: Shape) -> Shape:
    if not any(map(moves, shape)):
        return shape
    axis, _, mask = _count_in(shape)
    return (*shape[:axis], *mask.shape, *shape[axis + 1 :])


def _axes(axis: int, shape: Shape) -> range:
    """Those that stand for an axis of this shape."""
    return range(len(_shape(shape[:axis])), len(_shape(shape[: axis + 1])))


def _along_rows(x: Node, shape: Shape) -> Node:
    """An array like the mask, broadcast to the unpacked form of this shape."""
    return spread(x, _axes(_count_in(shape)[0], shape), _shape(shape))


def _is_selected(shape: Shape) -> Node:
    return _along_rows(_count_in(shape)[2], shape)


def _of(x: Node) -> Node:
    if not x.moves:
        return x
    if x.unpacked is None:
        raise _MustPack
    _count_in(x.shape)  # which may have lost its mask since
    return x.unpacked


def _folded(x: Node) -> Node:
    """Unpacked, with the axes of the mask as one."""
    return reshape(_of(x), [_count_in(x.shape)[2].size if moves(n) else n for n in x.shape])


def _elementwise(node: Node, *args: Node) -> Node:
    if not all(same(x.shape, node.shape) for x in args):
        raise _MustPack
    return applied(node, list(map(_of, args)), lambda: _is_selected(node.shape))


def _window(window: Window, base: Shape, shape: Shape) -> list[Walk]:
    """It must show all the selected rows, in their order."""
    walks: list[Walk] = []
    for walk, extent in zip(window, base, strict=True):
        if moves(walk.start) or moves(extent) != moves(walk.count(shape)):
            raise _MustPack
        if moves(extent) and not same((walk.start, walk.step, walk.count(shape)), (0, 1, extent)):
            raise _MustPack
        walks += [walk] if walk.axis is None else [walk._replace(axis=n) for n in _axes(walk.axis, shape)]
    return walks


def _view(node: Node, x: Node) -> Node:
    if not node.moves:
        return _gather(node, x, *window_indices(node.attrs, node.shape))
    return view(_of(x), _window(node.attrs, x.shape, node.shape), _shape(node.shape))


def _update(node: Node, base: Node, values: Node) -> Node:
    return update(_of(base), _of(values), _window(node.attrs, base.shape, values.shape))


def _reshape(node: Node, x: Node) -> Node:
    end = _count_in(x.shape)[0] + 1
    if not same(x.shape[:end], node.shape[:end]):
        raise _MustPack
    return reshape(_of(x), _shape(node.shape))


def _reduce(node: Node, x: Node) -> Node:
    (combine, axes), terms = node.attrs, _of(x)
    if _count_in(x.shape)[0] in axes:
        terms = select(_is_selected(x.shape), terms, identity(combine, x.dtype))
    return reduce(combine, terms, [n for axis in axes for n in _axes(axis, x.shape)])


def _matmul(node: Node, a: Node, b: Node) -> Node:
    if not same((*a.shape[:-2], a.shape[-1]), b.shape[:-1]):
        raise _MustPack
    left, right = _folded(a), _folded(b)
    if moves(a.shape[-1]):
        return partial_product(left, right, _flat(_count_in(a.shape)[2]))
    return reshape(matmul(left, right), _shape(node.shape))


def _addressed(x: Node, indices: Sequence[Node]) -> tuple[Node, list[Node]]:
    """`x` and indices into it. A selected row that is indexed by its own rank needs no search."""
    table, at = _of(x), list(map(_of, indices))
    if not x.moves:
        return table, at
    axis, count, mask = _count_in(x.shape)
    if base_of(index := at[axis]) is count.ranks:
        grids = [positions(mask.shape, n) for n in range(mask.ndim)]
        at[axis : axis + 1] = [view(n, index.attrs, index.shape) if index.op is VIEW else n for n in grids]
        return table, at
    found = gather(find_true(_flat(mask), mask.size), [index])
    at[axis] = select((index >= 0) & (index < count.node), found, -1)
    return _folded(x), at


def _gather(node: Node, x: Node, *indices: Node) -> Node:
    table, at = _addressed(x, indices)
    window = fixed_window(at, table.shape)
    return gather(table, at) if window is None else view(table, window, _shape(node.shape))


def _scatter(node: Node, values: Node, *indices: Node) -> Node:
    if node.moves:
        raise _MustPack
    terms = select(_is_selected(values.shape), _of(values), identity(node.attrs, node.dtype))
    return scatter(node.attrs, terms, list(map(_of, indices)), node.shape)


def _put(node: Node, base: Node, values: Node, *indices: Node) -> Node:
    kept, new, (table, at) = _is_selected(values.shape), _of(values), _addressed(base, indices)
    window = fixed_window(at, table.shape)
    followed = {walk.axis for walk in window or ()}
    if window is None or not all(is_one(n) or axis in followed for axis, n in enumerate(new.shape)):
        return reshape(put(table, new, dropped_unless(kept, at)), _shape(node.shape))
    return update(table, select(kept, new, view(table, window, new.shape)), window)


def _grid(node: Node, flags: Node) -> Node:
    mask = _count_in(node.shape)[2]
    if mask is padded(flags):
        return positions(mask.shape, node.attrs)
    if mask is not mask_for(flags) or (grid := unpack(positions(flags.shape, node.attrs))) is None:
        raise _MustPack
    return grid


def _places(flags: Node, axis: int, length: int) -> Node:
    flat = find_true(_flat(flags), length)
    return flat if flags.ndim == 1 else gather(_flat(positions(flags.shape, axis)), [flat])


# One array of `np.nonzero`. Its shape moves, so it never stays in a graph.
PLACES: Primitive = Primitive(
    "places",
    lambda node, flags: flags.nonzero()[node.attrs],
    lambda node, flags: intern(PLACES, [flags], node.attrs, node.shape, INDEX),
)
RULES[PLACES] = lambda node, flags: _places(padded(flags), node.attrs, *greatest(node.shape))

_RULES: dict[Primitive, Callable[..., Node]] = {
    PLACES: _grid,
    IOTA: lambda node: _count_in(node.shape)[1].ranks,
    VIEW: _view,
    UPDATE: _update,
    RESHAPE: _reshape,
    REDUCE: _reduce,
    MATMUL: _matmul,
    GATHER: _gather,
    SCATTER: _scatter,
    PUT: _put,
}


class _Settled:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and (not node.moves or hasattr(node, "unpacked"))


def _by_rule(node: Node) -> Node | None:
    rule = _elementwise if isinstance(node.op, Elementwise) else _RULES.get(node.op)
    with contextlib.suppress(_MustPack), at_source(node.source):
        _shape(node.shape)
        return rule and rule(node, *node.args)
    return None


def unpack(node: Node) -> Node | None:
    """`node`, made of nodes whose shapes do not move, if no rows need be packed for that."""
    for part in ordered([node] if node.moves else node.args, _Settled()):
        part.unpacked = _by_rule(part)
    with contextlib.suppress(_MustPack):
        return _of(node) if node.moves else _by_rule(node)
    return None


def mask_for(flags: Node) -> Node:
    """Boolean flags in a shape that does not move, for `true_places`."""
    if flags.moves and (found := unpack(flags)) is not None:
        return found & _is_selected(flags.shape)
    return padded(flags)


def true_places(flags: Node, length: int) -> list[Node]:
    """`np.nonzero(flags)`, whose arrays have this length."""
    if not moves(length):
        return [_places(padded(flags), axis, length) for axis in range(flags.ndim)]
    return [intern(PLACES, [flags], axis, (length,), INDEX) for axis in range(flags.ndim)]


def is_within(index: Node, extent: int) -> bool:
    """Whether it holds the places of a mask on an axis that is no longer than this."""
    return index.op is PLACES and at_most(index.args[0].shape[index.attrs], extent)


def are_distinct(indices: Sequence[Node]) -> bool:
    """Whether no two elements have the same indices, because those hold all the places of one mask."""
    first = next((x for x in indices if x.op is PLACES), None)
    if first is None or any(x.ndim > 1 for x in indices):
        return False
    return {*true_places(first.args[0], first.size)} <= {*indices}


def joined(pieces: Sequence[Node], axis: int) -> tuple[Node, Node] | None:
    """Unpacked pieces end to end, and the flags of the rows to keep, if none need be packed."""
    try:
        if any(x.moves and (unpack(x) is None or _count_in(x.shape)[0] != axis) for x in pieces):
            return None
        masks = [
            _flat(_count_in(x.shape)[2]) if x.moves else full([x.shape[axis]], True, BOOL) for x in pieces
        ]
        return concatenate(list(map(_folded, pieces)), axis), concatenate(masks, 0)
    except _MustPack:
        return None
