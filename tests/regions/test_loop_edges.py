"""Masks, absent gradients, complex numbers and library calls in loops."""

import numpy as np
import pytest
from graphs import assert_slopes_match_differences, gradient_at, gradients, graph_of, run, total
from regions.programs import at, rolled

from jitgrad.autodiff.forward import pushforward
from jitgrad.autodiff.reverse import pullback
from jitgrad.ir.arithmetic import cast, floor, select, sqrt, stop_gradient
from jitgrad.ir.complex_lowering import lower_complex
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.library import Routine, call
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX
from jitgrad.ir.printer import render
from jitgrad.ir.reductions import matmul, swap_last
from jitgrad.ir.routines.spectral import eigh
from jitgrad.ir.transcendental import exp, sin
from jitgrad.ir.verifier import MalformedGraph, verify
from jitgrad.ir.views import full


def repeat(step, start, length, count=None):
    return rolled(lambda t, carries, _: [step(carries[0])], [start], length, count)[0]


def test_the_unused_last_carry_does_not_poison_the_gradient():
    def function(x):  # the last step takes the root of zero, and nothing reads it
        return rolled(lambda t, c, _: [sqrt(c[0]) - 1, c[0]], [x], 3)[1]

    assert gradient_at(function, 4.0) == 1 + 0.25 + 0.125


def test_a_branch_not_taken_does_not_poison_the_gradient():
    def function(x):
        root = sqrt(x)
        return repeat(lambda y: y * root, x, 1, cast(x > 0, INDEX))

    assert [gradient_at(function, x) for x in (-1.0, 0.0, 4.0)] == [1, 1, 3]


def test_a_loop_of_no_steps_passes_nothing_to_what_its_steps_would_read():
    def function(x):
        return repeat(lambda y: y * sqrt(x), x, 5, cast(x, INDEX))

    assert gradient_at(function, -2.0) == 1
    assert gradient_at(lambda x: repeat(sqrt, x, 0), 0.0) == 1


def test_a_mask_holds_through_all_steps_and_an_arithmetic_zero_does_not():
    assert list(gradient_at(lambda x: select(x > 0, repeat(sqrt, x, 2), 0), [-1, 16])) == [0, 1 / 32]
    assert np.isnan(gradient_at(lambda x: repeat(sqrt, x, 2) * 0, 0.0))


def test_an_overwritten_element_gets_no_gradient():
    def function(x):
        step = lambda t, c, _: [put(c[0], constant(1.0), [t * t])]  # noqa: E731
        return rolled(step, [sqrt(x)], 2)[0]

    assert list(gradient_at(function, [0, -1, 4])) == [0, 0, 0.25]


def test_a_carry_that_no_gradient_reaches_needs_no_rule():
    foreign = Routine("foreign", lambda xp, out, x: out[0].fill(x + 1))

    def step(t, carries, slices):
        y, fixed, unread = carries
        return [y * fixed, stop_gradient(y), call(foreign, [unread * y], [((), y.dtype)])[0]]

    def function(x):
        y, fixed, *_ = rolled(step, [x, constant(2.0), x], 2)
        assert pullback([fixed], [constant(1.0)], [x]).gradients == [None]
        return y + call(foreign, [fixed], [((), x.dtype)])[0]

    assert gradient_at(function, 3.0) == 6
    assert run(lambda x: pushforward([function(x)], [x], [constant(1.0)]), 3.0) == (6,)


def test_a_stop_inside_a_loop_is_reported():
    x = variable((), float)
    found = pullback([repeat(lambda y: y * floor(y), x, 3)], [constant(1.0)], [x])
    assert [stop.what for stop in found.stops] == ["floor"]


def test_no_complex_value_crosses_a_loop():
    def function(z, w, table):
        def step(t, carries, slices):
            after = sin(carries[0] * slices[0]) + gather(carries[1], [t * t])
            return [after, put(carries[1], after * z, [t * t + 1]), after]

        return rolled(step, [z, table], 3, arrays=[w])

    arrays = np.array(0.3 + 0.1j), np.array([1j, 0.5, 1 - 1j]), np.arange(6) * (0.1 - 0.2j)
    graph = graph_of(function, *arrays)
    lowered = graph.with_roots(lower_complex(graph.roots))
    verify(lowered)
    (loop,) = (node for node in ordered(lowered.roots) if node.op is LOOP)
    assert all(x.dtype.kind != "c" for x in ordered(loop.attrs.body.outputs))
    for got, wanted in zip(interpret(lowered, arrays), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(got, wanted)
    assert_slopes_match_differences(lambda *xs: function(*xs)[2], *arrays)


def test_a_function_of_a_spectrum_that_a_loop_found_has_its_slope_at_repeated_values():
    def function(a):
        w, v, _ = rolled(lambda t, _, slices: eigh(slices[0])[:2], [], 2, arrays=[a])
        return matmul(at(v, 0) * exp(at(w, 0)), swap_last(at(v, 0))) * constant(np.arange(25.0).reshape(5, 5))

    def slopes(a):
        y = total(function(a))
        return [total(gradients(y, a)[0]), *pushforward([y], [a], [full(a.shape, 1, float)])]

    np.testing.assert_allclose(run(slopes, np.stack([np.eye(5)] * 2)), np.e * 300, rtol=1e-5)


def test_printer_and_verifier_know_loops():
    graph = graph_of(lambda x: [repeat(sin, x, 3)], 1.0)
    assert render(graph).splitlines()[1:6] == [
        "    v0 = loop(3 of 3 steps):",
        "        position t1",
        "        carry c2: f64 from x0",
        "        v3: f64 = sin(c2)",
        "        next v3",
    ]
    with pytest.raises(MalformedGraph):
        graph_of(lambda x: [repeat(lambda y: cast(y, np.float32), x, 3)], 1.0)
