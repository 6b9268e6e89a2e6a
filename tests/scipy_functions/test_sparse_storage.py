"""What a sparse matrix stores and shares is what SciPy's does."""

import numpy as np
import pytest
from scipy import sparse

import jitgrad

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
]
POINTS = np.array([[1.0, 2, 3, 4, 5], [1, 1, 0, 4, -1], [0, 2, 2, 0, 5]])
ROWS, COLUMNS = [2, 0, 1, 0, 1], [0, 0, 1, 1, 0]


def matrix(x, kind=sparse.csr_array):
    return kind((x, (ROWS, COLUMNS)), shape=(3, 2))


def edited(a, key, value):
    a[key] = value
    return a


def without_zeros(a):
    a.eliminate_zeros()
    return a


RESULTS = {
    "given": matrix,
    "a difference": lambda x: matrix(x) - matrix(x[::-1]),
    "a scaled difference": lambda x: 0 * (matrix(x) - matrix(x[::-1])).T,
    "a product": lambda x: matrix(x).T @ matrix(x * [1, 1, 1, -1, 1]),
    "dense": lambda x: sparse.csc_matrix(x[:4].reshape(2, 2)),
    "rows of dense": lambda x: sparse.csr_array(x[:4].reshape(2, 2))[[1, 0], :],
    "blocks": lambda x: sparse.vstack([matrix(x), matrix(x) + matrix(x)]),
    "diagonals": lambda x: sparse.diags([x, x[1:]], [0, 1]),
    "converted diagonals": lambda x: sparse.diags(x, format="csr"),
    "kron": lambda x: sparse.kron(sparse.diags(x), sparse.eye(3)),
    "a list": lambda x: edited(sparse.lil_matrix((2, 5)), 1, x),
    "a stored zero": lambda x: edited(sparse.csr_array(x[None]), (0, 1), 0),
    "eliminated": lambda x: without_zeros(matrix(x)),
    "reciprocals": lambda x: sparse.csr_array(x[None]).power(-1.0),
    "a row times dense": lambda x: sparse.csr_array(x[None]).multiply(np.outer([1, 2], x)),
    "a column times a vector": lambda x: sparse.csr_matrix(x[:, None]).multiply(x[:3]),
    "a column times a row": lambda x: sparse.csr_array(x[:, None]).multiply(sparse.csr_array(x[None, :3])),
    "a matrix times a row": lambda x: matrix(x).multiply(sparse.csr_array(x[None, :2])),
    "a matrix times one cell": lambda x: matrix(x) * x[None, :1],
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_pattern(name):
    def f(x):
        a = RESULTS[name](x)
        listed = a.tocsr()
        return a.toarray().sum(), (
            a.nnz,
            a.count_nonzero(),
            np.sort(a.nonzero()[0]),
            listed.indptr,
            a.toarray(),
        )

    compiled = jitgrad.grad(f, has_aux=True)
    for x in POINTS:
        np.testing.assert_equal(compiled(x)[1], f(x)[1])


def test_a_dropped_zero_keeps_its_gradient():
    x = POINTS[1]
    assert jitgrad.grad(lambda x: (matrix(x) - matrix(POINTS[1])).sum())(x).tolist() == [1] * 5
    assert jitgrad.jit(lambda x: sparse.csr_array(x[None]).data)(x).tolist() == [1, 1, 4, -1]
    with pytest.raises(jitgrad.TraceError, match="dropped a zero"):
        jitgrad.grad(lambda x: sparse.csr_array(x[None]).data.sum())(x)


def write_data(a):
    a.data[1] = 9


def scale(a):
    a *= 3


def write_cell(a):
    a.tocsr()[0, 0] = 7


def rebind(a):
    a.data = a.data + 1


@pytest.mark.parametrize("change", [write_data, scale, write_cell, rebind])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_shared_memory(kind, change):
    def f(x):
        x = x.copy()
        a = matrix(x, kind)
        related = [a, a.T, a.T.T, a.transpose(copy=True), kind(a), a.tocoo(), a.asformat("coo"), a.copy()]
        change(related[0])
        change(related[1])
        return [x, *(b.toarray() for b in related), *(b.data for b in related)]

    np.testing.assert_equal(jitgrad.jit(f)(POINTS[0]), f(POINTS[0]))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_scipys_own(name):
    compiled = jitgrad.jit(RESULTS[name])
    for x in (*POINTS, POINTS[0]):
        found, expected = compiled(x), RESULTS[name](x)
        assert type(found) is type(expected)
        np.testing.assert_equal(found.toarray(), expected.toarray())
        assert found.tocsr().nnz == expected.tocsr().nnz


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "lil", "dok"])
def test_a_matrix_that_is_kept_is_scipys_own(format, kind):
    class Model:
        def assemble(self, x):
            self.stiffness = matrix(x, getattr(sparse, f"coo_{kind}")).asformat(format)
            self.parts = [self.stiffness]

    model = Model()
    assemble = jitgrad.jit(model.assemble)
    for x in (POINTS[0], 2 * POINTS[0]):
        assemble(x)
        assert type(model.stiffness) is getattr(sparse, f"{format}_{kind}")
        assert model.parts[0] is model.stiffness
        np.testing.assert_equal(model.stiffness @ np.ones(2), matrix(x) @ np.ones(2))


def test_a_result_keeps_its_order_and_belongs_to_the_caller():
    compiled = jitgrad.jit(lambda x: sparse.csr_array((x, [1, 0, 1, 1, 0], [0, 3, 3, 5])))
    for _ in range(3):
        found = compiled(POINTS[0])
        assert not found.has_canonical_format and not np.shares_memory(found.data, POINTS)
        found.sum_duplicates()
        assert (found.data.tolist(), found.indptr.tolist()) == ([2, 4, 5, 4], [0, 2, 2, 4])
