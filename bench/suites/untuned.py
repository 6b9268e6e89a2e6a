"""Ten objectives to which the compiler has never been tuned. Tune to one, and this suite needs ten more."""

import math

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp, squared_distances
from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("stream", small=(19,), cpu=(1_300_021,), cuda=(21_000_001,))
def wind_turbine(np: Namespace, rng: Generator, readings: int) -> Problem:
    """A quantile of power, as a function of the wind's speed and angle and of the temperature."""

    def loss(p: Array, speed: Array, yaw: Array, kelvin: Array, power: Array) -> Array:
        facing = speed * np.cos(yaw - p[0])
        miss = power - p[1] * 288 / kelvin / (1 + np.exp(p[2] * (p[3] - facing)))
        return np.mean(np.maximum(0.9 * miss, -0.1 * miss))

    data = (rng.uniform(*ends, readings) for ends in ((0, 20), (-0.5, 0.5), (260, 310), (0, 3)))
    return Problem(loss, numpy.array([0.05, 2.5, 0.7, 8.0]), tuple(data))


@workload("rows", small=(7, 5), cpu=(15_013, 157), cuda=(300_007, 157))
def bandit_choices(np: Namespace, rng: Generator, trials: int, arms: int) -> Problem:
    """The regret of choosing by softened scores, each trial at its own temperature."""

    def loss(p: Tree, seen: Array, reward: Array) -> Array:
        scores = (seen * p["trust"] + p["bias"]) * np.exp(p["heat"])[:, None]
        shares = np.exp(scores - log_sum_exp(np, scores)[:, None])
        return np.mean(np.max(reward, axis=1) - np.sum(shares * reward, axis=1))

    parameters = {"trust": rng.random(arms), "bias": rng.random(arms), "heat": rng.normal(0, 0.3, trials)}
    return Problem(loss, parameters, tuple(rng.standard_normal((2, trials, arms))))


@workload("pairs", small=(7,), cpu=(1709,), cuda=(17_011,))
def sensor_network(np: Namespace, rng: Generator, sensors: int) -> Problem:
    """Positions from the strength of the signal between each pair."""

    def loss(p: Tree, heard: Array) -> Array:
        fading = p["exponent"] * np.log(squared_distances(np, p["places"]) + 0.01)
        return np.mean((p["power"][:, None] - fading - heard) ** 2)

    parameters = {
        "places": rng.random((sensors, 3)),
        "power": rng.random(sensors),
        "exponent": numpy.array(1.1),
    }
    return Problem(loss, parameters, (rng.standard_normal((sensors, sensors)),))


@workload("stencils", small=(4, 5, 6), cpu=(91, 103, 117), cuda=(241, 251, 257))
def aquifer(np: Namespace, rng: Generator, *shape: int) -> Problem:
    """The energy of a flow through rock of unknown permeability."""

    def loss(p: Tree, wells: Array) -> Array:
        head, corner = p["head"], p["head"][:-1, :-1, :-1]
        drops = (x - corner for x in (head[1:, :-1, :-1], head[:-1, 1:, :-1], head[:-1, :-1, 1:]))
        return np.sum(np.exp(p["rock"]) * sum(x**2 for x in drops)) - np.sum(wells * head)

    parameters = {"head": rng.random(shape), "rock": rng.standard_normal([n - 1 for n in shape])}
    return Problem(loss, parameters, (rng.standard_normal(shape),))


@workload("gather", small=(9, 7, 13), cpu=(9001, 3001, 500_009), cuda=(90_001, 30_011, 10_000_019))
def roll_calls(np: Namespace, rng: Generator, voters: int, motions: int, votes: int) -> Problem:
    """Each voter has an ideal point in a plane, and prefers the nearer outcome."""

    def loss(p: Tree, voter: Array, motion: Array, sign: Array) -> Array:
        no, yes = (np.sum((p["ideal"][voter] - p[side][motion]) ** 2, axis=1) for side in ("no", "yes"))
        return np.mean(np.log1p(np.exp(sign * (yes - no))))

    counts = {"ideal": voters, "no": motions, "yes": motions}
    data = rng.integers(voters, size=votes), rng.integers(motions, size=votes), rng.choice([-1.0, 1.0], votes)
    return Problem(loss, {name: rng.normal(0, 0.5, (n, 2)) for name, n in counts.items()}, data)


