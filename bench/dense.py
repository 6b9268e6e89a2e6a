"""Times the CPU's own products and factorisations beside the BLAS and LAPACK that SciPy ships.

Run `python -m bench.dense`. Those get their operands in Fortran's order, and are called with no checks.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

import jitgrad
from bench.results import markdown
from jitgrad.backends.cpu.loader import finish_compiling


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    operands: tuple[Any, ...]


def cases() -> Iterator[Case]:
    normal = np.random.default_rng(0).standard_normal
    for m, k, n in ((32, 32, 32), (256, 256, 256), (1024, 1024, 1024), (20_000, 48, 48), (48, 20_000, 48)):
        yield Case(
            f"Product, {m} x {k} x {n}",
            np.matmul,
            functools.partial(blas.dgemm, 1),
            (normal((m, k)), normal((k, n))),
        )
    single = tuple(normal((2, 1024, 1024), np.float32))
    yield Case("Product, 1024, float32", np.matmul, functools.partial(blas.sgemm, 1), single)
    for n in (32, 256, 1024):
        a, b = normal((n, n)), normal((n, n))
        positive = a @ a.T + n * np.eye(n)
        lower = np.linalg.cholesky(positive)
        yield Case(
            f"Cholesky, {n}", np.linalg.cholesky, lambda a: lapack.dpotrf(a, lower=True)[0], (positive,)
        )
        yield Case(f"Solve by LU, {n}", np.linalg.solve, lambda a, b: lapack.dgesv(a, b)[2], (a, b[0]))
        yield Case(
            f"Triangular solve, {n} x {n}",
            functools.partial(scipy.linalg.solve_triangular, lower=True, check_finite=False),
            functools.partial(blas.dtrsm, 1, lower=True),
            (lower, b),
        )
        yield Case(f"Inverse, {n}", np.linalg.inv, np.linalg.inv, (a,))
    bands = normal((3, 100_000)) + np.array([[0], [8], [0]])
    banded = functools.partial(scipy.linalg.solve_banded, (1, 1), check_finite=False)
    yield Case("Tridiagonal solve, 100,000", banded, banded, (bands, normal(100_000)))
    yield Case("Exponential, 6 x 6", scipy.linalg.expm, scipy.linalg.expm, (normal((6, 6)),))
    yield Case("Pseudo-inverse, 12 x 4", np.linalg.pinv, np.linalg.pinv, (normal((12, 4)),))


def seconds(function: Callable[..., Any], operands: tuple[Any, ...]) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.1:
        start = time.perf_counter()
        function(*operands)
        times.append(time.perf_counter() - start)
    return min(times)


def table() -> str:
    """All of ours come first, since OpenBLAS's threads go on spinning after a call."""
    every, ours, answers = list(cases()), [], []
    time.sleep(0.2)
    for case in every:
        compiled = jitgrad.jit(case.ours)
        answers.append(compiled(*case.operands))
        finish_compiling()
        ours.append(seconds(compiled, case.operands))
    rows = [["Call", "jitgrad, µs", "SciPy, µs", "Lead"]]
    for case, mine, answer in zip(every, ours, answers, strict=True):
        operands = tuple(map(np.asfortranarray, case.operands))
        error = np.linalg.norm(case.theirs(*operands) - answer) / np.linalg.norm(answer)
        assert error < np.finfo(answer.dtype).eps ** 0.5, f"{case.name} is off by {error}"
        theirs = seconds(case.theirs, operands)
        rows.append([case.name, f"{mine * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", f"{theirs / mine:.2f}x"])
    return markdown(rows)


if __name__ == "__main__":
    print(table())
