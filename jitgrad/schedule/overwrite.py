"""Decides which updates happen in place.

A `PUT`, an `UPDATE` or a loop's carry may take over the memory of the array that it starts from, if all
other readers of that array can run first. Those readers are then explicit dependencies of the update.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from jitgrad.ir.addresses import are_aligned
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered, uses
from jitgrad.ir.indexing import GATHER, PUT
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.region import LOOP, Region, start_of
from jitgrad.ir.node import Node
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW
from jitgrad.schedule.tasks import is_tiny

# The searches for cycles may visit this many nodes, and this many more for each update. One that would
# need more leaves its update a copy, so that the time stays linear in the graph.
FIRST_VISITS, VISITS_PER_UPDATE = 200_000, 300
NEARLY_ALL = (
    0.9  # of an array. A stencil that writes so much is one pass into a second buffer, or two in place
)
LONGEST_UPDATE = 50  # nodes between the read of an element and its write


def starts_from(node: Node) -> Node | None:
    """The array of which `node` changes only a part."""
    if node.op in (PUT, UPDATE):
        return node.args[0]
    start = start_of(node)
    return start if start and node.attrs in updated_in_part(node.args[0].attrs) else None


@functools.lru_cache(maxsize=64)
def updated_in_part(region: Region) -> frozenset[int]:
    """The carries of a loop that each step changes only in part. One write of nearly all does not count."""
    found = set()
    for number, binder in enumerate(region.split(region.body.inputs).carries):
        node = last = region.body.outputs[number]
        while (base := starts_from(node)) is not None:
            node = base
        is_single = last.op is UPDATE and last.args[0] is binder and typical(region.length) > 1
        is_whole = is_single and typical(last.args[1].size) >= NEARLY_ALL * typical(binder.size)
        if node is binder and not is_tiny(binder.shape) and not is_whole:
            found.add(number)
    return frozenset(found)


class Overwrites:
    """`base[node]` is the node whose memory it takes; `waits[step]` are the readers that must run before."""

    def __init__(self, roots: Sequence[Node], owned: Container[Node]) -> None:
        self.base: dict[Node, Node] = {}
        self.waits: dict[Node, list[Node]] = defaultdict(list)
        if not owned and not uses(roots, PUT, LOOP):
            return
        order = ordered(roots)
        self._roots, self._visits_left = set(roots), FIRST_VISITS
        self._position = {node: position for position, node in enumerate(order)}
        self._users: dict[Node, list[Node]] = defaultdict(list)
        # The positions of a step, and of a later one that it awaits.
        self._late_waits: list[tuple[int, int]] = []
        for node in order:
            for operand in node.args:
                self._users[operand].append(node)
        self._taken = taken = set(roots)
        for node in order:
            base = starts_from(node)
            if base is None or base in taken or is_tiny(base.shape):
                continue
            in_memory = base in owned or base in self.base or base.op in (PUT, RESULT)
            # A plain update of a value that is not in memory anyway is better fused, as a select.
            computed = bool(base.args) and base.op not in (VIEW, RESHAPE) and node.op is not UPDATE
            is_ours = base.op is not VARIABLE or base in owned
            if (in_memory or computed) and is_ours and self._claim(node, base):
                taken.add(base)
        for step, base in self.base.items():
            self._wait_for_later_readers(step.args[0] if step.op is RESULT else step, base)

    def origin(self, node: Node) -> Node:
        while node in self.base:
            node = self.base[node]
        return node

    def _claim(self, node: Node, base: Node) -> bool:
        step = node.args[0] if node.op is RESULT else node
        readers = list(self._readers(base))
        readers.remove(step)
        if self._any_may_need(readers, step):
            return False
        self.base[node] = base
        self.waits[step] += readers
        self._note_waits(step, readers)
        return True

    def _note_waits(self, step: Node, readers: Sequence[Node]) -> None:
        if (last := max(map(self._position.__getitem__, readers), default=0)) > self._position[step]:
            self._late_waits.append((self._position[step], last))
            self._late_waits.sort()

    def _wait_for_later_readers(self, step: Node, base: Node) -> None:
        """What a step waits for is stored, so it had better wait for a sum than for its terms."""
        pending, waits, seen = self.waits[step][::-1], [], set()
        while pending:
            if (reader := pending.pop()) in seen:
                continue
            seen.add(reader)
            users = list(dict.fromkeys(self._users[reader]))
            if self._only_feeds(reader, step, base):
                continue
            if step in users or not self._fuses_into(reader, users) or self._any_may_need(users, step):
                waits.append(reader)
            else:
                pending += users
        self.waits[step] = waits
        self._note_waits(step, waits)

    def _fuses_into(self, node: Node, users: Sequence[Node]) -> bool:
        is_light = node.op in (GATHER, VIEW) or isinstance(node.op, Elementwise)
        if not is_light or is_tiny(node.shape) or node in self._taken:
            return False
        size = typical(node.size)
        return not any(x.op.several_results or (typical(x.size) > size and x.op is not PUT) for x in users)

    def _only_feeds(self, reader: Node, step: Node, base: Node) -> bool:
        """Whether each element that it reads of `base` goes only into a value that is stored after that."""
        if step.op is not PUT or reader.op is not GATHER or reader.args[0] is not base:
            return False
        is_one_write = not reader.shape and not step.args[1].shape  # which follows all its reads
        if not is_one_write and (is_tiny(reader.shape) or not are_aligned(reader.args[1:], step.args[2:])):
            return False
        made = [reader]
        for node in made:  # which grows
            if node in self._roots or node in step.args[2:] or len(made) > LONGEST_UPDATE:
                return False
            made += [x for x in dict.fromkeys(self._users[node]) if x is not step and x not in made]
        return all(isinstance(x.op, Elementwise) for x in made[1:])

    def _readers(self, base: Node) -> Iterator[Node]:
        pending = [base]
        while pending:
            for user in self._users[pending.pop()]:
                if user.op in (VIEW, RESHAPE):
                    pending.append(user)
                if user.op not in (VIEW, RESHAPE) or user in self._roots:
                    yield user

    def _any_may_need(self, readers: Sequence[Node], step: Node) -> bool:
        floor = self._position[step]  # nothing before it can lead to `step`
        for position, awaited in reversed(self._late_waits):
            floor = min(floor, position) if awaited >= floor else floor
        pending, seen = list(readers), set(readers)
        self._visits_left += VISITS_PER_UPDATE
        while pending:
            node = pending.pop()
            if node is step or not self._visits_left:
                return True
            self._visits_left -= 1
            fresh = {x for x in (*node.args, *self.waits.get(node, ())) if self._position[x] >= floor} - seen
            seen |= fresh
            pending += fresh
        return False
