"""The faults that the search has found, each with its kin."""

import numpy as np
import pytest

import jitgrad


def outcome(function, *arguments):
    try:
        return repr(np.asarray(function(*arguments)))
    except OverflowError:
        return "an overflow"


@pytest.mark.parametrize(
    "function",
    [
        lambda k, n: np.where(k > 1, k, n),
        lambda k, n: np.where(k > 1, n, k),
        lambda k, n: np.select([k > 1], [k], n),
        lambda k, n: np.choose(k % 2, [k, n]),
        lambda k, n: np.concatenate([k / np.float32(2), n, 0.5], axis=None),
        lambda k, n: np.append(k, n),
    ],
)
def test_a_python_integer_beyond_an_arrays_range_is_treated_as_in_numpy(function, interpreted):
    for k, n in [(np.arange(4, dtype=np.int8), 300), (np.arange(4, dtype=np.uint8), -1)]:
        assert outcome(jitgrad.jit(function), k, n) == outcome(function, k, n)
