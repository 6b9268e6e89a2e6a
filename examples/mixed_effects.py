"""Fits a drug's passage through 100 people by Laplace's method, with standard errors, and plots it.

python examples/mixed_effects.py [picture.png]

Each subject has three rates of their own, which scatter about those of the population. Laplace's method
integrates them out: it finds their most likely values, and corrects for the curvature there. The standard
errors need the Hessian of that, so the fourth derivatives of an ODE's solution, through an optimiser.
The data are simulated from known parameters, so the fit can be judged against them.
"""

import sys
import time
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import odeint
from scipy.optimize import minimize

import jitgrad

SUBJECTS, MOST_SAMPLES, HALF_SATURATION = 100, 9, 2.0
RATES = ["absorption", "volume", "elimination"]
NAMES = [*RATES, *(f"spread of {name}" for name in RATES), "noise"]
TRUTH = np.array([1.2, 30.0, 10.0, 0.4, 0.2, 0.3, 0.12])


class Subject(NamedTuple):
    """Subjects give differing numbers of samples."""

    dose: float
    times: np.ndarray
    log_levels: np.ndarray


def flows(amounts: np.ndarray, t: float, absorption: float, volume: float, elimination: float) -> list[float]:
    gut, blood = amounts
    level = blood / volume
    return [-absorption * gut, absorption * gut - elimination * level / (HALF_SATURATION + level)]


def levels(log_rates: np.ndarray, dose: float, times: np.ndarray) -> np.ndarray:
    rates = np.exp(log_rates)
    return odeint(flows, [dose, 0], np.append(0, times), tuple(rates), rtol=1e-7, atol=1e-7)[1:, 1] / rates[1]


def joint(effects: np.ndarray, theta: np.ndarray, subject: Subject) -> float:
    """Less the log of the density of a subject's effects and samples. `theta` holds logarithms."""
    typical, spreads, noise = theta[:3], theta[3:6], theta[6]
    errors = subject.log_levels - np.log(levels(typical + effects, subject.dose, subject.times))
    misfits = 0.5 * (errors / np.exp(noise)) ** 2 + noise
    return np.sum(misfits) + np.sum(0.5 * (effects / np.exp(spreads)) ** 2 + spreads)


def laplace(theta: np.ndarray, subject: Subject, guess: np.ndarray) -> tuple[float, np.ndarray]:
    """Less the log of one subject's likelihood, and the most likely effects."""
    slope, curvature = jitgrad.grad(joint), jitgrad.hessian(joint)
    mode = minimize(joint, guess, (theta, subject), "trust-exact", slope, curvature)
    return mode.fun + 0.5 * np.linalg.slogdet(curvature(mode.x, theta, subject))[1], mode.x


@jitgrad.jacobian(has_aux=True)
def expansion(theta: np.ndarray, subject: Subject, guess: np.ndarray) -> tuple:
    """The Hessian of `laplace`, and beside it the value, the gradient and the effects."""
    (value, effects), gradient = jitgrad.value_and_grad(laplace, has_aux=True)(theta, subject, guess)
    return gradient, (value, gradient, effects)


@jitgrad.jit
def expansions(theta: np.ndarray, subjects: list[Subject], guesses: np.ndarray) -> tuple:
    """Those of all the subjects, from one compiled loop."""
    values, gradients, hessians, effects = [], [], [], []
    for subject, guess in zip(subjects, guesses, strict=True):
        hessian, (value, gradient, mode) = expansion(theta, subject, guess)
        values.append(value)
        gradients.append(gradient)
        hessians.append(hessian)
        effects.append(mode)
    return [sum(values), sum(gradients), sum(hessians)], np.array(effects)


def simulate(rng: np.random.Generator) -> Subject:
    count, dose = rng.integers(4, MOST_SAMPLES + 1), rng.choice([100.0, 200.0, 300.0])
    times = np.sort(np.exp(rng.uniform(np.log(0.25), np.log(24), count)))
    exact = levels(np.log(TRUTH[:3]) + rng.normal(0, TRUTH[3:6]), dose, times)
    return Subject(dose, times, np.log(exact) + rng.normal(0, TRUTH[6], count))


def fit(subjects: list[Subject], theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parameters, their covariance and each subject's effects, by Newton's method in a trust region."""
    effects, totals = np.zeros((len(subjects), 3)), {}

    def total(theta: np.ndarray) -> list:
        if (key := theta.tobytes()) not in totals:
            totals[key], effects[:] = expansions(theta, subjects, effects)
        return totals[key]

    value, gradient, hessian = (lambda theta, order=order: total(theta)[order] for order in range(3))
    best = minimize(value, theta, method="trust-exact", jac=gradient, hess=hessian, options={"gtol": 0.1})
    return best.x, np.linalg.inv(hessian(best.x)), effects


def plot(subjects: list[Subject], theta: np.ndarray, effects: np.ndarray, path: str) -> None:
    figure, hours = Figure(figsize=(9, 4), layout="constrained"), np.linspace(0.02, 24, 300)
    panels = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (dose, times, log_levels), own in zip(panels.flat, subjects, effects, strict=False):
        axes.plot(hours, levels(theta[:3], dose, hours), "--", color="0.6", label="population")
        axes.plot(hours, levels(theta[:3] + own, dose, hours), color="tab:blue", label="subject")
        axes.plot(times, np.exp(log_levels), ".", color="black", label="samples")
    panels[0, -1].legend(frameon=False)
    figure.supxlabel("hours after the dose")
    figure.supylabel("level in the blood")
    figure.savefig(path, dpi=110)


def main(path: str = "mixed_effects.png") -> None:
    rng, start = np.random.default_rng(0), time.perf_counter()
    subjects = [simulate(rng) for _ in range(SUBJECTS)]
    theta, covariance, effects = fit(subjects, np.log([1.0, 25.0, 8.0, 0.3, 0.3, 0.3, 0.2]))
    errors = np.exp(theta) * np.sqrt(np.diag(covariance))
    for name, found, error, true in zip(NAMES, np.exp(theta), errors, TRUTH, strict=True):
        print(f"{name:22} fitted {found:6.3f} +- {error:.3f}, true {true:6.3f}")
    print(f"{SUBJECTS} subjects in {time.perf_counter() - start:.0f} s, compiling included")
    plot(subjects, theta, effects, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
