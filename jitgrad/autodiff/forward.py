"""Forward mode: one walk from the inputs, with the slopes, masks and lazy products of reverse mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from jitgrad.autodiff.accumulation import Picks, scattered
from jitgrad.autodiff.activity import Activity, body_activity, require_binders, rule_activity
from jitgrad.autodiff.cotangent import Cotangent, exact, total, working_dtype
from jitgrad.autodiff.edges.gauge import unless_gauge_dependent
from jitgrad.autodiff.edges.spectra import with_limits
from jitgrad.autodiff.loops.masks import Carried, brought_in, emit, mask_axes, nothing, widened
from jitgrad.autodiff.opaque import applied_with_masks
from jitgrad.autodiff.reverse import NoDerivative
from jitgrad.autodiff.rules import along, contracted, read_at, without_binders
from jitgrad.autodiff.slopes import Slope, reduction_slope, scatter_slope, slopes_of
from jitgrad.ir.arithmetic import add, cast, is_all
from jitgrad.ir.custom import is_custom
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.leaves import VARIABLE, variable
from jitgrad.ir.library import CALL, RESULT, Site, call, site_of
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.masked import MASKED_MATMUL, masks_of
from jitgrad.ir.node import BOOL, DType, Node, Primitive, at_source, current_source, derived
from jitgrad.ir.reductions import MATMUL, REDUCE, any_of
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, broadcast_to, full, view

Tangent = Cotangent  # the same masked product, moving the other way


def pushforward(
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    tangents: Sequence[Node],
    live: Sequence[Node | None] | None = None,
) -> list[Node | None]:
    """The derivative of each output, or `None`, as `inputs`, which are binders, move along `tangents`.

    An input's elements are held fixed, whatever their slopes, where its mask in `live` is false.
    """
    require_binders(inputs)
    for x, tangent in zip(inputs, tangents, strict=True):
        if (x.shape, x.dtype) != (tangent.shape, tangent.dtype):
            raise ValueError(f"{tangent} cannot be the tangent of {x}")
    seeds = dict(zip(inputs, map(Tangent.of, tangents, live or [None] * len(inputs)), strict=True))
    found = _Walk(seeds, Activity(outputs, inputs)).tangents(outputs)
    with at_source(derived(current_source.get())):
        dense = [cast(t.dense(), y.dtype) for y, t in zip(outputs, found, strict=True) if t]
        settled = iter(with_limits(unless_gauge_dependent(dense)))
    return [t and next(settled) for t in found]


class _Walk:
    def __init__(self, seeds: Mapping[Node, Tangent], activity: Activity) -> None:
        self.activity = activity
        self._found: dict[Node, Tangent | None] = {x: t for x, t in seeds.items() if activity.is_active(x)}
        self.filled: dict[Node, int] = {}  # how many elements of an array are known to be live
        self._listed: dict[Node, Sequence[Tangent | None]] = {}

    def tangents(self, outputs: Sequence[Node]) -> list[Tangent | None]:
        for node, results in reversed(self.activity.flowing_to(outputs).items()):
            if node.op in (VARIABLE, VIEW) or not any(x in self._listed or self.of(x) for x in node.args):
                continue
            with at_source(derived(node.source)):
                if node.op.several_results:
                    self._listed[node] = _call(node, self) if node.op is CALL else _loop(node, results, self)
                elif node.op is RESULT:
                    self._found[node] = self._listed[node.args[0]][node.attrs]
                else:
                    rule = _elementwise if isinstance(node.op, Elementwise) else _RULES[node.op]
                    self._found[node] = total([t for t in rule(node, self) if not is_all(t.live, False)])
        return [self.of(y) for y in outputs]

    def of(self, node: Node) -> Tangent | None:
        if node.op is not VIEW:
            return self._found.get(node)
        base = self._found.get(node.args[0])
        return base and base.viewed(lambda x: view(x, node.attrs, node.shape))

    def along(self, slope: Slope, dtype: DType) -> Tangent:
        t = self.of(slope.operand)
        assert t is not None
        return along(slope, t, self.activity, dtype)


def _elementwise(node: Node, walk: _Walk) -> Iterator[Tangent]:
    def moves(x: Node) -> bool:
        return walk.of(x) is not None

    for slope in slopes_of(node, moves):
        yield walk.along(slope, node.dtype)


def _reshape(node: Node, walk: _Walk) -> Iterator[Tangent]:
    if t := walk.of(node.args[0]):
        yield t.reshaped(node.shape)


def _write(node: Node, walk: _Walk) -> Iterator[Tangent]:
    base, values = (walk.of(x) or nothing(x) for x in node.args[:2])
    pairs = (base.dense(), values.dense()), (base.live, values.live)
    value, live = (node.op.rebuild(node, *pair, *node.args[2:]) for pair in pairs)
    if is_all(values.live, True):
        if walk.activity.hides_nothing(node) or is_all(base.live, False):
            walk.filled[node] = walk.filled.get(node.args[0], 0) + values.live.size * (node.op is UPDATE)
        if is_all(base.live, True) or walk.filled.get(node) == node.size:
            live = full(node.shape, True, BOOL)
    yield exact(value, live)


def _reduce(node: Node, walk: _Walk) -> Iterator[Tangent]:
    if t := walk.of(node.args[0]):
        combine, axes = node.attrs
        yield (t if combine is add else walk.along(reduction_slope(node), node.dtype)).summed(axes)


def _gather(node: Node, walk: _Walk) -> Iterator[Tangent]:
    if t := walk.of(node.args[0]):
        yield read_at(t, node.args[1:])


def _scatter(node: Node, walk: _Walk) -> Iterator[Tangent]:
    if t := walk.of(node.args[0]):
        t = t if node.attrs is add else walk.along(scatter_slope(node), node.dtype)
        yield scattered(Picks(node.args[1:], t), node.shape)


def _matmul(node: Node, walk: _Walk) -> Iterator[Tangent]:
    (a, b), (a_live, b_live) = node.args[:2], masks_of(node)
    if t := walk.of(a):
        yield contracted(t.product(), t.live & a_live, b, b_live)
    if t := walk.of(b):
        yield contracted(a, a_live, t.product(), t.live & b_live)


_RULES: dict[Primitive, Callable[[Node, _Walk], Iterator[Tangent]]] = {
    RESHAPE: _reshape,
    UPDATE: _write,
    PUT: _write,
    REDUCE: _reduce,
    GATHER: _gather,
    SCATTER: _scatter,
    MATMUL: _matmul,
    MASKED_MATMUL: _matmul,
}


def _call(node: Node, walk: _Walk) -> list[Tangent | None]:
    routine, site = node.attrs.routine, site_of(node)
    moving = {position: t for position, x in enumerate(node.args) if (t := walk.of(x))}
    terms: list[list[Tangent]] = [[] for _ in site.results]
    if routine.transpose is not None and (t := moving.pop(len(node.args) - 1, None)):
        results = [(shape, working_dtype(dtype)) for shape, dtype in node.attrs.results]
        image = call(routine, [*node.args[:-1], t.dense()], results, **site.options)[0]
        terms[0].append(Tangent.of(image, _reached(node, site, t.live)))
    if moving:
        if routine.tangents is None:
            raise NoDerivative(routine.name + (" in forward mode" if routine.cotangents else ""), node.source)
        if is_custom(node) and not routine.is_linear:
            given = [moving.get(position) for position in range(len(node.args))]
            return applied_with_masks(functools.partial(routine.tangents, site), given, node.args)
        # The rule is linear in these binders, so its own tangent is its value, with the masks followed.
        binders = {position: variable(t.shape, node.args[position].dtype) for position, t in moving.items()}
        stated = routine.tangents(site, *map(binders.get, range(len(node.args))))
        outputs = {index: y for index, y in enumerate(stated) if y is not None}
        linear = rule_activity(site, list(outputs.values()), binders.values())
        inner = _Walk({binders[position]: t for position, t in moving.items()}, linear)
        for index, t in zip(outputs, inner.tangents(linear.outputs), strict=True):
            terms[index] += [without_binders(t, linear)] if t else []
    return [total(same) for same in terms]


def _reached(node: Node, site: Site, live: Node) -> Node:
    """Which elements of a linear routine's result the `live` elements of its operand feed."""
    routine, shape = node.attrs.routine, site.results[0].shape
    if is_all(live, True) or routine.feeds is None:
        return broadcast_to(any_of(live), shape)
    return routine.feeds(site, live)


