"""Times jitgrad beside the peers that are installed, checks its answers against theirs, and prints a table.

Each engine has a process to itself, and starts with empty caches. The exit status is 1 if an engine fails
or an answer is wrong. `python -m bench.report` writes such tables into the manual.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from bench import chart
from bench.engines import installed
from bench.results import summary, table
from bench.running import ROOT, race
from bench.workload import SETTINGS, select


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("size", choices=SETTINGS)
    suites = [path.stem for path in (ROOT / "bench/suites").glob("[!_]*.py")]
    parser.add_argument("--suite", choices=suites, default="gradients")
    parser.add_argument("--only", default="", help="workloads or families, separated by commas")
    parser.add_argument("--engines", help=f"some of {','.join(installed())}")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each measurement")
    parser.add_argument("--chart", type=Path, help="draw the chart into this file")
    options = parser.parse_args()
    engines = options.engines.split(",") if options.engines else installed()
    if absent := set(engines) - set(installed()):
        parser.error(f"no engine {', '.join(sorted(absent))}; choose from {', '.join(installed())}")
    try:
        select(options.suite, options.only)
    except ValueError as error:
        parser.error(str(error))

    comparisons = race(options.size, options.suite, options.only, engines, options.seconds)
    print(f"\n{table(comparisons)}\n\n{summary(comparisons)}")

    if options.chart:
        chart.save(comparisons, options.size, options.suite, options.chart)
    return int(any(row.fault for row in comparisons))


if __name__ == "__main__":
    sys.exit(main())
