"""Which nodes a derivative can flow through, and where it stops."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from jitgrad.autodiff.windows import Span, spans
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.custom import only_serves_rules
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.library import CALL, RESULT, Site
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.node import Node, Source
from jitgrad.ir.surrogate import tie_count, with_slopes_of
from jitgrad.ir.views import UPDATE, VIEW, base_of


class Stop(NamedTuple):
    """An operation that passes no gradient to an operand that depends on an input."""

    what: str
    source: Source | None


def _is_continuous(node: Node) -> bool:
    return node.dtype.kind in "fc" or node.op.several_results


def passes(node: Node, position: int) -> bool:
    """Whether a derivative flows between `node` and this operand."""
    if isinstance(node.op, Elementwise) and node.op.partials[position] is None:
        return False
    if only_serves_rules(node, position):
        return False
    return _is_continuous(node) and _is_continuous(node.args[position])


class Activity:
    """The nodes between `inputs` and `outputs`, not looking behind those that are `known` constant.

    A node is *active* if a derivative flows to it from an input. Only active nodes get a cotangent.
    """

    def __init__(self, outputs: Sequence[Node], inputs: Iterable[Node], known: Container[Node] = ()) -> None:
        self.outputs, self.inputs, self.known = outputs, set(inputs), known
        self.order = ordered(outputs, known)
        self.nodes = set(self.order)
        self._active = set(filter(_is_continuous, self.inputs))
        self._filled: dict[Node, list[Span]] = {}
        self._only_adds: set[Node] = set()
        self._largest_fold: dict[Node, int] = {}
        # The scales that are applied late, if the caller is going to check their size.
        self.postponed: dict[Node, None] | None = None
        # In the body of a loop: the arrays whose small reads stay small backward, and those written in place.
        self.tables: set[Node] = set()
        self.written: set[Node] = set()
        # For what a loop leaves of an array: the array's start, if the loop's adjoint undoes the writes.
        self.restored: dict[Node, Node] = {}
        for node in self.order:
            if node.op is RESULT and (loop := node.args[0]).op is LOOP:
                if loop in self._active and node.attrs in self._active_results(loop):
                    self._active.add(node)
            elif any(x in self._active and passes(node, position) for position, x in enumerate(node.args)):
                self._active.add(node)
                if node.op is UPDATE:
                    self._note_update(node)

    def is_active(self, node: Node) -> bool:
        return base_of(node) in self._active

    def flowing_to(self, outputs: Iterable[Node]) -> dict[Node, set[int]]:
        """The active nodes whose derivative reaches `outputs`, last first, with their results that do."""
        reached: dict[Node, set[int]] = {y: set() for y in outputs}
        found = {}
        for node in reversed(self.order):
            if node not in reached or node not in self._active:
                continue
            found[node] = reached[node]
            for x in self.sources(node, reached[node]):
                reached.setdefault(x, set()).update([node.attrs] if node.op is RESULT else ())
        return found

    def sources(self, node: Node, results: set[int]) -> list[Node]:
        """The operands whose derivative flows to `node`, or if it is a loop, to these of its results."""
        if node.op is not LOOP:
            return [x for position, x in enumerate(node.args) if passes(node, position)]
        region, body = node.attrs, node.attrs.body
        inner = _region_activity(region, self._varied(node))
        flowing = inner.flowing_around(region.split(body.inputs).carries, body.outputs, results)
        return [a for x, a in zip(body.inputs, node.args, strict=True) if x in flowing]

    def flowing_around(
        self, carries: Sequence[Node], outputs: Sequence[Node], results: set[int]
    ) -> set[Node]:
        """In a loop's body, the nodes whose derivative reaches these results, in any number of steps."""
        wanted = set(results)
        while True:
            flowing = {
                *self.flowing_to(outputs[i] for i in wanted),
                *(carries[i] for i in wanted if i < len(carries)),
            }
            if not (more := {i for i, carry in enumerate(carries) if carry in flowing} - wanted):
                return flowing
            wanted |= more

    def _varied(self, loop: Node) -> tuple[Node, ...]:
        """The binders of a loop's body whose operands are active."""
        return tuple(x for x, a in zip(loop.attrs.body.inputs, loop.args, strict=True) if a in self._active)

    def _active_results(self, loop: Node) -> set[int]:
        region: Region = loop.attrs
        varied = self._varied(loop)
        if (key := ("active", varied)) not in region.findings:
            inner, carries = _region_activity(region, varied), region.split(region.body.inputs).carries
            results = (*carries, *region.body.outputs[region.carries :])
            region.findings[key] = {index for index, x in enumerate(results) if inner.is_active(x)}
        return region.findings[key]

    def waits_for_a_pass(self, scalar: Node, over: Node) -> bool:
        """Whether `scalar` is only known after a pass over about as many elements as `over` has rows."""
        return self.largest_fold(scalar) >= max(map(typical, over.shape), default=1)

    def largest_fold(self, scalar: Node) -> int:
        """The size of the largest array that is reduced on the way to `scalar`."""
        for node in ordered([scalar], self._largest_fold):
            folded = [
                n for x in node.args if node.op is not VIEW and (n := typical(x.size)) > typical(node.size)
            ]
            self._largest_fold[node] = max([0, *folded, *(self._largest_fold[x] for x in node.args)])
        return self._largest_fold[scalar]

    def hides_nothing(self, node: Node) -> bool:
        """Whether an `UPDATE` is known to overwrite no active element, as when an array is filled."""
        return node in self._only_adds

    def _note_update(self, node: Node) -> None:
        base, values = node.args
        region = spans(node.attrs, values.shape)
        if base not in self._active:
            self._filled[node] = region
        elif base in self._filled:
            pairs = list(zip(self._filled[base], region, strict=True))
            self._filled[node] = [(min(old[0], new[0]), max(old[1], new[1])) for old, new in pairs]
            if any(old[1] < new[0] or new[1] < old[0] for old, new in pairs):
                self._only_adds.add(node)

    def stops(self) -> list[Stop]:
        """Where a walk back from the outputs ends short of an input, in the order of the program."""
        dependent = set(self.inputs)
        for node in self.order:
            if not dependent.isdisjoint(node.args):
                dependent.add(node)
        reached, stops = set(self.outputs), []
        for node in reversed(self.order):
            if node not in reached or node not in dependent:
                continue
            if not _is_continuous(node) and node.op is not VIEW:
                stops.append(Stop(_describe(node), node.source))
                continue
            if node.op is LOOP:
                stops += reversed(_region_activity(node.attrs, self._varied(node)).stops())
                reached.update(filter(_is_continuous, node.args))
                continue
            for position, x in enumerate(node.args):
                if _is_plumbing(node, position):
                    continue
                if passes(node, position) or not _is_continuous(x):
                    reached.add(x)
                elif x in dependent:
                    stops.append(Stop(_describe(node), node.source))
        return list(dict.fromkeys(reversed(stops)))


