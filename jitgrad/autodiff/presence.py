"""Tells no gradient from a gradient of zero, which terms that cancel and masks also give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from jitgrad.autodiff.activity import Activity
from jitgrad.ir.arithmetic import select
from jitgrad.ir.graph import substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops import LOOP
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import keep_axes, reshape, varying_axes

Ways = Iterable[tuple[Node, Node]]  # nodes, each with the boolean scalar that says whether the walk is there


def presence(output: Node, inputs: Sequence[Node], tests: Container[Node] = ()) -> list[Node]:
    """For each input, a boolean scalar: whether a backward walk from `output` gets there.

    It is a constant unless the way leads through a branch: a loop of at most one step, or a `select` on
    one of `tests`. Any other `select` only masks.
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
        if test is not None and (test in tests or ~test in tests):
            arrive([(node.args[1], here & test), (node.args[2], here & ~test)])
        elif node.op is LOOP and node.attrs.length == 1 and not node.attrs.exits:
            arrive(_through_step(node, results[node], activity, tests))
        else:
            arrive((x, here) for x in activity.sources(node, wanted))
    return reached


def _through_step(
    loop: Node, results: Mapping[int, Node], activity: Activity, tests: Container[Node]
) -> Iterator[tuple[Node, Node]]:
    (count, starts, sliced, invariants), body = loop.attrs.split(loop.args), loop.attrs.body
    given = (constant(0, INDEX), *starts, *(reshape(x, x.shape[1:]) for x in sliced), *invariants)
    outputs, is_taken = substitute(body.outputs, dict(zip(body.inputs, given, strict=True))), count > 0
    yield from ((starts[n], here & ~is_taken) for n, here in results.items() if n < len(starts))
    ends = [(outputs[n], here & is_taken) for n, here in results.items()]
    # Inlining may simplify an operand away, so the walk goes on to the inputs, not just to the operands.
    inside = _reach(ends, Activity([y for y, _ in ends], activity.inputs), tests)
    yield from ((x, inside[x]) for x in activity.inputs)
