"""Every traced NumPy function gives NumPy's values and dtypes, and the derivatives of those values."""

import copy

import array_cases
import numeric_cases
import numpy as np
import optree
import pytest
from oracle import assert_matches_numpy
from snippets import function_of, gradient_function, traced

from jitgrad.capture import dispatch
from jitgrad.capture.registry import TRACED, load_families

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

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
    *(case for case in CASES if any(word in case for word in ("cum", "np.sort(v)", "sinc"))),
]


def finite_part(function, args):
    """`function` with the infinities and NaNs of its results masked, as differences cannot judge them."""
    spoilt = [not np.all(np.isfinite(y)) for y in optree.tree_leaves(function(*copy.deepcopy(args)))]

    def masked(*args):
        results = zip(optree.tree_leaves(function(*args)), spoilt, strict=True)
        return [np.where(np.isfinite(y), y, 0) if bad else y for y, bad in results]

    return masked


@pytest.mark.parametrize("case", CASES)
def test_value_dtype_and_gradient(case):
    function, args = function_of(case)
    assert_matches_numpy(function, *args, gradient=False)
    assert_matches_numpy(finite_part(function, args), *args)


@pytest.mark.parametrize("case", WITH_OWN_RULES)
def test_second_derivative(case):
    function, args = function_of(case)
    assert_matches_numpy(gradient_function(finite_part(function, args)), *args)


@pytest.mark.parametrize("case", CASES)
def test_single_precision_gives_numpys_dtypes(case):
    function, args = function_of(case)
    args = [x.astype("f4") if getattr(x, "dtype", None) == np.float64 else x for x in args]
    found = [y.dtype for y in traced(function, args).outputs]
    assert found == [np.asarray(y).dtype for y in optree.tree_leaves(function(*args))]


def test_every_entry_has_a_case(monkeypatch):
    load_families()
    unused = {key for key in TRACED if _library_of(key) == "numpy"}

    def recording(key, function):
        def record(*args, **options):
            unused.discard(key)
            return function(*args, **options)

        return record

    for key in list(unused):
        monkeypatch.setitem(TRACED, key, recording(key, TRACED[key]))
    for case in CASES:
        traced(*function_of(case))
    assert not sorted(map(dispatch.name_of, unused))


def _library_of(key):
    function = TRACED[key]
    return "numpy" if ".capture.numpy." in getattr(function, "func", function).__module__ else None
