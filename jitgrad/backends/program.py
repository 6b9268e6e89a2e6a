"""What every back end makes of a graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jitgrad.schedule.plan import Kernel, Plan

Run = Callable[..., tuple[Any, ...] | None]


@dataclass(frozen=True)
class Program:
    """A compiled graph, for inputs of given shapes, dtypes and strides.

    `run(*inputs)` gives a tuple of fresh outputs, or raises `CheckFailed`. It checks the inputs itself,
    and returns `None`, having done nothing, if one is not exactly what it was compiled for: an aligned
    array of the device's own type. A 0-d input may also be a NumPy scalar of its dtype, or a Python
    `float`, `int`, `bool` or `complex` for float64, int64, bool and complex128. On the CPU, 0-d
    outputs are NumPy scalars. An output that the graph `writes` to an input may be that very input,
    overwritten once every check has passed: it must be a writeable array that overlaps no other input.
    """

    run: Run
    plan: Plan
    code: dict[Kernel, str]
    kept_bytes: int = 0  # of scratch that stays allocated between calls, until `release`
    release: Callable[[], None] = lambda: None
    reload: Callable[[Plan], Run] | None = None  # gives the `run` of another plan with the same kernels
    is_recalled: bool = False  # from the disk cache, so that it has no `code`, and its kernels are empty
