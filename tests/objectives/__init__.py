"""Objective functions as their owners type them, with no autodiff tool in mind.

Each public function of a collection takes a random generator, and returns an objective and a starting point.
"""

import inspect
from importlib import import_module

import numpy as np
import optree


def _problems(*collections):
    return {
        name: build
        for module in (import_module(f".{collection}", __name__) for collection in collections)
        for name, build in vars(module).items()
        if inspect.isfunction(build) and build.__module__ == module.__name__ and not name.startswith("_")
    }


PROBLEMS = _problems("first", "second", "third", "fourth")
# These have too little data to be worth timing.
SMALL_PROBLEMS = _problems("fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


def problem(name):
    return (PROBLEMS | SMALL_PROBLEMS)[name](np.random.default_rng(0))


def direction(point, rng):
    """A random direction, each component on the scale of that component of the point."""
    return optree.tree_map(lambda x: (np.abs(x) + 0.01) * rng.uniform(-1, 1, np.shape(x)), point)


def moved(point, way, step):
    def move(x, dx):
        return x + step * dx if isinstance(x, np.ndarray) else float(x + step * dx)

    return optree.tree_map(move, point, way)
