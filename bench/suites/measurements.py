"""Ten models that are fitted to measurements, one of each family of work."""

import math

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp, squared_distances
from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("stream", small=(19,), cpu=(1_700_003,), cuda=(27_000_001,))
def light_curve(np: Namespace, rng: Generator, exposures: int) -> Problem:
    """A star that is lensed once and pulsates, under noise with heavy tails."""

    def loss(p: Array, time: Array, flux: Array) -> Array:
        u2 = p[0] ** 2 + ((time - p[1]) / p[2]) ** 2
        model = (u2 + 2) / np.sqrt(u2 * (u2 + 4)) * (p[3] + p[4] * np.sin(p[5] * time))
        return np.mean(np.log1p(((flux - model) / p[6]) ** 2)) + np.log(p[6])

    return Problem(loss, rng.uniform(0.5, 1.5, 7), (rng.uniform(-5, 5, exposures), rng.random(exposures)))


@workload("rows", small=(7, 5), cpu=(9001, 333), cuda=(200_003, 333))
def policy_gradient(np: Namespace, rng: Generator, states: int, actions: int) -> Problem:
    """A clipped ratio of probabilities, with a bonus for entropy."""

    def loss(scores: Array, taken: Array, before: Array, advantage: Array) -> Array:
        logs = scores - log_sum_exp(np, scores)[:, None]
        ratio = np.exp(np.take_along_axis(logs, taken[:, None], axis=1)[:, 0] - before)
        gain = np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
        return np.mean(0.01 * np.sum(np.exp(logs) * logs, axis=1) - gain)

    before = rng.normal(-math.log(actions), 0.5, states)
    data = rng.integers(actions, size=states), before, rng.standard_normal(states)
    return Problem(loss, rng.standard_normal((states, actions)), data)


@workload("pairs", small=(7, 5), cpu=(1801, 1409), cuda=(18_013, 14_009))
def point_clouds(np: Namespace, rng: Generator, moving: int, fixed: int) -> Problem:
    """The discrepancy between two samples, under a Gaussian kernel."""

    def loss(points: Array, target: Array) -> Array:
        across = np.sum((points[:, None, :] - target[None, :, :]) ** 2, axis=2)
        return np.mean(np.exp(-0.5 * squared_distances(np, points))) - 2 * np.mean(np.exp(-0.5 * across))

    return Problem(loss, rng.standard_normal((moving, 2)), (rng.normal(0.5, 1, (fixed, 2)),))


