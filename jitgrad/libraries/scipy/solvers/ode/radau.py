"""The stiff method for a field whose derivatives may not be those of its values.

A Rosenbrock method has the Jacobian in its formula, and loses its order if `stop_gradient` or a custom rule
has altered that. Here a Jacobian from differences only guides an iteration, and the stages are a root, so
that their derivatives follow the field's own rules just as those of an explicit method do.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, maximum, select, stop_gradient
from jitgrad.ir.custom import is_custom
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import CALL
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of, reduce, swap_last
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full, reshape, spread
from jitgrad.libraries.scipy.solvers.callbacks import State, repeat
from jitgrad.libraries.scipy.solvers.formulas import Formula, jacobian
from jitgrad.libraries.scipy.solvers.ode.methods import Field, Implicit, Step
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root
from jitgrad.libraries.scipy.solvers.vectors import (
    EPS,
    TRUE,
    combination,
    finite_part,
    flat,
    held,
    identity,
    item,
    solved,
    stacked,
)
from jitgrad.tracer.trace import current_trace

_FRACTIONS = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = _FRACTIONS[:, None] ** np.arange(3)
_WEIGHTS = (_POWERS * _FRACTIONS[:, None] / np.arange(1, 4)) @ np.linalg.inv(_POWERS)
# From the stages' moves to the terms of the interpolant.
_INTERPOLANT = np.linalg.inv(
    _FRACTIONS[:, None] * np.c_[np.ones(3), (1 - _FRACTIONS)[:, None] * _POWERS[:, :2]]
)
_CHECKED, _MOST_ITERATIONS, _SETTLED = (0.4, 0.85), 8, 1e-13


def has_own_slopes(outputs: Sequence[Node], arguments: Sequence[Node]) -> bool:
    """Whether the derivative in `arguments` is stopped, stated by a rule, or missing, anywhere."""

    def is_own(node: Node) -> bool:
        if node.op is LOOP:
            return has_own_slopes(node.attrs.body.outputs, node.attrs.body.inputs)
        if node.op is CALL:
            routine = node.attrs.routine
            is_continuous = any(dtype.kind in "fc" for _, dtype in node.attrs.results)
            return is_custom(node) or (is_continuous and not (routine.tangents or routine.transpose))
        return node.op is stop_gradient

    return any(map(is_own, dependents(ordered(outputs), arguments)))


def _differences(f: Field, t: Node, y: Node, rate: Node, h: Node) -> Node:
    scale = maximum(maximum(absolute(y), absolute(h * rate)), 1e-6 * reduce(maximum, absolute(y)))
    nudge = (y + EPS**0.5 * select(equal(scale, 0), 1, scale)) - y
    (rates,) = Formula.of(lambda y: [f(t, y)], y).mapped(y + identity(y.size, y.dtype) * nudge)
    return finite_part(swap_last(rates - rate) / nudge)


def _for_all_stages(slopes: Node, h: Node) -> Node:
    """The Jacobian of the stages' equations, if that of the field stayed as it is."""
    size = 3 * slopes.shape[0]
    shape = (3, slopes.shape[0]) * 2
    blocks = spread(constant(_WEIGHTS), [0, 2], shape) * spread(slopes, [1, 3], shape)
    return identity(size, slopes.dtype) - h * reshape(blocks, (size, size))


def _rows(moves: Node) -> list[Node]:
    return [item(moves, stage) for stage in range(3)]


class Collocation(Implicit):
    """Radau IIA, of order five. Its error is judged by the interpolant's defect, as is its iteration's."""

    calls = 3 * _MOST_ITERATIONS + 3

    def step(self, f: Field, smooth: Field, t: Node, y: Node, rate: Node, h: Node) -> Step:
        def residual(moves: Node) -> Node:
            rates = [smooth(t + float(c) * h, y + x) for c, x in zip(_FRACTIONS, _rows(moves), strict=True)]
            return moves - h * stacked([combination(row, rates) for row in _WEIGHTS])

        slopes = held(_differences(smooth, t, y, rate, h))
        matrix = _for_all_stages(slopes, h)

        def iterate(s: State) -> dict[str, Node]:
            change = reshape(solved(matrix, flat(residual(s.moves))), s.moves.shape)
            is_large = absolute(change) > _SETTLED * (absolute(y) + absolute(s.moves))
            return {"going": any_of(is_large), "moves": s.moves - change}

        found = repeat(iterate, _MOST_ITERATIONS, TRUE, moves=full((3, y.size), 0, y.dtype)).moves
        moves = _rows(implicit_root(held(found), residual, coupled=True))
        terms = [y, *(combination(row, moves) for row in _INTERPOLANT)]
        defects = [self.defect(f, t, h, terms, s) for s in _CHECKED]
        errors = [solved(self.damping(slopes, h), x) for x in defects]
        if current_trace().levels:  # the errors of derivatives die away at the rates that the rules state
            stated = held(finite_part(jacobian(lambda y: smooth(t, y), y)))
            errors = [
                with_slopes_of(error, solved(self.damping(stated, h), x))
                for error, x in zip(errors, defects, strict=True)
            ]
        return Step(y + moves[-1], f(t + h, y + moves[-1]), errors, terms)


COLLOCATION = Collocation()
