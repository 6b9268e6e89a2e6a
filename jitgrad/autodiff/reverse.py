"""Reverse mode: one walk back from the outputs, which writes the adjoint into the same graph.

A complex cotangent is `df/dx - i df/dy` for `z = x + iy`, so no rule conjugates a slope.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitgrad.autodiff.accumulation import Contribution, accumulate
from jitgrad.autodiff.activity import Activity, Stop, require_binders, rule_activity
from jitgrad.autodiff.cotangent import Cotangent
from jitgrad.autodiff.edges.spectra import with_limits
from jitgrad.autodiff.loops.adjoint import loop_contributions
from jitgrad.autodiff.opaque import applied_with_masks
from jitgrad.autodiff.rules import Contributions, rule_for, without_binders
from jitgrad.autodiff.scales import before_a_factor, may_have_left_range
from jitgrad.ir.arithmetic import cast, is_all
from jitgrad.ir.leaves import VARIABLE, variable
from jitgrad.ir.library import CALL, RESULT, Routine, Site, site_of
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, Node, Source, at_source, current_source, derived
from jitgrad.ir.picking import pick_early
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import broadcast_to, full

__all__ = ["NoDerivative", "Pullback", "Stop", "masks_of_use", "pullback"]


class NoDerivative(NotImplementedError):
    """A gradient has reached a library routine that has no rule for it."""

    def __init__(self, name: str, source: Source | None) -> None:
        super().__init__(name, source)
        self.name, self.source = name, source

    def __str__(self) -> str:
        place = f"{self.source}: " if self.source else ""
        return (
            f"{place}jitgrad has no derivative for {self.name}. "
            "If its operands are meant to be constant here, pass them through jitgrad.stop_gradient."
        )


class Pullback(NamedTuple):
    """A gradient for each input, `None` where there is none, and the places where the walk ended."""

    gradients: list[Node | None]
    stops: list[Stop]
    is_unsafe: Node  # a boolean scalar: whether postponing a scale may have lost a gradient


def pullback(
    outputs: Sequence[Node],
    cotangents: Sequence[Node],
    inputs: Sequence[Node],
    live: Sequence[Node | None] | None = None,
    *,
    postpones: bool = False,
) -> Pullback:
    """The gradients in `inputs`, which are binders, of the sum of `outputs` weighted by `cotangents`.

    An output's elements are left out, whatever their slopes, where its mask in `live` is false. If it
    `postpones` scales to save a pass over the data, the gradients hold only while `is_unsafe` is false.
    """
    require_binders(inputs)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        if (output.shape, output.dtype) != (cotangent.shape, cotangent.dtype):
            raise ValueError(f"{cotangent} cannot be the cotangent of {output}")
    outputs = pick_early(outputs)
    activity = Activity(outputs, inputs)
    activity.postponed = {} if postpones else None
    given = zip(outputs, cotangents, live or [None] * len(outputs), strict=True)
    seeds = [(y, Cotangent.of(cotangent, mask)) for y, cotangent, mask in given if activity.is_active(y)]
    with at_source(derived(current_source.get())):
        found = {x: cast(g.dense(), x.dtype) for x, g in _gradients(seeds, activity).items()}
        if any(node.op.several_results for node in activity.order):
            found = dict(zip(found, with_limits(list(found.values()), cotangents), strict=True))
        is_unsafe = may_have_left_range(list(found.values()), activity)
    return Pullback([found.get(x) for x in inputs], activity.stops(), is_unsafe)


def masks_of_use(outputs: Sequence[Node], used: Sequence[Node]) -> list[Node] | None:
    """`live` for `pullback`, from a boolean scalar for each output. One alone is taken to be used."""
    return [broadcast_to(x, y.shape) for x, y in zip(used, outputs, strict=True)] if len(used) > 1 else None


def _gradients(seeds: Iterable[tuple[Node, Cotangent]], activity: Activity) -> dict[Node, Cotangent]:
    """The cotangents of those inputs that have one."""
    found = {}
    for x, contributions in _walk([seed for seed in seeds if activity.is_active(seed[0])], activity).items():
        with at_source(derived(x.source)):
            if (g := accumulate(contributions, x, activity)) is not None:
                found[x] = g
    return found


def _walk(seeds: Iterable[tuple[Node, Cotangent]], activity: Activity) -> dict[Node, list[Contribution]]:
    """The contributions that reach the inputs."""
    received: defaultdict[Node, list[Contribution]] = defaultdict(list)
    for output, seed in seeds:
        received[output].append(seed)
    of_results: defaultdict[Node, dict[int, Cotangent]] = defaultdict(dict)
    for node in reversed(activity.order):
        if node.op is VARIABLE or (node not in received and node not in of_results):
            continue
        with at_source(derived(node.source)):
            contributions: Iterable[tuple[Node, Contribution]] = ()
            if node.op is CALL:
                contributions = _call(node, of_results.pop(node), activity)
            elif node.op is LOOP:
                contributions = loop_contributions(node, of_results.pop(node), activity, _walk)
            elif (g := accumulate(received.pop(node), node, activity)) is None:
                continue
            elif node.op is RESULT:
                of_results[node.args[0]][node.attrs] = g
            else:
                contributions = rule_for(node.op)(node, g, activity)
            for operand, contribution in contributions:
                received[operand].append(contribution)
    return received


def _call(node: Node, cotangents: dict[int, Cotangent], activity: Activity) -> Contributions:
    routine, site = node.attrs.routine, site_of(node)
    varied = [position for position, x in enumerate(node.args) if activity.is_active(x)]
    if routine.cotangents is not None:
        given = [cotangents.get(index) for index in range(len(site.results))]
        stated = applied_with_masks(functools.partial(routine.cotangents, site), given, site.results)
        yield from (
            (node.args[position], contribution) for position in varied if (contribution := stated[position])
        )
        return
    if routine.transpose is not None and varied[-1] == len(node.args) - 1:
        varied.pop()
        if 0 in cotangents:
            yield node.args[-1], _transposed(routine, site, before_a_factor(cotangents[0], activity))
    if not varied:
        return
    if routine.tangents is None:
        raise NoDerivative(routine.name, node.source)
    # The rule is linear in these binders, so its own pullback is its transpose and is free of them.
    binders = {
        position: variable(node.args[position].shape, node.args[position].dtype) for position in varied
    }
    tangents = routine.tangents(site, *map(binders.get, range(len(node.args))))
    seeds = [(tangent, g) for index, g in cotangents.items() if (tangent := tangents[index]) is not None]
    linear = rule_activity(site, [tangent for tangent, _ in seeds], binders.values())
    linear.postponed = activity.postponed
    found = _gradients(seeds, linear)
    for position, x in binders.items():
        if x in found:
            yield node.args[position], without_binders(found[x], linear)


def _transposed(routine: Routine, site: Site, g: Cotangent) -> Cotangent:
    assert routine.transpose is not None
    operand = site.operands[-1]
    if is_all(g.live, True):
        live = full(operand.shape, True, BOOL)
    else:
        live = routine.reach(site, g.live) if routine.reach else broadcast_to(any_of(g.live), operand.shape)
    if operand.dtype != g.dtype:  # a complex scale does not pass through a real part
        return Cotangent.of(routine.transpose(site, g.dense()), live).cast(operand.dtype)
    return Cotangent.of(routine.transpose(site, g.unscaled().dense()), live).scaled_like(g)
