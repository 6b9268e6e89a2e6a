"""Ten more objectives, from physics, imaging, chemistry and statistics."""

import numpy
from numpy.random import Generator

from bench.suites.gradients import log_sum_exp
from bench.workload import Array, Namespace, Problem, Tree, workload


@workload("columns", small=(7, 5), cpu=(4099, 1021), cuda=(32_771, 2053))
def gene_counts(np: Namespace, rng: Generator, cells: int, genes: int) -> Problem:
    """Poisson counts whose rates are normalised down each column."""

    def loss(p: Tree, counts: Array) -> Array:
        activity = np.exp(p["cell"][:, None] * p["loading"])
        rate = activity / np.mean(activity, axis=0) * np.exp(p["level"])
        return np.mean(rate - counts * np.log(rate))

    parameters = {"cell": rng.random(cells), "loading": rng.random(genes), "level": rng.random(genes)}
    return Problem(loss, parameters, (1.0 * rng.poisson(2, (cells, genes)),))


@workload("columns", small=(5, 7), cpu=(1777, 2221), cuda=(7919, 6997))
def contrastive(np: Namespace, rng: Generator, images: int, captions: int) -> Problem:
    """Softmax along both axes of a table of similarities."""

    def loss(p: Tree, target: Array) -> Array:
        scores = p["similarity"] * np.exp(p["log_scale"])
        both = np.mean(log_sum_exp(np, scores)) + np.mean(log_sum_exp(np, np.swapaxes(scores, 0, 1)))
        return both - np.mean(scores * target)

    parameters = {"similarity": rng.standard_normal((images, captions)), "log_scale": numpy.array(0.3)}
    return Problem(loss, parameters, (rng.random((images, captions)),))


@workload("stencils", small=(6, 5), cpu=(1409, 1543), cuda=(5639, 6173))
def optical_flow(np: Namespace, rng: Generator, height: int, width: int) -> Problem:
    def loss(flow: Array, along_x: Array, along_y: Array, along_t: Array) -> Array:
        constancy = np.sqrt((along_x * flow[0] + along_y * flow[1] + along_t) ** 2 + 1e-3)
        rough = np.sum((flow[:, 1:] - flow[:, :-1]) ** 2) + np.sum((flow[:, :, 1:] - flow[:, :, :-1]) ** 2)
        return np.sum(constancy) + 0.1 * rough

    return Problem(loss, rng.random((2, height, width)), tuple(rng.standard_normal((3, height, width))))


@workload("stencils", small=(4, 5, 6), cpu=(101, 139, 173), cuda=(293, 347, 401))
def phase_field(np: Namespace, rng: Generator, depth: int, height: int, width: int) -> Problem:
    """The Ginzburg-Landau energy of a periodic box."""

    def loss(phase: Array) -> Array:
        slopes = sum((np.roll(phase, -1, axis) - phase) ** 2 for axis in range(3))
        return np.log(np.mean(0.5 * slopes + 0.25 * (phase**2 - 1) ** 2))

    return Problem(loss, rng.uniform(-1, 1, (depth, height, width)))


@workload("narrow", small=(7,), cpu=(800_011,), cuda=(12_000_017,))
def orientations(np: Namespace, rng: Generator, samples: int) -> Problem:
    """Unit quaternions that follow their measurements."""

    def loss(q: Array, measured: Array, weight: Array) -> Array:
        unit = q / np.sqrt(np.sum(q**2, axis=1, keepdims=True))
        return np.sum(weight * (1 - np.sum(unit * measured, axis=1) ** 2))

    return Problem(loss, rng.standard_normal((samples, 4)), (rng.random((samples, 4)), rng.random(samples)))


@workload("wide", small=(2, 23), cpu=(5, 900_001), cuda=(5, 12_000_017))
def waveforms(np: Namespace, rng: Generator, detectors: int, samples: int) -> Problem:
    """One chirp, seen by a few detectors with their own gains and delays."""

    def loss(p: Tree, time: Array, strain: Array) -> Array:
        local = time - p["delay"][:, None]
        wave = p["gain"][:, None] * np.sin(p["chirp"][0] * local + p["chirp"][1] * local**2)
        return np.sum(np.log(np.mean((wave - strain) ** 2, axis=1)))

    parameters = {"delay": rng.random(detectors), "gain": rng.random(detectors), "chirp": rng.random(2)}
    return Problem(
        loss, parameters, (numpy.linspace(0, 5, samples), rng.standard_normal((detectors, samples)))
    )


@workload("pairs", small=(11,), cpu=(1801,), cuda=(12_007,))
def embedding(np: Namespace, rng: Generator, points: int) -> Problem:
    """The divergence that t-SNE minimises."""

    def loss(y: Array, affinity: Array) -> Array:
        kernel = 1 / (1 + np.sum((y[:, None] - y[None]) ** 2, axis=2))
        return np.log(np.sum(kernel)) - np.sum(affinity * np.log(kernel))

    return Problem(loss, rng.standard_normal((points, 2)), (2 * rng.random((points, points)) / points**2,))


@workload("gather", small=(9, 13), cpu=(150_001, 300_007), cuda=(3_000_017, 6_000_011))
def bond_angles(np: Namespace, rng: Generator, atoms: int, angles: int) -> Problem:
    def loss(x: Array, left: Array, centre: Array, right: Array) -> Array:
        a, b = x[left] - x[centre], x[right] - x[centre]
        cosine = np.sum(a * b, axis=1) / np.sqrt(np.sum(a * a, axis=1) * np.sum(b * b, axis=1))
        return np.sum((cosine + 0.33) ** 2)

    centre = numpy.sort(rng.integers(atoms, size=angles))
    left, right = ((centre + side * rng.integers(1, 4, angles)) % atoms for side in (-1, 1))
    return Problem(loss, rng.standard_normal((atoms, 3)), (left, centre, right))


@workload("matrices", small=(5,), cpu=(120_011,), cuda=(2_000_003,))
def diffusion_tensors(np: Namespace, rng: Generator, voxels: int) -> Problem:
    """A 3x3 tensor in each voxel, measured along six directions."""

    def loss(factor: Array, directions: Array, signal: Array) -> Array:
        spread = np.sum((directions @ factor) ** 2, axis=2)
        return np.sqrt(np.mean((np.exp(-spread) - signal) ** 2))

    return Problem(loss, 0.5 * rng.random((voxels, 3, 3)), (rng.random((6, 3)), rng.random((voxels, 6))))


@workload("nested", small=(5, 17), cpu=(23, 300_007), cuda=(23, 5_000_011))
def survival(np: Namespace, rng: Generator, covariates: int, patients: int) -> Problem:
    """A Weibull model with censoring, on data that is stored by column."""

    def loss(p: Tree, columns: Array, log_time: Array, died: Array) -> Array:
        z = (log_time - p["weights"] @ columns) * np.exp(p["log_shape"])
        return np.log(np.mean(np.exp(z) - died * (z + p["log_shape"])) + 1)

    parameters = {"weights": rng.standard_normal(covariates) / covariates, "log_shape": numpy.array(-0.2)}
    data = rng.standard_normal((covariates, patients)), rng.standard_normal(patients)
    return Problem(loss, parameters, (*data, 1.0 * (rng.random(patients) < 0.7)))