@workload("stencils", small=(6, 7), cpu=(1103, 997), cuda=(4409, 3989))
def soap_film(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    """The area of a surface that lies over an obstacle."""

    def loss(z: Array, obstacle: Array) -> Array:
        east, south = z[:-1, 1:] - z[:-1, :-1], z[1:, :-1] - z[:-1, :-1]
        return np.sum(np.sqrt(1 + east**2 + south**2)) + np.sum(np.log1p(np.exp(8 * (obstacle - z))))

    return Problem(loss, rng.random((height, width)), (rng.random((height, width)),))


@workload("gather", small=(5, 13), cpu=(4001, 900_001), cuda=(40_009, 18_000_041))
def trade_flows(np: Namespace, rng: Generator, regions: int, routes: int) -> Problem:
    """Poisson counts, with an effect for each origin and each destination."""

    def loss(p: Tree, origin: Array, destination: Array, features: Array, flow: Array) -> Array:
        log_rate = p["out"][origin] + p["in"][destination] + features @ p["slopes"]
        return np.mean(np.exp(log_rate) - flow * log_rate)

    parameters = {
        name: rng.normal(0, 0.3, n) for name, n in (("out", regions), ("in", regions), ("slopes", 5))
    }
    ends = rng.integers(regions, size=(2, routes))
    return Problem(loss, parameters, (*ends, rng.standard_normal((routes, 5)), 1.0 * rng.poisson(2, routes)))


@workload("columns", small=(9, 5), cpu=(30_011, 93), cuda=(600_011, 93))
def survey_weights(np: Namespace, rng: Generator, people: int, questions: int) -> Problem:
    """Weights under which each column has a known mean and spread."""

    def loss(log_weights: Array, answers: Array, means: Array, spreads: Array) -> Array:
        weights = np.exp(log_weights) / np.sum(np.exp(log_weights))
        mean = np.sum(weights[:, None] * answers, axis=0)
        spread = np.sqrt(np.sum(weights[:, None] * (answers - mean) ** 2, axis=0))
        return np.sum((mean - means) ** 2 + (spread - spreads) ** 2) + np.sum(weights * np.log(weights))

    return Problem(
        loss, rng.normal(0, 0.3, people), (rng.random((people, questions)), *rng.random((2, questions)))
    )


@workload("loops", scans=True, small=(6, 3), cpu=(2003, 101), cuda=(2003, 10_007))
def neurons(np: Namespace, rng: Generator, steps: int, cells: int, *, scan: Scan) -> Problem:
    """FitzHugh-Nagumo cells that feel their mean voltage."""

    def loss(p: Array, current: Array, recorded: Array) -> Array:
        def step(state: Tree, drive: Array) -> Tree:
            v, w = state
            rise = v - v**3 / 3 - w + drive + p[0] * (np.mean(v) - v)
            return (v + 0.02 * rise, w + 0.02 * p[1] * (v + p[2] - 0.8 * w)), np.mean(np.tanh(v))

        return np.mean((scan(step, (p[3], p[4]), current)[1] - recorded) ** 2)

    return Problem(loss, rng.uniform(0.1, 0.8, (5, cells)), tuple(rng.random((2, steps))))


@workload("dense", small=(9, 7, 3), cpu=(1201, 903, 17), cuda=(12_007, 9001, 17))
def spectra(np: Namespace, rng: Generator, samples: int, channels: int, sources: int) -> Problem:
    """A factorisation into positive parts, under the Itakura-Saito divergence."""

    def loss(p: Tree, power: Array) -> Array:
        ratio = power / (np.exp(p["amounts"]) @ np.exp(p["shapes"]))
        return np.mean(ratio - np.log(ratio))

    parameters = {
        "amounts": rng.normal(-1, 1, (samples, sources)),
        "shapes": rng.normal(-1, 1, (sources, channels)),
    }
    return Problem(loss, parameters, (rng.uniform(0.5, 9, (samples, channels)),))


@workload("narrow", small=(9,), cpu=(400_009,), cuda=(8_000_009,))
def sight_lines(np: Namespace, rng: Generator, points: int) -> Problem:
    """The angles between measured bearings and those from one station."""

    def loss(p: Tree, bearing: Array) -> Array:
        offset = (p["points"] - p["station"]) * p["scale"]
        along = np.sum(offset * bearing, axis=1)
        across = np.sqrt(np.sum((offset - along[:, None] * bearing) ** 2, axis=1))
        return np.mean(np.arctan2(across, along) ** 2)

    bearing = rng.standard_normal((points, 3))
    parameters = {
        "points": rng.standard_normal((points, 3)),
        "station": rng.random(3),
        "scale": 1 + rng.random(3),
    }
    return Problem(loss, parameters, (bearing / numpy.sqrt(numpy.sum(bearing**2, axis=1, keepdims=True)),))


@workload("matrices", small=(5,), cpu=(120_011,), cuda=(2_400_001,))
def crystal_grains(np: Namespace, rng: Generator, grains: int) -> Problem:
    """The elastic energy of each grain's strain, in the grain's own axes."""

    def loss(p: Tree, axes: Array, identity: Array) -> Array:
        stretch = (identity + p["gradients"]) @ axes
        strain = 0.5 * (np.swapaxes(stretch, 1, 2) @ stretch - identity)
        return np.mean(
            np.sum(p["moduli"] * strain**2, axis=(1, 2)) + np.sum(strain * identity, axis=(1, 2)) ** 2
        )

    parameters = {"gradients": rng.normal(0, 0.1, (grains, 3, 3)), "moduli": 1 + rng.random((3, 3))}
    return Problem(loss, parameters, (numpy.linalg.qr(rng.standard_normal((grains, 3, 3)))[0], numpy.eye(3)))
