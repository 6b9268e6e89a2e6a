"""`finite_differences` differences one step, and leaves all around it exact."""

import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitgrad
from jitgrad import finite_differences, grad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]
X = np.array([0.7, -0.4, 1.3])


def foreign(x):
    """A trace cannot follow values through their bytes."""
    return np.frombuffer(np.asarray(x, float).tobytes()).reshape(np.shape(x))


def simulate(state, rate, *, steps=2):
    return {"end": np.cumsum(foreign(state) ** steps) * np.exp(foreign(rate)), "peak": foreign(state).max()}


def exactly(state, rate, *, steps=2):
    return {"end": np.cumsum(state**steps) * np.exp(rate), "peak": state.max()}


def loss_with(step):
    def loss(x):
        result = step(np.sin(x), x[0], steps=3)
        return np.sum(result["end"] ** 2) + result["peak"]

    return loss


def test_it_is_never_applied_unasked_but_is_suggested():
    with pytest.raises(jitgrad.TraceError, match=r"tobytes.*finite_differences"):
        grad(loss_with(simulate))(X)


@pytest.mark.parametrize(
    ("transform", "tolerance"),
    [
        (grad, 1e-9),
        (lambda f: lambda x: jitgrad.jvp(f, (x,), (X[::-1].copy(),))[1], 1e-9),
        (jitgrad.hessian, 1e-5),
        (lambda f: lambda x: jitgrad.vmap(grad(f))(np.stack([x, 2 * x])), 1e-9),
    ],
)
def test_in_each_mode(transform, tolerance):
    differenced, exact = (transform(loss_with(step)) for step in (finite_differences(simulate), exactly))
    for x in (X, 0.5 * X):
        assert_allclose(differenced(x), exact(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: math.exp(1e9 * x), 1e-9, 1e9 * math.e),  # small by its units
        (math.exp, 1e-17, 1.0),  # small by chance
        (math.exp, 0.0, 1.0),
        (math.sin, 1e6, math.cos(1e6)),  # large, with a short period
        (lambda x: math.sqrt(x) ** 4 + x, 0.0, 1.0),  # at the edge of its domain
        (lambda x: 1e6 + math.sin(x), 1.0, math.cos(1.0)),
    ],
)
def test_the_step_suits_the_function(f, x, slope):
    assert grad(finite_differences(f))(x) == pytest.approx(slope, rel=1e-6)


def test_an_elementwise_function_needs_few_calls():
    calls, x = [], np.linspace(0.5, 2, 1000)
    cube = finite_differences(lambda x: calls.append(1) or foreign(x) ** 3, elementwise=True)
    assert_allclose(grad(lambda x: cube(x).sum())(x), 3 * x**2, rtol=1e-9)
    assert len(calls) < 40


def test_written_in_place_and_reading_what_changes():
    settings = types.SimpleNamespace(power=2)

    def f(x):
        return finite_differences(lambda v: foreign(v) ** settings.power)(x).sum()

    def hides_a_gradient(x):
        return finite_differences(lambda v: foreign(v) * x[0])(x).sum()

    gradient = grad(f)
    for settings.power in (2, 3):
        assert_allclose(gradient(X), settings.power * X ** (settings.power - 1), rtol=1e-9)
    with pytest.raises(jitgrad.TraceError, match="Pass them to it as arguments"):
        grad(hides_a_gradient)(X)
    assert finite_differences(simulate)(X, 0.0)["peak"] == 1.3
