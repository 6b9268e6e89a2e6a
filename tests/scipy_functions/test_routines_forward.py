"""The SciPy routines' rules in forward mode and over a batch, which the cases reach only in reverse."""

import numpy as np
import pytest
from graphs import run

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.routines import banded, lu, matrix_functions, schur, sparse
from jitgrad.ir.routines.recursive_filter import recursive_filter
from jitgrad.ir.special import bessel, incomplete
from jitgrad.ir.views import keep_axes, reshape

_ROWS, _COLUMNS = map(constant, np.indices((3, 3)).reshape(2, 9))

ROUTINES = {
    "gammainc": incomplete.gammainc,
    "kv": bessel.kv,
    "expm": lambda a, b: matrix_functions.matrix_function("expm", a * b)[0],
    "sqrtm": lambda a, b: matrix_functions.matrix_function("sqrtm", a * b)[0],
    "sylvester": lambda a, b: matrix_functions.solve_sylvester(a, b, a * b),
    "schur": lambda a, b: schur.schur(a * b, None)[1],
    "lu": lambda a, b: lu.lu_factor(a * b)[0],
    "banded": lambda a, b: banded.solve_banded(a, 1, b)[0],
    "sparse": lambda a, b: sparse.solve_sparse(_ROWS, _COLUMNS, reshape(a, (9,)), b)[0],
    "filter": lambda a, b: recursive_filter(keep_axes(a, [1]), b),
}


@pytest.mark.parametrize("name", ROUTINES)
def test_batched_tangents_match_differences(name):
    rng, function = np.random.default_rng(0), ROUTINES[name]
    point, moves = rng.uniform(0.2, 0.9, (2, 3, 3)) + 2 * np.eye(3), rng.normal(size=(2, 4, 3, 3))

    def tangents(a, b, all_da, all_db):
        da, db = variable(a.shape, a.dtype), variable(b.shape, b.dtype)
        return batch(pushforward([function(a, b)], [a, b], [da, db]), {da: all_da, db: all_db}, 4)

    (found,) = run(tangents, *point, *moves)
    for k in range(4):
        up, down = (run(lambda a, b: [function(a, b)], *(point + h * moves[:, k]))[0] for h in (1e-6, -1e-6))
        np.testing.assert_allclose(found[k], (up - down) / 2e-6, rtol=1e-6, atol=1e-7)
