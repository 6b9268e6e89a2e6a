"""Nests that update arrays in place have the right slopes, and cost what their true lengths do."""

import runpy

import numpy as np
import pytest
from random_nests import source

import jitgrad
from bench.nests import kernels
from bench.nests.__main__ import floats_among, loss_of
from bench.nests.problems import PROBLEMS, dominant, sparse_rows, two_matrices
from jitgrad.frontend.control import branches
from jitgrad.frontend.control.rolling import Attempt
from jitgrad.schedule.nest import Loop, walk
from jitgrad.schedule.plan import Kernel, LibraryCall, Repeat, flattened, leaves


def slow_but(fast, cases, name=lambda case: case):
    return [
        pytest.param(x, id=str(name(x)), marks=[] if name(x) in fast else pytest.mark.slow) for x in cases
    ]


def assert_right(loss, *arguments, put=np.array, compiled=None):
    """By a complex step through NumPy."""
    floats, rng = floats_among(arguments), np.random.default_rng(1)
    value, gradients = (compiled or jitgrad.value_and_grad(loss, floats))(*map(put, arguments))
    moved, slope = list(arguments), 0.0
    for position, gradient in zip(floats, gradients, strict=True):
        direction = rng.normal(size=gradient.shape)
        moved[position] = arguments[position] + 1e-30j * direction
        slope += np.sum(np.array(gradient.tolist()) * direction)
    wanted = loss(*moved)
    np.testing.assert_allclose([float(value), slope], [wanted.real, wanted.imag * 1e30], rtol=1e-8)


def plan_of(kernel, *arguments):
    function = jitgrad.value_and_grad(loss_of(kernel), floats_among(arguments))
    return jitgrad.explain(function, *arguments).program.plan


def full_counts(plan, innermost=True):
    """How far each loop counts, in a step of the program's own loops, that is not narrowed."""
    repeats = [
        x
        for kernel in plan.kernels
        for x in kernel.repeats
        if not innermost or Repeat not in map(type, x.body)
    ]
    assert repeats and all(isinstance(x, Kernel) for x in plan.steps)
    statements = (x for nest in flattened(repeats) for x in walk(nest.statements))
    return {x.stop for x in statements if isinstance(x, Loop) and x.span is None}


def count_products(plan):
    return sum(isinstance(x, LibraryCall) for x in leaves(plan.steps))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_kernel_interpreted(problem, rng, interpreted):
    size = (
        6 if problem.name == "gauss_seidel" else 18 if problem.name in ("covariance", "rank_update") else 12
    )
    assert_right(loss_of(problem.kernel), *problem.arguments(rng, size))


@pytest.mark.parametrize(
    "problem", slow_but(["cholesky", "levinson", "sparse_product"], PROBLEMS, lambda x: x.name)
)
def test_kernel(problem, rng, put):
    assert_right(loss_of(problem.kernel), *problem.arguments(rng, 35), put=put)


def random_program(seed, folder):
    (path := folder / f"nest{seed}.py").write_text(source(seed))
    return runpy.run_path(str(path))["program"]


@pytest.mark.parametrize("seed", slow_but(range(2), range(60)))
def test_random_nest(seed, rng, tmp_path, put):
    program = random_program(seed, tmp_path)
    compiled = jitgrad.value_and_grad(program, (0, 1))
    for n in (19, 26)[: 1 + seed % 2]:
        assert_right(program, *rng.normal(size=(2, n, n)), compiled=compiled, put=put)


def forward(f):
    return lambda x, v: jitgrad.jvp(lambda x: f(x, v), (x,), (v,))[1]


def reverse(f):
    return lambda x, v: np.sum(jitgrad.grad(f)(x, v) * v)


MODES = [(forward, reverse), (reverse, reverse), (reverse, forward), (forward, forward)]


