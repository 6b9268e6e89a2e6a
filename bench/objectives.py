"""What a value and gradient cost, in plain NumPy evaluations, on the objectives of tests/objectives.

Run `python -m bench.objectives [NAME ...]`. Each call is at a new point, as under an optimiser.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import jitgrad
from bench.results import markdown
from jitgrad.backends.cpu.loader import finish_compiling
from tests.objectives import PROBLEMS, direction, moved, problem

SECONDS_PER_TIMING = 0.1
FEWEST_CALLS = 3
WARMING_CALLS = 3  # in which a counter or a branch may first prove to change
STEP = 0.05


@dataclass(frozen=True)
class Timing:
    """Times in seconds."""

    first_call: float
    numpy: float
    gradient: float

    @property
    def ratio(self) -> float:
        return self.gradient / self.numpy


def points_near(start: Any) -> Iterator[Any]:
    rng = np.random.default_rng(1)
    while True:
        yield moved(start, direction(start, rng), STEP)


def seconds(function: Callable[[Any], Any], point: Any) -> float:
    began = time.perf_counter()
    function(point)
    return time.perf_counter() - began


def mean_seconds(function: Callable[[Any], Any], start: Any) -> float:
    """The mean and not the least, so that tracing again at some of the points counts."""
    points = points_near(start)
    for _ in range(WARMING_CALLS):
        function(next(points))
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS_PER_TIMING
    while len(times) < FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(seconds(function, next(points)))
    return statistics.fmean(times)


def measure(name: str) -> Timing:
    objective, start = problem(name)
    plain = mean_seconds(objective, start)
    compiled = jitgrad.value_and_grad(objective)
    first = seconds(compiled, start)
    finish_compiling()
    return Timing(first, plain, mean_seconds(compiled, start))


def first_call(name: str) -> float:
    objective, start = problem(name)
    objective(start)
    return seconds(jitgrad.value_and_grad(objective), start)


def _in_new_process(measuring: Callable[[str], Any], cache: str) -> list[Any]:
    setting = "JITGRAD_CACHE_DIR", cache
    with multiprocessing.get_context("spawn").Pool(1, _set_variable, setting) as pool:
        return pool.map(measuring, PROBLEMS)


def _set_variable(name: str, value: str) -> None:
    os.environ[name] = value


def table() -> str:
    """Quantiles over all the objectives, for the manual."""
    with tempfile.TemporaryDirectory() as cache:
        timings, later = _in_new_process(measure, cache), _in_new_process(first_call, cache)
    rows = [[f"{len(timings)} objectives", "Geometric mean", "Median", "Nine in ten", "Most"]]
    for label, values in (
        ("Value and gradient, in NumPy evaluations", [x.ratio for x in timings]),
        ("First call with an empty cache, s", [x.first_call for x in timings]),
        ("First call in a later process, s", later),
    ):
        figures = statistics.geometric_mean(values), *np.quantile(values, [0.5, 0.9, 1])
        rows.append([label, *(f"{x:.2g}" for x in figures)])
    return markdown(rows)


def report(names: list[str]) -> None:
    print("| Objective | First call, s | NumPy value, us | Value and gradient, us | Ratio |")
    print("|---|--:|--:|--:|--:|")
    timings = []
    for name in names:
        timings.append(row := measure(name))
        cells = f"{row.first_call:.2f} | {row.numpy * 1e6:,.0f} | {row.gradient * 1e6:,.0f} | {row.ratio:.3f}"
        print(f"| {name} | {cells} |", flush=True)
    first = statistics.geometric_mean(row.first_call for row in timings)
    ratio = statistics.geometric_mean(row.ratio for row in timings)
    print(f"| **Geometric mean** | {first:.2f} | | | **{ratio:.3f}** |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.objectives", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the objectives to time (default: all)")
    parser.add_argument("--cache", help="a disk cache to keep, so that a second run shows a later process")
    options = parser.parse_args()
    names = options.names or list(PROBLEMS)
    if unknown := [name for name in names if name not in PROBLEMS]:
        parser.error(f"unknown objective {', '.join(unknown)}; choose from {', '.join(PROBLEMS)}")
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["JITGRAD_CACHE_DIR"] = options.cache or empty_cache
        report(names)


if __name__ == "__main__":
    main()
