"""Higher derivatives at the ties of `sort`, and of a `maximum` and a `minimum` of the same pair.

A first derivative shares a tie equally. Doing that twice would lose how the tied elements move apart, and so
part of the curvature of a smooth function such as `sum(sort(x) ** 2)`. Such a function is the same for any
order of them, so a derivative of a derivative keeps them in one fixed order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitgrad.autodiff.activity import Activity
from jitgrad.autodiff.slopes import Slope
from jitgrad.ir.arithmetic import equal, maximum, minimum, select
from jitgrad.ir.loops.passes import replace_throughout
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.routines.sorting import shares_ties
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full


def paired_slopes(node: Node, slopes: Sequence[Slope], activity: Activity) -> Iterator[Slope]:
    """The `slopes` of a `maximum` or `minimum`, ready to keep an order if both are taken of its pair."""
    pair = frozenset(node.args)
    larger = activity.extremes.get((maximum, pair))
    if (
        larger is None
        or (minimum, pair) not in activity.extremes
        # A kink that `abs` cancels must stay shared, as that of `abs` is.
        or any(x in pair or frozenset(x.args) == pair for x in activity.sizes)
    ):
        yield from slopes
        return
    shares = shares_ties(larger)
    for operand, value, live in slopes:
        assert live is not None
        wins = (operand is larger.args[0]) == (node.op is maximum)
        yield Slope(operand, select(shares, value, 1), live if wins else live & (shares | ~equal(*node.args)))


def with_ties_ordered(derivatives: Sequence[Node], of: Sequence[Node]) -> list[Node]:
    """The `derivatives` of some nodes, with no tie shared if those hold a derivative that shares one."""
    if not _holds_a_share(of):
        return list(derivatives)
    return replace_throughout(
        derivatives, lambda x: x.op is shares_ties, lambda x: full(x.shape, False, BOOL)
    )


def _holds_a_share(roots: Sequence[Node]) -> bool:
    """Only in a derivative does a value depend on `shares_ties`. A sort has it in its surrogate alone."""
    seen, waiting = set(roots), list(roots)
    while waiting:
        node = waiting.pop()
        if node.op is shares_ties or (node.op is LOOP and _holds_a_share(node.attrs.body.outputs)):
            return True
        needed = set(node.args[:1] if node.op is with_slopes_of else node.args) - seen
        seen |= needed
        waiting += needed
    return False
