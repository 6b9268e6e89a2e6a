"""How much a trace has made, and the limit beyond which it is refused."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from jitgrad.ir.extents import typical
from jitgrad.ir.node import (
    Primitive,
    Shape,
    Source,
    current_source,
)
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.flow import Flow

MOST_NODES = 400_000  # that one trace may make, those of derivatives included
MOST_OPERATIONS = 120_000  # of the function's own, which take far longer to trace
_KERNELS, _KERNEL_SIZE = (REDUCE, MATMUL), 20  # these need loops of their own, which are slow to compile


class Budget:
    def __init__(self, flow: Flow, fail: Callable[[TraceError], NoReturn]) -> None:
        self._flow, self._fail = flow, fail
        self.operation_is_new = False  # an operation counts once it makes a node
        self.array_calls = 0  # those that make no new node count here too
        self.code_size = 0  # of all the nodes made so far, by their cost to compile
        self.sums = 0  # elements that their reductions and products give
        self._node_count = self._operation_count = 0
        self._nodes_by_line: Counter[Source | None] = Counter()

    def count(self, op: Primitive, shape: Shape) -> None:
        self.code_size += _KERNEL_SIZE if op in _KERNELS or op.several_results else 1
        self.sums += typical(math.prod(shape)) if op in _KERNELS else 0
        self._node_count += 1
        self._nodes_by_line[current_source.get()] += 1
        self._operation_count += self.operation_is_new
        self.operation_is_new = False
        if self._node_count > MOST_NODES or self._operation_count > MOST_OPERATIONS:
            self.refuse()

    @property
    def spent(self) -> tuple[int, int]:
        return self._node_count, self._operation_count

    def discount(self, spent: tuple[int, int]) -> None:
        """Do not count towards the limits what has been made since so much was `spent`."""
        self._node_count, self._operation_count = spent

    @property
    def fullness(self) -> float:
        """Its size, as a part of the greatest that is allowed."""
        return max(self._node_count / MOST_NODES, self._operation_count / MOST_OPERATIONS)

    def refuse(self) -> NoReturn:
        loop = self._flow.slowest_loop()
        error = TraceError(
            f"this function is too large to compile: it takes over {MOST_OPERATIONS:,} operations, or "
            f"over {MOST_NODES:,} elementary ones with its derivatives. "
            + (
                f"The loop here is unrolled, because {loop.cause}. Write"
                if loop
                else "If a loop is unrolled, write"
            )
            + " it with array operations, or with `jitgrad.scan` or `jitgrad.while_loop`. "
            "Otherwise transform its parts separately"
        )
        lines = (line for line, _ in self._nodes_by_line.most_common() if line)  # the one most at fault
        error.source = loop.source if loop else next(lines, error.source)
        self._fail(error)
