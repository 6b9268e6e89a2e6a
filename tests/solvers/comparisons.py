import numpy as np

import jitgrad
from jitgrad.tracer.trace import Trace

POINT = np.array([1.3, 2.0])


def differences(function, point, step=2e-4):
    """Central differences of fourth order, whose long step keeps a solver's noise out."""
    moves = np.eye(len(point)) * step
    return np.array(
        [
            (
                8 * (function(point + h) - function(point - h))
                - function(point + 2 * h)
                + function(point - 2 * h)
            )
            / (12 * step)
            for h in moves
        ]
    )


def assert_like_scipy(function, *, value=1e-12, gradient=1e-7, exact=None, point=POINT, device=None):
    """The value is the one that SciPy gives, and the gradient is that of `exact`, or else of `function`."""
    got, slopes = jitgrad.value_and_grad(function, device=device)(point)
    np.testing.assert_allclose(got, function(point), rtol=value, atol=1e-300)
    expected = differences(exact or function, point)
    np.testing.assert_allclose(slopes, expected, rtol=gradient, atol=gradient * abs(expected).max())


def second_derivative(function):
    return jitgrad.grad(jitgrad.grad(function))


def count_traces(monkeypatch):
    """A list that gets an item for each trace."""
    traces, run = [], Trace.run
    monkeypatch.setattr(Trace, "run", lambda self, action: traces.append(self) or run(self, action))
    return traces
