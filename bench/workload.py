"""What a benchmark is made of."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy

# Each engine has its own NumPy namespace, array type and `scan`.
Namespace = Any
Array = Any
Tree = Any  # an array, or a container of them
Scan = Callable[..., Any]


class Setting(NamedTuple):
    """Where and at which of its sizes a workload runs."""

    scale: str
    on_gpu: bool
    dtype: str
    tolerance: float  # on the relative error of each result, by norm

    def cast(self, x: Array) -> Array:
        return numpy.asarray(x, self.dtype) if x.dtype.kind == "f" else x


SETTINGS = {
    "small": Setting("small", False, "float64", 1e-9),
    "cpu": Setting("cpu", False, "float64", 1e-9),
    "cpu-float32": Setting("cpu", False, "float32", 1e-4),
    "cuda": Setting("cuda", True, "float32", 1e-4),
    "cuda-small": Setting("small", True, "float32", 1e-4),
}


class Problem(NamedTuple):
    """`loss(parameters, *data)`, to be differentiated in its parameters."""

    loss: Callable[..., Any]
    parameters: Any
    data: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Workload:
    """`build(np, rng, *size)` gives a `Problem` whose loss is written with the engine's own `np`.

    If it `scans`, it also takes the engine's `scan`, by keyword. `task` names the method of an engine that
    makes the function to time.
    """

    build: Callable[..., Problem]
    family: str
    sizes: dict[str, tuple[int, ...]]
    scans: bool
    task: str = "value_and_grad"
    prefix: str = ""  # tells apart the tasks that share a problem

    @property
    def name(self) -> str:
        return self.prefix + self.build.__name__

    def taking(self, task: str, **sizes: tuple[int, ...]) -> Workload:
        """The same problem, for another task."""
        return replace(self, task=task, family=task, sizes=self.sizes | sizes, prefix=f"{task}_")


def workload(
    family: str, *, scans: bool = False, task: str = "value_and_grad", **sizes: tuple[int, ...]
) -> Callable[[Callable[..., Problem]], Workload]:
    return lambda build: Workload(build, family, sizes, scans, task)


def select(suite: str, only: str = "") -> list[Workload]:
    """The workloads of bench/suites/SUITE.py, or those of them whose name or family is in `only`."""
    module = importlib.import_module(f"bench.suites.{suite}")
    found = [value for value in vars(module).values() if isinstance(value, Workload)]
    wanted = set(filter(None, only.split(",")))
    known = {label for entry in found for label in (entry.name, entry.family)}
    if wanted - known:
        raise ValueError(
            f"no workload {', '.join(sorted(wanted - known))}; choose from {', '.join(sorted(known))}"
        )
    return [entry for entry in found if not wanted or wanted & {entry.name, entry.family}]
