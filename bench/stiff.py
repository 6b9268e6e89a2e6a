"""Times gradients through stiff equations of 10,000 states, beside one solve by SciPy's sparse BDF.

python -m bench.stiff
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import jitgrad
from bench.workload import Array

STATES, SIDE = 10_000, 100
LINE = np.arange(1, STATES + 1) / (STATES + 1)
GRID = np.arange(1, SIDE + 1) / (SIDE + 1)


def heat(t: float, u: Array, rate: float) -> Array:
    padded = np.pad(u, 1)
    return rate * (STATES + 1) ** 2 * (padded[2:] - 2 * u + padded[:-2])


def brusselator(t: float, y: Array, rate: float) -> Array:
    """Two species that react and diffuse along a line."""
    u, v = y.reshape(2, -1)
    diffusion, reaction = rate * (len(u) + 1) ** 2 / 50, u * u * v
    spread_u, spread_v = (np.diff(np.pad(x, 1, constant_values=edge), 2) for x, edge in ((u, 1), (v, 3)))
    return np.concatenate(
        [1 + reaction - 4 * u + diffusion * spread_u, 3 * u - reaction + diffusion * spread_v]
    )


def fisher(t: float, y: Array, rate: float) -> Array:
    """Growth and diffusion on a square."""
    u = np.pad(y.reshape(SIDE, SIDE), 1)
    around = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]).ravel()
    return rate * (SIDE + 1) ** 2 / 10 * (around - 4 * y) + 5 * y * (1 - y)


class Problem(NamedTuple):
    field: Callable[[float, Array, float], Array]
    start: Array
    end: float


PROBLEMS = [
    Problem(heat, np.sin(np.pi * LINE), 0.1),
    Problem(brusselator, np.append(1 + np.sin(2 * np.pi * LINE[::2]), np.full(STATES // 2, 3.0)), 10.0),
    Problem(fisher, 0.3 * np.outer(np.sin(np.pi * GRID), np.sin(np.pi * GRID)).ravel(), 1.0),
]


def timed(f: Callable[[float], Any], rate: float) -> tuple[float, float, Any]:
    """The time that passed, that of all the threads, and the result."""
    start, used = time.perf_counter(), time.process_time()
    result = f(rate)
    return time.perf_counter() - start, time.process_time() - used, result


def compare(problem: Problem, rtol: float) -> bool:
    field, start, end = problem
    pattern = jitgrad.jacobian(field, 1, sparse=True)(0.0, start, 1.0) != 0

    def loss(rate: float) -> float:
        options = {
            "t_eval": [end],
            "args": (rate,),
            "rtol": rtol,
            "atol": rtol / 100,
            "jac_sparsity": pattern,
        }
        return np.mean(solve_ivp(field, (0, end), start, "BDF", **options).y ** 2)

    gradient = jitgrad.grad(loss)
    first, (ours, used, slope) = timed(gradient, 1.01)[0], min(timed(gradient, 1.0) for _ in range(2))
    (above, _, high), (below, _, low) = timed(loss, 1.02), timed(loss, 0.98)
    theirs, agree = min(above, below), abs((high - low) / 0.04 / slope - 1) < 0.05
    verdict = f"{ours / theirs:.1f} | {used / theirs:.1f}" if agree else "wrong |"
    print(
        f"| {field.__name__} | {rtol:g} | {first:.1f} | {ours * 1e3:,.0f} | {theirs * 1e3:,.0f} | {verdict} |"
    )
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.stiff", description=__doc__.splitlines()[0])
    parser.add_argument("--rtol", type=float, nargs="+", default=[1e-4, 1e-7])
    tolerances = parser.parse_args().rtol
    print("| Problem | rtol | First call, s | Gradient, ms | SciPy's solve, ms | Ratio | In CPU time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    agreements = [compare(problem, rtol) for problem in PROBLEMS for rtol in tolerances]
    return int(not all(agreements))


if __name__ == "__main__":
    raise SystemExit(main())
