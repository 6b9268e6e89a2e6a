"""Measures the CPU's tables of docs/performance.md, and writes them there with their charts.

All of them take about ten minutes on two cores, and need JAX and PyTorch.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import sys
from collections.abc import Callable, Iterable, Sequence

from bench import chart, dense, lengths, objectives
from bench.engines import ENGINES, installed
from bench.gpu import MANUAL, with_report
from bench.results import summary, table
from bench.running import race
from jitgrad.support.cores import usable_cores

SECONDS = 0.25  # on each measurement


def raced(suite: str, engines: Sequence[str], size: str = "cpu", is_charted: bool = False) -> str | None:
    """None if an engine failed, or an answer was wrong."""
    rows = race(size, suite, "", engines, SECONDS)
    text = f"{table(rows, first_calls=size == 'small')}\n\n{summary(rows)}"
    if any(row.fault for row in rows):
        print(text)
        return None
    if is_charted:
        chart.save(rows, size, suite, MANUAL.with_name(f"{suite}-{size}.png"))
    return f"{text} {_method(ENGINES[x].package for x in engines[1:])}"


def _method(packages: Iterable[str]) -> str:
    versions = " and ".join(f"{x} {importlib.metadata.version(x)}" for x in sorted(set(packages)))
    return f"On {usable_cores()} cores, with {versions}."


TABLES: dict[str, Callable[[], str | None]] = {
    "untuned": lambda: raced("untuned", list(ENGINES), is_charted=True),
    "gradients": lambda: raced("gradients", list(ENGINES), is_charted=True),
    "small": lambda: raced("gradients", ["jitgrad", "jax"], "small"),
    "objectives": lambda: f"{objectives.table()}\n\n{_method(['numpy', 'scipy'])}",
    "convolutions": lambda: raced("convolutions", ["jitgrad", "torch"], "cpu-float32"),
    "weak_spots": lambda: raced("weak_spots", ["jitgrad", "jax", "torch.compile"]),
    "dense": lambda: f"{dense.table()}\n\n{_method(['scipy'])}",
    "lengths": lambda: f"{lengths.table()}\n\n{_method(['numpy', 'scipy'])}",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TABLE", help=f"some of {', '.join(TABLES)}")
    names = parser.parse_args().names or list(TABLES)
    if set(names) - set(TABLES) or installed() != list(ENGINES):
        parser.error(f"install JAX and PyTorch, and choose from {', '.join(TABLES)}")
    for name in names:
        if (text := TABLES[name]()) is None:
            return 1
        print(text)
        MANUAL.write_text(with_report(MANUAL.read_text("utf-8"), text, f"<!-- {name} -->"), "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
