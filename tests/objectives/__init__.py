"""Objective functions as their owners type them, with no autodiff tool in mind.

There is a module for each field. Each of its functions takes a random generator, and returns an objective and
a starting point. Its `LARGE` names those that have enough data to be worth timing.
"""

import inspect
from importlib import import_module

import numpy as np
import optree

FIELDS = (
    "statistics",
    "finance",
    "pharmacology",
    "optics",
    "robotics",
    "chemistry",
    "imaging",
    "structures",
    "control",
    "quantum",
)


def _problems(are_large):
    return {
        name: build
        for module in (import_module(f".{field}", __name__) for field in FIELDS)
        for name, build in vars(module).items()
        if inspect.isfunction(build) and build.__module__ == module.__name__
        if (build in module.LARGE) == are_large
    }


PROBLEMS = _problems(are_large=True)
SMALL_PROBLEMS = _problems(are_large=False)


def problem(name):
    return (PROBLEMS | SMALL_PROBLEMS)[name](np.random.default_rng(0))


def direction(point, rng):
    """A random direction, each component on the scale of that component of the point."""
    return optree.tree_map(lambda x: (np.abs(x) + 0.01) * rng.uniform(-1, 1, np.shape(x)), point)


def moved(point, way, step):
    def move(x, dx):
        return x + step * dx if isinstance(x, np.ndarray) else float(x + step * dx)

    return optree.tree_map(move, point, way)
