"""Comparing the engines' measurements, and the table of them."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy

from bench.workload import Workload


class Measurement(NamedTuple):
    seconds: float  # the median of warm calls
    first_call: float
    answer: list[Any]


Outcome = Measurement | Literal["missing", "failed"]


def _relative_error(found: list[Any], expected: list[Any]) -> float:
    if [x.shape for x in found] != [x.shape for x in expected]:
        return math.inf
    norm = numpy.linalg.norm
    errors = [norm(x - y) / (norm(y) or 1.0) for x, y in zip(found, expected, strict=True)]
    return float(numpy.max(errors))  # the builtin would pass over a NaN


@dataclass
class Comparison:
    """How each engine did on one workload."""

    workload: Workload
    outcomes: dict[str, Outcome]
    tolerance: float

    def __post_init__(self) -> None:
        self.peers = {name: x for name, x in self.outcomes.items() if isinstance(x, Measurement)}
        self.ours = self.peers.pop("jitgrad", None)

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].seconds)

    @property
    def error(self) -> float | None:
        """How far jitgrad's answer is from the nearest peer's: in float32, peers differ among themselves."""
        if self.ours is None or not self.peers:
            return None
        return min(_relative_error(self.ours.answer, peer.answer) for peer in self.peers.values())

    @property
    def fault(self) -> str | None:
        if "failed" in self.outcomes.values():
            return "failed"
        return "wrong" if self.error is not None and not self.error < self.tolerance else None

    @property
    def lead(self) -> float | None:
        """The fastest peer's time over jitgrad's, if every engine ran and the answer is right."""
        if self.ours is None or not self.peers or self.fault:
            return None
        return self.peers[self.fastest_peer].seconds / self.ours.seconds

    @property
    def verdict(self) -> str:
        if self.lead is not None:
            return f"{self.lead:.2f}x"
        return self.fault or ("missing" if self.ours is None else "no peer")


def summary(comparisons: list[Comparison]) -> str:
    leads = [row.lead for row in comparisons if row.lead is not None]
    if not leads:
        return "No workload was compared."
    return (
        f"Compared {len(leads)} of {len(comparisons)} workloads. Lead: "
        f"geometric mean {statistics.geometric_mean(leads):.2f}x, worst {min(leads):.2f}x."
    )


def table(comparisons: list[Comparison], first_calls: bool = True) -> str:
    def cell(outcome: Outcome) -> str:
        if isinstance(outcome, str):
            return outcome
        return f"{outcome.seconds * 1e6:,.1f}" + first_calls * f" ({outcome.first_call:.2f})"

    rows = [["µs" + first_calls * " (first call, s)", *comparisons[0].outcomes, "error", "lead"]]
    for row in comparisons:
        error = "" if row.error is None else f"{row.error:.0e}"
        rows.append([row.workload.name, *map(cell, row.outcomes.values()), error, row.verdict])
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """A table, with its heads in the first row, that also reads well in a terminal."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows = [rows[0], ["-" * first, *("-" * (width - 1) + ":" for width in widths)], *rows[1:]]
    lines = (" | ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    return "\n".join(f"| {line} |" for line in lines)
