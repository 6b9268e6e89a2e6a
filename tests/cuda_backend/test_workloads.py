"""Whole objectives, from the decorator to the kernels, against the CPU's answers."""

import numpy as np
import optree
import pytest

import jitgrad
from bench.workload import select
from jitgrad.backends import cuda
from jitgrad.backends.cuda import launch


@pytest.mark.parametrize(
    "workload", [w for w in select("gradients") if not w.scans], ids=lambda workload: workload.name
)
def test_the_gpu_agrees_with_the_cpu(cupy, workload):
    loss, parameters, data = workload.build(np, np.random.default_rng(0), *workload.sizes["small"])
    function = jitgrad.value_and_grad(loss)
    on_gpu = function(*optree.tree_map(cupy.asarray, (parameters, *data)))
    for found, expected in zip(*map(optree.tree_leaves, (on_gpu, function(parameters, *data))), strict=True):
        np.testing.assert_allclose(found.get(), expected, rtol=1e-9, atol=1e-13)


def test_a_large_matrix_may_be_read_along_both_axes(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "limits", lambda gpu, real=cuda.limits: real(gpu)._replace(l2_cache=1 << 10))
    monkeypatch.setattr(launch, "limits", cuda.limits)
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=301), rng.normal(size=(301, 301))
    function = jitgrad.jit(lambda x, weights: np.sum(np.sin(weights * x) * weights.T, axis=1))
    found = function(cupy.asarray(x), cupy.asarray(weights))
    np.testing.assert_allclose(found.get(), function.__wrapped__(x, weights), atol=1e-12)


def test_indices_into_a_large_table_may_be_edited_in_place(cupy):
    rng = np.random.default_rng(0)
    table, indices = rng.normal(size=(20_000, 3)), rng.integers(20_000, size=5000)
    gradient = jitgrad.grad(lambda table, indices: np.sum(table[indices] ** 2))
    arguments = cupy.asarray(table), cupy.asarray(indices)
    for first in (5, 5, -1):
        arguments[1][0] = indices[0] = first
        counts = np.bincount(indices % len(table), minlength=len(table))
        np.testing.assert_allclose(gradient(*arguments).get(), 2 * counts[:, None] * table)
