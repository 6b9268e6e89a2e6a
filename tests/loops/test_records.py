"""Loops over lists of tuples, dicts, objects and arrays."""

import dataclasses

import emulation
import numpy as np
import pytest
import record_cases as cases
from rolled import assert_same, assert_slope, graph_of, size_of

import jitgrad
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP

X = np.random.default_rng(0).normal(size=(5, 2))


def each(group):
    return pytest.mark.parametrize(("function", "make"), group, ids=lambda x: x.__name__)


def made(make, count=14, seed=0):
    return make(count, np.random.default_rng(seed))


def plain(value):
    """Records as nested lists."""
    if dataclasses.is_dataclass(value) or isinstance(value, cases.Anchor):
        return [plain(getattr(value, x)) for x in getattr(value, "__slots__", None) or value.__match_args__]
    if isinstance(value, dict):
        return plain(list(value.items()))
    return list(map(plain, value)) if isinstance(value, list | tuple | set) else value


def assert_as_python(compiled, function, make, seed=0, count=14):
    ours, theirs = made(make, count, seed), made(make, count, seed)
    assert_same(plain([compiled(X, ours), ours]), plain([function(X, theirs), theirs]))


@each(cases.ROLLED + cases.UNROLLED)
def test_gives_pythons_result_for_the_records_of_each_call(function, make, interpreted):
    compiled = jitgrad.jit(function)
    for seed in (0, 0, 1):
        assert_as_python(compiled, function, make, seed)


@each(cases.ROLLED)
def test_is_rolled_and_has_its_slope(function, make, interpreted):
    graphs = [graph_of(jitgrad.jit(function), X, made(make, count)) for count in (20, 80)]
    assert size_of(graphs[1].roots) <= size_of(graphs[0].roots) + 10
    assert len(graphs[1].inputs) == len(graphs[0].inputs)
    assert_slope(function, X, made(make))


@each(cases.ROLLED)
def test_records_that_the_function_has_looked_at(function, make, interpreted):
    def looking(x, records):
        return function(x, type(records)(records))

    assert_as_python(jitgrad.jit(looking), function, make)


@each([x for x in cases.ROLLED if x[0].__name__ == "of_ragged_arrays"])
@pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=[pytest.mark.gpu] * emulation.has_gpu())], indirect=True
)
def test_records_follow_an_array_to_the_gpu(function, make, put):
    gradient = jitgrad.grad(lambda x, records: np.sum(np.sin(function(x, records))))
    for seed, count in enumerate((14, 14, 19, 23)):
        records = made(make, count, seed)
        np.testing.assert_allclose(gradient(put(X), records).get(), gradient(X, records), atol=1e-12)


def test_an_inner_loop_is_bounded_by_the_longest_record():
    def smoothed(x, records):
        total = 0.0
        for subject in records:
            for time, seen in zip(subject["times"], subject["seen"], strict=True):
                total = total * np.exp(-time * x[0, 0]) + seen
        return total

    graph = graph_of(jitgrad.jit(smoothed), X, made(cases.subjects, 40))
    assert {x.attrs.length for x in with_bodies(ordered(graph.roots)) if x.op is LOOP} == {40, 5}
