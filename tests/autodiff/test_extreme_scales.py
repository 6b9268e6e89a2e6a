"""A gradient that plain reverse mode keeps in range is not lost to a scale that is applied late."""

import numpy as np
import pytest

import jitgrad
from jitgrad import grad, jvp, optim, vjp, vmap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ONES = np.ones(400)  # enough for a scale to be postponed


def log_sum(w, x):
    return np.log(np.sum(np.exp(w * x)))


def in_a_loop(w, x):
    return jitgrad.scan(lambda total, row: (total + log_sum(w, row) / 12, None), 0.0, x * np.ones((12, 1)))[0]


def by_a_step(loss):
    def gradient(w, x):
        moved = np.zeros(())
        optim.SGD(moved, lr=1.0).step(lambda moved, x: loss(w + moved, x), x)
        return -moved

    return gradient


MODES = {
    "grad": grad,
    "step": by_a_step,
    "vjp": lambda loss: lambda w, x: vjp(loss, w, x)[1](1.0)[0],
    "vmap": lambda loss: lambda w, x: vmap(grad(loss))(np.full(9, w), np.tile(x, (9, 1)))[0],
}
# The loss, the parameter, the data and the gradient.
CASES = {
    "overflow": (log_sum, 7e-4, 1e6, 1e6),
    "underflow": (log_sum, -7e102, 1e-100, 1e-100),
    "large data": (log_sum, 2e-248, 1e250, 1e250),
    "small data": (log_sum, -2e252, 1e-250, 1e-250),
    "beside a term": (lambda w, x: log_sum(w, x) + 1e-250 * w, -2e252, 1e-250, 2e-250),
    "loop": (in_a_loop, 7e-4, 1e6, 1e6),
    "product": (lambda w, x: np.log(np.sum(np.exp(x[:, None] @ np.reshape(w, 1)))), 7e-4, 1e6, 1e6),
    "rows": (lambda w, x: np.log(np.exp(np.tile(w, (3, 1)) * x).sum(1)).mean(), 7e-4, 1e6, 1e6),
    "large root": (lambda w, x: np.sqrt(np.mean((w * x) ** 2)), 1e-20, 1e170, 1e170),
    "small root": (lambda w, x: np.sqrt(np.mean((w * x) ** 2)), 1e50, 1e-200, 1e-200),
    "early scale": (lambda w, x: np.sum(np.exp(w * x)) / x[0] ** 2, 7e-98, 1e100, 400 / 1e100 * np.exp(700)),
    "subnormal divisor": (lambda w, x: np.log(w / x[0]), 1e-300, 1e-310, 1e300),
    "shared divisor": (lambda w, x: np.sum(np.log(w * (x > 0) / x[0])), 1e-300, 1e-310, 4e302),
    "divided sum": (lambda w, x: np.sum(np.log((w + x) / x[0])), 1e-300, 1e-310, 4e302),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_a_scale_keeps_the_other_factors_in_range(interpreted, case, mode):
    loss, w, x, expected = CASES[case]
    np.testing.assert_allclose(MODES[mode](loss)(np.float64(w), x * ONES), expected, rtol=1e-9)


def test_ordinary_and_extreme_calls_take_turns(device):
    gradient = grad(log_sum, device=device)
    for w, x in [(0.1, 2.0), (0.08, 1e3), (0.2, 3.0), (-8e21, 1e-20), (2e-29, 1e30), (-3e35, 1e-34)]:
        np.testing.assert_allclose(gradient(np.float32(w), np.full(400, x, np.float32)), x, rtol=1e-5)


def test_the_ordinary_case_is_one_pass():
    assert len(jitgrad.explain(grad(log_sum), 0.1, np.ones(100_000)).kernels) == 2


@pytest.mark.parametrize("size", [20, 2000])
def test_exact_zeros_are_not_taken_for_underflow(interpreted, size):
    returns = np.sin(np.arange(size)) * 1e-3
    gradient = grad(lambda w: 1 / np.sqrt(np.mean(np.minimum(w * returns, 0) ** 2)))
    losses = np.minimum(returns, 0) ** 2
    np.testing.assert_allclose(gradient(np.ones(size)), -(np.mean(losses) ** -1.5) * losses / size)
    assert len(gradient.dispatcher.variants) == 1


def halving_steps(x):
    return jitgrad.scan(lambda total, _: (total + x.astype(float), None), 0.0, length=3000)[0] / 3000


def written(x):
    y = np.zeros(5000, x.dtype)
    y[1:] = x * 2.0**-6
    return np.max(np.cumsum(y[:16])) + np.sum(y[[1, 2, 2]]) + (y[1:] @ np.ones(4999, x.dtype))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: (np.full(2**17, x) * 2.0**-12).sum(), 32),
        (lambda x: np.mean(np.full(3 * 2**20, x)[::2] * np.float16(3)), 3),
        (lambda x: np.mean(x * np.full(2**18, 100, np.float16)), 100),
        (lambda x: np.log(x * 2.0**-10), 1024),
        (halving_steps, 1),
        (written, (15 + 3 + 4999) / 64),
    ],
)
def test_half_precision_derivatives_are_rounded_once(interpreted, loss, expected):
    x = np.float16(2**-10)
    assert grad(loss)(x).dtype == np.float16
    np.testing.assert_allclose([grad(loss)(x), jvp(loss, (x,), (np.float16(1),))[1]], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "scale", "w", "x", "expected"),
    [
        (lambda w, x, s: s * np.sum(np.exp(w * x)), 1e-30, 0.08, 1e3, 1e-30 * np.exp(80) * 1e3),
        (lambda w, x, s: s * np.sum((w * x) ** 2), 1e30, 1e10, 1e-29, 2e-18),
        (lambda w, x, s: np.sum(np.exp(w * x * s)), 1e-30, 50, 1e30, np.exp(50)),
        (lambda w, x, s: s * np.sum(s * x * w * x), 1e-30, 1, 1e30, 1),
    ],
)
def test_an_extreme_scale_keeps_its_place_in_the_chain(device, loss, scale, w, x, expected):
    found = grad(loss, device=device)(np.float32(w), np.full(400, x, np.float32), scale)
    np.testing.assert_allclose(found, 400 * expected, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-40), (np.float64, 1e-310)])
def test_slopes_divide_by_a_subnormal(dtype, tiny):
    p = np.array([tiny, 0.5], dtype)
    found = grad(lambda p, q: np.sum(p * np.log(p) + p * np.log(p / q)), (0, 1))(p, p)
    np.testing.assert_allclose(found, [np.log(p) + 2, [-1, -1]], rtol=1e-5)


def test_a_product_stays_in_range_if_its_running_values_do():
    short, long = np.array([1e200, 1e-200] * 2 + [2]), np.tile([1e30, 1e-30], 40)
    found = jitgrad.value_and_grad(lambda a, b: np.prod(a) * np.prod(b), (0, 1))(short, long)
    np.testing.assert_allclose(np.hstack([found[0], *found[1]]), 2 / np.hstack([1, short, long]))
