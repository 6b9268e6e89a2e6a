"""Ten objectives that were written, with their sizes, before any of them was timed."""

import math

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp
from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("rows", small=(9, 4, 3), cpu=(60_013, 6, 11), cuda=(1_200_007, 6, 11))
def travel_choice(np: Namespace, rng: Generator, trips: int, modes: int, traits: int) -> Problem:
    """A conditional logit, where each trip has its own table of options."""

    def loss(p: Tree, options: Array, taken: Array) -> Array:
        utility = options @ p["taste"] + p["constant"]
        return np.mean(log_sum_exp(np, utility) - np.sum(taken * utility, axis=1))

    parameters = {"taste": rng.standard_normal(traits) / traits, "constant": rng.standard_normal(modes)}
    taken = numpy.eye(modes)[rng.integers(modes, size=trips)]
    return Problem(loss, parameters, (rng.standard_normal((trips, modes, traits)), taken))


@workload("stream", small=(17,), cpu=(1_200_007,), cuda=(24_000_001,))
def transistor(np: Namespace, rng: Generator, points: int) -> Problem:
    """The EKV model of a drain current, fitted on a logarithmic scale."""

    def loss(p: Array, gate: Array, drain: Array, measured: Array) -> Array:
        pinch = (gate - p[0]) / p[1]
        forward, reverse = (np.log1p(np.exp(v / 0.52)) ** 2 for v in (pinch, pinch - drain))
        return np.mean((np.log(p[2] * (forward - reverse) * (1 + p[3] * drain)) - measured) ** 2)

    data = rng.uniform(0, 2, points), rng.uniform(0.1, 2, points), rng.standard_normal(points)
    return Problem(loss, numpy.array([0.5, 1.3, 2.0, 0.1]), data)


@workload("pairs", small=(7, 5), cpu=(3001, 997), cuda=(30_011, 9973))
def gravity_survey(np: Namespace, rng: Generator, stations: int, masses: int) -> Problem:
    def loss(p: Tree, station: Array, measured: Array) -> Array:
        offset = station[:, None] - p["place"][None]
        pull = p["mass"] * offset[:, :, 2] / np.sum(offset**2, axis=2) ** 1.5
        return np.mean((np.sum(pull, axis=1) - measured) ** 2)

    parameters = {"place": -0.1 - rng.random((masses, 3)), "mass": rng.random(masses) / masses}
    return Problem(loss, parameters, (rng.random((stations, 3)), rng.random(stations)))


