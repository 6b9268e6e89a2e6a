"""Kinds of work on which a peer was once ahead."""

import math

import numpy
from numpy.random import Generator

from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("columns", small=(9, 5), cpu=(20_000, 200), cuda=(400_000, 200))
def standardised(np: Namespace, rng: Generator, samples: int, features: int) -> Problem:
    """Statistics down the columns of a tall matrix, with more passes after them."""

    def loss(x: Array, weights: Array) -> Array:
        centred = x - np.mean(x, axis=0)
        z = centred / np.sqrt(np.mean(centred**2, axis=0))
        return np.sum(weights * np.mean(z**3, axis=0) ** 2) + np.mean((np.mean(z**4, axis=0) - 3) ** 2)

    return Problem(loss, rng.standard_normal((samples, features)), (rng.random(features),))


@workload("columns", small=(9, 5), cpu=(100_000, 40), cuda=(2_000_000, 40))
def column_softmax(np: Namespace, rng: Generator, samples: int, features: int) -> Problem:
    def loss(x: Array, cost: Array) -> Array:
        shares = np.exp(x - np.max(x, axis=0))
        return np.sum(np.sum(shares / np.sum(shares, axis=0) * cost, axis=0) ** 2)

    return Problem(loss, rng.standard_normal((samples, features)), (rng.random((samples, features)),))


@workload("per_example", task="per_example", small=(32, 4), cpu=(500_000, 10), cuda=(8_000_000, 10))
def short_rows(np: Namespace, rng: Generator, rows: int, columns: int) -> Problem:
    def loss(weights: Array, features: Array, outcome: Array) -> Array:
        return (features @ weights - outcome) ** 2

    return Problem(
        loss, rng.standard_normal(columns), (rng.standard_normal((rows, columns)), rng.random(rows))
    )


@workload("loops", scans=True, small=(100,), cpu=(100_000,), cuda=(5_000,))
def reservoir(np: Namespace, rng: Generator, days: int, *, scan: Scan) -> Problem:
    """A scalar recurrence with a general power."""

    def loss(p: Array, rain: Array, flow: Array) -> Array:
        def next_day(stored: Array, fallen: Array) -> Tree:
            out = p[0] * stored ** p[1]
            return stored + fallen - out, out

        return np.mean((scan(next_day, p[2], rain)[1] - flow) ** 2)

    return Problem(loss, numpy.array([0.1, 1.3, 2.0]), (rng.random(days), rng.random(days)))


@workload("dense", small=(9, 4), cpu=(4000, 256), cuda=(65_536, 1024))
def gram(np: Namespace, rng: Generator, samples: int, features: int) -> Problem:
    def loss(x: Array, target: Array) -> Array:
        return np.sum((np.swapaxes(x, 0, 1) @ x - target) ** 2)

    x = rng.standard_normal((samples, features)) / math.sqrt(samples)
    return Problem(loss, x, (rng.random((features, features)),))
