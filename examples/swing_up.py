"""Finds the gentlest push that swings a pole upright on a cart, by direct collocation, and plots it.

python examples/swing_up.py [picture.png]

The state and the force at every knot are the unknowns, and the equations of motion are constraints between
neighbouring knots. Their Jacobian and the Hessian of the Lagrangian are sparse, and jitgrad finds how.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import NonlinearConstraint, minimize

import jitgrad

CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81  # kg, kg, m, m/s²
TIMES = np.linspace(0, 2, 101)
STEP = TIMES[1]
# The cart's position, the pole's angle from hanging down, and their speeds.
START, GOAL = np.zeros(4), np.array([1.0, np.pi, 0, 0])


def motion(state: np.ndarray, force: np.ndarray) -> np.ndarray:
    _, angle, speed, spin = state
    sine, cosine = np.sin(angle), np.cos(angle)
    push = (force + POLE * sine * (LENGTH * spin**2 + GRAVITY * cosine)) / (CART + POLE * sine**2)
    return np.stack([speed, spin, push, -(push * cosine + GRAVITY * sine) / LENGTH])


def unpack(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    knots = z.reshape(len(TIMES), 5).T
    return knots[:4], knots[4]


def effort(z: np.ndarray) -> float:
    return np.trapezoid(unpack(z)[1] ** 2, TIMES)


def defects(z: np.ndarray) -> np.ndarray:
    """How far the trajectory is from its two ends, and from the motion by the Hermite-Simpson rule."""
    states, forces = unpack(z)
    rates = motion(states, forces)
    halfway = (states[:, :-1] + states[:, 1:]) / 2 - STEP / 8 * np.diff(rates)
    middle = motion(halfway, (forces[:-1] + forces[1:]) / 2)
    gaps = np.diff(states) - STEP / 6 * (rates[:, :-1] + 4 * middle + rates[:, 1:])
    return np.concatenate([states[:, 0] - START, gaps.T.ravel(), states[:, -1] - GOAL])


def plot(states: np.ndarray, forces: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    scene, graph = figure.subplots(1, 2, width_ratios=[3, 2])
    position, angle = states[:2]
    tip = position + LENGTH * np.sin(angle), -LENGTH * np.cos(angle)
    scene.plot(*tip, color="0.7", linewidth=1)
    for k in range(0, len(TIMES), 10):
        shade = 0.15 + 0.85 * k / len(TIMES)
        scene.plot([position[k], tip[0][k]], [0, tip[1][k]], "o-", color="tab:blue", alpha=shade)
    scene.set(aspect="equal", xlabel="position, m", title="The pole, every 0.2 s")
    graph.plot(TIMES, forces, color="tab:orange")
    graph.set(xlabel="time, s", ylabel="force, N", title="The push on the cart")
    figure.savefig(path, dpi=110)


def main(path: str = "swing_up.png") -> None:
    guess = np.column_stack([np.linspace(START, GOAL, len(TIMES)), np.zeros(len(TIMES))]).ravel()
    slopes = jitgrad.jacobian(defects, sparse=True)
    curvature = jitgrad.hessian(lambda z, multipliers: multipliers @ defects(z), sparse=True)
    best = minimize(
        effort,
        guess,
        method="trust-constr",
        jac=jitgrad.grad(effort),
        hess=jitgrad.hessian(effort, sparse=True),
        constraints=NonlinearConstraint(jitgrad.jit(defects), 0, 0, jac=slopes, hess=curvature),
    )
    matrix = slopes(best.x)
    print(
        f"{matrix.shape[1]} unknowns, {matrix.shape[0]} constraints, {matrix.nnz} entries in their Jacobian"
    )
    print(f"Effort {best.fun:.2f} after {best.nit} iterations")
    states, forces = unpack(best.x)
    replay = solve_ivp(lambda t, y: motion(y, np.interp(t, TIMES, forces)), TIMES[[0, -1]], START, rtol=1e-9)
    print(f"Simulated with that force, it misses the goal by {np.abs(replay.y[:, -1] - GOAL).max():.4f}")
    plot(states, forces, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
