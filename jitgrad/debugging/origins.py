"""Follows the NaNs in a graph's results back, element by element, to the operations that made them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import CONSTANT, VARIABLE
from jitgrad.ir.library import CALL, RESULT, result
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import INDEX, Derived, Node, Primitive, Source
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW

Mask = NDArray[np.bool_]
Test = Callable[[Any], Any]  # which elements are bad: NaN, or not finite
# From a node, a test, the node's elements under suspicion and its operands' values: the elements of each
# operand that feed those, and which of the suspects no bad element feeds.
Rule = Callable[..., tuple[Sequence[Any], Any]]


class Origin(NamedTuple):
    """Where a NaN first appears: in an operation on other numbers, an input, or a constant."""

    node: Node
    source: Source | None
    element: tuple[int, ...]
    is_nan: bool  # or else it is an infinity, which leads to one
    operands: tuple[Any, ...] = ()  # for an elementwise operation
    steps: tuple[int, ...] = ()  # of the loops around it, outermost first

    @property
    def is_derivative(self) -> bool:
        return isinstance(self.source, Derived)


def _elementwise(node: Node, is_bad: Test, suspects: Mask, *arrays: Any) -> tuple[Sequence[Any], Any]:
    feeding = [suspects & is_bad(x) for x in arrays]
    if node.op is select:
        feeding = [feeding[0], feeding[1] & arrays[0], feeding[2] & ~arrays[0]]
    return feeding, suspects & ~np.any(feeding, axis=0)


def _moved(node: Node, is_bad: Test, suspects: Mask, *arrays: Any) -> tuple[Sequence[Any], Any]:
    """The same move, made with each element's number in place of its value, shows where it went."""
    moved, numbered, start = arrays[: 1 + (node.op in (UPDATE, PUT))], [], 1
    for x in moved:
        numbered.append(np.arange(start, start + x.size).reshape(x.shape))
        start += x.size
    is_feeding = np.zeros(start, bool)
    is_feeding[np.asarray(node.op.evaluate(node, *numbered, *arrays[len(moved) :]))[suspects]] = True
    return [is_feeding[numbers] for numbers in numbered], False


def _reduced(node: Node, is_bad: Test, suspects: Mask, x: Any) -> tuple[Sequence[Any], Any]:
    axes = node.attrs[1]
    return [np.expand_dims(suspects, axes)], suspects & ~is_bad(x).any(axes)


def _scattered(node: Node, is_bad: Test, suspects: Mask, x: Any, *indices: Any) -> tuple[Sequence[Any], Any]:
    spoilt = is_bad(node.op.evaluate(node, np.where(is_bad(x), np.nan, 1), *indices))
    return [GATHER.evaluate(node, suspects, *indices)], suspects & ~spoilt


def _product(
    node: Node, is_bad: Test, suspects: Mask, a: Any, b: Any, *masks: Any
) -> tuple[Sequence[Any], Any]:
    a_live, b_live = masks or (np.ones(a.shape, bool), np.ones(b.shape, bool))

    def any_term(left: Mask, right: Mask) -> Mask:
        return left.astype(np.float32) @ right.astype(np.float32) > 0

    spoilt = any_term(is_bad(a) & a_live, b_live) | any_term(a_live, is_bad(b) & b_live)
    feeding = [any_term(suspects, b_live.mT) & a_live, any_term(a_live.mT, suspects) & b_live]
    return feeding, suspects & ~spoilt


_RULES: dict[Primitive, Rule] = {
    **dict.fromkeys((VIEW, RESHAPE, UPDATE, GATHER, PUT), _moved),
    REDUCE: _reduced,
    SCATTER: _scattered,
    MATMUL: _product,
    MASKED_MATMUL: _product,
}


