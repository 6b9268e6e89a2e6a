"""Objectives from ten fields, in shapes that no other suite has."""

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp
from bench.workload import Array, Namespace, Problem, Tree, workload


@workload("columns", small=(11, 3), cpu=(2521, 1009), cuda=(25_201, 2003))
def sharpe_ratio(np: Namespace, rng: Generator, days: int, assets: int) -> Problem:
    """A portfolio under a penalty on each asset's downside, which sums down the columns."""

    def loss(logits: Array, returns: Array) -> Array:
        weights = np.exp(logits - log_sum_exp(np, logits))
        daily = returns @ weights
        downside = np.sqrt(np.mean(np.where(returns < 0, returns * weights, 0 * returns) ** 2, axis=0))
        return np.sum(downside) - np.mean(daily) / np.sqrt(np.mean((daily - np.mean(daily)) ** 2))

    return Problem(loss, rng.standard_normal(assets), (0.001 + 0.01 * rng.standard_normal((days, assets)),))


@workload("columns", small=(7, 5), cpu=(20_011, 211), cuda=(300_007, 211))
def item_response(np: Namespace, rng: Generator, people: int, questions: int) -> Problem:
    def loss(p: Tree, correct: Array) -> Array:
        z = p["sharpness"] * (p["ability"][:, None] - p["difficulty"])
        chance = 0.2 + 0.8 / (1 + np.exp(-z))
        return -np.mean(correct * np.log(chance) + (1 - correct) * np.log(1 - chance))

    parameters = {
        "ability": rng.standard_normal(people),
        "difficulty": rng.standard_normal(questions),
        "sharpness": rng.uniform(0.5, 1.2, questions),
    }
    return Problem(loss, parameters, (1.0 * (rng.random((people, questions)) < 0.6),))


@workload("stencils", small=(4,), cpu=(127,), cuda=(331,))
def spin_lattice(np: Namespace, rng: Generator, side: int) -> Problem:
    """The XY model on a periodic cube."""

    def loss(angle: Array, field: Array) -> Array:
        bonds = sum(np.cos(angle - np.roll(angle, 1, axis)) for axis in range(3))
        return -np.mean(bonds + field * np.cos(angle))

    return Problem(loss, rng.uniform(0, 6, (side,) * 3), (rng.random((side,) * 3),))


@workload("stencils", small=(6, 7), cpu=(1201, 1601), cuda=(4801, 6397))
def blur_kernel(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    """Fits a 3x3 filter."""

    def loss(taps: Array, sharp: Array, blurred: Array) -> Array:
        shifted = (
            taps[i, j] * sharp[i : height - 2 + i, j : width - 2 + j] for i in range(3) for j in range(3)
        )
        return np.sqrt(np.mean((sum(shifted) - blurred) ** 2))

    return Problem(
        loss, rng.random((3, 3)), (rng.random((height, width)), rng.random((height - 2, width - 2)))
    )


@workload("narrow", small=(9,), cpu=(1_500_007,), cuda=(24_000_001,))
def path_bending(np: Namespace, rng: Generator, points: int) -> Problem:
    """A plane curve, with rows of two that read their neighbours."""

    def loss(path: Array) -> Array:
        steps = path[1:] - path[:-1]
        lengths = np.sqrt(np.sum(steps**2, axis=1) + 0.01)
        turns = np.sum(steps[1:] * steps[:-1], axis=1) / (lengths[1:] * lengths[:-1])
        return np.mean((lengths - 1) ** 2) - np.mean(turns)

    return Problem(loss, rng.standard_normal((points, 2)))


@workload("wide", small=(2, 19), cpu=(7, 700_001), cuda=(7, 9_000_011))
def reweighting(np: Namespace, rng: Generator, states: int, samples: int) -> Problem:
    """Free energies from samples of several states: a long log-sum-exp along each axis."""

    def loss(free: Array, energy: Array) -> Array:
        log_weight = -np.log(np.sum(np.exp(free[:, None] - energy), axis=0))
        return np.sum((log_sum_exp(np, log_weight - energy) + free) ** 2)

    return Problem(loss, rng.standard_normal(states), (rng.random((states, samples)),))


@workload("pairs", small=(7, 5), cpu=(1499, 2003), cuda=(14_983, 20_011))
def chamfer(np: Namespace, rng: Generator, moving: int, fixed: int) -> Problem:
    """A soft distance between two clouds of points, in both directions."""

    def loss(points: Array, target: Array) -> Array:
        near = np.exp(-np.sum((points[:, None] - target[None]) ** 2, axis=2))
        return -np.mean(np.log(np.sum(near, axis=1))) - np.mean(np.log(np.sum(near, axis=0)))

    return Problem(loss, rng.random((moving, 3)), (rng.random((fixed, 3)),))


@workload("gather", small=(5, 23), cpu=(30_011, 2_000_003), cuda=(300_007, 24_000_001))
def bradley_terry(np: Namespace, rng: Generator, players: int, games: int) -> Problem:
    """Skill from the results of games, most of them among a few players."""

    def loss(skill: Array, winner: Array, loser: Array) -> Array:
        return np.mean(np.log1p(np.exp(skill[loser] - skill[winner]))) + 0.01 * np.mean(skill**2)

    sides = ((rng.zipf(1.2, games) * step) % players for step in (1, 7))
    return Problem(loss, rng.standard_normal(players), tuple(sides))


@workload("matrices", small=(5,), cpu=(100_003,), cuda=(2_000_003,))
def robot_arm(np: Namespace, rng: Generator, poses: int) -> Problem:
    """Calibrates the offsets of three links, through chains of 4x4 transforms."""

    def loss(offsets: Array, first: Array, second: Array, third: Array, reached: Array) -> Array:
        chain = (first + offsets[0]) @ (second + offsets[1]) @ (third + offsets[2])
        return np.log(np.mean((chain[:, :3, 3] - reached) ** 2))

    links = (numpy.eye(4) + 0.3 * rng.standard_normal((poses, 4, 4)) for _ in range(3))
    return Problem(loss, 0.1 * rng.standard_normal((3, 4, 4)), (*links, rng.random((poses, 3))))


@workload("nested", small=(13, 3), cpu=(200_003, 13), cuda=(3_000_017, 13))
def spectral_lines(np: Namespace, rng: Generator, channels: int, lines: int) -> Problem:
    """A sum of Lorentzians, stored with a row for each line, under Poisson noise."""

    def loss(p: Tree, energy: Array, counts: Array) -> Array:
        shape = p["height"][:, None] / (1 + ((energy - p["centre"][:, None]) / p["width"][:, None]) ** 2)
        expected = np.sum(shape, axis=0) + 0.1
        return np.log(np.sum(expected - counts * np.log(expected) + counts**2))

    parameters = {name: rng.uniform(0.5, 1.5, lines) for name in ("height", "centre", "width")}
    return Problem(loss, parameters, (numpy.linspace(0, 2, channels), 1.0 * rng.poisson(4, channels)))
