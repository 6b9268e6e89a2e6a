"""An object that stands in for another answers Python's protocols as that one does."""

import statistics

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from scipy import integrate, interpolate, optimize, signal, sparse, spatial, stats
from scipy.spatial.transform import Rotation

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

POINTS = np.array([0.3, 1.2, -0.7, 2.0]), np.array([1.0, -2.0, 0.0, 4.0])
SQUARE = np.eye(2).view(np.matrix)
ONES = pd.Series(np.ones(4))
LIMITS = pd.Series([0.5, np.nan, np.nan, 0.0])


def banded(x, kind=sparse.csr_array):
    return kind(sparse.diags([x, x[1:]], [0, 1]))


CASES = {
    "a label in a column": lambda x: [2 in ONES * x, 4 in ONES * x],
    "any skips what is missing": lambda x: [(ONES * x * np.nan).any(), (LIMITS * x).any()],
    "a missing bound": lambda x: (ONES * x).clip(np.nan, 1).to_numpy(),
    "a column of bounds": lambda x: (ONES * x).clip(LIMITS).to_numpy(),
    "equal poly1d": lambda x: [np.poly1d(x) == np.poly1d(POINTS[0]), np.poly1d(x) != np.poly1d(x)],
    "equal series": lambda x: [Polynomial(x) == Polynomial(POINTS[0]), Polynomial(x) != Chebyshev(x)],
    "a sparse mask": lambda x: banded(x).multiply(banded(x) > 0).toarray(),
    "sparse entries": lambda x: [(banded(x) != 0).sum(), (banded(x) != banded(abs(x))).nnz],
    "sparse against dense": lambda x: np.asarray(banded(x, sparse.csr_matrix) == np.diag(x)),
    "the truth of a sparse cell": lambda x: bool(sparse.csr_array(x[None, 2:3])),
    "filled from a column": lambda x: (LIMITS * x).fillna(ONES * x).to_numpy(),
    "filled by label": lambda x: (LIMITS * x).fillna(pd.Series(np.arange(4.0), [3, 2, 1, 0])).to_numpy(),
    "an element of a matrix": lambda x: [1.2 in SQUARE + x[1], 5 in SQUARE + x[1]],
    "classes": lambda x: [
        isinstance(ONES * x, pd.Series),
        type(ONES) is pd.Series,
        isinstance(np.poly1d(x), np.poly1d),
        isinstance(Chebyshev(x), Chebyshev),
        isinstance(Chebyshev(x), Polynomial),
        isinstance(Rotation.from_rotvec(x[:3]), Rotation),
        isinstance(optimize.root(lambda y: y - x, np.zeros(4)), optimize.OptimizeResult),
    ],
    "a weighted mean": lambda x: statistics.fmean(x, [1, 2, 3, 4]),
}


@pytest.mark.parametrize("name", CASES)
def test_as_the_original(name):
    compiled = jitgrad.jit(CASES[name])
    for x in POINTS:
        np.testing.assert_allclose(compiled(x), CASES[name](x))


KNOTS = np.arange(4.0)
OBJECTS = [
    lambda x: interpolate.CubicSpline(KNOTS, x),
    lambda x: interpolate.CubicSpline(KNOTS, x).derivative(),
    lambda x: interpolate.PchipInterpolator(KNOTS, x).antiderivative(),
    lambda x: interpolate.CubicHermiteSpline(KNOTS, x, x),
    lambda x: interpolate.make_interp_spline(KNOTS, x),
    lambda x: interpolate.make_interp_spline(KNOTS, x, bc_type="natural"),
    lambda x: interpolate.interp1d(KNOTS, x),
    lambda x: interpolate.InterpolatedUnivariateSpline(KNOTS, x),
    lambda x: interpolate.UnivariateSpline(KNOTS, x, s=0),
    lambda x: interpolate.RegularGridInterpolator([KNOTS], x),
    lambda x: stats.gamma(x[0], scale=2),
    lambda x: stats.poisson(x[0]),
    lambda x: stats.multivariate_normal(x),
    lambda x: spatial.KDTree(x[:, None]),
    lambda x: spatial.cKDTree(x[:, None]),
    lambda x: signal.lti(x[:2], x),
    lambda x: signal.StateSpace(*x),
    lambda x: sparse.linalg.splu(banded(x, sparse.csc_array)),
    lambda x: integrate.solve_ivp(lambda t, y: -y, (0, 0.1), x, dense_output=True).sol,
    lambda x: (ONES * x).groupby([0, 0, 1, 1]),
    lambda x: x.flat,
    lambda x: x[0],
    banded,
]


@pytest.mark.parametrize("build", OBJECTS)
def test_an_object_made_in_the_trace_has_its_class(build):
    cls = type(build(POINTS[0]))

    def f(x):
        made = build(x)
        return x.sum(), (isinstance(made, cls), type(made), made.__class__)

    assert jitgrad.grad(f, has_aux=True)(POINTS[0])[1] == (True, cls, cls)


def test_a_view_knows_its_base():
    def f(x):
        y = 2 * x
        view = y[1:].reshape(3, 1).T
        view.base[0] = 7
        facts = [view.base is y, y.base is None, np.sort(y).base is None, y[[0]].base is None, x.base is None]
        return y, [*facts, x[1:].base is x, len(x[1:].base), y.flags.owndata, view.flags.owndata]

    compiled = jitgrad.jit(f)
    for x in (POINTS[0], np.arange(6.0)[:4], POINTS[1]):
        np.testing.assert_equal(compiled(x), f(x))


def test_masked_data_is_left_out_and_read_on_each_call():
    data = np.ma.masked_invalid([[1.0, np.nan, 0, 3], [2, np.inf, 4, -1]])

    def f(x):
        gaps = data - x
        row = gaps[0]
        row *= 1 + x
        return (
            (gaps**2).mean()
            + gaps.std()
            + np.sum(np.log(abs(x / data)).var(0))
            + np.sqrt(gaps)[1].compressed().sum()
        )

    compiled, x = jitgrad.value_and_grad(f), POINTS[0]
    for _ in range(2):
        with np.errstate(all="ignore"):
            slopes = [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
            np.testing.assert_allclose(np.append(*compiled(x)), [f(x), *slopes], atol=1e-7)
        data[0, 1], data[1, 0] = 5, np.ma.masked
    beneath = jitgrad.grad(lambda x: np.nansum(np.asarray(data - x)[0]))(x)
    np.testing.assert_array_equal(beneath, [-1, -1, -1, -1])


def test_a_gradient_goes_past_a_sparse_comparison():
    gradient = jitgrad.grad(lambda x: banded(x).multiply(banded(x) > 0).sum())
    np.testing.assert_array_equal(gradient(POINTS[0]), [1, 2, 0, 2])


def test_a_missing_value_is_no_integer():
    with pytest.raises(ValueError, match="non-finite"):
        jitgrad.jit(lambda x: (LIMITS * x).astype(int).sum())(POINTS[0])


WITHOUT_SOURCE = """
class Box:
    def __init__(self, value): self.value = value
    def __lshift__(self, x): return self.value * x
    def __rshift__(self, x): return self.value - x
    def __delitem__(self, key): self.value += key
    def __str__(self): return "box"

def f(x):
    box = Box(2.0)
    del box[3]
    box.spare = 1
    del box.spare
    return (box << x) + (box >> x) + hasattr(box, "spare") + len(f"{box} {box!s}")
"""


def test_objects_in_a_function_without_source():
    names = {}
    exec(WITHOUT_SOURCE, names)
    np.testing.assert_allclose(jitgrad.jit(names["f"])(POINTS[0]), names["f"](POINTS[0]))
