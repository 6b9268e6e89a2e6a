"""Measures the CPU's tables of docs/performance.md, and writes them there with their charts.

All of them take about five minutes on two cores, and need JAX and PyTorch.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
import time
from typing import NamedTuple

from bench import chart, dense
from bench.engines import ENGINES, installed
from bench.gpu import MANUAL, with_report
from bench.results import summary, table
from bench.running import race
from jitgrad.support.cores import usable_cores

SECONDS = 0.25  # on each measurement


class Race(NamedTuple):
    size: str
    suite: str
    engines: tuple[str, ...] = tuple(ENGINES)
    is_charted: bool = False


RACES = {
    "untuned": Race("cpu", "untuned", is_charted=True),
    "gradients": Race("cpu", "gradients", is_charted=True),
    "small": Race("small", "gradients", ("jitgrad", "jax")),
    "convolutions": Race("cpu-float32", "convolutions", ("jitgrad", "torch")),
    "weak_spots": Race("cpu", "weak_spots", ("jitgrad", "jax", "torch.compile")),
}


def raced(size: str, suite: str, engines: tuple[str, ...], is_charted: bool) -> str | None:
    """None if an engine failed, or an answer was wrong."""
    rows = race(size, suite, "", engines, SECONDS)
    print(text := f"{table(rows)}\n\n{summary(rows)} ")
    if any(row.fault for row in rows):
        return None
    if is_charted:
        chart.save(rows, size, suite, MANUAL.with_name(f"{suite}-{size}.png"))
    return text


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    tables = [*RACES, "dense"]
    parser.add_argument("names", nargs="*", metavar="TABLE", help=f"some of {', '.join(tables)}")
    parser.add_argument("--cpu-time", action="store_true", help="on one core, for a busy Linux machine")
    options = parser.parse_args()
    if set(options.names) - set(tables) or installed() != list(ENGINES):
        parser.error(f"install JAX and PyTorch, and choose from {', '.join(tables)}")
    if options.cpu_time:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ["PYTEST_ADDOPTS"] = "--benchmark-timer=time.process_time"
    method = (
        "CPU time on one core of a busy machine"
        if options.cpu_time
        else f"Elapsed time on {usable_cores()} cores"
    )

    failures = 0
    for name in options.names or tables:
        if name in RACES:
            text, peers = raced(*RACES[name]), {ENGINES[x].package for x in RACES[name].engines[1:]}
        else:
            text, peers = (
                dense.table(time.process_time if options.cpu_time else time.perf_counter) + "\n\n",
                {"scipy"},
            )
        if text is None:
            failures += 1
            continue
        versions = " and ".join(f"{x} {importlib.metadata.version(x)}" for x in sorted(peers))
        text = f"{text}{method}, with {versions}."
        MANUAL.write_text(with_report(MANUAL.read_text("utf-8"), text, f"<!-- {name} -->"), "utf-8")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
