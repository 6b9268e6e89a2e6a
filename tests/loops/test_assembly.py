"""Sparse matrices that loops put together, an element at a time."""

import numpy as np
import pytest
from rolled import assert_runs_as_python, assert_slope, graph_of, size_of
from scipy import sparse
from scipy.sparse.linalg import spsolve

import jitgrad

BAR = np.array([[1.0, -1.0], [-1.0, 1.0]])


def mesh(count):
    return 1 + np.random.default_rng(0).random(count), np.c_[np.arange(count), np.arange(count) + 1]


def from_triplets(k, elements):
    rows, columns, values = [], [], []
    for e, nodes in enumerate(elements):
        for a in range(2):
            for b in range(2):
                rows.append(nodes[a])
                columns.append(nodes[b])
                values.append(k[e] * BAR[a, b])
    return sparse.coo_matrix((values, (rows, columns)), shape=(len(k) + 1,) * 2).tocsr()


def from_extended_lists(k, elements):
    rows, columns, values = [0], [0], [1.0]
    for stiffness, (i, j) in zip(k, elements, strict=True):
        rows += [i, i, j, j]
        columns.extend((i, j, i, j))
        values.extend((stiffness * BAR).ravel())
    return sparse.csr_array((values, (rows, columns)))


def from_some_triplets(k, elements):
    rows, columns, values = [], [], []
    for i in range(len(k)):
        for j in (i - 1, i + 1):
            if j >= 0:
                rows.append(i), columns.append(j), values.append(k[i])
    return sparse.csc_matrix((values, (rows, columns)), shape=(len(elements) + 1,) * 2)


def by_cells(k, elements):
    matrix = sparse.lil_matrix((len(k) + 1,) * 2)
    for e, (i, j) in enumerate(elements):
        matrix[i, i] += k[e]
        matrix[j, j] += k[e]
        matrix[i, j] -= k[e]
        matrix[j, i] -= k[e]
        matrix[-1, 0] += 1
    return matrix.tocsr()


def by_blocks(k, elements):
    matrix = sparse.lil_array((len(k) + 1,) * 2)
    for e, nodes in enumerate(elements):
        matrix[np.ix_(nodes, nodes)] += k[e] * BAR
        matrix[e : e + 2, e : e + 2] += BAR.T / k[e]
    matrix[0, :] = 0
    matrix[0, 0] = 1
    return matrix.tocsc()


def by_assignment(k, elements):
    matrix = sparse.dok_matrix(sparse.eye(len(elements) + 1))
    for i in range(len(k)):
        matrix[i, i] = 2 * k[i]
        matrix[i + 1, i + 1] += k[i]
        if i > 2:
            matrix[i, i - 3] = -k[i]
    matrix[3, 0] += k[0]
    return matrix.tocsr()


def reading_as_it_goes(k, elements):
    matrix = sparse.lil_matrix((len(k) + 1,) * 2)
    for e, (i, j) in enumerate(elements):
        matrix[j, j] += k[e] + matrix[i, i] / 2
    return matrix.tocsr()


def naming_a_cell_twice(k, elements):
    matrix = sparse.lil_matrix((len(k) + 1,) * 2)
    for e, nodes in enumerate(elements):
        matrix[np.ix_(nodes // 2, nodes // 2)] += k[e] * (BAR + 2)
    return matrix.tocsr()


ROLLED = [from_triplets, from_extended_lists, from_some_triplets, by_cells, by_blocks, by_assignment]


@pytest.mark.parametrize("assemble", [*ROLLED, reading_as_it_goes, naming_a_cell_twice])
def test_gives_scipys_matrix_and_its_slope(assemble, interpreted):
    def looked_at(k, elements):
        matrix = assemble(k, elements)
        return matrix.toarray(), matrix.nnz

    def solved(k, elements):
        return spsolve(assemble(k, elements) + 9 * sparse.eye(len(k) + 1), np.arange(len(k) + 1.0))

    assert_runs_as_python(looked_at, *mesh(12))
    assert_slope(solved, *mesh(12))


@pytest.mark.parametrize("assemble", ROLLED)
def test_is_rolled(assemble):
    def product(k, elements):
        return assemble(k, elements) @ np.ones(len(k) + 1)

    small, large = (size_of(graph_of(jitgrad.jit(product), *mesh(count)).roots) for count in (20, 60))
    assert large <= small + 10


def test_a_cell_that_is_out_of_range(interpreted):
    compiled, (k, elements) = jitgrad.jit(lambda *args: by_cells(*args).sum()), mesh(12)
    compiled(k, elements)
    elements[7, 1] = 13
    with pytest.raises(IndexError):
        compiled(k, elements)
