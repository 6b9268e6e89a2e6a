"""Every pass over loops, against the same programs unrolled."""

import numpy as np
import pytest
from compiler.running import assert_matches_interpreter
from graphs import gradients, graph_of, total
from regions.programs import arguments, program, rolled, unrolled

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant
from jitgrad.ir.verifier import verify
from jitgrad.schedule.fission import split_loops

SEEDS = range(48)


def assert_gives(expected, function, arrays):
    """Both before and after the loops are split."""
    graph = graph_of(function, *arrays)
    split = graph.with_roots(split_loops(graph.roots))
    verify(split)
    for form in (graph, split):
        for got, wanted in zip(interpret(form, arrays), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-10, equal_nan=False)


def with_gradients(function):
    def both(*xs):
        y = function(*xs)
        return [y, *gradients(y, *xs)]

    return both


def reference(function, arrays):
    return interpret(graph_of(function, *arrays), arrays)


def along(y, xs, directions):
    (slope,) = pushforward([y], xs, [constant(d) for d in directions])
    return slope or constant(0.0)


@pytest.mark.parametrize("seed", SEEDS)
def test_first_derivatives(seed, monkeypatch):
    if seed % 3 == 1:  # as if the loops were too long to spread out, or their rows too large to store
        monkeypatch.setattr(f"jitgrad.schedule.fission.steps.{['_SPECULATED', 'ADDED_BYTES'][seed % 2]}", 0)
    arrays, directions, function = arguments(seed), arguments(seed + 1), program(seed, rolled)
    value, *slopes = reference(with_gradients(program(seed, unrolled)), arrays)
    assert_gives([value, *slopes], with_gradients(function), arrays)
    slope = sum(np.sum(g * d) for g, d in zip(slopes, directions, strict=True))
    assert_gives([slope], lambda *xs: [along(function(*xs), xs, directions)], arrays)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_second_derivatives(seed):
    arrays, directions = arguments(seed), arguments(seed + 1)

    def reverse_twice(run):
        def curvature(*xs):
            slopes = gradients(program(seed, run)(*xs), *xs)
            return gradients(
                sum(total(g * constant(d)) for g, d in zip(slopes, directions, strict=True)), *xs
            )

        return curvature

    def forward_over_reverse(*xs):
        slopes = gradients(program(seed, rolled)(*xs), *xs)
        found = pushforward(slopes, xs, [constant(d) for d in directions])
        return [t or x * 0 for t, x in zip(found, xs, strict=True)]

    expected = reference(reverse_twice(unrolled), arrays)
    assert_gives(expected, reverse_twice(rolled), arrays)
    assert_gives(expected, forward_over_reverse, arrays)


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_batches(seed):
    mapped = [bool((seed % 31 + 1) >> bit & 1) for bit in range(5)]
    cases = [
        [
            x if is_mapped else same
            for x, same, is_mapped in zip(arguments(seed + k), arguments(seed), mapped, strict=True)
        ]
        for k in range(3)
    ]
    single = graph_of(with_gradients(program(seed, rolled)), *cases[0])
    expected = [np.stack(xs) for xs in zip(*(interpret(single, case) for case in cases), strict=True)]
    arrays = [np.stack(xs) if is_mapped else xs[0] for *xs, is_mapped in zip(*cases, mapped, strict=True)]
    assert_gives(
        expected, lambda *xs: batch(single.outputs, dict(zip(single.inputs, xs, strict=True)), 3), arrays
    )

    def gradient_of_batch(*xs):
        (ys,) = batch(single.outputs[:1], dict(zip(single.inputs, xs, strict=True)), 3)
        return gradients(ys, *xs)

    summed = [g if is_mapped else g.sum(0) for g, is_mapped in zip(expected[1:], mapped, strict=True)]
    assert_gives(summed, gradient_of_batch, arrays)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_loops_that_checkpoint_themselves(seed, monkeypatch):
    expected = reference(with_gradients(program(seed, unrolled)), arguments(seed))
    monkeypatch.setattr("jitgrad.autodiff.loops.tapes.TAPE_BUDGET", 0)
    for module in ("autodiff.loops.adjoint", "ir.loops.merging"):
        monkeypatch.setattr(f"jitgrad.{module}.SHORTEST_SPLIT", 5)
    assert_gives(expected, with_gradients(program(seed, rolled)), arguments(seed))


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_compiled(seed, device):
    graph = graph_of(with_gradients(program(seed, rolled)), *arguments(seed))
    assert_matches_interpreter(graph, arguments(seed), device, 1e-9)
