"""A parameter that a step does not use is left alone, and one that it only masks is not."""

import numpy as np
import pytest

from jitgrad import optim


def in_a_branch(p, xs):
    total = 0.0
    for x in xs:
        total = total * 0.5 + (p["rare"] * x if x > 5 else p["usual"] * x)
    return total


def in_an_inner_loop(p, xs):
    rows = np.zeros(len(xs))
    for i in range(len(xs)):
        x = xs[i] * p["usual"]
        while x > 5:
            x = x * p["rare"] / 4
        rows[i] = x
    return rows.sum()


def after_a_reset(p, xs):
    level = p["rare"] * 1.0
    for x in xs:
        level = p["usual"] * x if x < 5 else level + p["usual"]
    return level


def written_in_a_branch(p, xs):
    rows = p["usual"] * xs
    for i in range(len(xs)):
        if xs[i] > 5:
            rows[i] = p["rare"] * xs[i]
    return rows.sum() + p["usual"]


@pytest.mark.parametrize("loss", [in_a_branch, in_an_inner_loop, after_a_reset, written_in_a_branch])
def test_a_parameter_that_a_rolled_loop_does_not_use_is_left_alone(interpreted, loss):
    params = {"rare": np.array(1.0), "usual": np.array(1.0)}
    optimiser = optim.SGD(params, lr=1e-3, momentum=0.9, weight_decay=0.1)
    for is_used in (False, True, False):
        before = float(params["rare"])
        optimiser.step(loss, np.full(20, 7.0 if is_used else 1.0))
        assert (params["rare"] != before) == is_used
    assert params["usual"] != 1


def test_a_parameter_that_where_masks_in_a_loop_still_decays(device):
    def loss(p, xs):
        total = 0.0
        for x in xs:
            total += np.where(x > 5, p[0], 0) + (p[1] if x > 5 else p[2])
        return total

    params = [np.array(1.0), np.array(1.0), np.array(1.0)]
    optim.SGD(params, lr=0.01, weight_decay=1.0, device=device).step(loss, np.ones(20))
    np.testing.assert_allclose(params, [0.99, 1, 0.79])
