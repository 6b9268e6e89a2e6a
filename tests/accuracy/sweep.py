"""Compares values, slopes and second derivatives with mpmath, over the whole range of each argument.

    python -m accuracy --points 40 [PATTERN ...]      (in tests/)

An error is relative, and counts only beyond what moving the arguments by `ROUNDINGS` roundings would change,
since no formula does better near a zero or on a steep slope. `_invisible` has the other allowances.
The formulas are those that get compiled.
"""

import argparse
import fnmatch
import functools
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
from interpreting import interpret_programs

import jitgrad
from accuracy import exact
from accuracy.ranges import Draw, ThroughZero

ROUNDINGS = 32


class Precision(NamedTuple):
    decades: int
    closest: int
    smallest: float  # results below this are not told from zero
    largest: float  # nor those above this from infinity
    tolerances: tuple[float, float, float]  # of the value, the slopes and the second derivatives


PRECISIONS = {
    np.float64: Precision(30, 12, exact.NEGLIGIBLE, 1e200, (1e-8, 1e-8, 1e-6)),
    np.float32: Precision(9, 5, 1e-28, 1e28, (1e-4, 1e-4, 1e-3)),
}


class Case(NamedTuple):
    function: Callable
    exact: Callable
    ranges: Sequence[Callable]
    fixed: Sequence[int] = ()  # the arguments without a derivative
    is_inside: Callable = lambda *point: True
    is_logarithm: bool = False  # if so, the error of a small value is not relative

    @property
    def varied(self):
        return [k for k in range(len(self.ranges)) if k not in self.fixed]


class Error(NamedTuple):
    size: float
    point: tuple
    arguments: tuple  # those of the derivative
    found: float
    wanted: float


def draw_points(name, case, dtype, count, seed):
    draw = Draw(np.random.default_rng([seed, zlib.crc32(name.encode())]), *PRECISIONS[dtype][:2])
    points = []
    while len(points) < count:
        point = []
        for values in case.ranges:
            point.append(float(dtype(values(draw, *point))))
        if np.isfinite(point).all() and case.is_inside(*point):
            points.append(tuple(point))
    return points


def computed(case, points, dtype):
    """For each order, jitgrad's results at all the points, in each order of differentiation."""
    varied = tuple(case.varied)
    slopes = jitgrad.grad(lambda *xs: (np.sum(y := case.function(*xs)), y), varied, has_aux=True)

    def everything(*xs):
        rows = [jitgrad.grad(lambda *xs, i=i: np.sum(slopes(*xs)[0][i]), varied) for i in range(len(varied))]
        return *slopes(*xs)[::-1], [row(*xs) for row in rows]

    value, first, second = jitgrad.jit(everything)(*np.array(points, dtype).T.copy())
    mixed = [[second[i][j], second[j][i]] for i, j in exact.orders(len(varied))[1 + len(varied) :]]
    return [[value], *([x] for x in first), *mixed]


def _invisible(case, point, exactly, order, eps):
    """An error in this one of the derivatives `exactly` that the rounding of the others hides."""
    if not order:
        return ROUNDINGS * eps * case.is_logarithm
    if len(order) == 1:  # a small argument is as good as its neighbours, if its range goes through zero
        moved = [
            j
            for j, k in enumerate(case.varied)
            if isinstance(case.ranges[k], ThroughZero) and abs(point[k]) < 1
        ]
        return ROUNDINGS * eps * sum(abs(exactly[tuple(sorted((*order, j)))]) for j in moved)
    # The slope must show it over a step of one or of the argument's own size, and so must a Newton step.
    i, j = order
    slopes = sum(abs(exactly[a,]) / max(abs(point[case.varied[b]]), 1) for a, b in (order, order[::-1]))
    return ROUNDINGS**2 * eps * (slopes + mp.sqrt(abs(exactly[i, i] * exactly[j, j])))


def worst_errors(case, points, dtype, reference=None):
    """The worst error of the value, of a slope and of a second derivative."""
    reference = functools.cache(
        reference or (lambda point: exact.derivatives(case.exact, point, case.varied))
    )
    limits, found = PRECISIONS[dtype], computed(case, points, dtype)
    orders, worst = exact.orders(len(case.varied)), [Error(0.0, (), (), 0.0, 0.0)] * 3
    eps = float(np.finfo(dtype).eps)

    def leeway(point, entry):
        moved = ((*point[:k], point[k] * (1 - ROUNDINGS * eps), *point[k + 1 :]) for k in case.varied)
        return sum(abs(reference(x)[entry] - reference(point)[entry]) for x in moved)

    candidates = []
    for n, point in enumerate(points):
        wanted = reference(point)
        for entry, order in enumerate(orders):
            if all(
                abs(x) < limits.largest for x, o in zip(wanted, orders, strict=True) if len(o) <= len(order)
            ):
                size = abs(wanted[entry]) + limits.smallest / limits.tolerances[0]
                if len(set(order)) == 2 and abs(wanted[entry]) < exact.NEGLIGIBLE:  # it has no size
                    size += abs(wanted[1 + order[0]] * wanted[1 + order[1]]) / max(abs(wanted[0]), 1)
                slack = _invisible(case, point, dict(zip(orders, wanted, strict=True)), order, eps)
                for got in (float(x[n]) for x in found[entry]):
                    miss = abs(got - wanted[entry]) - slack if np.isfinite(got) else mp.inf
                    candidates.append((miss / size, miss, size, point, entry, got))
    for plain, miss, size, point, entry, got in sorted(candidates, key=lambda c: c[0], reverse=True):
        order = orders[entry]
        if plain > worst[len(order)].size:
            is_small = plain < 1e-3 * limits.tolerances[len(order)]  # and not worth the cost of its leeway
            error = float(plain if is_small else (miss - leeway(point, entry)) / size)
            arguments = tuple(case.varied[i] for i in order)
            here = Error(error, point, arguments, got, float(reference(point)[entry]))
            worst[len(order)] = max(worst[len(order)], here)
    return worst


def sweep(name, case, dtype, count, seed, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # SciPy's, as it places points far out in a tail
        return worst_errors(case, draw_points(name, case, dtype, count, seed), dtype, **options)


def failures(errors, dtype):
    return [e for e, limit in zip(errors, PRECISIONS[dtype].tolerances, strict=True) if e.size > limit]


def main(cases):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--points", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compiled", action="store_true", help="run machine code, and not the interpreter")
    options = parser.parse_args()
    if not options.compiled:
        interpret_programs(pytest.MonkeyPatch(), expands=True)
    names = [name for name in cases if any(fnmatch.fnmatch(name, x) for x in options.patterns)]
    count, found = 0, {dtype: [] for dtype in PRECISIONS}
    for name in names:
        for dtype in PRECISIONS:
            errors = sweep(name, cases[name], dtype, options.points, options.seed)
            found[dtype].append([e.size for e in errors])
            print(f"{name:32} {dtype.__name__}", *(f"{e.size:8.0e}" for e in errors), flush=True)
            for error in failures(errors, dtype):
                count += 1
                print("   ", error)
    for dtype, sizes in found.items():
        for share in (50, 90, 100):
            label = f"{share}% of {len(sizes)} cases"
            print(f"{label:32} {dtype.__name__}", *(f"{x:8.0e}" for x in np.percentile(sizes, share, axis=0)))
    raise SystemExit(f"{count} errors are beyond the tolerances" if count else 0)
