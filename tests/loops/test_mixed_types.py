"""A Python number that is merged with a NumPy one still behaves as the type that its path gives it."""

import numpy as np
import optree
import pytest
from rolled import graph_of, size_of

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")
SINGLE = np.ones(2, np.float32)


def reciprocal(y):
    try:
        return 1 / y
    except ZeroDivisionError:
        return -1.0


def truncated(y):
    cells = np.full(2, y)
    cells[0] = 1.5
    return cells


USES = {
    "itself": (0, float, lambda y: y),
    "no overflow": (200, np.uint8, lambda y: y + 100),
    "double precision": (0.5, np.float32, lambda y: (y + 1e-10) - 0.5),
    "a weak factor": (0.5, float, lambda y: y * SINGLE),
    "a weak argument": (0.5, float, lambda y: np.clip(SINGLE, y, 9)),
    "a division by zero": (0, float, lambda y: reciprocal(2 * y)),
    "a complex root": (-4.0, float, lambda y: y**0.5),
    "a real root": (-4.0, complex, lambda y: np.isnan(np.sqrt(y))),
    "an array of integers": (0, float, truncated),
    "a list of integers": (0, float, lambda y: np.array([y, abs(y)])),
    "its class": (0, float, lambda y: (isinstance(y, int), type(-y) is int)),
    "a sum of truths": (7, float, lambda y: (y > 0) + (y > 1)),
    "a count": (2, float, lambda y: len(range(y)) if isinstance(y, int) else 0),
}


def in_a_branch(x, number):
    return number if x[0].real < 3 else x[0]


def in_a_loop(x, number):
    for item in x:
        if item.real >= 3:
            number = number + item
    return number


def the_larger(x, number):
    return max(number, x[0].real - 3 + number) if x.dtype.kind == "f" else in_a_branch(x, number)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("merge", [in_a_branch, in_a_loop, the_larger])
@pytest.mark.parametrize("use", USES)
def test_as_in_python(merge, use):
    number, dtype, then = USES[use]

    def f(x):
        flips = sum(1 if x[k].real > 1.5 else 0 for k in (1, 2))
        return then(merge(x, number)), flips

    compiled = jitgrad.jit(f)
    for start in [1, 1, 1], [1, 2, 1], [1, 1, 2], [1, 2, 2], [9, 1, 1], [1, 2, 1]:
        x = np.array(start + [0] * 12, dtype)
        for got, wanted in zip(*map(optree.tree_leaves, (compiled(x), f(x))), strict=True):
            assert type(got) is type(wanted)
            np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-15, strict=True)


def test_within_the_steps_of_a_loop():
    def f(x):
        total = 0
        for item in x:
            total += int((200 if item < 3 else item) + 100)
        return total, np.array([200 if item < 3 else item for item in x]) + 100

    x = np.arange(12, dtype=np.uint8)
    (total, items), wanted = jitgrad.jit(f)(x), f(x)
    assert (total, items.tolist()) == (wanted[0], wanted[1].tolist())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ordinary_uses_stay_rolled(dtype):
    def f(x):
        total, state = 0, np.zeros(2, dtype)
        for item in x:
            y = 0 if item < 0 else item
            total += y * y + np.log(max(item, 1e-3))
            state = state + np.array([y, max(0, -item)])
        return total + state.sum()

    sizes = [size_of(graph_of(jitgrad.grad(f), np.ones(n, dtype)).roots) for n in (20, 60)]
    assert sizes[1] <= sizes[0] + 5
