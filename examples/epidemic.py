"""Fits an epidemic model, integrated by a plain `for` loop, to noisy daily counts, and plots the fit.

python examples/epidemic.py [picture.png]

The counts are simulated from known rates, so the fit can be judged against them.
"""

import sys
import timeit

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import jitgrad

POPULATION, DAYS, STEPS_PER_DAY, LOCKDOWN = 100_000, 120, 10, 45
RECOVERY = 1 / 8  # a day
NAMES = ["contact rate", "contact rate in lockdown", "infected at first"]
TRUTH = np.array([0.32, 0.11, 4.0])


def slopes(state: np.ndarray, contact: float) -> np.ndarray:
    susceptible, infected = state
    infections = contact * susceptible * infected / POPULATION
    return np.array([-infections, infections - RECOVERY * infected])


def infected_by_day(parameters: np.ndarray) -> np.ndarray:
    """The SIR equations, by the classical Runge-Kutta method."""
    before, during, seed = parameters
    state, dt, infected = np.array([POPULATION - seed, seed]), 1 / STEPS_PER_DAY, []
    for step in range(DAYS * STEPS_PER_DAY):
        infected.append(state[1])
        contact = before if step * dt < LOCKDOWN else during
        k1 = slopes(state, contact)
        k2 = slopes(state + dt / 2 * k1, contact)
        k3 = slopes(state + dt / 2 * k2, contact)
        k4 = slopes(state + dt * k3, contact)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.array(infected)[::STEPS_PER_DAY]


def loss(log_parameters: np.ndarray, counts: np.ndarray) -> float:
    return np.mean((np.log(infected_by_day(np.exp(log_parameters))) - np.log(counts)) ** 2)


def plot(counts: np.ndarray, start: np.ndarray, fitted: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(counts, ".", color="0.45", label="counts")
    axes.plot(infected_by_day(start), "--", color="tab:orange", label="first guess")
    axes.plot(infected_by_day(fitted), color="tab:blue", linewidth=2, label="fit")
    axes.axvline(LOCKDOWN, color="0.7", linestyle=":", label="lockdown")
    axes.set(
        xlabel="day", ylabel="people infected", yscale="log", title="An SIR model fitted through its loop"
    )
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(path: str = "epidemic.png") -> None:
    counts = infected_by_day(TRUTH) * np.random.default_rng(0).lognormal(0, 0.15, DAYS)
    start, objective = np.log([0.22, 0.12, 10.0]), jitgrad.value_and_grad(loss)
    fit = minimize(objective, start, args=(counts,), jac=True, method="BFGS")
    print(f"{fit.nfev} gradients through {DAYS * STEPS_PER_DAY} steps each")
    for name, found, true in zip(NAMES, np.exp(fit.x), TRUTH, strict=True):
        print(f"{name:26} fitted {found:.3f}, true {true:.3f}")
    compiled, plain = (min(timeit.repeat(lambda f=f: f(fit.x, counts), number=1)) for f in (objective, loss))
    print(f"Value and gradient: {compiled * 1e3:.3f} ms. NumPy, value only: {plain * 1e3:.1f} ms.")
    plot(counts, np.exp(start), np.exp(fit.x), path)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
