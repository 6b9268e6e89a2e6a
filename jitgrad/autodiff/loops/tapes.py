"""How a loop's adjoint gets at the values of the forward sweep.

It records what a step read of a carry, or the whole carry, or what the step overwrote of it. In the last case
the adjoint carries the array too, from its final state, and undoes each step's writes as it goes back.
All else is computed again.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from jitgrad.ir.extents import is_one, typical
from jitgrad.ir.graph import dependents, ordered, substitute
from jitgrad.ir.indexing import PUT, gather, put
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.library import CALL, RESULT, result
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.loops.region import LOOP, is_sparse, start_of
from jitgrad.ir.node import Node
from jitgrad.ir.views import UPDATE, base_of, update, view

TAPE_BUDGET = 1 << 30  # bytes; a loop whose tapes would be larger checkpoints itself
_SMALL_TAPES = 1 << 25
_WIDE_TAPES = 1 << 14  # bytes a step
_FEW_ELEMENTS = 4  # such a read is recorded even where it could be read again, as that is no slower
_UNDOING_COST = 2  # an element that is undone is also written back


def versions_of(loop: Loop, carry: Node) -> list[Node]:
    """Each state of a carry within a step, last first. There are none unless a step writes only parts."""
    versions = [loop.next[carry]]
    while (earlier := _before(versions[-1])) is not None:
        versions.append(earlier)
    return versions if versions[-1] is carry and carry.shape else []


def _before(version: Node) -> Node | None:
    if version.op is PUT or (version.op is UPDATE and is_sparse(version.args[1], version)):
        return version.args[0]
    return start_of(version)


def going_back(node: Node, forward: Loop) -> Loop:
    """A loop with nothing in it, which takes the steps of the `LOOP` node in the other order."""
    loop = forward.copy()
    loop.count = result(node, len(forward.outputs)) if forward.exits else forward.most_steps
    loop.reverse, loop.exits = not forward.reverse, False
    loop.starts, loop.next = {}, {}
    loop.drop_rows()
    return loop


class _Plan(NamedTuple):
    """For one carry: what is recorded, and each version in terms of that and of the next, if it is undone."""

    tapes: list[Node]
    earlier: dict[Node, Node]

    @property
    def size(self) -> int:
        return sum(typical(x.size) for x in self.tapes)


class Recall:
    """Gives `backward`, whose body still mentions the carries of `forward`, what it needs of them.

    `restored` has, for results of loops in the body, their starts as those loops' own adjoints restore them.
    """

    def __init__(self, node: Node, forward: Loop, backward: Loop, restored: Mapping[Node, Node]) -> None:
        self._node, self._forward, self._backward, self._restored = node, forward, backward, restored
        self._chains = {carry: versions_of(forward, carry) for carry in forward.starts}
        position = {x: n for n, x in enumerate(ordered(forward.outputs))}
        self._overwritten_at = {
            earlier: position[later.args[0] if later.op is RESULT else later]
            for chain in self._chains.values()
            for later, earlier in itertools.pairwise(chain)
        }
        self._earlier: dict[Node, Node] = {}
        order = ordered(backward.outputs)
        self._tapes = _library_results(forward, order, self._going_back(order))

    @property
    def _roots(self) -> list[Node]:
        return [*self._backward.outputs, *self._earlier.values()]

    @property
    def tapes(self) -> list[Node]:
        """The nodes of the forward body that are recorded."""
        return _reached(self._roots, self._tapes, self._undone_versions)

    @property
    def _undone_versions(self) -> set[Node]:
        return {x for carry, chain in self._chains.items() if carry in self._earlier for x in chain}

    @property
    def exceeds_budget(self) -> bool:
        return typical(self._forward.length * sum(x.nbytes for x in self.tapes)) > TAPE_BUDGET

    def choose(self) -> None:
        """Take the cheapest way for each carry. A loop of one step has the starts that it leaves alone."""
        order = ordered(self._roots, self._tapes)
        back, pending = self._going_back(order), list(self._chains)
        while pending:
            carry = pending.pop(0)
            chain, is_carried = self._chains[carry], self._forward.length > 1
            if carry in self._earlier or carry in self._tapes or not (is_carried or chain):
                continue
            reads = _small_reads(carry, chain, order, back, self._roots) if carry.shape else None
            # Of a carry that is recorded whole, the inner loops that write it have to run again.
            least = typical(carry.size) * (1 + any(x.op is RESULT for x in chain))
            plan = _Plan([carry] * is_carried, {})
            if reads is not None and reads.size < least:
                plan, least = reads, reads.size // _UNDOING_COST
            if chain and least > _FEW_ELEMENTS and (undoing := self._undoing(chain)) and undoing.size < least:
                plan = undoing
            self._adopt(plan)
            if plan.earlier:  # whose indices and inner loops may read any carry
                order = ordered(self._roots, {*self._tapes, *self._undone_versions})
                back, pending = self._going_back(order), list(self._chains)

        if not self._earlier and not is_one(self._forward.length):
            self._record_results(order, back)

    def _record_results(self, order: Sequence[Node], back: set[Node]) -> None:
        """Record what the adjoint computes from the tapes in their place, if that is much less."""
        tapes = self.tapes
        recomputed = dependents(order, tapes) - back
        read = (*self._roots, *(x for node in order if node in back for x in node.args))
        results = dict.fromkeys(base_of(x) for x in read if x in recomputed)
        before, after = (sum(typical(x.nbytes) for x in nodes) for nodes in (tapes, results))
        if before > _WIDE_TAPES and 2 * after <= before and not any(x.op.several_results for x in results):
            self._tapes = set(results)

    def _adopt(self, plan: _Plan) -> None:
        self._tapes.update(plan.tapes)
        self._earlier |= plan.earlier

    def _going_back(self, order: Sequence[Node], undoings: Iterable[Node] = ()) -> set[Node]:
        """The nodes that the forward sweep cannot compute."""
        known = {self._forward.position, *self._forward.operands}
        made = [*self._restored.values(), *self._earlier.values(), *undoings]
        binders = (x for x in order if x.op is VARIABLE and x not in known)
        return dependents(order, [*binders, *(x.args[0] if x.op is RESULT else x for x in made)])

    def _undoing(self, chain: Sequence[Node]) -> _Plan | None:
        tapes, earlier = set(self._tapes), dict[Node, Node]()
        for later, version in itertools.pairwise(chain):
            if later.op is PUT:
                tapes.add(old := gather(version, later.args[2:]))
                earlier[version] = put(later, old, later.args[2:])
            elif later.op is UPDATE:
                tapes.add(old := view(version, later.attrs, later.args[1].shape))
                earlier[version] = update(later, old, later.attrs)
            elif (start := self._restored.get(later) or _start_from_end(later)) is not None:
                earlier[version] = start
            else:
                return None
        versions, roots = {*chain, *self._undone_versions}, [*self._roots, *earlier.values()]
        order = ordered(roots, tapes | versions)
        back, large = self._going_back(order, earlier.values()), set(chain)
        for node in order:
            if node not in back and not large.isdisjoint(node.args):
                is_few = typical(node.size) <= _FEW_ELEMENTS and not node.op.several_results
                (tapes if is_few or _comes_with_a_write(node, chain) else large).add(node)
        # Undoing a write cannot wait for what was read before it, of this array or of another.
        for version, undoing in earlier.items():
            gone = {x for x, at in self._overwritten_at.items() if at <= self._overwritten_at[version]}
            if undoing in gone:
                return None
            for node in ordered([undoing], tapes | self._overwritten_at.keys() | {chain[0]}):
                if not gone.isdisjoint(node.args):
                    if node.op is LOOP and node not in back:
                        tapes.update(result(node, index) for index in range(len(node.attrs.results)))
                    elif node in back or node.op.several_results:
                        return None
                    else:
                        tapes.add(node)
        tapes -= {*versions, *self._overwritten_at} - self._tapes
        return _Plan(_reached(roots, tapes - self._tapes, versions | self._tapes), earlier)

    def close(self) -> tuple[Results, dict[Node, Node]]:
        """The results of the adjoint, and for each final state of a carry that it undoes, the start."""
        forward, backward, tapes = self._forward, self._backward.copy(), self.tapes
        taping = forward.copy()
        taping.record(tapes)
        stacks = taping.close().stacks if tapes else {}
        given = {x: backward.invariant(start) for x, start in forward.starts.items() if forward.length == 1}
        given |= {x: backward.slice(stacks[x]) for x in tapes}
        ends = {x: result(self._node, n) for n, x in enumerate(forward.starts) if x in self._earlier}
        held = {carry: backward.carry(end) for carry, end in ends.items()}
        given |= {forward.next[carry]: x for carry, x in held.items()}
        for version in sorted(self._earlier, key=self._overwritten_at.__getitem__, reverse=True):
            (given[version],) = substitute([self._earlier[version]], given)
        backward.replace(given)
        backward.next.update((x, given[carry]) for carry, x in held.items())
        finals, made, steps = backward.close()
        rows = {row: made[x] for row, x in zip(self._backward.rows, backward.rows, strict=True)}
        return Results(finals, rows, steps), {ends[carry]: finals[x] for carry, x in held.items()}


def _start_from_end(end: Node) -> Node | None:
    """The start of a loop's carry, from its last value and what the steps overwrote."""
    node = end.args[0]
    forward = Loop.of(node)
    recall = Recall(node, forward, going_back(node, forward), {})
    chain = versions_of(forward, list(forward.starts)[end.attrs])
    if len(chain) < 2 or (plan := recall._undoing(chain)) is None:
        return None
    recall._adopt(plan)
    recall.choose()
    return recall.close()[1][end]


