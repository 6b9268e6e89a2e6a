"""Stopped, masked and edge-case gradients, from the decorator to each device."""

import numpy as np
import pytest

import jitgrad
from jitgrad import stop_gradient

CASES = [
    (lambda x: (x[0] - stop_gradient(x[1])) ** 2 + 3 * x[1], [2.0, 1.0], [2.0, 3.0]),
    (lambda x: np.sum(x + stop_gradient(np.round(x) - x)), [1.3], [1.0]),
    (lambda x: np.sum(stop_gradient(x) ** 2), [1.0, 2.0], [0.0, 0.0]),
    (lambda x: np.sum(x * np.ones_like(np.sqrt(x)) + np.zeros_like(np.log(x))), [0.0, 4.0], [1.0, 1.0]),
    (lambda x: np.sum(x * jitgrad.eye_like(1 / x)), [[0.0, 2.0], [3.0, 4.0]], [[1.0, 0.0], [0.0, 1.0]]),
    (lambda x: np.sum(np.full_like(x, x[1])), [1.0, 2.0, 3.0], [0.0, 3.0, 0.0]),
    (lambda x: np.clip(x[0], 0.0, x[1]), [5.0, 2.0], [0.0, 1.0]),
    (lambda x: x[np.argmax(x)], [1.0, 3.0], [0.0, 1.0]),
    (lambda x: np.sum(x.astype(bool).astype(float) + x.astype(int) + x), [1.5, -2.5], [1.0, 1.0]),
    (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 2 * x)), [-1.0, 4.0], [2.0, 0.25]),
    (lambda x: np.maximum(np.sqrt(np.sum(x[:2] ** 2)), 0.1) + np.log(x)[2], [0.0, 0.0, 2.0], [0.0, 0.0, 0.5]),
    (lambda x: np.nanmean((x[0] * np.arange(1, 4) - np.array([1.0, np.nan, 5.0])) ** 2), [2.0], [4.0]),
    (lambda x: np.mean(np.log(x[x > 0])), [-1.0, 2.0, 4.0], [0.0, 0.25, 0.125]),
    (lambda x: max(np.sqrt(x[0]), 1.0) + max(x[1:]), [0.0, 2.0, 2.0], [0.0, 0.5, 0.5]),
    (lambda x: np.linalg.norm(x) ** 2, [0.0, 0.0], [0.0, 0.0]),
    (lambda x: np.sum(np.array([5.0, 3.0, 2.0]) * x[0] ** np.arange(3)), [0.0], [3.0]),
    (lambda x: np.sum(1 / (1 + np.exp(-x))), [-800.0, 0.0], [0.0, 0.25]),
    (np.prod, [5.0, 0.0, 3.0], [0.0, 15.0, 0.0]),
    (lambda x: np.sum(x[[1, 1, 0]] * np.array([2.0, 3.0, 7.0])), [1.0, 1.0, 1.0], [7.0, 5.0, 0.0]),
    (lambda x: x[:0].sum() + x[:0].prod() * x[0], [2.0, 5.0], [1.0, 0.0]),
]


def test_known_gradients(put):
    @jitgrad.jit
    def gradients(points):
        return [jitgrad.grad(f)(x) for (f, _, _), x in zip(CASES, points, strict=True)]

    for _ in range(2):
        for found, (f, _, expected) in zip(gradients([put(x) for _, x, _ in CASES]), CASES, strict=True):
            np.testing.assert_allclose(found.tolist(), expected, rtol=1e-12, err_msg=str(f))


@pytest.mark.parametrize("draw", [jitgrad.random.normal_like, jitgrad.random.uniform_like])
def test_forward_and_backward_see_one_draw(draw, put):
    f = jitgrad.value_and_grad(lambda x, key: np.sum(x * draw(key, np.sqrt(x - 1))))
    for seed in (1, 2):
        key = jitgrad.random.key(seed)
        value, gradient = f(put(np.ones(100)), key)
        np.testing.assert_allclose(gradient.tolist(), draw(key, np.ones(100)), atol=1e-12)
        assert float(value) == pytest.approx(sum(gradient.tolist()))
