"""The correctly rounded sum along the last axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import add
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.host import host_routine


def _sum(row: list[float]) -> float:
    try:
        return math.fsum(row)
    except OverflowError:
        return math.inf
    except ValueError:  # infinities of both signs
        return math.nan


def _sums(x: NDArray[Any]) -> list[NDArray[Any]]:
    return [np.reshape([_sum(row) for row in x.reshape(-1, x.shape[-1]).tolist()], x.shape[:-1])]


def _rounded_sum(x: Node) -> Node:
    return reduce(add, x, [x.ndim - 1])


_EXACT_SUM = Routine(
    "exact_sum", host_routine(_sums), lambda site, moved: [_rounded_sum(moved)], batching="stacked"
)


def exact_sum(x: Node) -> Node:
    return _rounded_sum(x) if x.shape[-1] <= 2 else call(_EXACT_SUM, [x], [(x.shape[:-1], x.dtype)])[0]