@workload("columns", small=(9, 5), cpu=(12_007, 211), cuda=(240_007, 211))
def assay_plates(np: Namespace, rng: Generator, samples: int, proteins: int) -> Problem:
    """An offset and a gain for each sample, such that each protein varies least."""

    def loss(p: Tree, intensity: Array) -> Array:
        level = np.arcsinh(p["offset"][:, None] + p["gain"][:, None] * intensity)
        return np.mean(np.log(np.mean((level - np.mean(level, axis=0)) ** 2, axis=0)))

    parameters = {"offset": rng.standard_normal(samples), "gain": rng.uniform(0.5, 2, samples)}
    return Problem(loss, parameters, (rng.uniform(0, 50, (samples, proteins)),))


@workload("loops", scans=True, small=(6, 3), cpu=(3001, 37), cuda=(3001, 20_011))
def buildings(np: Namespace, rng: Generator, hours: int, count: int, *, scan: Scan) -> Problem:
    """The air and the walls of each, under a thermostat."""

    def loss(p: Array, outside: Array, metered: Array) -> Array:
        def step(state: Tree, weather: Array) -> Tree:
            air, wall = state
            heat = p[0] / (1 + np.exp(2 * (air - 20)))
            return (air + p[1] * (wall - air) + heat, wall + p[2] * (air + weather - 2 * wall)), heat

        return np.mean((scan(step, (18 + p[3], 12 + p[4]), outside)[1] - metered) ** 2)

    data = rng.uniform(0, 15, hours), rng.random((hours, count))
    return Problem(loss, rng.uniform(0.1, 0.4, (5, count)), data)


@workload("dense", small=(9, 7, 3), cpu=(5003, 301, 29), cuda=(200_003, 301, 29))
def random_features(np: Namespace, rng: Generator, samples: int, features: int, inputs: int) -> Problem:
    """A regression on cosines whose frequencies are learnt."""

    def loss(p: Tree, x: Array, y: Array) -> Array:
        return np.mean((np.cos(x @ p["frequencies"] + p["phases"]) @ p["weights"] - y) ** 2)

    parameters = {name: rng.standard_normal(features) for name in ("phases", "weights")}
    parameters["frequencies"] = rng.standard_normal((inputs, features)) / math.sqrt(inputs)
    return Problem(loss, parameters, (rng.standard_normal((samples, inputs)), rng.standard_normal(samples)))


@workload("narrow", small=(9,), cpu=(450_001,), cuda=(9_000_011,))
def particle_masses(np: Namespace, rng: Generator, events: int) -> Problem:
    """Calibrates momenta so that pairs of tracks have a known invariant mass."""

    def loss(p: Tree, first: Array, second: Array) -> Array:
        a, b = (track * p["scale"] + p["shift"] for track in (first, second))
        energy = sum(np.sqrt(np.sum(x**2, axis=1) + 0.011) for x in (a, b))
        return np.mean(np.log(1 + (np.sqrt(energy**2 - np.sum((a + b) ** 2, axis=1)) - 3.1) ** 2))

    parameters = {"scale": rng.uniform(0.9, 1.1, 3), "shift": rng.normal(0, 0.01, 3)}
    return Problem(loss, parameters, tuple(rng.standard_normal((2, events, 3))))


@workload("matrices", small=(5,), cpu=(80_021,), cuda=(1_600_033,))
def polarimeter(np: Namespace, rng: Generator, pixels: int) -> Problem:
    """The Mueller matrix of each pixel, between two unknown instruments."""

    def loss(p: Tree, seen: Array) -> Array:
        return np.mean(np.abs(p["analyser"] @ p["mueller"] @ p["source"] - seen))

    parameters = {name: rng.standard_normal((4, 4)) for name in ("analyser", "source")}
    parameters["mueller"] = rng.standard_normal((pixels, 4, 4))
    return Problem(loss, parameters, (rng.standard_normal((pixels, 4, 4)),))
