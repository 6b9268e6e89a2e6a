"""Warm calls replay CUDA graphs and act on guesses, and still give the bits of a first call."""

import emulation
import numpy as np
import pytest
from emulation import streams
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad.backends.cuda import graphs
from jitgrad.backends.cuda.work import STREAM, Guesses, Work

rng = np.random.default_rng(0)
emulated_only = pytest.mark.skipif(emulation.has_gpu(), reason="needs the emulator's own counts or rules")


def warm(function, *arguments):
    """The result of many calls, which must all agree, and what the cheapest asked of the GPU."""
    found, tallies = set(), []
    for _ in range(12):
        with streams.counting() as tally:
            result = function(*arguments)
        result = result.get()
        found.add(result.tobytes())
        tallies.append(tally)
    assert len(found) == 1
    return result, min(tallies, key=lambda x: (x.waits, x.launches))


def layers(w, x, steps=2):
    for _ in range(steps):
        x = np.tanh(x @ w)
    return x


def test_kernels_and_products_are_one_launch(cupy):
    w, x = rng.normal(size=(2, 40, 40)) / 6
    function, on_gpu = jitgrad.jit(layers), [cupy.asarray(w), cupy.asarray(x)]
    result, tally = warm(function, *on_gpu)
    assert_allclose(result, layers(w, x), atol=1e-13)
    assert emulation.has_gpu() or (tally.launches, tally.operations, tally.waits) == (1, 4, 0)

    on_gpu[1] *= 2
    assert_allclose(function(*on_gpu).get(), layers(w, 2 * x), atol=1e-13)
    kept = [function(on_gpu[0], cupy.asarray(k * x)) for k in range(20)]
    assert_allclose([y.get() for y in kept], [layers(w, k * x) for k in range(20)], atol=1e-13)


def test_a_loop_that_calls_a_library_is_launched_in_blocks(cupy):
    w, x = rng.normal(size=(2, 40, 40)) / 6
    function = jitgrad.jit(
        lambda w, x: jitgrad.scan(lambda x, _: (np.tanh(x @ w) + 0.1, 0), x, np.zeros(150))[0]
    )
    result, tally = warm(function, cupy.asarray(w), cupy.asarray(x))
    assert_allclose(result, function.__wrapped__(w, x), atol=1e-9)
    assert emulation.has_gpu() or (tally.launches <= 10 and tally.operations >= 300 and not tally.waits)


def test_a_loop_of_unknown_length_replays_its_body(cupy):
    def shrunk(w, x):
        return jitgrad.while_loop(lambda x: np.abs(x).max() > 1e-3, lambda x: np.sin(np.tanh(x @ w) @ w), x)

    w, x = rng.normal(size=(2, 40, 40)) / 8
    result, tally = warm(jitgrad.jit(shrunk), cupy.asarray(w), cupy.asarray(x))
    assert_allclose(result, shrunk(w, x), atol=1e-13)
    assert emulation.has_gpu() or tally.launches < tally.operations / 2


def stretch(x, tails, heads):
    return np.sum(np.cos(x[tails] - x[heads]))


def test_scatters_wait_once_and_notice_new_indices(cupy):
    x, edges = rng.normal(size=4000), rng.integers(4000, size=(2, 600))
    on_gpu, gradient = [cupy.asarray(y) for y in (x, *edges)], jitgrad.grad(stretch)
    for place in range(3):
        result, tally = warm(gradient, *on_gpu)
        assert_allclose(result, gradient(x, *edges), atol=1e-13)
        assert emulation.has_gpu() or (tally.launches, tally.waits) == (1, 1)
        on_gpu[2][place] = edges[1, place] = 7
    on_gpu[1][0] = 4000
    with pytest.raises(IndexError):
        gradient(*on_gpu)


def test_a_wrong_guess_does_not_reach_an_array_that_is_written(cupy):
    @jitgrad.jit
    def descend(x, tails, heads):
        x -= 0.1 * jitgrad.grad(stretch)(x, tails, heads)

    x, edges = rng.normal(size=4000), rng.integers(4000, size=(2, 600))
    on_gpu = [cupy.asarray(y) for y in (x, *edges)]
    for step in range(12):
        if step % 5 == 4:
            on_gpu[1][step] = edges[0, step] = step
        descend(*on_gpu), descend(x, *edges)
    assert_allclose(on_gpu[0].get(), x, atol=1e-12)


def test_a_matrix_may_stop_being_symmetric_or_definite(cupy):
    general, b = rng.normal(size=(130, 130)), rng.normal(size=130)
    definite, solve = general @ general.T + np.eye(130), jitgrad.jit(np.linalg.solve)
    a, on_gpu = cupy.empty((130, 130)), cupy.asarray(b)
    for matrix in (definite, general, general + general.T, definite):
        a.set(matrix)
        result, tally = warm(solve, a, on_gpu)
        assert_allclose(matrix @ result, b, atol=1e-9)
        assert emulation.has_gpu() or tally.waits == 1


def test_a_call_can_be_part_of_the_callers_graph(cupy):
    memory = cupy.zeros(8, "u1")

    def fill(addresses):
        cupy.cuda.runtime.memsetAsync(memory.data.ptr, 5, 8, addresses[STREAM])

    work = graphs.in_graphs([Work(fill)] * 4, Guesses())
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(4):
            work.run({STREAM: stream.ptr})
        memory[...] = 0
        stream.begin_capture()
        work.run({STREAM: stream.ptr})
        graph = stream.end_capture()
        assert not memory.get().any()
        graph.launch()
        assert_array_equal(memory.get(), 5)


@emulated_only
@pytest.mark.parametrize(
    "breach",
    [
        lambda cupy, x: x.get(),
        lambda cupy, x: x + 1,
        lambda cupy, x: cupy.cuda.cusolver.dpotrf(cupy.cuda.Device().cusolver_handle),
        lambda cupy, x: streams.Graph().launch(),
    ],
    ids=["waiting", "an operation", "cuSOLVER", "a graph"],
)
def test_the_emulator_enforces_the_rules_of_capture(cupy, breach):
    x = cupy.ones(3)
    with pytest.raises(RuntimeError, match="while a stream is capturing"):
        graphs._captured(lambda addresses: breach(cupy, x), {})
    with pytest.raises(RuntimeError, match="default stream"):
        cupy.cuda.Stream.null.begin_capture()
