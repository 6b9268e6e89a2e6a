"""What a newcomer tries first gets its natural result, or an error that shows the way out."""

import numpy as np
import pytest
from scipy.optimize import minimize

from jitgrad import grad, optim, value_and_grad

X = np.array([1.0, 2.0])


def penalty(x):
    if x[0] > 0:
        return 0
    return x[0] ** 2


def test_a_loss_may_be_an_integer_on_some_path(interpreted):
    f = value_and_grad(penalty)
    assert [(value, slope.tolist()) for value, slope in (f(X), f(-X))] == [(0, [0, 0]), (1, [-2, 0])]
    assert optim.SGD(X.copy()).step(penalty) == 0


def test_a_loss_may_be_an_array_of_one_element(interpreted):
    assert minimize(value_and_grad(lambda x: (x - 2) ** 2), 0.0, jac=True).x == pytest.approx([2])


@pytest.mark.parametrize(
    "mistake, advice",
    [
        (lambda: grad(lambda x: None)(X), "Is a `return` missing"),
        (lambda: grad(penalty, X), r"as in grad\(f\)\(x\)"),
        (lambda: grad(lambda name, x: x)("a", 1.0), "`argnums` chooses"),
        (lambda: optim.SGD(X.copy()).step(2 * X), "takes the loss function"),
    ],
)
def test_a_mistake_is_explained(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()