class _Search:
    """One walk back through a graph whose `values` are all known. `found` is filled latest first."""

    def __init__(self, values: dict[Node, Any], is_bad: Test, steps: tuple[int, ...] = ()) -> None:
        self.values, self.is_bad, self.steps = values, is_bad, steps
        self.found: list[Origin] = []
        self.suspects: dict[Node, Mask] = {}
        self.first_user: dict[Node, Source | None] = {}

    def suspect(self, node: Node, mask: Any, source: Source | None) -> None:
        if (mask := mask & self.is_bad(self.values[node])).any():
            self.suspects[node] = mask | self.suspects.get(node, False)
            self.first_user[node] = source or self.first_user.get(node)

    def origin(self, node: Node, source: Source | None, made: Mask) -> Origin:
        index = tuple(map(int, np.unravel_index(np.argmax(made), node.shape)))
        operands = [self.values[x][index].item() for x in node.args if isinstance(node.op, Elementwise)]
        return Origin(
            node, source, index, bool(np.isnan(self.values[node][index])), tuple(operands), self.steps
        )

    def walk(self, roots: Sequence[Node]) -> None:
        of_results: dict[Node, dict[int, Mask]] = {}
        for node in sorted(ordered(roots), key=lambda x: -x.serial):
            source = node.source or self.first_user.get(node)
            if node in of_results:
                follow = self._call if node.op is CALL else self._loop
                for operand, mask, user in follow(node, of_results.pop(node)):
                    self.suspect(operand, mask, user)
            elif node not in self.suspects or node.op is VARIABLE:
                continue
            elif node.op is CONSTANT:  # one node serves every use of a constant, so its own line says nothing
                self.found.append(self.origin(node, self.first_user[node], self.suspects[node]))
            elif node.op is RESULT:
                of_results.setdefault(node.args[0], {})[node.attrs] = self.suspects[node]
            else:
                self._single(node, self.first_user[node] if node.op is VIEW else source)

    def _single(self, node: Node, source: Source | None) -> None:
        rule = _elementwise if isinstance(node.op, Elementwise) else _RULES[node.op]
        feeding, made = rule(node, self.is_bad, self.suspects[node], *(self.values[x] for x in node.args))
        for operand, mask in zip(node.args, feeding, strict=False):
            self.suspect(operand, mask, source)
        if np.any(made):
            self.found.append(self.origin(node, source, made))

    def _call(self, node: Node, suspects: dict[int, Mask]) -> Iterator[tuple[Node, Any, Source | None]]:
        if not any(self.is_bad(self.values[x]).any() for x in node.args):
            self.found.append(self.origin(result(node, min(suspects)), node.source, suspects[min(suspects)]))
        return ((x, True, node.source) for x in node.args)

    def _loop(self, node: Node, suspects: dict[int, Mask]) -> Iterator[tuple[Node, Any, Source | None]]:
        region, body = node.attrs, node.attrs.body
        _, carries, sliced, invariants = region.split([self.values[x] for x in node.args])
        binders, operands = region.split(body.inputs), region.split(node.args)
        positions, entries = range(int(self.values[node][-1])), []
        for t in reversed(positions) if region.reverse else positions:
            given = (np.array(t, INDEX), *carries, *(x[t, ...] for x in sliced), *invariants)
            entries.append((t, dict(zip(body.inputs, given, strict=True))))
            carries = evaluate(body.outputs[: region.carries], dict(entries[-1][1]))
        carried = {index: (mask, node.source) for index, mask in suspects.items() if index < region.carries}
        rows = {index: mask for index, mask in suspects.items() if index >= region.carries}
        for t, values in reversed(entries):
            seeds = carried | {index: (mask[t], node.source) for index, mask in rows.items() if mask[t].any()}
            roots = [body.outputs[index] for index in seeds]
            evaluate(roots, values := dict(values))
            step = _Search(values, self.is_bad, (*self.steps, t) if region.length > 1 else self.steps)
            for root, seed in zip(roots, seeds.values(), strict=True):
                step.suspect(root, *seed)
            step.walk(roots)
            # Making the loop has reordered the nodes of its body, so their lines tell which came first.
            earliest = {x.node: x for x in step.found}.values()
            self.found += sorted(earliest, key=lambda x: x.source or ("", 0), reverse=True)
            reached = {x: (mask, step.first_user[x]) for x, mask in step.suspects.items()}
            carried = {index: reached[x] for index, x in enumerate(binders.carries) if x in reached}
            for x, operand in zip(binders.slices, operands.slices, strict=True):
                if x in reached:
                    mask = np.zeros(operand.shape, bool)
                    mask[t] = reached[x][0]
                    yield operand, mask, reached[x][1]
            pairs = zip(binders.invariants, operands.invariants, strict=True)
            yield from ((operand, *reached[x]) for x, operand in pairs if x in reached)
        yield from ((operands.carries[index], *seed) for index, seed in carried.items())


def first_origin(roots: Sequence[Node], inputs: Mapping[Node, Any]) -> Origin | None:
    """The earliest origin of a NaN that reaches `roots`. Inputs come first, and derivatives last.

    A derivative multiplies its slopes long after it has made them, so there the infinite one is to blame.
    """
    evaluate(roots, values := dict(inputs))

    def earliest(is_bad: Test) -> Origin | None:
        search = _Search(values, is_bad)
        for root in roots:
            search.suspect(root, np.isnan(values[root]), None)
        with np.errstate(all="ignore"):
            search.walk(roots)
        given = [
            search.origin(x, search.first_user[x], search.suspects[x]) for x in inputs if x in search.suspects
        ]
        made = min(reversed(search.found), key=lambda x: x.is_derivative, default=None)
        return next(iter(given), made)

    origin = earliest(np.isnan)
    return earliest(lambda x: ~np.isfinite(x)) if origin and origin.is_derivative else origin
