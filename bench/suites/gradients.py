"""The value and gradient of fifteen objectives, in ordinary vectorised NumPy."""

import math

import numpy
from numpy.random import Generator

from bench.workload import Array, Namespace, Problem, Scan, Tree, workload


def log_sum_exp(np: Namespace, scores: Array) -> Array:
    peak = np.max(scores, axis=-1, keepdims=True)
    return peak[..., 0] + np.log(np.sum(np.exp(scores - peak), axis=-1))


def softmax_loss(np: Namespace, scores: Array, labels: Array) -> Array:
    correct = np.take_along_axis(scores, labels[:, None], axis=1)[:, 0]
    return np.mean(log_sum_exp(np, scores) - correct)


def squared_distances(np: Namespace, points: Array) -> Array:
    return np.sum((points[:, None, :] - points[None, :, :]) ** 2, axis=2)


def around_one(rng: Generator, *shape: int) -> Array:
    return rng.uniform(0.5, 1.5, shape)


@workload("stream", small=(10,), cpu=(4_000_000,), cuda=(64_000_000,))
def rosenbrock(np: Namespace, rng: Generator, length: int) -> Problem:
    def loss(x: Array) -> Array:
        head, tail = x[:-1], x[1:]
        return np.sum(100.0 * (tail - head**2) ** 2 + (1.0 - head) ** 2)

    return Problem(loss, rng.uniform(-1, 1, length))


@workload("stream", small=(100,), cpu=(2_000_000,), cuda=(32_000_000,))
def curve_fit(np: Namespace, rng: Generator, samples: int) -> Problem:
    """A damped oscillation on a saturating drift, under the Huber loss."""

    def loss(theta: Array, times: Array, measured: Array) -> Array:
        oscillation = theta[0] * np.exp(-theta[1] * times) * np.cos(theta[2] * times + theta[3])
        drift = theta[4] * np.tanh(theta[5] * times)
        miss = np.abs(oscillation + drift - measured)
        return np.mean(np.where(miss < 1.0, 0.5 * miss**2, miss - 0.5))

    return Problem(loss, around_one(rng, 6), (rng.uniform(0, 5, samples), rng.standard_normal(samples)))


@workload("rows", small=(100, 4), cpu=(500_000, 32), cuda=(8_000_000, 64))
def logistic(np: Namespace, rng: Generator, rows: int, columns: int) -> Problem:
    def loss(model: Tree, features: Array, outcomes: Array) -> Array:
        margin = features @ model["weights"] + model["bias"]
        surprise = np.logaddexp(np.zeros_like(margin), margin) - outcomes * margin
        return np.mean(surprise) + 1e-3 * np.sum(model["weights"] ** 2)

    model = {"weights": rng.standard_normal(columns) / math.sqrt(columns), "bias": numpy.array(0.1)}
    return Problem(
        loss, model, (rng.standard_normal((rows, columns)), (rng.random(rows) < 0.4).astype(float))
    )


@workload("rows", small=(8, 10), cpu=(2048, 4096), cuda=(8192, 32_000))
def cross_entropy(np: Namespace, rng: Generator, rows: int, classes: int) -> Problem:
    def loss(scores: Array, labels: Array) -> Array:
        return softmax_loss(np, scores, labels)

    return Problem(loss, rng.standard_normal((rows, classes)), (rng.integers(classes, size=rows),))


@workload("rows", small=(8, 16), cpu=(4096, 1024), cuda=(65_536, 2048))
def layer_norm(np: Namespace, rng: Generator, rows: int, width: int) -> Problem:
    """Layer normalisation, then GELU, then squared error."""

    def loss(layer: Tree, wanted: Array) -> Array:
        deviation = layer["input"] - np.mean(layer["input"], axis=1, keepdims=True)
        variance = np.mean(deviation**2, axis=1, keepdims=True)
        hidden = deviation / np.sqrt(variance + 1e-5) * layer["scale"] + layer["shift"]
        gate = 1.0 + np.tanh(math.sqrt(2 / math.pi) * (hidden + 0.044715 * hidden**3))
        return np.mean((0.5 * hidden * gate - wanted) ** 2)

    layer = {
        "input": rng.standard_normal((rows, width)),
        "scale": around_one(rng, width),
        "shift": rng.standard_normal(width),
    }
    return Problem(loss, layer, (rng.standard_normal((rows, width)),))


