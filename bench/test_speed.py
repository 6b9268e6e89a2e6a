"""Times one engine, chosen by `--engine`. `python -m bench` runs this once for each, and compares them."""

import pickle
import time

import numpy
import optree
import pytest

from bench.engines import DERIVATIVES, Engine
from bench.results import Measurement
from jitgrad.backends.cpu.loader import finish_compiling

COMPARED = 100_000  # entries of each result


def test_speed(benchmark, engine, setting, workload, pytestconfig):
    def record(measurement):
        if folder := pytestconfig.option.records:
            (folder / workload.name).write_bytes(pickle.dumps(measurement))

    def place(tree, is_parameter, factor=1.0):
        def leaf(x):
            moves = factor != 1 and x.dtype.kind == "f"
            return engine.place(setting.cast(factor * x if moves else x), is_parameter)

        return optree.tree_map(leaf, tree)

    if workload.scans and engine.scan is None:
        record("missing")
        pytest.skip("this engine has no scan")
    is_derivative = workload.task in DERIVATIVES
    if is_derivative and type(engine).derivative is Engine.derivative:
        record("missing")
        pytest.skip("this engine is not timed on other derivatives")
    extras = {"scan": engine.scan} if workload.scans else {}
    problem = workload.build(engine.np, numpy.random.default_rng(0), *workload.sizes[setting.scale], **extras)
    data = place(problem.data, False)

    # The first call is at another point, so that an engine which replayed its answer would be caught.
    parameters = place(problem.parameters, True, 0.9)
    if is_derivative:
        function = engine.derivative(workload.task, problem.loss)
    else:
        function = getattr(engine, workload.task)(problem.loss)
    start = time.perf_counter()
    function(parameters, *data)
    benchmark.extra_info["first_call"] = first_call = time.perf_counter() - start
    finish_compiling()

    parameters = place(problem.parameters, True)
    function(parameters, *data)
    # The answer is taken before the timed calls, whose number differs, since an optimiser moves on.
    results = [engine.fetch(x).flatten() for x in optree.tree_leaves(function(parameters, *data))]
    benchmark(function, parameters, *data)
    assert {x.dtype.name for x in results} == {setting.dtype}
    assert all(numpy.isfinite(x).all() for x in results)
    answer = [x[:: x.size // COMPARED + 1].astype(float) for x in results]
    record(Measurement(benchmark.stats["median"], first_call, answer))
