"""All that needs a real GPU, in the time allowed: the tests, `compute-sanitizer` on some of them, and races.

Each result is saved as it comes, in a folder named after the commit and the card, and another run carries on
from there. Once all has passed, the report replaces the one in docs/performance.md.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from bench.engines import installed
from bench.results import Comparison, summary, table
from bench.running import ROOT, measure, recorded, run_within
from bench.workload import SETTINGS, select

MANUAL, MARK = ROOT / "docs/performance.md", "<!-- bench.gpu -->"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not slow"]
SAMPLE = [f"tests/cuda_backend/test_{name}.py" for name in ("workloads", "graphs", "segments", "products")]
RACES = [("cuda", "gradients"), ("cuda", "sciences"), ("cuda-small", "gradients")]
TESTS_SHARE, SANITIZER_SHARE = 0.4, 0.1  # of the time, at most


def _output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def _sanitizer() -> str | None:
    """That of a toolkit, or of NVIDIA's wheel."""
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/compute-sanitizer")
    return shutil.which("compute-sanitizer", path=os.pathsep.join([*map(str, wheels), *os.get_exec_path()]))


def checked(command: list[str], log: Path, seconds: float) -> str:
    """The verdict on a command, which is not run again once it has passed."""
    passed = log.with_suffix(".passed")
    if not passed.exists():
        print(f"Writing {log}", file=sys.stderr)
        with log.open("w") as output:
            if (status := run_within(seconds, command, stdout=output, stderr=output)) != 0:
                return "unfinished" if status is None else "failed"
        passed.touch()
    return "passed"


def raced(folder: Path, size: str, suite: str, engines: list[str]) -> tuple[str, str]:
    """The verdict on the records so far, and their table."""
    found = {engine: recorded(folder / f"{suite}-{size}-{engine}") for engine in engines}
    rows = [
        Comparison(
            x, {engine: found[engine].get(x.name, "failed") for engine in engines}, SETTINGS[size].tolerance
        )
        for x in select(suite)
    ]
    is_whole = all(row.lead for row in rows)
    verdict = (
        "failed" if any(row.fault == "wrong" for row in rows) else "passed" if is_whole else "unfinished"
    )
    return verdict, f"{table(rows)}\n\n{summary(rows)}"


def with_report(manual: str, report: str, mark: str = MARK) -> str:
    before, _, after = manual.split(mark)
    return f"{before}{mark}\n{report}\n{mark}{after}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu")
    options = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        parser.error("there is no nvidia-smi, and so no GPU. `python -m bench.counts` needs none")
    engines = [engine for engine in installed() if engine != "torch"]
    if "jax" not in engines or (sanitizer := _sanitizer()) is None:
        parser.error("it needs JAX and compute-sanitizer, which .ci/gpu installs")

    seconds = 60 * options.minutes
    deadline, commit = time.monotonic() + seconds, _output("git", "describe", "--always", "--exclude=*")
    if changes := _output("git", "stash", "create"):  # a commit of the edits, which it stores nowhere
        commit += f"+{_output('git', 'rev-parse', '--short', changes + '^{tree}')}"
    card = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()[0]
    folder = options.folder.resolve() / re.sub(r"\W+", "-", f"{commit} {card}")
    folder.mkdir(parents=True, exist_ok=True)
    verdicts = dict.fromkeys(["tests", "compute-sanitizer"], "unfinished")

    def saved() -> str:
        tables = []
        for size, suite in RACES:
            name = f"`python -m bench {size} --suite {suite}`"
            verdicts[name], rows = raced(folder, size, suite, engines)
            tables.append(f"{name}:\n\n{rows}")
        lines = "\n".join(f"- {name}: {verdict}" for name, verdict in verdicts.items())
        report = "\n\n".join([f"Commit `{commit}`, on an {card}:", lines, *tables])
        (folder / "report.md").write_text(report + "\n", encoding="utf-8")
        return report

    memcheck = [sanitizer, "--error-exitcode=1", "--target-processes=all", "--report-api-errors=no"]
    for name, command, share in [
        ("tests", [*PYTEST, "-n", "auto"], TESTS_SHARE),
        ("compute-sanitizer", [*memcheck, *PYTEST, "-n", "auto", *SAMPLE], SANITIZER_SHARE),
    ]:
        verdicts[name] = checked(command, folder / f"{name}.log", share * seconds)
        saved()
    for engine in engines:  # the slowest to compile comes last
        for size, suite in RACES:
            records = folder / f"{suite}-{size}-{engine}"
            left = ",".join(x.name for x in select(suite) if not (records / x.name).exists())
            if left and time.monotonic() < deadline:
                measure(engine, size, suite, left, 0.2, records, deadline - time.monotonic())
                saved()

    print(report := saved())
    if set(verdicts.values()) != {"passed"}:
        print(f"\nThe logs are in {folder}. Run this again to carry on.")
        return 1
    MANUAL.write_text(with_report(MANUAL.read_text(encoding="utf-8"), report), encoding="utf-8")
    print(f"\nWrote this into {MANUAL}. The README quotes it, and names the commit.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
