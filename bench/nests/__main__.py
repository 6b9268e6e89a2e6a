"""Checks and times the value and gradient of twenty kernels that are written as plain loops.

    python -m bench.nests [NAME ...] [--larger] [--cpu-time]

Each is timed beside JAX, if that is installed, or with `--larger` beside itself on ten times the work.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import jitgrad
from bench.nests.problems import PROBLEMS, Arguments, Problem
from bench.workload import Array, Namespace

Clock = Callable[[], float]

WARM_SECONDS = 0.5  # by when the final code has replaced that of the first call


class Timing(NamedTuple):
    first: float
    warm: float
    gradients: Sequence[Array]


def loss_of(kernel: Callable[..., Array], xp: Namespace = np) -> Callable[..., Array]:
    return lambda *arguments: xp.sum(kernel(*arguments) ** 2)


def floats_among(arguments: Arguments) -> tuple[int, ...]:
    return tuple(position for position, x in enumerate(arguments) if x.dtype.kind == "f")


def timed(function: Callable[..., Any], arguments: Arguments, clock: Clock) -> Timing:
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < WARM_SECONDS:
        start = clock()
        _, gradients = function(*arguments)
        times.append(clock() - start)
    return Timing(times[0], min(times[1:]), gradients)


def is_right(problem: Problem, arguments: Arguments, gradients: Sequence[Array]) -> bool:
    """By a complex step through plain NumPy in a random direction, which is exact to rounding."""
    rng, moved, slope = np.random.default_rng(1), list(arguments), 0.0
    for position, gradient in zip(floats_among(arguments), gradients, strict=True):
        direction = rng.normal(size=gradient.shape)
        moved[position], slope = (
            arguments[position] + 1e-30j * direction,
            slope + np.sum(gradient * direction),
        )
    return bool(np.isclose(slope, loss_of(problem.kernel)(*moved).imag * 1e30, rtol=1e-8, atol=0))


def ours(problem: Problem, work: float, clock: Clock) -> tuple[Arguments, Timing, int]:
    """Also the bytes of scratch memory."""
    arguments = problem.arguments(np.random.default_rng(0), problem.size_for(work))
    function = jitgrad.value_and_grad(loss_of(problem.kernel), floats_among(arguments))
    timing = timed(function, arguments, clock)
    return arguments, timing, jitgrad.explain(function, *arguments).scratch_bytes


def in_jax(problem: Problem, arguments: Arguments, clock: Clock) -> Timing | None:
    if importlib.util.find_spec("jax") is None:
        return None
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    if (kernel := getattr(importlib.import_module("bench.nests.in_jax"), problem.name, None)) is None:
        return None
    function = jax.jit(jax.value_and_grad(loss_of(kernel, jax.numpy), floats_among(arguments)))
    return timed(lambda *x: jax.block_until_ready(function(*x)), jax.device_put(arguments), clock)


def beside_jax(problems: Sequence[Problem], clock: Clock) -> bool:
    print("| Kernel | Size | First call, s | Warm, ms | JAX, ms | Lead |\n|---|--:|--:|--:|--:|--:|")
    leads, all_right = [], True
    for problem in problems:
        arguments, timing, _ = ours(problem, 1, clock)
        peer, cells = in_jax(problem, arguments, clock), "| |"
        if peer:
            leads.append(peer.warm / timing.warm)
            cells = f"{peer.warm * 1e3:.2f} | {leads[-1]:.1f} |"
        if not all(is_right(problem, arguments, x.gradients) for x in (timing, peer) if x):
            cells, all_right = "| wrong |", False
        print(
            f"| {problem.name} | {problem.size} | {timing.first:.2f} | {timing.warm * 1e3:.3f} | {cells}",
            flush=True,
        )
    if leads:
        print(f"\nLead on {len(leads)} kernels, as a geometric mean: {statistics.geometric_mean(leads):.1f}.")
    return all_right


def beside_larger(problems: Sequence[Problem], clock: Clock) -> bool:
    print(
        "| Kernel | Size | First call, s | Warm, ms | Growth | Scratch, MB | Growth |\n|---"
        + "|--:" * 6
        + "|"
    )
    all_right = True
    for problem in problems:
        _, usual, usual_bytes = ours(problem, 1, clock)
        arguments, timing, scratch = ours(problem, 10, clock)
        growth = f"{timing.warm / usual.warm:.1f}"
        if not is_right(problem, arguments, timing.gradients):
            growth, all_right = "wrong", False
        times = f"{timing.first:.2f} | {timing.warm * 1e3:.2f} | {growth}"
        memory = f"{scratch / 1e6:.1f} | {scratch / usual_bytes:.1f}"
        print(f"| {problem.name} | {problem.size_for(10)} | {times} | {memory} |", flush=True)
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.nests", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--larger", action="store_true", help="compare with ten times the work")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    options = parser.parse_args()
    if unknown := set(options.names).difference(names := [problem.name for problem in PROBLEMS]):
        parser.error(f"no kernel {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    problems = [problem for problem in PROBLEMS if problem.name in (options.names or names)]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITGRAD_CACHE_DIR"] = cache
        if options.cpu_time:
            os.environ["JITGRAD_NUM_THREADS"] = "1"
        jitgrad.grad(np.sum)(np.ones(20))  # starts the compiler
        compare = beside_larger if options.larger else beside_jax
        return int(not compare(problems, time.process_time if options.cpu_time else time.perf_counter))


if __name__ == "__main__":
    sys.exit(main())