@pytest.mark.parametrize("seed", slow_but([100], range(100, 160)))
def test_random_nest_at_second_order(seed, rng, tmp_path, put):
    """By Cauchy's formula, on a circle too small to change a branch."""
    program, (outer, inner) = random_program(seed, tmp_path), MODES[seed % 4]
    x, v = np.round(rng.normal(size=(2, 18, 18)), 1) + 0.05, rng.uniform(-1, 1, (2, 18, 18))
    found = jitgrad.jit(outer(inner(lambda x, v: program(*x))))(put(x), put(v))
    turns = np.exp(2j * np.pi * np.arange(6) / 6)
    wanted = 2e6 * np.mean([program(*(x + 1e-3 * z * v)) / z**2 for z in turns]).real
    np.testing.assert_allclose(float(found), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kernel", [kernels.cholesky, kernels.doolittle])
def test_a_factorisation_tapes_elements_and_works_on_true_lengths(kernel, rng):
    (a,) = dominant(rng, 100)
    plan = plan_of(kernel, a)
    assert plan.scratch_bytes <= 8 * a.nbytes
    assert full_counts(plan) == {1}


def test_elimination_tapes_a_pivot_row_once(rng):
    (a,) = dominant(rng, 100)
    assert plan_of(kernels.elimination, a).scratch_bytes <= 8 * a.nbytes


def test_a_sparse_row_does_not_pay_for_the_others(rng):
    values, *_ = arguments = sparse_rows(rng, 1000)
    plan = plan_of(kernels.sparse_product, *arguments)
    statements = (x for kernel in plan.kernels for nest in kernel.nests for x in walk(nest.statements))
    inner = [x for x in statements if isinstance(x, Loop) and x.stop == len(values) and not x.over_rows]
    assert inner and all(x.span for x in inner)
    assert full_counts(plan) == {1} and plan.scratch_bytes <= values.nbytes


def by_columns(values, b, columns, starts):
    x = b.copy()
    for i in range(len(x) - 1, -1, -1):
        row = slice(starts[i], starts[i + 1])
        x[columns[row]] = 0.9 * x[columns[row]] - values[row] * x[i]
    return x


def test_a_write_at_ragged_indices_that_repeat(rng, put):
    assert_right(loss_of(by_columns), *sparse_rows(rng, 30), put=put)


def test_a_write_at_ragged_indices_does_not_pass_over_the_array(rng):
    assert full_counts(plan_of(by_columns, *sparse_rows(rng, 1000)), innermost=False) == {1}


def test_a_total_of_several_short_slices(rng, put):
    def columns_of_rows(table, x, starts):
        y = np.zeros_like(x)
        for i in range(len(x)):
            y[i] = (
                np.sum(table[:, starts[i] : starts[i + 1]] * x[i]) + table[0, starts[i] : starts[i + 1]].sum()
            )
        return y

    starts = np.cumsum(rng.integers(0, 7, 41))
    assert_right(
        loss_of(columns_of_rows), rng.normal(size=(3, starts[-1])), rng.normal(size=40), starts, put=put
    )


def by_rows(values, x, columns, starts):
    y = np.zeros_like(x)
    for i in range(len(x)):
        total = x[i]
        for k in range(starts[i], starts[i + 1]):
            total = np.tanh(total + values[k] * x[columns[k]])
        y[i] = total
    return y


def by_elements(values, x, columns, starts):
    y = np.zeros_like(x)
    for i in range(len(x)):
        for k in range(starts[i], starts[i + 1]):
            y[columns[k]] += values[k] * x[i]
    return y


@pytest.mark.parametrize("kernel", [by_rows, by_elements, kernels.sparse_substitution])
def test_short_inner_loops_do_not_pay_for_a_long_one(kernel, rng, monkeypatch):
    monkeypatch.setattr(branches, "FIRST_CAPACITY", 512)
    starts = np.r_[np.arange(4000), 4300]
    arguments = 0.1 * rng.normal(size=4300), rng.normal(size=4000), rng.integers(0, 4000, 4300), starts
    compiled = jitgrad.value_and_grad(loss_of(kernel), (0, 1))
    assert_right(loss_of(kernel), *arguments, compiled=compiled)
    assert full_counts(jitgrad.explain(compiled, *arguments).program.plan, innermost=False) == {1}
    # The long row has left its values in the tapes.
    assert_right(loss_of(kernel), *arguments[:-1], 4300 - starts[::-1], compiled=compiled)


def upper_times(a, b):
    out = np.empty_like(b)
    for i in range(len(b)):
        for j in range(b.shape[1]):
            out[i, j] = a[i:, i] @ b[i:, j]
    return out


def outer_products(a, b):
    c = a.copy()
    for k in range(len(a)):
        c -= np.outer(a[:, k], b[k]) + np.outer(b[:, k], a[k])
    return c


def lower_times(a, b):
    out = np.zeros_like(b)
    for i in range(1, len(b)):
        out[i, i:] = np.tanh(a[i, :i] @ b[:i, i:]) + out[i - 1, i:]
    return out


@pytest.mark.parametrize(
    ("kernel", "products"),
    [
        (kernels.matrix_product, 3),
        (kernels.triangular_product, 3),
        (upper_times, 3),
        (outer_products, 6),
        (lower_times, 3),
    ],
)
def test_a_product_in_loops_is_a_matrix_product(kernel, products, rng):
    assert count_products(plan_of(kernel, *two_matrices(rng, 150))) == products
    assert_right(loss_of(kernel), *two_matrices(rng, 20))


def test_what_a_triangular_product_leaves_out_may_be_nan(rng, put):
    a, b = two_matrices(rng, 20)
    function, upper = jitgrad.grad(loss_of(upper_times), (0, 1)), np.triu(np.full_like(a, np.nan), 1)
    out = np.tril(a).T @ b
    for got, wanted in zip(
        function(put(a + upper), put(b)), (np.tril(2 * b @ out.T), 2 * np.tril(a) @ out), strict=True
    ):
        np.testing.assert_allclose(got.tolist(), wanted, atol=1e-12)


@pytest.mark.parametrize("rows", [range(1, 19), range(18, 0, -1)])
@pytest.mark.parametrize("lag", [-1, 0, 1])
def test_a_product_sees_the_rows_that_were_written(rows, lag, rng, interpreted):
    def in_place(a, b):
        b = b.copy()
        for i in rows:
            b[i] = a[i, i + lag :] @ b[i + lag :] + b[i + lag] @ a
        return b

    assert_right(loss_of(in_place), *two_matrices(rng, 20))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("column", [(0, 1, -1), (0, 1, 0), (0, 1, 1), (1, 0, -1), (1, 0, 0), (1, 0, 1)])
def test_a_step_sees_the_elements_that_were_written(backwards, column, rng, interpreted):
    of_i, of_j, shift = column

    def in_place(a):
        a, n = a.copy(), len(a)
        for i in range(1, 11):
            for j in range(n - 2, i - 1, -1) if backwards else range(i, n - 1):
                a[i, j] += np.sin(a[i, of_i * i + of_j * j + shift])
        return a

    assert_right(loss_of(in_place), rng.normal(size=(20, 20)))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("shift", [-1, 0, 1, 2])
def test_a_step_sees_writes_to_the_pivot_row(backwards, shift, rng, interpreted):
    def in_place(a):
        a, n = a.copy(), len(a)
        for k in range(1, 11):
            for i in range(n - 1, k - 1, -1) if backwards else range(k, n):
                a[i, k] *= 0.9
                a[i, k:] += np.sin(a[k + shift, k:] * a[k + shift, k]) / n
        return a

    assert_right(loss_of(in_place), rng.normal(size=(14, 14)))


def test_independent_steps_need_no_loop(rng):
    def scalar_stencil(a):
        b = a.copy()
        for i in range(1, len(a) - 1):
            for j in range(1, len(a) - 1):
                b[i, j] *= np.tanh(a[i - 1, j] + a[i, j + 1] + a[j, i])
        return b

    a = rng.normal(size=(30, 30))
    assert not any(kernel.loops for kernel in plan_of(scalar_stencil, a).kernels)
    assert_right(loss_of(scalar_stencil), a)


def test_a_step_records_one_result_and_not_its_three_sources(rng):
    h, speed = two_matrices(rng, 100)
    assert plan_of(kernels.maxwell, h, speed).scratch_bytes < 2 * kernels.SWEEPS * h.nbytes
    assert_right(loss_of(kernels.maxwell), h, speed)


def test_a_narrow_band_is_no_matrix_product(rng):
    def banded(a, b):
        out = np.zeros_like(b)
        for i in range(len(b) - 20):
            out[i] = a[i, i : i + 20] @ b[i : i + 20]
        return out

    assert count_products(plan_of(banded, *two_matrices(rng, 150))) == 0


def picked(theta, weights, picks):
    return np.tanh(weights @ theta)[picks]


def test_rows_are_picked_before_they_are_computed(rng, put):
    theta, weights, picks = rng.random(26), rng.normal(size=(5000, 26)), rng.integers(-5000, 5000, 30)
    function = jitgrad.jacobian(picked)
    wanted = weights[picks] / np.cosh(weights[picks] @ theta)[:, None] ** 2
    np.testing.assert_allclose(function(*map(put, (theta, weights, picks))).tolist(), wanted, rtol=1e-9)
    plan = jitgrad.explain(function, *map(put, (theta, weights, picks))).program.plan
    assert not count_products(plan) and sum(x.work for k in plan.kernels for x in k.nests) < weights.size
    assert_right(loss_of(picked), theta, weights, picks, put=put)
    with pytest.raises(IndexError):
        function(*map(put, (theta, weights, picks + 5000)))


def test_a_deep_nest_is_traced_once_more_for_each_level(rng, interpreted, monkeypatch):
    def ordered_products(x):
        total, count = 0.0, 0
        for i in range(len(x)):
            for j in range(i):
                for k in range(j):
                    for m in range(k):
                        for n in range(m):
                            total += np.sin(x[i] * x[j] + x[k] * x[m]) * x[n]
                            count += 1
        return total / count

    runs, run = [], Attempt._run
    monkeypatch.setattr(Attempt, "_run", lambda self: runs.append(self) or run(self))
    assert_right(ordered_products, rng.normal(size=13))
    assert len(runs) == 2 + 3 + 4 + 5 + 6
