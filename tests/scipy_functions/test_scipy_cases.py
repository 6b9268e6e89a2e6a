"""Every traced SciPy function gives SciPy's values and dtypes, and the derivatives of those values."""

import numpy as np
import pytest
import scipy
import scipy_cases
from numpy_functions.snippets import (
    as_loss,
    assert_second_slopes,
    assert_slopes_match_differences,
    assert_values_and_slopes,
    differentiable,
    in_single_precision,
    results,
    using_every_entry,
)
from scipy_cases import CASES, function_of

import jitgrad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:::scipy")

if scipy.__version__.startswith("1.15."):  # it factors only one matrix at a time
    CASES = [case.replace("linalg.cholesky(pd3,", "linalg.cholesky(pd3[0],") for case in CASES]


def containing(*words):
    return [next(case for case in CASES if word in case) for word in words]


WITH_OWN_RULES = [
    *scipy_cases.SPECIAL,
    *containing(
        "lu_factor",
        "solve_banded",
        "expm",
        "solve_sylvester",
        "_are(",
        "splu",
        "lfilter",
        "skewnorm",
        "schur",
    ),
]
# Between them these use each routine, on either device.
COMPILED = [
    "sp.gammainc(p, s), sp.kv(s, p), sp.wofz(z), sp.digamma(z), sp.ive(i, z), stats.t.logpdf(v, 3 * s, s)",
    pytest.param(
        "sp.jv(3 * s, p), sp.elliprd(p, s, 2), sp.zeta(1 + p, s), sp.hyp1f1(s, 2, v), sp.binom(v, s)",
        marks=pytest.mark.slow,
    ),
    "linalg.lu_solve(linalg.lu_factor(a5), v), linalg.solve_banded((1, 1), m, v), linalg.expm(a3)",
    "linalg.schur(a3), sp.log_softmax(m, 1), sp.logsumexp(m, 0), stats.poisson.pmf(i, p)",
    "A = sparse.csr_array((v, COLUMNS, [0, 2, 2, 5])); A @ w, spla.spsolve(sparse.diags(p), w)",
    "m[optimize.linear_sum_assignment(m)], signal.butter(2, s, output='sos')",
    "signal.lfilter(u, [2, s], long), distance.squareform(distance.pdist(a5))",
    "ndimage.map_coordinates(a5, 2 + t, order=1), ip.interp1d(grid, v, fill_value='extrapolate')(w)",
]


@pytest.mark.parametrize("case", CASES)
def test_value_dtype_and_gradient(case, interpreted):
    assert_values_and_slopes(*function_of(case))


@pytest.mark.parametrize("case", scipy_cases.CHOICES)
def test_values_of_what_is_traced_only_for_gradients(case, interpreted):
    function, args = function_of(case)
    traced = jitgrad.grad(lambda *xs: (0.0, function(*xs)), differentiable(args), has_aux=True)
    for got, wanted in zip(results(lambda *xs: traced(*xs)[1], args), results(function, args), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("case", WITH_OWN_RULES)
def test_second_derivative(case, interpreted):
    assert_second_slopes(*function_of(case))


@pytest.mark.parametrize("case", COMPILED)
def test_compiled(case, device):
    function, args = function_of(case)
    assert_slopes_match_differences(as_loss(function, args), args, device)


def test_every_entry_has_a_case_with_scipys_dtypes_in_single_precision(interpreted):
    mismatched = []
    with using_every_entry("scipy"):
        for case in CASES + scipy_cases.SINGLE_FORTRAN:
            function, args = function_of(case)
            if "dirichlet" not in case:  # SciPy wants the sum of a point to be one in double precision
                args = in_single_precision(args)
            found, wanted = (
                [y.dtype.char for y in results(f, args)] for f in (jitgrad.jit(function), function)
            )
            mismatched += [(case, found, wanted)] if found != wanted else []
    assert not mismatched, "\n".join(map(str, mismatched))