def require_binders(inputs: Iterable[Node]) -> None:
    if any(x.op is not VARIABLE for x in inputs):
        raise ValueError("only binders can be differentiated against")


def rule_activity(site: Site, tangents: Sequence[Node], binders: Iterable[Node]) -> Activity:
    """The activity of what a routine's rule makes of `binders`, which does not look behind the call."""
    known = {*site.operands, *site.results, *(x for operand in site.operands for x in operand.args)}
    return Activity(tangents, binders, known)


def body_activity(nexts: Mapping[Node, Node], rows: Sequence[Node], varied: Iterable[Node]) -> Activity:
    """The activity of a loop's body, in which a carry is active if any step makes it so."""
    inputs, outputs = list(varied), [x for x in (*nexts.values(), *rows) if _is_continuous(x)]
    while True:
        activity = Activity(outputs, inputs)
        more = [x for x, after in nexts.items() if activity.is_active(after) and not activity.is_active(x)]
        if not more:
            return activity
        inputs += more


def _region_activity(region: Region, varied: Iterable[Node]) -> Activity:
    carries, outputs = region.split(region.body.inputs).carries, region.body.outputs
    return body_activity(dict(zip(carries, outputs, strict=False)), outputs[region.carries :], varied)


def _is_plumbing(node: Node, position: int) -> bool:
    """Whether this operand's gradient takes another route, as that of a factorisation's pivots does."""
    x = node.args[position]
    if node.op is CALL:
        return only_serves_rules(node, position) or (x.op is RESULT and not _is_continuous(x))
    return node.op is tie_count or (node.op is with_slopes_of and position == 0)


def _describe(node: Node) -> str:
    if node.op is cast:
        return f"cast to {node.dtype}"
    maker = node.args[0] if node.op is RESULT else node
    name = maker.attrs.routine.name if maker.op is CALL else maker.op.name
    return name if _is_continuous(node) else f"{name}, whose result is {node.dtype}"
