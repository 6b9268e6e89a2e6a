"""Every traced NumPy function gives NumPy's values and dtypes, and the derivatives of those values."""

import array_cases
import numeric_cases
import numpy as np
import pytest
from snippets import (
    as_loss,
    assert_same_values,
    assert_slopes_match_differences,
    differentiable,
    function_of,
    lines,
    results,
)

import jitgrad
from jitgrad.capture.dispatch import name_of
from jitgrad.capture.registry import TRACED, load_families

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
    function, args = function_of(case)
    assert_same_values(function, args)
    assert_slopes_match_differences(as_loss(function, args), args)


@pytest.mark.parametrize("case", WITH_OWN_RULES)
def test_second_derivative(case):
    function, args = function_of(case)
    gradient = jitgrad.grad(as_loss(function, args), differentiable(args))
    assert_slopes_match_differences(as_loss(gradient, args), args)


@pytest.mark.parametrize("case", CASES)
def test_single_precision_gives_numpys_dtypes(case):
    function, args = function_of(case)
    args = [x.astype("f4") if getattr(x, "dtype", None) == np.float64 else x for x in args]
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
    function, args = function_of(f"y = list(v); {call}")
    assert_same_values(function, args)
    assert_slopes_match_differences(as_loss(function, args), args)


def test_the_rank_of_an_empty_matrix():
    assert jitgrad.jit(np.linalg.matrix_rank)(np.ones((0, 3))) == 0  # older versions of NumPy fail here


def test_every_entry_has_a_case(monkeypatch):
    load_families()
    unused = {key for key, f in TRACED.items() if ".capture.numpy." in getattr(f, "func", f).__module__}

    def recording(key, function):
        def record(*args, **options):
            unused.discard(key)
            return function(*args, **options)

        return record

    for key in list(unused):
        monkeypatch.setitem(TRACED, key, recording(key, TRACED[key]))
    for case in CASES:
        function, args = function_of(case)
        results(jitgrad.jit(function), args)
    assert not sorted(map(name_of, unused))
