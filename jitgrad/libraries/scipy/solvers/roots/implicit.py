"""The derivatives of a root, of any order, by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute
from jitgrad.ir.custom import custom_call, is_custom
from jitgrad.ir.library import Site
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.libraries.scipy.solvers.callbacks import moves
from jitgrad.libraries.scipy.solvers.formulas import Formula, first_operand, jacobian, slope, slopes
from jitgrad.libraries.scipy.solvers.status import Room
from jitgrad.libraries.scipy.solvers.vectors import held, irregular, solved

_NAME = "root"


def is_root(node: Node) -> bool:
    return is_custom(node) and node.attrs.routine.name == _NAME


def implicit_root(root: Node, function: Callable[[Node], Node], *, coupled: bool) -> Node:
    """`root`, moving so that `function` stays zero. Unless `coupled`, each element has its own equation."""
    residual = Formula.of(lambda x: [function(x)], root)
    if not any(map(moves, residual.operands)):
        return root

    def tangents(site: Site, _: Node | None, *directions: Node | None) -> list[Node]:
        (x,), operands = site.results, site.operands[1:]
        (push,) = slopes(lambda x, *given: residual.on(given).all(x), [x, *operands], [None, *directions])[1]
        if coupled and x.size > 1:
            return [-solved(jacobian(residual.on(operands), x), push)]
        return [-(push / slope(residual.on(operands), x))]

    operands = [held(root), *residual.operands]
    return custom_call(_NAME, first_operand(operands), operands, tangents=tangents)[0]


def implicit_roots(roots: Node, function: Callable[[Node], Node]) -> Node:
    """`implicit_root` for equations that are usually separate, until a call finds that they are not."""
    residual, coupling = Formula.of(lambda x: [function(x)], roots), Room("coupled equations")
    if roots.size > 1 and not coupling.has_grown and any(map(moves, residual.operands)):
        direction = irregular(roots, 0)
        moved, alone = slope(residual.held(), roots, direction), slope(residual.held(), roots) * direction
        coupling.grow_if(any_of(absolute(moved - alone) > 1e-9 * absolute(alone)))
    return implicit_root(roots, residual, coupled=coupling.has_grown)
