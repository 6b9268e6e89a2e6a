import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitgrad
from jitgrad import grad, vmap

RNG = np.random.default_rng(0)
XS = RNG.standard_normal((20, 3))


def test_per_example_gradients_are_one_kernel(device):
    each = vmap(grad(lambda w, x: (w @ x) ** 2), in_axes=(None, 0), device=device)
    assert_allclose(each(np.ones(3), XS), 2 * XS.sum(1)[:, None] * XS)
    explanation = jitgrad.explain(each, np.ones(3), XS)
    assert len(explanation.kernels) == 1
    assert "loop" not in explanation.adjoint_ir


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_axes_follow_containers(interpreted):
    def f(pair, table, *, shift):
        return {"sum": pair.first * pair.second + table["b"] + shift, "same": table["a"] * 2, "one": 1}

    in_axes, out_axes = (Pair(0, -1), {"a": None, "b": None}), {"sum": 1, "same": None, "one": 0}
    found = vmap(f, in_axes, out_axes)(Pair(XS, XS.T), {"a": np.ones(2), "b": 3.0}, shift=XS[:, 0])
    assert_allclose(found["sum"], (XS * XS + 3 + XS[:, :1]).T)
    assert (found["same"].tolist(), found["one"].tolist()) == ([2, 2], [1] * 20)
    assert_allclose(vmap(vmap(np.dot, (None, 0)), (0, None))(XS, XS[:5]), XS @ XS[:5].T)
    assert_allclose(vmap(np.sum, None, axis_size=2)(XS), [XS.sum()] * 2)
    assert_allclose(vmap(in_axes=1)(np.sum)(XS), XS.sum(0))


@pytest.mark.parametrize("size", [0, 1, 2])
def test_tiny_batches(interpreted, size):
    assert_allclose(vmap(lambda x: np.outer(x, x))(XS[:size]), XS[:size, :, None] * XS[:size, None])


def halvings(x):
    count, size = 0, np.sum(np.abs(x))
    while size > 0.1:
        count, size = count + 1, size / 2
    return size * count


def early_return(x):
    if x[0] < 0:
        return -x[1]
    return np.sqrt(x[0]) if x[1] > 0 or x[2] > 0 else x[2]


def caught(x):
    try:
        return np.linalg.cholesky(np.diag(x))[0, 0]
    except np.linalg.LinAlgError:
        return x[0] * 0


@pytest.mark.parametrize(
    "f",
    [halvings, early_return, caught, lambda x: np.sum(x[x > 0] ** 2), lambda x: x[: np.argmax(x) + 1].sum()],
)
def test_python_on_batched_values_means_what_it_does_in_a_loop(interpreted, f):
    mapped, slopes, one = vmap(f), grad(lambda xs: np.sum(vmap(f)(xs))), grad(f)
    for xs in (XS[:3], -XS[3:6], np.abs(XS[:3])):
        assert_allclose(mapped(xs), [f(x) for x in xs])
        assert_allclose(slopes(xs), [one(x) for x in xs])


def test_a_check_fails_for_the_example_that_fails_it_and_no_other(device):
    @vmap(in_axes=(0, 0), device=device)
    def picked(x, k):
        if k == 9:
            raise KeyError("nine")
        return x[k] if k != 7 else 0.0

    keys = np.arange(20) % 3
    assert_allclose(picked(XS, keys), XS[np.arange(20), keys])
    keys[4] = 7
    assert picked(XS, keys)[4] == 0
    keys[11] = 5
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        picked(XS, keys)
    keys[6] = 9
    with pytest.raises(KeyError, match="nine"):
        picked(XS, keys)


def test_each_example_draws_and_writes_for_itself(interpreted):
    rng, total, xs = np.random.default_rng(3), np.zeros(3), XS.copy()

    def f(x):
        x += rng.standard_normal(3)
        total[:] += x
        return x

    wanted = XS + np.random.default_rng(3).standard_normal(XS.shape)
    assert_allclose([vmap(f)(xs), xs], [wanted] * 2)
    assert_allclose(total, wanted.sum(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(np.add)(XS, XS[:3]), r"one size, but have \[3, 20\]"),
        (lambda: vmap(np.add)(XS, 1.0), r"axis 0 of an array of shape \(\)"),
        (lambda: vmap(np.add, (0,))(XS, XS), "in_axes must be in a container like"),
        (lambda: vmap(np.sin, None)(XS), "an argument to map over"),
        (lambda: vmap(np.sin, 0, None)(XS), "may differ along the batch"),
        (lambda: vmap(np.sin, 0, 2)(XS), "out_axes"),
        (lambda: vmap(lambda x: "text")(XS), "cannot stack"),
        (lambda: vmap(lambda x: x[x > 0])(XS), r"test_vmap.py:\d+: .*vmap.*one structure, shape and dtype"),
    ],
)
def test_bad_input_gets_a_clear_error(interpreted, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_keys_variables_and_checkpoints(interpreted):
    keys = jitgrad.random.split(jitgrad.random.key(0), 4)
    draw = lambda key: jitgrad.random.normal(key, (3,))  # noqa: E731
    assert_allclose(vmap(draw)(keys), [draw(key) for key in keys])
    slopes = vmap(grad(jitgrad.checkpoint(lambda x: np.sum(np.sin(x)))))
    assert_allclose(slopes(jitgrad.Variable(XS)), np.cos(XS))
    assert not slopes(jitgrad.Variable(XS, trainable=False)).any()
