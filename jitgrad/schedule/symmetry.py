"""Finds sums over all pairs whose terms only change sign, if at all, when the two change places.

The gradient of a pair potential has a sum over each of the two. One of them then gives the other.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from jitgrad.ir.arithmetic import absolute, add, divide, is_all, multiply, negative, select, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import same
from jitgrad.ir.graph import ordered, substitute
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.powers import small_power
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import VIEW, uniform_value

_SEE_THE_SIGN_OF_ZERO = {"arctan2", "copysign", "bitcast", "nextafter"}
_DEEPEST = 100  # nodes; what lies further behind is taken as it is


def share_mirrored_sums(roots: Sequence[Node]) -> list[Node]:
    sums, found = defaultdict[Node, list[Node]](list), dict[Node, Node]()
    for node in ordered(roots):
        if node.op is REDUCE and node.attrs[0] is add and node.dtype.kind == "f" and len(node.attrs[1]) == 1:
            sums[node.args[0]].append(node)
    for terms, alike in sums.items():
        for outer, inner in itertools.permutations(alike, 2):
            (axis,), (next_axis,) = outer.attrs[1], inner.attrs[1]
            if next_axis == axis + 1 and same(outer.shape, inner.shape) and (sign := _parity(terms, axis)):
                with at_source(outer.source):
                    found[outer] = inner if sign > 0 else 0.0 - inner
    return substitute(roots, found) if found else list(roots)


def _parity(x: Node, axis: int) -> int:
    """The factor by which `x` changes when this axis and the next are swapped, or 0 if there is none."""
    forms, point = _Forms(), list(range(x.ndim))
    sign, form = forms.of(x, tuple(point), _DEEPEST)
    point[axis : axis + 2] = axis + 1, axis
    other_sign, other_form = forms.of(x, tuple(point), _DEEPEST)
    return sign * other_sign * (form == other_form)


class _Forms:
    """Gives an element a sign and a number, which is the same for those that differ only in sign."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Hashable, tuple[int, int]] = {}

    def of(self, x: Node, point: tuple[Hashable, ...], room: int) -> tuple[int, int]:
        if x.op is VIEW and room:
            walked = ((w.start, w.step, None if w.axis is None else point[w.axis]) for w in x.attrs)
            return self.of(x.args[0], tuple(at[2] if same(at[:2], (0, 1)) else at for at in walked), room - 1)
        if (x, point) not in self._known:
            sign, form = (self._inside(x, point, room - 1) if room else None) or (1, (x, point))
            self._known[x, point] = sign, self._numbers.setdefault((x.dtype, form), len(self._numbers))
        return self._known[x, point]

    def _inside(self, x: Node, point: tuple[Hashable, ...], room: int) -> tuple[int, Hashable] | None:
        if x.op is REDUCE:
            kept = iter(point)
            inner = tuple((x, a) if a in x.attrs[1] else next(kept) for a in range(x.args[0].ndim))
            return 1, (x, self.of(x.args[0], inner, room))
        if not isinstance(x.op, Elementwise) or x.op.name in _SEE_THE_SIGN_OF_ZERO:
            return None
        parts = [self.of(y, point, room) for y in x.args]
        (signs, forms), is_real = zip(*parts, strict=True), x.args[-1].dtype.kind == "f"
        if is_real and (x.op is absolute or (x.op is small_power and uniform_value(x.args[1]) == 2)):
            return 1, (x.op, forms)
        if is_real and x.op is multiply:
            return signs[0] * signs[1], (x.op, *sorted(forms))
        if is_real and (x.op in (negative, divide)):  # a divisor keeps its sign, since that of a zero counts
            return signs[0], (x.op, forms[0], *parts[1:])
        if is_real and x.op in (add, subtract):
            signed = zip(forms, (signs[0], signs[1] if x.op is add else -signs[1]), strict=True)
            (first, sign), (second, other) = sorted(signed)
            return sign, (add, first, second, sign * other)
        if is_real and x.op is select and (zeros := [n for n in (1, 2) if is_all(x.args[n], 0)]):
            return signs[3 - zeros[0]], (x.op, parts[0], *forms[1:])
        return 1, (x.op, *(sorted(parts) if x.op.commutative else parts))
