"""For each kind of primitive, what a node's cotangent gives to the active nodes that it came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from jitgrad.autodiff.accumulation import Contribution, Picks, is_small, picks_of, scattered
from jitgrad.autodiff.activity import Activity
from jitgrad.autodiff.cotangent import Cotangent, exact, working
from jitgrad.autodiff.scales import before_a_factor
from jitgrad.autodiff.slopes import (
    Slope,
    reduction_slope,
    scatter_slope,
    slopes_of,
)
from jitgrad.autodiff.windows import behind_view
from jitgrad.ir.addresses import added_term, in_range, read_of
from jitgrad.ir.arithmetic import add, equal, is_all, multiply, negative
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import substitute
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, carried_axis, gather, put
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.masked import MASKED_MATMUL, any_term, masked_matmul, masks_of
from jitgrad.ir.node import BOOL, DType, Node, Primitive
from jitgrad.ir.reductions import MATMUL, REDUCE, matmul, swap_last
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    Walk,
    base_of,
    full,
    operands_behind,
    positions,
    spread,
    uniform_value,
    update,
    varying_axes,
    view,
)

Contributions = Iterator[tuple[Node, Contribution]]
Rule = Callable[[Node, Cotangent, Activity], Contributions]

# Up to this many elements picked along an axis, comparing positions is cheaper than a scatter.
_FEW_PICKS = 4


def _factors(x: Node, activity: Activity, depth: int = 3) -> list[Node]:
    """A slope as a product, leaving whole what the forward pass has computed anyway."""
    base = base_of(x)
    if not depth or base.op not in (multiply, negative) or base in activity.nodes or base in activity.known:
        return [x]
    operands = operands_behind(x)
    sign = [full((), -1, x.dtype)] if base.op is negative else []
    return sign + [factor for a in operands for factor in _factors(a, activity, depth - 1)]


def along(slope: Slope, g: Cotangent, activity: Activity, dtype: DType | None = None) -> Cotangent:
    """`g` times a slope, in the operand's dtype unless another is given."""
    g = g.cast(slope.value.dtype)
    for factor in sorted(_factors(slope.value, activity), key=lambda x: -len(varying_axes(x))):
        g = (g if uniform_value(factor) is not None else before_a_factor(g, activity)).times(factor)
    if slope.live is not None:
        g = g.masked(slope.live)
    return g.cast(slope.operand.dtype if dtype is None else dtype)


