"""Times the `loops` workloads as plain `for` loops beside their `scan` forms, and first calls by length.

python -m bench.loops [small|cpu|cuda|cuda-small]
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

import jitgrad
from bench.engines import Jitgrad
from bench.workload import SETTINGS, Array, Setting, Tree, Workload, select


def ode_fit(theta: Array, counted: Array) -> Array:
    def slopes(prey: Array, predators: Array) -> Tree:
        return (
            theta[0] * prey - theta[1] * prey * predators,
            theta[2] * prey * predators - theta[3] * predators,
        )

    prey, predators, dt, errors = theta[4], theta[5], 0.01, []
    for count in counted:
        a = slopes(prey, predators)
        b = slopes(prey + dt / 2 * a[0], predators + dt / 2 * a[1])
        c = slopes(prey + dt / 2 * b[0], predators + dt / 2 * b[1])
        d = slopes(prey + dt * c[0], predators + dt * c[1])
        prey = prey + dt / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
        predators = predators + dt / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
        errors.append((prey - count) ** 2)
    return np.mean(errors)


def garch(theta: Array, returns: Array) -> Array:
    variance = np.empty_like(returns)
    variance[0] = theta[3]
    for t in range(1, len(returns)):
        variance[t] = theta[0] + theta[1] * returns[t - 1] ** 2 + theta[2] * variance[t - 1]
    return 0.5 * np.mean(np.log(variance) + returns**2 / variance)


def diffusion(diffusivity: Array, initial: Array, observed: Array, intervals: Array) -> Array:
    field = initial.copy()
    for dt in intervals:
        vertical = np.roll(field, 1, 0) + np.roll(field, -1, 0)
        laplacian = vertical + np.roll(field, 1, 1) + np.roll(field, -1, 1) - 4.0 * field
        field += dt * (diffusivity * laplacian + field * (1.0 - field))
    return np.mean((field - observed) ** 2)


PLAIN = {"ode_fit": ode_fit, "garch": garch, "diffusion": diffusion}


def fastest(functions: list[Callable[..., Any]], arguments: list[Any]) -> list[float]:
    """The best time of each. They take turns, so that a busy machine slows them alike."""
    timers = [timeit.Timer(lambda f=f: f(*arguments)) for f in functions]
    number = max(1, round(0.005 / timers[0].timeit(1)))
    rounds = [[timer.timeit(number) / number for timer in timers] for _ in range(25)]
    return list(np.min(rounds, axis=0))


def compare(workload: Workload, setting: Setting) -> bool:
    engine, sizes = Jitgrad(setting.on_gpu), workload.sizes[setting.scale]
    problem = workload.build(np, np.random.default_rng(0), *sizes, scan=jitgrad.scan)
    arguments = [engine.place(x.astype(setting.dtype), False) for x in (problem.parameters, *problem.data)]
    functions = [engine.value_and_grad(loss) for loss in (problem.loss, PLAIN[workload.name])]
    answers = ([engine.fetch(x) for x in optree.tree_leaves(f(*arguments))] for f in functions)
    agree = all(
        np.linalg.norm(a - b) <= setting.tolerance * np.linalg.norm(a) for a, b in zip(*answers, strict=True)
    )
    scanned, plain = fastest(functions, arguments)
    verdict = f"{plain / scanned:.2f}" if agree else "wrong"
    print(f"| {workload.name} | {scanned * 1e6:,.1f} | {plain * 1e6:,.1f} | {verdict} |")
    return agree


def first_call(steps: int) -> float:
    theta, returns = np.array([0.1, 0.1, 0.7, 1.0]), np.random.default_rng(0).standard_normal(steps)
    start = time.perf_counter()
    jitgrad.value_and_grad(garch)(theta, returns)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.loops", description=__doc__.splitlines()[0])
    parser.add_argument("size", choices=SETTINGS, nargs="?", default="cpu")
    setting = SETTINGS[parser.parse_args().size]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITGRAD_CACHE_DIR"] = cache
        print("| Workload | scan, µs | for, µs | Ratio |\n|---|--:|--:|--:|")
        agreements = [compare(workload, setting) for workload in select("gradients", "loops")]
        print("\n| Steps of garch on the CPU | First call at this length, ms |\n|--:|--:|")
        for steps in (100, 10_000, 1_000_000):
            print(f"| {steps:,} | {first_call(steps) * 1e3:.0f} |")
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
