"""A differentiated argument keeps its class, its aliases and what is derived from it, or is refused."""

import dataclasses
import functools
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from agreement import X
from numpy.testing import assert_allclose

import jitgrad
from jitgrad import grad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]


def test_a_series_is_aligned_by_its_labels():
    weights, prices = pd.Series([1.0, 2, 4], list("abc")), pd.Series([10.0, 20, 30], list("cba"))
    assert_allclose(grad(lambda w: (w * prices).sum())(weights), [30, 20, 10])


def test_a_series_stays_one_in_a_custom_rule():
    spread, series = jitgrad.custom_jvp(lambda s: s.std()), pd.Series([1.0, 2, 4])
    spread.defjvps(lambda t, y, s: t.sum())
    assert_allclose(jitgrad.value_and_grad(lambda w: spread(w * series))(1.0)[0], series.std())


def test_a_matrix_multiplies_as_one():
    warnings.simplefilter("ignore", PendingDeprecationWarning)  # NumPy's own, for each product of matrices
    assert_allclose(
        grad(lambda a: (a * a)[0, 0])(np.array([[1.0, 2], [3, 4]]).view(np.matrix)), [[2, 3], [2, 0]]
    )


@dataclasses.dataclass
class Net:
    w: np.ndarray

    def __post_init__(self):
        if np.any(np.isnan(self.w)):
            raise ValueError("not a number")
        self.layers, self.head, self.scale = [self.w], self.w[:1], np.exp(self.w)
        self.grid = np.linspace(0, 1, len(self.w))

    @functools.cached_property
    def squares(self):
        return self.w**2


@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (lambda net: np.sum(net.layers[0] ** 2), lambda w: 2 * w),
        (lambda net: net.head[0], lambda w: [1, 0, 0]),
        (lambda net: net.scale.sum(), np.exp),
        (lambda net: net.w @ net.grid, lambda w: [0, 0.5, 1]),
        (lambda net: net.squares.sum(), lambda w: 2 * w),
        (lambda net: net.later["w"].sum(), np.ones_like),
    ],
)
def test_attributes_follow_the_fields_that_they_come_of(loss, slope):
    gradient = grad(loss)
    for w in (X.copy(), 2 * X):
        net = Net(w)
        net.later = {"w": w}
        assert net.squares is not None
        assert_allclose(gradient(net).w, slope(w))


def test_a_derived_attribute_that_is_out_of_date_is_refused_only_if_it_is_read():
    net = Net(X.copy())
    net.w += 1
    assert_allclose(grad(lambda net: net.w.sum())(net).w, 1)
    with pytest.raises(jitgrad.TraceError, match="`scale` of this Net"):
        grad(lambda net: net.scale.sum())(net)


def test_changes_to_the_argument_reach_the_caller():
    def f(params, net):
        params["calls"], net.note = params["w"].sum(), "seen"
        return params["w"] @ net.w

    params, net = {"w": X.copy()}, Net(X.copy())
    grad(f, (0, 1))(params, net)
    assert params["calls"] == X.sum() and net.note == "seen"


def test_an_outside_alias_of_the_argument_never_misses_a_write():
    model = types.SimpleNamespace(w=X.copy())

    def loads(w):
        model.w[:] = w
        return np.sum(model.w * w)

    def clips(w):
        w[w < 0] = 0
        return np.sum(model.w)

    assert_allclose(grad(loads)(model.w), 2 * X)
    with pytest.raises(jitgrad.TraceError, match="Pass a copy"):
        grad(clips)(model.w)
