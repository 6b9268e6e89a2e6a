"""A function that caches its last result has a gradient on a hit too, whoever filled the cache."""

import math
import time
import types

import numpy as np
import pytest

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

SAME = {
    "array_equal": np.array_equal,
    "allclose": lambda x, last: np.allclose(last, x),
    "any": lambda x, last: not (x != last).any(),
    "norm": lambda x, last: np.linalg.norm(x - last) / np.linalg.norm(last) < 1e-12,
    "list": lambda x, last: list(x) == list(last),
    "scalars": lambda x, last: all(math.isclose(a, b) for a, b in zip(x, last, strict=True)),
}


def cubes(x):
    return np.sum(x**3)


def in_attributes(same=np.array_equal):
    class Model:
        last_x = None

        def __call__(self, x):
            if self.last_x is None or not same(x, self.last_x):
                self.last_x, self.cached = x.copy(), cubes(x)
            return self.cached

    return Model()


def in_place():
    last, terms = np.zeros(3), np.zeros(3)

    def f(x):
        if np.any(x != last):
            last[:], terms[:] = x, x**3
        return terms.sum()

    return f


def in_dict():
    cache = {}

    def f(x):
        if not np.array_equal(cache.get("x", []), x):
            cache.update(x=np.array(x), value=float(cubes(x)))
        return cache["value"]

    return f


def in_list():
    seen = []

    def f(x):
        for point, value in seen:
            if np.array_equal(point, x):
                return value
        seen.append((x.copy(), cubes(x)))
        return seen[-1][1]

    return f


def on_one_number():
    state = types.SimpleNamespace(key=None)

    def f(x):
        is_new = float(x[0]) != state.key
        state.key = float(x[0])
        if is_new:
            state.cube = x[0] ** 3
        return state.cube + cubes(x[1:])

    return f


def within_a_loop():
    model = in_attributes(np.allclose)
    return lambda x: sum(model(x) for _ in range(16)) / 16


def in_a_rolled_loop():
    model = in_attributes()

    def f(x):
        total = 0.0
        for _ in range(16):
            total += model(x) / 16
        return total

    return f


def check(f, is_filled_plainly):
    compiled = jitgrad.value_and_grad(f)
    for step in range(6):
        x = np.array([1.0, 2.0, 3.0]) + step
        if is_filled_plainly:
            f(x)
        for _ in range(2):
            value, gradient = compiled(x)
            assert value == pytest.approx(cubes(x))
            np.testing.assert_allclose(gradient, 3 * x**2)
        assert f(x) == pytest.approx(cubes(x))


@pytest.mark.parametrize("is_filled_plainly", [False, True])
@pytest.mark.parametrize("same", SAME)
def test_ways_to_compare(same, is_filled_plainly):
    check(in_attributes(SAME[same]), is_filled_plainly)


@pytest.mark.parametrize("is_filled_plainly", [False, True])
@pytest.mark.parametrize("make", [in_place, in_dict, in_list, on_one_number, within_a_loop, in_a_rolled_loop])
def test_ways_to_store(make, is_filled_plainly):
    check(make(), is_filled_plainly)


@pytest.mark.parametrize(
    "key", [tuple, str, repr, lambda x: x.tobytes(), lambda x: tuple(x.round(8)), lambda x: f"{x[0]:.6f}"]
)
def test_a_hashed_key_is_refused(key):
    cache = {}

    def f(x):
        if key(x) not in cache:
            cache[key(x)] = cubes(x)
        return cache[key(x)]

    f(np.ones(3))
    with pytest.raises(jitgrad.TraceError, match=r"test_memos.py:\d+"):
        jitgrad.grad(f)(np.ones(3))


def test_a_hit_in_a_function_with_effects_is_refused():
    model = in_attributes()

    def f(x):
        time.time()
        return model(x)

    f(np.ones(3))
    with pytest.raises(jitgrad.TraceError, match=r"test_memos.py:\d+: this looks up the argument in a cache"):
        jitgrad.grad(f)(np.ones(3))


def test_state_that_is_no_cache_keeps_its_meaning():
    state = types.SimpleNamespace(previous=np.ones(3), mean=np.ones(3))

    def f(x):
        penalty = 100.0 if np.linalg.norm(x - state.previous) > 1 else 0.0
        state.previous, state.mean = x.copy(), (state.mean + x) / 2
        return penalty + state.mean @ x

    compiled = jitgrad.value_and_grad(f)
    assert compiled(np.ones(3))[0] == 3
    assert compiled(np.full(3, 3.0))[0] == 118
    assert compiled(np.full(3, 3.0))[0] == 22.5


def test_a_call_at_the_remembered_point_is_no_tie(traces):
    kept = {"x": np.ones(3), "y": np.exp(np.ones(3))}

    def f(x):
        if not np.array_equal(x, kept["x"]):
            kept["x"], kept["y"] = x.copy(), np.exp(x)
        return kept["y"].sum()

    gradient = jitgrad.grad(f)
    np.testing.assert_allclose([gradient(np.ones(3)), gradient(np.ones(3))], np.e)
    assert len(traces) == 1
