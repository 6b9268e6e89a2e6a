"""Hamiltonian Monte Carlo for a logistic regression on scikit-learn's breast cancer data.

A whole transition is one compiled program: the leapfrog loop, the gradients inside it and the decision to
accept. The random numbers still come from NumPy's generator.
"""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer

import jitgrad

FEATURES = ["mean radius", "mean texture", "mean smoothness", "mean concavity"]
DRAWS, LEAPS, STEP, PRIOR_SCALE = 5000, 20, 0.25, 2.5


def energy(weights: np.ndarray, features: np.ndarray, malignant: np.ndarray) -> float:
    """The negative log posterior, but for a constant."""
    margin = features @ weights
    return np.sum(np.logaddexp(0, margin) - malignant * margin) + 0.5 * np.sum((weights / PRIOR_SCALE) ** 2)


@jitgrad.jit
def transition(
    weights: np.ndarray, root: np.ndarray, rng: np.random.Generator, *data: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The next state, and whether it is new. `root @ root.T` is the inverse of the mass matrix."""
    slope, step = jitgrad.grad(energy), STEP * rng.uniform(0.5, 1.5)
    position, momentum = weights, rng.standard_normal(len(weights))
    before = energy(position, *data) + momentum @ momentum / 2
    for _ in range(LEAPS):
        position = position + step / 2 * root @ momentum
        momentum = momentum - step * slope(position, *data) @ root
        position = position + step / 2 * root @ momentum
    is_accepted = np.log(rng.random()) < before - energy(position, *data) - momentum @ momentum / 2
    return np.where(is_accepted, position, weights), is_accepted


def plot(names: list[str], draws: np.ndarray, mode: np.ndarray, covariance: np.ndarray) -> Figure:
    figure, (above, below) = plt.subplots(2, len(names), figsize=(11, 4.5), layout="constrained")
    for index, name in enumerate(names):
        above[index].plot(draws[:, index], linewidth=0.3)
        above[index].set(title=name, xlabel="draw")
        _, edges, _ = below[index].hist(draws[:, index], 40, density=True, alpha=0.6, label="HMC")
        normal = stats.norm(mode[index], np.sqrt(covariance[index, index]))
        below[index].plot(edges, normal.pdf(edges), label="normal at the mode")
        below[index].set(xlabel="weight", yticks=[])
    figure.legend(*below[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle("Posterior of the log-odds that a tumour is malignant, per standard deviation")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="hamiltonian.png")
    picture = parser.parse_args().picture

    cancer, names = load_breast_cancer(), ["intercept", *FEATURES]
    columns = cancer.data[:, [list(cancer.feature_names).index(name) for name in FEATURES]]
    data = np.c_[np.ones(len(columns)), stats.zscore(columns)], 1.0 - cancer.target

    # The curvature at the mode gives the chain its start and its mass matrix.
    mode = optimize.minimize(jitgrad.value_and_grad(energy), np.zeros(len(names)), data, jac=True).x
    covariance = np.linalg.inv(jitgrad.hessian(energy)(mode, *data))
    root, rng = np.linalg.cholesky(covariance), np.random.default_rng(0)

    draws, weights, accepted, start = np.empty((DRAWS, len(names))), mode, 0, time.perf_counter()
    for count in range(1, DRAWS + 1):
        weights, is_accepted = transition(weights, root, rng, *data)
        draws[count - 1], accepted = weights, accepted + is_accepted
        if count % 1000 == 0:
            print(f"  draw {count}: {accepted / count:.1%} accepted, {time.perf_counter() - start:.2f} s")
    print(f"Took {DRAWS * LEAPS:,} gradients over {len(columns)} patients")

    print(f"{'':16}{'mean':>8}{'sd':>8}{'mode':>8}{'its sd':>8}")
    table = draws.mean(0), draws.std(0), mode, np.sqrt(np.diag(covariance))
    for name, *numbers in zip(names, *table, strict=True):
        print(f"{name:16}" + "".join(f"{x:8.3f}" for x in numbers))
    plot(names, draws, mode, covariance).savefig(picture, dpi=100)
    print(f"Drew {picture}")


if __name__ == "__main__":
    main()
