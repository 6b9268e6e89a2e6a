"""Recovers cameras and points together from where each point appears in a few photographs, and plots them.

python examples/bundle_adjustment.py [picture.png]

The scene is simulated: a ring of cameras around a vase. Each residual involves one camera and one point, so
a thousandth of the Jacobian is other than zero.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import jitgrad

CAMERAS, POINTS, VIEWS = 24, 3000, 5  # each point is seen by so many cameras
FOCAL_LENGTH, NOISE = 800.0, 0.5  # pixels


def unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A camera is a rotation vector and a position."""
    return x[: 6 * CAMERAS].reshape(CAMERAS, 6), x[6 * CAMERAS :].reshape(POINTS, 3)


def pixels(x: np.ndarray, camera: np.ndarray, point: np.ndarray) -> np.ndarray:
    cameras, points = unpack(x)
    seen = Rotation.from_rotvec(cameras[camera, :3]).apply(points[point] - cameras[camera, 3:])
    return FOCAL_LENGTH * seen[:, :2] / seen[:, 2:]


def residuals(x: np.ndarray, camera: np.ndarray, point: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return (pixels(x, camera, point) - observed).ravel()


def scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true unknowns, and the camera and the point of each observation. The second axis points up."""
    bearing = np.linspace(0, 2 * np.pi, CAMERAS, endpoint=False)
    rotations = np.outer(bearing, [0, 1, 0])
    positions = 6 * np.column_stack([np.sin(bearing), np.zeros(CAMERAS), -np.cos(bearing)])
    around, height = rng.uniform(0, 2 * np.pi, POINTS), rng.uniform(-1.5, 1.5, POINTS)
    radius = 1 - 0.4 * np.sin(2 * height)
    points = np.column_stack([radius * np.sin(around), height, -radius * np.cos(around)])
    nearest = np.rint(around / bearing[1]).astype(int)
    camera = (nearest[:, None] + np.arange(VIEWS) - VIEWS // 2) % CAMERAS
    truth = np.append(np.hstack([rotations, positions]), points)
    return truth, camera.ravel(), np.repeat(np.arange(POINTS), VIEWS)


def plot(guess: np.ndarray, fitted: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, x, title in zip(panels, (guess, fitted), ("First guess", "Adjusted"), strict=True):
        points = unpack(x)[1]
        axes.scatter(points[:, 0], points[:, 1], s=2, c=points[:, 2], cmap="viridis")
        axes.set(aspect="equal", title=title)
    figure.savefig(path, dpi=110)


def main(path: str = "bundle_adjustment.png") -> None:
    rng = np.random.default_rng(0)
    truth, camera, point = scene(rng)
    data = camera, point, pixels(truth, camera, point) + rng.normal(0, NOISE, (len(point), 2))
    guess = truth + np.append(rng.normal(0, 0.02, 6 * CAMERAS), rng.normal(0, 0.2, 3 * POINTS))
    slopes = jitgrad.jacobian(residuals, sparse=True)
    fit = least_squares(jitgrad.jit(residuals), guess, slopes, x_scale="jac", ftol=1e-6, args=data)
    height, width = fit.jac.shape
    print(f"The Jacobian is {height:,} by {width:,}, with {fit.jac.nnz:,} entries")
    before, after = np.std(residuals(guess, *data)), np.sqrt(2 * fit.cost / (height - width))
    print(f"Error in pixels: {before:.1f} at first, {after:.3f} after {fit.njev} steps. The noise is {NOISE}")
    plot(guess, fit.x, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
