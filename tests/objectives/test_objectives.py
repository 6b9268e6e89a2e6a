import numpy as np
import optree
import pytest

import jitgrad
from objectives import PROBLEMS, direction, moved, problem


def slope(objective, point, way, step=1e-5):
    def central(h):
        return (objective(moved(point, way, h)) - objective(moved(point, way, -h))) / (2 * h)

    return (4 * central(step) - central(2 * step)) / 3


@pytest.mark.parametrize("name", PROBLEMS)
def test_value_and_gradient_at_two_points(name):
    objective, start = problem(name)
    compiled = jitgrad.value_and_grad(objective)
    rng = np.random.default_rng(1)
    for point in start, moved(start, direction(start, rng), 0.05):
        value, gradient = compiled(point)
        assert np.isfinite(value)
        assert value == pytest.approx(objective(point), rel=1e-7)
        for _ in range(2):
            way = direction(point, rng)
            terms = np.concatenate(
                optree.tree_leaves(optree.tree_map(lambda g, d: np.ravel(g * d), gradient, way))
            )
            assert terms.any()
            assert terms.sum() == pytest.approx(
                slope(objective, point, way), abs=1e-4 * np.linalg.norm(terms)
            )
