"""Products and factorisations as the back ends run them, against NumPy and SciPy."""

import importlib
import itertools
import os
import subprocess
import sys

import emulation
import numpy as np
import pytest
import scipy.linalg
from graphs import graph_of, run

import jitgrad
from jitgrad.backends.cpu.machine import host
from jitgrad.ir import masked
from jitgrad.ir.library import call, site_of
from jitgrad.ir.reductions import swap_last
from jitgrad.ir.routines import linalg, triangular
from jitgrad.ir.routines.matrices import FAILED
from jitgrad.ir.views import broadcast_to, concatenate, slice_axis
from jitgrad.schedule.products import PRODUCT

rng = np.random.default_rng(0)

# Each is a way to store an array, and the view that gives it back. What a view skips is NaN.
LAYOUTS = {
    "rows": (lambda x: x, lambda x: x),
    "columns": (lambda x: x.swapaxes(-1, -2), lambda x: x.swapaxes(-1, -2)),
    "padded": (lambda x: np.concatenate([x, x[..., :1] * np.nan], -1), lambda x: x[..., :-1]),
    "scattered": (lambda x: np.stack([x, x * np.nan], -1)[..., ::-1, :, :], lambda x: x[..., ::-1, :, 0]),
    "batch last": (lambda x: x.T, lambda x: x.T),
}