@workload("pairs", small=(50, 3, 2), cpu=(50_000, 16, 8), cuda=(2_000_000, 32, 8))
def mixture(np: Namespace, rng: Generator, count: int, components: int, dimensions: int) -> Problem:
    """The negative log-likelihood of a mixture of diagonal Gaussians."""

    def loss(model: Tree, points: Array) -> Array:
        standardised = (points[:, None, :] - model["centres"]) * np.exp(-model["log_scales"])
        log_heights = model["log_weights"] - np.sum(model["log_scales"], axis=1)
        log_densities = log_heights - 0.5 * np.sum(standardised**2, axis=2)
        return log_sum_exp(np, model["log_weights"]) - np.mean(log_sum_exp(np, log_densities))

    model = {
        "centres": rng.standard_normal((components, dimensions)),
        "log_scales": rng.normal(0, 0.1, (components, dimensions)),
        "log_weights": rng.standard_normal(components),
    }
    return Problem(loss, model, (rng.standard_normal((count, dimensions)),))


@workload("pairs", small=(13,), cpu=(2048,), cuda=(16_384,))
def n_body(np: Namespace, rng: Generator, bodies: int) -> Problem:
    def loss(positions: Array, masses: Array) -> Array:
        softened = np.sqrt(squared_distances(np, positions) + 0.01)
        return -0.5 * np.sum(masses[:, None] * masses[None, :] / softened)

    return Problem(loss, rng.standard_normal((bodies, 3)), (around_one(rng, bodies) / bodies,))


@workload("gather", small=(100, 8), cpu=(2_000_000, 1000), cuda=(32_000_000, 1000))
def multilevel(np: Namespace, rng: Generator, rows: int, groups: int) -> Problem:
    """A line for each group, with Student-t noise and a Gaussian prior."""

    def loss(model: Tree, group: Array, x: Array, y: Array) -> Array:
        intercepts, slopes, log_noise = model["intercepts"], model["slopes"], model["log_noise"]
        residual = (y - intercepts[group] - slopes[group] * x) * np.exp(-log_noise)
        misfit = np.sum(2.5 * np.log1p(residual**2 / 4.0) + log_noise)
        return misfit + 0.5 * np.sum(intercepts**2 + slopes**2)

    intercepts, slopes = (rng.standard_normal(groups) for _ in range(2))
    model = {"intercepts": intercepts, "slopes": slopes, "log_noise": numpy.array(0.2)}
    data = (rng.integers(groups, size=rows), rng.standard_normal(rows), rng.standard_normal(rows))
    return Problem(loss, model, data)


@workload("gather", small=(20, 50), cpu=(100_000, 600_000), cuda=(2_000_000, 12_000_000))
def springs(np: Namespace, rng: Generator, nodes: int, edges: int) -> Problem:
    """The elastic energy of a mesh whose edges join nodes with nearby numbers."""

    def loss(positions: Array, tails: Array, heads: Array, rest_lengths: Array) -> Array:
        spans = positions[tails] - positions[heads]
        return 0.5 * np.sum((np.sqrt(np.sum(spans**2, axis=1)) - rest_lengths) ** 2)

    tails = numpy.sort(rng.integers(nodes, size=edges))
    heads = (tails + rng.integers(1, min(nodes, 200), size=edges)) % nodes
    return Problem(loss, rng.standard_normal((nodes, 3)), (tails, heads, around_one(rng, edges)))


@workload("loops", scans=True, small=(1, 50), cpu=(512, 500), cuda=(16_384, 500))
def ode_fit(np: Namespace, rng: Generator, systems: int, steps: int, *, scan: Scan) -> Problem:
    """Many predator-prey systems, integrated by the classical Runge-Kutta method."""
    dt = 0.01

    def loss(theta: Array, counted: Array) -> Array:
        def slopes(prey: Array, predators: Array) -> Tree:
            return (
                theta[0] * prey - theta[1] * prey * predators,
                theta[2] * prey * predators - theta[3] * predators,
            )

        def advance(state: Tree, count: Array) -> Tree:
            stages = [slopes(*state)]
            for reach in (dt / 2, dt / 2, dt):
                stages.append(slopes(*(state[k] + reach * stages[-1][k] for k in range(2))))
            first, second, third, fourth = stages
            prey, predators = (
                state[k] + dt / 6 * (first[k] + 2 * second[k] + 2 * third[k] + fourth[k]) for k in range(2)
            )
            return (prey, predators), (prey - count) ** 2

        _, errors = scan(advance, (theta[4], theta[5]), counted)
        return np.mean(errors)

    return Problem(loss, around_one(rng, 6, systems), (around_one(rng, steps, systems),))


