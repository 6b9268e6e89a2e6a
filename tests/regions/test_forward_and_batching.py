"""Forward mode against reverse, and batches against their rows, for every primitive and for custom rules."""

import numpy as np
import pytest
from compiler.generated import Generator
from graphs import gradient_at, gradients, graph_of, run, run_on, total
from regions.programs import rolled

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.ir.arithmetic import absolute, add, cast, maximum, minimum, multiply, select, sqrt, stop_gradient
from jitgrad.ir.complex import make_complex, real
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.indexing import put, scatter
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.library import Routine, call
from jitgrad.ir.masked import masked_matmul
from jitgrad.ir.node import BOOL
from jitgrad.ir.reductions import MATMUL, matmul, reduce, swap_last
from jitgrad.ir.routines import fourier, linalg, singular, spectral, triangular
from jitgrad.ir.routines.cumulative import cumulate
from jitgrad.ir.routines.sorting import sort
from jitgrad.ir.transcendental import exp, sin
from jitgrad.ir.verifier import verify
from jitgrad.ir.views import full, positions, reshape


def assert_forward_matches_reverse(y, xs, arrays):
    rng = np.random.default_rng(0)
    moving = [x for x in xs if x.dtype.kind == "f"]
    directions = [constant(rng.normal(size=x.shape)) for x in moving]
    (forward,) = pushforward([y], moving, directions)
    reverse = sum(total(g * d) for g, d in zip(gradients(y, *moving), directions, strict=True))
    verify(graph := Graph(xs, (forward, reverse)))
    np.testing.assert_allclose(*interpret(graph, arrays), rtol=1e-8, atol=1e-9, equal_nan=False)


