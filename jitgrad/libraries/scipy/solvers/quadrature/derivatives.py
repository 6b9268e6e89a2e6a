"""An integral whose derivatives, of any order, are integrals with an error control of their own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitgrad.autodiff.reverse import pullback
from jitgrad.ir.arithmetic import absolute, cast, maximum, minimum, not_equal, select
from jitgrad.ir.complex import imag, make_complex, real
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.library import Site
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import reshape, slice_axis
from jitgrad.libraries.scipy.solvers.callbacks import repeat
from jitgrad.libraries.scipy.solvers.formulas import Formula, binders_like, first_operand, slopes
from jitgrad.libraries.scipy.solvers.quadrature import kronrod
from jitgrad.libraries.scipy.solvers.vectors import finite_part, joined, leading

_SCALED = 1.49e-8  # of its weight: the largest absolute tolerance for a derivative
_TOLERATED = 1e-4  # of its weight: the error with which a derivative that has not converged is still given


def as_reals(parts: Sequence[Node]) -> Node:
    """One vector of doubles."""
    pieces = ([real(x), imag(x)] if x.dtype.kind == "c" else [x] for x in parts)
    return joined([cast(x, float) for x in itertools.chain(*pieces)])


def from_reals(vector: Node, models: Sequence[Node]) -> list[Node]:
    parts, start = [], 0
    for model in models:
        pieces = []
        for _ in range(2 if model.dtype.kind == "c" else 1):
            pieces.append(reshape(slice_axis(vector, 0, slice(start, start + model.size)), model.shape))
            start += model.size
        parts.append(cast(make_complex(*pieces) if pieces[1:] else pieces[0], model.dtype))
    return parts


@dataclass(frozen=True)
class Integral:
    """Of `graph`, a function of a segment's number, a place in the unit interval, and operands.

    Its second output says where the first is zero by overflow, and a derivative of NaN there stands for zero.

    Each operand is in one of `groups`: 0 if it has no derivative, and else by the rule that added it. Each
    group's cotangents are a separate integral, so that those of a rule's directions do not depend on them.
    """

    graph: Graph
    groups: tuple[int, ...]
    segments: int
    capacity: int

    def attached(self, value: Node, tolerances: Sequence[Node], operands: Sequence[Node]) -> Node:
        """`value`, which is this integral, with its derivatives. The tolerances are absolute and relative."""
        given = [value, *tolerances, *operands]
        primal = first_operand(given)
        return custom_call(
            "integral", primal, given, tangents=self._tangents, cotangents=self._cotangents, is_linear=False
        )[0]

    def _derived(self, output: Node, site: Site, added: dict[Node, Node]) -> Node:
        """The integral of `output`, a function of the graph's inputs and of the `added` binders."""
        groups = (*self.groups, *[max(self.groups) + 1] * len(added))
        known = zip(
            (*self.graph.inputs[2:], *added), (*site.operands[3:], *added.values()), groups, strict=True
        )
        outputs = (output, self.graph.outputs[1])
        used = set(ordered(outputs))
        kept = [entry for entry in known if entry[0] in used]
        graph = Graph((*self.graph.inputs[:2], *(binder for binder, _, _ in kept)), outputs)
        integrand, (floor, relative) = Formula(graph, tuple(x for _, x, _ in kept)), site.operands[1:3]

        def tolerance(total: Node, weight: Node) -> Node:
            # The size of a derivative is arbitrary, so the absolute tolerance alone cannot be trusted.
            noise = 1e-15 * reduce(maximum, finite_part(weight))
            return maximum(maximum(relative * absolute(total), minimum(floor, _SCALED * weight)), noise)

        def sample(segments: Node, u: Node) -> Node:
            values, has_run_out = integrand.held().mapped(segments, u)
            return select(leading(has_run_out, values.shape) & not_equal(values, values), 0, values)

        end = kronrod.integrate(sample, self.segments, self.capacity, tolerance, repeat)
        allowed = maximum(maximum(tolerance(end.total, end.weight), _TOLERATED * end.weight), floor)
        integral = replace(self, graph=graph, groups=tuple(group for _, _, group in kept))
        return integral.attached(
            select(end.doubt > allowed, np.nan, end.total), [floor, relative], integrand.operands
        )

    def _tangents(self, site: Site, *given: Node | None) -> list[Node | None]:
        varied = [t for t in given[3:] if t is not None]
        if not varied:
            return [None]
        directions = [t and binders_like([t])[0] for t in given[3:]]
        outputs = slopes(Formula(self.graph, ()).all, self.graph.inputs, [None, None, *directions])[1]
        return [self._derived(outputs[0], site, dict(zip(filter(None, directions), varied, strict=True)))]

    def _cotangents(self, site: Site, cotangent: Node) -> list[Node | None]:
        (weights,), binders = binders_like([cotangent]), self.graph.inputs[2:]
        shares: dict[Node, Node] = {}
        for group in sorted(set(self.groups) - {0}):
            chosen = [x for x, own in zip(binders, self.groups, strict=True) if own == group]
            found = zip(chosen, pullback(self.graph.outputs[:1], [weights], chosen).gradients, strict=True)
            if gradients := {x: g for x, g in found if g is not None}:
                total = self._derived(as_reals(list(gradients.values())), site, {weights: cotangent})
                shares.update(zip(gradients, from_reals(total, list(gradients)), strict=True))
        return [None, None, None, *map(shares.get, binders)]