def compiled(device, function, arrays, layouts=("rows",)):
    """What `function` of nodes gives on the device, for arrays laid out as named, in turn."""
    move = emulation.enable().asarray if device == "cuda" else np.asarray
    ways = (LAYOUTS[name] for name in itertools.cycle(layouts))
    placed = [view(move(store(x).copy())) for x, (store, view) in zip(arrays, ways, strict=False)]
    strides = [tuple(stride // x.itemsize for stride in x.strides) for x in placed]
    backend = importlib.import_module(f"jitgrad.backends.{device}")
    program = backend.compile_graph(graph_of(function, *arrays), strides)
    program.run(*placed)  # a second call meets what the first left behind
    return [x.get() if device == "cuda" else x for x in program.run(*placed)]


def product(a, b):
    return call(PRODUCT, [a, b], [((*a.shape[:-1], b.shape[-1]), a.dtype)])


def whole_numbers(*shape, dtype=float):
    """Their products are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


SIDES = [
    (1, 1, 1),
    (6, 16, 64),
    (7, 3, 5),
    (5, 257, 33),
    (53, 19, 271),
    (401, 40, 17),
    (13, 9001, 10),
    (30, 70, 1),
]


def check_products(device, dtype):
    for layouts in itertools.product(["rows", "columns", "padded", "scattered"], repeat=2):
        for m, k, n in SIDES:
            a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
            np.testing.assert_array_equal(compiled(device, product, [a, b], layouts)[0], a @ b, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_any_shape_and_layout(device, dtype):
    check_products(device, dtype)


@pytest.mark.skipif(not host().has("avx2"), reason="the host cannot run this code")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors(monkeypatch, cpu, features):
    machine = host()._replace(cpu=cpu, features=features)
    for module in ("stacks", "products", "spelling"):
        monkeypatch.setattr(f"jitgrad.backends.cpu.dense.{module}.host", lambda: machine)
    check_products("cpu", np.float64)
    check_factorisations("cpu", matrices("general", (2, 13, 13)), "rows")
    check_factorisations("cpu", matrices("positive", (101, 101)), "rows")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("m", "k", "n"), [(7, 5, 9), (8, 6001, 8)])
def test_stacks_of_products(device, layout, m, k, n):
    a, b, shared = whole_numbers(2, 3, m, k), whole_numbers(2, 3, k, n), whole_numbers(k, n)

    def products(a, b, shared):
        repeated = broadcast_to(shared, b.shape)
        return [*product(a, b), *product(a, repeated), *product(swap_last(repeated), swap_last(a))]

    found = compiled(device, products, [a, b, shared], [layout, "rows"])
    for got, wanted in zip(found, [a @ b, a @ shared, (a @ shared).mT], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_special_values_stay_in_their_rows_and_columns(device):
    a, b = whole_numbers(20, 30), whole_numbers(30, 11)
    a[19, 3], a[2, 29], b[7, 10], b[0, 0] = np.inf, np.nan, -np.inf, 5e-324
    with np.errstate(invalid="ignore"):
        wanted = (a[:, :, None] * b).sum(axis=1)
    for layout in ("rows", "columns"):
        np.testing.assert_allclose(compiled(device, product, [a, b], [layout])[0], wanted, atol=1e-300)


def test_a_long_float32_sum_is_accurate():
    a = rng.random((6, 1_000_000), np.float32)
    found = compiled("cpu", lambda a: product(a, swap_last(a)), [a])[0]
    np.testing.assert_allclose(found, a.astype(float) @ a.T, rtol=2e-6)


@pytest.mark.parametrize("poison", [1.0, np.inf, np.nan])
@pytest.mark.parametrize(("m", "k", "n"), [(13, 9, 11), (6, 5001, 8)])
def test_masked_terms_are_left_out(device, poison, m, k, n):
    a, b = whole_numbers(2, m, k), whole_numbers(2, k, n)
    a_live, b_live = rng.random((m, k)) < 0.7, rng.random(b.shape) < 0.7
    a[1, 3, 2] = b[1, -1, -1] = poison
    a_live[3, 2] = b_live[1, -1, -1] = True

    def function(a, b, a_live, b_live):
        return [masked.as_call(masked.masked_matmul(a, broadcast_to(a_live, a.shape), b, b_live))]

    with np.errstate(invalid="ignore"):
        wanted = np.where(a_live[..., None] & b_live[:, None], a[..., None] * b[:, None], 0).sum(axis=2)
    np.testing.assert_array_equal(compiled(device, function, [a, b, a_live, b_live])[0], wanted)


def matrices(kind, shape):
    a = rng.normal(size=shape)
    positive = a @ a.mT + np.eye(shape[-1])
    if kind == "mixed":
        return np.concatenate([positive[:1], a[1:]])
    return {"general": a, "positive": positive, "indefinite": a + a.mT}[kind]


def factorisations(a, b):
    solution, singular = linalg.solve(a, b)
    site = solution.args[0]
    transposed = call(linalg.SOLVE, site.args, [(b.shape, b.dtype)], transposed=True)
    return [solution, singular, *transposed, linalg.inverse(a)[0], *linalg.slogdet(a)]


def check_factorisations(device, a, layout, columns=3):
    b = rng.normal(size=(*a.shape[:-1], columns))
    wanted = [np.linalg.solve(a, b), False, np.linalg.solve(a.mT, b), np.linalg.inv(a), *np.linalg.slogdet(a)]
    found = (
        run(factorisations, a, b) if device is None else compiled(device, factorisations, [a, b], [layout])
    )
    for got, value in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, value, rtol=0, atol=1e-9 * np.abs(value).max(), strict=True)


@pytest.mark.parametrize("kind", ["general", "positive", "indefinite", "mixed"])
@pytest.mark.parametrize(
    ("shape", "layout", "columns"),
    [
        ((3, 4, 5, 5), "batch last", 35),
        ((2, 64, 64), "columns", 2),
        ((2, 131, 131), "scattered", 1),
    ],
)
def test_factorisations(device, kind, shape, layout, columns):
    check_factorisations(device, matrices(kind, shape), layout, columns)


def test_a_stack_may_mix_the_factors_of_separate_calls(device):
    a, b = matrices("mixed", (2, 130, 130)), rng.normal(size=(2, 130, 2))

    def function(a, b):
        calls = [site_of(linalg.slogdet(slice_axis(a, 0, slice(i, i + 1)))[1].args[0]) for i in (0, 1)]
        factors = [concatenate([site.results[k] for site in calls], 0) for k in (2, 3)]
        return call(linalg.SOLVE, [a, *factors, b], [(b.shape, b.dtype)], transposed=False)

    np.testing.assert_allclose(compiled(device, function, [a, b])[0], np.linalg.solve(a, b), atol=1e-9)


def test_every_small_size():
    for size in (*range(1, 35), 65, 96, 97):
        for kind in ("general", "positive"):
            check_factorisations("cpu", matrices(kind, (size, size)), "rows", size % 19 + 1)


@pytest.mark.parametrize("kind", ["general", "positive"])
def test_the_interpreter_factors_a_stack_at_once(kind):
    check_factorisations(None, matrices(kind, (3, 4, 5, 5)), None)


@pytest.mark.parametrize("size", [20, 130])
def test_singular_and_missing_values(device, size):
    a = matrices("positive", (size, size))
    flat, missing = a.copy(), a.copy()
    flat[2], flat[:, 2], missing[1, 1] = 0, 0, np.nan

    def function(a):
        inverse, singular = linalg.inverse(a)
        return [singular, *linalg.slogdet(a), inverse, *triangular.cholesky(a)]

    assert compiled(device, function, [flat])[:3] == [True, 0, -np.inf]
    singular, _, log_size, inverse, lower, failed = compiled(device, function, [missing])
    assert not singular and np.isnan(log_size)
    assert np.isnan(inverse[np.isnan(np.linalg.inv(missing))]).all()
    assert failed or np.isnan(lower[-1, -1])


def test_an_ill_conditioned_inverse_is_as_accurate_as_lapacks(device, monkeypatch):
    monkeypatch.setattr("jitgrad.backends.cuda.dense.BAND", 128)
    x = np.sort(rng.random(300))
    a = np.exp(-50 * np.subtract.outer(x, x) ** 2) + 1e-8 * np.eye(300)
    (ours,) = compiled(device, lambda a: [linalg.inverse(a)[0]], [a])
    (lapacks,) = run(lambda a: [linalg.inverse(a)[0]], a)
    residuals = [np.abs(a @ inverse - np.eye(300)).max() for inverse in (ours, lapacks)]
    assert residuals[0] < 10 * residuals[1]


@pytest.mark.parametrize(("dtype", "size"), [(np.float64, 13), (np.float32, 70), (np.float64, 130)])
def test_triangles(device, dtype, size):
    a = (matrices("positive", (2, size, size)) + size * np.eye(size)).astype(dtype)
    b, lower = rng.normal(size=(2, size, 37)).astype(dtype), np.tri(size, dtype=bool)

    def function(half, b, negative):
        solutions = [
            triangular.solve_triangular(half, b, lower=True),
            triangular.solve_triangular(swap_last(half), b, lower=False),
        ]
        results = [(half.shape, half.dtype), FAILED]
        return [*call(triangular.CHOLESKY, [half], results), *solutions, triangular.cholesky(negative)[1]]

    negative = a.copy()
    negative[1, -1, -1] = -1
    found = compiled(device, function, [np.where(lower, a, np.nan), b, negative], ["columns", "scattered"])
    solutions = [[scipy.linalg.solve_triangular(a[i], b[i], lower=x) for i in (0, 1)] for x in (True, False)]
    for got, wanted in zip(found, [np.linalg.cholesky(a), False, *solutions, True], strict=True):
        slack = 50 * np.finfo(dtype).eps * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=slack, strict=True)


def likelihood(a, y):
    covariance = a @ a.T + np.eye(len(a))
    covariance = (covariance + covariance.T) / 2
    factor = np.linalg.cholesky(covariance)
    return y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance + y)[1] + np.sum(factor)


@pytest.mark.parametrize("sizes", [[8], [80], [70, 90, 75]])
def test_the_cpu_never_returns_to_python(sizes):
    gradient, entered = jitgrad.grad(likelihood), []
    for size in sizes:
        gradient(*(arrays := (rng.normal(size=(size, 40)), rng.normal(size=size))))
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_filename))
    try:
        gradient(*arrays)
    finally:
        sys.setprofile(None)
    assert entered and not [name for name in entered if "ir" in name.split(os.sep) or "products" in name]


def test_factorisations_of_any_size():
    def solved(a, b):
        positive = a @ a.T + np.eye(len(a))
        found = [np.linalg.cholesky(positive), scipy.linalg.solve_triangular(positive, b)]
        for x in (a, positive):
            found += [
                np.linalg.solve(x, b),
                np.linalg.solve(x.T, b[:, 0]),
                np.linalg.inv(x),
                *np.linalg.slogdet(x),
            ]
        return found

    function = jitgrad.jit(solved)
    for size, columns in [(20, 12), (70, 45), (131, 20), (17, 41)]:
        arrays = rng.normal(size=(size, size)), rng.normal(size=(size, columns))
        for got, value in zip(function(*arrays), solved(*arrays), strict=True):
            np.testing.assert_allclose(got, value, rtol=0, atol=1e-9 * np.abs(value).max())
    assert len(function.dispatcher.variants) == 2


def kalman_filter(transition, observations):
    identity = np.eye(len(transition))
    mean, covariance, total = np.zeros(len(transition)), identity, 0.0
    for observed in observations:
        mean, covariance = transition @ mean, transition @ covariance @ transition.T + identity
        error, gain = observed - mean, np.linalg.solve(covariance + identity, covariance).T
        total += error @ np.linalg.inv(covariance + identity) @ error + np.linalg.slogdet(covariance)[1]
        mean, covariance = mean + gain @ error, covariance - gain @ covariance
    return total


def test_factorisations_inside_a_loop(put):
    transition, direction = 0.3 * rng.normal(size=(2, 7, 7))
    observations, step = rng.normal(size=(40, 7)), 1e-5
    slope = (jitgrad.grad(kalman_filter)(put(transition), put(observations)) * put(direction)).sum()
    ahead, behind = (kalman_filter(transition + h * direction, observations) for h in (step, -step))
    assert float(slope) == pytest.approx((ahead - behind) / (2 * step), rel=1e-6)


def test_the_same_bits_with_any_number_of_threads():
    def digest(threads):
        environment = {**os.environ, "JITGRAD_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, __file__], env=environment)

    assert digest("1") == digest("3")


if __name__ == "__main__":
    square, wide = matrices("positive", (300, 300)), rng.normal(size=(10, 50_000))
    results = compiled("cpu", lambda a, b: [*factorisations(a, a), *product(b, swap_last(b))], [square, wide])
    sys.stdout.buffer.write(b"".join(x.tobytes() for x in results))
