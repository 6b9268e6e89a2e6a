"""Moves the elementwise work that follows a matrix product into the product's own kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.ir.arithmetic import bitcast, copysign
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered, rebuilt, uses
from jitgrad.ir.leaves import CONSTANT, VARIABLE
from jitgrad.ir.library import CALL, RESULT, Routine, call
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.views import base_of, uniform_value
from jitgrad.schedule.products import PRODUCT
from jitgrad.schedule.target import Target

LONGEST, MOST_OPERANDS = 32, 6  # nodes, and arrays beside the product's own


@dataclass(frozen=True)
class Epilogue:
    """How the last of `steps` is made of a `product`, of constants and of `others`, which are operands."""

    product: Node
    others: tuple[Node, ...]
    steps: tuple[Node, ...]


def _run(*arguments: Any, **options: Any) -> None:
    raise TypeError("only a back end that asked for an epilogue runs one")


# Takes the two factors and the epilogue's others. It gives the epilogue's value, and maybe the product too.
FINISHED_PRODUCT = Routine("matmul", _run)


def _is_broadcast(x: Node) -> bool:
    return 16 * typical(base_of(x).size) <= typical(x.size)


def _is_finishable(x: Node, target: Target) -> bool:
    if x.op is not RESULT or getattr(x.args[0].attrs, "routine", None) is not PRODUCT:
        return False
    return target.takes_epilogue(tuple(map(typical, x.shape)), typical(x.args[0].args[0].shape[-1]), x.dtype)


def _epilogue(
    end: Node, made: Container[Node], position: Mapping[Node, int], target: Target
) -> Epilogue | None:
    """That of the last product which `end` is made of, if all else that it reads is at hand by then."""
    steps, leaves, pending = set[Node](), set[Node](), [end]
    while pending and len(steps) <= LONGEST:
        if not isinstance((node := pending.pop()).op, Elementwise) or node in made:
            leaves.add(node)
        elif node not in steps:
            steps.add(node)
            pending += node.args
    arrays = sorted((x for x in leaves if uniform_value(x) is None), key=position.__getitem__)
    computed = [x for x in arrays if base_of(x).op not in (VARIABLE, CONSTANT)]
    if pending or not steps or not computed or len(arrays) > 1 + MOST_OPERANDS:
        return None
    product = max(computed, key=lambda x: position[base_of(x)])
    if not _is_finishable(product, target) or end.dtype != product.dtype:
        return None
    others = tuple(x for x in arrays if x is not product)
    is_at_hand = all(
        base_of(x) is not product and (base_of(x).op is RESULT or base_of(x) in made or _is_broadcast(x))
        for x in computed
        if x is not product
    )
    is_plain = not any(x.dtype.char in "eFD" or x.op in (bitcast, copysign) for x in (*steps, *leaves))
    return (
        Epilogue(product, others, tuple(sorted(steps, key=position.__getitem__)))
        if is_at_hand and is_plain
        else None
    )


def with_epilogues(roots: Sequence[Node], target: Target) -> list[Node]:
    """They make values that must be in memory anyway: the results, and the operands of library calls."""
    order = ordered(roots) if uses(roots, CALL) else []
    if not any(_is_finishable(node, target) for node in order):
        return list(roots)
    position = {node: number for number, node in enumerate(order)}
    readers = Counter([*roots, *(x for node in order for x in node.args)])
    stored = {base_of(x) for x in (*roots, *(x for node in order if node.op is CALL for x in node.args))}
    found: dict[Node, tuple[Epilogue, bool]] = {}  # by product, with whether it has other readers
    made = set[Node]()  # for all their readers. The others of a product that is kept compute theirs again
    for end in (x for x in order if x in stored and isinstance(x.op, Elementwise)):
        if (epilogue := _epilogue(end, made, position, target)) is None or epilogue.product in found:
            continue
        inner, reads = {epilogue.product}, Counter(x for step in epilogue.steps for x in step.args)
        for step in epilogue.steps[:-1]:
            inner.update([] if inner.isdisjoint(step.args) else [step])
        is_kept = any(readers[x] > reads[x] for x in inner)
        if not is_kept or all(map(_is_broadcast, epilogue.others)):
            found[epilogue.product] = epilogue, is_kept
            made.update([] if is_kept else [end])

    new: dict[Node, Node] = {}
    finished: dict[Node, Node] = {}

    def in_memory(x: Node) -> Node:
        base = base_of(x)
        there = finished.get(base) or new.get(base, base)
        return there if x is base else rebuilt(x, (there,))

    for node in order:
        operands = tuple(map(in_memory if node.op is CALL else new.__getitem__, node.args))
        new[node] = finished[node] if node in made else rebuilt(node, operands)
        if node in found:
            epilogue, is_kept = found[node]
            operands = tuple(map(in_memory, (*node.args[0].args, *epilogue.others)))
            with at_source(node.source):
                results = call(
                    FINISHED_PRODUCT, operands, [(node.shape, node.dtype)] * (1 + is_kept), epilogue=epilogue
                )
            finished[epilogue.steps[-1]], new[node] = results[0], results[-1]
    return list(map(in_memory, roots))
