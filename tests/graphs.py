"""Builds, differentiates and runs functions that are written in IR nodes."""

import numpy as np
from compiler import running

from jitgrad.autodiff.reverse import pullback
from jitgrad.ir.arithmetic import add
from jitgrad.ir.complex import real
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Graph, rewrite
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.reductions import reduce
from jitgrad.ir.verifier import verify
from jitgrad.ir.views import full


def graph_of(function, *arrays):
    """The verified graph of a function from nodes to a list of nodes."""
    binders = tuple(variable(np.shape(x), np.asarray(x).dtype) for x in arrays)
    graph = Graph(binders, tuple(function(*binders)))
    verify(graph)
    return graph


def run(function, *arrays):
    return interpret(graph_of(function, *arrays), arrays)


def run_on(device, function, *arrays):
    return running.run_on(graph_of(function, *arrays), arrays, device)


def total(x):
    return reduce(add, x)


def gradients(y, *xs):
    """The gradients of the sum of `y`, with zeros where there is none."""
    found = pullback([y], [full(y.shape, 1, y.dtype)], xs).gradients
    return [full(x.shape, 0, x.dtype) if g is None else g for x, g in zip(xs, found, strict=True)]


def gradient_at(function, x):
    return run(lambda node: gradients(function(node), node), np.asarray(x, float))[0]


def expanded(roots):
    def expand(node):
        return node.op.expand(*node.args) if isinstance(node.op, Elementwise) and node.op.expand else None

    return rewrite(roots, expand)


def assert_slopes_match_differences(function, *arrays, order=2, rtol=2e-6):
    """Each derivative up to `order`, along random lines, is the central difference of the one before."""
    rng = np.random.default_rng(0)

    def like(x):
        return rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0)

    directions = [like(x) for x in arrays]

    def derivatives(*xs):
        y = function(*xs)
        found = [total(real(y * constant(like(y))))]
        for _ in range(order):
            slopes = gradients(found[-1], *xs)
            found.append(sum(total(real(g * constant(d))) for g, d in zip(slopes, directions, strict=True)))
        return found

    graph = graph_of(derivatives, *arrays)
    down, here, up = (
        np.array(interpret(graph, [x + h * d for x, d in zip(arrays, directions, strict=True)]))
        for h in (-1e-6, 0, 1e-6)
    )
    slack = 1e-8 * (1 + np.abs(here).max())
    np.testing.assert_allclose(here[1:], (up - down)[:-1] / 2e-6, rtol=rtol, atol=slack, equal_nan=False)