@workload("stencils", small=(6, 7), cpu=(1103, 1301), cuda=(4409, 5209))
def shape_from_shading(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    def loss(z: Array, light: Array, image: Array) -> Array:
        p, q = (z[1:-1, 2:] - z[1:-1, :-2]) / 2, (z[2:, 1:-1] - z[:-2, 1:-1]) / 2
        shade = (light[2] - light[0] * p - light[1] * q) / np.sqrt(1 + p**2 + q**2)
        bend = z[1:-1, 2:] + z[1:-1, :-2] + z[2:, 1:-1] + z[:-2, 1:-1] - 4 * z[1:-1, 1:-1]
        return np.mean((shade - image) ** 2) + 0.1 * np.mean(bend**2)

    return Problem(loss, rng.random((height, width)), (rng.random(3), rng.random((height - 2, width - 2))))


@workload("gather", small=(9, 14), cpu=(100_003, 400_009), cuda=(2_000_003, 8_000_009))
def power_flow(np: Namespace, rng: Generator, buses: int, lines: int) -> Problem:
    """Estimates a grid's voltages from the power on its lines."""

    def loss(p: Tree, start: Array, end: Array, line: Array, measured: Array) -> Array:
        near, far, angle = p["volts"][start], p["volts"][end], p["angle"][start] - p["angle"][end]
        power = line[0] * near**2 - near * far * (line[0] * np.cos(angle) + line[1] * np.sin(angle))
        return np.sum((power - measured) ** 2)

    parameters = {"volts": rng.uniform(0.95, 1.05, buses), "angle": rng.normal(0, 0.1, buses)}
    start = rng.integers(buses, size=lines)
    end = (start + rng.integers(1, 50, lines)) % buses
    return Problem(loss, parameters, (start, end, rng.random((2, lines)), rng.standard_normal(lines)))


@workload("columns", small=(7, 6, 2), cpu=(3001, 1201, 5), cuda=(30_011, 4801, 5))
def topic_counts(np: Namespace, rng: Generator, documents: int, words: int, topics: int) -> Problem:
    """A non-negative factorisation under Poisson noise."""

    def loss(p: Tree, counts: Array) -> Array:
        rate = np.exp(p["documents"]) @ np.exp(p["topics"])
        return np.mean(rate - counts * np.log(rate))

    parameters = {
        "documents": rng.normal(0, 0.3, (documents, topics)),
        "topics": rng.normal(0, 0.3, (topics, words)),
    }
    return Problem(loss, parameters, (1.0 * rng.poisson(4, (documents, words)),))


@workload("loops", scans=True, small=(6, 5), cpu=(250, 4001), cuda=(250, 100_003))
def hedging(np: Namespace, rng: Generator, days: int, paths: int, *, scan: Scan) -> Problem:
    """Prices an average under stochastic volatility, by simulation."""

    def loss(p: Array, shocks: Array, start: Array) -> Array:
        def next_day(state: Tree, shock: Array) -> Tree:
            price, log_volatility, total = state
            price = price * (1 + 0.06 * np.exp(log_volatility) * shock[0])
            log_volatility = log_volatility + p[0] * (p[1] - log_volatility) + p[2] * shock[1]
            return (price, log_volatility, total + price), np.mean(price)

        (_, _, total), means = scan(next_day, (start, p[3] * start, 0 * start), shocks)
        return np.mean(np.log1p(np.exp(10 * (total / days - 1)))) + np.mean(means**2)

    return Problem(
        loss,
        numpy.array([0.05, -1.5, 0.05, -1.2]),
        (rng.standard_normal((days, 2, paths)), numpy.ones(paths)),
    )


@workload("dense", small=(9, 3, 5), cpu=(20_011, 3, 48), cuda=(400_009, 3, 48))
def implicit_surface(np: Namespace, rng: Generator, points: int, inputs: int, width: int) -> Problem:
    """A narrow network of sines."""

    def loss(layers: Tree, x: Array, distance: Array) -> Array:
        hidden = np.sin(np.sin(x @ layers[0] + layers[1]) @ layers[2] + layers[3])
        return np.mean((hidden @ layers[4] - distance) ** 2)

    shapes = (inputs, width), (width,), (width, width), (width,), (width,)
    layers = [rng.standard_normal(shape) / math.sqrt(shape[0]) for shape in shapes]
    return Problem(loss, layers, (rng.standard_normal((points, inputs)), rng.random(points)))


@workload("rows", small=(5, 7), cpu=(30_011, 64), cuda=(600_011, 64))
def volume_rendering(np: Namespace, rng: Generator, rays: int, samples: int) -> Problem:
    def loss(p: Tree, spacing: Array, seen: Array) -> Array:
        depth = np.exp(p["density"]) * spacing
        weight = np.exp(depth - np.cumsum(depth, 1)) * (1 - np.exp(-depth))
        return np.mean((np.sum(weight / (1 + np.exp(-p["shade"])), axis=1) - seen) ** 2)

    parameters = {name: rng.standard_normal((rays, samples)) for name in ("density", "shade")}
    return Problem(loss, parameters, (0.05 * rng.random((rays, samples)), rng.random(rays)))


@workload("matrices", small=(5, 4, 3, 2), cpu=(211, 157, 101, 4), cuda=(601, 457, 301, 4))
def fluorescence(np: Namespace, rng: Generator, samples: int, colours: int, times: int, rank: int) -> Problem:
    """A three-way table as a sum of outer products."""

    def loss(factors: Tree, table: Array) -> Array:
        a, b, c = factors
        return np.mean((np.einsum("ir,jr,kr->ijk", a, b, c) - table) ** 2)

    factors = [rng.random((length, rank)) for length in (samples, colours, times)]
    return Problem(loss, factors, (rng.random((samples, colours, times)),))
