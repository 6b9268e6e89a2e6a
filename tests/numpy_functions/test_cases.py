"""Every traced NumPy function gives NumPy's values and dtypes, and the derivatives of those values."""

import array_cases
import numeric_cases
import numpy as np
import pytest
from snippets import (
    assert_second_slopes,
    assert_values_and_slopes,
    function_of,
    in_single_precision,
    lines,
    results,
    using_every_entry,
)

import jitgrad

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*row_stack"),
]

CASES = [
    case
    for module in (array_cases, numeric_cases)
    for name, cases in vars(module).items()
    if name.isupper() and not name.startswith("_")
    for case in cases
]
# These use library routines, whose rules must themselves be differentiable.
WITH_OWN_RULES = [
    *numeric_cases.LINALG,
    *numeric_cases.GAUGES,
    *numeric_cases.FOURIER,
    *(case for case in CASES if any(word in case for word in ("np.cum", "np.sort(v)", "sinc"))),
]


@pytest.mark.parametrize("case", CASES)
def test_value_dtype_and_gradient(case):
    assert_values_and_slopes(*function_of(case))


@pytest.mark.parametrize("case", WITH_OWN_RULES)
def test_second_derivative(case):
    assert_second_slopes(*function_of(case))


@pytest.mark.parametrize("case", CASES)
def test_single_precision_gives_numpys_dtypes(case):
    function, args = function_of(case)
    args = in_single_precision(args)
    found, wanted = ([y.dtype for y in results(f, args)] for f in (jitgrad.jit(function), function))
    assert found == wanted


@pytest.mark.parametrize(
    "call",
    lines("""
    np.sort(y), np.unique(y, return_inverse=True), np.cumulative_sum(y), np.histogram(w, sorted(y))
    np.interp(w, sorted(y), y), np.gradient(w, y), np.trapezoid(w, y)
    np.polyfit(y, w, 1, w=y), P.legendre.legval(y, y)
    """),
)
def test_lists_of_traced_values_serve_as_arrays(call):
    assert_values_and_slopes(*function_of(f"y = list(v); {call}"))


def test_the_rank_of_an_empty_matrix():
    assert jitgrad.jit(np.linalg.matrix_rank)(np.ones((0, 3))) == 0  # older versions of NumPy fail here


def test_every_entry_has_a_case():
    with using_every_entry("numpy"):
        with pytest.warns(jitgrad.PerformanceWarning):
            assert jitgrad.jit(lambda: np.zeros((2, 3)).ctypes.shape[1])() == 3
        for function, args in map(function_of, CASES):
            results(jitgrad.jit(function), args)
