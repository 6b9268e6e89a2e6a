"""Times one engine, in a process of its own that starts with empty caches."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.results import Comparison, Outcome
from bench.workload import SETTINGS, select

ROOT = Path(__file__).parents[1]
CACHES = ("JITGRAD", "NUMBA", "CUPY", "TRITON")


def run_within(seconds: float | None, command: list[str], **options: Any) -> int | None:
    """The exit status, or `None` if time ran out. No worker of the command is left to disturb a timing."""
    if seconds is None:
        return subprocess.run(command, cwd=ROOT, **options).returncode
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **options) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def measure(
    engine: str, size: str, suite: str, only: str, seconds: float, records: Path, limit: float | None = None
) -> None:
    """Spends `seconds` on each workload, and leaves a file for it in `records`."""
    print(f"Timing {engine}", file=sys.stderr)
    records.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, "CUDA_CACHE_PATH": cache}
        environment |= {f"{owner}_CACHE_DIR": cache for owner in CACHES}
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", cache)  # naming one saves minutes of compiling
        command = [sys.executable, "-m", "pytest", "bench", "-q", "--tb=short", "--disable-warnings"]
        command += [f"--size={size}", f"--suite={suite}", f"--only={only}"]
        command += [f"--engine={engine}", f"--records={records}", f"--benchmark-max-time={seconds}"]
        command += ["--benchmark-min-rounds=3", "--benchmark-quiet"]
        run_within(limit, command, env=environment, stdout=sys.stderr)


def recorded(records: Path) -> dict[str, Outcome]:
    return {path.name: pickle.loads(path.read_bytes()) for path in records.glob("*")}


def race(size: str, suite: str, only: str, engines: Sequence[str], seconds: float) -> list[Comparison]:
    measured = {}
    for engine in engines:
        with tempfile.TemporaryDirectory() as records:
            measure(engine, size, suite, only, seconds, Path(records))
            measured[engine] = recorded(Path(records))
    return [
        Comparison(
            x,
            {engine: measured[engine].get(x.name, "failed") for engine in engines},
            SETTINGS[size].tolerance,
        )
        for x in select(suite, only)
    ]
