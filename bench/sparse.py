"""Times sparse Jacobians and Hessians, beside CasADi's if it is installed, and checks that they agree.

python -m bench.sparse [--only NAME,NAME]

CasADi runs the same NumPy function on its scalar symbols, and writes into a buffer that it is given.
jitgrad's time includes making the SciPy matrix, and its first call starts from an empty cache.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import Delaunay

import jitgrad
from bench.workload import Array

rng = np.random.default_rng(0)


def cart_and_pole(state: Array, force: Array) -> Array:
    _, angle, speed, spin = state
    sine, cosine = np.sin(angle), np.cos(angle)
    acceleration = (force + sine * (0.15 * spin**2 + 2.9 * cosine)) / (1 + 0.3 * sine * sine)
    return np.stack([speed, spin, acceleration, -2 * (acceleration * cosine + 9.8 * sine)])


def collocation(z: Array) -> Array:
    """The defects of the Hermite-Simpson rule, with four states and a force at each knot."""
    knots, h = z.reshape(-1, 5).T, 0.002
    states, forces = knots[:4], knots[4]
    left, right = cart_and_pole(states[:, :-1], forces[:-1]), cart_and_pole(states[:, 1:], forces[1:])
    halfway = (states[:, :-1] + states[:, 1:]) / 2 + h / 8 * (left - right)
    middle = cart_and_pole(halfway, (forces[:-1] + forces[1:]) / 2)
    return (states[:, 1:] - states[:, :-1] - h / 6 * (left + 4 * middle + right)).T.ravel()


MULTIPLIERS = rng.normal(size=4000)


def lagrangian(z: Array) -> Array:
    return np.sum(z[4::5] ** 2) + np.sum(MULTIPLIERS * collocation(z))


CAMERA, POINT = rng.integers(30, size=10_000), np.arange(10_000) % 2500


def bundle_adjustment(x: Array) -> Array:
    """Where 30 cameras, each with a rotation, a position and a lens, see 2,500 points."""
    camera, point = x[:270].reshape(30, 9)[CAMERA].T, x[270:].reshape(-1, 3)[POINT].T
    angle = np.sqrt(np.sum(camera[:3] ** 2, axis=0))
    axis = camera[:3] / angle
    parallel = axis * np.sum(axis * point, axis=0)
    cross = axis[[1, 2, 0]] * point[[2, 0, 1]] - axis[[2, 0, 1]] * point[[1, 2, 0]]
    turned = parallel + np.cos(angle) * (point - parallel) + np.sin(angle) * cross + camera[3:6]
    image = turned[:2] / (turned[2] + 20)
    square = np.sum(image**2, axis=0)
    return (image * camera[6] * (1 + camera[7] * square + camera[8] * square**2)).T.ravel()


def bratu(x: Array) -> Array:
    """A five-point stencil on a square grid."""
    u = x.reshape(150, 150)
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return (around - 4 * u[1:-1, 1:-1] + 0.01 * np.exp(u[1:-1, 1:-1])).ravel()


VERTICES = rng.random((3000, 2))
TRIANGLES = Delaunay(VERTICES).simplices


def membrane(x: Array) -> Array:
    """The area of an unstructured mesh of triangles in space, and the energy of its edges."""
    corners = x.reshape(-1, 3)[TRIANGLES]
    a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    aa, bb, ab = np.sum(a * a, axis=1), np.sum(b * b, axis=1), np.sum(a * b, axis=1)
    return np.sum(np.sqrt(aa * bb - ab**2 + 0.1) + 0.01 * (aa + bb) ** 2)


BUSES = 4000
SOURCE = np.append(np.arange(BUSES), rng.zipf(1.6, 2000) % BUSES)
TARGET = (SOURCE + rng.integers(1, BUSES, len(SOURCE))) % BUSES
CONDUCTANCE, SUSCEPTANCE = rng.uniform(1, 2, (2, len(SOURCE)))


def power_flow(x: Array) -> Array:
    """The balance of active and reactive power in a grid, in which a few buses have hundreds of lines."""
    voltage, angle = x[:BUSES], x[BUSES:]
    active, reactive = 0.01 * voltage**2, -0.02 * voltage**2
    for here, there in ((SOURCE, TARGET), (TARGET, SOURCE)):
        product, lag = voltage[here] * voltage[there], angle[here] - angle[there]
        np.add.at(active, here, product * (CONDUCTANCE * np.cos(lag) + SUSCEPTANCE * np.sin(lag)))
        np.add.at(reactive, here, product * (CONDUCTANCE * np.sin(lag) - SUSCEPTANCE * np.cos(lag)))
    return np.concatenate([active, reactive])


def multiple_shooting(z: Array) -> Array:
    """Gaps between 500 pieces of a trajectory, each of 20 steps in a loop, with three shared parameters."""
    (sigma, rho, beta), starts = z[:3, None], z[3:].reshape(-1, 3).T

    def lorenz(s: Array) -> Array:
        return np.stack([sigma * (s[1] - s[0]), s[0] * (rho - s[2]) - s[1], s[0] * s[1] - beta * s[2]])

    state = starts[:, :-1]
    for _ in range(20):
        state = state + 0.01 * lorenz(state + 0.005 * lorenz(state))
    return (state - starts[:, 1:]).T.ravel()


# The derivative, the function and the number of variables.
PROBLEMS = [
    ("jacobian", collocation, 5005),
    ("hessian", lagrangian, 5005),
    ("jacobian", bundle_adjustment, 7770),
    ("jacobian", bratu, 22_500),
    ("hessian", membrane, 9000),
    ("jacobian", power_flow, 2 * BUSES),
    ("jacobian", multiple_shooting, 1506),
]


def seconds(call: Callable[[], Any]) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=51))


def by_casadi(kind: str, f: Callable[[Array], Array], x: Array) -> tuple[Any, float]:
    import casadi

    symbols, elements = casadi.SX.sym("x", len(x)), np.empty(len(x), object)
    for place, symbol in enumerate(casadi.vertsplit(symbols)):
        elements[place] = symbol
    with np.errstate(all="ignore"):
        y = f(elements)
    matrix = (
        casadi.jacobian(casadi.vcat(list(y)), symbols)
        if kind == "jacobian"
        else casadi.hessian(y, symbols)[0]
    )
    function, entries = casadi.Function("f", [symbols], [matrix]), np.empty(matrix.nnz())
    buffer, run = function.buffer()
    buffer.set_arg(0, memoryview(x))
    buffer.set_res(0, memoryview(entries))
    return function(x).sparse(), seconds(run)


def compare(kind: str, f: Callable[[Array], Array], size: int) -> float | None:
    """Prints a row of the table. Gives the lead over CasADi, or NaN if the two disagree."""
    x, ours, start = rng.normal(size=size), getattr(jitgrad, kind)(f, sparse=True), time.perf_counter()
    ours(0.9 * x)
    first, warm = time.perf_counter() - start, seconds(lambda: ours(x))
    row = f"| {f.__name__} | {kind} | {size:,} | {ours(x).nnz:,} | {first:.2f} | {warm * 1e6:,.0f} |"
    if importlib.util.find_spec("casadi") is None:
        print(row, "missing | |")
        return None
    expected, theirs = by_casadi(kind, f, x)
    agree = abs(ours(x) - expected).max() <= 1e-9 * abs(expected).max()
    print(row, f"{theirs * 1e6:,.0f} |", f"{theirs / warm:.1f}x |" if agree else "wrong |")
    return theirs / warm if agree else np.nan


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse", description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="problems, separated by commas")
    names = set(filter(None, parser.parse_args().only.split(",")))
    if unknown := names - {f.__name__ for _, f, _ in PROBLEMS}:
        parser.error(f"no problem {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITGRAD_CACHE_DIR"] = cache
        print(
            "| Problem | Derivative | Variables | Entries | First call, s | jitgrad, µs | CasADi, µs | Lead |"
        )
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        leads = [compare(*problem) for problem in PROBLEMS if not names or problem[1].__name__ in names]
    compared = [lead for lead in leads if lead is not None]
    if compared:
        print(
            f"\nLead: geometric mean {np.exp(np.mean(np.log(compared))):.1f}x, worst {np.min(compared):.1f}x."
        )
    return int(np.isnan(compared).any())


if __name__ == "__main__":
    sys.exit(main())
