"""The traced array against NumPy: dtypes, indexing, views and errors."""

import itertools
import operator

import numpy as np
import pytest
from oracle import assert_matches_numpy

from jitgrad import jit

s = np.s_
CUBE = np.random.default_rng(0).normal(size=(3, 4, 2))
ROWS, MASK = np.array([2, -1, 0]), CUBE > 0
KEYS = [
    s[1],
    s[-1, 2, 0],
    s[...],
    s[::-1, 1::2],
    s[None, ..., 1],
    s[5:, :0],
    s[()],
    s[1, 2, 0, ...],
    s[[2, 2, 0]],
    s[[]],
    s[ROWS, ROWS],
    s[ROWS, :, 0],
    s[0, :, [1, 0]],
    s[:, ROWS, 1],
    s[ROWS[:, None], ROWS],
    s[ROWS, None, ROWS],
    s[:, ROWS, ..., 0],
    s[MASK],
    s[MASK[..., 0]],
    s[:, MASK[0]],
    s[MASK[:, 0, 0], :, 1],
    s[1, :, MASK[0, 0]],
    s[True],
    s[0, False],
    s[np.array(1)],
    s[np.array(1), :, [0, 1]],
    s[range(2)],
    s[ROWS.astype(np.int8)],
]


def with_traced_arrays(key):
    """The key's arrays, and a function that puts others in their place."""
    items = key if isinstance(key, tuple) else (key,)

    def rebuild(*arrays):
        remaining = iter(arrays)
        return tuple(next(remaining) if isinstance(item, np.ndarray) else item for item in items)

    return [item for item in items if isinstance(item, np.ndarray)], rebuild


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_reading_and_writing_by_index(key):
    arrays, rebuild = with_traced_arrays(key)

    def f(x, values, *arrays):
        results = []
        for at in (key, rebuild(*arrays)):
            filled, replaced, added = x * 1, x * 1, x * 1
            filled[at], replaced[at] = x[0, 0, 0], values
            added[at] += values
            results += [x[at], filled, replaced, added]
        return results

    assert_matches_numpy(f, CUBE, np.random.default_rng(1).normal(size=CUBE[key].shape), *arrays)


VALUES = [
    True,
    3,
    2.5,
    1j,
    np.float32(2),
    np.int8(3),
    np.array(2.0),
    *(np.array([1, 2], t) for t in "?BlfdF"),
]


def power_depends_on_numpys_version(a, b):
    """NumPy 2.2 gives `array ** 2` its own dtype, even where the 2 is a NumPy scalar."""
    takes_shortcut = isinstance(a, np.ndarray) and (a**b).dtype != np.power(a, b).dtype
    return takes_shortcut or any(np.asarray(x).dtype == bool for x in (a, b))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "lt", "eq"]
)
def test_operators_promote_as_numpy_does(name):
    function = getattr(operator, name)
    for a, b in itertools.product(VALUES, repeat=2):
        try:
            function(a, b)
        except TypeError:
            continue
        if name != "pow" or not power_depends_on_numpys_version(a, b):
            assert_matches_numpy(function, a, b, gradient=False)
            assert_matches_numpy(lambda x, b=b: function(x, b), a, gradient=False)


def test_ufunc_options():
    def f(x, small):
        out = x * 0
        np.exp(x, out=out, where=x > 0)
        np.add(x[0], 1, out[1])
        small += 1
        return out, np.multiply(x, 2, dtype=np.float32) > 0, small, small < -1, small == 300

    assert_matches_numpy(f, CUBE, np.array([1, 255], np.uint8))


def test_a_reshape_is_a_view_exactly_when_numpys_is():
    def f(x):
        results = []
        for pick in (lambda a: a, lambda a: a.T, lambda a: a[::2], lambda a: a[..., 0], lambda a: a.T * 2):
            picked = pick(x * 1)
            picked.reshape(-1)[1] = 7
            results.append(picked)
        return results

    assert_matches_numpy(f, CUBE)


def add_float(x, i):
    i += 0.5


def assign(x, key, values):
    x[key] = values


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[3],
        lambda x, i: x[:, i + 2],
        lambda x, i: x[i - 3],
        lambda x, i: x[0, 0, 0, 0],
        lambda x, i: x[0.5],
        lambda x, i: x[i * 1.0],
        lambda x, i: x[i, i[:2]],
        lambda x, i: x[:, i > 0],
        lambda x, i: x + i,
        lambda x, i: bool(x),
        lambda x, i: len(x.sum()),
        lambda x, i: x.nothing,
        lambda x, i: i.astype(np.uint8) + 300,
        lambda x, i: assign(x, 0, i),
        lambda x, i: assign(np.broadcast_to(i, (2, 3)), 0, 1),
        add_float,
    ],
)
def test_errors_are_numpys_and_name_the_line(f):
    with pytest.raises((IndexError, ValueError, TypeError, AttributeError, OverflowError)) as plain:
        f(CUBE.copy(), ROWS.copy())
    with pytest.raises(plain.type, match=r"test_tracer\.py") as traced:
        jit(f)(CUBE.copy(), ROWS.copy())
    assert str(traced.value).strip() == str(plain.value).strip()
