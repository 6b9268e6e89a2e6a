"""Compares a function that loops with what plain Python does."""

import copy

import numpy as np
import optree

import jitgrad
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.region import LOOP
from jitgrad.runtime.recording import record


def graph_of(compiled, *args):
    recording = record(compiled.traced, args, {}, compiled.dispatcher.history)
    recording.undo_draws()
    return recording.graph


def size_of(roots):
    """The number of nodes, those in the bodies of loops included."""
    return sum(1 + (size_of(x.attrs.body.outputs) if x.op is LOOP else 0) for x in ordered(roots))


def assert_same(got, wanted):
    got, wanted = optree.tree_flatten(got), optree.tree_flatten(wanted)
    assert got[1] == wanted[1]
    for x, y in zip(got[0], wanted[0], strict=True):
        if np.asarray(y).dtype.kind in "fc":
            np.testing.assert_allclose(
                x, y, rtol=1e5 * np.finfo(np.asarray(y).dtype).eps, atol=1e-12, strict=True
            )
        else:
            np.testing.assert_array_equal(x, y, strict=True)


def assert_runs_as_python(function, *args, compiled=None):
    """The first call and a cached one give Python's result, and leave the arguments as Python does."""
    compiled = compiled or jitgrad.jit(function)
    theirs = copy.deepcopy(args)
    wanted = function(*theirs)
    for _ in range(2):
        ours = copy.deepcopy(args)
        assert_same((compiled(*ours), ours), (wanted, theirs))
    return compiled


def assert_slope(function, x, *rest, rtol=1e-5):
    """The gradient of the sum of the results in the first argument, along a random line."""

    def loss(x, *rest):
        return sum(
            np.sum(np.sin(y)) for y in optree.tree_leaves(function(x.copy(), *rest)) if type(y) is not str
        )

    direction = np.random.default_rng(0).normal(size=x.shape)
    up, down = (loss(x + h * direction, *copy.deepcopy(rest)) for h in (1e-6, -1e-6))
    found = jitgrad.grad(loss)(x, *copy.deepcopy(rest))
    np.testing.assert_allclose(np.sum(found * direction), (up - down) / 2e-6, rtol=rtol, atol=1e-7)
