"""Prints the verdict on each case of the survey, and what its gradient costs in plain evaluations.

Run `python -m bench.packages [WORD ...]` to take the cases whose round or name holds one of the words.
`requirements.txt` in this folder lists the packages. A case whose package is missing is left out.
"""

import argparse
import collections
import inspect
import pkgutil
import signal
import statistics
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import jitgrad

Case = Callable[[], tuple[Callable[[Any], Any], Any]]

PATIENCE = 120  # seconds of CPU time
SPREAD = 0.02  # of the points around the start, in proportion to it
CALLS = 8  # at new points, after which a function that is still traced again counts as slow


class Result(NamedTuple):
    verdict: str
    cost: float | None = None
    detail: str = ""


class OutOfTime(BaseException):
    pass


def cases() -> Iterator[tuple[str, str, Case]]:
    for entry in pkgutil.iter_modules(import_module(__package__).__path__):
        if entry.name.startswith("round"):
            module = import_module(f"{__package__}.{entry.name}")
            for name, case in list(vars(module).items()):
                if inspect.isfunction(case) and case.__module__ == module.__name__ and name[0] != "_":
                    yield entry.name, name, case


def is_right(f: Callable[[Any], Any], x: Any, value: Any, gradient: Any) -> bool:
    """Against the plain value, and against extrapolated differences at the best of three steps."""

    def central(step: float) -> Any:
        return np.array([(f(x + step * way) - f(x - step * way)) / (2 * step) for way in np.diag(x)])

    slopes = gradient * x
    estimates = ((4 * central(step) - central(2 * step)) / 3 for step in (1e-4, 1e-6, 3e-3))
    is_close = any(np.max(abs(slopes - y)) <= 1e-4 * np.max(abs(y)) for y in estimates)
    return bool(np.isclose(value, f(x), rtol=1e-7, atol=0) and is_close)


def judge(f: Callable[[Any], Any], start: Any) -> Result:
    rng, both = np.random.default_rng(0), jitgrad.value_and_grad(f)
    points = start * (1 + SPREAD * rng.uniform(-1, 1, (2 * CALLS, len(start))))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", jitgrad.PerformanceWarning)
        for x in points[:2]:
            value, gradient = both(x.copy())
            if not is_right(f, x, value, gradient):
                return Result("NaN" if np.isnan(gradient).any() else "WRONG", detail=f"{value}, {gradient}")
        for x in points[2:CALLS]:
            both(x.copy())
        traces = len(both.dispatcher.variants)
        times = [[seconds(g, x) for x in points[CALLS:]] for g in (both, f)]
    cost = statistics.median(times[0]) / statistics.median(times[1])
    if caught:
        return Result("slow", cost, f"{caught[0].filename}:{caught[0].lineno}: {caught[0].message}")
    if len(both.dispatcher.variants) - traces > CALLS / 2:
        return Result("slow", cost, "it is traced again at most points")
    return Result("compiled", cost)


def seconds(function: Callable[[Any], Any], x: Any) -> float:
    start = time.perf_counter()
    function(x.copy())
    return time.perf_counter() - start


def give_up(*_: object) -> None:
    raise OutOfTime


def stay_offline() -> None:
    """Some packages look for data or updates as they are imported."""
    for name in ("getaddrinfo", "gethostbyname", "socket.connect", "socket.connect_ex"):
        mock.patch(f"socket.{name}", side_effect=ConnectionError("the survey uses no network")).start()


def run(case: Case, shows_errors: bool) -> Result | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            f, start = case()
    except ModuleNotFoundError:
        return None
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        return judge(f, np.array(start, float))
    except (Exception, OutOfTime) as error:
        if shows_errors:
            traceback.print_exc()
        verdict = "refused" if isinstance(error, jitgrad.TraceError) else "failed"
        return Result(verdict, detail=f"{type(error).__name__}: {error}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--errors", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    stay_offline()
    rounds: dict[str, list[Result]] = collections.defaultdict(list)
    for round_name, name, case in cases():
        is_wanted = not options.words or any(word in f"{round_name} {name}" for word in options.words)
        if is_wanted and (result := run(case, options.errors)) is not None:
            rounds[round_name].append(result)
            cost = "" if result.cost is None else f"{result.cost:.3g}"
            print(f"{name:36} {result.verdict:9} {cost:8} {result.detail}", flush=True)
    for round_name, results in rounds.items():
        counts = ", ".join(
            f"{n} {verdict}" for verdict, n in collections.Counter(x.verdict for x in results).items()
        )
        costs = [x.cost for x in results if x.verdict == "compiled" and x.cost]
        mean = f". Those compiled cost {statistics.geometric_mean(costs):.3g} evaluations" if costs else ""
        print(f"{round_name}: of {len(results)} cases, {counts}{mean}")


if __name__ == "__main__":
    main()
