"""Long lists of numbers as arguments cost what an array does, and still behave as lists."""

import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitgrad import explain, grad, jit

RNG = np.random.default_rng(0)
LISTS = {
    "floats": lambda: RNG.normal(size=200).tolist(),
    "tuple": lambda: tuple(RNG.normal(size=200).tolist()),
    "integers": lambda: RNG.integers(9, size=200).tolist(),
    "mixed": lambda: [x if n % 3 else round(9 * x) for n, x in enumerate(RNG.normal(size=200).tolist())],
    "mixed rows": lambda: [[n, x] if n % 3 else [n, -n] for n, x in enumerate(RNG.normal(size=200).tolist())],
    "NumPy scalars": lambda: list(RNG.normal(size=200).astype("f")),
    "rows": lambda: RNG.normal(size=(200, 3)).tolist(),
    "three levels": lambda: RNG.normal(size=(200, 2, 2)).tolist(),
}


def by_function(w, xs):
    return np.sum(np.sin(w * np.asarray(xs)))


def by_operator(w, xs):
    return np.sum(np.sin(np.array([w]) * xs))


def by_loop(w, xs):
    level = 0.0
    for x in xs:
        level = 0.5 * level + np.sum(np.sin(w * np.array(x)))
    return level


@pytest.mark.parametrize("make", LISTS.values(), ids=LISTS)
@pytest.mark.parametrize("f", [by_function, by_operator, by_loop])
def test_a_long_list_is_one_input(f, make, interpreted):
    compiled = jit(f)
    for xs in (make(), make()):
        assert_allclose(compiled(0.7, xs), f(0.7, xs), rtol=1e-4)
    assert len(compiled.dispatcher.variants) == 1


@pytest.mark.parametrize(
    "f, name",
    [
        *itertools.product([by_function, by_operator], ["floats", "rows", "mixed", "mixed rows"]),
        *itertools.product([by_loop], ["floats", "mixed"]),
    ],
)
def test_its_graph_does_not_grow_with_it(f, name):
    assert len(explain(f, 0.7, LISTS[name]()).ir.splitlines()) < 60


def test_it_follows_the_other_arguments_to_their_device(put):
    xs = LISTS["floats"]()
    assert_allclose(grad(lambda w, xs: w @ xs)(put(np.ones(200)), xs).tolist(), xs)


def test_other_items_are_noticed(interpreted):
    def f(xs):
        return np.float32(2) * xs[0] + len(xs), xs[-1]

    compiled, ones = jit(f), [1.0] * 99
    for xs in (
        [1.0, *ones],
        [np.float64(3), *ones],
        [np.float64(3)] * 100,
        [3] * 100,
        [3] * 99 + [2**70],
        [3] * 99 + [0.5],
        [*ones, None],
        [*ones, 2.0, 3.0],
        [2.0],
    ):
        found, expected = compiled(xs), f(xs)
        assert found == expected and found[0].dtype == expected[0].dtype


def test_integers_among_floats_stay_integers(interpreted):
    def f(rows):
        return rows[0][0], rows[1][1], np.array(rows[0]).dtype.kind, np.array(rows[1]).dtype.kind

    compiled = jit(f)
    for rows in (
        LISTS["mixed rows"](),
        LISTS["mixed rows"]()[1:],
        [[2**60 + 1, 1], [0.5, 2]] * 100,
    ):
        assert repr(compiled(rows)) == repr(f(rows))


@pytest.mark.parametrize("length", [30, 100])
def test_a_rolled_loop_sees_each_items_type(length, interpreted):
    def f(xs):
        return sum(x if isinstance(x, int) else 100 * x for x in xs)

    xs = [n if n % 2 else n + 0.5 for n in range(length)]
    assert jit(f)(xs) == f(xs)


def test_writes_reach_it_and_its_rows(interpreted):
    def f(w, rows):
        first = rows[0][0]
        first += 1
        rows[1][0] = w
        rows[2], rows[3] = rows[3], rows[2]
        return np.array(rows) * first

    compiled, shared = jit(f), [1.0, 2.0]
    for rows in (RNG.normal(size=(40, 2)).tolist(), [shared] * 40, RNG.normal(size=(40, 2)).tolist()):
        twin = copy.deepcopy(rows)
        assert_allclose(compiled(5.0, rows), f(5.0, twin))
        assert rows == twin


def test_its_gradient_is_a_list(interpreted):
    xs = RNG.normal(size=70).tolist()
    assert grad(lambda xs: np.sum(np.square(xs)))(xs) == [2 * x for x in xs]
