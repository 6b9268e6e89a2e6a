"""Every traced SciPy function gives SciPy's values and dtypes, and the derivatives of those values."""

import numpy as np
import pytest
import scipy
import scipy_cases
from numpy_functions.snippets import (
    as_loss,
    assert_same_values,
    assert_slopes_match_differences,
    differentiable,
    results,
)
from scipy_cases import CASES, function_of

import jitgrad
from jitgrad.capture.dispatch import name_of
from jitgrad.capture.registry import TRACED, load_families

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:::scipy")

if scipy.__version__.startswith("1.15."):  # it factors only one matrix at a time
    CASES = [case.replace("linalg.cholesky(pd3,", "linalg.cholesky(pd3[0],") for case in CASES]


def containing(*words):
    return [next(case for case in CASES if word in case) for word in words]


WITH_OWN_RULES = [
    *scipy_cases.SPECIAL,
    *containing(
        "lu_factor", "solve_banded", "expm", "solve_sylvester", "_are(", "splu", "lfilter", "skewnorm"
    ),
]
# Between them these use each routine, on either device.
COMPILED = [
    "sp.gammainc(p, s), sp.kv(s, p), sp.wofz(z), stats.t.logpdf(v, 3 * s, s)",
    "linalg.lu_solve(linalg.lu_factor(a5), v), linalg.solve_banded((1, 1), m, v), linalg.expm(a3)",
    "A = sparse.csr_array((v, COLUMNS, [0, 2, 2, 5])); A @ w, spla.spsolve(sparse.diags(p), w)",
    "signal.lfilter(u, [2, s], long), distance.squareform(distance.pdist(a5))",
    "ndimage.map_coordinates(a5, 2 + t, order=1), ip.interp1d(grid, v, fill_value='extrapolate')(w)",
]


@pytest.mark.parametrize("case", CASES)
def test_value_dtype_and_gradient(case, interpreted):
    function, args = function_of(case)
    assert_same_values(function, args)
    assert_slopes_match_differences(as_loss(function, args), args)


@pytest.mark.parametrize("case", WITH_OWN_RULES)
def test_second_derivative(case, interpreted):
    function, args = function_of(case)
    gradient = jitgrad.grad(as_loss(function, args), differentiable(args))
    assert_slopes_match_differences(as_loss(gradient, args), args)


@pytest.mark.parametrize("case", COMPILED)
def test_compiled(case, device):
    function, args = function_of(case)
    assert_slopes_match_differences(as_loss(function, args), args, device)


def test_every_entry_has_a_case_with_scipys_dtypes_in_single_precision(monkeypatch, interpreted):
    load_families()
    unused = {key for key, f in TRACED.items() if ".capture.scipy." in getattr(f, "func", f).__module__}

    def recording(key, function):
        def record(*args, **options):
            unused.discard(key)
            return function(*args, **options)

        return record

    for key in list(unused):
        monkeypatch.setitem(TRACED, key, recording(key, TRACED[key]))
    mismatched = []
    for case in CASES:
        function, args = function_of(case)
        if "dirichlet" not in case:  # SciPy wants the sum of a point to be one in double precision
            args = [x.astype("f4") if getattr(x, "dtype", None) == np.float64 else x for x in args]
        found, wanted = ([y.dtype.char for y in results(f, args)] for f in (jitgrad.jit(function), function))
        mismatched += [(case, found, wanted)] if found != wanted else []
    assert not sorted(map(name_of, unused))
    assert not mismatched, "\n".join(map(str, mismatched))
