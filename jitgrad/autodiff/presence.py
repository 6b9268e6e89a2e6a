"""Tells no gradient from a gradient of zero, which terms that cancel and masks also give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from jitgrad.autodiff.activity import Activity, body_activity
from jitgrad.ir.addresses import in_range
from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.closures import applied
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import PUT
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Branching, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import base_of, keep_axes, reshape, varying_axes

Ways = Iterable[tuple[Node, Node]]  # nodes, each with the boolean scalar that says whether the walk is there
_BITS = 63  # of an int64, without its sign


def presence(output: Node, inputs: Sequence[Node], tests: Container[Node] = ()) -> list[Node]:
    """For each input, a boolean scalar: whether a backward walk from `output` gets there.

    It is a constant unless the way leads through a loop whose steps are not fixed, or through a branch: a
    `select` that is `Branching`, or on one of `tests`. Any other `select` only masks.
    """
    reached = _reach([(output, constant(True))], Activity([output], inputs), tests)
    return [reached[x] for x in inputs]


def _reach(starts: Ways, activity: Activity, tests: Container[Node]) -> Mapping[Node, Node]:
    reached: defaultdict[Node, Node] = defaultdict(lambda: constant(False))
    results: defaultdict[Node, dict[int, Node]] = defaultdict(dict)

    def arrive(ways: Ways) -> None:
        for node, condition in ways:
            reached[node] |= condition

    arrive(starts)
    for node, wanted in activity.flowing_to(activity.outputs).items():
        here = reached[node]
        if node.op is RESULT:
            results[node.args[0]][node.attrs] = here
        test = keep_axes(node.args[0], []) if node.op is select and not varying_axes(node.args[0]) else None
        if test is not None and (_is_branch(node) or test in tests or ~test in tests):
            arrive([(node.args[1], here & test), (node.args[2], here & ~test)])
        elif _may_drop(node):
            is_written = any_of(in_range(node.args[2:], node.shape))
            arrive([(node.args[0], here), (node.args[1], here & is_written)])
        elif node.op is LOOP and node.attrs.length == 1 and not node.attrs.exits:
            arrive(_through_step(node, results[node], activity, tests))
        elif node.op is LOOP and _has_choices(node):
            arrive(_through_loop(node, results[node], activity))
        else:
            arrive((x, here) for x in activity.sources(node, wanted))
    return reached


def _through_step(
    loop: Node, results: Mapping[int, Node], activity: Activity, tests: Container[Node]
) -> Iterator[tuple[Node, Node]]:
    (count, starts, sliced, invariants), body = loop.attrs.split(loop.args), loop.attrs.body
    given = (constant(0, INDEX), *starts, *(reshape(x, x.shape[1:]) for x in sliced), *invariants)
    outputs, is_taken = applied(body, given), count > 0
    yield from ((starts[n], here & ~is_taken) for n, here in results.items() if n < len(starts))
    ends = [(outputs[n], here & is_taken) for n, here in results.items()]
    # Inlining may simplify an operand away, so the walk goes on to the inputs, not just to the operands.
    inside = _reach(ends, Activity([y for y, _ in ends], activity.inputs), tests)
    yield from ((x, inside[x]) for x in activity.inputs)


def _is_branch(node: Node) -> bool:
    return node.op is select and isinstance(node.source, Branching)


def _may_drop(node: Node) -> bool:
    """A write in a branch is a `PUT` whose index is out of range if the branch is not taken."""
    return node.op is PUT and any(base_of(index).op is select for index in node.args[2:])


def _has_choices(loop: Node) -> bool:
    return not Loop.of(loop).is_full or any(
        _is_branch(x) or _may_drop(x) or (x.op is LOOP and _has_choices(x))
        for x in ordered(loop.attrs.body.outputs)
    )


def _through_loop(node: Node, results: Mapping[int, Node], outer: Activity) -> Iterator[tuple[Node, Node]]:
    """The loop runs again, with a set of bits for each output: the operands that it comes from."""
    forward = Loop.of(node)
    operands = {x: operand for x, operand in forward.operands.items() if outer.is_active(operand)}
    activity = body_activity(forward.next, forward.rows, operands)
    sources = {
        index: _reach([(y, constant(True))], activity, ())
        for index, y in enumerate(forward.outputs)
        if activity.is_active(y)
    }
    for first in range(0, len(operands), _BITS):
        bits = {x: constant(1 << n, INDEX) for n, x in enumerate(list(operands)[first : first + _BITS])}
        loop, none = forward.copy(), constant(0, INDEX)
        carried = {x: loop.carry(bits.get(x, none)) for x in forward.starts if activity.is_active(x)}
        sets = {index: carried[x] for index, x in enumerate(forward.starts) if x in carried}
        loop.next |= dict.fromkeys(carried.values(), none)
        for index, reached in sources.items():
            if index not in sets:  # a row, whose stack comes from what any step's does
                sets[index] = loop.carry(none)
            for x, origins in (bits | carried).items():
                loop.next[sets[index]] |= select(reached[x], origins, 0)
        finals = loop.close().finals
        for index in results.keys() & sets.keys():
            for x, bit in bits.items():
                yield base_of(operands[x]), results[index] & equal(finals[sets[index]] & bit, bit)
