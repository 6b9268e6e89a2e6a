"""Times jitgrad beside the peers that are installed, checks its answers against theirs, and prints a table.

Each engine has a process to itself, and starts with empty caches. A run of all the workloads with all the
engines also draws its chart into docs/. The exit status is 1 if an engine fails or an answer is wrong.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from bench import chart
from bench.engines import installed
from bench.results import Comparison, Outcome, summary, table
from bench.running import ROOT, measure, recorded
from bench.workload import SETTINGS, select


def outcomes_of(engine: str, options: argparse.Namespace) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as records:
        measure(engine, options.size, options.suite, options.only, options.seconds, Path(records))
        return recorded(Path(records))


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
        workloads = select(options.suite, options.only)
    except ValueError as error:
        parser.error(str(error))

    setting = SETTINGS[options.size]
    measured = {engine: outcomes_of(engine, options) for engine in engines}
    comparisons = []
    for workload in workloads:
        outcomes = {engine: measured[engine].get(workload.name, "failed") for engine in engines}
        comparisons.append(Comparison(workload, outcomes, setting.tolerance))
    print(f"\n{table(comparisons)}\n\n{summary(comparisons)}")

    path = options.chart
    if path is None and not options.only and not options.engines and any(row.lead for row in comparisons):
        path = ROOT / "docs" / f"{options.suite}-{options.size}.png"
    if path:
        is_sweep = options.suite == "sweep"
        scale = "small " if setting.scale == "small" else "large "
        inputs = "" if is_sweep else scale
        title = f"{options.suite.capitalize()} on the {'GPU' if setting.on_gpu else 'CPU'}"
        draw = chart.draw_sweep if is_sweep else chart.draw
        draw(comparisons, f"{title}, {inputs}{setting.dtype} inputs", path)
        print(f"Drew {path}")
    return int(any(row.fault for row in comparisons))


if __name__ == "__main__":
    sys.exit(main())