def assert_batch_matches_rows(graph, arrays, mapped):
    cases = [
        [
            (x * (1 + k / 9) if x.dtype.kind == "f" else np.roll(x, k)) if m else x
            for x, m in zip(arrays, mapped, strict=True)
        ]
        for k in range(3)
    ]
    stacks = [np.stack(xs) if m else xs[0] for *xs, m in zip(*cases, mapped, strict=True)]
    found = run(lambda *xs: batch(graph.outputs, dict(zip(graph.inputs, xs, strict=True)), 3), *stacks)
    for got, *rows in zip(found, *(interpret(graph, case) for case in cases), strict=True):
        np.testing.assert_allclose(got, rows, rtol=1e-8, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("seed", range(60))
def test_generated_graphs(seed):
    made = Generator(seed)
    assert_forward_matches_reverse(made.graph.outputs[0], made.graph.inputs, made.arrays)
    assert_batch_matches_rows(made.graph, made.arrays, [(seed + i) % 3 > 0 for i in range(len(made.arrays))])


def gram(a):
    return matmul(a, swap_last(a)) + constant(np.eye(6))


PLACES = [constant(np.array([[0, 2, 2, 9, 1, 0]] * 6)), positions((6, 6), 0)]
FUNCTIONS = {
    "solve": lambda a, b: linalg.solve(a, b)[0],
    "inverse": lambda a, b: linalg.inverse(a)[0] * b,
    "slogdet": lambda a, b: linalg.slogdet(a + b)[1],
    "det": lambda a, b: singular.det(a + b) * 0.01,
    "pinv": lambda a, b: singular.pinv(a + b, constant(1e-12))[0],
    "cholesky": lambda a, b: triangular.solve_triangular(triangular.cholesky(gram(a))[0], b, lower=True),
    "qr": lambda a, b: triangular.qr(a + b)[0],
    "eigh": lambda a, b: absolute(spectral.eigh(gram(a))[1]) * b,
    "eig": lambda a, b: absolute(spectral.eig(a + b)[0]),
    "svd": lambda a, b: absolute(spectral.svd(a + b)[0]),
    "fft": lambda a, b: real(fourier.fft(make_complex(a, b), axes=(0,), inverse=False)),
    "cumsum": lambda a, b: cumulate(add, reshape(a * b, (36,)), 0),
    "cumprod": lambda a, b: cumulate(multiply, reshape(a + b, (36,)), 0),
    "sort": lambda a, b: sort(reshape(a * b, (36,))),
    "prod": lambda a, b: reduce(multiply, a + b, [1]),
    "scatter": lambda a, b: scatter(multiply, a, PLACES, (3, 6)) + scatter(maximum, b, PLACES, (3, 6)),
    "put": lambda a, b: put(a, b, [positions((6, 6), 0) + 2, positions((6, 6), 1)]),
    "masked product": lambda a, b: masked_matmul(sqrt(a), a > 0, b, b < 1),
    "logistic": lambda a, b: b / (1 + exp(-900 * a)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_library_calls_and_rare_primitives(name):
    arrays = list(np.random.default_rng(1).normal(size=(2, 6, 6)))

    def function(a, b):
        y = total(sin(FUNCTIONS[name](a, b)))
        return [y, *gradients(y, a, b)]

    graph = graph_of(function, *arrays)
    assert_forward_matches_reverse(graph.outputs[0], graph.inputs, arrays)
    for mapped in ([True, False], [False, True], [True, True]):
        assert_batch_matches_rows(graph, arrays, mapped)


def test_a_failure_belongs_to_its_own_row():
    a = variable((5, 5), float)
    factors, failed = run(
        lambda x: batch(triangular.cholesky(a), {a: x}, 2), np.stack([4 * np.eye(5), -np.eye(5)])
    )
    assert list(failed) == [False, True]
    np.testing.assert_array_equal(factors[0], 2 * np.eye(5))


def test_a_product_with_one_side_shared_is_one_large_product():
    a, b = variable((7, 5), float), variable((5, 3), float)
    for x, shapes in ((a, [(28, 5), (5, 3)]), (b, [(7, 5), (5, 12)])):
        roots = batch([matmul(a, b)], {x: variable((4, *x.shape), float)}, 4)
        assert [[y.shape for y in node.args] for node in ordered(roots) if node.op is MATMUL] == [shapes]


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("looped", [False, True])
def test_the_zeros_of_a_seed_are_not_live(mode, looped):
    def jacobian(x):
        y = rolled(lambda t, c, _: [sqrt(c[0])], [x], 1 + looped, constant(1))[0] if looped else sqrt(x)
        ones, live = full((2,), 1, float), variable((2,), BOOL)
        row = (
            pushforward([y], [x], [ones], [live])
            if mode == "forward"
            else pullback([y], [ones], [x], [live])[0]
        )
        return batch(row, {live: constant(np.eye(2, dtype=bool))}, 2)

    np.testing.assert_array_equal(run(jacobian, np.array([0.0, 4.0]))[0], [[np.inf, 0], [0, 0.25]])


def test_forward_masks_pass_through_a_running_sum():
    def slope(x):
        return pushforward(
            [sqrt(cumulate(add, x, 0))], [x], [full((20,), 1, float)], [positions((20,), 0) > 18]
        )

    assert list(run(slope, np.array([0.0] * 19 + [4]))[0]) == [0] * 19 + [0.25]


def test_stop_gradient_and_integers_have_no_tangent():
    x, one = variable((), float), constant(1.0)
    assert pushforward([stop_gradient(x), cast(x, int)], [x], [one]) == [None, None]
    assert run(
        lambda x: pushforward([x * stop_gradient(x), select(x < 0, sqrt(-x), x)], [x], [one]), 3.0
    ) == (3, 1)


FOREIGN_EXP = Routine("foreign", lambda xp, out, x: np.exp(x, out=out[0]))


def steep_exp(x, scale):
    """`scale * exp(x)` from code without a rule, whose stated slope in `x` is twice its value."""

    def tangents(site, dx, dscale):
        terms = [
            dx and 2 * steep_exp(*site.operands) * dx,
            dscale and site.results[0] / site.operands[1] * dscale,
        ]
        return [sum(term for term in terms if term)]

    primal = graph_of(lambda x, s: [s * call(FOREIGN_EXP, [x], [((), x.dtype)])[0]], 0.0, 0.0)
    return custom_call("steep_exp", primal, [x, scale], tangents=tangents)[0]


def clipped(x, limit):
    def cotangents(site, g):
        return [minimum(g, site.operands[1]), g]

    return custom_call("clipped", graph_of(lambda x, _: [x], 0.0, 0.0), [x, limit], cotangents=cotangents)[0]


def test_a_custom_tangent_holds_in_each_mode_and_at_each_order():
    def derivatives(x):
        found = [steep_exp(x, constant(3.0))]
        for order in range(4):
            found += gradients(found[-1], x) if order % 2 else pushforward(found[-1:], [x], [constant(1.0)])
        return found

    assert run(derivatives, 0.0) == (3, 6, 12, 24, 48)
    assert run_on("cpu", derivatives, 0.0) == [3, 6, 12, 24, 48]


@pytest.mark.parametrize(("function", "slopes"), [(steep_exp, ([30] * 3, 15)), (clipped, ([3] * 3, 15))])
@pytest.mark.parametrize("over", ["batch", "loop"])
def test_custom_rules_survive_batches_and_loops(function, slopes, over):
    def both(xs, shared):
        x = variable((), float)
        if over == "batch":
            (ys,) = batch([function(x, shared)], {x: xs}, 3)
        else:
            ys = rolled(lambda t, _, slices: [function(slices[0], shared)], [], 3, arrays=[xs])[0]
        return gradients(5 * ys, xs, shared)

    for found in (run(both, np.zeros(3), 3.0), run_on("cpu", both, np.zeros(3), 3.0)):
        assert (list(found[0]), found[1]) == slopes


def test_a_custom_cotangent_is_masked_and_has_no_forward_mode():
    assert gradient_at(lambda x: select(x > 0, clipped(sqrt(x), constant(1.0)), x), -1.0) == 1
    x = variable((), float)
    with pytest.raises(NoDerivative, match="clipped in forward mode"):
        pushforward([clipped(x, constant(1.0))], [x], [constant(1.0)])
