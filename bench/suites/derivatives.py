"""Jacobians, Hessians, their products with a vector, and per-example gradients."""

import math

import numpy
from numpy.random import Generator

from bench.suites import gradients
from bench.suites.gradients import around_one, log_sum_exp
from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


@workload("jacobian", task="jacobian", small=(50,), cpu=(500_000,), cuda=(8_000_000,))
def jacobian_peaks(np: Namespace, rng: Generator, samples: int) -> Problem:
    """The residuals of two peaks on a decay: many rows and few columns."""

    def residuals(b: Array, x: Array, y: Array) -> Array:
        peaks = b[2] * np.exp(-((x - b[3]) ** 2) / b[4] ** 2) + b[5] * np.exp(-((x - b[6]) ** 2) / b[7] ** 2)
        return b[0] * np.exp(-b[1] * x) + peaks - y

    return Problem(residuals, around_one(rng, 8), (rng.uniform(0, 3, samples), rng.standard_normal(samples)))


@workload("jacobian", task="jacobian", small=(10,), cpu=(2000,), cuda=(8000,))
def jacobian_equations(np: Namespace, rng: Generator, unknowns: int) -> Problem:
    """A discretised boundary value problem, as a root finder would see it."""

    def equations(u: Array) -> Array:
        return np.roll(u, 1) - 2 * u + np.roll(u, -1) + np.exp(u) / unknowns**2

    return Problem(equations, rng.standard_normal(unknowns))


@workload("jacobian", task="jacobian", small=(8, 8, 3), cpu=(784, 512, 10), cuda=(4096, 4096, 100))
def jacobian_network(np: Namespace, rng: Generator, inputs: int, width: int, classes: int) -> Problem:
    """A classifier's log-probabilities in its input: few rows and many columns."""

    def outputs(x: Array, first: Array, second: Array, third: Array) -> Array:
        scores = np.tanh(np.tanh(x @ first) @ second) @ third
        return scores - log_sum_exp(np, scores)

    shapes = (inputs, width), (width, width), (width, classes)
    layers = tuple(rng.standard_normal(shape) / math.sqrt(shape[0]) for shape in shapes)
    return Problem(outputs, rng.standard_normal(inputs), layers)


@workload("jacobian", task="jacobian", scans=True, small=(30,), cpu=(20_000,), cuda=(2000,))
def jacobian_trajectory(np: Namespace, rng: Generator, steps: int, *, scan: Scan) -> Problem:
    """The path of a predator-prey system in its rates and its start."""

    def path(theta: Array, intervals: Array) -> Array:
        def advance(state: Tree, dt: Array) -> Tree:
            prey, predators = state
            prey = prey + dt * prey * (theta[0] - theta[1] * predators)
            return (prey, predators + dt * predators * (theta[2] * prey - theta[3])), prey

        return scan(advance, (theta[4], theta[5]), intervals)[1]

    return Problem(path, around_one(rng, 6), (numpy.full(steps, 0.01),))


hessian_rosenbrock = gradients.rosenbrock.taking("hessian", cpu=(2000,), cuda=(8000,))
hessian_curve_fit = gradients.curve_fit.taking("hessian", cpu=(200_000,), cuda=(4_000_000,))
hessian_logistic = gradients.logistic.taking("hessian", cpu=(100_000, 32), cuda=(1_000_000, 64))
hessian_garch = gradients.garch.taking("hessian", cpu=(50_000,))

hvp_rosenbrock = gradients.rosenbrock.taking("hvp")
hvp_logistic = gradients.logistic.taking("hvp")
hvp_n_body = gradients.n_body.taking("hvp")
hvp_mlp = gradients.mlp.taking("hvp")


@workload("per_example", task="per_example", small=(32, 4), cpu=(200_000, 32), cuda=(4_000_000, 64))
def per_example_logistic(np: Namespace, rng: Generator, rows: int, columns: int) -> Problem:
    def loss(weights: Array, features: Array, outcome: Array) -> Array:
        margin = features @ weights
        return np.logaddexp(0.0, margin) - outcome * margin

    data = rng.standard_normal((rows, columns)), (rng.random(rows) < 0.4).astype(float)
    return Problem(loss, rng.standard_normal(columns) / math.sqrt(columns), data)


@workload(
    "per_example", task="per_example", small=(8, 6, 5, 3), cpu=(256, 128, 128, 10), cuda=(1024, 512, 512, 10)
)
def per_example_network(
    np: Namespace, rng: Generator, batch: int, inputs: int, width: int, classes: int
) -> Problem:
    def loss(layers: Tree, x: Array, label: Array) -> Array:
        scores = np.tanh(x @ layers[0] + layers[1]) @ layers[2]
        return log_sum_exp(np, scores) - scores[label]

    layers = [
        rng.standard_normal(shape) / math.sqrt(shape[0])
        for shape in ((inputs, width), (width,), (width, classes))
    ]
    return Problem(loss, layers, (rng.standard_normal((batch, inputs)), rng.integers(classes, size=batch)))
