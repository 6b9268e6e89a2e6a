"""Random compositions of every kind of primitive, against central differences, to second order."""

import numpy as np
import pytest
from graphs import assert_slopes_match_differences, gradient_at, gradients, run, total

from jitgrad.ir.arithmetic import add, cast, maximum, minimum, multiply, select, sqrt
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.transcendental import exp, log, sin, tanh
from jitgrad.ir.views import (
    Walk,
    concatenate,
    full,
    positions,
    reshape,
    slab,
    slice_axis,
    spread,
    update,
    view,
)

N = 4
SHAPE = (N, N)


def random_step(rng, a, b):
    """A node of the same shape as `a` and `b`, made of them in some way."""
    axis = int(rng.integers(2))
    mask_shape = [(N, N), (N, 1), (N,)][rng.integers(3)]
    mask, start = constant(rng.random(mask_shape) < 0.5), int(rng.integers(N - 1))
    rows, columns = (constant(rng.integers(-1, N + 1, SHAPE)) for _ in range(2))

    def folded(combine, x):
        return spread(reduce(combine, x, [axis]), [1 - axis], SHAPE)

    def picked(count):
        index = constant(rng.integers(N, size=(N, count)))
        taken = gather(a, [positions((N, count), 0), index][:: 1 - 2 * axis])
        return spread(reduce(add, taken, [1]), [axis], SHAPE)

    steps = [
        lambda: a + b,
        lambda: a - 2.5 * b,
        lambda: tanh(a * b),
        lambda: -sin(a),
        lambda: a / (2 + exp(b)),
        lambda: a / (1 + exp(folded(add, b))),
        lambda: a * (1 / sqrt(1 + total(b * b))),
        lambda: log(folded(add, exp(a - folded(maximum, a)))) + folded(maximum, a),
        lambda: select(mask, a, b),
        lambda: select(mask, a, 0),
        lambda: select(a < 0.123, a * b, b),
        lambda: maximum(a, 0.1 + 1.01 * b),
        lambda: swap_last(a),
        lambda: slice_axis(a, axis, slice(None, None, -1)),
        lambda: view(a, [Walk(axis), Walk(axis)], SHAPE) * b,
        lambda: view(a, [Walk(None, start), Walk(axis)], SHAPE),
        lambda: view(a, [Walk(None, start), Walk(None, 1)], SHAPE) * b,
        lambda: concatenate([slice_axis(a, axis, slice(1, N)), slice_axis(b, axis, slice(1))], axis),
        lambda: update(a, slice_axis(b, axis, slice(0, N, 2)), slab(2, axis, start)),
        lambda: update(a, full((N,), 0.3, float), [Walk(0), Walk(0)]),
        lambda: reshape(swap_last(reshape(a, (2, 8))), SHAPE),
        lambda: folded(add, a) * b,
        lambda: folded(minimum, a),
        lambda: folded(multiply, tanh(a)),
        lambda: 0.3 * matmul(a, b),
        lambda: gather(a, [rows, columns]),
        lambda: picked(1),
        lambda: picked(3),
        lambda: scatter(add, a, [rows, columns], SHAPE),
        lambda: scatter(multiply, 1.5 + tanh(a), [rows, columns], SHAPE),
        lambda: maximum(scatter(maximum, a, [rows, columns], SHAPE), -0.77),
    ]
    return steps[rng.integers(len(steps))]()


def random_program(seed, *nodes):
    rng, nodes = np.random.default_rng(seed), list(nodes)
    for _ in range(8):
        nodes.append(random_step(rng, nodes[-1], nodes[rng.integers(len(nodes))]))
    return nodes[-1] + nodes[-3]


@pytest.mark.parametrize("seed", range(120))
def test_random_program(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, *SHAPE))
    assert_slopes_match_differences(lambda a, b: random_program(seed, a, b), x, y, rtol=2e-5)


@pytest.mark.parametrize("seed", range(60))
def test_a_masked_nan_reaches_no_gradient(seed):
    """If a result does not notice that one element is NaN, neither does its gradient."""
    rng = np.random.default_rng(seed)
    x, data = rng.normal(size=(2, *SHAPE))
    spoilt = data.copy()
    spoilt[tuple(rng.integers(N, size=2))] = np.nan

    def program(a, b):
        steps = np.random.default_rng(seed)
        y = exp(a * b)
        for _ in range(3):
            y = random_step(steps, y, a)
        return y

    (clean,), (value,) = (run(lambda a, b: [program(a, b)], x, d) for d in (data, spoilt))
    kept = constant(value == clean)
    got, wanted = (
        run(lambda a, b: gradients(select(kept, program(a, b), 0), a), x, d) for d in (spoilt, data)
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-14, equal_nan=False)


def test_fourth_derivative():
    def fourth(x):
        y = exp(2 * x) * x
        for _ in range(4):
            (y,) = gradients(y, x)
        return [y]

    np.testing.assert_allclose(run(fourth, 0.5)[0], np.e * (16 * 0.5 + 32), rtol=1e-14)


def test_a_chain_far_deeper_than_the_recursion_limit():
    def chain(x):
        for _ in range(3000):
            x = x + 1e-4 * x
        return x

    np.testing.assert_allclose(gradient_at(chain, 1.0), (1 + 1e-4) ** 3000, rtol=1e-11)


def test_gradient_has_its_inputs_precision():
    (g,) = run(lambda x: gradients(sin(cast(x, np.float64)), x), np.float32([0.5]))
    np.testing.assert_array_equal(g, np.float32([np.cos(0.5)]), strict=True)


def test_extreme_constants_are_not_postponed_into_an_overflow():
    (g,) = run(lambda x, a: gradients(x * a * a * 1e-30, x), np.float32([1e-30, 0]), np.float32([1e25, 1]))
    np.testing.assert_allclose(g, [1e20, 1e-30], rtol=1e-6)
