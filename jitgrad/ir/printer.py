"""Graphs as text, one node to a line."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.leaves import CONSTANT, constant_array
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import UPDATE, VIEW, Walk, uniform_value


def render(graph: Graph) -> str:
    """The graph, with the user's line beside each node that starts one. `i0, i1, ...` index a window."""
    names = {node: f"x{number}" for number, node in enumerate(graph.inputs)}
    header = f"graph({', '.join(f'{names[x]}: {_type(x)}' for x in graph.inputs)}):"
    lines = [header, *_statements(graph, names, itertools.count(), "    ")]
    lines += [f"    fail if {names[failed]}, with {names[detail]}" for failed, detail in graph.checks]
    lines.append(f"    return {', '.join(names[x] for x in graph.outputs)}")
    return "\n".join(lines)


def _statements(graph: Graph, names: dict[Node, str], numbers: Iterator[int], indent: str) -> Iterator[str]:
    source = None
    for node in ordered(graph.roots, set(graph.inputs)):
        if (fill := uniform_value(node)) is not None:
            names[node] = str(fill)
            continue
        names[node] = f"v{next(numbers)}"
        annotation = "" if node.op.several_results else f": {_type(node)}"
        line = f"{indent}{names[node]}{annotation} = {_expression(node, names)}"
        if node.source is not None and node.source != source:
            source = node.source
            line = f"{line:<72}  # {os.path.basename(source.file)}:{source.line}"
        yield line
        if node.op is LOOP:
            yield from _body(node.attrs, [names[x] for x in node.args], numbers, indent + "    ")


def _body(region: Region, operands: Sequence[str], numbers: Iterator[int], indent: str) -> Iterator[str]:
    position, carries, slices, invariants = region.split(region.body.inputs)
    given = region.split(operands)
    names = {position: f"t{next(numbers)}", **dict(zip(invariants, given.invariants, strict=True))}
    names.update((x, f"{array}[{names[position]}]") for x, array in zip(slices, given.slices, strict=True))
    yield f"{indent}position {names[position]}"
    for carry, start in zip(carries, given.carries, strict=True):
        names[carry] = f"c{next(numbers)}"
        yield f"{indent}carry {names[carry]}: {_type(carry)} from {start}"
    yield from _statements(region.body, names, numbers, indent)
    outputs = [names[x] for x in region.body.outputs]
    for word, listed in (("next", outputs[: region.carries]), ("rows", outputs[region.carries :])):
        if listed:
            yield f"{indent}{word} {', '.join(listed)}"


def _type(node: Node) -> str:
    dtype = "bool" if node.dtype.kind == "b" else f"{node.dtype.kind}{8 * node.dtype.itemsize}"
    return f"{dtype}{list(node.shape)}" if node.shape else dtype


def _walk(walk: Walk) -> str:
    if walk.axis is None:
        return str(walk.start)
    term = f"i{walk.axis}" if abs(walk.step) == 1 else f"{abs(walk.step)}*i{walk.axis}"
    return f"{walk.start} {'-' if walk.step < 0 else '+'} {term}" if walk.start or walk.step < 0 else term


def _expression(node: Node, names: Mapping[Node, str]) -> str:
    name, operands = node.op.name, [names[x] for x in node.args]
    if node.op in (VIEW, UPDATE):
        seen = f"{operands[0]}[{', '.join(map(_walk, node.attrs))}]"
        return seen if node.op is VIEW else f"update({seen}, {operands[1]})"
    if node.op is CONSTANT:
        return " ".join(
            np.array2string(constant_array(node), threshold=8, edgeitems=2, separator=", ").split()
        )
    if node.op is RESULT:
        return f"{operands[0]}.{node.attrs}"
    if node.op is LOOP:
        manner = ", reversed" * node.attrs.reverse + ", while the first carry holds" * node.attrs.exits
        return f"loop({operands[0]} of {node.attrs.length} steps{manner}):"
    if node.op is REDUCE:
        name = f"reduce_{node.attrs[0].name}"
        operands.append(f"axes={list(node.attrs[1])}")
    elif node.op is SCATTER:
        name = f"scatter_{node.attrs.name}"
    elif node.op is CALL:
        name = f"call {node.attrs.routine.name}"
        operands += [f"{option}={value!r}" for option, value in node.attrs.options]
    return f"{name}({', '.join(operands)})"
