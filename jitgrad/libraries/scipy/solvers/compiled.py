"""Closed graphs as functions of NumPy arrays, for code on the host to call while a program runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitgrad.backends.cpu import compile_graph
from jitgrad.backends.program import Program
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.extents import Extent
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.lengths import Length, lengths_in
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.tracer.trace import current_trace

Array = NDArray[Any]


def _lengths_in(value: object) -> Iterator[Length]:
    if isinstance(value, tuple):
        yield from (length for item in value for length in _lengths_in(item))
    elif type(value) is Extent:
        yield from lengths_in(value)


class Compiled:
    """It is compiled when it is first used, which may be never. It serves one set of lengths."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes = with_bodies(ordered([*graph.inputs, *inline_custom(graph.roots)]))
        numbers = tuple((x.shape, x.attrs.length if x.op is LOOP else x.attrs) for x in nodes)
        if extents := [length.extent for length in set(_lengths_in(numbers))]:
            current_trace().lengths.pin(sum(extents[1:], extents[0]))

    @functools.cached_property
    def _program(self) -> Program:
        return compile_graph(self.graph, [np.empty(x.shape, np.uint8).strides for x in self.graph.inputs])

    def given(self, operands: Sequence[ArrayLike]) -> Callable[..., tuple[Array, ...]]:
        """A function of the graph's first inputs, with these values for its last ones."""
        count = len(self.graph.inputs) - len(operands)
        fixed = self._packed(operands, count)

        def run(*arguments: ArrayLike) -> tuple[Array, ...]:
            outputs = self._program.run(*self._packed(arguments, 0), *fixed)
            assert outputs is not None
            return outputs

        return run

    def _packed(self, arrays: Sequence[ArrayLike], first: int) -> list[Array]:
        pairs = zip(arrays, self.graph.inputs[first:], strict=False)
        return [np.array(x, binder.dtype, order="C").reshape(binder.shape) for x, binder in pairs]