def _elementwise(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    for slope in slopes_of(node, activity.is_active):
        operand, contribution = slope.operand, along(slope, g, activity)
        if operand.op is VIEW and operand not in node.args:  # it may have no turn of its own in the walk
            yield operand.args[0], behind_view(operand, contribution)
        else:
            yield operand, contribution


def _view(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    yield node.args[0], behind_view(node, g)


def _update(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    base, values = node.args
    term, sign = added_term(node) or (values, 1)
    if activity.is_active(term):
        yield term, g.viewed(lambda x: view(x, node.attrs, values.shape)).scaled(sign)
    if term is not values:  # what was there keeps its cotangent
        yield from [(base, g)] * activity.is_active(base)
    elif activity.hides_nothing(node):
        yield base, g
    elif activity.is_active(base) and node in activity.written:
        yield base, _cleared(g, values, lambda array, blank: update(array, blank, node.attrs))
    elif activity.is_active(base):
        yield base, g._replace(live=update(g.live, full(values.shape, False, BOOL), node.attrs), zeroed=None)


def _reshape(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    (x,) = node.args
    yield x, g.reshaped(x.shape)


def _reduce(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    (x,), (combine, axes) = node.args, node.attrs
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    g = g.viewed(lambda factor: spread(factor, kept, x.shape))
    yield x, g if combine is add else along(reduction_slope(node), g, activity)


def _split_scale(g: Cotangent, activity: Activity) -> tuple[Cotangent, Cotangent]:
    """`g` with the scalars that are known early, and a cotangent that holds the others.

    A scale that is applied after a sum might be infinite, so the sum's mask has to be computed too.
    That is only worth it where the scale would otherwise hold up the pass.
    """
    late = [x for x in g.scalars if activity.waits_for_a_pass(x, g.live)]
    return g.without(late), Cotangent(g.dtype, g.live, scalars=tuple(late))


def _gather(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    x, *indices = node.args
    if base_of(x) in activity.tables and is_small(g, base_of(x)):
        yield base_of(x), picks_of(node, g)
        return
    contribution = _by_comparison(node, g)
    if contribution is None:
        early, late = _split_scale(g, activity)
        contribution = scattered(Picks(tuple(indices), early), x.shape).scaled_like(late)
    yield x, contribution


def _by_comparison(node: Node, g: Cotangent) -> Cotangent | None:
    """The adjoint of a gather that picks a few elements along one axis and carries the others."""
    x, *indices = node.args
    indexed = [a for a, index in enumerate(indices) if x.shape[a] > 1 or not is_all(index, 0)]
    carried = {a: axis for a in indexed if (axis := carried_axis(indices[a], x.shape[a])) is not None}
    picked = [a for a in indexed if a not in carried]
    picks = [axis for axis in range(node.ndim) if axis not in carried.values()]
    if len(picked) != 1 or len(set(carried.values())) < len(carried):
        return None
    if math.prod(node.shape[axis] for axis in picks) > _FEW_PICKS:
        return None
    shape, leading = (*node.shape, x.shape[picked[0]]), range(node.ndim)
    hit = equal(spread(indices[picked[0]], leading, shape), positions(shape, node.ndim))
    summed = g.viewed(lambda factor: spread(factor, leading, shape)).masked(hit).summed(picks)
    window = [Walk(a) for a in (*sorted(carried, key=carried.__getitem__), *picked)]
    return summed.viewed(lambda factor: view(factor, window, x.shape))


def read_at(g: Cotangent, indices: Sequence[Node]) -> Cotangent:
    """`g` gathered. What is out of range is not live."""

    def read(x: Node) -> Node:
        return gather(x, indices) if varying_axes(x) else view(x, [Walk(None)] * x.ndim, indices[0].shape)

    live = (read_of(g.live, indices) if varying_axes(g.live) else read(g.live)) & in_range(indices, g.shape)
    return Cotangent.of(read(g.unscaled().product()), live).scaled_like(g)


def _scatter(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    values, *indices = node.args
    contribution = read_at(g, indices)
    yield values, contribution if node.attrs is add else along(scatter_slope(node), contribution, activity)


def _put(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    base, values, *indices = node.args
    if (added := added_term(node)) is not None:  # what was there keeps its cotangent, where it is
        term, sign = added
        yield from [(base, g)] * activity.is_active(base)
        yield from [(term, read_at(g, indices).scaled(sign))] * activity.is_active(term)
        return
    if activity.is_active(values):
        yield values, read_at(g, indices)
    if activity.is_active(base):
        yield base, _cleared(g, values, lambda array, blank: put(array, blank, indices))


def _cleared(g: Cotangent, values: Node, write: Callable[[Node, Node], Node]) -> Cotangent:
    """`g` without what a write hides, at a cost that does not depend on the size of the array."""
    return exact(*(write(x, full(values.shape, 0, x.dtype)) for x in (g.dense(), g.live)))


def without_binders(g: Cotangent, linear: Activity) -> Cotangent:
    """A derivative of a linear rule. It needs no value of the rule's binders, but a loop still takes them."""
    if not any(node.op is LOOP for node in linear.order):
        return g
    zeros = {x: full(x.shape, 0, x.dtype) for x in linear.inputs}
    return exact(*substitute([g.dense(), g.live], zeros))


def contracted(a: Node, a_live: Node, b: Node, b_live: Node) -> Cotangent:
    """`a @ b` over the live terms. A mask that is the same for all terms of a sum stays outside it."""
    a, b, live = working(a), working(b), any_term(a_live, b_live)
    if a.ndim - 1 in varying_axes(a_live) or b.ndim - 2 in varying_axes(b_live):
        return exact(masked_matmul(a, a_live, b, b_live), live)
    return Cotangent.of(matmul(a, b), live)


def _matmul(node: Node, g: Cotangent, activity: Activity) -> Contributions:
    (a, b), (a_live, b_live) = node.args[:2], masks_of(node)
    # The coefficient is free in the kernel that makes the operand, but a whole pass after a library call.
    early, scale = _split_scale(before_a_factor(g, activity), activity)
    value = early.product()
    if activity.is_active(a):
        contribution = contracted(value, g.live, swap_last(b), swap_last(b_live)).scaled_like(scale)
        yield a, contribution if is_all(a_live, True) else contribution.masked(a_live)
    if activity.is_active(b):
        contribution = contracted(swap_last(a), swap_last(a_live), value, g.live).scaled_like(scale)
        yield b, contribution if is_all(b_live, True) else contribution.masked(b_live)


_RULES: dict[Primitive, Rule] = {
    VIEW: _view,
    UPDATE: _update,
    RESHAPE: _reshape,
    REDUCE: _reduce,
    GATHER: _gather,
    SCATTER: _scatter,
    PUT: _put,
    MATMUL: _matmul,
    MASKED_MATMUL: _matmul,
}


def rule_for(op: Primitive) -> Rule:
    return _elementwise if isinstance(op, Elementwise) else _RULES[op]
