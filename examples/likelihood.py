"""Maximum likelihood with standard errors: a Student-t regression of the progression of diabetes.

The likelihood is written with `scipy.stats`. jitgrad supplies its gradient and Hessian to the optimiser, and
each patient's own gradient for errors that hold even if the model does not.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, stats
from sklearn.datasets import load_diabetes

import jitgrad

FREEDOM = 5


def surprise(theta: np.ndarray, features: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Of one patient or many. `theta` is the slopes, the intercept and the log of the scale."""
    return -stats.t.logpdf(outcome, FREEDOM, features @ theta[:-2] + theta[-2], np.exp(theta[-1]))


def loss(theta: np.ndarray, features: np.ndarray, outcomes: np.ndarray) -> float:
    return np.sum(surprise(theta, features, outcomes))


def plot(names: list[str], estimates: np.ndarray, errors: np.ndarray, robust_errors: np.ndarray) -> Figure:
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    rows = np.arange(len(names))
    for shift, spread, label in ((-0.13, errors, "from the Hessian"), (0.13, robust_errors, "sandwich")):
        axes.errorbar(estimates, rows + shift, xerr=1.96 * spread, fmt="o", markersize=4, label=label)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(rows, names)
    axes.invert_yaxis()
    axes.set(title="What predicts the progression of diabetes", xlabel="Effect of one standard deviation")
    axes.legend(title="95% interval")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="likelihood.png")
    picture = parser.parse_args().picture

    diabetes = load_diabetes()
    data = stats.zscore(diabetes.data), diabetes.target
    slopes = np.zeros(len(diabetes.feature_names))
    start = np.r_[slopes, diabetes.target.mean(), np.log(diabetes.target.std())]
    print(f"Fitting {len(start)} parameters to {len(diabetes.target)} patients")

    def report(intermediate_result: optimize.OptimizeResult) -> None:
        print(f"  log-likelihood {-intermediate_result.fun:.4f}")

    hessian = jitgrad.hessian(loss)
    fit = optimize.minimize(
        jitgrad.value_and_grad(loss), start, data, "trust-exact", jac=True, hess=hessian, callback=report
    )
    if not fit.success:
        raise SystemExit(fit.message)

    covariance = np.linalg.inv(hessian(fit.x, *data))
    scores = jitgrad.vmap(jitgrad.grad(surprise), in_axes=(None, 0, 0))(fit.x, *data)
    errors = np.sqrt(np.diag(covariance))
    robust_errors = np.linalg.norm(scores @ covariance, axis=0)

    print(f"{'':10}{'estimate':>10}{'error':>10}{'sandwich':>10}")
    names = [*diabetes.feature_names, "intercept", "log scale"]
    for name, *numbers in zip(names, fit.x, errors, robust_errors, strict=True):
        print(f"{name:10}" + "".join(f"{x:10.3f}" for x in numbers))
    plot(names[:-2], fit.x[:-2], errors[:-2], robust_errors[:-2]).savefig(picture, dpi=110)
    print(f"Drew {picture}")


if __name__ == "__main__":
    main()
