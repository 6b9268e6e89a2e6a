"""An object that stands in for another answers Python's protocols as that one does."""

import statistics

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from scipy import optimize, sparse
from scipy.spatial.transform import Rotation

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

POINTS = np.array([0.3, 1.2, -0.7, 2.0]), np.array([1.0, -2.0, 0.0, 4.0])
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


def test_a_gradient_goes_past_a_sparse_comparison():
    gradient = jitgrad.grad(lambda x: banded(x).multiply(banded(x) > 0).sum())
    np.testing.assert_array_equal(gradient(POINTS[0]), [1, 2, 0, 2])


def test_a_column_is_not_filled_by_position_from_other_labels():
    backwards = pd.Series(np.arange(4.0), index=[3, 2, 1, 0])
    with pytest.raises(jitgrad.TraceError, match="different indexes"):
        jitgrad.jit(lambda x: (LIMITS * x).fillna(backwards).sum())(POINTS[0])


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
