"""Objectives whose shapes and layouts are awkward: columns, primes, stencils, narrow and wide rows, skew."""

import numpy
from numpy.random import Generator

from bench.workload import Array, Namespace, Problem, Tree, workload


@workload("columns", small=(9, 5), cpu=(8191, 509), cuda=(131_071, 509))
def batch_norm(np: Namespace, rng: Generator, samples: int, features: int) -> Problem:
    def loss(p: Tree, x: Array) -> Array:
        centred = x * p["scale"] - np.mean(x * p["scale"], axis=0)
        z = centred / np.sqrt(np.mean(centred**2, axis=0) + 1e-5) * p["gain"] + p["bias"]
        return np.mean(np.log1p(np.exp(z)) * x)

    parameters = {name: rng.uniform(0.5, 1.5, features) for name in ("gain", "bias")}
    parameters["scale"] = rng.uniform(0.001, 0.01, features)
    return Problem(loss, parameters, (rng.standard_normal((samples, features)),))


@workload("columns", small=(7, 5), cpu=(2003, 1999), cuda=(8009, 7993))
def marginals(np: Namespace, rng: Generator, rows: int, columns: int) -> Problem:
    """A transport plan, penalised for missing its sums along both axes."""

    def loss(potentials: Tree, cost: Array, supply: Array, demand: Array) -> Array:
        plan = np.exp(potentials[0][:, None] + potentials[1] - cost)
        missed = np.sum((np.mean(plan, axis=1) - supply) ** 2) + np.sum((np.mean(plan, axis=0) - demand) ** 2)
        return np.mean(plan * cost) + missed

    potentials = 0.3 * rng.standard_normal(rows), 0.3 * rng.standard_normal(columns)
    return Problem(loss, potentials, (rng.random((rows, columns)), rng.random(rows), rng.random(columns)))


@workload("stencils", small=(7, 6), cpu=(1531, 2039), cuda=(6007, 8191))
def denoise(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    """Total variation."""

    def loss(u: Array, noisy: Array) -> Array:
        down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return 0.5 * np.sum((u - noisy) ** 2) + 0.2 * np.sum(np.sqrt(down**2 + right**2 + 1e-4))

    return Problem(loss, rng.random((height, width)), (rng.random((height, width)),))


@workload("stencils", small=(5,), cpu=(149,), cuda=(367,))
def poisson_3d(np: Namespace, rng: Generator, side: int) -> Problem:
    def loss(u: Array, source: Array) -> Array:
        inner = u[1:-1, 1:-1, 1:-1]
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return np.mean((around - 6 * inner + inner**3 - source) ** 2)

    return Problem(loss, rng.random((side,) * 3), (rng.random((side - 2,) * 3),))


@workload("narrow", small=(11,), cpu=(1_000_003,), cuda=(16_000_057,))
def reprojection(np: Namespace, rng: Generator, points: int) -> Problem:
    """Points in space, seen through one camera: rows of three and two."""

    def loss(p: Tree, seen: Array) -> Array:
        moved = p["points"] @ p["rotation"] + p["shift"]
        image = p["focal"] * moved[:, :2] / (moved[:, 2:] + 10)
        return np.mean(np.log1p(np.sum((image - seen) ** 2, axis=1)))

    parameters = {
        "points": rng.standard_normal((points, 3)),
        "rotation": numpy.eye(3) + 0.05 * rng.standard_normal((3, 3)),
        "shift": rng.random(3),
        "focal": numpy.array(5.0),
    }
    return Problem(loss, parameters, (rng.standard_normal((points, 2)),))


@workload("wide", small=(3, 17), cpu=(3, 1_500_007), cuda=(3, 24_000_001))
def cosine_alignment(np: Namespace, rng: Generator, signals: int, length: int) -> Problem:
    def loss(x: Array, reference: Array) -> Array:
        signal = np.tanh(x)
        cosine = np.sum(signal * reference, axis=1) / np.sqrt(
            np.sum(signal**2, axis=1) * np.sum(reference**2)
        )
        return np.sum((1 - cosine) ** 2)

    reference = rng.standard_normal(length)
    return Problem(loss, reference + rng.standard_normal((signals, length)), (reference,))


@workload("nested", small=(31,), cpu=(3_000_017,), cuda=(48_000_013,))
def log_rms_peaks(np: Namespace, rng: Generator, samples: int) -> Problem:
    def loss(p: Tree, x: Array, y: Array) -> Array:
        peaks = p[0] / (1 + ((x - p[1]) / p[2]) ** 2) + p[3] * np.exp(-0.5 * ((x - p[4]) / p[5]) ** 2)
        return np.log(np.sqrt(np.mean((peaks + p[6] * x - y) ** 2)))

    return Problem(loss, rng.uniform(0.5, 1.5, 7), (rng.uniform(0, 4, samples), rng.random(samples)))


@workload("gather", small=(20, 5, 4), cpu=(400_009, 5003, 16), cuda=(4_000_037, 50_021, 16))
def ratings(np: Namespace, rng: Generator, observed: int, users: int, rank: int) -> Problem:
    """Matrix factorisation, where a few items get most of the ratings."""

    def loss(p: Tree, user: Array, item: Array, stars: Array) -> Array:
        return np.mean((np.sum(p["users"][user] * p["items"][item], axis=1) + p["bias"][item] - stars) ** 2)

    parameters = {name: 0.3 * rng.standard_normal((users, rank)) for name in ("users", "items")}
    parameters["bias"] = rng.random(users)
    indices = rng.integers(users, size=observed), (rng.zipf(1.3, observed) - 1) % users
    return Problem(loss, parameters, (*indices, rng.uniform(1, 5, observed)))


@workload("matrices", small=(5,), cpu=(200_003,), cuda=(4_000_037,))
def elastic_energy(np: Namespace, rng: Generator, elements: int) -> Problem:
    """Products of 3x3 matrices, one for each element of a mesh."""

    def loss(edges: Array, rest_inverse: Array, identity: Array) -> Array:
        deformation = edges @ rest_inverse
        strain = 0.5 * (np.swapaxes(deformation, 1, 2) @ deformation - identity)
        trace = strain[:, 0, 0] + strain[:, 1, 1] + strain[:, 2, 2]
        return np.mean(np.sum(strain**2, axis=(1, 2)) + 0.5 * trace**2)

    edges, rest_inverse = (numpy.eye(3) + 0.2 * rng.standard_normal((elements, 3, 3)) for _ in range(2))
    return Problem(loss, edges, (rest_inverse, numpy.eye(3)))


@workload("columns", small=(4, 13), cpu=(47, 200_003), cuda=(47, 4_000_037))
def poisson_transposed(np: Namespace, rng: Generator, features: int, samples: int) -> Problem:
    """A regression whose design matrix is stored with a row for each feature."""

    def loss(w: Array, design: Array, counts: Array) -> Array:
        rate = np.swapaxes(design, 0, 1) @ w
        return np.mean(np.exp(rate) - counts * rate)

    data = rng.standard_normal((features, samples)), rng.poisson(1.0, samples).astype(float)
    return Problem(loss, rng.standard_normal(features) / features, data)