@workload("loops", scans=True, small=(100,), cpu=(200_000,), cuda=(5_000,))
def garch(np: Namespace, rng: Generator, days: int, *, scan: Scan) -> Problem:
    def loss(theta: Array, returns: Array) -> Array:
        def next_day(variance: Array, change: Array) -> Tree:
            surprise = np.log(variance) + change**2 / variance
            return theta[0] + theta[1] * change**2 + theta[2] * variance, surprise

        _, surprises = scan(next_day, theta[3], returns)
        return 0.5 * np.mean(surprises)

    return Problem(loss, numpy.array([0.1, 0.1, 0.7, 1.0]), (rng.standard_normal(days),))


@workload("loops", scans=True, small=(8, 5), cpu=(256, 50), cuda=(2048, 50))
def diffusion(np: Namespace, rng: Generator, side: int, steps: int, *, scan: Scan) -> Problem:
    """Recovers the diffusivity of a reaction-diffusion equation on a periodic grid."""

    def loss(diffusivity: Array, initial: Array, observed: Array, intervals: Array) -> Array:
        def advance(field: Array, dt: Array) -> Tree:
            vertical = np.roll(field, 1, 0) + np.roll(field, -1, 0)
            laplacian = vertical + np.roll(field, 1, 1) + np.roll(field, -1, 1) - 4.0 * field
            return field + dt * (diffusivity * laplacian + field * (1.0 - field)), dt

        final, _ = scan(advance, initial, intervals)
        return np.mean((final - observed) ** 2)

    initial, observed = (rng.random((side, side)) for _ in range(2))
    return Problem(loss, around_one(rng, side, side), (initial, observed, numpy.full(steps, 0.1)))


@workload("dense", small=(16, 8, 8), cpu=(512, 784, 256), cuda=(8192, 1024, 2048))
def mlp(np: Namespace, rng: Generator, batch: int, inputs: int, hidden: int) -> Problem:
    def loss(layers: Tree, activations: Array, labels: Array) -> Array:
        *inner, (last_weights, last_bias) = layers
        for weights, bias in inner:
            activations = np.tanh(activations @ weights + bias)
        return softmax_loss(np, activations @ last_weights + last_bias, labels)

    layers = [
        (rng.standard_normal((fan_in, fan_out)) / math.sqrt(fan_in), rng.normal(0, 0.1, fan_out))
        for fan_in, fan_out in ((inputs, hidden), (hidden, hidden), (hidden, 10))
    ]
    return Problem(loss, layers, (rng.standard_normal((batch, inputs)), rng.integers(10, size=batch)))


@workload("dense", small=(1, 8, 4), cpu=(8, 256, 32), cuda=(64, 1024, 64))
def attention(np: Namespace, rng: Generator, heads: int, tokens: int, depth: int) -> Problem:
    def loss(inputs: Tree, visible: Array, wanted: Array) -> Array:
        queries, keys, values = inputs
        scores = np.where(visible, queries @ np.swapaxes(keys, 1, 2) / math.sqrt(depth), -1e30)
        shares = np.exp(scores - log_sum_exp(np, scores)[..., None])
        return np.mean((shares @ values - wanted) ** 2)

    *inputs, wanted = (rng.standard_normal((heads, tokens, depth)) for _ in range(4))
    return Problem(loss, inputs, (numpy.tri(tokens, dtype=bool), wanted))


@workload("dense", small=(12, 2), cpu=(800, 4), cuda=(4096, 4))
def gaussian_process(np: Namespace, rng: Generator, count: int, dimensions: int) -> Problem:
    """The negative log marginal likelihood under a squared-exponential kernel."""

    def loss(kernel: Tree, points: Array, targets: Array, identity: Array) -> Array:
        distances = squared_distances(np, points * np.exp(-kernel["log_lengths"]))
        covariance = np.exp(kernel["log_signal"] - 0.5 * distances) + np.exp(kernel["log_noise"]) * identity
        _, log_determinant = np.linalg.slogdet(covariance)
        return 0.5 * (targets @ np.linalg.solve(covariance, targets) + log_determinant)

    kernel = {
        "log_lengths": rng.normal(0, 0.1, dimensions),
        "log_signal": numpy.array(0.1),
        "log_noise": numpy.array(-0.5),
    }
    data = (rng.standard_normal((count, dimensions)), rng.standard_normal(count), numpy.eye(count))
    return Problem(loss, kernel, data)