def _comes_with_a_write(node: Node, chain: Collection[Node]) -> bool:
    """Whether it is a result of a loop that writes the array, which could be had again only from a copy."""
    loop = node.args[0]
    return (
        node.op is RESULT and loop.op is LOOP and any(x in chain for x in loop.attrs.split(loop.args).carries)
    )


def _reached(roots: Sequence[Node], tapes: set[Node], known: set[Node]) -> list[Node]:
    used = (*roots, *(x for node in ordered(roots, tapes | known) for x in node.args))
    return [x for x in dict.fromkeys(used) if x in tapes]


def _library_results(forward: Loop, order: Sequence[Node], backward: set[Node]) -> set[Node]:
    """The results of a step's library calls, if they are so small that to record beats to call again."""
    found = {x for x in order if x.op is RESULT and x.args[0].op is CALL and x not in backward}
    found &= set(ordered(forward.outputs))
    most_steps = _SMALL_TAPES / max(sum(typical(x.nbytes) for x in found), 1)
    return found if 1 < typical(forward.length) <= most_steps else set()


def _small_reads(
    array: Node, chain: Collection[Node], order: Sequence[Node], backward: set[Node], outputs: Sequence[Node]
) -> _Plan | None:
    """The smaller values through which alone the adjoint sees `array`, if there are such."""
    large, reads = {array}, []
    for node in order:
        if large.isdisjoint(node.args):
            continue
        if node in backward:
            return None
        is_small = is_sparse(node, array) and not node.op.several_results
        if is_small or (node not in chain and _comes_with_a_write(node, chain)):
            reads.append(node)
        else:
            large.add(node)
    return _Plan(reads, {}) if large.isdisjoint(outputs) else None
