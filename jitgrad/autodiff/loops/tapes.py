"""What a loop's adjoint needs to have recorded of the forward sweep."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jitgrad.ir.extents import typical
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import PUT
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP, is_sparse
from jitgrad.ir.node import Node
from jitgrad.ir.views import UPDATE

TAPE_BUDGET = 1 << 30  # bytes; a loop whose tapes would be larger checkpoints itself
_SMALL_TAPES = 1 << 25


def written_arrays(loop: Loop) -> set[Node]:
    """Every version, within a step, of the carries that a step only writes parts of."""
    found = set()
    for carry, version in loop.next.items():
        versions = [version]
        while (earlier := _before(versions[-1])) is not None:
            versions.append(earlier)
        if versions[-1] is carry and carry.shape:
            found.update(versions)
    return found


def _before(version: Node) -> Node | None:
    if version.op is PUT or (version.op is UPDATE and is_sparse(version.args[1], version)):
        return version.args[0]
    if version.op is RESULT and (loop := version.args[0]).op is LOOP and version.attrs < loop.attrs.carries:
        return loop.args[1 + version.attrs]
    return None


def choose_tapes(forward: Loop, outputs: Sequence[Node], changing: Collection[Node]) -> list[Node]:
    """The nodes of `forward`'s body to record, so that the adjoint's `outputs` need none of its carries.

    `changing` are the arrays that this loop, or one around it, writes in place. A loop of one step needs
    no tape but for these, as its carries are its starts.
    """
    order = ordered(outputs)
    known = {forward.position, *forward.operands}
    backward = dependents(order, (x for x in order if x.op is VARIABLE and x not in known))
    tapes = _library_results(forward, order, backward)
    order = ordered(outputs, tapes)
    for source in (*forward.starts, *forward.invariants):
        is_carried = source in forward.starts and forward.length > 1
        if is_carried or source in changing:
            reads = _small_reads(source, order, backward, outputs) if source.shape else None
            if reads is not None:
                tapes.update(reads)
            elif is_carried:
                tapes.add(source)
    used = (*outputs, *(x for node in ordered(outputs, tapes) for x in node.args))
    return [x for x in dict.fromkeys(used) if x in tapes]


def _library_results(forward: Loop, order: Sequence[Node], backward: set[Node]) -> set[Node]:
    """The results of a step's library calls, if they are so small that to record beats to call again."""
    found = {x for x in order if x.op is RESULT and x.args[0].op is CALL and x not in backward}
    found &= set(ordered(forward.outputs))
    return (
        found
        if 1 < typical(forward.length) <= _SMALL_TAPES / max(sum(typical(x.nbytes) for x in found), 1)
        else set()
    )


def _small_reads(
    array: Node, order: Sequence[Node], backward: set[Node], outputs: Sequence[Node]
) -> list[Node] | None:
    """The small values through which alone the adjoint sees `array`, if they are less than all of it."""
    large, reads = {array}, []
    for node in order:
        if large.isdisjoint(node.args):
            continue
        if node in backward:
            return None
        if is_sparse(node, array) and not node.op.several_results:
            reads.append(node)
        else:
            large.add(node)
    return (
        reads
        if large.isdisjoint(outputs) and sum(typical(x.size) for x in reads) < typical(array.size)
        else None
    )


def exceeds_budget(tapes: Sequence[Node], length: int) -> bool:
    return length * sum(typical(x.nbytes) for x in tapes) > TAPE_BUDGET
