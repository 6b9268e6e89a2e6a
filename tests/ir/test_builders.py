"""Builders simplify without changing NumPy's answer, special values included."""

import itertools

import numpy as np
import pytest
from graphs import expanded, run

from jitgrad.ir.arithmetic import add, maximum, minimum, multiply, select
from jitgrad.ir.graph import Check, Graph, ordered
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.node import ELEMENTWISE, Source, at_source, intern
from jitgrad.ir.powers import power
from jitgrad.ir.printer import render
from jitgrad.ir.reductions import MATMUL, reduce
from jitgrad.ir.verifier import MalformedGraph, verify
from jitgrad.ir.views import Walk, keep_axes, reshape, slab, slice_axis, spread, update, view

SPECIAL = np.array(
    [-np.inf, -1e300, -800, -7.5, -3, -1, -0.1, -0.0, 0.0, 1e-300, 0.1, 1, 3, 800, np.inf, np.nan]
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same(got, wanted, rtol=0.0):
    np.testing.assert_allclose(got, wanted, rtol=rtol, strict=True)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize(
    "name",
    [
        "sign",
        "logaddexp",
        "logaddexp2",
        "floor_divide",
        "remainder",
        "sigmoid",
        "sech_squared",
        "gap",
        "multiply_or_zero",
        "divide_or_zero",
        "norm_root",
        "norm_power",
    ],
)
def test_expansions_equal_their_references(name):
    op = ELEMENTWISE[name]
    operands = np.meshgrid(*[SPECIAL] * len(op.partials))
    got, wanted = run(lambda *x: expanded([op(*x)]), *operands)[0], op.reference(*operands)
    np.testing.assert_allclose(got, wanted, rtol=1e-15, strict=True)
    if name in ("floor_divide", "remainder", "sign"):
        assert_same(got, wanted)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "power"])
def test_integer_expansions(name, dtype):
    values = np.array([-128, -7, -1, 0, 1, 2, 7, 127]).astype(dtype)
    a, b = np.meshgrid(values, values[values >= 0] if name == "power" else values)
    assert_same(run(lambda *x: expanded([ELEMENTWISE[name](*x)]), a, b)[0], getattr(np, name)(a, b))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 12, -1, -2, -7, 0.5, -0.5, 1.5, -2.5])
def test_small_powers_are_products(exponent):
    def product(x):
        roots = expanded([power(x, exponent)])
        assert power not in [node.op for node in ordered(roots)]
        return roots

    assert_same(run(product, SPECIAL)[0], SPECIAL**exponent, rtol=2e-15)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + 0.0,
        lambda x, y: x * 1 + -y,
        lambda x, y: x * -1 - -y,
        lambda x, y: x / 4 + y / 3,
        lambda x, y: x * 0,
        lambda x, y: x - x,
    ],
)
def test_arithmetic_is_simplified_exactly(function):
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    assert_same(run(lambda *nodes: [function(*nodes)], x, y)[0], function(x, y))


def test_nested_selects():
    c, x, y = np.array([True, False]), np.array([1.0, 2.0]), np.array([3.0, 4.0])
    (got,) = run(lambda c, x, y: [select(~c, select(c, x, y), select(c | ~c, x, y))], c, x, y)
    np.testing.assert_array_equal(got, [1, 4])


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_views_and_updates(seed):
    rng = np.random.default_rng(seed)
    start = wanted = rng.normal(size=(6, 5, 4))
    node = binder = variable(start.shape, float)
    for _ in range(8):
        axis, kind = int(rng.integers(3)), rng.integers(4)
        extent = wanted.shape[axis]
        part = slice(int(rng.integers(extent)), None, int(rng.choice([1, 2, -1, -2])))
        key, kept = (slice(None),) * axis + (part,), range(extent)[part]
        if kind == 0:
            node, wanted = slice_axis(node, axis, part), wanted[key]
        elif kind == 1:
            order = rng.permutation(3).tolist()
            node, wanted = keep_axes(node, order), wanted.transpose(order)
        elif kind == 2:
            node, wanted = reshape(node, wanted.shape[::-1]), wanted.reshape(wanted.shape[::-1])
        else:
            wanted, values = wanted.copy(), rng.normal(size=wanted[key].shape)
            wanted[key] = values
            node = update(node, constant(values), slab(3, axis, kept.start, kept.step))
    graph = Graph((binder,), (node,))
    verify(graph)
    np.testing.assert_array_equal(interpret(graph, [start])[0], wanted, strict=True)


@pytest.mark.parametrize("order", [range(60), np.random.default_rng(0).integers(70, size=100).tolist()])
def test_a_read_finds_its_write_in_a_long_chain(order):
    node = start = variable((70,), float)
    wanted = [view(start, [Walk(None, place)], ()) for place in range(70)]
    for place in order:
        wanted[place] = variable((), float)
        node = update(node, wanted[place], [Walk(None, place)])
    assert [view(node, [Walk(None, place)], ()) for place in range(70)] == wanted


@pytest.mark.parametrize("combine", [add, multiply, maximum, minimum])
def test_reductions_of_broadcasts(combine):
    x, shape = np.array([1.5, -2.0, 0.5]), (2, 3, 4)
    subsets = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]
    results = run(lambda x: [reduce(combine, spread(x, [1], shape), axes) for axes in subsets], x)
    for got, axes in zip(results, subsets, strict=True):
        np.testing.assert_allclose(got, combine.reference.reduce(np.broadcast_to(x[:, None], shape), axes))


def test_out_of_range_indices_read_zero_and_write_nothing():
    x, index = np.array([1.0, 2.0, 3.0, 4.0]), np.array([-1, 1, 4, 1])
    read, written = run(lambda x, i: [gather(x, [i]), scatter(add, x, [i], (2,))], x, index)
    assert (read.tolist(), written.tolist()) == ([0, 2, 0, 2], [0, 6])


def test_render():
    x = variable((4,), np.float32)
    with at_source(Source("/home/me/model.py", 12)):
        y = reduce(add, 2 * slice_axis(x, 0, slice(3, 0, -2)))
        graph = Graph((x,), (y,), (Check(y < 0, constant(7)),))
    assert [" ".join(line.split()) for line in render(graph).splitlines()] == [
        "graph(x0: f32[4]):",
        "v0: f32[2] = x0[3 - 2*i0] # model.py:12",
        "v1: f32[2] = multiply(2.0, v0)",
        "v2: f32 = reduce_add(v1, axes=[0])",
        "v3: bool = less(v2, 0.0)",
        "fail if v3, with 7",
        "return v2",
    ]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + variable(x.shape, float),
        lambda x: x + constant(np.float32(2)),
        lambda x: select(x, x, -x),
        lambda x: view(x, [Walk(0, 1), Walk(1)], (2, 3)),
        lambda x: update(x, constant([1.0, 2.0]), [Walk(None), Walk(None)]),
        lambda x: intern(MATMUL, (x, x), None, (2, 3), x.dtype),
        lambda x: gather(x, [constant([0])]),
    ],
)
def test_the_verifier_finds_faults(build):
    x = variable((2, 3), float)
    with pytest.raises(MalformedGraph):
        verify(Graph((x,), (build(x),)))
