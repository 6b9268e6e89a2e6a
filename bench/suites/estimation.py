"""Ten objectives from as many fields, in sizes that are no multiple of a vector."""

import math

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp
from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("stream", small=(19,), cpu=(1_500_007,), cuda=(24_000_001,))
def flood_peaks(np: Namespace, rng: Generator, records: int) -> Problem:
    """A generalised extreme-value law whose place and scale drift."""

    def loss(p: Array, year: Array, peak: Array) -> Array:
        log_scale = p[2] + p[3] * year
        t = 1 + p[4] * (peak - p[0] - p[1] * year) * np.exp(-log_scale)
        return np.mean(log_scale + (1 + 1 / p[4]) * np.log(t) + t ** (-1 / p[4]))

    return Problem(
        loss, numpy.array([0.5, 0.1, 0.2, 0.1, 0.15]), (rng.random(records), rng.uniform(0, 4, records))
    )


@workload("rows", small=(7, 5), cpu=(40_009, 81), cuda=(800_011, 81))
def distillation(np: Namespace, rng: Generator, examples: int, classes: int) -> Problem:
    """The divergence between two softened sets of scores."""

    def loss(p: Tree, teacher: Array) -> Array:
        ours, theirs = p["scores"] / p["temperature"], teacher / p["temperature"]
        ours, theirs = (x - log_sum_exp(np, x)[:, None] for x in (ours, theirs))
        return np.mean(np.sum(np.exp(theirs) * (theirs - ours), axis=1))

    parameters = {"scores": rng.standard_normal((examples, classes)), "temperature": numpy.array(2.0)}
    return Problem(loss, parameters, (rng.standard_normal((examples, classes)),))


@workload("pairs", small=(7, 5), cpu=(2203, 1511), cuda=(22_003, 15_101))
def antenna_array(np: Namespace, rng: Generator, directions: int, antennas: int) -> Problem:
    def loss(p: Tree, direction: Array, wanted: Array) -> Array:
        phase = direction @ p["place"] + p["delay"]
        real, imaginary = (np.mean(p["gain"] * wave(phase), axis=1) for wave in (np.cos, np.sin))
        return np.mean((real**2 + imaginary**2 - wanted) ** 2)

    parameters = {name: rng.random(antennas) for name in ("gain", "delay")}
    parameters["place"] = 5 * rng.standard_normal((2, antennas))
    return Problem(loss, parameters, (rng.uniform(-1, 1, (directions, 2)), rng.random(directions)))


