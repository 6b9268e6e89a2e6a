"""Closed graphs as functions of NumPy arrays, for code on the host to call while a program runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitgrad.backends.cpu import compile_graph
from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph

Array = NDArray[Any]


class Compiled:
    """It is compiled when it is first used, which may be never."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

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
