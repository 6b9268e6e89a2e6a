"""Cotangents and tangents on their way into, around and out of a loop, with as little mask as will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitgrad.autodiff.cotangent import Cotangent, exact, working_dtype
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.views import full, keep_axes, spread, varying_axes

# The axes along which a carried derivative's mask varies; `None` if it is live throughout and needs none.
MaskAxes = tuple[int, ...] | None


def mask_axes(g: Cotangent) -> MaskAxes:
    return None if is_all(g.live, True) else tuple(sorted(varying_axes(g.live)))


def widened(forms: dict[Node, MaskAxes], after_a_step: dict[Node, Cotangent | None]) -> dict[Node, MaskAxes]:
    """Forms that also fit what a step makes of the carried derivatives. A carry without one has no form."""
    wider: dict[Node, MaskAxes] = {}
    for carry, g in after_a_step.items():
        if g is not None or carry in forms:
            before, after = forms.get(carry, ()), mask_axes(g) if g else ()
            if before is None and after is None:
                wider[carry] = None
            else:
                wider[carry] = tuple(sorted({*(before or ()), *(after or ())}))
    return wider


def nothing(like: Node) -> Cotangent:
    return Cotangent(working_dtype(like.dtype), full(like.shape, False, BOOL))


class Carried(NamedTuple):
    """The carries that hold one derivative: its value, zero where it is not live, and its mask."""

    value: Node
    mask: Node | None
    axes: tuple[int, ...]

    @staticmethod
    def enter(loop: Loop, start: Cotangent, axes: MaskAxes) -> Carried:
        mask = None if axes is None else loop.carry(keep_axes(start.live, axes))
        return Carried(loop.carry(start.dense()), mask, axes or ())

    def seen(self, look: Callable[[Node], Node] = lambda carry: carry) -> Cotangent:
        if self.mask is None:
            return Cotangent.of(look(self.value))
        return exact(look(self.value), spread(look(self.mask), self.axes, self.value.shape))

    def becomes(self, loop: Loop, g: Cotangent) -> None:
        loop.next[self.value] = g.dense()
        if self.mask is not None:
            loop.next[self.mask] = keep_axes(g.live, self.axes)

    def final(self, results: Results) -> Cotangent:
        return self.seen(results.finals.__getitem__)


def brought_in(loop: Loop, g: Cotangent, look: Callable[[Node], Node]) -> Cotangent:
    """An outer derivative as the body sees it, where `look` is the loop's `slice` or `invariant`."""
    return g._replace(scalars=tuple(map(loop.invariant, g.scalars))).viewed(look)


def emit(loop: Loop, g: Cotangent) -> Callable[[Results], Cotangent]:
    """Add rows for `g`. The function that is returned gives its stack, once the loop is closed."""
    value = g.dense()
    loop.rows += [value, g.live]
    return lambda results: exact(results.stacks[value], results.stacks[g.live])