def _loop(node: Node, wanted: set[int], walk: _Walk) -> list[Tangent | None]:
    """The loop again with tangents beside its values, to be merged with the one that it came from."""
    primal = Loop.of(node)
    given = {x: t for x, operand in primal.operands.items() if (t := walk.of(operand))}
    activity = body_activity(primal.next, primal.rows, given)
    flowing = activity.flowing_around(list(primal.starts), primal.outputs, wanted)
    carries = [x for x in primal.starts if x in flowing]
    rows = {index: row for index, row in enumerate(primal.rows, len(primal.starts)) if index in wanted}
    forms = {x: mask_axes(given[x]) for x in carries if x in given}
    while True:
        loop = primal.copy()
        carried = {x: Carried.enter(loop, given.get(x) or nothing(x), axes) for x, axes in forms.items()}
        seeds = {x: held.seen() for x, held in carried.items()}
        seeds |= {x: brought_in(loop, given[x], loop.slice) for x in primal.slices if x in given}
        seeds |= {x: brought_in(loop, given[x], loop.invariant) for x in primal.invariants if x in given}
        found = _Walk(seeds, activity).tangents([*(primal.next[x] for x in carries), *rows.values()])
        later = dict(zip(carries, found, strict=False))
        if (wider := widened(forms, later)) == forms:
            break
        forms = wider
    for carry, held in carried.items():
        held.becomes(loop, later[carry] or nothing(carry))
    stacks = {index: emit(loop, t) for index, t in zip(rows, found[len(carries) :], strict=True) if t}
    results = loop.close()
    tangents = {index: carried[x].final(results) for index, x in enumerate(primal.starts) if x in carried}
    tangents |= {index: stack(results) for index, stack in stacks.items()}
    return [tangents.get(index) for index in range(len(node.attrs.results))]
