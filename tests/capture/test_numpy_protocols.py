"""Operands that override NumPy, subclasses of arrays, and floating-point errors that are asked for."""

import warnings

import numpy as np
import pytest
from agreement import X, assert_agrees
from scipy import special

import jitgrad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]


class Degrees(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, amount):
        self.amount = amount

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.amount, dtype)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [np.radians(x.amount) if isinstance(x, Degrees) else x for x in inputs]
        return getattr(ufunc, method)(*plain, **options)

    def __array_function__(self, function, types, args, kwargs):
        return function(np.radians(self.amount))


class Turns(Degrees):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return 360 * self.amount


class Tagged(np.ndarray):
    def __new__(cls, values, tag):
        made = np.asarray(values).view(cls)
        made.tag = tag
        return made

    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", 2.0)


class Doubled(np.ndarray):
    def sum(self, *args, **options):
        return 2 * np.asarray(self).sum(*args, **options)


class Counted(np.ndarray):
    """Each ufunc adds to the count."""

    def __array_finalize__(self, parent):
        self.count = getattr(parent, "count", 0)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [x.view(np.ndarray) if isinstance(x, Counted) else x for x in inputs]
        result = np.asarray(super().__array_ufunc__(ufunc, method, *plain, **options)).view(Counted)
        result.count = 1 + sum(getattr(x, "count", 0) for x in inputs if isinstance(x, Counted))
        return result


RIGHT_ANGLE, TAGGED, DOUBLED = Degrees(np.full(3, 90.0)), Tagged([1.0, 2, 3], 5.0), np.ones(3).view(Doubled)
CASES = {
    "ufunc": lambda x: np.sin(Degrees(x)).sum(),
    "special function": lambda x: special.erf(Degrees(x)).sum(),
    "function": lambda x: np.mean(Degrees(x)),
    "method of a ufunc": lambda x: np.add.reduce(Degrees(x)),
    "operand from outside": lambda x: np.sum(x * RIGHT_ANGLE + np.multiply(RIGHT_ANGLE, x)),
    "NumPy's scalar": lambda x: np.sum(np.float64(2) * Degrees(x)),
    "subclass goes first": lambda x: np.add(Degrees(x), Turns(x)).sum(),
    "view": lambda x: float((y := x.view(Tagged) ** 2).tag * y.sum()),
    "constructor": lambda x: np.exp(Tagged(x, x[0]))[1:].T.copy().tag * x[1],
    "subclass from outside": lambda x: (x * TAGGED).tag * np.dot(x, TAGGED),
    "class is dropped": lambda x: (
        x[0] * hasattr(np.concatenate([TAGGED, x]), "tag") + np.asarray(x * TAGGED)[1]
    ),
    "overridden method": lambda x: (x * DOUBLED).sum() + np.sum(DOUBLED + x),
    "ufunc of a subclass": lambda x: (y := (2 * x.view(Counted) + x).sum()).count * np.asarray(y)[()],
    "namespace": lambda x: x.__array_namespace__().sum(x**2),
}


@pytest.mark.parametrize("name", CASES)
def test_right_and_compiled(name):
    assert_agrees(CASES[name])


def test_a_subclass_is_returned_and_differentiated_as_itself():
    result = jitgrad.jit(lambda a: a[1:] * 2)(TAGGED)
    assert type(result) is Tagged and result.tag == 5 and result.tolist() == [4, 6]
    assert jitgrad.grad(lambda a: a.tag * np.asarray(a).sum())(TAGGED).tolist() == [5, 5, 5]


def under_errstate(operation, **modes):
    def f(x):
        try:
            with np.errstate(**modes):
                return np.sum(operation(x))
        except FloatingPointError as error:
            return 1e6 + len(str(error))

    return f


def under_filter(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.sum(np.log(x))
        except RuntimeWarning:
            return -1.0


def in_a_loop(x):
    for _ in range(50):
        x = x * 10
    return x


def under_seterr(x):
    saved = np.seterr(all="raise")
    try:
        return np.sum(1 / x)
    except FloatingPointError:
        return -1.0
    finally:
        np.seterr(**saved)


ERRORS = {
    "overflow": (under_errstate(lambda x: 1 / (1 + np.exp(x)), over="raise"), 1000.0),
    "division": (under_errstate(lambda x: np.tanh(1 / x), divide="raise"), 0.0),
    "invalid": (under_errstate(np.sqrt, invalid="raise"), -1.0),
    "underflow": (under_errstate(np.exp, under="raise"), -1000.0),
    "integers": (under_errstate(lambda x: x * (7 // x.astype(int)), all="raise"), 0.0),
    "reduction": (under_errstate(lambda x: np.prod(x) ** 0, over="raise"), 1e308),
    "only what is asked": (under_errstate(lambda x: np.tanh(np.log(x)), over="raise", divide="ignore"), 0.0),
    "loop": (under_errstate(in_a_loop, over="raise"), 1e290),
    "filter": (under_filter, 0.0),
    "seterr": (under_seterr, 0.0),
}


@pytest.mark.parametrize("name", ERRORS)
def test_floating_point_errors_are_raised_where_asked_for(name):
    (f, trouble), compiled = ERRORS[name], jitgrad.jit(ERRORS[name][0])
    for first in (1.0, trouble, 3.0, trouble):
        x = np.array([first, 2.0])
        assert compiled(x) == pytest.approx(f(x), rel=1e-12)


def test_as_a_decorator_but_not_around_the_call():
    logarithm = jitgrad.jit(np.errstate(invalid="raise")(lambda x: np.log(x)))
    with pytest.raises(FloatingPointError, match="invalid value encountered in log"):
        logarithm(X)
    with np.errstate(all="raise"):
        assert np.isnan(jitgrad.jit(lambda x: np.log(x))(X)[1])