@workload("stencils", small=(6, 7), cpu=(907, 1201), cuda=(3631, 4801))
def ice_sheet(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    """The residual of the shallow-ice equation."""

    def loss(thickness: Array, bed: Array, snow: Array) -> Array:
        surface = bed + thickness
        east = (thickness[:, 1:] + thickness[:, :-1]) ** 5 * (surface[:, 1:] - surface[:, :-1]) ** 3
        south = (thickness[1:] + thickness[:-1]) ** 5 * (surface[1:] - surface[:-1]) ** 3
        return np.mean((east[1:-1, 1:] - east[1:-1, :-1] + south[1:, 1:-1] - south[:-1, 1:-1] + snow) ** 2)

    thickness, bed = rng.random((2, height, width))
    return Problem(loss, thickness, (bed, rng.random((height - 2, width - 2))))


@workload("gather", small=(9, 5, 13), cpu=(20_011, 24, 150_001), cuda=(200_003, 24, 3_000_017))
def knowledge_graph(np: Namespace, rng: Generator, entities: int, width: int, facts: int) -> Problem:
    """Relations as translations between embeddings."""

    def loss(p: Tree, head: Array, relation: Array, tail: Array, sign: Array) -> Array:
        gap = p["entities"][head] + p["relations"][relation] - p["entities"][tail]
        return np.mean(np.log1p(np.exp(sign * (np.sqrt(np.sum(gap**2, axis=1)) - 2))))

    parameters = {
        "entities": rng.normal(0, 0.3, (entities, width)),
        "relations": rng.normal(0, 0.3, (37, width)),
    }
    indices = (rng.integers(count, size=facts) for count in (entities, 37, entities))
    return Problem(loss, parameters, (*indices, rng.choice([-1.0, 1.0], facts)))


@workload("columns", small=(9, 5), cpu=(5003, 641), cuda=(100_003, 641))
def event_study(np: Namespace, rng: Generator, days: int, firms: int) -> Problem:
    """Each firm's correlation with a smoothed signal, after its own trend is taken out."""

    def loss(p: Tree, day: Array, returns: Array) -> Array:
        signal = np.tanh(p["signal"])[:, None]
        residual = returns - p["trend"] * day[:, None]
        residual = residual - np.mean(residual, axis=0)
        return -np.mean(np.mean(residual * signal, axis=0) ** 2 / np.mean(residual**2, axis=0))

    parameters = {"signal": rng.standard_normal(days), "trend": rng.standard_normal(firms)}
    return Problem(loss, parameters, (numpy.linspace(0, 1, days), rng.standard_normal((days, firms))))


@workload("loops", scans=True, small=(6, 3), cpu=(5003, 12), cuda=(5003, 12))
def hidden_markov(np: Namespace, rng: Generator, length: int, states: int, *, scan: Scan) -> Problem:
    def loss(p: Tree, observed: Array) -> Array:
        moves = np.exp(p["moves"] - log_sum_exp(np, p["moves"])[:, None])

        def forward(belief: Array, y: Array) -> Tree:
            joint = (belief @ moves) * np.exp(-0.5 * (y - p["means"]) ** 2)
            return joint / np.sum(joint), np.log(np.sum(joint))

        return -np.mean(scan(forward, moves[0], observed)[1])

    parameters = {"moves": rng.standard_normal((states, states)), "means": rng.standard_normal(states)}
    return Problem(loss, parameters, (rng.standard_normal(length),))


@workload("dense", small=(9, 7, 3), cpu=(4001, 120, 20), cuda=(200_003, 120, 20))
def autoencoder(np: Namespace, rng: Generator, examples: int, width: int, code: int) -> Problem:
    """A variational one, with one layer each way."""

    def loss(w: Tree, x: Array, noise: Array) -> Array:
        mean, log_scale = x @ w[0], x @ w[1]
        logits = (mean + np.exp(log_scale) * noise) @ w[2]
        prior = np.sum(0.5 * (mean**2 + np.exp(2 * log_scale)) - log_scale, axis=1)
        return np.mean(np.sum(np.log1p(np.exp(logits)) - x * logits, axis=1) + prior)

    weights = [
        rng.standard_normal(s) / math.sqrt(s[0]) for s in ((width, code), (width, code), (code, width))
    ]
    return Problem(loss, weights, (rng.random((examples, width)), rng.standard_normal((examples, code))))


@workload("narrow", small=(9,), cpu=(500_009,), cuda=(10_000_019,))
def colour_calibration(np: Namespace, rng: Generator, pixels: int) -> Problem:
    def loss(p: Tree, raw: Array, radius: Array, wanted: Array) -> Array:
        light = (raw @ p["mixing"]) / (1 + p["vignette"] * radius[:, None] ** 2)
        return np.mean(np.sqrt(np.sum((light ** p["gamma"] - wanted) ** 2, axis=1) + 1e-4))

    parameters = {
        "mixing": rng.uniform(0.1, 1, (3, 3)),
        "vignette": rng.random(3),
        "gamma": rng.uniform(0.4, 0.5, 3),
    }
    return Problem(
        loss, parameters, (rng.uniform(0.1, 1, (pixels, 3)), rng.random(pixels), rng.random((pixels, 3)))
    )


@workload("matrices", small=(5, 2), cpu=(60_013, 4), cuda=(1_200_007, 4))
def skinning(np: Namespace, rng: Generator, vertices: int, bones: int) -> Problem:
    """Each vertex moves by its own blend of the bones' transforms."""

    def loss(p: Tree, rest: Array, scanned: Array) -> Array:
        shares = np.exp(p["weights"] - log_sum_exp(np, p["weights"])[:, None])
        blend = np.einsum("vb,bij->vij", shares, p["bones"])
        return np.mean((np.einsum("vij,vj->vi", blend, rest) - scanned) ** 2)

    parameters = {
        "weights": rng.standard_normal((vertices, bones)),
        "bones": rng.standard_normal((bones, 3, 4)),
    }
    return Problem(loss, parameters, (rng.standard_normal((vertices, 4)), rng.standard_normal((vertices, 3))))
